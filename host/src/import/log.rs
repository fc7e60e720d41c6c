//! The text of a log, and the problems that are found in it.

use std::path::Path;

use crate::failure::{Failure, Result};
use crate::problem::Problem;
use crate::text::read_decoded;

const MAX_LOG_MIB: u64 = 1024;
/// Reading stops after this many problems, since later ones are likely to repeat them.
const MAX_PROBLEMS: usize = 20;

/// Reads a whole log, with every line end as LF. Job names and comments are in whatever encoding
/// their authors used, so a byte that is not UTF-8 is replaced, and is no error.
pub fn read(path: &Path) -> Result<String, Problem> {
    let bytes = read_decoded(path, MAX_LOG_MIB)?;
    if bytes.contains(&0) {
        let help = "if it is gzipped, end its name in .gz; otherwise save it as UTF-8";
        return Err(Problem::new("the file is not text").in_file(path).help(help));
    }
    let text = String::from_utf8_lossy_owned(bytes);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// A value as a message shows it.
pub fn quoted(value: &str) -> String {
    format!("`{}`", &value[..value.floor_char_boundary(60)])
}

pub struct Problems<'a> {
    path: &'a Path,
    found: Vec<Problem>,
}

impl<'a> Problems<'a> {
    pub fn in_file(path: &'a Path) -> Self {
        Self { path, found: Vec::new() }
    }

    /// Fails once there are too many to go on.
    pub fn add(&mut self, line: usize, problem: Problem) -> Result {
        self.found.push(problem.at_line(self.path, line));
        if self.found.len() < MAX_PROBLEMS {
            return Ok(());
        }
        let last = Problem::new("too many problems; the rest of the file was not read");
        self.found.push(last.at_line(self.path, line));
        Err(std::mem::take(&mut self.found).into())
    }

    pub fn finish(self) -> Result {
        Failure::unless_empty(self.found)
    }
}
