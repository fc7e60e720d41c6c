//! The cached path of a policy that has filters, or ranks several members.
//!
//! A table holds the scorers' keys side by side. Filters are asked only about the node that would
//! win, so one that usually agrees costs a single call. A refusal by a cacheable filter is written
//! into the table, where it lasts until the node changes or the filter drops its scores.

use std::rc::Rc;

use super::cache::{Rows, ScoreCache};
use super::combination::Combination;
use super::member::Members;
use super::rank::{REFUSED, Rank, choice};
use super::scorer::Fit;
use super::tree::RankTree;
use super::{Choice, Offer, Result};
use crate::cluster::{NodeId, Nodes, PolicyId, ShapeFields};

/// After so many winners have been refused, asking about all nodes at once is cheaper.
const MOST_SINGLE_TRIES: usize = 8;
/// For so many offers after that, cacheable filters are asked about each node that changes.
const EAGER_OFFERS: u32 = 256;

pub struct FilteredScores {
    cache: ScoreCache<RankTree, Refusals>,
    /// What the tables depend on, beyond the shape.
    fields: ShapeFields,
    width: usize,
    cacheable_filters: Vec<PolicyId>,
    other_filters: Vec<PolicyId>,
    /// The sum of the scorers' versions when the tables were last valid.
    scorers_version: u64,
}

/// What cacheable filters have written into one table.
#[derive(Default)]
struct Refusals {
    /// It may also list nodes that have been scored afresh since.
    nodes: Vec<NodeId>,
    /// The sum of the filters' versions that they are from.
    version: u64,
    eager_offers_left: u32,
}

impl FilteredScores {
    /// `None` unless every scorer's keys can be kept as they are.
    pub fn of(combination: &Combination, members: &Members) -> Option<Self> {
        let Combination { scorers, filters, term, .. } = combination;
        if term.as_ref().ok()?.has_blend() || !scorers.iter().all(|id| members[*id].is_cacheable())
        {
            return None;
        }
        let (cacheable_filters, other_filters): (Vec<_>, _) =
            filters.iter().partition(|id| members[**id].is_cacheable());
        let in_tables = scorers.iter().chain(&cacheable_filters);
        Some(Self {
            cache: ScoreCache::default(),
            fields: in_tables.map(|id| &members[*id].policy.fields).collect(),
            width: scorers.iter().map(|id| members[*id].width()).sum(),
            cacheable_filters,
            other_filters,
            scorers_version: 0,
        })
    }

    /// `None` if the shape has no table.
    pub fn choose(
        &mut self,
        scorers: &[PolicyId],
        members: &mut Members,
        offer: &Offer,
    ) -> Result<Option<Choice>> {
        let Self { cache, width, cacheable_filters, other_filters, .. } = self;
        let version_of = |ids: &[PolicyId]| ids.iter().map(|id| members[*id].version).sum::<u64>();
        let (scorers_version, filters_version) =
            (version_of(scorers), version_of(cacheable_filters));
        if std::mem::replace(&mut self.scorers_version, scorers_version) != scorers_version {
            cache.drop_scores();
        }
        let key = (Rc::clone(&offer.job.shape), self.fields.of(offer.job));
        let table = cache.table(offer.cluster, key, (*width, None), |refusals, nodes, rows| {
            rank_side_by_side(scorers, members, offer, nodes, rows)?;
            if refusals.eager_offers_left > 0 && refusals.version == filters_version {
                for position in refused_among(cacheable_filters, members, offer, nodes, rows)? {
                    rows[position * *width..][..*width].fill(REFUSED);
                    refusals.nodes.push(nodes.ids()[position]);
                }
            }
            Ok(())
        })?;
        let Some(table) = table else { return Ok(None) };
        let (tree, refusals) = (&mut table.rows, &mut table.extra);
        refusals.eager_offers_left = refusals.eager_offers_left.saturating_sub(1);
        if refusals.nodes.len() > 2 * tree.nodes() {
            refusals.nodes = (0..)
                .zip(tree.leaves().iter().step_by(*width))
                .filter(|(_, rank)| **rank == REFUSED)
                .map(|(node, _)| node)
                .collect();
        }
        if refusals.version != filters_version {
            let mut rows = vec![0; refusals.nodes.len() * *width];
            rank_side_by_side(scorers, members, offer, Nodes::listed(&refusals.nodes), &mut rows)?;
            tree.update(&mut refusals.nodes, &mut rows);
            *refusals = Refusals { version: filters_version, ..Refusals::default() };
        }

        let mut refused_for_now = None;
        for _ in 0..MOST_SINGLE_TRIES {
            let (rank, node) = tree.best();
            if rank <= REFUSED {
                return Ok(Some(choice(rank, node)));
            }
            if refuses(cacheable_filters, members, offer, node)? {
                refusals.write(tree, vec![node]);
            } else if refuses(other_filters, members, offer, node)? {
                refused_for_now = Some(node);
                break;
            } else {
                return Ok(Some(Choice::Node(node)));
            }
        }

        let all = offer.cluster.all_nodes();
        let refused = refused_among(cacheable_filters, members, offer, all, tree.leaves())?;
        if refused_for_now.is_none() {
            refusals.eager_offers_left = EAGER_OFFERS;
        }
        refusals.write(tree, refused.into_iter().map(|position| position as NodeId).collect());
        let mut rows = tree.leaves().to_vec();
        refused_for_now.into_iter().for_each(|node| rows[node as usize * *width] = REFUSED);
        for position in refused_among(other_filters, members, offer, all, &rows)? {
            rows[position * *width] = REFUSED;
        }
        // Of equal maxima `max_by_key` takes the last, so the nodes go by in reverse.
        let best = rows.chunks_exact(*width).enumerate().rev().max_by_key(|(_, row)| *row);
        Ok(best.map(|(node, row)| choice(row[0], node as NodeId)))
    }
}

