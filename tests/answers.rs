//! The operator's questions: which policy, how many nodes, how much money, and who gets what.

mod figures;
mod sizing;
mod tables;
mod verdict;
mod what_if;

use crate::support::Sandbox;

const PACK: &str = "policies.pack.plugin = 'best-fit'";

/// Rows are joined by `; `.
fn sandbox(nodes: &str, requests: &str, config: &str) -> Sandbox {
    Sandbox::with(&nodes.replace("; ", "\n"), &requests.replace("; ", "\n"), config)
}

/// A table with a row for each number below `count`.
fn rows(header: &str, count: usize, row: impl FnMut(usize) -> String) -> String {
    Vec::from_iter([header.to_owned()].into_iter().chain((0..count).map(row))).join("\n")
}

/// Output without the line breaks that make it fit a terminal.
fn flowing(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
