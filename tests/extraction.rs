//! Where plugins are extracted to, and what has bitten other loaders.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use sha2::{Digest, Sha256};

use crate::support::{Running, Sandbox, build, entries};

const BUNDLED: &str = "host.system_interceptors = []\npolicies.p.plugin = 'best-fit'\n";
const GATED: &str = "interceptors = [{ plugin = WITNESS, config.mischief = { hook = 'pre_iteration', does.wait-for = 'gate' } }]\n";

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The one library in the cache.
fn extracted(sandbox: &Sandbox) -> PathBuf {
    let only_entry = |directory: PathBuf| match &entries(&directory)[..] {
        [only] => directory.join(only),
        others => panic!("{others:?}"),
    };
    only_entry(only_entry(sandbox.store().join("cache")))
}

/// Makes the applications directory impossible to create.
fn block_home(sandbox: &Sandbox) {
    sandbox.write("home", "a file");
}

#[test]
fn a_plugin_is_extracted_once_under_its_hash_in_a_private_directory() {
    let sandbox = Sandbox::small(BUNDLED);
    let ran = sandbox.berth("check").ok();
    let library = extracted(&sandbox);
    assert_eq!(ran.prints(&[library.to_str().unwrap()]).stderr, "");
    assert!(
        library
            .parent()
            .unwrap()
            .ends_with(hex::encode(Sha256::digest(fs::read(&library).unwrap())))
    );
    assert_eq!(fs::metadata(sandbox.store()).unwrap().mode() & 0o777, 0o700);
    let inode = fs::metadata(&library).unwrap().ino();
    sandbox.berth("run").ok();
    assert_eq!(
        (fs::metadata(&library).unwrap().ino(), entries(sandbox.path("tmp")).len()),
        (inode, 0)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn xdg_data_home_is_the_applications_directory() {
    let sandbox = Sandbox::small(BUNDLED);
    Running::start(
        sandbox
            .command(crate::support::binary())
            .arg("run")
            .env("XDG_DATA_HOME", sandbox.path("xdg")),
    )
    .wait()
    .ok();
    assert_eq!(entries(sandbox.path("xdg/berth/cache")).len(), 1);
}

#[test]
fn an_unfit_applications_directory_gives_way_to_a_temporary_one() {
    fn with_store(sandbox: &Sandbox) -> PathBuf {
        sandbox.berth("check").ok();
        sandbox.store()
    }
    type Spoil = fn(&Sandbox);
    let cases: [(Spoil, &str); 6] = [
        (block_home, "Not a directory"),
        (|sandbox| chmod(with_store(sandbox), 0o500), "read-only"),
        (|sandbox| chmod(with_store(sandbox), 0o777), "open to other users (mode 777"),
        (|sandbox| chmod(with_store(sandbox).parent().unwrap(), 0o777), "is open to other users"),
        (
            |sandbox| {
                fs::rename(with_store(sandbox), sandbox.path("moved"))
                    .and_then(|()| symlink(sandbox.path("moved"), sandbox.store()))
                    .unwrap()
            },
            "it is a link",
        ),
        (
            |sandbox| {
                fs::remove_dir_all(with_store(sandbox).join("cache"))
                    .and_then(|()| fs::write(sandbox.store().join("cache"), ""))
                    .unwrap()
            },
            "File exists",
        ),
    ];
    for (spoil, why) in cases {
        let sandbox = Sandbox::small(BUNDLED);
        spoil(&sandbox);
        let ran =
            sandbox.berth("check").ok().says(&[why, "until exit"]).prints(&["/tmp/berth-plugins-"]);
        assert_eq!(
            (ran.stderr.lines().count(), entries(sandbox.path("tmp")).len()),
            (1, 0),
            "{why}"
        );
    }
}

#[test]
#[ignore = "needs the right to mount"]
fn a_noexec_read_only_or_full_file_system_gives_way_to_a_temporary_directory() {
    for (options, why) in
        [("noexec", "mounted noexec"), ("ro", "Read-only"), ("size=64k", "No space left")]
    {
        let sandbox = Sandbox::small(BUNDLED);
        let script = format!(
            "mkdir home && mount -t tmpfs -o mode=700,{options} none home && exec \"$0\" run"
        );
        let mut command = sandbox.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, crate::support::binary()]);
        Running::start(&mut command).wait().ok().says(&[why, "until exit"]).prints(&["placed 3"]);
    }
}

