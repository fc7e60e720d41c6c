//! Where a request may go. The host alone decides that, and only here.
//!
//! Each rule about one node is one type in a file of its own. It says which nodes it allows and why
//! it rules one out. The list that it is in says which events change its answer. The rules that read
//! other requests, and the preferences, are in `across`.

mod across;
mod class;
mod gpu_model;
mod in_service;
mod need;
mod node_affinity;
mod obstacle;
mod partition;
mod resources;
mod room;
mod selector;
mod supply;
mod taints;
#[cfg(test)]
mod tests;
mod trial;

use std::rc::Rc;

pub use across::{AcrossNodes, Narrowing, SoftPreferences, Topology, may_unblock};
pub use need::Need;
pub use resources::least_room;
pub use room::{Room, Spare};
use supply::Supply;
pub use supply::unsatisfiable;
pub use trial::Trial;

use crate::cluster::{Catalog, Cluster, GPU, NodeId, NodeSet, Nodes, Shape};
use class::{NodeClass, NodeClasses};

/// The distance of a node from fitting where no finishing work can bring it nearer.
const LASTING: f64 = 100.0;

trait Rule {
    /// False if it allows every node for this shape.
    fn applies_to(&self, _: &Cluster, _: &Shape) -> bool {
        true
    }

    fn allows(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool;

    /// The ways in which a node that it does not allow breaks it.
    fn explain(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation>;

    /// What the shape needs and no node has, in words.
    fn lack(&self, _: &Supply, _: &Catalog, _: &Shape) -> Option<String> {
        None
    }
}

/// These change with a node's state. [`Need`] checks them from the cluster's columns.
const STATE_RULES: [&dyn Rule; 2] = [&in_service::InService, &partition::Partition];
/// These change only with a node's spec, so a [`NodeClass`] keeps their answers.
const SPEC_RULES: [&dyn Rule; 6] = [
    &obstacle::Obstacle,
    &taints::Taints,
    &gpu_model::GpuModel,
    &selector::Selector,
    &node_affinity::OWN,
    &node_affinity::OF_VOLUMES,
];
/// This changes with each placement and release. [`Need`] checks its first three resources.
const LOAD_RULES: [&dyn Rule; 1] = [&resources::Resources];

/// In the order in which explanations name them.
fn rules() -> impl Iterator<Item = &'static dyn Rule> {
    STATE_RULES.into_iter().chain(SPEC_RULES).chain(LOAD_RULES)
}

/// One way in which a node does not take a request.
pub struct Violation {
    /// The same for every node that fails in this way, such as "too little free cpu".
    pub cause: String,
    /// About this node, such as "it has 2 cores free, and the request needs 4 cores".
    pub detail: String,
    /// The missing share of a demand, or [`LASTING`].
    pub distance: f64,
    /// Sorts causes by their rule, and those of one rule among themselves.
    pub order: (usize, usize),
}

impl Violation {
    fn lasting(cause: &str, detail: String) -> Vec<Self> {
        vec![Self { cause: cause.into(), detail, distance: LASTING, order: (0, 0) }]
    }
}

/// Empty exactly when the shape fits, as far as the rules about one node go.
pub fn violations(cluster: &Cluster, shape: &Shape, node: NodeId) -> Vec<Violation> {
    let broken = rules().enumerate().filter(|(_, rule)| !rule.allows(cluster, shape, node));
    let explained = broken.flat_map(|(position, rule)| {
        let violations = rule.explain(cluster, shape, node).into_iter();
        violations
            .map(move |violation| Violation { order: (position, violation.order.1), ..violation })
    });
    explained.collect()
}

/// Why no node would take the shape even if it were empty: the cause that most nodes have.
pub fn why_nowhere(cluster: &Cluster, shape: &Shape) -> Option<String> {
    let mut causes = std::collections::BTreeMap::<_, usize>::new();
    for node in cluster.present().iter() {
        let lasting =
            violations(cluster, shape, node).into_iter().find(|it| it.distance >= LASTING)?;
        *causes.entry(lasting.cause.replace("too little free", "too little")).or_default() += 1;
    }
    causes.into_iter().max_by_key(|(_, nodes)| *nodes).map(|(cause, _)| cause)
}

/// Whether the rules about one node allow a request that is counted on it already.
pub fn still_allows(cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
    STATE_RULES.into_iter().chain(SPEC_RULES).all(|rule| rule.allows(cluster, shape, node))
}

/// What the rules remember between requests.
#[derive(Default)]
pub struct Constraints {
    classes: NodeClasses,
    pub across: AcrossNodes,
}

impl Constraints {
    pub fn new(preferences: SoftPreferences) -> Self {
        Self { classes: NodeClasses::default(), across: AcrossNodes::new(preferences) }
    }

