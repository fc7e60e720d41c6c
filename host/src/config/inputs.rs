//! `[cluster]` and `[workload]`: what a replay reads, and how it plays it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Pointer;
use super::section::Section;
use crate::problem::Problem;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableFile {
    #[serde(with = "crate::os_path")]
    pub path: PathBuf,
    /// Where the config names it.
    pub at: Pointer,
    pub columns: Vec<ColumnMapping>,
}

/// One entry of `columns`: which of the user's headers holds one of our columns, in which unit.
#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnMapping {
    pub column: String,
    pub header: Option<String>,
    pub unit: Option<String>,
    pub at: Pointer,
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
}

pub(super) fn workload(mut section: Section) -> Workload {
    let is_stated = section.has("mode");
    let mode = section.choice("mode", &[("timed", Mode::Timed), ("fill", Mode::Fill)]);
    for (key, needed, name) in
        [("fill_to", Mode::Fill, "fill"), ("arrival_scale", Mode::Timed, "timed")]
    {
        let known_mode = if is_stated { mode } else { Some(Mode::Timed) };
        if section.has(key) && known_mode.is_some_and(|mode| mode != needed) {
            section.refuse(key, Problem::new(format!("applies only with mode = \"{name}\"")));
        }
    }
    Workload {
        requests: table_file(&mut section, "requests", "columns"),
        changes: table_file(&mut section, "changes", "change_columns"),
        mode: mode.unwrap_or(Mode::Timed),
        shuffle: section.get("shuffle").unwrap_or(false),
        fill_to: section
            .number("fill_to", "above 0 and at most 100", |ratio| ratio > 0.0 && ratio <= 100.0),
        arrival_scale: section.number("arrival_scale", "above 0 and at most 1000", |scale| {
            scale > 0.0 && scale <= 1000.0
        }),
    }
}

/// The node file and the event file.
pub(super) fn cluster(mut section: Section, mode: Mode) -> (Option<TableFile>, Option<TableFile>) {
    if section.has("events") && mode == Mode::Fill {
        section.refuse("events", Problem::new("node events apply only with mode = \"timed\""));
    }
    (
        table_file(&mut section, "nodes", "columns"),
        table_file(&mut section, "events", "event_columns"),
    )
}

fn table_file(section: &mut Section, key: &str, columns_key: &str) -> Option<TableFile> {
    let mut mappings = section.section(columns_key);
    let columns = mappings.keys().into_iter().map(|column| {
        let at = mappings.at.child(&column);
        if mappings.has_table(&column) {
            let mut mapping = mappings.section(&column);
            ColumnMapping { header: mapping.get("from"), unit: mapping.get("unit"), column, at }
        } else {
            ColumnMapping { header: mappings.get(&column), unit: None, column, at }
        }
    });
    let columns = columns.collect();
    Some(TableFile { path: section.path(key)?, at: section.at.child(key), columns })
}
