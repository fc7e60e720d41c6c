//! Finds the best node without scoring most of them, for a policy that gives ceilings.
//!
//! It opens the pages of the [`RoomIndex`] in the order of their ceilings, and stops when none is left
//! that could beat the best node so far. So it finds the very node that a scan would.

use std::collections::BinaryHeap;
use std::ops::Range;

use super::index::{Extent, FAN_OUT, RoomIndex};
use super::rank::{NO_FIT, NOT_FINITE, Rank, UNKNOWN, choice, to_rank};
use super::scorer::{Fit, Scorer};
use super::{Choice, Result};
use crate::cluster::{NodeId, Nodes};
use crate::constraints::{Feasibility, Need};
use crate::plugin::Ranges;

/// On fewer nodes, a scan is faster.
const FEWEST_NODES: usize = 1024;
/// A scan is also faster with fewer nodes for each kind, or with more than one in so many found unfit.
const SCAN_SHARE: usize = 16;
/// What it costs to keep the index for one offer, and to make one call, where a table pays 1 for a node.
const UPKEEP_COST: usize = 100;
const CALL_COST: usize = 20;

/// A search is now and then checked by a scan, since a ceiling that is too low can hide its own evidence.
/// That is one in so many, or fewer where the checks would be more than one part in so many of the cost.
const CHECK_EVERY: usize = 256;
const CHECKS_SHARE: usize = 16;

/// A score or a ceiling, then its first node, as one number of which the highest wins. The lowest bits say
/// where to go on: at a page or, with `LISTED`, at a part of the candidates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lead(i128);

const LISTED: u32 = 1 << 31;

impl Lead {
    #[inline]
    fn new(rank: Rank, first: NodeId, place: u32) -> Self {
        Self(i128::from(rank) << 64 | i128::from(!first) << 32 | i128::from(place))
    }

    /// That of a node that has been scored. No lead to the same node beats it.
    fn settled(rank: Rank, node: NodeId) -> Self {
        Self::new(rank, node, u32::MAX)
    }

    fn rank(self) -> Rank {
        (self.0 >> 64) as Rank
    }

    fn first(self) -> NodeId {
        !((self.0 >> 32) as NodeId)
    }

    fn place(self) -> u32 {
        self.0 as u32
    }
}

/// A batch of ranges, as it is gathered.
#[derive(Default)]
struct Batch {
    len: usize,
    places: [u32; FAN_OUT],
    firsts: [NodeId; FAN_OUT],
    least_free: [[i64; 3]; FAN_OUT],
    most_free: [[i64; 3]; FAN_OUT],
    best_for_empty_request: [f64; FAN_OUT],
    ceilings: [f64; FAN_OUT],
}

impl Batch {
    #[inline]
    fn push(&mut self, extent: &Extent, place: u32) {
        let at = self.len % FAN_OUT;
        (self.places[at], self.firsts[at]) = (place, extent.first());
        (self.least_free[at], self.most_free[at]) = (extent.least_free(), extent.most_free());
        self.best_for_empty_request[at] = extent.best_for_empty_request();
        self.len += 1;
    }

    /// Empties it into a lead for each range. None has a ceiling `above` that of their page.
    #[inline]
    fn ask(&mut self, scorer: &mut Scorer, above: Rank) -> Result<impl Iterator<Item = Lead>> {
        let len = std::mem::take(&mut self.len);
        let ranges = Ranges {
            firsts: &self.firsts[..len],
            least_free: &self.least_free[..len],
            most_free: &self.most_free[..len],
            best_for_empty_request: &self.best_for_empty_request[..len],
        };
        if len > 0 {
            scorer.ceilings(&ranges, &mut self.ceilings[..len])?;
        }
        let each = self.ceilings[..len].iter().zip(&self.firsts).zip(&self.places);
        Ok(each.map(move |((ceiling, first), place)| {
            Lead::new(to_rank(1, 0, *ceiling).min(above), *first, *place)
        }))
    }
}

pub struct Search {
    index: RoomIndex,
    /// It is used on a cluster of any size.
    is_forced: bool,
    /// The mean of recent searches.
    mean_cost: usize,
    /// Since the last check.
    searches: usize,

    // The search that is under way.
    leads: BinaryHeap<Lead>,
    /// The nodes of the leaves that have been opened. The best of each leaf comes first, and says how many there are.
    candidates: Vec<Lead>,
    batch: Batch,
    best: Lead,
    cost: usize,
    unfit: usize,
}

impl Search {
    pub fn new(is_forced: bool) -> Self {
        let (index, leads, candidates, batch) = Default::default();
        Self {
            index,
            is_forced,
            mean_cost: UPKEEP_COST,
            searches: 0,
            leads,
            candidates,
            batch,
            best: Lead(0),
            cost: 0,
            unfit: 0,
        }
    }

    /// What a search is likely to cost, unless none would be made on so many nodes.
    #[inline]
    pub fn cost(&self, nodes: usize) -> Option<usize> {
        match self.is_forced {
            true => Some(0),
            false => (nodes >= FEWEST_NODES).then_some(self.mean_cost),
        }
    }

    pub fn drop_scores(&mut self) {
        self.index.drop_scores();
    }

