//! What a user's last jobs say about the run time of the next.

use std::collections::VecDeque;
use std::time::Duration;

use berth_plugin_api::prelude::*;

/// So many finished jobs of each user count.
const REMEMBERED: usize = 32;
/// The weight of a job, against that of the one which finished after it.
const RECENCY: f64 = 0.75;
/// The weight of a job with another estimate, and of one with another size.
const OTHER_ESTIMATE: f64 = 0.125;
const OTHER_SIZE: f64 = 0.33;
/// The weight of the estimate itself, as if it were one more run.
const ESTIMATE: f64 = 0.02;
/// The guess is the run time that this share of the weight does not exceed.
const QUANTILE: f64 = 0.7;
/// How much the chance of a very short run counts in the index. Those suffer most from a wait.
const SHORT_RUNS: f64 = 0.125;
/// Slowdown takes no run to be shorter than this, by its usual definition.
const SHORTEST_SECONDS: f64 = 10.0;
/// Estimates and sizes are told apart in so many steps for each doubling.
const STEPS: f64 = 16.0;

/// A job's estimate and size, rounded, so that a user has few kinds however the requests vary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    estimate: Estimate,
    share: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Estimate {
    Unknown,
    Step(i32),
    Never,
}

fn step(value: f64) -> i32 {
    (STEPS * value.log2()).ceil() as i32
}

fn value(step: i32) -> f64 {
    (f64::from(step) / STEPS).exp2()
}

impl Kind {
    pub fn of(job: &Job) -> Self {
        let estimate = match job.estimate() {
            None => Estimate::Unknown,
            Some(Duration::MAX) => Estimate::Never,
            Some(time) => Estimate::Step(step(time.as_secs_f64().max(1.0))),
        };
        Self { estimate, share: step(job.dominant_share().clamp(1e-9, 1.0)) }
    }

    pub fn share(self) -> f64 {
        value(self.share)
    }
}

#[derive(Clone, Copy)]
pub struct Outlook {
    /// The expected run time, in seconds.
    pub mean: f64,
    /// It grows as the logarithm of the run time. The lowest should go first.
    pub index: f64,
    /// Zero if nothing is known.
    pub guess: Duration,
}

/// The latest run comes first, in seconds.
#[derive(Default)]
pub struct History(VecDeque<(Kind, f64)>);

impl History {
    pub fn add(&mut self, kind: Kind, run: Duration) {
        // When a service's pod happens to end says nothing of the user's jobs.
        if kind.estimate != Estimate::Never {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((kind, run.as_secs_f64()));
        }
    }

    /// `usual_run` stands in for a missing estimate.
    pub fn outlook(&self, kind: Kind, usual_run: f64) -> Outlook {
        let (prior, limit, known) = match kind.estimate {
            Estimate::Step(step) => (value(step), value(step), self.0.len()),
            Estimate::Unknown => (usual_run, f64::INFINITY, self.0.len()),
            Estimate::Never => (usual_run, f64::INFINITY, 0),
        };
        let (mut runs, mut recency) = ([(prior, ESTIMATE); REMEMBERED + 1], 1.0);
        let runs = &mut runs[..=known];
        for (slot, (past, run)) in runs.iter_mut().zip(&self.0).take(known) {
            let estimate = if past.estimate == kind.estimate { 1.0 } else { OTHER_ESTIMATE };
            let size = if past.share == kind.share { 1.0 } else { OTHER_SIZE };
            *slot = (run.min(limit), recency * estimate * size);
            recency *= RECENCY;
        }
        let total: f64 = runs.iter().map(|(_, weight)| weight).sum();
        let mean_of = |of: fn(f64) -> f64| {
            runs.iter().map(|(run, weight)| of(*run) * weight).sum::<f64>() / total
        };
        let (mean, inverse) =
            (mean_of(|run| run), mean_of(|run| run.max(SHORTEST_SECONDS).recip()));

        runs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut below = 0.0;
        let quantile = runs.iter().find(|(_, weight)| {
            below += weight;
            below >= QUANTILE * total
        });
        let guess = quantile.filter(|_| known > 0).map_or(0.0, |(run, _)| run.max(1.0));
        Outlook {
            mean,
            index: mean.max(1.0).ln() - SHORT_RUNS * inverse.ln(),
            guess: Duration::from_secs_f64(guess),
        }
    }
}
