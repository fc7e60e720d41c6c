//! No plugin takes the host down unexplained, or leaves anything behind.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Sandbox, entries, eventually};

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
fn a_crash_on_a_plugins_own_thread_names_it() {
    let sandbox = homeless(
        "host.system_interceptors = []\npolicies.p = { plugin = PUPPET, config.mischief = { hook = 'create', does = 'segfault-on-a-thread' } }",
    );
    // Work for the host alone, so that it is still there when the thread crashes.
    let requests: String = (0..200_000).map(|index| format!("r{index},99,{index}\n")).collect();
    sandbox
        .write("requests.csv", format!("name,cpu,arrival\n{requests}"))
        .berth("run")
        .exits(3)
        .says(&["SIGSEGV", "suspect", "policy `p`"]);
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
    running.wait().ok().prints(&["0,placed,r1,a,0,p", "placed 3"]);
}
