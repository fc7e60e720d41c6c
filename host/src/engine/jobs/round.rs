//! One round over the waiting jobs: the `heads` start or reserve, and then later jobs `backfill`.

use foldhash::HashSet;

use super::class::Failure;
use super::reserve::Reservation;
use crate::cluster::{NodeSet, Placement, Time};
use crate::engine::Engine;
use crate::engine::policy::Result;
use crate::plugin::{Backfill, Verdict};

/// What one round has settled so far.
#[derive(Default)]
pub struct Round {
    pub reservations: Vec<Reservation>,
    /// Those of the last round.
    pub earlier: Vec<Reservation>,
    /// Whether the reservations differ from the last round's.
    pub are_new: bool,
    /// That on the first job that waits for room.
    pub verdict: Option<Verdict>,
    /// The ids of the jobs that the queue policy has held as heads, which need not be asked about again.
    pub held: HashSet<u64>,
}

impl Engine {
    /// Starts each job that may start, for as long as `go_on` agrees.
    pub(in crate::engine) fn start_jobs(&mut self, go_on: impl Fn(&Self) -> bool) -> Result {
        loop {
            self.settle()?;
            self.take_in_gains();
            if self.jobs.waiting.is_empty() {
                self.jobs.reservations.clear();
                self.jobs.openings.nodes.clear();
                self.jobs.has_declared_refusals = false;
                break;
            }
            // Only a start leads to another round, so this ends.
            let placed = self.placed.len();
            self.round(&go_on)?;
            if !(self.placed.len() > placed && self.needs_another_round() && go_on(self)) {
                break;
            }
        }
        self.jobs.sweep();
        self.explain_job()
    }

    /// A start has evicted work, lifted a bar, or changed the order.
    pub(super) fn needs_another_round(&self) -> bool {
        !self.jobs.gained.is_empty() || self.jobs.has_woken || self.has_stale_ranks()
    }

    /// Forgets whatever the nodes that have gained room may have made untrue.
    fn take_in_gains(&mut self) {
        let Self { cluster, constraints, jobs, now, .. } = self;
        jobs.gained.sort_unstable();
        jobs.gained.dedup();
        jobs.openings.forget_rooms();
        for (key, class) in &mut jobs.classes {
            class.begin_round(|need| {
                let below = key.priority.filter(|below| jobs.running.has_victims_below(*below));
                jobs.gained.iter().any(|&node| {
                    key.gains_from_any_node(below)
                        || (need.is_within(jobs.openings.room_on(cluster, node, below))
                            && constraints.of(cluster, key.shape()).allows_with_room(cluster, node))
                })
            });
        }
        let are_stale = std::mem::take(&mut jobs.are_stale);
        for reservation in &mut jobs.reservations {
            let is_moved_by =
                |node: &_| reservation.is_moved_by(*node, cluster, &jobs.running, *now);
            if are_stale || reservation.has_lapsed(*now) || jobs.gained.iter().any(is_moved_by) {
                reservation.void();
            }
        }
        jobs.gained.drain(..).for_each(|node| jobs.openings.nodes.set(node, true));
        (jobs.has_woken, jobs.has_refused) = (false, false);
    }

    fn round(&mut self, go_on: &impl Fn(&Self) -> bool) -> Result {
        let placed = self.placed.len();
        let mut round =
            Round { earlier: std::mem::take(&mut self.jobs.reservations), ..Round::default() };
        if self.policies.queue_policy.is_some() {
            self.serve_heads(&mut round, go_on)?;
        }
        if round.are_new || round.reservations.len() != round.earlier.len() {
            self.jobs
                .classes
                .values_mut()
                .for_each(|class| class.forget(|failure| failure == Failure::Delays));
            round.add_released(&mut self.jobs.openings.nodes);
        }
        // A round that a start has cut short has no verdict.
        let may_backfill =
            round.verdict.as_ref().map_or(self.policies.queue_policy.is_none(), |verdict| {
                verdict.backfill != Backfill::None
            });
        if may_backfill && self.jobs.waiting.len() > round.reservations.len() {
            self.backfill(&mut round, go_on)?;
        }
        // A start can put a job that has reserved over a limit, and then its room is free for others.
        for reservation in round.reservations.iter().filter(|_| self.placed.len() > placed) {
            self.status_page.set_request(reservation.gang.name());
            let verdict = self.policies.review(&mut self.cluster, self.now, &reservation.gang)?;
            self.jobs.has_woken |= verdict.hold.is_some();
        }
        self.jobs.reservations = round.reservations;
        Ok(())
    }
}

impl Round {
    pub fn uses_guesses(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.backfill == Backfill::ByGuess)
    }

    /// Takes note of a member of a job that has started, is expected to `end`, and has `crossed` the
    /// reservations of the jobs with these ids.
    pub fn make_way_for(&mut self, placement: &Placement, end: Time, crossed: &[u64]) {
        let (node, uses_guesses) = (placement.node, self.uses_guesses());
        for reservation in self.reservations.iter_mut().filter(|it| it.depends_on(node)) {
            if crossed.contains(&reservation.gang.id) {
                reservation.spare.take(&placement.job.shape, node);
            }
            reservation.lapse_by(end);
            // A guess may be wrong, too.
            if uses_guesses || reservation.could_count_on_the_end_of(placement) {
                reservation.void();
            }
        }
        // It has taken no account of those that are still to come.
        self.earlier.iter_mut().filter(|it| it.depends_on(node)).for_each(Reservation::void);
    }

    /// Adds the nodes on which the reservations may leave more than those of the last round did.
    fn add_released(&self, nodes: &mut NodeSet) {
        let mut reopened = NodeSet::default();
        for earlier in &self.earlier {
            earlier.spare.shared_nodes().for_each(|node| nodes.set(node, true));
            reopened.add(earlier.spare.closed_nodes());
        }
        self.reservations.iter().for_each(|it| reopened.remove(it.spare.closed_nodes()));
        nodes.add(&reopened);
    }
}
