//! `[cluster]` and `[workload]`: what a replay reads, and how it plays it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Pointer;
use super::section::Section;
use crate::cluster::Time;
use crate::problem::Problem;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableFile {
    #[serde(with = "crate::os_path")]
    pub path: PathBuf,
    /// Where the config names it.
    pub at: Pointer,
    pub columns: Vec<ColumnMapping>,
    pub columns_at: Pointer,
}

/// One entry of `columns`: which of the user's headers holds one of our columns, in which unit.
#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnMapping {
    pub column: String,
    pub source: Source,
    pub unit: Option<String>,
    pub at: Pointer,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The file calls it as Berth does.
    Own,
    Header(String),
    /// From 0.
    Position(usize),
    /// A column of that name is something else.
    Nowhere,
}

fn source(value: Value) -> Result<Source, Problem> {
    match value {
        Value::String(header) => Ok(Source::Header(header)),
        Value::Bool(false) => Ok(Source::Nowhere),
        _ if let Some(position @ 1..=1000) = value.as_u64() => {
            Ok(Source::Position(position as usize - 1))
        }
        _ => {
            Err(Problem::new("must be a header, a position from 1, or false to ignore the column"))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Timed,
    Fill,
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    pub requests: Option<TableFile>,
    pub changes: Option<TableFile>,
    pub mode: Mode,
    pub shuffle: bool,
    pub fill_to: Option<f64>,
    pub arrival_scale: Option<f64>,
    /// The most by which a later seed moves an arrival.
    pub jitter: Option<Time>,
}

pub(super) fn workload(mut section: Section) -> Workload {
    let is_stated = section.has("mode");
    let mode = section.choice("mode", &[("timed", Mode::Timed), ("fill", Mode::Fill)]);
    for (key, needed, name) in [
        ("fill_to", Mode::Fill, "fill"),
        ("arrival_scale", Mode::Timed, "timed"),
        ("jitter", Mode::Timed, "timed"),
    ] {
        let known_mode = if is_stated { mode } else { Some(Mode::Timed) };
        if section.has(key) && known_mode.is_some_and(|mode| mode != needed) {
            section.refuse(key, Problem::new(format!("applies only with mode = \"{name}\"")));
        }
    }
    Workload {
        requests: table_file(&mut section, "requests", "columns"),
        changes: table_file(&mut section, "changes", "change_columns"),
        mode: mode.unwrap_or(Mode::Timed),
        jitter: section.duration("jitter"),
        shuffle: section.get("shuffle").unwrap_or(false),
        fill_to: section
            .number("fill_to", "above 0 and at most 100", |ratio| ratio > 0.0 && ratio <= 100.0),
        arrival_scale: section.number("arrival_scale", "above 0 and at most 1000", |scale| {
            scale > 0.0 && scale <= 1000.0
        }),
    }
}

/// The node file and the event file.
pub(super) fn cluster(section: &mut Section, mode: Mode) -> (Option<TableFile>, Option<TableFile>) {
    if section.has("events") && mode == Mode::Fill {
        section.refuse("events", Problem::new("node events apply only with mode = \"timed\""));
    }
    (table_file(section, "nodes", "columns"), table_file(section, "events", "event_columns"))
}

fn table_file(section: &mut Section, key: &str, columns_key: &str) -> Option<TableFile> {
    let mut mappings = section.section(columns_key);
    let columns = mappings.keys().into_iter().map(|column| {
        let at = mappings.at.child(&column);
        if mappings.has_table(&column) {
            let mut mapping = mappings.section(&column);
            ColumnMapping {
                source: mapping.checked("from", source).unwrap_or(Source::Own),
                unit: mapping.get("unit"),
                column,
                at,
            }
        } else {
            ColumnMapping {
                source: mappings.checked(&column, source).unwrap_or(Source::Own),
                unit: None,
                column,
                at,
            }
        }
    });
    let columns = columns.collect();
    Some(TableFile {
        path: section.path(key)?,
        at: section.at.child(key),
        columns,
        columns_at: mappings.at.clone(),
    })
}
