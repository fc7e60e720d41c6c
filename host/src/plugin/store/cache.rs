//! Extracted copies, each under the hash of the file that it came from.
//!
//! A file appears only by rename, and is never written again: overwriting a loaded library crashes
//! its process. Two locks guard removal. Writers hold a shared lock on `staging`, and users of an
//! entry hold one on its directory. Cleaning either needs its lock exclusively.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempPath};

use super::directory::create_private;

const BUFFER_BYTES: usize = 1 << 16;

pub struct Cache {
    entries: PathBuf,
    staging: PathBuf,
}

impl Cache {
    pub fn open(root: &Path) -> io::Result<Self> {
        let cache = Self { entries: root.join("cache"), staging: root.join("staging") };
        create_private(&cache.entries)?;
        create_private(&cache.staging)?;
        // If no writer holds the lock, any staged file was left by a process that was killed.
        let lock = File::open(&cache.staging)?;
        if lock.try_lock().is_ok() {
            fs::read_dir(&cache.staging)?.try_for_each(|leftover| remove(&leftover?.path()))?;
        }
        Ok(cache)
    }

    pub fn path(&self) -> &Path {
        &self.entries
    }

    /// Until the result is dropped, nothing is pruned.
    pub fn start_writing(&self) -> io::Result<File> {
        let lock = File::open(&self.staging)?;
        lock.lock_shared().map(|()| lock)
    }

    /// Starts to verify, and where needed to fill, the entry of one hash.
    pub fn entry(&self, sha256: &str) -> io::Result<Entry<'_>> {
        Ok(Entry {
            cache: self,
            path: self.entries.join(sha256),
            staged: Vec::new(),
            _writing: self.start_writing()?,
        })
    }

    /// Writes a file of the store that must outlast a crash, whole or not at all. Returns false if it
    /// was there already. Unless it may `replace`, another file at `path` is an error.
    pub fn save(&self, path: &Path, bytes: &[u8], replace: bool) -> io::Result<bool> {
        let is_there = || fs::read(path).is_ok_and(|there| there == bytes);
        if is_there() {
            return Ok(false);
        }
        let (_writing, directory) = (self.start_writing()?, path.parent().unwrap_or(path));
        let mut file = NamedTempFile::new_in(&self.staging)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        create_private(directory)?;
        match if replace { file.persist(path) } else { file.persist_noclobber(path) } {
            Ok(_) => File::open(directory)?.sync_all().map(|()| true),
            Err(_) if is_there() => Ok(false),
            Err(failed) => Err(failed.error),
        }
    }

    /// Waits for the writers to end. Until the result is dropped, no other starts.
    pub fn stop_writers(&self) -> io::Result<File> {
        let lock = File::open(&self.staging)?;
        lock.lock().map(|()| lock)
    }

    /// Removes each entry that has no lease. Writers are about to take one, so stop them first.
    pub fn prune(&self) -> io::Result<Pruned> {
        let mut pruned = Pruned::default();
        for entry in fs::read_dir(&self.entries)? {
            let path = entry?.path();
            if path.is_dir() && File::open(&path)?.try_lock().is_err() {
                pruned.in_use += 1;
            } else {
                remove(&path)?;
                pruned.removed += 1;
            }
        }
        Ok(pruned)
    }
}

#[derive(Default)]
pub struct Pruned {
    pub removed: u64,
    pub in_use: u64,
}

/// An entry under construction. Dropping it leaves the cache as it was.
pub struct Entry<'a> {
    cache: &'a Cache,
    path: PathBuf,
    staged: Vec<(TempPath, PathBuf)>,
    _writing: File,
}

impl Entry<'_> {
    /// Whether the entry has this file, undamaged.
    pub fn holds(&self, name: &Path, sha256: &str) -> bool {
        self.is_sound(name, |mut file| Ok(copy_hashing(&mut file, &mut io::sink())? == sha256))
    }

    /// The same where its content is at hand, since comparing is far quicker than hashing.
    pub fn holds_content(&self, name: &Path, content: &[u8]) -> bool {
        self.is_sound(name, |mut file| {
            let mut buffer = vec![0; BUFFER_BYTES];
            for expected in content.chunks(BUFFER_BYTES) {
                file.read_exact(&mut buffer[..expected.len()])?;
                if buffer[..expected.len()] != *expected {
                    return Ok(false);
                }
            }
            Ok(file.read(&mut buffer)? == 0)
        })
    }

    fn is_sound(&self, name: &Path, verify: impl FnOnce(File) -> io::Result<bool>) -> bool {
        let path = self.path.join(name);
        let is_plain = fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_file());
        let holds = is_plain && File::open(&path).and_then(verify).unwrap_or(false);
        if is_plain && !holds {
            tracing::warn!("{} is damaged; extracting it again", path.display());
        }
        holds
    }

    /// Writes a file to the staging directory, and returns the hash of what was written.
    pub fn stage(&mut self, name: &Path, content: &mut dyn Read) -> io::Result<String> {
        let mut file = NamedTempFile::new_in(&self.cache.staging)?;
        let sha256 = copy_hashing(content, &mut file)?;
        file.as_file().set_permissions(Permissions::from_mode(0o500))?;
        self.staged.push((file.into_temp_path(), self.path.join(name)));
        Ok(sha256)
    }

    /// Renames the staged files into the entry. No fsync is needed, since every start verifies
    /// them.
    pub fn publish(self) -> io::Result<Lease> {
        if fs::symlink_metadata(&self.path).is_ok_and(|metadata| !metadata.is_dir()) {
            remove(&self.path)?;
        }
        create_private(&self.path)?;
        let lock = File::open(&self.path)?;
        lock.lock_shared()?;
        for (staged, path) in self.staged {
            create_private(path.parent().unwrap_or(&self.path))?;
            if path.is_dir() {
                remove(&path)?;
            }
            staged.persist(path)?;
        }
        Ok(Lease { path: self.path, _lock: lock })
    }
}

/// Keeps an entry from being pruned.
pub struct Lease {
    path: PathBuf,
    _lock: File,
}

impl Lease {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Removes a file or a tree, without following links.
fn remove(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A hash as people write it, in the form that [`sha256`] gives.
pub fn parse_sha256(text: &str) -> Option<String> {
    hex::decode(text).ok().filter(|bytes| bytes.len() == 32).map(hex::encode)
}

pub fn copy_hashing(from: &mut dyn Read, to: &mut impl Write) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; BUFFER_BYTES]);
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_is_changed_cut_or_lengthened_is_not_held() {
        let (root, name) = (tempfile::tempdir().unwrap(), Path::new("library"));
        let cache = Cache::open(root.path()).unwrap();
        let content = vec![7; 2 * BUFFER_BYTES + 1];
        let mut entry = cache.entry("hash").unwrap();
        entry.stage(name, &mut &*content).unwrap();
        entry.publish().unwrap();
        let entry = cache.entry("hash").unwrap();
        assert!(entry.holds_content(name, &content) && entry.holds(name, &sha256(&content)));
        let (changed, longer) = ([&content[1..], &[8]].concat(), [&content[..], &[7]].concat());
        for other in [&changed, &longer, &content[1..]] {
            assert!(!entry.holds_content(name, other) && !entry.holds(name, &sha256(other)));
        }
    }
}