    /// `None` means that it is up to a scan.
    pub fn best(
        &mut self,
        scorer: &mut Scorer,
        feasibility: &Feasibility,
    ) -> Result<Option<Choice>> {
        let cluster = scorer.cluster;
        // A policy that has no use for the hook must not be asked about a request for nothing.
        if self.index.kinds.is_empty() && cluster.len() > 0 {
            self.batch.push(&Extent::of(cluster, 0, UNKNOWN), 0);
            self.batch.ask(scorer, NOT_FINITE).map(drop)?;
        }
        let few = if self.is_forced { usize::MAX } else { cluster.len() / SCAN_SHARE };
        (self.best, self.cost, self.unfit) = (Lead::settled(NO_FIT, 0), UPKEEP_COST, 0);
        let has_ended = scorer.has_ceilings()
            && self
                .index
                .update(cluster, few, |nodes, ranks| scorer.rank_for_empty_request(nodes, ranks))?
            && self.follow_leads(scorer, feasibility, few)?;
        self.mean_cost =
            (15 * self.mean_cost + self.cost + if has_ended { 0 } else { cluster.len() / 2 }) / 16;
        let found = has_ended.then(|| choice(self.best.rank(), self.best.first()));
        self.searches += 1;
        let between_checks = CHECK_EVERY.max(CHECKS_SHARE * cluster.len() / self.mean_cost.max(1));
        if has_ended && self.searches >= between_checks {
            self.searches = 0;
            let scanned = scorer.best(cluster.all_nodes(), Fit::Of(feasibility))?;
            if let Some(node) = scanned.node().filter(|_| found != Some(scanned)) {
                return Err(scorer.hidden_by_a_ceiling(node));
            }
        }
        Ok(found)
    }

    /// False if it gave up.
    fn follow_leads(
        &mut self,
        scorer: &mut Scorer,
        feasibility: &Feasibility,
        most_unfit: usize,
    ) -> Result<bool> {
        let need = feasibility.need();
        self.leads.clear();
        self.candidates.clear();
        for (kinds, extents) in
            self.index.kinds.chunks(FAN_OUT).zip(self.index.extents.chunks(FAN_OUT))
        {
            for (kind, extent) in kinds.iter().zip(extents) {
                if extent.first() != NodeId::MAX
                    && need.is_met_by(Need::room(extent.most_room(), kind.partition))
                {
                    self.batch.push(extent, kind.root);
                }
            }
            self.cost += CALL_COST + self.batch.len;
            self.leads.extend(self.batch.ask(scorer, NOT_FINITE)?);
        }
        while let Some(lead) = self.leads.pop().filter(|lead| *lead > self.best) {
            if self.unfit > most_unfit {
                return Ok(false);
            }
            if lead.place() & LISTED == 0 {
                self.open(scorer, need, lead)?;
                continue;
            }
            // Where ceilings are close, the first node leaves the others no chance.
            let start = (lead.place() ^ LISTED) as usize;
            let end = start + self.candidates[start].place() as usize;
            self.score(scorer, feasibility, start..start + 1)?;
            self.score(scorer, feasibility, start + 1..end)?;
        }
        Ok(true)
    }

    /// Makes leads of a page's entries that have room and could win.
    #[inline]
    fn open(&mut self, scorer: &mut Scorer, need: Need, lead: Lead) -> Result {
        let (page, best) = (self.index.page(lead.place()), self.best);
        // If the page can at most tie with the best, only an earlier node can win.
        let before = if lead.rank() > best.rank() { NodeId::MAX } else { best.first() };
        let mut slots = page.extents().iter().rev().fold(0u32, |slots, extent| {
            slots << 1
                | u32::from(
                    need.is_within(Need::room(extent.most_room(), 0)) & (extent.first() < before),
                )
        });
        while slots != 0 {
            let slot = slots.trailing_zeros() as usize;
            self.batch.push(&page.extents()[slot], page.children[slot]);
            slots &= slots - 1;
        }
        self.cost += CALL_COST + self.batch.len;
        let promising = self.batch.ask(scorer, lead.rank())?.filter(|lead| *lead > best);
        if !page.is_leaf {
            promising.for_each(|lead| self.leads.push(lead));
            return Ok(());
        }
        let start = self.candidates.len();
        self.candidates.extend(promising);
        let added = &mut self.candidates[start..];
        if let Some((position, &top)) = added.iter().enumerate().max_by_key(|(_, lead)| **lead) {
            added[position] = added[0];
            added[0] = Lead::new(top.rank(), top.first(), added.len() as u32);
            self.leads.push(Lead::new(top.rank(), top.first(), LISTED | start as u32));
        }
        Ok(())
    }

    /// Scores those of the candidates that could still win.
    fn score(
        &mut self,
        scorer: &mut Scorer,
        feasibility: &Feasibility,
        part: Range<usize>,
    ) -> Result {
        let (mut nodes, mut ceilings, mut count) = ([0; FAN_OUT], [NO_FIT; FAN_OUT], 0);
        for lead in self.candidates[part].iter().filter(|lead| **lead > self.best) {
            let fits = feasibility.allows_beyond_need(scorer.cluster, lead.first());
            (nodes[count], ceilings[count]) = (lead.first(), lead.rank());
            (count, self.unfit) = (count + usize::from(fits), self.unfit + usize::from(!fits));
        }
        if count == 0 {
            return Ok(());
        }
        let (nodes, mut ranks) = (&nodes[..count], [NO_FIT; FAN_OUT]);
        scorer.rank(Nodes::listed(nodes), Fit::Given, &mut ranks[..count])?;
        self.cost += CALL_COST + count;
        for ((&node, rank), ceiling) in nodes.iter().zip(ranks).zip(ceilings) {
            if rank > ceiling {
                return Err(scorer.broken_ceiling(node, rank, ceiling));
            }
            self.best = self.best.max(Lead::settled(rank, node));
        }
        Ok(())
    }
}
