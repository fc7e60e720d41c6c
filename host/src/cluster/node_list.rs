//! A list of nodes to check or score.

use super::{Cluster, NodeId};

#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    ids: &'a [NodeId],
    is_consecutive: bool,
}

impl<'a> Nodes<'a> {
    pub fn listed(ids: &'a [NodeId]) -> Self {
        Self { ids, is_consecutive: false }
    }

    #[inline]
    pub fn ids(self) -> &'a [NodeId] {
        self.ids
    }

    #[inline]
    pub fn len(self) -> usize {
        self.ids.len()
    }

    /// Whether the ids are known to count up by one, so that a loop over them can be vectorised.
    #[inline]
    pub fn is_consecutive(self) -> bool {
        self.is_consecutive
    }

    /// Whether the cluster has every one of them.
    #[inline]
    pub fn are_in(self, cluster: &Cluster) -> bool {
        let highest = match self.is_consecutive {
            true => self.ids.last().copied().unwrap_or(0),
            false => self.ids.iter().copied().fold(0, NodeId::max),
        };
        self.ids.is_empty() || (highest as usize) < cluster.len()
    }

    pub fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        self.ids.chunks(size).map(move |ids| Self { ids, ..self })
    }
}

impl Cluster {
    pub fn all_nodes(&self) -> Nodes<'_> {
        Nodes { ids: &self.ids, is_consecutive: true }
    }
}
