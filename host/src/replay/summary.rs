//! Sums a replay up, one iteration at a time.

use foldhash::HashSet;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::ChartData;
use super::jobs::{JobSummary, JobTally, SizeSummary, Waits};
use crate::cluster::{CPU, Cluster, GPU, Job, SECOND, Time};
use crate::config::Mode;
use crate::engine::{DecisionKind, Engine, Entry, Readings, ReleaseReason};
use crate::input::Coverage;

/// The share in use of each resource, by name. One that no node has reads 0.
pub type Allocation = IndexMap<String, f64>;

/// What `run --json` prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub policy: String,
    pub mode: Mode,
    pub seed: u64,
    pub nodes: usize,
    pub requests: u64,
    pub placed: u64,
    pub unplaced: u64,
    pub evictions: u64,
    pub lost_work: LostWork,
    pub iterations: u64,
    /// From the first arrival to the last event.
    pub span_seconds: f64,
    /// In cores, bytes, devices, or a named resource's own unit.
    pub capacity: IndexMap<String, f64>,
    pub allocation: Allocation,
    pub peak_allocation: Allocation,
    /// Nodes with any work on them, taken as `allocation` is.
    pub nodes_in_use: f64,
    pub wait_seconds: Waits,
    pub by_size: Vec<SizeSummary>,
    #[serde(flatten)]
    pub readings: Readings,
    pub coverage: Coverage,
    pub displaced: Displaced,
    /// The one that was in charge at the end.
    pub queue_policy: Option<String>,
    pub jobs: JobSummary,
    /// For the report only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_data: Option<ChartData>,
}

/// The requests that really ran, and that ended unplaced in the replay.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Displaced {
    pub requests: u64,
    /// The first few.
    pub names: Vec<String>,
}

const NAMED_DISPLACED: usize = 10;

/// How long evicted work had run, alone and times what it held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LostWork {
    pub seconds: f64,
    pub core_seconds: f64,
    pub gpu_seconds: f64,
}

pub struct SummaryBuilder {
    mode: Mode,
    first_arrival: Time,
    last_time: Time,
    /// What is in use of each resource, then the nodes in use.
    levels: Vec<f64>,
    peaks: Vec<f64>,
    /// By resource: the most that all listed nodes have had together, since a node can change.
    capacity: Vec<i128>,
    /// Each level times how long it lasted.
    areas: Vec<f64>,
    jobs: JobTally,
    /// The ids of evicted requests that wait again, and so have been counted.
    evicted: HashSet<u64>,
    evictions: u64,
    lost_work: LostWork,
    displaced: Displaced,
}

impl SummaryBuilder {
    pub fn new(cluster: &Cluster, mode: Mode, first_arrival: Time) -> Self {
        let zeros = vec![0.0; cluster.total_capacity().len() + 1];
        Self {
            mode,
            first_arrival,
            last_time: first_arrival,
            levels: zeros.clone(),
            peaks: zeros.clone(),
            capacity: cluster.total_capacity().to_vec(),
            areas: zeros,
            jobs: JobTally::default(),
            evicted: HashSet::default(),
            evictions: 0,
            lost_work: LostWork::default(),
            displaced: Displaced::default(),
        }
    }

