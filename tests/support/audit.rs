//! Checks a replay's placements against the Kubernetes objects, and shares no code with Berth.
//!
//! It knows only the forms of each rule that the tests use, and nodes that never change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::objects::{GPU, REQUIRED};
use super::tables::Row;

struct Placement<'a> {
    pod: &'a Value,
    node: &'a Value,
    devices: BTreeSet<u64>,
    anti_affinity: &'a [Value],
}

/// Each impossible placement, as "POD on NODE: RULE".
pub fn impossible(objects: &[Value], rows: &[Row]) -> Vec<String> {
    let of_kind = |kind| Vec::from_iter(objects.iter().filter(|object| object["kind"] == kind));
    let nodes = of_kind("Node");
    let pods = BTreeMap::from_iter(of_kind("Pod").into_iter().map(|pod| (full_name(pod), pod)));
    let (mut running, mut found) = (Vec::<Placement>::new(), Vec::new());
    for row in rows {
        let pod = *pods.get(&row["request"]).unwrap_or_else(|| panic!("no such pod: {row:?}"));
        let position = running.iter().position(|other| std::ptr::eq(other.pod, pod));
        match &*row["event"] {
            "placed" => {
                assert!(position.is_none(), "it is running already: {row:?}");
                let node = nodes.iter().find(|node| node["metadata"]["name"] == row["node"]);
                let devices = row["devices"].split_terminator('|').map(|id| id.parse().unwrap());
                let anti_affinity = terms(pod, "podAntiAffinity");
                let new = Placement {
                    pod,
                    node: node.unwrap(),
                    devices: devices.collect(),
                    anti_affinity,
                };
                let broken = new.rules(&nodes, &running).into_iter().filter(|(_, holds)| !holds);
                let describe = |(rule, _)| format!("{} on {}: {rule}", row["request"], row["node"]);
                found.extend(broken.map(describe));
                running.push(new);
            }
            "finished" | "evicted" | "left" => drop(running.remove(position.unwrap())),
            "unplaced" => assert!(position.is_none(), "it is running: {row:?}"),
            other => panic!("the audit does not know the event `{other}`"),
        }
    }
    found
}

impl Placement<'_> {
    fn rules(&self, nodes: &[&Value], running: &[Self]) -> [(&'static str, bool); 8] {
        let here =
            Vec::from_iter(running.iter().filter(|other| std::ptr::eq(other.node, self.node)));
        let clashes = |other: &&Self| !host_ports(other.pod).is_disjoint(&host_ports(self.pod));
        let repels = |owner: &Self, other: &Self| {
            owner.anti_affinity.iter().any(|term| owner.is_near(term, other))
        };
        let has_company = |term| running.iter().any(|other| self.is_near(term, other));
        [
            ("resources", self.fits(&here)),
            ("devices", self.has_own_devices(&here)),
            ("taints", tolerates(self.pod, self.node)),
            ("node affinity", accepts(self.pod, self.node)),
            ("host ports", !here.iter().any(clashes)),
            ("affinity", terms(self.pod, "podAffinity").iter().all(has_company)),
            ("anti-affinity", !running.iter().any(|it| repels(self, it) || repels(it, self))),
            ("spread", self.keeps_spread(nodes, running)),
        ]
    }

    fn allocatable(&self, resource: &str) -> u64 {
        thousandths(&self.node["status"]["allocatable"][resource])
    }

    fn fits(&self, here: &[&Self]) -> bool {
        let has_room = |resource: &str| {
            let used: u64 = here.iter().map(|other| requested(other.pod, resource)).sum();
            used + requested(self.pod, resource) <= self.allocatable(resource)
        };
        let mut asked = requests(self.pod).filter_map(Value::as_object).flat_map(|all| all.keys());
        asked.all(|resource| has_room(resource))
            && (here.len() as u64) < self.allocatable("pods") / 1000
    }

    fn has_own_devices(&self, here: &[&Self]) -> bool {
        self.devices.len() as u64 == requested(self.pod, GPU) / 1000
            && self.devices.iter().all(|device| *device < self.allocatable(GPU) / 1000)
            && here.iter().all(|other| other.devices.is_disjoint(&self.devices))
    }

    fn selects(&self, term: &Value, other: &Self) -> bool {
        has_labels(other.pod, &term["labelSelector"]["matchLabels"])
            && self.pod["metadata"]["namespace"] == other.pod["metadata"]["namespace"]
    }

    fn is_near(&self, term: &Value, other: &Self) -> bool {
        self.selects(term, other)
            && domain(term, self.node).is_some_and(|own| Some(own) == domain(term, other.node))
    }

    fn keeps_spread(&self, nodes: &[&Value], running: &[Self]) -> bool {
        let constraints = list(&self.pod["spec"]["topologySpreadConstraints"]).iter();
        constraints.filter(|term| term["whenUnsatisfiable"] == "DoNotSchedule").all(|term| {
            let counted =
                running.iter().filter(|it| self.selects(term, it) && accepts(self.pod, it.node));
            let taken = Vec::from_iter(counted.filter_map(|other| domain(term, other.node)));
            let count = |wanted| taken.iter().filter(|domain| **domain == wanted).count() as u64;
            let eligible = nodes.iter().filter(|node| accepts(self.pod, node));
            let least = eligible.filter_map(|node| domain(term, node)).map(count).min();
            let most = least.unwrap_or(0) + term["maxSkew"].as_u64().unwrap();
            let itself = u64::from(self.selects(term, self));
            domain(term, self.node).is_some_and(|own| count(own) + itself <= most)
        })
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn full_name(pod: &Value) -> String {
    format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}

fn thousandths(quantity: &Value) -> u64 {
    let Some(quantity) = quantity.as_str() else { return 0 };
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let scale = match &quantity[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        unit => panic!("the audit does not know the unit `{unit}`"),
    };
    digits.parse::<u64>().unwrap() * scale
}

fn requests(pod: &Value) -> impl Iterator<Item = &Value> {
    list(&pod["spec"]["containers"]).iter().map(|container| &container["resources"]["requests"])
}

fn requested(pod: &Value, resource: &str) -> u64 {
    requests(pod).map(|amounts| thousandths(&amounts[resource])).sum()
}

fn terms<'a>(pod: &'a Value, rule: &str) -> &'a [Value] {
    list(&pod["spec"]["affinity"][rule][REQUIRED])
}

