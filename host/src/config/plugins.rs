//! What every instance of a plugin has, and `[[interceptors]]`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::section::Section;
use super::{Document, Pointer};
use crate::plugin::registry::SCHEME;
use crate::plugin::store::parse_sha256;
use crate::problem::Problem;

/// The most policies, and the most interceptors, in one config.
const MAX_INSTANCES: usize = 100;
const SYSTEM_INTERCEPTORS: [&str; 2] = ["timer", "resources"];

/// One instance of a plugin.
#[derive(Clone, Serialize, Deserialize)]
pub struct PluginConfig {
    pub name: String,
    /// Its table in the config.
    pub at: Pointer,
    /// A name or a path, as written. Absent after a mistake, and for a policy that combines others.
    pub source: Option<String>,
    pub sha256: Option<String>,
    /// Its namespace: all that the instance gets to see.
    pub config: Value,
}

impl PluginConfig {
    /// An instance with no config, which the file need not mention.
    pub fn implied(name: &str, source: &str, at: Pointer) -> Self {
        let (name, source) = (name.to_owned(), Some(source.to_owned()));
        Self { name, at, source, sha256: None, config: Value::Object(Map::new()) }
    }

    /// Points a problem at where the config names this instance's plugin.
    pub fn locate(&self, document: &Document, problem: Problem) -> Problem {
        let key = self.at.child("plugin");
        document.at_value(if document.has(&key) { &key } else { &self.at }, problem)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OnFailure {
    Stop,
    Disable,
}

#[derive(Serialize, Deserialize)]
pub struct InterceptorConfig {
    pub plugin: PluginConfig,
    /// The default depends on whether the cluster is live.
    pub on_failure: Option<OnFailure>,
}

pub(super) fn check_name(name: &str, table: &Section) {
    if name.len() > 200 || name.chars().any(char::is_control) {
        table.refuse_table(Problem::new("a name is at most 200 bytes, without control characters"));
    }
}

pub(super) fn plugin(name: String, table: &mut Section) -> PluginConfig {
    check_name(&name, table);
    let has_pin = table.has("sha256");
    let sha256 = table.checked("sha256", |pin: String| {
        parse_sha256(&pin).ok_or_else(|| Problem::new("must be 64 hexadecimal digits"))
    });
    // Code that was meant to be pinned never runs unpinned.
    let source = table.required("plugin").filter(|_| sha256.is_some() == has_pin);
    let config = Value::Object(table.get("config").unwrap_or_default());
    PluginConfig { name, at: table.at.clone(), source, sha256, config }
}

pub(super) fn interceptors(
    host: &mut Section,
    mut tables: Vec<Section>,
    policy_names: &[String],
) -> Vec<InterceptorConfig> {
    let system = host.checked("system_interceptors", |sources: Vec<String>| match sources.len() {
        0..=10 => Ok(sources),
        _ => Err(Problem::new("there can be at most 10")),
    });
    let system = system.unwrap_or_else(|| SYSTEM_INTERCEPTORS.map(String::from).into());
    let system = system.iter().enumerate().map(|(index, source)| InterceptorConfig {
        plugin: PluginConfig::implied(
            "",
            source,
            host.at.child("system_interceptors").child(index),
        ),
        on_failure: None,
    });
    refuse_excess(&mut tables, "interceptors");
    let listed = tables.iter_mut().map(|table| InterceptorConfig {
        plugin: plugin(table.get("name").unwrap_or_default(), table),
        on_failure: table
            .choice("on_failure", &[("stop", OnFailure::Stop), ("disable", OnFailure::Disable)]),
    });
    let mut interceptors: Vec<_> = system.chain(listed).collect();

    // Logs and metrics tell instances apart by name alone.
    let mut taken = policy_names.to_vec();
    for PluginConfig { name, source, .. } in interceptors.iter_mut().map(|each| &mut each.plugin) {
        let wanted = if name.is_empty() {
            name_after(source.as_deref().unwrap_or_default())
        } else {
            name.clone()
        };
        let numbered = (2..).map(|number| format!("{wanted}-{number}"));
        *name = std::iter::once(wanted.clone())
            .chain(numbered)
            .find(|name| !taken.contains(name))
            .unwrap_or_default();
        taken.push(name.clone());
    }
    interceptors
}

/// The plugin's name without its version, so that an upgrade keeps the labels of its metrics.
fn name_after(source: &str) -> String {
    let file = source.rsplit('/').next().unwrap_or(source);
    if source.starts_with(SCHEME) {
        return file.split([':', '@']).next().unwrap_or(file).to_owned();
    }
    let ending = [".so", ".dylib"].into_iter().find_map(|ending| {
        file.strip_suffix(ending).or_else(|| Some(file.split_once(&format!("{ending}."))?.0))
    });
    let stem = ending.map_or(file, |stem| stem.trim_prefix("lib"));
    let is_version = |text: &str| {
        let text = text.trim_prefix('v');
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        rest.len() < text.len()
            && rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric))
    };
    // A plugin's name has no `.` or `@`, but it may have `-` and digits.
    let end = stem.char_indices().find(|(at, c)| {
        *at > 0 && (matches!(c, '.' | '@') || matches!(c, '-' | '_') && is_version(&stem[at + 1..]))
    });
    end.map_or(stem, |(at, _)| &stem[..at]).to_owned()
}

pub(super) fn refuse_excess(tables: &mut Vec<Section>, what: &str) {
    if let Some(first_extra) = tables.get(MAX_INSTANCES) {
        first_extra
            .refuse_table(Problem::new(format!("there can be at most {MAX_INSTANCES} {what}")));
    }
    tables.drain(MAX_INSTANCES.min(tables.len())..).for_each(Section::skip);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interceptor_is_named_after_its_plugin_without_a_version() {
        for (source, name) in [
            ("audit", "audit"),
            ("audit@1.0.0", "audit"),
            ("audit-0.1.0.berth", "audit"),
            ("dist/audit-log-2.0.0-rc.1.berth", "audit-log"),
            ("audit-2-v1.4.berth", "audit-2"),
            ("library-2.berth", "library-2"),
            ("vendor@2/libaudit.so", "audit"),
            ("./libaudit.so.1.2", "audit"),
            ("libaudit-1.2.0.so", "audit"),
            ("libaudit.1.dylib", "audit"),
            ("oci://localhost:5000/acme/audit:1.0.0", "audit"),
            ("oci://localhost/audit@sha256:ab", "audit"),
        ] {
            assert_eq!(name_after(source), name, "{source}");
        }
    }
}
