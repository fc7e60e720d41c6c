//! What became of each job: its wait, and its slowdown.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::summary::seconds;
use crate::cluster::{Amounts, CPU, GPU, Job, Placement, SECOND, Time, WHOLE_DEVICE};

/// A shorter job's slowdown counts as that of one so long, or it would outweigh all others.
const SHORTEST_RUN: Time = 10 * SECOND;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobSummary {
    pub count: u64,
    pub never_started: u64,
    /// The mean of max(1, time from arrival to end / max(run time, 10 s)), over the jobs that finished.
    pub bounded_slowdown: Option<f64>,
    /// The mean wait of the widest hundredth of the jobs that started, and of those as wide as they.
    pub widest_wait_seconds: f64,
    /// How often a job was evicted for another.
    pub preemptions: u64,
}

/// From arrival to first start, over the jobs that ever started and are not pinned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waits {
    /// How many waited at all.
    pub waited: u64,
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SizeSummary {
    pub size: String,
    pub requests: u64,
    pub unplaced: u64,
    pub wait_seconds: Waits,
    pub jobs: u64,
}

/// Jobs of about one size. Counts are rounded up to a power of two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Size {
    Cores(u64),
    GpuShare,
    Gpus(u64),
}

impl Size {
    fn of(demand: &Amounts) -> Self {
        match demand.of(GPU) {
            // Powers of four, since CPU requests vary more.
            0 => Self::Cores(4u64.pow(
                (demand.of(CPU) as u64).div_ceil(1000).next_power_of_two().ilog2().div_ceil(2),
            )),
            1..WHOLE_DEVICE => Self::GpuShare,
            _ => Self::Gpus(
                (demand.of(GPU) as u64).div_ceil(WHOLE_DEVICE as u64).next_power_of_two(),
            ),
        }
    }

    fn name(self) -> String {
        match self {
            Self::Cores(1) => "no GPU, up to 1 core".into(),
            Self::Cores(cores) => format!("no GPU, {} to {cores} cores", cores / 4 + 1),
            Self::GpuShare => "part of a GPU".into(),
            Self::Gpus(1) => "1 GPU".into(),
            Self::Gpus(2) => "2 GPUs".into(),
            Self::Gpus(gpus) => format!("{} to {gpus} GPUs", gpus / 2 + 1),
        }
    }
}

#[derive(Default)]
struct Outcomes {
    requests: u64,
    unplaced: u64,
    jobs: u64,
    started: u64,
    /// Those of them that are not pinned, and so have a wait.
    timed: u64,
    /// Only those above zero.
    waits: Vec<Time>,
}

/// How many members of a gang have got how far.
#[derive(Default)]
struct GangProgress {
    counted: usize,
    started: usize,
    finished: usize,
}

#[derive(Default)]
pub struct JobTally {
    sizes: BTreeMap<Size, Outcomes>,
    /// By id, until the gang has finished.
    gangs: HashMap<u64, GangProgress>,
    /// By GPU and CPU: how many jobs have started, and the sum of their waits.
    widths: HashMap<(i64, i64), (u64, f64)>,
    finished: u64,
    slowdowns: f64,
    pub preemptions: u64,
    pub waits_so_far: WaitsSoFar,
}

/// Those of the jobs that have started, in seconds.
#[derive(Clone, Default)]
pub struct WaitsSoFar {
    pub sum: f64,
    pub longest: f64,
    /// A request of the job that waited longest.
    pub longest_of: Option<u64>,
}

