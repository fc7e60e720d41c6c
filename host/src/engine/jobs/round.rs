//! One pass over the waiting jobs: the heads start or reserve, and then later jobs backfill.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::class::{Clock, Failure, Order, Queued};
use super::reserve::Reservation;
use super::start::Attempt;
use crate::cluster::{NodeSet, Time};
use crate::engine::line::Turn;
use crate::engine::policy::Result;
use crate::engine::{Engine, Entry, RefusalCause};
use crate::plugin::{Backfill, MAX_RESERVATIONS, Verdict};

/// The next job of each class that has one to try.
struct Turns {
    order: Order,
    uses_guesses: bool,
    /// Each with its place in `jobs`.
    heap: BinaryHeap<Reverse<(Turn, usize)>>,
    /// Each with its class.
    jobs: SmallVec<[(usize, Rc<Queued>); 16]>,
}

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
            self.wake_classes();
            if self.jobs.waiting.is_empty() {
                self.jobs.reservations.clear();
                self.jobs.changed_nodes.clear();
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

    fn wake_classes(&mut self) {
        let jobs = &mut self.jobs;
        jobs.gained.sort_unstable();
        jobs.gained.dedup();
        for (key, class) in &mut jobs.classes {
            class.forget(Failure::lasts_one_round);
            if !jobs.gained.is_empty() {
                let below = key.priority.filter(|below| jobs.running.has_victims_below(*below));
                class.wake(key, (&self.cluster, &mut self.constraints), &jobs.gained, below);
            }
        }
        jobs.gained.clear();
        (jobs.has_woken, jobs.has_refused) = (false, false);
    }

    fn round(&mut self, go_on: &impl Fn(&Self) -> bool) -> Result {
        let mut round =
            Round { earlier: std::mem::take(&mut self.jobs.reservations), ..Round::default() };
        if std::mem::take(&mut self.jobs.are_stale)
            || round.earlier.iter().any(|earlier| earlier.has_lapsed(self.now))
        {
            round.earlier.iter_mut().for_each(Reservation::void);
        }
        for node in self.jobs.changed_nodes.drain(..) {
            round.earlier.iter_mut().for_each(|earlier| earlier.void_if_it_reaches(node));
        }
        if self.policies.queue_policy.is_some() {
            self.serve_heads(&mut round, go_on)?;
        }
        if round.are_new || round.reservations.len() != round.earlier.len() {
            self.jobs
                .classes
                .values_mut()
                .for_each(|class| class.forget(|failure| failure == Failure::Delays));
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
        let mut turns = self.turns(Order::Head, false);
        let (mut contested, mut has_enough) = (NodeSet::default(), false);
        while let Some((class, job)) = self.next_turn(&mut turns).filter(|_| go_on(self)) {
            if has_enough && self.usable_nodes(&job).meets(&contested) {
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
                _ => self.try_job(class, &job, round)?,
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
                    let (job, nodes) =
                        (Rc::clone(&self.jobs.waiting[&job.gang.id]), self.cluster.present().len());
                    contested.add(&self.usable_nodes(&job));
                    if has_enough
                        && (backfill == Backfill::None
                            || contested.len() == nodes
                            || round.reservations.len() >= MAX_RESERVATIONS as usize)
                    {
                        return Ok(());
                    }
                }
            }
            self.queue_turn(&mut turns, class, Some(job.turn(Order::Head, 0.0)));
        }
        // No job waits for room, but one that cannot be a head may be able to start.
        round.verdict.get_or_insert_default();
        Ok(())
    }

    /// False if the job cannot fit, whatever ends.
    fn add_reservation(&mut self, id: u64, backfill: Backfill, round: &mut Round) -> bool {
        let (job, position) = (Rc::clone(&self.jobs.waiting[&id]), round.reservations.len());
        let usable = self.usable_nodes(&job);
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
            self.jobs.classes[&job.class].learn(failure, &job.load, 0);
            return false;
        };
        round.reservations.push(reservation);
        true
    }

    fn backfill(&mut self, round: &mut Round, go_on: &impl Fn(&Self) -> bool) -> Result {
        let mut turns = self.turns(Order::Backfill, round.uses_guesses());
        while let Some((class, job)) = self.next_turn(&mut turns).filter(|_| go_on(self)) {
            let is_reserved =
                round.reservations.iter().any(|reservation| reservation.gang.id == job.gang.id);
            if !is_reserved
                && !round.held.contains(&job.gang.id)
                && !self.has_plainly_no_room(class, &job, round)
                && self.review(class, &job)?.hold.is_none()
            {
                self.try_job(class, &job, round)?;
                if self.needs_another_round() && !self.jobs.waiting.contains_key(&job.gang.id) {
                    break;
                }
            }
            self.queue_turn(&mut turns, class, Some(job.turn(Order::Backfill, 0.0)));
        }
        Ok(())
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
            self.jobs.has_refused = true;
            if hold.is_for_group {
                self.jobs.classes[class].learn(Failure::Held, &job.load, 0);
            }
        }
        Ok(verdict)
    }

    /// The reservations that a job would still be running at, and how long one must run to reach the
    /// last of them.
    fn crossed_by<'a>(&self, job: &Queued, round: &'a Round) -> (Vec<&'a Reservation>, Time) {
        let run_time = self.clock(job.rank.group, round.uses_guesses()).run_time(&job.load);
        let reaching = |reservation: &Reservation| {
            reservation
                .start
                .filter(|_| !reservation.is_exclusive)
                .map_or(0, |start| start - self.now + 1)
        };
        let crossed: Vec<_> = round
            .reservations
            .iter()
            .filter(|reservation| run_time >= reaching(reservation))
            .collect();
        let least = crossed.iter().map(|reservation| reaching(reservation)).max().unwrap_or(0);
        (crossed, least)
    }

    /// The quickest test, which spares the plugins most of the jobs that cannot start.
    fn has_plainly_no_room(&mut self, class: usize, job: &Queued, round: &Round) -> bool {
        if self.jobs.preempts && self.jobs.running.has_victims_below(job.gang.preempts_below()) {
            return false;
        }
        let (shape, nodes) = (&job.gang.members[0].shape, self.cluster.all_nodes());
        let feasibility = self.constraints.of(&self.cluster, shape);
        let (failure, run_time) = match feasibility.allows_any(&self.cluster, nodes) {
            false => (Failure::NoRoom, 0),
            true => match self.crossed_by(job, round) {
                (crossed, least)
                    if crossed.iter().any(|reservation| {
                        !feasibility.allows_any_but(
                            &self.cluster,
                            nodes,
                            &reservation.spare.too_tight_for(shape),
                        )
                    }) =>
                {
                    (Failure::Delays, least)
                }
                _ => return false,
            },
        };
        self.jobs.classes[class].learn(failure, &job.load, run_time);
        true
    }

    /// Starts a job if it can, and else learns why not. Tells whether it waits for room.
    fn try_job(&mut self, class: usize, job: &Rc<Queued>, round: &mut Round) -> Result<bool> {
        let (crossed, least) = self.crossed_by(job, round);
        let (failure, run_time) = match self.start_or_preempt(&job.gang, &crossed)? {
            Attempt::Started(placements) => {
                let crossed: Vec<_> =
                    crossed.iter().map(|reservation| reservation.gang.id).collect();
                for reservation in round
                    .reservations
                    .iter_mut()
                    .filter(|reservation| crossed.contains(&reservation.gang.id))
                {
                    placements.iter().for_each(|placement| {
                        reservation.spare.take(&placement.job.shape, placement.node)
                    });
                }
                let end = self.now.saturating_add(job.load.estimate);
                round.reservations.iter_mut().for_each(|reservation| reservation.lapse_by(end));
                // It has taken no account of those that are still to come, and its guess may be wrong.
                for placement in &placements {
                    round.earlier.iter_mut().for_each(|it| it.void_if_it_reaches(placement.node));
                }
                round.earlier.iter_mut().for_each(|reservation| reservation.lapse_by(end));
                if round.uses_guesses() {
                    self.jobs
                        .changed_nodes
                        .extend(placements.iter().map(|placement| placement.node));
                }
                self.jobs.waiting.remove(&job.gang.id);
                self.jobs.classes[class].remove(job);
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
                    return Ok(false);
                };
                let mut equals = job.class.clone();
                equals.refusal = Some(Rc::new(key));
                if equals != job.class {
                    self.jobs.unfile(job.gang.id);
                    self.jobs.file(Queued::new(Rc::clone(&job.gang), job.rank, equals.clone()));
                }
                let equals = &mut self.jobs.classes[&equals];
                if nodes.iter().any(|node| !equals.refused_on.contains(node)) {
                    round.earlier.iter_mut().for_each(Reservation::void);
                }
                equals.refused_on.add(&nodes);
                equals.learn(Failure::Refused, &job.load, least);
                return Ok(true);
            }
            Attempt::Failed(..)
                if !crossed.is_empty() && (self.jobs.preempts || self.fits_now(&job.gang)) =>
            {
                (Failure::Delays, least)
            }
            Attempt::Failed(..) => (Failure::NoRoom, 0),
        };
        self.jobs.classes[class].learn(failure, &job.load, run_time);
        Ok(true)
    }

    fn clock(&self, group: u64, uses_guesses: bool) -> Clock {
        Clock { group_guess: uses_guesses.then(|| self.policies.group_rank(group).guess) }
    }

    fn turns(&mut self, order: Order, uses_guesses: bool) -> Turns {
        self.policies.take_group_changes();
        let mut turns =
            Turns { order, uses_guesses, heap: BinaryHeap::new(), jobs: SmallVec::new() };
        (0..self.jobs.classes.len()).for_each(|class| self.queue_turn(&mut turns, class, None));
        turns
    }

    #[inline]
    fn queue_turn(&self, turns: &mut Turns, class: usize, after: Option<Turn>) {
        let (key, jobs) =
            self.jobs.classes.get_index(class).expect("no class is removed in a round");
        if !jobs.is_empty()
            && let Some(job) =
                jobs.next(turns.order, after, self.clock(key.group, turns.uses_guesses))
        {
            turns.heap.push(Reverse((self.turn_of(job, turns.order), turns.jobs.len())));
            turns.jobs.push((class, Rc::clone(job)));
        }
    }

    pub(super) fn turn_of(&self, job: &Queued, order: Order) -> Turn {
        job.turn(order, self.policies.group_rank(job.rank.group).ranks[order as usize])
    }

    fn next_turn(&mut self, turns: &mut Turns) -> Option<(usize, Rc<Queued>)> {
        if self.policies.take_group_changes() {
            let places =
                std::mem::take(&mut turns.heap).into_iter().map(|Reverse((_, place))| place);
            turns.heap = places
                .map(|place| Reverse((self.turn_of(&turns.jobs[place].1, turns.order), place)))
                .collect();
        }
        turns.heap.pop().map(|Reverse((_, place))| turns.jobs[place].clone())
    }
}

impl Round {
    fn uses_guesses(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.backfill == Backfill::ByGuess)
    }
}
