//! Reads one table of the config key by key, so that one mistake hides no other.

use std::cell::RefCell;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Document, Pointer, resolve_path};
use crate::cluster::Time;
use crate::problem::{Problem, suggest};
use crate::units::{self, DecimalMark};

/// When it is dropped, every key that nobody asked for is reported.
pub struct Section<'a> {
    document: &'a Document,
    problems: &'a RefCell<Vec<Problem>>,
    pub at: Pointer,
    entries: Map<String, Value>,
    asked: Vec<String>,
}

impl<'a> Section<'a> {
    pub fn new(
        document: &'a Document,
        problems: &'a RefCell<Vec<Problem>>,
        at: Pointer,
        table: Value,
    ) -> Self {
        let mut section = Self { document, problems, at, entries: Map::new(), asked: Vec::new() };
        match table {
            Value::Object(entries) => section.entries = entries,
            _ => {
                section.report(document.at_value(
                    &section.at,
                    Problem::new(format!("`{}` must be a table", section.at)),
                ))
            }
        }
        section
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Whether the file has the key, even if it has been taken since.
    pub fn states(&self, key: &str) -> bool {
        self.document.has(&self.at.child(key))
    }

    pub fn has_table(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(Value::is_object)
    }

    pub fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// Reports a problem with the table as a whole.
    pub fn refuse_table(&self, problem: Problem) {
        self.report(self.document.at_key(&self.at, problem));
    }

    /// Leaves the table unread, without reporting its keys.
    pub fn skip(mut self) {
        self.entries.clear();
    }

    fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    /// Reports a problem with the value of `key`.
    pub fn refuse(&self, key: &str, problem: Problem) {
        let at = self.at.child(key);
        self.report(self.document.at_value(&at, problem.within(format_args!("`{at}`"))));
    }

    /// Reports a problem with one entry of the list or table at `key`.
    pub fn refuse_entry(&self, key: &str, entry: impl std::fmt::Display, problem: Problem) {
        let at = self.at.child(key);
        self.report(
            self.document.at_value(&at.child(entry), problem.within(format_args!("`{at}`"))),
        );
    }

    /// Takes a value and checks it. A bad one is reported, and reads as absent.
    pub fn checked<T: DeserializeOwned, U>(
        &mut self,
        key: &str,
        check: impl FnOnce(T) -> Result<U, Problem>,
    ) -> Option<U> {
        self.asked.push(key.to_owned());
        let value = serde_json::from_value(self.entries.shift_remove(key)?);
        let value = value.map_err(|error| Problem::new(in_plain_words(&error.to_string())));
        value.and_then(check).map_err(|problem| self.refuse(key, problem)).ok()
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.checked(key, Ok)
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        if !self.has(key) {
            self.refuse_table(Problem::new(format!("`{}` has no `{key}`", self.at)));
        }
        self.get(key)
    }

    pub fn number(&mut self, key: &str, rule: &str, holds: impl Fn(f64) -> bool) -> Option<f64> {
        self.checked(key, |number| match holds(number) {
            true => Ok(number),
            false => Err(Problem::new(format!("must be {rule}"))),
        })
    }

    /// One of some words.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.checked(key, |word: String| {
            let chosen = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value);
            let help = || suggest(&word, choices.iter().map(|(name, _)| name));
            chosen.ok_or_else(|| Problem::new(format!("unknown value `{word}`")).help(help()))
        })
    }

    /// Seconds, or text such as `"90m"`.
    pub fn duration(&mut self, key: &str) -> Option<Time> {
        self.checked(key, |value: Value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            units::duration(&text, None, DecimalMark::Point)
                .map_err(|why| Problem::new(format!("`{text}` {why}")))
        })
    }

    /// A duration above 0.
    pub fn timeout(&mut self, key: &str) -> Option<Time> {
        let timeout = self.duration(key)?;
        if timeout == 0 {
            self.refuse(key, Problem::new("must be more than 0"));
        }
        (timeout > 0).then_some(timeout)
    }

    /// A path, which starts at the config's directory.
    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        self.get(key).map(|path: PathBuf| resolve_path(self.document.file.directory(), &path))
    }

    /// A table, which reads as empty if it is absent.
    pub fn section(&mut self, key: &str) -> Self {
        let table = self.get(key).unwrap_or(Value::Object(Map::new()));
        Self::new(self.document, self.problems, self.at.child(key), table)
    }

    /// One table or a list of them, where a plain value stands for a table that has it as `main_key`.
    pub fn one_or_more(&mut self, key: &str, main_key: &str) -> Vec<Self> {
        let (value, at) = (self.get(key), self.at.child(key));
        let entries = match value {
            None => Vec::new(),
            Some(Value::Array(items)) => {
                items.into_iter().enumerate().map(|(index, item)| (at.child(index), item)).collect()
            }
            Some(one) => vec![(at, one)],
        };
        let table = |value: Value| {
            if value.is_object() { value } else { serde_json::json!({ main_key: value }) }
        };
        entries
            .into_iter()
            .map(|(at, value)| Self::new(self.document, self.problems, at, table(value)))
            .collect()
    }

    /// An array of tables.
    pub fn sections(&mut self, key: &str) -> Vec<Self> {
        let tables = self.checked(key, |value| match value {
            Value::Array(tables) => Ok(tables),
            _ => Err(Problem::new("must be a list of tables").help(format!("write [[{key}]]"))),
        });
        let numbered = tables.unwrap_or_default().into_iter().enumerate();
        numbered
            .map(|(index, table)| {
                Self::new(self.document, self.problems, self.at.child(key).child(index), table)
            })
            .collect()
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        for key in self.entries.keys() {
            let mut problem = unknown_key(self.document, &self.at, key, &self.asked);
            if let Some(help) =
                problem.help.as_mut().filter(|_| self.asked.iter().any(|key| key == "config"))
            {
                help.push_str("; the plugin's own keys go under `config`");
            }
            self.report(problem);
        }
    }
}

/// The problem of a key that neither the host nor a plugin knows.
pub fn unknown_key(document: &Document, table: &Pointer, key: &str, valid: &[String]) -> Problem {
    let at = table.child(key);
    let help =
        if valid.is_empty() { format!("`{table}` takes no keys") } else { suggest(key, valid) };
    document.at_key(&at, Problem::new(format!("unknown key `{at}`")).help(help))
}

/// serde names Rust's types, which mean nothing in TOML.
fn in_plain_words(message: &str) -> String {
    [
        ("u64", "a whole number that is not negative"),
        ("usize", "a whole number that is not negative"),
        ("f64", "a number"),
        ("a map", "a table"),
        ("a sequence", "a list"),
    ]
    .iter()
    .fold(message.to_owned(), |message, (rust, plain)| {
        message.replace(&format!("expected {rust}"), &format!("expected {plain}"))
    })
}
