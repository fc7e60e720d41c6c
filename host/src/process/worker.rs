//! The worker's side: it takes one task from the supervisor, and never outlives it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Task;
use crate::config::Config;
use crate::failure::{Doing, Result};
use crate::logging::LogOptions;
use crate::plugin::{Board, Environment, Page};

/// Where a worker finds its socket to the supervisor. The board and the task's files follow.
pub(super) const FIRST_FD: RawFd = 3;

/// The first line that the supervisor sends.
#[derive(Serialize, Deserialize)]
pub(super) struct Order<T> {
    pub task: T,
    pub log: LogOptions,
    pub file_count: usize,
    /// To remove if the supervisor is killed before it can.
    pub temporary_dir: Option<PathBuf>,
}

/// Each line that a worker sends.
#[derive(Serialize, Deserialize)]
pub(super) enum Report<Output> {
    Done(Result<Output>),
}

/// What a task has to work with.
pub struct Worker {
    pub board: &'static Page,
    pub log: LogOptions,
    pub files: Vec<File>,
}

impl Worker {
    pub fn environment<'a>(&self, config: &'a Config, seed: u64, is_live: bool) -> Environment<'a> {
        let (board, log_level) = (self.board, self.log.log_level);
        Environment {
            board,
            document: &config.document,
            seed,
            is_live,
            log_level,
            extended_metrics: config.extended_metrics,
        }
    }
}

/// The whole life of a worker process.
pub fn work<T: Task>() -> Result {
    const STARTING: &str = "start a worker, which only `berth` itself can do";
    super::signals::catch_stop_signals();
    let mut socket = UnixStream::from(inherit(0).doing(STARTING)?);
    let board = Board::map(&inherit(1).doing(STARTING)?.into()).doing(STARTING)?;
    let mut lines = BufReader::new(socket.try_clone().doing(STARTING)?).lines();
    let first_line = lines.next().transpose().doing(STARTING)?.unwrap_or_default();
    let order: Order<T> = serde_json::from_str(&first_line).doing(STARTING)?;
    let files = (0..order.file_count).map(|index| inherit(2 + index as RawFd).map(File::from));
    let files = files.collect::<Result<_, _>>().doing(STARTING)?;
    order.log.install();

    std::thread::spawn(move || {
        lines.map_while(Result::ok).for_each(drop);
        // The socket has closed, so the supervisor is dead.
        order.temporary_dir.iter().for_each(|directory| drop(std::fs::remove_dir_all(directory)));
        signal_hook::low_level::exit(1)
    });

    let mut worker = Worker { board: Box::leak(Box::new(board)), log: order.log, files };
    let report = Report::Done(order.task.perform(&mut worker));
    send(&mut socket, &report).doing("report to the supervisor")
}

pub(super) fn send(socket: &mut UnixStream, message: &impl Serialize) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Takes over a descriptor from the supervisor, and keeps it from programs that a plugin starts.
fn inherit(index: RawFd) -> std::io::Result<OwnedFd> {
    // SAFETY: the supervisor opened it for us, and each is taken once.
    let fd = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(FIRST_FD + index) });
    rustix::io::fcntl_setfd(&*fd, rustix::io::FdFlags::CLOEXEC)?;
    Ok(std::mem::ManuallyDrop::into_inner(fd))
}
