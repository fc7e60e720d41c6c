//! Which files an import reads, and what it writes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{imported, list};
use crate::support::kube::{node, pod};
use crate::support::objects::*;
use crate::support::tables::CANDIDATES;
use crate::support::{Sandbox, entries, gzip};

fn objects() -> Vec<Value> {
    let note = json!({ "metadata": { "annotations": { "note": "größer: \"日本\" 🚀" } } });
    vec![
        node("a", 8, all([label(ZONE, "1"), label("spot", "true"), note])),
        node("b", 8, all([label(ZONE, "2"), has_gpus(2), tainted(GPU)])),
        pod("web", "500m", all([label("app", "web"), apart_from("web", HOST), on("a")])),
        pod("api", "2", all([label("app", "api"), spread_over("api", ZONE), unschedulable()])),
        pod("train", "1", all([asks_for(GPU, 2), tolerates(GPU), label("short", "no"), on("b")])),
    ]
}

/// As kubectl writes it: in block style, with sorted keys, and quotes only where they are needed.
fn yaml(value: &Value) -> String {
    let indented = |value: &Value| yaml(value).replace('\n', "\n  ");
    let entry = |(key, value): (&String, &Value)| match value {
        Value::Object(table) if !table.is_empty() => format!("{key}:\n  {}", indented(value)),
        Value::Array(items) if !items.is_empty() => format!("{key}:\n{}", yaml(value)),
        _ => format!("{key}: {}", yaml(value)),
    };
    let is_plain = |text: &str| {
        text.chars().all(|it| it.is_ascii_alphanumeric() || "./-".contains(it))
            && text.parse::<f64>().is_err()
            && !["", "true", "False", "no"].contains(&text)
    };
    match value {
        Value::Object(table) if !table.is_empty() => {
            Vec::from_iter(BTreeMap::from_iter(table).into_iter().map(entry)).join("\n")
        }
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(items.iter().map(|item| format!("- {}", indented(item)))).join("\n")
        }
        Value::String(text) if is_plain(text) => text.clone(),
        _ => value.to_string(),
    }
}

pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_format_gives_the_same_tables() {
    let (objects, sandbox) = (objects(), imported(&objects(), ""));
    assert_eq!(
        entries(sandbox.path("dir")),
        ["berth.toml", "nodes.csv", "recording.json", "requests.csv"]
    );
    assert_eq!(
        ["nodes", "requests"].map(|it| sandbox.rows(&format!("dir/{it}.csv")).len()),
        [2, 3]
    );
    sandbox.berth("compare dir").ok().prints(&CANDIDATES);

    let (json, block) = (format!("{:#}\n", list(&objects)), yaml(&list(&objects)) + "\n");
    let each = |write: fn(&Value) -> String| Vec::from_iter(objects.iter().map(write));
    let tables =
        |dir: &str| ["nodes", "requests"].map(|it| sandbox.read(&format!("{dir}/{it}.csv")));
    for (name, bytes) in [
        ("pretty.json", json.clone().into_bytes()),
        ("block.yaml", block.clone().into()),
        ("block.yml", block.clone().into()),
        ("packed.json.gz", gzip(&json)),
        ("packed.yaml.gz", gzip(&block)),
        ("bom.json", format!("\u{feff}{json}").into()),
        ("bom.yaml", format!("\u{feff}{block}").into()),
        ("little.json", utf16(&json, u16::to_le_bytes)),
        ("big.json", utf16(&json, u16::to_be_bytes)),
        ("little.yaml", utf16(&block, u16::to_le_bytes)),
        ("singles.json", each(Value::to_string).join("\n").into()),
        ("singles.yaml", each(yaml).join("\n---\n").into()),
    ] {
        sandbox.write(name, bytes).berth(&format!("import kubernetes {name} --to {name}.out")).ok();
        assert_eq!(tables(&format!("{name}.out")), tables("dir"), "{name}");
    }

    sandbox.write("nodes.yaml", yaml(&list(&objects[..2])));
    sandbox.write("pods.json", list(&objects[2..]).to_string());
    sandbox.berth("import kubernetes pods.json nodes.yaml --to parts").ok();
    assert_eq!(tables("parts"), tables("dir"));
}

