//! Whose turn it is in a round. Each class offers its next job that is not known to fail.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::JobQueue;
use super::class::Class;
use super::opening::Gap;
use super::queued::{Clock, Order, Queued};
use super::territory::{Contested, Territories, Territory};
use crate::cluster::{Cluster, NodeSet};
use crate::constraints::Constraints;
use crate::engine::Engine;
use crate::engine::line::Turn;
use crate::engine::policy::Policies;

/// The next job of each class that has one to try.
#[derive(Default)]
pub struct Turns {
    /// Each with its place in `jobs`.
    heap: BinaryHeap<Reverse<(Turn, usize)>>,
    /// Each with its class.
    jobs: Vec<(usize, Rc<Queued>)>,
}

/// One of the two passes of a round.
#[derive(Clone, Copy)]
pub struct Pass {
    pub order: Order,
    pub uses_guesses: bool,
}

impl Engine {
    pub(super) fn begin_pass(&mut self, pass: Pass) {
        self.policies.take_group_changes();
        self.jobs.holds.clear();
        self.jobs.turns.jobs.clear();
        for class in 0..self.jobs.classes.len() {
            let next = self.next_in(class, pass, None);
            self.jobs.turns.jobs.extend(next.map(|job| (class, job)));
        }
        let mut heap = std::mem::take(&mut self.jobs.turns.heap).into_vec();
        heap.clear();
        heap.extend((0..self.jobs.turns.jobs.len()).map(|place| self.entry_for(place, pass)));
        self.jobs.turns.heap = heap.into();
    }

    /// Gives a turn to the job that comes after this one in its class.
    pub(super) fn go_on_after(&mut self, class: usize, job: &Queued, pass: Pass) {
        if let Some(next) = self.next_in(class, pass, Some(job.turn(pass.order, 0.0))) {
            self.jobs.turns.jobs.push((class, next));
            let entry = self.entry_for(self.jobs.turns.jobs.len() - 1, pass);
            self.jobs.turns.heap.push(entry);
        }
    }

    pub(super) fn next_turn(&mut self, pass: Pass) -> Option<(usize, Rc<Queued>)> {
        if self.policies.take_group_changes() {
            let places = std::mem::take(&mut self.jobs.turns.heap).into_iter();
            self.jobs.turns.heap =
                places.map(|Reverse((_, place))| self.entry_for(place, pass)).collect();
        }
        let Turns { heap, jobs } = &mut self.jobs.turns;
        heap.pop().map(|Reverse((_, place))| jobs[place].clone())
    }

    #[inline]
    pub(super) fn territory_of(&mut self, class: usize) -> Territory {
        let JobQueue { classes, territories, .. } = &mut self.jobs;
        territory_of(&mut classes[class], territories, &self.cluster, &mut self.constraints)
    }

    pub(super) fn usable_nodes(&mut self, class: usize) -> Rc<NodeSet> {
        let territory = self.territory_of(class);
        Rc::clone(self.jobs.territories.nodes(territory))
    }

    /// Whether the jobs of a class could use any of these nodes.
    #[inline]
    pub(super) fn contends_for(&mut self, class: usize, contested: &Contested) -> bool {
        let territory = self.territory_of(class);
        self.jobs.territories.is_in(contested, territory)
    }

    /// Takes their turn from the classes that do.
    pub(super) fn pass_over(&mut self, contested: &Contested) {
        let mut heap = std::mem::take(&mut self.jobs.turns.heap);
        heap.retain(|Reverse((_, place))| {
            !self.contends_for(self.jobs.turns.jobs[*place].0, contested)
        });
        self.jobs.turns.heap = heap;
    }

    #[inline]
    fn entry_for(&self, place: usize, pass: Pass) -> Reverse<(Turn, usize)> {
        Reverse((self.turn_of(&self.jobs.turns.jobs[place].1, pass.order), place))
    }

    #[inline]
    pub(super) fn turn_of(&self, job: &Queued, order: Order) -> Turn {
        job.turn(order, self.policies.group_rank(job.rank.group).ranks[order as usize])
    }

    #[inline]
    fn next_in(&mut self, class: usize, pass: Pass, after: Option<Turn>) -> Option<Rc<Queued>> {
        if pass.order == Order::Head {
            return self.jobs.classes[class].next_head(after).cloned();
        }
        let (class, gaps) = self.prepare_to_backfill(class, pass);
        class.next_to_backfill(after, gaps).cloned()
    }

    /// Whether the jobs that have started since it was given its turn have taken its opening.
    pub(super) fn has_lost_its_turn(&mut self, class: usize, job: &Queued, pass: Pass) -> bool {
        let (class, gaps) = self.prepare_to_backfill(class, pass);
        class.cannot_backfill(&job.load, gaps)
    }

    /// Sets the clock of a class, and finds the openings that its jobs can use, unless those are no
    /// guide to them.
    #[inline]
    fn prepare_to_backfill(&mut self, class: usize, pass: Pass) -> (&Class, Option<&[Gap]>) {
        let Self { cluster, constraints, policies, jobs, .. } = self;
        let JobQueue { classes, territories, openings, running, .. } = jobs;
        let (key, class) = classes.get_index_mut(class).expect("a round removes no class");
        class.set_clock(clock_for(key.group, policies, pass.uses_guesses));
        let below = key.priority.filter(|below| running.has_victims_below(*below));
        let least = class.least.filter(|_| class.has_tried_any());
        let gaps = match least {
            Some(_) if openings.are_none() => Some(&[][..]),
            Some(least) if !key.gains_from_any_node(below) => {
                openings.gaps(cluster, (least.need(), below), class.has_new_clock, |node| {
                    let territory = territory_of(class, territories, cluster, constraints);
                    territories.nodes(territory).contains(node)
                })
            }
            _ => None,
        };
        (class, gaps)
    }
}

#[inline]
pub fn clock_for(group: u64, policies: &Policies, uses_guesses: bool) -> Clock {
    Clock { group_guess: uses_guesses.then(|| policies.group_rank(group).guess) }
}

/// The class must have a job.
#[inline]
fn territory_of(
    class: &mut Class,
    territories: &mut Territories,
    cluster: &Cluster,
    constraints: &mut Constraints,
) -> Territory {
    let known = class.territory;
    let territory = known.unwrap_or_else(|| territories.of(class.sample(), cluster, constraints));
    *class.territory.insert(territory)
}
