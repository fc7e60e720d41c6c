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
}

impl ConfigFile {
    pub fn new(path: PathBuf, text: String) -> Self {
        let directory = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
        let absolute_directory = std::path::absolute(&directory).unwrap_or(directory);
        Self { path, absolute_directory, text }
    }

    /// A directory stands for the `berth.toml` in it.
    pub fn locate(path: &Path) -> PathBuf {
        if path.is_dir() { path.join("berth.toml") } else { path.to_owned() }
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let path = &Self::locate(path);
        match read_text(path, MAX_CONFIG_MIB) {
            Ok(text) => Ok(Self::new(path.to_owned(), text)),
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
        let root = document.table(&Pointer::default(), table.get_ref(), problems);
        Ok((document, root))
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
        self.spans.insert(at.clone(), Spans { key, value: value.span() });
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

    pub fn at_key(&self, at: &Pointer, problem: Problem) -> Problem {
        self.locate(at, problem, |spans| &spans.key)
    }

    pub fn at_value(&self, at: &Pointer, problem: Problem) -> Problem {
        self.locate(at, problem, |spans| &spans.value)
    }

    /// What is not in the file is blamed on the key of the nearest table that is.
    fn locate(&self, at: &Pointer, problem: Problem, part: fn(&Spans) -> &Range<usize>) -> Problem {
        match (self.spans.get(at), at.0.rsplit_once('/')) {
            (Some(spans), _) => {
                problem.at_span(&self.file.path, &self.file.text, part(spans).clone())
            }
            (None, Some((parent, _))) => self.at_key(&Pointer(parent.to_owned()), problem),
            (None, None) => problem.in_file(&self.file.path),
        }
    }
}
