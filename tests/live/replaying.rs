//! A recording replays what happened. The tests play the scheduler and the kubelet.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::apiserver::FakeCluster;
use crate::support::audit::impossible;
use crate::support::kube::{Berth, merged, node, pod};
use crate::support::objects::*;
use crate::support::tables::{CANDIDATES, nodes_of, pods_with, time_of};

fn observe(objects: impl IntoIterator<Item = Value>) -> (FakeCluster, Berth) {
    let cluster = FakeCluster::with(objects);
    let berth = cluster.serve_with("kubernetes.mode = 'observe'", "--record rec");
    (cluster, berth)
}

fn await_column(cluster: &FakeCluster, pods: &[Value], column: &str) {
    for pod in pods {
        cluster.sandbox.await_recorded(pod["metadata"]["name"].as_str().unwrap(), column);
    }
}

/// Creates each pod and binds it to its node. Returns them once that is saved.
fn start<'a>(
    cluster: &FakeCluster,
    pods: impl IntoIterator<Item = (Value, &'a str)>,
) -> Vec<Value> {
    let bound = Vec::from_iter(pods.into_iter().map(|(pod, node)| {
        cluster.apply(pod.clone());
        let bound = merged(pod, on(node));
        cluster.apply(bound.clone());
        bound
    }));
    await_column(cluster, &bound, "recorded_on");
    bound
}

fn end(cluster: &FakeCluster, pods: &[Value]) {
    pods.iter().for_each(|pod| cluster.delete(pod.clone()));
    await_column(cluster, pods, "duration");
}

fn leave_pending(cluster: &FakeCluster, pod: &Value) {
    cluster.apply(pod.clone());
    cluster.apply(merged(pod.clone(), unschedulable()));
    await_column(cluster, std::slice::from_ref(pod), "arrival");
}

fn group(app: &str, count: usize, more: Value) -> impl Iterator<Item = Value> {
    let more = merged(label("app", app), more);
    (0..count).map(move |index| pod(&format!("{app}-{index}"), "1", more.clone()))
}

#[test]
fn taints_affinity_and_spread_hold_under_every_policy() {
    let mut objects = vec![
        node("a", 8, label(ZONE, "1")),
        node("b", 16, label(ZONE, "2")),
        node("c", 32, label(ZONE, "3")),
        node("control", 4, all([label(ZONE, "1"), tainted(CONTROL_PLANE)])),
        node("gpu", 64, all([label(ZONE, "2"), label(MODEL, "A100"), has_gpus(4), tainted(GPU)])),
    ];
    let (cluster, berth) = observe(objects.clone());
    let gpu = |model| all([asks_for(GPU, 1), tolerates(GPU), needs_node(MODEL, "In", &[model])]);
    let pods = (group("web", 3, apart_from("web", HOST)).zip(["a", "b", "c"]))
        .chain(group("api", 6, spread_over("api", ZONE)).zip(["a", "b", "c"].into_iter().cycle()))
        .chain(group("db", 2, needs_node(ZONE, "In", &["2"])).zip(["b", "b"]))
        .chain(group("train", 2, gpu("A100")).zip(["gpu", "gpu"]));
    objects.extend(start(&cluster, pods));
    objects.push(pod("needs-h100", "1", gpu("H100")));
    leave_pending(&cluster, objects.last().unwrap());
    berth.stop();

    for policy in cluster.sandbox.add_bundled_policies("rec") {
        let rows = cluster.sandbox.replay(&format!("rec --policy {policy}"));
        assert_eq!(impossible(&objects, &rows), [""; 0], "{policy}");
        assert_eq!(pods_with(&rows, "unplaced"), ["needs-h100"], "{policy}");
    }
}

#[test]
fn a_node_is_as_it_was_at_the_time() {
    let machine = |gpus, pool| node("a", 8, all([has_gpus(gpus), label("pool", pool)]));
    for changed in [machine(0, "blue"), machine(4, "green")] {
        let (cluster, berth) = observe([machine(4, "blue")]);
        let wants =
            all([asks_for(GPU, 1), json!({ "spec": { "nodeSelector": { "pool": "blue" } } })]);
        end(&cluster, &start(&cluster, group("early", 4, wants.clone()).zip(["a"; 4])));
        cluster.apply(changed);
        cluster.sandbox.await_row("rec/events.csv", |row| row["event"] == "change");
        leave_pending(&cluster, &pod("late", "1", wants));
        berth.stop();

        let rows = cluster.sandbox.replay("rec");
        assert_eq!(pods_with(&rows, "finished"), ["early-0", "early-1", "early-2", "early-3"]);
        assert_eq!(pods_with(&rows, "unplaced"), ["late"]);
    }
}

