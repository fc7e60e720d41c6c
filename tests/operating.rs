//! Commands in the surroundings that operators really have.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::support::{Running, Sandbox, binary, build, eventually};

#[test]
#[cfg(target_os = "linux")]
fn paths_need_not_be_utf_8() {
    use std::os::unix::ffi::OsStrExt;

    let sandbox = Sandbox::small("policies.p.plugin = './p.berth'");
    // The plugin fails unless it can open a file in each directory that it is given.
    let opens = |directory: &str, file: &str| {
        format!(
            "{{ char path[4096]; snprintf(path, 4096, \"%.*s/{file}\", (int)start->{directory}.len, start->{directory}.ptr); \
             if (access(path, R_OK)) return BERTH_FAILED; }}"
        )
    };
    let create =
        format!("-DCREATE={}{}", opens("config_dir", "nodes.csv"), opens("data_dir", "nodes.csv"));
    sandbox
        .faulty("libp.so", &[&create])
        .berth("plugin pack libp.so --data nodes.csv -o p.berth")
        .ok();
    let latin = sandbox.path(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&latin).unwrap();
    for file in ["berth.toml", "nodes.csv", "requests.csv", "p.berth"] {
        std::fs::copy(sandbox.path(file), latin.join(file)).unwrap();
    }

    let (here, config) = (sandbox.path("berth.toml"), latin.join("berth.toml"));
    let no_home = sandbox.path("nodes.csv");
    for (variables, config) in [
        (&[("HOME", &latin)][..], &here),
        (&[("XDG_DATA_HOME", &latin)], &here),
        (&[("HOME", &no_home), ("TMPDIR", &latin)], &here),
        (&[], &config),
    ] {
        for command in ["check", "run", "compare"] {
            let mut berth = sandbox.command(binary());
            let mut running =
                Running::start(berth.envs(variables.iter().copied()).arg(command).arg(config));
            eventually("it ends", || running.has_ended().then_some(()));
            running.wait().ok();
        }
    }
}

#[test]
fn a_store_that_a_pods_fs_group_has_opened_is_closed_again() {
    let sandbox = Sandbox::small("host.plugin_dir = 'volume'\npolicies.p.plugin = 'faulty'");
    sandbox.faulty("libp.so", &[]).berth("plugin install libp.so --plugin-dir volume").ok();
    for command in ["run", "plugin list --plugin-dir volume", "run"] {
        build::succeed(sandbox.command("chmod").args(["-R", "g+rwXs", "volume"]));
        sandbox.berth(command).ok();
        let store = std::fs::metadata(sandbox.path("volume/berth")).unwrap().permissions();
        assert_eq!(std::os::unix::fs::PermissionsExt::mode(&store) & 0o777, 0o700);
    }
    build::succeed(sandbox.command("chmod").args(["777", "volume/berth"]));
    sandbox.berth("run").exits(2).says(&["open to other users"]);
}

#[test]
fn a_pin_picks_its_version_among_those_that_are_installed() {
    let sandbox = Sandbox::small("");
    for version in ["0.1.0", "0.2.0"] {
        let library = format!("lib{version}.so");
        sandbox.faulty(&library, &[&format!("-DVERSION=\"{version}\"")]);
        sandbox.berth(&format!("plugin install {library}")).ok();
    }
    let check = |plugin: &str, pin: &str| {
        let config = format!("policies.p = {{ plugin = '{plugin}', sha256 = '{pin}' }}");
        sandbox.configure(&config).berth("check")
    };
    let pin = build::sha256(sandbox.path("lib0.1.0.so"));
    check("faulty", &pin).ok().prints(&["faulty@0.1.0"]);
    check("faulty@0.2.0", &pin).exits(2).says(&["not the pinned"]);
    check("faulty", &"0".repeat(64)).exits(2).says(&["no installed version has", "0.1.0, 0.2.0"]);
}

