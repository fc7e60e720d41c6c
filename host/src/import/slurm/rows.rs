//! Splits `sacct`'s output into rows, although its free text can hold bars and line breaks.
//!
//! The columns before the first free text are counted from the left, and those after the last from
//! the right. Those in between are read only if their values fit in just one place.

use std::ops::Range;

use super::header::{Column, Header};
use super::values;

/// A row is not followed over more lines or further bars, so that time stays linear.
const MAX_LINES: usize = 1000;
const MAX_STRAY_BARS: usize = 1000;

#[derive(Debug, PartialEq)]
pub enum Row<'a> {
    /// One for each column. Those that Berth does not use can be empty.
    Cells(Vec<&'a str>),
    /// It has a cell for each column, but either one has a bad value or the line is part of a row.
    Suspect(Vec<&'a str>),
    /// Its free text leaves open which cell is which.
    Ambiguous,
    /// It has so many cells, and the header has no free text that could explain that.
    WrongWidth(usize),
    /// Exports with different columns have been joined.
    OtherHeader,
}

/// Gives each row with the number of its first line.
pub struct Rows<'h, 'a> {
    header: &'h Header<'a>,
    /// The runs of columns before, between and after those of free text. Some can be empty.
    segments: Vec<Range<usize>>,
    text: &'a str,
    lines: Vec<Range<usize>>,
    next: usize,
}

impl<'h, 'a> Rows<'h, 'a> {
    pub fn under(header: &'h Header<'a>, text: &'a str) -> Self {
        let segments = header.columns.split(|column| *column == Column::FreeText).map(<[_]>::len);
        let (segments, lines) = (spans(segments), spans(text.split('\n').map(str::len)));
        Self { header, segments, text, lines, next: header.line + 1 }
    }

    fn line(&self, index: usize) -> &'a str {
        &self.text[self.lines[index].clone()]
    }

    fn cells(&self, first_line: usize, last_line: usize) -> Vec<&'a str> {
        self.text[self.lines[first_line].start..self.lines[last_line].end].split('|').collect()
    }

    /// Whether a segment's columns admit the cells that stand `shift` places to their right.
    fn admits(&self, segment: &Range<usize>, cells: &[&str], shift: usize) -> bool {
        let admits = |at: usize| self.header.columns[at].admits(cells[at + shift]);
        segment.clone().all(admits)
    }

    /// `None` if the cells cannot be one row.
    fn align(&self, cells: &[&'a str]) -> Option<Row<'a>> {
        let stray = cells.len().checked_sub(self.header.columns.len())?;
        let last = self.segments.len() - 1;
        // The shifts of a row never fall from left to right, so every reading lies between the one
        // with the least shifts and the one with the most.
        let candidates = |index: usize, bounds: Range<usize>| {
            let is_anchored =
                move |shift| (index > 0 || shift == 0) && (index < last || shift == stray);
            bounds.filter(move |shift| {
                is_anchored(*shift) && self.admits(&self.segments[index], cells, *shift)
            })
        };
        let (mut least, mut most) = (vec![0; last + 1], vec![stray; last + 1]);
        for index in 0..=last {
            least[index] = candidates(index, least[index.saturating_sub(1)]..stray + 1).next()?;
        }
        for index in (0..=last).rev() {
            most[index] = candidates(index, 0..most[last.min(index + 1)] + 1).next_back()?;
        }
        let mut aligned = vec![""; self.header.columns.len()];
        let (mut is_text, mut is_certain) = (vec![true; cells.len()], true);
        for (index, segment) in self.segments.iter().enumerate() {
            for at in segment.clone() {
                is_text[at + least[index]] = false;
                if self.header.columns[at] != Column::Unused {
                    aligned[at] = cells[at + least[index]];
                    is_certain &= least[index] == most[index];
                }
            }
        }
        // Every row has a time, so free text that has spread over one may have swallowed a row.
        let has_swallowed = cells
            .iter()
            .zip(is_text)
            .any(|(cell, is_text)| is_text && (stray > 0 || cell.contains('\n')) && is_time(cell));
        (!has_swallowed).then_some(if is_certain { Row::Cells(aligned) } else { Row::Ambiguous })
    }

    /// Reads the row that starts on a line, over as many lines as it has, and moves past it.
    fn read_from(&mut self, first: usize, cells: &[&'a str]) -> Option<Row<'a>> {
        let (columns, head) = (&self.header.columns, &self.segments[0]);
        if !self.can_start_row(cells) {
            return None;
        }
        let times_in = |cells: &[&str]| cells.iter().filter(|cell| is_time(cell)).count();
        let most_times = columns.iter().filter(|column| column.can_hold_time()).count();
        let (mut count, mut times) = (cells.len(), times_in(cells));
        let mut found = self.align(cells).map(|row| (first, row));
        for last in first + 1..self.lines.len().min(first + MAX_LINES) {
            let own = self.cells(last, last);
            (count, times) = (count + own.len() - 1, times + times_in(&own));
            let is_too_long = count > columns.len() + MAX_STRAY_BARS || times > most_times;
            if is_too_long || (found.is_some() && self.align(&own).is_some()) {
                break;
            }
            if own.len() == 1 || count < columns.len() {
                continue;
            }
            let Some(row) = self.align(&self.cells(first, last)) else { continue };
            let row = match self.starts_later(first, last, &row) {
                // The later line has an id of its own, so it is no part of this row.
                true if columns[head.clone()].iter().any(|column| column.is_id()) => break,
                true => Row::Ambiguous,
                false => row,
            };
            found = Some(match found {
                None => (last, row),
                // Bars in its text made the row look whole too early.
                Some((end, _)) if !self.can_be_of_another_row(end + 1..last + 1) => (last, row),
                Some((end, known)) => (end, if known == row { known } else { Row::Ambiguous }),
            });
        }
        let (last, row) = found?;
        self.next = last + 1;
        Some(row)
    }

    fn can_start_row(&self, cells: &[&str]) -> bool {
        cells.len() > self.segments[0].end && self.admits(&self.segments[0], cells, 0)
    }

    fn can_be_of_another_row(&self, mut lines: Range<usize>) -> bool {
        self.has_text_at_an_end() || lines.any(|line| self.can_start_row(&self.cells(line, line)))
    }

    /// Whether these lines give another row if some at the start are dropped.
    fn starts_later(&self, first: usize, last: usize, row: &Row) -> bool {
        let starts = (first + 1..=last).filter(|line| self.line(*line).contains('|'));
        starts.filter_map(|line| self.align(&self.cells(line, last))).any(|other| other != *row)
    }

    fn has_text_at_an_end(&self) -> bool {
        [self.header.columns.first(), self.header.columns.last()].contains(&Some(&Column::FreeText))
    }

    /// Whether a line can belong to free text in the first or the last column of a row beside it.
    fn is_loose_text(&self, cells: &[&str]) -> bool {
        let mut named = self.header.columns.iter().zip(cells);
        let has_job_id = named.any(|(column, cell)| column.is_id() && column.admits(cell));
        let is_like_a_row = has_job_id || cells.iter().any(|cell| is_time(cell));
        self.has_text_at_an_end() && (cells.len() == 1 || !is_like_a_row)
    }

    /// `None` if no row starts on the line.
    fn read(&mut self, index: usize) -> Option<Row<'a>> {
        let (line, cells) = (self.line(index), self.cells(index, index));
        let has_width = cells.len() == self.header.columns.len();
        if cells.iter().all(|cell| cell.trim().is_empty()) {
            // A spreadsheet's empty row has every bar. Other bars can be the start of a row.
            let is_empty_row = has_width || cells.len() == 1 || self.segments.len() == 1;
            return if is_empty_row { None } else { self.read_from(index, &cells) };
        }
        let names = |name: &str| cells.iter().any(|cell| cell.trim().eq_ignore_ascii_case(name));
        if names("Submit") && (names("JobID") || names("JobIDRaw")) {
            let is_same = line.trim().eq_ignore_ascii_case(self.header.text.trim());
            return (!is_same).then_some(Row::OtherHeader);
        }
        if self.segments.len() == 1 {
            return Some(if has_width { Row::Cells(cells) } else { Row::WrongWidth(cells.len()) });
        }
        if let Some(row) = self.read_from(index, &cells) {
            return Some(row);
        }
        let is_text = self.is_loose_text(&cells);
        (!is_text).then_some(if has_width { Row::Suspect(cells) } else { Row::Ambiguous })
    }
}

impl<'a> Iterator for Rows<'_, 'a> {
    type Item = (usize, Row<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.next < self.lines.len() {
            let index = self.next;
            self.next += 1;
            if let Some(row) = self.read(index) {
                return Some((index + 1, row));
            }
        }
        None
    }
}

/// Where parts of these lengths are, if one separator follows each.
fn spans(lengths: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let spans = lengths.scan(0, |next, length| {
        let start = std::mem::replace(next, *next + length + 1);
        Some(start..start + length)
    });
    spans.collect()
}

fn is_time(cell: &str) -> bool {
    cell.lines().any(|part| matches!(values::time(part.trim()), Ok(Some(_))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "2024-01-31T13:00:00";

    /// Each row as its line and its cells that are not free text. `@` stands for a time.
    fn split(header: &str, body: &str) -> Vec<String> {
        let text = format!("{header}\n{}", body.replace('@', TIME));
        let header = Header::of(0, header);
        let shown = |(line, row)| match row {
            Row::Cells(cells) => {
                let cells = cells.into_iter().zip(&header.columns);
                let fixed = cells.filter(|(_, column)| **column != Column::FreeText);
                let fixed: Vec<_> = fixed.map(|(cell, _)| cell).collect();
                format!("{line}: {}", fixed.join(" ").replace(TIME, "@").trim())
            }
            Row::Suspect(_) => format!("{line}: Suspect"),
            other => format!("{line}: {other:?}"),
        };
        Rows::under(&header, &text).map(shown).collect()
    }

    #[test]
    fn rows() {
        let (plain, middle) = ("JobID|User|Submit", "JobID|JobName|User|Submit");
        let (first, last) = ("JobName|JobID|User|Submit", "JobID|User|Submit|SubmitLine");
        let (close, apart) =
            ("JobID|JobName|User|Comment|Submit", "JobID|JobName|Submit|Comment|User");
        for (header, body, expected) in [
            (plain, "7|al|@\n\n||\njobid|user|submit\n8|bo|@", &["2: 7 al @", "6: 8 bo @"][..]),
            (plain, "7|al\n8|b|o|@", &["2: WrongWidth(2)", "3: WrongWidth(4)"]),
            (plain, "JobID|Submit|User", &["2: OtherHeader"]),
            ("JobID|Submit|Comment|", "7|@|a|b\nc|\n8|@||", &["2: 7 @", "4: 8 @"]),
            (middle, "7|a|b|c|al|@", &["2: 7 al @"]),
            (middle, "7|a|b|c|d\n\n9|al|@\n8|x|bo|@", &["2: 7 al @", "5: 8 bo @"]),
            (middle, "7|x|al|soon", &["2: Suspect"]),
            (first, "a\nb|c|7|al|@", &["2: 7 al @"]),
            (last, "7|al|@|sbatch --wrap a\nb | c\n8|bo|@|x", &["2: 7 al @", "4: 8 bo @"]),
            (close, "7|x|al|y|@\n8|x|y|bo|z|@", &["2: 7 al @", "3: Ambiguous"]),
            (close, "7|x\ny|al|z\nw|@", &["2: 7 al @"]),
            (apart, "7|a|b|@|c|d|al", &["2: 7 @ al"]),
            ("JobID|Submit|JobName|User", "7|@|a|b\nc|al\n8|@|x|bo", &["2: 7 @ al", "4: 8 @ bo"]),
            ("User|JobName|JobID|Submit", "al|a\nb|c|7|@", &["2: Ambiguous"]),
            // A row that was cut short takes no cells from the next one.
            (middle, "7|x\n8|y|bo|@", &["2: Ambiguous", "3: 8 bo @"]),
            (middle, "7|x\n8|y\nz|bo|@", &["2: Ambiguous", "3: 8 bo @"]),
            (middle, "7|al|@\n8|bo|@", &["2: Ambiguous", "3: Ambiguous"]),
            (middle, "7|x|al|@|8|y|bo|@", &["2: Ambiguous"]),
            (last, "7|al|@|x\n8|bo", &["2: 7 al @", "3: Ambiguous"]),
        ] {
            assert_eq!(split(header, body), expected, "{header}\n{body}");
        }
    }

    #[test]
    fn free_text_never_changes_another_cell() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1000 {
            let mut names = vec!["JobID", "User", "Submit", "Elapsed", "ReqTRES"];
            let free = &["JobName", "Comment", "SubmitLine"][..1 + round % 3];
            names.extend(free);
            random.shuffle(&mut names);
            let (mut body, mut expected) = (String::new(), Vec::new());
            for job in 1..=4 {
                let mut cell = |name: &&str| match *name {
                    "JobID" => job.to_string(),
                    "User" => format!("user{job}"),
                    "Submit" => "@".into(),
                    "Elapsed" => format!("00:00:0{job}"),
                    "ReqTRES" => format!("cpu={job}"),
                    _ => (0..random.usize(..5))
                        .map(|_| ["x", "y z", "|", "\n"][random.usize(..4)])
                        .collect(),
                };
                let cells: Vec<String> = names.iter().map(&mut cell).collect();
                body += &(cells.join("|") + "\n");
                let fixed = cells.iter().zip(&names).filter(|(_, name)| !free.contains(name));
                expected.push(fixed.map(|(cell, _)| &**cell).collect::<Vec<_>>().join(" "));
            }
            let header = names.join("|");
            let rows = split(&header, &body);
            let rows = rows.iter().map(|row| row.split_once(": ").unwrap().1.to_owned());
            let (named, read): (Vec<_>, Vec<_>) =
                rows.partition(|row| row == "Ambiguous" || row == "Suspect");
            assert!(read.iter().all(|row| expected.contains(row)), "{header}\n{body}{read:?}");
            assert!(read.len() + named.len() >= expected.len(), "{header}\n{body}{read:?}");
            if free.len() == 1 && !["User", "Elapsed", "ReqTRES"].contains(&names[0]) {
                assert_eq!((read, named), (expected, Vec::new()), "{header}\n{body}");
            }
        }
    }
}
