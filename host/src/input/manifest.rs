//! `recording.json`, which says what Berth's own tables are, and what they lack.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::cluster::{CPU, GPU, Shape};
use crate::config::Mode;
use crate::problem::Problem;
use crate::text::read_text;

/// The recordings of 0.1.0 have no manifest, and count as format 1.
const FORMAT: u32 = 2;

/// A later release can add fields to it, and an earlier one ignores them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: u32,
    /// It shows one instant, so every request arrives at once.
    pub is_snapshot: bool,
    /// It reached its `record_limit`.
    pub is_cut: bool,
    /// The kinds of object that Berth was not allowed to read.
    pub unread: Vec<String>,
    /// The policies whose `config` was not recorded.
    pub configs_left_out: Vec<String>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            format: FORMAT,
            is_snapshot: false,
            is_cut: false,
            unread: Vec::new(),
            configs_left_out: Vec::new(),
        }
    }
}

impl Manifest {
    pub const FILE_NAME: &str = "recording.json";

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let unreadable = |error: serde_json::Error| {
            Problem::new(format!("it is not a recording's manifest: {error}"))
                .at_line(path, error.line().max(1))
        };
        let value: serde_json::Value =
            serde_json::from_str(&read_text(path, 1)?).map_err(unreadable)?;
        match value["format"].as_u64() {
            Some(format) if format > FORMAT.into() => {
                let message = format!(
                    "the recording has format {format}, and this Berth reads up to {FORMAT}"
                );
                Err(Problem::new(message).in_file(path).help("upgrade Berth"))
            }
            _ => serde_json::from_value(value).map_err(unreadable),
        }
    }

    pub fn text(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data") + "\n"
    }
}

/// What a replay's result does not stand for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// By reason: the requests that stay where they really ran, or unplaced if they never did.
    pub not_modelled: IndexMap<String, Unmodelled>,
    /// How many requests were preempted or evicted, and so are shorter than their work.
    pub cut_short: u64,
    pub is_cut: bool,
    pub unread: Vec<String>,
    /// Whether the requests say where they really ran.
    pub has_history: bool,
    pub is_snapshot: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unmodelled {
    pub requests: u64,
    pub cores: f64,
    pub gpus: f64,
}

impl Coverage {
    /// Whether time passes in a replay of this mode. In a snapshot it does not, whatever the mode.
    pub fn is_timed(&self, mode: Mode) -> bool {
        mode == Mode::Timed && !self.is_snapshot
    }

    pub fn add_unmodelled(&mut self, reason: &str, shape: &Shape) {
        let sum = self.not_modelled.entry(reason.to_owned()).or_default();
        sum.requests += 1;
        sum.cores += shape.demand.of(CPU) as f64 / 1000.0;
        sum.gpus += shape.demand.of(GPU) as f64 / 1000.0;
    }
}
