//! `[kubernetes]`: how `berth serve` meets the cluster.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::section::Section;
use crate::cluster::{SECOND, Time};
use crate::problem::Problem;
use crate::units::{self, DecimalMark, Measure};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LiveMode {
    Extender,
    Observe,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KubernetesConfig {
    pub mode: LiveMode,
    pub scheduler_name: String,
    pub listen: SocketAddr,
    pub status_listen: Option<SocketAddr>,
    pub gpu_resource: String,
    pub gpu_model_label: String,
    pub partition_label: Option<String>,
    /// Whether a pod with soft preferences is left to kube-scheduler's own scoring.
    pub keeps_soft_preferences: bool,
    pub booking_timeout: Time,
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
    KubernetesConfig {
        mode: section
            .choice("mode", &[("extender", LiveMode::Extender), ("observe", LiveMode::Observe)])
            .unwrap_or(LiveMode::Extender),
        scheduler_name: section.get("scheduler_name").unwrap_or_else(|| "berth".into()),
        listen: listen.unwrap_or((Ipv4Addr::LOCALHOST, 8686).into()),
        status_listen: section.checked("status_listen", address),
        gpu_resource: section.get("gpu_resource").unwrap_or_else(|| "nvidia.com/gpu".into()),
        gpu_model_label: section
            .get("gpu_model_label")
            .unwrap_or_else(|| "nvidia.com/gpu.product".into()),
        partition_label: section.get("partition_label"),
        keeps_soft_preferences: section
            .choice("soft_preferences", &[("keep", true), ("ignore", false)])
            .unwrap_or(true),
        booking_timeout: section.timeout("booking_timeout").unwrap_or(3600 * SECOND),
        record_limit: record_limit.unwrap_or(64 << 20),
    }
}

/// What a replay can read back.
const MAX_RECORD_LIMIT: i64 = 1 << 30;
