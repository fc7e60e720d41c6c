//! What each node's spec is worth to a shape, kept so that no loop over nodes compares labels as text.

use std::rc::Rc;

use foldhash::HashMap;

use super::levels::Levels;
use crate::cluster::{Cluster, Cursor, NodeId, Shape};
use crate::constraints::class::ClassKey;
use crate::constraints::{Rule, node_affinity, selector, taints};

/// Past this all are forgotten, and those that are still in use come back.
const MAX_KEPT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Grade {
    /// These two are 1 where the rule is broken.
    BreaksAffinity,
    BreaksTaints,
    /// How many the shape does not tolerate.
    SoftTaints,
    /// The weight of the preferred terms that the node matches.
    PreferredAffinity,
}

impl Grade {
    fn of(self, cluster: &Cluster, shape: &Shape, node: NodeId) -> i64 {
        let breaks = |rule: &dyn Rule| !rule.allows(cluster, shape, node);
        match self {
            Self::BreaksAffinity => {
                (breaks(&selector::Selector) || breaks(&node_affinity::OWN)).into()
            }
            Self::BreaksTaints => breaks(&taints::Taints).into(),
            Self::SoftTaints => taints::untolerated(cluster, shape, node)
                .filter(|taint| taint.is_soft())
                .count() as i64,
            Self::PreferredAffinity => {
                let terms = shape.rules.iter().flat_map(|rules| &rules.preferred);
                let met = terms.filter(|(_, term)| term.matches(|key| cluster.label(node, key)));
                met.map(|(weight, _)| i64::from(*weight)).sum()
            }
        }
    }

    fn applies_to(self, cluster: &Cluster, shape: &Shape) -> bool {
        match self {
            Self::BreaksAffinity => {
                !shape.selector.is_empty() || node_affinity::OWN.applies_to(cluster, shape)
            }
            Self::BreaksTaints => cluster.has_hard_taints(),
            Self::SoftTaints => cluster.has_soft_taints(),
            Self::PreferredAffinity => {
                shape.rules.as_ref().is_some_and(|rules| !rules.preferred.is_empty())
            }
        }
    }
}

#[derive(Default)]
pub struct Grades {
    kept: HashMap<(Grade, ClassKey), (Rc<Levels>, Cursor)>,
    changed: Vec<NodeId>,
}

impl Grades {
    /// `None` means 0 for every node.
    pub fn of(&mut self, grade: Grade, cluster: &Cluster, shape: &Rc<Shape>) -> Option<Rc<Levels>> {
        if !grade.applies_to(cluster, shape) {
            return None;
        }
        if self.kept.len() >= MAX_KEPT {
            self.kept.clear();
        }
        let (levels, cursor) = self.kept.entry((grade, ClassKey::of(shape))).or_default();
        let is_known = cluster.spec_changes.read(cursor, &mut self.changed);
        for &node in if is_known { &self.changed[..] } else { cluster.ids() } {
            let (levels, value) = (Rc::make_mut(levels), grade.of(cluster, shape, node));
            levels.0.iter_mut().for_each(|(_, level)| level.set(node, false));
            if value != 0 {
                levels.at(value).set(node, true);
            }
        }
        Some(Rc::clone(levels)).filter(|levels| !levels.0.is_empty())
    }
}
