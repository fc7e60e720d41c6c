//! The supervisor of `berth serve`. It keeps the sockets open, and a worker behind them.

mod changes;
mod ejections;

use std::collections::VecDeque;
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use super::Serve;
use super::protocol::{Booking, Instruction, Note};
use super::record::Recorder;
use crate::config::{Config, ConfigFile, OnFailure};
use crate::failure::{Culprit, Doing, Failure, Result};
use crate::logging::LogOptions;
use crate::problem::Problem;
use crate::process::{
    Child, Death, Heard, Report, Session, Supervisor, TICK, Ticker, stop_requests,
};
use changes::Changes;
use ejections::Ejections;

/// More restarts than this within the window, and the bundled `spread` serves alone.
const MOST_RESTARTS: usize = 5;
const RESTART_WINDOW: Duration = Duration::from_secs(600);

pub struct ServeOptions {
    pub config: PathBuf,
    pub kubeconfig: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub log: LogOptions,
    pub in_process: bool,
}

/// A worker, with the session whose extracted files it uses.
struct Post {
    number: usize,
    child: Child,
    session: Rc<Session>,
    stage: Stage,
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
    options: ServeOptions,
    sockets: Vec<File>,
    /// The last config and libraries that a worker has served with.
    good: Rc<Session>,
    /// The worker that has the sockets; the one that will take them over; and those on their way out.
    current: Option<Post>,
    successor: Option<Post>,
    leaving: Vec<Post>,
    bookings: Vec<Booking>,
    ejections: Ejections,
    changes: Changes,
    recorder: Option<Recorder>,
    has_served: bool,
    restarts: VecDeque<Instant>,
    last_start: Instant,
    workers_started: usize,
    heard: Sender<Heard>,
}

pub fn serve(options: ServeOptions) -> Result {
    let mut changes = Changes::new();
    let session = open(&options, &mut changes)?;
    let recorder = options
        .record
        .as_deref()
        .map(|directory| Recorder::new(directory, &session.config))
        .transpose()?;
    let settings = &session.config.kubernetes;
    let sockets = [
        Some(("listen", settings.listen)),
        settings.status_listen.map(|address| ("status_listen", address)),
    ];
    let sockets = sockets
        .into_iter()
        .flatten()
        .map(|(key, address)| bind(key, address))
        .collect::<Result<Vec<_>>>()?;
    if options.in_process {
        let task = Serve {
            setup: session.setup.clone(),
            kubeconfig: options.kubeconfig.clone(),
            is_successor: false,
            records: false,
        };
        return supervisor(&options, &session).run_here(
            task,
            &sockets.iter().collect::<Vec<_>>(),
            &[Instruction::TakeOver(Vec::new())],
        );
    }

    let (heard, inbox) = mpsc::channel();
    let mut service = Service {
        options,
        sockets,
        good: session.into(),
        current: None,
        successor: None,
        leaving: Vec::new(),
        bookings: Vec::new(),
        ejections: Ejections::default(),
        changes,
        recorder,
        has_served: false,
        restarts: VecDeque::new(),
        last_start: Instant::now(),
        workers_started: 0,
        heard,
    };
    let outcome = service.run(&inbox);
    service.recorder.iter_mut().for_each(Recorder::save);
    outcome
}

/// Reads the config and extracts its plugins, and watches their files from now on.
fn open(options: &ServeOptions, changes: &mut Changes) -> Result<Session> {
    changes.watch_config(&options.config);
    let (mut config, mut problems) = Config::parse(ConfigFile::read(&options.config)?)?;
    changes.watch_files_of(&config);
    problems.extend(config.missing_for_serving());
    config.add_last_resort();
    let mut session = Session::of(config, problems)?;
    session.setup.is_live = true;
    Failure::unless_empty(std::mem::take(&mut session.problems))?;
    Ok(session)
}

fn bind(key: &str, address: SocketAddr) -> Result<File> {
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    let listener = listener.doing(format_args!("listen on {address}, for `{key}`"))?;
    tracing::info!("`{key}` is {}", listener.local_addr().unwrap_or(address));
    Ok(OwnedFd::from(listener).into())
}

fn supervisor<'a>(options: &ServeOptions, session: &'a Session) -> Supervisor<'a> {
    Supervisor {
        log: options.log,
        in_process: false,
        call_timeout: session.config.host.call_timeout,
        temporary_dir: session.store.temporary_dir(),
    }
}

