//! The requests with the most devices, and the nodes that should be kept whole for them.

use berth_plugin_api::prelude::*;

use crate::supply::Supply;

/// The cost of using any node that is big enough for a large request.
const LARGE_NODE_COST: f64 = 30.0;
/// The cost of taking an idle node from a sample whose demand needs every node that can hold it.
const IDLE_NODE_COST: f64 = 1000.0;
/// How many requests stand for all the large ones. Each costs time in the score of an idle node.
const SAMPLES: usize = 8;
/// Scarcity is rounded to this many steps per doubling, so that few node changes invalidate the
/// cached scores.
const SCARCITY_STEPS: f64 = 32.0;

#[derive(Debug, Default, PartialEq)]
pub struct LargeRequests {
    /// Representative large requests, from the smallest to the largest.
    samples: Vec<Sample>,
}

#[derive(Debug, PartialEq)]
struct Sample {
    demand: Amounts,
    share_of_demand: f64,
    /// The cost of leaving an idle node unable to hold this request.
    cost: f64,
}

pub fn covers(room: Amounts, demand: Amounts) -> bool {
    room.gpu >= demand.gpu && room.cpu >= demand.cpu && room.memory >= demand.memory
}

impl LargeRequests {
    /// Samples the largest of the mix's GPU requests, which are given with their counts.
    pub fn of(requests: &[(Amounts, f64)], supply: &Supply) -> Self {
        let most_gpu = requests.iter().map(|(demand, _)| demand.gpu).max().unwrap_or(0);
        let mut large: Vec<_> = requests
            .iter()
            .filter(|(demand, _)| demand.gpu == most_gpu && most_gpu > WHOLE_DEVICE)
            .collect();
        large.sort_by_key(|(demand, _)| (demand.cpu, demand.memory));
        let count: f64 = large.iter().map(|(_, count)| count).sum();
        let all_demand: f64 =
            requests.iter().map(|(demand, count)| count * demand.gpu as f64).sum();

        let (mut samples, mut passed) = (Vec::new(), 0.0);
        for &&(demand, requests) in &large {
            // How many of the evenly spaced samples fall on this shape.
            let before = passed;
            passed += requests;
            let taken = (passed / count * SAMPLES as f64).round()
                - (before / count * SAMPLES as f64).round();
            if taken > 0.0 {
                let share_of_demand = taken / SAMPLES as f64 * count * most_gpu as f64 / all_demand;
                samples.push(Sample { demand, share_of_demand, cost: 0.0 });
            }
        }
        let mut large = Self { samples };
        large.update_costs(supply);
        large
    }

    /// Recomputes each sample's cost from the running nodes, and returns whether any cost changed.
    pub fn update_costs(&mut self, supply: &Supply) -> bool {
        let mut has_changed = false;
        for sample in &mut self.samples {
            let scarcity = supply.gpu().max(1) as f64 / supply.gpu_for(sample.demand).max(1) as f64;
            let scarcity = ((scarcity.log2() * SCARCITY_STEPS).round() / SCARCITY_STEPS).exp2();
            let cost = IDLE_NODE_COST * (sample.share_of_demand * scarcity).min(1.0).powi(2);
            has_changed |= std::mem::replace(&mut sample.cost, cost) != cost;
        }
        has_changed
    }

    /// What using any node of this capacity costs.
    #[inline(always)]
    pub fn least_cost(&self, node: Node) -> f64 {
        let is_large =
            self.samples.first().is_some_and(|smallest| covers(node.capacity(), smallest.demand));
        if is_large { LARGE_NODE_COST } else { 0.0 }
    }

    /// The cost to future large requests of placing this request on the node.
    #[inline(always)]
    pub fn cost(&self, request: &Request, node: Node) -> f64 {
        if self.least_cost(node) == 0.0 {
            return 0.0;
        }
        let (before, after) = (node.free(), node.free() - request.demand());
        let lost = self
            .samples
            .iter()
            .filter(|sample| covers(before, sample.demand) && !covers(after, sample.demand));
        LARGE_NODE_COST
            + if node.used().gpu == 0 { lost.map(|sample| sample.cost).sum() } else { 0.0 }
    }
}
