//! Scores nodes through a policy, checks what comes back, and turns it into integers that sort.

use berth_plugin_api::abi;
use multiversion::multiversion;
use smallvec::SmallVec;

use super::{Choice, Result};
use crate::cluster::{Cluster, ClusterView, Job, Labels, NodeId, NodeState, Nodes, Shape, Time};
use crate::plugin::{Dependence, Hook, PolicyInstance, ScoreOutput};

/// One key of a score. A node has a row of `width` of them, and the highest row wins.
pub type Rank = i64;
/// Below every score, so the best rank of all says why there is no node.
pub const NO_FIT: Rank = Rank::MIN;
pub const REFUSED: Rank = Rank::MIN + 1;
/// Above every score, so the best rank of all also says whether a key was bad.
const NOT_FINITE: Rank = Rank::MAX;

/// Nodes in one call. Its buffers stay in the first-level cache.
const BATCH: usize = 1024;

/// Which nodes are to be scored.
#[derive(Clone, Copy)]
pub enum Fit<'a> {
    Of(&'a Shape),
    Running { partition: u32 },
    Given,
}

pub struct Scratch {
    fits: Vec<u8>,
    refused: Vec<u8>,
    keys: Vec<f64>,
    ranks: Vec<Rank>,
    no_shape: Shape,
}

impl Scratch {
    pub fn new(width: usize) -> Self {
        let (keys, ranks) = (vec![0.0; BATCH * width], vec![0; BATCH * width]);
        Self {
            fits: vec![0; BATCH],
            refused: vec![0; BATCH],
            keys,
            ranks,
            no_shape: Shape::default(),
        }
    }
}

/// A policy, ready to score nodes for one request.
pub struct Ranker<'a> {
    pub cluster: &'a Cluster,
    pub width: usize,
    policy: &'a mut PolicyInstance,
    view: ClusterView<'a>,
    request: &'a abi::Request,
    fits: &'a mut [u8],
    refused: &'a mut [u8],
    keys: &'a mut [f64],
    ranks: &'a mut [Rank],
}

impl Ranker<'_> {
    /// Shows the policy only what it declared, so that a wrong declaration is hard to write.
    pub fn with<T>(
        policy: &mut PolicyInstance,
        scratch: &mut Scratch,
        cluster: &Cluster,
        now: Time,
        job: &Job,
        shape_labels: &Labels,
        work: impl FnOnce(&mut Ranker) -> T,
    ) -> T {
        let Scratch { fits, refused, keys, ranks, no_shape } = scratch;
        let shape = match policy.dependence {
            Dependence::Anything => None,
            Dependence::ShapeAndNode => Some(job.shape.view(shape_labels)),
            Dependence::Node => Some(no_shape.view(&no_shape.selector)),
        };
        let (request, now) = shape.as_ref().map_or((job.view(), now), |shape| (shape.raw(), 0));
        let (view, width) = (cluster.view(now), policy.key_count);
        work(&mut Ranker { cluster, width, policy, view, request, fits, refused, keys, ranks })
    }

    /// Writes a row for each node.
    pub fn rank(&mut self, nodes: Nodes, fit: Fit, rows: &mut [Rank]) -> Result {
        let mut batches = nodes.chunks(BATCH).zip(rows.chunks_mut(BATCH * self.width));
        batches.try_for_each(|(batch, rows)| self.rank_batch(batch, fit, rows).map(drop))
    }

    /// The scan: the best of these nodes.
    pub fn best(&mut self, nodes: Nodes, fit: Fit) -> Result<Choice> {
        let buffer = std::mem::take(&mut self.ranks);
        let choice = self.best_using(nodes, fit, buffer);
        self.ranks = buffer;
        choice
    }

    fn best_using(&mut self, nodes: Nodes, fit: Fit, buffer: &mut [Rank]) -> Result<Choice> {
        let (width, cluster) = (self.width, self.cluster);
        let mut best_row: SmallVec<[Rank; 4]> = SmallVec::from_elem(NO_FIT, width);
        let mut best_node = 0;
        for batch in nodes.chunks(BATCH) {
            let rows = &mut buffer[..batch.ids.len() * width];
            let top = self.rank_batch(batch, fit, rows)?;
            // Consecutive nodes come in node order, so a later one must be better to win.
            let is_settled = top == best_row[0] && width == 1 && batch.consecutive;
            if top <= REFUSED || top < best_row[0] || is_settled {
                best_row[0] = best_row[0].max(top);
                continue;
            }
            if width == 1 && batch.consecutive {
                (best_row[0], best_node) = (top, batch.ids[first_position(rows, top)]);
                continue;
            }
            for (row, &node) in
                rows.chunks_exact(width).zip(batch.ids).filter(|(row, _)| row[0] == top)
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
        let (count, cluster) = (nodes.ids.len(), self.cluster);
        let fits = &mut self.fits[..count];
        match fit {
            Fit::Of(shape) => cluster.fit_mask(shape, nodes, fits),
            Fit::Given => fits.fill(1),
            Fit::Running { partition } => {
                for (fits, &node) in fits.iter_mut().zip(nodes.ids) {
                    *fits = (cluster.state(node) == NodeState::Running
                        && cluster.partition(node) == partition)
                        .into();
                }
            }
        }
        if !fits.contains(&1) {
            rows.fill(NO_FIT);
            return Ok(NO_FIT);
        }
        let (keys, refused) = (&mut self.keys[..rows.len()], &mut self.refused[..count]);
        // So that a key which the policy leaves unwritten is caught, and not taken from the past.
        keys.fill(f64::from_bits(u64::MAX));
        refused.fill(0);
        self.policy.score(&self.view, self.request, nodes, fits, ScoreOutput { keys, refused })?;

        let top = match self.width {
            1 => to_ranks(fits, refused, keys, rows),
            width => to_rows(fits, refused, keys, rows, width),
        };
        if top == NOT_FINITE {
            let bad = first_position(rows, NOT_FINITE);
            let node = cluster.name(nodes.ids[bad / self.width]);
            let score = if keys[bad].to_bits() == u64::MAX {
                "no score".to_owned()
            } else {
                format!("the score {}", keys[bad])
            };
            let key = if self.width > 1 {
                format!(" as key {}", bad % self.width)
            } else {
                String::new()
            };
            return Err(self.policy.instance.fault(
                Hook::Score,
                format!("gave node `{node}` {score}{key}, where a finite number is needed"),
            ));
        }
        Ok(top)
    }
}

