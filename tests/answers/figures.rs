//! Figures that must not mislead, and who gets what.

use serde_json::json;

use super::{PACK, flowing, rows, sandbox};

#[test]
fn allocation_is_over_a_window_that_no_policy_moves() {
    // The job that waits ends long after the last arrival.
    let requests = "name,cpu,arrival,duration; x,2,0,100; y,4,50,1000; z,1,100,1";
    let summary = sandbox("name,cpu; a,4", requests, PACK).berth("run --json").json();
    assert_eq!(summary["allocation"]["cpu"], 0.5);
}

#[test]
fn the_peak_is_of_the_capacity_that_is_there() {
    let sandbox = sandbox(
        "name,cpu; old,4; new,4",
        "name,cpu,duration; x,4,100",
        &format!("cluster.events = 'e.csv'\n{PACK}"),
    );
    sandbox.write("e.csv", "time,node,event\n10,old,lost\n10,new,join\n");
    assert_eq!(sandbox.berth("run --json").json()["peak_allocation"]["cpu"], 1.0);
}

#[test]
fn pinned_work_is_in_no_wait_and_a_daemon_keeps_no_node_in_use() {
    let requests = "name,cpu,duration,pinned_to,pod_kind; p,4,10,a,; d,1,,b,daemon; x,4,10,,";
    let summary = sandbox("name,cpu; a,4; b,1", requests, PACK).berth("run --json").json();
    assert_eq!([&summary["wait_seconds"]["mean"], &summary["nodes_in_use"]], [10.0, 1.0]);
}

#[test]
fn unplaced_work_is_given_its_cause_and_not_the_advice_to_raise_the_load() {
    let ran = sandbox("name,cpu; a,4; b,4", "name,cpu; wide,6; x,1", PACK).berth("run").ok();
    let text = flowing(&ran.stdout);
    assert!(text.contains("1 would fit on no node") && !text.contains("Raise it"), "{text}");
}

#[test]
fn each_team_has_its_share_waits_and_unplaced_work() {
    let requests = "name,cpu,arrival,duration,namespace,labels; a,3,0,100,ads,t=x; b,4,0,100,web,t=x; c,9,100,1,web,";
    let sandbox = sandbox("name,cpu,price; n,4,36", requests, PACK);
    let summary = sandbox.berth("run --json --by namespace").json();
    let group = |name: &str| {
        summary["by_group"].as_array().unwrap().iter().find(|it| it["group"] == name).unwrap()
    };
    assert_eq!(group("ads")["allocation"]["cpu"], 0.75);
    assert_eq!(
        (&group("web")["wait_seconds"]["max"], &group("web")["unplaced"]),
        (&json!(100.0), &json!(1))
    );
    assert!((summary["cost"].as_f64().unwrap() - 2.0).abs() < 1e-9, "200 seconds at 36 an hour");
    sandbox.berth("compare --by label:t").ok().prints(&["`x` waits longest"]);
    sandbox.berth("compare --by label:u").ok().prints(&["No request has what `--by` names"]);
    sandbox.berth("run --by colour").exits(2).says(&["label:KEY"]);
}

#[test]
fn a_plugins_own_metrics_are_columns() {
    let policy = |name| format!("policies.{name} = {{ plugin = PUPPET, config.chatty = true }}\n");
    let requests = rows("name,cpu", 3, |job| format!("j{job},1"));
    let sandbox = sandbox("name,cpu; n,9", &requests, &(policy("a") + &policy("b")));
    sandbox.berth("compare --report r.html").ok().prints(&["placements"]);
    assert!(sandbox.read("r.html").contains("placements"));
    let comparison = sandbox.berth("compare --json").json();
    assert_eq!(comparison["policies"][1]["plugin_metrics"]["placements"]["mean"], 3.0);
}
