//! Finds a policy's best node for a request, scoring no more than its declaration requires.

mod cache;
mod rank;
mod sorted;
mod tree;

use crate::cluster::{Cluster, Job, NodeId, Nodes, Time};
use crate::config::Sorting;
use crate::failure::Fault;
use crate::metrics::Operation;
use crate::plugin::{Dependence, PolicyInstance};
use cache::ScoreCache;
use rank::{Fit, Rank, Ranker, Scratch};
use sorted::SortedLists;

type Result<T = ()> = std::result::Result<T, Box<Fault>>;

/// Up to this many candidates are scored directly, which beats bringing a table up to date.
const FEW_NODES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Node(NodeId),
    /// Some nodes fit, and the policy took none of them.
    Refused,
    NoFit,
}

impl Choice {
    pub fn node(self) -> Option<NodeId> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

pub enum Verdict {
    Scored(Vec<f64>),
    Refused,
    NoFit,
}

/// Which nodes a request may go to.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// The same, where only these are known to have room.
    Only(&'a [NodeId]),
    /// These, without a fit check: another scheduler has made it.
    Vetted(&'a [NodeId]),
}

pub struct Selector {
    pub policy: PolicyInstance,
    /// Times each offer as a whole.
    pub decisions: Operation,
    exhaustive: bool,
    kept: Kept,
    scratch: Scratch,
}

enum Kept {
    Nothing,
    Scores(ScoreCache),
    Lists(Box<SortedLists>),
}

impl Selector {
    pub fn new(
        policy: PolicyInstance,
        sorting: Sorting,
        exhaustive: bool,
        extended_metrics: bool,
    ) -> Self {
        let kept = match policy.dependence {
            Dependence::Node => {
                Kept::Lists(Box::new(SortedLists::new(sorting, exhaustive, extended_metrics)))
            }
            Dependence::ShapeAndNode if !exhaustive => Kept::Scores(ScoreCache::default()),
            _ => Kept::Nothing,
        };
        Self {
            scratch: Scratch::new(policy.key_count),
            decisions: Operation::new(extended_metrics),
            policy,
            exhaustive,
            kept,
        }
    }

    pub fn choose(
        &mut self,
        cluster: &Cluster,
        now: Time,
        job: &Job,
        scope: Scope,
    ) -> Result<Choice> {
        let labels = job.tags.labels.select(&self.policy.label_keys);
        let fit = if matches!(scope, Scope::Vetted(_)) { Fit::Given } else { Fit::Of(&job.shape) };
        let (kept, exhaustive) = (&mut self.kept, self.exhaustive);
        Ranker::with(&mut self.policy, &mut self.scratch, cluster, now, job, &labels, |ranker| {
            match (kept, scope) {
                (Kept::Lists(lists), _) => lists.choose(ranker, now, &job.shape, scope),
                (_, Scope::Vetted(nodes)) => ranker.best(Nodes::listed(nodes), fit),
                (_, Scope::Only(nodes)) if nodes.len() <= FEW_NODES && !exhaustive => {
                    ranker.best(Nodes::listed(nodes), fit)
                }
                (Kept::Scores(cache), _) => cache.choose(ranker, &job.shape, &labels),
                (Kept::Nothing, _) => ranker.best(cluster.all_nodes(), fit),
            }
        })
    }

    pub fn drop_all_scores(&mut self) {
        match &mut self.kept {
            Kept::Nothing => {}
            Kept::Scores(cache) => cache.drop_scores(),
            Kept::Lists(lists) => lists.drop_scores(),
        }
    }

    /// Its decisions, and its sorts if it is a sorted policy.
    pub fn operations(&self) -> impl Iterator<Item = (&'static str, &Operation)> {
        let sorts =
            if let Kept::Lists(lists) = &self.kept { Some(("sort", &lists.sorts)) } else { None };
        [("decision", &self.decisions)].into_iter().chain(sorts)
    }

    /// The ranks of some nodes at present. It keeps nothing.
    fn rows(
        &mut self,
        cluster: &Cluster,
        now: Time,
        job: &Job,
        nodes: Nodes,
        fit: Fit,
    ) -> Result<Vec<Rank>> {
        let labels = job.tags.labels.select(&self.policy.label_keys);
        let mut rows = vec![0; nodes.ids.len() * self.policy.key_count];
        Ranker::with(&mut self.policy, &mut self.scratch, cluster, now, job, &labels, |ranker| {
            ranker.rank(nodes, fit, &mut rows)
        })?;
        Ok(rows)
    }

    /// Those of the nodes that the policy does not refuse, without a fit check.
    pub fn acceptable(
        &mut self,
        cluster: &Cluster,
        now: Time,
        job: &Job,
        nodes: &[NodeId],
    ) -> Result<Vec<NodeId>> {
        let rows = self.rows(cluster, now, job, Nodes::listed(nodes), Fit::Given)?;
        Ok(nodes
            .iter()
            .zip(rows.chunks(self.policy.key_count))
            .filter(|(_, row)| row[0] > rank::REFUSED)
            .map(|(node, _)| *node)
            .collect())
    }

    /// What the policy makes of each node, by id.
    pub fn verdicts(&mut self, cluster: &Cluster, now: Time, job: &Job) -> Result<Vec<Verdict>> {
        let (rows, width) = (
            self.rows(cluster, now, job, cluster.all_nodes(), Fit::Of(&job.shape))?,
            self.policy.key_count,
        );
        let verdicts = rows.chunks(width).map(|row| match row[0] {
            rank::NO_FIT => Verdict::NoFit,
            rank::REFUSED => Verdict::Refused,
            _ => Verdict::Scored(row.iter().copied().map(rank::to_key).collect()),
        });
        Ok(verdicts.collect())
    }
}