pub fn choice(best: Rank, node: NodeId) -> Choice {
    match best {
        NO_FIT => Choice::NoFit,
        REFUSED => Choice::Refused,
        _ => Choice::Node(node),
    }
}

/// It undoes itself.
#[inline(always)]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

pub fn to_key(rank: Rank) -> f64 {
    f64::from_bits(flip_negative(rank) as u64)
}

/// Integers in the order of the floats, since only an integer maximum vectorises.
#[inline(always)]
fn to_rank(fits: u8, refused: u8, key: f64) -> Rank {
    // Adding zero makes -0 equal to 0.
    let bits = (key + 0.0).to_bits() as i64;
    let rank = if key.is_finite() { flip_negative(bits) } else { NOT_FINITE };
    let rank = if refused != 0 { REFUSED } else { rank };
    if fits != 0 { rank } else { NO_FIT }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn to_ranks(fits: &[u8], refused: &[u8], keys: &[f64], ranks: &mut [Rank]) -> Rank {
    let mut top = NO_FIT;
    for (((rank, &fits), &refused), &key) in ranks.iter_mut().zip(fits).zip(refused).zip(keys) {
        *rank = to_rank(fits, refused, key);
        top = top.max(*rank);
    }
    top
}

fn to_rows(fits: &[u8], refused: &[u8], keys: &[f64], rows: &mut [Rank], width: usize) -> Rank {
    let mut top = NO_FIT;
    let nodes = rows.chunks_exact_mut(width).zip(keys.chunks_exact(width));
    for (((row, keys), &fits), &refused) in nodes.zip(fits).zip(refused) {
        row.iter_mut().zip(keys).for_each(|(rank, &key)| *rank = to_rank(fits, refused, key));
        top = top.max(if row.contains(&NOT_FINITE) { NOT_FINITE } else { row[0] });
    }
    top
}

/// `wanted` must be there.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn first_position(ranks: &[Rank], wanted: Rank) -> usize {
    const STEP: usize = 32;
    // A loop that can stop at any element is not vectorised, so look at a step at a time.
    let has_it = |step: &[Rank]| step.iter().fold(false, |found, rank| found | (*rank == wanted));
    let start = STEP * ranks.chunks_exact(STEP).position(has_it).unwrap_or(ranks.len() / STEP);
    start + ranks[start..].iter().position(|rank| *rank == wanted).expect("it is there")
}
