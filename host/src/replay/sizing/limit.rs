//! What a timed workload must keep to on fewer nodes. It is the same for every way to place it.

use serde::{Deserialize, Serialize};

use crate::cluster::{SECOND, Time};
use crate::replay::summary::seconds;
use crate::replay::{Summary, Waits};

/// Any change of nodes moves the mean wait a little, so it may grow by this factor.
const MEAN_WAIT_SLACK: f64 = 1.1;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limit {
    pub(super) longest: Time,
    mean_seconds: Option<f64>,
    pub(super) evictions: u64,
    pub(super) mean_before_seconds: f64,
}

impl Limit {
    /// `whole` is the baseline's replay on all nodes. Without `max_wait` the mean counts too, since the
    /// longest wait alone would let one crowded pool excuse long waits in all the others.
    pub fn new(whole: &Summary, max_wait: Option<Time>) -> Self {
        let Waits { max, mean, .. } = whole.wait_seconds;
        Self {
            longest: max_wait.unwrap_or((max * SECOND as f64).round() as Time),
            mean_seconds: max_wait.is_none().then_some(mean * MEAN_WAIT_SLACK),
            evictions: whole.evictions,
            mean_before_seconds: mean,
        }
    }

    pub(super) fn allows(self, longest_seconds: f64, mean_seconds: f64) -> bool {
        longest_seconds <= seconds(self.longest)
            && self.mean_seconds.is_none_or(|most| mean_seconds <= most)
    }
}
