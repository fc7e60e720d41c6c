//! A seeded `kubectl get -o json` of a large cluster, whose running pods fit and keep their rules.

mod bulk;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use fastrand::Rng;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::support::kube::merged;
use crate::support::objects::*;

pub const PODS: usize = 150_000;
const NAMESPACES: usize = 200;
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

struct Pool {
    name: &'static str,
    nodes: usize,
    cores: u32,
    gib: u32,
    /// The model of its eight GPUs.
    model: Option<&'static str>,
    taint: Option<&'static str>,
}

/// 5,000 nodes.
const POOLS: [Pool; 6] = [
    Pool { name: "control", nodes: 3, cores: 16, gib: 64, model: None, taint: Some(CONTROL_PLANE) },
    Pool { name: "small", nodes: 1_397, cores: 32, gib: 128, model: None, taint: None },
    Pool { name: "general", nodes: 2_100, cores: 64, gib: 256, model: None, taint: None },
    Pool { name: "memory", nodes: 900, cores: 96, gib: 768, model: None, taint: None },
    Pool { name: "a100", nodes: 450, cores: 96, gib: 1024, model: Some("A100"), taint: Some(GPU) },
    Pool { name: "h100", nodes: 150, cores: 192, gib: 2048, model: Some("H100"), taint: Some(GPU) },
];

/// Thousandths of a core, MiB, GPUs and pods.
type Amounts = [u32; 4];

struct Workload {
    kind: &'static str,
    name: String,
    namespace: String,
    amounts: Amounts,
    rules: Value,
}

/// The nodes of one zone that have one model of GPU, or none. They take pods in turn.
struct Group {
    model: Option<&'static str>,
    zone: usize,
    free: Vec<(String, Amounts)>,
    next: usize,
}

impl Group {
    /// A node with room that is not among `taken`.
    fn book(&mut self, amounts: Amounts, taken: &[String]) -> Option<String> {
        (0..self.free.len()).find_map(|_| {
            self.next = (self.next + 1) % self.free.len();
            let (name, free) = &mut self.free[self.next];
            let fits = free.iter().zip(amounts).all(|(free, amount)| *free >= amount);
            (fits && !taken.contains(name)).then(|| {
                free.iter_mut().zip(amounts).for_each(|(free, amount)| *free -= amount);
                name.clone()
            })
        })
    }
}

/// Streamed, since a child's peak memory starts from that of its parent.
struct Dump {
    file: BufWriter<File>,
    random: Rng,
    groups: Vec<Group>,
    items: usize,
    pods: usize,
    divisor: usize,
}

