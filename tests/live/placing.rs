//! The policy decides, and kube-scheduler keeps doing the rest.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::build;
use crate::support::kube::{Kube, node, pod};
use crate::support::objects::HOST;

#[test]
#[ignore = "needs Kubernetes"]
fn a_scaffolded_plugin_decides_and_rack_spread_stays_right_across_a_reload() {
    let kube = Kube::up();
    let scaffolded = kube.sandbox.scaffold("live-one", "policy", "rust");
    let machines = [("a", 8, "1"), ("b", 9, "1"), ("c", 8, "2"), ("d", 64, "3")];
    kube.create(machines.map(|(name, cores, rack)| {
        node(name, cores, json!({ "metadata": { "labels": { "rack": rack } } }))
    }));
    let config = format!(
        "default_policy = 'roomy'\nqueues.teams.policy = 'racks'\npolicies.roomy.plugin = '{scaffolded}'\npolicies.racks = {{ plugin = '{}', selectable = true }}\n\
         policies.doubter = {{ plugin = 'best-fit', shadow = true }}\ninterceptors = [{{ plugin = WITNESS, config.chatty = true }}]",
        build::example("rack-spread")
    );
    let berth = kube.serve(&config, "");
    let _scheduler = kube.scheduler(Some(&berth));

    kube.create((0..3).map(|index| pod(&format!("plain-{index}"), "1", json!({}))));
    assert!(kube.await_bound(3).values().all(|node| node == "d"));
    berth.await_metric(r#"bookings_total{result="bound"}"#, 3.0);
    berth.await_metric("shadow_disagreements_total", 3.0);
    assert_eq!(
        berth.metric(r#"operation_duration_seconds_count{name="doubter",operation="decision"}"#),
        Some(3.0)
    );
    assert!(berth.process.log().contains("hears Bound default/plain-0 d [] by roomy"));

    let red = |index| {
        pod(
            &format!("red-{index}"),
            "1",
            json!({ "metadata": { "labels": { "team": "red" }, "annotations": { "berth/queue": "teams" } } }),
        )
    };
    kube.create((0..2).map(red));
    kube.await_bound(5);
    berth.process.signal(Signal::HUP);
    berth.await_metric(r#"reloads_total{result="ok"}"#, 1.0);
    kube.create((2..6).map(red));
    let nodes: Vec<_> = kube
        .await_bound(9)
        .into_iter()
        .filter(|(name, _)| name.starts_with("red"))
        .map(|(_, node)| node)
        .collect();
    assert_eq!(nodes, ["a", "c", "d", "a", "c", "d"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn soft_preferences_are_kept() {
    let kube = Kube::up();
    let shunned = json!({ "spec": { "taints": [{ "key": "old", "effect": "PreferNoSchedule" }] } });
    kube.create([
        node("a", 8, shunned),
        node("b", 16, json!({})),
        node("c", 8, json!({})),
        node("d", 12, json!({})),
    ]);
    let berth = kube.serve("policies.p.plugin = 'best-fit'", "");
    let _scheduler = kube.scheduler(Some(&berth));

    let term = json!({ "topologyKey": HOST, "labelSelector": { "matchLabels": { "app": "web" } } });
    let apart = json!({ "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": term }] } });
    kube.create((0..3).map(|index| {
        pod(
            &format!("web-{index}"),
            "1",
            json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "affinity": apart } }),
        )
    }));
    // Each gets the smallest node that has neither the taint nor another of them.
    assert_eq!(Vec::from_iter(kube.await_bound(3).into_values()), ["c", "d", "b"]);
    assert_eq!(berth.metric(r#"filter_calls_total{result="placed"}"#), Some(3.0));

    // Once 7 cores are booked on `a`, best-fit likes it best.
    berth.await_metric("pods", 3.0);
    let tolerant = json!({ "spec": { "tolerations": [{ "key": "old", "operator": "Exists" }] } });
    let chosen = |pod: Value, nodes: &[&str]| berth.filter(pod, nodes)["NodeNames"].take();
    assert_eq!(chosen(pod("last-resort", "7", json!({})), &["a"]), json!(["a"]));
    assert_eq!(chosen(pod("plain", "1", json!({})), &["a", "b", "c"]), json!(["c"]));
    assert_eq!(chosen(pod("tolerant", "1", tolerant), &["a", "d"]), json!(["a"]));

    let large =
        json!({ "matchExpressions": [{ "key": HOST, "operator": "In", "values": ["b", "d"] }] });
    let prefers = json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 1, "preference": large }] } });
    let choosy = pod("choosy", "1", json!({ "spec": { "affinity": prefers } }));
    assert_eq!(chosen(choosy, &["b", "c", "d"]), json!(["d"]));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_refusal_gets_no_pod_preempted() {
    let kube = Kube::up();
    let class = json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "high" }, "value": 1000 });
    kube.create([class, node("full", 4, json!({})), node("roomy", 8, json!({}))]);
    kube.create(
        ["full", "roomy"]
            .map(|node| pod(&format!("low-{node}"), "4", json!({ "spec": { "nodeName": node } }))),
    );
    let berth = kube.serve("policies.p = { plugin = PUPPET, config.most_residents = 0 }", "");
    let _scheduler = kube.scheduler(Some(&berth));

    kube.create([pod("urgent", "4", json!({ "spec": { "priorityClassName": "high" } }))]);
    kube.await_pending(
        "urgent",
        "policy `p` refused each of the 1 nodes that fit; roomy: it has 1 residents",
    );
    // Its second try shows that the first has run its course.
    crate::support::eventually("it is tried again", || {
        berth.metric(r#"filter_calls_total{result="refused"}"#).filter(|calls| *calls >= 2.0)
    });
    let pods = kube.pods();
    assert!(
        pods.len() == 3
            && pods.iter().all(|pod| pod["status"]["nominatedNodeName"].is_null()
                && pod["metadata"]["deletionTimestamp"].is_null())
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn bookings_end_on_a_retry_a_binding_elsewhere_a_deletion_or_a_timeout_and_outlast_a_reload() {
    let kube = Kube::up();
    // Out of name order, and one is cordoned: the offered list replaces Berth's own checks.
    kube.create([node("b", 4, json!({}))]);
    let config =
        |timeout| format!("kubernetes.booking_timeout = '{timeout}'\npolicies.p.plugin = 'spread'");
    let berth = kube.serve(&config("1h"), "");
    kube.create([node("a", 4, json!({ "spec": { "unschedulable": true } }))]);
    berth.await_metric(r#"nodes{state="closed"}"#, 1.0);

    let chosen = |pod: Value, nodes: &[&str]| berth.filter(pod, nodes)["NodeNames"].take();
    for _ in 0..3 {
        assert_eq!(chosen(pod("retried", "9", json!({})), &["b", "unknown", "a"]), json!(["a"]));
    }
    assert_eq!(chosen(pod("x", "1", json!({})), &["new-1", "new-2"]), json!(["new-1", "new-2"]));
    assert_eq!(
        chosen(pod("x", "1", json!({ "spec": { "schedulerName": "other" } })), &["b", "a"]),
        json!(["b", "a"])
    );
    assert_eq!(
        [berth.metric("open_bookings"), berth.metric(r#"allocated{resource="cpu"}"#)],
        [Some(1.0), Some(9.0)]
    );

    kube.create(["moved", "deleted"].map(|name| pod(name, "1", json!({}))));
    for pod in kube.pods() {
        assert!(
            berth
                .post("/filter", &json!({ "Pod": pod, "NodeNames": ["b"] }).to_string())
                .1
                .contains(r#"["b"]"#)
        );
    }
    kube.configure(&config("1s"));
    berth.await_metric(r#"reloads_total{result="ok"}"#, 1.0);
    assert_eq!(berth.metric("open_bookings"), Some(3.0));
    kube.create([json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": "moved" }, "target": { "kind": "Node", "name": "a" } })]);
    kube.kubectl("delete pod deleted");
    assert_eq!(chosen(pod("forgotten", "1", json!({})), &["a", "b"]), json!(["b"]));
    berth.await_metric(r#"bookings_total{result="abandoned"}"#, 3.0);
    assert_eq!(
        [berth.metric("open_bookings"), berth.metric(r#"allocated{resource="cpu"}"#)],
        [Some(1.0), Some(10.0)]
    );
}
