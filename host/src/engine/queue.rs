//! Who is next, where whatever fits starts and no request is in a gang. A job that cannot start is parked under its cause, and woken only by the events that
//! can lift that, so an event costs little however many jobs wait.
//!
//! Jobs that fit nowhere are parked by what they ask for, and woken when a node that gained room can take it.
//! Jobs that a rule about other requests bars are woken by a change to a request that the rule reads.
//! Jobs that a policy refused are woken in every round, unless it declares what it reads. They are then woken
//! when a node that they fit on has changed, and one offer answers for all equal ones until something is placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::line::Turn;
use super::policy::Policies;
use super::refusals::{KeyCounts, RefusalCursor, RefusalKey};
use super::unfit::Unfit;
use crate::cluster::{Cluster, Job, NodeId, NodeSet, Placement, Shape, Tags};
use crate::constraints::{Constraints, Need, may_unblock};

/// Once more nodes than this have changed, every refused job is offered again.
const FEW_CHANGED: usize = 64;

type Group = BTreeMap<Turn, Rc<Job>>;

/// Offers go by priority, then arrival, then file order.
fn turn_of(job: &Job) -> Turn {
    Turn { priority: Reverse(job.priority), rank: Reverse(0), arrival: job.arrival, id: job.id }
}

/// Equal jobs that a policy has refused.
struct Refused {
    jobs: Group,
    need: Need,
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
    /// With the job's position in `round_parked`.
    Unfit(usize, usize),
    RefusedAlone(usize, usize),
    Barred(usize),
    Refused(usize),
}

/// A request whose turn it is.
pub struct QueuedJob {
    pub job: Rc<Job>,
    /// Whether only the nodes that gained room can take it.
    needs_gained: bool,
    source: Source,
}

impl QueuedJob {
    /// Whether its policy's refusal still stands on each node that has not changed.
    pub fn needs_changed(&self) -> bool {
        matches!(self.source, Source::RefusedAlone(..))
    }
}

#[derive(Default)]
pub struct Queue {
    /// The jobs that the next round offers one by one. A job that is added during a round goes here.
    active: Vec<Rc<Job>>,
    unfit: Unfit,
    barred: IndexMap<(Rc<Shape>, Rc<Tags>), Barred, RandomState>,
    refused: IndexMap<RefusalKey, Refused, RandomState>,
    /// Those whose refusal lasts, and that have few equals. They are filed like the unfit.
    refused_alone: Unfit,
    refused_keys: KeyCounts,
    /// As of the start of the last round.
    cursor: RefusalCursor,
    /// The nodes that have gained room since the last round began.
    gained: Vec<NodeId>,

