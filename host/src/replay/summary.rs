//! Sums a replay up, one iteration at a time.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::ChartData;
use super::cost::{Cost, CostTally};
use super::groups::{By, GroupSummary, GroupTally};
use super::jobs::{JobSummary, JobTally, SizeSummary, Waits, WaitsSoFar};
use super::tasks::PreparedReplay;
use super::window::{Level, Window};
use crate::cluster::{CPU, Cluster, GPU, Job, SECOND, Shape, Time};
use crate::config::Mode;
use crate::constraints::why_nowhere;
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
    /// The resources that some request asks for.
    pub requested: Vec<String>,
    /// How many requests ended unplaced, by cause.
    pub unplaced_causes: IndexMap<String, u64>,
    /// Where prices are known.
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// With `--by`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_group: Vec<GroupSummary>,
    pub plugins: Vec<PluginUsed>,
    /// For the report only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_data: Option<ChartData>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PluginUsed {
    pub instance: String,
    pub plugin: String,
    pub version: String,
    pub sha256: String,
}

/// The requests that really ran, and that ended unplaced in the replay.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Displaced {
    pub requests: u64,
    /// The first few.
    pub names: Vec<String>,
}

const NAMED_DISPLACED: usize = 10;
/// Finding why no node takes a shape is a pass over the nodes, so only so many get one.
const EXPLAINED_SHAPES: usize = 200;
const NO_ROOM: &str = "found no room, or were refused or held";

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
    window: Window,
    /// By resource: the share in use of what is present, and its peak.
    shares: Vec<(Level, f64)>,
    /// By resource: what is present, and the most that has been.
    capacity: Vec<(Level, f64)>,
    nodes_in_use: Level,
    nodes: usize,
    requested: Vec<bool>,
    jobs: JobTally,
    groups: Option<GroupTally>,
    cost: Option<CostTally>,
    /// The ids of evicted requests that wait again, and so have been counted.
    evicted: HashSet<u64>,
    evictions: u64,
    lost_work: LostWork,
    displaced: Displaced,
    unplaced_causes: IndexMap<String, u64>,
    explained: HashMap<Rc<Shape>, Option<String>>,
}

impl SummaryBuilder {
    pub(super) fn new(replay: &PreparedReplay, by: Option<By>) -> Self {
        let (resources, window) = (replay.engine.cluster().catalog.resources.len(), replay.window);
        let mut requested = vec![false; resources];
        for request in &replay.requests {
            requested
                .iter_mut()
                .zip(request.shape.demand.iter())
                .for_each(|(is, demand)| *is |= *demand > 0);
        }
        Self {
            mode: replay.mode,
            first_arrival: replay.first_arrival,
            last_time: replay.first_arrival,
            window,
            shares: vec![Default::default(); resources],
            capacity: vec![Default::default(); resources],
            nodes_in_use: Level::default(),
            nodes: replay.listings.iter().filter(|listing| !listing.is_removed).count(),
            requested,
            jobs: JobTally::default(),
            groups: by.map(|by| GroupTally::new(by, window)),
            cost: CostTally::of(&replay.listings),
            evicted: HashSet::default(),
            evictions: 0,
            lost_work: LostWork::default(),
            displaced: Displaced::default(),
            unplaced_causes: IndexMap::new(),
            explained: HashMap::default(),
        }
    }

