//! Finds a table's header, and our columns in it.

use csv::StringRecord;

use crate::config::{ColumnMapping, Document, Source};
use crate::problem::{Problem, suggest};
use crate::units::Measure;

/// How many lines a title above the header can take.
const MAX_TITLE_LINES: usize = 100;
const MAX_COLUMNS: usize = 1000;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// Normalized headers that clearly mean one of our columns, so ignoring them would lose data.
const SYNONYMS: [(&str, &[&str]); 4] = [
    ("cpu", &["cores", "vcpu", "vcpus", "numcpu", "numcpus", "cpucount"]),
    ("memory", &["mem", "ram", "memorygb", "memorygib", "memgb", "memmb"]),
    ("gpu", &["gpucount", "ngpus"]),
    ("gpu_model", &["gputype"]),
];

/// A column that Berth knows.
pub struct Column {
    pub name: &'static str,
    pub measure: Option<Measure>,
    /// Other accepted headers, each with the unit that it implies for bare numbers.
    pub aliases: &'static [(&'static str, &'static str)],
}

impl Column {
    pub const fn text(name: &'static str) -> Self {
        Self { name, measure: None, aliases: &[] }
    }

    pub const fn measured(name: &'static str, measure: Measure) -> Self {
        Self { name, measure: Some(measure), aliases: &[] }
    }

    pub const fn or(self, aliases: &'static [(&'static str, &'static str)]) -> Self {
        Self { aliases, ..self }
    }

    fn headers(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        std::iter::once((self.name, "")).chain(self.aliases.iter().copied())
    }
}

/// The columns of one kind of table.
pub struct Schema {
    /// The plural noun for the rows in messages, such as "nodes".
    pub rows: &'static str,
    pub max_rows: usize,
    pub columns: &'static [Column],
    pub required: &'static [&'static str],
    pub resources: ResourceColumns,
}

/// Whether a table needs at least one resource.
#[derive(PartialEq)]
pub enum ResourceColumns {
    Required,
    Optional,
}

/// One of our columns, as found in a file.
#[derive(Clone)]
pub struct Field {
    /// Our name for it, such as `cpu` or `resource:fpga`.
    pub column: String,
    /// The header as the file spells it.
    pub header: String,
    pub position: usize,
    /// The factor from a bare number to internal units, if the header or the config gives a unit.
    pub scale: Option<f64>,
}

pub struct Header {
    pub separator: u8,
    /// The byte offset at which the header's line starts.
    pub offset: usize,
    pub cells: StringRecord,
    /// The line is the first row, since the file has no header.
    pub is_a_row: bool,
}

/// Resolves headers for one table.
pub struct HeaderResolver<'a> {
    pub schema: &'a Schema,
    pub mappings: &'a [ColumnMapping],
    pub document: &'a Document,
}

