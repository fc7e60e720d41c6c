//! What a replay does, on cases small enough to work out by hand.

use serde_json::json;

use crate::support::{Sandbox, entries};

const BEST_FIT: &str = "policies.p.plugin = 'best-fit'";

#[test]
fn init_writes_an_example_on_which_policies_differ_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.berth("init").ok();
    sandbox
        .berth("check")
        .ok()
        .prints(&["pack cached policy best-fit@", "ok: 20 nodes, 600 requests"]);
    sandbox.berth("run").ok().prints(&["placed 600", "gpu 80 GPUs"]);
    let wait = |policy| {
        sandbox.berth(&format!("run --json --policy {policy}")).json()["wait_seconds"]["mean"]
            .as_f64()
            .unwrap()
    };
    assert!(wait("spread") > 2.0 * wait("pack"));

    sandbox.write("mine/requests.csv", "precious");
    sandbox.berth("init mine").exits(2).says(&["requests.csv is there already"]);
    assert_eq!(
        (entries(sandbox.path("mine")).len(), &*sandbox.read("mine/requests.csv")),
        (1, "precious")
    );
}

#[test]
fn at_one_instant_finishes_come_first_and_offers_go_by_priority_then_arrival() {
    let requests = "name,cpu,arrival,duration,priority\nfirst,2,0,10,\nearly,2,1,5,\nhuge,9,1,,9\nurgent,2,10,0,1\nsmall,1,2,,\n";
    let sandbox = Sandbox::with("name,cpu\nn,3\n", requests, BEST_FIT);
    let expected = [
        "0,placed,first,n,,p",
        "2,placed,small,n,,p",
        "10,finished,first,n,,p",
        "10,placed,urgent,n,,p",
        "10,finished,urgent,n,,p",
        "10,placed,early,n,,p",
        "15,finished,early,n,,p",
        "15,unplaced,huge,,,p",
    ];
    assert_eq!(sandbox.placements(""), expected);
    let summary = sandbox.berth("run --json").json();
    assert_eq!(
        [&summary["requests"], &summary["placed"], &summary["unplaced"], &summary["iterations"]],
        [5, 4, 1, 6]
    );
    assert!(
        (summary["allocation"]["cpu"].as_f64().unwrap() - (2.0 * 10.0 + 8.0) / 30.0).abs() < 1e-12
    );
    assert_eq!(summary["allocation"]["gpu"], 0.0);
    assert_eq!(
        summary["wait_seconds"],
        json!({ "waited": 1, "mean": 2.25, "p50": 0.0, "p99": 9.0, "max": 9.0 })
    );
}

#[test]
fn a_share_takes_the_fullest_device_and_never_spans_two() {
    let requests = "name,gpu\na,0.6\nb,0.7\nc,0.3\nd,2\ne,0.5\n";
    let sandbox =
        Sandbox::with("name,gpu\nn,4\n", requests, &format!("workload.mode = 'fill'\n{BEST_FIT}"));
    assert_eq!(
        sandbox.placements(""),
        [
            "0,placed,a,n,0,p",
            "1,placed,b,n,1,p",
            "2,placed,c,n,1,p",
            "3,placed,d,n,2|3,p",
            "4,unplaced,e,,,p"
        ]
    );
}

#[test]
fn scores_that_are_equal_but_for_rounding_tie_to_the_earliest_node() {
    for nodes in ["x,1,2Gi\ny,3,0\n", "x,3,0\ny,1,2Gi\n"] {
        let sandbox = Sandbox::with(
            &format!("name,cpu,memory\n{nodes}z,10,10Gi\n"),
            "name,cpu\nr,0\n",
            BEST_FIT,
        );
        assert_eq!(sandbox.nodes_chosen(""), "x");
    }
}

#[test]
fn weights_can_name_a_resource() {
    let config = "policies.p = { plugin = 'spread', config.weights = { 'resource:FPGA' = 1 } }";
    assert_eq!(
        Sandbox::with("name,cpu,resource:fpga\na,9,1\nb,1,2\n", "name,cpu\nr,1\n", config)
            .nodes_chosen(""),
        "b"
    );
}

#[test]
fn pinned_work_lands_unchecked_and_blocks_only_what_it_overfills() {
    let requests = "name,cpu,memory,pinned_to\nwants-cpu,1,0,\nwants-memory,0,1Gi,\nbig,9,0,n\n";
    let sandbox = Sandbox::with("name,cpu,memory\nn,4,4Gi\n", requests, BEST_FIT);
    assert_eq!(
        sandbox.placements(""),
        ["0,placed,big,n,,", "0,placed,wants-memory,n,,p", "0,unplaced,wants-cpu,,,p"]
    );
}

