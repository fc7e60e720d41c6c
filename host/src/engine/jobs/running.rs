//! The jobs that run: when each is expected to end, and which can be preempted.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::budget::Budgets;
use crate::cluster::{Gang, Mobility, NEVER, Placement, Time};

pub type Placements = SmallVec<[Rc<Placement>; 1]>;

pub struct RunningJob {
    pub gang: Rc<Gang>,
    /// Those of members that have ended stay listed.
    placements: Placements,
    left: usize,
    /// It stands in for a member's missing estimate.
    guess: Time,
    /// Pinned work is never preempted.
    is_pinned: bool,
}

impl RunningJob {
    pub fn residents(&self) -> impl Iterator<Item = &Rc<Placement>> + Clone {
        self.placements.iter().filter(|placement| placement.is_resident())
    }

    /// The key of a member among the ends, unless it never ends or nothing says when.
    fn end_of(&self, placement: &Placement) -> Option<(Time, u64)> {
        let run_time = if placement.job.estimate > 0 { placement.job.estimate } else { self.guess };
        (1..NEVER)
            .contains(&run_time)
            .then(|| (placement.since().saturating_add(run_time), placement.job.id))
    }
}

#[derive(Default)]
pub struct Running {
    jobs: HashMap<u64, RunningJob>,
    ends: BTreeMap<(Time, u64), Rc<Placement>>,
    /// How many jobs that can be preempted there are of each priority.
    priorities: BTreeMap<i32, usize>,
}

impl Running {
    pub fn get(&self, id: u64) -> Option<&RunningJob> {
        self.jobs.get(&id)
    }

    /// No job with its id may be running.
    pub fn add(&mut self, gang: Rc<Gang>, placements: Placements, guess: Time) {
        let is_pinned = placements.iter().any(|placement| {
            placement.policy.is_none()
                && matches!(placement.job.mobility, Mobility::Fixed | Mobility::Daemon)
        });
        let job = RunningJob { left: placements.len(), gang, placements, guess, is_pinned };
        self.ends.extend(
            job.residents()
                .filter_map(|placement| Some((job.end_of(placement)?, Rc::clone(placement)))),
        );
        *self.priorities.entry(job.gang.priority).or_default() += usize::from(!is_pinned);
        self.jobs.insert(job.gang.id, job);
    }

    pub fn remove(&mut self, id: u64) -> Option<RunningJob> {
        let job = self.jobs.remove(&id)?;
        job.residents()
            .filter_map(|placement| job.end_of(placement))
            .for_each(|end| drop(self.ends.remove(&end)));
        if let Some(count) = self.priorities.get_mut(&job.gang.priority) {
            *count -= usize::from(!job.is_pinned);
            if *count == 0 {
                self.priorities.remove(&job.gang.priority);
            }
        }
        Some(job)
    }

    /// Takes note that a member has left. Returns its job if it was the last.
    pub fn release(&mut self, placement: &Placement) -> Option<Rc<Gang>> {
        let job = self.jobs.get_mut(&placement.job.job_id())?;
        job.end_of(placement).map(|end| self.ends.remove(&end));
        job.left -= 1;
        (job.left == 0).then(|| Some(self.remove(placement.job.job_id())?.gang))?
    }

    /// A member has been revised.
    pub fn replace(&mut self, after: &Rc<Placement>) {
        let Some(job) = self.jobs.get_mut(&after.job.job_id()) else { return };
        self.ends.extend(job.end_of(after).map(|end| (end, Rc::clone(after))));
        let own = job.placements.iter_mut().filter(|before| before.job.id == after.job.id);
        own.for_each(|before| *before = Rc::clone(after));
    }

    /// The work that is expected to end after `now`, the soonest first.
    pub fn ends_after(&self, now: Time) -> impl Iterator<Item = (Time, &Rc<Placement>)> {
        self.ends
            .range((now.saturating_add(1), 0)..)
            .map(|((time, _), placement)| (*time, placement))
    }

    pub fn has_victims_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).any(|(_, count)| *count > 0)
    }

    /// The jobs that a waiting one may evict, in no particular order.
    pub fn victims_of<'a>(
        &'a self,
        gang: &Gang,
        budgets: &'a Budgets,
    ) -> impl Iterator<Item = &'a RunningJob> + use<'a> {
        let (id, priority) = (gang.id, gang.preempts_below());
        let jobs = (self.has_victims_below(priority) && !budgets.are_unknown)
            .then(|| self.jobs.values())
            .into_iter()
            .flatten();
        jobs.filter(move |job| {
            !job.is_pinned
                && job.gang.priority < priority
                && job.gang.id != id
                && budgets.first_beyond(job.residents()).is_none()
                && budgets.first_holdout(job.residents()).is_none()
        })
    }
}
