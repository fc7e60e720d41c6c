//! A row of ranks for each node, and a tree over them that finds the first best one.
//!
//! An inner row is an upper bound on those below it. A better rank is carried up at once. A worse
//! one leaves the bounds too high, and `best` mends only those that it meets. So most updates touch
//! two cache lines.

use super::rank::{NO_FIT, Rank};

/// Eight ranks are one cache line.
const FAN_OUT: usize = 8;

pub struct RankTree {
    width: usize,
    nodes: usize,
    /// Every level end to end, leaves first. Each is padded to whole groups.
    ranks: Vec<Rank>,
    /// The first row of each level. The last level is the root.
    levels: Vec<usize>,
}

impl RankTree {
    pub fn new(nodes: usize, width: usize) -> Self {
        let (mut levels, mut rows) = (vec![0], nodes.max(2));
        while rows > 1 {
            levels.push(levels[levels.len() - 1] + rows.next_multiple_of(FAN_OUT));
            rows = rows.div_ceil(FAN_OUT);
        }
        Self { width, nodes, ranks: vec![NO_FIT; (levels[levels.len() - 1] + 1) * width], levels }
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// Replaces every leaf with what `fill` writes.
    pub fn refill<E>(&mut self, fill: impl FnOnce(&mut [Rank]) -> Result<(), E>) -> Result<(), E> {
        fill(&mut self.ranks[..self.nodes * self.width])?;
        for level in 1..self.levels.len() {
            for group in 0..(self.levels[level] - self.levels[level - 1]) / FAN_OUT {
                let best = self.best_in_group(self.levels[level - 1] + group * FAN_OUT, self.width);
                self.copy_row(best, self.levels[level] + group, self.width);
            }
        }
        Ok(())
    }

    /// Replaces the rows of some nodes.
    pub fn update(&mut self, nodes: &[u32], rows: &[Rank]) {
        // With the width as a constant, rows compile to plain integers.
        match self.width {
            1 => self.update_rows(nodes, rows, 1),
            width => self.update_rows(nodes, rows, width),
        }
    }

    #[inline(always)]
    fn update_rows(&mut self, nodes: &[u32], rows: &[Rank], width: usize) {
        // On their own, these writes wait for memory together and not in turn.
        for (&node, row) in nodes.iter().zip(rows.chunks_exact(width)) {
            self.ranks[node as usize * width..][..width].copy_from_slice(row);
        }
        for (&node, row) in nodes.iter().zip(rows.chunks_exact(width)) {
            let mut index = node as usize;
            for &start in &self.levels[1..] {
                index /= FAN_OUT;
                let bound = &mut self.ranks[(start + index) * width..][..width];
                if !is_above(row, bound) {
                    break;
                }
                bound.copy_from_slice(row);
            }
        }
    }

    /// The first node with the highest row, and that row's first rank.
    pub fn best(&mut self) -> (Rank, u32) {
        match self.width {
            1 => self.descend(1),
            width => self.descend(width),
        }
    }

    #[inline(always)]
    fn descend(&mut self, width: usize) -> (Rank, u32) {
        let root = self.levels.len() - 1;
        let (mut level, mut index) = (root, 0);
        while level > 0 {
            let bound = self.levels[level] + index;
            let child = self.best_in_group(self.levels[level - 1] + index * FAN_OUT, width);
            if is_above(self.row(bound, width), self.row(child, width)) {
                self.copy_row(child, bound, width);
                if level < root {
                    // A sibling may be the best now.
                    (level, index) = (level + 1, index / FAN_OUT);
                    continue;
                }
            }
            level -= 1;
            index = child - self.levels[level];
        }
        (self.ranks[index * width], index as u32)
    }

    #[inline(always)]
    fn best_in_group(&self, first: usize, width: usize) -> usize {
        let group = &self.ranks[first * width..][..FAN_OUT * width];
        if width == 1 {
            let mut best = (group[0], 0);
            for (offset, &rank) in group.iter().enumerate() {
                best = std::hint::select_unpredictable(rank > best.0, (rank, offset), best);
            }
            return first + best.1;
        }
        let row = |offset: usize| &group[offset * width..][..width];
        first + (1..FAN_OUT).fold(0, |best, next| if row(next) > row(best) { next } else { best })
    }

    #[inline(always)]
    fn row(&self, row: usize, width: usize) -> &[Rank] {
        &self.ranks[row * width..][..width]
    }

    #[inline(always)]
    fn copy_row(&mut self, from: usize, to: usize, width: usize) {
        self.ranks.copy_within(from * width..(from + 1) * width, to * width);
    }
}

#[inline(always)]
fn is_above(row: &[Rank], other: &[Rank]) -> bool {
    if row.len() == 1 { row[0] > other[0] } else { row > other }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                let node = if random.bool() { expected } else { random.usize(0..nodes) };
                let row = &mut rows[node * width..][..width];
                row.fill_with(|| random.i64(0..20));
                tree.update(&[node as u32], row);
            }
        }
    }
}
