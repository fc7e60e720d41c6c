//! The cached path of a blend. Any change can move a member's lowest or highest score, and with it
//! every sum, so there is no tree. A table holds the keys as the loops of `blend` read them.

use std::rc::Rc;

use smallvec::SmallVec;

use super::blend::{self, Addend, Block, LANES, half_key};
use super::cache::{Rows, ScoreCache};
use super::combination::{Combination, Term};
use super::member::Members;
use super::rank::{REFUSED, Rank};
use super::{Offer, Result};
use crate::cluster::{NodeId, PolicyId, ShapeFields};

pub struct BlendedScores {
    cache: ScoreCache<Columns>,
    /// What the tables depend on, beyond the shape.
    fields: ShapeFields,
    /// The scorers, then the filters.
    members: Vec<PolicyId>,
    /// By scorer.
    weights: Vec<f64>,
    /// The sum of the members' versions when the tables were last valid.
    version: u64,
}

/// A column for each member. Its rows come column by column too.
struct Columns {
    nodes: usize,
    half_keys: Vec<Vec<Block>>,
}

impl BlendedScores {
    /// `None` unless it is a blend of plugins, and each member has one key that can be kept.
    pub fn of(combination: &Combination, members: &Members) -> Option<Self> {
        let Ok(Term::Blend(_, terms)) = &combination.term else { return None };
        let scorers =
            terms.iter().map(|(term, _)| matches!(term, Term::Member(_)).then(|| term.policy()));
        let mut ids: Vec<_> = scorers.collect::<Option<_>>()?;
        ids.extend(&combination.filters);
        let each = || ids.iter().map(|id| &members[*id]);
        let fields = each().map(|member| &member.policy.fields).collect();
        each().all(|member| member.is_cacheable() && member.width() == 1).then(|| Self {
            cache: ScoreCache::default(),
            fields,
            members: ids,
            weights: terms.iter().map(|(_, weight)| *weight).collect(),
            version: 0,
        })
    }

    /// `None` if the shape has no table, or no node is left.
    pub fn choose(&mut self, members: &mut Members, offer: &Offer) -> Result<Option<NodeId>> {
        let version = self.members.iter().map(|id| members[*id].version).sum();
        if std::mem::replace(&mut self.version, version) != version {
            self.cache.drop_scores();
        }
        let key = (Rc::clone(&offer.job.shape), self.fields.of(offer.job));
        let table = self.cache.table(
            offer.cluster,
            key,
            (self.members.len(), None),
            |_, nodes, rows| {
                let mut columns = self.members.iter().zip(rows.chunks_mut(nodes.len().max(1)));
                columns.try_for_each(|(id, column)| {
                    members[*id].rank_for_a_table(offer, nodes, column)
                })
            },
        )?;
        let Some(table) = table else { return Ok(None) };
        let columns = table.rows.half_keys.iter().zip(&self.weights);
        let addends: SmallVec<_, 4> =
            columns.map(|(keys, weight)| Addend::new(keys, *weight)).collect();
        Ok(blend::first_best(&addends).map(|node| node as NodeId))
    }
}

impl Columns {
    /// A node that one member does not score is out in every column.
    fn write(&mut self, nodes: impl ExactSizeIterator<Item = NodeId> + Clone, rows: &mut [Rank]) {
        let count = nodes.len().max(1);
        let Some((first, others)) = rows.split_at_mut_checked(count) else { return };
        for other in others.chunks_exact(count) {
            first
                .iter_mut()
                .zip(other)
                .for_each(|(own, other)| *own = if *other > REFUSED { *own } else { *other });
        }
        for (column, ranks) in self.half_keys.iter_mut().zip(rows.chunks_exact(count)) {
            let column = column.as_flattened_mut();
            for ((node, rank), first) in nodes.clone().zip(ranks).zip(&rows[..count]) {
                column[node as usize] = half_key(*first > REFUSED, *rank);
            }
        }
    }
}

impl Rows for Columns {
    fn new(nodes: usize, width: usize) -> Self {
        Self { nodes, half_keys: vec![vec![[f64::NAN; LANES]; nodes.div_ceil(LANES)]; width] }
    }

    fn nodes(&self) -> usize {
        self.nodes
    }

    fn refill<E>(
        &mut self,
        fill: impl FnOnce(&mut [Rank]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut rows = vec![0; self.nodes * self.half_keys.len()];
        fill(&mut rows).map(|()| self.write(0..self.nodes as NodeId, &mut rows))
    }

    fn update(&mut self, nodes: &mut [NodeId], rows: &mut [Rank]) -> usize {
        self.write(nodes.iter().copied(), rows);
        nodes.len()
    }
}