#[test]
fn a_resized_pod_holds_its_new_size_from_then() {
    let (cluster, berth) = observe([node("a", 8, json!({}))]);
    start(&cluster, [(pod("grows", "1", json!({})), "a")]);
    end(&cluster, &start(&cluster, [(pod("before", "4", json!({})), "a")]));
    cluster.apply(pod("grows", "6", on("a")));
    cluster.sandbox.await_row("rec/changes.csv", |row| row["name"] == "default/grows");
    leave_pending(&cluster, &pod("after", "4", json!({})));
    berth.stop();

    let rows = cluster.sandbox.replay("rec");
    assert!(time_of(&rows, "resized", "grows") > time_of(&rows, "finished", "before"));
    assert_eq!(pods_with(&rows, "unplaced"), ["after"]);
    assert_eq!(cluster.sandbox.berth("run rec --json").json()["peak_allocation"]["cpu"], 0.75);
}

#[test]
fn a_resource_that_no_node_has_is_still_asked_for() {
    let (cluster, berth) = observe([node("a", 8, json!({}))]);
    leave_pending(&cluster, &pod("p", "1", asks_for("example.com/fpga", 1)));
    berth.stop();
    assert_eq!(pods_with(&cluster.sandbox.replay("rec"), "unplaced"), ["p"]);
    cluster.sandbox.berth("explain default/p rec").ok().prints(&["example.com/fpga"]);
}

#[test]
fn a_pod_is_not_offered_while_it_is_gated() {
    let gated = json!({ "spec": { "schedulingGates": [{ "name": "example.com/quota" }] } });
    let (cluster, berth) = observe([node("a", 5, json!({}))]);
    cluster.apply(pod("held", "5", gated.clone()));
    cluster.apply(pod("released", "1", gated));
    cluster.sandbox.await_recorded("held", "never_offered");
    end(&cluster, &start(&cluster, group("ran", 5, json!({})).zip(["a"; 5])));
    start(&cluster, [(pod("released", "1", json!({})), "a")]);
    berth.stop();

    let rows = cluster.sandbox.replay("rec");
    assert_eq!(pods_with(&rows, "finished").len(), 5);
    assert_eq!(pods_with(&rows, "unplaced"), ["held"]);
    assert!(time_of(&rows, "placed", "released") > time_of(&rows, "finished", "ran-4"));
    assert_eq!(cluster.sandbox.berth("run rec --json").json()["wait_seconds"]["waited"], 0);
}

#[test]
fn a_pod_that_is_preempted_or_loses_its_node_is_counted_as_cut_short() {
    let (cluster, berth) = observe(["a", "b"].map(|name| node(name, 8, json!({}))));
    let pods = [("preempted", "a"), ("whole", "a"), ("stranded", "b")];
    let mut pods = start(&cluster, pods.map(|(name, node)| (pod(name, "1", json!({})), node)));
    pods[0]["status"]["conditions"] = json!([{ "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler" }]);
    cluster.apply(pods[0].clone());
    end(&cluster, &pods[..2]);
    cluster.delete(node("b", 8, json!({})));
    let sandbox = &cluster.sandbox;
    sandbox.await_recorded("stranded", "cut_short");
    berth.stop();

    assert_eq!(
        sandbox.await_recorded("preempted", "duration")["cut_short"],
        "PreemptionByScheduler"
    );
    assert_eq!(sandbox.await_recorded("whole", "duration")["cut_short"], "");
    for command in ["run rec --json", "compare rec --json"] {
        assert_eq!(sandbox.berth(command).json()["coverage"]["cut_short"], 2, "{command}");
    }
    sandbox.berth("compare rec").ok().prints(&["Cut short", "2 requests"]);
}