#[test]
fn arrival_scale_multiplies_the_gaps() {
    let sandbox = Sandbox::with(
        "name,cpu\nn,4\n",
        "name,cpu,arrival\na,1,100\nb,1,115\n",
        &format!("workload.arrival_scale = 0.1\n{BEST_FIT}"),
    );
    assert_eq!(sandbox.placements(""), ["100,placed,a,n,,p", "101.5,placed,b,n,,p"]);
}

#[test]
fn fill_to_draws_or_drops_requests_and_gives_every_policy_the_same() {
    let arrivals = |ratio: f64, options| {
        let config = format!(
            "workload.mode = 'fill'\nworkload.shuffle = true\nworkload.fill_to = {ratio}\n{BEST_FIT}\npolicies.q.plugin = 'random'"
        );
        let rows = Sandbox::small(&config).placements(options);
        rows.iter().map(|row| row.split(',').nth(2).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let drawn = arrivals(5.0, "--policy p");
    assert_eq!((drawn.len(), drawn.iter().filter(|name| name.contains('#')).count()), (20, 17));
    assert_eq!(drawn, arrivals(5.0, "--policy q"));
    assert_ne!(drawn, arrivals(5.0, "--policy p --seed 1"));
    assert_eq!(arrivals(0.5, "--policy p").len(), 2);
}

#[test]
fn a_wake_up_starts_an_iteration_in_which_refused_requests_are_offered_again() {
    let config = "policies.p = { plugin = PUPPET, config = { declares = 'shape', opens_at = 5 } }";
    let sandbox =
        Sandbox::with("name,cpu\nn,4\n", "name,cpu,arrival\na,1,0\nb,1,1\nc,1,9\n", config);
    assert_eq!(sandbox.placements(""), ["5,placed,a,n,,p", "5,placed,b,n,,p", "9,placed,c,n,,p"]);
}

#[test]
fn score_is_shown_only_what_its_policy_declared() {
    for (declares, sees) in [
        ("anything", r#"p name="r" cpu=1000 labels=[("app", "x"), ("team", "red")] now=7"#),
        ("shape-and-team", r#"p name="" cpu=1000 labels=[("team", "red")] now=0"#),
        ("shape", r#"p name="" cpu=1000 labels=[] now=0"#),
        ("node", r#"p name="" cpu=0 labels=[] now=0"#),
    ] {
        let config = format!(
            "policies.p = {{ plugin = PUPPET, config = {{ chatty = true, declares = '{declares}' }} }}"
        );
        let sandbox = Sandbox::with(
            "name,cpu\nn,4\n",
            "name,cpu,labels,arrival\nr,1,team=red|app=x,7\n",
            &config,
        );
        assert_eq!(sandbox.berth("run").ok().logged("sees"), [sees]);
    }
}

#[test]
fn the_mix_is_learned_from_arrivals_so_far_unless_a_workload_is_expected() {
    let requests: String = (0..7)
        .map(|index| format!("r{index},{},{index}\n", if index == 0 { 2 } else { 1 }))
        .collect();
    let config = "[policies.p]\nplugin = PUPPET\nconfig.chatty = true\n";
    let sandbox =
        Sandbox::with("name,cpu\nn,99\n", &format!("name,cpu,arrival\n{requests}"), config);
    let learned = [
        "p [(2000, 1)]",
        "p [(2000, 1), (1000, 1)]",
        "p [(1000, 2), (2000, 1)]",
        "p [(1000, 4), (2000, 1)]",
    ];
    assert_eq!(sandbox.berth("run").ok().logged("hears mix"), learned);

    sandbox
        .write("expected.csv", "name,cpu\nx,5\ny,5\n")
        .configure(&format!("{config}expected_workload = 'expected.csv'"));
    assert_eq!(sandbox.berth("run").ok().logged("hears mix"), ["p [(5000, 2)]"]);
}

#[test]
fn an_output_never_replaces_an_input_or_a_device() {
    let sandbox = Sandbox::small(BEST_FIT);
    sandbox.berth("run --placements ./requests.csv").exits(2).says(&["it is an input"]);
    sandbox
        .berth("run --placements missing/out.csv")
        .exits(2)
        .says(&["cannot write missing/out.csv"]);
    sandbox.berth("run --placements /dev/stdout").ok().prints(&["0,placed,r1,a,0,p"]);
    sandbox
        .command("sh")
        .args(["-c", "\"$0\" run --placements /dev/stdout >all.txt", crate::support::binary()])
        .output()
        .unwrap();
    assert!(sandbox.read("all.txt").starts_with("time,event,"));
    sandbox.berth("run --placements -").ok().prints(&["0,placed,r1,a,0,p"]);
    std::os::unix::fs::symlink("real.csv", sandbox.write("real.csv", "old").path("link.csv"))
        .unwrap();
    sandbox.berth("run --placements link.csv").ok();
    assert!(
        sandbox.path("link.csv").is_symlink()
            && sandbox.read("real.csv").starts_with("time,event,")
    );
}
