//! The fields of a node and a pod that Berth uses. No other is parsed, so no other can be in the way:
//! the apiserver accepts dates, for one, that no date library does.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;

pub type Quantities = BTreeMap<String, Quantity>;

/// Declares structs of which the apiserver may leave out any field, or make it null.
macro_rules! objects {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $(#[serde(default, deserialize_with = "or_default")] pub $field: $type,)*
        }
    )*};
}

fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

objects! {
    Metadata {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        owner_references: Vec<OwnerReference>,
    }
    OwnerReference { kind: String, name: String, controller: bool }
    Condition { r#type: String, status: String, reason: String, message: String }

    Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    Taint { key: String, value: String, effect: String }
    NodeStatus { allocatable: Quantities, conditions: Vec<Condition> }

    Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec {
        scheduler_name: Option<String>,
        node_name: String,
        priority: i32,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: ResourceRequirements,
        overhead: Quantities,
        node_selector: BTreeMap<String, String>,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<TopologySpreadConstraint>,
    }
    Container { name: String, restart_policy: String, resources: ResourceRequirements }
    PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus {
        name: String,
        resources: Option<ResourceRequirements>,
        allocated_resources: Quantities,
    }
}

/// A kind of object that Berth watches.
pub trait Object: serde::de::DeserializeOwned + 'static {
    const KIND: &str;
    const PLURAL: &str;

    fn metadata(&self) -> &Metadata;
    /// An object of which nothing else is known.
    fn identified_by(metadata: Metadata) -> Self;
}

macro_rules! watched {
    ($kind:ident, $plural:literal) => {
        impl Object for $kind {
            const KIND: &str = stringify!($kind);
            const PLURAL: &str = $plural;

            fn metadata(&self) -> &Metadata {
                &self.metadata
            }

            fn identified_by(metadata: Metadata) -> Self {
                Self { metadata, ..Self::default() }
            }
        }
    };
}
watched!(Node, "nodes");
watched!(Pod, "pods");
