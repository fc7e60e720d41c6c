//! The jobs that run: when each is expected to end, and which can be preempted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::budget::Budgets;
use crate::cluster::{Cluster, Gang, Mobility, NEVER, NodeId, NodeSet, Placement, Time};

/// For one node in so many, sorting their work is quicker than passing over that of all others.
const FEW_NODES_IN: usize = 16;

pub type Placements = SmallVec<Rc<Placement>, 1>;

pub struct RunningJob {
    pub gang: Rc<Gang>,
    /// Those of members that have ended stay listed.
    placements: Placements,
    left: usize,
    /// It stands in for a member's missing estimate.
    guess: Time,
    /// Pinned work has none, since it is never preempted.
    standing: Option<Standing>,
}

/// The lowest is evicted first: what is ending anyway, then the lowest priority, then the youngest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    pub stays: bool,
    pub priority: i32,
    /// Its start and its id.
    pub youth: Reverse<(Time, u64)>,
}

impl RunningJob {
    pub fn residents(&self) -> impl Iterator<Item = &Rc<Placement>> + Clone {
        self.placements.iter().filter(|placement| placement.is_resident())
    }

    fn is_shielded_by(&self, budgets: &Budgets) -> bool {
        budgets.are_unknown
            || budgets.first_beyond(self.residents()).is_some()
            || budgets.first_unevictable(self.residents()).is_some()
    }

    pub fn standing(&self) -> Standing {
        Standing {
            stays: !self.residents().all(|member| member.job.tags.is_terminating()),
            priority: self.gang.priority,
            youth: Reverse((self.gang.since(), self.gang.id)),
        }
    }

    /// The key of a member among the ends, unless it never ends or nothing says when.
    fn end_of(&self, placement: &Placement) -> Option<(Time, u64)> {
        let run_time = if placement.job.estimate > 0 { placement.job.estimate } else { self.guess };
        (1..NEVER)
            .contains(&run_time)
            .then(|| (placement.since().saturating_add(run_time), placement.job.id))
    }
}

#[derive(Default)]
pub struct Running {
    jobs: HashMap<u64, RunningJob>,
    /// Each with its node, so that a search passes quickly over those that it cannot use.
    ends: BTreeMap<(Time, u64), (NodeId, Rc<Placement>)>,
    /// The jobs that can be preempted. It is empty without preemption.
    evictable: BTreeSet<Standing>,
    lowest_priority: Option<i32>,
    preempts: bool,
}

impl Running {
    pub fn new(preempts: bool) -> Self {
        Self { preempts, ..Self::default() }
    }

    pub fn get(&self, id: u64) -> Option<&RunningJob> {
        self.jobs.get(&id)
    }

    /// No job with its id may be running.
    pub fn add(&mut self, gang: Rc<Gang>, placements: Placements, guess: Time) {
        let is_pinned = placements.iter().any(|placement| {
            placement.policy.is_none()
                && matches!(placement.job.mobility, Mobility::Fixed | Mobility::Daemon)
        });
        let mut job =
            RunningJob { left: placements.len(), gang, placements, guess, standing: None };
        self.ends.extend(job.residents().filter_map(|placement| {
            Some((job.end_of(placement)?, (placement.node, Rc::clone(placement))))
        }));
        job.standing = (self.preempts && !is_pinned).then(|| job.standing());
        self.exchange(None, job.standing);
        self.jobs.insert(job.gang.id, job);
    }

    pub fn remove(&mut self, id: u64) -> Option<RunningJob> {
        let job = self.jobs.remove(&id)?;
        job.residents()
            .filter_map(|placement| job.end_of(placement))
            .for_each(|end| drop(self.ends.remove(&end)));
        self.exchange(job.standing, None);
        Some(job)
    }

    /// Takes note that a member has left. Returns its job if it was the last.
    pub fn release(&mut self, placement: &Placement) -> Option<Rc<Gang>> {
        let job = self.jobs.get_mut(&placement.job.job_id())?;
        job.end_of(placement).map(|end| self.ends.remove(&end));
        job.left -= 1;
        if job.left == 0 {
            return Some(self.remove(placement.job.job_id())?.gang);
        }
        self.review_standing(placement.job.job_id());
        None
    }

