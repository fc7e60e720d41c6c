//! The model: nodes, requests, and what is where. It does no I/O and calls no plugin.
//!
//! Nodes are stored as columns in the ABI's own types, so plugins read them in place.

mod catalog;
mod changes;
mod devices;
mod fields;
mod gang;
mod labels;
mod lists;
mod mix;
mod node;
mod node_list;
mod node_set;
pub mod pool;
mod reading;
mod request;
pub mod rules;
mod shape_key;
mod view;
mod waiting;

use std::rc::Rc;

use berth_plugin_api::abi;
pub use berth_plugin_api::abi::{NEVER, Time, WHOLE_DEVICE};

pub use catalog::{CPU, Catalog, GPU, MAX_NAMED_RESOURCES, MEMORY, Names};
pub use changes::{ChangeLog, Cursor, keep_unless};
pub use devices::{Devices, fullest_that_fit};
pub use fields::{Field, FieldValues, ShapeFields};
pub use gang::{Gang, GangSpec, Layout};
pub use labels::Labels;
use lists::Lists;
pub use mix::Mix;
pub use node::{Amounts, MAX_DEVICES, NodeAction, NodeId, NodeSpec, NodeState, Timeout};
pub use node_list::Nodes;
pub use node_set::NodeSet;
pub use request::{
    History, Job, Mobility, Placement, PolicyId, Request, RequestView, Revision, Shape, Tags,
};
use rules::Taint;
pub use shape_key::{Projection, ShapeKey};
pub use view::ClusterView;
use waiting::Waiting;

pub const SECOND: Time = 1_000_000;
/// The open partition of a node that takes no work.
pub const CLOSED: u32 = u32::MAX;
/// Set in the open partition of a node that a taint has closed, and that takes what tolerates it.
pub const CLOSED_BY_TAINT: u32 = 1 << 30;

/// How ties between nodes are broken.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeOrder {
    AsAdded,
    ByName,
}

pub struct Cluster {
    pub catalog: Catalog,
    /// Any change to a node, and only those of its capacity, model, partition, labels or taints.
    pub changes: ChangeLog,
    pub spec_changes: ChangeLog,
    pub waiting: Waiting,
    order: NodeOrder,
    names: Names,
    /// The ids in the order of their names, and each node's position in that.
    by_name: Vec<NodeId>,
    name_order: Vec<u32>,
    /// `0, 1, 2, ...`, to lend out runs of consecutive ids.
    ids: Vec<NodeId>,
    /// `capacity[resource][node]`, and the same for `free`.
    capacity: Lists<i64>,
    free: Lists<i64>,
    /// By resource: the largest capacity among the nodes that are present, and how many have it.
    largest: Vec<i64>,
    nodes_with_largest: Vec<usize>,
    present: NodeSet,
    /// By resource: the capacity of those, exactly and as plugins read it.
    present_capacity: Vec<i128>,
    present_capacity_view: Vec<f64>,
    /// Sums over all nodes, by resource.
    total_used: Vec<i128>,
    /// By node: its residents that are no daemons. A node with any is in use.
    tenants: Vec<u32>,
    nodes_in_use: usize,
    device_free: Lists<i64>,
    /// The largest GPU demand that fits: all idle devices, or else the most that is free on one.
    gpu_room: Vec<i64>,
    model: Vec<u32>,
    partition: Vec<u32>,
    open_partition: Vec<u32>,
    state: Vec<NodeState>,
    labels: Vec<Labels>,
    taints: Vec<Vec<Taint>>,
    /// How many taints there are that bar work, and how many that are soft.
    taint_counts: [usize; 2],
    annotations: Vec<Labels>,
    label_views: Vec<abi::Slice<abi::Label>>,
    annotation_views: Vec<abi::Slice<abi::Label>>,
    taint_views: Lists<abi::Taint>,
    residents: Vec<Vec<Rc<Placement>>>,
    resident_views: Lists<abi::Ptr<abi::Placement>>,
}

impl Cluster {
    pub fn new(catalog: Catalog, order: NodeOrder) -> Self {
        let mut cluster = Self {
            catalog,
            changes: ChangeLog::default(),
            spec_changes: ChangeLog::default(),
            waiting: Waiting::default(),
            order,
            names: Names::default(),
            by_name: Vec::new(),
            name_order: Vec::new(),
            ids: Vec::new(),
            capacity: Lists::default(),
            free: Lists::default(),
            largest: Vec::new(),
            nodes_with_largest: Vec::new(),
            present: NodeSet::default(),
            present_capacity: Vec::new(),
            present_capacity_view: Vec::new(),
            total_used: Vec::new(),
            tenants: Vec::new(),
            nodes_in_use: 0,
            device_free: Lists::default(),
            gpu_room: Vec::new(),
            model: Vec::new(),
            partition: Vec::new(),
            open_partition: Vec::new(),
            state: Vec::new(),
            labels: Vec::new(),
            taints: Vec::new(),
            taint_counts: [0; 2],
            annotations: Vec::new(),
            label_views: Vec::new(),
            annotation_views: Vec::new(),
            taint_views: Lists::default(),
            residents: Vec::new(),
            resident_views: Lists::default(),
        };
        cluster.cover_resources();
        cluster
    }

