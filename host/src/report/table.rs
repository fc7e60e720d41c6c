//! A plain table for a terminal or a pipe.

use std::fmt::{self, Display};

use comfy_table::{CellAlignment, presets};

use super::WIDTH;
use crate::problem::printable;

/// In a table of figures, a longer cell loses its middle, so that any two columns fit.
const LONGEST_CELL: usize = 48;

/// Cells of text. The first `text_columns` are set left, and the figures after them right.
#[derive(serde::Serialize)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    text_columns: usize,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Display>, text_columns: usize) -> Self {
        Self { header: cells(header), rows: Vec::new(), text_columns }
    }

    pub fn row(&mut self, row: impl IntoIterator<Item = impl Display>) {
        self.rows.push(cells(row));
    }

    pub fn first_rows(mut self, count: usize) -> Self {
        self.rows.truncate(count);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

fn cells(row: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    row.into_iter().map(|cell| printable(&cell.to_string())).collect()
}

impl Table {
    fn of_columns(&self, columns: &[usize]) -> String {
        let cut = |cell: &String| match cell.char_indices().nth(LONGEST_CELL) {
            Some(_) if self.has_figures() => {
                let characters = Vec::from_iter(cell.chars());
                let (start, end) = (
                    &characters[..LONGEST_CELL / 3],
                    &characters[characters.len() + 1 + LONGEST_CELL / 3 - LONGEST_CELL..],
                );
                format!("{}…{}", String::from_iter(start), String::from_iter(end))
            }
            _ => cell.clone(),
        };
        let picked = |row: &Vec<String>| {
            Vec::from_iter(columns.iter().filter_map(|column| row.get(*column)).map(cut))
        };
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(
            Some(&self.header)
                .filter(|header| !header.is_empty())
                .into_iter()
                .chain(&self.rows)
                .map(picked),
        );
        for (index, column) in columns.iter().zip(table.column_iter_mut()) {
            column.set_padding((0, 2));
            column.set_cell_alignment(if *index < self.text_columns {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        table.trim_fmt()
    }

    fn has_figures(&self) -> bool {
        self.header.len() > self.text_columns
    }
}

/// Figures that do not fit go on in a further block, which repeats the first column.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = || self.rows.iter().chain([&self.header]);
        let width = |column: usize| {
            let cells = rows().filter_map(|row| row.get(column));
            2 + cells.map(|cell| cell.chars().count().min(LONGEST_CELL)).max().unwrap_or(0)
        };
        let (mut blocks, mut used) = (vec![vec![0]], width(0));
        for column in 1..rows().map(Vec::len).max().unwrap_or(0) {
            if self.has_figures() && used + width(column) > WIDTH + 2 {
                blocks.push(vec![0]);
                used = width(0);
            }
            blocks.last_mut().expect("there is a first block").push(column);
            used += width(column);
        }
        writeln!(
            f,
            "{}",
            Vec::from_iter(blocks.iter().map(|columns| self.of_columns(columns))).join("\n\n")
        )
    }
}
