//! What the jobs of a class have in common.

use std::hash::Hash;
use std::rc::Rc;

use super::territory::ByTerritory;
use crate::cluster::{CPU, Gang, Layout, Projection, Shape, ShapeKey, Tags};
use crate::constraints::AcrossNodes;
use crate::engine::refusals::RefusalKey;

/// Compares a shape by its territory, and by the power of two of its CPU. A narrower class makes the
/// least of a subtree a better stand-in for its jobs.
struct Roughly;

impl Projection for Roughly {
    fn fields(shape: &Shape) -> impl Hash + Eq {
        ((shape.demand.of(CPU) as u64).checked_ilog2(), ByTerritory::fields(shape))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClassKey {
    pub group: u64,
    /// With preemption, it decides whom the jobs can evict.
    pub priority: Option<i32>,
    members: usize,
    layout: Option<Layout>,
    shape: ShapeKey<Roughly>,
    /// The shape of each member, unless all have the same.
    unequal: Vec<Rc<Shape>>,
    /// Those of each member, if a rule about other requests can bar any.
    tags: Vec<Rc<Tags>>,
    /// Once a policy that declares what it reads has refused a head or a common job, that stands
    /// with its equals.
    pub refusal: Option<Rc<RefusalKey>>,
}

impl ClassKey {
    pub fn of(gang: &Gang, group: u64, preempts: bool, across: &AcrossNodes) -> Self {
        let (members, shape) = (&gang.members, &gang.members[0].shape);
        let is_unequal = members[1..].iter().any(|member| member.shape != *shape);
        let is_ruled = members.iter().any(|member| across.can_bar(member));
        Self {
            group,
            priority: preempts.then(|| gang.preempts_below()),
            members: members.len(),
            layout: gang.layout().cloned(),
            shape: ShapeKey::of(shape),
            unequal: members
                .iter()
                .filter(|_| is_unequal)
                .map(|member| Rc::clone(&member.shape))
                .collect(),
            tags: members
                .iter()
                .filter(|_| is_ruled)
                .map(|member| Rc::clone(&member.tags))
                .collect(),
            refusal: None,
        }
    }

    pub fn is_ruled(&self) -> bool {
        !self.tags.is_empty()
    }

    /// Whether room on a node can help its jobs though their first member does not fit there. An
    /// eviction, of the priorities `below`, can lift a bar from another node.
    pub fn gains_from_any_node(&self, below: Option<i32>) -> bool {
        !self.has_equal_members() || (below.is_some() && self.is_ruled())
    }

    /// That of the first member of one of its jobs.
    pub fn shape(&self) -> &Rc<Shape> {
        self.shape.shape()
    }

    pub fn has_equal_members(&self) -> bool {
        self.unequal.is_empty()
    }
}
