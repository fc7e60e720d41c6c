//! The supervisor of `berth serve`. It keeps the sockets open, and a worker behind them.

mod changes;
mod draft;
mod ejections;
mod launch;
mod listen;
mod shadows;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::protocol::{Booking, Instruction, Note};
use super::record::Recorder;
use crate::config::{LAST_RESORT, OnFailure};
use crate::failure::{Culprit, Failure, Result};
use crate::logging::LogOptions;
use crate::problem::Problem;
use crate::process::{Child, Report, Session, TICK, Ticker, WorkerLine, stop_requests};
use changes::Changes;
use draft::Draft;
use ejections::Ejections;
use launch::Launcher;
use shadows::{ShadowNews, ShadowProcesses};

/// More restarts than this within the window, and the last resort serves alone.
const MOST_RESTARTS: usize = 5;
const RESTART_WINDOW: Duration = Duration::from_secs(600);

pub struct ServeOptions {
    pub config: PathBuf,
    pub overrides: Vec<String>,
    pub kubeconfig: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub log: LogOptions,
    pub in_process: bool,
}

/// Why a worker takes over from one that is still serving.
#[derive(Clone, Copy, PartialEq)]
enum Succession {
    /// The config or a file that it names has changed.
    Change,
    HangUp,
    /// The worker has asked for it, to free what departed nodes hold. No file is read again.
    Renewal,
}

impl Succession {
    fn is_reload(self) -> bool {
        self != Self::Renewal
    }
}

/// A worker, with the session whose extracted files it uses.
struct WorkerProcess {
    number: usize,
    child: Child,
    session: Rc<Session>,
    stage: Stage,
    succession: Option<Succession>,
    started: Instant,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Loading,
    Listing,
    /// A successor that waits for the bookings.
    Listed,
    Serving,
}

struct Service {
    config_path: PathBuf,
    launcher: Launcher,
    /// The last config and libraries that a worker has served with.
    good: Rc<Session>,
    /// The worker that has the sockets; the one that will take them over; and those on their way out.
    current: Option<WorkerProcess>,
    successor: Option<WorkerProcess>,
    leaving: Vec<WorkerProcess>,
    shadows: ShadowProcesses,
    bookings: Vec<Booking>,
    ejections: Ejections,
    changes: Changes,
    /// A reload that waits for a registry, while the present worker is tended as ever.
    reload: Option<(Succession, Draft)>,
    recorder: Option<Recorder>,
    has_served: bool,
    needs_renewal: bool,
    restarts: VecDeque<Instant>,
}

pub fn serve(options: ServeOptions) -> Result {
    let mut changes = Changes::new();
    let draft = Draft::read(&options.config, &options.overrides, &mut changes)?;
    let session = draft.open(&mut changes, options.log)?;
    let recorder = options.record.as_deref();
    let recorder = recorder.map(|path| Recorder::new(path, &session.config)).transpose()?;
    let (heard, inbox) = mpsc::channel();
    let launcher = Launcher::new(&options, listen::open(&session.config.kubernetes)?, heard);
    if options.in_process {
        return launcher.run_here(&session);
    }
    let mut service = Service {
        config_path: options.config,
        launcher,
        good: session.into(),
        current: None,
        successor: None,
        leaving: Vec::new(),
        shadows: ShadowProcesses::default(),
        bookings: Vec::new(),
        ejections: Ejections::default(),
        changes,
        reload: None,
        recorder,
        has_served: false,
        needs_renewal: false,
        restarts: VecDeque::new(),
    };
    let outcome = service.run(&inbox);
    service.recorder.iter_mut().for_each(Recorder::save);
    outcome
}

impl Service {
    fn run(&mut self, inbox: &mpsc::Receiver<WorkerLine>) -> Result {
        self.current = Some(self.start(self.good.clone(), None)?);
        let (mut ticker, mut is_stopping) = (Ticker::start(), false);
        while !(is_stopping && self.workers().next().is_none() && self.shadows.0.is_empty()) {
            if let Ok((number, line)) = inbox.recv_timeout(TICK) {
                self.hear(number, line)?;
            }
            let Some(elapsed) = ticker.tick() else { continue };
            self.look_for_hangs(elapsed)?;
            self.recorder.iter_mut().for_each(Recorder::save_if_due);
            match stop_requests() {
                0 => self.tend()?,
                1 if !std::mem::replace(&mut is_stopping, true) => {
                    tracing::info!("stopping");
                    self.leaving.extend(self.successor.take());
                    self.workers().for_each(|worker| worker.child.stop());
                }
                1 => {}
                _ => return Err(Failure::Interrupted),
            }
        }
        Ok(())
    }

    fn workers(&mut self) -> impl Iterator<Item = &mut WorkerProcess> {
        self.current.iter_mut().chain(&mut self.successor).chain(&mut self.leaving)
    }

