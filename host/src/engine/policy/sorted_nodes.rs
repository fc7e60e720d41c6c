//! Nodes in the order of their rows, in blocks. A change moves the nodes of one block, and a walk to the
//! first that fits passes over each block in which none has the room.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::rank::Rank;
use crate::cluster::{Cluster, NodeId};
use crate::constraints::Need;

/// A block with more is split.
const LARGEST_BLOCK: usize = 128;

struct Block {
    nodes: Vec<NodeId>,
    rows: Vec<Rank>,
    /// None of its nodes has more.
    room: Need,
}

#[derive(Default)]
pub struct SortedNodes {
    /// By id. Those that are not in `sequence` are in `spare`.
    blocks: Vec<Block>,
    sequence: Vec<u32>,
    spare: Vec<u32>,
    block_of: HashMap<NodeId, u32>,
}

/// The place of a node with this row. The lowest goes first.
fn place<'a>(cluster: &Cluster, row: &'a [Rank], node: NodeId) -> (Reverse<&'a [Rank]>, u32) {
    (Reverse(row), cluster.precedence(node))
}

impl Block {
    fn row(&self, position: usize, width: usize) -> &[Rank] {
        &self.rows[position * width..][..width]
    }

    fn measure(&mut self, cluster: &Cluster) {
        let rooms = self.nodes.iter().map(|node| Need::room_on(cluster, *node));
        self.room = rooms.reduce(Need::most_of_each).unwrap_or(self.room);
    }
}

impl SortedNodes {
    /// `rows` has those of `nodes`, end to end.
    pub fn of(cluster: &Cluster, nodes: &[NodeId], rows: &[Rank], width: usize) -> Self {
        let (mut order, mut sorted) =
            (Self::default(), Vec::from_iter(rows.chunks_exact(width).zip(nodes)));
        sorted.sort_unstable_by_key(|(row, node)| place(cluster, row, **node));
        for some in sorted.chunks(LARGEST_BLOCK / 2) {
            let nodes = some.iter().map(|(_, node)| **node).collect();
            order.add_block(
                cluster,
                order.sequence.len(),
                nodes,
                some.iter().flat_map(|(row, _)| *row).copied().collect(),
            );
        }
        order
    }

    fn add_block(
        &mut self,
        cluster: &Cluster,
        position: usize,
        nodes: Vec<NodeId>,
        rows: Vec<Rank>,
    ) {
        let id = self.spare.pop().unwrap_or(self.blocks.len() as u32);
        self.block_of.extend(nodes.iter().map(|node| (*node, id)));
        let mut block = Block { room: Need::room_on(cluster, nodes[0]), nodes, rows };
        block.measure(cluster);
        match self.blocks.get_mut(id as usize) {
            Some(spare) => *spare = block,
            None => self.blocks.push(block),
        }
        self.sequence.insert(position, id);
    }

    pub fn len(&self) -> usize {
        self.block_of.len()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.block_of.contains_key(&node)
    }

    pub fn insert(&mut self, cluster: &Cluster, node: NodeId, row: &[Rank]) {
        let (width, own) = (row.len(), place(cluster, row, node));
        let is_before =
            |block: &Block, at: usize| place(cluster, block.row(at, width), block.nodes[at]) < own;
        let after = self.sequence.partition_point(|id| is_before(&self.blocks[*id as usize], 0));
        let position = after.saturating_sub(1);
        let Some(&id) = self.sequence.get(position) else {
            return self.add_block(cluster, 0, vec![node], row.to_vec());
        };
        let (mut at, mut end) = (0, self.blocks[id as usize].nodes.len());
        while at < end {
            let middle = (at + end) / 2;
            (at, end) = if is_before(&self.blocks[id as usize], middle) {
                (middle + 1, end)
            } else {
                (at, middle)
            };
        }
        let block = &mut self.blocks[id as usize];
        block.nodes.insert(at, node);
        block.rows.splice(at * width..at * width, row.iter().copied());
        block.room = block.room.most_of_each(Need::room_on(cluster, node));
        self.block_of.insert(node, id);
        if block.nodes.len() > LARGEST_BLOCK {
            let (nodes, rows) = (
                block.nodes.split_off(LARGEST_BLOCK / 2),
                block.rows.split_off(LARGEST_BLOCK / 2 * width),
            );
            self.add_block(cluster, position + 1, nodes, rows);
        }
    }

    pub fn remove(&mut self, node: NodeId) {
        let Some(id) = self.block_of.remove(&node) else { return };
        let block = &mut self.blocks[id as usize];
        let width = block.rows.len() / block.nodes.len();
        let at = block.nodes.iter().position(|other| *other == node).expect("it is in its block");
        block.nodes.remove(at);
        block.rows.drain(at * width..(at + 1) * width);
        if block.nodes.is_empty() {
            self.sequence.retain(|other| *other != id);
            self.spare.push(id);
        }
    }

    /// Whether most blocks have dwindled, so that it had better be made anew.
    pub fn is_sparse(&self) -> bool {
        self.sequence.len() > 8 + self.len() / (LARGEST_BLOCK / 8)
    }

    /// Takes note of the room of a node that stays where it is.
    pub fn note_room(&mut self, cluster: &Cluster, node: NodeId) {
        if let Some(block) = self.block_of.get(&node).map(|id| &mut self.blocks[*id as usize]) {
            block.room = block.room.most_of_each(Need::room_on(cluster, node));
        }
    }

    /// The first node at one of these positions that `is_open`. With a `need`, only one with room for that can be.
    pub fn find(
        &mut self,
        cluster: &Cluster,
        positions: Range<usize>,
        need: Option<Need>,
        is_open: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let mut end = 0;
        for id in self.sequence.iter().filter(|_| !positions.is_empty()) {
            let block = &mut self.blocks[*id as usize];
            let start = end;
            end += block.nodes.len();
            if end > positions.start && need.is_none_or(|need| need.is_within(block.room)) {
                let part = &block.nodes
                    [positions.start.saturating_sub(start)..positions.end.min(end) - start];
                if let Some(node) = part.iter().find(|node| is_open(**node)) {
                    return Some(*node);
                }
                block.measure(cluster);
            }
            if end >= positions.end {
                break;
            }
        }
        None
    }
}
