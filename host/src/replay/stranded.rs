//! How much of the main resource is free but of no use to the workload, and why.

use serde::{Deserialize, Serialize};

use crate::cluster::{CPU, Cluster, GPU, MEMORY, NodeState, Request, WHOLE_DEVICE};
use crate::config::Mode;

/// Shares of the capacity that is present. They sum to 1, unless pinned work overfills a node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stranded {
    pub in_use: f64,
    /// Free GPU on partly used devices that is too small for the median request.
    pub slivers: f64,
    /// Free capacity on nodes with too little free CPU to use it, at the workload's own ratio.
    pub without_cpu: f64,
    /// Further free capacity on nodes with too little free memory to use it.
    pub without_memory: f64,
    /// Further free capacity on nodes that have less of it than the work without a node asks for.
    pub scattered: f64,
    pub out_of_service: f64,
    pub usable: f64,
}

/// The workload's CPU and memory demand per unit of the main resource, and its median GPU share.
pub struct DemandProfile {
    pub resource: usize,
    cpu_per_unit: f64,
    memory_per_unit: f64,
    median_share: i64,
}

impl DemandProfile {
    pub fn of(cluster: &Cluster, requests: &[Request], mode: Mode) -> Self {
        let shapes = || requests.iter().map(|request| &*request.shape);
        // A few GPUs do not make a GPU cluster, but they are what fill mode measures its load by.
        let with_gpus =
            cluster.ids().iter().filter(|node| cluster.capacity(**node, GPU) > 0).count();
        let are_enough = with_gpus > 0 && (mode == Mode::Fill || 5 * with_gpus >= cluster.len());
        let has_gpus = are_enough && shapes().any(|shape| shape.demand.of(GPU) > 0);
        let resource = if has_gpus { GPU } else { CPU };
        let asking = || shapes().filter(|shape| shape.demand.of(resource) > 0);
        let total = |other: usize| asking().map(|shape| shape.demand.of(other) as f64).sum::<f64>();
        let per_unit =
            |other| if other == resource { 0.0 } else { total(other) / total(resource).max(1.0) };
        let mut shares: Vec<i64> =
            asking().map(|shape| shape.per_device()).filter(|_| has_gpus).collect();
        let middle = shares.len() / 2;
        let median_share = if has_gpus { *shares.select_nth_unstable(middle).1 } else { 0 };
        Self {
            resource,
            cpu_per_unit: per_unit(CPU),
            memory_per_unit: per_unit(MEMORY),
            median_share,
        }
    }

    /// `unplaced` has what each request that has been given up on asks for.
    pub fn stranded(&self, cluster: &Cluster, unplaced: &[i64]) -> Stranded {
        let waiting = cluster.waiting.jobs().iter().map(|job| job.shape.demand.of(self.resource));
        let mut wanted = Vec::from_iter(waiting.chain(unplaced.iter().copied()));
        wanted.retain(|demand| *demand <= cluster.largest()[self.resource]);
        wanted.sort_unstable();
        // Half of what is wanted is in requests of at least this size.
        let mut left = wanted.iter().map(|demand| *demand as f64).sum::<f64>() / 2.0;
        let typical = wanted.into_iter().find(|demand| {
            left -= *demand as f64;
            left <= 0.0
        });
        let capacity = (cluster.present_capacity()[self.resource]).max(1.0);
        let mut parts = Stranded {
            in_use: cluster.total_used()[self.resource] as f64 / capacity,
            ..Stranded::default()
        };
        for node in cluster.present().iter() {
            let free = |resource| cluster.free(node, resource).max(0) as f64;
            if cluster.state(node) != NodeState::Running {
                parts.out_of_service += free(self.resource) / capacity;
                continue;
            }
            let slivers = cluster
                .device_free(node)
                .iter()
                .filter(|free| (0..self.median_share.min(WHOLE_DEVICE)).contains(free))
                .sum::<i64>();
            let slivers = (slivers as f64).min(free(self.resource));
            let rest = free(self.resource) - slivers;
            // Where a resource is not asked for, this is infinite or not a number, and `min` skips
            // it.
            let with_cpu = rest.min(free(CPU) / self.cpu_per_unit);
            let usable = with_cpu.min(free(MEMORY) / self.memory_per_unit);
            parts.slivers += slivers / capacity;
            parts.without_cpu += (rest - with_cpu) / capacity;
            parts.without_memory += (with_cpu - usable) / capacity;
            let is_too_small =
                typical.is_some_and(|demand| cluster.room(self.resource)[node as usize] < demand);
            *if is_too_small { &mut parts.scattered } else { &mut parts.usable } +=
                usable / capacity;
        }
        parts
    }
}
