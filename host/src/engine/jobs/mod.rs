//! The queue of jobs, for a workload with gangs, a queue policy or preemption. The queue policy
//! judges, and everything here acts.
//!
//! A `round` starts jobs from the head, has those that must wait `reserve`, and lets later ones
//! backfill. Waiting jobs are filed by `class`, and one that has lacked room gets another of the
//! `turns` only where there is an `opening` for it, so a round tries few of a long queue.

mod attempt;
mod backfill;
mod budget;
mod class;
mod class_key;
mod explain;
mod filing;
mod heads;
mod holds;
mod opening;
mod preempt;
mod queued;
mod reserve;
mod round;
mod running;
mod start;
mod territory;
#[cfg(test)]
mod tests;
mod turns;

use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub use budget::Budget;
pub use explain::{Wait, WaitCause};
pub use preempt::Shield;

use super::refusals::{KeyCounts, RefusalCursor};
use super::{Engine, Entry, ReleaseReason};
use crate::cluster::{Gang, Job, NEVER, NodeId, Placement, PolicyId};
use crate::constraints::may_unblock;
use crate::plugin::{JobEvent, JobRank};
use budget::Budgets;
use class::{Class, Failure};
use class_key::ClassKey;
use holds::GroupHolds;
use opening::Openings;
use queued::Queued;
use reserve::Reservation;
use running::Running;
use territory::Territories;
use turns::Turns;

/// So many classes can be empty before they are swept away. They usually fill again.
const IDLE_CLASSES: usize = 16;
/// The same for the territories of no class.
const IDLE_TERRITORIES: usize = 512;

#[derive(Default)]
pub struct JobQueue {
    /// Without it, the engine uses its plain queue, and nothing here.
    pub is_in_use: bool,
    pub preempts: bool,
    budgets: Budgets,
    /// By id.
    waiting: HashMap<u64, Rc<Queued>>,
    classes: IndexMap<ClassKey, Class, RandomState>,
    /// That of the job that was filed last.
    serial: u64,
    /// Whether any class may be ruled.
    has_ruled: bool,
    /// How often a class has become empty since the last sweep.
    emptyings: usize,
    territories: Territories,
    openings: Openings,
    turns: Turns,
    holds: GroupHolds,
    running: Running,
    /// Those of the last round, in order. Each still holds unless they `are_stale`, or a gain moves it.
    reservations: Vec<Reservation>,
    are_stale: bool,
    /// By id: the nodes that a waiting job last reserved. A search might not find them again.
    reserved_nodes: HashMap<u64, Vec<NodeId>>,

    // What has happened, and has yet to be filed and told.
    arrived: Vec<Rc<Job>>,
    landed: Vec<Rc<Placement>>,
    ended: Vec<(Rc<Gang>, JobEvent)>,
    gained: Vec<NodeId>,
    /// A bar or a reservation may have been lifted since the round began.
    has_woken: bool,
    /// Whether a job was held or refused in the last round.
    has_refused: bool,
    /// Whether a policy that declares what it reads has refused a job, since the queue was last empty.
    has_declared_refusals: bool,
    refusal_cursor: RefusalCursor,
    refused_keys: KeyCounts,
    /// What the waiting jobs were filed under: the queue policy, and whether any work repels others.
    filed_under: (Option<PolicyId>, bool),
    ranks: Vec<JobRank>,
}

impl JobQueue {
    pub fn new(has_policy: bool, preempts: bool) -> Self {
        Self {
            is_in_use: has_policy || preempts,
            running: Running::new(preempts),
            preempts,
            ..Self::default()
        }
    }

    /// Whether a job may be waiting that was held or refused.
    pub fn has_refused(&self) -> bool {
        self.has_refused || self.has_declared_refusals
    }

    /// All the members of a gang must be added before the next round.
    pub fn add(&mut self, job: Rc<Job>) {
        self.arrived.push(job);
    }

    pub fn placed(&mut self, placement: &Rc<Placement>) {
        if placement.policy.is_none() {
            self.landed.push(Rc::clone(placement));
            self.are_stale = true;
        }
        self.wake_barred_by(placement);
    }

    pub fn released(&mut self, placement: &Rc<Placement>, reason: ReleaseReason) {
        match self.landed.iter().position(|landed| Rc::ptr_eq(landed, placement)) {
            Some(position) => drop(self.landed.remove(position)),
            None => {
                let event = if reason == ReleaseReason::Finished {
                    JobEvent::Finished
                } else {
                    JobEvent::Evicted
                };
                self.ended.extend(self.running.release(placement).map(|gang| (gang, event)));
            }
        }
        self.gained_room(placement);
    }

    pub fn revised(&mut self, before: &Rc<Placement>, after: &Rc<Placement>) {
        self.landed
            .iter_mut()
            .filter(|landed| Rc::ptr_eq(landed, before))
            .for_each(|landed| *landed = Rc::clone(after));
        self.running.replace(after);
        self.gained_room(before);
        self.wake_barred_by(after);
    }

    fn gained_room(&mut self, left: &Placement) {
        self.gained.push(left.node);
        if left.job.estimate == NEVER {
            self.classes
                .values_mut()
                .for_each(|class| class.forget(|failure| failure == Failure::NeverFits));
        }
        self.wake_barred_by(left);
    }

