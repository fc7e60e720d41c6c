//! Calls the hooks of a queue policy.
//!
//! Each `unsafe` call here is sound for the same reason: the instance is the plugin's own, every
//! pointer comes from a borrow that outlasts the call, and each output has an entry for each job.

use std::iter::repeat_n;
use std::rc::Rc;

use berth_plugin_api::abi::{self, Out, Ptr, Slice};
use smallvec::SmallVec;

use super::library::copy_text;
use super::unwinding::MayUnwind;
use super::{Hook, PolicyInstance};
use crate::cluster::{ClusterView, Gang, Time};
use crate::failure::Fault;

type Result<T = ()> = std::result::Result<T, Box<Fault>>;
/// Most batches hold the one job that has just arrived.
type Column<T> = SmallVec<T, 2>;

/// The bits of a NaN that no arithmetic gives.
const UNWRITTEN: u64 = u64::MAX;
pub const MAX_RESERVATIONS: u32 = 64;

/// What a queue policy makes of a job that waits.
#[derive(Clone, Copy, Default)]
pub struct JobRank {
    pub priority: i32,
    /// For the queue's own order, and for that of backfill.
    pub ranks: [f64; 2],
    pub group: u64,
    pub guess: Time,
}

/// What is added to that for each job of a group.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct GroupRank {
    pub ranks: [f64; 2],
    pub guess: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Backfill {
    ByEstimate,
    ByGuess,
    Elsewhere,
    None,
}

pub struct Hold {
    pub reason: String,
    /// It holds for each job of the group that asks for at least as much.
    pub is_for_group: bool,
}

pub struct Verdict {
    pub hold: Option<Hold>,
    pub backfill: Backfill,
    pub reservations: usize,
}

