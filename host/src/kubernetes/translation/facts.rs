//! The little that Berth keeps of a node or a pod.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::accounting::{self, Resources};
use super::gangs::{GangFacts, gang_of, time_limit_of};
use super::objects::{LabelMap, Node, Pod, Volume};
use super::pool::Pool;
use super::references::Reference;
use super::rules;
use crate::cluster::Time;
use crate::cluster::rules::{CORDON, Effect, NodeRules, PodRules, Taint};

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// The reason that a scheduler gives for the disruption of a victim.
pub const PREEMPTED: &str = "PreemptionByScheduler";
const MAX_ANNOTATION_BYTES: usize = 1024;

/// What the watch of the cluster reports.
#[derive(Clone, Serialize, Deserialize)]
pub enum Update {
    /// Objects of another kind, which is named in the plural.
    References(String, Change<Reference>),
    /// Berth cannot read objects of this kind.
    Unread(String),
    Nodes(Change<NodeFacts>),
    Pods(Change<PodFacts>),
}

impl Update {
    /// A first list goes after those that its objects depend on.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::References(..) | Self::Unread(_) => 0,
            Self::Nodes(_) => 1,
            Self::Pods(_) => 2,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change<T> {
    /// All that there was, by a list that started at this time.
    Listed(Time, Vec<T>),
    Applied(Box<T>),
    Deleted(Box<T>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeFacts {
    pub name: String,
    pub allocatable: Arc<Resources>,
    pub labels: Arc<LabelMap>,
    /// With that of a cordon, which a controller adds only a moment later.
    pub taints: Vec<Taint>,
    /// Only those that the config lists reach a plugin or a file.
    pub annotations: Arc<LabelMap>,
    /// Its `resourceVersion`.
    pub version: u64,
}

impl From<Node> for NodeFacts {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let taints = spec.taints.into_iter().filter_map(|taint| {
            Some(Taint { effect: taint.effect.parse().ok()?, key: taint.key, value: taint.value })
        });
        let mut taints: Vec<_> = taints.collect();
        let cordon = Taint { key: CORDON.into(), value: String::new(), effect: Effect::NoSchedule };
        taints.extend(Some(cordon).filter(|cordon| spec.unschedulable && !taints.contains(cordon)));
        Self {
            name: metadata.name,
            allocatable: accounting::allocatable(&status.allocatable).into(),
            labels: metadata.labels.into(),
            taints,
            annotations: metadata
                .annotations
                .into_iter()
                .filter(|(_, value)| value.len() <= MAX_ANNOTATION_BYTES)
                .collect::<LabelMap>()
                .into(),
            version: metadata.resource_version.parse().unwrap_or(0),
        }
    }
}

impl NodeFacts {
    /// Cordoned, not ready or unreachable.
    pub fn is_closed(&self) -> bool {
        self.taints.iter().any(Taint::closes_its_node)
    }
}

/// One copy of what many objects have in common.
#[derive(Default)]
pub struct Commons {
    templates: Pool<Arc<Template>>,
    allocatable: Pool<Arc<Resources>>,
    annotations: Pool<Arc<LabelMap>>,
}

pub trait Facts: Sized {
    fn shared(self, _: &mut Commons) -> Self {
        self
    }
}

impl Facts for Reference {}

impl Facts for NodeFacts {
    fn shared(self, commons: &mut Commons) -> Self {
        let (allocatable, annotations) = (
            commons.allocatable.share(self.allocatable),
            commons.annotations.share(self.annotations),
        );
        Self { allocatable, annotations, ..self }
    }
}

impl Facts for PodFacts {
    fn shared(self, commons: &mut Commons) -> Self {
        Self { template: commons.templates.share(self.template), ..self }
    }
}

/// What the replicas of a pod usually have in common.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template {
    pub namespace: String,
    /// Its controller, as `Kind/name`.
    pub owner: String,
    pub labels: LabelMap,
    pub selector: LabelMap,
    pub requests: Resources,
    pub priority: i32,
    pub never_preempts: bool,
    pub queue: Option<String>,
    pub policy: Option<String>,
    pub scheduler: String,
    /// Without what follows from other objects.
    pub node_rules: NodeRules,
    pub pod_rules: PodRules,
    /// It names a disk itself, and no volume says where that is.
    pub has_inline_disk: bool,
    pub gang: Option<GangFacts>,
    pub time_limit: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PodFacts {
    pub uid: String,
    pub name: String,
    pub template: Arc<Template>,
    pub volume_claims: Vec<String>,
    pub device_claims: Vec<DeviceClaim>,
    pub node: Option<String>,
    /// Succeeded or Failed, and so holding nothing.
    pub has_ended: bool,
    pub has_succeeded: bool,
    pub is_gated: bool,
    /// Why it is being ended before its time.
    pub disruption: Option<String>,
    /// Its `resourceVersion`.
    pub version: u64,
    /// In seconds since the epoch.
    pub created: i64,
    /// Likewise: when its grace period ends, if it is terminating.
    pub grace_ends: Option<i64>,
    /// What a scheduler has said of it, if it is pending.
    pub status: Option<Box<PendingStatus>>,
}

/// The condition `PodScheduled=False`, and `nominatedNodeName` or nothing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingStatus {
    pub reason: String,
    pub message: String,
    pub nominated: String,
}

/// The name of a ResourceClaim, which is empty until it is made, and that of its template.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceClaim {
    pub claim: String,
    pub template: String,
}

