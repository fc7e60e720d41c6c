//! The order of hooks, on success and on each failure.

use rustix::process::Signal;

use crate::support::{Ran, Sandbox};

/// One iteration, inside the witnesses `a`, `b` and `c`. Each gets its part of `configs`.
fn sandbox(policy: &str, configs: [&str; 3]) -> Sandbox {
    let listed = ["a", "b", "c"].iter().zip(configs).map(|(name, more)| {
        format!("[[interceptors]]\nname = '{name}'\nplugin = WITNESS\n{more}\n")
    });
    let config =
        format!("policies.p = {{ plugin = PUPPET{policy} }}\n{}", listed.collect::<String>());
    Sandbox::with("name,cpu\nn,4\n", "name,cpu\nr,1\n", &config)
}

fn fails_in(hook: &str) -> String {
    format!("config.mischief = {{ hook = '{hook}', does = 'error' }}")
}

/// `A` enters the application and `a` an iteration. `/` marks leaving, `!` a failure, `?` Ctrl-C.
fn hook_order(ran: &Ran) -> String {
    let steps = ran.logged("hook").into_iter().map(|line| {
        let [name, hook, _, outcome] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let name =
            if hook.ends_with("application") { name.to_uppercase() } else { name.to_owned() };
        let mark = [("failed", "!"), ("interrupted", "?")]
            .iter()
            .find(|(word, _)| *word == outcome)
            .map_or("", |(_, mark)| mark);
        format!("{}{name}{mark}", if hook.starts_with("post") { "/" } else { "" })
    });
    steps.collect::<Vec<_>>().join(" ")
}

#[test]
fn pre_hooks_run_in_order_and_post_hooks_in_reverse() {
    assert_eq!(
        hook_order(&sandbox("", [""; 3]).berth("run").ok()),
        "A B C a b c /c /b /a /C /B /A"
    );
}

#[test]
fn system_interceptors_wrap_the_listed_ones() {
    let sandbox =
        Sandbox::small("policies.p.plugin = 'spread'\ninterceptors = [{ plugin = WITNESS }]");
    let log = sandbox.berth("run --log-level debug").ok().stderr;
    let order = [
        "[timer] replay-p-0 starts",
        "[witness] hook pre_application",
        "[witness] hook post_application",
        "[timer] replay-p-0 finished after 3",
    ];
    assert!(order.map(|line| log.find(line).expect(line)).is_sorted(), "{log}");
    assert_eq!(
        sandbox
            .configure("host.system_interceptors = []\npolicies.p.plugin = 'spread'")
            .berth("run")
            .ok()
            .stderr,
        ""
    );
}

#[test]
fn after_a_failure_exactly_those_that_were_entered_are_left() {
    for (hook, expected) in [
        ("pre_application", "A B /A!"),
        ("pre_iteration", "A B C a b /a! /C! /B! /A!"),
        ("post_iteration", "A B C a b c /c /b /a! /C! /B! /A!"),
        ("post_application", "A B C a b c /c /b /a /C /B /A!"),
    ] {
        let ran = sandbox("", ["", &fails_in(hook), ""])
            .berth("run")
            .exits(3)
            .says(&["error: interceptor `b`", &format!("failed in `{hook}`")]);
        assert_eq!((&*hook_order(&ran), &*ran.stdout), (expected, ""));
    }
}

#[test]
fn the_first_error_is_reported_and_told_and_a_failing_post_hook_stops_no_other() {
    let sandbox = sandbox(
        ", config.scores = 'nan'",
        ["config.chatty = true", &fails_in("post_application"), &fails_in("post_iteration")],
    );
    let ran = sandbox.berth("run").exits(3).says(&[
        "error: policy `p`",
        "warn: interceptor `c`",
        "warn: interceptor `b`",
    ]);
    assert_eq!(hook_order(&ran), "A B C a b c /c! /b! /a! /C! /B! /A!");
    assert!(ran.logged("sees").last().unwrap().contains("Failed(\"policy `p`"));
}

#[test]
fn a_disabled_interceptor_is_left_out_and_still_gets_what_it_is_owed() {
    let disabled = format!("on_failure = 'disable'\n{}", fails_in("pre_iteration"));
    let sandbox = sandbox("", ["", &disabled, ""]);
    let ran = sandbox
        .write("requests.csv", "name,cpu,arrival\nr,1,0\ns,1,1\n")
        .berth("run")
        .ok()
        .prints(&["fault: interceptor `b`"]);
    assert_eq!(hook_order(&ran), "A B C a b c /c /a a c /c /a /C /B /A");
}

#[test]
fn ctrl_c_and_sigterm_run_the_post_hooks_and_leave_no_output() {
    for is_terminal in [true, false] {
        let sandbox = sandbox(
            "",
            ["", "", "config.mischief = { hook = 'pre_iteration', does.wait-for = 'gate' }"],
        );
        let running = sandbox.start("run --placements out.csv");
        sandbox.await_gate();
        if is_terminal {
            running.signal_group(Signal::INT)
        } else {
            running.signal(Signal::TERM)
        }
        crate::support::eventually("the signal is passed on", || {
            running.log().contains("stopping").then_some(())
        });
        sandbox.open_gate();
        let ran = running.wait().exits(1).says(&["error: interrupted"]);
        assert_eq!(hook_order(&ran), "A B C a b c /c? /b? /a? /C? /B? /A?");
        assert!(!sandbox.path("out.csv").exists());
    }
}

#[test]
fn the_context_holds_the_application_the_clock_the_cluster_and_the_decisions() {
    let config = "policies.p.plugin = 'best-fit'\ninterceptors = [{ plugin = WITNESS, config.chatty = true }]";
    let sandbox = Sandbox::with(
        "name,cpu,gpu\nn,4,2\n",
        "name,cpu,gpu,arrival,duration\nr,1,2,5,3\nbig,9,0,5,\n",
        config,
    );
    let ran = sandbox.berth("run --seed 7").ok();
    let hooks = [
        "pre_application 0",
        "pre_iteration 1",
        "post_iteration 1",
        "pre_iteration 2",
        "post_iteration 2",
        "post_application 2",
    ];
    assert_eq!(ran.logged("hook"), hooks.map(|hook| format!("witness {hook} ok")));
    assert_eq!(
        ran.logged("sees"),
        [5, 5, 5, 8, 8, 8].map(|now| format!("witness replay-p-7 at {now} with 1 nodes: Ok"))
    );
    assert_eq!(
        ran.logged("hears"),
        [
            "witness Placed r n [0, 1] by p",
            "witness released r Finished",
            "witness Unplaced big - [] by p"
        ]
    );
}
