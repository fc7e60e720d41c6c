//! Where a request is best placed: which policy is in charge of it, which members that policy has
//! at present, and what they choose.

mod blend;
mod blended;
mod cache;
mod combination;
mod evaluation;
mod filtered;
mod index;
mod member;
mod notify;
mod ordering;
mod rank;
mod scorer;
mod search;
mod selector;
mod sorted;
mod sorted_nodes;
mod survey;
mod tree;

use serde::{Deserialize, Serialize};

pub use evaluation::Part;
pub use member::{Caching, Member, Members};
pub use rank::to_rank;
pub use selector::Selector;
pub use survey::{Refusal, Survey};

use super::journal::Decider;
use crate::cluster::{Cluster, Job, Mix, NodeId, NodeSet, Nodes, PolicyId, Time};
use crate::config::Composition;
use crate::constraints::{Feasibility, Narrowing};
use crate::failure::Fault;
use crate::metrics::Operation;
use combination::Resolver;
use scorer::Fit;

pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

/// Up to this many candidates are scored directly, which beats bringing a table up to date.
const FEW_NODES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Node(NodeId),
    /// Some nodes fit, and the policy took none of them.
    Refused,
    /// Some nodes take its shape, and a rule about other requests bars each of them.
    Barred,
    NoFit,
}

impl Choice {
    pub fn node(self) -> Option<NodeId> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// The nodes that a policy chooses from.
#[derive(Clone, Copy)]
pub enum Candidates<'a> {
    /// Every node that meets the constraints.
    Feasible,
    /// The same, where the caller knows that no node but these can.
    Among(&'a [NodeId]),
    /// The same but for these, which the offer's narrowing must bar.
    Except(&'a NodeSet),
    /// Exactly these. The caller has applied constraints of its own.
    Given(&'a [NodeId]),
}

/// One question to the policies: where should this job go?
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    /// It counts from 1, and is the same for the policy in charge and its shadows.
    pub number: u64,
    pub now: Time,
    pub cluster: &'a Cluster,
    pub job: &'a Job,
    pub candidates: Candidates<'a>,
    pub feasibility: &'a Feasibility<'a>,
    pub narrowing: Option<&'a Narrowing>,
}

impl<'a> Offer<'a> {
    /// The nodes to look at, and which of them to score.
    pub fn nodes(&self) -> (Nodes<'a>, Fit<'a>) {
        match self.candidates {
            Candidates::Feasible | Candidates::Except(_) => {
                (self.cluster.all_nodes(), Fit::Of(self.feasibility))
            }
            Candidates::Among(nodes) => (Nodes::listed(nodes), Fit::Of(self.feasibility)),
            Candidates::Given(nodes) => (Nodes::listed(nodes), Fit::Given),
        }
    }

    /// Whether scores that are kept for all nodes can answer it, and are worth bringing up to date.
    fn is_broad(&self) -> bool {
        match self.candidates {
            Candidates::Feasible | Candidates::Except(_) => true,
            Candidates::Among(nodes) => nodes.len() > FEW_NODES,
            Candidates::Given(_) => false,
        }
    }
}

/// How a policy has answered the offers that fit somewhere.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DecisionCounts {
    pub placed: u64,
    pub refused: u64,
    /// For a shadow: how often its node, or its refusal, was not that of the policy in charge.
    pub disagreed: Option<u64>,
}

/// What is counted for a policy that can be in charge, or that is a shadow.
pub struct PolicyStats {
    pub counts: DecisionCounts,
    /// Times each offer as a whole.
    pub decisions: Operation,
}

/// What the config says of the policies. Each list but `filters`, `routed` and `shadows` is by id.
#[derive(Default)]
pub struct PolicyTable {
    pub names: Vec<String>,
    /// The hash of the plugin, or for a combination that of its first member.
    pub hashes: Vec<String>,
    pub compositions: Vec<Composition>,
    /// The top-level ones.
    pub filters: Vec<PolicyId>,
    pub default: PolicyId,
    /// Whether `default` is in charge even of requests that name another.
    pub is_forced: bool,
    /// The policies that a request can be routed to.
    pub routed: Vec<PolicyId>,
    pub shadows: Vec<PolicyId>,
    /// Without one, a failure that no fallback covers ends the application.
    pub last_resort: Option<PolicyId>,
    pub queue_policy: Option<PolicyId>,
}

pub struct Policies {
    pub table: PolicyTable,
    pub members: Members,
    /// By id, for each routed policy and each shadow that still works.
    selectors: Vec<Option<Selector>>,
    /// By id.
    pub stats: Vec<Option<PolicyStats>>,
    /// The one that is in charge at present: that of the table, or a fallback.
    pub queue_policy: Option<PolicyId>,
    learned_mix: Mix,
    /// No member is called, since the application has yet to start.
    pub(super) is_muted: bool,
    /// The failures that the application outlived.
    pub faults: Vec<Fault>,
}

impl Policies {
    pub fn new(table: PolicyTable, members: Members, extended_metrics: bool) -> Self {
        let (selectors, mut stats): (_, Vec<_>) = table.names.iter().map(|_| (None, None)).unzip();
        for &lead in table.routed.iter().chain(&table.shadows).chain(&table.last_resort) {
            for id in std::iter::successors(Some(lead), |id| table.compositions[*id].fallback) {
                let disagreed = table.shadows.contains(&id).then_some(0);
                let counts = DecisionCounts { disagreed, ..DecisionCounts::default() };
                stats[id] =
                    Some(PolicyStats { counts, decisions: Operation::new(extended_metrics) });
            }
        }
        let (learned_mix, faults) = Default::default();
        let queue_policy = table.queue_policies().find(|id| members.is_working(*id));
        let mut policies = Self {
            queue_policy,
            table,
            members,
            selectors,
            stats,
            learned_mix,
            is_muted: false,
            faults,
        };
        policies.combine_members();
        policies
    }

