//! Reads a replay's inputs and makes its instances.

use super::arrange::arrange;
use crate::cluster::{Catalog, Mix};
use crate::config::{Config, Pointer};
use crate::engine::{Caching, Plugins};
use crate::failure::{Failure, Result};
use crate::input::{Inputs, Reader};
use crate::problem::Problem;
use crate::process::{Setup, Worker};
use crate::setup::{Lineup, load_plugins};

pub struct Prepared {
    pub inputs: Inputs,
    pub catalog: Catalog,
    pub plugins: Plugins,
    /// By policy, for further instances.
    pub mixes: Vec<Option<Mix>>,
}

/// Reads the inputs and makes the instances, or reports all that is wrong with either. A comparison
/// has shown the notes on the inputs already.
pub fn prepare(
    setup: &Setup,
    worker: &Worker,
    seed: u64,
    (mut lineup, caching): (Lineup, Caching),
    is_compared: bool,
) -> Result<Prepared> {
    let config = &*setup.config;
    let mut reader = Reader::new(config);
    let mut inputs = reader.inputs();
    let mixes = reader.expected_mixes(&lineup.loads(config));
    let Reader { catalog, mut problems, notes, .. } = reader;
    notes.iter().filter(|_| !is_compared).for_each(|note| tracing::warn!("{note}"));

    let is_readable = problems.is_empty() && !inputs.nodes.is_empty();
    if is_readable && let Err(problem) = arrange(&mut inputs, config, seed, is_compared) {
        problems.push(problem);
    }
    let placed_by_policy = || inputs.requests.iter().filter(|request| request.pinned_to.is_none());
    if let Lineup::Named { policies: named, .. } = &mut lineup {
        let mut is_named = vec![false; config.policies.len()];
        placed_by_policy()
            .filter_map(|request| request.tags.policy)
            .for_each(|policy| is_named[policy] = true);
        named.extend((0..is_named.len()).filter(|policy| is_named[*policy]));
    }
    if setup.needs_default
        && !matches!(lineup, Lineup::Forced { .. })
        && placed_by_policy().any(|request| request.tags.policy.is_none())
    {
        problems.extend(config.missing_default());
    }
    let environment = worker.environment(config, seed, false);
    let plugins = load_plugins(
        config,
        &setup.extracted,
        environment,
        (&lineup, caching),
        mixes.clone(),
        &mut problems,
    );
    Failure::unless_empty(problems)?;
    Ok(Prepared { inputs, catalog, plugins, mixes })
}

/// What a replay needs of a config that `serve` does not.
pub fn missing_inputs(config: &Config) -> Vec<Problem> {
    let root = Pointer::default();
    let needed = [("cluster", "nodes"), ("workload", "requests")];
    let missing = needed
        .into_iter()
        .filter(|(table, key)| !config.document.has(&root.child(table).child(key)));
    let problems = missing.map(|(table, key)| {
        let problem = Problem::new(format!("a replay needs `{table}.{key}`"))
            .help(format!("under [{table}], add {key} = \"{key}.csv\""));
        config.document.at_key(&root.child(table), problem)
    });
    problems.chain(config.missing_policy()).collect()
}
