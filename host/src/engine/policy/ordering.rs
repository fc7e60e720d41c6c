//! Asks the queue policy, and its fallback if that fails. Without one, all jobs rank alike.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Policies, PolicyTable, Result};
use crate::cluster::{Cluster, ClusterView, Gang, PolicyId, Time};
use crate::plugin::{GroupRank, JobEvent, JobRank, PolicyInstance, Verdict};

/// What an instance has said through the callbacks of a queue policy.
#[derive(Default)]
pub struct Ordering {
    pub groups: HashMap<u64, GroupRank>,
    pub have_groups_changed: bool,
    pub rerank: Vec<u64>,
    pub rerank_all: bool,
}

impl PolicyTable {
    /// The queue policy, then its fallbacks.
    pub fn queue_policies(&self) -> impl Iterator<Item = PolicyId> {
        std::iter::successors(self.queue_policy, |id| self.compositions[*id].fallback)
    }
}

impl Policies {
    /// `None` if there is no queue policy.
    #[inline]
    fn ask_queue_policy<T>(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        mut ask: impl FnMut(&mut PolicyInstance, &ClusterView) -> Result<T>,
    ) -> Result<Option<T>> {
        while let Some(id) = self.queue_policy {
            let answer = ask(&mut self.members[id].policy, &cluster.view(now));
            match answer
                .and_then(|answer| self.members[id].serve_requests(cluster).map(|()| answer))
            {
                Ok(answer) => return Ok(Some(answer)),
                Err(fault) => self.eject(fault)?,
            }
        }
        Ok(None)
    }

    /// Fills `ranks`, which must be empty.
    pub fn rank_jobs(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        jobs: &[Rc<Gang>],
        ranks: &mut Vec<JobRank>,
    ) -> Result {
        let rank = |policy: &mut PolicyInstance, view: &ClusterView| {
            ranks.clear();
            policy.rank_jobs(view, jobs, ranks)
        };
        if !jobs.is_empty() && self.ask_queue_policy(cluster, now, rank)?.is_none() {
            ranks.extend(
                jobs.iter().map(|job| JobRank { priority: job.priority, ..JobRank::default() }),
            );
        }
        Ok(())
    }

    pub fn review(&mut self, cluster: &mut Cluster, now: Time, job: &Gang) -> Result<Verdict> {
        self.ask_queue_policy(cluster, now, |policy, view| policy.review(view, job))
            .map(Option::unwrap_or_default)
    }

    pub fn has_eviction_costs(&self) -> bool {
        self.queue_policy.is_some_and(|id| self.members[id].policy.has_eviction_costs())
    }

    pub fn eviction_costs(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        jobs: &[Rc<Gang>],
    ) -> Result<Option<Vec<f64>>> {
        match jobs {
            [] => Ok(None),
            _ => self
                .ask_queue_policy(cluster, now, |policy, view| policy.eviction_costs(view, jobs))
                .map(Option::flatten),
        }
    }

    /// A fallback hears of everything too, so that it is ready.
    pub fn tell_queue_policies(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        job: &Gang,
        event: JobEvent,
    ) -> Result {
        let mut next = self.queue_policy;
        while let Some(id) = next {
            self.call(id, cluster, |member, cluster| {
                member.policy.job_changed(&cluster.view(now), job, event)
            })?;
            if Some(id) != self.queue_policy && self.members.is_working(id) {
                self.members[id].ordering.rerank.clear();
            }
            next = self.table.compositions[id].fallback;
        }
        Ok(())
    }

    #[inline]
    fn ordering(&self) -> Option<&Ordering> {
        self.queue_policy.map(|id| &self.members[id].ordering)
    }

    #[inline]
    pub fn group_rank(&self, group: u64) -> GroupRank {
        self.ordering()
            .and_then(|ordering| ordering.groups.get(&group).copied())
            .unwrap_or_default()
    }

    /// Whether a group's rank has changed since the last call.
    pub fn take_group_changes(&mut self) -> bool {
        self.queue_policy
            .is_some_and(|id| std::mem::take(&mut self.members[id].ordering.have_groups_changed))
    }

    pub fn wants_reranking(&self) -> bool {
        self.ordering().is_some_and(|ordering| ordering.rerank_all || !ordering.rerank.is_empty())
    }

    /// The ids of the jobs to rank again. `None` stands for all.
    pub fn take_reranking(&mut self) -> Option<Vec<u64>> {
        let Ordering { rerank, rerank_all, .. } = &mut self.members[self.queue_policy?].ordering;
        (!std::mem::take(rerank_all)).then_some(std::mem::take(rerank))
    }
}
