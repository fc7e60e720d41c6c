//! What the nodes cost while they have work, as if an autoscaler removed every idle one.

use serde::{Deserialize, Serialize};

use super::summary::seconds;
use crate::cluster::{Cluster, NodeId, Time};
use crate::input::Listing;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cost {
    pub node_hours: f64,
    pub cost: f64,
    /// The replay has no length, so the figures are for an hour of its last state.
    pub is_for_an_hour: bool,
    /// They add to the hours, and not to the cost.
    pub nodes_without_price: usize,
}

pub struct CostTally {
    /// By node: its price, and since when it has been in use.
    nodes: Vec<(f64, Option<Time>)>,
    sum: Cost,
}

impl CostTally {
    /// `None` if no price is known.
    pub fn of(listings: &[Listing]) -> Option<Self> {
        listings.iter().find(|listing| listing.price.is_some())?;
        let nodes_without_price = listings
            .iter()
            .filter(|listing| listing.price.is_none() && !listing.is_removed)
            .count();
        let nodes = listings.iter().map(|listing| (listing.price.unwrap_or(0.0), None)).collect();
        Some(Self { nodes, sum: Cost { nodes_without_price, ..Cost::default() } })
    }

    /// Work has come to the node, or left it.
    pub fn follow(&mut self, cluster: &Cluster, node: NodeId, now: Time) {
        let (price, since) = &mut self.nodes[node as usize];
        if cluster.is_in_use(node) {
            since.get_or_insert(now);
        } else if let Some(since) = since.take() {
            let hours = seconds(now - since) / 3600.0;
            (self.sum.node_hours, self.sum.cost) =
                (self.sum.node_hours + hours, self.sum.cost + hours * *price);
        }
    }

    /// Without an `end`, it is for an hour.
    pub fn sum_up(self, end: Option<Time>) -> Cost {
        let mut sum = Cost { is_for_an_hour: end.is_none(), ..self.sum };
        if end.is_none() {
            (sum.node_hours, sum.cost) = (0.0, 0.0);
        }
        for (price, since) in
            self.nodes.into_iter().filter_map(|(price, since)| Some((price, since?)))
        {
            let hours = end.map_or(1.0, |end| seconds(end - since) / 3600.0);
            (sum.node_hours, sum.cost) = (sum.node_hours + hours, sum.cost + hours * price);
        }
        sum
    }
}
