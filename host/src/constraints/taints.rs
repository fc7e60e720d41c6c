//! A request must tolerate each of a node's taints, but for the soft ones.

use super::{LASTING, Rule, Violation};
use crate::cluster::rules::{CORDON, Taint};
use crate::cluster::{Cluster, NodeId, Shape};

pub struct Taints;

/// The soft ones too.
pub fn untolerated<'a>(
    cluster: &'a Cluster,
    shape: &'a Shape,
    node: NodeId,
) -> impl Iterator<Item = &'a Taint> {
    cluster
        .taints(node)
        .iter()
        .filter(|taint| !shape.rules.as_ref().is_some_and(|rules| rules.tolerates(taint)))
}

impl Rule for Taints {
    fn applies_to(&self, cluster: &Cluster, _: &Shape) -> bool {
        cluster.has_hard_taints()
    }

    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        untolerated(cluster, shape, node).all(Taint::is_soft)
    }

    fn explain(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation> {
        let barring = untolerated(cluster, shape, node).filter(|taint| !taint.is_soft());
        let explained = barring.flat_map(|taint| match &*taint.key {
            // A cordon is meant to be lifted, so such a node is nearer than one that will never do.
            CORDON => vec![Violation {
                cause: "cordoned".into(),
                detail: "it is cordoned".into(),
                distance: LASTING / 2.0,
                order: (0, 0),
            }],
            key => Violation::lasting(
                &format!("taint {key} not tolerated"),
                format!("it has the taint {taint}"),
            ),
        });
        explained.collect()
    }
}
