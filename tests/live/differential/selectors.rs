//! Random terms of affinity and spread, over so few labels that they often match.

use serde_json::{Value, json};

use super::cluster::NAMESPACES;
use super::dice::Dice;
pub use crate::support::objects::{HOST, ZONE};

pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub const RACKS: [&str; 4] = ["r1", "r2", "r3", "r4"];
/// As text these sort differently than as numbers, and one is no number.
pub const SIZES: [&str; 5] = ["2", "8", "16", "100", "huge"];
pub const APPS: [&str; 3] = ["web", "db", "cache"];

const TOPOLOGY_KEYS: [&str; 3] = [HOST, ZONE, "rack"];

fn expression(dice: &Dice, key: &str, values: &[&str]) -> Value {
    let operator = dice.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"]);
    let values = operator.ends_with("In").then(|| dice.few(|| dice.pick(values)));
    json!({ "key": key, "operator": operator, "values": values })
}

pub fn node_expression(dice: &Dice) -> Value {
    match dice.between(0, 2) {
        0 => expression(dice, ZONE, &ZONES),
        1 => expression(dice, "rack", &RACKS),
        _ => {
            let (operator, bound) = (dice.pick(&["Gt", "Lt"]), dice.pick(&["8", "16", "20"]));
            json!({ "key": "size", "operator": operator, "values": [bound] })
        }
    }
}

pub fn node_term(dice: &Dice, nodes: &[String]) -> Value {
    let expressions = || dice.few(|| node_expression(dice));
    let field = || {
        let operator = dice.pick(&["In", "NotIn"]);
        json!({ "key": "metadata.name", "operator": operator, "values": [dice.pick(nodes)] })
    };
    match dice.between(0, 9) {
        0 => json!({}),
        1 | 2 => {
            json!({ "matchFields": [field()], "matchExpressions": dice.maybe(30, expressions) })
        }
        _ => json!({ "matchExpressions": expressions() }),
    }
}

/// An absent selector matches no pod, and an empty one matches all.
fn pod_selector(dice: &Dice, own_app: &str) -> Value {
    match dice.between(0, 19) {
        0 => Value::Null,
        1 => json!({}),
        2..=4 => json!({ "matchExpressions": [expression(dice, "app", &APPS)] }),
        5 | 6 => json!({
            "matchLabels": { "app": dice.pick(&APPS) },
            "matchExpressions": [expression(dice, "tier", &["front", "back"])],
        }),
        7..=10 => json!({ "matchLabels": { "app": dice.pick(&APPS) } }),
        _ => json!({ "matchLabels": { "app": own_app } }),
    }
}

pub fn pod_term(dice: &Dice, own_app: &str) -> Value {
    let namespace_selector = || match dice.between(0, 2) {
        0 => json!({}),
        1 => json!({ "matchLabels": { "env": dice.pick(&["prod", "test"]) } }),
        _ => json!({ "matchExpressions": [expression(dice, "env", &["prod", "test"])] }),
    };
    let mut term = json!({
        "topologyKey": dice.pick(&TOPOLOGY_KEYS),
        "labelSelector": pod_selector(dice, own_app),
        "namespaces": dice.maybe(20, || dice.few(|| dice.pick(&NAMESPACES))),
        "namespaceSelector": dice.maybe(25, namespace_selector),
    });
    if !term["labelSelector"].is_null() && dice.chance(30) {
        term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
    }
    term
}

/// One or two constraints. No two may have the same key and the same action.
pub fn spread(dice: &Dice, own_app: &str, action: &str) -> Vec<Value> {
    let mut keys = dice.few(|| dice.pick(&TOPOLOGY_KEYS));
    keys.dedup();
    let policy = || dice.maybe(60, || dice.pick(&["Honor", "Ignore"]));
    let constraint = |key| {
        let selector = pod_selector(dice, own_app);
        let (narrowed, bounded) = (!selector.is_null(), action == "DoNotSchedule");
        json!({
            "topologyKey": key,
            "whenUnsatisfiable": action,
            "maxSkew": dice.pick(&[1, 1, 1, 2, 3]),
            "labelSelector": selector,
            "matchLabelKeys": (narrowed && dice.chance(25)).then_some(["revision"]),
            "minDomains": (bounded && dice.chance(35)).then(|| dice.between(2, 6)),
            "nodeAffinityPolicy": policy(),
            "nodeTaintsPolicy": policy(),
        })
    };
    keys.into_iter().map(constraint).collect()
}
