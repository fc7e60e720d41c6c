//! Writes a set of new files, and overwrites none.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::failure::{Doing, Failure, Result};
use crate::problem::Problem;

/// Each file is a path within `directory`, and its text. After an error, none of them is left.
pub fn write_new(directory: &Path, files: &[(impl AsRef<Path>, impl AsRef<str>)]) -> Result {
    write_with_modes(directory, files, |_, text| if text.starts_with("#!") { 0o777 } else { 0o666 })
}

/// The same, where `mode_of` gives each file's permissions from its path and text.
pub fn write_with_modes(
    directory: &Path,
    files: &[(impl AsRef<Path>, impl AsRef<str>)],
    mode_of: impl Fn(&Path, &str) -> u32,
) -> Result {
    let paths: Vec<_> = files.iter().map(|(name, _)| directory.join(name)).collect();
    let existing = paths.iter().filter(|path| fs::symlink_metadata(path).is_ok());
    let refusal = |path: &Path| {
        Problem::new(format!("{} is there already", path.display())).help("name another directory")
    };
    Failure::unless_empty(existing.take(1).map(|path| refusal(path)).collect())?;

    for (index, (path, (_, text))) in paths.iter().zip(files).enumerate() {
        let mode = mode_of(path, text.as_ref());
        let created = fs::create_dir_all(path.parent().unwrap_or(directory))
            .and_then(|()| File::options().write(true).create_new(true).mode(mode).open(path));
        let ours = index + usize::from(created.is_ok());
        if let Err(error) = created.and_then(|mut file| file.write_all(text.as_ref().as_bytes())) {
            paths[..ours].iter().for_each(|path| drop(fs::remove_file(path)));
            return Err(error).doing(format_args!("write {}", path.display()));
        }
    }
    Ok(())
}
