//! Nodes that drain, are lost, return and join.

use serde_json::json;

use crate::support::{Sandbox, checkout};

/// One request runs on `a` from 0 to 100, and `b` has room for it.
fn with_events(events: &str) -> Sandbox {
    let config = "cluster.events = 'events.csv'
        policies.p = { plugin = PUPPET, config = { declares = 'shape', chatty = true } }
        interceptors = [{ plugin = WITNESS, config.chatty = true }]";
    let sandbox = Sandbox::with(
        "name,cpu,gpu\na,4,1\nb,4,1\n",
        "name,cpu,gpu,duration\nr,2,0.5,100\n",
        config,
    );
    sandbox.write("events.csv", format!("time,node,event,timeout\n{events}"));
    sandbox
}

#[test]
fn a_timeout_evicts_and_the_summary_counts_the_lost_work() {
    let sandbox = with_events("10,a,drain,20\n");
    assert_eq!(
        sandbox.placements(""),
        ["0,placed,r,a,0,p", "30,evicted,r,a,0,p", "30,placed,r,b,0,p", "130,finished,r,b,0,p"]
    );
    let summary = sandbox.berth("run --json").json();
    assert_eq!([&summary["requests"], &summary["placed"], &summary["evictions"]], [1, 1, 1]);
    assert_eq!(
        summary["lost_work"],
        json!({ "seconds": 30.0, "core_seconds": 60.0, "gpu_seconds": 15.0 })
    );
    sandbox.berth("run").ok().prints(&["evictions 1 (lost 30 s of work"]);
}

#[test]
fn a_repeated_drain_may_change_the_timeout_but_keeps_the_clock() {
    for (events, second_row) in [
        ("10,a,drain,20\n25,a,drain,20\n", "30,evicted"),
        ("10,a,drain,20\n25,a,drain,\n", "30,evicted"),
        ("10,a,drain,20\n25,a,drain,50\n", "60,evicted"),
        ("10,a,drain,never\n25,a,drain,5\n", "25,evicted"),
        ("10,a,drain,20\n25,a,drain,never\n", "100,finished"),
        ("10,a,drain,20\n15,a,recommission,\n25,a,drain,20\n", "45,evicted"),
        ("10,a,lost,\n", "10,evicted"),
    ] {
        assert_eq!(
            with_events(events).placements("")[1],
            format!("{second_row},r,a,0,p"),
            "{events}"
        );
    }
}

#[test]
fn the_default_timeout_is_an_hour_and_keeps_the_replay_going() {
    let sandbox = with_events("10,a,drain,\n");
    assert_eq!(
        sandbox.write("requests.csv", "name,cpu\nr,1\n").placements(""),
        ["0,placed,r,a,,p", "3610,evicted,r,a,,p", "3610,placed,r,b,,p"]
    );
}

#[test]
fn policies_and_interceptors_hear_each_change_exactly_once() {
    let events = "1,a,drain,\n2,a,drain,\n3,a,recommission,\n4,a,recommission,\n5,a,drain,never\n6,b,join,\n7,b,lost,\n8,b,lost,\n9,b,drain,\n";
    let heard = with_events(events).berth("run").ok().logged("hears node");
    let by = |instance: &str| {
        heard.iter().filter_map(|line| line.strip_prefix(instance)).collect::<Vec<_>>()
    };
    let expected = [
        "a Absent>Running",
        "a Running>Decommissioning",
        "a Decommissioning>Running",
        "a Running>Decommissioning",
        "b Absent>Running",
        "b Running>Lost",
        "a Decommissioning>Decommissioned",
    ];
    assert_eq!(by("p "), expected);
    // An interceptor finds the first nodes in the cluster of `pre_application`.
    assert_eq!(by("witness "), expected[1..]);
}

#[test]
fn evicted_pinned_work_waits_for_its_own_node() {
    let sandbox = with_events("10,a,lost,\n50,a,join,\n");
    sandbox.write("requests.csv", "name,cpu,pinned_to\nr,1,a\n");
    assert_eq!(sandbox.placements(""), ["0,placed,r,a,,", "10,evicted,r,a,,", "50,placed,r,a,,"]);
}

#[test]
fn a_bad_event_names_its_line() {
    for (events, complaint) in [
        ("1,c,drain,\n", "there is no node `c`"),
        ("1,a,drane,\n", "the nearest is `drain`"),
        ("1,a,decommission,\n", "the nearest is `drain`"),
        ("1,a,lost,5\n", "applies only to a drain"),
        ("1,a,drain,-5\n", "is negative"),
        (",a,drain,\n", "is empty"),
    ] {
        with_events(events).berth("run").exits(2).says(&[complaint, "events.csv:2"]);
    }
}

#[test]
fn the_rolling_drain_example_evicts_and_still_places_everything() {
    let summary = Sandbox::new()
        .berth(&format!("run --json {}/examples/rolling-drain/berth.toml", checkout().display()))
        .json();
    assert!(summary["evictions"].as_u64().unwrap() > 0);
    assert_eq!(summary["unplaced"], 0);
}

#[test]
fn a_join_that_was_meant_to_end_a_drain_is_pointed_out() {
    with_events("10,a,drain,5\n20,a,join,\n")
        .berth("check")
        .ok()
        .says(&["node `a` is absent until its `join`"]);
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
