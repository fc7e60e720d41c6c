//! Who is next. A job that cannot start is parked under its cause, and woken only by the events that
//! can lift that, so an event costs little however many jobs wait.
//!
//! Jobs that fit nowhere are parked by shape, and woken when a node that gained room can take it.
//! Jobs that a policy refused are woken in every round. Where the refusal follows from the shape
//! they are grouped, and one offer answers for the whole group until something is placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::cluster::{Cluster, Job, Labels, NodeId, PolicyId, Shape, Time};
use crate::constraints::{Constraints, Need};

/// Offers go by priority, then arrival, then file order.
type Turn = (Reverse<i32>, Time, u64);
type Group = BTreeMap<Turn, Rc<Job>>;

fn turn_of(job: &Job) -> Turn {
    (Reverse(job.priority), job.arrival, job.id)
}

/// All that a policy sees of a job. One refusal answers for every job with the same key.
#[derive(PartialEq, Eq, Hash)]
pub struct RefusalKey {
    pub shape: Rc<Shape>,
    pub policy: PolicyId,
    pub labels: Labels,
}

/// The list or group that a job is in, by index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Active(usize),
    Unfit(usize),
    Refused(usize),
}

/// A request whose turn it is.
pub struct QueuedJob {
    pub job: Rc<Job>,
    /// Whether only the nodes that gained room can take it.
    pub needs_gained: bool,
    source: Source,
}

#[derive(Default)]
pub struct Queue {
    /// The jobs that the next round offers one by one. A job that is added during a round goes here.
    active: Vec<Rc<Job>>,
    unfit: IndexMap<Rc<Shape>, Group, RandomState>,
    /// The need of each unfit shape, side by side so that a pass over them is quick.
    needs: Vec<Need>,
    refused: IndexMap<RefusalKey, Group, RandomState>,
    /// The nodes that have gained room since the last round began.
    gained: Vec<NodeId>,

    // The round that is under way.
    round_active: Vec<Rc<Job>>,
    round_gained: Vec<NodeId>,
    turns: BinaryHeap<Reverse<(Turn, Source)>>,
    /// Refused groups that need no offer until something is placed.
    skipped: Vec<usize>,
    /// The unfit groups that the round has emptied.
    emptied: Vec<usize>,
}

impl Queue {
    pub fn add(&mut self, job: Rc<Job>) {
        self.active.push(job);
    }

    pub fn node_gained_room(&mut self, node: NodeId) {
        if !self.unfit.is_empty() {
            self.gained.push(node);
        }
    }

    /// The nodes that had gained room when this round began.
    pub fn gained_nodes(&self) -> &[NodeId] {
        &self.round_gained
    }

    pub fn begin_round(&mut self, cluster: &Cluster) {
        std::mem::swap(&mut self.active, &mut self.round_active);
        std::mem::swap(&mut self.gained, &mut self.round_gained);
        self.round_gained.sort_unstable();
        self.round_gained.dedup();

        let active = self
            .round_active
            .iter()
            .enumerate()
            .map(|(index, job)| (turn_of(job), Source::Active(index)));
        self.turns.extend(active.map(Reverse));
        for group in 0..self.refused.len() {
            self.queue_next(Source::Refused(group), Bound::Unbounded);
        }
        if let Some(most_room) = self
            .round_gained
            .iter()
            .map(|node| Need::room_on(cluster, *node))
            .reduce(Need::most_of_each)
        {
            for group in 0..self.needs.len() {
                if self.needs[group].is_within(most_room) {
                    self.queue_next(Source::Unfit(group), Bound::Unbounded);
                }
            }
        }
    }

    fn group(&mut self, source: Source) -> Option<&mut Group> {
        match source {
            Source::Active(_) => None,
            Source::Unfit(group) => Some(&mut self.unfit[group]),
            Source::Refused(group) => Some(&mut self.refused[group]),
        }
    }

    fn queue_next(&mut self, source: Source, from: Bound<Turn>) {
        if let Some(turn) = self
            .group(source)
            .and_then(|group| Some(*group.range((from, Bound::Unbounded)).next()?.0))
        {
            self.turns.push(Reverse((turn, source)));
        }
    }

