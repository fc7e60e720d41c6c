//! How often an operation ran, and how long it took.

use std::time::Instant;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Reading the clock twice costs about 50 ns. Timing one call in each stretch of this length keeps
/// that under 1% of the calls, and times every call that is slower.
const NANOS_BETWEEN_SAMPLES: f64 = 10_000.0;
const LONGEST_STRIDE: f64 = 64.0;
/// The first calls are all timed, so that a rare operation is exact.
const EXACT_CALLS: u64 = 32;

/// The call count and timings of one operation. The count is exact. Durations are sampled: each
/// timed call also stands for the untimed calls since the previous sample.
pub struct Operation {
    count: u64,
    /// Calls to skip before the next timed one.
    countdown: u32,
    /// The calls that the samples stand for.
    covered: u64,
    mean: f64,
    squared_deviations: f64,
    min: u64,
    max: u64,
    /// Kept only for `[metrics] extended`.
    histogram: Option<Box<Histogram<u64>>>,
    jitter: fastrand::Rng,
}

/// A reading of an [`Operation`]. An empty series has no figure but its count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Durations {
    pub count: u64,
    pub mean_ns: Option<f64>,
    #[serde(flatten)]
    pub extended: Option<Spread>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    /// How many calls the figures stand for. The last few may come after the last sample.
    pub covered: u64,
    pub stdev_ns: Option<f64>,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
}

impl Durations {
    pub fn total_ns(&self) -> f64 {
        self.mean_ns.unwrap_or(0.0) * self.count as f64
    }
}

/// A call under way, to be given back to [`Operation::stop`].
#[must_use]
pub struct Started(Option<Instant>);

impl Operation {
    pub fn new(extended: bool) -> Self {
        let histogram = || Box::new(Histogram::new(2).expect("2 digits are a valid precision"));
        Self {
            count: 0,
            countdown: 0,
            covered: 0,
            mean: 0.0,
            squared_deviations: 0.0,
            min: u64::MAX,
            max: 0,
            histogram: extended.then(histogram),
            jitter: fastrand::Rng::with_seed(1),
        }
    }

    #[inline]
    pub fn start(&self) -> Started {
        Started((self.countdown == 0).then(Instant::now))
    }

    #[inline]
    pub fn stop(&mut self, started: Started) {
        self.count += 1;
        match started.0 {
            Some(start) => self.sample(start.elapsed().as_nanos() as u64),
            None => self.countdown = self.countdown.saturating_sub(1),
        }
    }

    fn sample(&mut self, nanos: u64) {
        let weight = self.count - self.covered;
        self.covered = self.count;
        // Welford's update, with a weight.
        let deviation = nanos as f64 - self.mean;
        self.mean += deviation * weight as f64 / self.covered as f64;
        self.squared_deviations += weight as f64 * deviation * (nanos as f64 - self.mean);
        (self.min, self.max) = (self.min.min(nanos), self.max.max(nanos));
        if let Some(histogram) = &mut self.histogram {
            histogram.record_n(nanos, weight).expect("the histogram grows as needed");
        }
        if self.count >= EXACT_CALLS {
            let stride = (NANOS_BETWEEN_SAMPLES / self.mean).min(LONGEST_STRIDE) as u32;
            // A varying stride cannot fall in step with a pattern in the calls.
            self.countdown = self.jitter.u32(0..=2 * stride);
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn read(&self) -> Durations {
        let any = self.covered > 0;
        let extended = self.histogram.as_ref().map(|histogram| {
            let quantile =
                |q| any.then(|| histogram.value_at_quantile(q).clamp(self.min, self.max));
            let variance = || self.squared_deviations / (self.covered - 1) as f64;
            Spread {
                covered: self.covered,
                stdev_ns: (self.covered > 1).then(|| variance().sqrt()),
                min_ns: any.then_some(self.min),
                max_ns: any.then_some(self.max),
                p50_ns: quantile(0.5),
                p99_ns: quantile(0.99),
            }
        });
        Durations { count: self.count, mean_ns: any.then_some(self.mean), extended }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_those_of_the_sample_and_reading_keeps_them() {
        let mut operation = Operation::new(true);
        for nanos in [2, 4, 4, 4, 5, 5, 7, 9] {
            operation.count += 1;
            operation.sample(nanos);
        }
        for _ in 0..2 {
            let Durations { count, mean_ns, extended } = operation.read();
            let spread = extended.unwrap();
            assert_eq!((count, mean_ns), (8, Some(5.0)));
            assert_eq!(
                [spread.min_ns, spread.p50_ns, spread.p99_ns, spread.max_ns],
                [2, 4, 9, 9].map(Some)
            );
            assert!((spread.stdev_ns.unwrap() - (32.0f64 / 7.0).sqrt()).abs() < 1e-9);
        }
    }

    #[test]
    fn an_empty_series_has_no_minimum() {
        let Durations { count, mean_ns, extended } = Operation::new(true).read();
        assert_eq!((count, mean_ns, extended.unwrap().min_ns), (0, None, None));
    }

    #[test]
    fn the_count_is_exact_while_the_clock_is_sampled() {
        let mut operation = Operation::new(false);
        let mut timed = 0;
        for _ in 0..10_000 {
            let started = operation.start();
            operation.count += 1;
            match started.0 {
                Some(_) => (timed += 1, operation.sample(10)).1,
                None => operation.countdown -= 1,
            }
        }
        assert_eq!(operation.read().count, 10_000);
        assert!((100..400).contains(&timed), "{timed} calls were timed");
    }
}
