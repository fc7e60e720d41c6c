//! Checks that a directory is safe to load code from. Each error gives the path and the reason.

use std::env::consts::OS;
use std::fmt::Display;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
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

fn persistent_parent(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let parent = plugin_dir.map(Path::to_owned).or_else(dirs::data_dir);
    parent.ok_or_else(|| "there is no applications directory, since there is no home".into())
}

/// Berth's own directory inside `plugin_dir` or the OS's applications directory, made if need be.
pub fn persistent_root(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let root = real_parent(&persistent_parent(plugin_dir)?, plugin_dir.is_some())?.join("berth");
    if fs::symlink_metadata(&root).is_err() {
        create_private(&root).map_err(|error| cause(&root, error))?;
    }
    check_store(&root, plugin_dir.is_some())?;
    check_usable(&root)?;
    Ok(root)
}

/// The path of `persistent_root`, checked only for reading: it may be absent, read-only or noexec.
pub fn persistent_root_for_reading(plugin_dir: Option<&Path>) -> Result<PathBuf, String> {
    let parent = persistent_parent(plugin_dir)?;
    if fs::symlink_metadata(parent.join("berth")).is_ok() {
        let is_named = plugin_dir.is_some();
        check_store(&real_parent(&parent, is_named)?.join("berth"), is_named)?;
    }
    Ok(parent.join("berth"))
}

/// Creates `parent` if needed, and resolves its links. Unless the operator configured the path, it
/// is refused if another user could replace its contents.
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

/// Checks that a directory belongs to us, without following a link.
pub fn check_ours(path: &Path) -> Result<Metadata, String> {
    let metadata = fs::symlink_metadata(path).map_err(|error| cause(path, error))?;
    match () {
        () if metadata.is_symlink() => Err(cause(path, "it is a link")),
        () if !metadata.is_dir() => Err(cause(path, "it is not a directory")),
        () if metadata.uid() != geteuid().as_raw() => {
            Err(cause(path, "it belongs to another user"))
        }
        () => Ok(metadata),
    }
}

/// Checks that only we can access the store. A pod's `fsGroup` grants group access to a whole
/// volume at each mount, so in a configured directory that access is removed instead of refused.
fn check_store(root: &Path, is_named: bool) -> Result<(), String> {
    let mode = check_ours(root)?.mode() & 0o777;
    match (mode & 0o070 != 0, mode & 0o007 != 0) {
        (false, false) => Ok(()),
        (true, _) if is_named && mode & 0o002 == 0 => {
            match fs::set_permissions(root, Permissions::from_mode(mode & 0o700)) {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
                closed => closed.map_err(|error| cause(root, error)),
            }
        }
        _ => Err(cause(
            root,
            format_args!("it is open to other users (mode {mode:o}; chmod 700 mends that)"),
        )),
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
    if forbids_execution(mount_flags(path).map_err(|error| cause(path, error))?, OS) {
        return Err(cause(path, "it is mounted noexec"));
    }
    Ok(())
}

/// macOS has `noexec` only in `statfs`, and Linux has it in `statvfs`.
fn mount_flags(path: &Path) -> rustix::io::Result<u64> {
    #[cfg(target_os = "macos")]
    return rustix::fs::statfs(path).map(|mount| mount.f_flags.into());
    #[cfg(not(target_os = "macos"))]
    rustix::fs::statvfs(path).map(|mount| mount.f_flag.bits())
}

/// The bit is `MNT_NOEXEC` on macOS, and `ST_NOEXEC` on Linux.
fn forbids_execution(mount_flags: u64, os: &str) -> bool {
    mount_flags & if os == "macos" { 0x4 } else { 0x8 } != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noexec_is_found_among_each_systems_mount_flags() {
        // On macOS 0x8 is nosuid, and on Linux 0x4 is nodev.
        for (os, flags, is_noexec) in [
            ("macos", 0x0480_d004, true),
            ("macos", 0x0480_d008, false),
            ("linux", 0x100e, true),
            ("linux", 0x1006, false),
        ] {
            assert_eq!(forbids_execution(flags, os), is_noexec, "{os} {flags:x}");
        }
    }
}