impl Default for Verdict {
    fn default() -> Self {
        Self { hold: None, backfill: Backfill::ByEstimate, reservations: 1 }
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum JobEvent {
    Arrived = abi::JOB_ARRIVED,
    Started = abi::JOB_STARTED,
    Finished = abi::JOB_FINISHED,
    Evicted = abi::JOB_EVICTED,
    Withdrawn = abi::JOB_WITHDRAWN,
}

impl PolicyInstance {
    /// Adds an entry to `out` for each job. The instance must be one that orders.
    pub fn rank_jobs(
        &mut self,
        cluster: &ClusterView,
        jobs: &[Rc<Gang>],
        out: &mut Vec<JobRank>,
    ) -> Result {
        let mut rank: Column<f64> = repeat_n(f64::from_bits(UNWRITTEN), jobs.len()).collect();
        let mut backfill_rank = rank.clone();
        let mut priority: Column<i32> = jobs.iter().map(|job| job.priority).collect();
        let (mut group, mut guess): (Column<u64>, Column<Time>) =
            (repeat_n(0, jobs.len()).collect(), repeat_n(0, jobs.len()).collect());
        let mut ranks = abi::Ranks {
            struct_size: size_of::<abi::Ranks>(),
            rank: rank.as_mut_ptr(),
            backfill_rank: backfill_rank.as_mut_ptr(),
            priority: priority.as_mut_ptr(),
            group: group.as_mut_ptr(),
            guess: guess.as_mut_ptr(),
        };
        let hook = self.instance.library.queue_policy.rank.map(MayUnwind::may_unwind);
        let hook = hook.expect("the loader refuses a queue policy without it");
        let is_used = with_batch(cluster, jobs, |batch| {
            // SAFETY: see the module's comment.
            self.instance.call(Hook::Rank, |state| unsafe { hook(state, batch, Out(&mut ranks)) })
        })?;
        if !is_used {
            return Err(self
                .instance
                .fault(Hook::Rank, "returned UNUSED, but `rank` is required".into()));
        }
        for (own, rank) in
            backfill_rank.iter_mut().zip(&rank).filter(|(own, _)| own.to_bits() == UNWRITTEN)
        {
            *own = *rank;
        }
        self.check_finite(Hook::Rank, "rank", jobs, &rank)?;
        self.check_finite(Hook::Rank, "backfill rank", jobs, &backfill_rank)?;
        out.extend((0..jobs.len()).map(|index| JobRank {
            priority: priority[index],
            ranks: [rank[index], backfill_rank[index]],
            group: group[index],
            guess: guess[index].max(0),
        }));
        Ok(())
    }

    pub fn review(&mut self, cluster: &ClusterView, job: &Gang) -> Result<Verdict> {
        let Some(review) =
            self.instance.wanted(Hook::Review, self.instance.library.queue_policy.review)
        else {
            return Ok(Verdict::default());
        };
        let turn = abi::Turn {
            struct_size: size_of::<abi::Turn>(),
            cluster: cluster.raw(),
            job: job.view(),
        };
        let mut raw = abi::Verdict {
            struct_size: size_of::<abi::Verdict>(),
            reason: abi::Str::new(""),
            hold: abi::HOLD_NONE,
            backfill: abi::BACKFILL_BY_ESTIMATE,
            reservations: 1,
        };
        let mut hold = None;
        // SAFETY: see the module's comment. The plugin keeps the reason valid until its next hook.
        // It is copied within its call, so that a bad pointer is blamed on it.
        let is_used = self.instance.call(Hook::Review, |state| unsafe {
            let status = review(state, Ptr(&turn), Out(&mut raw));
            if status == abi::OK && raw.hold != abi::HOLD_NONE {
                hold = Some(Hold {
                    reason: copy_text(raw.reason),
                    is_for_group: raw.hold == abi::HOLD_GROUP,
                });
            }
            status
        })?;
        let backfill = match raw.backfill {
            abi::BACKFILL_BY_GUESS => Backfill::ByGuess,
            abi::BACKFILL_ELSEWHERE => Backfill::Elsewhere,
            abi::BACKFILL_NONE => Backfill::None,
            _ => Backfill::ByEstimate,
        };
        let reservations = raw.reservations.min(MAX_RESERVATIONS) as usize;
        Ok(if is_used { Verdict { hold, backfill, reservations } } else { Verdict::default() })
    }

    /// `None` if the policy has no opinion.
    pub fn eviction_costs(
        &mut self,
        cluster: &ClusterView,
        jobs: &[Rc<Gang>],
    ) -> Result<Option<Vec<f64>>> {
        let hook = Hook::EvictionCost;
        let Some(function) =
            self.instance.wanted(hook, self.instance.library.queue_policy.eviction_cost)
        else {
            return Ok(None);
        };
        let mut costs = vec![f64::from_bits(UNWRITTEN); jobs.len()];
        let mut raw = abi::Costs { struct_size: size_of::<abi::Costs>(), cost: costs.as_mut_ptr() };
        let is_used = with_batch(cluster, jobs, |batch| {
            // SAFETY: see the module's comment.
            self.instance.call(hook, |state| unsafe { function(state, batch, Out(&mut raw)) })
        })?;
        is_used.then(|| self.check_finite(hook, "cost", jobs, &costs).map(|()| costs)).transpose()
    }

    /// False once it is known to have none.
    pub fn has_eviction_costs(&self) -> bool {
        let function = self.instance.library.queue_policy.eviction_cost;
        self.instance.wanted(Hook::EvictionCost, function).is_some()
    }

    pub fn job_changed(&mut self, cluster: &ClusterView, job: &Gang, event: JobEvent) -> Result {
        let Some(tell) =
            self.instance.wanted(Hook::JobChanged, self.instance.library.queue_policy.job_changed)
        else {
            return Ok(());
        };
        let event = abi::JobEvent {
            struct_size: size_of::<abi::JobEvent>(),
            kind: event as u32,
            cluster: cluster.raw(),
            job: job.view(),
        };
        // SAFETY: see the module's comment.
        self.instance.call(Hook::JobChanged, |state| unsafe { tell(state, Ptr(&event)) }).map(drop)
    }

    fn check_finite(&self, hook: Hook, what: &str, jobs: &[Rc<Gang>], values: &[f64]) -> Result {
        let Some((job, value)) = jobs.iter().zip(values).find(|(_, value)| !value.is_finite())
        else {
            return Ok(());
        };
        let given = if value.to_bits() == UNWRITTEN {
            format!("no {what}")
        } else {
            format!("the {what} {value}")
        };
        Err(self.instance.fault(
            hook,
            format!("gave job `{}` {given}, where a finite number is needed", job.name()),
        ))
    }
}

fn with_batch<T>(
    cluster: &ClusterView,
    jobs: &[Rc<Gang>],
    call: impl FnOnce(Ptr<abi::JobBatch>) -> T,
) -> T {
    let views: Column<_> = jobs.iter().map(|job| job.view()).collect();
    call(Ptr(&abi::JobBatch {
        struct_size: size_of::<abi::JobBatch>(),
        cluster: cluster.raw(),
        jobs: Slice::new(&views),
    }))
}
