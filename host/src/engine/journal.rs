//! What one iteration did, in order. Drivers and interceptors both read it.

use std::rc::Rc;

use berth_plugin_api::abi;

use super::Choice;
use crate::cluster::{Devices, Gang, Job, NodeId, NodeState, Placement, PolicyId, Time};

pub enum Entry {
    Decided(Decision),
    Released(Rc<Placement>, ReleaseReason),
    /// A running job now holds other amounts.
    Resized(Rc<Placement>),
    NodeChanged(NodeChange),
    /// A request had its turn, and got no node from this policy.
    Refused(Rc<Job>, RefusalCause, PolicyId),
    /// Work that has just been released made room for this job.
    Preempted(Rc<Placement>, Rc<Gang>),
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

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum RefusalCause {
    NoFit = abi::REFUSED_NO_FIT,
    Rule = abi::REFUSED_BY_RULE,
    Policy = abi::REFUSED_BY_POLICY,
    Hold = abi::REFUSED_BY_HOLD,
}

impl RefusalCause {
    /// For a choice that is no node.
    pub(super) fn of(choice: Choice) -> Self {
        match choice {
            Choice::Refused => Self::Policy,
            Choice::Barred => Self::Rule,
            Choice::NoFit | Choice::Node(_) => Self::NoFit,
        }
    }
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
