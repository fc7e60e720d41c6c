//! How much of the GPU in use is long-lived, so that what it strands stays stranded.
//!
//! Work is long-lived once it has outlasted nearly all the work that has finished. Times are only
//! compared with each other, so the answer is the same whether jobs take seconds or months.

use berth_plugin_api::prelude::*;

/// Work is long-lived past the mean duration of finished work plus this many standard deviations.
/// The value is just over the square root of 5, so that no work counts as long-lived while a new
/// cluster fills with jobs that are equally likely to end at any age.
const DEVIATIONS: f64 = 2.3;
/// Finished work counts in full once its GPU time is this share of that of the running work.
const ENOUGH_FINISHED: f64 = 0.25;
/// Ages are kept to one part in so many, which bounds the memory.
const AGE_PRECISION: i64 = 8;

/// GPU is in thousandths, and time in microseconds.
#[derive(Default)]
pub struct Lifetimes {
    /// The GPU in use, by when it was placed. An entry covers the time up to the next one.
    cohorts: Vec<(i64, i64)>,
    used: i64,
    /// The sum of GPU × start time. It is an integer, so that a release undoes a placement exactly.
    starts: i128,
    /// The GPU time of finished work, and the same multiplied by its duration and by the square.
    /// Weighing by GPU time keeps a flood of tiny jobs from hiding the ones that fill the cluster.
    finished: [f64; 3],
}

impl Lifetimes {
    pub fn used(&self) -> i64 {
        self.used
    }

    pub fn add(&mut self, gpu: i64, since: Time) {
        if gpu == 0 {
            return;
        }
        self.count(gpu, since);
        let after = self.first_cohort_after(since);
        match self.cohorts[..after].last_mut() {
            Some((start, cohort)) if *start == since.micros() => *cohort += gpu,
            _ => self.cohorts.insert(after, (since.micros(), gpu)),
        }
    }

    /// Removes work that has left for any reason. Only `record_finish` learns a duration from it.
    pub fn remove(&mut self, gpu: i64, since: Time) {
        if gpu == 0 {
            return;
        }
        self.count(-gpu, since);
        if let Some(index) = self.first_cohort_after(since).checked_sub(1) {
            self.cohorts[index].1 -= gpu;
            // Withdrawn bookings trigger no merge of cohorts, so drop an empty one here to bound
            // the list.
            if self.cohorts[index] == (since.micros(), 0) {
                self.cohorts.remove(index);
            }
        }
    }

    /// Learns from work that ran to its end.
    pub fn record_finish(&mut self, gpu: i64, since: Time, now: Time) {
        let duration = now.micros().saturating_sub(since.micros()) as f64;
        let gpu_time = gpu as f64 * duration;
        if gpu_time > 0.0 {
            // Older finishes fade, so that about as much GPU time is remembered as is running.
            let running = self.running_gpu_time(now);
            let kept = running / (running + gpu_time);
            let added = [gpu_time, gpu_time * duration, gpu_time * duration * duration];
            self.finished = std::array::from_fn(|power| kept * self.finished[power] + added[power]);
        }
    }

    /// The long-lived share of the GPU in use, or `None` if none is in use. Until some work
    /// finishes, all work counts as long-lived.
    pub fn long_lived_share(&mut self, now: Time) -> Option<f64> {
        self.merge_cohorts(now.micros());
        let latest_start = now.micros().saturating_sub(self.long_lived_age(now) as i64);
        let long_lived = self.cohorts.iter().take_while(|(start, _)| *start <= latest_start);
        let long_lived: i64 = long_lived.map(|(_, gpu)| gpu).sum();
        (self.used > 0).then(|| long_lived as f64 / self.used as f64)
    }