impl Service {
    fn run(&mut self, inbox: &mpsc::Receiver<Heard>) -> Result {
        self.current = Some(self.start(self.good.clone(), false)?);
        let (mut ticker, mut is_stopping) = (Ticker::start(), false);
        while !(is_stopping && self.current.is_none() && self.leaving.is_empty()) {
            if let Ok((number, line)) = inbox.recv_timeout(TICK) {
                self.hear(number, line)?;
            }
            let Some(elapsed) = ticker.tick() else { continue };
            let posts = self.current.iter_mut().chain(&mut self.successor).chain(&mut self.leaving);
            let hung = posts.filter_map(|post| {
                Some((
                    post.number,
                    post.child.look(elapsed, post.session.config.host.call_timeout)?,
                ))
            });
            hung.collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|(number, death)| self.ended(number, Err(death)))?;
            self.recorder.iter_mut().for_each(Recorder::save_if_due);
            match stop_requests() {
                0 => self.tend()?,
                1 if !std::mem::replace(&mut is_stopping, true) => {
                    tracing::info!("stopping");
                    self.leaving.extend(self.successor.take());
                    self.current
                        .iter_mut()
                        .chain(&mut self.leaving)
                        .for_each(|post| post.child.interrupt());
                }
                1 => {}
                _ => return Err(Failure::Interrupted),
            }
        }
        Ok(())
    }

    fn start(&mut self, session: Rc<Session>, is_successor: bool) -> Result<Post> {
        let setup = self.ejections.setup_for(&session, is_successor);
        let task = Serve {
            setup,
            kubeconfig: self.options.kubeconfig.clone(),
            is_successor,
            records: self.recorder.is_some(),
        };
        (self.workers_started, self.last_start) = (self.workers_started + 1, Instant::now());
        let child = supervisor(&self.options, &session).spawn(
            task,
            &self.sockets.iter().collect::<Vec<_>>(),
            self.workers_started,
            self.heard.clone(),
        )?;
        Ok(Post { number: self.workers_started, child, session, stage: Stage::Loading })
    }

    /// Starts a worker where there is none, and a successor where files have changed.
    fn tend(&mut self) -> Result {
        if self.current.is_none() {
            if let Some(successor) = self.successor.take_if(|post| post.stage == Stage::Listed) {
                self.promote(successor);
            } else if !self.ejections.history.is_degraded
                || self.last_start.elapsed() >= Duration::from_secs(1)
            {
                self.current = Some(self.start(self.good.clone(), false)?);
            }
        }
        if self.has_served && self.successor.is_none() && self.changes.take_reload() {
            tracing::info!("reloading {}", self.options.config.display());
            let session = open(&self.options, &mut self.changes)
                .and_then(|session| self.check_sockets(session));
            match session.and_then(|session| self.start(session.into(), true)) {
                Ok(successor) => self.successor = Some(successor),
                Err(failure) => self.reload_failed(&failure),
            }
        }
        Ok(())
    }

    fn check_sockets(&self, session: Session) -> Result<Session> {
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

    fn reload_failed(&mut self, failure: &Failure) {
        tracing::error!("the reload failed, and the old config goes on serving: {failure}");
        self.ejections.history.failed_reloads += 1;
        self.share_history();
    }

    fn share_history(&mut self) {
        let history = Instruction::History(self.ejections.history_for(&self.good));
        self.current.iter_mut().for_each(|post| post.child.instruct(&history));
    }

    fn promote(&mut self, successor: Post) {
        self.good = successor.session.clone();
        self.current = Some(successor);
        self.restarts.clear();
        self.ejections.reloaded(&self.good);
        self.hand_over();
    }

    /// Has the current worker start to serve.
    fn hand_over(&mut self) {
        self.share_history();
        if let Some(post) = &mut self.current {
            post.child.instruct(&Instruction::TakeOver(std::mem::take(&mut self.bookings)));
            (post.stage, self.has_served) = (Stage::Serving, true);
            self.recorder.iter_mut().for_each(|recorder| recorder.configure(&post.session.config));
            tracing::info!("worker {} is serving", post.child.id());
        }
    }

    fn post(&mut self, number: usize) -> Option<&mut Post> {
        self.current
            .iter_mut()
            .chain(&mut self.successor)
            .chain(&mut self.leaving)
            .find(|post| post.number == number)
    }

    fn hear(&mut self, number: usize, line: Option<String>) -> Result {
        let Some(post) = self.post(number) else { return Ok(()) };
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Report::Note(note)) => self.take_note(number, note),
            Some(Report::Done(result)) => {
                post.child.await_exit();
                return self.ended(number, Ok(result));
            }
            None => {
                let death = post.child.post_mortem();
                return self.ended(number, Err(death));
            }
        }
        Ok(())
    }

    fn take_note(&mut self, number: usize, note: Note) {
        let is_current = self.current.as_ref().is_some_and(|post| post.number == number);
        let Some(post) = self.post(number) else { return };
        match note {
            Note::Loaded { need_config } => {
                post.stage = Stage::Listing;
                self.recorder.iter_mut().for_each(|recorder| recorder.leave_out(&need_config));
            }
            Note::Listed if is_current => self.hand_over(),
            Note::Listed => {
                post.stage = Stage::Listed;
                // One that does not serve yet has nothing to hand over.
                self.current.take_if(|current| current.stage < Stage::Serving);
                self.current
                    .iter_mut()
                    .for_each(|current| current.child.instruct(&Instruction::Retire));
            }
            Note::Retired(bookings) if is_current => {
                self.bookings = bookings;
                self.leaving.extend(self.current.take());
                if let Some(successor) = self.successor.take_if(|post| post.stage == Stage::Listed)
                {
                    self.promote(successor);
                }
            }
            Note::Retired(_) => {}
            Note::Ejected(culprit) => {
                let session = post.session.clone();
                self.ejections.eject(&session, &culprit);
                self.share_history();
            }
            Note::Saw(time, update) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.see(time, &update))
            }
            Note::Booked(time, pod) => {
                self.recorder.iter_mut().for_each(|recorder| recorder.booked(time, &pod))
            }
        }
    }

    /// A worker has ended, with a result or without. An error ends the service.
    fn ended(&mut self, number: usize, end: Result<Result, Death>) -> Result {
        let blamed = end.as_ref().err().and_then(Death::culprit).cloned();
        let failure = end.unwrap_or_else(|death| Err(death.into())).err();
        let is_this = |post: &mut Post| post.number == number;
        if self.successor.take_if(is_this).is_some() {
            self.reload_failed(&failure.unwrap_or(Failure::Interrupted));
        } else if let Some(post) = self.current.take_if(is_this) {
            return self.lost_worker(&post, failure.unwrap_or(Failure::Interrupted), blamed);
        } else {
            self.leaving.retain(|post| post.number != number);
            failure
                .iter()
                .filter(|failure| !matches!(failure, Failure::Interrupted))
                .for_each(|failure| tracing::warn!("{failure}"));
        }
        Ok(())
    }

    fn lost_worker(&mut self, post: &Post, failure: Failure, blamed: Option<Culprit>) -> Result {
        let is_refusal = matches!(failure, Failure::Refused(_));
        let stops =
            |name: &str| {
                post.session.config.interceptors.iter().any(|each| {
                    each.plugin.name == name && each.on_failure == Some(OnFailure::Stop)
                })
            };
        match &failure {
            Failure::Interrupted if stop_requests() > 0 => return Ok(()),
            Failure::Plugin(fault) if stops(&fault.culprit.instance) => return Err(failure),
            // There is no good config to go back to yet.
            _ if !self.has_served && (post.stage == Stage::Loading || is_refusal) => {
                return Err(failure);
            }
            _ => {}
        }
        let consequence = blamed.as_ref().map_or("", |_| ", without that instance");
        tracing::error!("{failure}; starting a new worker{consequence}");
        blamed.iter().for_each(|culprit| self.ejections.eject(&post.session, culprit));
        self.ejections.history.restarts += 1;
        self.restarts.retain(|restart| restart.elapsed() < RESTART_WINDOW);
        self.restarts.push_back(Instant::now());
        if self.restarts.len() > MOST_RESTARTS
            && !std::mem::replace(&mut self.ejections.history.is_degraded, true)
        {
            tracing::error!(
                "too many restarts; the bundled `spread` serves alone until the next reload"
            );
        }
        Ok(())
    }
}
