//! A TOML file as JSON values, which remembers where each one was written.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::problem::Problem;
use crate::text::read_text;

const MAX_CONFIG_MIB: u64 = 1;

/// The text of a config. It is read once, so that every worker sees the same.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigFile {
    #[serde(with = "crate::os_path")]
    pub path: PathBuf,
    /// Found before any plugin has had a chance to change the working directory.
    #[serde(with = "crate::os_path")]
    pub absolute_directory: PathBuf,
    pub text: String,
    /// Each is `KEY=VALUE`, and takes the place of what the text says.
    pub overrides: Vec<String>,
}

impl ConfigFile {
    pub fn new(path: PathBuf, text: String) -> Self {
        let directory = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
        let absolute_directory = std::path::absolute(&directory).unwrap_or(directory);
        Self { path, absolute_directory, text, overrides: Vec::new() }
    }

    /// A directory stands for the `berth.toml` in it.
    pub fn locate(path: &Path) -> PathBuf {
        if path.is_dir() { path.join("berth.toml") } else { path.to_owned() }
    }

    pub fn read(path: &Path, overrides: &[String]) -> Result<Self, Problem> {
        let path = &Self::locate(path);
        match read_text(path, MAX_CONFIG_MIB) {
            Ok(text) => {
                Ok(Self { overrides: overrides.to_vec(), ..Self::new(path.to_owned(), text) })
            }
            Err(problem) if !path.exists() => {
                Err(problem.help("`berth init` writes a config to start from"))
            }
            Err(problem) => Err(problem),
        }
    }

    /// Where the config's relative paths start.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

/// A path from a config, which starts at `base`, or at the home directory after `~`.
pub fn resolve_path(base: &Path, path: &Path) -> PathBuf {
    let from_home = path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    from_home.unwrap_or_else(|| base.join(path))
}

/// A JSON Pointer to a value of the config, such as `/policies/pack/plugin`.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pointer(String);

impl Pointer {
    pub fn child(&self, key: impl std::fmt::Display) -> Self {
        Self(format!("{}/{}", self.0, key.to_string().replace('~', "~0").replace('/', "~1")))
    }

    /// Follows a JSON Pointer that starts here.
    pub fn join(&self, pointer: &str) -> Self {
        Self(format!("{}{}", self.0, pointer.trim_end_matches('/')))
    }
}

/// As TOML writes it: `policies.pack.plugin`.
impl std::fmt::Display for Pointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dotted = self.0.trim_start_matches('/').replace('/', ".");
        f.write_str(&dotted.replace("~1", "/").replace("~0", "~"))
    }
}

#[derive(Serialize, Deserialize)]
struct Spans {
    key: Range<usize>,
    value: Range<usize>,
    /// The override that they are in, unless they are in the file.
    line: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Document {
    pub file: ConfigFile,
    spans: HashMap<Pointer, Spans>,
}

impl Document {
    /// Fails if the text is not TOML. Values that JSON cannot hold are added to `problems`.
    pub fn parse(
        file: ConfigFile,
        problems: &mut Vec<Problem>,
    ) -> Result<(Self, Value), Vec<Problem>> {
        let text = file.text.clone();
        let (table, errors) = DeTable::parse_recoverable(&text);
        let mut syntax: Vec<_> =
            errors.iter().map(|error| (error.span().unwrap_or(0..0), error.message())).collect();
        if !syntax.is_empty() {
            // One mistake can cause several errors on its line.
            syntax.sort_by_key(|(span, _)| span.start);
            syntax.dedup_by_key(|(span, _)| crate::problem::line_at(&text, span.start));
            let located = syntax
                .into_iter()
                .map(|(span, message)| Problem::new(message).at_span(&file.path, &text, span));
            return Err(located.take(5).collect());
        }
        let mut document = Self { file, spans: HashMap::new() };
        let mut root = document.table(&Pointer::default(), table.get_ref(), problems);
        for text in document.file.overrides.clone() {
            let overridden = document.apply(&mut root, &text, problems);
            problems
                .extend(overridden.err().map(|why| Problem::new(format!("--set {text}: {why}"))));
        }
        Ok((document, root))
    }