    fn look_for_hangs(&mut self, elapsed: Duration) -> Result {
        let hung = self.workers().filter_map(|worker| {
            let death = worker.child.look(elapsed, worker.session.config.host.call_timeout)?;
            Some((worker.number, death))
        });
        for (number, death) in hung.collect::<Vec<_>>() {
            self.ended(number, Err(death.failure), &death.culprits)?;
        }
        let running: Vec<_> = self.workers().map(|worker| worker.number).collect();
        for news in self.shadows.look(elapsed, |worker| running.contains(&worker)) {
            self.take_shadow_news(news);
        }
        Ok(())
    }

    fn start(
        &mut self,
        session: Rc<Session>,
        succession: Option<Succession>,
    ) -> Result<WorkerProcess> {
        let left_out = self.ejections.left_out(&session, succession);
        self.launcher.start(session, &left_out, succession, &mut self.shadows)
    }

    /// Starts a worker where there is none, and a successor where one is called for.
    fn tend(&mut self) -> Result {
        if self.current.is_none() && !self.promote_successor() {
            let is_too_soon = self.ejections.history.is_degraded
                && self.restarts.back().is_some_and(|last| last.elapsed() < Duration::from_secs(1));
            if !is_too_soon {
                self.current = Some(self.start(self.good.clone(), None)?);
            }
        }
        if !self.has_served || self.successor.is_some() {
            return Ok(());
        }
        if let Some(succession) = self.changes.take_reload() {
            tracing::info!("reloading {}", self.config_path.display());
            // A SIGHUP that has yet to take effect still lifts the ejections.
            let overtaken = self.reload.take().map(|(succession, _)| succession);
            let succession = overtaken.filter(|it| *it == Succession::HangUp).unwrap_or(succession);
            let overrides = &self.good.config.document.file.overrides;
            match Draft::read(&self.config_path, overrides, &mut self.changes) {
                Ok(draft) => self.reload = Some((succession, draft)),
                Err(failure) => self.succession_failed(succession, &failure),
            }
        }
        let (succession, session) = match self.reload.take_if(|(_, draft)| draft.is_ready()) {
            Some((succession, draft)) => (succession, self.reopen(draft).map(Rc::new)),
            None if std::mem::take(&mut self.needs_renewal) => {
                tracing::info!("renewing the worker, to free the memory of departed nodes");
                (Succession::Renewal, Ok(self.good.clone()))
            }
            None => return Ok(()),
        };
        match session.and_then(|session| self.start(session, Some(succession))) {
            Ok(successor) => self.successor = Some(successor),
            Err(failure) => self.succession_failed(succession, &failure),
        }
        Ok(())
    }

    fn reopen(&mut self, draft: Draft) -> Result<Session> {
        let session = draft.open(&mut self.changes, self.launcher.log)?;
        let addresses = |session: &Session| {
            (session.config.kubernetes.listen, session.config.kubernetes.status_listen)
        };
        match addresses(&session) == addresses(&self.good) {
            true => Ok(session),
            false => {
                Err(Problem::new("`listen` and `status_listen` change only with a restart").into())
            }
        }
    }

    fn succession_failed(&mut self, succession: Succession, failure: &Failure) {
        if !succession.is_reload() {
            return tracing::error!("the renewal failed, and the old worker goes on: {failure}");
        }
        tracing::error!("the reload failed, and the old config goes on serving: {failure}");
        self.ejections.history.failed_reloads += 1;
        self.share_history();
    }

    fn share_history(&mut self) {
        let history = Instruction::History(self.ejections.history_for(&self.good));
        self.current.iter_mut().for_each(|worker| worker.child.instruct(&history));
    }

    /// Tells whether there was a successor that is ready.
    fn promote_successor(&mut self) -> bool {
        let Some(successor) = self.successor.take_if(|worker| worker.stage == Stage::Listed) else {
            return false;
        };
        self.good = successor.session.clone();
        if let Some(succession) = successor.succession {
            self.ejections.succeeded(&self.good, succession, successor.started);
            self.restarts.retain(|_| !succession.is_reload());
        }
        (self.current, self.needs_renewal) = (Some(successor), false);
        self.hand_over();
        true
    }

    /// Has the current worker start to serve.
    fn hand_over(&mut self) {
        self.share_history();
        if let Some(worker) = &mut self.current {
            worker.child.instruct(&Instruction::TakeOver(std::mem::take(&mut self.bookings)));
            (worker.stage, self.has_served) = (Stage::Serving, true);
            self.recorder.iter_mut().for_each(|recorder| recorder.configure(&worker.session));
            tracing::info!("worker {} is serving", worker.child.id());
        }
    }

