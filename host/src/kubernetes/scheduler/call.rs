//! The calls that the scheduler makes to the apiserver.

use std::fmt::{self, Display};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{Method, Request};
use kube::Client;
use serde_json::{Value, json};

use crate::cluster::Job;
use crate::kubernetes::client::with_causes;
use crate::kubernetes::refusal::shortened;
use crate::kubernetes::translation::facts::{PREEMPTED, PendingStatus, PodFacts};
use crate::kubernetes::translation::volumes::SELECTED_NODE;
use crate::text::from_json;

/// The apiserver gives a call up after this time, so none lands much later.
pub const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(12);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodName {
    pub fn of(pod: &PodFacts) -> Self {
        Self { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }

    pub fn of_job(job: &Job, uid: &str) -> Self {
        let (namespace, name) = job.name.split_once('/').unwrap_or_default();
        Self { namespace: namespace.into(), name: name.into(), uid: uid.into() }
    }
}

impl Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub enum Call {
    /// With the node.
    Bind(PodName, String),
    /// It is done if the pod is still there, and has no node.
    Verify(PodName),
    /// A dry run of a deletion.
    TryDelete(PodName),
    /// Tells a victim why it is about to be deleted, which its Job's failure policy can read.
    MarkDisrupted(PodName, String),
    /// With the pod's own grace period.
    Delete(PodName),
    SelectNode {
        namespace: String,
        claim: String,
        version: String,
        node: String,
    },
    /// It lands only on this version of the pod, and so never on one that has been bound meanwhile.
    Status {
        pod: PodName,
        version: u64,
        status: PendingStatus,
        is_first: bool,
    },
    Event {
        pod: PodName,
        is_warning: bool,
        reason: &'static str,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The object is gone, or no longer as the call took it to be.
    Conflict,
    /// The apiserver asks for a pause.
    Throttled(Duration),
    Refused(String),
    /// It may have landed, or may yet.
    Unknown(String),
}

impl Outcome {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Conflict => "conflict",
            Self::Throttled(_) => "throttled",
            Self::Refused(_) => "refused",
            Self::Unknown(_) => "unknown",
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(why) | Self::Unknown(why) => f.write_str(why),
            other => f.write_str(other.name()),
        }
    }
}

impl Call {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bind(..) => "bind",
            Self::Verify(_) => "verify",
            Self::TryDelete(_) => "try_delete",
            Self::MarkDisrupted(..) => "mark_disrupted",
            Self::Delete(_) => "delete",
            Self::SelectNode { .. } => "select_node",
            Self::Status { .. } => "status",
            Self::Event { .. } => "event",
        }
    }

    /// Its method, its path after that of the namespaces, and its body.
    fn parts(&self, scheduler: &str) -> (Method, String, Value) {
        let path = |pod: &PodName, part: &str| format!("{}/pods/{}{part}", pod.namespace, pod.name);
        let now = || format!("{:.0}", jiff::Timestamp::now());
        match self {
            Self::Bind(pod, node) => {
                let metadata = json!({ "name": pod.name, "uid": pod.uid });
                let body = json!({ "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": { "kind": "Node", "name": node } });
                (Method::POST, path(pod, "/binding"), body)
            }
            Self::Verify(pod) => (Method::GET, path(pod, ""), Value::Null),
            Self::MarkDisrupted(pod, why) => {
                let message = format!("{scheduler}: {why}");
                let condition = json!({ "type": "DisruptionTarget", "status": "True", "reason": PREEMPTED, "message": message, "lastTransitionTime": now() });
                (
                    Method::PATCH,
                    path(pod, "/status"),
                    json!({ "metadata": { "uid": pod.uid }, "status": { "conditions": [condition] } }),
                )
            }
            Self::TryDelete(pod) => {
                let body = json!({ "preconditions": { "uid": pod.uid }, "dryRun": ["All"] });
                (Method::DELETE, path(pod, ""), body)
            }
            Self::Delete(pod) => {
                (Method::DELETE, path(pod, ""), json!({ "preconditions": { "uid": pod.uid } }))
            }
            Self::SelectNode { namespace, claim, version, node } => {
                let metadata =
                    json!({ "resourceVersion": version, "annotations": { SELECTED_NODE: node } });
                (
                    Method::PATCH,
                    format!("{namespace}/persistentvolumeclaims/{claim}"),
                    json!({ "metadata": metadata }),
                )
            }
            Self::Status {
                pod,
                version,
                status: PendingStatus { reason, message, nominated },
                is_first,
            } => {
                let mut condition = json!({ "type": "PodScheduled", "status": "False", "reason": reason, "message": message });
                if *is_first {
                    condition["lastTransitionTime"] = now().into();
                }
                let status = json!({ "conditions": [condition], "nominatedNodeName": nominated });
                (
                    Method::PATCH,
                    path(pod, "/status"),
                    json!({ "metadata": { "resourceVersion": version.to_string() }, "status": status }),
                )
            }
            Self::Event { pod, is_warning, reason, message } => {
                let stem =
                    pod.name[..pod.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
                let body = json!({
                    "metadata": { "name": format!("{stem}.{:016x}", fastrand::u64(..)) },
                    "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid },
                    "type": if *is_warning { "Warning" } else { "Normal" },
                    "reason": reason,
                    "message": message,
                    "source": { "component": scheduler },
                    "reportingComponent": scheduler,
                    "firstTimestamp": now(),
                    "lastTimestamp": now(),
                    "count": 1,
                });
                (Method::POST, format!("{}/events", pod.namespace), body)
            }
        }
    }

    pub async fn make(&self, client: &Client, scheduler: &str) -> Outcome {
        let answer = tokio::time::timeout(CLIENT_TIMEOUT, self.exchange(client, scheduler)).await;
        let answer = answer.unwrap_or_else(|_| Err("the apiserver did not answer in time".into()));
        answer.unwrap_or_else(|error| Outcome::Unknown(with_causes(&*error)))
    }

    async fn exchange(
        &self,
        client: &Client,
        scheduler: &str,
    ) -> Result<Outcome, Box<dyn std::error::Error>> {
        let (method, path, body) = self.parts(scheduler);
        let format = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/v1/namespaces/{path}?timeout={}s", SERVER_TIMEOUT.as_secs()))
            .header(CONTENT_TYPE, format);
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(&body)? };
        let (head, body) = client.send(request.body(body.into())?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let object = || from_json::<Value>(&body).unwrap_or_default();
        let why = || {
            object()["message"]
                .as_str()
                .map_or_else(|| head.status.to_string(), |why| shortened(why).to_owned())
        };
        Ok(match (head.status.as_u16(), self) {
            (200..300, Self::Verify(pod)) => {
                let found = object();
                let is_pending =
                    found["metadata"]["uid"] == *pod.uid && found["spec"]["nodeName"].is_null();
                if is_pending { Outcome::Done } else { Outcome::Conflict }
            }
            (200..300, _) => Outcome::Done,
            (404 | 409, _) => Outcome::Conflict,
            (429, _) => {
                let seconds = head
                    .headers
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                Outcome::Throttled(
                    Duration::from_secs(seconds.unwrap_or(1).max(1)).min(LONGEST_RETRY_AFTER),
                )
            }
            (400..500, _) => Outcome::Refused(why()),
            _ => Outcome::Unknown(why()),
        })
    }
}
