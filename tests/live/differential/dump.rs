//! Berth's side: a dump, its import, and what `explain` says of a pending pod.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Verdict;
use crate::support::Sandbox;

/// The items of a `kubectl get -o json`.
pub struct Dump(pub Vec<Value>);

pub struct Imported {
    sandbox: Sandbox,
    nodes: BTreeSet<String>,
}

impl Dump {
    pub fn parse(text: &str) -> Self {
        let mut list: Value = serde_json::from_str(text).unwrap();
        Self(serde_json::from_value(list["items"].take()).unwrap())
    }

    fn text(&self) -> String {
        json!({ "apiVersion": "v1", "kind": "List", "items": self.0 }).to_string()
    }

    /// A node, or a pending pod, whose name is unique without its namespace.
    pub fn named(&self, name: &str) -> &Value {
        let name = name.rsplit('/').next().unwrap();
        self.0.iter().find(|object| object["metadata"]["name"] == name).unwrap()
    }

    /// Writes the dump where it outlives the test.
    pub fn keep(&self, seed: u64) -> PathBuf {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential-{seed}.json"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, self.text()).unwrap();
        path
    }

    pub fn import(&self) -> Imported {
        let sandbox = Sandbox::new();
        sandbox.write("dump.json", self.text());
        sandbox.berth("import kubernetes dump.json --to imported").ok();
        let nodes = self.0.iter().filter(|object| object["kind"] == "Node");
        let nodes = nodes.map(|node| node["metadata"]["name"].as_str().unwrap().into()).collect();
        Imported { sandbox, nodes }
    }
}

impl Imported {
    pub fn explain(&self, pod: &str) -> Verdict {
        let arguments = format!("explain {pod} imported --policy as-recorded --json");
        let answer = self.sandbox.berth(&arguments).json();
        let moment = answer["moments"].as_array().and_then(|moments| moments.last());
        let moment = moment.unwrap_or_else(|| panic!("{pod} is never judged: {answer}"));
        let names =
            |list: &Value| serde_json::from_value::<BTreeSet<String>>(list.clone()).unwrap();
        let causes = moment["ruled_out_nodes"].as_object().unwrap();
        let feasible = &self.nodes - &causes.values().flat_map(names).collect();
        Verdict { best: &feasible - &names(&moment["less_preferred"]), feasible }
    }
}
