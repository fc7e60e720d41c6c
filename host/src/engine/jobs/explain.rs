//! Why the job that is being explained waits.

use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::queued::{Order, Queued};
use crate::cluster::Time;
use crate::engine::policy::Result;
use crate::engine::{Engine, Entry, RefusalCause, ReleaseReason};
use crate::plugin::Backfill;

/// From this time on, the job waited for this cause.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wait {
    pub time_micros: Time,
    #[serde(flatten)]
    pub cause: WaitCause,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum WaitCause {
    Held {
        policy: String,
        reason: String,
    },
    /// Without a start, it holds its nodes until work of unknown length has left them.
    Reserved {
        start_micros: Option<Time>,
        nodes: Vec<String>,
    },
    /// Another job is first. With `fits`, there is room for this one, and it may not take it.
    Behind {
        job: String,
        start_micros: Option<Time>,
        fits: bool,
        is_strict: bool,
    },
    NoRoom,
    NeverFits {
        within: Option<String>,
    },
    NeverOffered {
        reason: String,
    },
    Refused,
    Preempted {
        by: String,
    },
    /// Its own node, or that of another member of its gang, has left service.
    Evicted {
        node: String,
    },
}

impl Engine {
    /// Call it after the last round of an iteration.
    pub(super) fn explain_job(&mut self) -> Result {
        let Some(id) = self.explainer.job_id() else { return Ok(()) };
        let evicted = self.journal.iter().rev().find_map(|entry| match entry {
            Entry::Preempted(victim, by) if victim.job.job_id() == id => {
                Some(WaitCause::Preempted { by: by.name().into() })
            }
            _ => None,
        });
        let evicted = evicted.or_else(|| {
            self.journal.iter().find_map(|entry| match entry {
                Entry::Released(left, ReleaseReason::Evicted) if left.job.job_id() == id => {
                    Some(WaitCause::Evicted { node: self.cluster.name(left.node).into() })
                }
                _ => None,
            })
        });
        evicted.into_iter().for_each(|cause| self.explainer.note_wait(self.now, cause));
        self.why_waiting(id)?
            .into_iter()
            .for_each(|cause| self.explainer.note_wait(self.now, cause));
        Ok(())
    }

    /// For the job with this id, if it waits. Call it after the offers of an iteration.
    pub fn why_waiting(&mut self, id: u64) -> Result<Option<WaitCause>> {
        let job = self.jobs.waiting.get(&id).map(Rc::clone);
        job.map(|job| self.cause_of_wait(&job)).transpose()
    }

    /// By id: the place of each waiting job in the queue, from 1.
    pub fn places_in_queue(&self) -> HashMap<u64, usize> {
        let mut turns =
            Vec::from_iter(self.jobs.waiting.values().map(|job| self.turn_of(job, Order::Head)));
        turns.sort_unstable();
        turns.into_iter().map(|turn| turn.id).zip(1..).collect()
    }

    fn cause_of_wait(&mut self, job: &Queued) -> Result<WaitCause> {
        let mut rules = job.gang.members.iter().flat_map(|member| &member.shape.rules);
        if let Some(reason) = rules.find_map(|rules| rules.obstacle.clone()) {
            return Ok(WaitCause::NeverOffered { reason });
        }
        let verdict = self.policies.review(&mut self.cluster, self.now, &job.gang)?;
        let hold = verdict.hold.filter(|_| !job.gang.is_remainder());
        if let (Some(hold), Some(policy)) = (hold, self.policies.queue_policy) {
            return Ok(WaitCause::Held {
                policy: self.policy_name(policy).into(),
                reason: hold.reason,
            });
        }
        if let Some(own) =
            self.jobs.reservations.iter().find(|reservation| reservation.gang.id == job.gang.id)
        {
            let mut nodes = own.nodes.clone();
            nodes.sort_unstable();
            nodes.dedup();
            let nodes = nodes.into_iter().map(|node| self.cluster.name(node).to_owned()).collect();
            return Ok(WaitCause::Reserved { start_micros: own.start, nodes });
        }
        let fits = self.fits_now(&job.gang);
        let is_refused = self.journal.iter().any(|entry| matches!(entry, Entry::Refused(member, RefusalCause::Policy, _) if member.job_id() == job.gang.id));
        if is_refused
            || (fits
                && (job.was_refused.get()
                    || job.class.refusal.is_some()
                    || self.jobs.reservations.is_empty()))
        {
            return Ok(WaitCause::Refused);
        }
        if !fits && self.reserve(job, &[], Backfill::ByEstimate).is_none() {
            let within = job.gang.layout().map(|layout| layout.within.clone());
            return Ok(WaitCause::NeverFits { within: within.filter(|key| !key.is_empty()) });
        }
        let (usable, reservations) =
            (self.usable_nodes(self.jobs.class_of(job)), &self.jobs.reservations);
        let rival = reservations.iter().find(|other| other.takes_any_of(&usable));
        Ok(rival.or(reservations.first()).map_or(WaitCause::NoRoom, |head| WaitCause::Behind {
            job: head.gang.name().into(),
            start_micros: head.start,
            fits,
            is_strict: head.is_made_for(Backfill::None) || head.is_exclusive,
        }))
    }
}
