//! What a worker does for `check` and for a replay.

use std::mem::ManuallyDrop;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arrange::{as_recorded, build_cluster, put_pending_last};
use super::chart_data::ChartRecorder;
use super::groups::By;
use super::modes::{self, Observer, Progress, Starts};
use super::placements::PlacementLog;
use super::prepare::{Prepared, prepare};
use super::summary::{PluginUsed, Summary, SummaryBuilder};
use super::window::Window;
use crate::cluster::{PolicyId, Request, Time};
use crate::config::Mode;
use crate::engine::{Caching, Engine};
use crate::failure::{Doing, Result};
use crate::input::{Coverage, Inputs, Listing, NodeEvent};
use crate::plugin::{Dependence, Description, StatusPage};
use crate::problem::Problem;
use crate::process::{Setup, Task, Worker};
use crate::setup::{Lineup, load_for_live};

/// The name, among policies, of what really happened.
pub const AS_RECORDED: &str = "as-recorded";

/// Loads and configures every plugin, reads every input, and places nothing.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub setup: Setup,
    /// Starts the plugins as `berth serve` does, and reads no more than it does.
    pub is_live: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub instances: Vec<CheckedInstance>,
    pub nodes: usize,
    pub requests: usize,
    pub events: usize,
    pub has_history: bool,
    pub is_timed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct CheckedInstance {
    pub name: String,
    pub plugin: Description,
    /// For a policy.
    pub dependence: Option<Dependence>,
    #[serde(with = "crate::os_path")]
    pub loaded_from: PathBuf,
}

impl Task for Check {
    const NAME: &str = "check";
    type Output = Checked;

    fn perform(self, worker: &mut Worker) -> Result<Checked> {
        let Setup { config, extracted, .. } = &self.setup;
        let (inputs, plugins) = if self.is_live {
            let environment = worker.environment(config, config.seed, true);
            (Inputs::default(), load_for_live(config, extracted, environment, &Lineup::All)?.1)
        } else {
            let prepared = prepare(
                &self.setup,
                worker,
                config.seed,
                (Lineup::All, Caching::AsDeclared),
                false,
            )?;
            (prepared.inputs, prepared.plugins)
        };
        let policies = plugins
            .members
            .iter()
            .map(|(_, member)| (&member.policy.instance, Some(member.policy.dependence)));
        let loaded =
            policies.chain(plugins.interceptors.instances().map(|instance| (instance, None)));
        let instances =
            loaded.zip(extracted.iter().flatten()).map(|((instance, dependence), copy)| {
                CheckedInstance {
                    name: instance.name().to_owned(),
                    plugin: instance.library.description.clone(),
                    dependence,
                    loaded_from: copy.library.clone(),
                }
            });
        Ok(Checked {
            instances: instances.collect(),
            nodes: inputs.listings.iter().filter(|listing| !listing.is_removed).count(),
            requests: inputs.requests.len(),
            events: inputs.events.len(),
            has_history: inputs.coverage.has_history,
            is_timed: inputs.coverage.is_timed(self.setup.config.workload.mode),
        })
    }
}

/// One application. With a file from the supervisor, it writes the placements there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    pub setup: Setup,
    pub seed: u64,
    /// Is in charge of every request.
    pub policy: Option<PolicyId>,
    pub queue_policy: Option<PolicyId>,
    /// Each request starts where and when it really did, and `policy` only scores for explanations.
    pub is_as_recorded: bool,
    pub exhaustive: bool,
    /// One of many for `compare`, which ignores fallbacks and has shown the inputs' notes already.
    pub is_compared: bool,
    pub wants_charts: bool,
    pub by: Option<By>,
}

/// A replay that is ready to start.
pub(super) struct PreparedReplay {
    pub engine: Engine,
    pub requests: Vec<Request>,
    pub origin: Time,
    pub coverage: Coverage,
    pub first_arrival: Time,
    pub window: Window,
    pub listings: Vec<Listing>,
    pub mode: Mode,
    starts: Starts,
    events: Vec<NodeEvent>,
    /// The name of the default policy.
    policy: String,
    status_page: &'static StatusPage,
}

impl Replay {
    /// As the config has it.
    pub fn new(setup: &Setup, seed: u64) -> Self {
        Self {
            setup: setup.clone(),
            seed,
            policy: None,
            queue_policy: setup.config.queue_policy,
            is_as_recorded: false,
            exhaustive: false,
            is_compared: false,
            wants_charts: false,
            by: None,
        }
    }

    pub(super) fn lineup(&self) -> (Lineup, Caching) {
        let queue_policy = self.queue_policy.filter(|_| !self.is_as_recorded);
        let lineup = match self.policy {
            Some(policy) => {
                Lineup::Forced { policy, queue_policy, has_fallbacks: !self.is_compared }
            }
            None => Lineup::Named { policies: Vec::new(), queue_policy },
        };
        (lineup, if self.exhaustive { Caching::Exhaustive } else { Caching::AsDeclared })
    }

    pub(super) fn prepare(&self, worker: &Worker) -> Result<PreparedReplay> {
        self.ready(
            prepare(&self.setup, worker, self.seed, self.lineup(), self.is_compared)?,
            worker,
        )
    }

