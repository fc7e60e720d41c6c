//! Random pods. Each has only some of the rules, so that most pending pods still fit somewhere.

use serde_json::{Value, json};

use super::cluster::{
    CLAIMS, CONTROLLERS, CORDON, Cluster, EFFECTS, NAMESPACES, TAINT_KEYS, TAINT_VALUES,
};
use super::dice::{Dice, pruned};
use super::selectors::{self, APPS, RACKS, ZONE, ZONES};
use crate::support::kube::{self, container, merged};
pub use crate::support::objects::REQUIRED;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A bound pod. It may break rules, as one does whose node or neighbours changed after it started.
pub fn resident(dice: &Dice, nodes: &[String], name: &str) -> Value {
    let (pod, app) = base(dice, name, "100m", 35);
    let phase = dice.maybe(90, || if dice.chance(5) { "Succeeded" } else { "Running" });
    let terminating = phase != "Succeeded" && dice.chance(18);
    let affinity = json!({
        "podAffinity": pod_affinity(dice, app, 6, 7),
        "podAntiAffinity": pod_affinity(dice, app, 10, 7),
    });
    let more = json!({
        "metadata": { "deletionTimestamp": terminating.then_some("2030-01-01T00:00:00Z") },
        "spec": { "nodeName": dice.pick(nodes), "affinity": affinity },
        "status": { "phase": phase },
    });
    merged(pod, more)
}

pub fn pending(dice: &Dice, cluster: &Cluster, name: &str) -> Value {
    let cpu = if dice.chance(8) { "3800m" } else { "250m" };
    let (mut pod, app) = base(dice, name, cpu, 25);
    if dice.chance(7) {
        return pruned(merged(pod, json!({ "spec": spread_within_a_zone(dice) })));
    }
    if dice.chance(5) {
        // No node has an FPGA.
        let resource = dice.pick(&["example.com/nic", "example.com/nic", "example.com/fpga"]);
        pod["spec"]["containers"][0]["resources"]["limits"] = json!({ resource: "1" });
    }
    let node_term = || selectors::node_term(dice, &cluster.nodes);
    let weighted = || json!({ "weight": dice.between(1, 100), "preference": node_term() });
    let affinity = json!({
        "nodeAffinity": {
            REQUIRED: { "nodeSelectorTerms": dice.maybe(28, || dice.few(node_term)) },
            PREFERRED: dice.maybe(25, || dice.few(weighted)),
        },
        "podAffinity": pod_affinity(dice, app, 15, 18),
        "podAntiAffinity": pod_affinity(dice, app, 18, 18),
    });
    let spread = [("DoNotSchedule", 32), ("ScheduleAnyway", 25)]
        .into_iter()
        .filter(|(_, percent)| dice.chance(*percent))
        .flat_map(|(action, _)| selectors::spread(dice, app, action));
    let has_claims = pod["metadata"]["namespace"] == NAMESPACES[0] && dice.chance(12);
    let mut claims = if has_claims { dice.few(|| dice.pick(&CLAIMS)) } else { Vec::new() };
    claims.dedup();
    let volume = |name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } });
    let spec = json!({
        "affinity": affinity,
        "tolerations": dice.maybe(60, || dice.few(|| toleration(dice))),
        "nodeSelector": {
            ZONE: dice.maybe(7, || dice.pick(&ZONES)),
            "rack": dice.maybe(3, || dice.pick(&RACKS)),
        },
        "topologySpreadConstraints": spread.collect::<Vec<_>>(),
        "volumes": claims.into_iter().map(volume).collect::<Vec<_>>(),
    });
    pruned(merged(pod, json!({ "spec": spec })))
}

/// The inclusion policies decide here, which they seldom do among rules that are all random.
fn spread_within_a_zone(dice: &Dice) -> Value {
    let mut constraint = selectors::spread(dice, APPS[0], "DoNotSchedule").remove(0);
    constraint["topologyKey"] = json!(ZONE);
    constraint["maxSkew"] = json!(1);
    constraint["minDomains"] = Value::Null;
    constraint["labelSelector"] =
        json!({ "matchExpressions": [{ "key": "app", "operator": "Exists" }] });
    json!({ "nodeSelector": { ZONE: dice.pick(&ZONES) }, "topologySpreadConstraints": [constraint] })
}