    /// The rules for one shape. They hold until a node is added or its spec changes.
    #[inline]
    pub fn of<'a>(&mut self, cluster: &Cluster, shape: &'a Rc<Shape>) -> Feasibility<'a> {
        let has_class = SPEC_RULES.iter().any(|rule| rule.applies_to(cluster, shape));
        let class = has_class.then(|| self.classes.of(cluster, shape));
        Feasibility { shape, need: Need::of(shape), class }
    }
}

/// Tells which nodes take one shape.
pub struct Feasibility<'a> {
    shape: &'a Shape,
    need: Need,
    class: Option<Rc<NodeClass>>,
}

impl Feasibility<'_> {
    #[inline]
    pub fn allows(&self, cluster: &Cluster, node: NodeId) -> bool {
        self.need.is_met_by(Need::room_on(cluster, node)) && self.allows_beyond_need(cluster, node)
    }

    /// Whether it would allow the node if that had room.
    pub fn allows_with_room(&self, cluster: &Cluster, node: NodeId) -> bool {
        self.need.is_in_the_partition_of(Need::room_on(cluster, node))
            && self.class.as_ref().is_none_or(|class| class.contains(cluster, self.shape, node))
    }

    /// All those nodes that also have the capacity for all that it asks for beside CPU and memory.
    pub fn usable_nodes(&self, cluster: &Cluster) -> NodeSet {
        let (nodes, mut mask) = (cluster.all_nodes(), vec![0; cluster.len()]);
        self.need.with_amounts([least_room(0); 3]).mask(cluster, nodes, &mut mask);
        if let Some(class) = &self.class {
            class.mask(cluster, self.shape, nodes, &mut mask);
        }
        let amounts = self.shape.demand.iter().enumerate().skip(GPU);
        for (resource, demand) in amounts.filter(|(_, demand)| **demand > 0) {
            resources::keep_roomy(&mut mask, cluster.capacities(resource), *demand);
        }
        NodeSet::from_marks(&mask)
    }

    pub fn allows_any(&self, cluster: &Cluster, nodes: Nodes) -> bool {
        self.allows_any_but(cluster, nodes, &NodeSet::default())
    }

    pub fn allows_any_but(&self, cluster: &Cluster, nodes: Nodes, excluded: &NodeSet) -> bool {
        let mut mask = [0; 256];
        nodes.chunks(mask.len()).any(|some| {
            let mask = &mut mask[..some.len()];
            self.mask(cluster, some, mask);
            mask.contains(&1)
                && mask
                    .iter()
                    .zip(some.ids())
                    .any(|(fits, node)| *fits != 0 && !excluded.contains(*node))
        })
    }

    /// Sets `mask[i]` to whether the shape fits on the i-th node.
    pub fn mask(&self, cluster: &Cluster, nodes: Nodes, mask: &mut [u8]) {
        self.need.mask(cluster, nodes, mask);
        resources::mask_named(cluster, self.shape, nodes, mask);
        if let Some(class) = &self.class {
            class.mask(cluster, self.shape, nodes, mask);
        }
    }

    #[inline]
    pub fn need(&self) -> Need {
        self.need
    }

    /// Whether it allows a node that meets its [`Need`].
    #[inline]
    pub fn allows_beyond_need(&self, cluster: &Cluster, node: NodeId) -> bool {
        self.class.as_ref().is_none_or(|class| class.contains(cluster, self.shape, node))
            && resources::has_named(cluster, self.shape, node)
    }
}
