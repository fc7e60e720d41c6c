//! What a worker does for `check` and for a replay.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arrange::{arrange, build_cluster};
use super::modes;
use super::placements::PlacementLog;
use super::tally::{Summary, Tally};
use crate::cluster::Catalog;
use crate::config::{Config, Mode};
use crate::engine::{Casting, Engine, Mix, Plugins};
use crate::failure::{Doing, Failure, Result};
use crate::input::{Inputs, Reader};
use crate::plugin::Description;
use crate::problem::Problem;
use crate::process::{Setup, Task, Worker};

/// Loads and configures every plugin, reads every input, and places nothing.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub setup: Setup,
}

#[derive(Serialize, Deserialize)]
pub struct Checked {
    /// Each instance's name, what its plugin says of itself, and the copy that was loaded.
    pub instances: Vec<(String, Description, PathBuf)>,
    pub nodes: usize,
    pub requests: usize,
    pub events: usize,
}

impl Task for Check {
    const NAME: &str = "check";
    type Output = Checked;

    fn perform(self, worker: &mut Worker) -> Result<Checked> {
        let config = self.setup.config()?;
        let Prepared { inputs, plugins, .. } =
            prepare(&self.setup, &config, worker, config.seed, Casting::default(), true)?;
        let copies = self.setup.extracted.iter().flatten();
        let instances = plugins.instances().zip(copies);
        let instances = instances.map(|(instance, copy)| {
            (instance.name().to_owned(), instance.library.description.clone(), copy.library.clone())
        });
        Ok(Checked {
            instances: instances.collect(),
            nodes: inputs.nodes.len(),
            requests: inputs.requests.len(),
            events: inputs.events.len(),
        })
    }
}

/// One application. With a file from the supervisor, it writes the placements there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    pub setup: Setup,
    pub seed: u64,
    /// Is in charge of every request.
    pub policy: Option<usize>,
    pub exhaustive: bool,
    /// One of many for `compare`, which ignores fallbacks and has shown the inputs' notes already.
    pub is_compared: bool,
}

impl Task for Replay {
    const NAME: &str = "replay";
    type Output = Summary;

    fn perform(self, worker: &mut Worker) -> Result<Summary> {
        let config = self.setup.config()?;
        let casting = Casting {
            forced: self.policy,
            ignore_fallbacks: self.is_compared,
            named: Some(Vec::new()),
            exhaustive: self.exhaustive,
            expected_mixes: Vec::new(),
        };
        let Prepared { inputs, catalog, plugins } =
            prepare(&self.setup, &config, worker, self.seed, casting, !self.is_compared)?;
        let Inputs { nodes, requests, events, origin } = inputs;

        let cluster = build_cluster(catalog, nodes, &events);

        let policy =
            &config.policies[self.policy.or(config.default_policy).unwrap_or(0)].plugin.name;
        let first_arrival = requests.first().map_or(origin, |request| request.arrival);
        let start = events.first().map_or(first_arrival, |event| event.time.min(first_arrival));
        let mut tally = Tally::new(&cluster, config.workload.mode, first_arrival);
        let mut log = worker
            .files
            .pop()
            .map(|file| PlacementLog::new(file, origin))
            .transpose()
            .doing(WRITING)?;
        let (board, total) = (worker.board, requests.len() as u64);
        let observe = |engine: &Engine, arrived| {
            board.set_progress(arrived, total);
            tally.add_iteration(engine);
            log.as_mut().map_or(Ok(()), |log| log.write_iteration(engine).doing(WRITING))
        };

        let mut engine = Engine::new(cluster, plugins, application_id(policy, self.seed));
        engine.run(start, |engine| match config.workload.mode {
            Mode::Fill => modes::fill(engine, requests, observe),
            Mode::Timed => modes::timed(engine, requests, events, observe),
        })?;
        log.map(PlacementLog::finish).transpose().doing(WRITING)?;
        let summary = tally.summary(&engine, policy.clone(), self.seed);
        // The process is about to end, which frees a large cluster much faster.
        std::mem::forget(engine);
        Ok(summary)
    }
}

const WRITING: &str = "write the placements";

fn application_id(policy: &str, seed: u64) -> String {
    let safe = policy.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("replay-{safe}-{seed}")
}

struct Prepared {
    inputs: Inputs,
    catalog: Catalog,
    plugins: Plugins,
}

/// Reads the inputs and makes the instances, or reports all that is wrong with either.
fn prepare(
    setup: &Setup,
    config: &Config,
    worker: &Worker,
    seed: u64,
    mut casting: Casting,
    shows_notes: bool,
) -> Result<Prepared> {
    let mut reader = Reader::new(config);
    let mut inputs = reader.inputs();
    casting.expected_mixes = expected_mixes(config, &mut reader, casting.forced);
    let Reader { catalog, mut problems, notes, .. } = reader;
    notes.iter().filter(|_| shows_notes).for_each(|note| tracing::warn!("{note}"));

    let is_readable = problems.is_empty() && !inputs.nodes.is_empty();
    if is_readable && let Err(problem) = arrange(&mut inputs, config, seed) {
        problems.push(problem);
    }
    let placed_by_policy = || inputs.requests.iter().filter(|request| request.pinned_to.is_none());
    if let Some(named) = &mut casting.named {
        let mut is_named = vec![false; config.policies.len()];
        placed_by_policy()
            .filter_map(|request| request.tags.policy)
            .for_each(|policy| is_named[policy] = true);
        named.extend((0..is_named.len()).filter(|policy| is_named[*policy]));
    }
    if setup.needs_default
        && casting.forced.is_none()
        && placed_by_policy().any(|request| request.tags.policy.is_none())
    {
        problems.extend(config.missing_default());
    }
    let plugins = Plugins::load(
        config,
        &setup.extracted,
        worker.environment(config, seed, false),
        casting,
        &mut problems,
    );
    Failure::unless_empty(problems)?;
    Ok(Prepared { inputs, catalog, plugins })
}

/// By policy: the mix of its `expected_workload`. With `only`, the other policies' are not read.
pub fn expected_mixes(
    config: &Config,
    reader: &mut Reader,
    only: Option<usize>,
) -> Vec<Option<Mix>> {
    let chain: Vec<_> = std::iter::successors(only, |id| config.policies[*id].fallback).collect();
    let mixes = config.policies.iter().enumerate().map(|(id, policy)| {
        let path =
            policy.expected_workload.as_ref().filter(|_| only.is_none() || chain.contains(&id))?;
        let mut mix = Mix::default();
        reader
            .expected_requests(path, policy.plugin.at.child("expected_workload"))
            .iter()
            .for_each(|request| mix.count(&request.shape));
        Some(mix)
    });
    mixes.collect()
}

/// What a replay needs of a config that `serve` does not.
pub fn missing_inputs(config: &Config) -> Vec<Problem> {
    let root = crate::config::Pointer::default();
    let needed = [("cluster", "nodes"), ("workload", "requests")];
    let missing = needed
        .into_iter()
        .filter(|(table, key)| !config.document.has(&root.child(table).child(key)));
    let problems = missing.map(|(table, key)| {
        let problem = Problem::new(format!("a replay needs `{table}.{key}`"))
            .help(format!("under [{table}], add {key} = \"{key}.csv\""));
        config.document.at_key(&root.child(table), problem)
    });
    problems.collect()
}
