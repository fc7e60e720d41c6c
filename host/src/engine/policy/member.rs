//! One instance of a policy plugin, with the scores that are kept for it. It has one state however
//! many policies name it.

use std::rc::Rc;

use super::cache::{ScoreCache, Table};
use super::rank::{Rank, choice, keep_scored};
use super::scorer::{Fit, Scorer, Scratch};
use super::sorted::SortedLists;
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Cluster, Mix, NodeId, NodeSet, Nodes, PolicyId, Time};
use crate::config::Sorting;
use crate::constraints::Narrowing;
use crate::metrics::Operation;
use crate::plugin::{Dependence, PolicyInstance};

pub struct Member {
    pub policy: PolicyInstance,
    /// The mix of its `expected_workload`. Without one, it is shown the learned mix.
    pub(super) expected_mix: Option<Mix>,
    pub(super) has_failed: bool,
    pub(super) wake_at: Option<Time>,
    /// How often it has dropped all its scores.
    pub(super) version: u64,
    /// Several policies use its scores, so they read its own tables and do not ask it each.
    pub(super) is_shared: bool,
    /// Its sorted list may be stale or cut short, so its best score need not win.
    pub(super) walks_a_list: bool,
    is_exhaustive: bool,
    cache: ScoreCache,
    lists: Option<Box<SortedLists>>,
    pub(super) scratch: Scratch,
}

/// The members of an application by id. A policy that has no instance here has `None`.
pub struct Members(pub Vec<Option<Member>>);

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = (PolicyId, &Member)> {
        self.0.iter().enumerate().filter_map(|(id, member)| Some((id, member.as_ref()?)))
    }

    pub fn is_working(&self, id: PolicyId) -> bool {
        self.0[id].as_ref().is_some_and(|member| !member.has_failed)
    }
}

impl std::ops::Index<PolicyId> for Members {
    type Output = Member;
    fn index(&self, id: PolicyId) -> &Member {
        self.0[id].as_ref().expect("only members that exist are named")
    }
}

impl std::ops::IndexMut<PolicyId> for Members {
    fn index_mut(&mut self, id: PolicyId) -> &mut Member {
        self.0[id].as_mut().expect("only members that exist are named")
    }
}

impl Member {
    pub fn new(
        policy: PolicyInstance,
        sorting: Sorting,
        expected_mix: Option<Mix>,
        is_exhaustive: bool,
        extended_metrics: bool,
    ) -> Self {
        let is_sorted = policy.dependence == Dependence::Node;
        Self {
            expected_mix,
            has_failed: false,
            wake_at: None,
            version: 0,
            is_shared: false,
            walks_a_list: is_sorted && sorting != Sorting::default(),
            is_exhaustive,
            cache: ScoreCache::default(),
            lists: is_sorted
                .then(|| SortedLists::new(sorting, is_exhaustive, extended_metrics).into()),
            scratch: Scratch::new(policy.key_count),
            policy,
        }
    }

    pub fn width(&self) -> usize {
        self.policy.key_count
    }

    /// Whether its answers follow from what it declared, so that they hold for equal requests.
    pub fn is_declared(&self) -> bool {
        self.policy.dependence != Dependence::Anything
    }

    pub fn is_cacheable(&self) -> bool {
        self.is_declared() && !self.is_exhaustive
    }