#[test]
fn with_no_directory_the_error_lists_each_with_its_cause() {
    let sandbox = Sandbox::small(BUNDLED);
    block_home(&sandbox);
    chmod(sandbox.path("tmp"), 0o777);
    sandbox.berth("run").exits(1).says(&[
        "no directory can hold plugins",
        "/home/",
        "Not a directory",
        "/tmp is open to other users",
    ]);
    // The operator can vouch for it, as for a pod's emptyDir.
    sandbox.configure(&format!("host.work_dir = 'tmp'\n{BUNDLED}")).berth("run").ok();
}

#[test]
fn a_named_plugin_dir_is_used_or_fails() {
    let sandbox = Sandbox::small(&format!("host.plugin_dir = 'shared'\n{BUNDLED}"));
    fs::create_dir(sandbox.path("shared")).unwrap();
    chmod(sandbox.path("shared"), 0o777);
    sandbox.berth("check").ok().prints(&["/shared/berth/cache/"]);
    sandbox
        .configure(&format!("host.plugin_dir = 'nodes.csv'\n{BUNDLED}"))
        .berth("run")
        .exits(2)
        .says(&["`plugin_dir`", "not a directory"]);
}

#[test]
fn sixteen_processes_start_at_once() {
    for has_home in [true, false] {
        let sandbox = Sandbox::small(BUNDLED);
        if !has_home {
            block_home(&sandbox);
        }
        let all: Vec<_> = (0..16).map(|_| sandbox.start("run --json")).collect();
        for ran in all.into_iter().map(Running::wait) {
            assert_eq!(ran.stderr.lines().count(), usize::from(!has_home), "{}", ran.stderr);
            assert_eq!(ran.json()["placed"], 3);
        }
        assert_eq!(
            [sandbox.store().join("staging"), sandbox.path("tmp")]
                .map(|directory| entries(directory).len()),
            [0, 0]
        );
    }
}

#[test]
fn a_half_written_or_damaged_file_is_replaced() {
    let sandbox = Sandbox::small(BUNDLED);
    sandbox.berth("check").ok();
    let library = extracted(&sandbox);
    let whole = fs::read(&library).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() / 2], &flipped, &[]] {
        fs::remove_file(&library).and_then(|()| fs::write(&library, damaged)).unwrap();
        fs::write(sandbox.store().join("staging/.tmpKILLED"), damaged).unwrap();
        sandbox.berth("run").ok().says(&["is damaged; extracting it again"]);
        assert!(
            fs::read(&library).unwrap() == whole
                && entries(sandbox.store().join("staging")).is_empty()
        );
    }
}

#[test]
fn two_versions_of_one_file_name_load_side_by_side() {
    let config = "default_policy = 'old'\npolicies.old.plugin = 'v1/libp.so'\npolicies.new.plugin = 'v2/libp.so'";
    let sandbox =
        Sandbox::with("name,cpu\nsmall,2\nbig,9\n", "name,cpu,policy\nr,1,old\ns,1,new\n", config);
    for (directory, plugin) in [("v1", "best-fit"), ("v2", "spread")] {
        let source = Sandbox::small(&BUNDLED.replace("best-fit", plugin));
        source.berth("check").ok();
        sandbox.write(&format!("{directory}/libp.so"), fs::read(extracted(&source)).unwrap());
    }
    assert_eq!(sandbox.nodes_chosen(""), "small big");
}

#[test]
fn overwriting_the_source_during_a_run_changes_nothing() {
    let sandbox = Sandbox::small(&format!(
        "{GATED}policies.p = {{ plugin = 'libp.so', config.favourite = 'b' }}"
    ));
    let running = sandbox.write("libp.so", fs::read(build::puppet()).unwrap()).start("run --json");
    sandbox.await_gate();
    sandbox.write("libp.so", "no longer a library").open_gate();
    assert_eq!(running.wait().json()["placed"], 3);
    sandbox.berth("run").exits(2).says(&["libp.so"]);
}

#[test]
fn a_restart_loop_does_not_fill_the_temporary_directory_or_rob_a_running_host() {
    let sandbox = Sandbox::small(&format!("{GATED}{BUNDLED}"));
    block_home(&sandbox);
    let survivor = sandbox.start("run");
    sandbox.await_gate();
    for _ in 0..4 {
        let killed = sandbox.start("run");
        sandbox.await_gate();
        // Stopped first, so that neither process sees the other die and cleans up.
        killed.signal_group(Signal::STOP);
        killed.signal_group(Signal::KILL);
        killed.wait();
        assert!((1..=2).contains(&entries(sandbox.path("tmp")).len()));
    }
    sandbox.open_gate();
    survivor.wait().ok();
    sandbox.berth("run").ok();
    assert_eq!(entries(sandbox.path("tmp")), [""; 0]);
}
