//! A row of ranks for each node, and a tree over them that finds the first best one.
//!
//! An inner row is the best of the group below it. Most changes are to a row that is not the best of
//! its group, and stop there.
//!
//! The leaves of a large cluster are far from the CPU, so a tree that is only asked for its best can have a
//! floor. A rank below that is not kept up to date, so most changes touch no leaf at all.

use super::cache::Rows;
use super::rank::{NO_FIT, Rank, keep_scored};
use crate::cluster::{NodeSet, keep_unless};

/// Eight ranks are one cache line.
const FAN_OUT: usize = 8;
/// In place of the index of a change that goes no further up.
const SETTLED: u32 = u32::MAX;

/// With fewer nodes, the leaves are near enough.
const FEWEST_FOR_A_FLOOR: usize = 4096;
/// A floor is first found among at least so many groups of nodes, and half that number stay above it.
const FIRST_FLOOR_GROUPS: usize = 64;
/// It is raised after one offer in so many.
const RAISE_EVERY: u32 = 64;

pub struct RankTree {
    width: usize,
    nodes: usize,
    /// Every level end to end, leaves first. Each is padded to whole groups.
    ranks: Vec<Rank>,
    /// The first row of each level. The last level is the root.
    levels: Vec<usize>,
    /// Whether each leaf may reach the floor. Unlike the leaves of a large cluster, this stays in cache.
    counts: Vec<u64>,
    floor: Rank,
    floor_groups: usize,
    offers: u32,
}

impl Rows for RankTree {
    fn new(nodes: usize, width: usize) -> Self {
        let (mut levels, mut rows) = (vec![0], nodes.max(2));
        while rows > 1 {
            levels.push(levels[levels.len() - 1] + rows.next_multiple_of(FAN_OUT));
            rows = rows.div_ceil(FAN_OUT);
        }
        let ranks = vec![NO_FIT; (levels[levels.len() - 1] + FAN_OUT) * width];
        // Some rows are skipped, so that a group of single ranks does not straddle two lines.
        let skipped = ranks.as_ptr().align_offset(FAN_OUT * size_of::<Rank>()) % FAN_OUT;
        levels.iter_mut().for_each(|start| *start += skipped);
        Self {
            width,
            nodes,
            ranks,
            levels,
            counts: vec![0; nodes.div_ceil(64)],
            floor: NO_FIT,
            floor_groups: FIRST_FLOOR_GROUPS,
            offers: 0,
        }
    }

    fn nodes(&self) -> usize {
        self.nodes
    }

    fn refill<E>(&mut self, fill: impl FnOnce(&mut [Rank]) -> Result<(), E>) -> Result<(), E> {
        let width = self.width;
        fill(&mut self.ranks[self.levels[0] * width..][..self.nodes * width])?;
        (self.floor, self.offers) = (NO_FIT, 0);
        self.mark_what_counts();
        for level in self.levels.windows(2) {
            let (below, above) = self.ranks.split_at_mut(level[1] * width);
            let groups = below[level[0] * width..].chunks_exact(FAN_OUT * width);
            match width {
                1 => groups.zip(above).for_each(|(group, best)| *best = highest(group)),
                _ => groups
                    .zip(above.chunks_exact_mut(width))
                    .for_each(|(group, best)| copy_best(group, best)),
            }
        }
        Ok(())
    }

    fn update(&mut self, nodes: &mut [u32], rows: &mut [Rank]) -> usize {
        // With the width as a constant, rows compile to plain integers.
        match self.width {
            1 => self.update_rows(nodes, rows, 1),
            width => self.update_rows(nodes, rows, width),
        }
    }
}

impl RankTree {
    /// Every node's row, end to end.
    pub fn leaves(&self) -> &[Rank] {
        &self.ranks[self.levels[0] * self.width..][..self.nodes * self.width]
    }

    pub fn hides_scores(&self) -> bool {
        self.floor != NO_FIT
    }

    /// Whether the best node may be one that is hidden, so that it must be filled anew. Its next floor is lower.
    #[inline]
    pub fn has_run_dry(&mut self) -> bool {
        let is_dry = self.ranks[self.levels[self.levels.len() - 1] * self.width] < self.floor;
        if is_dry {
            self.floor_groups = self.floor_groups.saturating_mul(FAN_OUT);
        }
        is_dry
    }

