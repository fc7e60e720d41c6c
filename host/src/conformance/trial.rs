//! One application of the suite, as its worker runs it.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::scenario::Scenario;
use super::{fields, live};
use crate::cluster::{Job, NodeState, Placement, Request};
use crate::config::Config;
use crate::engine::{Caching, Candidates, Engine, Entry};
use crate::failure::{Failure, Result};
use crate::plugin::Dependence;
use crate::process::{Setup, Task, Worker};
use crate::replay::{Starts, build_cluster, timed};
use crate::setup::{Lineup, load_plugins};

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub setup: Setup,
    pub scenario: Scenario,
    /// The author's config, if its tables are to be used.
    pub own: Option<Rc<Config>>,
    pub seed: u64,
    pub caching: Caching,
    pub mode: RunMode,
}

/// How the application goes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum RunMode {
    /// Made and destroyed, as by `berth check`.
    NeverStarted,
    NoIteration,
    /// Inside the first iteration.
    Failed,
    Interrupted,
    Finished,
    Live,
    /// The policy is watched for reads of what it did not declare.
    Audited,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub nodes: usize,
    pub requests: usize,
    pub dependence: Dependence,
    /// Whether it has the hook, and has not been found to leave that unused.
    pub has_ceilings: bool,
    /// In words, so that a difference can be shown.
    pub decisions: Vec<String>,
    pub unplaced: usize,
    pub scoring_ns: f64,
}

impl Record {
    pub fn placed(&self) -> usize {
        self.requests.saturating_sub(self.unplaced)
    }
}

const EARLIER_REQUESTS: usize = 10;
const EXPLAINED_REQUESTS: usize = 50;
const STAGED_FAILURE: &str = "a failure that the conformance suite staged";

impl Task for Trial {
    const NAME: &str = "trial";
    type Output = Record;

    fn perform(self, worker: &mut Worker) -> Result<Record> {
        let (Setup { config, extracted, .. }, mut problems) = (&self.setup, Vec::new());
        let (environment, parts) = (
            worker.environment(config, self.seed, self.mode == RunMode::Live),
            (&Lineup::All, self.caching),
        );
        let plugins =
            load_plugins(config, extracted, environment, parts, Vec::new(), &mut problems);
        Failure::unless_empty(problems)?;

        let policy = &plugins.members[0].policy;
        let score = format!("{}.score", policy.instance.name());
        let (mut inputs, catalog) =
            self.scenario.inputs(self.seed, &policy.fields.label_keys, self.own.as_deref())?;
        let (nodes, dependence) = (inputs.nodes.len(), policy.dependence);
        let mut record = Record {
            nodes,
            requests: inputs.requests.len(),
            dependence,
            has_ceilings: false,
            decisions: Vec::new(),
            unplaced: 0,
            scoring_ns: 0.0,
        };

        let first_arrival = inputs.requests.first().map_or(0, |request| request.arrival);
        let (mut cluster, start) = match self.mode {
            RunMode::Live => (live::cluster(catalog, &mut inputs.nodes), live::START),
            _ => {
                let nodes = std::mem::take(&mut inputs.nodes);
                let start = inputs
                    .events
                    .first()
                    .map_or(first_arrival, |event| event.time.min(first_arrival));
                (build_cluster(catalog, nodes, &inputs.listings, &inputs.events), start)
            }
        };
        if self.scenario == Scenario::Busy {
            // As after a reload: work that no hook of this instance saw arrive.
            let last_quarter = cluster.ids()[cluster.len() - cluster.len() / 4..].iter().copied();
            let nodes = Vec::from_iter(
                last_quarter.filter(|node| cluster.state(*node) == NodeState::Running),
            );
            for (request, node) in inputs.requests.iter().zip(nodes).take(EARLIER_REQUESTS) {
                let job = Job::new(Request {
                    gang: None,
                    id: u64::MAX - request.id,
                    name: format!("earlier-{node}").into(),
                    ..request.clone()
                });
                let devices = cluster.default_devices(&job.shape, node);
                cluster.place(&Placement::new(job, node, devices, None, start));
            }
        }
        if self.mode == RunMode::NeverStarted {
            return Ok(record);
        }
        let sample: Vec<_> =
            inputs.requests.iter().take(EXPLAINED_REQUESTS).cloned().map(Job::new).collect();

        let mut engine = Engine::new(cluster, plugins, format!("conformance-{}", self.seed));
        let outcome = engine.run(start, |engine| match self.mode {
            RunMode::NeverStarted | RunMode::NoIteration => Ok(()),
            RunMode::Failed => {
                engine.iterate(start, |_| Err(Failure::Other(STAGED_FAILURE.into())))
            }
            RunMode::Interrupted => engine.iterate(start, |_| Err(Failure::Interrupted)),
            RunMode::Live => {
                live::drive(engine, inputs.nodes, inputs.requests, |it| record.add_iteration(it))
            }
            RunMode::Audited => fields::audit(engine, inputs.requests),
            RunMode::Finished => {
                timed(
                    engine,
                    inputs.requests,
                    inputs.events,
                    Starts::ByPolicy,
                    |engine: &Engine, _| {
                        record.add_iteration(engine);
                        Ok(())
                    },
                )?;
                // No replay calls `explain_refusal`, but `explain` and a pending pod's event do.
                let mut surveyed = sample.iter().filter(|_| self.scenario == Scenario::Busy);
                surveyed.try_for_each(|job| {
                    engine.survey(job, Candidates::Feasible, None, 0).map(drop)
                })?;
                Ok(())
            }
        });
        let is_staged = matches!(self.mode, RunMode::Failed | RunMode::Interrupted)
            && !matches!(outcome, Err(Failure::Plugin(_)));
        if !is_staged {
            outcome?;
        }
        // After a failure, a post hook's own is not the first error.
        let mut readings = engine.readings();
        if let Some(fault) = readings.faults.pop() {
            return Err(Box::new(fault).into());
        }
        record.has_ceilings = engine.lend_policy(0).0.has_ceilings();
        record.scoring_ns =
            readings.operations.get(&score).map_or(0.0, |durations| durations.total_ns());
        Ok(record)
    }
}

impl Record {
    fn add_iteration(&mut self, engine: &Engine) {
        for entry in engine.journal() {
            if let Entry::Decided(decision) = entry
                && !decision.is_shadow()
            {
                let node = decision.node.map_or("no node", |node| engine.cluster().name(node));
                let devices = if decision.devices.is_empty() {
                    String::new()
                } else {
                    format!(" {:?}", decision.devices)
                };
                self.unplaced += usize::from(decision.node.is_none());
                self.decisions.push(format!("{} on {node}{devices}", decision.job.name));
            }
        }
    }
}
