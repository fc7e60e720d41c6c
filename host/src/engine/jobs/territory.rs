//! The nodes that a job could use if they were empty, whatever CPU and memory it asks for. Many classes
//! have the same, and whether two jobs compete for any node follows from theirs.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::cluster::{Cluster, GPU, Job, NodeSet, Projection, Shape, ShapeKey};
use crate::constraints::Constraints;

/// It holds until the territories are cleared.
#[derive(Clone, Copy)]
pub struct Territory(usize);

/// Compares a shape by all but its CPU and memory, and by its GPUs in whole devices.
pub struct ByTerritory;

impl Projection for ByTerritory {
    fn fields(shape: &Shape) -> impl Hash + Eq {
        let Shape { demand, models, selector, partition, rules } = shape;
        (shape.device_count(), &demand[GPU + 1..], models, selector, partition, rules)
    }
}

struct Entry {
    nodes: Rc<NodeSet>,
    /// By territory, as far as that has been asked: whether the two share a node.
    overlaps: Vec<bool>,
}

#[derive(Default)]
pub struct Territories(IndexMap<SmallVec<ShapeKey<ByTerritory>, 1>, Entry, RandomState>);

/// The territories of some jobs, taken together.
#[derive(Default)]
pub struct Contested {
    pub nodes: NodeSet,
    /// By territory, for those that were known from the start: whether it has any of the nodes.
    overlaps: Option<Vec<bool>>,
}

impl Territories {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// That of a job with these members.
    pub fn of(
        &mut self,
        members: &[Rc<Job>],
        cluster: &Cluster,
        constraints: &mut Constraints,
    ) -> Territory {
        let mut key = SmallVec::from_iter(members.iter().map(|member| ShapeKey::of(&member.shape)));
        key.dedup();
        let entry = self.0.entry(key);
        let territory = Territory(entry.index());
        entry.or_insert_with_key(|shapes| {
            let mut nodes = NodeSet::default();
            for shape in shapes {
                nodes.add(&constraints.of(cluster, shape.shape()).usable_nodes(cluster));
            }
            Entry { nodes: Rc::new(nodes), overlaps: Vec::new() }
        });
        territory
    }

    #[inline]
    pub fn nodes(&self, Territory(index): Territory) -> &Rc<NodeSet> {
        &self.0[index].nodes
    }

    pub fn add_to(&mut self, contested: &mut Contested, Territory(index): Territory) {
        for other in self.0[index].overlaps.len()..self.0.len() {
            let overlaps = self.0[index].nodes.meets(&self.0[other].nodes);
            self.0[index].overlaps.push(overlaps);
        }
        let Entry { nodes, overlaps } = &self.0[index];
        contested.nodes.add(nodes);
        let known = contested.overlaps.get_or_insert_with(|| vec![false; overlaps.len()]);
        known.iter_mut().zip(overlaps).for_each(|(known, overlaps)| *known |= overlaps);
    }

    #[inline]
    pub fn is_in(&self, contested: &Contested, Territory(index): Territory) -> bool {
        let known = contested.overlaps.as_ref().and_then(|known| known.get(index).copied());
        known.unwrap_or_else(|| self.0[index].nodes.meets(&contested.nodes))
    }
}
