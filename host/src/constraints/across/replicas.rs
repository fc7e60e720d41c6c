//! The two preferences that every pod has without stating them.

use super::Context;
use super::census::residents;
use super::spread::Crowding;
use crate::cluster::rules::{HOSTNAME, Selector, Spread, ZONE};
use crate::cluster::{GPU, Shape};

const CONTROLLERS: [&str; 3] = ["ReplicaSet/", "StatefulSet/", "ReplicationController/"];
/// Each key with kube-scheduler's `maxSkew`, and the share of GPU replicas that a domain may hold.
const TOPOLOGIES: [(&str, u32, i64); 2] = [(HOSTNAME, 3, 3), (ZONE, 5, 2)];

/// A pod counts as 1 of its node's `pods` whatever it requests.
pub fn requests_nothing(shape: &Shape) -> bool {
    shape.is_pod() && shape.demand[..=GPU] == [0; 3] && shape.demand.iter().sum::<i64>() <= 1
}

/// How the pod's replicas lie over hosts and zones, or nothing if it has none. For a pod that asks
/// for GPUs, a count is how far one more would take its domain over its share.
pub(super) fn crowding(context: &mut Context) -> Vec<Crowding> {
    let (job, service) = (context.job, &context.rules.service);
    let owner = Some(&*job.tags.owner)
        .filter(|owner| CONTROLLERS.iter().any(|kind| owner.starts_with(kind)));
    if !job.shape.is_pod()
        || !context.rules.spread.is_empty()
        || (owner.is_none() && service.is_empty())
    {
        return Vec::new();
    }
    let peers = context.peers(service, owner);
    let replicas = 1 + residents(peers.iter().copied()).map(|(_, count)| count).sum::<i64>();
    let crowdings = TOPOLOGIES.map(|(key, max_skew, parts)| {
        let spread = Spread::over(key, max_skew, Selector::default());
        let mut crowding = context.crowding(&spread, &peers, context.cluster.present());
        if job.shape.demand.of(GPU) > 0 {
            let share = (replicas + parts - 1) / parts;
            crowding
                .counts
                .0
                .iter_mut()
                .for_each(|(count, _)| *count = (*count + 1 - share).max(0));
            crowding.max_skew = 1;
        }
        crowding
    });
    crowdings.into()
}
