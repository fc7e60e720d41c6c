//! No plugin takes the host down unexplained, or leaves anything behind.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, Sandbox, build, entries, eventually};

/// With no applications directory, so that there is a temporary one to leave behind.
fn homeless(config: &str) -> Sandbox {
    let sandbox = Sandbox::small(&format!("host.call_timeout = '500ms'\n{config}"));
    sandbox.write("home", "a file");
    sandbox
}

#[track_caller]
fn assert_nothing_left(sandbox: &Sandbox) {
    let made_by_the_test = ["berth.toml", "gate", "home", "nodes.csv", "requests.csv", "tmp"];
    let others: Vec<_> = entries(sandbox.path("."))
        .into_iter()
        .filter(|name| !made_by_the_test.contains(&&**name))
        .collect();
    assert_eq!([others, entries(sandbox.path("tmp"))], [[""; 0]; 2]);
}

fn is_alive(process: Pid) -> bool {
    let (mut system, pid) =
        (sysinfo::System::new().unwrap(), sysinfo::Pid::from_u32(process.as_raw_pid() as u32));
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|process| process.status() != sysinfo::ProcessStatus::Zombie)
}

const NATIVE_FAULTS: [(&str, &str); 5] = [
    ("segfault", "crashed with SIGSEGV"),
    ("abort", "crashed with SIGABRT"),
    ("overflow", "stack overflow"),
    ("exit", "exited with status 0"),
    ("hang", "did not return within the call_timeout of 500ms"),
];

#[test]
fn a_native_fault_names_plugin_instance_hook_iteration_and_request() {
    for (does, how) in NATIVE_FAULTS {
        let sandbox = homeless(&format!(
            "policies.mine = {{ plugin = PUPPET, config.mischief = {{ hook = 'score', does = '{does}', after = 2 }} }}"
        ));
        let ran = sandbox.berth("run --placements out.csv").exits(3).says(&[
            "policy `mine` (plugin ",
            "libpuppet",
            "failed in `score`, iteration 2, request `r2`",
            how,
        ]);
        assert_eq!(ran.stdout, "");
        assert_nothing_left(&sandbox);
    }
}

#[test]
fn so_does_one_in_an_interceptor_or_under_check() {
    for (does, how) in NATIVE_FAULTS {
        let config = format!(
            "policies.p.plugin = 'spread'\ninterceptors = [{{ plugin = WITNESS, config.mischief = {{ hook = 'post_iteration', does = '{does}' }} }}]"
        );
        homeless(&config).berth("run").exits(3).says(&[
            "interceptor `witness`",
            "failed in `post_iteration`, iteration 1: ",
            how,
        ]);
        let sandbox = homeless(&format!(
            "policies.p = {{ plugin = PUPPET, config.mischief = {{ hook = 'create', does = '{does}' }} }}"
        ));
        sandbox.berth("check").exits(3).says(&["policy `p`", "failed in `create`: ", how]);
        assert_nothing_left(&sandbox);
    }
}

#[test]
fn a_score_that_is_left_unwritten_is_a_fault() {
    Sandbox::small("policies.p.plugin = 'libp.so'")
        .faulty("libp.so", &["-DLAZY"])
        .berth("run")
        .exits(3)
        .says(&["gave node `a` no score"]);
}

#[test]
fn a_fault_on_a_plugins_thread_is_blamed_on_it_and_not_on_the_running_call() {
    for (does, how) in &NATIVE_FAULTS[..4] {
        let mischief = format!(
            "config.mischief = {{ hook = 'HOOK', does = '{does}', on_a_thread = true, once_there_is = 'gate.reached' }}"
        );
        // The second has the same library as the policy whose call is running.
        for (guilty, named) in [
            (
                format!("interceptors = [{{ plugin = WITNESS, {mischief} }}]")
                    .replace("HOOK", "pre_application"),
                "interceptor `witness`",
            ),
            (
                format!("policies.twin = {{ plugin = PUPPET, shadow = true, {mischief} }}")
                    .replace("HOOK", "create"),
                "policy `twin`",
            ),
        ] {
            let ran = Sandbox::small(&format!("{GATED}\n{guilty}")).berth("run").exits(3);
            let ran = ran.says(&[named, "failed on a thread of its own", how]);
            assert!(!ran.stderr.contains("policy `p`"), "{}", ran.stderr);
        }
    }
}

#[test]
fn a_plugin_that_ignores_sigterm_does_not_keep_a_replay_from_stopping() {
    let sandbox = Sandbox::small(&format!(
        "policies.deaf = {{ plugin = './libp.so', shadow = true }}\n{GATED}"
    ));
    sandbox.faulty("libp.so", &["-DCREATE=signal(SIGTERM, SIG_IGN)"]);
    let running = sandbox.start("run --log-level debug");
    sandbox.await_gate();
    running.signal(Signal::TERM);
    eventually("it is seen", || running.log().contains("stopping").then_some(()));
    std::thread::sleep(Duration::from_millis(200));
    sandbox.open_gate();
    running.wait().exits(1).says(&["interrupted", "[timer] replay-p-0 was interrupted"]);
}

