//! The worker's side: it takes one task from the supervisor, and never outlives it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use super::Task;
use super::link::{Link, Report, STOP, encode};
use crate::config::Config;
use crate::failure::{Doing, Result};
use crate::logging::LogOptions;
use crate::plugin::{Environment, Library, StatusMapping, StatusPage, trace_crashes};

/// Where a worker finds its socket to the supervisor. The status page and the task's files follow.
pub(super) const FIRST_FD: RawFd = 3;

/// The first line that the supervisor sends.
#[derive(Serialize, Deserialize)]
pub(super) struct WorkOrder<T> {
    pub task: T,
    pub log: LogOptions,
    pub file_count: usize,
    /// To remove if the supervisor is killed before it can.
    #[serde(with = "crate::os_path::optional")]
    pub temporary_dir: Option<PathBuf>,
}

/// What a task has to work with.
pub struct Worker {
    pub status_page: &'static StatusPage,
    pub log: LogOptions,
    pub files: Vec<File>,
    pub link: Link,
}

impl Worker {
    pub fn environment<'a>(&self, config: &'a Config, seed: u64, is_live: bool) -> Environment<'a> {
        let (status_page, log_level) = (self.status_page, self.log.log_level);
        Environment {
            status_page,
            document: &config.document,
            seed,
            is_live,
            log_level,
            extended_metrics: config.extended_metrics,
            open: Library::open,
        }
    }
}

/// The whole life of a worker process.
pub fn work<T: Task>() -> Result {
    const STARTING: &str = "start a worker, which only `berth` itself can do";
    super::signals::catch_stop_signals();
    // SIGHUP is for the supervisor, which reloads or dies by it.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::new(AtomicBool::default()))
        .doing(STARTING)?;
    let mut socket = UnixStream::from(inherit(0).doing(STARTING)?);
    let status_page = StatusMapping::map(&inherit(1).doing(STARTING)?.into()).doing(STARTING)?;
    let status_page: &StatusPage = Box::leak(Box::new(status_page));
    trace_crashes(status_page).doing(STARTING)?;
    let mut lines = BufReader::new(socket.try_clone().doing(STARTING)?).lines();
    let first_line = lines.next().transpose().doing(STARTING)?.unwrap_or_default();
    let order: WorkOrder<T> = serde_json::from_str(&first_line).doing(STARTING)?;
    let files = (0..order.file_count).map(|index| inherit(2 + index as RawFd).map(File::from));
    let files = files.collect::<Result<_, _>>().doing(STARTING)?;
    order.log.install();

    let (forward, instructions) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            match &*line {
                STOP => super::signals::request_stop(),
                // A task that has ended hears no more.
                _ => drop(forward.send(line)),
            }
        }
        // The socket has closed, so the supervisor is dead.
        order.temporary_dir.iter().for_each(|directory| drop(std::fs::remove_dir_all(directory)));
        signal_hook::low_level::exit(1)
    });

    let link = Link { socket: Some(socket.try_clone().doing(STARTING)?), instructions };
    let mut worker = Worker { status_page, log: order.log, files, link };
    let encoded = |result| encode(&Report::<T::Output>::Done(result));
    let report = encoded(order.task.perform(&mut worker))
        .or_else(|error| encoded(Err(error).doing("encode a worker's result")));
    report.and_then(|line| socket.write_all(&line)).doing("report to the supervisor")
}

/// Takes over a descriptor from the supervisor, and keeps it from programs that a plugin starts.
fn inherit(index: RawFd) -> std::io::Result<OwnedFd> {
    // SAFETY: the supervisor opened it for us, and each is taken once.
    let fd = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(FIRST_FD + index) });
    rustix::io::fcntl_setfd(&*fd, rustix::io::FdFlags::CLOEXEC)?;
    Ok(std::mem::ManuallyDrop::into_inner(fd))
}
