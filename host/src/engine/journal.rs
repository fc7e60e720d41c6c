//! What one iteration did, in order. Drivers and interceptors both read it.

use std::rc::Rc;

use berth_plugin_api::abi;

use crate::cluster::{Devices, Job, NodeId, NodeState, Placement, PolicyId, Time};

pub enum Entry {
    Decided(Decision),
    Released(Rc<Placement>, ReleaseReason),
    /// A running job now holds other amounts.
    Resized(Rc<Placement>),
    NodeChanged(NodeChange),
}

#[derive(Clone)]
pub struct Decision {
    pub kind: DecisionKind,
    pub job: Rc<Job>,
    pub node: Option<NodeId>,
    pub devices: Devices,
    /// Pinned work has no decider.
    pub by: Option<Decider>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Decider {
    pub policy: PolicyId,
    pub is_fallback: bool,
    pub is_shadow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum DecisionKind {
    Placed = abi::DECISION_PLACED,
    Unplaced = abi::DECISION_UNPLACED,
    Bound = abi::DECISION_BOUND,
    Abandoned = abi::DECISION_ABANDONED,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum ReleaseReason {
    Finished = abi::RELEASE_FINISHED,
    Evicted = abi::RELEASE_EVICTED,
    Withdrawn = abi::RELEASE_WITHDRAWN,
}

#[derive(Clone, Copy)]
pub struct NodeChange {
    pub node: NodeId,
    pub from: NodeState,
    pub to: NodeState,
}

impl Decision {
    pub fn is_shadow(&self) -> bool {
        self.by.is_some_and(|by| by.is_shadow)
    }

    /// Its kind and its flags, as the ABI has them.
    pub(super) fn codes(&self) -> (u32, u32) {
        let flag =
            |is_set: fn(Decider) -> bool, bit| if self.by.is_some_and(is_set) { bit } else { 0 };
        let flags = flag(|by| by.is_fallback, abi::DECIDED_BY_FALLBACK)
            | flag(|by| by.is_shadow, abi::DECIDED_BY_SHADOW);
        (self.kind as u32, flags)
    }
}

impl NodeChange {
    pub(super) fn view(self, time: Time) -> abi::NodeChange {
        let (previous_state, state) = (self.from as u32, self.to as u32);
        abi::NodeChange {
            struct_size: size_of::<abi::NodeChange>(),
            node: self.node,
            previous_state,
            state,
            time,
        }
    }
}