    /// A value that is not TOML is text, so that it needs no quotes in a shell.
    fn apply(
        &mut self,
        root: &mut Value,
        text: &str,
        problems: &mut Vec<Problem>,
    ) -> Result<(), &'static str> {
        let (key, value) =
            text.split_once('=').ok_or("write KEY=VALUE, as in workload.arrival_scale=0.5")?;
        let probe: toml::Table =
            format!("{key} = 0").parse().map_err(|_| "the key is not one of TOML")?;
        let tables = std::iter::successors(Some(&probe), |table| table.values().next()?.as_table());
        let path = Vec::from_iter(tables.flat_map(toml::Table::keys));
        let is_toml =
            format!("value = {value}").parse::<toml::Table>().is_ok_and(|table| table.len() == 1);
        let line = if is_toml {
            text.to_owned()
        } else {
            format!("{key}={}", toml::Value::from(value.trim()))
        };
        let table = DeTable::parse(&line).map_err(|_| "it is not one key with its value")?;

        let at = path.iter().fold(Pointer::default(), |at, key| at.child(key));
        let mut own =
            Self { file: ConfigFile::new("--set".into(), line.clone()), spans: HashMap::new() };
        let mut values = own.table(&Pointer::default(), table.get_ref(), problems);
        let slot = path.iter().try_fold(root, |slot, key| match slot {
            Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            Value::Object(_) | Value::Null => Some(&mut slot[key]),
            _ => None,
        });
        let slot = slot.ok_or(
            "the config has a plain value, or a list without that position, on the way to that key",
        )?;
        *slot = values.pointer_mut(&at.0).map_or_default(Value::take);
        self.spans.retain(|known, _| *known != at && !known.0.starts_with(&format!("{}/", at.0)));
        for (pointer, spans) in own.spans {
            self.spans.entry(pointer).or_insert(Spans { line: Some(line.clone()), ..spans });
        }
        Ok(())
    }

    fn table(&mut self, at: &Pointer, table: &DeTable, problems: &mut Vec<Problem>) -> Value {
        let mut object = Map::new();
        for (key, value) in table {
            if let Some(value) = self.value(at.child(key.get_ref()), key.span(), value, problems) {
                object.insert(key.get_ref().to_string(), value);
            }
        }
        Value::Object(object)
    }

    fn value(
        &mut self,
        at: Pointer,
        key: Range<usize>,
        value: &Spanned<DeValue>,
        problems: &mut Vec<Problem>,
    ) -> Option<Value> {
        self.spans.insert(at.clone(), Spans { key, value: value.span(), line: None });
        let number = match value.get_ref() {
            DeValue::String(text) => return Some(text.to_string().into()),
            DeValue::Boolean(truth) => return Some((*truth).into()),
            DeValue::Datetime(time) => return Some(time.to_string().into()),
            DeValue::Table(table) => return Some(self.table(&at, table, problems)),
            DeValue::Array(items) => {
                let items = items.iter().enumerate();
                return Some(
                    items
                        .filter_map(|(index, item)| {
                            self.value(at.child(index), item.span(), item, problems)
                        })
                        .collect(),
                );
            }
            DeValue::Integer(integer) => i128::from_str_radix(integer.as_str(), integer.radix())
                .ok()
                .and_then(serde_json::Number::from_i128),
            DeValue::Float(float) => {
                float.as_str().parse().ok().and_then(serde_json::Number::from_f64)
            }
        };
        if number.is_none() {
            problems.push(self.at_value(
                &at,
                Problem::new(format!("`{at}` must be a finite number within 64 bits")),
            ));
        }
        number.map(Value::Number)
    }

    pub fn has(&self, at: &Pointer) -> bool {
        self.spans.contains_key(at)
    }

    /// Whether any key, at any depth, is within a few letters of this one.
    pub fn has_key_like(&self, wanted: &str) -> bool {
        let mut keys = self.spans.keys().filter_map(|at| at.0.rsplit('/').next());
        keys.any(|key| strsim::osa_distance(&key.to_lowercase(), wanted) <= wanted.len() / 3)
    }

    pub fn at_key(&self, at: &Pointer, problem: Problem) -> Problem {
        self.locate(at, problem, |spans| &spans.key)
    }

    pub fn at_value(&self, at: &Pointer, problem: Problem) -> Problem {
        self.locate(at, problem, |spans| &spans.value)
    }

    /// What is not in the file is blamed on the key of the nearest table that is.
    fn locate(&self, at: &Pointer, problem: Problem, part: fn(&Spans) -> &Range<usize>) -> Problem {
        match (self.spans.get(at), at.0.rsplit_once('/')) {
            (Some(spans @ Spans { line: Some(line), .. }), _) => {
                problem.at_span(Path::new("--set"), line, part(spans).clone())
            }
            (Some(spans), _) => {
                problem.at_span(&self.file.path, &self.file.text, part(spans).clone())
            }
            (None, Some((parent, _))) => self.at_key(&Pointer(parent.to_owned()), problem),
            (None, None) => problem.in_file(&self.file.path),
        }
    }
}
