//! Sums a replay up, one iteration at a time.

use std::collections::BTreeMap;

use foldhash::HashSet;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::ChartData;
use crate::cluster::{CPU, Cluster, GPU, Job, SECOND, Shape, Time, WHOLE_DEVICE};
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

/// From arrival to first placement, over the requests that were ever placed.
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
}

/// Requests of about one size. Counts are rounded up to a power of two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Size {
    Cores(u64),
    GpuShare,
    Gpus(u64),
}

impl Size {
    fn of(shape: &Shape) -> Self {
        match shape.demand.of(GPU) {
            // Powers of four, since CPU requests vary more.
            0 => Self::Cores(
                4u64.pow(
                    (shape.demand.of(CPU) as u64)
                        .div_ceil(1000)
                        .next_power_of_two()
                        .ilog2()
                        .div_ceil(2),
                ),
            ),
            1..WHOLE_DEVICE => Self::GpuShare,
            _ => Self::Gpus((shape.device_count() as u64).next_power_of_two()),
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
    ever_placed: u64,
    /// Only those above zero.
    waits: Vec<Time>,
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
    sizes: BTreeMap<Size, Outcomes>,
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
            sizes: BTreeMap::new(),
            evicted: HashSet::default(),
            evictions: 0,
            lost_work: LostWork::default(),
            displaced: Displaced::default(),
        }
    }

    pub fn add_iteration(&mut self, engine: &Engine) {
        let (now, cluster) = (engine.now(), engine.cluster());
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
                Entry::NodeChanged(_) => {
                    let capacities = self.capacity.iter_mut().zip(cluster.total_capacity());
                    capacities.for_each(|(most, present)| *most = (*most).max(*present));
                }
                _ => {}
            }
        }
    }

    fn count(&mut self, job: &Job, kind: DecisionKind, now: Time) {
        let outcomes = self.sizes.entry(Size::of(&job.shape)).or_default();
        let is_first = self.evicted.is_empty() || !self.evicted.remove(&job.id);
        outcomes.requests += u64::from(is_first);
        if kind == DecisionKind::Unplaced {
            outcomes.unplaced += 1;
            if job.history.as_ref().is_some_and(|history| history.ran_on.is_some()) {
                let Displaced { requests, names } = &mut self.displaced;
                *requests += 1;
                names.extend((names.len() < NAMED_DISPLACED).then(|| job.name.to_string()));
            }
        } else if is_first {
            outcomes.ever_placed += 1;
            outcomes.waits.extend((now > job.arrival).then_some(now - job.arrival));
        }
    }

    fn all_sizes(&self) -> Outcomes {
        let total = |count: fn(&Outcomes) -> u64| self.sizes.values().map(count).sum();
        let waits = self.sizes.values().flat_map(|size| &size.waits).copied().collect();
        Outcomes {
            requests: total(|size| size.requests),
            unplaced: total(|size| size.unplaced),
            ever_placed: total(|size| size.ever_placed),
            waits,
        }
    }

    pub fn wait_percentiles(&self) -> Vec<f64> {
        let mut all = self.all_sizes();
        all.waits.sort_unstable();
        (0..=100).map(|percent| all.wait_at(percent)).collect()
    }

    pub fn summary(mut self, engine: &Engine, policy: String, seed: u64) -> Summary {
        let (cluster, mut all) = (engine.cluster(), self.all_sizes());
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

        let by_size = self.sizes.iter_mut().map(|(size, outcomes)| SizeSummary {
            size: size.name(),
            requests: outcomes.requests,
            unplaced: outcomes.unplaced,
            wait_seconds: outcomes.waits(),
        });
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
            wait_seconds: all.waits(),
            by_size: by_size.collect(),
            readings: engine.readings(),
            coverage: Coverage::default(),
            chart_data: None,
        }
    }
}

impl Outcomes {
    /// The waits must be sorted.
    fn wait_at(&self, percent: u64) -> f64 {
        let zeros = self.ever_placed - self.waits.len() as u64;
        (percent * self.ever_placed)
            .div_ceil(100)
            .checked_sub(zeros + 1)
            .map_or(0.0, |index| seconds(self.waits[index as usize]))
    }

    fn waits(&mut self) -> Waits {
        self.waits.sort_unstable();
        let mean = self.waits.iter().fold(0.0, |total, wait| total + seconds(*wait))
            / self.ever_placed.max(1) as f64;
        Waits {
            waited: self.waits.len() as u64,
            mean,
            p50: self.wait_at(50),
            p99: self.wait_at(99),
            max: self.wait_at(100),
        }
    }
}

fn seconds(time: Time) -> f64 {
    time as f64 / SECOND as f64
}

/// The general conversion is a slow library call, and sums nearly always fit 64 bits.
fn to_float(sum: i128) -> f64 {
    i64::try_from(sum).map_or_else(|_| sum as f64, |sum| sum as f64)
}