    fn review_standing(&mut self, id: u64) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.standing.is_some()) {
            let after = job.standing();
            let before = job.standing.replace(after);
            self.exchange(before, Some(after));
        }
    }

    /// Takes one standing out of those that can be preempted, and puts another in.
    fn exchange(&mut self, before: Option<Standing>, after: Option<Standing>) {
        if before != after {
            before.map(|before| self.evictable.remove(&before));
            self.evictable.extend(after);
            let lowest = [false, true].map(|stays| self.standings(stays, i32::MAX).next());
            self.lowest_priority = lowest.into_iter().flatten().map(|it| it.priority).min();
        }
    }

    fn standings(&self, stays: bool, below: i32) -> impl Iterator<Item = &Standing> {
        let first_of =
            |priority| Standing { stays, priority, youth: Reverse((Time::MAX, u64::MAX)) };
        self.evictable.range(first_of(i32::MIN)..first_of(below))
    }

    /// A member has been revised.
    pub fn replace(&mut self, after: &Rc<Placement>) {
        let Some(job) = self.jobs.get_mut(&after.job.job_id()) else { return };
        self.ends.extend(job.end_of(after).map(|end| (end, (after.node, Rc::clone(after)))));
        let own = job.placements.iter_mut().filter(|before| before.job.id == after.job.id);
        own.for_each(|before| *before = Rc::clone(after));
        self.review_standing(after.job.job_id());
    }

    /// When a placement is expected to end, if anything says so.
    pub fn end_of(&self, placement: &Placement) -> Option<Time> {
        Some(self.get(placement.job.job_id())?.end_of(placement)?.0)
    }

    /// The work that is expected to end after `now`, the soonest first.
    pub fn ends_after(&self, now: Time) -> impl Iterator<Item = (Time, NodeId, &Rc<Placement>)> {
        self.ends
            .range((now.saturating_add(1), 0)..)
            .map(|((time, _), (node, placement))| (*time, *node, placement))
    }

    /// The same, on these nodes alone.
    pub fn ends_on<'a>(
        &'a self,
        nodes: &'a NodeSet,
        cluster: &'a Cluster,
        now: Time,
    ) -> impl Iterator<Item = (Time, &'a Rc<Placement>)> {
        let are_few = nodes.len() * FEW_NODES_IN <= cluster.len();
        let mut own = Vec::new();
        if are_few {
            let work = nodes.iter().flat_map(|node| cluster.residents(node));
            own.extend(work.filter_map(|it| Some((self.end_of(it).filter(|end| *end > now)?, it))));
            own.sort_unstable_by_key(|(end, work)| (*end, work.job.id));
        }
        let all = (!are_few).then(|| self.ends_after(now)).into_iter().flatten();
        let all = all.filter(|(_, node, _)| nodes.contains(*node));
        own.into_iter().chain(all.map(|(end, _, work)| (end, work)))
    }

    #[inline]
    pub fn has_victims_below(&self, priority: i32) -> bool {
        self.lowest_priority.is_some_and(|lowest| lowest < priority)
    }

    /// The jobs that a waiting one may evict, by their standing.
    pub fn victims_of<'a>(
        &'a self,
        gang: &Gang,
        budgets: &'a Budgets,
    ) -> impl Iterator<Item = &'a RunningJob> + use<'a> {
        let (own, below) = (gang.id, gang.preempts_below());
        let standings = self.standings(false, below).chain(self.standings(true, below));
        standings
            .map(|standing| &self.jobs[&standing.youth.0.1])
            .filter(move |job| job.gang.id != own && !job.is_shielded_by(budgets))
    }

    /// Whether the work is of one of those jobs.
    pub fn is_victim_of(&self, work: &Placement, gang: &Gang, budgets: &Budgets) -> bool {
        let below = gang.preempts_below();
        work.job.priority < below
            && self.get(work.job.job_id()).is_some_and(|job| {
                job.standing.is_some_and(|standing| standing.priority < below)
                    && job.gang.id != gang.id
                    && !job.is_shielded_by(budgets)
            })
    }
}
