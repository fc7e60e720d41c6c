//! Keeps what happens on the cluster as tables that a replay reads.
//!
//! Each table is replaced whole by a rename, so whenever the process dies, what is on disk can be read.

mod file;
mod gang;
mod pod;
mod timeline;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::translation::facts::{PodFacts, Update};
use crate::cluster::Time;
use crate::config::Config;
use crate::failure::{Doing, Result};
use crate::input::Manifest;
use crate::problem::Problem;
use crate::process::{Output, Session};
use timeline::Timeline;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A large recording is saved less often, so that saving takes at most this share of the time, and
/// writes at most so many bytes a second.
const PAUSE_PER_SAVE: u32 = 20;
const BYTES_PER_SECOND: f64 = 4e6;
/// More rows than this do not wait for the next save in memory, but on disk.
const SPILL_BYTES: usize = 128 << 10;
/// While the disk takes nothing, so many rows are kept. Then the recording is cut.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;

pub struct Recorder {
    directory: PathBuf,
    timeline: Timeline,
    /// As last written. It is written only when it changes, since the user may be editing it.
    config_text: Option<String>,
    manifest: Option<Manifest>,
    has_failed: bool,
    is_dirty: bool,
    next_save: Instant,
}

impl Recorder {
    /// Writes nothing until there is a node to write.
    pub fn new(directory: &Path, config: &Rc<Config>) -> Result<Self, Problem> {
        let refusal = |why: &dyn std::fmt::Display| {
            Problem::new(format!("cannot record to {}: {why}", directory.display()))
        };
        std::fs::create_dir_all(directory).map_err(|error| refusal(&error))?;
        // The lock keeps a second recorder out for as long as this process lives.
        let lock = std::fs::File::open(directory).map_err(|error| refusal(&error))?;
        let is_used = std::fs::read_dir(directory)
            .map_err(|error| refusal(&error))?
            .flatten()
            .any(|entry| entry.file_name() != "lost+found");
        if lock.try_lock().is_err() || is_used {
            return Err(refusal(&"it is not empty, or another Berth is recording there")
                .help("name a new directory: a recording never overwrites another"));
        }
        tempfile::tempfile_in(directory).map_err(|error| refusal(&error.kind()))?;
        std::mem::forget(lock);
        tracing::info!("recording to {}", directory.display());
        let timeline = Timeline::new(Rc::clone(config));
        Ok(Self {
            directory: directory.to_owned(),
            timeline,
            manifest: None,
            has_failed: false,
            config_text: None,
            is_dirty: false,
            next_save: Instant::now(),
        })
    }

    /// Takes in a config that has begun to serve.
    pub fn configure(&mut self, session: &Session) {
        let (config, recorded) = (&session.config, &mut self.timeline.recorded);
        recorded.add(config);
        // A shadow's file may be missing.
        let files = config.policies.iter().zip(&session.setup.extracted);
        let lacking =
            files.filter(|(policy, file)| policy.plugin.source.is_some() && file.is_none());
        recorded.need_config.extend(lacking.map(|(policy, _)| policy.name().to_owned()));
        (self.timeline.translator.config, self.is_dirty) = (Rc::clone(config), true);
    }

    /// These policies cannot run without the config values that a recording must not hold.
    pub fn leave_out(&mut self, policies: &[String]) {
        self.timeline.recorded.need_config.extend(policies.iter().cloned());
        self.is_dirty = true;
    }

    pub fn see(&mut self, time: Time, update: &Update) {
        self.is_dirty |= !self.timeline.is_cut;
        self.timeline.see(time, update);
    }

    pub fn queued(&mut self, time: Time, uid: &str, order: u64) {
        self.timeline.queued(time, uid, order);
    }

    pub fn booked(&mut self, time: Time, pod: &PodFacts) {
        self.timeline.booked(time, pod);
    }

    pub fn save_if_due(&mut self) {
        if !self.has_failed && self.timeline.bytes_in_memory() > SPILL_BYTES {
            // The next save meets the same error, and reports it.
            self.has_failed = self.timeline.spill(&self.directory).is_err();
        }
        self.timeline.is_cut |=
            self.has_failed && self.timeline.bytes_in_memory() > MAX_BYTES_IN_MEMORY;
        if Instant::now() >= self.next_save {
            self.save();
        }
    }

    /// A failure is logged and tried again: a full disk must not stop a scheduler.
    pub fn save(&mut self) {
        if !self.is_dirty || !self.timeline.has_nodes() {
            return;
        }
        let start = Instant::now();
        let written = self.write();
        (self.is_dirty, self.has_failed) = (written.is_err(), written.is_err());
        let pause = match written {
            Ok(bytes) => SHORTEST_PAUSE
                .max(start.elapsed() * PAUSE_PER_SAVE)
                .max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)),
            Err(failure) => {
                tracing::error!("the recording is not saved: {failure}");
                Duration::from_secs(30)
            }
        };
        self.next_save = Instant::now() + pause;
    }

    /// In an order in which no file names what those on disk lack. Returns the size of the tables
    /// that it wrote.
    fn write(&mut self) -> Result<u64> {
        let Timeline { translator, recorded, is_cut, .. } = &self.timeline;
        let (unread, configs_left_out) =
            (translator.references.unread.iter().cloned().collect(), recorded.configs_left_out());
        let manifest =
            Manifest { is_cut: *is_cut, unread, configs_left_out, ..Manifest::default() };
        if self.manifest.as_ref() != Some(&manifest) {
            self.replace(Manifest::FILE_NAME, manifest.text().as_bytes())?;
            self.manifest = Some(manifest);
        }
        // Rows can name a queue of a new config, but the first config names the tables.
        if self.config_text.is_some() {
            self.write_config()?;
        }
        let written = self.timeline.save(&self.directory).doing("write a table")?;
        self.write_config().map(|()| written)
    }

    fn write_config(&mut self) -> Result {
        let text = self.timeline.recorded.text(false);
        if self.config_text.as_ref() != Some(&text) {
            self.replace("berth.toml", text.as_bytes())?;
            self.config_text = Some(text);
        }
        Ok(())
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result {
        let mut output = Output::new(&self.directory.join(name), std::iter::empty())?;
        output.file.write_all(bytes).doing(format_args!("write {name}"))?;
        output.commit()
    }
}
