//! A node must have every label of the request's selector.

use super::{Rule, Supply, Violation};
use crate::cluster::{Catalog, Cluster, NodeId, Shape};

pub struct Selector;

impl Rule for Selector {
    fn applies_to(&self, _: &Cluster, shape: &Shape) -> bool {
        !shape.selector.is_empty()
    }

    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        cluster.labels(node).contains_all(&shape.selector)
    }

    fn explain(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation> {
        let lacking = shape
            .selector
            .iter()
            .filter(|(key, value)| cluster.labels(node).get(key) != Some(value));
        let lacking: Vec<_> = lacking.map(|(key, value)| format!("{key}={value}")).collect();
        Violation::lasting("selector not met", format!("it lacks {}", lacking.join(", ")))
    }

    fn lack(&self, supply: &Supply, _: &Catalog, shape: &Shape) -> Option<String> {
        let lacking = shape.selector.iter().find(|label| !supply.has_label(*label));
        lacking.map(|(key, value)| format!("the label `{key}={value}`"))
    }
}
