//! The one table reader: rows of cells, and problems that name their line and column.

use std::cell::RefCell;
use std::path::PathBuf;

use csv::StringRecord;

use super::Reader;
use super::header::{Field, Header, HeaderResolver, Schema, records};
use crate::config::TableFile;
use crate::problem::{Problem, line_at};
use crate::text::read_text;
use crate::units::{Complaint, DecimalMark};

const MAX_TABLE_MIB: u64 = 1024;
const MAX_ROW_BYTES: usize = 1 << 20;
/// Reading stops after this many problems, since later ones are likely to repeat them.
const MAX_PROBLEMS: usize = 20;
/// What exports write for "no value".
const NULL_WORDS: [&str; 6] = ["nan", "null", "n/a", "#n/a", "<na>", "\\n"];

pub struct Table {
    path: PathBuf,
    text: String,
    header: Header,
    schema: &'static Schema,
    /// Berth wrote it, so no cell is a spreadsheet's leftover, whatever it looks like.
    pub is_exact: bool,
    pub fields: Vec<Field>,
    /// The columns that the config maps, and the key that does so.
    mapped: Vec<String>,
    columns_key: String,
    problems: RefCell<Vec<Problem>>,
}

impl Table {
    /// Reads the file and resolves its header. On failure, it adds the problems to `reader` and
    /// returns `None`.
    pub fn open(reader: &mut Reader, file: &TableFile, schema: &'static Schema) -> Option<Self> {
        Self::try_open(reader, file, schema)
            .map_err(|problems| reader.problems.extend(problems))
            .ok()
    }

    fn try_open(
        reader: &mut Reader,
        file: &TableFile,
        schema: &'static Schema,
    ) -> Result<Self, Vec<Problem>> {
        let (path, document) = (&file.path, &reader.config.document);
        let text = read_text(path, MAX_TABLE_MIB).map_err(|problem| match path.exists() {
            true => vec![problem],
            false => vec![document.at_value(&file.at, Problem::new(problem))],
        })?;
        let resolver = HeaderResolver { schema, mappings: &file.columns, document };
        let header = resolver
            .find_header(&text)
            .ok_or_else(|| vec![Problem::new("the file is empty").in_file(path)])?;
        let (fields, ignored) = resolver
            .resolve(&header, |problem| problem.at_line(path, line_at(&text, header.offset)))?;
        let note = format!("{}: ignoring the columns {}", path.display(), ignored.join(", "));
        if !ignored.is_empty() && !reader.notes.contains(&note) {
            reader.notes.push(note);
        }
        Ok(Self {
            path: path.clone(),
            text,
            header,
            schema,
            is_exact: reader.config.recording.is_some(),
            fields,
            mapped: file.columns.iter().map(|mapping| mapping.column.to_lowercase()).collect(),
            columns_key: file.columns_at.to_string(),
            problems: RefCell::default(),
        })
    }

    pub fn field(&self, column: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.column == column)
    }

    /// Visits each row that is not empty.
    pub fn for_each_row(&self, mut visit: impl FnMut(&Row)) {
        if let Some(offset) = self.row_past_limit() {
            let Schema { max_rows, rows, .. } = self.schema;
            return self
                .refuse_at(offset, Problem::new(format!("there are more than {max_rows} {rows}")));
        }
        let stopped_at = self.find_row(|cells, offset| {
            match self.check_row_shape(cells) {
                Some(problem) => self.refuse_at(offset, problem),
                None => visit(&Row { table: self, cells, offset }),
            }
            self.has_too_many_problems()
        });
        if let Some(offset) = stopped_at {
            self.refuse_at(
                offset,
                Problem::new("too many problems; the rest of the file was not read"),
            );
        }
    }

    /// The offset of the first row over the limit. Counting first refuses a file that is too long
    /// before anything is built from it.
    fn row_past_limit(&self) -> Option<usize> {
        let (mut count, limit) = (0, self.schema.max_rows);
        if self.text.bytes().filter(|byte| matches!(byte, b'\n' | b'\r')).count() < limit {
            return None;
        }
        self.find_row(|_, _| {
            count += 1;
            count > limit
        })
    }

    /// The offset of the first non-empty row for which `is_wanted` returns true.
    fn find_row(&self, mut is_wanted: impl FnMut(&StringRecord, usize) -> bool) -> Option<usize> {
        let mut reader = records(&self.text[self.header.offset..], self.header.separator);
        let mut cells = StringRecord::new();
        let mut next = |cells: &mut StringRecord| {
            reader.read_record(cells).expect("text in memory can be read")
        };
        if !self.header.is_a_row {
            next(&mut cells);
        }
        while next(&mut cells) {
            let offset = self.header.offset
                + cells.position().map_or(0, |position| position.byte() as usize);
            if !cells.as_slice().trim().is_empty() && is_wanted(&cells, offset) {
                return Some(offset);
            }
        }
        None
    }

    fn check_row_shape(&self, cells: &StringRecord) -> Option<Problem> {
        let header = &self.header.cells;
        let is_filled = |cell: &str| !cell.trim().is_empty();
        let is_long = cells.len() > header.len() && cells.iter().skip(header.len()).any(is_filled);
        let is_short = cells.len() < header.len() && header.iter().skip(cells.len()).any(is_filled);
        let help = "look for a missing separator, a separator inside a value, or a quote that is not closed";
        if cells.as_slice().len() > MAX_ROW_BYTES {
            return Some(Problem::new(format!("the row is over {MAX_ROW_BYTES} bytes")).help(help));
        }
        if cells.as_slice().contains('\n') && cells.iter().any(|cell| self.holds_rows(cell)) {
            return Some(Problem::new("a quoted cell has swallowed the rows below it").help(help));
        }
        (is_long || is_short).then(|| {
            Problem::new(format!(
                "the row has {} cells, but the {} has {}",
                cells.len(),
                if self.header.is_a_row { "first" } else { "header" },
                header.len()
            ))
            .help(help)
        })
    }

    /// Whether a cell spans lines with a row's worth of separators each, as after an unclosed
    /// quote.
    fn holds_rows(&self, cell: &str) -> bool {
        let further_lines = cell.lines().skip(1).filter(|line| !line.trim().is_empty()).count();
        let separators = cell.bytes().filter(|byte| *byte == self.header.separator).count();
        further_lines > 0 && separators >= further_lines * (self.header.cells.len() - 1)
    }

    pub fn has_too_many_problems(&self) -> bool {
        self.problems.borrow().len() >= MAX_PROBLEMS
    }

    /// The line number of the row at `offset`. The CSV reader's offset includes any empty lines
    /// before the row, so those are skipped.
    pub fn line_of(&self, offset: usize) -> usize {
        let rest = &self.text[offset..];
        line_at(&self.text, offset + rest.len() - rest.trim_start_matches(['\r', '\n']).len())
    }

    pub fn refuse_at(&self, offset: usize, problem: Problem) {
        self.problems.borrow_mut().push(problem.at_line(&self.path, self.line_of(offset)));
    }

    pub fn refuse_header(&self, problem: Problem) {
        self.refuse_at(self.header.offset, problem);
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.borrow().is_empty()
    }

    pub fn into_problems(self) -> Vec<Problem> {
        self.problems.into_inner()
    }
}

