//! Kept scores, one table for each shape that pays for it. Only nodes that changed since are scored again.
//!
//! Costs are in nodes scored from a list. A table saves a shape what an offer would otherwise cost, less
//! the changes since its last offer. The shape gets one when it would have saved the cost of making it,
//! and loses it when it has used its savings up.

use std::rc::Rc;

use foldhash::HashMap;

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

/// What it costs to write a score to a table of a large cluster.
const WRITE_COST: f32 = 4.0;
/// However few the nodes, an offer costs a call or two, which a table saves.
const SMALLEST_TABLE: usize = 64;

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

    /// Replaces the ranks of some nodes, and returns how many it had to write. A node that is listed twice
    /// must have the same row both times. It may overwrite both arguments.
    fn update(&mut self, nodes: &mut [NodeId], rows: &mut [Rank]) -> usize;
}

/// Each table can hold a `T` of its owner's beside its scores.
pub struct ScoreCache<R = RankTree, T = ()> {
    accounts: HashMap<Key, Account<R, T>>,
    tables: usize,
    /// Of the nodes that were scored for a table of late.
    written_share: f32,
    offers: u64,
    /// When idle tables were last looked for.
    swept_at: u64,
    changed: Vec<NodeId>,
    rows: Vec<Rank>,
}

struct Account<R, T> {
    table: Option<Box<Table<R, T>>>,
    savings: usize,
    /// How many changes the cluster had had at the shape's last offer.
    changes: u64,
}

pub struct Table<R, T> {
    pub rows: R,
    pub extra: T,
    cursor: Cursor,
    used_at: u64,
}

impl<R, T> Default for ScoreCache<R, T> {
    fn default() -> Self {
        let (accounts, changed, rows) = Default::default();
        Self { accounts, tables: 0, written_share: 0.0, offers: 0, swept_at: 0, changed, rows }
    }
}

impl<R: Rows, T: Default> ScoreCache<R, T> {
    /// The table of a shape, brought up to date by having `rank` write the rows of the nodes that
    /// changed. `None` means that the shape has no table, and that nothing was scored. `search_cost` is that of an offer
    /// without a table, where that needs no scan.
    #[inline]
    pub fn table(
        &mut self,
        cluster: &Cluster,
        key: Key,
        (width, search_cost): (usize, Option<usize>),
        rank: impl FnOnce(&mut T, Nodes, &mut [Rank]) -> Result,
    ) -> Result<Option<&mut Table<R, T>>> {
        self.offers += 1;
        let (nodes, changes) = (cluster.len().max(SMALLEST_TABLE), cluster.changes.count());
        let room = self.make_room(nodes * width);
        let account = self.accounts.entry(key).or_insert(Account {
            table: None,
            savings: 0,
            changes: u64::MAX,
        });
        // One that has not come before counts as having come long ago.
        let since = changes.checked_sub(std::mem::replace(&mut account.changes, changes));
        let per_change =
            1.0 + if search_cost.is_some() { WRITE_COST * self.written_share } else { 0.0 };
        let with_a_table =
            since.map_or(nodes, |since| nodes.min((since as f32 * per_change) as usize));
        let without = search_cost.unwrap_or(nodes).min(nodes / SCAN_ADVANTAGE);
        // A search needs no table, so one that would have to be filled anew is earned anew.
        let is_stale = search_cost.is_some()
            && account.table.as_ref().is_some_and(|table| table.cursor == Cursor::default());
        if is_stale {
            account.savings = 0;
        }
        account.savings = (account.savings + without).saturating_sub(with_a_table).min(2 * nodes);
        if account.savings == 0 || is_stale {
            self.tables -= usize::from(account.table.take().is_some());
        } else if account.savings >= nodes * 3 / 4 && account.table.is_none() && self.tables < room
        {
            let (rows, extra, cursor) = (R::new(0, width), T::default(), Cursor::default());
            account.table = Some(Box::new(Table { rows, extra, cursor, used_at: 0 }));
            self.tables += 1;
        }
        let Some(table) = &mut account.table else { return Ok(None) };
        table.used_at = self.offers;

        // The cursor moves only on success, so a table that a fault left half done is filled anew.
        let mut cursor = std::mem::take(&mut table.cursor);
        if cluster.changes.read(&mut cursor, &mut self.changed)
            && self.changed.len() * SCAN_ADVANTAGE <= cluster.len()
        {
            self.rows.resize(self.changed.len() * width, 0);
            rank(&mut table.extra, Nodes::listed(&self.changed), &mut self.rows)?;
            let written = table.rows.update(&mut self.changed, &mut self.rows);
            self.written_share +=
                (written as f32 / self.changed.len().max(1) as f32 - self.written_share) / 64.0;
        } else {
            if table.rows.nodes() != cluster.len() {
                table.rows = R::new(cluster.len(), width);
            }
            table.rows.refill(|leaves| rank(&mut table.extra, cluster.all_nodes(), leaves))?;
        }
        table.cursor = cursor;
        Ok(Some(table))
    }

    /// Forgets what has long been idle, if it is in the way. Returns how many tables there can be.
    #[inline]
    fn make_room(&mut self, ranks_per_table: usize) -> usize {
        if self.accounts.len() >= MAX_SEEN {
            self.accounts.retain(|_, account| account.table.is_some());
        }
        // The tree's upper levels add a seventh.
        let room =
            (MAX_BYTES / (size_of::<Rank>() * (ranks_per_table * 8 / 7 + 1))).clamp(1, MAX_TABLES);
        // Only tables that have long been idle make way. If the least recent always did, more
        // shapes than tables would have each table built, and dropped before it is used.
        if self.tables >= room && self.offers - self.swept_at >= 8 * room as u64 {
            let is_busy = |table: &Table<R, T>| table.used_at > self.swept_at;
            self.accounts.retain(|_, account| account.table.as_deref().is_some_and(is_busy));
            (self.tables, self.swept_at) = (self.accounts.len(), self.offers);
        }
        room
    }

    pub fn drop_scores(&mut self) {
        let tables = self.accounts.values_mut().filter_map(|account| account.table.as_mut());
        tables.for_each(|table| table.cursor = Cursor::default());
    }
}