impl JobTally {
    /// A request was placed, or was declared unplaced. It `is_first` unless it has been evicted.
    pub fn count(&mut self, job: &Job, is_placed: bool, is_first: bool, now: Time) {
        let elsewhere = job.start_elsewhere();
        let (is_placed, now) = elsewhere.map_or((is_placed, now), |start| (true, start));
        let demand = job.job_demand();
        let outcomes = self.sizes.entry(Size::of(demand)).or_default();
        outcomes.unplaced += u64::from(!is_placed);
        if !is_first {
            return;
        }
        let mut alone = GangProgress::default();
        let progress =
            job.gang.as_ref().map_or(&mut alone, |gang| self.gangs.entry(gang.id()).or_default());
        progress.counted += 1;
        progress.started += usize::from(is_placed);
        outcomes.requests += 1;
        outcomes.jobs += u64::from(progress.counted == 1);
        // As recorded, the members of a gang can start one by one.
        outcomes.started += u64::from(progress.started == job.job_size());
        if progress.started == job.job_size() && !job.is_given() {
            outcomes.timed += 1;
            outcomes.waits.extend((now > job.arrival).then_some(now - job.arrival));
            let (jobs, waits) = self.widths.entry((demand.of(GPU), demand.of(CPU))).or_default();
            let (wait, so_far) = (seconds(now - job.arrival), &mut self.waits_so_far);
            (*jobs, *waits, so_far.sum) = (*jobs + 1, *waits + wait, so_far.sum + wait);
            if wait > so_far.longest {
                (so_far.longest, so_far.longest_of) = (wait, Some(job.id));
            }
            if let Some((start, duration)) = elsewhere.zip(job.duration) {
                self.add_slowdown(job.arrival, start, start.saturating_add(duration));
            }
        }
    }

    pub fn finish(&mut self, placement: &Placement, now: Time) {
        if let Some(gang) = &placement.job.gang {
            let progress = self.gangs.entry(gang.id()).or_default();
            progress.finished += 1;
            if progress.finished < gang.size() {
                return;
            }
            self.gangs.remove(&gang.id());
        }
        if !placement.job.is_given() {
            self.add_slowdown(placement.job.arrival, placement.since(), now);
        }
    }

    fn add_slowdown(&mut self, arrival: Time, start: Time, end: Time) {
        self.finished += 1;
        self.slowdowns +=
            ((end - arrival) as f64 / (end - start).max(SHORTEST_RUN) as f64).max(1.0);
    }

    fn all_sizes(&self) -> Outcomes {
        let total = |count: fn(&Outcomes) -> u64| self.sizes.values().map(count).sum();
        Outcomes {
            requests: total(|size| size.requests),
            unplaced: total(|size| size.unplaced),
            jobs: total(|size| size.jobs),
            started: total(|size| size.started),
            timed: total(|size| size.timed),
            waits: self.sizes.values().flat_map(|size| &size.waits).copied().collect(),
        }
    }

    pub fn wait_percentiles(&self) -> Vec<f64> {
        let mut all = self.all_sizes();
        all.waits.sort_unstable();
        (0..=100).map(|percent| all.wait_at(percent)).collect()
    }

    /// With the figures of all sizes together, and those of each.
    pub fn sum_up(mut self) -> (JobSummary, SizeSummary, Vec<SizeSummary>) {
        let (mut all, mut widths) = (self.all_sizes(), Vec::from_iter(self.widths));
        widths.sort_unstable_by_key(|(width, _)| *width);
        let (mut widest, mut waits) = (0, 0.0);
        while let Some((_, (jobs, more))) = widths.pop_if(|_| 100 * widest < all.timed) {
            (widest, waits) = (widest + jobs, waits + more);
        }
        let summary = JobSummary {
            count: all.jobs,
            never_started: all.jobs - all.started,
            bounded_slowdown: (self.finished > 0).then(|| self.slowdowns / self.finished as f64),
            widest_wait_seconds: waits / widest.max(1) as f64,
            preemptions: self.preemptions,
        };
        let by_size = self.sizes.iter_mut().map(|(size, outcomes)| outcomes.summary(size.name()));
        (summary, all.summary(String::new()), by_size.collect())
    }
}

impl Outcomes {
    fn summary(&mut self, size: String) -> SizeSummary {
        SizeSummary {
            size,
            requests: self.requests,
            unplaced: self.unplaced,
            wait_seconds: self.waits(),
            jobs: self.jobs,
        }
    }

    /// The waits must be sorted.
    fn wait_at(&self, percent: u64) -> f64 {
        let zeros = self.timed - self.waits.len() as u64;
        (percent * self.timed)
            .div_ceil(100)
            .checked_sub(zeros + 1)
            .map_or(0.0, |index| seconds(self.waits[index as usize]))
    }

    fn waits(&mut self) -> Waits {
        self.waits.sort_unstable();
        let mean = self.waits.iter().fold(0.0, |total, wait| total + seconds(*wait))
            / self.timed.max(1) as f64;
        Waits {
            waited: self.waits.len() as u64,
            mean,
            p50: self.wait_at(50),
            p99: self.wait_at(99),
            max: self.wait_at(100),
        }
    }
}