impl HeaderResolver<'_> {
    /// Finds the first line that names two of our columns, or else the likeliest line, so that its
    /// mistakes can be reported. The separator that yields the most known columns is chosen.
    pub fn find_header(&self, text: &str) -> Option<Header> {
        let mut best: Option<(usize, Header)> = None;
        let mut offset = 0;
        for line in text.split_inclusive(['\n', '\r']).take(2 * MAX_TITLE_LINES) {
            for separator in SEPARATORS {
                // Bounded, so that a file which is one huge line is refused quickly.
                let start = &line[..line.floor_char_boundary(100 * MAX_COLUMNS)];
                let Some(Ok(cells)) = records(start, separator).records().next() else { continue };
                let is_known =
                    |(position, cell): &(usize, &str)| !self.identify(*position, cell).is_empty();
                let known = cells.iter().enumerate().filter(is_known).count();
                let rank = known * MAX_COLUMNS + cells.len().min(MAX_COLUMNS - 1);
                if best.as_ref().is_none_or(|(most, best)| {
                    rank > *most && (best.offset == offset || known > most / MAX_COLUMNS)
                }) {
                    best = Some((
                        rank,
                        Header { separator, offset, is_a_row: self.is_a_row(&cells), cells },
                    ));
                }
            }
            if best.as_ref().is_some_and(|(rank, _)| *rank >= 2 * MAX_COLUMNS) {
                break;
            }
            offset += line.len();
        }
        best.map(|(_, header)| header)
    }

    /// Where columns are mapped by position, the first line is a header only if none of those holds a number.
    fn is_a_row(&self, cells: &StringRecord) -> bool {
        self.mappings.iter().any(|mapping| match mapping.source {
            Source::Position(position) => cells.get(position).is_some_and(starts_like_a_number),
            _ => false,
        })
    }

    /// Our columns for a header, each with the unit that the header gives it.
    fn identify<'h>(&self, position: usize, header: &'h str) -> Vec<(String, &'h str)> {
        let mapped = self.mappings.iter().filter(|mapping| match &mapping.source {
            Source::Header(wanted) => normalized(wanted) == normalized(header),
            source => *source == Source::Position(position),
        });
        let mapped = Vec::from_iter(
            mapped.map(|mapping| (mapping.column.to_lowercase(), split_unit(header).1)),
        );
        if mapped.is_empty() { self.by_its_name(header).into_iter().collect() } else { mapped }
    }

    fn by_its_name<'h>(&self, header: &'h str) -> Option<(String, &'h str)> {
        let (name, unit) = split_unit(header);
        let column = match resource_name(name) {
            Some(resource) => (format!("resource:{resource}"), unit),
            _ => self.schema.columns.iter().find_map(|column| {
                let (_, implied) =
                    column.headers().find(|(known, _)| normalized(known) == normalized(name))?;
                Some((column.name.to_owned(), if unit.is_empty() { implied } else { unit }))
            })?,
        };
        (!self.is_elsewhere(&column.0)).then_some(column)
    }

    /// Whether the config says that a header with this column's name is not the column.
    fn is_elsewhere(&self, column: &str) -> bool {
        self.mappings
            .iter()
            .any(|mapping| mapping.source != Source::Own && mapping.column.to_lowercase() == column)
    }

    /// Returns the recognised fields and the ignored headers. `at_header` gives a problem the
    /// header's file and line.
    pub fn resolve(
        &self,
        header: &Header,
        at_header: impl Fn(Problem) -> Problem,
    ) -> Result<(Vec<Field>, Vec<String>), Vec<Problem>> {
        if header.cells.len() > MAX_COLUMNS {
            return Err(vec![at_header(Problem::new(format!(
                "there are more than {MAX_COLUMNS} columns"
            )))]);
        }
        let (mut fields, mut ignored, mut problems) = (Vec::<Field>::new(), Vec::new(), Vec::new());
        for (position, cell) in header.cells.iter().map(str::trim).enumerate() {
            let mut columns = self.identify(position, cell);
            if header.is_a_row {
                columns.retain(|(column, _)| self.is_elsewhere(column));
                columns.iter_mut().for_each(|(_, unit)| *unit = "");
            } else if columns.is_empty() && !cell.is_empty() {
                ignored.push(cell.to_owned());
            }
            for (column, unit) in columns {
                if let Some(earlier) = fields.iter().find(|field| field.column == column) {
                    let message =
                        format!("columns `{}` and `{cell}` are both `{column}`", earlier.header);
                    let help = format!(
                        "say which with columns = {{ {column} = \"HEADER\" }}, or remove or rename one"
                    );
                    problems.push(at_header(Problem::new(message).help(help)));
                }
                let scale = self.scale(&column, unit, &at_header).unwrap_or_else(|problem| {
                    problems.push(problem);
                    None
                });
                let header = if header.is_a_row { column.clone() } else { cell.to_owned() };
                fields.push(Field { column, header, position, scale });
            }
        }
        if fields.is_empty() && header.cells.iter().any(starts_like_a_number) {
            let help = "add one, or map the columns by position: columns = { name = 1, cpu = 2 }";
            return Err(vec![at_header(
                Problem::new("the file seems to have no header").help(help),
            )]);
        }
        problems.extend(
            self.mappings.iter().filter_map(|mapping| self.check_mapping(mapping, &fields, header)),
        );
        let misspelt: Vec<_> =
            ignored.iter().filter_map(|cell| self.misspelling(cell, &fields)).collect();
        let missing = if misspelt.is_empty() && problems.is_empty() {
            self.missing(&fields)
        } else {
            Vec::new()
        };
        problems.extend(misspelt.into_iter().chain(missing).map(at_header));
        if problems.is_empty() { Ok((fields, ignored)) } else { Err(problems) }
    }

    fn scale(
        &self,
        column: &str,
        header_unit: &str,
        at_header: impl Fn(Problem) -> Problem,
    ) -> Result<Option<f64>, Problem> {
        let mapping = self
            .mappings
            .iter()
            .find(|mapping| mapping.column.to_lowercase() == column && mapping.unit.is_some());
        let unit = mapping.and_then(|mapping| mapping.unit.as_deref()).unwrap_or(header_unit);
        if unit.is_empty() {
            return Ok(None);
        }
        let known = self.schema.columns.iter().find(|known| known.name == column);
        let measure = known.map_or(Some(Measure::Count), |known| known.measure);
        let scale = measure
            .ok_or_else(|| "takes no unit".to_owned())
            .and_then(|measure| measure.scale(unit));
        scale.map(Some).map_err(|why| {
            let problem = Problem::new(format!("column `{column}` {why}"));
            match mapping {
                Some(mapping) => self.document.at_value(&mapping.at.child("unit"), problem),
                None => at_header(problem),
            }
        })
    }

    fn check_mapping(
        &self,
        mapping: &ColumnMapping,
        fields: &[Field],
        header: &Header,
    ) -> Option<Problem> {
        let column = mapping.column.to_lowercase();
        let known = self.schema.columns.iter().map(|known| known.name);
        let is_resource = resource_name(&column).is_some();
        if !is_resource && !known.clone().any(|name| name == column) {
            let problem = Problem::new(format!("{} have no column `{column}`", self.schema.rows));
            return Some(self.document.at_key(&mapping.at, problem.help(suggest(&column, known))));
        }
        let lacking = |wanted: &str| {
            Problem::new(format!("the file has no column `{wanted}`"))
                .help(suggest(wanted, &header.cells))
        };
        let problem = match &mapping.source {
            Source::Nowhere => return None,
            Source::Own => lacking(&column),
            Source::Header(wanted) => lacking(wanted),
            Source::Position(position) => Problem::new(format!(
                "the file has {} columns, and so no column {}",
                header.cells.len(),
                position + 1
            )),
        };
        (!fields.iter().any(|field| field.column == column))
            .then(|| self.document.at_value(&mapping.at, problem))
    }

    /// An ignored header that is nearly the name of an absent column would silently lose its data.
    fn misspelling(&self, cell: &str, fields: &[Field]) -> Option<Problem> {
        let written = normalized(split_unit(cell).0);
        let is_near = |known: &str, written: &str| {
            strsim::osa_distance(&normalized(known), written)
                <= [0, 0, 0, 1, 1, 1, 1, 1, 2][known.len().min(8)]
        };
        let absent = self
            .schema
            .columns
            .iter()
            // `users`, `usec` and `prices` are more often a table's own than a slip.
            .filter(|column| {
                !matches!(column.name, "user" | "price")
                    && !self.is_elsewhere(column.name)
                    && !fields.iter().any(|field| field.column == column.name)
            });
        let meant = absent
            .flat_map(Column::headers)
            .map(|(known, _)| known)
            .find(|known| is_near(known, &written));
        let is_absent = |name: &str| {
            self.schema.resources == ResourceColumns::Required
                && !self.is_elsewhere(name)
                && !fields.iter().any(|field| field.column == name)
        };
        let synonym =
            SYNONYMS.iter().find(|(name, others)| others.contains(&&*written) && is_absent(name));
        let meant = meant.or(synonym.map(|(name, _)| *name)).or_else(|| {
            let prefix = written.split_once(':')?.0;
            (self.schema.resources == ResourceColumns::Required && is_near("resource", prefix))
                .then_some("resource:NAME")
        })?;
        let help = format!(
            "rename it to `{meant}` or map it in `columns`; to have it ignored, set columns = {{ {meant} = false }}"
        );
        Some(
            Problem::new(format!("column `{cell}` looks like a misspelling of `{meant}`"))
                .help(help),
        )
    }

    fn missing(&self, fields: &[Field]) -> Vec<Problem> {
        let help = |name: &str| {
            format!("add it, or map one of your headers: columns = {{ {name} = \"HEADER\" }}")
        };
        let absent = self
            .schema
            .required
            .iter()
            .filter(|name| !fields.iter().any(|field| field.column == **name));
        let mut problems: Vec<_> = absent
            .map(|name| Problem::new(format!("there is no column `{name}`")).help(help(name)))
            .collect();
        let is_resource = |field: &Field| {
            matches!(&*field.column, "cpu" | "memory" | "gpu")
                || resource_name(&field.column).is_some()
        };
        if self.schema.resources == ResourceColumns::Required && !fields.iter().any(is_resource) {
            problems.push(
                Problem::new(
                    "there is no resource column: `cpu`, `memory`, `gpu` or `resource:NAME`",
                )
                .help(help("cpu")),
            );
        }
        problems
    }
}

fn starts_like_a_number(cell: &str) -> bool {
    cell.trim().starts_with(|c: char| c.is_ascii_digit())
}

pub fn records(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// The NAME of `resource:NAME`.
pub fn resource_name(header: &str) -> Option<String> {
    let (prefix, name) = header.split_once(':')?;
    (normalized(prefix) == "resource" && !name.trim().is_empty())
        .then(|| name.trim().to_lowercase())
}

/// Normalizes a header for comparison, by dropping letter case and word separators.
fn normalized(header: &str) -> String {
    let is_kept = |c: &char| !c.is_whitespace() && !matches!(c, '_' | '-' | '#' | '"');
    header.chars().filter(is_kept).flat_map(char::to_lowercase).collect()
}

/// Splits a header such as `memory (GiB)` into its name and its unit.
fn split_unit(header: &str) -> (&str, &str) {
    let bracketed = header
        .trim_end()
        .strip_suffix([')', ']', '）', '］', '】'])
        .and_then(|rest| rest.rsplit_once(['(', '[', '（', '［', '【']));
    bracketed.map_or((header, ""), |(name, unit)| (name, unit.trim()))
}
