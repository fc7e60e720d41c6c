//! One application of the suite, as its worker runs it.

use serde::{Deserialize, Serialize};

use super::scenario::Scenario;
use crate::cluster::{Catalog, Job, Placement};
use crate::engine::{Candidates, Engine, Entry};
use crate::failure::{Failure, Result};
use crate::plugin::Dependence;
use crate::process::{Setup, Task, Worker};
use crate::replay::{Starts, build_cluster, timed};
use crate::setup::{Caching, Lineup, load_plugins};

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub setup: Setup,
    pub scenario: Scenario,
    pub seed: u64,
    /// Scores every node for every request, and hides nothing from `score`.
    pub ignores_declaration: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// Made and destroyed, as by `berth check`.
    NeverStarted,
    NoIteration,
    /// Inside the first iteration.
    Failed,
    Interrupted,
    Finished,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub nodes: usize,
    pub requests: usize,
    pub dependence: Dependence,
    /// In words, so that a difference can be shown.
    pub decisions: Vec<String>,
    pub unplaced: usize,
    pub scoring_ns: f64,
}

impl Record {
    pub fn placed(&self) -> usize {
        self.requests - self.unplaced
    }
}

const EXPLAINED_REQUESTS: usize = 50;
const STAGED_FAILURE: &str = "a failure that the conformance suite staged";

impl Task for Trial {
    const NAME: &str = "trial";
    type Output = Record;

    fn perform(self, worker: &mut Worker) -> Result<Record> {
        let (Setup { config, extracted, .. }, mut problems) = (&self.setup, Vec::new());
        let caching =
            if self.ignores_declaration { Caching::Undeclared } else { Caching::AsDeclared };
        let (environment, parts) =
            (worker.environment(config, self.seed, false), (&Lineup::All, caching));
        let plugins =
            load_plugins(config, extracted, environment, parts, Vec::new(), &mut problems);
        Failure::unless_empty(problems)?;

        let policy = &plugins.members[0].policy;
        let (mut catalog, score) =
            (Catalog::default(), format!("{}.score", policy.instance.name()));
        let inputs = self.scenario.generate(self.seed, &policy.fields.label_keys, &mut catalog);
        let (nodes, dependence) = (inputs.nodes.len(), policy.dependence);
        let mut record = Record {
            nodes,
            requests: inputs.requests.len(),
            dependence,
            decisions: Vec::new(),
            unplaced: 0,
            scoring_ns: 0.0,
        };

        let mut cluster = build_cluster(catalog, inputs.nodes, &inputs.listings, &inputs.events);
        if self.scenario == Scenario::Busy {
            // As after a reload: work that no hook of this instance saw arrive.
            for (request, node) in inputs.requests.iter().zip(30..40) {
                let job = Job::new(crate::cluster::Request {
                    id: u64::MAX - request.id,
                    name: format!("earlier-{node}").into(),
                    ..request.clone()
                });
                let devices = cluster.default_devices(&job.shape, node);
                cluster.place(&Placement::new(job, node, devices, None, 0));
            }
        }
        if self.ending == Ending::NeverStarted {
            return Ok(record);
        }
        let sample: Vec<_> =
            inputs.requests.iter().take(EXPLAINED_REQUESTS).cloned().map(Job::new).collect();

        let mut engine = Engine::new(cluster, plugins, format!("conformance-{}", self.seed));
        let outcome = engine.run(0, |engine| match self.ending {
            Ending::NeverStarted | Ending::NoIteration => Ok(()),
            Ending::Failed => engine.iterate(0, |_| Err(Failure::Other(STAGED_FAILURE.into()))),
            Ending::Interrupted => engine.iterate(0, |_| Err(Failure::Interrupted)),
            Ending::Finished => {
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
        let is_staged = matches!(self.ending, Ending::Failed | Ending::Interrupted)
            && !matches!(outcome, Err(Failure::Plugin(_)));
        if !is_staged {
            outcome?;
        }
        // After a failure, a post hook's own is not the first error.
        let mut readings = engine.readings();
        if let Some(fault) = readings.faults.pop() {
            return Err(Box::new(fault).into());
        }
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
