//! For a policy that depends on the node alone: one sorted list for each partition.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::rank::{REFUSED, Rank};
use super::scorer::{Fit, Scorer};
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Cluster, Cursor, NodeId, NodeSet, NodeState, Nodes, Time};
use crate::config::Sorting;
use crate::metrics::Operation;

/// Up to this many changed nodes are moved one by one, and more are merged by a sort.
const FEW_CHANGES: usize = 8;

pub struct SortedLists {
    rules: Sorting,
    exhaustive: bool,
    lists: HashMap<u32, List>,
    /// Each node's row, as of the last sort of its partition.
    rows: Vec<Rank>,
    pub sorts: Operation,
}

#[derive(Default)]
struct List {
    /// The running nodes that the policy did not refuse, best first, as of the last sort.
    order: Vec<NodeId>,
    cursor: Cursor,
    sorted_at: Option<Time>,
    /// The cluster's count of closures when the list was last rid of closed nodes.
    closures: u64,
    /// Offers since the sort that found a node.
    offers: usize,
}

impl SortedLists {
    pub fn new(rules: Sorting, exhaustive: bool, extended_metrics: bool) -> Self {
        Self {
            rules,
            exhaustive,
            lists: HashMap::default(),
            rows: Vec::new(),
            sorts: Operation::new(extended_metrics),
        }
    }

    pub fn choose(&mut self, scorer: &mut Scorer, offer: &Offer) -> Result<Choice> {
        let Offer { cluster, job, now, feasibility, .. } = *offer;
        let (shape, (candidates, fit)) = (&job.shape, offer.nodes());
        let given: Option<NodeSet> = match offer.candidates {
            Candidates::Given(nodes) => Some(nodes.iter().copied().collect()),
            _ => None,
        };
        // A request that fits nowhere is no offer, and leaves the list alone.
        let has_room = given.as_ref().map(|given| !given.is_empty());
        if !has_room.unwrap_or_else(|| feasibility.allows_any(cluster, candidates)) {
            return Ok(Choice::NoFit);
        }

        let list = self.lists.entry(shape.partition).or_default();
        if list.sorted_at.is_none_or(|sorted_at| now - sorted_at >= self.rules.interval) {
            if self.exhaustive {
                list.cursor = Cursor::default();
            }
            let started = self.sorts.start();
            list.sort(scorer, shape.partition, &mut self.rows)?;
            self.sorts.stop(started);
            (list.sorted_at, list.offers) = (Some(now), 0);
        }

        // However stale the order, the head and the tail are counted over nodes that take work.
        if std::mem::replace(&mut list.closures, cluster.closures()) != list.closures
            && list.cursor != cluster.changes.cursor()
        {
            list.order.retain(|node| cluster.state(*node) == NodeState::Running);
        }
        let is_open = |node: &NodeId| match &given {
            Some(given) => given.contains(*node),
            None => feasibility.allows(cluster, *node),
        };
        let choice = match list.walk(self.rules).find(is_open) {
            Some(node) => Choice::Node(node),
            None => best_unlisted(scorer, &list.order, candidates, fit)?,
        };
        list.offers += usize::from(choice != Choice::Refused);
        Ok(choice)
    }

    /// The lists stay as they are until their next sort.
    pub fn drop_scores(&mut self) {
        self.lists.values_mut().for_each(|list| list.cursor = Cursor::default());
    }
}

/// Nodes that have come into service since the sort stand behind the list.
fn best_unlisted(
    scorer: &mut Scorer,
    listed: &[NodeId],
    candidates: Nodes,
    fit: Fit,
) -> Result<Choice> {
    let is_listed = marks(scorer.cluster, listed);
    let unlisted: Vec<NodeId> =
        candidates.ids().iter().copied().filter(|node| !is_listed[*node as usize]).collect();
    Ok(match scorer.best(Nodes::listed(&unlisted), fit)? {
        Choice::NoFit => Choice::Refused,
        choice => choice,
    })
}