impl Refusals {
    fn write(&mut self, tree: &mut RankTree, mut nodes: Vec<NodeId>) {
        self.nodes.extend(&nodes);
        let mut rows = vec![REFUSED; nodes.len() * tree.width()];
        tree.update(&mut nodes, &mut rows);
    }
}

/// Writes the scorers' keys into one row for each node. One refusal refuses the whole row.
fn rank_side_by_side(
    scorers: &[PolicyId],
    members: &mut Members,
    offer: &Offer,
    nodes: Nodes,
    rows: &mut [Rank],
) -> Result {
    let mut rank = |id: PolicyId, rows: &mut Vec<Rank>| {
        let member = &mut members[id];
        rows.resize(nodes.len() * member.width(), 0);
        member.rank_for_a_table(offer, nodes, rows).map(|()| member.width())
    };
    let (width, mut own_rows, mut offset) = (rows.len() / nodes.len().max(1), Vec::new(), 0);
    match scorers {
        _ if nodes.len() == 0 => {}
        [only] => members[*only].rank_for_a_table(offer, nodes, rows)?,
        _ => {
            for id in scorers {
                let own_width = rank(*id, &mut own_rows)?;
                for (row, own) in rows.chunks_exact_mut(width).zip(own_rows.chunks_exact(own_width))
                {
                    row[offset..][..own_width].copy_from_slice(own);
                    if own[0] == REFUSED {
                        row[0] = REFUSED;
                    }
                }
                offset += own_width;
            }
        }
    }
    Ok(())
}

fn refuses(
    filters: &[PolicyId],
    members: &mut Members,
    offer: &Offer,
    node: NodeId,
) -> Result<bool> {
    let mut row = [0; berth_plugin_api::abi::MAX_KEYS as usize];
    for id in filters {
        let filter = &mut members[*id];
        let row = &mut row[..filter.width()];
        filter.rank(offer, Nodes::listed(&[node]), Fit::Given, row)?;
        if row[0] == REFUSED {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The positions of the nodes that have a score in `rows`, and that one of the filters refuses.
fn refused_among(
    filters: &[PolicyId],
    members: &mut Members,
    offer: &Offer,
    nodes: Nodes,
    rows: &[Rank],
) -> Result<Vec<usize>> {
    let (mut refused, mut answers) = (Vec::new(), Vec::new());
    if filters.is_empty() || rows.is_empty() {
        return Ok(refused);
    }
    let first_keys = rows.iter().step_by(rows.len() / nodes.len());
    let mut open: Vec<u8> = first_keys.map(|rank| u8::from(*rank > REFUSED)).collect();
    for id in filters {
        let filter = &mut members[*id];
        answers.resize(nodes.len() * filter.width(), 0);
        filter.rank(offer, nodes, Fit::Marked(&open), &mut answers)?;
        for (position, rank) in answers.iter().step_by(filter.width()).enumerate() {
            if *rank == REFUSED {
                open[position] = 0;
                refused.push(position);
            }
        }
    }
    Ok(refused)
}
