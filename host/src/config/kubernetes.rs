//! `[kubernetes]`: how `berth serve` meets the cluster.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::section::Section;
use crate::cluster::{SECOND, Time};
use crate::constraints::SoftPreferences;
use crate::problem::Problem;
use crate::units::{self, DecimalMark, Measure};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LiveMode {
    Extender,
    Observe,
    Scheduler,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KubernetesConfig {
    pub mode: LiveMode,
    pub scheduler_name: String,
    pub listen: SocketAddr,
    pub status_listen: Option<SocketAddr>,
    pub gpu_resource: String,
    /// The first that a node has holds its GPU model.
    pub gpu_model_labels: Vec<String>,
    pub partition_label: Option<String>,
    /// The keys of the node annotations that plugins see, and that a recording keeps.
    pub node_annotations: Vec<String>,
    pub soft_preferences: SoftPreferences,
    pub booking_timeout: Time,
    /// The most calls to the apiserver in a second, or 0.
    pub qps: f64,
    /// That of the Lease, which is named after the scheduler.
    pub lease_namespace: String,
    /// In bytes.
    pub record_limit: u64,
}

pub(super) fn kubernetes(mut section: Section) -> KubernetesConfig {
    let address = |text: String| {
        text.parse()
            .map_err(|_| Problem::new("must be an IP address and a port, such as 127.0.0.1:8686"))
    };
    let listen = section.checked("listen", |text| match address(text)? {
        address if SocketAddr::ip(&address).is_loopback() => Ok(address),
        _ => Err(Problem::new(
            "must be on loopback, since /filter books capacity and has no authentication",
        )
        .help("for probes and metrics, use `status_listen`")),
    });
    let record_limit = section.checked("record_limit", |text: String| {
        units::amount(&text, Measure::Memory, None, DecimalMark::Point)
            .map_err(|why| Problem::new(format!("`{text}` {why}")))
            .and_then(|bytes| match bytes {
                1..=MAX_RECORD_LIMIT => Ok(bytes as u64),
                _ => Err(Problem::new("must be above 0 and at most 1Gi")),
            })
    });
    let modes = [
        ("extender", LiveMode::Extender),
        ("observe", LiveMode::Observe),
        ("scheduler", LiveMode::Scheduler),
    ];
    let mode = section.choice("mode", &modes).unwrap_or(LiveMode::Extender);
    // As the scheduler, Berth names its Lease after itself.
    let scheduler_name = section.checked("scheduler_name", |name: String| {
        match mode != LiveMode::Scheduler || (name.len() <= 253 && name.split('.').all(is_a_word)) {
            true => Ok(name),
            false => Err(Problem::new("must be a name of lower-case letters, digits, `-` and `.`")),
        }
    });
    let lease_namespace = section.checked("lease_namespace", |name: String| {
        match name.len() <= 63 && is_a_word(&name) {
            true => Ok(name),
            false => Err(Problem::new("must be a name of lower-case letters, digits and `-`")),
        }
    });
    KubernetesConfig {
        mode,
        scheduler_name: scheduler_name.unwrap_or_else(|| "berth".into()),
        listen: listen.unwrap_or((Ipv4Addr::LOCALHOST, 8686).into()),
        status_listen: section.checked("status_listen", address),
        gpu_resource: section.get("gpu_resource").unwrap_or_else(|| "nvidia.com/gpu".into()),
        gpu_model_labels: section
            .get("gpu_model_label")
            .map_or(GPU_MODEL_LABELS.map(String::from).into(), |label| vec![label]),
        partition_label: section.get("partition_label"),
        node_annotations: section.get("node_annotations").unwrap_or_default(),
        soft_preferences: section
            .choice("soft_preferences", &SoftPreferences::NAMES)
            .unwrap_or_default(),
        booking_timeout: section.timeout("booking_timeout").unwrap_or(3600 * SECOND),
        qps: section
            .number("qps", "0, for no limit, or at least 1", |qps| qps == 0.0 || qps >= 1.0)
            .unwrap_or(200.0),
        lease_namespace: lease_namespace.unwrap_or_else(|| "kube-system".into()),
        record_limit: record_limit.unwrap_or(64 << 20),
    }
}

/// Whether Kubernetes takes this as a name, or as a part of one between dots.
fn is_a_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

/// What a replay can read back.
const MAX_RECORD_LIMIT: i64 = 1 << 30;
/// Those of GPU Feature Discovery, GKE, Karpenter and the cluster autoscaler on AWS.
const GPU_MODEL_LABELS: [&str; 4] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
];