fn marks(cluster: &Cluster, nodes: &[NodeId]) -> Vec<bool> {
    let mut marks = vec![false; cluster.len()];
    nodes.iter().for_each(|node| marks[*node as usize] = true);
    marks
}

impl List {
    fn sort(&mut self, scorer: &mut Scorer, partition: u32, rows: &mut Vec<Rank>) -> Result {
        let (cluster, width) = (scorer.cluster, scorer.width);
        let mut changed = Vec::new();
        if !cluster.changes.read(&mut self.cursor, &mut changed) {
            changed = cluster.ids().to_vec();
        }
        if changed.len() <= FEW_CHANGES {
            changed.iter().for_each(|node| self.remove(*node));
        } else {
            let has_changed = marks(cluster, &changed);
            self.order.retain(|node| !has_changed[*node as usize]);
        }

        let mut fresh = vec![0; changed.len() * width];
        scorer.rank(Nodes::listed(&changed), Fit::Running { partition }, &mut fresh)?;
        rows.resize(cluster.len() * width, 0);
        let mut entering = Vec::new();
        for (&node, row) in
            changed.iter().zip(fresh.chunks_exact(width)).filter(|(_, row)| row[0] > REFUSED)
        {
            rows[node as usize * width..][..width].copy_from_slice(row);
            entering.push(node);
        }

        let row = |node: NodeId| &rows[node as usize * width..][..width];
        let best_first = |a: &NodeId, b: &NodeId| -> Ordering {
            row(*b).cmp(row(*a)).then_with(|| cluster.precedence(*a).cmp(&cluster.precedence(*b)))
        };
        if entering.len() <= FEW_CHANGES {
            for node in entering {
                self.order.insert(
                    self.order.partition_point(|listed| best_first(listed, &node).is_lt()),
                    node,
                );
            }
        } else {
            self.order.extend(entering);
            self.order.sort_by(best_first);
        }
        Ok(())
    }

    fn remove(&mut self, node: NodeId) {
        const STEP: usize = 256;
        // `contains` is vectorised, and `position` is not.
        if let Some(step) = self.order.chunks(STEP).position(|step| step.contains(&node)) {
            let within = self.order[step * STEP..].iter().position(|listed| *listed == node);
            self.order.remove(step * STEP + within.expect("it is in this step"));
        }
    }

    /// The nodes in the order of this offer: round the head from its next position, then the rest.
    fn walk(&self, rules: Sorting) -> impl Iterator<Item = NodeId> {
        let (head, offered) = head_and_offered(rules, self.order.len());
        let start = self.offers.checked_rem(head).unwrap_or(0);
        [start..head, 0..start, head..offered]
            .into_iter()
            .flat_map(|part| &self.order[part])
            .copied()
    }
}

/// How many of `count` nodes are the head, and how many are offered at all: at least one.
fn head_and_offered(rules: Sorting, count: usize) -> (usize, usize) {
    // As floats, 0.07 x 100 is just over 7, and 0.29 x 100 just under 29.
    const SLACK: f64 = 1e-9;
    let ignored = (rules.ignore_ratio * count as f64 + SLACK).floor() as usize;
    let offered = count - ignored.min(count.saturating_sub(1));
    (((rules.prefer_ratio * count as f64 - SLACK).ceil() as usize).min(offered), offered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_exact_and_leave_a_tiny_cluster_a_node() {
        for (prefer_ratio, ignore_ratio, count, expected) in [
            (0.0, 0.0, 0, (0, 0)),
            (0.1, 0.9, 1, (1, 1)),
            (0.0, 0.999_999_999_999, 1, (0, 1)),
            (0.5, 0.5, 3, (2, 2)),
            (0.07, 0.29, 100, (7, 71)),
            (1.0, 0.0, 5, (5, 5)),
        ] {
            assert_eq!(
                head_and_offered(Sorting { interval: 0, prefer_ratio, ignore_ratio }, count),
                expected
            );
        }
    }
}
