//! A node's free amounts as they would be, and what a reservation leaves of them.

use std::iter::repeat_n;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Need;
use crate::cluster::{
    CPU, Cluster, Devices, GPU, MEMORY, NodeId, NodeSet, Shape, WHOLE_DEVICE, fullest_that_fit,
};

/// By resource.
type Free = SmallVec<i64, 4>;

#[derive(Clone)]
pub struct Room {
    free: Free,
    devices: SmallVec<i64, 8>,
    /// What reservations leave, if any has this node.
    spare: Option<Free>,
}

impl Room {
    pub fn of(cluster: &Cluster, node: NodeId, spare: &Spare) -> Self {
        Self {
            free: (0..cluster.largest().len())
                .map(|resource| cluster.free(node, resource))
                .collect(),
            devices: cluster.device_free(node).into(),
            spare: match spare.closed.contains(node) {
                true => Some(repeat_n(0, cluster.largest().len()).collect()),
                false => spare.left.get(&node).cloned(),
            },
        }
    }

    /// How many requests of the shape fit, up to `most`.
    #[inline]
    pub fn copies(&self, shape: &Shape, most: usize) -> usize {
        let mut copies = times(&self.free, shape.demand.iter().copied(), most);
        if copies > 0 && shape.demand.of(GPU) > 0 {
            let parts: i64 =
                self.devices.iter().map(|free| free.max(&0) / shape.per_device()).sum();
            copies = copies.min(parts as usize / shape.device_count());
        }
        self.spare.as_ref().map_or(copies, |spare| times(spare, claim(shape), copies))
    }

    /// The largest share of what is in use that must be freed for one more request of the shape.
    pub fn shortfall(&self, cluster: &Cluster, node: NodeId, shape: &Shape) -> f64 {
        let wanted = self.copies(shape, usize::MAX >> 1) as f64 + 1.0;
        let shares =
            shape.demand.iter().zip(&self.free).enumerate().map(|(resource, (demand, free))| {
                let used = (cluster.capacity(node, resource) - free).max(1);
                (wanted * *demand as f64 - *free as f64) / used as f64
            });
        shares.fold(0.0, f64::max)
    }

    /// Counts running work as gone, or with a `sign` of -1 as there.
    #[inline]
    pub fn add(&mut self, shape: &Shape, devices: &[u32], sign: i64) {
        self.free
            .iter_mut()
            .zip(shape.demand.iter())
            .for_each(|(free, demand)| *free += sign * demand);
        for device in devices {
            // A node can have lost a device since.
            self.devices
                .get_mut(*device as usize)
                .into_iter()
                .for_each(|free| *free += sign * shape.per_device());
        }
    }

    /// Places a request, and returns its devices.
    pub fn take(&mut self, shape: &Shape) -> Devices {
        let devices = fullest_that_fit(&self.devices, shape);
        self.add(shape, &devices, -1);
        self.spare.iter_mut().for_each(|spare| add_claim(spare, shape, -1));
        devices
    }

    pub fn give_back(&mut self, shape: &Shape, devices: &[u32]) {
        self.add(shape, devices, 1);
        self.spare.iter_mut().for_each(|spare| add_claim(spare, shape, 1));
    }
}

/// How often the demand goes into what is free, up to `most`.
#[inline]
fn times(free: &[i64], demand: impl Iterator<Item = i64>, most: usize) -> usize {
    free.iter().zip(demand).filter(|(_, demand)| *demand > 0).fold(most, |most, (&free, demand)| {
        match most {
            _ if free < demand => 0,
            0 | 1 => most,
            _ => most.min((free / demand) as usize),
        }
    })
}

/// What a request takes of the spare room. A share counts as a whole device, so that it is safe
/// whichever device the policy chooses.
fn claim(shape: &Shape) -> impl Iterator<Item = i64> {
    let gpu = shape.device_count() as i64 * WHOLE_DEVICE;
    shape
        .demand
        .iter()
        .enumerate()
        .map(move |(resource, demand)| if resource == GPU { gpu } else { *demand })
}

fn add_claim(spare: &mut [i64], shape: &Shape, sign: i64) {
    spare.iter_mut().zip(claim(shape)).for_each(|(spare, claim)| *spare += sign * claim);
}

/// On each reserved node: how much other work can take, and still leave the reservation its room.
#[derive(Clone, Default)]
pub struct Spare {
    left: HashMap<NodeId, Free>,
    /// Nothing is left on these.
    closed: NodeSet,
}

/// It stands for no limit, and cannot overflow.
const PLENTY: i64 = i64::MAX / 2;

impl Spare {
    /// What is left once each shape has been put on its node, whose room before that `room_of` gives.
    pub(super) fn beside<'a>(
        reserved: impl Iterator<Item = (&'a Shape, NodeId)> + Clone,
        room_of: impl Fn(NodeId) -> Room,
    ) -> Self {
        let mut rooms: HashMap<NodeId, Room> = HashMap::default();
        reserved.clone().for_each(|(shape, node)| {
            drop(rooms.entry(node).or_insert_with(|| room_of(node)).take(shape))
        });
        let mut spare = Self::default();
        for (shape, node) in reserved {
            let Room { free, devices, .. } = &rooms[&node];
            let idle =
                devices.iter().filter(|free| **free == WHOLE_DEVICE).count() as i64 * WHOLE_DEVICE;
            let left =
                spare.left.entry(node).or_insert_with(|| repeat_n(PLENTY, free.len()).collect());
            for resource in (0..shape.demand.len()).filter(|resource| shape.demand[*resource] > 0) {
                left[resource] = if resource == GPU { idle.min(free[GPU]) } else { free[resource] };
            }
        }
        spare
    }

    /// Leaves nothing on these nodes.
    pub fn nothing_on(nodes: &NodeSet) -> Self {
        Self { closed: nodes.clone(), ..Self::default() }
    }

    /// Keeps the lesser of the two wherever both have a node.
    pub fn narrow(&mut self, other: &Self) {
        self.closed.add(&other.closed);
        for (node, theirs) in &other.left {
            let own = self.left.entry(*node).or_insert_with(|| theirs.clone());
            own.iter_mut().zip(theirs).for_each(|(own, theirs)| *own = (*own).min(*theirs));
        }
    }

    pub fn take(&mut self, shape: &Shape, node: NodeId) {
        self.left.get_mut(&node).into_iter().for_each(|spare| add_claim(spare, shape, -1));
    }

    /// The CPU, memory and GPU that are left on a node, unless all of it is.
    pub fn on(&self, node: NodeId) -> Option<Need> {
        let left = self.left.get(&node).map(|left| [left[CPU], left[MEMORY], left[GPU]]);
        let left = if self.closed.contains(node) { Some([0; 3]) } else { left };
        left.map(|left| Need::room(left, 0))
    }

    /// The nodes on which something is left, but not all.
    pub fn shared_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.left.keys().copied()
    }

    pub fn closed_nodes(&self) -> &NodeSet {
        &self.closed
    }

    /// Adds the nodes on which too little is spare for the shape.
    pub fn add_too_tight_for(&self, shape: &Shape, nodes: &mut NodeSet) {
        if claim(shape).any(|amount| amount > 0) {
            nodes.add(&self.closed);
        }
        let tight = self.left.iter().filter(|(_, left)| times(left, claim(shape), 1) == 0);
        tight.for_each(|(node, _)| nodes.set(*node, true));
    }
}
