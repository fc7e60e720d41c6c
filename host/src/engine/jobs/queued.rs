//! A job that waits, and what decides its place in a line.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use super::class_key::ClassKey;
use crate::cluster::{CPU, GPU, Gang, MEMORY, NEVER, Time};
use crate::constraints::Need;
use crate::engine::line::{Parts, Turn};
use crate::engine::policy::to_rank;
use crate::plugin::JobRank;

/// The two orders in which jobs get their turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Head,
    Backfill,
}

/// All in which the jobs of one line differ, as far as starting goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// The CPU, memory and GPU of each member.
    pub amounts: [i64; 3],
    /// `NEVER` if it is unknown.
    pub estimate: Time,
    pub guess: Time,
    /// It counts up as jobs are filed. A later one is less known to fail, so the highest is the least.
    pub serial: u64,
}

impl Load {
    #[inline]
    pub fn need(&self) -> Need {
        Need::of_amounts(self.amounts)
    }

    #[inline]
    pub fn asks_at_least(&self, [cpu, memory, gpu]: [i64; 3]) -> bool {
        (self.amounts[CPU] >= cpu) & (self.amounts[MEMORY] >= memory) & (self.amounts[GPU] >= gpu)
    }
}

impl Parts for Load {
    fn least_of_each(self, other: &Self) -> Self {
        Self {
            amounts: self.amounts.least_of_each(&other.amounts),
            estimate: self.estimate.min(other.estimate),
            guess: self.guess.min(other.guess),
            serial: self.serial.max(other.serial),
        }
    }
}

pub struct Queued {
    pub gang: Rc<Gang>,
    /// The gang's, here so that a turn reads no further.
    arrival: Time,
    id: u64,
    pub rank: JobRank,
    pub load: Load,
    pub class: ClassKey,
    /// A policy that declares what it reads has refused it.
    pub was_refused: Cell<bool>,
}

impl Queued {
    pub fn new(gang: Rc<Gang>, rank: JobRank, class: ClassKey, serial: u64) -> Rc<Self> {
        let demand = &gang.members[0].shape.demand;
        let priority = if gang.is_remainder() { i32::MAX } else { rank.priority };
        let rank = JobRank { priority, ..rank };
        let estimate = if gang.estimate > 0 { gang.estimate } else { NEVER };
        let amounts = [CPU, MEMORY, GPU].map(|resource| demand.of(resource));
        let load = Load { amounts, estimate, guess: rank.guess, serial };
        let Gang { arrival, id, .. } = *gang;
        Rc::new(Self { gang, arrival, id, rank, load, class, was_refused: Cell::new(false) })
    }

    /// Its place in an order, where its group's rank is `more`.
    pub fn turn(&self, order: Order, more: f64) -> Turn {
        let rank = (self.rank.ranks[order as usize] + more).clamp(f64::MIN, f64::MAX);
        let Self { arrival, id, .. } = *self;
        Turn {
            priority: Reverse(self.rank.priority),
            rank: Reverse(to_rank(1, 0, rank)),
            arrival,
            id,
        }
    }
}

/// How long a job is taken to run.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Clock {
    /// What the job's group adds to its guess, if guesses count.
    pub group_guess: Option<Time>,
}

impl Clock {
    pub fn run_time(self, load: &Load) -> Time {
        Some(self.least_run_time(load)).filter(|time| *time > 0).unwrap_or(load.estimate)
    }

    /// The same, but 0 for want of a guess, so that it never falls as the load rises.
    pub fn least_run_time(self, load: &Load) -> Time {
        self.group_guess
            .map_or(load.estimate, |more| load.guess.saturating_add(more).min(load.estimate))
    }
}
