//! A node's score is how little a request adds to the GPU that the node is expected to waste, in
//! thousandths of a device. The constants below are in that unit, and none depends on hardware.

mod demand;
mod large;
mod prices;
mod shares;
mod turnover;

use berth_plugin_api::prelude::*;
use berth_weights::Weights;
use demand::{Demand, Room};
use large::{Large, covers};
use prices::Prices;
use turnover::{Turnover, Work};

/// The range of the best-fit score, which decides where the waste is about the same.
const PACKING: f64 = 10.0;
/// The cost of a thousandth of the scarcest model.
const SCARCITY: f64 = 0.45;

/// Strands the least GPU: it keeps slivers usable, CPU and memory beside the GPUs that need them,
/// whole nodes for large requests, and scarce models for the requests that name them.
#[derive(Default, Deserialize, JsonSchema)]
struct Balance {
    #[serde(skip)]
    demand: Demand,
    #[serde(skip)]
    large: Large,
    #[serde(skip)]
    prices: Prices,
    #[serde(skip)]
    turnover: Turnover,
    #[serde(skip)]
    best_fit: Weights,
}

impl Balance {
    /// For a share: the device that leaves the least waste, and that waste.
    #[inline]
    fn best_device(&self, room: Room, request: &Request, node: Node) -> Option<(u32, f64)> {
        let (mut best, mut last) = (None::<(u32, f64)>, -1);
        for (device, &free) in (0..).zip(node.device_free()) {
            // Idle devices come in runs, and one stands for all.
            if free >= request.per_device() && std::mem::replace(&mut last, free) != free {
                let waste = self.demand.waste_after(room, request, free);
                if best.is_none_or(|(_, least)| waste < least) {
                    best = Some((device, waste));
                }
            }
        }
        best
    }

    #[inline]
    fn added_waste(&self, request: &Request, node: Node) -> f64 {
        let room = self.demand.room(node);
        let on_a_device =
            is_share(request).then(|| self.best_device(room, request, node)).flatten();
        let after = on_a_device.map_or_else(
            || self.demand.waste_after(room, request, WHOLE_DEVICE),
            |(_, waste)| waste,
        );
        after - self.demand.waste(room)
    }

    /// Where work leaves, no stranding lasts, and nothing frees whole nodes sooner than tight packing.
    /// Until that is known, only slivers are worth the risk.
    #[inline]
    fn only_packs(&self) -> bool {
        match self.turnover.work() {
            Work::Leaves => true,
            Work::MayStay => !self.demand.has_shares,
            Work::Stays => false,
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

    #[inline]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let mut cost = PACKING * self.best_fit.left_free(request, node);
        if node.free().gpu > 0 {
            cost += SCARCITY * self.prices.of(node.model_id()) * request.demand().gpu as f64;
            if !self.only_packs() {
                cost += self.added_waste(request, node) + self.large.cost(request, node);
            }
        }
        Some(-cost)
    }

    fn choose_devices(&self, request: &Request, node: Node, devices: &mut [u32]) -> Result {
        if is_share(request)
            && !self.only_packs()
            && let Some((device, _)) = self.best_device(self.demand.room(node), request, node)
        {
            devices[0] = device;
        }
        Ok(())
    }

    fn mix_changed(&mut self, host: &Host, mix: Mix) -> Result {
        // There is nothing to keep for a request that no node could hold.
        let can_run = |(demand, _): &(Amounts, f64)| {
            demand.gpu > 0 && covers(host.cluster().largest(), *demand)
        };
        let for_gpu: Vec<_> = mix
            .shapes()
            .map(|(shape, count)| (shape.demand(), count as f64))
            .filter(can_run)
            .collect();
        (self.demand, self.large) = (Demand::of(&for_gpu), Large::of(&for_gpu, host.cluster()));
        self.prices.learn(host, mix);
        Ok(())
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        self.turnover.placed(host, placement);
        self.prices.follow(host, placement.node_id());
        Ok(())
    }

    fn released(&mut self, host: &Host, release: Release) -> Result {
        self.turnover.released(host, release);
        self.prices.follow(host, release.placement().node_id());
        Ok(())
    }

    fn node_changed(&mut self, host: &Host, change: NodeChange) -> Result {
        self.turnover.node_changed(host, change);
        self.prices.follow(host, change.node_id());
        Ok(())
    }
}

export_policy!(Balance);
