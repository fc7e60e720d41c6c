//! A request that names GPU models runs only on one of them.

use super::{Rule, Supply, Violation};
use crate::cluster::{Catalog, Cluster, NodeId, Shape};

pub struct GpuModel;

impl Rule for GpuModel {
    fn applies_to(&self, _: &Cluster, shape: &Shape) -> bool {
        !shape.models.is_empty()
    }

    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        shape.models.is_empty() || shape.is_pod() || shape.models.contains(&cluster.model(node))
    }

    fn explain(&self, cluster: &Cluster, _: &Shape, node: NodeId) -> Vec<Violation> {
        let model = cluster.catalog.models.get(cluster.model(node));
        Violation::lasting("another GPU model", format!("its GPU model is `{model}`"))
    }

    fn lack(&self, supply: &Supply, catalog: &Catalog, shape: &Shape) -> Option<String> {
        let first = shape.models.first().filter(|_| !shape.is_pod())?;
        let is_supplied = shape.models.iter().any(|model| supply.models.contains(model));
        (!is_supplied).then(|| format!("the GPU model `{}`", catalog.models.get(*first)))
    }
}
