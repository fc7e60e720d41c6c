//! The smallest part of a cluster that holds a workload. Each way to place it gets a [`Probe`], and the
//! most promising a [`Shrink`].

mod demand;
mod limit;
mod order;
mod pools;
mod stock;
mod trial;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

pub use limit::Limit;
pub use order::Order;

use super::Replay;
use super::summary::seconds;
use crate::cluster::{NodeId, Time};
use crate::failure::Result;
use crate::input::{Coverage, Inputs};
use crate::process::{Task, Worker};
use demand::Demand;
use pools::{PoolSize, by_pool};
use stock::Stock;
use trial::{Outcome, Trials};

/// A search ends once it is within one node in so many.
const PRECISION: usize = 500;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// One way to place the workload.
#[derive(Clone, Serialize, Deserialize)]
pub struct Way {
    pub replay: Replay,
    pub order: Order,
    /// For a timed workload.
    pub limit: Option<Limit>,
}

impl Way {
    fn max_wait(&self) -> Option<Time> {
        self.limit.map(|limit| limit.longest)
    }
}

/// Replays on about the fewest nodes that could do. The less that leaves undone, the better the way.
#[derive(Serialize, Deserialize)]
pub struct Probe(pub Way);

impl Task for Probe {
    const NAME: &str = "probe";
    type Output = f64;

    fn perform(self, worker: &mut Worker) -> Result<f64> {
        let trials = Trials::new(&self.0, worker)?;
        let demand = Demand::of(&trials.inputs, self.0.max_wait(), &HashSet::default());
        let (stock, mut removed) = (Stock::of(&trials, &demand), HashSet::default());
        for group in &stock.groups {
            removed.extend(&group[..stock.most_to_spare(&removed, group)]);
        }
        let Outcome { unplaced, summary, .. } = trials.without(&removed)?;
        let left = trials.inputs.requests.iter().filter(|request| unplaced.contains(&request.id));
        let left: f64 = left.map(|request| demand.share(&request.shape.demand)).sum();
        Ok(if self.0.limit.is_some() { summary.wait_seconds.max } else { left })
    }
}

/// Takes away as many nodes as it can, the worst value first.
#[derive(Serialize, Deserialize)]
pub struct Shrink(pub Way);

/// What `size --json` prints.
#[derive(Serialize, Deserialize)]
pub struct Sizing {
    pub nodes: usize,
    pub needed: usize,
    /// No policy could do with fewer nodes.
    pub lower_bound: usize,
    /// Without it, even the whole cluster is too small, and no node can go.
    pub holds: bool,
    pub policy: String,
    pub order: Order,
    pub pools: Vec<PoolSize>,
    pub removable: Vec<String>,
    /// Those of them that run a pod with no controller.
    pub with_bare_pods: Vec<String>,
    /// The requests for which the whole cluster is too small.
    pub missed: Vec<String>,
    /// Of all the nodes that have a price, and of those that can go.
    pub cost_a_month: Option<f64>,
    pub saving_a_month: Option<f64>,
    pub nodes_without_price: usize,
    pub max_wait_seconds: Option<f64>,
    /// On the nodes that are needed.
    pub longest_wait_seconds: f64,
    pub mean_wait_seconds: f64,
    /// On the whole cluster, under the baseline's policy.
    pub mean_wait_before_seconds: f64,
    /// A request of the job that waits longest on the whole cluster.
    pub longest_waiter: Option<String>,
    /// The requests that find no node even on the whole cluster.
    pub unplaced: usize,
    /// The nodes that were not tried: see [`Stock`].
    pub kept: usize,
    pub coverage: Coverage,
    pub assumptions: Vec<String>,
}

impl Task for Shrink {
    const NAME: &str = "shrink";
    type Output = Sizing;

