//! The columns that nodes and requests share.

use std::str::FromStr;

use foldhash::{HashMap, HashMapExt};

use super::header::{Column, Field, resource_name};
use super::table::{Row, Table};
use crate::cluster::{self, Amounts, Catalog, Labels, MAX_NAMED_RESOURCES};
use crate::problem::Problem;
use crate::units::{self, Measure};

const MAX_NAME_BYTES: usize = 1024;

pub const CPU: Column = Column::measured("cpu", Measure::Cpu).or(&[("cpu_milli", "m")]);
pub const MEMORY: Column = Column::measured("memory", Measure::Memory).or(&[("memory_mib", "Mi")]);
pub const PARTITION: Column = Column::text("partition");
pub const LABELS: Column = Column::text("labels");

/// Reads the amounts of a row.
pub struct Resources<'a>(Vec<(usize, Measure, &'a Field)>);

impl<'a> Resources<'a> {
    pub fn of(table: &'a Table, catalog: &mut Catalog) -> Self {
        let resources = table.fields.iter().filter_map(|field| match &*field.column {
            "cpu" => Some((cluster::CPU, Measure::Cpu, field)),
            "memory" => Some((cluster::MEMORY, Measure::Memory, field)),
            "gpu" => Some((cluster::GPU, Measure::Gpu, field)),
            column => {
                let name = resource_name(column)?;
                let id = catalog.resources.intern(&name) as usize;
                if id <= cluster::GPU {
                    table.refuse_header(Problem::new(format!(
                        "`{name}` is no named resource; call its column `{name}`"
                    )));
                } else if id == cluster::GPU + MAX_NAMED_RESOURCES + 1 {
                    table.refuse_header(Problem::new(format!(
                        "there are more than {MAX_NAMED_RESOURCES} named resources"
                    )));
                }
                Some((id, Measure::Count, field))
            }
        });
        Self(resources.collect())
    }

    pub fn read(&self, row: &Row) -> Amounts {
        let mut amounts = Amounts::default();
        for &(resource, measure, field) in &self.0 {
            let amount =
                row.parse(Some(field), |text, bare, mark| units::amount(text, measure, bare, mark));
            amounts.add(resource, amount.unwrap_or(0));
        }
        amounts
    }
}

/// In a table without names, a row has its `number`.
pub fn name(row: &Row, field: Option<&Field>, number: usize) -> Box<str> {
    if field.is_none() {
        return number.to_string().into();
    }
    let name = row.cell(field);
    match name.len() {
        0 => row.complain(field, "is empty"),
        1..=MAX_NAME_BYTES if name.contains(char::is_control) => {
            row.complain(field, "has a line break or another control character")
        }
        1..=MAX_NAME_BYTES => {}
        _ => row.complain(field, &format!("is over {MAX_NAME_BYTES} bytes")),
    }
    name.into()
}

/// A cell that says yes or no. An empty one says no.
pub fn switch(row: &Row, field: Option<&Field>) -> bool {
    match &*row.text(field).to_lowercase() {
        "" | "false" | "no" | "0" => false,
        "true" | "yes" | "1" => true,
        _ => {
            row.complain(field, "is neither true nor false");
            false
        }
    }
}

/// The parts of a cell between `|`.
pub fn parts(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('|').map(str::trim).filter(|part| !part.is_empty())
}

/// Reads the rules of a cell, which are joined by `|`.
pub fn rules<T: FromStr<Err = String>>(row: &Row, field: Option<&Field>) -> Vec<T> {
    let read = |part: &str| {
        part.parse().map_err(|why| row.complain(field, &format!("cannot be read: {why}"))).ok()
    };
    parts(row.text(field)).map_while(read).collect()
}

pub fn labels(row: &Row, field: Option<&Field>) -> Labels {
    let cell = row.text(field);
    if cell.is_empty() {
        return Labels::default();
    }
    let mut pairs = HashMap::new();
    for part in parts(cell) {
        match part.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None | Some(("", _)) => row.complain(field, "is not key=value pairs joined by |"),
            Some((_, value)) if value.contains('=') && value.contains([',', ';']) => {
                row.complain(field, "must join its pairs by |")
            }
            Some((key, value))
                if pairs.insert(key, value).is_some_and(|earlier| earlier != value) =>
            {
                row.complain(field, &format!("gives `{key}` two values"));
            }
            Some(_) => continue,
        }
        break;
    }
    pairs.into_iter().collect()
}

/// Unlike a label's, an annotation's value can be any text without `|`.
pub fn annotations(row: &Row, field: Option<&Field>) -> Labels {
    let pairs = parts(row.text(field))
        .map(|part| part.split_once('=').map(|(key, value)| (key.trim(), value.trim())));
    pairs.collect::<Option<_>>().unwrap_or_else(|| {
        row.complain(field, "is not key=value pairs joined by |");
        Labels::default()
    })
}

/// Reports each name that an earlier row has, and a last row of totals. `offsets` holds where each
/// row is.
pub fn check_names<'a>(table: &Table, names: impl Iterator<Item = &'a str>, offsets: &[usize]) {
    let mut first_rows = HashMap::with_capacity(offsets.len());
    for (name, &offset) in names.zip(offsets).filter(|(name, _)| !name.is_empty()) {
        let is_total = |word: &&str| word.eq_ignore_ascii_case(name.trim_end_matches(':'));
        if Some(&offset) == offsets.last()
            && !table.is_exact
            && ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "somme"]
                .iter()
                .any(is_total)
        {
            table.refuse_at(
                offset,
                Problem::new(format!("the last row, `{name}`, looks like a row of totals"))
                    .help("remove it, or rename it"),
            );
        }
        let first = *first_rows.entry(name).or_insert(offset);
        if first != offset && !table.has_too_many_problems() {
            let message =
                format!("duplicate name `{name}`: line {} has it too", table.line_of(first));
            table.refuse_at(offset, Problem::new(message));
        }
    }
}
