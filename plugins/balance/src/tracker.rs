//! Follows the cluster and the workload, and keeps all that a score depends on besides the node.
//! It takes plain values, so that it can be tested without a host.

use berth_plugin_api::prelude::*;

use crate::demand::Demand;
use crate::large::{LargeRequests, covers};
use crate::lifetimes::Lifetimes;
use crate::prices::{ModelDemand, Prices};
use crate::supply::{NodeSupply, Supply};

/// The levels are worked out again after so many placements and releases.
const REVIEW_EVERY: i64 = 20;
/// The long-lived share moves in steps, since each move invalidates every cached score.
const STEP: f64 = 0.25;
/// The long-lived share moves only when it is this far off, so that it does not oscillate.
const HYSTERESIS: f64 = 0.75 * STEP;
/// Below this share of GPU in use, it is too early to conclude that work is long-lived just because
/// none has finished.
const NEARLY_EMPTY_SHARE: f64 = 0.1;

/// The inputs of a score that move as work comes and goes.
#[derive(Clone, Debug, PartialEq)]
struct Levels {
    long_lived: f64,
    is_nearly_empty: bool,
    prices: Prices,
}

impl Default for Levels {
    fn default() -> Self {
        Self { long_lived: 1.0, is_nearly_empty: true, prices: Prices::default() }
    }
}

/// The cached scores that are no longer valid.
#[derive(Debug, Default, PartialEq)]
pub struct Stale {
    pub all: bool,
    pub nodes: Vec<u32>,
}

#[derive(Default)]
pub struct Tracker {
    pub demand: Demand,
    pub large: LargeRequests,
    /// The mix's requests for GPU, each with its count.
    requests: Vec<(Amounts, f64)>,
    largest: Amounts,
    model_demand: ModelDemand,
    supply: Supply,
    lifetimes: Lifetimes,
    levels: Levels,
    /// Placements and releases since the mix or a node changed. A withdrawal counts backwards.
    changes: i64,
    /// The levels before each change that a withdrawal could undo, with the value of `changes` at
    /// the time. Each entry belongs to a placement that still exists, which bounds the list.
    undo: Vec<(i64, Levels)>,
    stale: Option<Stale>,
}

impl Tracker {
    /// The weight of expected waste in a score, from 0 to 1. With short-lived work, stranding does
    /// not last, and tight packing frees whole nodes soonest.
    #[inline]
    pub fn waste_weight(&self) -> f64 {
        // While the cluster is nearly empty, lifetimes are unknown, so waste counts only if the
        // workload has fractional GPU requests, which leave slivers.
        let is_too_early = self.levels.is_nearly_empty && !self.demand.has_shares;
        if is_too_early { 0.0 } else { self.levels.long_lived }
    }

    #[inline]
    pub fn price(&self, model: u32) -> f64 {
        self.levels.prices.of(model)
    }

    pub fn take_stale(&mut self) -> Option<Stale> {
        self.stale.take()
    }

    /// Idle devices matter only once requests name models.
    pub fn needs_idle_devices(&self) -> bool {
        !self.model_demand.is_empty()
    }

    /// Takes note of a node whose work has changed.
    pub fn count_idle_devices(&mut self, id: u32, node: NodeSupply) {
        self.supply.set_idle_devices(id, node.idle_devices);
    }

    pub fn mix_changed(&mut self, requests: Vec<(Amounts, f64)>, models: ModelDemand, now: Time) {
        (self.requests, self.model_demand) = (requests, models);
        self.learn_requests();
        self.restart_reviews(self.levels.prices.clone(), now);
    }

    pub fn node_changed(&mut self, id: u32, node: NodeSupply, largest: Amounts, now: Time) {
        let has_supply_changed = self.supply.set(id, node);
        let earlier = std::mem::replace(&mut self.largest, largest);
        let changes_fit =
            |(demand, _): &(Amounts, f64)| covers(earlier, *demand) != covers(largest, *demand);
        if earlier != largest && self.requests.iter().any(changes_fit) {
            self.learn_requests();
            self.stale.get_or_insert_default().all = true;
        }
        if has_supply_changed {
            if self.large.update_costs(&self.supply) && self.waste_weight() > 0.0 {
                self.stale.get_or_insert_default().all = true;
            }
            // Prices start afresh, or their hysteresis would remember a node that has left.
            self.restart_reviews(Prices::default(), now);
        }
    }

