//! An output file that appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::failure::{Doing, Result};
use crate::problem::Problem;

/// It is written to a file without a name, so even `kill -9` leaves nothing behind.
pub struct Output {
    target: PathBuf,
    /// A device or a pipe, such as /dev/stdout, is written to and never replaced.
    is_stream: bool,
    pub file: File,
}

impl Output {
    /// Finds out now whether the file can be written. It may not be one of `inputs`.
    pub fn new<'a>(
        path: &Path,
        mut inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Self, Problem> {
        let refuse = |why: &dyn std::fmt::Display| {
            Problem::new(format!("cannot write {}: {why}", path.display()))
        };
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(fs::Metadata::is_dir)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(refuse(&"it is a directory"));
        }
        let is_stream = existing.is_some_and(|metadata| !metadata.is_file())
            || path.starts_with("/dev/stdout")
            || path.starts_with("/dev/fd");
        let target =
            path.canonicalize().ok().filter(|_| !is_stream).unwrap_or_else(|| path.to_owned());
        if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == target)) {
            return Err(refuse(&"it is an input of this command"));
        }
        let file = if is_stream {
            tempfile::tempfile()
        } else {
            tempfile::tempfile_in(directory_of(&target))
        };
        Ok(Self { file: file.map_err(|error| refuse(&error.kind()))?, target, is_stream })
    }

    pub fn commit(mut self) -> Result {
        self.publish().doing(format_args!("write {}", self.target.display()))
    }

    fn publish(&mut self) -> io::Result<()> {
        self.file.rewind()?;
        if self.is_stream {
            return io::copy(&mut self.file, &mut File::options().append(true).open(&self.target)?)
                .map(drop);
        }
        let permissions = fs::metadata(&self.target)
            .map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut named = tempfile::Builder::new()
            .prefix(".berth-")
            .permissions(permissions)
            .tempfile_in(directory_of(&self.target))?;
        io::copy(&mut self.file, named.as_file_mut())?;
        named.persist(&self.target)?;
        Ok(())
    }
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