    /// Gives each resource of the catalog its columns. Call it after naming a new one.
    pub fn cover_resources(&mut self) {
        while self.largest.len() < self.catalog.resources.len() {
            self.capacity.push(vec![0; self.len()]);
            self.free.push(vec![0; self.len()]);
            self.largest.push(0);
            self.nodes_with_largest.push(self.present.len());
            self.present_capacity.push(0);
            self.present_capacity_view.push(0.0);
            self.total_used.push(0);
        }
    }

    /// Adds nodes with names that are new, all at once so that names are sorted once.
    pub fn add_nodes(&mut self, nodes: impl IntoIterator<Item = (NodeSpec, NodeState)>) {
        self.cover_resources();
        for (spec, state) in nodes {
            let node = self.names.intern(&spec.name);
            assert_eq!(node as usize, self.ids.len(), "node names are unique");
            self.ids.push(node);
            for resource in 0..self.largest.len() {
                self.capacity.edit(resource, |column| column.push(0));
                self.free.edit(resource, |column| column.push(0));
            }
            self.device_free.push(Vec::new());
            self.tenants.push(0);
            self.gpu_room.push(0);
            self.model.push(0);
            self.partition.push(0);
            self.open_partition.push(CLOSED);
            self.state.push(NodeState::Absent);
            self.labels.push(Labels::default());
            self.taints.push(Vec::new());
            self.annotations.push(Labels::default());
            self.label_views.push(abi::Slice::new(&[]));
            self.annotation_views.push(abi::Slice::new(&[]));
            self.taint_views.push(Vec::new());
            self.residents.push(Vec::new());
            self.resident_views.push(Vec::new());
            self.changes.add_node();
            self.spec_changes.add_node();
            self.describe(node, spec);
            self.set_state(node, state);
        }
        self.sort_names();
        self.changes.record_all();
    }

    /// Sorts the names that are new into the others.
    fn sort_names(&mut self) {
        let name = |node: &NodeId| self.names.get(*node);
        let first_moved = match self.ids[self.by_name.len()..] {
            [node] => {
                let position = self.by_name.partition_point(|other| name(other) < name(&node));
                self.by_name.insert(position, node);
                position
            }
            _ => {
                let mut named: Vec<_> = self.names.iter().zip(0..).collect();
                named.sort_unstable();
                self.by_name = named.into_iter().map(|(_, node)| node).collect();
                0
            }
        };
        self.name_order.resize(self.by_name.len(), 0);
        for (position, node) in (0..).zip(&self.by_name).skip(first_moved) {
            self.name_order[*node as usize] = position;
        }
    }

    /// Changes a node's capacity, model, partition, labels, taints and annotations. Its residents stay.
    pub fn update_node(&mut self, node: NodeId, spec: NodeSpec) {
        self.cover_resources();
        self.describe(node, spec);
    }

    /// Whether `update_node` would change nothing.
    pub fn matches(&self, node: NodeId, spec: &NodeSpec) -> bool {
        self.matches_in_abi_1_0(node, spec)
            && (self.taints(node), self.annotations(node)) == (&spec.taints, &spec.annotations)
    }

    /// The same, but for taints and annotations.
    pub fn matches_in_abi_1_0(&self, node: NodeId, spec: &NodeSpec) -> bool {
        let index = node as usize;
        (0..self.largest.len())
            .all(|resource| self.capacity(node, resource) == spec.capacity.of(resource))
            && (self.model[index], self.partition[index]) == (spec.model, spec.partition)
            && self.labels[index] == spec.labels
    }

    fn describe(&mut self, node: NodeId, spec: NodeSpec) {
        let index = node as usize;
        for resource in 0..self.largest.len() {
            let (before, after) = (self.capacity[resource][index], spec.capacity.of(resource));
            let growth = after - before;
            self.capacity.edit(resource, |column| column[index] += growth);
            self.free.edit(resource, |column| column[index] += growth);
            if self.state[index].is_present() {
                self.follow_capacity(resource, Some(before), Some(after));
            }
        }
        let mut devices = vec![WHOLE_DEVICE; (spec.capacity.of(GPU) / WHOLE_DEVICE) as usize];
        for resident in &self.residents[index] {
            devices::charge(&mut devices, &resident.devices, resident.job.shape.per_device());
        }
        self.device_free.edit(index, |free| *free = devices);
        self.model[index] = spec.model;
        self.partition[index] = spec.partition;
        self.label_views[index] = spec.labels.view();
        self.labels[index] = spec.labels;
        spec.taints.iter().for_each(|taint| self.taint_counts[usize::from(taint.is_soft())] += 1);
        for taint in std::mem::replace(&mut self.taints[index], spec.taints) {
            self.taint_counts[usize::from(taint.is_soft())] -= 1;
        }
        self.taint_views
            .edit(index, |views| *views = self.taints[index].iter().map(Taint::view).collect());
        self.annotation_views[index] = spec.annotations.view();
        self.annotations[index] = spec.annotations;
        self.spec_changes.record(node);
        self.refresh(node);
    }

