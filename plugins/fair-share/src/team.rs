//! What one team uses, and has used.

use std::collections::HashSet;
use std::time::Duration;

use berth_plugin_api::prelude::*;

use crate::limits::Limits;

/// How much past usage counts, where present usage counts 1. Present usage alone lets a team whose
/// jobs backfill well stay ahead of its share, and past usage alone has teams take turns.
const PAST_WEIGHT: f64 = 8.0;

pub struct Team {
    pub group: u64,
    weight: f64,
    pub limits: Option<Limits>,
    /// By resource.
    pub used: Vec<i128>,
    /// Those of its jobs that wait or run.
    ids: HashSet<u64>,
    /// Its share of the resource of which it has the most, and the decaying mean of that.
    share: f64,
    past_share: f64,
    as_of: Time,
}

impl Team {
    pub fn new(group: u64, weight: f64, limits: Option<Limits>, now: Time) -> Self {
        Self {
            group,
            weight,
            limits,
            used: Vec::new(),
            ids: HashSet::new(),
            share: 0.0,
            past_share: 0.0,
            as_of: now,
        }
    }

    pub fn rank(&self) -> f64 {
        -(self.share + PAST_WEIGHT * self.past_share) / self.weight
    }

    pub fn is_forgettable(&self) -> bool {
        self.ids.is_empty() && self.past_share < 1e-9
    }

    pub fn pass_time(&mut self, cluster: &Cluster, half_life: Duration) {
        let kept = (-cluster.now().since(self.as_of).div_duration_f64(half_life)).exp2();
        (self.past_share, self.as_of) =
            (kept * self.past_share + (1.0 - kept) * self.share, cluster.now());
        let shares = cluster
            .resources()
            .zip(&self.used)
            .map(|(resource, used)| *used as f64 / cluster.total_of(resource).max(1.0));
        self.share = shares.fold(0.0, f64::max);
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
        match event {
            JobEvent::Arrived | JobEvent::Started => _ = self.ids.insert(job.id()),
            _ => _ = self.ids.remove(&job.id()),
        }
        self.pass_time(job.cluster(), half_life);
    }
}