    fn wake_barred_by(&mut self, placement: &Placement) {
        let classes = self.has_ruled.then(|| self.classes.iter_mut()).into_iter().flatten();
        for (_, class) in classes.filter(|(key, _)| key.is_ruled()) {
            if class.is_empty()
                || class.sample().iter().any(|member| may_unblock(member, placement))
            {
                class.retry();
                self.has_woken |= !class.is_empty();
            }
        }
    }

    /// A node's state or spec has changed. To a rule about other requests, that can change any node.
    pub fn node_changed(&mut self, node: NodeId) {
        self.are_stale = true;
        self.gained.extend(self.is_in_use.then_some(node));
        for (key, class) in &mut self.classes {
            match key.is_ruled() {
                true => class.retry(),
                false => class.forget(|failure| failure == Failure::NeverFits),
            }
            class.refused_on.clear();
        }
        self.forget_territories();
    }

    fn forget_territories(&mut self) {
        self.territories.clear();
        self.classes.values_mut().for_each(|class| class.territory = None);
    }

    /// After a change that can let any job start.
    fn retry_all(&mut self) {
        self.are_stale = true;
        self.classes.values_mut().for_each(Class::retry);
    }

    /// The other running members of a request's gang.
    pub fn peers_of(&self, job: &Job) -> Vec<Rc<Placement>> {
        let Some(gang) = &job.gang else { return Vec::new() };
        let members = self
            .running
            .get(gang.id())
            .into_iter()
            .flat_map(|running| running.residents())
            .chain(&self.landed);
        members
            .filter(|peer| peer.job.is_in_the_gang_of(job) && peer.job.id != job.id)
            .cloned()
            .collect()
    }

    fn nodes_reserved_for(&self, gang: &Gang) -> &[NodeId] {
        self.reserved_nodes.get(&gang.id).map_or(&[], Vec::as_slice)
    }

    fn class_of(&self, job: &Queued) -> usize {
        self.classes.get_index_of(&job.class).expect("a job that waits has a class")
    }

    fn file(&mut self, gang: Rc<Gang>, rank: JobRank, class: ClassKey) {
        self.serial += 1;
        self.has_ruled |= class.is_ruled();
        let job = Queued::new(gang, rank, class, self.serial);
        let index = self.classes.get_index_of(&job.class);
        let index = index
            .unwrap_or_else(|| self.classes.insert_full(job.class.clone(), Class::default()).0);
        self.classes[index].insert(&job);
        self.waiting.insert(job.gang.id, job);
    }

    fn unfile(&mut self, id: u64) -> Option<Rc<Queued>> {
        let job = Rc::clone(self.waiting.get(&id)?);
        self.unfile_from(self.class_of(&job), &job);
        Some(job)
    }

    fn unfile_from(&mut self, class: usize, job: &Queued) {
        self.waiting.remove(&job.gang.id);
        self.classes[class].remove(job);
        self.emptyings += usize::from(self.classes[class].is_empty());
    }

    fn sweep(&mut self) {
        if self.territories.len() > self.classes.len() + IDLE_TERRITORIES {
            self.forget_territories();
        }
        if self.emptyings > IDLE_CLASSES {
            self.emptyings = 0;
            if self.classes.values().filter(|class| class.is_empty()).count() > IDLE_CLASSES {
                self.classes.retain(|_, class| !class.is_empty());
                self.has_ruled = self.classes.keys().any(ClassKey::is_ruled);
            }
        }
    }
}

impl Engine {
    /// A driver whose workload has gangs must say so before the first arrives.
    pub fn expect_gangs(&mut self) {
        self.jobs.is_in_use = true;
    }

    /// Replaces the disruption budgets of a namespace.
    pub fn set_budgets(&mut self, namespace: &str, budgets: Vec<Budget>) {
        if self.jobs.budgets.by_namespace.get(namespace).map_or(&[][..], Vec::as_slice) != budgets {
            self.jobs.budgets.by_namespace.remove(namespace);
            self.jobs
                .budgets
                .by_namespace
                .extend((!budgets.is_empty()).then(|| (namespace.to_owned(), budgets)));
            self.jobs.retry_all();
        }
    }

    /// For a time in which the budgets are not known.
    pub fn suspend_preemption(&mut self, is_suspended: bool) {
        if std::mem::replace(&mut self.jobs.budgets.are_unknown, is_suspended) != is_suspended {
            self.jobs.retry_all();
        }
    }

    /// Says whether the request with this id would stay though it were preempted.
    pub fn set_unevictable(&mut self, id: u64, is_unevictable: bool) {
        let unevictable = &mut self.jobs.budgets.unevictable;
        let has_changed =
            if is_unevictable { unevictable.insert(id) } else { unevictable.remove(&id) };
        if has_changed {
            self.jobs.retry_all();
        }
    }

    /// Whether the last thing that happened was a preemption.
    pub fn has_just_preempted(&self) -> bool {
        matches!(self.journal.last(), Some(Entry::Preempted(..)))
    }
}
