//! Waiting jobs that differ only in CPU, memory, their share of a GPU, and run time. When one fails to
//! start, so would each that asks for at least as much, and the class remembers that until an event
//! can change it.

use std::rc::Rc;

use smallvec::SmallVec;

use super::opening::Gap;
use super::queued::{Clock, Load, Order, Queued};
use super::territory::Territory;
use crate::cluster::{Job, NodeSet, Time};
use crate::constraints::Need;
use crate::engine::line::{Line, Turn};

/// Why a job did not start, by how long that stays true.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The queue policy holds it. That is known for one round.
    Held,
    /// Its policy refused the nodes that it fits on. That is known for one round.
    Refused,
    /// It would not fit beside the jobs that have reserved before it. That is known for one round.
    FitsNoReservation,
    /// It would delay a reservation. That holds while the reservations do, and no node gains enough room.
    Delays,
    /// It holds until a node gains enough room.
    NoRoom,
    /// It would not fit even after all work that can end. That holds until a node changes, or work leaves
    /// that was not expected to.
    NeverFits,
}

impl Failure {
    pub fn lasts_one_round(self) -> bool {
        matches!(self, Self::Held | Self::Refused | Self::FitsNoReservation)
    }

    pub fn is_for_lack_of_room(self) -> bool {
        matches!(self, Self::Delays | Self::NoRoom)
    }

    /// A head that cannot start still reserves. A job that cannot reserve can still start, since the
    /// refusals that a reservation goes by can be out of date.
    #[inline]
    fn rules_out(self, order: Order) -> bool {
        match self {
            Self::Held => true,
            Self::FitsNoReservation | Self::NeverFits => order == Order::Head,
            Self::Refused | Self::Delays | Self::NoRoom => order == Order::Backfill,
        }
    }
}

/// Each job that asks for at least this much fails.
struct Bound {
    failure: Failure,
    amounts: [i64; 3],
    run_time: Time,
}

#[derive(Default)]
pub struct Class {
    /// By [`Order`].
    lines: [Line<Load, Rc<Queued>>; 2],
    /// The job that is first as a head.
    first: Option<(Turn, Rc<Queued>)>,
    /// The least of each part among its jobs.
    pub least: Option<Load>,
    bounds: SmallVec<Bound, 2>,
    /// Each job up to this serial has failed, and can start only in an opening.
    tried_up_to: u64,
    clock: Clock,
    /// Its jobs were tried by another clock, so some may now end before a reservation.
    pub has_new_clock: bool,
    /// In this round, a job has failed for a cause that needs no opening to end.
    pub has_other_cause: bool,
    /// The nodes on which its policy has refused it, and which are no use to reserve.
    pub refused_on: NodeSet,
    /// That of its jobs, once it has been asked for.
    pub territory: Option<Territory>,
}

impl Class {
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn insert(&mut self, job: &Rc<Queued>) {
        for order in [Order::Head, Order::Backfill] {
            self.lines[order as usize].insert(job.turn(order, 0.0), job.load, Rc::clone(job));
        }
        self.least = self.lines[0].least().copied();
        let turn = job.turn(Order::Head, 0.0);
        if self.first.as_ref().is_none_or(|(first, _)| turn < *first) {
            self.first = Some((turn, Rc::clone(job)));
        }
    }

