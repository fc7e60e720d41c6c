//! Whether a directory is fit to load code from. An error is the reason, with the path in it.

use std::fmt::Display;
use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags};
use rustix::process::{getegid, geteuid};

pub fn cause(path: &Path, why: impl Display) -> String {
    format!("cannot use {}: {why}", path.display())
}

/// Makes directories that only we can enter.
pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn lasting_parent(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let parent = plugin_dir.map(Path::to_owned).or_else(dirs::data_dir);
    parent.ok_or_else(|| "there is no applications directory, since there is no home".into())
}

/// Berth's own directory inside `plugin_dir` or the OS's applications directory, made if need be.
pub fn lasting(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let root = real_parent(&lasting_parent(plugin_dir)?, plugin_dir.is_some())?.join("berth");
    if fs::symlink_metadata(&root).is_err() {
        create_private(&root).map_err(|error| cause(&root, error))?;
    }
    check_private(&root)?;
    check_usable(&root)?;
    Ok(root)
}

/// The same directory, for reading only: it may be absent, read-only or noexec.
pub fn trusted(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let parent = lasting_parent(plugin_dir)?;
    if fs::symlink_metadata(parent.join("berth")).is_ok() {
        check_private(&real_parent(&parent, plugin_dir.is_some())?.join("berth"))?;
    }
    Ok(parent.join("berth"))
}

/// Makes `parent` if need be, and resolves its links. Unless the operator named it, nobody else may
/// be able to swap what is inside it.
pub fn real_parent(parent: &Path, is_named: bool) -> Result<PathBuf, String> {
    let real =
        create_private(parent).and_then(|()| parent.canonicalize()).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::AlreadyExists => cause(parent, "it is not a directory"),
            _ => cause(parent, error),
        })?;
    for ancestor in real.ancestors().filter(|_| !is_named) {
        let metadata = fs::metadata(ancestor).map_err(|error| cause(ancestor, error))?;
        if others_can_swap_entries(&metadata) {
            return Err(cause(
                parent,
                format_args!("{} is open to other users, who can write to it", ancestor.display()),
            ));
        }
    }
    Ok(real)
}

fn others_can_swap_entries(directory: &Metadata) -> bool {
    let (us, our_group) = (geteuid().as_raw(), getegid().as_raw());
    // Many systems give each user a group of their own, with the same number.
    let is_own_group = directory.gid() == our_group && our_group == us;
    let others_write = directory.mode() & if is_own_group { 0o002 } else { 0o022 } != 0;
    let is_sticky = directory.mode() & 0o1000 != 0;
    (others_write && !is_sticky) || ![0, us].contains(&directory.uid())
}

/// Checks that a directory is ours alone, without following a link.
pub fn check_private(path: &Path) -> Result<(), String> {
    let metadata = fs::symlink_metadata(path).map_err(|error| cause(path, error))?;
    match () {
        () if metadata.is_symlink() => Err(cause(path, "it is a link")),
        () if !metadata.is_dir() => Err(cause(path, "it is not a directory")),
        () if metadata.uid() != geteuid().as_raw() => {
            Err(cause(path, "it belongs to another user"))
        }
        // The group that a set-group-id parent hands down gets no access from these bits.
        () if metadata.mode() & 0o077 != 0 => Err(cause(
            path,
            format_args!(
                "it is open to other users (mode {:o}; chmod 700 mends that)",
                metadata.mode() & 0o777
            ),
        )),
        () => Ok(()),
    }
}

/// Checks that libraries can be written to a directory, and run from it.
pub fn check_usable(path: &Path) -> Result<(), String> {
    let flags = rustix::fs::statvfs(path).map_err(|error| cause(path, error))?.f_flag;
    let is_read_only = flags.contains(StatVfsMountFlags::RDONLY)
        || rustix::fs::access(path, Access::WRITE_OK).is_err()
        || fs::metadata(path).is_ok_and(|metadata| metadata.permissions().readonly());
    if is_read_only {
        return Err(cause(path, "it is read-only"));
    }
    #[cfg(target_os = "linux")]
    if flags.contains(StatVfsMountFlags::NOEXEC) {
        return Err(cause(path, "it is mounted noexec"));
    }
    Ok(())
}
