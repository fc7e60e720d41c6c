//! What a live worker and its supervisor tell each other.

use serde::{Deserialize, Serialize};

use super::translation::facts::{PodFacts, Update};
use crate::cluster::Time;
use crate::failure::Culprit;

/// From the worker.
#[derive(Serialize, Deserialize)]
pub enum Note {
    /// Every instance is made. These policies cannot do without a config.
    Loaded {
        need_config: Vec<String>,
    },
    /// It knows the cluster, and waits for `TakeOver`.
    Listed,
    /// It has answered its last request.
    Retired(Vec<Booking>),
    /// An instance failed, and the worker went on without it.
    Ejected(Culprit),
    /// Nodes that are gone take up much of its memory, which only a new worker frees.
    NeedsRenewal,
    /// For the recording.
    Saw(Time, Update),
    /// A pod has entered the queue, with its place among those that did so at that time.
    Queued(Time, String, u64),
    Booked(Time, Box<PodFacts>),
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Instruction {
    TakeOver(Vec<Booking>),
    History(History),
    Retire,
}

/// Room that is kept for a pod until it is bound.
#[derive(Clone, Serialize, Deserialize)]
pub struct Booking {
    pub pod: PodFacts,
    pub node: String,
    pub since: Time,
    pub until: Time,
}

/// What outlasts a worker, for its metrics.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// Each instance that has failed, and how often.
    pub faults: Vec<(Culprit, u64)>,
    pub ejected: Vec<Culprit>,
    pub restarts: u64,
    pub renewals: u64,
    pub reloads: u64,
    pub failed_reloads: u64,
    /// Whether the last resort serves alone.
    pub is_degraded: bool,
}
