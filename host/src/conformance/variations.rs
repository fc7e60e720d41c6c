//! Variations of the user's config, derived from the plugin's schema.

use serde_json::Value as Json;
use toml::{Table, Value};

/// Only this many keys are varied, which keeps the suite quick for a plugin with many.
const MOST_KEYS: usize = 12;

fn keys(schema: &Json) -> impl Iterator<Item = (&String, &Json)> {
    schema["properties"].as_object().into_iter().flatten().take(MOST_KEYS)
}

fn has_type(schema: &Json, name: &str) -> bool {
    schema["type"] == name
        || schema["type"].as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

/// A config that is likely to be valid, with each number and each switch changed.
pub fn another(schema: &Json, config: &Table) -> Table {
    let mut other = config.clone();
    for (key, member) in keys(schema) {
        let present = config
            .get(key)
            .and_then(|value| serde_json::to_value(value).ok())
            .unwrap_or_else(|| member["default"].clone());
        let raised = (present.as_f64().unwrap_or(0.0) * 2.0 + 7.0)
            .min(member["maximum"].as_f64().unwrap_or(f64::MAX));
        let changed = [
            ("boolean", Value::Boolean(present != true)),
            ("integer", Value::Integer(raised as i64)),
            ("number", Value::Float(raised)),
        ];
        other.extend(
            changed
                .into_iter()
                .find(|(name, _)| has_type(member, name))
                .map(|(_, value)| (key.clone(), value)),
        );
    }
    other
}

/// Configs that each differ in one value of a wrong type or an extreme size, with that change in
/// words.
pub fn awkward(schema: &Json, config: &Table) -> Vec<(String, Table)> {
    let values: [Value; 8] = [
        0.into(),
        (-1).into(),
        i64::MAX.into(),
        1e300.into(),
        "".into(),
        "%s%n\u{2603}".into(),
        Vec::<i64>::new().into(),
        Table::new().into(),
    ];
    let changes = keys(schema).flat_map(|(key, _)| values.iter().map(move |value| (&**key, value)));
    let changed = changes.chain([("no_such_key", &values[0])]).map(|(key, value)| {
        let mut changed = config.clone();
        changed.insert(key.to_owned(), value.clone());
        (format!("{key} = {value}"), changed)
    });
    changed.collect()
}