    fn hear(&mut self, number: usize, line: Option<Vec<u8>>) -> Result {
        let Some(worker) = self.workers().find(|worker| worker.number == number) else {
            self.shadows
                .hear(number, line)
                .into_iter()
                .for_each(|news| self.take_shadow_news(news));
            return Ok(());
        };
        match worker.child.receive(line) {
            Ok(Report::Note(note)) => {
                self.take_note(number, note);
                Ok(())
            }
            Ok(Report::Done(result)) => {
                worker.child.await_exit();
                self.ended(number, result, &[])
            }
            Err(death) => self.ended(number, Err(death.failure), &death.culprits),
        }
    }

    fn take_shadow_news(&mut self, news: ShadowNews) {
        match news {
            ShadowNews::Loaded(need_config) => self.leave_out_of_recording(&need_config),
            ShadowNews::Failed(session, culprit) => self.eject(&session, &culprit),
        }
    }

    fn leave_out_of_recording(&mut self, policies: &[String]) {
        self.recorder.iter_mut().for_each(|recorder| recorder.leave_out(policies));
    }

    fn eject(&mut self, session: &Session, culprit: &Culprit) {
        self.ejections.eject(session, culprit);
        self.share_history();
    }

    fn take_note(&mut self, number: usize, note: Note) {
        let is_current = self.current.as_ref().is_some_and(|worker| worker.number == number);
        let is_successor = self.successor.as_ref().is_some_and(|worker| worker.number == number);
        let Some(worker) = self.workers().find(|worker| worker.number == number) else { return };
        match note {
            Note::Loaded { need_config } => {
                worker.stage = Stage::Listing;
                self.leave_out_of_recording(&need_config);
            }
            Note::Listed if is_current => self.hand_over(),
            Note::Listed if is_successor => {
                worker.stage = Stage::Listed;
                // One that does not serve yet has nothing to hand over.
                self.current.take_if(|current| current.stage < Stage::Serving);
                self.current
                    .iter_mut()
                    .for_each(|current| current.child.instruct(&Instruction::Retire));
            }
            Note::Retired(bookings) if is_current => {
                worker.child.limit_life();
                self.bookings = bookings;
                self.leaving.extend(self.current.take());
                self.promote_successor();
            }
            Note::Listed | Note::Retired(_) => {}
            Note::NeedsRenewal => self.needs_renewal |= is_current,
            Note::Ejected(culprit) => {
                let session = worker.session.clone();
                self.eject(&session, &culprit);
            }
            Note::Saw(time, update) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.see(time, &update))
            }
            Note::Queued(time, uid, order) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.queued(time, &uid, order))
            }
            Note::Booked(time, pod) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.booked(time, &pod))
            }
        }
    }

    /// A worker has ended, by the fault of `culprits` if there are any. An error ends the service.
    fn ended(&mut self, number: usize, result: Result, culprits: &[Culprit]) -> Result {
        let failure = result.err().unwrap_or(Failure::Interrupted);
        let is_this = |worker: &mut WorkerProcess| worker.number == number;
        let (successor, current) = (self.successor.take_if(is_this), self.current.take_if(is_this));
        self.leaving.retain(|worker| worker.number != number);
        match (&failure, successor.and_then(|worker| worker.succession), current) {
            (Failure::Interrupted, ..) if stop_requests() > 0 => {}
            _ if stop_requests() > 0 => return Err(failure),
            (_, Some(succession), _) => self.succession_failed(succession, &failure),
            (_, _, Some(worker)) => return self.lost_worker(&worker, failure, culprits),
            (Failure::Interrupted, ..) => {}
            _ => tracing::warn!("{failure}"),
        }
        Ok(())
    }

    fn lost_worker(
        &mut self,
        worker: &WorkerProcess,
        failure: Failure,
        culprits: &[Culprit],
    ) -> Result {
        let stops = |name: &str| {
            let mut interceptors = worker.session.config.interceptors.iter();
            interceptors
                .any(|each| each.plugin.name == name && each.on_failure == Some(OnFailure::Stop))
        };
        let is_refusal = matches!(failure, Failure::Refused(_));
        match &failure {
            Failure::Plugin(fault) if stops(&fault.culprit.instance) => return Err(failure),
            // There is no good config to go back to yet.
            _ if !self.has_served && (worker.stage == Stage::Loading || is_refusal) => {
                return Err(failure);
            }
            _ => {}
        }
        let consequence = if culprits.is_empty() { "" } else { ", without that instance" };
        tracing::error!("{failure}; starting a new worker{consequence}");
        culprits.iter().for_each(|culprit| self.ejections.eject(&worker.session, culprit));
        self.ejections.history.restarts += 1;
        self.restarts.retain(|restart| restart.elapsed() < RESTART_WINDOW);
        self.restarts.push_back(Instant::now());
        if self.restarts.len() > MOST_RESTARTS
            && !std::mem::replace(&mut self.ejections.history.is_degraded, true)
        {
            tracing::error!(
                "too many restarts; the bundled `{LAST_RESORT}` serves, with only the required policies, until the next reload"
            );
        }
        Ok(())
    }
}
