//! Checks an instance's config against its plugin's JSON Schema.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::{Value, json};

use crate::config::{Document, Pointer, unknown_key};
use crate::problem::{Problem, suggest};

const ALTERNATIVES: [&str; 2] = ["anyOf", "oneOf"];

/// Parses a plugin's schema, and makes it reject unknown keys.
pub(super) fn parse(text: &str) -> Result<Value, String> {
    let mut schema = match text {
        "" => json!({ "type": "object" , "properties": {} }),
        _ => serde_json::from_str(text)
            .map_err(|error| format!("its config schema is not JSON: {error}"))?,
    };
    if let Some(root) = schema
        .as_object_mut()
        .filter(|root| ALTERNATIVES.iter().all(|key| !root.contains_key(*key)))
    {
        root.entry("properties").or_insert(json!({}));
    }
    close(&mut schema);
    Ok(schema)
}

/// Makes each object that lists its keys refuse others, unless it says what to do with them.
fn close(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    let is_combined =
        ["allOf", "anyOf", "oneOf", "$ref", "if"].iter().any(|key| object.contains_key(*key));
    let lists_keys = object.contains_key("properties");
    if lists_keys && !object.contains_key("additionalProperties") {
        // Only `unevaluatedProperties` also allows the keys that subschemas list.
        object
            .entry(if is_combined { "unevaluatedProperties" } else { "additionalProperties" })
            .or_insert(false.into());
    }
    for (keyword, inner) in object {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties" | "$defs", Value::Object(members)) => {
                members.values_mut().for_each(close)
            }
            ("items" | "additionalProperties", inner) => close(inner),
            ("anyOf" | "oneOf", Value::Array(alternatives)) if !lists_keys => {
                alternatives.iter_mut().for_each(close)
            }
            _ => {}
        }
    }
}

/// Returns every mistake in `config`, which is at `at` in the document. Fails if the schema itself
/// is invalid.
pub(super) fn check(
    schema: &Value,
    config: &Value,
    document: &Document,
    at: &Pointer,
) -> Result<Vec<Problem>, String> {
    // Skip an empty config if possible: compiling a schema takes longer than the rest of a small
    // run.
    let is_empty = config.as_object().is_some_and(|table| table.is_empty());
    if is_empty
        && [
            "required",
            "allOf",
            "anyOf",
            "oneOf",
            "$ref",
            "minProperties",
            "not",
            "if",
            "enum",
            "const",
        ]
        .iter()
        .all(|key| schema.get(key).is_none())
    {
        return Ok(Vec::new());
    }
    let validator = jsonschema::validator_for(schema)
        .map_err(|error| format!("its config schema is invalid: {error}"))?;
    Ok(validator
        .iter_errors(config)
        .flat_map(|error| explain(&error, schema, document, at))
        .collect())
}

fn explain(
    error: &ValidationError,
    schema: &Value,
    document: &Document,
    config: &Pointer,
) -> Vec<Problem> {
    let at = config.join(error.instance_path().as_str());
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let owner = error
                .schema_path()
                .as_str()
                .rsplit_once('/')
                .and_then(|(owner, _)| schema.pointer(owner));
            let valid = owner.map_or_default(listed_keys);
            return unexpected.iter().map(|key| unknown_key(document, &at, key, &valid)).collect();
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            // An optional value has the schema "T or null". If only one alternative has the value's
            // type, report that alternative's errors.
            let is_other_type = |inner: &ValidationError| {
                matches!(inner.kind(), Kind::Type { .. })
                    && inner.instance_path() == error.instance_path()
            };
            let fitting: Vec<_> =
                context.iter().filter(|errors| !errors.iter().any(is_other_type)).collect();
            if let [only] = fitting[..] {
                return only
                    .iter()
                    .flat_map(|inner| explain(inner, schema, document, config))
                    .collect();
            }
            not_among(error, context.iter().flatten().flat_map(allowed_words).collect())
        }
        Kind::Enum { .. } | Kind::Constant { .. } => not_among(error, allowed_words(error)),
        _ => Problem::new(error),
    };
    vec![document.at_value(&at, problem.within(format_args!("`{at}`")))]
}

fn listed_keys(schema: &Value) -> Vec<String> {
    let own = ["properties", "patternProperties"]
        .into_iter()
        .filter_map(|key| schema.get(key)?.as_object());
    let own = own.flatten().map(|(key, inner)| match key.starts_with('^') {
        true => inner["title"].as_str().unwrap_or(key).to_owned(),
        false => key.clone(),
    });
    let parts =
        ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
    own.chain(parts.flatten().flat_map(listed_keys)).collect()
}

fn allowed_words(error: &ValidationError) -> Vec<String> {
    let values = match error.kind() {
        Kind::Enum { options } => options.as_array().map_or(&[][..], Vec::as_slice),
        Kind::Constant { expected_value } => std::slice::from_ref(&**expected_value),
        _ => &[],
    };
    values.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn not_among(error: &ValidationError, words: Vec<String>) -> Problem {
    match error.instance().as_str() {
        Some(word) if !words.is_empty() => {
            Problem::new(format!("unknown value `{word}`")).help(suggest(word, words))
        }
        _ => Problem::new(format!("{} is none of the forms that this key takes", error.instance()))
            .help("`berth plugin inspect` lists them"),
    }
}
