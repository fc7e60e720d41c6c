//! What describes a node.

use berth_plugin_api::abi;
use smallvec::SmallVec;

use super::rules::{NODE_NAME, Selector, Taint};
use super::{Labels, Time};

/// A node's index in the columns.
pub type NodeId = u32;

/// The most GPU devices that one node can have.
pub const MAX_DEVICES: i64 = 1024;

/// An amount of each resource, by id. It always holds CPU, memory and GPU, and never ends in a
/// further zero, so that equal amounts compare equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Amounts(SmallVec<i64, 4>);

impl Amounts {
    pub fn new(cpu: i64, memory: i64, gpu: i64) -> Self {
        Self(SmallVec::from([cpu, memory, gpu]))
    }

    #[inline]
    pub fn of(&self, resource: usize) -> i64 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn add(&mut self, resource: usize, amount: i64) {
        if amount != 0 {
            self.0.resize(self.0.len().max(resource + 1), 0);
            self.0[resource] = self.0[resource].saturating_add(amount);
        }
    }
}

impl<'a> std::iter::Sum<&'a Amounts> for Amounts {
    fn sum<I: Iterator<Item = &'a Amounts>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts
            .flat_map(|part| part.iter().enumerate())
            .for_each(|(resource, amount)| sum.add(resource, *amount));
        sum
    }
}

impl Default for Amounts {
    fn default() -> Self {
        Self::new(0, 0, 0)
    }
}

impl std::ops::Deref for Amounts {
    type Target = [i64];
    #[inline]
    fn deref(&self) -> &[i64] {
        &self.0
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct NodeSpec {
    pub name: Box<str>,
    pub capacity: Amounts,
    pub model: u32,
    pub partition: u32,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub annotations: Labels,
}

impl NodeSpec {
    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector
            .matches(|key| if key == NODE_NAME { Some(&self.name) } else { self.labels.get(key) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum NodeState {
    Absent = abi::NODE_ABSENT,
    Running = abi::NODE_RUNNING,
    Decommissioning = abi::NODE_DECOMMISSIONING,
    Decommissioned = abi::NODE_DECOMMISSIONED,
    Lost = abi::NODE_LOST,
}

impl NodeState {
    /// Whether the machine is there at all, in service or not.
    pub fn is_present(self) -> bool {
        !matches!(self, Self::Absent | Self::Lost)
    }
}

/// What can happen to a node.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeAction {
    /// Without a timeout, a first drain gets the default, and a repeated one keeps what it has.
    Drain(Option<Timeout>),
    Recommission,
    Lose,
    Join,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Timeout {
    After(Time),
    Never,
}