    // The round that is under way.
    /// The last one is next.
    round_active: Vec<Rc<Job>>,
    round_parked: Vec<Rc<Job>>,
    round_gained: Vec<NodeId>,
    turns: BinaryHeap<Reverse<(Turn, Source)>>,
    /// The nodes on which a refusal may have ended, unless any may.
    round_changed: Option<Vec<NodeId>>,
    round_cursor: RefusalCursor,
    changed: Vec<NodeId>,
    /// The classes of `unfit` and of `refused_alone` whose next job has yet to be looked for, and the turn
    /// after which.
    woken: [Vec<usize>; 2],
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
        !(self.refused.is_empty() && self.refused_alone.is_empty() && self.active.is_empty())
    }

    /// Takes a job out, between rounds.
    pub fn remove(&mut self, job: &Job) -> Option<Rc<Job>> {
        let turn = turn_of(job);
        for parked in [&mut self.unfit, &mut self.refused_alone] {
            if let Some(job) = parked.class_of(&job.shape).and_then(|it| parked.remove(it, turn)) {
                return Some(job);
            }
        }
        let barred = self.barred.values_mut().map(|group| &mut group.jobs);
        let mut groups = barred.chain(self.refused.values_mut().map(|group| &mut group.jobs));
        let position = self.active.iter().position(|other| other.id == job.id);
        position
            .map(|position| self.active.remove(position))
            .or_else(|| groups.find_map(|group| group.remove(&turn)))
    }

    /// The only nodes that can take the job, unless any might.
    pub fn nodes_for(&self, queued: &QueuedJob) -> Option<&[NodeId]> {
        match queued.needs_changed() {
            true => self.round_changed.as_deref(),
            false => queued.needs_gained.then_some(&self.round_gained),
        }
    }

    pub fn begin_round(&mut self, cluster: &Cluster, policies: &Policies) {
        std::mem::swap(&mut self.active, &mut self.round_active);
        std::mem::swap(&mut self.gained, &mut self.round_gained);
        self.round_gained.sort_unstable();
        self.round_gained.dedup();

        // What was refused in the last round is in order already, which the sort makes use of.
        self.round_active.sort_by_key(|job| turn_of(job));
        self.round_active.reverse();
        self.woken_after = None;
        if !(self.refused.is_empty() && self.refused_alone.is_empty()) {
            self.round_cursor = self.cursor;
            self.round_changed.get_or_insert_default().clear();
            self.wake_refused(cluster, policies);
            self.cursor = self.round_cursor;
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
        if !self.round_gained.is_empty() {
            self.unfit.wake(cluster, &self.round_gained, &mut self.woken[0]);
        }
    }

    /// Gives a turn after `woken_after` to the refused jobs that fit on a node that has changed.
    fn wake_refused(&mut self, cluster: &Cluster, policies: &Policies) {
        let is_known = self.round_cursor.read(cluster, policies, &mut self.changed);
        let changed = self.round_changed.take().filter(|_| is_known).map(|mut changed| {
            changed.extend(&self.changed);
            changed.sort_unstable();
            changed.dedup();
            changed
        });
        let (changed, after) = (changed.filter(|it| it.len() <= FEW_CHANGED), self.woken_after);
        for index in 0..self.refused.len() {
            let (key, Refused { need, .. }) =
                self.refused.get_index(index).expect("it is in range");
            let fits = |node: &NodeId| need.is_met_by(Need::room_on(cluster, *node));
            if !key.lasts || changed.as_ref().is_none_or(|nodes| nodes.iter().any(fits)) {
                let from = after.map_or(Bound::Unbounded, Bound::Excluded);
                self.queue_next(Source::Refused(index), from);
            }
        }
        self.woken[1].clear();
        match &changed {
            Some(nodes) => self.refused_alone.wake(cluster, nodes, &mut self.woken[1]),
            None if self.refused_alone.is_empty() => {}
            None => {
                let mut jobs = Vec::new();
                std::mem::take(&mut self.refused_alone).drain_into(&mut jobs);
                self.active.extend(jobs.extract_if(.., |job| Some(turn_of(job)) <= after));
                self.round_active.extend(jobs);
                self.round_active.sort_by_key(|job| Reverse(turn_of(job)));
            }
        }
        self.round_changed = changed;
    }

    fn group(&mut self, source: Source) -> Option<&mut Group> {
        match source {
            Source::Active | Source::Unfit(..) | Source::RefusedAlone(..) => None,
            Source::Barred(group) => Some(&mut self.barred[group].jobs),
            Source::Refused(group) => Some(&mut self.refused[group].jobs),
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

    /// The next request that may fit. Answer with `placed`, `unfit`, `barred`, `refused` or `go_on_after`.
    pub fn next(&mut self, cluster: &Cluster, constraints: &mut Constraints) -> Option<QueuedJob> {
        loop {
            self.look_in_woken_classes(cluster, constraints);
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
                        Source::Unfit(_, position) => (&self.round_parked[position], true),
                        Source::RefusedAlone(_, position) => (&self.round_parked[position], false),
                        Source::Barred(group) => (&self.barred[group].jobs[&turn], false),
                        Source::Refused(group) => (&self.refused[group].jobs[&turn], false),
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

    #[inline]
    fn look_in_woken_classes(&mut self, cluster: &Cluster, constraints: &mut Constraints) {
        let mut look = |parked: &Unfit, class, nodes, source: fn(usize, usize) -> Source| {
            let first = parked.first(class, self.woken_after, (cluster, constraints), nodes);
            if let Some((turn, job)) = first {
                self.turns.push(Reverse((turn, source(class, self.round_parked.len()))));
                self.round_parked.push(Rc::clone(job));
            }
        };
        while let Some(class) = self.woken[0].pop() {
            look(&self.unfit, class, &self.round_gained, Source::Unfit);
        }
        while let Some(class) = self.woken[1].pop() {
            let changed = self.round_changed.as_deref().unwrap_or_default();
            look(&self.refused_alone, class, changed, Source::RefusedAlone);
        }
    }

    pub fn placed(&mut self, queued: &QueuedJob, cluster: &Cluster, policies: &Policies) {
        self.take_out(queued);
        // The placement may have changed a policy's mind, for the requests that are still to come.
        if !(self.refused.is_empty() && self.refused_alone.is_empty()) {
            self.turns.retain(|Reverse((_, source))| {
                !matches!(source, Source::Refused(_) | Source::RefusedAlone(..))
            });
            self.woken_after = Some(turn_of(&queued.job));
            self.wake_refused(cluster, policies);
        }
    }

    /// Takes a request out of its group, whose next one then gets its turn.
    fn take_out(&mut self, queued: &QueuedJob) {
        let turn = turn_of(&queued.job);
        if let Source::Unfit(class, _) = queued.source {
            self.unfit.remove(class, turn);
            self.go_on_after(queued);
        } else if let Source::RefusedAlone(class, _) = queued.source {
            self.refused_alone.remove(class, turn);
            self.go_on_after(queued);
        } else if let Some(queue) = self.group(queued.source) {
            queue.remove(&turn);
            self.queue_next(queued.source, Bound::Excluded(turn));
        }
    }

    /// Leaves a job that was parked where it is, and has the next of its class looked for.
    pub fn go_on_after(&mut self, queued: &QueuedJob) {
        match queued.source {
            Source::Unfit(class, _) => self.woken[0].push(class),
            Source::RefusedAlone(class, _) => self.woken[1].push(class),
            Source::Active | Source::Barred(_) | Source::Refused(_) => {}
        }
        self.woken_after = Some(turn_of(&queued.job));
    }

    pub fn unfit(&mut self, queued: QueuedJob) {
        let turn = turn_of(&queued.job);
        if let Source::Unfit(..) = queued.source {
            return self.go_on_after(&queued);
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
        let Some(key) = key else {
            self.take_out(&queued);
            return self.active.push(queued.job);
        };
        let (group, turn) = (self.refused.get_index_of(&key), turn_of(&queued.job));
        // The rest of its group needs no offer until something is placed.
        if group.map(Source::Refused) == Some(queued.source) {
            return;
        }
        let is_alone = key.lasts && group.is_none() && !self.refused_keys.is_common(&key, true);
        self.take_out(&queued);
        if is_alone {
            return self.refused_alone.insert(turn, queued.job);
        }
        let need = Need::of(&key.shape);
        let group = self.refused.entry(key).or_insert(Refused { jobs: Group::new(), need });
        group.jobs.insert(turn, queued.job);
    }

    pub fn end_round(&mut self) {
        self.turns.clear();
        self.round_active.clear();
        self.round_gained.clear();
        self.refused.retain(|_, group| !group.jobs.is_empty());
        self.barred.retain(|_, group| !group.jobs.is_empty());
        self.round_parked.clear();
        self.woken.iter_mut().for_each(Vec::clear);
        self.unfit.sweep();
        self.refused_alone.sweep();
    }

    /// Everything that waits, with `others`, in the order of offers.
    pub fn drain(&mut self, others: impl Iterator<Item = Rc<Job>>) -> Vec<Rc<Job>> {
        let Self { active: mut jobs, unfit, barred, refused, refused_alone, .. } =
            std::mem::take(self);
        [unfit, refused_alone].into_iter().for_each(|parked| parked.drain_into(&mut jobs));
        let groups = barred
            .into_values()
            .map(|group| group.jobs)
            .chain(refused.into_values().map(|group| group.jobs));
        jobs.extend(groups.flat_map(Group::into_values).chain(others));
        jobs.sort_unstable_by_key(|job| turn_of(job));
        jobs
    }
}
