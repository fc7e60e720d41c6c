//! The gang and the time limit that a pod declares.

use serde::{Deserialize, Serialize};

use super::objects::{Metadata, Pod};
use crate::cluster::{SECOND, Time};
use crate::input::MAX_MEMBERS;

/// The key of a gang's name, and that of its size. Without one, a PodGroup of that name has the size.
const DECLARATIONS: [(&str, &str); 4] = [
    ("pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io/min-available"),
    ("kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"),
    ("scheduling.x-k8s.io/pod-group", ""),
    ("scheduling.k8s.io/group-name", ""),
];
const TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// The most that a table can hold.
const LONGEST_LIMIT_SECONDS: i64 = 9_000_000_000;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GangFacts {
    /// Within the pod's namespace.
    pub name: String,
    /// How many pods must start together. Any beyond those start one by one.
    pub size: Option<usize>,
    /// The key of a node label, or empty.
    pub within: String,
}

fn value<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata
        .labels
        .get(key)
        .or(metadata.annotations.get(key))
        .map(|value| value.trim())
        .filter(|value| !value.is_empty())
}

/// A size that no gang can have says nothing.
pub fn checked_size(size: usize) -> Option<usize> {
    (1..=MAX_MEMBERS).contains(&size).then_some(size)
}

pub fn gang_of(metadata: &Metadata) -> Option<GangFacts> {
    let (name, size) = DECLARATIONS
        .iter()
        .find_map(|(name, size)| Some((value(metadata, name)?, value(metadata, size))))?;
    // An annotation can be any text, and these go into a table.
    let is_name = |text: &&str| {
        text.len() <= 320 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    };
    Some(GangFacts {
        name: Some(name).filter(is_name)?.to_owned(),
        size: size.and_then(|size| checked_size(size.parse().ok()?)),
        within: value(metadata, TOPOLOGY).filter(is_name).unwrap_or_default().to_owned(),
    })
}

/// The shorter of the two that it can have.
pub fn time_limit_of(pod: &Pod) -> Option<Time> {
    let labelled = value(&pod.metadata, TIME_LIMIT).and_then(|seconds| seconds.parse().ok());
    let limits = labelled.into_iter().chain([pod.spec.active_deadline_seconds]);
    limits
        .filter(|seconds| (1..=LONGEST_LIMIT_SECONDS).contains(seconds))
        .min()
        .map(|seconds| seconds * SECOND)
}
