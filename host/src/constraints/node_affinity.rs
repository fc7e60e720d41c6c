//! A node must match one term of the request's node affinity, and one of that of its volumes.

use super::{Rule, Violation};
use crate::cluster::rules::{DRA_LABEL, NodeRules, Selector};
use crate::cluster::{Cluster, NodeId, Shape};

pub struct NodeAffinity {
    name: &'static str,
    terms: fn(&NodeRules) -> &[Selector],
}

pub const OWN: NodeAffinity =
    NodeAffinity { name: "node affinity", terms: |rules| &rules.affinity };
pub const OF_VOLUMES: NodeAffinity =
    NodeAffinity { name: "volume's node affinity", terms: |rules| &rules.volume_affinity };

impl NodeAffinity {
    fn terms_of<'a>(&self, shape: &'a Shape) -> &'a [Selector] {
        shape.rules.as_deref().map_or(&[], self.terms)
    }
}

impl Rule for NodeAffinity {
    fn applies_to(&self, _: &Cluster, shape: &Shape) -> bool {
        !self.terms_of(shape).is_empty()
    }

    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        let terms = self.terms_of(shape);
        terms.is_empty() || terms.iter().any(|term| term.matches(|key| cluster.label(node, key)))
    }

    fn explain(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation> {
        let stated = |term: &Selector| {
            Selector(term.0.iter().filter(|each| each.key != DRA_LABEL).cloned().collect())
        };
        if self
            .terms_of(shape)
            .iter()
            .any(|term| stated(term).matches(|key| cluster.label(node, key)))
        {
            let how = if cluster.label(node, DRA_LABEL).is_some() {
                "GPUs only through DRA"
            } else {
                "no GPU through DRA"
            };
            return Violation::lasting(how, format!("it has {how}"));
        }
        let terms: Vec<_> = self.terms_of(shape).iter().map(|term| format!("`{term}`")).collect();
        Violation::lasting(
            &format!("{} not met", self.name),
            format!("it does not match {}", terms.join(" or ")),
        )
    }
}
