//! Starts a live worker, and a process for each of its shadows.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::shadows::{ShadowProcess, ShadowProcesses};
use super::{ServeOptions, Stage, Succession, WorkerProcess};
use crate::cluster::PolicyId;
use crate::failure::{Doing, Result};
use crate::kubernetes::protocol::Instruction;
use crate::kubernetes::{Serve, Shadow};
use crate::logging::LogOptions;
use crate::process::{Child, Session, Setup, Supervisor, WorkerLine};

pub struct Launcher {
    kubeconfig: Option<PathBuf>,
    records: bool,
    pub log: LogOptions,
    identity: String,
    sockets: Vec<File>,
    heard: Sender<WorkerLine>,
    processes_started: usize,
}

impl Launcher {
    pub fn new(options: &ServeOptions, sockets: Vec<File>, heard: Sender<WorkerLine>) -> Self {
        Self {
            kubeconfig: options.kubeconfig.clone(),
            records: options.record.is_some(),
            log: options.log,
            identity: format!(
                "{}_{:016x}",
                rustix::system::uname().nodename().to_string_lossy(),
                fastrand::u64(..)
            ),
            sockets,
            heard,
            processes_started: 0,
        }
    }

    /// For a debugger: everything runs in this process, and the shadows too.
    pub fn run_here(&self, session: &Session) -> Result {
        let task =
            Serve { runs_shadows: true, ..self.task(session.setup.clone(), Vec::new(), false) };
        let sockets: Vec<_> = self.sockets.iter().collect();
        self.supervisor(session).run_here(task, &sockets, &[Instruction::TakeOver(Vec::new())])
    }

    /// `left_out` follows `Config::plugins`.
    pub(super) fn start(
        &mut self,
        session: Rc<Session>,
        left_out: &[bool],
        succession: Option<Succession>,
        running: &mut ShadowProcesses,
    ) -> Result<WorkerProcess> {
        let (number, started) = (self.next_number(), Instant::now());
        let mut setup = session.setup.clone();
        setup
            .extracted
            .iter_mut()
            .zip(left_out)
            .filter(|(_, is_out)| **is_out)
            .for_each(|(file, _)| *file = None);
        let (mut shadows, mut feeds) = (Vec::new(), Vec::new());
        for (policy, config) in session.config.policies.iter().enumerate() {
            if !config.shadow || left_out[policy] {
                continue;
            }
            let own_number = self.next_number();
            match self.start_shadow(&session, Shadow { setup: setup.clone(), policy }, own_number) {
                Ok((child, feed)) => {
                    running.0.push(ShadowProcess {
                        number: own_number,
                        worker: number,
                        policy,
                        child,
                        session: Rc::clone(&session),
                        orphaned_for: Duration::ZERO,
                    });
                    shadows.push(policy);
                    feeds.push(feed);
                }
                Err(failure) => {
                    tracing::error!("the shadow `{}` is left out: {failure}", config.name())
                }
            }
        }
        let task = self.task(setup, shadows, succession.is_some());
        let files: Vec<_> = feeds.iter().chain(&self.sockets).collect();
        let child = self.supervisor(&session).spawn(task, &files, number, self.heard.clone())?;
        Ok(WorkerProcess { number, child, session, stage: Stage::Loading, succession, started })
    }

    /// Returns the process, and the worker's end of the socket to it.
    fn start_shadow(
        &self,
        session: &Session,
        task: Shadow,
        number: usize,
    ) -> Result<(Child, File)> {
        let ends = UnixStream::pair().doing("make a socket")?;
        let [own, feed] = [ends.0, ends.1].map(|end| File::from(OwnedFd::from(end)));
        Ok((self.supervisor(session).spawn(task, &[&own], number, self.heard.clone())?, feed))
    }

    fn next_number(&mut self) -> usize {
        self.processes_started += 1;
        self.processes_started
    }

    fn task(&self, setup: Setup, shadows: Vec<PolicyId>, is_successor: bool) -> Serve {
        let (kubeconfig, records) = (self.kubeconfig.clone(), self.records);
        let identity = self.identity.clone();
        Serve { setup, shadows, identity, runs_shadows: false, kubeconfig, is_successor, records }
    }

    fn supervisor<'a>(&self, session: &'a Session) -> Supervisor<'a> {
        Supervisor {
            log: self.log,
            in_process: false,
            call_timeout: session.config.host.call_timeout,
            temporary_dir: session.store.temporary_dir(),
        }
    }
}
