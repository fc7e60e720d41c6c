//! `berth compare`, and the report.

use serde_json::{Value, json};

use crate::support::{Running, Sandbox};

fn quickstart() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.berth("init").ok();
    sandbox
}

#[test]
fn each_figure_is_the_mean_and_spread_of_single_runs() {
    let sandbox = quickstart();
    let comparison = sandbox.berth("compare --seeds 3 --json --set workload.jitter=30").json();
    assert_eq!(comparison["seeds"], json!([42, 43, 44]));
    for policy in comparison["policies"].as_array().unwrap() {
        let run = |seed| {
            sandbox
                .berth(&format!(
                    "run --json --set workload.jitter=30 --seed {seed} --policy {}",
                    policy["name"].as_str().unwrap()
                ))
                .json()
        };
        let shares = [42, 43, 44].map(|seed| run(seed)["allocation"]["gpu"].as_f64().unwrap());
        let mean = shares.iter().sum::<f64>() / 3.0;
        let stdev = (shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / 2.0).sqrt();
        let reported = |key: &str| policy["allocation"]["gpu"][key].as_f64().unwrap();
        assert!(
            (reported("mean") - mean).abs() + (reported("stdev") - stdev).abs() < 1e-12,
            "{policy}"
        );
    }
    sandbox.berth("compare --seeds 3").ok().prints(&[
        "policy cpu memory gpu unplaced wait mean",
        "nodes in use decision",
        "±",
        "5 to 8 GPUs",
    ]);
}

#[test]
fn a_policy_that_fails_is_shown_as_failed_and_the_others_finish() {
    let config = "host.call_timeout = '500ms'
        policies.panics = { plugin = PUPPET, fallback = 'sound', config.mischief = { hook = 'score', does = 'panic' } }
        policies.crashes = { plugin = PUPPET, config.mischief = { hook = 'create', does = 'segfault' } }
        policies.hangs = { plugin = PUPPET, config.mischief = { hook = 'placed', does = 'hang' } }
        policies.sound.plugin = 'spread'";
    let sandbox = Sandbox::small(config);
    sandbox.berth("compare --seeds 2 --set workload.jitter=0 --report r.html").exits(3).prints(&[
        "panics failed",
        "crashes failed",
        "hangs failed",
        "sound 12.50%",
        "SIGSEGV",
    ]);
    assert!(sandbox.read("r.html").contains("a staged panic"));
    let comparison: Value =
        serde_json::from_str(&sandbox.berth("compare --json").exits(3).stdout).unwrap();
    let has_failed: Vec<_> = comparison["policies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|policy| policy["failure"].is_string())
        .collect();
    assert_eq!(has_failed, [true, true, true, false]);
}

#[test]
fn a_policy_that_leads_on_one_measure_is_told_with_what_it_loses_on() {
    let verdict =
        quickstart().berth("compare --seeds 3 --json").json()["verdict"]["sentences"].to_string();
    let (_, of_spread) = verdict.split_once("`spread` is best on nodes in use").expect(&verdict);
    assert!(of_spread.contains("It is worse on slowdown"), "{verdict}");
}

#[test]
fn a_load_under_which_nothing_waits_is_pointed_out() {
    let sandbox = Sandbox::small("policies.p.plugin = 'spread'");
    for command in ["compare", "run"] {
        sandbox.berth(command).ok().prints(&["No request waited", "arrival_scale", "fill"]);
    }
    sandbox.berth("run --report r.html").ok();
    assert!(sandbox.read("r.html").contains("Raise it with <b>arrival_scale</b>"));
    assert!(!quickstart().berth("compare").ok().stdout.contains("No request waited"));
}

const HOSTILE: &str = "<script>alert(1)</script>";

#[test]
fn a_users_names_stay_text_in_the_placements_and_the_report() {
    let config = format!("policies.'{HOSTILE}'.plugin = 'spread'");
    let sandbox = Sandbox::with(
        &format!("name,cpu,resource:{HOSTILE}\n@n,4,1\n"),
        "name,cpu\n=1+1,1\n",
        &config,
    );
    assert_eq!(sandbox.placements("--report r.html"), [format!("0,placed,'=1+1,'@n,,{HOSTILE}")]);
    let page = sandbox.read("r.html");
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;alert(1)"));
}

#[test]
fn the_report_says_what_is_stranded_and_why() {
    let nodes =
        "name,cpu,memory,gpu\nsliver,9,9Gi,1\nno-cpu,1,9Gi,1\nno-memory,9,1Gi,1\nfine,9,9Gi,1\n";
    let requests =
        "name,cpu,memory,gpu,pinned_to\na,1,1Gi,0.8,sliver\nb,1,0,0,no-cpu\nc,0,1Gi,0,no-memory\n";
    let sandbox =
        Sandbox::with(nodes, requests, "workload.mode = 'fill'\npolicies.p.plugin = 'spread'");
    assert!(sandbox.berth("run --json --report r.html").json().get("chart_data").is_none());
    for part in [
        "20.0% in use",
        "5.0% slivers",
        "25.0% without CPU",
        "25.0% without memory",
        "25.0% free and usable",
    ] {
        assert!(sandbox.read("r.html").contains(part), "{part}");
    }
}

#[test]
fn the_report_stays_small_with_many_nodes_requests_and_policies() {
    let nodes: String = (0..5000).map(|index| format!("n{index},4,4Gi,1\n")).collect();
    let requests: String =
        (0..6000).map(|index| format!("r{index},1,1Gi,1,{index},7000\n")).collect();
    let policies: String =
        (0..10).map(|index| format!("policies.p{index}.plugin = 'best-fit'\n")).collect();
    let sandbox = Sandbox::with(
        &format!("name,cpu,memory,gpu\n{nodes}"),
        &format!("name,cpu,memory,gpu,arrival,duration\n{requests}"),
        &policies,
    );
    sandbox.berth("compare --report r.html").ok();
    assert!((100_000..2_000_000).contains(&sandbox.read("r.html").len()));
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_shows_its_charts_in_a_browser_with_no_console_error() {
    let sandbox = quickstart();
    sandbox.berth("compare --report r.html").ok();
    let mut browser = sandbox.command(std::env::var("BERTH_BROWSER").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    browser
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .args(["--enable-logging=stderr", "--dump-dom"]);
    let ran = Running::start(
        browser
            .arg(format!("--user-data-dir={}", sandbox.path("profile").display()))
            .arg(sandbox.path("r.html")),
    )
    .wait()
    .ok();
    // The page's policy forbids every fetch, so one would show as a console error.
    assert!(!ran.stderr.contains("CONSOLE"), "{}", ran.stderr);
    assert_eq!(
        [r#"class="card chart""#, "<svg", r#"class="card heat""#, r#"class="pool""#]
            .map(|mark| ran.stdout.matches(mark).count()),
        [5, 5, 6, 12]
    );
    assert!(ran.stdout.matches("<polyline").count() >= 5 * 6);
}
