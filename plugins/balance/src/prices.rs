//! How scarce each GPU model is, for the requests that name it.

use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

/// A price moves in steps, since each move costs the kept scores of all nodes of that model.
const STEP: f64 = 1.0 / 32.0;
/// Prices are worked out again after so many changes to nodes.
const REFRESH_EVERY: u32 = 20;

#[derive(Default)]
pub struct Prices {
    /// Each set of models that requests name, with its share of all GPU demand.
    named: Vec<(Vec<u32>, f64)>,
    /// By node: its model, and its idle devices that are in service.
    nodes: Vec<(u32, i64)>,
    /// By model.
    idle: Vec<i64>,
    prices: Vec<f64>,
    changes: u32,
}

impl Prices {
    /// From 0 to 1.
    #[inline]
    pub fn of(&self, model: u32) -> f64 {
        self.prices.get(model as usize).copied().unwrap_or(0.0)
    }

    pub fn learn(&mut self, host: &Host, mix: Mix) {
        let mut demands: BTreeMap<&[u32], f64> = BTreeMap::new();
        for (shape, count) in mix.shapes().filter(|(shape, _)| shape.demand().gpu > 0) {
            *demands.entry(shape.model_ids()).or_default() +=
                count as f64 * shape.demand().gpu as f64;
        }
        let total: f64 = demands.values().sum();
        let named = demands.into_iter().filter(|(models, _)| !models.is_empty());
        self.named = named.map(|(models, demand)| (models.to_vec(), demand / total)).collect();
        self.refresh(host);
    }

    /// Takes note of a node as it is now.
    pub fn follow(&mut self, host: &Host, id: u32) {
        let node = host.cluster().node(id);
        let idle = node.device_free().iter().filter(|free| **free == WHOLE_DEVICE).count() as i64;
        let present = (node.model_id(), if node.state() == NodeState::Running { idle } else { 0 });
        self.nodes.resize(host.cluster().node_count(), (0, 0));
        self.idle.resize(self.idle.len().max(present.0 as usize + 1), 0);
        let earlier = std::mem::replace(&mut self.nodes[id as usize], present);
        self.idle[earlier.0 as usize] -= earlier.1;
        self.idle[present.0 as usize] += present.1;

        self.changes += 1;
        if self.changes >= REFRESH_EVERY && !self.named.is_empty() {
            self.refresh(host);
        }
    }

    /// A set's demand is what it would ask of all that is idle. Its price is that over its own supply.
    fn refresh(&mut self, host: &Host) {
        self.changes = 0;
        let idle_of = |model: &u32| self.idle.get(*model as usize).copied().unwrap_or(0) as f64;
        let all_idle = self.idle.iter().sum::<i64>() as f64;
        let mut exact = vec![0.0; self.idle.len()];
        for (models, demand) in &self.named {
            let pressure = demand * all_idle / (1.0 + models.iter().map(idle_of).sum::<f64>());
            models
                .iter()
                .filter(|model| (**model as usize) < self.idle.len())
                .for_each(|model| exact[*model as usize] += pressure);
        }
        self.prices.resize(exact.len(), 0.0);
        for (model, (price, exact)) in (0..).zip(self.prices.iter_mut().zip(exact)) {
            // A model that is only a little in demand should cost next to nothing.
            let exact = f64::min(exact * f64::sqrt(exact), 1.0);
            // Only a whole step away, so that a price on the edge does not flicker.
            if (exact - *price).abs() >= STEP {
                *price = (exact / STEP).round() * STEP;
                host.drop_scores(
                    (0..).zip(&self.nodes).filter(|(_, node)| node.0 == model).map(|(id, _)| id),
                );
            }
        }
    }
}
