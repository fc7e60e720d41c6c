//! Scores nodes through one instance of a policy, and checks what comes back.

use std::iter::repeat_n;

use smallvec::SmallVec;

use super::rank::{
    NO_FIT, NOT_FINITE, REFUSED, Rank, UNKNOWN, choice, first_position, to_key, to_rank, to_ranks,
    to_rows,
};
use super::{Choice, Offer, Result};
use crate::cluster::{
    Cluster, ClusterView, FieldValues, NodeId, NodeState, Nodes, RequestView, Shape,
};
use crate::constraints::Feasibility;
use crate::failure::Fault;
use crate::plugin::{Dependence, Hook, PolicyInstance, Ranges, ScoreOutput};

const CEILING_HELP: &str =
    "even rounding must not put a ceiling below a score. `--exhaustive` runs without ceilings";

/// So many nodes go in one call, so that its buffers stay in the first-level cache.
const BATCH: usize = 1024;
/// The bits of a NaN that no arithmetic gives.
const UNWRITTEN: u64 = u64::MAX;

/// Which of the listed nodes are to be scored.
#[derive(Clone, Copy)]
pub enum Fit<'a> {
    Of(&'a Feasibility<'a>),
    Running {
        partition: u32,
    },
    /// Those whose entry here is 1.
    Marked(&'a [u8]),
    Given,
}

impl Fit<'_> {
    /// The same for the part of the list that starts at `position`.
    fn starting_at(self, position: usize) -> Self {
        if let Self::Marked(marks) = self { Self::Marked(&marks[position..]) } else { self }
    }
}

pub struct Scratch {
    fits: Vec<u8>,
    refused: Vec<u8>,
    keys: Vec<f64>,
    ranks: Vec<Rank>,
    no_shape: Shape,
    memo: Option<Memo>,
}

/// The rows that an instance has given in the present offer, for when a shadow asks it again.
#[derive(Default)]
struct Memo {
    /// By node: the number of the offer that its row is from.
    offers: Vec<u64>,
    rows: Vec<Rank>,
}

impl Scratch {
    pub fn new(width: usize) -> Self {
        Self {
            fits: vec![0; BATCH],
            refused: vec![0; BATCH],
            keys: vec![0.0; BATCH * width],
            ranks: vec![0; BATCH * width],
            no_shape: Shape::default(),
            memo: None,
        }
    }

    /// From now on, the instance scores a node at most once in an offer.
    pub fn remember_each_offer(&mut self) {
        self.memo.get_or_insert_default();
    }
}

/// An instance, ready to score nodes for one offer.
pub struct Scorer<'a> {
    pub cluster: &'a Cluster,
    /// The number of keys in a row.
    pub width: usize,
    /// What the policy declared of the request, beyond its shape.
    pub fields: &'a FieldValues,
    offer_number: u64,
    policy: &'a mut PolicyInstance,
    view: ClusterView<'a>,
    request: &'a RequestView<'a>,
    no_shape: &'a Shape,
    fits: &'a mut [u8],
    refused: &'a mut [u8],
    keys: &'a mut [f64],
    ranks: &'a mut [Rank],
    memo: Option<&'a mut Memo>,
}

