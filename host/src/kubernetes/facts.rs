//! The little that Berth keeps of a node or a pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::accounting::{self, Resources};
use super::objects::{Node, Pod, PodSpec};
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
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let is_unready = status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status != "True");
        let soft_taints =
            spec.taints.into_iter().filter(|taint| taint.effect == "PreferNoSchedule");
        Self {
            name: metadata.name,
            allocatable: accounting::allocatable(&status.allocatable),
            labels: metadata.labels,
            is_closed: spec.unschedulable || is_unready,
            soft_taints: soft_taints.map(|taint| (taint.key, taint.value)).collect(),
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
    /// Its `resourceVersion`.
    pub version: u64,
    /// Why a scheduler's last attempt at it failed.
    pub failed_attempt: Option<String>,
}

impl From<Pod> for PodFacts {
    fn from(pod: Pod) -> Self {
        let requests = accounting::requests(&pod);
        let Pod { mut metadata, spec, status } = pod;
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        // A policy's refusal, and a binding that failed, reach the pod as an error.
        let failed_attempt = status.conditions.into_iter().find(|condition| {
            condition.r#type == "PodScheduled"
                && matches!(&*condition.reason, "Unschedulable" | "SchedulerError")
        });
        Self {
            uid: metadata.uid,
            namespace: metadata.namespace,
            name: metadata.name,
            owner: controller
                .map_or_else(String::new, |owner| format!("{}/{}", owner.kind, owner.name)),
            labels: metadata.labels,
            selector: spec.node_selector,
            requests,
            priority: spec.priority,
            queue: metadata.annotations.remove(QUEUE_ANNOTATION),
            policy: metadata.annotations.remove(POLICY_ANNOTATION),
            scheduler: spec.scheduler_name.unwrap_or_else(|| "default-scheduler".into()),
            node: Some(spec.node_name).filter(|name| !name.is_empty()),
            has_ended: matches!(&*status.phase, "Succeeded" | "Failed"),
            version: metadata.resource_version.parse().unwrap_or(0),
            failed_attempt: failed_attempt.map(|condition| condition.message),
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

/// Whether the pod has preferences that only kube-scheduler's own scoring would honour.
pub fn has_soft_preferences(spec: &PodSpec) -> bool {
    let affinity = spec.affinity.clone();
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
            .any(|constraint| constraint.when_unsatisfiable == "ScheduleAnyway")
}

pub fn tolerates(spec: &PodSpec, (key, value): &(String, String)) -> bool {
    spec.tolerations.iter().any(|toleration| {
        let is_or_omits = |field: &Option<String>, wanted: &str| {
            field.as_deref().is_none_or(|text| text.is_empty() || text == wanted)
        };
        is_or_omits(&toleration.effect, "PreferNoSchedule")
            && is_or_omits(&toleration.key, key)
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref().unwrap_or_default() == value)
    })
}
