//! Kept scores, one table for each shape. Only nodes that changed since are scored again.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::rank::{Fit, Rank, Ranker, choice};
use super::tree::RankTree;
use super::{Choice, Result};
use crate::cluster::{Cursor, Labels, NodeId, Nodes, Shape};

/// All the tables of one policy stay within this.
const MAX_BYTES: usize = 384 << 20;
const MAX_TABLES: usize = 4096;
/// How many shapes without a table are remembered.
const MAX_SEEN: usize = 4 * MAX_TABLES;
/// Scoring a listed node costs about as much as scanning this many.
const SCAN_ADVANTAGE: usize = 2;

type Key = (Rc<Shape>, Labels);

#[derive(Default)]
pub struct ScoreCache {
    tables: HashMap<Key, Table>,
    /// A shape gets a table when it comes a second time, so one that never returns costs one scan.
    seen: HashSet<Key>,
    offers: u64,
    /// When idle tables were last looked for.
    swept_at: u64,
    changed: Vec<NodeId>,
    rows: Vec<Rank>,
}

struct Table {
    tree: RankTree,
    cursor: Cursor,
    used_at: u64,
}

impl ScoreCache {
    pub fn choose(
        &mut self,
        ranker: &mut Ranker,
        shape: &Rc<Shape>,
        labels: &Labels,
    ) -> Result<Choice> {
        let (cluster, fit) = (ranker.cluster, Fit::Of(shape));
        let key = (Rc::clone(shape), labels.clone());
        self.offers += 1;
        if !self.tables.contains_key(&key) && !self.admits(&key, cluster.len() * ranker.width) {
            return ranker.best(cluster.all_nodes(), fit);
        }
        let empty = || Table {
            tree: RankTree::new(0, ranker.width),
            cursor: Cursor::default(),
            used_at: 0,
        };
        let table = self.tables.entry(key).or_insert_with(empty);
        table.used_at = self.offers;

        if cluster.changes.read(&mut table.cursor, &mut self.changed)
            && self.changed.len() * SCAN_ADVANTAGE <= cluster.len()
        {
            self.rows.resize(self.changed.len() * ranker.width, 0);
            ranker.rank(Nodes::listed(&self.changed), fit, &mut self.rows)?;
            table.tree.update(&mut self.changed, &mut self.rows);
        } else {
            if table.tree.nodes() != cluster.len() {
                table.tree = RankTree::new(cluster.len(), ranker.width);
            }
            table.tree.refill(|leaves| ranker.rank(cluster.all_nodes(), fit, leaves))?;
        }
        let (rank, node) = table.tree.best();
        Ok(choice(rank, node))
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
