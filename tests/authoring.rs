//! From `berth plugin new` to a plugin that runs, and the conformance suite on the way.

use crate::support::{Running, Sandbox, build, checkout};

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

        let tested = sandbox.berth(&format!("plugin test --config {name}/berth.toml")).ok();
        tested.prints(&["ok workload the config's tables", "ok live", "ok bad-config"]);
        if kind == "policy" {
            sandbox
                .berth(&format!("check {name}"))
                .ok()
                .prints(&[&format!("{name} cached policy")]);
        }
        let (bytes, home) =
            (std::fs::read(sandbox.path(&library)).unwrap(), std::env::var("HOME").unwrap());
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            !text.contains(&format!("{home}/")) && !text.contains(".cargo/registry"),
            "{library} names its maker's home"
        );
        sandbox.berth(&format!("plugin pack {library}")).ok();
        sandbox.berth(&format!("plugin install {name}-0.1.0.berth")).ok();
        let config = sandbox
            .read(&format!("{name}/berth.toml"))
            .replace("${CARGO_TARGET_DIR:-target}", "target")
            .replace(&library[name.len() + 1..], &name);
        std::fs::remove_file(sandbox.path(&library)).unwrap();
        if lang == "rust" {
            let elsewhere = build::target_dir().display().to_string();
            sandbox.berth_with(("CARGO_TARGET_DIR", &elsewhere), &format!("run {name}")).ok();
        }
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
    for name in ["2fast", "a.b", "spread", "serde", "serde-json", "libc"] {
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
    sandbox.faulty(
        "libjealous.so",
        &["-DCREATE=static double last; if (last && last != sign) abort(); last = sign"],
    );
    sandbox.faulty("libratio.so", &["-DSCORE=1.0 / batch->cluster->capacity[BERTH_GPU][node]"]);
    sandbox.faulty(
        "libblind.so",
        &[
            "-DSCORE=(double)node * batch->request->priority",
            "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE",
        ],
    );
    sandbox.faulty(
        "liblive.so",
        &["-DCREATE=if (start->mode == BERTH_MODE_LIVE) return BERTH_FAILED"],
    );
    sandbox.faulty("libepoch.so", &["-DREFUSES=batch->cluster->now > 1e15"]);
    sandbox.faulty("libfixed.so", &["-DSCORE=1.0 / (batch->cluster->resource_names.len == 3)"]);
    sandbox.faulty("libtouchy.so", &["-DCREATE=if (sign == 0) abort()"]);
    sandbox.faulty(
        "liblow.so",
        &[
            "-DSCORE=batch->cluster->free[BERTH_CPU][node]",
            "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE",
            "-DCEILING=batch->least_free[3 * i + BERTH_CPU]",
        ],
    );
    for (arguments, check, why) in [
        ("liblow.so".into(), "ceilings", "below a score"),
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
        ("libblind.so".into(), "declaration", "it reads `priority`, which it did not declare"),
        (
            "liblive.so".into(),
            "live",
            "live policy `faulty` (plugin liblive.so) failed in `create`",
        ),
        ("libepoch.so".into(), "live", "lets nothing start"),
        ("libfixed.so".into(), "live", "the score inf"),
        ("libshared.so".into(), "instances", "they share state"),
        ("libjealous.so".into(), "instances", "SIGABRT"),
        ("libratio.so".into(), "zero-capacity", "the score inf"),
        ("libtouchy.so".into(), "bad-config", "with sign = 0, policy `faulty`"),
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

#[test]
fn each_field_that_a_cached_policy_reads_undeclared_is_named_and_reads_zero_in_a_run() {
    let sandbox = Sandbox::small("policies.p.plugin = './libp.so'");
    let (shape, node) =
        ("-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE", "-DDECLARES=BERTH_DEPENDS_ON_NODE");
    for (read, declares, named) in [
        ("batch->request->priority > 1000", shape, "`priority`"),
        ("batch->request->queue.len", shape, "`queue`"),
        ("batch->request->owner.len", shape, "`owner`"),
        ("batch->request->gang != 0", shape, "`gang`"),
        ("batch->request->user.len && batch->request->estimate", shape, "`estimate` and `user`"),
        ("batch->cluster->now % 86400000000 > 0", shape, "`now`"),
        ("berth_label(batch->request->labels, \"team\") != 0", shape, "the label `team`"),
        ("batch->request->demand.ptr[0]", node, "`demand`"),
    ] {
        sandbox.faulty("libp.so", &[&format!("-DSCORE=(double)node * ({read})"), declares]);
        sandbox
            .berth("plugin test libp.so --check declaration")
            .exits(3)
            .prints(&[&format!("it reads {named}, which")]);
        assert_eq!(sandbox.nodes_chosen(""), "a a b");
    }
    let declared = "-DDECLARE=declaration->shape_fields = BERTH_SHAPE_PRIORITY";
    sandbox
        .faulty("libp.so", &["-DSCORE=(double)node * batch->request->priority", shape, declared]);
    sandbox.berth("plugin test libp.so --check declaration").ok();

    // In Rust the read itself is caught, and the message says what to declare.
    let puppet = format!("{} --set scores='teammates' --set declares='shape'", build::puppet());
    let tested = sandbox.berth(&format!("plugin test {puppet} --check declaration")).exits(3);
    tested.prints(&["it reads the label `team`", "ShapeField::Label(\"team\".into())"]);
}

#[test]
fn with_a_config_the_checks_run_on_its_nodes_labels_and_workload() {
    let sandbox = Sandbox::with(
        "name,cpu,labels\na,4,cell=1\nb,8,cell=2\n",
        "name,cpu,arrival,duration,labels\nr1,1,0,5,tier=gold\nr2,1,1,5,tier=tin\nr3,9,2,5,tier=tin\n",
        "default_policy = 'mine'\npolicies.other.plugin = 'spread'\npolicies.mine = { plugin = './libp.so', config.sign = 3 }",
    );
    // It crashes on a node without its label, and refuses any config but its own.
    let picky = [
        "-DSCORE=berth_label(batch->cluster->labels[node], \"cell\")->len",
        "-DCREATE=if (sign == -1) return BERTH_FAILED",
    ];
    sandbox.faulty("libp.so", &picky).faulty("libnext.so", &picky);
    sandbox.berth("plugin test mien --config berth.toml").exits(2).says(&["the nearest is `mine`"]);
    sandbox.berth("plugin test libp.so --set sign=3 --check tiny").exits(3);
    for named in ["", "mine", "libnext.so"] {
        let tested = sandbox.berth(&format!("plugin test {named} --config berth.toml")).ok();
        assert_eq!(
            tested
                .prints(&["with the config of `mine`", "placed 2 of 3 on 2 nodes"])
                .stdout
                .matches("seed 1")
                .count(),
            1
        );
    }

    let blind = "-DSCORE=(double)node * (berth_label(batch->request->labels, \"tier\") != 0)";
    sandbox.faulty("libp.so", &[blind, "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE"]);
    sandbox.berth("plugin test libp.so --check declaration").ok();
    let rows = (0..3000).map(|row| {
        format!("r{row},1,{row},1,app=a{row}{}\n", if row == 2900 { "|tier=gold" } else { "" })
    });
    sandbox.write(
        "requests.csv",
        format!("name,cpu,arrival,duration,labels\n{}", rows.collect::<String>()),
    );
    sandbox
        .berth("plugin test --config berth.toml --check declaration")
        .exits(3)
        .prints(&["the label `tier`", "mine --seed 1 --check declaration --config berth.toml"]);
    sandbox
        .write("nodes.csv", "name,cpu\na,many\n")
        .berth("plugin test --config berth.toml")
        .exits(2)
        .says(&["nodes.csv:2"]);
}

#[test]
fn a_scaffold_locks_the_versions_that_berth_is_tested_with() {
    let [own, scaffold] = ["Cargo.lock", "host/templates/rust/Cargo.lock.in"]
        .map(|file| std::fs::read_to_string(checkout().join(file)).unwrap());
    let checksums = Vec::from_iter(scaffold.lines().filter(|line| line.starts_with("checksum")));
    assert!(checksums.len() > 20 && checksums.iter().all(|line| own.contains(line)));
}

#[test]
fn upgrade_refreshes_the_copies_of_a_project_and_keeps_the_old_ones() {
    let (sandbox, first) = (Sandbox::new(), checkout().join("tests/abi-1.0/vendor"));
    sandbox.berth("plugin upgrade").exits(2).says(&["has no copy"]);
    sandbox.berth("plugin new upgraded").ok();
    let fresh = ["Cargo.lock", "sdk/src/lib.rs", "sdk/LICENSE-MIT"]
        .map(|file| (file, sandbox.read(&format!("upgraded/{file}"))));
    std::fs::remove_dir_all(sandbox.path("upgraded/sdk")).unwrap();
    build::succeed(sandbox.command("cp").arg("-R").arg(&first).arg("upgraded/sdk"));
    let lock = fresh[0].1.replace("api\"\nversion = \"1.1.0", "api\"\nversion = \"1.0.0");
    sandbox.write("upgraded/Cargo.lock", lock).write("upgraded/sdk/mine.txt", "an edit");
    sandbox.berth("plugin upgrade upgraded").ok().prints(&["upgraded the SDK from ABI 1.0 to 1.1"]);
    fresh
        .iter()
        .for_each(|(file, text)| assert_eq!(sandbox.read(&format!("upgraded/{file}")), *text));
    assert_eq!(sandbox.read("upgraded/before-upgrade-1/sdk/mine.txt"), "an edit");
    sandbox.berth("plugin upgrade upgraded").ok().prints(&["up to date"]);

    sandbox.write("c/berth.h", std::fs::read(first.join("berth.h")).unwrap());
    sandbox.berth("plugin upgrade c").ok().prints(&["upgraded the header from ABI 1.0"]);
    let header = sandbox.read("c/berth.h");
    assert!(header.contains("version 1.1") && header.contains("SPDX-License-Identifier"));
    assert_eq!(
        crate::support::entries(sandbox.path("c")),
        ["before-upgrade-1", "berth.h", "berth_bench.h"]
    );
    sandbox.write("c/berth.h", header.replace("ABI_MINOR 1", "ABI_MINOR 9"));
    sandbox.berth("plugin upgrade c").exits(2).says(&["has ABI 1.9", "upgrade Berth"]);
}
