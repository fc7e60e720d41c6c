//! Every member's row for every candidate, and the policy's scores that follow from them. A blend
//! needs all that, since it scales each member by its lowest and highest score.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::blend::{self, Addend, half_keys};
use super::combination::{Combination, Term};
use super::member::Members;
use super::rank::{NO_FIT, REFUSED, Rank, highest_kept, keep_equal, keep_scored, to_key};
use super::scorer::Fit;
use super::{Choice, Offer, Result};
use crate::cluster::{Cluster, NodeSet, Nodes, PolicyId};
use crate::constraints::Narrowing;

/// It borrows the rows, which are often a member's kept scores. A position is one in the list of nodes.
pub struct Evaluation<'a> {
    members: SmallVec<MemberRows<'a>, 4>,
    /// By position: 1 for a node that fits and that no member refuses.
    pub left: Vec<u8>,
}

struct MemberRows<'a> {
    id: PolicyId,
    width: usize,
    rows: &'a [Rank],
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

impl<'a> Evaluation<'a> {
    /// Has each member score the nodes. `from_kept` lets them answer from their kept scores.
    pub fn of(
        combination: &Combination,
        members: &'a mut Members,
        offer: &Offer,
        (nodes, fit): (Nodes, Fit),
        from_kept: bool,
    ) -> Result<Self> {
        let mut evaluation = Self { members: SmallVec::new(), left: vec![1; nodes.len()] };
        let mut unasked: SmallVec<_, 16> = members.0.iter_mut().map(Option::as_mut).collect();
        for id in combination.members() {
            let member = unasked[id].take().expect("a member is listed once");
            let width = member.width();
            let answers =
                MemberRows { id, width, rows: member.rows(offer, nodes, fit, from_kept)? };
            keep_scored(&mut evaluation.left, &answers.column(0));
            evaluation.members.push(answers);
        }
        Ok(evaluation)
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
            return Choice::Node(
                nodes.ids()[self.blend(terms, blend::first_best).expect("a node is left")],
            );
        }
        let mut winners = self.left.clone();
        for column in self.columns(term) {
            let highest = highest_kept(&winners, &column);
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
            Term::Blend(_, terms) => vec![self.blend(terms, blend::ranks).into()],
        }
    }

    fn blend<T>(&self, terms: &[(Term, f64)], sum: fn(&[Addend]) -> T) -> T {
        let keys: Vec<_> =
            terms.iter().map(|(term, _)| half_keys(&self.left, &self.columns(term)[0])).collect();
        sum(&Vec::from_iter(
            keys.iter().zip(terms).map(|(keys, (_, weight))| Addend::new(keys, *weight)),
        ))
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
            let adds = weight.map(|weight| {
                Addend::new(&half_keys(&self.left, &columns[0]), weight).at(position)
            });
            parts.push(Part { policy: term.policy(), within, keys, adds });
            self.add_parts(term, position, parts);
        }
    }
}

impl MemberRows<'_> {
    fn column(&self, key: usize) -> Cow<'_, [Rank]> {
        match self.width {
            1 => Cow::Borrowed(self.rows),
            width => self.rows.chunks_exact(width).map(|row| row[key]).collect(),
        }
    }
}