    pub fn placed(&mut self, gpu: i64, since: Time, now: Time) {
        self.lifetimes.add(gpu, since);
        if let Some(earlier) = self.count_change(now) {
            self.undo.push((self.changes, earlier));
        }
    }

    pub fn released(&mut self, gpu: i64, since: Time, reason: ReleaseReason, now: Time) {
        self.lifetimes.remove(gpu, since);
        if reason == ReleaseReason::Withdrawn {
            if let Some((_, earlier)) = self.undo.pop_if(|(changes, _)| *changes == self.changes) {
                self.set_levels(earlier);
            }
            self.changes -= 1;
            return;
        }
        if reason == ReleaseReason::Finished {
            self.lifetimes.record_finish(gpu, since, now);
        }
        self.undo.clear();
        self.count_change(now);
    }

    fn learn_requests(&mut self) {
        // No room needs to be kept for a request that no node could hold.
        let can_run = |(demand, _): &(Amounts, f64)| covers(self.largest, *demand);
        let requests: Vec<_> = self.requests.iter().copied().filter(can_run).collect();
        (self.demand, self.large) =
            (Demand::of(&requests), LargeRequests::of(&requests, &self.supply));
    }

    /// Counts a placement or release, and reviews the levels when due. Returns the earlier levels
    /// if they changed.
    fn count_change(&mut self, now: Time) -> Option<Levels> {
        self.changes += 1;
        if self.changes % REVIEW_EVERY != 0 {
            return None;
        }
        self.review(self.levels.prices.clone(), now)
    }

    fn restart_reviews(&mut self, prices: Prices, now: Time) {
        self.changes = 0;
        self.undo.clear();
        self.review(prices, now);
    }

    /// Works out the levels, moving on from `prices`. Returns the earlier ones, if they differ.
    fn review(&mut self, prices: Prices, now: Time) -> Option<Levels> {
        let Levels { long_lived, is_nearly_empty, .. } = self.levels;
        let share = self.lifetimes.long_lived_share(now);
        let moved = share.filter(|share| (share - long_lived).abs() >= HYSTERESIS);
        let threshold = if is_nearly_empty { NEARLY_EMPTY_SHARE } else { NEARLY_EMPTY_SHARE / 2.0 };
        let levels = Levels {
            long_lived: moved.map_or(long_lived, |share| (share / STEP).round() * STEP),
            is_nearly_empty: self.lifetimes.used() as f64 <= threshold * self.supply.gpu() as f64,
            prices: self.model_demand.prices(self.supply.idle_devices(), &prices),
        };
        (levels != self.levels).then(|| self.set_levels(levels))
    }

