//! `berth import`.

mod batch;
mod files;
mod gangs;
mod rules;

use serde_json::{Value, json};

use crate::support::Sandbox;

fn list(items: &[Value]) -> Value {
    json!({ "apiVersion": "v1", "items": items, "kind": "List", "metadata": { "resourceVersion": "" } })
}

/// With these objects in `dump.json`, imported into `dir`.
#[track_caller]
fn imported(items: &[Value], options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("dump.json", list(items).to_string());
    sandbox.berth(&format!("import kubernetes dump.json --to dir {options}")).ok();
    sandbox
}
