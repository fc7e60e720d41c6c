//! Every member's row for every candidate, and the policy's scores that follow from them. A blend
//! needs all that, since it scales each member by its lowest and highest score.

use std::borrow::Cow;

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use super::combination::{Combination, Term};
use super::member::Members;
use super::rank::{
    NO_FIT, REFUSED, Rank, extremes, first_position, keep_equal, keep_scored, to_key,
};
use super::scorer::Fit;
use super::{Choice, Offer, Result};
use crate::cluster::{Cluster, NodeSet, Nodes, PolicyId};
use crate::constraints::Narrowing;

/// Its buffers are reused from one offer to the next. A position is one in the list of nodes.
#[derive(Default)]
pub struct Evaluation {
    members: Vec<MemberRows>,
    /// By position: 1 for a node that fits and that no member refuses.
    pub left: Vec<u8>,
}

#[derive(Default)]
struct MemberRows {
    id: PolicyId,
    width: usize,
    rows: Vec<Rank>,
}

/// What one member makes of a node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part<Name = String> {
    pub policy: Name,
    /// The `rank` or `blend` that it is a member of.
    pub within: Name,
    pub keys: Vec<f64>,
    /// What it adds to the blend that it is in.
    pub adds: Option<f64>,
}

pub enum Verdict {
    NoFit,
    /// By the first member that did.
    Refused(PolicyId),
    Scored,
}

impl Evaluation {
    /// Has these members score the nodes. `from_kept` lets them answer from their kept scores.
    pub fn ask(
        &mut self,
        asked: impl Iterator<Item = PolicyId>,
        members: &mut Members,
        offer: &Offer,
        (nodes, fit): (Nodes, Fit),
        from_kept: bool,
    ) -> Result {
        self.left.clear();
        self.left.resize(nodes.len(), 1);
        let mut spare = std::mem::take(&mut self.members);
        for id in asked {
            let (member, mut rows) = (&mut members[id], spare.pop().unwrap_or_default().rows);
            rows.resize(nodes.len() * member.width(), 0);
            match from_kept {
                true => member.rank_from_kept(offer, nodes, &mut rows)?,
                false => member.rank(offer, nodes, fit, &mut rows)?,
            }
            let answers = MemberRows { id, width: member.width(), rows };
            keep_scored(&mut self.left, &answers.column(0));
            self.members.push(answers);
        }
        Ok(())
    }

    /// Leaves only the nodes that no rule bars, and of those the ones that suit the request's
    /// preferences best. If no node is left, it says why.
    pub fn narrow(&mut self, nodes: Nodes, narrowing: Option<&Narrowing>) -> Option<Choice> {
        let ids = nodes.ids();
        if let Some(narrowing) = narrowing {
            let is_whole = nodes.is_consecutive() && ids.first() == Some(&0);
            let left = match is_whole {
                true => NodeSet::from_marks(&self.left),
                false => ids
                    .iter()
                    .zip(&self.left)
                    .filter(|(_, left)| **left != 0)
                    .map(|(node, _)| *node)
                    .collect(),
            };
            let best = narrowing.best_of(left);
            match is_whole {
                true => best.write_marks(&mut self.left),
                false => self
                    .left
                    .iter_mut()
                    .zip(ids)
                    .for_each(|(left, node)| *left = best.contains(*node).into()),
            }
        }
        (!self.left.contains(&1)).then(|| {
            let MemberRows { rows, width, .. } = &self.members[0];
            let mut fitting = ids
                .iter()
                .zip(rows.iter().step_by(*width))
                .filter(|(_, rank)| **rank != NO_FIT)
                .peekable();
            match () {
                _ if fitting.peek().is_none() => Choice::NoFit,
                _ if narrowing
                    .is_some_and(|it| fitting.all(|(node, _)| it.barred.contains(*node))) =>
                {
                    Choice::Barred
                }
                _ => Choice::Refused,
            }
        })
    }

    /// A node must be left.
    pub fn best(&self, term: &Term, cluster: &Cluster, nodes: Nodes) -> Choice {
        if let (Term::Blend(_, terms), true) = (term, nodes.is_consecutive()) {
            let (ranks, highest) = self.blend(terms);
            return Choice::Node(nodes.ids()[first_position(&ranks, highest)]);
        }
        let mut winners = self.left.clone();
        for column in self.columns(term) {
            let (_, highest) = extremes(&winners, &column);
            keep_equal(&mut winners, &column, highest);
        }
        // `contains` is vectorised, so the many steps without a winner cost little.
        const STEP: usize = 64;
        let steps = winners.chunks(STEP).zip(nodes.ids().chunks(STEP));
        let mut tied = steps
            .filter(|(winners, _)| winners.contains(&1))
            .flat_map(|(winners, nodes)| winners.iter().zip(nodes))
            .filter_map(|(wins, node)| (*wins != 0).then_some(*node));
        let first = match nodes.is_consecutive() {
            true => tied.next(),
            false => tied.min_by_key(|node| cluster.precedence(*node)),
        };
        Choice::Node(first.expect("a node is left"))
    }