#[test]
fn nothing_secret_is_kept_or_printed() {
    let container = json!({
        "name": "main",
        "image": "hunter2.example/image",
        "command": ["hunter2-command"],
        "args": ["--password=hunter2"],
        "env": [{ "name": "HUNTER2", "value": "hunter2-value" }],
        "envFrom": [{ "secretRef": { "name": "hunter2-reference" } }],
        "livenessProbe": { "exec": { "command": ["hunter2-probe"] } },
        "resources": { "requests": { "cpu": "1" } },
    });
    let applied = "kubectl.kubernetes.io/last-applied-configuration";
    let notes = json!({ "metadata": { "annotations": { "token": "hunter2", applied: container.to_string() } } });
    let spec = json!({ "spec": { "containers": [container], "initContainers": [container] } });
    let holder = |kind, field: &str, value| {
        all([namespaced("v1", kind, "login", json!({})), json!({ field: { "password": value } })])
    };
    let objects = [
        node("a", 8, notes.clone()),
        all([
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "default" } }),
            notes.clone(),
        ]),
        pod("running", "1", all([notes.clone(), spec.clone(), on("a")])),
        pod("pending", "1", all([notes.clone(), spec.clone()])),
        holder("Secret", "data", "aHVudGVyMg=="),
        holder("Secret", "stringData", "hunter2"),
        holder("ConfigMap", "data", "hunter2"),
    ];
    let odd = pod("odd", "1", all([notes, spec, json!({ "spec": { "priority": "high" } })]));
    let sandbox = Sandbox::new();
    for (format, write) in [("json", Value::to_string as fn(&Value) -> String), ("yaml", yaml)] {
        let import = |objects: &[Value]| {
            sandbox.write(&format!("dump.{format}"), write(&list(objects)));
            sandbox
                .berth(&format!("import kubernetes dump.{format} --to {format} --log-level debug"))
        };
        // An error could quote the text around it.
        let refused = import(std::slice::from_ref(&odd)).exits(2).says(&["odd"]);
        let ran = import(&objects).ok();
        assert_eq!(sandbox.rows(&format!("{format}/requests.csv")).len(), 2);
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("Secret"), "what is left out is not named: {printed}");
        let files = entries(sandbox.path(format)).into_iter();
        let files = files.map(|file| sandbox.read(&format!("{format}/{file}")));
        for text in files.chain([printed, refused.stderr]) {
            assert!(
                !text.to_lowercase().contains("hunter2") && !text.contains("aHVudGVy"),
                "{text}"
            );
        }
    }
}

#[test]
fn a_directory_must_be_new_or_empty() {
    let sandbox = imported(&objects(), "");
    sandbox.write("used/nodes.csv", "mine");
    sandbox.berth("import kubernetes dump.json --to used").exits(2).says(&["used", "not empty"]);
    assert_eq!(entries(sandbox.path("used")), ["nodes.csv"]);
    assert_eq!(sandbox.read("used/nodes.csv"), "mine");

    std::fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.berth("import kubernetes dump.json --to empty").ok();
    sandbox.berth("run empty").ok();
}

#[test]
fn a_bad_file_is_named_and_nothing_is_written() {
    let (json, block) = (list(&objects()).to_string(), yaml(&list(&objects())));
    let packed = gzip(&json);
    let sandbox = Sandbox::new();
    sandbox.write("good.json", node("good", 8, json!({})).to_string());
    let before = |text: &str, mark| text.split_once(mark).unwrap().0.as_bytes().to_vec();
    let mut accepted = Vec::new();
    for (name, bytes) in [
        ("cut.json", before(&json, "train")),
        ("cut.json.gz", packed[..packed.len() - 20].to_vec()),
        // What is left is still YAML, but kubectl ends a list with its `kind`.
        ("cut.yaml", before(&block, "- apiVersion: v1\n  kind: Pod")),
        ("broken.yaml", b"items:\n- kind: [Node\nkind: List\n".to_vec()),
        ("empty.json", Vec::new()),
        ("table.json", b"NAME STATUS AGE\na Ready 1d\n".to_vec()),
        ("table.yaml", b"NAME STATUS AGE\na Ready 1d\n".to_vec()),
        ("other.json", br#"{"name": "a package", "version": "1.0"}"#.to_vec()),
        ("binary.json", (0..=255).rev().collect()),
        ("plain.json.gz", json.clone().into_bytes()),
    ] {
        let out = format!("out-{}", name.replace('.', "-"));
        let ran = sandbox
            .write(name, bytes)
            .berth(&format!("import kubernetes good.json {name} --to {out}"));
        if ran.status != Some(2)
            || !ran.stderr.contains(name)
            || !entries(sandbox.path(out)).is_empty()
        {
            accepted.push(format!("{name}: {:?}\n{}{}", ran.status, ran.stdout, ran.stderr));
        }
    }
    assert!(accepted.is_empty(), "{}", accepted.join("\n"));
    sandbox.berth("import kubernetes absent.json --to dir").exits(2).says(&["absent.json"]);
    sandbox.write("pods.json", list(&objects()[2..]).to_string());
    sandbox.berth("import kubernetes pods.json --to dir").exits(2).says(&["node"]);
    sandbox.write("dump.json", json).berth("import kubernetes dump.json --to dir").ok();
}