    /// Now and then, moves the floor up, leaving the best of some groups above it.
    #[inline]
    pub fn raise_floor(&mut self) {
        self.offers = self.offers.wrapping_add(1);
        if self.offers.is_multiple_of(16 * RAISE_EVERY) {
            self.floor_groups = FIRST_FLOOR_GROUPS.max(self.floor_groups / FAN_OUT);
        }
        if self.offers % RAISE_EVERY != 1 || self.width != 1 || self.nodes < FEWEST_FOR_A_FLOOR {
            return;
        }
        let mut levels =
            self.levels[1..].windows(2).rev().map(|level| &self.ranks[level[0]..level[1]]);
        if let Some(mut groups) =
            levels.find(|groups| groups.len() >= self.floor_groups).map(<[Rank]>::to_vec)
        {
            let position = groups.len() - self.floor_groups / 2;
            self.floor = self.floor.max(*groups.select_nth_unstable(position).1);
            // The leaves are still near, and few of them reach the first floor.
            if self.offers == 1 {
                self.mark_what_counts();
            }
        }
    }

    fn lowest_that_counts(&self) -> Rank {
        self.floor.max(NO_FIT + 1)
    }

    fn mark_what_counts(&mut self) {
        let (lowest, width) = (self.lowest_that_counts(), self.width);
        let leaves = &self.ranks[self.levels[0] * width..][..self.nodes * width];
        match width {
            1 => mark_at_least(leaves, lowest, &mut self.counts),
            _ => {
                let firsts = Vec::from_iter(leaves.iter().step_by(width).copied());
                mark_at_least(&firsts, lowest, &mut self.counts)
            }
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The nodes that have a score. It needs a width of 1.
    pub fn scored(&self) -> NodeSet {
        let mut marks = vec![1; self.nodes];
        keep_scored(&mut marks, self.leaves());
        NodeSet::from_marks(&marks)
    }

    /// The first best of some nodes, each of which has a score. It needs a width of 1.
    pub fn best_among(&self, nodes: &NodeSet) -> Option<u32> {
        let mut best = (NO_FIT, None);
        self.search(self.levels.len() - 2, 0, nodes, &mut best);
        best.1
    }

    /// Looks below each row of a group that could beat the best so far.
    fn search(&self, level: usize, group: usize, nodes: &NodeSet, best: &mut (Rank, Option<u32>)) {
        for (index, &rank) in
            (group * FAN_OUT..).zip(&self.ranks[self.levels[level] + group * FAN_OUT..][..FAN_OUT])
        {
            match level {
                _ if rank <= best.0 => {}
                0 if nodes.contains(index as u32) => *best = (rank, Some(index as u32)),
                0 => {}
                _ => self.search(level - 1, index, nodes, best),
            }
        }
    }

    /// Level by level. What must go further up is kept at the front of `indices` and `rows`.
    #[inline(always)]
    fn update_rows(&mut self, indices: &mut [u32], rows: &mut [Rank], width: usize) -> usize {
        // In a packed cluster, most nodes that change count neither before nor after.
        let (mut pending, lowest) = (0, self.lowest_that_counts());
        for position in 0..indices.len() {
            let (node, counts) = (indices[position], rows[position * width] >= lowest);
            indices[pending] = node;
            rows.copy_within(position * width..(position + 1) * width, pending * width);
            pending +=
                (self.counts[node as usize / 64] >> (node % 64)) as usize & 1 | usize::from(counts);
        }
        for (&node, row) in indices[..pending].iter().zip(rows.chunks_exact_mut(width)) {
            let (word, counts) = (&mut self.counts[node as usize / 64], row[0] >= lowest);
            *word = *word & !(1 << (node % 64)) | u64::from(counts) << (node % 64);
            row[0] = if counts { row[0] } else { NO_FIT };
        }
        let written = pending;
        for level in self.levels.windows(2) {
            let (below, above) = self.ranks.split_at_mut(level[1] * width);
            let below = &mut below[level[0] * width..];
            // With no branch, and no address that depends on a read, many reads wait for memory together.
            for (slot, new) in indices[..pending].iter_mut().zip(rows.chunks_exact(width)) {
                let (index, group) = (*slot as usize, *slot / FAN_OUT as u32);
                let old = &mut below[index * width..][..width];
                let matters = (old != new) & (old[0].max(new[0]) >= above[group as usize * width]);
                old.copy_from_slice(new);
                *slot = std::hint::select_unpredictable(matters, group, SETTLED);
            }
            pending = keep_unless(&mut indices[..pending], SETTLED);
            for (group, best) in indices[..pending].iter().zip(rows.chunks_exact_mut(width)) {
                copy_best(&below[*group as usize * FAN_OUT * width..][..FAN_OUT * width], best);
            }
        }
        if pending > 0 {
            let root = self.levels[self.levels.len() - 1];
            self.ranks[root * width..][..width].copy_from_slice(&rows[..width]);
        }
        written
    }

    /// The first node with the highest row, and that row's first rank.
    pub fn best(&self) -> (Rank, u32) {
        let width = self.width;
        let (root, below) = self.levels.split_last().expect("there is a root");
        let best = &self.ranks[root * width..][..width];
        let node = below.iter().rev().fold(0, |parent, start| {
            let group = &self.ranks[(start + parent * FAN_OUT) * width..][..FAN_OUT * width];
            let child = match width {
                1 => group.iter().position(|rank| *rank == best[0]),
                _ => group.chunks_exact(width).position(|row| row == best),
            };
            parent * FAN_OUT + child.expect("an inner row is one of its group")
        });
        (best[0], node as u32)
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn mark_at_least(ranks: &[Rank], lowest: Rank, words: &mut [u64]) {
    for (word, ranks) in words.iter_mut().zip(ranks.chunks(64)) {
        let bits = ranks.iter().enumerate().map(|(bit, rank)| u64::from(*rank >= lowest) << bit);
        *word = bits.fold(0, |word, bit| word | bit);
    }
}

#[inline(always)]
fn highest(group: &[Rank]) -> Rank {
    group[..FAN_OUT].iter().copied().fold(NO_FIT, Rank::max)
}

#[inline(always)]
fn copy_best(group: &[Rank], best: &mut [Rank]) {
    match best {
        [only] => *only = highest(group),
        _ => best.copy_from_slice(group.chunks_exact(best.len()).max().expect("a group has rows")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_floor_never_hides_the_best_for_good() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ranks: Vec<Rank> = (0..FEWEST_FOR_A_FLOOR).map(|_| random.i64(0..500)).collect();
        let refill = |tree: &mut RankTree, ranks: &[Rank]| {
            let fill = |leaves: &mut [Rank]| {
                leaves.copy_from_slice(ranks);
                Ok::<_, ()>(())
            };
            tree.refill(fill).unwrap();
        };
        let (mut tree, mut dry_spells) = (RankTree::new(ranks.len(), 1), 0);
        refill(&mut tree, &ranks);
        for _ in 0..1500 {
            if tree.has_run_dry() {
                refill(&mut tree, &ranks);
                dry_spells += 1;
            }
            tree.raise_floor();
            let best = (0..ranks.len()).rev().max_by_key(|node| ranks[*node]).unwrap();
            assert_eq!(tree.best(), (ranks[best], best as u32));
            // The best node is used up, and another changes at random.
            for node in [best, random.usize(..ranks.len())] {
                ranks[node] = if node == best { NO_FIT } else { random.i64(0..450) };
                tree.update(&mut [node as u32], &mut [ranks[node]]);
            }
        }
        assert!(dry_spells > 0);
    }

    #[test]
    fn finds_the_first_best_row_through_any_updates() {
        let mut random = fastrand::Rng::with_seed(1);
        for (nodes, width) in [(1, 1), (8, 1), (9, 2), (64, 3), (65, 1), (700, 1), (700, 2)] {
            let mut rows: Vec<Rank> = (0..nodes * width).map(|_| random.i64(0..20)).collect();
            let mut tree = RankTree::new(nodes, width);
            let fill = |leaves: &mut [Rank]| {
                leaves.copy_from_slice(&rows);
                Ok::<_, ()>(())
            };
            tree.refill(fill).unwrap();
            for _ in 0..2000 {
                let expected =
                    (0..nodes).rev().max_by_key(|node| &rows[node * width..][..width]).unwrap();
                assert_eq!(tree.best(), (rows[expected * width], expected as u32));
                let (mut changed, mut fresh) = (Vec::new(), Vec::new());
                for _ in 0..random.usize(0..12) {
                    let node = if random.bool() { expected } else { random.usize(0..nodes) };
                    if changed.contains(&(node as u32)) {
                        continue;
                    }
                    let row = &mut rows[node * width..][..width];
                    let fits = random.bool();
                    row.fill_with(|| if fits { random.i64(0..20) } else { NO_FIT });
                    changed.push(node as u32);
                    fresh.extend_from_slice(row);
                }
                tree.update(&mut changed, &mut fresh);
            }
        }
    }
}
