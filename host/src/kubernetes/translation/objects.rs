//! The fields of each kind of object that Berth uses. No other is parsed, so no other can be in the way:
//! the apiserver accepts dates, for one, that no date library does.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelector, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub type LabelMap = BTreeMap<String, String>;
pub type Quantities = BTreeMap<String, Quantity>;

/// Declares structs of which the apiserver may leave out any field, or make it null.
macro_rules! objects {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[allow(clippy::upper_case_acronyms, reason = "kinds have their own names")]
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
        creation_timestamp: String,
        deletion_timestamp: String,
        labels: LabelMap,
        annotations: LabelMap,
        owner_references: Vec<OwnerReference>,
    }
    Identity { name: String, namespace: String, uid: String, resource_version: String }
    Identified { metadata: Identity }
    OwnerReference { kind: String, name: String, controller: bool }
    Condition { r#type: String, status: String, reason: String, message: String }

    Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    Taint { key: String, value: String, effect: String }
    NodeStatus { allocatable: Quantities }

    Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec {
        scheduler_name: Option<String>,
        node_name: String,
        priority: i32,
        preemption_policy: String,
        active_deadline_seconds: i64,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: ResourceRequirements,
        overhead: Quantities,
        node_selector: LabelMap,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<TopologySpreadConstraint>,
        host_network: bool,
        scheduling_gates: Vec<IgnoredAny>,
        volumes: Vec<Volume>,
        resource_claims: Vec<PodClaim>,
    }
    Container { name: String, restart_policy: String, resources: ResourceRequirements, ports: Vec<Port> }
    Volume {
        name: String,
        persistent_volume_claim: Option<ClaimReference>,
        ephemeral: Option<IgnoredAny>,
        aws_elastic_block_store: Option<IgnoredAny>,
        azure_disk: Option<IgnoredAny>,
        gce_persistent_disk: Option<IgnoredAny>,
        iscsi: Option<IgnoredAny>,
        rbd: Option<IgnoredAny>,
    }
    ClaimReference { claim_name: String }
    PodClaim { name: String, resource_claim_name: String, resource_claim_template_name: String }
    PodStatus {
        phase: String,
        nominated_node_name: String,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
        resource_claim_statuses: Vec<PodClaim>,
    }
    ContainerStatus {
        name: String,
        resources: Option<ResourceRequirements>,
        allocated_resources: Quantities,
    }

    Namespace { metadata: Metadata }
    Service { metadata: Metadata, spec: ServiceSpec }
    ServiceSpec { selector: LabelMap }
    PersistentVolume { metadata: Metadata, spec: VolumeSpec }
    VolumeSpec {
        node_affinity: VolumeAffinity,
        claim_ref: Metadata,
        csi: CsiVolume,
        aws_elastic_block_store: Option<IgnoredAny>,
        azure_disk: Option<IgnoredAny>,
        gce_persistent_disk: Option<IgnoredAny>,
    }
    CsiVolume { driver: String }
    VolumeAffinity { required: Option<NodeSelector> }
    PersistentVolumeClaim { metadata: Metadata, spec: VolumeClaimSpec }
    VolumeClaimSpec {
        volume_name: String,
        access_modes: Vec<String>,
        storage_class_name: String,
        selector: Option<IgnoredAny>,
    }
    StorageClass {
        metadata: Metadata,
        provisioner: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<Topology>,
    }
    Topology { match_label_expressions: Vec<TopologyLabel> }
    TopologyLabel { key: String, values: Vec<String> }
    CSINode { metadata: Metadata, spec: CsiNodeSpec }
    CsiNodeSpec { drivers: Vec<CsiDriver> }
    CsiDriver { name: String, allocatable: AttachLimit }
    AttachLimit { count: Option<i64> }

    PodDisruptionBudget { metadata: Metadata, spec: BudgetSpec, status: BudgetStatus }
    BudgetSpec { selector: Option<LabelSelector> }
    BudgetStatus { disruptions_allowed: i64 }

    ResourceSlice { metadata: Metadata, spec: SliceSpec }
    SliceSpec { driver: String, node_name: String, pool: Pool, devices: Vec<Device> }
    Pool { name: String, generation: i64 }
    Device { attributes: BTreeMap<String, Attribute> }
    Attribute { string: Option<String> }
    ResourceClaim { metadata: Metadata, spec: ClaimSpec, status: ClaimStatus }
    ResourceClaimTemplate { metadata: Metadata, spec: TemplateSpec }
    TemplateSpec { spec: ClaimSpec }
    ClaimSpec { devices: DeviceClaim }
    DeviceClaim { requests: Vec<DeviceRequest>, constraints: Vec<IgnoredAny> }
    DeviceRequest { exactly: Option<ExactRequest> }
    ExactRequest {
        device_class_name: String,
        allocation_mode: String,
        count: Option<i64>,
        selectors: Vec<IgnoredAny>,
        admin_access: bool,
    }
    ClaimStatus { allocation: Allocation, reserved_for: Vec<Consumer> }
    Allocation { devices: AllocatedDevices }
    AllocatedDevices { results: Vec<AllocatedDevice> }
    AllocatedDevice { driver: String, admin_access: bool }
    Consumer { name: String }

    PodGroup { metadata: Metadata, spec: PodGroupSpec }
    VolcanoPodGroup { metadata: Metadata, spec: PodGroupSpec }
    PodGroupSpec { min_member: usize }
}