/// With a `divisor` above 1, it has that fraction of the nodes and pods.
pub fn write(path: &Path, divisor: usize) {
    let file = BufWriter::new(File::create(path).unwrap());
    let mut dump =
        Dump { file, random: Rng::with_seed(2027), groups: vec![], items: 0, pods: 0, divisor };
    write!(dump.file, r#"{{"apiVersion": "v1", "items": ["#).unwrap();
    dump.nodes_and_daemons();
    let mut services = Vec::new();
    for index in 0.. {
        if dump.pods == PODS / divisor {
            break;
        }
        services.extend(dump.workload(index));
    }
    let teams = (0..NAMESPACES).map(|index| format!("team-{index}"));
    teams.chain(["kube-system".into()]).for_each(|name| dump.item(&bulk::namespace(&name)));
    services.iter().for_each(|(name, namespace)| dump.item(&bulk::service(name, namespace)));
    writeln!(dump.file, r#"], "kind": "List", "metadata": {{"resourceVersion": ""}}}}"#).unwrap();
    dump.file.flush().unwrap();
}

impl Dump {
    fn item(&mut self, object: &Value) {
        self.file.write_all(if self.items == 0 { b"" } else { b",\n" }).unwrap();
        let indented = PrettyFormatter::with_indent(b"    ");
        object.serialize(&mut Serializer::with_formatter(&mut self.file, indented)).unwrap();
        self.items += 1;
    }

    fn pod(&mut self, workload: &Workload, index: usize, node: &str) {
        let pod = bulk::pod(workload, index, node, &mut self.random);
        self.item(&pod);
        self.pods += 1;
    }

    fn nodes_and_daemons(&mut self) {
        for model in [None, Some("A100"), Some("H100")] {
            self.groups.extend((0..3).map(|zone| Group { model, zone, free: vec![], next: 0 }));
        }
        let divisor = self.divisor;
        let nodes = || {
            let all = POOLS.iter().flat_map(move |pool| {
                (0..pool.nodes.div_ceil(divisor)).map(move |index| (pool, index))
            });
            all.map(|(pool, index)| (pool, format!("{}-{index:04}", pool.name), index % 3))
        };
        for (pool, name, zone) in nodes() {
            let node = bulk::node(pool, &name, ZONES[zone], &mut self.random);
            self.item(&node);
            if pool.taint != Some(CONTROL_PLANE) {
                // Less what the DaemonSets take.
                let gpus = if pool.model.is_some() { 8 } else { 0 };
                let free = [pool.cores * 1000 - 400, pool.gib * 1024 - 800, gpus, 106];
                let group =
                    self.groups.iter_mut().find(|it| (it.model, it.zone) == (pool.model, zone));
                group.unwrap().free.push((name, free));
            }
        }
        for daemon in ["kube-proxy", "logs", "node-exporter", "device-plugin"] {
            let wanted =
                nodes().filter(|(pool, ..)| daemon != "device-plugin" || pool.model.is_some());
            for (index, (_, node, _)) in wanted.enumerate() {
                let field = json!({ "key": "metadata.name", "operator": "In", "values": [node] });
                let terms = json!({ "nodeSelectorTerms": [{ "matchFields": [field] }] });
                let rules = json!({ "spec": {
                    "affinity": { "nodeAffinity": { REQUIRED: terms } },
                    "tolerations": [{ "operator": "Exists" }],
                    "priority": 2_000_001_000,
                } });
                let (name, namespace) = (daemon.to_owned(), "kube-system".to_owned());
                let amounts = [100, 200, 0, 1];
                self.pod(
                    &Workload { kind: "DaemonSet", name, namespace, amounts, rules },
                    index,
                    &node,
                );
            }
        }
    }

    /// Writes the pods of one workload, and returns its Service's name and namespace if it has one.
    fn workload(&mut self, index: usize) -> Option<(String, String)> {
        let random = &mut self.random;
        let (kind, prefix, most) = match random.u32(..100) {
            0..70 => ("ReplicaSet", "service", 500.0),
            70..80 => ("StatefulSet", "store", 30.0),
            _ => ("Job", "batch", 100.0),
        };
        // Most are small, and most pods are in the large ones.
        let replicas = f64::powf(most, random.f64().powi(2)).round() as usize;
        let name = format!("{prefix}-{index}");
        let millis = random.choice([50, 100, 250, 250, 500, 500, 1000, 1000, 2000, 4000]).unwrap();
        let mut amounts = [millis, 64 * random.u32(1..=millis / 10), 0, 1];
        let (mut model, mut rules) = (None, json!({}));
        if kind != "StatefulSet" && replicas <= 32 && random.u32(..100) < 6 {
            let gpus = random.choice([1, 1, 1, 1, 2, 2, 4, 8]).unwrap();
            let wanted = if random.u32(..4) == 0 { "H100" } else { "A100" };
            (model, amounts) = (Some(wanted), [gpus * 8_000, gpus * 65_536, gpus, 1]);
            rules = all([tolerates(GPU), needs_node(MODEL, "In", &[wanted])]);
        }
        match (kind, random.u32(..6)) {
            ("Job", _) => {}
            (_, 0) => rules = merged(rules, apart_from(&name, HOST)),
            (_, 1) => rules = merged(rules, spread_over(&name, ZONE)),
            _ => {}
        }
        let namespace = format!("team-{}", random.usize(..NAMESPACES));
        let workload = Workload { kind, name, namespace, amounts, rules };

        // Zones in turn and no host twice, which keeps either rule. It ends where the room does.
        let mut taken = Vec::new();
        for replica in 0..replicas.min(PODS / self.divisor - self.pods) {
            let zone = (index + replica) % 3;
            let group = self.groups.iter_mut().find(|it| (it.model, it.zone) == (model, zone));
            let Some(node) = group.unwrap().book(amounts, &taken) else { break };
            self.pod(&workload, replica, &node);
            taken.push(node);
        }
        (kind != "Job").then_some((workload.name, workload.namespace))
    }
}