    /// The next request that may fit. Answer with `placed`, `unfit` or `refused`.
    pub fn next(&mut self, cluster: &Cluster, constraints: &mut Constraints) -> Option<QueuedJob> {
        loop {
            let Reverse((turn, source)) = self.turns.pop()?;
            let (job, unfit_group) = match source {
                Source::Active(index) => (
                    &self.round_active[index],
                    self.unfit.get_index_of(&self.round_active[index].shape),
                ),
                Source::Unfit(group) => (&self.unfit[group][&turn], Some(group)),
                Source::Refused(group) => (&self.refused[group][&turn], None),
            };
            let queued =
                QueuedJob { job: Rc::clone(job), needs_gained: unfit_group.is_some(), source };
            let mut fits_a_gained_node = || {
                let feasibility = constraints.of(cluster, &job.shape);
                self.round_gained.iter().any(|node| feasibility.allows(cluster, *node))
            };
            if !queued.needs_gained || fits_a_gained_node() {
                return Some(queued);
            }
            self.unfit(queued);
        }
    }

    pub fn placed(&mut self, queued: &QueuedJob) {
        self.take_out(queued);
        // The placement may have changed a policy's mind, for the requests that are still to come.
        for group in std::mem::take(&mut self.skipped) {
            self.queue_next(Source::Refused(group), Bound::Excluded(turn_of(&queued.job)));
        }
    }

    /// Takes a request out of its group, whose next one then gets its turn.
    fn take_out(&mut self, queued: &QueuedJob) {
        let turn = turn_of(&queued.job);
        if let Some(queue) = self.group(queued.source) {
            queue.remove(&turn);
            if let (true, Source::Unfit(group)) = (queue.is_empty(), queued.source) {
                self.emptied.push(group);
            }
            self.queue_next(queued.source, Bound::Excluded(turn));
        }
    }

    pub fn unfit(&mut self, queued: QueuedJob) {
        // The rest of its group fits nowhere either, until room that is gained starts a round.
        if matches!(queued.source, Source::Unfit(_)) {
            return;
        }
        self.take_out(&queued);
        let job = queued.job;
        let entry = self.unfit.entry(Rc::clone(&job.shape));
        if entry.index() == self.needs.len() {
            self.needs.push(Need::of(&job.shape));
        }
        entry.or_default().insert(turn_of(&job), job);
    }

    /// Without a key, the policy may have refused this very request, so it stays on its own.
    pub fn refused(&mut self, queued: QueuedJob, key: Option<RefusalKey>) {
        if let (Source::Refused(group), Some(key)) = (queued.source, &key)
            && self.refused.get_index_of(key) == Some(group)
        {
            return self.skipped.push(group);
        }
        self.take_out(&queued);
        match key {
            Some(key) => {
                drop(self.refused.entry(key).or_default().insert(turn_of(&queued.job), queued.job))
            }
            None => self.active.push(queued.job),
        }
    }

    pub fn end_round(&mut self) {
        self.turns.clear();
        self.round_active.clear();
        self.round_gained.clear();
        self.skipped.clear();
        self.refused.retain(|_, group| !group.is_empty());
        self.emptied.sort_unstable();
        self.emptied.dedup();
        // From the back, since a removal moves the last group.
        while let Some(group) = self.emptied.pop() {
            if self.unfit[group].is_empty() {
                self.unfit.swap_remove_index(group);
                self.needs.swap_remove(group);
            }
        }
    }

    /// Everything that waits, with `others`, in the order of offers.
    pub fn drain(&mut self, others: impl Iterator<Item = Rc<Job>>) -> Vec<Rc<Job>> {
        let Self { active: mut jobs, unfit, refused, .. } = std::mem::take(self);
        jobs.extend(
            unfit
                .into_values()
                .chain(refused.into_values())
                .flat_map(Group::into_values)
                .chain(others),
        );
        jobs.sort_unstable_by_key(|job| turn_of(job));
        jobs
    }
}
