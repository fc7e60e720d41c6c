//! Writing a table that has only the columns that it needs.

use std::borrow::Cow;
use std::hash::Hash;

use foldhash::HashMap;

use crate::csv_row::line;

/// A header, and how a row gives its cell.
pub type Column<'a, T> = (&'static str, &'a dyn Fn(&T) -> String);

/// A column that is empty in every row is left out.
pub fn text<T>(rows: &[T], columns: &[Column<T>]) -> String {
    let is_used = |(_, cell): &&Column<T>| rows.iter().any(|row| !cell(row).is_empty());
    let columns: Vec<_> = columns.iter().filter(is_used).collect();
    let mut text = line(columns.iter().map(|(header, _)| (*header).to_owned()));
    text.extend(rows.iter().map(|row| line(columns.iter().map(|(_, cell)| cell(row)))));
    text
}

/// Counts the uses of each job id, since the names of requests must be unique.
#[derive(Default)]
pub struct Uses<T>(HashMap<T, u32>);

impl<T: Hash + Eq> Uses<T> {
    /// Gives 1 for the first use.
    pub fn next(&mut self, id: T) -> u32 {
        *self.0.entry(id).and_modify(|uses| *uses += 1).or_insert(1)
    }
}

/// Later uses of an id get `#2`, `#3` and so on, as in a recording.
pub fn numbered(id: &str, use_number: u32) -> Cow<'_, str> {
    if use_number == 1 { id.into() } else { format!("{id}#{use_number}").into() }
}
