//! A policy that errs, panics, or answers nonsense.

use serde_json::json;

use crate::support::Sandbox;

/// A puppet's config, and what is said of it.
const FAULTS: [(&str, &str); 9] = [
    (
        "mischief = { hook = 'score', does = 'panic' }",
        "`score`, iteration 1, request `r1`: panicked at tests/fixtures/",
    ),
    (
        "mischief = { hook = 'placed', does = 'error', after = 1 }",
        "`placed`, iteration 2, request `r2`: a staged error in placed",
    ),
    (
        "mischief = { hook = 'choose_devices', does = 'panic' }",
        ": a staged panic in choose_devices",
    ),
    (
        "mischief = { hook = 'node_changed', does = 'error' }",
        "failed in `node_changed`: a staged error",
    ),
    ("scores = 'nan'", "gave node `a` the score NaN"),
    ("scores = 'infinite', declares = 'shape'", "gave node `a` the score -inf"),
    ("scores = 'nan', declares = 'node'", "gave node `a` the score NaN"),
    ("devices = [2]", "chose device 2, which node `a` does not have"),
    ("devices = [0]", "request `r2`: chose device 0 of node `a`, which has 0 thousandths free"),
];

#[test]
fn a_fault_ends_the_run_and_leaves_the_old_output() {
    for (config, complaint) in FAULTS {
        let sandbox = Sandbox::small(&format!(
            "policies.mine = {{ plugin = PUPPET, config = {{ {config} }} }}"
        ));
        let ran = sandbox
            .write("out.csv", "old")
            .berth("run --placements out.csv")
            .exits(3)
            .says(&["policy `mine`", "libpuppet", complaint]);
        assert_eq!((&*ran.stdout, &*sandbox.read("out.csv")), ("", "old"));
    }
}

#[test]
fn a_fallback_takes_over_and_the_summary_lists_the_fault() {
    for (config, complaint) in FAULTS {
        let config = format!(
            "default_policy = 'mine'\npolicies.safe.plugin = 'spread'\npolicies.mine = {{ plugin = PUPPET, fallback = 'safe', config = {{ {config} }} }}"
        );
        let sandbox = Sandbox::small(&config);
        sandbox.berth("run").ok().prints(&[
            "placed 3",
            "fault: policy `mine`",
            complaint,
            "`safe` took over",
        ]);
        assert!(sandbox.placements("")[2].ends_with(",safe"));
    }
}

#[test]
fn fallbacks_form_a_chain_and_interceptors_are_told() {
    let config = "default_policy = 'one'
        policies.one = { plugin = PUPPET, fallback = 'two', config.scores = 'nan' }
        policies.two = { plugin = PUPPET, fallback = 'three', config.scores = 'nan' }
        policies.three.plugin = 'spread'
        interceptors = [{ plugin = WITNESS, config.chatty = true }]";
    let ran = Sandbox::small(config)
        .berth("run --json")
        .says(&["hears Placed r1 b [0] by three as fallback"]);
    let faults = ran.json()["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|fault| json!([fault["instance"], fault["hook"], fault["fallback"]]))
        .collect::<Vec<_>>();
    assert_eq!(faults, [json!(["one", "score", "two"]), json!(["two", "score", "three"])]);
}

#[test]
fn one_device_cannot_stand_for_two() {
    let sandbox = Sandbox::with(
        "name,gpu\nn,4\n",
        "name,gpu\nr,2\n",
        "policies.p = { plugin = PUPPET, config.devices = [1, 1] }",
    );
    sandbox.berth("run").exits(3).says(&["chose device 1 of node `n` twice"]);
}

#[test]
fn a_crash_ends_the_run_even_with_a_fallback() {
    let config = "default_policy = 'mine'\npolicies.safe.plugin = 'spread'
        policies.mine = { plugin = PUPPET, fallback = 'safe', config.mischief = { hook = 'score', does = 'segfault' } }";
    let sandbox = Sandbox::small(config);
    sandbox.berth("run --placements out.csv").exits(3).says(&[
        "policy `mine`",
        "`score`",
        "SIGSEGV",
    ]);
    assert!(!sandbox.path("out.csv").exists());
}

#[test]
fn what_a_plugin_prints_cannot_spoil_the_result() {
    let sandbox = Sandbox::small(
        "policies.p = { plugin = PUPPET, config.mischief = { hook = 'placed', does = 'print' } }",
    );
    for options in ["", "--in-process"] {
        assert_eq!(
            sandbox.berth(&format!("run --json {options}")).says(&["a stray line"]).json()["placed"],
            3
        );
    }
}
