//! Runs tasks in workers, and turns a crash or a hang into a failure that names the plugin.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::child::{Child, WorkerLine};
use super::link::{Link, Report};
use super::signals::{catch_stop_signals, stop_requests};
use super::worker::WorkOrder;
use super::{Task, Worker};
use crate::failure::{Doing, Failure, Result};
use crate::logging::{LogLevel, LogOptions};
use crate::plugin::StatusMapping;

/// How often the supervisor polls its workers.
pub const TICK: Duration = Duration::from_millis(20);
/// A shorter run shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

/// The note type of a task that runs to completion. It is empty, since such a task sends only its
/// result.
#[derive(serde::Deserialize)]
enum NoNote {}

#[derive(Clone, Copy)]
pub struct Supervisor<'a> {
    pub log: LogOptions,
    /// Runs tasks in this process, without crash containment, so that a debugger can follow them.
    pub in_process: bool,
    pub call_timeout: Duration,
    pub temporary_dir: Option<&'a Path>,
}

/// Measures the time between polls. Each interval is capped, so that time in which the supervisor
/// was suspended does not count as a plugin's hang.
pub struct Ticker(Instant);

impl Ticker {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Returns the capped time since the previous tick, or `None` if less than `TICK` has passed.
    pub fn tick(&mut self) -> Option<Duration> {
        let elapsed = Some(self.0.elapsed()).filter(|elapsed| *elapsed >= TICK)?;
        self.0 = Instant::now();
        Some(elapsed.min(5 * TICK))
    }
}

impl Supervisor<'_> {
    /// Replaces the default log level, since the info lines of many workers would bury the result.
    /// Any other level that the user chose is kept.
    pub fn quietly(mut self, level: LogLevel) -> Self {
        if self.log.log_level == LogLevel::Info {
            self.log.log_level = level;
        }
        self
    }

    pub fn run<T: Task>(self, task: T, files: &[&File]) -> Result<T::Output> {
        self.run_each(vec![task], files)?.pop().expect("each task has a result")
    }

    /// Runs the tasks on all cores. One task's failure does not stop the others.
    pub fn run_all<T: Task>(self, tasks: Vec<T>) -> Result<Vec<Result<T::Output>>> {
        self.run_each(tasks, &[])
    }

    pub fn spawn<T: Task>(
        self,
        task: T,
        files: &[&File],
        number: usize,
        sender: Sender<WorkerLine>,
    ) -> Result<Child> {
        let order = WorkOrder {
            task,
            log: self.log,
            file_count: files.len(),
            temporary_dir: self.temporary_dir.map(Path::to_owned),
        };
        Child::spawn(&order, files, number, sender).doing("start a worker")
    }

    fn run_each<T: Task>(self, tasks: Vec<T>, files: &[&File]) -> Result<Vec<Result<T::Output>>> {
        catch_stop_signals();
        if self.in_process {
            return Ok(tasks
                .into_iter()
                .map(|task| self.run_here(task, files, &[(); 0]))
                .collect());
        }
        let mut results: Vec<Option<Result<T::Output>>> = tasks.iter().map(|_| None).collect();
        let cores = if tasks.len() > 1 {
            std::thread::available_parallelism().map_or(1, usize::from)
        } else {
            1
        };
        let mut pending = tasks.into_iter().enumerate();
        let mut running: HashMap<usize, Child> = HashMap::new();
        let (sender, receiver) = mpsc::channel();
        let (mut ticker, mut progress, mut stops_passed_on) =
            (Ticker::start(), Progress::new(results.len()), 0);
        loop {
            while running.len() < cores
                && stop_requests() == 0
                && let Some((number, task)) = pending.next()
            {
                running.insert(number, self.spawn(task, files, number, sender.clone())?);
            }
            // The first signal lets the post hooks run. A second does not wait for them.
            if running.is_empty() || stop_requests() > 1 {
                break;
            }
            if std::mem::replace(&mut stops_passed_on, stop_requests()) == 0 && stops_passed_on > 0
            {
                running.values_mut().for_each(Child::stop);
                tracing::info!("stopping; a second signal does not wait for the post hooks");
            }
            if let Ok((number, line)) = receiver.recv_timeout(TICK)
                && let Some(mut child) = running.remove(&number)
            {
                results[number] = Some(match child.receive(line) {
                    Ok(Report::<_, NoNote>::Done(result)) => {
                        child.await_exit();
                        result
                    }
                    Err(death) => Err(death.failure),
                });
            }
            if let Some(elapsed) = ticker.tick() {
                running.retain(|number, child| {
                    child
                        .look(elapsed, self.call_timeout)
                        .map(|death| results[*number] = Some(Err(death.failure)))
                        .is_none()
                });
                progress.show(results.iter().flatten().count(), running.values());
            }
        }
        // If a lone task failed while stopping, its failure says more than "interrupted".
        match (stop_requests(), &mut results[..]) {
            (0, _) => Ok(results.into_iter().flatten().collect()),
            (_, [Some(Err(failure))]) => Err(failure.clone()),
            _ => Err(Failure::Interrupted),
        }
    }

    /// Runs the task in this process. It receives the instructions in `script` in place of a
    /// supervisor's.
    pub fn run_here<T: Task>(
        self,
        task: T,
        files: &[&File],
        script: &[impl serde::Serialize],
    ) -> Result<T::Output> {
        const STARTING: &str = "run in this process";
        let status_page = Box::leak(Box::new(StatusMapping::private().doing(STARTING)?));
        let files =
            files.iter().map(|file| file.try_clone()).collect::<Result<_, _>>().doing(STARTING)?;
        let stdout = rustix::io::fcntl_dupfd_cloexec(std::io::stdout(), 0).doing(STARTING)?;
        rustix::stdio::dup2_stdout(std::io::stderr()).doing(STARTING)?;
        let (forward, instructions) = tokio::sync::mpsc::unbounded_channel();
        for instruction in script {
            forward.send(serde_json::to_string(instruction).doing(STARTING)?).doing(STARTING)?;
        }
        let result = task.perform(&mut Worker {
            status_page,
            log: self.log,
            files,
            link: Link { socket: None, instructions },
        });
        rustix::stdio::dup2_stdout(stdout).doing(STARTING)?;
        result
    }
}

/// A bar on stderr, if that is a terminal and the work takes a while.
struct Progress {
    tasks: usize,
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    const STEPS_PER_TASK: u64 = 1000;

    fn new(tasks: usize) -> Self {
        Self { tasks, started: Instant::now(), bar: None }
    }

    fn show<'a>(&mut self, finished: usize, running: impl Iterator<Item = &'a Child>) {
        if self.started.elapsed() < PROGRESS_AFTER {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")
                .expect("the template is valid");
            ProgressBar::new(self.tasks as u64 * Self::STEPS_PER_TASK).with_style(style)
        });
        let steps = running
            .map(|child| child.status_page.progress())
            .map(|(done, total)| done.saturating_mul(Self::STEPS_PER_TASK) / total.max(1));
        bar.set_position(finished as u64 * Self::STEPS_PER_TASK + steps.sum::<u64>());
    }
}