fn host_ports(pod: &Value) -> BTreeSet<u64> {
    let ports = list(&pod["spec"]["containers"]).iter().flat_map(|it| list(&it["ports"]));
    ports.filter_map(|port| port["hostPort"].as_u64()).collect()
}

fn domain<'a>(term: &Value, node: &'a Value) -> Option<&'a str> {
    node["metadata"]["labels"][text(&term["topologyKey"])].as_str()
}

fn has_labels(object: &Value, wanted: &Value) -> bool {
    let mut wanted = wanted.as_object().into_iter().flatten();
    wanted.all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

fn tolerates(pod: &Value, node: &Value) -> bool {
    let taints = list(&node["spec"]["taints"]).iter();
    taints.filter(|taint| taint["effect"] != "PreferNoSchedule").all(|taint| {
        list(&pod["spec"]["tolerations"]).iter().any(|toleration| {
            let covers = |field| ["", text(&taint[field])].contains(&text(&toleration[field]));
            let is_equal = text(&toleration["value"]) == text(&taint["value"]);
            covers("key") && covers("effect") && (toleration["operator"] == "Exists" || is_equal)
        })
    })
}

/// Whether the node passes the pod's `nodeSelector` and its required node affinity.
fn accepts(pod: &Value, node: &Value) -> bool {
    let holds = |test: &Value, value: &Value| match text(&test["operator"]) {
        "In" => list(&test["values"]).contains(value),
        "NotIn" => !list(&test["values"]).contains(value),
        "Exists" => !value.is_null(),
        other => panic!("the audit does not know the operator `{other}`"),
    };
    let (name, labels) = (&node["metadata"]["name"], &node["metadata"]["labels"]);
    let matches = |term: &Value| {
        list(&term["matchExpressions"]).iter().all(|test| holds(test, &labels[text(&test["key"])]))
            && list(&term["matchFields"]).iter().all(|test| holds(test, name))
    };
    let required = &pod["spec"]["affinity"]["nodeAffinity"][REQUIRED];
    has_labels(node, &pod["spec"]["nodeSelector"])
        && (required.is_null() || list(&required["nodeSelectorTerms"]).iter().any(matches))
}
