//! Keeps what happens on the cluster as tables that a replay reads.
//!
//! A pod's duration is known only at its end, so the tables are kept in memory, and each is replaced
//! whole by a rename. Whenever the process dies, what is on disk can be read.

mod config;
mod tables;
mod timeline;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::facts::{PodFacts, Update};
use crate::cluster::Time;
use crate::config::Config;
use crate::failure::{Doing, Result};
use crate::problem::Problem;
use crate::process::Output;
use config::RecordedConfig;
use timeline::Timeline;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A large recording is saved less often, so that saving takes at most this share of the time.
const PAUSE_PER_SAVE: u32 = 20;

pub struct Recorder {
    directory: PathBuf,
    timeline: Timeline,
    recorded: RecordedConfig,
    /// As last written. It is written only when it changes, since the user may be editing it.
    config_text: Option<String>,
    is_dirty: bool,
    next_save: Instant,
}

impl Recorder {
    /// Writes nothing until there is a node to write.
    pub fn new(directory: &Path, config: &Config) -> Result<Self, Problem> {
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
        let timeline = Timeline::new(config.kubernetes.clone());
        Ok(Self {
            directory: directory.to_owned(),
            timeline,
            recorded: RecordedConfig::default(),
            config_text: None,
            is_dirty: false,
            next_save: Instant::now(),
        })
    }

    /// Takes in a config that has begun to serve.
    pub fn configure(&mut self, config: &Config) {
        self.timeline.settings = config.kubernetes.clone();
        self.timeline.routing = config.routing.clone();
        self.recorded.add(config);
        self.is_dirty = true;
    }

    /// These policies cannot run without the config values that a recording must not hold.
    pub fn leave_out(&mut self, policies: &[String]) {
        self.recorded.need_config.extend(policies.iter().cloned());
        self.is_dirty = true;
    }

    pub fn see(&mut self, time: Time, update: &Update) {
        self.is_dirty |= self.timeline.see(time, update);
    }

    pub fn booked(&mut self, time: Time, pod: &PodFacts) {
        self.timeline.booked(time, pod);
    }

    pub fn save_if_due(&mut self) {
        if Instant::now() >= self.next_save {
            self.save();
        }
    }

    /// A failure is logged and tried again: a full disk must not stop a scheduler.
    pub fn save(&mut self) {
        if !self.is_dirty || self.timeline.nodes.is_empty() {
            return;
        }
        let start = Instant::now();
        let pause = match self.write() {
            Ok(()) => {
                self.is_dirty = false;
                SHORTEST_PAUSE.max(start.elapsed() * PAUSE_PER_SAVE)
            }
            Err(failure) => {
                tracing::error!("the recording is not saved: {failure}");
                Duration::from_secs(30)
            }
        };
        self.next_save = Instant::now() + pause;
    }

    /// In an order in which no file names what those on disk lack.
    fn write(&mut self) -> Result {
        const WRITING: &str = "write a table";
        let (config_text, is_first) = (self.recorded.text(), self.config_text.is_none());
        self.replace("nodes.csv", &tables::nodes(&self.timeline).doing(WRITING)?)?;
        self.replace("events.csv", &tables::events(&self.timeline).doing(WRITING)?)?;
        let requests = tables::requests(&self.timeline, &self.recorded).doing(WRITING)?;
        if is_first {
            self.replace("requests.csv", &requests)?;
        }
        if self.config_text.as_ref() != Some(&config_text) {
            self.replace("berth.toml", config_text.as_bytes())?;
            self.config_text = Some(config_text);
        }
        if is_first { Ok(()) } else { self.replace("requests.csv", &requests) }
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result {
        let mut output = Output::new(&self.directory.join(name), std::iter::empty())?;
        output.file.write_all(bytes).doing(format_args!("write {name}"))?;
        output.commit()
    }
}
