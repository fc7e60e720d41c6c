//! Replays one workload again and again, each time on another part of its cluster.

use std::cell::LazyCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tracing::subscriber::NoSubscriber;

use super::{Limit, Way};
use crate::cluster::{Catalog, Mix, NodeId, NodeSpec, Request};
use crate::constraints::why_nowhere;
use crate::engine::{DecisionKind, Engine, Entry};
use crate::failure::{Failure, Result};
use crate::input::{Inputs, Listing};
use crate::process::Worker;
use crate::replay::modes::Progress;
use crate::replay::prepare::{Prepared, prepare};
use crate::replay::summary::SummaryBuilder;
use crate::replay::{Replay, Summary, build_cluster};
use crate::setup::load_plugins;

pub struct Trials<'a> {
    pub inputs: Inputs,
    pub catalog: Catalog,
    mixes: Vec<Option<Mix>>,
    replay: &'a Replay,
    worker: &'a Worker,
}

pub struct Outcome {
    pub summary: Summary,
    /// The ids of the requests that never got a node.
    pub unplaced: HashSet<u64>,
    /// The id of a request of the job that waited longest.
    pub longest_waiter: Option<u64>,
}

impl<'a> Trials<'a> {
    pub fn new(Way { replay, order, .. }: &'a Way, worker: &'a Worker) -> Result<Self> {
        let Prepared { mut inputs, catalog, mixes, .. } =
            prepare(&replay.setup, worker, replay.seed, replay.lineup(), true)?;
        order.apply(&mut inputs);
        Ok(Self { inputs, catalog, mixes, replay, worker })
    }

    /// Those that the config has not removed.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeSpec, &Listing)> + Clone {
        let nodes = (0..).zip(&self.inputs.nodes).zip(&self.inputs.listings);
        nodes.map(|((id, node), listing)| (id, node, listing)).filter(|(.., it)| !it.is_removed)
    }

    /// Those of the unplaced requests that these nodes should have held. The others were really pending,
    /// or are too much for any node that the tables list.
    pub fn missed(&self, unplaced: &HashSet<u64>) -> Vec<&Request> {
        let Inputs { nodes, listings, requests, coverage, .. } = &self.inputs;
        let all = vec![Listing::default(); listings.len()];
        let cluster =
            LazyCell::new(|| build_cluster(self.catalog.clone(), nodes.clone(), &all, &[]));
        let mut fits = HashMap::default();
        let is_missed = |request: &&Request| match &request.shape.rules {
            _ if coverage.has_history => request.ran_on().is_some(),
            // Work that was pinned to a removed node has an obstacle, and so fits nowhere.
            Some(rules) if rules.obstacle.is_some() => {
                listings.iter().any(|listing| listing.is_removed)
            }
            _ => *fits
                .entry(Rc::clone(&request.shape))
                .or_insert_with(|| why_nowhere(&cluster, &request.shape).is_none()),
        };
        requests.iter().filter(|request| unplaced.contains(&request.id)).filter(is_missed).collect()
    }

    /// Each has new instances of the policies.
    pub fn without(&self, removed: &HashSet<NodeId>) -> Result<Outcome> {
        Ok(self.within(removed, None)?.expect("only a limit ends a trial early"))
    }

    /// The same, but `None` as soon as it is certain to pass the limit. Long queues are slow to replay.
    pub fn within(
        &self,
        removed: &HashSet<NodeId>,
        limit: Option<Limit>,
    ) -> Result<Option<Outcome>> {
        let Replay { setup, seed, .. } = self.replay;
        let (mut inputs, mut problems) = (self.inputs.clone(), Vec::new());
        inputs.remove_nodes(removed);
        let (environment, (lineup, caching)) =
            (self.worker.environment(&setup.config, *seed, false), self.replay.lineup());
        let plugins = load_plugins(
            &setup.config,
            &setup.extracted,
            environment,
            (&lineup, caching),
            self.mixes.clone(),
            &mut problems,
        );
        Failure::unless_empty(problems)?;
        let policy = setup.config.policies[plugins.table.default].name().to_owned();
        let prepared =
            Prepared { inputs, catalog: self.catalog.clone(), plugins, mixes: Vec::new() };
        let replay = self.replay.ready(prepared, self.worker)?;

        let (mut builder, mut unplaced) = (SummaryBuilder::new(&replay, None), HashSet::default());
        let (mut given_up, requests) = (None, self.inputs.requests.len());
        let engine = replay.play(|engine: &Engine, Progress { is_idle, .. }| {
            builder.add_iteration(engine, is_idle);
            unplaced.extend(engine.journal().iter().filter_map(|entry| match entry {
                Entry::Decided(it) if it.kind == DecisionKind::Unplaced => Some(it.job.id),
                _ => None,
            }));
            let waits = builder.waits_so_far();
            if limit.is_some_and(|it| !it.allows(waits.longest, waits.sum / requests as f64)) {
                // What plugins say at their end would be of half a workload.
                given_up = Some(tracing::subscriber::set_default(NoSubscriber::new()));
                return Err(Failure::Interrupted);
            }
            Ok(())
        });
        if given_up.is_some() {
            return Ok(None);
        }
        let (engine, longest_waiter) =
            (ManuallyDrop::into_inner(engine?), builder.waits_so_far().longest_of);
        let summary = builder.summary(&engine, policy, *seed);
        Ok(Some(Outcome { summary, unplaced, longest_waiter }))
    }
}
