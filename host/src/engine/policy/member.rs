//! One instance of a policy plugin, with the scores that are kept for it. It has one state however
//! many policies name it.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::cache::{Rows, ScoreCache};
use super::ordering::Ordering;
use super::rank::{Rank, choice};
use super::scorer::{Fit, Scorer, Scratch};
use super::search::Search;
use super::sorted::SortedLists;
use super::tree::RankTree;
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Cluster, Mix, Nodes, PolicyId, Time};
use crate::config::Sorting;
use crate::metrics::Operation;
use crate::plugin::{CallbackRequests, Dependence, GroupRank, Hook, PolicyInstance};

/// How much of what a policy declared is relied on.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Caching {
    #[default]
    AsDeclared,
    /// No score is kept, and a policy is still shown only what it declared.
    Exhaustive,
    /// Every policy counts as depending on anything, which shows one that reads more than it declares.
    Undeclared,
    /// A policy's ceilings are used for every request, however small the cluster.
    Searching,
}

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
    pub walks_a_list: bool,
    pub(super) ordering: Ordering,
    is_exhaustive: bool,
    cache: ScoreCache,
    /// Its tables have been read whole, so they hide no score.
    needs_all_scores: bool,
    /// Absent once the policy is known to give no ceilings.
    search: Option<Box<Search>>,
    lists: Option<Box<SortedLists>>,
    pub(super) scratch: Scratch,
    /// What it lends out when it has no table to lend.
    rows: Vec<Rank>,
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
        caching: Caching,
        extended_metrics: bool,
    ) -> Self {
        let (is_sorted, is_exhaustive) =
            (policy.dependence == Dependence::Node, caching == Caching::Exhaustive);
        Self {
            expected_mix,
            has_failed: false,
            wake_at: None,
            version: 0,
            is_shared: false,
            walks_a_list: is_sorted && sorting != Sorting::default(),
            ordering: Ordering::default(),
            is_exhaustive,
            cache: ScoreCache::default(),
            needs_all_scores: false,
            search: policy
                .has_ceilings()
                .then(|| Search::new(caching == Caching::Searching).into()),
            lists: is_sorted
                .then(|| SortedLists::new(sorting, is_exhaustive, extended_metrics).into()),
            scratch: Scratch::new(policy.key_count),
            rows: Vec::new(),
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
        let (keeps_scores, (nodes, fit)) =
            (self.is_cacheable() && offer.is_broad(), self.nodes_of(offer));
        let Self { policy, scratch, cache, search, lists, needs_all_scores, .. } = self;
        search.take_if(|_| !policy.has_ceilings());
        Scorer::with(policy, scratch, offer, |scorer| {
            if let Some(lists) = lists {
                return lists.choose(scorer, offer);
            }
            let search_cost = search.as_ref().and_then(|search| search.cost(offer.cluster.len()));
            if keeps_scores
                && let Some(choice) =
                    best_kept(cache, scorer, offer, search_cost, *needs_all_scores)?
            {
                return Ok(choice);
            }
            if let Some(search) = search.as_mut().filter(|_| keeps_scores && search_cost.is_some())
                && let Some(choice) = search.best(scorer, offer.feasibility)?
            {
                return Ok(choice);
            }
            scorer.best(nodes, fit)
        })
    }

    /// Its kept scores for the offer's shape, if it has any.
    pub fn kept(&mut self, offer: &Offer) -> Result<Option<&RankTree>> {
        if !self.is_cacheable() || !offer.is_broad() {
            return Ok(None);
        }
        self.needs_all_scores = true;
        let Self { policy, scratch, cache, .. } = self;
        Scorer::with(policy, scratch, offer, |scorer| kept_scores(cache, scorer, offer))
    }

    /// Asks it for the row of each node.
    pub fn rank(&mut self, offer: &Offer, nodes: Nodes, fit: Fit, rows: &mut [Rank]) -> Result {
        Scorer::with(&mut self.policy, &mut self.scratch, offer, |scorer| {
            scorer.rank(nodes, fit, rows)
        })
    }

    /// The row of each node. With `from_kept` they are its kept scores, if it can have any.
    pub fn rows(
        &mut self,
        offer: &Offer,
        nodes: Nodes,
        fit: Fit,
        from_kept: bool,
    ) -> Result<&[Rank]> {
        let (from_kept, width) = (from_kept && self.is_cacheable(), self.width());
        self.needs_all_scores |= from_kept;
        let Self { policy, scratch, cache, rows, .. } = self;
        Scorer::with(policy, scratch, offer, |scorer| {
            let tree = if from_kept { kept_scores(cache, scorer, offer)? } else { None };
            let length = nodes.len() * width;
            match (tree.map(RankTree::leaves), nodes.ids().first()) {
                (Some(kept), Some(&first)) if nodes.is_consecutive() => {
                    return Ok(&kept[first as usize * width..][..length]);
                }
                (Some(kept), _) => {
                    rows.clear();
                    rows.extend(
                        nodes
                            .ids()
                            .iter()
                            .flat_map(|node| &kept[*node as usize * width..][..width]),
                    );
                }
                (None, _) => {
                    rows.resize(length, 0);
                    scorer.rank(nodes, fit, rows)?;
                }
            }
            Ok(&rows[..])
        })
    }

    /// Writes the row of each feasible node, for a policy that keeps the rows itself.
    pub fn rank_for_a_table(&mut self, offer: &Offer, nodes: Nodes, rows: &mut [Rank]) -> Result {
        let fit = Fit::Of(offer.feasibility);
        match self.is_shared {
            true => self.rows(offer, nodes, fit, true).map(|kept| rows.copy_from_slice(kept)),
            false => self.rank(offer, nodes, fit, rows),
        }
    }

    pub(super) fn drop_all_scores(&mut self) {
        self.version += 1;
        self.cache.drop_scores();
        self.search.iter_mut().for_each(|search| search.drop_scores());
        self.lists.iter_mut().for_each(|lists| lists.drop_scores());
    }

    /// Does what it asked for through its callbacks.
    #[inline]
    pub(super) fn serve_requests(&mut self, cluster: &mut Cluster) -> Result {
        self.policy.take_requests().map_or(Ok(()), |requests| self.serve(requests, cluster))
    }

    fn serve(&mut self, requests: CallbackRequests, cluster: &mut Cluster) -> Result {
        self.wake_at = requests.wake_at.or(self.wake_at);
        let known = cluster.len();
        let nodes = requests.drop_nodes.iter().filter(|node| (**node as usize) < known);
        nodes.for_each(|node| cluster.changes.record(*node));
        if requests.drop_all {
            self.drop_all_scores();
        }
        self.ordering.rerank.extend(requests.rerank);
        self.ordering.rerank_all |= requests.rerank_all;
        for (group, rank) in requests.group_ranks {
            if let Some(bad) = rank.ranks.iter().find(|rank| !rank.is_finite()) {
                let message =
                    format!("gave group {group} the rank {bad}, where a finite number is needed");
                return Err(self.policy.instance.fault(Hook::JobChanged, message));
            }
            let groups = &mut self.ordering.groups;
            let before = if rank == GroupRank::default() {
                groups.remove(&group)
            } else {
                groups.insert(group, rank)
            };
            self.ordering.have_groups_changed |= before.unwrap_or_default() != rank;
        }
        Ok(())
    }

    /// Its sorts, if it is a sorted policy.
    pub fn sorts(&self) -> Option<&Operation> {
        self.lists.as_ref().map(|lists| &lists.sorts)
    }
}

