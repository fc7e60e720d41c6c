//! The columns of `sacct`'s output.

use std::path::Path;

use super::SACCT;
use super::job_id::JobId;
use super::values::{self, RequestedMemory, Tres};
use crate::problem::Problem;

/// So many lines of a title can stand above the header.
const MAX_TITLE_LINES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Id,
    RawId,
    Cluster,
    User,
    Uid,
    Account,
    Partition,
    State,
    Submit,
    Eligible,
    Start,
    End,
    Elapsed,
    Timelimit,
    Nodes,
    ReqNodes,
    Cpus,
    ReqCpus,
    ReqMem,
    ReqTres,
    AllocTres,
    NodeList,
    /// Text that `sacct` does not escape, so it can hold bars and line breaks.
    FreeText,
    /// The empty cell after the bar with which `sacct -p` ends a line.
    Trailing,
    Unused,
}

impl Column {
    fn named(header: &str) -> Self {
        match &*header.trim().to_ascii_lowercase() {
            "jobid" => Self::Id,
            "jobidraw" => Self::RawId,
            "cluster" => Self::Cluster,
            "user" => Self::User,
            "uid" => Self::Uid,
            "account" => Self::Account,
            "partition" => Self::Partition,
            "state" => Self::State,
            "submit" => Self::Submit,
            "eligible" => Self::Eligible,
            "start" => Self::Start,
            "end" => Self::End,
            "elapsed" | "elapsedraw" => Self::Elapsed,
            "timelimit" | "timelimitraw" => Self::Timelimit,
            "nnodes" | "allocnodes" => Self::Nodes,
            "reqnodes" => Self::ReqNodes,
            "ncpus" | "alloccpus" => Self::Cpus,
            "reqcpus" => Self::ReqCpus,
            "reqmem" => Self::ReqMem,
            "reqtres" => Self::ReqTres,
            "alloctres" => Self::AllocTres,
            "nodelist" => Self::NodeList,
            "jobname" | "constraints" | "comment" | "admincomment" | "systemcomment"
            | "submitline" | "workdir" | "extra" | "container" | "licenses" | "wckey" | "stdin"
            | "stdout" | "stderr" => Self::FreeText,
            "" => Self::Trailing,
            _ => Self::Unused,
        }
    }

    pub fn is_id(self) -> bool {
        matches!(self, Self::Id | Self::RawId)
    }

    pub fn can_hold_time(self) -> bool {
        matches!(self, Self::Submit | Self::Eligible | Self::Start | Self::End | Self::Unused)
    }

    /// Whether `sacct` could have printed the cell in this column.
    pub fn admits(self, cell: &str) -> bool {
        if cell.contains('\n') {
            return self == Self::FreeText;
        }
        let cell = cell.trim();
        match self {
            Self::Id | Self::RawId => JobId::parse(cell).is_ok(),
            Self::Submit => matches!(values::time(cell), Ok(Some(_))),
            Self::Eligible | Self::Start | Self::End => values::time(cell).is_ok(),
            Self::Elapsed | Self::Timelimit => values::duration(cell, 1).is_ok(),
            Self::Nodes | Self::ReqNodes | Self::Cpus | Self::ReqCpus | Self::Uid => {
                cell.chars().next().is_none_or(|first| first.is_ascii_digit())
            }
            Self::ReqMem => RequestedMemory::parse(cell).is_ok(),
            Self::ReqTres | Self::AllocTres => Tres::parse(cell).is_ok(),
            Self::Trailing => cell.is_empty(),
            _ => true,
        }
    }
}

pub struct Header<'a> {
    /// Counted from 0.
    pub line: usize,
    pub text: &'a str,
    pub columns: Vec<Column>,
}

/// An export that has been through a spreadsheet, or had another `--delimiter`, as `sacct -P` prints it.
/// Each row stays on its line.
pub fn with_bars(text: String) -> String {
    let rejoined = |separator: u8, text: &str| {
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(separator).has_headers(false).flexible(true);
        let (mut out, mut line) = (String::new(), 1);
        for row in reader.from_reader(text.as_bytes()).into_records().flatten() {
            let ends = text[row.position().map_or(0, |at| at.byte() as usize)..].chars();
            let skipped =
                ends.take_while(|c| matches!(c, '\r' | '\n')).filter(|c| *c == '\n').count();
            let start = row.position().map_or(line, |at| at.line()) + skipped as u64;
            out.extend((line..start).map(|_| '\n'));
            out += &Vec::from_iter(&row).join("|").replace(['\r', '\n'], " ");
            line = start;
        }
        out + "\n"
    };
    let is_header = |line: &str| {
        let header = Header::of(0, line);
        header.columns.len() > 1 && header.has_any(&[Column::Id, Column::RawId])
    };
    let mut lines = text.lines().filter(|line| !line.trim().is_empty()).take(MAX_TITLE_LINES + 1);
    // The bar is tried first, since any other would half read a header of quoted cells between bars.
    let separator = lines.find_map(|line| match is_header(line) && !line.contains('"') {
        true => Some(None),
        false => b"|,;\t".iter().find(|it| is_header(rejoined(**it, line).trim_end())).map(Some),
    });
    match separator.flatten() {
        Some(separator) => rejoined(*separator, &text),
        None => text,
    }
}

impl<'a> Header<'a> {
    pub fn find(path: &Path, text: &'a str) -> Result<Self, Problem> {
        let help = format!("export with `{SACCT}`");
        let mut lines = text.lines().enumerate().filter(|(_, text)| !text.trim().is_empty());
        let found = lines.by_ref().take(MAX_TITLE_LINES + 1).find_map(|(line, text)| {
            let header = Self::of(line, text);
            header.has_any(&[Column::Id, Column::RawId]).then_some(header)
        });
        let Some(header) = found else {
            let message = "there is no header with `JobID` among names that are joined by `|`";
            return Err(Problem::new(message).in_file(path).help(help));
        };
        match &header.missing()[..] {
            [] => Ok(header),
            missing => Err(Problem::new(format!("the header lacks {}", missing.join("; ")))
                .at_line(path, header.line + 1)
                .help(help)),
        }
    }

    pub fn of(line: usize, text: &'a str) -> Self {
        Self { line, text, columns: text.split('|').map(Column::named).collect() }
    }

    fn missing(&self) -> Vec<&'static str> {
        use Column::*;
        let has_run_time = self.has(Elapsed) || (self.has(Start) && self.has(End));
        let needs = [
            (self.has(Submit), "`Submit`"),
            (has_run_time, "`Elapsed`, or `Start` and `End`"),
            (
                self.has_any(&[AllocTres, ReqTres, Cpus, ReqCpus]),
                "`AllocTRES`, `ReqTRES`, `AllocCPUS` or `ReqCPUS`",
            ),
        ];
        needs.into_iter().filter(|(is_met, _)| !is_met).map(|(_, names)| names).collect()
    }

    pub fn position(&self, column: Column) -> Option<usize> {
        self.columns.iter().position(|known| *known == column)
    }

    pub fn has(&self, column: Column) -> bool {
        self.columns.contains(&column)
    }

    pub fn has_any(&self, columns: &[Column]) -> bool {
        columns.iter().any(|column| self.has(*column))
    }

    /// The column's name as the file has it.
    pub fn name(&self, position: usize) -> &'a str {
        self.text.split('|').nth(position).unwrap_or_default().trim()
    }
}
