//! `berth plugin inspect`.

use std::fmt::{self, Display};

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CommandContext, Loaded};
use crate::cli::print_as;
use crate::failure::Result;
use crate::plugin::store::Extracted;
use crate::plugin::{Description, Library, this_target};
use crate::process::{Task, Worker};
use crate::report::Table;

#[derive(Args)]
pub struct Inspect {
    /// A bundled or installed name, NAME@VERSION, or the path of a library or bundle
    plugin: String,
    /// Print JSON, with the whole config schema
    #[arg(long)]
    json: bool,
}

/// A worker task that loads a library to read its description, without creating an instance.
#[derive(Serialize, Deserialize)]
pub struct Describe(pub Extracted);

impl Task for Describe {
    const NAME: &str = "describe";
    type Output = Description;

    fn perform(self, worker: &mut Worker) -> Result<Description> {
        Ok(Library::load(&self.0, worker.status_page)?.description)
    }
}

#[derive(Serialize)]
struct Inspection {
    #[serde(flatten)]
    plugin: Description,
    targets: Vec<String>,
    sha256: String,
}

impl Inspect {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let Loaded { extracted, description, .. } = context.load(&context.find(&self.plugin)?)?;
        let targets = extracted.bundle.map_or_else(|| vec![this_target()], |bundle| bundle.targets);
        print_as(self.json, &Inspection { plugin: description, targets, sha256: extracted.sha256 })
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plugin, mut facts) = (&self.plugin, Table::new([""; 0], 2));
        facts.row(["name", &plugin.name]);
        facts.row(["version", &plugin.version.to_string()]);
        facts.row(["kind", plugin.kinds()]);
        facts.row(["description", &plugin.description]);
        facts.row(["ABI", &plugin.abi]);
        facts.row(["target", &self.targets.join(", ")]);
        facts.row(["sha256", &self.sha256]);

        let mut keys = Table::new(["config key", "type", "default", "description"], 4);
        list_keys(&plugin.config_schema, "", &mut keys);
        if keys.is_empty() {
            writeln!(f, "{facts}\nIt lists no config keys.")
        } else {
            write!(f, "{facts}\n{keys}")
        }
    }
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten()
}

fn list_keys(schema: &Value, prefix: &str, table: &mut Table) {
    let members = ["properties", "patternProperties"]
        .into_iter()
        .filter_map(|key| schema[key].as_object())
        .flatten();
    for (key, member) in members {
        let name = format!(
            "{prefix}{}",
            member["title"].as_str().filter(|_| key.starts_with('^')).unwrap_or(key)
        );
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|keys| keys.iter().any(|required| required == key));
        let default = match &member["default"] {
            Value::Null => (if is_required { "required" } else { "-" }).to_owned(),
            value => value.to_string(),
        };
        table.row([
            &name,
            &type_of(member),
            &default,
            &member["description"].as_str().unwrap_or_default().replace('\n', " "),
        ]);
        list_keys(member, &format!("{name}."), table);
    }
    list_keys_within(schema, prefix, table);
}

fn list_keys_within(schema: &Value, prefix: &str, table: &mut Table) {
    for inner in alternatives(schema).chain(schema.get("items")) {
        list_keys(inner, prefix, table);
    }
}

/// Names a schema's type in TOML's terms. Null is left out, since TOML has none.
fn type_of(schema: &Value) -> String {
    let listed = |value: &Value| {
        value
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![value.clone()])
            .into_iter()
            .filter(|item| !item.is_null())
    };
    let mut forms: Vec<String> = listed(&schema["enum"])
        .chain(listed(&schema["const"]))
        .map(|word| word.to_string())
        .collect();
    if forms.is_empty() {
        forms.extend(listed(&schema["type"]).filter_map(|name| match name.as_str()? {
            "null" => None,
            "object" => Some("table".to_owned()),
            "array" => Some(format!("list of {}", type_of(&schema["items"]))),
            name => Some(name.to_owned()),
        }));
    }
    forms.extend(alternatives(schema).filter(|inner| inner["type"] != "null").map(type_of));
    forms.dedup();
    if forms.is_empty() { "any".to_owned() } else { forms.join(" or ") }
}
