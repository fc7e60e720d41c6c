//! The data for the report's charts of one replay. Its size is bounded, however long the replay.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::stranded::{DemandProfile, Stranded};
use crate::cluster::pool::{pool_name, zone};
use crate::cluster::{
    Amounts, CPU, Cluster, GPU, MEMORY, NodeId, NodeState, Request, SECOND, Time,
};
use crate::config::Mode;
use crate::engine::{DecisionKind, Engine, Entry, ReleaseReason};

/// A series has between this many points and twice as many, unless the replay is shorter.
const POINTS: usize = 128;
const MOST_CELLS: usize = 1250;
/// The nodes of any smaller groups make one more.
const MOST_GROUPS: usize = 24;
const LONGEST_NAME: usize = 63;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChartData {
    /// The resource that the load, the stranding and the heat map are about: GPU, or else CPU.
    pub main_resource: String,
    pub series: Vec<Point>,
    /// The wait at each whole percentile, in seconds.
    pub wait_percentiles: Vec<f64>,
    /// The time of the snapshot in `stranded` and `heat`: the end in fill mode, and the busiest
    /// moment in timed mode.
    pub moment_seconds: f64,
    pub stranded: Stranded,
    pub heat: Vec<HeatGroup>,
    pub nodes_per_cell: usize,
}

/// The means over one time bucket of the replay.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Point {
    /// The end of the bucket in seconds since the first arrival. In fill mode, it is the demand
    /// that has arrived, as a share of capacity.
    pub x: f64,
    /// The shares in use of CPU, memory and GPU.
    pub allocation: [f64; 3],
    /// The number of requests that are waiting, or in fill mode unplaced.
    pub waiting: f64,
}

/// The nodes of one pool in one zone, in name order and several to a cell if there are many.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeatGroup {
    pub name: String,
    pub nodes: usize,
    /// The name of each cell's first node, and its share in use unless it has none of the main resource in service.
    pub cells: Vec<(String, Option<f64>)>,
}

/// CPU, memory, GPU, requests without a node, and arrived load.
type Levels = [f64; 5];

pub struct ChartRecorder {
    mode: Mode,
    demand: DemandProfile,
    first_arrival: Time,
    /// In fill mode: the demand of each request in turn, as a share of capacity.
    loads: Vec<f64>,
    /// The integral of each level over time, for each bucket of `bucket_width` microseconds.
    areas: Vec<Levels>,
    bucket_width: Time,
    elapsed: Time,
    levels: Levels,
    /// Placements, less evictions.
    started: u64,
    busiest: f64,
    /// What each request that has been given up on asks for of the main resource.
    unplaced: Vec<i64>,
    /// The nodes of each group of the heat map.
    groups: Vec<(String, Vec<NodeId>)>,
    chart_data: ChartData,
}

/// The nodes that have the resource, by pool and zone.
fn heat_groups(cluster: &Cluster, resource: usize) -> Vec<(String, Vec<NodeId>)> {
    let mut groups: BTreeMap<String, Vec<NodeId>> = BTreeMap::new();
    for &node in cluster.ids().iter().filter(|node| cluster.capacity(**node, resource) > 0) {
        let [cpu, memory, gpu] =
            [CPU, MEMORY, GPU].map(|resource| cluster.capacity(node, resource));
        let (labels, kind) = (cluster.labels(node), (cluster.partition(node), cluster.model(node)));
        let pool = pool_name(&cluster.catalog, labels, kind, &Amounts::new(cpu, memory, gpu));
        let name = zone(labels).map_or(pool.clone(), |zone| format!("{pool}, {zone}"));
        groups.entry(name.chars().take(2 * LONGEST_NAME).collect()).or_default().push(node);
    }
    let mut groups = Vec::from_iter(groups);
    if groups.len() > MOST_GROUPS {
        groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
        let others = groups.drain(MOST_GROUPS - 1..).flat_map(|(_, nodes)| nodes).collect();
        groups.sort();
        groups.push(("others".into(), others));
    }
    groups.iter_mut().for_each(|(_, nodes)| nodes.sort_by_key(|node| cluster.name_order(*node)));
    groups
}

impl ChartRecorder {
    pub fn new(cluster: &Cluster, requests: &[Request], mode: Mode, first_arrival: Time) -> Self {
        let demand = DemandProfile::of(cluster, requests, mode);
        let capacity = cluster.present_capacity()[demand.resource].max(1.0);
        let loads = requests
            .iter()
            .filter(|_| mode == Mode::Fill)
            .map(|request| request.shape.demand.of(demand.resource) as f64 / capacity);
        let chart_data = ChartData {
            main_resource: cluster.catalog.resources.get(demand.resource as u32).into(),
            ..ChartData::default()
        };
        let bucket_width = if mode == Mode::Fill { SECOND } else { 1 };
        Self {
            mode,
            loads: loads.collect(),
            first_arrival,
            areas: Vec::new(),
            bucket_width,
            elapsed: 0,
            levels: [0.0; 5],
            started: 0,
            busiest: -1.0,
            unplaced: Vec::new(),
            groups: heat_groups(cluster, demand.resource),
            chart_data,
            demand,
        }
    }

