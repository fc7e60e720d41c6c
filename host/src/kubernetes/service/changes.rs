//! Notices SIGHUP, and changes to the config and the files that it names.
//!
//! It polls, since that sees through a ConfigMap's swap of links, which file notification does not.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Succession;
use crate::config::{Config, ConfigFile};
use crate::plugin::registry::SCHEME;

const POLL_EVERY: Duration = Duration::from_millis(300);

/// Device, inode, size and time of change, unless the file is not there.
type Signature = Option<(u64, u64, u64, i64, i64)>;

fn signature(path: &Path) -> Signature {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.dev(), metadata.ino(), metadata.size(), metadata.ctime(), metadata.ctime_nsec()))
}

pub struct Changes {
    hang_up: Arc<AtomicBool>,
    /// Each file, as it was when it was read, and at the last poll.
    files: Vec<(PathBuf, Signature, Signature)>,
    polled: Instant,
}

impl Changes {
    pub fn new() -> Self {
        let hang_up = Arc::new(AtomicBool::default());
        signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::clone(&hang_up))
            .expect("SIGHUP can be caught");
        Self { hang_up, files: Vec::new(), polled: Instant::now() }
    }

    /// Starts afresh. Call it before the config is read, so that no change slips through.
    pub fn watch_config(&mut self, path: &Path) {
        self.files.clear();
        self.watch(ConfigFile::locate(path));
    }

    /// Call it before those are read.
    pub fn watch_files_of(&mut self, config: &Config) {
        let finder = config.finder();
        let sources = config.plugins().filter_map(|plugin| plugin.source.as_deref());
        let plugins = sources.flat_map(|source| finder.depends_on(source));
        plugins
            .chain(config.policies.iter().filter_map(|policy| policy.expected_workload.clone()))
            .for_each(|path| self.watch(path));
    }

    /// Call it once the plugins are extracted. The store's first record of a tag is no change.
    pub fn accept_fetched(&mut self, config: &Config) {
        let sources = config.plugins().filter_map(|plugin| plugin.source.as_deref());
        let references = sources.filter(|source| source.starts_with(SCHEME));
        let records = Vec::from_iter(references.flat_map(|it| config.finder().depends_on(it)));
        for (path, read, polled) in &mut self.files {
            if read.is_none() && records.contains(path) {
                (*read, *polled) = (signature(path), signature(path));
            }
        }
    }

    fn watch(&mut self, path: PathBuf) {
        let now = signature(&path);
        self.files.push((path, now, now));
    }

    /// A change counts once it has held for a whole poll, so that a file is not read half copied.
    pub fn take_reload(&mut self) -> Option<Succession> {
        if self.hang_up.swap(false, Ordering::Relaxed) {
            return Some(Succession::HangUp);
        }
        if self.polled.elapsed() < POLL_EVERY {
            return None;
        }
        self.polled = Instant::now();
        let mut is_settled = true;
        for (path, _, polled) in &mut self.files {
            let now = signature(path);
            is_settled &= std::mem::replace(polled, now) == now;
        }
        let has_changed = self.files.iter().any(|(_, read, polled)| read != polled);
        (is_settled && has_changed).then_some(Succession::Change)
    }
}