    /// Sets the levels, marks the affected scores as stale, and returns the earlier levels.
    fn set_levels(&mut self, levels: Levels) -> Levels {
        let weight = self.waste_weight();
        let earlier = std::mem::replace(&mut self.levels, levels);
        if self.waste_weight() != weight {
            self.stale.get_or_insert_default().all = true;
        }
        for model in self.levels.prices.models_that_differ(&earlier.prices) {
            self.stale.get_or_insert_default().nodes.extend(self.supply.nodes_of_model(model));
        }
        earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCARCE: u32 = 2;

    fn amounts(devices: i64) -> Amounts {
        Amounts { cpu: 8 * devices, memory: 8 * devices, gpu: devices * WHOLE_DEVICE }
    }

    fn node(devices: i64, model: u32) -> NodeSupply {
        NodeSupply { capacity: amounts(devices), model, idle_devices: devices }
    }

    fn at(seconds: i64) -> Time {
        Time::from_seconds(seconds as f64)
    }

    /// Has these nodes, and a mix of whole GPUs in which a few requests name a model.
    fn tracker(nodes: &[NodeSupply]) -> Tracker {
        let mut tracker = Tracker::default();
        let largest = amounts(nodes.iter().map(|node| node.idle_devices).max().unwrap());
        (0..).zip(nodes).for_each(|(id, node)| tracker.node_changed(id, *node, largest, at(0)));
        let requests = vec![(amounts(1), 100.0), (amounts(8), 2.0), (amounts(16), 1.0)];
        let models = ModelDemand::of([(&[][..], 0.9), (&[SCARCE][..], 0.1)].into_iter());
        tracker.mix_changed(requests, models, at(0));
        tracker.take_stale();
        tracker
    }

    fn nodes() -> Vec<NodeSupply> {
        [vec![node(8, 1); 10], vec![node(4, SCARCE); 10], vec![node(2, 1); 40]].concat()
    }

    fn place(tracker: &mut Tracker, count: i64, now: Time) {
        (0..count).for_each(|_| tracker.placed(WHOLE_DEVICE, now, now));
    }

    #[track_caller]
    fn assert_alike(one: &Tracker, other: &Tracker) {
        assert_eq!((&one.levels, one.changes), (&other.levels, other.changes));
        assert_eq!((&one.large, one.supply.gpu()), (&other.large, other.supply.gpu()));
    }

    #[test]
    fn nodes_that_join_before_their_gpus_count_in_full() {
        let mut late = tracker(&vec![node(0, 0); nodes().len()]);
        (0..).zip(nodes()).for_each(|(id, node)| late.node_changed(id, node, amounts(8), at(0)));
        assert_alike(&late, &tracker(&nodes()));
        assert!(late.take_stale().unwrap().all);
    }

    #[test]
    fn a_tenth_in_use_is_judged_by_the_present_capacity() {
        let mut tracker = tracker(&[node(8, 1); 10]);
        place(&mut tracker, 20, at(0));
        assert_eq!(tracker.waste_weight(), 1.0);
        for (devices, weight) in [(64, 0.0), (8, 1.0)] {
            tracker.take_stale();
            (0..10).for_each(|id| tracker.node_changed(id, node(devices, 1), amounts(64), at(1)));
            assert!(tracker.waste_weight() == weight && tracker.take_stale().unwrap().all);
        }
    }

    #[test]
    fn a_lost_node_is_as_if_it_had_never_joined() {
        for lost in [node(16, 1), node(8, 1), node(4, SCARCE), node(8, 3)] {
            let mut after_loss = tracker(&[nodes(), vec![lost]].concat());
            after_loss.node_changed(60, NodeSupply::default(), amounts(8), at(0));
            let mut without = tracker(&nodes());
            assert_alike(&after_loss, &without);

            // In a live cluster, a lost node's labels and capacity are cleared by a later event.
            [&mut after_loss, &mut without].into_iter().for_each(|one| place(one, 7, at(1)));
            after_loss.take_stale();
            after_loss.node_changed(60, NodeSupply::default(), amounts(8), at(2));
            assert_alike(&after_loss, &without);
            assert_eq!(after_loss.take_stale(), None);
        }
    }

    #[test]
    fn withdrawn_placements_leave_no_trace() {
        let (mut booked, mut untouched) = (tracker(&nodes()), tracker(&nodes()));
        [&mut booked, &mut untouched].into_iter().for_each(|one| place(one, 15, at(0)));
        for (id, idle_devices) in (10..20).flat_map(|id| [3, 2, 1, 0].map(|idle| (id, idle))) {
            booked.count_idle_devices(id, NodeSupply { idle_devices, ..node(4, SCARCE) });
            place(&mut booked, 1, at(5));
        }
        assert!(booked.waste_weight() > untouched.waste_weight());
        assert!(booked.price(SCARCE) > untouched.price(SCARCE));
        booked.take_stale();

        for id in 10..20 {
            booked.count_idle_devices(id, node(4, SCARCE));
            (0..4).for_each(|_| booked.released(1000, at(5), ReleaseReason::Withdrawn, at(9)));
        }
        assert_alike(&booked, &untouched);
        assert!(booked.take_stale().unwrap().all && booked.undo.is_empty());
        [&mut booked, &mut untouched].into_iter().for_each(|one| place(one, 30, at(10)));
        assert_alike(&booked, &untouched);
    }

    #[test]
    fn only_finishes_show_that_work_leaves() {
        use ReleaseReason::{Evicted, Finished, Withdrawn};
        for (reason, weight) in [(Finished, 0.0), (Evicted, 1.0), (Withdrawn, 1.0)] {
            let (mut tracker, mut drops) = (tracker(&nodes()), 0);
            for second in 0..1000 {
                if second >= 100 {
                    tracker.released(WHOLE_DEVICE, at(second - 100), reason, at(second));
                }
                place(&mut tracker, 1, at(second));
                drops += i32::from(second > 200 && tracker.take_stale().is_some());
                tracker.take_stale();
            }
            assert_eq!((tracker.waste_weight(), drops), (weight, 0), "{reason:?}");
        }
    }
}
