//! What every member is told: changes to the cluster, the workload mix, and wake-ups.

use super::member::Member;
use super::{Policies, Result};
use crate::cluster::{Cluster, ClusterView, Job, Mix, PolicyId, Time};
use crate::plugin::PolicyInstance;

impl Policies {
    /// Calls into one member if it is working, and ejects it if that fails.
    #[inline]
    pub(super) fn call(
        &mut self,
        id: PolicyId,
        cluster: &mut Cluster,
        call: impl FnOnce(&mut Member, &Cluster) -> Result,
    ) -> Result {
        let working = self.members.0[id].as_mut().filter(|member| !member.has_failed);
        let Some(member) = working.filter(|_| !self.is_muted) else { return Ok(()) };
        let result = call(member, cluster);
        result.and(member.serve_requests(cluster)).or_else(|fault| self.eject(fault))
    }

    /// Calls one hook of every working member.
    #[inline]
    pub fn tell_all(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        mut tell: impl FnMut(&mut PolicyInstance, &ClusterView) -> Result,
    ) -> Result {
        (0..self.members.0.len()).try_for_each(|id| {
            self.call(id, cluster, |member, cluster| tell(&mut member.policy, &cluster.view(now)))
        })
    }

    /// Shows each member with an `expected_workload` its mix.
    pub fn show_expected_mixes(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        (0..self.members.0.len()).try_for_each(|id| {
            self.call(id, cluster, |member, cluster| {
                let mix = member.expected_mix.as_mut().map(std::mem::take);
                mix.map_or(Ok(()), |mix| show_mix(member, &mix, &cluster.view(now)))
            })
        })
    }

    pub fn learn_from(&mut self, job: &Job) {
        if self.members.0.iter().flatten().any(learns_the_mix) {
            self.learned_mix.count(&job.shape);
        }
    }

    /// Shows the learned mix to the members that read it, if it has grown enough.
    pub fn refresh_mix(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        if !self.learned_mix.take_refresh() {
            return Ok(());
        }
        let mix = std::mem::take(&mut self.learned_mix);
        let shown = (0..self.members.0.len()).try_for_each(|id| {
            self.call(id, cluster, |member, cluster| match learns_the_mix(member) {
                true => show_mix(member, &mix, &cluster.view(now)),
                false => Ok(()),
            })
        });
        self.learned_mix = mix;
        shown
    }

    /// It changes when a member drops all its scores, or fails.
    pub fn scores_version(&self) -> u64 {
        self.members.0.iter().flatten().map(|it| it.version + u64::from(it.has_failed)).sum()
    }

    /// Wakes each member whose time has come.
    pub fn wake(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        for id in 0..self.members.0.len() {
            let Some(member) = &mut self.members.0[id] else { continue };
            if member.wake_at.take_if(|time| *time <= now).is_some()
                | member.policy.take_wish_to_wake()
            {
                self.call(id, cluster, |member, cluster| member.policy.wake(&cluster.view(now)))?;
            }
        }
        Ok(())
    }

    /// The first wake-up after `now` of a member that knows this minor version of the ABI. One that
    /// is overdue starts no iteration of its own.
    pub fn next_wake(&self, now: Time, minor: u32) -> Option<Time> {
        let members = self.members.0.iter().flatten();
        let times = members.filter_map(|member| {
            member.wake_at.filter(|_| member.policy.instance.library.knows_minor(minor))
        });
        times.filter(|time| *time > now).min()
    }
}

fn learns_the_mix(member: &Member) -> bool {
    !member.has_failed && member.expected_mix.is_none() && member.policy.wants_mix()
}

fn show_mix(member: &mut Member, mix: &Mix, cluster: &ClusterView) -> Result {
    if member.policy.mix_changed(cluster, mix)? {
        member.drop_all_scores();
    }
    Ok(())
}
