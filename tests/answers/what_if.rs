//! `--set`, `--sweep`, and nodes that are added or removed.

use serde_json::json;

use super::{PACK, sandbox};
use crate::support::{Sandbox, checkout};

const NODES: &str = "name,cpu,labels; a,4,zone=1; b,4,zone=1; c,4,zone=2";
const FOUR: &str = "name,cpu; w,4; x,4; y,4; z,4";

#[test]
fn nodes_can_be_added_and_removed() {
    let sandbox = sandbox(NODES, FOUR, PACK);
    for (options, nodes, unplaced) in [
        ("", 3, 1),
        ("--set cluster.add=a", 4, 0),
        ("--set cluster.add.like=c --set cluster.add.count=10", 13, 0),
        ("--set cluster.remove=zone=1", 1, 3),
        ("--set cluster.remove.selector=zone=1 --set cluster.remove.count=1", 2, 2),
        ("--set cluster.remove=[{selector='zone=1',count=1},{selector='zone=1',count=1}]", 1, 3),
    ] {
        let summary = sandbox.berth(&format!("run --json {options}")).json();
        assert_eq!([&summary["nodes"], &summary["unplaced"]], [nodes, unplaced], "{options}");
    }
}

#[test]
fn a_bad_override_is_named() {
    let sandbox = sandbox(NODES, FOUR, PACK);
    for (command, complaint) in [
        ("run --set seed", "write KEY=VALUE"),
        ("check --set sed=1", "the nearest is `seed`"),
        ("size --set seed=x", "--set"),
        ("explain w --set cluster.add=q", "there is no node `q`"),
        ("compare --set cluster.remove=zone=9", "matches 0 nodes"),
        ("run --set cluster.remove=['a',{selector='zone=1',count=2}]", "earlier entries leave 1"),
        ("compare --sweep seed=1,2 --sweep seed=3", "two sweeps"),
    ] {
        sandbox.berth(command).exits(2).says(&[complaint]);
    }
}

#[test]
fn a_sweep_has_a_row_for_each_value_with_its_plugins() {
    let sandbox = sandbox(NODES, FOUR, &format!("cluster.add.like = 'a'\n{PACK}"));
    let comparison = sandbox.berth("compare --json --sweep cluster.add.count=0,1").json();
    for (row, (value, unplaced)) in
        comparison["policies"].as_array().unwrap().iter().zip([("0", 1.0), ("1", 0.0)])
    {
        assert_eq!(row["sweep"], json!({ "cluster.add.count": value }));
        assert_eq!(row["unplaced"]["mean"], unplaced);
        let plugin = &row["plugins"][0];
        assert_eq!(
            (&plugin["plugin"], plugin["sha256"].as_str().unwrap().len()),
            (&json!("best-fit"), 64)
        );
    }
    assert_eq!(comparison["verdict"]["choices"], json!([]), "more nodes are no policy to choose");
    let ran = sandbox.berth("compare --sweep cluster.add.count=1,0").ok();
    assert!(
        super::flowing(&ran.stdout).contains("worse on unplaced requests (1 against 0"),
        "{}",
        ran.stdout
    );
}

#[test]
fn an_event_can_take_a_whole_zone() {
    let sandbox =
        sandbox(NODES, "name,cpu; x,4; y,4", &format!("cluster.events = 'events.csv'\n{PACK}"));
    sandbox.write("events.csv", "time,selector,event\n5,zone=1,lost\n");
    let summary = sandbox.berth("run --json").json();
    assert_eq!([&summary["evictions"], &summary["unplaced"]], [2, 1]);
    sandbox.write("events.csv", "time,selector,event\n5,zone=3,lost\n");
    sandbox.berth("run").exits(2).says(&["events.csv:2", "matches no node"]);
}

#[test]
fn a_snapshot_under_more_load_has_more_pods_and_no_more_daemons() {
    let (sandbox, dump) = (Sandbox::new(), checkout().join("examples/cluster/dump.json"));
    sandbox.berth(&format!("import kubernetes {} --to shop", dump.display())).ok();
    for (scale, pods) in [("1", 63), ("0.5", 126), ("3", 21)] {
        let run = format!("run shop --json --set workload.arrival_scale={scale}");
        assert_eq!(sandbox.berth(&run).json()["requests"], 24 + pods);
    }
}