    pub fn remove(&mut self, job: &Queued) {
        for order in [Order::Head, Order::Backfill] {
            self.lines[order as usize].remove(job.turn(order, 0.0));
        }
        self.least = self.lines[0].least().copied();
        if self.first.as_ref().is_some_and(|(first, _)| first.id == job.gang.id) {
            let first = self.lines[Order::Head as usize].first(None, &|_| false);
            self.first = first.map(|(turn, job)| (turn, Rc::clone(job)));
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&Rc<Queued>> {
        self.first.as_ref().map(|(_, job)| job)
    }

    /// The members of one of its jobs.
    pub fn sample(&self) -> &[Rc<Job>] {
        self.first().map_or(&[], |job| &job.gang.members)
    }

    /// The next job that can be a head.
    #[inline]
    pub fn next_head(&self, after: Option<Turn>) -> Option<&Rc<Queued>> {
        if after.is_none() && !self.bounds.iter().any(|it| it.failure.rules_out(Order::Head)) {
            return self.first();
        }
        let fails = |load: &Load| self.is_ruled_out(Order::Head, load, 0);
        self.lines[Order::Head as usize].first(after, &fails).map(|(_, job)| job)
    }

    #[inline]
    pub fn set_clock(&mut self, clock: Clock) {
        self.has_new_clock |= std::mem::replace(&mut self.clock, clock) != clock;
    }

    /// The next job that may be able to backfill.
    #[inline]
    pub fn next_to_backfill(
        &self,
        after: Option<Turn>,
        gaps: Option<&[Gap]>,
    ) -> Option<&Rc<Queued>> {
        let fails = |load: &Load| self.cannot_backfill(load, gaps);
        // Most classes end here, without a look at their line.
        if fails(self.least.as_ref()?) {
            return None;
        }
        self.lines[Order::Backfill as usize].first(after, &fails).map(|(_, job)| job)
    }

    /// `gaps` are the openings that its jobs can use, unless those are no guide to them.
    #[inline]
    pub fn cannot_backfill(&self, load: &Load, gaps: Option<&[Gap]>) -> bool {
        let run_time = self.clock.least_run_time(load);
        let fits_none = |gaps: &[Gap]| !gaps.iter().any(|gap| gap.holds(load.need(), run_time));
        (load.serial <= self.tried_up_to && gaps.is_some_and(fits_none))
            || self.is_ruled_out(Order::Backfill, load, run_time)
    }

    #[inline]
    pub fn has_tried_any(&self) -> bool {
        self.tried_up_to > 0
    }

    #[inline]
    fn is_ruled_out(&self, order: Order, load: &Load, run_time: Time) -> bool {
        self.bounds.iter().any(|bound| {
            bound.failure.rules_out(order)
                && load.asks_at_least(bound.amounts)
                && run_time >= bound.run_time
        })
    }

    pub fn is_known_to_fail(&self, load: &Load, failure: Failure) -> bool {
        self.bounds.iter().any(|it| it.failure == failure && load.asks_at_least(it.amounts))
    }

    /// The failure holds for any job with this load's amounts that runs for at least `run_time`.
    pub fn learn(&mut self, failure: Failure, load: &Load, run_time: Time) {
        self.bounds.retain(|old| {
            let is_higher = old.amounts.iter().zip(load.amounts).all(|(old, new)| *old >= new);
            !(old.failure == failure && is_higher && old.run_time >= run_time)
        });
        self.bounds.push(Bound { failure, amounts: load.amounts, run_time });
    }

    #[inline]
    pub fn forget(&mut self, is_over: impl Fn(Failure) -> bool) {
        self.bounds.retain(|bound| !is_over(bound.failure));
    }

    /// After a change that can let any of its jobs start, on any node.
    pub fn retry(&mut self) {
        self.forget(|failure| !failure.lasts_one_round());
        self.tried_up_to = 0;
    }

    /// Forgets what held for the last round alone, and each lack of room that `may_be_over`.
    #[inline]
    pub fn begin_round(&mut self, mut may_be_over: impl FnMut(Need) -> bool) {
        self.has_other_cause = false;
        self.bounds.retain(|Bound { failure, amounts, .. }| match failure.is_for_lack_of_room() {
            true => !may_be_over(Need::of_amounts(*amounts)),
            false => !failure.lasts_one_round(),
        });
    }

    /// Each job up to this serial has had its turn to backfill. That says more than the bounds do, so
    /// only those stay that spare its first job a try as a head.
    #[inline]
    pub fn end_round(&mut self, serial: u64) {
        self.has_new_clock = false;
        self.tried_up_to = if self.has_other_cause { 0 } else { serial };
        if !self.has_other_cause {
            self.bounds.retain(|bound| {
                let is_for_first = |(_, job): &(_, Rc<Queued>)| job.load.amounts == bound.amounts;
                !bound.failure.is_for_lack_of_room()
                    || (bound.failure == Failure::NoRoom
                        && self.first.as_ref().is_some_and(is_for_first))
            });
        }
    }
}
