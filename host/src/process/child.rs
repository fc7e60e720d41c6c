//! One worker, as its supervisor sees it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::Sender;
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Task;
use super::link::send;
use super::worker::{FIRST_FD, Order};
use crate::failure::{Culprit, Failure, Fault};
use crate::plugin::{Board, Call};
use crate::problem::Problem;

/// A line from the worker with this number, or `None` once its socket has closed.
pub type Heard = (usize, Option<String>);

/// Dropping it ends the worker.
pub struct Child {
    process: process::Child,
    pub board: Board,
    socket: UnixStream,
    /// The call that was running at the last look, and for how long it has been.
    watched: Option<(Call, Duration)>,
}

/// How a worker ended without a result.
pub enum Death {
    /// In a call, or past the timeout in one.
    InCall { fault: Fault, is_load: bool, is_killed: bool },
    /// Between calls, which a plugin's own thread or a stray write can cause.
    Unexplained { how: String, suspects: Vec<Culprit> },
}

impl Child {
    pub(super) fn spawn<T: Task>(
        order: &Order<T>,
        files: &[&File],
        number: usize,
        heard: Sender<Heard>,
    ) -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let shared = shared_file()?;
        let board = Board::map(&shared)?;
        let mut fds: Vec<OwnedFd> = vec![theirs.into(), shared.into()];
        for file in files {
            fds.push(file.as_fd().try_clone_to_owned()?);
        }
        let mappings =
            (FIRST_FD..).zip(fds).map(|(child_fd, parent_fd)| FdMapping { parent_fd, child_fd });
        // What a plugin prints goes to stderr, so that it cannot spoil a result.
        let process = Command::new(own_binary()?)
            .args(["worker", T::NAME])
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .fd_mappings(mappings.collect())
            .map_err(io::Error::other)?
            .spawn()?;
        // A worker that is already dead is found out by its status.
        let _ = send(&mut socket, order);
        // A worker that is stopped must not stop us with it.
        socket.set_write_timeout(Some(Duration::from_secs(5)))?;
        let child = Self { process, board, socket, watched: None };

        let lines = BufReader::new(child.socket.try_clone()?).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            lines.map(Some).chain([None]).try_for_each(|line| heard.send((number, line)))
        });
        Ok(child)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// A worker that is dead by now is found out by its status.
    pub fn instruct(&mut self, instruction: &impl serde::Serialize) {
        let _ = send(&mut self.socket, instruction);
    }

    /// Asks for an orderly end.
    pub fn interrupt(&mut self) {
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Call it regularly, with the time since the last look. It ends a worker whose call has hung.
    pub fn look(&mut self, elapsed: Duration, timeout: Duration) -> Option<Death> {
        if self.has_ended() {
            // A process that a plugin forked may hold the socket open. What was sent is still read.
            let _ = self.socket.shutdown(std::net::Shutdown::Read);
            return None;
        }
        let running = self.board.running_call();
        self.watched = match self.watched {
            Some((call, age)) if Some(call) == running => {
                Some((call, if self.is_suspended() { age } else { age + elapsed }))
            }
            _ => running.map(|call| (call, Duration::ZERO)),
        };
        let (call, _) = self.watched.filter(|(_, age)| *age >= timeout)?;
        let fault = self
            .board
            .fault_of(call, format!("did not return within the call_timeout of {timeout:?}"));
        self.end();
        Some(Death::InCall { fault, is_load: call.is_load(), is_killed: false })
    }

    /// Ctrl-Z or a debugger is no hang.
    fn is_suspended(&self) -> bool {
        let Ok(mut system) = System::new() else { return false };
        let pid = sysinfo::Pid::from_u32(self.process.id());
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        system.process(pid).is_some_and(|process| {
            matches!(process.status(), ProcessStatus::Stop | ProcessStatus::Tracing)
        })
    }

    fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.process.kill();
        self.process.wait().ok()
    }

    /// Lets a worker that has reported finish its exit, which flushes what C plugins printed.
    pub fn await_exit(&mut self) {
        let pauses =
            std::iter::successors(Some(Duration::from_micros(50)), |pause| Some(*pause * 5 / 4));
        for pause in pauses.take_while(|pause| *pause < Duration::from_millis(200)) {
            if self.has_ended() {
                break;
            }
            std::thread::sleep(pause);
        }
    }

    /// Why a worker whose socket has closed gave no result.
    pub fn post_mortem(&mut self) -> Death {
        self.await_exit();
        let status = self.end();
        let how = match status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((_, Some(signal))) => format!("crashed with {}", describe_signal(signal)),
            _ => "ended".to_owned(),
        };
        // Nothing that a plugin does by accident sends SIGKILL, and 101 is our own panic.
        let is_killed = status.is_some_and(|status| status.signal() == Some(Signal::KILL.as_raw()));
        let is_ours = is_killed || status.is_some_and(|status| status.code() == Some(101));
        match self.board.running_call() {
            Some(call) => Death::InCall {
                fault: self.board.fault_of(call, how),
                is_load: call.is_load(),
                is_killed,
            },
            None => Death::Unexplained {
                how,
                suspects: if is_ours { Vec::new() } else { self.board.suspects() },
            },
        }
    }
}

/// Even after an upgrade has replaced its file, a worker must be of the same build as we are.
fn own_binary() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !path.exists() { "/proc/self/exe".into() } else { path })
}

impl Death {
    /// The instance that is certainly to blame.
    pub fn culprit(&self) -> Option<&Culprit> {
        match self {
            Self::InCall { fault, is_killed: false, .. } => Some(&fault.culprit),
            Self::InCall { .. } | Self::Unexplained { .. } => None,
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

fn describe_signal(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), str::to_owned);
    match &*name {
        "SIGSEGV" | "SIGBUS" => {
            format!("{name} (a segmentation fault: bad memory access or stack overflow)")
        }
        "SIGABRT" => format!("{name} (abort)"),
        "SIGKILL" => format!("{name} (killed from outside, perhaps for lack of memory)"),
        _ => name,
    }
}

impl From<Death> for Failure {
    fn from(death: Death) -> Self {
        match death {
            Death::InCall { fault, is_load: true, .. } => {
                let message = format!(
                    "cannot load `{}`: its constructor or entry {}",
                    fault.culprit.plugin, fault.message
                );
                Problem::new(message)
                    .help(
                        "the plugin's author must mend this; --in-process runs it under a debugger",
                    )
                    .into()
            }
            Death::InCall { fault, .. } => Box::new(fault).into(),
            Death::Unexplained { how, suspects } if suspects.is_empty() => {
                Self::Other(format!("the worker {how}"))
            }
            Death::Unexplained { how, suspects } => Self::Suspected { how, suspects },
        }
    }
}

/// A file that needs no directory, since none may be writable.
#[cfg(target_os = "linux")]
fn shared_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("berth-board", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn shared_file() -> io::Result<File> {
    tempfile::tempfile()
}
