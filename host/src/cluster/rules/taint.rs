//! Taints, and the tolerations that let work past them.

use berth_plugin_api::abi;
use serde::{Deserialize, Serialize};

pub const CORDON: &str = "node.kubernetes.io/unschedulable";
/// The keys of the taints with which Kubernetes takes a node out of service.
const CLOSING_KEYS: [&str; 3] =
    [CORDON, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    /// It points into the taint.
    pub(in crate::cluster) fn view(&self) -> abi::Taint {
        let effect = match self.effect {
            Effect::NoSchedule => abi::TAINT_NO_SCHEDULE,
            Effect::PreferNoSchedule => abi::TAINT_PREFER_NO_SCHEDULE,
            Effect::NoExecute => abi::TAINT_NO_EXECUTE,
        };
        abi::Taint { key: abi::Str::new(&self.key), value: abi::Str::new(&self.value), effect }
    }

    pub fn is_soft(&self) -> bool {
        self.effect == Effect::PreferNoSchedule
    }

    pub fn closes_its_node(&self) -> bool {
        !self.is_soft() && CLOSING_KEYS.contains(&&*self.key)
    }
}

/// An empty key, and each part that is absent, stands for any.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<Effect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}
