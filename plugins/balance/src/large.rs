//! The requests with the most devices, and the nodes that should be kept whole for them.

use berth_plugin_api::prelude::*;

/// The cost of using a node that is large enough for them.
const LARGE_NODE: f64 = 30.0;
/// The cost of being the first on such a node, where a sample wants all nodes like it.
const BREAKING_A_NODE: f64 = 1000.0;
/// How many requests stand for all the large ones. Each costs time in the score of an idle node.
const SAMPLES: usize = 8;

#[derive(Default)]
pub struct Large {
    /// From the smallest, each with the cost of breaking a node that could hold it.
    samples: Vec<(Amounts, f64)>,
}

pub fn covers(room: Amounts, demand: Amounts) -> bool {
    room.gpu >= demand.gpu && room.cpu >= demand.cpu && room.memory >= demand.memory
}

impl Large {
    /// `requests` are those for GPU, each with its count.
    pub fn of(requests: &[(Amounts, f64)], cluster: &Cluster) -> Self {
        let most_gpu = requests.iter().map(|(demand, _)| demand.gpu).max().unwrap_or(0);
        let mut large: Vec<_> = requests
            .iter()
            .filter(|(demand, _)| demand.gpu == most_gpu && most_gpu > WHOLE_DEVICE)
            .collect();
        large.sort_by_key(|(demand, _)| (demand.cpu, demand.memory));
        let count: f64 = large.iter().map(|(_, count)| count).sum();
        let all_demand: f64 =
            requests.iter().map(|(demand, count)| count * demand.gpu as f64).sum();
        let supply = |demand: Amounts| {
            cluster
                .nodes()
                .map(Node::capacity)
                .filter(|capacity| covers(*capacity, demand))
                .map(|capacity| capacity.gpu as f64)
                .sum::<f64>()
        };
        let all_supply = supply(Amounts::default());

        let (mut samples, mut passed) = (Vec::new(), 0.0);
        for &&(demand, requests) in &large {
            // How many of the evenly spaced samples fall on this shape.
            let before = passed;
            passed += requests;
            let taken = (passed / count * SAMPLES as f64).round()
                - (before / count * SAMPLES as f64).round();
            if taken > 0.0 {
                let share_of_demand = taken / SAMPLES as f64 * count * most_gpu as f64 / all_demand;
                let pressure = share_of_demand * all_supply / supply(demand).max(1.0);
                samples.push((demand, BREAKING_A_NODE * pressure.min(1.0).powi(2)));
            }
        }
        Self { samples }
    }

    /// What it costs them if the request lands on the node.
    #[inline]
    pub fn cost(&self, request: &Request, node: Node) -> f64 {
        if !self.samples.first().is_some_and(|(smallest, _)| covers(node.capacity(), *smallest)) {
            return 0.0;
        }
        let (before, after) = (node.free(), node.free() - request.demand());
        let lost = self
            .samples
            .iter()
            .filter(|(demand, _)| covers(before, *demand) && !covers(after, *demand));
        LARGE_NODE + if node.used().gpu == 0 { lost.map(|(_, cost)| cost).sum() } else { 0.0 }
    }
}