    pub fn add_iteration(&mut self, engine: &Engine, arrived: u64) {
        let cluster = engine.cluster();
        self.advance_to(engine.now() - self.first_arrival);
        for entry in engine.journal() {
            match entry {
                Entry::Decided(decision)
                    if decision.kind == DecisionKind::Placed && !decision.is_shadow() =>
                {
                    self.started += 1
                }
                Entry::Decided(decision) if !decision.is_shadow() => {
                    self.unplaced.push(decision.job.shape.demand.of(self.demand.resource))
                }
                Entry::Released(_, ReleaseReason::Evicted | ReleaseReason::Withdrawn) => {
                    self.started -= 1
                }
                _ => {}
            }
        }
        let share = |resource: usize| {
            cluster.total_used()[resource] as f64 / cluster.present_capacity()[resource].max(1.0)
        };
        let load =
            self.levels[4] + self.loads.get((arrived as usize).wrapping_sub(1)).unwrap_or(&0.0);
        self.levels =
            [share(CPU), share(MEMORY), share(GPU), (arrived - self.started) as f64, load];

        // A snapshot costs a pass over the nodes, so it is taken only for a clearly higher peak.
        // What is stranded matters while work waits, so such a moment beats any other.
        let used = self.levels[self.demand.resource] + f64::from(self.levels[3] > 0.0);
        if self.mode == Mode::Timed && used > self.busiest + 0.01 * self.busiest.clamp(0.01, 1.0) {
            self.busiest = used;
            self.take_snapshot(cluster);
        }
    }

    fn advance_to(&mut self, elapsed: Time) {
        while elapsed / self.bucket_width >= 2 * POINTS as Time {
            self.areas = self
                .areas
                .chunks(2)
                .map(|pair| {
                    std::array::from_fn(|level| pair.iter().map(|areas| areas[level]).sum())
                })
                .collect();
            self.bucket_width *= 2;
        }
        while self.elapsed < elapsed {
            let index = (self.elapsed / self.bucket_width) as usize;
            let until = elapsed.min((index as Time + 1).saturating_mul(self.bucket_width));
            self.areas.resize(self.areas.len().max(index + 1), [0.0; 5]);
            let lasted = (until - std::mem::replace(&mut self.elapsed, until)) as f64;
            self.areas[index]
                .iter_mut()
                .zip(self.levels)
                .for_each(|(area, level)| *area += level * lasted);
        }
    }

    fn take_snapshot(&mut self, cluster: &Cluster) {
        let resource = self.demand.resource;
        let nodes_per_cell = self
            .groups
            .iter()
            .map(|(_, nodes)| nodes.len())
            .sum::<usize>()
            .div_ceil(MOST_CELLS)
            .max(1);
        let cell = |nodes: &[NodeId]| {
            let open = nodes.iter().filter(|node| {
                cluster.state(**node) == NodeState::Running || !cluster.residents(**node).is_empty()
            });
            let (free, capacity) = open.fold((0.0, 0.0), |(free, capacity), node| {
                (
                    free + cluster.free(*node, resource) as f64,
                    capacity + cluster.capacity(*node, resource) as f64,
                )
            });
            (
                cluster.name(nodes[0]).chars().take(LONGEST_NAME).collect(),
                (capacity > 0.0).then(|| 1.0 - free / capacity),
            )
        };
        let groups = self.groups.iter().map(|(name, nodes)| HeatGroup {
            name: name.clone(),
            nodes: nodes.len(),
            cells: nodes.chunks(nodes_per_cell).map(cell).collect(),
        });
        (self.chart_data.heat, self.chart_data.nodes_per_cell) = (groups.collect(), nodes_per_cell);
        self.chart_data.stranded = self.demand.stranded(cluster, &self.unplaced);
        self.chart_data.moment_seconds = self.elapsed as f64 / SECOND as f64;
    }

    pub fn finish(mut self, cluster: &Cluster, wait_percentiles: Vec<f64>) -> ChartData {
        if self.mode == Mode::Fill || self.elapsed == 0 {
            self.take_snapshot(cluster);
            // The final state has lasted no time yet, so give it a second to appear in the series.
            self.advance_to(self.elapsed + SECOND);
        }
        let points = (0..).zip(&self.areas).map(|(index, areas)| {
            let end = self.elapsed.min(self.bucket_width.saturating_mul(index + 1));
            let [cpu, memory, gpu, waiting, load] =
                areas.map(|area| area / (end - index * self.bucket_width) as f64);
            Point {
                x: if self.mode == Mode::Fill { load } else { end as f64 / SECOND as f64 },
                allocation: [cpu, memory, gpu],
                waiting,
            }
        });
        ChartData { series: points.collect(), wait_percentiles, ..self.chart_data }
    }
}