    pub fn add_iteration(&mut self, engine: &Engine, is_idle: bool) {
        let (now, cluster) =
            (if is_idle { self.last_time } else { engine.now() }, engine.cluster());
        self.last_time = self.last_time.max(now);
        let amounts = cluster.total_used().iter().zip(cluster.present_capacity());
        for (((share, peak), (capacity, most)), (used, present)) in
            self.shares.iter_mut().zip(&mut self.capacity).zip(amounts)
        {
            if capacity.present != *present {
                capacity.set(*present, now, self.window);
                *most = most.max(*present);
            }
            share.set(
                if *present > 0.0 { to_float(*used) / present } else { 0.0 },
                now,
                self.window,
            );
            *peak = peak.max(share.present);
        }
        self.nodes_in_use.set(cluster.nodes_in_use() as f64, now, self.window);
        let mut last_victim = None;
        for entry in engine.journal() {
            if self.cost.is_some() || self.groups.is_some() {
                self.follow_holdings(cluster, entry, now);
            }
            match entry {
                Entry::Decided(decision) if !decision.is_shadow() => {
                    self.count(cluster, &decision.job, decision.kind, now)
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
                _ => {}
            }
        }
    }

    /// Follows what nodes and groups hold, in the order of the journal.
    fn follow_holdings(&mut self, cluster: &Cluster, entry: &Entry, now: Time) {
        let node = match (entry, &mut self.groups) {
            (Entry::Decided(decision), groups) if !decision.is_shadow() => {
                let is_first = !self.evicted.contains(&decision.job.id);
                groups.iter_mut().for_each(|groups| {
                    groups.count(&decision.job, decision.node.is_some(), is_first, now)
                });
                decision.node
            }
            (Entry::Released(placement, _), groups) => {
                groups.iter_mut().for_each(|groups| _ = groups.release(&placement.job, now));
                Some(placement.node)
            }
            (Entry::Resized(placement), Some(groups)) => return groups.resize(&placement.job, now),
            _ => None,
        };
        self.cost.iter_mut().zip(node).for_each(|(cost, node)| cost.follow(cluster, node, now));
    }

    fn why_unplaced(&mut self, cluster: &Cluster, job: &Job) -> String {
        if self.explained.len() < EXPLAINED_SHAPES && !self.explained.contains_key(&job.shape) {
            self.explained.insert(Rc::clone(&job.shape), why_nowhere(cluster, &job.shape));
        }
        let mut totals = job.job_demand().iter().zip(cluster.present_capacity());
        match self.explained.get(&job.shape) {
            _ if job.pinned_to.is_some() => "are pinned to a node that is out of service".into(),
            Some(Some(cause)) if cause.starts_with("never offered") => format!("are {cause}"),
            Some(Some(cause)) => format!("would fit on no node even if that were empty ({cause})"),
            _ if totals.any(|(demand, present)| *demand as f64 > *present) => {
                "are of a gang that is larger than the cluster".into()
            }
            _ => NO_ROOM.into(),
        }
    }

    fn count(&mut self, cluster: &Cluster, job: &Job, kind: DecisionKind, now: Time) {
        let is_first = self.evicted.is_empty() || !self.evicted.remove(&job.id);
        self.jobs.count(job, kind != DecisionKind::Unplaced, is_first, now);
        if kind == DecisionKind::Unplaced && job.start_elsewhere().is_none() {
            let cause = self.why_unplaced(cluster, job);
            *self.unplaced_causes.entry(cause).or_default() += 1;
        }
        if kind == DecisionKind::Unplaced && job.ran_on().is_some() {
            let Displaced { requests, names } = &mut self.displaced;
            *requests += 1;
            names.extend((names.len() < NAMED_DISPLACED).then(|| job.name.to_string()));
        }
    }

    pub(super) fn waits_so_far(&self) -> &WaitsSoFar {
        &self.jobs.waits_so_far
    }

    pub fn wait_percentiles(&self) -> Vec<f64> {
        self.jobs.wait_percentiles()
    }

    pub fn summary(self, engine: &Engine, policy: String, seed: u64) -> Summary {
        let (cluster, (jobs, all, by_size)) = (engine.cluster(), self.jobs.sum_up());
        let span = self.last_time - self.first_arrival;
        let (window, names) = (self.window, || cluster.catalog.resources.iter().map(str::to_owned));
        let in_units = |(resource, (_, most)): (usize, &(Level, f64))| {
            if matches!(resource, CPU | GPU) { most / 1000.0 } else { *most }
        };
        let mean_capacity =
            Vec::from_iter(self.capacity.iter().map(|(level, _)| level.mean(window)));
        let end = (self.mode == Mode::Timed && span > 0).then_some(self.last_time);
        Summary {
            policy,
            mode: self.mode,
            seed,
            nodes: self.nodes,
            requests: all.requests,
            placed: all.requests - all.unplaced,
            unplaced: all.unplaced,
            evictions: self.evictions,
            lost_work: self.lost_work,
            displaced: self.displaced,
            iterations: engine.iteration(),
            span_seconds: seconds(span),
            capacity: names().zip(self.capacity.iter().enumerate().map(in_units)).collect(),
            allocation: names()
                .zip(self.shares.iter().map(|(level, _)| level.mean(window)))
                .collect(),
            peak_allocation: names().zip(self.shares.iter().map(|(_, peak)| *peak)).collect(),
            nodes_in_use: self.nodes_in_use.mean(window),
            requested: names()
                .zip(self.requested)
                .filter(|(_, is)| *is)
                .map(|(name, _)| name)
                .collect(),
            unplaced_causes: self.unplaced_causes,
            cost: self.cost.map(|cost| cost.sum_up(end)),
            by_group: self
                .groups
                .map_or_default(|groups| groups.sum_up(&cluster.catalog, &mean_capacity)),
            plugins: Vec::new(),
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