    pub fn set_state(&mut self, node: NodeId, state: NodeState) {
        let previous = std::mem::replace(&mut self.state[node as usize], state);
        if previous.is_present() != state.is_present() {
            self.present.set(node, state.is_present());
            for resource in 0..self.largest.len() {
                let capacity = self.capacity(node, resource);
                let [left, joined] =
                    [previous, state].map(|state| state.is_present().then_some(capacity));
                self.follow_capacity(resource, left, joined);
            }
        }
        self.refresh(node);
    }

    /// Takes note that one capacity has left those of the present nodes, and another has joined
    /// them. The columns must show that already. They are scanned only when the last of the
    /// largest has left.
    fn follow_capacity(&mut self, resource: usize, left: Option<i64>, joined: Option<i64>) {
        self.present_capacity[resource] += i128::from(joined.unwrap_or(0) - left.unwrap_or(0));
        self.present_capacity_view[resource] = self.present_capacity[resource] as f64;
        let (before, count) = (self.largest[resource], self.nodes_with_largest[resource]);
        let count = count + usize::from(joined == Some(before)) - usize::from(left == Some(before));
        let (largest, count) = match joined {
            Some(capacity) if capacity > before => (capacity, 1),
            _ if count > 0 => (before, count),
            _ => {
                let nodes = self.capacity[resource].iter().zip(&self.state);
                let present = nodes.filter(|(_, state)| state.is_present()).map(|(size, _)| *size);
                let largest = present.clone().max().unwrap_or(0);
                (largest, present.filter(|capacity| *capacity == largest).count())
            }
        };
        (self.largest[resource], self.nodes_with_largest[resource]) = (largest, count);
        if largest != before {
            self.changes.record_all();
        }
    }

    /// Puts work on its node, whether it fits or not.
    pub fn place(&mut self, placement: &Rc<Placement>) {
        let index = placement.node as usize;
        if placement.job.mobility != Mobility::Daemon {
            self.nodes_in_use += usize::from(self.tenants[index] == 0);
            self.tenants[index] += 1;
        }
        self.waiting.remove(&placement.job);
        placement.slot.set(Some(self.residents[index].len() as u32));
        self.residents[index].push(Rc::clone(placement));
        self.resident_views.edit(index, |views| views.push(placement.view()));
        self.charge(placement, 1);
    }

    pub fn release(&mut self, placement: &Placement) {
        let index = placement.node as usize;
        let slot = placement.slot.take().expect("work is released once") as usize;
        self.residents[index].swap_remove(slot);
        self.resident_views.edit(index, |views| views.swap_remove(slot));
        if let Some(moved) = self.residents[index].get(slot) {
            moved.slot.set(Some(slot as u32));
        }
        if placement.job.mobility != Mobility::Daemon {
            self.tenants[index] -= 1;
            self.nodes_in_use -= usize::from(self.tenants[index] == 0);
        }
        self.charge(placement, -1);
    }

    fn charge(&mut self, placement: &Placement, sign: i64) {
        let (index, shape) = (placement.node as usize, &placement.job.shape);
        for (resource, amount) in shape.demand.iter().enumerate() {
            self.free.edit(resource, |column| column[index] -= sign * amount);
            self.total_used[resource] += i128::from(sign * amount);
        }
        let each = sign * shape.per_device();
        self.device_free.edit(index, |free| devices::charge(free, &placement.devices, each));
        self.refresh(placement.node);
    }

    /// Brings the columns that the constraints read up to date, and notes the change.
    fn refresh(&mut self, node: NodeId) {
        let index = node as usize;
        let has_closing_taint = || self.taints[index].iter().any(Taint::closes_its_node);
        self.open_partition[index] = match self.state[index] {
            NodeState::Running => self.partition[index],
            state if state.is_present() && has_closing_taint() => {
                self.partition[index] | CLOSED_BY_TAINT
            }
            _ => CLOSED,
        };
        self.gpu_room[index] = devices::room(&self.device_free[index]).min(self.free[GPU][index]);
        self.changes.record(node);
    }
}
