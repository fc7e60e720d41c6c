//! A request runs only in its own partition.

use super::{Rule, Supply, Violation};
use crate::cluster::{Catalog, Cluster, NodeId, Shape};

pub struct Partition;

impl Rule for Partition {
    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        shape.is_pod() || cluster.partition(node) == shape.partition
    }

    fn explain(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> Vec<Violation> {
        let partition = cluster.catalog.partitions.get(cluster.partition(node));
        Violation::lasting("another partition", format!("it is in partition `{partition}`"))
    }

    fn lack(&self, supply: &Supply, catalog: &Catalog, shape: &Shape) -> Option<String> {
        (!shape.is_pod() && !supply.partitions.contains(&shape.partition))
            .then(|| format!("the partition `{}`", catalog.partitions.get(shape.partition)))
    }
}