    /// The nodes to look at. `--exhaustive` does not rely on what the queue knows of the others.
    pub fn nodes_of<'a>(&self, offer: &Offer<'a>) -> (Nodes<'a>, Fit<'a>) {
        match offer.candidates {
            Candidates::Among(_) if self.is_exhaustive => {
                Offer { candidates: Candidates::Feasible, ..*offer }.nodes()
            }
            _ => offer.nodes(),
        }
    }

    /// Its best node, where it decides alone.
    #[inline]
    pub fn choose(&mut self, offer: &Offer) -> Result<Choice> {
        let labels = offer.job.tags.labels.select(&self.policy.label_keys);
        let (keeps_scores, (nodes, fit)) =
            (self.is_cacheable() && offer.is_broad(), self.nodes_of(offer));
        let Self { policy, scratch, cache, lists, .. } = self;
        Scorer::with(policy, scratch, offer, &labels, |scorer| {
            if let Some(lists) = lists {
                return lists.choose(scorer, offer);
            }
            if keeps_scores {
                let (key, width) = ((Rc::clone(&offer.job.shape), labels.clone()), scorer.width);
                let rank =
                    |_: &mut (), nodes: Nodes, rows: &mut [Rank]| scorer.rank(nodes, fit, rows);
                if let Some(table) = cache.table(offer.cluster, key, width, rank)? {
                    let (rank, node) = table.tree.best();
                    return Ok(choice(rank, node));
                }
            }
            scorer.best(nodes, fit)
        })
    }

    /// Its best node for a request that rules narrow, straight from its kept scores. `None` means
    /// that it has none for this, or that no node is left. It must have one key.
    pub fn choose_narrowed(
        &mut self,
        offer: &Offer,
        narrowing: &Narrowing,
    ) -> Result<Option<NodeId>> {
        if !self.is_cacheable() || !offer.is_broad() {
            return Ok(None);
        }
        let labels = offer.job.tags.labels.select(&self.policy.label_keys);
        let Self { policy, scratch, cache, .. } = self;
        Scorer::with(policy, scratch, offer, &labels, |scorer| {
            let (key, fit) =
                ((Rc::clone(&offer.job.shape), labels.clone()), Fit::Of(offer.feasibility));
            let table = cache
                .table(offer.cluster, key, 1, |_, nodes, rows| scorer.rank(nodes, fit, rows))?;
            Ok(table.and_then(|Table { tree, .. }| {
                let mut marks = vec![1; tree.nodes()];
                keep_scored(&mut marks, tree.leaves());
                tree.best_among(&narrowing.best_of(NodeSet::from_marks(&marks)))
            }))
        })
    }

    /// Asks it for the row of each node.
    pub fn rank(&mut self, offer: &Offer, nodes: Nodes, fit: Fit, rows: &mut [Rank]) -> Result {
        let labels = offer.job.tags.labels.select(&self.policy.label_keys);
        Scorer::with(&mut self.policy, &mut self.scratch, offer, &labels, |scorer| {
            scorer.rank(nodes, fit, rows)
        })
    }

    /// Writes the row of each feasible node, from its kept scores if it can have any.
    pub fn rank_from_kept(&mut self, offer: &Offer, nodes: Nodes, rows: &mut [Rank]) -> Result {
        let (fit, width) = (Fit::Of(offer.feasibility), self.width());
        if !self.is_cacheable() {
            return self.rank(offer, nodes, fit, rows);
        }
        let labels = offer.job.tags.labels.select(&self.policy.label_keys);
        let Self { policy, scratch, cache, .. } = self;
        Scorer::with(policy, scratch, offer, &labels, |scorer| {
            let key = (Rc::clone(&offer.job.shape), labels.clone());
            let rank = |_: &mut (), nodes: Nodes, rows: &mut [Rank]| scorer.rank(nodes, fit, rows);
            let Some(table) = cache.table(offer.cluster, key, width, rank)? else {
                return scorer.rank(nodes, fit, rows);
            };
            let kept = table.tree.leaves();
            match nodes.ids().first() {
                Some(&first) if nodes.is_consecutive() => {
                    rows.copy_from_slice(&kept[first as usize * width..][..rows.len()])
                }
                _ => {
                    for (row, &node) in rows.chunks_exact_mut(width).zip(nodes.ids()) {
                        row.copy_from_slice(&kept[node as usize * width..][..width]);
                    }
                }
            }
            Ok(())
        })
    }

    /// Writes the row of each feasible node, for a policy that keeps the rows itself.
    pub fn rank_for_a_table(&mut self, offer: &Offer, nodes: Nodes, rows: &mut [Rank]) -> Result {
        match self.is_shared {
            true => self.rank_from_kept(offer, nodes, rows),
            false => self.rank(offer, nodes, Fit::Of(offer.feasibility), rows),
        }
    }

    pub(super) fn drop_all_scores(&mut self) {
        self.version += 1;
        self.cache.drop_scores();
        self.lists.iter_mut().for_each(|lists| lists.drop_scores());
    }

    /// Does what it asked for through its callbacks.
    #[inline]
    pub(super) fn serve_requests(&mut self, cluster: &mut Cluster) {
        let Some(requests) = self.policy.take_requests() else { return };
        self.wake_at = requests.wake_at.or(self.wake_at);
        let known = cluster.len();
        let nodes = requests.drop_nodes.iter().filter(|node| (**node as usize) < known);
        nodes.for_each(|node| cluster.changes.record(*node));
        if requests.drop_all {
            self.drop_all_scores();
        }
    }

    /// Its sorts, if it is a sorted policy.
    pub fn sorts(&self) -> Option<&Operation> {
        self.lists.as_ref().map(|lists| &lists.sorts)
    }
}
