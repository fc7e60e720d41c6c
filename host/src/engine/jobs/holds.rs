//! A queue policy can hold a job together with each of its group that asks for at least as much. A
//! team at its limit has jobs in many classes, and so only a few of them are asked about.

use std::rc::Rc;

use foldhash::HashMap;

use super::class::Failure;
use super::queued::{Load, Queued};
use crate::cluster::{CPU, GPU, Gang, MEMORY};
use crate::engine::Engine;

/// By group: the least of the jobs that have been held so in this pass. They count only against later turns.
#[derive(Default)]
pub struct GroupHolds(HashMap<u64, Vec<Rc<Gang>>>);

fn asks_at_least(job: &Gang, other: &Gang) -> bool {
    other.demand.iter().enumerate().all(|(resource, amount)| job.demand.of(resource) >= *amount)
}

impl GroupHolds {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, job: &Queued) {
        let held = self.0.entry(job.rank.group).or_default();
        held.retain(|other| !asks_at_least(other, &job.gang));
        held.push(Rc::clone(&job.gang));
    }

    /// If the job is held too: the least load with which one of its class would be.
    fn covering(&self, job: &Queued) -> Option<Load> {
        let held = self.0.get(&job.rank.group).filter(|_| !job.gang.is_remainder())?;
        let held = held.iter().rev().find(|held| asks_at_least(&job.gang, held))?;
        let members = job.gang.members.len() as u64;
        let share = |resource| (held.demand.of(resource) as u64).div_ceil(members) as i64;
        Some(match job.class.has_equal_members() {
            true => Load { amounts: [CPU, MEMORY, GPU].map(share), ..job.load },
            false => job.load,
        })
    }
}

impl Engine {
    /// Whether an earlier hold covers this job. Its class then learns of that.
    pub(super) fn is_held_with_its_group(&mut self, class: usize, job: &Queued) -> bool {
        let Some(least) = self.jobs.holds.covering(job) else { return false };
        self.jobs.classes[class].has_other_cause = true;
        self.jobs.classes[class].learn(Failure::Held, &least, 0);
        true
    }
}
