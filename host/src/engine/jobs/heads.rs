//! The first pass of a round: jobs start in order, and those that must wait reserve.

use std::rc::Rc;

use super::class::Failure;
use super::queued::Order;
use super::round::Round;
use super::territory::Contested;
use super::turns::Pass;
use crate::engine::Engine;
use crate::engine::policy::Result;
use crate::plugin::{Backfill, MAX_RESERVATIONS, Verdict};

impl Engine {
    /// Starts jobs in order, and reserves for those that do not fit, until the policy wants no more.
    /// After that, only a job that competes for no node with those that wait can be a head.
    pub(super) fn serve_heads(
        &mut self,
        round: &mut Round,
        go_on: &impl Fn(&Self) -> bool,
    ) -> Result {
        let pass = Pass { order: Order::Head, uses_guesses: false };
        self.begin_pass(pass);
        let (mut contested, mut has_enough, mut sifted_at) = (Contested::default(), false, 0);
        while let Some((class, job)) = self.next_turn(pass).filter(|_| go_on(self)) {
            if has_enough && self.contends_for(class, &contested) {
                continue;
            }
            if self.is_held_with_its_group(class, &job) {
                self.go_on_after(class, &job, pass);
                continue;
            }
            let verdict = self.review(class, &job)?;
            let known = |failure| self.jobs.classes[class].is_known_to_fail(&job.load, failure);
            let waits_for_room = match () {
                _ if verdict.hold.is_some() => {
                    round.held.insert(job.gang.id);
                    false
                }
                _ if known(Failure::NoRoom) || known(Failure::Refused) => true,
                _ => self.try_job(class, &job, Order::Head, round)?,
            };
            if self.needs_another_round() && !self.jobs.waiting.contains_key(&job.gang.id) {
                round.verdict = None;
                return Ok(());
            }
            if waits_for_room {
                let Verdict { mut backfill, reservations, .. } =
                    *round.verdict.as_ref().filter(|_| !has_enough).unwrap_or(&verdict);
                // Strict order needs one too, to tell a job that can never fit.
                let is_strict = matches!(backfill, Backfill::None | Backfill::Elsewhere);
                let wanted = if is_strict { 1 } else { reservations };
                if is_strict && has_enough {
                    backfill = Backfill::Elsewhere;
                }
                if wanted == 0 || self.add_reservation(job.gang.id, backfill, round) {
                    round.verdict.get_or_insert(verdict);
                    has_enough |= round.reservations.len() >= wanted;
                    // A refusal may have moved it to another class.
                    let class = self.jobs.class_of(&self.jobs.waiting[&job.gang.id]);
                    let territory = self.territory_of(class);
                    self.jobs.territories.add_to(&mut contested, territory);
                    let count = if has_enough { contested.nodes.len() } else { 0 };
                    if has_enough
                        && (backfill == Backfill::None
                            || count == self.cluster.present().len()
                            || round.reservations.len() >= MAX_RESERVATIONS as usize)
                    {
                        return Ok(());
                    }
                    // Dropping many at once is quicker than giving each its turn.
                    if count > 2 * sifted_at {
                        self.pass_over(&contested);
                        sifted_at = count;
                    }
                }
            }
            self.go_on_after(class, &job, pass);
        }
        // No job waits for room, but one that cannot be a head may be able to start.
        round.verdict.get_or_insert_default();
        Ok(())
    }

    /// False if the job cannot fit, whatever ends.
    fn add_reservation(&mut self, id: u64, backfill: Backfill, round: &mut Round) -> bool {
        let (job, position) = (Rc::clone(&self.jobs.waiting[&id]), round.reservations.len());
        let class = self.jobs.class_of(&job);
        let usable = self.usable_nodes(class);
        let ahead = round.reservations.iter().filter(|other| other.takes_any_of(&usable));
        let ahead = Vec::from_iter(ahead);
        let is_first = ahead.is_empty();
        let earlier = round
            .earlier
            .iter_mut()
            .enumerate()
            .find(|(_, earlier)| earlier.gang.id == id && earlier.holds_for(&job, backfill));
        let reservation = match earlier {
            Some((at, earlier)) if at == position && !round.are_new => Some(earlier.take()),
            // Whatever has changed ahead of it is on other nodes.
            Some((_, earlier)) if is_first && earlier.is_on_its_own() => {
                round.are_new = true;
                Some(earlier.take())
            }
            _ => {
                round.are_new = true;
                let found = self.reserve(&job, &ahead, backfill);
                found.inspect(|found| {
                    self.jobs.reserved_nodes.entry(id).or_default().clone_from(&found.nodes)
                })
            }
        };
        let Some(reservation) = reservation else {
            let failure = if is_first { Failure::NeverFits } else { Failure::FitsNoReservation };
            self.jobs.classes[class].learn(failure, &job.load, 0);
            return false;
        };
        round.reservations.push(reservation);
        true
    }
}
