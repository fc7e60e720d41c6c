//! Keeps the answers of the rules that read only a node's spec, so that no loop over nodes compares
//! labels as text.

use std::cell::Cell;
use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashMap;

use super::SPEC_RULES;
use crate::cluster::{Cluster, Cursor, NodeId, NodeSet, Nodes, Projection, Shape, ShapeKey};

/// Past either limit all classes are forgotten, and those that are still in use come back.
const MAX_BYTES: usize = 64 << 20;
const MAX_CLASSES: usize = 1 << 14;

/// Compares only what the spec rules read.
pub(super) struct BySpecRules;
pub(super) type ClassKey = ShapeKey<BySpecRules>;

impl Projection for BySpecRules {
    fn fields(shape: &Shape) -> impl Hash + Eq {
        (&shape.models, &shape.selector, &shape.rules)
    }
}

#[derive(Default)]
pub struct NodeClasses {
    classes: HashMap<ClassKey, (Rc<NodeClass>, Cursor)>,
    changed: Vec<NodeId>,
}

/// The nodes that the spec rules allow for some shapes. A node is checked when it is first asked
/// about, so a class that is used for a few nodes costs little.
pub struct NodeClass {
    /// For each 64 nodes: a bit for those that have been checked, and one for those that passed.
    words: Box<[[Cell<u64>; 2]]>,
}

impl NodeClasses {
    pub fn of(&mut self, cluster: &Cluster, shape: &Rc<Shape>) -> Rc<NodeClass> {
        let words = cluster.len().div_ceil(64);
        let class_bytes = words * size_of::<[u64; 2]>();
        if self.classes.len() >= MAX_CLASSES.min(MAX_BYTES / class_bytes.max(1)) {
            self.classes.clear();
        }
        let unchecked = || Rc::new(NodeClass { words: vec![Default::default(); words].into() });
        let entry = self.classes.entry(ClassKey::of(shape));
        let (class, cursor) = entry.or_insert_with(|| (unchecked(), cluster.spec_changes.cursor()));
        if cluster.spec_changes.read(cursor, &mut self.changed) && class.words.len() == words {
            for node in &self.changed {
                class.words[*node as usize / 64]
                    .iter()
                    .for_each(|word| word.update(|bits| bits & !bit(*node)));
            }
        } else {
            *class = unchecked();
        }
        Rc::clone(class)
    }
}

impl NodeClass {
    /// Clears the mask for each node that is not in the class.
    pub fn mask(&self, cluster: &Cluster, shape: &Shape, nodes: Nodes, mask: &mut [u8]) {
        for (marks, nodes) in mask.chunks_mut(64).zip(nodes.chunks(64)) {
            let first = nodes.ids()[0];
            let [checked, passed] = self.words[first as usize / 64].each_ref().map(Cell::get);
            let is_checked = checked.trailing_ones() as usize >= nodes.len();
            if nodes.is_consecutive() && first % 64 == 0 && is_checked {
                let passed = NodeSet::marks_of(passed);
                marks
                    .iter_mut()
                    .zip(passed.as_flattened())
                    .for_each(|(fits, is_in)| *fits &= is_in);
            } else {
                // Nodes that do not fit are checked too, so that the word comes to be whole.
                marks.iter_mut().zip(nodes.ids()).for_each(|(fits, node)| {
                    *fits &= u8::from(self.contains(cluster, shape, *node))
                });
            }
        }
    }

    #[inline]
    pub fn contains(&self, cluster: &Cluster, shape: &Shape, node: NodeId) -> bool {
        let [checked, passed] = &self.words[node as usize / 64];
        if checked.get() & bit(node) == 0 {
            checked.update(|bits| bits | bit(node));
            if SPEC_RULES.iter().all(|rule| rule.allows(cluster, shape, node)) {
                passed.update(|bits| bits | bit(node));
            }
        }
        passed.get() & bit(node) != 0
    }
}

fn bit(node: NodeId) -> u64 {
    1 << (node % 64)
}