    pub fn add_iteration(&mut self, engine: &Engine, is_idle: bool) {
        let (now, cluster) =
            (if is_idle { self.last_time } else { engine.now() }, engine.cluster());
        let lasted = (now - self.last_time).max(0) as f64;
        self.last_time = self.last_time.max(now);
        let levels = cluster
            .total_used()
            .iter()
            .map(|used| to_float(*used))
            .chain([cluster.nodes_in_use() as f64]);
        for (index, level) in levels.enumerate() {
            self.areas[index] += std::mem::replace(&mut self.levels[index], level) * lasted;
            self.peaks[index] = self.peaks[index].max(level);
        }
        let mut last_victim = None;
        for entry in engine.journal() {
            match entry {
                Entry::Decided(decision) if !decision.is_shadow() => {
                    self.count(&decision.job, decision.kind, now)
                }
                Entry::Released(placement, ReleaseReason::Evicted) => {
                    let (seconds, demand) =
                        (seconds(now - placement.since()), &placement.job.shape.demand);
                    self.evicted.insert(placement.job.id);
                    self.evictions += 1;
                    self.lost_work.seconds += seconds;
                    self.lost_work.core_seconds += seconds * demand.of(CPU) as f64 / 1000.0;
                    self.lost_work.gpu_seconds += seconds * demand.of(GPU) as f64 / 1000.0;
                }
                Entry::Released(placement, ReleaseReason::Withdrawn) => {
                    _ = self.evicted.insert(placement.job.id)
                }
                Entry::Released(placement, ReleaseReason::Finished) => {
                    self.jobs.finish(placement, now)
                }
                Entry::Preempted(victim, by) => {
                    let pair = Some((victim.job.job_id(), by.id));
                    self.jobs.preemptions +=
                        u64::from(std::mem::replace(&mut last_victim, pair) != pair);
                }
                Entry::NodeChanged(_) => {
                    let capacities = self.capacity.iter_mut().zip(cluster.total_capacity());
                    capacities.for_each(|(most, present)| *most = (*most).max(*present));
                }
                _ => {}
            }
        }
    }

    fn count(&mut self, job: &Job, kind: DecisionKind, now: Time) {
        let is_first = self.evicted.is_empty() || !self.evicted.remove(&job.id);
        self.jobs.count(job, kind != DecisionKind::Unplaced, is_first, now);
        if kind == DecisionKind::Unplaced
            && job.history.as_ref().is_some_and(|history| history.ran_on.is_some())
        {
            let Displaced { requests, names } = &mut self.displaced;
            *requests += 1;
            names.extend((names.len() < NAMED_DISPLACED).then(|| job.name.to_string()));
        }
    }

    pub fn wait_percentiles(&self) -> Vec<f64> {
        self.jobs.wait_percentiles()
    }

    pub fn summary(self, engine: &Engine, policy: String, seed: u64) -> Summary {
        let (cluster, (jobs, all, by_size)) = (engine.cluster(), self.jobs.sum_up());
        let span = self.last_time - self.first_arrival;
        let typical = match self.mode {
            Mode::Timed if span > 0 => self.areas.iter().map(|area| area / span as f64).collect(),
            _ => self.levels,
        };
        let by_resource = |value: &dyn Fn(usize, f64) -> f64| -> Allocation {
            let resources = cluster.catalog.resources.iter().zip(&self.capacity).enumerate();
            resources
                .map(|(index, (name, capacity))| (name.to_owned(), value(index, *capacity as f64)))
                .collect()
        };
        let shares = |levels: &[f64]| {
            by_resource(&|index, capacity| {
                if capacity > 0.0 { levels[index] / capacity } else { 0.0 }
            })
        };

        Summary {
            policy,
            mode: self.mode,
            seed,
            nodes: cluster.len(),
            requests: all.requests,
            placed: all.requests - all.unplaced,
            unplaced: all.unplaced,
            evictions: self.evictions,
            lost_work: self.lost_work,
            displaced: self.displaced,
            iterations: engine.iteration(),
            span_seconds: seconds(span),
            capacity: by_resource(&|index, capacity| {
                if matches!(index, CPU | GPU) { capacity / 1000.0 } else { capacity }
            }),
            allocation: shares(&typical),
            peak_allocation: shares(&self.peaks),
            nodes_in_use: typical[typical.len() - 1],
            wait_seconds: all.wait_seconds,
            by_size,
            queue_policy: engine.queue_policy().map(str::to_owned),
            jobs,
            readings: engine.readings(),
            coverage: Coverage::default(),
            chart_data: None,
        }
    }
}

pub(super) fn seconds(time: Time) -> f64 {
    time as f64 / SECOND as f64
}

/// The general conversion is a slow library call, and sums nearly always fit 64 bits.
fn to_float(sum: i128) -> f64 {
    i64::try_from(sum).map_or_else(|_| sum as f64, |sum| sum as f64)
}
