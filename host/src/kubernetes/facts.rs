//! The little that Berth keeps of a node or a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod, PodSpec};
use serde::{Deserialize, Serialize};

use super::accounting::{self, Resources};
use crate::cluster::Time;

const QUEUE_ANNOTATION: &str = "berth/queue";
const POLICY_ANNOTATION: &str = "berth/policy";

pub type LabelMap = BTreeMap<String, String>;

/// What the watch of the cluster reports.
#[derive(Clone, Serialize, Deserialize)]
pub enum Update {
    Nodes(Change<NodeFacts>),
    Pods(Change<PodFacts>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change<T> {
    /// All that there was, by a list that started at this time.
    Listed(Time, Vec<T>),
    Applied(Box<T>),
    Deleted(Box<T>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub name: String,
    pub allocatable: Resources,
    pub labels: LabelMap,
    /// Cordoned, or not ready.
    pub is_closed: bool,
    /// Its PreferNoSchedule taints, as key and value.
    pub soft_taints: Vec<(String, String)>,
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let is_unready = status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status != "True");
        let soft_taints =
            spec.taints.into_iter().flatten().filter(|taint| taint.effect == "PreferNoSchedule");
        Self {
            name: node.metadata.name.unwrap_or_default(),
            allocatable: accounting::allocatable(status.allocatable.as_ref()),
            labels: node.metadata.labels.unwrap_or_default(),
            is_closed: spec.unschedulable == Some(true) || is_unready,
            soft_taints: soft_taints
                .map(|taint| (taint.key, taint.value.unwrap_or_default()))
                .collect(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PodFacts {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Its controller, as `Kind/name`.
    pub owner: String,
    pub labels: LabelMap,
    pub selector: LabelMap,
    pub requests: Resources,
    pub priority: i32,
    pub queue: Option<String>,
    pub policy: Option<String>,
    pub scheduler: String,
    pub node: Option<String>,
    /// Succeeded or Failed, and so holding nothing.
    pub has_ended: bool,
    /// A scheduler has tried it, and found no node.
    pub had_to_wait: bool,
}

impl From<Pod> for PodFacts {
    fn from(pod: Pod) -> Self {
        let requests = accounting::requests(&pod);
        let (metadata, spec, status) =
            (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let controller =
            metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let mut annotations = metadata.annotations.unwrap_or_default();
        Self {
            uid: metadata.uid.unwrap_or_default(),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            owner: controller
                .map_or_else(String::new, |owner| format!("{}/{}", owner.kind, owner.name)),
            labels: metadata.labels.unwrap_or_default(),
            selector: spec.node_selector.unwrap_or_default(),
            requests,
            priority: spec.priority.unwrap_or(0),
            queue: annotations.remove(QUEUE_ANNOTATION),
            policy: annotations.remove(POLICY_ANNOTATION),
            scheduler: spec.scheduler_name.unwrap_or_else(|| "default-scheduler".into()),
            node: spec.node_name.filter(|name| !name.is_empty()),
            has_ended: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            had_to_wait: status.conditions.iter().flatten().any(|condition| {
                condition.type_ == "PodScheduled"
                    // A policy's refusal reaches the pod as an error.
 && matches!(condition.reason.as_deref(), Some("Unschedulable" | "SchedulerError"))
            }),
        }
    }
}

impl PodFacts {
    /// Its name as a request, live and in a recording.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_daemon(&self) -> bool {
        self.owner.starts_with("DaemonSet/")
    }
}

/// Whether the pod has wishes that only kube-scheduler's own scoring would honour.
pub fn has_soft_preferences(spec: &PodSpec) -> bool {
    let affinity = spec.affinity.clone().unwrap_or_default();
    let preferred = [
        affinity
            .node_affinity
            .and_then(|rules| rules.preferred_during_scheduling_ignored_during_execution)
            .map(|terms| terms.len()),
        affinity
            .pod_affinity
            .and_then(|rules| rules.preferred_during_scheduling_ignored_during_execution)
            .map(|terms| terms.len()),
        affinity
            .pod_anti_affinity
            .and_then(|rules| rules.preferred_during_scheduling_ignored_during_execution)
            .map(|terms| terms.len()),
    ];
    preferred.into_iter().flatten().any(|terms| terms > 0)
        || spec
            .topology_spread_constraints
            .iter()
            .flatten()
            .any(|constraint| constraint.when_unsatisfiable == "ScheduleAnyway")
}

pub fn tolerates(spec: &PodSpec, (key, value): &(String, String)) -> bool {
    spec.tolerations.iter().flatten().any(|toleration| {
        let is_or_omits = |field: &Option<String>, wanted: &str| {
            field.as_deref().is_none_or(|text| text.is_empty() || text == wanted)
        };
        is_or_omits(&toleration.effect, "PreferNoSchedule")
            && is_or_omits(&toleration.key, key)
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref().unwrap_or_default() == value)
    })
}
