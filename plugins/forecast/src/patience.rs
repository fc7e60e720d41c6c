//! How long a job may be passed over. It follows from the workload alone, so the policy works alike
//! where jobs take seconds and where they take days.

use std::time::Duration;

use berth_plugin_api::prelude::*;

/// The patience is so many usual runs, plus this share of the largest recent backlog. Together they
/// are about the longest wait in order of arrival.
const USUAL_RUNS: f64 = 2.4;
const BACKLOG: f64 = 0.3;
/// A burst of unknown jobs can look like weeks of work for a moment, so the backlog is smoothed with
/// a half-life of so many usual runs.
const SMOOTHING: f64 = 0.2;
/// The largest backlog counts half after so many times the patience.
const MEMORY: f64 = 100.0;
/// A job as wide as the cluster has a head start of so many usual runs, since draining for it takes long.
const HEAD_START: f64 = 2.5;
/// Every rank depends on the patience, so that follows only a change of about this share.
const TOLERANCE: f64 = 0.1;

/// Times are in seconds, and work is in seconds of the whole cluster.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    seconds: f64,
    /// The work that has finished, and the sum of each part of it times its job's estimate.
    work: f64,
    weighted_estimates: f64,
    /// It is the usual run until work has finished.
    longest_estimate: f64,
    backlog: f64,
    lasting_backlog: f64,
    largest_backlog: f64,
    as_of: Time,
}

fn estimate_of(job: &Job) -> Option<f64> {
    job.estimate().filter(|time| *time != Duration::MAX).map(|time| time.as_secs_f64())
}

impl Patience {
    /// It is 0 while nothing is known, and jobs then go in order of arrival.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// The mean estimate of the work that fills the cluster, with run times where there are none.
    pub fn usual_run(&self) -> f64 {
        if self.work > 0.0 { self.weighted_estimates / self.work } else { self.longest_estimate }
    }

    pub fn head_start(&self, share: f64) -> f64 {
        HEAD_START * share.min(1.0).powi(4) * self.usual_run()
    }

    pub fn expect(&mut self, job: &Job) {
        self.longest_estimate = self.longest_estimate.max(estimate_of(job).unwrap_or(0.0));
    }

    pub fn learn(&mut self, job: &Job) {
        let run = job.elapsed().as_secs_f64();
        if job.estimate() != Some(Duration::MAX) {
            let work = run * job.dominant_share().min(1.0);
            self.work += work;
            self.weighted_estimates += work * estimate_of(job).unwrap_or(run);
        }
    }

    pub fn add_backlog(&mut self, work: f64, now: Time) {
        let passed = now.since(std::mem::replace(&mut self.as_of, now)).as_secs_f64();
        let kept = |half_life: f64| (-passed / half_life.max(1e-6)).exp2();
        self.lasting_backlog +=
            (self.backlog - self.lasting_backlog) * (1.0 - kept(SMOOTHING * self.usual_run()));
        self.largest_backlog =
            self.lasting_backlog.max(self.largest_backlog * kept(MEMORY * self.seconds));
        self.backlog += work;
    }

    /// Brings the patience up to date, and tells whether it has changed.
    pub fn adjust(&mut self) -> bool {
        let seconds = USUAL_RUNS * self.usual_run() + BACKLOG * self.largest_backlog;
        let has_changed = (seconds - self.seconds).abs() > TOLERANCE * self.seconds;
        if has_changed {
            self.seconds = seconds;
        }
        has_changed
    }
}
