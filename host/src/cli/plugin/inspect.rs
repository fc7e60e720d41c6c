//! `berth plugin inspect`.

use std::fmt::{self, Display};

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::CommandContext;
use crate::cli::print_as;
use crate::failure::Result;
use crate::plugin::store::Extracted;
use crate::plugin::store::bundle::{self, About};
use crate::plugin::{Description, Library, this_target};
use crate::problem::Problem;
use crate::process::{Task, Worker};
use crate::report::Table;

const SHOWN_FILES: usize = 20;

#[derive(Args)]
pub struct Inspect {
    /// A bundled or installed name, NAME@VERSION, oci://…, or the path of a library or bundle
    plugin: String,
    /// Ask the library of a bundle, which runs its code. A bare library is always asked
    #[arg(long)]
    load: bool,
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

/// What the manifest of a bundle of 0.1.0 lacks is absent.
#[derive(Serialize)]
struct Inspection {
    name: String,
    version: semver::Version,
    kind: Option<String>,
    description: Option<String>,
    abi: Option<String>,
    config_schema: Option<Value>,
    orders: Option<bool>,
    targets: Vec<String>,
    sha256: String,
    vendor: Option<String>,
    license: Option<String>,
    /// The id of the key that its signature names. Only `verify` checks that.
    signed_by: Option<String>,
    /// The reference by digest, if it came from a registry.
    from: Option<String>,
    /// The paths in a bundle.
    files: Vec<String>,
}

impl Inspect {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let package = context.find(&self.plugin, &[])?;
        let refusal =
            |problem: Problem| problem.within(format_args!("cannot inspect `{}`", self.plugin));
        let manifest = bundle::is_bundle(&package.bytes).then(|| bundle::examine(&package.bytes));
        let manifest = manifest.transpose().map_err(refusal)?;
        let files = manifest.iter().flat_map(|it| it.paths()).map(str::to_owned).collect();
        let (name, version, targets, about) = match manifest {
            Some(manifest) => {
                let mut about = manifest.about;
                if self.load {
                    let (vendor, license) = about.map_or_default(|it| (it.vendor, it.license));
                    about = Some(About {
                        vendor,
                        license,
                        ..About::of(&context.load(&package)?.description)
                    });
                }
                (manifest.name, manifest.version, manifest.libraries.into_keys().collect(), about)
            }
            // Whoever takes a file for a bundle counts on none of it running.
            None if !self.load && package.file_name.to_lowercase().ends_with(".berth") => {
                let problem = Problem::new("it is named as a bundle, and is none");
                return Err(
                    refusal(problem.help("if it is a library that you trust, add --load")).into()
                );
            }
            None => {
                let plugin = context.load(&package)?.description;
                let about = About::of(&plugin);
                (plugin.name, plugin.version, vec![this_target()], Some(about))
            }
        };
        let signature =
            package.current_signature().inspect_err(|problem| tracing::warn!("{problem}"));
        let about = about.as_ref();
        let inspection = Inspection {
            name,
            version,
            kind: about.map(|about| about.kind.clone()),
            description: about.map(|about| about.description.clone()),
            abi: about.map(|about| about.abi.clone()),
            config_schema: about.and_then(|about| serde_json::from_str(&about.config_schema).ok()),
            orders: about.map(|about| about.orders),
            targets,
            from: package.exact_reference().map(|reference| reference.to_string()),
            files,
            sha256: package.sha256,
            vendor: about.and_then(|about| about.vendor.clone()),
            license: about.and_then(|about| about.license.clone()),
            signed_by: signature.ok().flatten().map(|signature| signature.key_id()),
        };
        print_as(self.json, &inspection)
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.as_ref().map(|kind| match self.orders {
            Some(true) if kind == "policy" => "policy and queue policy".to_owned(),
            _ => kind.replace('-', " "),
        });
        let signature = self
            .signed_by
            .as_ref()
            .map(|key| format!("names the key {key}; `berth plugin verify` checks it"));
        let rows = [
            ("name", Some(&self.name)),
            ("version", Some(&self.version.to_string())),
            ("kind", kind.as_ref()),
            ("description", self.description.as_ref()),
            ("ABI", self.abi.as_ref()),
            ("vendor", self.vendor.as_ref()),
            ("licence", self.license.as_ref()),
            ("target", Some(&self.targets.join(", "))),
            ("sha256", Some(&self.sha256)),
            ("signature", signature.as_ref()),
            ("from", self.from.as_ref()),
        ];
        let mut facts = Table::new([""; 0], 2);
        rows.iter()
            .filter_map(|(key, value)| Some([key, value.as_ref()?.as_str()]))
            .for_each(|row| facts.row(row));
        for (index, path) in self.files.iter().take(SHOWN_FILES).enumerate() {
            facts.row([if index == 0 { "files" } else { "" }, path]);
        }
        if self.files.len() > SHOWN_FILES {
            facts.row([
                "",
                &format!("and {} more, which --json lists", self.files.len() - SHOWN_FILES),
            ]);
        }
        let Some(schema) = &self.config_schema else {
            return writeln!(
                f,
                "{facts}\nIts manifest says no more. With --load its library is asked, which runs its code."
            );
        };

        let mut keys = Table::new(["config key", "type", "default", "description"], 4);
        list_keys(schema, "", &mut keys);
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
