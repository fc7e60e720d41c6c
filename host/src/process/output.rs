//! An output file that appears whole or not at all.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::failure::{Doing, Result};
use crate::problem::Problem;

/// The output goes to an unnamed file until `commit`, so even `kill -9` leaves nothing behind.
pub struct Output {
    target: Target,
    pub file: File,
}

enum Target {
    /// A regular file, which is replaced by rename.
    File(PathBuf),
    /// A device or a pipe, which is written to and never replaced.
    Stream(PathBuf),
    /// Standard output, under any path. Opening it a second time would overwrite what else is
    /// printed.
    Stdout,
}

impl Output {
    /// Checks up front that `path` can be written, and that it is not one of `inputs`.
    pub fn new<'a>(
        path: &Path,
        mut inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Self, Problem> {
        let refuse =
            |why: &dyn Display| Problem::new(format!("cannot write {}: {why}", path.display()));
        let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
        let existing = rustix::fs::stat(path).ok().map(identity);
        let is = |other: rustix::io::Result<_>| {
            existing.is_some() && other.ok().map(identity) == existing
        };
        let target = match () {
            () if inputs.any(|input| is(rustix::fs::stat(input))) => {
                return Err(refuse(&"it is an input of this command"));
            }
            () if path.is_dir() || path.to_string_lossy().ends_with('/') => {
                return Err(refuse(&"it is a directory"));
            }
            () if path == "-" || is(rustix::fs::fstat(io::stdout())) => Target::Stdout,
            () if existing.is_some() && !path.is_file() => Target::Stream(path.to_owned()),
            () => Target::File(path.canonicalize().unwrap_or_else(|_| path.to_owned())),
        };
        let file = match &target {
            Target::File(path) if !directory_of(path).is_dir() => {
                return Err(refuse(&"its directory does not exist"));
            }
            Target::File(path) => tempfile::tempfile_in(directory_of(path)),
            Target::Stream(_) | Target::Stdout => tempfile::tempfile(),
        };
        Ok(Self { file: file.map_err(|error| refuse(&error.kind()))?, target })
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.target, Target::Stdout)
    }

    pub fn commit(mut self) -> Result {
        self.file.rewind().doing("read an output back")?;
        match &self.target {
            Target::File(path) => {
                replace(path, &mut self.file).doing(format_args!("write {}", path.display()))
            }
            Target::Stream(path) => {
                let copied = File::options()
                    .append(true)
                    .open(path)
                    .and_then(|mut stream| io::copy(&mut self.file, &mut stream));
                copied.map(drop).doing(format_args!("write {}", path.display()))
            }
            Target::Stdout => to_stdout(&mut self.file),
        }
    }
}

/// Writes a result. A reader that stops early, as `head` does, is no failure.
pub fn to_stdout(result: &mut impl Read) -> Result {
    match io::copy(result, &mut io::stdout()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map(drop).doing("write the result"),
    }
}

fn replace(path: &Path, content: &mut File) -> io::Result<()> {
    let permissions =
        fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let mut named = tempfile::Builder::new()
        .prefix(".berth-")
        .permissions(permissions)
        .tempfile_in(directory_of(path))?;
    io::copy(content, named.as_file_mut())?;
    named.persist(path)?;
    Ok(())
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new("."))
}