pub struct Row<'a> {
    table: &'a Table,
    cells: &'a StringRecord,
    pub offset: usize,
}

impl<'a> Row<'a> {
    /// The cell, which is empty if the file has no such column.
    #[inline]
    pub fn cell(&self, field: Option<&Field>) -> &'a str {
        field.and_then(|field| self.cells.get(field.position)).unwrap_or_default().trim()
    }

    pub fn problem_count(&self) -> usize {
        self.table.problems.borrow().len()
    }

    /// Looks through every cell of a column, in all rows.
    pub fn find_in_column<T>(
        &self,
        field: Option<&Field>,
        find: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let (header, position) = (&self.table.header, field?.position);
        records(&self.table.text[header.offset..], header.separator)
            .records()
            .flatten()
            .find_map(|cells| find(cells.get(position)?.trim()))
    }

    /// Reads an optional text cell. Null markers such as `nan` count as empty.
    pub fn text(&self, field: Option<&Field>) -> &'a str {
        let cell = self.cell(field);
        if cell.contains(['\n', '\r']) {
            self.complain(field, "spans lines; look for a quote that is not closed");
        }
        if !self.table.is_exact && NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell)) {
            ""
        } else {
            cell
        }
    }

    /// Parses a cell that is not empty, with the scale of its bare numbers and the decimal mark.
    #[inline]
    pub fn parse<T>(
        &self,
        field: Option<&Field>,
        parse: impl FnOnce(&str, Option<f64>, DecimalMark) -> Result<T, Complaint>,
    ) -> Option<T> {
        let cell = Some(self.cell(field)).filter(|cell| !cell.is_empty())?;
        let mark = if self.table.header.separator == b';' {
            DecimalMark::Comma
        } else {
            DecimalMark::Point
        };
        parse(cell, field?.scale, mark).map_err(|why| self.complain(field, &why)).ok()
    }

    /// Reports a problem with a cell. `why` completes a sentence about its value: "is negative".
    pub fn complain(&self, field: Option<&Field>, why: &str) {
        let cell = self.cell(field);
        let shown = &cell[..cell.floor_char_boundary(60)];
        self.refuse(
            field,
            Problem::new(if cell.is_empty() {
                format!("the cell {why}")
            } else {
                format!("`{shown}` {why}")
            }),
        );
    }

    pub fn refuse(&self, field: Option<&Field>, problem: Problem) {
        let column =
            field.map(|field| format!("column {} (`{}`): ", field.position + 1, field.header));
        let message = format!("{}{}", column.unwrap_or_default(), problem.message);
        let mut problem = problem.reworded(message);
        // Only a column that was taken by its name alone can be a stranger's.
        let is_essential = |column: &str| {
            matches!(column, "name" | "cpu" | "memory" | "gpu")
                || self.table.schema.required.contains(&column)
        };
        if let Some(Field { column, .. }) = field.filter(|field| {
            !self.table.is_exact && !is_essential(&field.column) && !field.column.contains(':')
        }) && !self.table.mapped.contains(column)
            && self.table.problems.borrow().iter().all(|earlier| {
                !earlier
                    .help
                    .as_ref()
                    .is_some_and(|help| help.contains(&format!("{column} = false")))
            })
        {
            let way_out = format!(
                "if the column is not Berth's `{column}`, ignore it with {} = {{ {column} = false }}",
                self.table.columns_key
            );
            problem.help =
                Some(problem.help.map_or(way_out.clone(), |help| format!("{help}; {way_out}")));
        }
        self.table.refuse_at(self.offset, problem);
    }
}
