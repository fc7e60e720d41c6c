//! The fallback directory. It is locked while in use, so that a later start can tell one that a
//! killed process left behind, and remove it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::directory::{cause, check_ours, check_usable, real_parent};

const PREFIX: &str = "berth-plugins-";

pub struct Temporary {
    // Fields drop in this order, so the directory is removed while it is still locked.
    directory: TempDir,
    _lock: File,
}

impl Temporary {
    pub fn new(work_dir: Option<&Path>) -> Result<Self, String> {
        let wanted = work_dir.map_or_else(std::env::temp_dir, Path::to_owned);
        let parent = real_parent(&wanted, work_dir.is_some())?;
        check_usable(&parent)?;
        sweep(&parent);
        loop {
            let made = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(&parent);
            let directory = made.map_err(|error| cause(&parent, error))?;
            let lock = File::open(directory.path()).and_then(|lock| lock.lock().map(|()| lock));
            // Another process's `sweep` may have removed the directory just before we locked it.
            if directory.path().exists() {
                return Ok(Self { _lock: lock.map_err(|error| cause(&parent, error))?, directory });
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Removes this user's fallback directories that no process has locked. Errors are ignored, since a
/// later sweep tries again.
pub fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for path in entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|entry| entry.path())
    {
        if check_ours(&path).is_ok()
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
