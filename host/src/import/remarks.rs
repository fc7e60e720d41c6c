//! What an import left out, changed or assumed.

use std::path::Path;

use indexmap::IndexMap;

use crate::problem::Problem;
use crate::report::format::counted;

/// A noun in the singular, and the words after it, which must suit both one and many.
pub type Kind = (&'static str, &'static str);

#[derive(Default)]
pub struct Remarks {
    left_out: IndexMap<Kind, u64>,
    kept: IndexMap<Kind, u64>,
    notes: Vec<String>,
}

impl Remarks {
    pub fn leave_out(&mut self, number: u64, kind: Kind) {
        *self.left_out.entry(kind).or_default() += number;
    }

    /// Counts one that is in the tables, but not quite as the log has it.
    pub fn keep(&mut self, kind: Kind) {
        *self.kept.entry(kind).or_default() += 1;
    }

    pub fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let left_out = self.left_out.iter().map(|entry| format!("Left out: {}.", phrase(entry)));
        let kept = self.kept.iter().map(|entry| format!("Kept: {}.", phrase(entry)));
        left_out.chain(kept).chain(self.notes.iter().cloned())
    }

    /// The error for a log of which no job is left.
    pub fn no_job_in(&self, path: &Path) -> Problem {
        let problem = Problem::new("there is no job to replay").in_file(path);
        match self.sentences().collect::<Vec<_>>().join(" ") {
            reasons if reasons.is_empty() => problem,
            reasons => problem.help(reasons),
        }
    }
}

fn phrase(((noun, rest), number): (&Kind, &u64)) -> String {
    format!("{} {rest}", counted(*number, noun))
}