    fn with_resolver<T>(&self, resolve: impl FnOnce(&Resolver) -> T) -> T {
        resolve(&Resolver {
            compositions: &self.table.compositions,
            top_level_filters: &self.table.filters,
            last_resort: self.table.last_resort,
            is_working: &|id| self.members.is_working(id),
        })
    }

    /// Gives each policy the members that work at present. One whose members are the same as before
    /// keeps its scores.
    fn combine_members(&mut self) {
        for &id in self.table.routed.iter().chain(&self.table.shadows) {
            let combination = self.with_resolver(|resolver| resolver.resolve(id));
            // A shadow is there to try one policy, so no other stands in for it.
            if self.table.shadows.contains(&id) && combination.decider != id {
                self.selectors[id] = None;
            } else if self.selectors[id].as_ref().is_none_or(|old| old.combination != combination) {
                self.selectors[id] = Some(Selector::new(combination, &self.members));
            }
        }
        for (id, member) in self.members.0.iter_mut().enumerate() {
            let Some(member) = member else { continue };
            let users = || self.selectors.iter().flatten().map(|selector| &selector.combination);
            member.is_shared = users().filter(|user| user.scorers.contains(&id)).count() > 1;
            let askers: Vec<_> =
                users().filter(|user| user.members().any(|other| other == id)).collect();
            if askers.len() > 1
                && askers.iter().any(|user| self.table.shadows.contains(&user.decider))
            {
                member.scratch.remember_each_offer();
            }
        }
    }

    /// Takes a member out. It is an error if that leaves a policy with nothing to fall back on.
    #[cold]
    fn eject(&mut self, mut fault: Box<Fault>) -> Result {
        let id = self.table.names.iter().position(|name| *name == fault.culprit.instance);
        let id = id.expect("a fault names the member that was called");
        (self.members[id].has_failed, self.members[id].wake_at) = (true, None);
        let (is_fatal, stand_in) = self.with_resolver(|resolver| {
            let is_stuck =
                |id: PolicyId| self.stats[id].is_some() && resolver.resolve(id).term.is_err();
            let is_fatal = match self.table.last_resort {
                Some(last_resort) => id == last_resort,
                None => (0..self.stats.len()).any(is_stuck),
            };
            // With no fallback of its own, that of a policy that it was part of may take over.
            let taken_over = self.selectors.iter().enumerate().find_map(|(policy, selector)| {
                let decider = resolver.resolve(policy).decider;
                (selector.as_ref()?.combination.decider != decider).then_some(decider)
            });
            (is_fatal, resolver.stand_in(id).or(taken_over))
        });
        self.combine_members();
        self.queue_policy = self.table.queue_policies().find(|id| self.members.is_working(*id));
        let has_lost_order = self.queue_policy.is_none() && self.table.queue_policy.is_some();
        if is_fatal || (has_lost_order && self.table.last_resort.is_none()) {
            return Err(fault);
        }
        let stand_in = stand_in.filter(|_| !self.table.shadows.contains(&id));
        fault.fallback = stand_in.map(|id| self.table.names[id].clone());
        tracing::warn!("{fault}");
        self.faults.push(*fault);
        Ok(())
    }

    /// The policy that the config gives the request.
    pub fn assigned(&self, job: &Job) -> PolicyId {
        job.tags.policy.filter(|_| !self.table.is_forced).unwrap_or(self.table.default)
    }

    /// How the policy that is assigned to the job stands at present.
    pub fn selector_for(&self, job: &Job) -> &Selector {
        self.selectors[self.assigned(job)].as_ref().expect("requests name only routed policies")
    }

    pub fn in_charge(&self, job: &Job) -> Decider {
        let policy = self.selector_for(job).combination.decider;
        Decider { policy, is_fallback: policy != self.assigned(job), is_shadow: false }
    }

    /// Puts a question to one policy, and again each time that a member fails over it. `None` means
    /// that the policy is a shadow that no longer works. `is_decision` has it timed as one.
    #[inline]
    pub fn ask<T>(
        &mut self,
        id: PolicyId,
        cluster: &mut Cluster,
        is_decision: bool,
        ask: impl Fn(&mut Selector, &mut Members, &Cluster) -> Result<T>,
    ) -> Result<Option<T>> {
        while let Some(selector) = &mut self.selectors[id] {
            let timer = self.stats[selector.combination.decider].as_mut().filter(|_| is_decision);
            let timer = timer.map(|stats| (stats.decisions.start(), stats));
            let result = ask(selector, &mut self.members, cluster);
            timer.into_iter().for_each(|(started, stats)| stats.decisions.stop(started));
            let served = selector
                .combination
                .members()
                .try_for_each(|id| self.members[id].serve_requests(cluster));
            match result.and_then(|answer| served.map(|()| answer)) {
                Ok(answer) => return Ok(Some(answer)),
                Err(fault) => self.eject(fault)?,
            }
        }
        Ok(None)
    }

    /// For a placement that has been taken back.
    pub fn uncount_placement(&mut self, id: PolicyId) {
        self.stats[id]
            .iter_mut()
            .for_each(|stats| stats.counts.placed = stats.counts.placed.saturating_sub(1));
    }

    /// Counts a policy's answer. `decided` is the answer that held.
    pub fn count(&mut self, id: PolicyId, answer: Choice, decided: Choice) {
        let counts = &mut self.stats[id].as_mut().expect("it has just answered").counts;
        counts.placed += u64::from(matches!(answer, Choice::Node(_)));
        counts.refused += u64::from(answer == Choice::Refused);
        counts.disagreed = counts.disagreed.map(|count| count + u64::from(answer != decided));
    }
}