    fn long_lived_age(&self, now: Time) -> f64 {
        let [gpu_time, durations, squares] = self.finished;
        if gpu_time == 0.0 {
            return 0.0;
        }
        let mean = durations / gpu_time;
        let deviation = (squares / gpu_time - mean * mean).max(0.0).sqrt();
        // Discount the estimate while little work has finished, compared with what is still
        // running.
        let trust = (gpu_time / (ENOUGH_FINISHED * self.running_gpu_time(now))).min(1.0);
        // A cohort counts from its start, so its work can look older by that much.
        trust * (mean + DEVIATIONS * deviation) * (1.0 + 1.0 / AGE_PRECISION as f64)
    }

    fn running_gpu_time(&self, now: Time) -> f64 {
        (i128::from(self.used) * i128::from(now.micros()) - self.starts).max(0) as f64
    }

    fn count(&mut self, gpu: i64, since: Time) {
        self.used += gpu;
        self.starts += i128::from(gpu) * i128::from(since.micros());
    }

    fn first_cohort_after(&self, since: Time) -> usize {
        self.cohorts.partition_point(|(start, _)| *start <= since.micros())
    }

    /// Rounds each start down to a power of two that is small beside its age. Such intervals nest,
    /// so the result does not depend on when this was last done.
    fn merge_cohorts(&mut self, now: i64) {
        for (start, _) in &mut self.cohorts {
            let bits = (now.saturating_sub(*start) / AGE_PRECISION).max(1).ilog2();
            let is_too_coarse = (now >> bits) - (*start >> bits) <= AGE_PRECISION;
            *start &= -1 << bits.saturating_sub(u32::from(is_too_coarse));
        }
        self.cohorts.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            earlier.1 += if is_same { later.1 } else { 0 };
            is_same
        });
        self.cohorts.retain(|(_, gpu)| *gpu != 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts a job at each tick, and gives the share at each. A job without a duration never ends.
    fn shares(tick: i64, ticks: i64, duration: impl Fn(i64) -> Option<i64>) -> Vec<f64> {
        let at = |ticks: i64| Time::from_micros(ticks * tick);
        let (mut lifetimes, mut ends) = (Lifetimes::default(), std::collections::BTreeSet::new());
        let step = |now| {
            while let Some(&(_, since)) = ends.first().filter(|(end, _)| *end <= now) {
                ends.pop_first();
                lifetimes.remove(1000, at(since));
                lifetimes.record_finish(1000, at(since), at(now));
            }
            lifetimes.add(1000, at(now));
            ends.extend(duration(now).map(|duration| (now + duration, now)));
            let share = lifetimes.long_lived_share(at(now)).unwrap();
            assert!(lifetimes.cohorts.len() < 200 && lifetimes.cohorts.is_sorted());
            assert!(lifetimes.cohorts.iter().all(|(_, gpu)| *gpu > 0));
            share
        };
        (0..ticks).map(step).collect()
    }

    #[test]
    fn short_jobs_do_not_hide_work_that_stays_at_any_time_scale() {
        for tick in [1_000, 1_000_000, 86_400_000_000] {
            let shares = shares(tick, 2000, |job| (job % 10 != 0).then_some(1 + job % 7));
            assert!(shares[1000..].iter().all(|share| *share > 0.9), "{tick}");
        }
    }

    #[test]
    fn nothing_is_long_lived_where_all_work_leaves() {
        // Every other job is tiny, and the rest take up to 1,000 ticks.
        let duration = |job| Some(if job % 2 == 0 { 1 } else { 1 + job * 617 % 1000 });
        assert!(shares(1_000_000, 3000, duration)[1000..].iter().all(|share| *share < 0.05));
    }

    #[test]
    fn the_share_follows_a_workload_that_changes_and_memory_stays_flat() {
        // A year of a job every quarter of an hour. Those of the last month stay.
        let shares = shares(900_000_000, 35_000, |job| (job < 32_000).then_some(100));
        assert!(shares[31_999] == 0.0 && shares[34_999] > 0.9);
    }

    #[test]
    fn withdrawn_bookings_do_not_pile_up() {
        let mut lifetimes = Lifetimes::default();
        for time in (0..1000).map(Time::from_micros) {
            lifetimes.add(500, time);
            lifetimes.remove(500, time);
        }
        assert!(lifetimes.cohorts.is_empty());
    }
}
