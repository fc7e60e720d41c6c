//! A policy that packs still spreads what kube-scheduler spreads unasked.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::objects::{GPU, ZONE, all, asks_for, has_gpus, label, owned_by, workload};

const BEST_FIT: &str = "policies.p.plugin = 'best-fit'";

fn cluster(nodes: u32, more: Value) -> Kube {
    let kube = Kube::up();
    kube.create((0..nodes).map(|index| node(&format!("n{index}"), 32, more.clone())));
    kube
}

/// Creates a ReplicaSet, and returns the pods that its controller would make.
fn replicas(kube: &Kube, count: u32, more: Value) -> Vec<Value> {
    kube.create([workload("ReplicaSet", count, pod("web", "1", more.clone()))]);
    let mut more = all([more, label("app", "web"), owned_by("ReplicaSet", "web")]);
    more["metadata"]["ownerReferences"][0]["uid"] =
        kube.kubectl("get replicaset web -o jsonpath={.metadata.uid}").into();
    (0..count).map(|index| pod(&format!("web-{index}"), "1", more.clone())).collect()
}

/// Has Berth place the pods, and returns how many each node in use got.
fn place(kube: &Kube, berth: &Berth, pods: Vec<Value>) -> Vec<usize> {
    let (count, _scheduler) = (pods.len(), kube.scheduler(Some(berth)));
    kube.create(pods);
    let mut counts = BTreeMap::new();
    kube.await_bound(count).into_values().for_each(|node| *counts.entry(node).or_default() += 1);
    berth.await_metric(r#"bookings_total{result="bound"}"#, count as f64);
    counts.into_values().collect()
}

#[test]
#[ignore = "needs Kubernetes"]
fn six_replicas_land_one_on_each_of_six_nodes() {
    let kube = cluster(6, json!({}));
    let pods = replicas(&kube, 6, json!({}));
    assert_eq!(place(&kube, &kube.serve(BEST_FIT, ""), pods), [1; 6]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn pods_without_requests_do_not_pile_up() {
    let kube = cluster(6, json!({}));
    let nothing = json!({ "spec": { "containers": [{ "name": "main", "image": "none" }] } });
    let pods = (0..60).map(|index| pod(&format!("p{index}"), "0", nothing.clone()));
    let counts = place(&kube, &kube.serve(BEST_FIT, ""), pods.collect());
    assert!(counts.iter().all(|count| *count <= 15), "{counts:?}");
}

#[test]
#[ignore = "needs Kubernetes"]
fn nine_gpu_replicas_open_three_of_eight_idle_nodes() {
    let kube = cluster(8, all([has_gpus(8), label(ZONE, "a")]));
    let pods = replicas(&kube, 9, asks_for(GPU, 1));
    assert_eq!(place(&kube, &kube.serve(BEST_FIT, ""), pods), [3; 3]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn with_rights_to_only_nodes_and_pods_it_places_and_names_what_it_cannot_read() {
    let kube = cluster(6, json!({}));
    kube.kubectl("create serviceaccount old");
    kube.kubectl("create clusterrole old --verb list,watch --resource nodes,pods");
    kube.kubectl("create clusterrolebinding old --clusterrole old --serviceaccount default:old");
    kube.write_kubeconfig("berth-observer", "old");

    let berth = kube.serve(BEST_FIT, "");
    for kind in [
        "namespaces",
        "services",
        "persistentvolumes",
        "persistentvolumeclaims",
        "resourceslices",
        "resourceclaims",
    ] {
        let warning = format!("cannot read {kind}");
        eventually(&warning, || berth.process.log().contains(&warning).then_some(()));
    }
    assert_eq!(place(&kube, &berth, replicas(&kube, 6, json!({}))), [1; 6]);
    assert_eq!(berth.get("/readyz").0, 200);
}