/// A pod with labels, and maybe an owner and a host port. Returns its `app` label too.
fn base(dice: &Dice, name: &str, cpu: &str, port_percent: u32) -> (Value, &'static str) {
    let app = dice.pick(&[APPS[0], APPS[0], APPS[0], APPS[1], APPS[1], APPS[2]]);
    let namespace = if dice.chance(60) { NAMESPACES[0] } else { dice.pick(&NAMESPACES) };
    let labels = json!({
        "app": app,
        "tier": dice.maybe(70, || dice.pick(&["front", "back"])),
        "revision": dice.maybe(85, || dice.pick(&["1", "2"])),
    });
    let metadata = json!({ "namespace": namespace, "labels": labels });
    let mut pod = kube::pod(name, cpu, json!({ "metadata": metadata }));
    if dice.chance(60) {
        let (version, kind) = dice.pick(&CONTROLLERS);
        let owner = kind.to_lowercase();
        pod["metadata"]["labels"]["owner"] = json!(owner);
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": version,
            "kind": kind,
            "name": owner,
            "uid": format!("{namespace}-{owner}"),
            "controller": true,
        }]);
    }
    if dice.chance(port_percent) {
        add_port(dice, &mut pod["spec"]);
    }
    (pod, app)
}

fn add_port(dice: &Dice, spec: &mut Value) {
    let number = dice.pick(&[80, 80, 80, 443]);
    let mut port = json!({
        "containerPort": 8000,
        "hostPort": number,
        "protocol": dice.maybe(50, || dice.pick(&["TCP", "UDP", "UDP", "SCTP"])),
        "hostIP": dice.maybe(50, || dice.pick(&["0.0.0.0", "192.0.2.1", "192.0.2.2"])),
    });
    let init = merged(container("init", "10m"), json!({ "ports": [port] }));
    match dice.between(0, 5) {
        0 => spec["initContainers"] = json!([init]),
        1 => spec["initContainers"] = json!([merged(init, json!({ "restartPolicy": "Always" }))]),
        2 => {
            port = merged(port, json!({ "containerPort": number, "hostPort": null }));
            spec["hostNetwork"] = json!(true);
            spec["containers"][0]["ports"] = json!([port]);
        }
        _ => spec["containers"][0]["ports"] = json!([port]),
    }
}

fn toleration(dice: &Dice) -> Value {
    let key = dice.pick(&TAINT_KEYS);
    let effect = dice.maybe(55, || dice.pick(&EFFECTS));
    let seconds = (effect == "NoExecute" && dice.chance(50)).then_some(60);
    let form = match dice.between(0, 9) {
        0 => return json!({ "key": CORDON, "operator": "Exists", "effect": "NoSchedule" }),
        1 | 2 => json!({ "operator": "Exists" }),
        3..=5 => json!({ "key": key, "operator": "Exists" }),
        6 | 7 => json!({ "key": key, "operator": "Equal", "value": dice.pick(&TAINT_VALUES) }),
        _ => json!({ "key": key, "value": dice.pick(&TAINT_VALUES) }),
    };
    merged(form, json!({ "effect": effect, "tolerationSeconds": seconds }))
}

/// Affinity or anti-affinity, with required and preferred terms at these chances in a hundred.
fn pod_affinity(dice: &Dice, app: &str, required: u32, preferred: u32) -> Value {
    let term = || selectors::pod_term(dice, app);
    let weighted = || json!({ "weight": dice.between(1, 100), "podAffinityTerm": term() });
    json!({
        REQUIRED: dice.maybe(required, || dice.few(term)),
        PREFERRED: dice.maybe(preferred, || dice.few(weighted)),
    })
}
