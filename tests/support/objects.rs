//! Kubernetes objects, and the parts that tests merge into a node or a pod.

use serde_json::{Value, json};

use super::kube::merged;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const GPU: &str = "nvidia.com/gpu";
pub const MODEL: &str = "nvidia.com/gpu.product";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The parts, merged into one.
pub fn all(parts: impl IntoIterator<Item = Value>) -> Value {
    parts.into_iter().fold(json!({}), merged)
}

pub fn label(key: &str, value: &str) -> Value {
    json!({ "metadata": { "labels": { key: value } } })
}

pub fn tainted(key: &str) -> Value {
    json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } })
}

pub fn has_gpus(count: u32) -> Value {
    let amount = json!({ GPU: count.to_string() });
    json!({ "status": { "capacity": amount, "allocatable": amount } })
}

pub fn on(node: &str) -> Value {
    json!({ "spec": { "nodeName": node }, "status": { "phase": "Running" } })
}

/// The status of a pod for which kube-scheduler has found no node.
pub fn unschedulable() -> Value {
    let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
    json!({ "status": { "phase": "Pending", "conditions": [condition] } })
}

pub fn owned_by(kind: &str, name: &str) -> Value {
    let group = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner =
        json!({ "apiVersion": group, "kind": kind, "name": name, "uid": name, "controller": true });
    json!({ "metadata": { "ownerReferences": [owner] } })
}

/// Replaces a pod's containers by one that asks for a core, and for so much of a resource.
pub fn asks_for(resource: &str, count: u32) -> Value {
    let amounts = json!({ "cpu": "1", resource: count.to_string() });
    let resources = json!({ "requests": amounts, "limits": amounts });
    json!({ "spec": { "containers": [{ "name": "main", "image": "none", "resources": resources }] } })
}

pub fn tolerates(key: &str) -> Value {
    json!({ "spec": { "tolerations": [{ "key": key, "operator": "Exists" }] } })
}

pub fn node_terms(key: &str, operator: &str, values: &[&str]) -> Value {
    let expression = json!({ "key": key, "operator": operator, "values": values });
    json!({ "nodeSelectorTerms": [{ "matchExpressions": [expression] }] })
}

pub fn needs_node(key: &str, operator: &str, values: &[&str]) -> Value {
    let terms = node_terms(key, operator, values);
    json!({ "spec": { "affinity": { "nodeAffinity": { REQUIRED: terms } } } })
}

fn pod_rule(rule: &str, app: &str, key: &str) -> Value {
    let term = json!({ "topologyKey": key, "labelSelector": { "matchLabels": { "app": app } } });
    json!({ "spec": { "affinity": { rule: { REQUIRED: [term] } } } })
}

pub fn apart_from(app: &str, key: &str) -> Value {
    pod_rule("podAntiAffinity", app, key)
}

pub fn beside(app: &str, key: &str) -> Value {
    pod_rule("podAffinity", app, key)
}

pub fn spread_over(app: &str, key: &str) -> Value {
    json!({ "spec": { "topologySpreadConstraints": [{
        "maxSkew": 1,
        "topologyKey": key,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": { "matchLabels": { "app": app } },
    }] } })
}

/// A Deployment, ReplicaSet, DaemonSet or Job of pods like this one, which get its name as `app`.
pub fn workload(kind: &str, count: u32, pod: Value) -> Value {
    let name = &pod["metadata"]["name"];
    let template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod["spec"] });
    let selector = json!({ "matchLabels": { "app": name } });
    let (group, spec) = match kind {
        "Job" => {
            let template = merged(template, json!({ "spec": { "restartPolicy": "Never" } }));
            (
                "batch/v1",
                json!({ "template": template, "parallelism": count, "completions": count }),
            )
        }
        "DaemonSet" => ("apps/v1", json!({ "template": template, "selector": selector })),
        _ => ("apps/v1", json!({ "template": template, "selector": selector, "replicas": count })),
    };
    json!({ "apiVersion": group, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// An object of the namespace `default`.
pub fn namespaced(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({ "name": name, "namespace": "default" });
    json!({ "apiVersion": group, "kind": kind, "metadata": metadata, "spec": spec })
}

/// The devices that a DRA driver publishes for a node.
pub fn slice(node: &str, driver: &str, count: u32) -> Value {
    let devices = Vec::from_iter((0..count).map(|index| json!({ "name": format!("dev-{index}") })));
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": { "name": format!("{node}-{driver}") },
        "spec": {
            "driver": driver,
            "nodeName": node,
            "pool": { "name": node, "generation": 1, "resourceSliceCount": 1 },
            "devices": devices,
        },
    })
}

pub fn device_claim(name: &str, class: &str, count: u32) -> Value {
    let exactly =
        json!({ "deviceClassName": class, "allocationMode": "ExactCount", "count": count });
    let spec = json!({ "devices": { "requests": [{ "name": "device", "exactly": exactly }] } });
    namespaced("resource.k8s.io/v1", "ResourceClaim", name, spec)
}

pub fn claims(name: &str) -> Value {
    json!({ "spec": { "resourceClaims": [{ "name": "device", "resourceClaimName": name }] } })
}
