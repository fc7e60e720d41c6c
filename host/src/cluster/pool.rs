//! What people call a group of like nodes.

use super::rules::ZONE;
use super::{Amounts, CPU, Catalog, GPU, Labels, MEMORY};

const INSTANCE_TYPES: [&str; 3] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type", "instance-type"];
/// Those of Karpenter, EKS, GKE and AKS, and two that people write.
const POOLS: [&str; 6] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "pool",
];

pub fn instance_type(labels: &Labels) -> Option<&str> {
    INSTANCE_TYPES.iter().find_map(|key| labels.get(key))
}

pub fn zone(labels: &Labels) -> Option<&str> {
    labels.get(ZONE).or(labels.get("zone"))
}

/// Its pool or partition, and then its instance type or else its size.
pub fn pool_name(
    catalog: &Catalog,
    labels: &Labels,
    (partition, model): (u32, u32),
    capacity: &Amounts,
) -> String {
    let pool =
        POOLS.iter().find_map(|key| labels.get(key)).unwrap_or(catalog.partitions.get(partition));
    let size = || {
        let had = [CPU, MEMORY, GPU].into_iter().filter(|resource| capacity.of(*resource) > 0);
        let words = had.map(|resource| catalog.amount_in_words(resource, capacity.of(resource)));
        format!("{} {}", Vec::from_iter(words).join(", "), catalog.models.get(model))
            .trim()
            .to_owned()
    };
    let kind = instance_type(labels).map_or_else(size, str::to_owned);
    if pool.is_empty() { kind } else { format!("{pool} ({kind})") }
}
