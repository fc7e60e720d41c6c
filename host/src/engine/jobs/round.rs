//! One pass over the waiting jobs: the heads start or reserve, and then later jobs backfill.

use std::rc::Rc;

use foldhash::HashSet;

use super::class::{Class, Failure, Order, Queued};
use super::reserve::Reservation;
use super::start::Attempt;
use super::territory::Contested;
use super::turns::{Pass, clock_for};
use crate::cluster::{NodeSet, Placement, Time};
use crate::engine::policy::Result;
use crate::engine::{Engine, Entry, RefusalCause};
use crate::plugin::{Backfill, MAX_RESERVATIONS, Verdict};

/// What one round has settled so far.
#[derive(Default)]
struct Round {
    reservations: Vec<Reservation>,
    /// Those of the last round.
    earlier: Vec<Reservation>,
    /// Whether the reservations differ from the last round's.
    are_new: bool,
    /// That on the first job that waits for room.
    verdict: Option<Verdict>,
    /// The ids of the jobs that the queue policy has held as heads, which need not be asked about again.
    held: HashSet<u64>,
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
    fn needs_another_round(&self) -> bool {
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
        self.jobs.reservations = round.reservations;
        Ok(())
    }

    /// Starts jobs in order, and reserves for those that do not fit, until the policy wants no more.
    /// After that, only a job that competes for no node with those that wait can be a head.
    fn serve_heads(&mut self, round: &mut Round, go_on: &impl Fn(&Self) -> bool) -> Result {
        let pass = Pass { order: Order::Head, uses_guesses: false };
        self.begin_pass(pass);
        let (mut contested, mut has_enough, mut sifted_at) = (Contested::default(), false, 0);
        while let Some((class, job)) = self.next_turn(pass).filter(|_| go_on(self)) {
            if has_enough && self.contends_for(class, &contested) {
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

    fn backfill(&mut self, round: &mut Round, go_on: &impl Fn(&Self) -> bool) -> Result {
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

    /// Asks the queue policy about a job, and takes note of a hold.
    fn review(&mut self, class: usize, job: &Queued) -> Result<Verdict> {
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
            }
        }
        Ok(verdict)
    }

    /// The reservations that a job could be in the way of, and how long one must run to reach the last
    /// of them.
    fn crossed_by<'a>(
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

    /// Starts a job if it can, and else learns why not. Tells whether it waits for room.
    fn try_job(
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
                self.jobs.has_refused = true;
                let is_declared =
                    job.gang.members.windows(2).all(|pair| pair[0].tags == pair[1].tags);
                let Some(key) = self.refusal_key(&job.gang.members[0]).filter(|_| is_declared)
                else {
                    self.jobs.classes[class].has_other_cause = true;
                    return Ok(false);
                };
                self.jobs.has_declared_refusals = true;
                let (lasts, is_new) = (key.lasts, !job.was_refused.replace(true));
                // One that has few equals and reserves nothing can wait for an opening where it is.
                if order == Order::Backfill
                    && job.class.refusal.is_none()
                    && !self.jobs.refused_keys.is_common(&key, is_new)
                {
                    self.jobs.classes[class].has_other_cause |= !lasts;
                    return Ok(true);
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
                equals.refused_on.add(&nodes);
                equals.has_other_cause |= !lasts;
                equals.learn(Failure::Refused, &job.load, least);
                return Ok(true);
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
}

impl Round {
    fn uses_guesses(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.backfill == Backfill::ByGuess)
    }

    /// Takes note of a member of a job that has started, is expected to `end`, and has `crossed` the
    /// reservations of the jobs with these ids.
    fn make_way_for(&mut self, placement: &Placement, end: Time, crossed: &[u64]) {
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
