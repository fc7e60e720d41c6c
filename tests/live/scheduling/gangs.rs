//! Gangs, and who goes next.

use serde_json::json;

use super::{Cluster, PACK, in_gang, limited_to};
use crate::support::eventually;
use crate::support::kube::node;
use crate::support::objects::{all, label, on};

#[test]
#[ignore = "needs Kubernetes"]
fn a_gang_holds_no_pod_until_it_fits_whole_and_small_pods_do_not_starve_it() {
    let cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    let _berth = cluster.serve(PACK);
    let small = |index: usize| format!("small-{index}");
    (0..6).for_each(|index| cluster.add(&small(index), 1, json!({})));
    cluster.await_node(&small(5));
    (0..3).for_each(|member| cluster.add(&format!("gang-{member}"), 2, in_gang("g", 4)));
    cluster.await_status("gang-0", "WaitingForGang", "`default/g` has 3 of its 4 pods");
    cluster.add("gang-3", 2, in_gang("g", 4));
    cluster.await_status(
        "gang-3",
        "Unschedulable",
        "Its gang `default/g` of 4 pods is number 1 in the queue",
    );

    // Each small pod that ends is replaced by one that would fit in its room.
    for index in 0..6 {
        assert!(cluster.bound().keys().all(|name| name.starts_with("small")));
        cluster.add(&small(6 + index), 1, json!({}));
        cluster.await_status(&small(6 + index), "Queued", "waits behind `default/g`");
        cluster.remove(&small(index));
    }
    (0..4).for_each(|member| drop(cluster.await_node(&format!("gang-{member}"))));
    assert_eq!(cluster.bound().len(), 4);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_queue_plugin_from_the_scaffold_decides_the_order() {
    let cluster = Cluster::of(&[("a", 1)]);
    let library = cluster.kube.sandbox.scaffold("shortest", "queue-policy", "c");
    for (name, seconds) in [("long", 3000), ("short", 1000), ("medium", 2000)] {
        cluster.add(name, 1, limited_to(seconds));
    }
    let _berth = cluster
        .serve(&format!("queue_policy = 'mine'\npolicies.mine.plugin = '{library}'\n{PACK}"));
    for name in ["short", "medium", "long"] {
        cluster.await_node(name);
        assert_eq!(cluster.bound().len(), 1);
        cluster.remove(name);
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_pod_group_gives_the_size_and_the_rest_of_a_gang_goes_first_to_its_rack() {
    let cluster = Cluster::of(&[]);
    for (name, rack, cores) in [("a", "1", 2), ("b", "1", 2), ("c", "2", 1)] {
        cluster.api.create(&node(name, cores, label("rack", rack)));
    }
    let group = "scheduling.x-k8s.io";
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    cluster.kube.create([json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("podgroups.{group}"), "annotations": { "api-approved.kubernetes.io": "unapproved, for a test" } },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "plural": "podgroups", "kind": "PodGroup" },
            "versions": [{ "name": "v1alpha1", "served": true, "storage": true, "schema": schema }],
        },
    })]);
    cluster.kube.kubectl(&format!("wait --for condition=established crd/podgroups.{group}"));

    // An earlier scheduler has died after it bound one member.
    let member = all([
        in_gang("half", 3),
        json!({ "metadata": { "annotations": { "kueue.x-k8s.io/podset-required-topology": "rack" } } }),
    ]);
    cluster.add("older", 2, json!({}));
    cluster.add("half-0", 2, all([member.clone(), on("a")]));
    ["half-1", "half-2"].into_iter().for_each(|name| cluster.add(name, 1, member.clone()));
    let _berth = cluster.serve(PACK);
    assert_eq!(["half-1", "half-2"].map(|name| cluster.await_node(name)), ["b", "b"]);
    cluster.await_status("older", "Unschedulable", "too little free cpu");
    ["older", "half-0", "half-1", "half-2"].into_iter().for_each(|name| cluster.remove(name));

    let member = || label("scheduling.x-k8s.io/pod-group", "team");
    cluster.add("team-0", 1, member());
    cluster.await_status("team-0", "WaitingForGang", "has no size");
    let metadata = json!({ "name": "team", "namespace": "default" });
    cluster.kube.create([json!({ "apiVersion": format!("{group}/v1alpha1"), "kind": "PodGroup", "metadata": metadata, "spec": { "minMember": 2 } })]);
    cluster.await_status("team-0", "WaitingForGang", "has 1 of its 2 pods");
    ["team-1", "team-2"].into_iter().for_each(|name| cluster.add(name, 1, member()));
    eventually("the gang and its extra pod are bound", || {
        (cluster.bound().len() == 3).then_some(())
    });
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_replacement_does_not_wait_for_the_node_of_its_own_peer() {
    let cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.add("peer", 4, all([on("a"), in_gang("g", 2)]));
    ["x", "y"].into_iter().for_each(|name| cluster.add(name, 2, on("b")));
    let _berth = cluster.serve(PACK);
    cluster.add("replacement", 4, in_gang("g", 2));
    cluster.await_status("replacement", "Unschedulable", "has reserved b");
}
