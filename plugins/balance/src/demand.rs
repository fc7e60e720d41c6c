//! What the workload asks of a node, and how much of a node's free GPU it would therefore waste.

use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

use crate::shares::ShareValues;

/// Requests vary, so a node keeps a little more CPU and memory than the mean one needs.
const HEADROOM: f64 = 1.1;
/// The weight of GPU that is stranded for lack of CPU or memory. A sliver, which is free GPU on a
/// device that the workload's shares cannot fill, weighs 1.
const STRANDED_GPU_WEIGHT: f64 = 2.0;

pub struct Demand {
    pub has_shares: bool,
    /// The thousandths that are expected to stay unusable, indexed by a device's free thousandths.
    slivers: Vec<f64>,
    /// The least and the most of those.
    sliver_range: (f64, f64),
    /// The thousandths of GPU that the workload uses per unit of CPU, and per unit of memory.
    gpu_per_cpu: f64,
    gpu_per_memory: f64,
}

/// The free resources of a node, as far as they affect its expected waste.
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
            sliver_range: (0.0, 0.0),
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
    /// Builds the profile from the GPU requests of the mix, each with its count.
    pub fn of(requests: &[(Amounts, f64)]) -> Self {
        if requests.is_empty() {
            return Self::default();
        }
        let mut shares = BTreeMap::new();
        for (demand, count) in requests.iter().filter(|(demand, _)| demand.gpu < WHOLE_DEVICE) {
            *shares.entry(demand.gpu as usize).or_default() += count;
        }
        let values = ShareValues::of(&shares);
        let gpu = total(requests, |demand| values.of_demand(demand.gpu));
        let (cpu, memory) = (
            total(requests, |demand| demand.cpu as f64),
            total(requests, |demand| demand.memory as f64),
        );

        let slivers =
            Vec::from_iter((0..=WHOLE_DEVICE).map(|free| free as f64 - values.of_room(free)));
        Self {
            has_shares: !shares.is_empty(),
            sliver_range: slivers
                .iter()
                .fold((0.0, 0.0), |(least, most), it| (it.min(least), it.max(most))),
            slivers,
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
        // An idle node has no slivers, so its devices need not be read.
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
        let supported = usable
            .min(room.cpu.max(0.0) * self.gpu_per_cpu)
            .min(room.memory.max(0.0) * self.gpu_per_memory);
        // The shortfall is squared, since requests that need less than the mean absorb a small one.
        room.slivers
            + if usable > supported {
                STRANDED_GPU_WEIGHT * (usable - supported).powi(2) / usable
            } else {
                0.0
            }
    }

    /// No node of the range has its waste raised by less.
    #[inline(always)]
    pub fn least_added_waste(&self, request: &Request, nodes: &NodeRange) -> f64 {
        let (least, most, demand) =
            (nodes.least_free(request), nodes.most_free(), request.demand());
        // With less CPU or memory and the same GPU, no less is stranded.
        let added_slivers = match demand.gpu {
            0 if self.has_shares => return 0.0,
            1..WHOLE_DEVICE => self.sliver_range.0 - self.sliver_range.1,
            _ => 0.0,
        };
        let stranded = |others: Amounts, gpu: f64| {
            self.waste(Room {
                cpu: others.cpu as f64,
                memory: others.memory as f64,
                gpu,
                slivers: 0.0,
            })
        };
        // Slivers make anything from none to all of the free GPU unusable. A few are worth more than their size.
        let devices = (nodes.first().capacity().gpu / WHOLE_DEVICE) as f64;
        let before = stranded(least, most.gpu as f64 - devices * self.sliver_range.0);
        let after = if self.has_shares {
            0.0
        } else {
            stranded(most - demand, (least.gpu - demand.gpu) as f64)
        };
        added_slivers + if demand.gpu == 0 { (after - before).max(0.0) } else { after - before }
    }

    /// The node's expected waste after placing the request on devices that each have `free`
    /// thousandths free.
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
