//! The open nodes, arranged by what they have free, so that a search can pass over most of them.
//!
//! Nodes of one capacity, GPU model and partition are a kind. Each kind has a B-tree in which nodes
//! with about the same room are neighbours, and each entry knows the extent of all that is below it.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Result;
use super::rank::{Rank, to_key};
use crate::cluster::{CLOSED, CPU, Cluster, Cursor, GPU, MEMORY, NodeId};

pub const FAN_OUT: usize = 16;
/// A leaf with fewer entries hands them to its neighbours, and a split leaves each half more.
const FEWEST: usize = 4;
const NONE: u32 = u32::MAX;
/// A key has so many bits of each amount, and the node's id in the rest.
const AMOUNT_BITS: u32 = 14;
const ID_BITS: u32 = 64 - 3 * AMOUNT_BITS;

/// What lies within some nodes, in one cache line. Each most is negated, so that the extent of several
/// is the least of each part.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
pub struct Extent {
    /// The least free CPU, memory and GPU; the most of the same; and the best rank for an empty request.
    amounts: [i64; 7],
    first: NodeId,
    gpu_room: i32,
}

impl Extent {
    const EMPTY: Self = Self { amounts: [i64::MAX; 7], first: NodeId::MAX, gpu_room: i32::MAX };

    pub fn of(cluster: &Cluster, node: NodeId, for_empty_request: Rank) -> Self {
        let [cpu, memory, gpu] =
            [cluster.free(node, CPU), cluster.free(node, MEMORY), cluster.free(node, GPU)];
        // A node has too few devices for its room to need more bits.
        let gpu_room = -(cluster.room(GPU)[node as usize].max(0) as i32);
        Self {
            amounts: [cpu, memory, gpu, -cpu, -memory, -gpu, -for_empty_request],
            first: node,
            gpu_room,
        }
    }

    #[inline(always)]
    fn join(mut self, other: &Self) -> Self {
        for (own, other) in self.amounts.iter_mut().zip(other.amounts) {
            *own = other.min(*own);
        }
        Self {
            first: self.first.min(other.first),
            gpu_room: self.gpu_room.min(other.gpu_room),
            ..self
        }
    }

    /// `NodeId::MAX` if it has no node.
    #[inline]
    pub fn first(&self) -> NodeId {
        self.first
    }

    #[inline]
    pub fn least_free(&self) -> [i64; 3] {
        [self.amounts[0], self.amounts[1], self.amounts[2]]
    }

    #[inline]
    pub fn most_free(&self) -> [i64; 3] {
        [-self.amounts[3], -self.amounts[4], -self.amounts[5]]
    }

    #[inline]
    pub fn best_for_empty_request(&self) -> f64 {
        to_key(-self.amounts[6])
    }