impl Scorer<'_> {
    /// Shows the policy only what it declared, so that a wrong declaration is hard to write.
    #[inline]
    pub fn with<T>(
        policy: &mut PolicyInstance,
        scratch: &mut Scratch,
        offer: &Offer,
        work: impl FnOnce(&mut Scorer) -> T,
    ) -> T {
        let Scratch { fits, refused, keys, ranks, no_shape, memo } = scratch;
        let Offer { cluster, job, now, number, .. } = *offer;
        let (fields, no_fields) = (&policy.fields.of(job), FieldValues::default());
        let shape = match policy.dependence {
            Dependence::Anything => None,
            Dependence::ShapeAndNode => Some(job.shape.view(fields)),
            Dependence::Node => Some(no_shape.view(&no_fields)),
        };
        let (request, view) = match &shape {
            Some(shape) => (shape, cluster.view(now).for_kept_scores()),
            None => (job.view(), cluster.view(now)),
        };
        work(&mut Scorer {
            cluster,
            width: policy.key_count,
            fields,
            offer_number: number,
            policy,
            view,
            request,
            no_shape,
            fits,
            refused,
            keys,
            ranks,
            memo: memo.as_mut(),
        })
    }

    /// Writes a row for each node.
    pub fn rank(&mut self, nodes: Nodes, fit: Fit, rows: &mut [Rank]) -> Result {
        let batches = nodes.chunks(BATCH).zip(rows.chunks_mut(BATCH * self.width));
        for (index, (batch, rows)) in batches.enumerate() {
            self.rank_batch(batch, fit.starting_at(index * BATCH), rows)?;
        }
        Ok(())
    }

    pub fn has_ceilings(&self) -> bool {
        self.policy.has_ceilings()
    }

    /// Leaves them infinite if the policy has no use for the hook.
    #[inline]
    pub fn ceilings(&mut self, ranges: &Ranges, ceilings: &mut [f64]) -> Result {
        if !self.policy.ceilings(&self.view, self.request, ranges, ceilings)? {
            ceilings.fill(f64::INFINITY);
        }
        Ok(())
    }

    /// Writes each node's rank for a request that asks for nothing. One without a score is `UNKNOWN`.
    pub fn rank_for_empty_request(&mut self, nodes: &[NodeId], ranks: &mut [Rank]) -> Result {
        let no_fields = FieldValues::default();
        for (nodes, ranks) in nodes.chunks(BATCH).zip(ranks.chunks_mut(BATCH)) {
            let (fits, keys, refused) = (
                &mut self.fits[..nodes.len()],
                &mut self.keys[..nodes.len()],
                &mut self.refused[..nodes.len()],
            );
            for (fits, node) in fits.iter_mut().zip(nodes) {
                *fits = self.cluster.is_open(*node).into();
            }
            keys.fill(f64::NAN);
            refused.fill(0);
            let request = self.no_shape.view(&no_fields);
            self.policy.score(
                &self.view,
                &request,
                Nodes::listed(nodes),
                fits,
                ScoreOutput { keys, refused },
            )?;
            for ((rank, key), refused) in ranks.iter_mut().zip(keys).zip(refused) {
                *rank =
                    if key.is_finite() && *refused == 0 { to_rank(1, 0, *key) } else { UNKNOWN };
            }
        }
        Ok(())
    }

    #[cold]
    pub fn broken_ceiling(&self, node: NodeId, score: Rank, ceiling: Rank) -> Box<Fault> {
        let (node, score, ceiling) = (self.cluster.name(node), to_key(score), to_key(ceiling));
        let message = format!(
            "gave the ceiling {ceiling} to a range with node `{node}`, which scores {score}; {CEILING_HELP}"
        );
        self.policy.instance.fault(Hook::Ceiling, message)
    }

    /// The fault of a search that has missed the node which a scan finds.
    #[cold]
    pub fn hidden_by_a_ceiling(&self, node: NodeId) -> Box<Fault> {
        let node = self.cluster.name(node);
        let message = format!(
            "gave too low a ceiling to a range with the best node, `{node}`; {CEILING_HELP}"
        );
        self.policy.instance.fault(Hook::Ceiling, message)
    }

    /// Scans these nodes for the best, and keeps no score.
    pub fn best(&mut self, nodes: Nodes, fit: Fit) -> Result<Choice> {
        let buffer = std::mem::take(&mut self.ranks);
        let choice = self.best_using(nodes, fit, buffer);
        self.ranks = buffer;
        choice
    }

    fn best_using(&mut self, nodes: Nodes, fit: Fit, buffer: &mut [Rank]) -> Result<Choice> {
        let (width, cluster) = (self.width, self.cluster);
        let mut best_row: SmallVec<Rank, 4> = repeat_n(NO_FIT, width).collect();
        let mut best_node = 0;
        for (index, batch) in nodes.chunks(BATCH).enumerate() {
            let rows = &mut buffer[..batch.len() * width];
            let top = self.rank_batch(batch, fit.starting_at(index * BATCH), rows)?;
            // Consecutive nodes come in node order, so a later one must be better to win.
            let is_settled = top == best_row[0] && width == 1 && batch.is_consecutive();
            if top <= REFUSED || top < best_row[0] || is_settled {
                best_row[0] = best_row[0].max(top);
                continue;
            }
            if width == 1 && batch.is_consecutive() {
                (best_row[0], best_node) = (top, batch.ids()[first_position(rows, top)]);
                continue;
            }
            for (row, &node) in
                rows.chunks_exact(width).zip(batch.ids()).filter(|(row, _)| row[0] == top)
            {
                let order = row
                    .cmp(&best_row[..])
                    .then_with(|| cluster.precedence(best_node).cmp(&cluster.precedence(node)));
                if order.is_gt() {
                    best_row.copy_from_slice(row);
                    best_node = node;
                }
            }
        }
        Ok(choice(best_row[0], best_node))
    }

    /// Returns the highest first key.
    fn rank_batch(&mut self, nodes: Nodes, fit: Fit, rows: &mut [Rank]) -> Result<Rank> {
        let (cluster, fits) = (self.cluster, &mut self.fits[..nodes.len()]);
        match fit {
            Fit::Of(feasibility) => feasibility.mask(cluster, nodes, fits),
            Fit::Marked(marks) => fits.copy_from_slice(&marks[..nodes.len()]),
            Fit::Given => fits.fill(1),
            Fit::Running { partition } => {
                for (fits, &node) in fits.iter_mut().zip(nodes.ids()) {
                    let is_running = cluster.state(node) == NodeState::Running;
                    *fits = (is_running && cluster.partition(node) == partition).into();
                }
            }
        }
        let Some(memo) = self.memo.take() else { return self.score(nodes, rows) };
        let top = self.score_unless_known(memo, nodes, rows);
        self.memo = Some(memo);
        top
    }

    fn score_unless_known(
        &mut self,
        memo: &mut Memo,
        nodes: Nodes,
        rows: &mut [Rank],
    ) -> Result<Rank> {
        let (width, offer, wanted) =
            (self.width, self.offer_number, self.fits[..nodes.len()].to_vec());
        memo.offers.resize(self.cluster.len(), 0);
        memo.rows.resize(self.cluster.len() * width, 0);
        for (fits, &node) in self.fits.iter_mut().zip(nodes.ids()) {
            *fits &= u8::from(memo.offers[node as usize] != offer);
        }
        self.score(nodes, rows)?;
        let each = rows.chunks_exact_mut(width).zip(nodes.ids()).zip(wanted);
        for ((row, &node), _) in each.filter(|(_, is_wanted)| *is_wanted != 0) {
            let known = &mut memo.rows[node as usize * width..][..width];
            match row[0] {
                NO_FIT => row.copy_from_slice(known),
                _ => known.copy_from_slice(row),
            }
            memo.offers[node as usize] = offer;
        }
        Ok(rows.iter().step_by(width).copied().fold(NO_FIT, Rank::max))
    }

    /// Scores the nodes that `fits` marks, and returns the highest first key.
    fn score(&mut self, nodes: Nodes, rows: &mut [Rank]) -> Result<Rank> {
        let fits = &self.fits[..nodes.len()];
        if !fits.contains(&1) {
            rows.fill(NO_FIT);
            return Ok(NO_FIT);
        }
        let (keys, refused) = (&mut self.keys[..rows.len()], &mut self.refused[..nodes.len()]);
        // A key that the policy leaves unwritten must be caught, and not taken from an earlier call.
        keys.fill(f64::from_bits(UNWRITTEN));
        refused.fill(0);
        self.policy.score(&self.view, self.request, nodes, fits, ScoreOutput { keys, refused })?;

        let top = match self.width {
            1 => to_ranks(fits, refused, keys, rows),
            width => to_rows(fits, refused, keys, rows, width),
        };
        if top != NOT_FINITE {
            return Ok(top);
        }
        let bad = first_position(rows, NOT_FINITE);
        let node = self.cluster.name(nodes.ids()[bad / self.width]);
        let score = match keys[bad].to_bits() {
            UNWRITTEN => "no score".to_owned(),
            _ => format!("the score {}", keys[bad]),
        };
        let key =
            if self.width > 1 { format!(" as key {}", bad % self.width) } else { String::new() };
        let message = format!("gave node `{node}` {score}{key}, where a finite number is needed");
        Err(self.policy.instance.fault(Hook::Score, message))
    }
}
