//! For a policy that depends on the node alone: one sorted list for each partition.

use std::ops::Range;

use foldhash::HashMap;

use super::rank::{REFUSED, Rank};
use super::scorer::{Fit, Scorer};
use super::sorted_nodes::SortedNodes;
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Cluster, Cursor, NodeId, NodeSet, NodeState, Nodes, Time};
use crate::config::Sorting;
use crate::metrics::Operation;

pub struct SortedLists {
    rules: Sorting,
    exhaustive: bool,
    lists: HashMap<u32, List>,
    changed: Vec<NodeId>,
    rows: Vec<Rank>,
    pub sorts: Operation,
}

#[derive(Default)]
struct List {
    /// The running nodes that the policy did not refuse, best first, as of the last sort.
    order: SortedNodes,
    /// The partition's other nodes that may take work.
    unlisted: foldhash::HashSet<NodeId>,
    /// How far the last sort, and the last offer, had followed the cluster.
    sorted_to: Cursor,
    seen_to: Cursor,
    sorted_at: Option<Time>,
    /// Offers since the sort that found a node.
    offers: usize,
}

impl SortedLists {
    pub fn new(rules: Sorting, exhaustive: bool, extended_metrics: bool) -> Self {
        Self {
            rules,
            exhaustive,
            lists: HashMap::default(),
            changed: Vec::new(),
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
                list.sorted_to = Cursor::default();
            }
            let started = self.sorts.start();
            list.sort(scorer, shape.partition, &mut self.changed, &mut self.rows)?;
            self.sorts.stop(started);
            (list.sorted_at, list.offers) = (Some(now), 0);
        }

        list.follow(cluster, shape.partition, &mut self.changed);

        let is_open = |node: NodeId| match &given {
            Some(given) => given.contains(node),
            None => feasibility.allows(cluster, node),
        };
        let need = given.is_none().then(|| feasibility.need());
        let found = list
            .parts(self.rules)
            .into_iter()
            .find_map(|part| list.order.find(cluster, part, need, is_open));
        let choice = match found {
            Some(node) => Choice::Node(node),
            // Nodes that have come into service since the sort stand behind the list. A pod can also go to
            // those of another partition.
            None => {
                let is_anywhere = !candidates.is_consecutive() || shape.is_pod();
                let unlisted: Vec<_> = match is_anywhere {
                    true => candidates
                        .ids()
                        .iter()
                        .copied()
                        .filter(|node| !list.order.contains(*node))
                        .collect(),
                    false => list.unlisted.iter().copied().collect(),
                };
                match scorer.best(Nodes::listed(&unlisted), fit)? {
                    Choice::NoFit => Choice::Refused,
                    choice => choice,
                }
            }
        };
        list.offers += usize::from(choice != Choice::Refused);
        Ok(choice)
    }

    /// The lists stay as they are until their next sort.
    pub fn drop_scores(&mut self) {
        self.lists.values_mut().for_each(|list| list.sorted_to = Cursor::default());
    }
}

impl List {
    fn sort(
        &mut self,
        scorer: &mut Scorer,
        partition: u32,
        changed: &mut Vec<NodeId>,
        rows: &mut Vec<Rank>,
    ) -> Result {
        let (cluster, width) = (scorer.cluster, scorer.width);
        if self.order.is_sparse() {
            self.sorted_to = Cursor::default();
        }
        let is_partial = cluster.read_changes(&mut self.sorted_to, changed);
        rows.resize(changed.len() * width, 0);
        scorer.rank(Nodes::listed(changed), Fit::Running { partition }, rows)?;
        let listed =
            changed.iter().zip(rows.chunks_exact(width)).filter(|(_, row)| row[0] > REFUSED);
        if is_partial {
            changed.iter().for_each(|node| self.order.remove(*node));
            listed.for_each(|(node, row)| self.order.insert(cluster, *node, row));
        } else {
            let (nodes, rows): (Vec<NodeId>, Vec<&[Rank]>) = listed.unzip();
            self.order = SortedNodes::of(cluster, &nodes, &rows.concat(), width);
        }
        changed.iter().for_each(|node| self.note_if_unlisted(cluster, partition, *node));
        self.seen_to = self.sorted_to;
        Ok(())
    }

    /// However stale the order, the head and the tail are counted over nodes that take work.
    fn follow(&mut self, cluster: &Cluster, partition: u32, changed: &mut Vec<NodeId>) {
        cluster.read_changes(&mut self.seen_to, changed);
        for &node in changed.iter() {
            match cluster.state(node) {
                NodeState::Running => self.order.note_room(cluster, node),
                _ => self.order.remove(node),
            }
            self.note_if_unlisted(cluster, partition, node);
        }
    }

    fn note_if_unlisted(&mut self, cluster: &Cluster, partition: u32, node: NodeId) {
        let is_open = cluster.partition(node) == partition && cluster.is_open(node);
        if is_open && !self.order.contains(node) {
            self.unlisted.insert(node);
        } else if !self.unlisted.is_empty() {
            self.unlisted.remove(&node);
        }
    }

    /// The positions in the order of this offer: round the head from its next position, then the rest.
    fn parts(&self, rules: Sorting) -> [Range<usize>; 3] {
        let (head, offered) = head_and_offered(rules, self.order.len());
        let start = self.offers.checked_rem(head).unwrap_or(0);
        [start..head, 0..start, head..offered]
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
