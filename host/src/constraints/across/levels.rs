//! A number for each node, kept as the set of nodes that have each value. Most rules give few
//! different values, so this costs a few words for 64 nodes.

use crate::cluster::NodeSet;

/// The sets do not overlap. A node that is in none has the value 0.
#[derive(Clone, Default)]
pub struct Levels(pub Vec<(i64, NodeSet)>);

impl Levels {
    pub fn at(&mut self, value: i64) -> &mut NodeSet {
        let found = self.0.binary_search_by_key(&value, |(known, _)| *known);
        let index = found.unwrap_or_else(|index| {
            self.0.insert(index, (value, NodeSet::default()));
            index
        });
        &mut self.0[index].1
    }

    /// The nodes that were given a value for which `is_wanted` holds.
    pub fn nodes_where(&self, is_wanted: impl Fn(i64) -> bool) -> NodeSet {
        let mut nodes = NodeSet::default();
        self.0
            .iter()
            .filter(|(value, _)| is_wanted(*value))
            .for_each(|(_, level)| nodes.add(level));
        nodes
    }

    /// Parts `nodes` by their values.
    pub fn split(&self, mut nodes: NodeSet, mut take: impl FnMut(i64, NodeSet)) {
        for (value, level) in &self.0 {
            if level.meets(&nodes) {
                let mut part = nodes.clone();
                part.keep(level);
                nodes.remove(level);
                take(*value, part);
            }
        }
        if !nodes.is_empty() {
            take(0, nodes);
        }
    }
}
