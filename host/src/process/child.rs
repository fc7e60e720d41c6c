//! One worker, as its supervisor sees it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::Sender;
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::link::{STOP, decode, encode};
use super::signals::STOP_TIMEOUT;
use super::worker::{FIRST_FD, WorkOrder};
use super::{Death, Task};
use crate::plugin::{Call, StatusMapping};

/// A worker that is suspended must not stop its supervisor with it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a worker that has crashed may take to die.
const CRASH_TIMEOUT: Duration = Duration::from_secs(2);

/// A line from the worker with this number, or `None` once its socket has closed.
pub type WorkerLine = (usize, Option<Vec<u8>>);

/// Dropping it ends the worker.
pub struct Child {
    process: process::Child,
    pub status_page: StatusMapping,
    socket: UnixStream,
    /// The call that was running at the last look, and for how long it has been.
    watched: Option<(Call, Duration)>,
    /// How long ago it was asked to stop.
    stopping_for: Option<Duration>,
    crashed_for: Duration,
    /// Why a message did not reach it.
    write_error: Option<io::Error>,
}

impl Child {
    pub(super) fn spawn<T: Task>(
        order: &WorkOrder<T>,
        files: &[&File],
        number: usize,
        heard: Sender<WorkerLine>,
    ) -> io::Result<Self> {
        let order = encode(order)?;
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let (shared, reader) = (shared_file()?, BufReader::new(socket.try_clone()?));
        let status_page = StatusMapping::map(&shared)?;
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
        let mut child = Self {
            process,
            status_page,
            socket,
            watched: None,
            stopping_for: None,
            crashed_for: Duration::ZERO,
            write_error: None,
        };
        child.write(Ok(order));

        // A read fails only when the worker is gone, and its status then says why.
        let lines = reader.split(b'\n').map_while(Result::ok);
        std::thread::Builder::new().spawn(move || {
            lines.map(Some).chain([None]).try_for_each(|line| heard.send((number, line)))
        })?;
        Ok(child)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// If it does not arrive, the worker is ended, and its death says why.
    pub fn instruct(&mut self, instruction: &impl Serialize) {
        self.write(encode(instruction));
    }

    /// Asks for an orderly end, which the worker has [`STOP_TIMEOUT`] to reach.
    pub fn stop(&mut self) {
        self.limit_life();
        self.write(Ok(format!("{STOP}\n").into()));
    }

    /// Gives a worker that is on its way out [`STOP_TIMEOUT`] to end.
    pub fn limit_life(&mut self) {
        self.stopping_for.get_or_insert_default();
    }

    fn write(&mut self, line: io::Result<Vec<u8>>) {
        let Err(error) = line.and_then(|line| self.socket.write_all(&line)) else { return };
        // A worker that is dead already is found out by its status.
        if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
            self.write_error.get_or_insert(error);
            self.end();
        }
    }

    /// Reads what was heard. Anything but a whole message is the end of the worker.
    pub fn receive<T: DeserializeOwned>(&mut self, line: Option<Vec<u8>>) -> Result<T, Box<Death>> {
        match line.map(|line| decode(&line)) {
            Some(Ok(message)) => Ok(message),
            Some(Err(error)) if !error.is_eof() => {
                self.end();
                Err(Death::blameless(format!("sent a message that cannot be read: {error}")).into())
            }
            _ => Err(self.post_mortem().into()),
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
        if self.status_page.crash().is_some() {
            self.crashed_for += elapsed;
            return (self.crashed_for >= CRASH_TIMEOUT)
                .then(|| Death::of(self.end(), &self.status_page));
        }
        let running = self.status_page.running_call();
        if let Some(age) = &mut self.stopping_for {
            *age += elapsed;
            if *age >= STOP_TIMEOUT {
                self.end();
                let how = format!("did not end within {STOP_TIMEOUT:?} of being asked to");
                return Some(match running {
                    Some(call) => Death::in_call(self.status_page.fault_of(call, how), false),
                    None => Death::blameless(how),
                });
            }
        }
        self.watched = match self.watched {
            Some((call, age)) if Some(call) == running => {
                Some((call, if self.is_suspended() { age } else { age + elapsed }))
            }
            _ => running.map(|call| (call, Duration::ZERO)),
        };
        let (call, _) = self.watched.filter(|(_, age)| *age >= timeout)?;
        let fault = self
            .status_page
            .fault_of(call, format!("did not return within the call_timeout of {timeout:?}"));
        self.end();
        Some(Death::in_call(fault, call.is_load()))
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
    fn post_mortem(&mut self) -> Death {
        self.await_exit();
        let status = self.end();
        match self.write_error.take() {
            Some(error) => Death::blameless(format!("could not be sent a message: {error}")),
            None => Death::of(status, &self.status_page),
        }
    }
}

/// Even after an upgrade has replaced its file, a worker must be of the same build as we are.
fn own_binary() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !path.exists() { "/proc/self/exe".into() } else { path })
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

/// A file that needs no directory, since none may be writable.
#[cfg(target_os = "linux")]
fn shared_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("berth-status", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn shared_file() -> io::Result<File> {
    tempfile::tempfile()
}
