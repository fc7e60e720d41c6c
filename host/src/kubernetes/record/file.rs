//! A table on disk that grows, and that is whole whenever the process dies.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::cluster::Catalog;
use crate::kubernetes::tables::Table;

/// Its settled rows never change. Behind them stand those that are still open, which each save
/// writes anew.
pub struct GrowingTable {
    table: Table,
    /// The last save, with the offsets between which its settled rows lie.
    saved: Option<(File, u64, u64)>,
    /// How many resources the saved rows have.
    resources: usize,
    /// Rows that have settled since, each with its number of resources.
    fresh: Vec<(String, usize)>,
    pub unsaved_bytes: usize,
}

impl GrowingTable {
    pub fn new(table: Table) -> Self {
        Self { table, saved: None, resources: 0, fresh: Vec::new(), unsaved_bytes: 0 }
    }

    pub fn settle(&mut self, row: String, catalog: &Catalog) {
        self.unsaved_bytes += row.len();
        self.fresh.push((row, catalog.resources.len()));
    }

    pub fn has_news(&self) -> bool {
        self.saved.is_none() || !self.fresh.is_empty()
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
        let padded = |row: &str, had: usize| {
            format!("{}{}\n", row.trim_end_matches('\n'), ",".repeat(resources - had))
        };

        out.write_all(self.table.header(catalog).as_bytes())?;
        let start = out.stream_position()?;
        if let Some((file, from, to)) = &mut self.saved {
            file.seek(SeekFrom::Start(*from))?;
            let mut settled = file.take(*to - *from);
            match self.resources == resources {
                true => io::copy(&mut settled, out.get_mut().as_file_mut()).map(drop)?,
                false => BufReader::new(settled)
                    .lines()
                    .try_for_each(|row| out.write_all(padded(&row?, self.resources).as_bytes()))?,
            }
        }
        self.fresh.iter().try_for_each(|(row, had)| out.write_all(padded(row, *had).as_bytes()))?;
        let end = out.stream_position()?;
        open.try_for_each(|row| out.write_all(row.as_bytes()))?;
        let size = out.stream_position()?;

        let temporary = out.into_inner()?;
        temporary.as_file().sync_data()?;
        let file = temporary.persist(directory.join(self.table.file_name()))?;
        *self = Self { saved: Some((file, start, end)), resources, ..Self::new(self.table) };
        Ok(size)
    }
}
