//! What the cluster can be asked.

use std::hint::black_box;
use std::rc::Rc;

use super::rules::{NODE_NAME, Taint};
use super::{
    CLOSED, CPU, Cluster, Cursor, GPU, Labels, MEMORY, NodeId, NodeOrder, NodeSet, NodeState,
    Placement,
};

impl Cluster {
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn ids(&self) -> &[NodeId] {
        &self.ids
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.find(name)
    }

    pub fn name(&self, node: NodeId) -> &str {
        self.names.get(node)
    }

    /// Its position when all names are sorted.
    pub fn name_order(&self, node: NodeId) -> u32 {
        self.name_order[node as usize]
    }

    /// Of two nodes with equal scores, the one with the lower precedence wins.
    pub fn precedence(&self, node: NodeId) -> u32 {
        match self.order {
            NodeOrder::AsAdded => node,
            NodeOrder::ByName => self.name_order(node),
        }
    }

    pub fn state(&self, node: NodeId) -> NodeState {
        self.state[node as usize]
    }

    pub fn partition(&self, node: NodeId) -> u32 {
        self.partition[node as usize]
    }

    pub fn capacity(&self, node: NodeId, resource: usize) -> i64 {
        self.capacity[resource][node as usize]
    }

    /// By node.
    pub fn capacities(&self, resource: usize) -> &[i64] {
        &self.capacity[resource]
    }

    pub fn free(&self, node: NodeId, resource: usize) -> i64 {
        self.free[resource][node as usize]
    }

    pub fn model(&self, node: NodeId) -> u32 {
        self.model[node as usize]
    }

    pub fn labels(&self, node: NodeId) -> &Labels {
        &self.labels[node as usize]
    }

    /// A label as a rule sees it, for which the node's name is one too.
    pub fn label(&self, node: NodeId, key: &str) -> Option<&str> {
        if key == NODE_NAME { Some(self.name(node)) } else { self.labels(node).get(key) }
    }

    pub fn taints(&self, node: NodeId) -> &[Taint] {
        &self.taints[node as usize]
    }

    pub fn annotations(&self, node: NodeId) -> &Labels {
        &self.annotations[node as usize]
    }

    pub fn has_hard_taints(&self) -> bool {
        self.taint_counts[0] > 0
    }

    pub fn has_soft_taints(&self) -> bool {
        self.taint_counts[1] > 0
    }

    /// The nodes that are neither absent nor lost.
    pub fn present(&self) -> &NodeSet {
        &self.present
    }

    /// By node: the largest demand for the resource that it has room for.
    #[inline]
    pub fn room(&self, resource: usize) -> &[i64] {
        if resource == GPU { &self.gpu_room } else { &self.free[resource] }
    }

    /// Whether any work may go there, if only that which tolerates its taints.
    #[inline]
    pub fn is_open(&self, node: NodeId) -> bool {
        self.open_partition[node as usize] != CLOSED
    }

    /// Fills `changed` with the nodes that changed since the cursor. False means that those are all.
    pub fn read_changes(&self, cursor: &mut Cursor, changed: &mut Vec<NodeId>) -> bool {
        let is_partial = self.changes.read(cursor, changed);
        if !is_partial {
            changed.clear();
            changed.extend(self.ids());
        }
        is_partial
    }

    /// By node: its partition while it is running, and else `CLOSED` or `CLOSED_BY_TAINT`.
    #[inline]
    pub fn open_partitions(&self) -> &[u32] {
        &self.open_partition
    }

    pub fn device_free(&self, node: NodeId) -> &[i64] {
        &self.device_free[node as usize]
    }

    pub fn residents(&self, node: NodeId) -> &[Rc<Placement>] {
        &self.residents[node as usize]
    }

    /// By resource: the largest capacity among the nodes that are present.
    pub fn largest(&self) -> &[i64] {
        &self.largest
    }

    /// Reads what the release of these placements will, so that the CPU fetches it all at once. Each pass
    /// needs only what the one before has fetched.
    pub fn prefetch<'a>(&self, placements: impl Iterator<Item = &'a Placement> + Clone) {
        let pass = |read: &dyn Fn(&Placement, usize) -> usize| {
            black_box(
                placements
                    .clone()
                    .fold(0, |sum, placement| sum ^ read(placement, placement.node as usize)),
            );
        };
        pass(&|placement, _| {
            placement.since() as usize
                ^ usize::from(placement.is_resident())
                ^ placement.devices.len()
        });
        pass(&|Placement { job, .. }, node| {
            let amounts = [CPU, MEMORY, GPU].map(|resource| self.free[resource][node]);
            let own = job.name.len()
                ^ job.id as usize
                ^ job.arrival as usize
                ^ usize::from(job.history.is_some());
            own ^ Rc::strong_count(job)
                ^ (amounts[0] ^ amounts[1] ^ amounts[2] ^ self.gpu_room[node]) as usize
                ^ (self.tenants[node]
                    ^ self.partition[node]
                    ^ self.open_partition[node]
                    ^ self.state[node] as u32) as usize
                ^ self.residents[node].len()
                ^ self.resident_views.prefetch(node)
                ^ self.device_free.prefetch(node)
                ^ self.names.get(node as NodeId).len()
                ^ self.changes.prefetch(node)
        });
        pass(&|Placement { job, .. }, node| {
            let first_byte = |text: &str| usize::from(text.bytes().next().unwrap_or(0));
            first_byte(&job.name)
                ^ first_byte(self.names.get(node as NodeId))
                ^ job.shape.demand.len()
                ^ self.device_free[node].first().map_or(0, |free| *free as usize)
                ^ self.resident_views[node].last().map_or(0, |view| view.0.addr())
                ^ self.residents[node].last().map_or(0, |last| usize::from(last.is_resident()))
        });
    }

    pub fn nodes_in_use(&self) -> usize {
        self.nodes_in_use
    }

    /// That of the nodes that are neither absent nor lost.
    pub fn present_capacity(&self) -> &[f64] {
        &self.present_capacity_view
    }

    pub fn is_in_use(&self, node: NodeId) -> bool {
        self.tenants[node as usize] > 0
    }

    pub fn total_used(&self) -> &[i128] {
        &self.total_used
    }
}