#[test]
#[ignore = "waits half a minute"]
fn sigterm_ends_berth_whatever_it_waits_for() {
    let sandbox = Sandbox::small(&format!("host.call_timeout = '1h'\n{GATED}"));
    let in_a_plugin = sandbox.start("run");
    sandbox.await_gate();

    // The worker never ends its read of the table, since no writer ever opens the pipe.
    let other = Sandbox::small("policies.p.plugin = 'spread'");
    std::fs::remove_file(other.path("requests.csv")).unwrap();
    build::succeed(other.command("mkfifo").args(["requests.csv", "out.csv"]));
    let reading = other.start("run");
    // The supervisor never ends its write of the result, for the same reason.
    other.write("one.csv", "name,cpu\nr,1\n");
    other.write("other.toml", other.read("berth.toml").replace("requests.csv", "one.csv"));
    let writing = other.start("run other.toml --placements out.csv");
    eventually("the replay is over", || writing.log().contains("finished").then_some(()));

    let mut all = [in_a_plugin, reading, writing];
    all.iter().for_each(|running| running.signal(Signal::TERM));
    eventually("all have ended", || all.iter_mut().all(Running::has_ended).then_some(()));
    let [in_a_plugin, reading, writing] = all.map(Running::wait);
    in_a_plugin.exits(3).says(&["policy `p`", "`placed`", "did not end within 25s"]);
    reading.exits(1).says(&["did not end within 25s"]);
    writing.exits(1);
}

const GATED: &str = "policies.p = { plugin = PUPPET, config.mischief = { hook = 'placed', does.wait-for = 'gate' } }";

#[test]
fn a_worker_never_outlives_its_supervisor() {
    let sandbox = homeless(GATED);
    let running = sandbox
        .write("berth.toml", sandbox.read("berth.toml").replace("500ms", "1h"))
        .start("run --placements out.csv");
    let worker = sandbox.await_gate();
    running.signal(Signal::KILL);
    eventually("the worker is gone", || (!is_alive(worker)).then_some(()));
    assert_nothing_left(&sandbox);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_a_stuck_plugin() {
    let sandbox = homeless(GATED);
    let running =
        sandbox.write("berth.toml", sandbox.read("berth.toml").replace("500ms", "1h")).start("run");
    let worker = sandbox.await_gate();
    running.signal_group(Signal::INT);
    eventually("the first is seen", || running.log().contains("stopping").then_some(()));
    running.signal_group(Signal::INT);
    running.wait().exits(1).says(&["interrupted"]);
    assert!(!is_alive(worker));
    assert_nothing_left(&sandbox);
}

#[test]
fn a_suspended_worker_has_not_hung() {
    for is_ctrl_z in [true, false] {
        let sandbox = homeless(GATED);
        let running = sandbox
            .write("berth.toml", sandbox.read("berth.toml").replace("500ms", "2s"))
            .start("run");
        let worker = sandbox.await_gate();
        // A debugger stops the worker alone.
        let send = |signal| {
            if is_ctrl_z {
                running.signal_group(signal)
            } else {
                kill_process(worker, signal).unwrap()
            }
        };
        send(Signal::STOP);
        std::thread::sleep(Duration::from_millis(2500));
        send(Signal::CONT);
        std::thread::sleep(Duration::from_millis(100));
        sandbox.open_gate();
        running.wait().ok();
    }
}

#[test]
fn in_process_runs_plugins_in_the_process_that_was_started() {
    let sandbox = homeless(GATED);
    let running = sandbox.start("run --in-process --placements -");
    assert_eq!(sandbox.await_gate(), running.pid());
    sandbox.open_gate();
    running.wait().ok().prints(&["0,placed,r1,a,0,p"]).says(&["placed 3"]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_exit_without_handlers_is_traced_and_a_forked_childs_end_is_not_the_workers() {
    let helpers =
        "#include <pthread.h>\n#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
        static void *leave(void *_) { usleep(200000); _exit(7); }
        static int exit_later(void) { pthread_t t; return pthread_create(&t, 0, leave, 0); }
        static int crash_a_child(void) { if (!fork()) abort(); wait(0); return exit_later(); }";
    for function in ["exit_later", "crash_a_child"] {
        let sandbox = Sandbox::small(
            "policies.guilty = { plugin = 'libp.so', shadow = true }
            policies.p = { plugin = PUPPET, config.mischief = { hook = 'placed', does = 'hang' } }",
        );
        sandbox
            .write("helpers.h", helpers)
            .faulty("libp.so", &["-include", "helpers.h", &format!("-DSCORE={function}()")]);
        sandbox.berth("run").exits(3).says(&[
            "policy `guilty`",
            "on a thread of its own",
            "status 7",
        ]);
    }
}