    pub(super) fn ready(
        &self,
        Prepared { inputs, catalog, plugins, .. }: Prepared,
        worker: &Worker,
    ) -> Result<PreparedReplay> {
        let (config, queue_policy) = (&self.setup.config, plugins.table.queue_policy);
        let Inputs { nodes, listings, requests, events, origin, coverage } = inputs;
        if self.is_as_recorded && !coverage.has_history {
            return Err(Problem::new(format!(
                "`{AS_RECORDED}` needs the column `recorded_on` in the request table"
            ))
            .into());
        }

        let policy = config.policies[plugins.table.default].name().to_owned();
        let queue_policy = queue_policy.map(|id| format!("-{}", config.policies[id].name()));
        let id = format!(
            "replay-{}-{}",
            (policy.clone() + &queue_policy.unwrap_or_default())
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"),
            self.seed
        );
        let engine = Engine::new(build_cluster(catalog, nodes, &listings, &events), plugins, id);
        let is_timed = coverage.is_timed(config.workload.mode);
        if self.is_as_recorded && config.what_if.changes_the_cluster() {
            return Err(Problem::new(format!(
                "`{AS_RECORDED}` is of the cluster as it was, and the config adds or removes nodes"
            ))
            .into());
        }
        let mut replay = PreparedReplay {
            first_arrival: requests.first().map_or(origin, |request| request.arrival),
            starts: Starts::ByPolicy,
            window: if is_timed { Window::of(&requests) } else { Window::default() },
            listings,
            coverage,
            engine,
            requests,
            origin,
            events,
            mode: config.workload.mode,
            policy,
            status_page: worker.status_page,
        };
        if self.is_as_recorded {
            replay.follow_history();
        } else if replay.coverage.is_snapshot && replay.mode == Mode::Timed {
            replay.starts = Starts::PendingLast(put_pending_last(&mut replay.requests));
        }
        Ok(replay)
    }
}

impl PreparedReplay {
    pub fn follow_history(&mut self) {
        (self.starts, self.policy) = (Starts::AsRecorded, AS_RECORDED.into());
        as_recorded(&mut self.requests);
    }

    /// Runs the application. The engine is never dropped: the end of the process frees a large
    /// cluster much faster.
    pub fn play(self, mut observe: impl Observer) -> Result<ManuallyDrop<Engine>> {
        let start = self
            .events
            .iter()
            .take(1)
            .fold(self.first_arrival, |start, event| start.min(event.time));
        let Self { mut engine, requests, events, mode, starts, status_page, .. } = self;
        let total = requests.len() as u64;
        let observe = |engine: &Engine, progress: Progress| {
            status_page.set_progress(progress.arrived, total);
            observe(engine, progress)
        };
        engine.run(start, |engine| match mode {
            Mode::Fill => modes::fill(engine, requests, starts, observe),
            Mode::Timed => modes::timed(engine, requests, events, starts, observe),
        })?;
        Ok(ManuallyDrop::new(engine))
    }
}

impl Task for Replay {
    const NAME: &str = "replay";
    type Output = Summary;

    fn perform(self, worker: &mut Worker) -> Result<Summary> {
        const WRITING: &str = "write the placements";
        let replay = self.prepare(worker)?;
        let (cluster, policy) = (replay.engine.cluster(), replay.policy.clone());
        let coverage = replay.coverage.clone();
        let mut builder = SummaryBuilder::new(&replay, self.by.clone());
        let mut recorder = self.wants_charts.then(|| {
            ChartRecorder::new(cluster, &replay.requests, replay.mode, replay.first_arrival)
        });
        let mut log = worker
            .files
            .pop()
            .map(|file| PlacementLog::new(file, replay.origin))
            .transpose()
            .doing(WRITING)?;

        let engine = replay.play(|engine: &Engine, Progress { arrived, is_idle }| {
            builder.add_iteration(engine, is_idle);
            recorder
                .iter_mut()
                .filter(|_| !is_idle)
                .for_each(|recorder| recorder.add_iteration(engine, arrived));
            log.as_mut().map_or(Ok(()), |log| log.write_iteration(engine).doing(WRITING))
        })?;
        log.map(PlacementLog::finish).transpose().doing(WRITING)?;
        let chart_data =
            recorder.map(|recorder| recorder.finish(engine.cluster(), builder.wait_percentiles()));
        let plugins = engine.instances().map(|instance| {
            let Description { name, version, .. } = &instance.library.description;
            let mut files = self.setup.config.plugins().zip(&self.setup.extracted);
            let file = files
                .find(|(plugin, _)| plugin.name == instance.name())
                .and_then(|(_, file)| file.as_ref());
            let sha256 = file.map_or_default(|file| file.sha256.clone());
            PluginUsed {
                instance: instance.name().into(),
                plugin: name.clone(),
                version: version.to_string(),
                sha256,
            }
        });
        Ok(Summary {
            chart_data,
            coverage,
            plugins: plugins.collect(),
            ..builder.summary(&engine, policy, self.seed)
        })
    }
}
