//! The requests that wait, kept so that an event costs little however many there are.
//!
//! Requests that fit nowhere are grouped by shape. Such a group is looked at again only when a node
//! that gained room can take it. Requests that a policy refused are grouped too: where the refusal
//! follows from the shape, one offer answers for the whole group until something is placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::cluster::{Cluster, Job, Labels, Need, NodeId, PolicyId, Shape, Time};

/// Offers go by priority, then arrival, then file order.
type Turn = (Reverse<i32>, Time, u64);
type Queue = BTreeMap<Turn, Rc<Job>>;

fn turn_of(job: &Job) -> Turn {
    (Reverse(job.priority), job.arrival, job.id)
}

/// What requests share that one refusal answers for.
#[derive(PartialEq, Eq, Hash)]
pub struct Likeness {
    pub shape: Rc<Shape>,
    pub policy: PolicyId,
    pub labels: Labels,
}

/// Where the next request to offer is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Loose(usize),
    Unfit(usize),
    Refused(usize),
}

/// A request whose turn it is.
pub struct Candidate {
    pub job: Rc<Job>,
    /// Whether only the nodes that gained room can take it.
    pub needs_gained: bool,
    source: Source,
}

#[derive(Default)]
pub struct Waiting {
    /// To be offered in the next round, each on its own.
    loose: Vec<Rc<Job>>,
    unfit: IndexMap<Rc<Shape>, Queue, RandomState>,
    /// Of each unfit shape, side by side for a quick pass.
    needs: Vec<Need>,
    refused: IndexMap<Likeness, Queue, RandomState>,
    gained: Vec<NodeId>,

    // The round that is under way.
    round_loose: Vec<Rc<Job>>,
    pub round_gained: Vec<NodeId>,
    turns: BinaryHeap<Reverse<(Turn, Source)>>,
    /// Refused groups that need no offer until something is placed.
    resting: Vec<usize>,
    emptied: Vec<usize>,
}

impl Waiting {
    pub fn add(&mut self, job: Rc<Job>) {
        self.loose.push(job);
    }

    pub fn node_gained_room(&mut self, node: NodeId) {
        if !self.unfit.is_empty() {
            self.gained.push(node);
        }
    }

    pub fn begin_round(&mut self, cluster: &Cluster) {
        std::mem::swap(&mut self.loose, &mut self.round_loose);
        std::mem::swap(&mut self.gained, &mut self.round_gained);
        self.round_gained.sort_unstable();
        self.round_gained.dedup();

        let loose = self
            .round_loose
            .iter()
            .enumerate()
            .map(|(index, job)| (turn_of(job), Source::Loose(index)));
        self.turns.extend(loose.map(Reverse));
        for group in 0..self.refused.len() {
            self.queue_next(Source::Refused(group), Bound::Unbounded);
        }
        if let Some(most_room) =
            self.round_gained.iter().map(|node| cluster.room(*node)).reduce(Need::most_of_each)
        {
            for group in 0..self.needs.len() {
                if self.needs[group].is_within(most_room) {
                    self.queue_next(Source::Unfit(group), Bound::Unbounded);
                }
            }
        }
    }

    fn group(&mut self, source: Source) -> Option<&mut Queue> {
        match source {
            Source::Loose(_) => None,
            Source::Unfit(group) => Some(&mut self.unfit[group]),
            Source::Refused(group) => Some(&mut self.refused[group]),
        }
    }

    fn queue_next(&mut self, source: Source, from: Bound<Turn>) {
        if let Some(turn) = self
            .group(source)
            .and_then(|queue| Some(*queue.range((from, Bound::Unbounded)).next()?.0))
        {
            self.turns.push(Reverse((turn, source)));
        }
    }

    /// The next request that may fit. Answer with `placed`, `unfit` or `refused`.
    pub fn next(&mut self, cluster: &Cluster) -> Option<Candidate> {
        loop {
            let Reverse((turn, source)) = self.turns.pop()?;
            let (job, unfit_group) = match source {
                Source::Loose(index) => (
                    &self.round_loose[index],
                    self.unfit.get_index_of(&self.round_loose[index].shape),
                ),
                Source::Unfit(group) => (&self.unfit[group][&turn], Some(group)),
                Source::Refused(group) => (&self.refused[group][&turn], None),
            };
            let candidate =
                Candidate { job: Rc::clone(job), needs_gained: unfit_group.is_some(), source };
            if !candidate.needs_gained
                || self.round_gained.iter().any(|node| cluster.fits(&job.shape, *node))
            {
                return Some(candidate);
            }
            self.unfit(candidate);
        }
    }

    pub fn placed(&mut self, candidate: &Candidate) {
        self.take_out(candidate);
        // The placement may have changed a policy's mind, for the requests that are still to come.
        for group in std::mem::take(&mut self.resting) {
            self.queue_next(Source::Refused(group), Bound::Excluded(turn_of(&candidate.job)));
        }
    }

    /// Takes a request out of its group, whose next one then gets its turn.
    fn take_out(&mut self, candidate: &Candidate) {
        let turn = turn_of(&candidate.job);
        if let Some(queue) = self.group(candidate.source) {
            queue.remove(&turn);
            if let (true, Source::Unfit(group)) = (queue.is_empty(), candidate.source) {
                self.emptied.push(group);
            }
            self.queue_next(candidate.source, Bound::Excluded(turn));
        }
    }

    pub fn unfit(&mut self, candidate: Candidate) {
        // Nothing gains room during a round, so the rest of its group fits nowhere either.
        if matches!(candidate.source, Source::Unfit(_)) {
            return;
        }
        self.take_out(&candidate);
        let job = candidate.job;
        let entry = self.unfit.entry(Rc::clone(&job.shape));
        if entry.index() == self.needs.len() {
            self.needs.push(Need::of(&job.shape));
        }
        entry.or_default().insert(turn_of(&job), job);
    }

    /// Without a likeness, the policy may have refused this very request, so it stays on its own.
    pub fn refused(&mut self, candidate: Candidate, likeness: Option<Likeness>) {
        if let (Source::Refused(group), Some(likeness)) = (candidate.source, &likeness)
            && self.refused.get_index_of(likeness) == Some(group)
        {
            return self.resting.push(group);
        }
        self.take_out(&candidate);
        match likeness {
            Some(likeness) => drop(
                self.refused
                    .entry(likeness)
                    .or_default()
                    .insert(turn_of(&candidate.job), candidate.job),
            ),
            None => self.loose.push(candidate.job),
        }
    }

    pub fn end_round(&mut self) {
        self.round_loose.clear();
        self.round_gained.clear();
        self.resting.clear();
        self.refused.retain(|_, queue| !queue.is_empty());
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
        let Self { loose: mut jobs, unfit, refused, .. } = std::mem::take(self);
        jobs.extend(
            unfit
                .into_values()
                .chain(refused.into_values())
                .flat_map(Queue::into_values)
                .chain(others),
        );
        jobs.sort_unstable_by_key(|job| turn_of(job));
        jobs
    }
}
