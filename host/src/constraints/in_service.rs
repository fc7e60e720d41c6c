//! Only a running node takes work. One that a taint has closed is left to the rule on taints.

use super::{Rule, Violation};
use crate::cluster::{Cluster, NodeId, Shape};

pub struct InService;

impl Rule for InService {
    fn allows(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> bool {
        cluster.is_open(node)
    }

    fn explain(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> Vec<Violation> {
        Violation::lasting(
            "not in service",
            format!("it is {:?}", cluster.state(node)).to_lowercase(),
        )
    }
}
