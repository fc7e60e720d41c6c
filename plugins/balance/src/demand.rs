//! What the workload asks of a node, and how much of a node's free GPU it would therefore waste.

use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

use crate::shares::Worth;

/// Requests vary, so a node keeps a little more CPU and memory than the mean one needs.
const HEADROOM: f64 = 1.1;
/// The weight of GPU that a node cannot feed, where a sliver weighs 1.
const STARVATION: f64 = 2.0;

pub struct Demand {
    pub has_shares: bool,
    /// By a device's free thousandths: how many of them will be of no use.
    slivers: Vec<f64>,
    /// The thousandths of GPU that a unit of CPU, and of memory, feeds.
    gpu_per_cpu: f64,
    gpu_per_memory: f64,
}

/// What matters of a node's free resources.
#[derive(Clone, Copy)]
pub struct Room {
    cpu: f64,
    memory: f64,
    gpu: f64,
    slivers: f64,
}

impl Default for Demand {
    fn default() -> Self {
        let slivers = vec![0.0; WHOLE_DEVICE as usize + 1];
        Self {
            has_shares: false,
            slivers,
            gpu_per_cpu: f64::INFINITY,
            gpu_per_memory: f64::INFINITY,
        }
    }
}

/// The sum over requests, each as often as it occurs.
fn total(requests: &[(Amounts, f64)], amount: impl Fn(Amounts) -> f64) -> f64 {
    requests.iter().map(|(demand, count)| count * amount(*demand)).sum()
}

impl Demand {
    /// `requests` are those for GPU, each with its count.
    pub fn of(requests: &[(Amounts, f64)]) -> Self {
        if requests.is_empty() {
            return Self::default();
        }
        let mut shares = BTreeMap::new();
        for (demand, count) in requests.iter().filter(|(demand, _)| demand.gpu < WHOLE_DEVICE) {
            *shares.entry(demand.gpu as usize).or_default() += count;
        }
        let worth = Worth::of(&shares);
        let gpu = total(requests, |demand| worth.of_demand(demand.gpu));
        let (cpu, memory) = (
            total(requests, |demand| demand.cpu as f64),
            total(requests, |demand| demand.memory as f64),
        );

        Self {
            has_shares: !shares.is_empty(),
            slivers: (0..=WHOLE_DEVICE).map(|free| free as f64 - worth.of_room(free)).collect(),
            gpu_per_cpu: gpu / (HEADROOM * cpu),
            gpu_per_memory: gpu / (HEADROOM * memory),
        }
    }

    #[inline(always)]
    fn sliver(&self, free: i64) -> f64 {
        self.slivers[free.clamp(0, WHOLE_DEVICE) as usize]
    }

    #[inline(always)]
    pub fn room(&self, node: Node) -> Room {
        let free = node.free();
        // An idle node has none, and its devices need not be read.
        let slivers = if self.has_shares && node.used().gpu > 0 {
            node.device_free().iter().map(|free| self.sliver(*free)).sum()
        } else {
            0.0
        };
        Room { cpu: free.cpu as f64, memory: free.memory as f64, gpu: free.gpu as f64, slivers }
    }

    /// The thousandths of GPU that a node with this room is expected to waste.
    #[inline(always)]
    pub fn waste(&self, room: Room) -> f64 {
        let usable = room.gpu - room.slivers;
        // Where a resource is not asked for, this is infinite or not a number, and `min` skips it.
        let fed = usable
            .min(room.cpu.max(0.0) * self.gpu_per_cpu)
            .min(room.memory.max(0.0) * self.gpu_per_memory);
        // Squared, since a small lack is made up by the requests that need less than the mean.
        room.slivers + if usable > fed { STARVATION * (usable - fed).powi(2) / usable } else { 0.0 }
    }

    /// The same, after the request has taken its part of devices that have `free`.
    #[inline(always)]
    pub fn waste_after(&self, room: Room, request: &Request, free: i64) -> f64 {
        let demand = request.demand();
        self.waste(Room {
            cpu: room.cpu - demand.cpu as f64,
            memory: room.memory - demand.memory as f64,
            gpu: room.gpu - demand.gpu as f64,
            slivers: room.slivers + self.sliver(free - request.per_device()) - self.sliver(free),
        })
    }
}
