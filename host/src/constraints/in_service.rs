//! Only a running node takes work.

use super::{Rule, Supply, Violation};
use crate::cluster::{Catalog, Cluster, NodeId, NodeState, Shape};

pub struct InService;

impl Rule for InService {
    fn allows(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> bool {
        cluster.state(node) == NodeState::Running
    }

    fn explain(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> Vec<Violation> {
        Violation::lasting(
            "not in service",
            format!("it is {:?}", cluster.state(node)).to_lowercase(),
        )
    }

    fn lack(&self, _: &Supply, _: &Catalog, _: &Shape) -> Option<String> {
        None
    }
}
