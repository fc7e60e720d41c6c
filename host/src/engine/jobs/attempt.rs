//! One job's turn, in either pass, and what its class learns from the outcome.

use std::rc::Rc;

use super::class::Failure;
use super::queued::{Order, Queued};
use super::reserve::Reservation;
use super::round::Round;
use super::start::Attempt;
use super::turns::clock_for;
use crate::cluster::{NodeSet, Time};
use crate::engine::policy::Result;
use crate::engine::{Engine, Entry, RefusalCause};
use crate::plugin::Verdict;

impl Engine {
    /// Asks the queue policy about a job, and takes note of a hold.
    pub(super) fn review(&mut self, class: usize, job: &Queued) -> Result<Verdict> {
        self.status_page.set_request(job.gang.name());
        let mut verdict = self.policies.review(&mut self.cluster, self.now, &job.gang)?;
        if job.gang.is_remainder() {
            verdict = Verdict::default();
        }
        if let (Some(hold), Some(policy)) = (&verdict.hold, self.policies.queue_policy) {
            self.journal.push(Entry::Refused(
                Rc::clone(&job.gang.members[0]),
                RefusalCause::Hold,
                policy,
            ));
            (self.jobs.has_refused, self.jobs.classes[class].has_other_cause) = (true, true);
            if hold.is_for_group {
                self.jobs.classes[class].learn(Failure::Held, &job.load, 0);
                self.jobs.holds.add(job);
            }
        }
        Ok(verdict)
    }

    /// The reservations that a job could be in the way of, and how long one must run to reach the last
    /// of them.
    pub(super) fn crossed_by<'a>(
        &mut self,
        class: usize,
        job: &Queued,
        round: &'a Round,
    ) -> (Vec<&'a Reservation>, Time) {
        if round.reservations.is_empty() {
            return Default::default();
        }
        let run_time =
            clock_for(job.rank.group, &self.policies, round.uses_guesses()).run_time(&job.load);
        let usable = self.usable_nodes(class);
        let crossed = round.reservations.iter().filter(|it| {
            run_time >= it.reached_after(self.now) && (job.class.is_ruled() || it.bears_on(&usable))
        });
        let crossed = Vec::from_iter(crossed);
        let least = crossed.iter().map(|it| it.reached_after(self.now)).max().unwrap_or(0);
        (crossed, least)
    }

    /// Starts a job if it can, and else learns why not. Tells whether it waits for room.
    pub(super) fn try_job(
        &mut self,
        class: usize,
        job: &Rc<Queued>,
        order: Order,
        round: &mut Round,
    ) -> Result<bool> {
        let (crossed, least) = self.crossed_by(class, job, round);
        let (failure, run_time) = match self.start_or_preempt(&job.gang, &crossed)? {
            Attempt::Started(placements) => {
                let crossed = Vec::from_iter(crossed.iter().map(|it| it.gang.id));
                let end = self.now.saturating_add(job.load.estimate);
                placements
                    .iter()
                    .for_each(|placement| round.make_way_for(placement, end, &crossed));
                self.jobs.unfile_from(class, job);
                self.tell_of_ends()?;
                let guess =
                    job.rank.guess.saturating_add(self.policies.group_rank(job.rank.group).guess);
                return self.run_job(Rc::clone(&job.gang), placements, guess).map(|()| false);
            }
            Attempt::Failed(RefusalCause::Policy, nodes) => {
                return Ok(self.note_refusal((class, job), order, (&nodes, least), round));
            }
            Attempt::Failed(..)
                if !crossed.is_empty() && (self.jobs.preempts || self.fits_now(&job.gang)) =>
            {
                // It can be in the way of a rule, on whichever node it lands.
                self.jobs.classes[class].has_other_cause |= crossed.iter().any(|it| it.is_ruled());
                (Failure::Delays, least)
            }
            Attempt::Failed(..) => (Failure::NoRoom, 0),
        };
        self.jobs.classes[class].learn(failure, &job.load, run_time);
        Ok(true)
    }

    /// Its policy has refused it on these nodes, as it would any equal that runs for at least so long.
    /// Tells whether it waits for room elsewhere.
    fn note_refusal(
        &mut self,
        (class, job): (usize, &Queued),
        order: Order,
        (nodes, least): (&NodeSet, Time),
        round: &mut Round,
    ) -> bool {
        self.jobs.has_refused = true;
        let is_declared = job.gang.members.windows(2).all(|pair| pair[0].tags == pair[1].tags);
        let Some(key) = self.refusal_key(&job.gang.members[0]).filter(|_| is_declared) else {
            self.jobs.classes[class].has_other_cause = true;
            return false;
        };
        self.jobs.has_declared_refusals = true;
        let (lasts, is_new) = (key.lasts, !job.was_refused.replace(true));
        // One that has few equals and reserves nothing can wait for an opening where it is.
        if order == Order::Backfill
            && job.class.refusal.is_none()
            && !self.jobs.refused_keys.is_common(&key, is_new)
        {
            self.jobs.classes[class].has_other_cause |= !lasts;
            return true;
        }
        let mut equals = job.class.clone();
        equals.refusal = Some(Rc::new(key));
        if equals != job.class {
            self.jobs.unfile(job.gang.id);
            self.jobs.file(Rc::clone(&job.gang), job.rank, equals.clone());
        }
        let equals = &mut self.jobs.classes[&equals];
        if nodes.iter().any(|node| !equals.refused_on.contains(node)) {
            round.earlier.iter_mut().for_each(Reservation::void);
        }
        equals.refused_on.add(nodes);
        equals.has_other_cause |= !lasts;
        equals.learn(Failure::Refused, &job.load, least);
        true
    }
}
