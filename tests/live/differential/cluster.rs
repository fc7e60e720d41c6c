//! A random small cluster: nodes, resident pods, controllers, Services and bound volumes.

use serde_json::{Value, json};

use super::dice::{Dice, pruned};
use super::pods;
use super::selectors::{self, APPS, HOST, RACKS, SIZES, ZONE, ZONES};
use crate::support::kube;

pub const NAMESPACES: [&str; 3] = ["shop", "lab", "ops"];
pub const CONTROLLERS: [(&str, &str); 3] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")];
pub const CLAIMS: [&str; 3] = ["data-0", "data-1", "data-2"];
pub const CORDON: &str = "node.kubernetes.io/unschedulable";
pub const TAINT_KEYS: [&str; 2] = ["dedicated", "spot"];
pub const TAINT_VALUES: [&str; 3] = ["yes", "yes", ""];
pub const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

pub struct Cluster {
    pub nodes: Vec<String>,
    pub objects: Vec<Value>,
}

/// The namespaces and their controllers, which are the same in every cluster.
pub fn constants() -> impl Iterator<Item = Value> {
    let labels = [json!({ "env": "prod" }), json!({ "env": "test" }), json!({})];
    NAMESPACES.into_iter().zip(labels).flat_map(|(name, labels)| {
        let metadata = json!({ "name": name, "labels": labels });
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
        [namespace].into_iter().chain(CONTROLLERS.map(|kind| controller(kind, name)))
    })
}

impl Cluster {
    pub fn random(dice: &Dice) -> Self {
        let nodes: Vec<_> = (0..dice.between(5, 10)).map(|index| format!("n{index}")).collect();
        let mut objects: Vec<_> = nodes.iter().map(|name| node(dice, name)).collect();
        for index in 0..dice.between(10, 26) {
            objects.push(pods::resident(dice, &nodes, &format!("resident-{index}")));
        }
        for namespace in NAMESPACES {
            objects.extend((0..dice.between(0, 2)).map(|index| service(dice, namespace, index)));
        }
        objects.extend(CLAIMS.into_iter().flat_map(|name| bound_volume(dice, name)));
        Self { nodes, objects: objects.into_iter().map(pruned).collect() }
    }
}

fn node(dice: &Dice, name: &str) -> Value {
    let labels = json!({
        HOST: if dice.chance(20) { format!("{name}.internal") } else { name.to_owned() },
        ZONE: dice.maybe(85, || dice.pick(&ZONES)),
        "rack": dice.maybe(70, || dice.pick(&RACKS)),
        "size": dice.maybe(85, || dice.pick(&SIZES)),
    });
    let mut taints = Vec::new();
    for (effect, percent) in EFFECTS.into_iter().zip([7, 7, 14]) {
        taints.extend(TAINT_KEYS.map(|key| {
            let value = dice.pick(&TAINT_VALUES);
            dice.maybe(percent, || json!({ "key": key, "value": value, "effect": effect }))
        }));
    }
    let cordoned = dice.chance(8);
    if cordoned {
        taints.push(json!({ "key": CORDON, "effect": "NoSchedule" }));
    }
    let ready =
        json!({ "type": "Ready", "status": if dice.chance(10) { "False" } else { "True" } });
    let extended = json!({ "example.com/nic": dice.maybe(50, || "2") });
    let more = json!({
        "metadata": { "labels": labels },
        "spec": { "taints": taints, "unschedulable": cordoned },
        "status": { "conditions": [ready], "capacity": extended, "allocatable": extended },
    });
    kube::node(name, dice.pick(&[4, 5, 16]), more)
}

/// Its selector matches exactly the pods that it owns, as a real controller's does.
fn controller((version, kind): (&str, &str), namespace: &str) -> Value {
    let name = kind.to_lowercase();
    let labels = json!({ "owner": name });
    let selector = if version == "v1" { labels.clone() } else { json!({ "matchLabels": labels }) };
    let spec = json!({ "containers": [kube::container("main", "100m")] });
    json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": { "name": name, "namespace": namespace },
        "spec": { "selector": selector, "template": { "metadata": { "labels": labels }, "spec": spec } },
    })
}

fn service(dice: &Dice, namespace: &str, index: u32) -> Value {
    let selector = json!({
        "app": dice.maybe(70, || dice.pick(&APPS)),
        "tier": dice.maybe(40, || "front"),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": format!("service-{index}"), "namespace": namespace },
        "spec": { "clusterIP": "None", "selector": selector },
    })
}

/// A volume, and a claim in the first namespace that is bound to it.
fn bound_volume(dice: &Dice, name: &str) -> [Value; 2] {
    let terms = || dice.few(|| json!({ "matchExpressions": [selectors::node_expression(dice)] }));
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": name },
        "spec": {
            "accessModes": ["ReadWriteMany"],
            "capacity": { "storage": "1Gi" },
            "csi": { "driver": "disk.example.com", "volumeHandle": name },
            "claimRef": { "name": name, "namespace": NAMESPACES[0] },
            "nodeAffinity": { "required": { "nodeSelectorTerms": dice.maybe(85, terms) } },
        },
        "status": { "phase": "Bound" },
    });
    let annotations = json!({ "pv.kubernetes.io/bind-completed": "yes" });
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": name, "namespace": NAMESPACES[0], "annotations": annotations },
        "spec": {
            "accessModes": ["ReadWriteMany"],
            "resources": { "requests": { "storage": "1Gi" } },
            "volumeName": name,
        },
        "status": { "phase": "Bound" },
    });
    [volume, claim]
}