    fn perform(self, worker: &mut Worker) -> Result<Sizing> {
        let (way, mut removed) = (&self.0, HashSet::default());
        let trials = Trials::new(way, worker)?;
        let whole = trials.without(&removed)?;
        // Another policy might leave out any that were pending, so the lower bound counts none of them.
        let Inputs { requests, coverage, .. } = &trials.inputs;
        let pending = requests.iter().filter(|it| coverage.is_snapshot && !it.had_a_node());
        let excused = pending.map(|request| request.id).chain(whole.unplaced.iter().copied());
        let demand = Demand::of(&trials.inputs, way.max_wait(), &excused.collect());
        let stock = Stock::of(&trials, &demand);
        let holds = |outcome: &Outcome| {
            let waits = &outcome.summary.wait_seconds;
            outcome.unplaced.is_subset(&whole.unplaced)
                && way.limit.is_none_or(|limit| limit.allows(waits.max, waits.mean))
                && outcome.summary.evictions
                    <= way.limit.map_or(whole.summary.evictions, |it| it.evictions)
        };
        let missed = trials.missed(&whole.unplaced);
        let is_enough = holds(&whole) && missed.is_empty();
        let (mut last, nodes) = (whole.summary.clone(), whole.summary.nodes);
        let mut told_at = None::<Instant>;

        for group in stock.groups.iter().filter(|_| is_enough) {
            // So many of its nodes can go, and so many cannot. Often all or none can, so those go first.
            let (mut can, mut cannot) = (0, stock.most_to_spare(&removed, group) + 1);
            let mut guesses = [cannot - 1, 1 + nodes / PRECISION].into_iter();
            while can + 1 < cannot && (guesses.len() == 2 || cannot - can > nodes / PRECISION) {
                let count = guesses.next().unwrap_or((can + cannot) / 2).min(cannot - 1);
                let without = removed.iter().chain(&group[..count]).copied().collect();
                let outcome = trials.within(&without, way.limit)?.filter(holds);
                if told_at.is_none_or(|time| time.elapsed() >= PROGRESS_EVERY) {
                    tracing::info!(
                        "{}{}: with {count} fewer like {}, {} nodes {}",
                        last.policy,
                        way.order.remark(),
                        trials.inputs.nodes[group[0] as usize].name,
                        nodes - without.len(),
                        if outcome.is_some() { "hold it" } else { "are too few" }
                    );
                    told_at = Some(Instant::now());
                }
                match outcome {
                    Some(outcome) => (can, last) = (count, outcome.summary),
                    None => cannot = count,
                }
            }
            removed.extend(&group[..can]);
        }

        let (pools, cost_a_month, saving_a_month) = by_pool(&trials, &removed);
        let name = |node: &NodeId| trials.inputs.nodes[*node as usize].name.to_string();
        let names =
            |nodes: &HashSet<NodeId>| Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(name)));
        let waiter = trials.inputs.requests.iter().find(|it| Some(it.id) == whole.longest_waiter);
        Ok(Sizing {
            nodes,
            needed: last.nodes,
            lower_bound: stock.lower_bound().min(last.nodes),
            holds: is_enough,
            policy: last.policy,
            order: way.order,
            pools,
            removable: names(&removed),
            with_bare_pods: names(&(&removed & &stock.with_bare_pods)),
            missed: missed.iter().map(|request| request.name.to_string()).collect(),
            cost_a_month,
            saving_a_month,
            nodes_without_price: whole.summary.cost.map_or(0, |it| it.nodes_without_price),
            max_wait_seconds: way.max_wait().map(seconds),
            longest_wait_seconds: last.wait_seconds.max,
            mean_wait_seconds: last.wait_seconds.mean,
            mean_wait_before_seconds: way.limit.map_or(0.0, |limit| limit.mean_before_seconds),
            longest_waiter: waiter.map(|request| request.name.to_string()),
            unplaced: whole.unplaced.len(),
            kept: stock.kept.len(),
            coverage: trials.inputs.coverage.clone(),
            assumptions: Vec::new(),
        })
    }
}

impl Sizing {
    /// The lower, the better.
    pub fn rank(&self) -> impl Ord + use<> {
        let saving = Reverse(self.saving_a_month.unwrap_or(0.0).round() as u64);
        (
            !self.holds,
            (self.missed.len(), self.unplaced),
            saving,
            self.needed,
            self.longest_wait_seconds.to_bits(),
        )
    }
}
