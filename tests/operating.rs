//! Commands in the surroundings that operators really have.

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
