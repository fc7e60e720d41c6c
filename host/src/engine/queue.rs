//! Who is next, where whatever fits starts and no request is in a gang. A job that cannot start is parked under its cause, and woken only by the events that
//! can lift that, so an event costs little however many jobs wait.
//!
//! Jobs that fit nowhere are parked by what they ask for, and woken when a node that gained room can take it.
//! Jobs that a rule about other requests bars are woken by a change to a request that the rule reads.
//! Jobs that a policy refused are woken in every round. Where the refusal follows from the shape
//! they are grouped, and one offer answers for the whole group until something is placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::line::Turn;
use super::unfit::Unfit;
use crate::cluster::{
    Cluster, FieldValues, Job, NodeId, NodeSet, Placement, PolicyId, Shape, Tags,
};
use crate::constraints::{Constraints, Need, may_unblock};

type Group = BTreeMap<Turn, Rc<Job>>;

/// Offers go by priority, then arrival, then file order.
fn turn_of(job: &Job) -> Turn {
    Turn { priority: Reverse(job.priority), rank: Reverse(0), arrival: job.arrival, id: job.id }
}

/// All that a policy sees of a job. One refusal answers for every job with the same key.
#[derive(PartialEq, Eq, Hash)]
pub struct RefusalKey {
    pub shape: Rc<Shape>,
    pub policy: PolicyId,
    pub fields: FieldValues,
    /// Where rules read them, they decide which nodes the policy is offered.
    pub tags: Option<Rc<Tags>>,
}

/// Jobs that no rule can tell apart, and for which every node that takes their shape is barred.
#[derive(Default)]
struct Barred {
    jobs: Group,
    /// As of their last offer.
    nodes: NodeSet,
    is_woken: bool,
}

/// The list or group that a job is in, by index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Active,
    /// With the job's position in `round_unfit`.
    Unfit(usize, usize),
    Barred(usize),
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
    unfit: Unfit,
    barred: IndexMap<(Rc<Shape>, Rc<Tags>), Barred, RandomState>,
    refused: IndexMap<RefusalKey, Group, RandomState>,
    /// The nodes that have gained room since the last round began.
    gained: Vec<NodeId>,

    // The round that is under way.
    /// The last one is next.
    round_active: Vec<Rc<Job>>,
    round_unfit: Vec<Rc<Job>>,
    round_gained: Vec<NodeId>,
    turns: BinaryHeap<Reverse<(Turn, Source)>>,
    /// Refused groups that need no offer until something is placed.
    skipped: Vec<usize>,
    /// The unfit classes whose next job has yet to be looked for, and the turn after which.
    woken: Vec<usize>,
    woken_after: Option<Turn>,
}

impl Queue {
    pub fn add(&mut self, job: Rc<Job>) {
        self.active.push(job);
    }

    pub fn node_gained_room(&mut self, node: NodeId) {
        if !(self.unfit.is_empty() && self.barred.is_empty()) {
            self.gained.push(node);
        }
    }

    /// Call it when the placement has been made, or released.
    #[inline]
    pub fn wake_barred_by(&mut self, placement: &Placement) {
        for group in self.barred.values_mut().filter(|group| !group.is_woken) {
            group.is_woken =
                group.jobs.values().next().is_some_and(|job| may_unblock(job, placement));
        }
    }

    pub fn wake_all_barred(&mut self) {
        self.barred.values_mut().for_each(|group| group.is_woken = true);
    }

    /// Whether a bar may have been lifted since the last round began.
    pub fn has_woken(&self) -> bool {
        self.barred.values().any(|group| group.is_woken)
    }

    /// Between rounds: whether a job waits that a policy has refused.
    pub fn has_refused(&self) -> bool {
        !(self.refused.is_empty() && self.active.is_empty())
    }

    /// Takes a job out, between rounds.
    pub fn remove(&mut self, job: &Job) -> Option<Rc<Job>> {
        let turn = turn_of(job);
        if let Some(job) =
            self.unfit.class_of(&job.shape).and_then(|class| self.unfit.remove(class, turn))
        {
            return Some(job);
        }
        let mut groups =
            self.barred.values_mut().map(|group| &mut group.jobs).chain(self.refused.values_mut());
        let position = self.active.iter().position(|other| other.id == job.id);
        position
            .map(|position| self.active.remove(position))
            .or_else(|| groups.find_map(|group| group.remove(&turn)))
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

        // What was refused in the last round is in order already, which the sort makes use of.
        self.round_active.sort_by_key(|job| turn_of(job));
        self.round_active.reverse();
        for group in 0..self.refused.len() {
            self.queue_next(Source::Refused(group), Bound::Unbounded);
        }
        for index in 0..self.barred.len() {
            let ((shape, _), group) = self.barred.get_index_mut(index).expect("it is in range");
            let is_open = |node: &NodeId| {
                !group.nodes.contains(*node)
                    && Need::of(shape).is_within(Need::room_on(cluster, *node))
            };
            if self.round_gained.iter().any(is_open) | std::mem::take(&mut group.is_woken) {
                self.queue_next(Source::Barred(index), Bound::Unbounded);
            }
        }
        self.woken_after = None;
        if !self.round_gained.is_empty() {
            self.unfit.wake(cluster, &self.round_gained, &mut self.woken);
        }
    }

