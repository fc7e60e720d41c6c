//! Kept scores, one table for each shape. Only nodes that changed since are scored again.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::Result;
use super::rank::Rank;
use super::tree::RankTree;
use crate::cluster::{Cluster, Cursor, FieldValues, NodeId, Nodes, Shape};

/// All the tables of one policy stay within this.
const MAX_BYTES: usize = 384 << 20;
const MAX_TABLES: usize = 4096;
/// How many shapes without a table are remembered.
const MAX_SEEN: usize = 4 * MAX_TABLES;
/// Scoring a listed node costs about as much as scanning this many.
const SCAN_ADVANTAGE: usize = 2;

type Key = (Rc<Shape>, FieldValues);

/// How a table holds the ranks of all nodes, `width` for each.
pub trait Rows {
    fn new(nodes: usize, width: usize) -> Self;

    fn nodes(&self) -> usize;

    /// Replaces every node's ranks with what `fill` writes.
    fn refill<E>(
        &mut self,
        fill: impl FnOnce(&mut [Rank]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E>;

    /// Replaces the ranks of some nodes. It may overwrite both arguments.
    fn update(&mut self, nodes: &mut [NodeId], rows: &mut [Rank]);
}

/// Each table can hold a `T` of its owner's beside its scores.
pub struct ScoreCache<R = RankTree, T = ()> {
    tables: HashMap<Key, Table<R, T>>,
    /// A shape gets a table when it comes a second time, so one that never returns costs one scan.
    seen: HashSet<Key>,
    offers: u64,
    /// When idle tables were last looked for.
    swept_at: u64,
    changed: Vec<NodeId>,
    rows: Vec<Rank>,
}

pub struct Table<R, T> {
    pub rows: R,
    pub extra: T,
    cursor: Cursor,
    used_at: u64,
}

impl<R, T> Default for ScoreCache<R, T> {
    fn default() -> Self {
        let (tables, seen, changed, rows) = Default::default();
        Self { tables, seen, offers: 0, swept_at: 0, changed, rows }
    }
}

impl<R: Rows, T: Default> ScoreCache<R, T> {
    /// The table of a shape, brought up to date by having `rank` write the rows of the nodes that
    /// changed. `None` means that the shape has no table, and that nothing was scored.
    #[inline]
    pub fn table(
        &mut self,
        cluster: &Cluster,
        key: Key,
        width: usize,
        rank: impl FnOnce(&mut T, Nodes, &mut [Rank]) -> Result,
    ) -> Result<Option<&mut Table<R, T>>> {
        self.offers += 1;
        if !self.tables.contains_key(&key) && !self.admits(&key, cluster.len() * width) {
            return Ok(None);
        }
        let table = self.tables.entry(key).or_insert_with(|| Table {
            rows: R::new(0, width),
            extra: T::default(),
            cursor: Cursor::default(),
            used_at: 0,
        });
        table.used_at = self.offers;

        // The cursor moves only on success, so a table that a fault left half done is filled anew.
        let mut cursor = std::mem::take(&mut table.cursor);
        if cluster.changes.read(&mut cursor, &mut self.changed)
            && self.changed.len() * SCAN_ADVANTAGE <= cluster.len()
        {
            self.rows.resize(self.changed.len() * width, 0);
            rank(&mut table.extra, Nodes::listed(&self.changed), &mut self.rows)?;
            table.rows.update(&mut self.changed, &mut self.rows);
        } else {
            if table.rows.nodes() != cluster.len() {
                table.rows = R::new(cluster.len(), width);
            }
            table.rows.refill(|leaves| rank(&mut table.extra, cluster.all_nodes(), leaves))?;
        }
        table.cursor = cursor;
        Ok(Some(table))
    }

    fn admits(&mut self, key: &Key, ranks_per_table: usize) -> bool {
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        if self.seen.insert(key.clone()) {
            return false;
        }
        // The tree's upper levels add a seventh.
        let room =
            (MAX_BYTES / (size_of::<Rank>() * (ranks_per_table * 8 / 7 + 1))).clamp(1, MAX_TABLES);
        // Only tables that have long been idle make way. If the least recent always did, more
        // shapes than tables would have each table built, and dropped before it is used.
        if self.tables.len() >= room && self.offers - self.swept_at >= 8 * room as u64 {
            self.tables.retain(|_, table| table.used_at > self.swept_at);
            self.swept_at = self.offers;
        }
        self.tables.len() < room
    }

    pub fn drop_scores(&mut self) {
        self.tables.values_mut().for_each(|table| table.cursor = Cursor::default());
    }
}