    /// No node in it has more room for CPU, memory or GPU.
    #[inline]
    pub fn most_room(&self) -> [i64; 3] {
        [-self.amounts[3], -self.amounts[4], -i64::from(self.gpu_room)]
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn join_all(extents: &[Extent]) -> Extent {
    extents.iter().fold(Extent::EMPTY, |all, one| all.join(one))
}

#[derive(Clone, Copy)]
struct Entry {
    extent: Extent,
    key: u64,
    child: u32,
}

/// Its entries are in no order. An inner entry's key is the lowest that belongs below it.
#[repr(C)]
pub struct Page {
    len: u8,
    pub is_leaf: bool,
    parent: u32,
    kind: u32,
    /// Nodes in a leaf, and else pages.
    pub children: [u32; FAN_OUT],
    keys: [u64; FAN_OUT],
    extents: [Extent; FAN_OUT],
}

impl Page {
    #[inline]
    pub fn extents(&self) -> &[Extent] {
        &self.extents[..self.len.into()]
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let each = self.extents().iter().zip(self.keys).zip(self.children);
        each.map(|((&extent, key), child)| Entry { extent, key, child })
    }

    #[inline]
    fn slot_of(&self, child: u32) -> usize {
        let matches = self
            .children
            .iter()
            .rev()
            .fold(0u32, |bits, other| bits << 1 | u32::from(*other == child));
        matches.trailing_zeros() as usize
    }

    fn push(&mut self, Entry { extent, key, child }: Entry) {
        let slot = usize::from(self.len);
        (self.extents[slot], self.keys[slot], self.children[slot]) = (extent, key, child);
        self.len += 1;
    }

    fn remove(&mut self, child: u32) {
        self.len -= 1;
        let (slot, last) = (self.slot_of(child), usize::from(self.len));
        (self.extents[slot], self.keys[slot]) = (self.extents[last], self.keys[last]);
        self.children[slot] = self.children[last];
        self.children[last] = NONE;
    }

    /// The entry that a key belongs below. One below all the others' goes to the first.
    #[inline]
    fn slot_for(&mut self, key: u64) -> usize {
        let keys = &self.keys[..self.len.into()];
        // A key above ours wraps round to a long distance.
        let distances = keys.iter().map(|lowest| key.wrapping_sub(*lowest)).zip(0..);
        let (_, nearest) = distances.min_by_key(|(distance, _)| *distance).expect("it has entries");
        if keys[nearest] <= key {
            return nearest;
        }
        let first = (0..keys.len()).min_by_key(|slot| keys[*slot]).expect("it has entries");
        self.keys[first] = key;
        first
    }
}

pub struct Kind {
    pub root: u32,
    /// The open partition of its nodes.
    pub partition: u32,
    /// It turns room into a key's bits.
    scale: [f64; 3],
}

/// A kind's capacities, GPU model and open partition.
type KindKey = (SmallVec<i64, 4>, u32, u32);

#[derive(Default)]
pub struct RoomIndex {
    pub kinds: Vec<Kind>,
    /// By kind. That of one without nodes has no room.
    pub extents: Vec<Extent>,
    pages: Vec<Page>,
    spare_pages: Vec<u32>,
    kind_ids: HashMap<KindKey, u32>,
    /// By node.
    leaves: Vec<u32>,
    cursor: Cursor,
    spec_cursor: Cursor,
    changed: Vec<NodeId>,
    ranks: Vec<Rank>,
}

impl RoomIndex {
    /// Catches up with the cluster. `rank` writes each node's rank for a request that asks for nothing.
    /// False means that there are more than `most_kinds`, so that a search would be no faster than a scan.
    pub fn update(
        &mut self,
        cluster: &Cluster,
        most_kinds: usize,
        rank: impl FnOnce(&[NodeId], &mut [Rank]) -> Result,
    ) -> Result<bool> {
        let mut changed = std::mem::take(&mut self.changed);
        self.leaves.resize(cluster.len(), NONE);
        if self.spec_cursor != cluster.spec_changes.cursor() {
            // Kinds that have lost their nodes stay until there are too many.
            if !cluster.spec_changes.read(&mut self.spec_cursor, &mut changed)
                || self.kinds.len() > most_kinds
            {
                *self = Self {
                    leaves: vec![NONE; cluster.len()],
                    spec_cursor: self.spec_cursor,
                    ..Self::default()
                };
                changed.clear();
            }
            changed.iter().for_each(|node| self.remove(*node));
        }
        if self.kinds.len() > most_kinds {
            return Ok(false);
        }
        // The cursor moves only on success, so an update that was cut short is made whole by the next.
        let mut cursor = std::mem::take(&mut self.cursor);
        cluster.read_changes(&mut cursor, &mut changed);
        let mut ranks = std::mem::take(&mut self.ranks);
        ranks.resize(changed.len(), 0);
        rank(&changed, &mut ranks)?;
        let is_small = changed.iter().zip(&ranks).all(|(node, rank)| {
            self.refile(cluster, Extent::of(cluster, *node, *rank));
            self.kinds.len() <= most_kinds
        });
        (self.changed, self.ranks) = (changed, ranks);
        if is_small {
            self.cursor = cursor;
        }
        Ok(is_small)
    }

    /// Has every node ranked again at the next update.
    pub fn drop_scores(&mut self) {
        self.cursor = Cursor::default();
    }

    #[inline]
    pub fn page(&self, page: u32) -> &Page {
        &self.pages[page as usize]
    }

    fn refile(&mut self, cluster: &Cluster, extent: Extent) {
        let (node, partition) = (extent.first, cluster.open_partitions()[extent.first as usize]);
        let leaf = self.pages.get(self.leaves[node as usize] as usize);
        let leaf = leaf.filter(|leaf| self.kinds[leaf.kind as usize].partition == partition);
        if leaf.is_some_and(|leaf| leaf.extents[leaf.slot_of(node)] == extent) {
            return;
        }
        let kind = leaf.map(|leaf| leaf.kind);
        self.remove(node);
        if partition != CLOSED {
            let kind = kind.unwrap_or_else(|| self.kind_of(cluster, node));
            let room = extent.most_room();
            self.insert(
                kind,
                Entry {
                    extent,
                    key: key(room, self.kinds[kind as usize].scale, node),
                    child: node,
                },
            );
        }
    }

    fn kind_of(&mut self, cluster: &Cluster, node: NodeId) -> u32 {
        let capacity: SmallVec<i64, 4> =
            (0..cluster.largest().len()).map(|it| cluster.capacity(node, it)).collect();
        let scale = [CPU, MEMORY, GPU]
            .map(|it| f64::from((1 << AMOUNT_BITS) - 1) / capacity[it].max(1) as f64);
        let (partition, next) = (cluster.open_partitions()[node as usize], self.kinds.len() as u32);
        let kind = *self.kind_ids.entry((capacity, cluster.model(node), partition)).or_insert(next);
        if kind == next {
            let root = self.new_page(kind, true);
            self.kinds.push(Kind { root, partition, scale });
            self.extents.push(Extent::EMPTY);
        }
        kind
    }

    fn new_page(&mut self, kind: u32, is_leaf: bool) -> u32 {
        let Some(spare) = self.spare_pages.pop() else {
            let (children, keys, extents) =
                ([NONE; FAN_OUT], [0; FAN_OUT], [Extent::EMPTY; FAN_OUT]);
            self.pages.push(Page { len: 0, is_leaf, parent: NONE, kind, children, keys, extents });
            return self.pages.len() as u32 - 1;
        };
        let page = &mut self.pages[spare as usize];
        (page.len, page.is_leaf, page.parent, page.kind, page.children) =
            (0, is_leaf, NONE, kind, [NONE; FAN_OUT]);
        spare
    }

    fn insert(&mut self, kind: u32, entry: Entry) {
        let mut at = self.kinds[kind as usize].root;
        self.extents[kind as usize] = self.extents[kind as usize].join(&entry.extent);
        while !self.pages[at as usize].is_leaf {
            let page = &mut self.pages[at as usize];
            let slot = page.slot_for(entry.key);
            page.extents[slot] = page.extents[slot].join(&entry.extent);
            at = page.children[slot];
        }
        self.add(at, entry);
    }

    /// Puts an entry in a page, whose parents count it already.
    fn add(&mut self, at: u32, entry: Entry) {
        let page = &mut self.pages[at as usize];
        if usize::from(page.len) == FAN_OUT {
            return self.split(at, entry);
        }
        page.push(entry);
        match page.is_leaf {
            true => self.leaves[entry.child as usize] = at,
            false => self.pages[entry.child as usize].parent = at,
        }
    }

    fn split(&mut self, at: u32, entry: Entry) {
        let page = &mut self.pages[at as usize];
        let mut entries: SmallVec<Entry, { FAN_OUT + 1 }> = page.entries().chain([entry]).collect();
        entries.sort_unstable_by_key(|entry| entry.key);
        (page.len, page.children) = (0, [NONE; FAN_OUT]);
        let (kind, is_leaf, parent) = (page.kind, page.is_leaf, page.parent);
        // Where the keys differ in the highest bit, the halves are furthest apart, and so the tightest.
        let cuts = FEWEST + 1..FAN_OUT + 1 - FEWEST;
        let cut = cuts
            .max_by_key(|cut| entries[cut - 1].key ^ entries[*cut].key)
            .expect("there are some");
        let halves = [(at, &entries[..cut]), (self.new_page(kind, is_leaf), &entries[cut..])];
        let [low, high] = halves.map(|(child, half)| {
            half.iter().for_each(|entry| self.add(child, *entry));
            Entry {
                extent: join_all(self.pages[child as usize].extents()),
                key: half[0].key,
                child,
            }
        });
        match self.pages.get_mut(parent as usize) {
            Some(page) => {
                let slot = page.slot_of(at);
                page.extents[slot] = low.extent;
                self.add(parent, high);
            }
            None => {
                let root = self.new_page(kind, false);
                self.kinds[kind as usize].root = root;
                [low, high].into_iter().for_each(|half| self.add(root, half));
            }
        }
    }

    fn remove(&mut self, node: NodeId) {
        let at = std::mem::replace(&mut self.leaves[node as usize], NONE);
        let Some(leaf) = self.pages.get_mut(at as usize) else { return };
        leaf.remove(node);
        if usize::from(leaf.len) >= FEWEST || leaf.parent == NONE {
            return self.shrink(at);
        }
        let (kind, rest): (_, SmallVec<Entry, FEWEST>) = (leaf.kind, leaf.entries().collect());
        (leaf.len, leaf.children) = (0, [NONE; FAN_OUT]);
        self.shrink(at);
        rest.into_iter().for_each(|entry| self.insert(kind, entry));
    }

    /// Tells the pages above one that it has lost something.
    fn shrink(&mut self, mut at: u32) {
        loop {
            let page = &mut self.pages[at as usize];
            let (extent, is_empty, above) = (join_all(page.extents()), page.len == 0, page.parent);
            if above == NONE {
                page.is_leaf |= is_empty;
                self.extents[page.kind as usize] = extent;
                return;
            }
            let parent = &mut self.pages[above as usize];
            if is_empty {
                parent.remove(at);
                self.spare_pages.push(at);
            } else if std::mem::replace(&mut parent.extents[parent.slot_of(at)], extent) == extent {
                return;
            }
            at = above;
        }
    }
}

/// The bits of the three amounts take turns, so that near keys have near amounts.
fn key(room: [i64; 3], scale: [f64; 3], node: NodeId) -> u64 {
    let spread = |part: usize| {
        let mut bits =
            ((room[part] as f64 * scale[part]) as i64).clamp(0, (1 << AMOUNT_BITS) - 1) as u64;
        bits = (bits | bits << 16) & 0x001f_0000_ff00_00ff;
        bits = (bits | bits << 8) & 0x100f_00f0_0f00_f00f;
        bits = (bits | bits << 4) & 0x10c3_0c30_c30c_30c3;
        (bits | bits << 2) & 0x1249_2492_4924_9249
    };
    let (cpu, memory, gpu) = (spread(CPU), spread(MEMORY), spread(GPU));
    (gpu << 2 | cpu << 1 | memory) << ID_BITS | u64::from(node) & ((1 << ID_BITS) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{Amounts, Catalog, NodeOrder, NodeSpec, NodeState};

    fn by_id(nodes: &[NodeId], ranks: &mut [Rank]) -> Result {
        ranks.iter_mut().zip(nodes).for_each(|(rank, node)| *rank = (*node).into());
        Ok(())
    }

    fn spec(node: u32, cores: i64) -> NodeSpec {
        NodeSpec {
            name: node.to_string().into(),
            capacity: Amounts::new(cores, 100, 0),
            ..NodeSpec::default()
        }
    }

    /// Checks each entry's extent, and returns the nodes below a page.
    fn nodes_below(index: &RoomIndex, cluster: &Cluster, at: u32, expected: Extent) -> Vec<NodeId> {
        let page = &index.pages[at as usize];
        assert!(join_all(page.extents()) == expected);
        let below = |Entry { extent, child, .. }| match page.is_leaf {
            true => {
                assert!(
                    extent == Extent::of(cluster, child, child.into())
                        && index.leaves[child as usize] == at
                );
                vec![child]
            }
            false => nodes_below(index, cluster, child, extent),
        };
        page.entries().flat_map(below).collect()
    }

    #[test]
    fn it_lacks_no_node_once_a_growing_cluster_allows_for_all_its_kinds() {
        let (mut cluster, mut index) =
            (Cluster::new(Catalog::default(), NodeOrder::AsAdded), RoomIndex::default());
        cluster
            .add_nodes((0..30).map(|node| (spec(node, i64::from(node % 3)), NodeState::Running)));
        assert!(!index.update(&cluster, 2, by_id).unwrap());
        assert!(index.update(&cluster, 3, by_id).unwrap());
        assert!(index.leaves.iter().all(|leaf| *leaf != NONE));
    }

    #[test]
    fn it_holds_each_open_node_once_with_true_extents_through_any_changes() {
        use crate::cluster::{Job, Placement, Request, Shape};
        let random = &mut fastrand::Rng::with_seed(1);
        let (mut cluster, mut index) =
            (Cluster::new(Catalog::default(), NodeOrder::AsAdded), RoomIndex::default());
        cluster.add_nodes((0..1500).map(|node| (spec(node, 100), NodeState::Running)));
        let mut placed = Vec::new();
        for round in 0..300 {
            for _ in 0..random.usize(..200) {
                let node = random.u32(..1500);
                match random.u8(..40) {
                    0 => cluster.update_node(node, spec(node, random.i64(98..=100))),
                    1 => cluster
                        .set_state(node, [NodeState::Lost, NodeState::Running][random.usize(..2)]),
                    _ if round % 100 >= 50 && !placed.is_empty() => {
                        let placement: std::rc::Rc<_> =
                            placed.swap_remove(random.usize(..placed.len()));
                        cluster.release(&placement)
                    }
                    _ => {
                        let shape = Shape {
                            demand: Amounts::new(random.i64(0..40), random.i64(0..40), 0),
                            ..Shape::default()
                        };
                        let job = Job::new(Request { shape: shape.into(), ..Request::default() });
                        placed.push(Placement::new(job, node, Default::default(), None, 0));
                        cluster.place(&placed[placed.len() - 1]);
                    }
                }
            }
            assert!(index.update(&cluster, 3, by_id).unwrap());
            let trees = index.kinds.iter().zip(&index.extents);
            let mut nodes = Vec::from_iter(
                trees.flat_map(|(kind, extent)| nodes_below(&index, &cluster, kind.root, *extent)),
            );
            nodes.sort_unstable();
            assert!(nodes.into_iter().eq(cluster.present().iter()) && index.pages.len() < 500);
        }
        assert!(!index.update(&cluster, 2, by_id).unwrap());
    }
}