#[test]
fn a_pod_that_starved_gives_up_when_it_was_deleted() {
    let (cluster, berth) = observe([node("a", 4, json!({}))]);
    let hog = start(&cluster, [(pod("hog", "4", json!({})), "a")]);
    let starved = pod("starved", "1", json!({}));
    leave_pending(&cluster, &starved);
    cluster.delete(merged(starved, unschedulable()));
    let row = cluster.sandbox.await_recorded("starved", "leaves_after");
    end(&cluster, &hog);
    berth.stop();

    let arrival = |pod| {
        let row = cluster.sandbox.await_recorded(pod, "arrival");
        row["arrival"].parse::<jiff::Timestamp>().unwrap()
    };
    let deleted = arrival("starved").duration_since(arrival("hog")).as_secs_f64()
        + row["leaves_after"].parse::<f64>().unwrap();
    for policy in ["as-recorded", "kube-default"] {
        let rows = cluster.sandbox.replay(&format!("rec --policy {policy}"));
        assert_eq!(pods_with(&rows, "placed"), ["hog"]);
        let gave_up = time_of(&rows, "unplaced", "starved") - time_of(&rows, "placed", "hog");
        assert!((gave_up - deleted).abs() < 1e-5, "{policy}: at {gave_up}, not {deleted}");
    }
}

#[test]
fn a_drained_zone_sends_its_replicas_elsewhere_and_takes_its_daemons_with_it() {
    let (cluster, berth) = observe(["a", "b"].into_iter().flat_map(|name| {
        let owned = |app: &str, kind| {
            pod(&format!("{app}-{name}"), "1", all([owned_by(kind, app), on(name)]))
        };
        [node(name, 8, label(ZONE, name)), owned("web", "ReplicaSet"), owned("logs", "DaemonSet")]
    }));
    let sandbox = &cluster.sandbox;
    let began: jiff::Timestamp =
        sandbox.await_recorded("web-a", "running_on")["arrival"].parse().unwrap();
    berth.stop();

    let padding =
        ",".repeat(sandbox.read("rec/events.csv").lines().next().unwrap().split(',').count() - 4);
    let mut events =
        std::fs::File::options().append(true).open(sandbox.path("rec/events.csv")).unwrap();
    writeln!(events, "{},a,drain,0{padding}", began + jiff::SignedDuration::from_mins(1)).unwrap();
    for policy in CANDIDATES {
        let rows = sandbox.replay(&format!("rec --policy {policy}"));
        assert_eq!(nodes_of(&rows, "evicted"), [("web-a", "a")].into(), "{policy}");
        assert_eq!(nodes_of(&rows, "placed")["web-a"], "b", "{policy}");
        assert_eq!(nodes_of(&rows, "left"), [("logs-a", "a")].into(), "{policy}");
    }
    let summary = sandbox.berth("run rec --json").json();
    assert_eq!([&summary["unplaced"], &summary["evictions"]], [0, 1]);
}

#[test]
fn gpus_that_come_through_dra_are_counted() {
    const DRIVER: &str = "gpu.nvidia.com";
    let machines = ["a", "b"].map(|name| [node(name, 32, json!({})), slice(name, DRIVER, 2)]);
    let claimed = (0..6).map(|index| device_claim(&format!("c{index}"), DRIVER, 1));
    let (cluster, berth) = observe(machines.into_iter().flatten().chain(claimed));
    let claimant = |index| pod(&format!("p{index}"), "1", claims(&format!("c{index}")));
    start(&cluster, (0..4).map(claimant).zip(["a", "a", "b", "b"]));
    (4..6).for_each(|index| leave_pending(&cluster, &claimant(index)));
    berth.stop();

    for policy in CANDIDATES {
        let summary = cluster.sandbox.berth(&format!("run rec --json --policy {policy}")).json();
        assert_eq!(summary["capacity"]["gpu"], 4.0);
        assert_eq!([&summary["placed"], &summary["unplaced"]], [4, 2], "{policy}");
        assert_eq!(summary["coverage"]["not_modelled"], json!({}));
    }
}

#[test]
fn a_name_that_a_spreadsheet_would_misread_is_kept() {
    let names = ["a", "nan", "null", "total"];
    let (cluster, berth) = observe(names.into_iter().flat_map(|name| {
        let daemon = all([owned_by("DaemonSet", "logs"), on(name)]);
        [
            node(name, 8, json!({})),
            pod(name, "1", on(name)),
            pod(&format!("logs-{name}"), "1", daemon),
        ]
    }));
    cluster.sandbox.await_recorded("total", "running_on");
    berth.stop();

    for policy in ["as-recorded", "best-fit"] {
        let rows = cluster.sandbox.replay(&format!("rec --policy {policy}"));
        let placed = nodes_of(&rows, "placed");
        for name in names {
            assert_eq!([placed[name], placed[&*format!("logs-{name}")]], [name; 2], "{policy}");
        }
    }
}
