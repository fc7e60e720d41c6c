//! What one team uses, and has used.

use std::collections::HashSet;
use std::time::Duration;

use berth_plugin_api::prelude::*;

use crate::limits::Limits;

/// How much past usage counts, where present usage counts 1. Present usage alone lets a team whose
/// jobs backfill well stay ahead of its share, and past usage alone has teams take turns.
const PAST_WEIGHT: f64 = 32.0;

/// A team is owed room once its debt is this part of its due share. With the usual half-life, that is
/// about four minutes without any of it.
const TOLERATED_DEBT: f64 = 0.002;

/// The shares and the weights of the teams that have jobs waiting, in sum.
#[derive(Clone, Copy, Default)]
pub struct Contest {
    share: f64,
    weight: f64,
}

pub struct Team {
    pub group: u64,
    weight: f64,
    pub limits: Option<Limits>,
    /// By resource.
    pub used: Vec<i128>,
    /// The ids of its jobs.
    waiting: HashSet<u64>,
    running: HashSet<u64>,
    /// Its share of the resource of which it has the most, and the decaying mean of that.
    share: f64,
    past_share: f64,
    /// Its part of what the teams with waiting jobs have, and the decaying mean of what it lacked of that.
    due: f64,
    debt: f64,
    as_of: Time,
}

impl Team {
    pub fn new(group: u64, weight: f64, limits: Option<Limits>, now: Time) -> Self {
        Self {
            group,
            weight,
            limits,
            used: Vec::new(),
            waiting: HashSet::new(),
            running: HashSet::new(),
            share: 0.0,
            past_share: 0.0,
            due: 0.0,
            debt: 0.0,
            as_of: now,
        }
    }

    pub fn rank(&self) -> f64 {
        -(self.share + PAST_WEIGHT * self.past_share) / self.weight
    }

    /// Whether it has long had less than its due, and would not have more with only this job.
    pub fn is_owed(&self, job: &Job) -> bool {
        self.debt > TOLERATED_DEBT * self.due && job.dominant_share() <= self.due
    }

    pub fn is_forgettable(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.past_share < 1e-9
    }

    /// Counts the team in the sums or, with a `sign` of -1, out of them.
    pub fn contend(&self, contest: &mut Contest, sign: f64) {
        if !self.waiting.is_empty() {
            contest.share += sign * self.share;
            contest.weight += sign * self.weight;
        }
    }

    pub fn take_due_from(&mut self, contest: Contest) {
        self.due = match self.waiting.is_empty() {
            true => 0.0,
            false => contest.share * self.weight / contest.weight.max(self.weight),
        };
    }

    pub fn pass_time(&mut self, cluster: &Cluster, half_life: Duration) {
        let kept = (-cluster.now().since(self.as_of).div_duration_f64(half_life)).exp2();
        self.past_share = kept * self.past_share + (1.0 - kept) * self.share;
        self.debt = (kept * self.debt + (1.0 - kept) * (self.due - self.share)).max(0.0);
        let shares = cluster
            .resources()
            .zip(&self.used)
            .map(|(resource, used)| *used as f64 / cluster.total_of(resource).max(1.0));
        (self.share, self.as_of) = (shares.fold(0.0, f64::max), cluster.now());
    }

    pub fn count(&mut self, job: &Job, event: JobEvent, half_life: Duration) {
        let sign = match event {
            JobEvent::Started => 1,
            JobEvent::Finished | JobEvent::Evicted => -1,
            _ => 0,
        };
        let resources = job.cluster().resources();
        self.used.resize(resources.len(), 0);
        resources
            .zip(&mut self.used)
            .for_each(|(resource, used)| *used += sign * i128::from(job.demand_of(resource)));
        for (ids, begins) in
            [(&mut self.waiting, JobEvent::Arrived), (&mut self.running, JobEvent::Started)]
        {
            _ = if event == begins { ids.insert(job.id()) } else { ids.remove(&job.id()) };
        }
        self.pass_time(job.cluster(), half_life);
    }
}
