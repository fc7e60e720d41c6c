//! How many nodes of each pool can go, and what that saves.

use foldhash::HashSet;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::trial::Trials;
use crate::cluster::{NodeAction, NodeId, pool};
use crate::input::Inputs;
use crate::replay::arrange::first_states;

const HOURS_A_MONTH: f64 = 730.0;

#[derive(Default, Serialize, Deserialize)]
pub struct PoolSize {
    pub name: String,
    pub nodes: usize,
    pub needed: usize,
    pub saving_a_month: Option<f64>,
}

/// With the cost and the saving of them all.
pub fn by_pool(
    trials: &Trials,
    removed: &HashSet<NodeId>,
) -> (Vec<PoolSize>, Option<f64>, Option<f64>) {
    let (mut pools, mut cost, mut saving) = (IndexMap::<_, PoolSize>::new(), None, None);
    let presence = presence(&trials.inputs);
    for (id, node, listing) in trials.nodes() {
        let kind = (node.partition, node.model);
        let name = pool::pool_name(&trials.catalog, &node.labels, kind, &node.capacity);
        let pool =
            pools.entry(name.clone()).or_insert_with(|| PoolSize { name, ..PoolSize::default() });
        pool.nodes += 1;
        pool.needed += usize::from(!removed.contains(&id));
        if let Some(price) = listing.price.map(|it| it * HOURS_A_MONTH * presence[id as usize]) {
            let saved = if removed.contains(&id) { price } else { 0.0 };
            *cost.get_or_insert(0.0) += price;
            *saving.get_or_insert(0.0) += saved;
            *pool.saving_a_month.get_or_insert(0.0) += saved;
        }
    }
    pools.sort_by(|a, own, b, other| (other.nodes, a).cmp(&(own.nodes, b)));
    (pools.into_values().collect(), cost, saving)
}

/// By node: the share of the workload's time in which it is there. An autoscaler's nodes come and go.
fn presence(Inputs { listings, requests, events, .. }: &Inputs) -> Vec<f64> {
    let ends = requests
        .iter()
        .flat_map(|it| [it.arrival, it.arrival.saturating_add(it.duration.unwrap_or(0))]);
    let times = ends.chain(events.iter().map(|event| event.time));
    let (start, end) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
    let states = first_states(listings, events).into_iter();
    let mut away_since = Vec::from_iter(states.map(|state| (!state.is_present()).then_some(start)));
    let mut away = vec![0; listings.len()];
    for event in events {
        let node = event.node as usize;
        match event.action() {
            Some(NodeAction::Join | NodeAction::Recommission) => {
                away[node] += away_since[node].take().map_or(0, |since| event.time - since)
            }
            Some(NodeAction::Lose) => _ = away_since[node].get_or_insert(event.time),
            _ => {}
        }
    }
    let away = away
        .into_iter()
        .zip(away_since)
        .map(|(away, since)| away + since.map_or(0, |since| end - since));
    away.map(|away| 1.0 - away as f64 / (end - start).max(1) as f64).collect()
}