/// The table of the offer's shape, brought up to date, if that is cheaper than a scan or a search.
#[inline]
fn table_of<'a>(
    cache: &'a mut ScoreCache,
    scorer: &mut Scorer,
    offer: &Offer,
    search_cost: Option<usize>,
) -> Result<Option<&'a mut RankTree>> {
    let (key, fit) =
        ((Rc::clone(&offer.job.shape), scorer.fields.clone()), Fit::Of(offer.feasibility));
    let table =
        cache.table(offer.cluster, key, (scorer.width, search_cost), |_, nodes, rows| {
            scorer.rank(nodes, fit, rows)
        })?;
    Ok(table.map(|table| &mut table.rows))
}

fn refill(tree: &mut RankTree, scorer: &mut Scorer, offer: &Offer) -> Result {
    tree.refill(|leaves| scorer.rank(offer.cluster.all_nodes(), Fit::Of(offer.feasibility), leaves))
}

/// The table, with every node's score.
#[inline]
fn kept_scores<'a>(
    cache: &'a mut ScoreCache,
    scorer: &mut Scorer,
    offer: &Offer,
) -> Result<Option<&'a RankTree>> {
    let Some(tree) = table_of(cache, scorer, offer, None)? else { return Ok(None) };
    if tree.hides_scores() {
        refill(tree, scorer, offer)?;
    }
    Ok(Some(tree))
}

/// The best node in the table.
#[inline]
fn best_kept(
    cache: &mut ScoreCache,
    scorer: &mut Scorer,
    offer: &Offer,
    search_cost: Option<usize>,
    needs_all_scores: bool,
) -> Result<Option<Choice>> {
    let Some(tree) = table_of(cache, scorer, offer, search_cost)? else { return Ok(None) };
    if tree.has_run_dry() {
        refill(tree, scorer, offer)?;
    }
    if !needs_all_scores {
        tree.raise_floor();
    }
    let (rank, node) = tree.best();
    Ok(Some(choice(rank, node)))
}