#[test]
fn a_bundle_can_be_a_gzip_of_several_members() {
    let sandbox = Sandbox::small("policies.p.plugin = 'split.berth'");
    sandbox.faulty("libp.so", &[]).berth("plugin pack libp.so -o p.berth").ok();
    let mut archive = Vec::new();
    let whole = std::fs::File::open(sandbox.path("p.berth")).unwrap();
    GzDecoder::new(whole).read_to_end(&mut archive).unwrap();
    for member_size in [600, archive.len() / 2] {
        let members = archive.chunks(member_size).flat_map(|part| {
            let mut member = GzEncoder::new(Vec::new(), Compression::fast());
            member.write_all(part).unwrap();
            member.finish().unwrap()
        });
        sandbox.write("split.berth", members.collect::<Vec<_>>()).berth("run").ok();
    }
}

#[test]
fn an_interceptor_from_a_bundle_is_named_without_the_version() {
    let sandbox = Sandbox::small(
        "policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'witness-0.1.0.berth' }]",
    );
    sandbox.berth(&format!("plugin pack {} -o witness-0.1.0.berth", build::witness())).ok();
    assert!(sandbox.berth("run --json").json()["operations"]["witness.pre_iteration"].is_object());
}

#[test]
fn check_starts_plugins_in_each_mode_that_the_config_is_for() {
    let policy = "policies.p = { plugin = PUPPET, config.needs_live = true }";
    let sandbox = Sandbox::small(policy);
    let (with_tables, live) = (sandbox.read("berth.toml"), "kubernetes.mode = 'extender'");
    let policy = with_tables.lines().last().unwrap();
    for config in [format!("{live}\n{policy}"), policy.to_owned()] {
        sandbox
            .write("serve.toml", config)
            .berth("check serve.toml")
            .ok()
            .prints(&["ok for `berth serve`"]);
    }
    sandbox.berth("check").exits(2).says(&["it only works live"]);

    let replays_only = "-DCREATE=if (start->mode == BERTH_MODE_LIVE) return BERTH_FAILED";
    sandbox
        .faulty("libp.so", &[replays_only])
        .configure("policies.p.plugin = 'libp.so'")
        .berth("check")
        .ok();
    sandbox.configure(&format!("{live}\npolicies.p.plugin = 'libp.so'")).berth("check").exits(2);
}

#[test]
fn a_file_that_goes_to_stdout_has_it_alone() {
    let sandbox = Sandbox::small("policies.p.plugin = 'spread'");
    sandbox.placements("");
    for options in ["-", "/dev/stdout", "- --json"] {
        let ran = sandbox.berth(&format!("run --placements {options}")).ok().says(&["unplaced"]);
        assert_eq!(ran.stdout, sandbox.read("out.csv"), "{options}");
    }
    for command in ["run", "compare"] {
        let ran = sandbox.berth(&format!("{command} --report -")).ok().says(&["unplaced"]);
        assert!(ran.stdout.trim_end().ends_with("</html>"), "{command}");
    }
    sandbox.berth("run --report - --placements /dev/stdout").exits(2).says(&["the same file"]);
}

#[test]
fn explain_tells_close_figures_apart() {
    let nodes: String = (0..5).map(|index| format!("n{index},1,1Gi\n")).collect();
    let sandbox = Sandbox::with(
        &format!("name,cpu,memory\n{nodes}"),
        "name,memory\nr,1Mi\nlarge,1048577Ki\n",
        "policies.p.plugin = 'libp.so'",
    );
    sandbox.faulty("libp.so", &["-DSCORE=1e9 + node"]);
    let scores: Vec<_> = (0..5).map(|index| format!("n{index} 100000000{index}")).collect();
    sandbox.berth("explain r").ok().prints(&scores.iter().map(String::as_str).collect::<Vec<_>>());
    sandbox.berth("explain large").ok().prints(&["which is 1.00 KiB too little"]);
}

#[test]
fn a_lost_node_changes_no_later_decision() {
    // Against 2 TiB, memory would count for next to nothing, and `a` would be the tighter fit.
    let nodes = "name,cpu,memory\na,14,64Gi\nb,16,16Gi\nhuge,16,2Ti\n";
    let config = "cluster.events = 'events.csv'\npolicies.p.plugin = 'best-fit'";
    let sandbox = Sandbox::with(nodes, "name,cpu,arrival\nr,1,9\n", config);
    sandbox.write("events.csv", "time,node,event\n1,huge,join\n2,huge,lost\n");
    assert_eq!(sandbox.nodes_chosen(""), "b");
}
