//! Jobs come, start and go: queue policies hear of each, and rank those that wait.

use std::rc::Rc;

use smallvec::SmallVec;

use super::class_key::ClassKey;
use super::running::Placements;
use crate::cluster::{Gang, Job, PolicyId, Time};
use crate::engine::Engine;
use crate::engine::policy::Result;
use crate::plugin::JobEvent;

impl Engine {
    /// Tells queue policies what has happened, and files the jobs that have arrived or must be ranked again.
    pub(super) fn settle(&mut self) -> Result {
        self.tell_of_ends()?;
        let mut landed = std::mem::take(&mut self.jobs.landed);
        landed.sort_by_key(|placement| placement.job.job_id());
        for placements in landed.chunk_by(|a, b| a.job.is_in_the_gang_of(&b.job)) {
            let gang = Gang::new(
                placements.iter().map(|placement| Rc::clone(&placement.job)).collect(),
                self.now,
            );
            self.run_job(gang, placements.iter().cloned().collect(), 0)?;
        }

        let (mut arrived, mut unranked) =
            (std::mem::take(&mut self.jobs.arrived), SmallVec::<_, 2>::new());
        arrived.sort_by_key(|job| job.job_id());
        for members in arrived.chunk_by(|a, b| a.is_in_the_gang_of(b)) {
            let mut members: SmallVec<_, 1> = members.iter().cloned().collect();
            // Some members of its gang can have begun to wait before, if the others were pinned.
            if let Some(earlier) =
                members[0].gang.as_ref().and_then(|gang| self.jobs.unfile(gang.id()))
            {
                self.tell(&earlier.gang, JobEvent::Withdrawn)?;
                members.extend(earlier.gang.members.iter().cloned());
            }
            unranked.push(Gang::new(members, self.now));
            self.tell(&unranked[unranked.len() - 1], JobEvent::Arrived)?;
        }
        arrived.clear();
        self.jobs.arrived = arrived;
        if self.jobs.waiting.is_empty() {
            self.jobs.filed_under = self.filing();
        }
        self.rank_and_file(&unranked)?;
        self.rerank()
    }

    pub(super) fn tell_of_ends(&mut self) -> Result {
        let mut ended = std::mem::take(&mut self.jobs.ended);
        ended.drain(..).try_for_each(|(gang, event)| self.tell(&gang, event))?;
        self.jobs.ended = ended;
        Ok(())
    }

    fn filing(&self) -> (Option<PolicyId>, bool) {
        (self.policies.queue_policy, self.constraints.across.has_repellers())
    }

    /// Whether [`Self::rerank`] has anything to do.
    pub(super) fn has_stale_ranks(&self) -> bool {
        self.jobs.filed_under != self.filing() || self.policies.wants_reranking()
    }

    fn rerank(&mut self) -> Result {
        while self.has_stale_ranks() {
            let filed_under = self.filing();
            let mut ids = self
                .policies
                .take_reranking()
                .filter(|_| self.jobs.filed_under == filed_under)
                .unwrap_or_else(|| self.jobs.waiting.keys().copied().collect());
            self.jobs.filed_under = filed_under;
            ids.sort_unstable();
            let gangs: Vec<_> = ids
                .into_iter()
                .filter_map(|id| Some(Rc::clone(&self.jobs.unfile(id)?.gang)))
                .collect();
            self.rank_and_file(&gangs)?;
            // What a policy asks for while it ranks would never end.
            self.policies.take_reranking();
        }
        Ok(())
    }

    fn rank_and_file(&mut self, gangs: &[Rc<Gang>]) -> Result {
        let mut ranks = std::mem::take(&mut self.jobs.ranks);
        self.policies.rank_jobs(&mut self.cluster, self.now, gangs, &mut ranks)?;
        for (gang, rank) in gangs.iter().zip(ranks.drain(..)) {
            let class =
                ClassKey::of(gang, rank.group, self.jobs.preempts, &self.constraints.across);
            self.jobs.file(Rc::clone(gang), rank, class);
        }
        self.jobs.ranks = ranks;
        Ok(())
    }

    fn tell(&mut self, gang: &Gang, event: JobEvent) -> Result {
        self.status_page.set_request(gang.name());
        self.policies.tell_queue_policies(&mut self.cluster, self.now, gang, event)
    }

    /// Takes note that a job has started.
    pub(super) fn run_job(
        &mut self,
        mut gang: Rc<Gang>,
        mut placements: Placements,
        guess: Time,
    ) -> Result {
        // The rest of a gang that was partly pinned makes one job with it.
        if let Some(earlier) = gang.layout().and_then(|_| self.jobs.running.remove(gang.id)) {
            self.tell(&earlier.gang, JobEvent::Evicted)?;
            placements.extend(earlier.residents().cloned());
            gang = Gang::new(
                placements.iter().map(|placement| Rc::clone(&placement.job)).collect(),
                self.now,
            );
        }
        gang.set_since(self.now);
        self.jobs.reserved_nodes.remove(&gang.id);
        self.jobs.running.add(Rc::clone(&gang), placements, guess);
        self.tell(&gang, JobEvent::Started)
    }

    /// Takes a request's whole job out of the queue, and returns its members.
    pub(in crate::engine) fn withdraw_job(&mut self, job: &Job) -> Result<Vec<Rc<Job>>> {
        self.settle()?;
        let Some(queued) = job.is_waiting().then(|| self.jobs.unfile(job.job_id())).flatten()
        else {
            return Ok(Vec::new());
        };
        self.jobs.reserved_nodes.remove(&queued.gang.id);
        self.tell(&queued.gang, JobEvent::Withdrawn)?;
        Ok(queued.gang.members.to_vec())
    }

    /// The same for every job.
    pub(in crate::engine) fn withdraw_all_jobs(&mut self) -> Result<Vec<Rc<Job>>> {
        self.settle()?;
        let mut firsts: Vec<_> =
            self.jobs.waiting.values().map(|job| Rc::clone(&job.gang.members[0])).collect();
        firsts.sort_unstable_by_key(|job| job.id);
        Ok(firsts.iter().map(|job| self.withdraw_job(job)).collect::<Result<Vec<_>>>()?.concat())
    }
}
