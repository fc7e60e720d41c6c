//! From `berth plugin new` to a plugin that runs, and the conformance suite on the way.

use crate::support::{Running, Sandbox, build};

#[test]
fn each_rust_scaffold_is_built_tested_packed_installed_and_run() {
    take_each_scaffold_all_the_way("rust");
}

#[test]
#[ignore = "needs make"]
fn each_c_scaffold_is_built_tested_packed_installed_and_run() {
    take_each_scaffold_all_the_way("c");
}

fn take_each_scaffold_all_the_way(lang: &str) {
    for kind in ["policy", "interceptor", "queue-policy"] {
        let (sandbox, name) = (Sandbox::new(), format!("my-{lang}-{kind}"));
        let library = sandbox.scaffold(&name, kind, lang);
        let directory = sandbox.path(&name);
        let tested = match lang {
            "rust" => build::succeed(&mut build::cargo(&directory, &["test", "--release"])),
            _ => build::succeed(sandbox.command("make").args([
                "-C",
                &name,
                "--always-make",
                library.rsplit('/').next().unwrap(),
                "test",
                "CFLAGS=-Wall -Wextra -Werror",
            ])),
        };
        assert!(tested.contains("1 passed") || tested.contains("\nok\n"), "{tested}");
        let by_path =
            sandbox.berth(&format!("run {name} --placements by-path.csv")).ok().prints(&[
                if kind == "queue-policy" { "jobs 300 (0 never started)" } else { "placed 600" },
            ]);
        if kind == "queue-policy" {
            let compared = sandbox.berth(&format!("compare {name} --json")).json();
            let slowdown =
                |row: usize| compared["policies"][row]["jobs"]["bounded_slowdown"]["mean"].as_f64();
            assert_eq!(
                [&compared["policies"][0]["name"], &compared["policies"][1]["name"]],
                [&name, "easy"]
            );
            assert!(slowdown(0).unwrap() < slowdown(1).unwrap(), "{compared}");
        }
        assert_eq!(by_path.stderr.contains("large requests were placed"), kind == "interceptor");

        sandbox.berth(&format!("plugin test {library}")).ok().prints(&["ok bad-config"]);
        sandbox.berth(&format!("plugin pack {library}")).ok();
        sandbox.berth(&format!("plugin install {name}-0.1.0.berth")).ok();
        let config =
            sandbox.read(&format!("{name}/berth.toml")).replace(&library[name.len() + 1..], &name);
        std::fs::remove_file(sandbox.path(&library)).unwrap();
        sandbox
            .write(&format!("{name}/berth.toml"), config)
            .berth(&format!("run {name} --placements by-name.csv"))
            .ok();
        assert_eq!(sandbox.read("by-name.csv"), sandbox.read("by-path.csv"));
        sandbox
            .berth(&format!("plugin new {name} --lang {lang}"))
            .exits(2)
            .says(&["is there already"]);
    }
}

#[test]
fn a_name_that_would_not_build_is_refused() {
    for name in ["2fast", "a.b", "spread", "serde"] {
        Sandbox::new()
            .berth(&format!("plugin new {name}"))
            .exits(2)
            .says(&["cannot call a plugin"]);
    }
}

#[test]
fn inspect_describes_a_plugin_and_its_config() {
    let (sandbox, library) = (Sandbox::new(), build::example("roomiest"));
    sandbox.berth(&format!("plugin inspect {library}")).ok().prints(&[
        "name roomiest\nversion 1.0.0\nkind policy\ndescription Prefers the node with the most free CPU.\nABI 1.1",
        &format!("target {}-", std::env::consts::ARCH),
        &format!("sha256 {}", build::sha256(&library)),
        "reserve number 0.0 Cores to keep free on every node.",
    ]);
    sandbox
        .berth("plugin inspect best-fit")
        .ok()
        .prints(&["weights table {", "weights.resource:NAME number"]);
    sandbox
        .berth("plugin inspect multi-comparator")
        .ok()
        .prints(&["comparators string or list of string \"DOMINANT"]);
    assert_eq!(
        sandbox.berth("plugin inspect profiler --json").json()["config_schema"]["properties"]["frequency"]
            ["default"],
        997
    );
}

#[test]
fn every_bundled_plugin_conforms() {
    let sandbox = Sandbox::new();
    let listed = sandbox.berth("plugin list").ok().stdout;
    let names: Vec<_> = listed
        .lines()
        .filter(|line| line.contains(" bundled "))
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(names.len() >= 7, "{listed}");
    for name in names {
        let ran = sandbox.berth(&format!("plugin test {name}")).ok();
        assert_eq!(
            ran.stdout.contains("a node scored"),
            ran.stdout.starts_with("policy"),
            "{}",
            ran.stdout
        );
    }
    assert!(!sandbox.path("profile.svg").exists());
}

#[test]
fn a_flawed_plugin_fails_its_check_and_the_printed_command_repeats_that() {
    let (sandbox, puppet) = (Sandbox::new(), build::puppet());
    sandbox.faulty("libshared.so", &["-DSCORE=sign * node"]);
    sandbox.faulty("libratio.so", &["-DSCORE=1.0 / batch->cluster->capacity[BERTH_GPU][node]"]);
    sandbox.faulty(
        "libblind.so",
        &[
            "-DSCORE=(double)node * batch->request->priority",
            "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE",
        ],
    );
    sandbox.faulty("libtouchy.so", &["-DCREATE=if (sign == 0) abort()"]);
    for (arguments, check, why) in [
        (
            format!("{puppet} --set scores='history' --set declares='shape'"),
            "declaration",
            "depend on more than it declares",
        ),
        (
            format!("{puppet} --set scores='history' --set declares='node'"),
            "declaration",
            "depend on more than it declares",
        ),
        (format!("{puppet} --set scores='chance'"), "determinism", "two runs with one seed differ"),
        (
            format!(
                "{} --set silent=true --set mischief={{hook='post_application',does='panic'}}",
                build::witness()
            ),
            "empty",
            "a staged panic",
        ),
        ("libblind.so".into(), "declaration", "depend on more than it declares"),
        ("libshared.so".into(), "instances", "they share state"),
        ("libratio.so".into(), "zero-capacity", "the score inf"),
        ("libtouchy.so".into(), "bad-config", "with sign = 0, policy `subject`"),
    ] {
        let ran = sandbox
            .berth(&format!("plugin test {arguments} --seed 5"))
            .exits(3)
            .prints(&[&format!("FAIL {check}"), why]);
        let command = ran
            .stdout
            .lines()
            .find(|line| line.contains(&format!("--check {check}")))
            .unwrap()
            .split_once("berth ")
            .unwrap()
            .1;
        let again = Running::start(sandbox.command("sh").args([
            "-c",
            &format!("\"$0\" {command}"),
            crate::support::binary(),
        ]))
        .wait();
        assert_eq!(again.exits(3).prints(&["seed 5", why]).stdout.lines().count(), 3);
    }
}
