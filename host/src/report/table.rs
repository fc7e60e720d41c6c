//! A plain table for a terminal or a pipe.

use std::fmt::{self, Display};

use comfy_table::{CellAlignment, presets};

use crate::problem::printable;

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

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .add_rows(Some(&self.header).filter(|header| !header.is_empty()))
            .add_rows(&self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            column.set_cell_alignment(if index < self.text_columns {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        writeln!(f, "{}", table.trim_fmt())
    }
}
