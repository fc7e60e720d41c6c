//! The second pass of a round: later jobs start where they delay no reservation.

use super::class::{Class, Failure};
use super::queued::{Order, Queued};
use super::reserve::Reservation;
use super::round::Round;
use super::turns::Pass;
use crate::cluster::NodeSet;
use crate::engine::Engine;
use crate::engine::policy::Result;

impl Engine {
    pub(super) fn backfill(&mut self, round: &mut Round, go_on: &impl Fn(&Self) -> bool) -> Result {
        let pass = Pass { order: Order::Backfill, uses_guesses: round.uses_guesses() };
        if self.jobs.has_declared_refusals {
            self.open_where_refusals_may_have_ended();
        }
        self.survey_openings(round);
        self.begin_pass(pass);
        while let Some((class, job)) = self.next_turn(pass) {
            if !go_on(self) {
                return Ok(());
            }
            let is_reserved = |reservation: &Reservation| reservation.gang.id == job.gang.id;
            if !self.has_lost_its_turn(class, &job, pass)
                && !round.reservations.iter().any(is_reserved)
                && !round.held.contains(&job.gang.id)
                && !self.is_held_with_its_group(class, &job)
                && !self.has_plainly_no_room(class, &job, round)
                && self.review(class, &job)?.hold.is_none()
                && !self.try_job(class, &job, Order::Backfill, round)?
                && !self.jobs.waiting.contains_key(&job.gang.id)
            {
                // The start may have changed a policy's mind.
                self.jobs.has_woken |= self.jobs.has_declared_refusals;
                if self.needs_another_round() {
                    return Ok(());
                }
                self.survey_openings(round);
            }
            self.go_on_after(class, &job, pass);
        }
        self.jobs.classes.values_mut().for_each(|class| class.end_round(self.jobs.serial));
        self.jobs.openings.nodes.clear();
        Ok(())
    }

    fn open_where_refusals_may_have_ended(&mut self) {
        let (jobs, mut changed) = (&mut self.jobs, Vec::new());
        match jobs.refusal_cursor.read(&self.cluster, &self.policies, &mut changed) {
            true => changed.into_iter().for_each(|node| jobs.openings.nodes.set(node, true)),
            false => jobs.classes.values_mut().for_each(Class::retry),
        }
    }

    fn survey_openings(&mut self, round: &Round) {
        let (reservations, uses_guesses) = (&round.reservations, round.uses_guesses());
        self.jobs.openings.survey(&self.cluster, reservations, self.now, uses_guesses);
    }

    /// The quickest test, which spares the plugins most of the jobs that cannot start.
    fn has_plainly_no_room(&mut self, class: usize, job: &Queued, round: &Round) -> bool {
        if self.jobs.preempts && self.jobs.running.has_victims_below(job.gang.preempts_below()) {
            return false;
        }
        let ((crossed, least), mut tight) =
            (self.crossed_by(class, job, round), NodeSet::default());
        let (shape, nodes) = (&job.gang.members[0].shape, self.cluster.all_nodes());
        let feasibility = self.constraints.of(&self.cluster, shape);
        crossed.iter().for_each(|it| it.spare.add_too_tight_for(shape, &mut tight));
        if feasibility.allows_any_but(&self.cluster, nodes, &tight) {
            return false;
        }
        let is_delayed = tight.iter().any(|node| feasibility.allows(&self.cluster, node));
        let (failure, run_time) =
            if is_delayed { (Failure::Delays, least) } else { (Failure::NoRoom, 0) };
        self.jobs.classes[class].learn(failure, &job.load, run_time);
        true
    }
}
