//! A node's score is how little a request adds to the GPU that the node is expected to waste, in
//! thousandths of a device. The constants below are in that unit, and none depends on hardware.

mod demand;
mod large;
mod lifetimes;
mod prices;
mod shares;
mod supply;
mod tracker;

use berth_plugin_api::prelude::*;
use berth_weights::Weights;
use demand::Room;
use prices::ModelDemand;
use supply::NodeSupply;
use tracker::Tracker;

/// The range of the best-fit score, which decides where the waste is about the same.
const PACKING: f64 = 10.0;
/// The cost of using a thousandth of a device of a GPU model that has the highest price.
const SCARCITY: f64 = 0.45;

/// More than the error of floats in a score, which a ceiling must allow for.
const ROUNDING: f64 = 1e-6;

/// Strands the least GPU: it keeps slivers usable, CPU and memory beside the GPUs that need them,
/// whole nodes for large requests, and scarce models for the requests that name them.
#[derive(Default, Deserialize, JsonSchema)]
struct Balance {
    #[serde(skip)]
    tracker: Tracker,
    #[serde(skip)]
    best_fit: Weights,
}

impl Balance {
    /// For a fractional GPU request, returns the device that leaves the least waste, and that
    /// waste.
    #[inline(always)]
    fn best_device(&self, room: Room, request: &Request, node: Node) -> Option<(u32, f64)> {
        let (mut best, mut last) = (None::<(u32, f64)>, -1);
        for (device, &free) in (0..).zip(node.device_free()) {
            // Skip a device with as much free as the previous candidate, as idle devices often
            // have.
            if free >= request.per_device() && std::mem::replace(&mut last, free) != free {
                let waste = self.tracker.demand.waste_after(room, request, free);
                if best.is_none_or(|(_, least)| waste < least) {
                    best = Some((device, waste));
                }
            }
        }
        best
    }

    #[inline(always)]
    fn added_waste(&self, request: &Request, node: Node) -> f64 {
        let room = self.tracker.demand.room(node);
        let has_choice = is_share(request) && node.used().gpu > 0;
        let on_a_device = if has_choice { self.best_device(room, request, node) } else { None };
        let after = match on_a_device {
            Some((_, waste)) => waste,
            None => self.tracker.demand.waste_after(room, request, WHOLE_DEVICE),
        };
        after - self.tracker.demand.waste(room)
    }

    fn count_idle_devices(&mut self, host: &Host, id: u32) {
        if self.tracker.needs_idle_devices() {
            self.tracker.count_idle_devices(id, NodeSupply::of(host.cluster().node(id)));
        }
    }

    fn drop_stale_scores(&mut self, host: &Host) {
        match self.tracker.take_stale() {
            Some(stale) if stale.all => host.drop_all_scores(),
            Some(stale) => host.drop_scores(stale.nodes),
            None => {}
        }
    }
}

fn is_share(request: &Request) -> bool {
    (1..WHOLE_DEVICE).contains(&request.demand().gpu)
}

impl Policy for Balance {
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }

    #[inline(always)]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let mut cost = PACKING * self.best_fit.left_free(request, node);
        if node.free().gpu > 0 {
            cost += SCARCITY * self.tracker.price(node.model_id()) * request.demand().gpu as f64;
            let weight = self.tracker.waste_weight();
            if weight > 0.0 {
                let large = self.tracker.large.cost(request, node);
                cost += weight * (self.added_waste(request, node) + large);
            }
        }
        Some(-cost)
    }

    #[inline(always)]
    fn ceiling(&self, request: &Request, nodes: &NodeRange) -> Result<f64> {
        let (node, gpu, weight) =
            (nodes.first(), request.demand().gpu, self.tracker.waste_weight());
        let scarcity = SCARCITY * self.tracker.price(node.model_id()) * gpu as f64;
        if weight == 0.0 {
            return Ok(self.best_fit.ceiling(-PACKING, request, nodes)? - scarcity);
        }
        let cost = PACKING * self.best_fit.left_at_best(false, request, nodes)? + scarcity;
        if nodes.most_free().gpu <= 0 {
            return Ok(-cost);
        }
        if nodes.is_idle() {
            return Ok(self.score(request, node).unwrap_or(f64::INFINITY));
        }
        // A node without free GPU has neither of the further costs.
        let has_gpu = nodes.least_free(request).gpu > 0;
        let large = if has_gpu { self.tracker.large.least_cost(node) } else { 0.0 };
        let waste = self.tracker.demand.least_added_waste(request, nodes);
        Ok(-(cost + weight * (if has_gpu { waste } else { waste.min(0.0) } + large - ROUNDING)))
    }

    fn choose_devices(&self, request: &Request, node: Node, devices: &mut [u32]) -> Result {
        if is_share(request)
            && self.tracker.waste_weight() > 0.0
            && let Some((device, _)) =
                self.best_device(self.tracker.demand.room(node), request, node)
        {
            devices[0] = device;
        }
        Ok(())
    }

    fn mix_changed(&mut self, host: &Host, mix: Mix) -> Result {
        let for_gpu = || mix.shapes().filter(|(shape, _)| shape.demand().gpu > 0);
        let requests = for_gpu().map(|(shape, count)| (shape.demand(), count as f64)).collect();
        let models =
            ModelDemand::of(for_gpu().map(|(shape, count)| {
                (shape.model_ids(), count as f64 * shape.demand().gpu as f64)
            }));
        if !models.is_empty() && !self.tracker.needs_idle_devices() {
            for node in host.cluster().nodes() {
                self.tracker.count_idle_devices(node.id(), NodeSupply::of(node));
            }
        }
        self.tracker.mix_changed(requests, models, host.now());
        // Berth drops every kept score after this hook.
        self.tracker.take_stale();
        Ok(())
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        self.count_idle_devices(host, placement.node_id());
        self.tracker.placed(placement.request().demand().gpu, placement.since(), host.now());
        self.drop_stale_scores(host);
        Ok(())
    }

    fn released(&mut self, host: &Host, release: Release) -> Result {
        let placement = release.placement();
        self.count_idle_devices(host, placement.node_id());
        let gpu = placement.request().demand().gpu;
        self.tracker.released(gpu, placement.since(), release.reason(), host.now());
        self.drop_stale_scores(host);
        Ok(())
    }

    fn node_changed(&mut self, host: &Host, change: NodeChange) -> Result {
        let (cluster, id) = (host.cluster(), change.node_id());
        let node = NodeSupply::of(cluster.node(id));
        self.tracker.node_changed(id, node, cluster.largest(), host.now());
        self.drop_stale_scores(host);
        Ok(())
    }
}

export_policy!(Balance);
