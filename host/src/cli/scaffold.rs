//! Writes a set of new files, and overwrites none.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::failure::{Doing, Failure, Result};
use crate::problem::Problem;

/// Each file is a path within `directory`, and its text. After an error, none of them is left.
pub fn write_new(directory: &Path, files: &[(impl AsRef<Path>, impl AsRef<str>)]) -> Result {
    let paths: Vec<_> = files.iter().map(|(name, _)| directory.join(name)).collect();
    let existing = paths.iter().filter(|path| fs::symlink_metadata(path).is_ok());
    let refusal = |path: &Path| {
        Problem::new(format!("{} is there already", path.display())).help("name another directory")
    };
    Failure::unless_empty(existing.take(1).map(|path| refusal(path)).collect())?;

    for (index, (path, (_, text))) in paths.iter().zip(files).enumerate() {
        let created = fs::create_dir_all(path.parent().unwrap_or(directory))
            .and_then(|()| File::create_new(path));
        let ours = index + usize::from(created.is_ok());
        if let Err(error) = created.and_then(|mut file| file.write_all(text.as_ref().as_bytes())) {
            paths[..ours].iter().for_each(|path| drop(fs::remove_file(path)));
            return Err(error).doing(format_args!("write {}", path.display()));
        }
    }
    Ok(())
}