impl Identity {
    /// That of an object of any kind, whatever else is wrong with it.
    pub fn of(json: &str) -> Self {
        serde_json::from_str::<Identified>(json).unwrap_or_default().metadata
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

/// A kind of object that Berth reads.
pub trait Object: serde::de::DeserializeOwned + 'static {
    const KIND: &str;
    const PLURAL: &str;
    const GROUP: &str;
    const VERSION: &str;
    /// The name that its objects are kept under.
    const KEY: &str;

    fn metadata(&self) -> &Metadata;
    /// An object of which nothing else is known.
    fn identified_by(metadata: Metadata) -> Self;
}

macro_rules! kinds {
    ($($kind:ident $plural:literal $group:literal $version:literal $(as $key:literal)?,)*) => {$(
        impl Object for $kind {
            const KIND: &str = stringify!($kind);
            const PLURAL: &str = $plural;
            const GROUP: &str = $group;
            const VERSION: &str = $version;
            const KEY: &str = [$($key,)? $plural][0];

            fn metadata(&self) -> &Metadata {
                &self.metadata
            }

            #[allow(clippy::needless_update, reason = "a namespace has nothing else")]
            fn identified_by(metadata: Metadata) -> Self {
                Self { metadata, ..Self::default() }
            }
        }
    )*};
}

kinds! {
    Node "nodes" "" "v1",
    Pod "pods" "" "v1",
    Namespace "namespaces" "" "v1",
    Service "services" "" "v1",
    PersistentVolume "persistentvolumes" "" "v1",
    PersistentVolumeClaim "persistentvolumeclaims" "" "v1",
    ResourceSlice "resourceslices" "resource.k8s.io" "v1",
    ResourceClaim "resourceclaims" "resource.k8s.io" "v1",
    ResourceClaimTemplate "resourceclaimtemplates" "resource.k8s.io" "v1",
    PodGroup "podgroups" "scheduling.x-k8s.io" "v1alpha1",
    VolcanoPodGroup "podgroups" "scheduling.volcano.sh" "v1beta1" as "podgroups.scheduling.volcano.sh",
    StorageClass "storageclasses" "storage.k8s.io" "v1",
    CSINode "csinodes" "storage.k8s.io" "v1",
    PodDisruptionBudget "poddisruptionbudgets" "policy" "v1",
}