impl std::ops::Deref for PodFacts {
    type Target = Template;
    fn deref(&self) -> &Template {
        &self.template
    }
}

fn is_daemon(owner: &str) -> bool {
    owner.starts_with("DaemonSet/") || owner.starts_with("Node/")
}

impl From<Pod> for PodFacts {
    fn from(pod: Pod) -> Self {
        let (requests, pod_rules) = (accounting::requests(&pod), rules::of_pod_about_pods(&pod));
        let (gang, time_limit) = (gang_of(&pod.metadata), time_limit_of(&pod));
        let Pod { metadata, spec, status } = pod;
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        let owner =
            controller.map_or_else(String::new, |owner| format!("{}/{}", owner.kind, owner.name));
        let mut node_rules = rules::of_pod_about_nodes(&spec);
        // Each has an affinity to its own node, which says nothing once it is there.
        node_rules.affinity.retain(|_| spec.node_name.is_empty() || !is_daemon(&owner));

        let condition =
            |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let unscheduled = condition("PodScheduled").filter(|condition| condition.status != "True");
        let (reason, message) =
            unscheduled.map_or_default(|it| (it.reason.clone(), it.message.clone()));
        let pending =
            PendingStatus { reason, message, nominated: status.nominated_node_name.clone() };
        let pending =
            Some(pending).filter(|it| spec.node_name.is_empty() && *it != PendingStatus::default());
        let disruption =
            condition("DisruptionTarget").filter(|condition| condition.status == "True");
        let volume_claims = spec.volumes.iter().filter_map(|volume| {
            let generated = volume.ephemeral.map(|_| format!("{}-{}", metadata.name, volume.name));
            volume
                .persistent_volume_claim
                .as_ref()
                .map(|claim| claim.claim_name.clone())
                .or(generated)
        });
        let device_claims = spec.resource_claims.iter().map(|claim| {
            let generated =
                status.resource_claim_statuses.iter().find(|status| status.name == claim.name);
            DeviceClaim {
                claim: generated.unwrap_or(claim).resource_claim_name.clone(),
                template: claim.resource_claim_template_name.clone(),
            }
        });
        let is_inline_disk = |Volume {
                                  aws_elastic_block_store,
                                  azure_disk,
                                  gce_persistent_disk,
                                  iscsi,
                                  rbd,
                                  ..
                              }: &Volume| {
            [aws_elastic_block_store, azure_disk, gce_persistent_disk, iscsi, rbd]
                .iter()
                .any(|disk| disk.is_some())
        };
        Self {
            volume_claims: volume_claims.collect(),
            device_claims: device_claims.collect(),
            node: Some(spec.node_name).filter(|name| !name.is_empty()),
            has_ended: matches!(&*status.phase, "Succeeded" | "Failed"),
            has_succeeded: status.phase == "Succeeded",
            is_gated: !spec.scheduling_gates.is_empty(),
            disruption: disruption.map(|condition| condition.reason.clone()),
            version: metadata.resource_version.parse().unwrap_or(0),
            created: metadata.creation_timestamp.parse().map_or(0, jiff::Timestamp::as_second),
            grace_ends: metadata.deletion_timestamp.parse().ok().map(jiff::Timestamp::as_second),
            status: pending.map(Box::new),
            template: Arc::new(Template {
                namespace: metadata.namespace,
                owner,
                labels: metadata.labels,
                selector: spec.node_selector,
                requests,
                priority: spec.priority,
                never_preempts: spec.preemption_policy == "Never",
                // Any other annotation may hold a secret, and is not kept.
                queue: metadata.annotations.get("berth/queue").cloned(),
                policy: metadata.annotations.get("berth/policy").cloned(),
                scheduler: spec.scheduler_name.unwrap_or_else(|| DEFAULT_SCHEDULER.into()),
                node_rules,
                pod_rules,
                has_inline_disk: spec.volumes.iter().any(is_inline_disk),
                gang,
                time_limit,
            }),
            uid: metadata.uid,
            name: metadata.name,
        }
    }
}

impl PodFacts {
    /// Its name as a request, live and in a recording.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Why a scheduler's last attempt at it failed. A policy's refusal, and a binding that failed, reach
    /// the pod as an error.
    pub fn failed_attempt(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        matches!(&*status.reason, "Unschedulable" | "SchedulerError").then_some(&status.message)
    }

    /// A DaemonSet's pod or a static one, which belongs to its node.
    pub fn is_daemon(&self) -> bool {
        is_daemon(&self.owner)
    }
}