    fn group(&mut self, source: Source) -> Option<&mut Group> {
        match source {
            Source::Active | Source::Unfit(..) => None,
            Source::Barred(group) => Some(&mut self.barred[group].jobs),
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

    /// The next request that may fit. Answer with `placed`, `unfit`, `barred` or `refused`.
    pub fn next(&mut self, cluster: &Cluster, constraints: &mut Constraints) -> Option<QueuedJob> {
        loop {
            while let Some(class) = self.woken.pop() {
                let first = self.unfit.first(
                    class,
                    self.woken_after,
                    (cluster, constraints),
                    &self.round_gained,
                );
                if let Some((turn, job)) = first {
                    self.turns.push(Reverse((turn, Source::Unfit(class, self.round_unfit.len()))));
                    self.round_unfit.push(Rc::clone(job));
                }
            }
            let is_first = |job: &mut Rc<Job>| {
                self.turns.peek().is_none_or(|Reverse((turn, _))| turn_of(job) < *turn)
            };
            let queued = match self.round_active.pop_if(is_first) {
                Some(job) => QueuedJob {
                    needs_gained: self.unfit.has_one_as_small_as(&job.shape),
                    job,
                    source: Source::Active,
                },
                None => {
                    let Reverse((turn, source)) = self.turns.pop()?;
                    let (job, needs_gained) = match source {
                        Source::Active => unreachable!("those are not among the turns"),
                        Source::Unfit(_, position) => (&self.round_unfit[position], true),
                        Source::Barred(group) => (&self.barred[group].jobs[&turn], false),
                        Source::Refused(group) => (&self.refused[group][&turn], false),
                    };
                    QueuedJob { job: Rc::clone(job), needs_gained, source }
                }
            };
            let mut fits_a_gained_node = || {
                let feasibility = constraints.of(cluster, &queued.job.shape);
                self.round_gained.iter().any(|node| feasibility.allows(cluster, *node))
            };
            if !queued.needs_gained || (!self.round_gained.is_empty() && fits_a_gained_node()) {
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
        if let Source::Unfit(class, _) = queued.source {
            self.unfit.remove(class, turn);
            self.go_on_in(class, turn);
        } else if let Some(queue) = self.group(queued.source) {
            queue.remove(&turn);
            self.queue_next(queued.source, Bound::Excluded(turn));
        }
    }

    fn go_on_in(&mut self, class: usize, after: Turn) {
        self.woken.push(class);
        self.woken_after = Some(after);
    }

    pub fn unfit(&mut self, queued: QueuedJob) {
        let turn = turn_of(&queued.job);
        if let Source::Unfit(class, _) = queued.source {
            return self.go_on_in(class, turn);
        }
        self.take_out(&queued);
        self.unfit.insert(turn, queued.job);
    }

    pub fn barred(&mut self, queued: QueuedJob, nodes: NodeSet) {
        // The rest of its group is barred too.
        if let Source::Barred(group) = queued.source {
            self.barred[group].nodes = nodes;
            return;
        }
        self.take_out(&queued);
        let job = queued.job;
        let group = self.barred.entry((Rc::clone(&job.shape), Rc::clone(&job.tags))).or_default();
        group.nodes = nodes;
        group.jobs.insert(turn_of(&job), job);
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
        self.barred.retain(|_, group| !group.jobs.is_empty());
        self.round_unfit.clear();
        self.woken.clear();
        self.unfit.sweep();
    }

    /// Everything that waits, with `others`, in the order of offers.
    pub fn drain(&mut self, others: impl Iterator<Item = Rc<Job>>) -> Vec<Rc<Job>> {
        let Self { active: mut jobs, unfit, barred, refused, .. } = std::mem::take(self);
        unfit.drain_into(&mut jobs);
        let groups = barred.into_values().map(|group| group.jobs).chain(refused.into_values());
        jobs.extend(groups.flat_map(Group::into_values).chain(others));
        jobs.sort_unstable_by_key(|job| turn_of(job));
        jobs
    }
}