    pub fn verdict(&self, position: usize) -> Verdict {
        let mut ranks = self.members.iter().map(|each| (each.id, each.rows[position * each.width]));
        match ranks.find(|(_, rank)| *rank <= REFUSED) {
            Some((_, NO_FIT)) => Verdict::NoFit,
            Some((member, _)) => Verdict::Refused(member),
            None => Verdict::Scored,
        }
    }

    /// A column for each key of the term's score, in the order in which they are compared.
    pub fn columns(&self, term: &Term) -> Vec<Cow<'_, [Rank]>> {
        match term {
            Term::Member(id) => {
                let member = self.members.iter().find(|each| each.id == *id).expect("it was asked");
                (0..member.width).map(|key| member.column(key)).collect()
            }
            Term::Rank(_, terms) => terms.iter().flat_map(|term| self.columns(term)).collect(),
            Term::Blend(_, terms) => vec![self.blend(terms).0.into()],
        }
    }

    /// Each node's rank, and the highest of them.
    fn blend(&self, terms: &[(Term, f64)]) -> (Vec<Rank>, Rank) {
        let mut sums = vec![0.0; self.left.len()];
        for (term, weight) in terms {
            let first_keys = &self.columns(term)[0];
            add_scaled(&mut sums, first_keys, Scale::of(&self.left, first_keys, *weight));
        }
        to_rounded_ranks(&self.left, &sums, terms.iter().map(|(_, weight)| weight).sum())
    }

    /// Each member's part in the score of a node that is left.
    pub fn parts(&self, combination: &Combination, position: usize) -> Vec<Part<PolicyId>> {
        let mut parts = Vec::new();
        combination.term.iter().for_each(|term| self.add_parts(term, position, &mut parts));
        parts
    }

    fn add_parts(&self, term: &Term, position: usize, parts: &mut Vec<Part<PolicyId>>) {
        let inner: Vec<_> = match term {
            Term::Member(_) => Vec::new(),
            Term::Rank(_, terms) => terms.iter().map(|term| (term, None)).collect(),
            Term::Blend(_, terms) => {
                terms.iter().map(|(term, weight)| (term, Some(*weight))).collect()
            }
        };
        let within = term.policy();
        for (term, weight) in inner {
            let columns = self.columns(term);
            let keys = columns.iter().map(|column| to_key(column[position])).collect();
            let scale = weight.map(|weight| Scale::of(&self.left, &columns[0], weight));
            let adds = scale.map(|scale| scale.apply(columns[0][position]));
            parts.push(Part { policy: term.policy(), within, keys, adds });
            self.add_parts(term, position, parts);
        }
    }
}

impl MemberRows {
    fn column(&self, key: usize) -> Cow<'_, [Rank]> {
        match self.width {
            1 => Cow::Borrowed(&self.rows),
            width => self.rows.chunks_exact(width).map(|row| row[key]).collect(),
        }
    }
}

/// Maps a member's keys onto 0 to its weight. It works on halves, whose difference cannot overflow.
#[derive(Clone, Copy)]
struct Scale {
    half_lowest: f64,
    /// The weight over half the range.
    factor: f64,
}

impl Scale {
    fn of(left: &[u8], ranks: &[Rank], weight: f64) -> Self {
        let (lowest, highest) = extremes(left, ranks);
        let [half_lowest, half_highest] = [lowest, highest].map(|rank| to_key(rank) / 2.0);
        let half_range = if half_highest > half_lowest { half_highest - half_lowest } else { 1.0 };
        Self { half_lowest, factor: (weight / half_range).min(f64::MAX) }
    }

    #[inline(always)]
    fn apply(self, rank: Rank) -> f64 {
        (to_key(rank) / 2.0 - self.half_lowest) * self.factor
    }
}

/// The sums of nodes that are not left become nonsense, which nothing reads.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn add_scaled(sums: &mut [f64], ranks: &[Rank], scale: Scale) {
    sums.iter_mut().zip(ranks).for_each(|(sum, rank)| *sum += scale.apply(*rank));
}

/// Rounds to about 40 bits of the total weight. As floats, 0.1 + 0.2 beats 0.3. After this they tie,
/// and the tie goes to the earliest node.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn to_rounded_ranks(left: &[u8], sums: &[f64], total_weight: f64) -> (Vec<Rank>, Rank) {
    let (offset, mut highest) = (6144.0 * total_weight.log2().ceil().exp2(), NO_FIT);
    let mut ranks = vec![0; sums.len()];
    for ((rank, &left), &sum) in ranks.iter_mut().zip(left).zip(sums) {
        // The sum of a node that is left is finite and not negative, so its bits are its rank.
        *rank = if left != 0 { ((sum + offset) - offset).to_bits() as Rank } else { NO_FIT };
        highest = highest.max(*rank);
    }
    (ranks, highest)
}
