//! A table on disk that grows, and that is whole whenever the process dies.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use crate::cluster::Catalog;
use crate::kubernetes::tables::Table;

/// Its settled rows never change. Behind them stand those that are still open, which each save
/// writes anew.
pub struct GrowingTable {
    table: Table,
    /// The settled rows that are on disk: those of the last save, then those spilled since.
    parts: Vec<Part>,
    /// The settled rows that are in memory, each with its number of resources.
    fresh: Vec<(String, usize)>,
    pub bytes_in_memory: usize,
}

/// Rows between two offsets of a file, each with the same number of resources.
struct Part {
    file: File,
    range: Range<u64>,
    resources: usize,
    is_saved: bool,
}

fn padded(row: &str, missing: usize) -> String {
    format!("{}{}\n", row.trim_end_matches('\n'), ",".repeat(missing))
}

impl GrowingTable {
    pub fn new(table: Table) -> Self {
        Self { table, parts: Vec::new(), fresh: Vec::new(), bytes_in_memory: 0 }
    }

    pub fn settle(&mut self, row: String, catalog: &Catalog) {
        self.bytes_in_memory += row.len();
        self.fresh.push((row, catalog.resources.len()));
    }

    pub fn has_news(&self) -> bool {
        !(self.fresh.is_empty() && matches!(self.parts[..], [Part { is_saved: true, .. }]))
    }

    /// Moves the rows that are in memory to a file without a name, where they wait for a save.
    pub fn spill(&mut self, directory: &Path, catalog: &Catalog) -> io::Result<()> {
        if self.fresh.is_empty() {
            return Ok(());
        }
        let resources = catalog.resources.len();
        if self.parts.last().is_none_or(|part| part.is_saved || part.resources != resources) {
            let file = tempfile::tempfile_in(directory)?;
            self.parts.push(Part { file, range: 0..0, resources, is_saved: false });
        }
        let part = self.parts.last_mut().expect("there is one by now");
        let rows: String =
            self.fresh.iter().map(|(row, had)| padded(row, resources - had)).collect();
        part.file.write_all_at(rows.as_bytes(), part.range.end)?;
        part.range.end += rows.len() as u64;
        (self.fresh, self.bytes_in_memory) = Default::default();
        Ok(())
    }

    /// Replaces the file by a rename, and returns its size. Settled rows go from disk to disk.
    pub fn save(
        &mut self,
        directory: &Path,
        catalog: &Catalog,
        mut open: impl Iterator<Item = String>,
    ) -> io::Result<u64> {
        let mut builder = tempfile::Builder::new();
        let mut out = BufWriter::new(
            builder
                .prefix(".berth-")
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(directory)?,
        );
        let resources = catalog.resources.len();
        out.write_all(self.table.header(catalog).as_bytes())?;
        let start = out.stream_position()?;
        for Part { file, range, resources: had, .. } in &mut self.parts {
            file.seek(SeekFrom::Start(range.start))?;
            let mut rows = file.take(range.end - range.start);
            match resources - *had {
                0 => io::copy(&mut rows, out.get_mut().as_file_mut()).map(drop)?,
                missing => BufReader::new(rows)
                    .lines()
                    .try_for_each(|row| out.write_all(padded(&row?, missing).as_bytes()))?,
            }
            out.flush()?;
        }
        for (row, had) in &self.fresh {
            out.write_all(padded(row, resources - had).as_bytes())?;
        }
        let range = start..out.stream_position()?;
        open.try_for_each(|row| out.write_all(row.as_bytes()))?;
        let size = out.stream_position()?;

        let temporary = out.into_inner()?;
        temporary.as_file().sync_data()?;
        let file = temporary.persist(directory.join(self.table.file_name()))?;
        let parts = vec![Part { file, range, resources, is_saved: true }];
        *self = Self { parts, ..Self::new(self.table) };
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_order_and_gain_columns_wherever_they_wait() {
        let (directory, mut catalog) = (tempfile::tempdir().unwrap(), Catalog::default());
        let (directory, mut table) = (directory.path(), GrowingTable::new(Table::Nodes));
        table.settle("saved\n".into(), &catalog);
        table.save(directory, &catalog, ["open\n".into()].into_iter()).unwrap();
        assert!(!table.has_news());
        for (row, resource) in [("a\n", None), ("b,\n", Some("fpga")), ("c,\n", None)] {
            resource.into_iter().for_each(|name| _ = catalog.resources.intern(name));
            table.settle(row.into(), &catalog);
            table.spill(directory, &catalog).unwrap();
        }
        assert!(table.has_news() && table.bytes_in_memory == 0);
        table.settle("fresh,\n".into(), &catalog);
        table.save(directory, &catalog, std::iter::empty()).unwrap();
        let text = std::fs::read_to_string(directory.join(Table::Nodes.file_name())).unwrap();
        assert_eq!(Vec::from_iter(text.lines().skip(1)), ["saved,", "a,", "b,", "c,", "fresh,"]);
        assert_eq!(std::fs::read_dir(directory).unwrap().count(), 1);
    }
}
