//! A node must have room for each resource that the request asks for.

use multiversion::multiversion;

use super::{LASTING, Rule, Supply, Violation};
use crate::cluster::{Catalog, Cluster, GPU, MEMORY, NodeId, Nodes, Shape, WHOLE_DEVICE};

pub struct Resources;

impl Rule for Resources {
    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        (0..shape.demand.len()).all(|resource| has_room(cluster, shape, node, resource))
    }

    fn explain(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation> {
        let short =
            (0..shape.demand.len()).filter(|resource| !has_room(cluster, shape, node, *resource));
        short.map(|resource| shortage(cluster, node, resource, shape.demand[resource])).collect()
    }

    fn lack(&self, supply: &Supply, catalog: &Catalog, shape: &Shape) -> Option<String> {
        let resource =
            shape.demand.iter().zip(&supply.largest).position(|(demand, most)| demand > most)?;
        Some(format!("enough {}", catalog.resources.get(resource as u32)))
    }
}

/// What is not asked for is not checked, so a request fits a node that is overfull of it.
#[inline]
pub fn least_room(demand: i64) -> i64 {
    if demand > 0 { demand } else { i64::MIN }
}

#[inline]
fn has_room(cluster: &Cluster, shape: &Shape, node: NodeId, resource: usize) -> bool {
    cluster.room(resource)[node as usize] >= least_room(shape.demand[resource])
}

/// Clears the mask where a resource beyond CPU, memory and GPU is short.
pub fn mask_named(cluster: &Cluster, shape: &Shape, nodes: Nodes, mask: &mut [u8]) {
    for (resource, &demand) in
        shape.demand.iter().enumerate().skip(GPU + 1).filter(|(_, demand)| **demand > 0)
    {
        let room = cluster.room(resource);
        match nodes.ids().first().filter(|_| nodes.is_consecutive()) {
            Some(&first) => keep_roomy(mask, &room[first as usize..], demand),
            None => mask
                .iter_mut()
                .zip(nodes.ids())
                .for_each(|(fits, node)| *fits &= u8::from(room[*node as usize] >= demand)),
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub(super) fn keep_roomy(mask: &mut [u8], room: &[i64], demand: i64) {
    mask.iter_mut().zip(room).for_each(|(fits, room)| *fits &= u8::from(*room >= demand));
}

/// The rule for the resources beyond CPU, memory and GPU.
#[inline]
pub fn has_named(cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
    (GPU + 1..shape.demand.len()).all(|resource| has_room(cluster, shape, node, resource))
}

fn shortage(cluster: &Cluster, node: NodeId, resource: usize, needed: i64) -> Violation {
    let words = |amount| cluster.catalog.amount_in_words(resource, amount);
    let (free, room) = (cluster.free(node, resource), cluster.room(resource)[node as usize]);
    let remark = match resource {
        GPU if room == free => String::new(),
        GPU if needed < WHOLE_DEVICE => format!(", but at most {} on one device", words(room)),
        GPU => format!(", but {} idle devices", room.max(0) / WHOLE_DEVICE),
        MEMORY if words(free) == words(needed) => {
            format!(", which is {} too little", words(needed - free))
        }
        _ => String::new(),
    };
    let too_small = if cluster.capacity(node, resource) < needed { LASTING } else { 0.0 };
    Violation {
        cause: format!("too little free {}", cluster.catalog.resources.get(resource as u32)),
        detail: format!(
            "it has {} free{remark}, and the request needs {}",
            words(free),
            words(needed)
        ),
        distance: too_small + 1.0 - room as f64 / needed as f64,
        order: (0, resource),
    }
}
