//! The capacity of the running nodes. Nodes that are draining or have left are not counted.

use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

use crate::large::covers;

/// What one node adds to the supply. The default stands for a node that is not running.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct NodeSupply {
    pub capacity: Amounts,
    pub model: u32,
    pub idle_devices: i64,
}

impl NodeSupply {
    pub fn of(node: Node) -> Self {
        if node.state() != NodeState::Running {
            return Self::default();
        }
        let idle = node.device_free().iter().filter(|free| **free == WHOLE_DEVICE);
        Self {
            capacity: node.capacity(),
            model: node.model_id(),
            idle_devices: idle.count() as i64,
        }
    }
}

#[derive(Default)]
pub struct Supply {
    /// By id.
    nodes: Vec<NodeSupply>,
    /// By CPU, memory and GPU capacity: the GPU of all such nodes.
    sizes: BTreeMap<[i64; 3], i64>,
    gpu: i64,
    /// By model.
    idle_devices: Vec<i64>,
}

impl Supply {
    /// Takes note of a node as it is now, and says whether its capacity or its model has changed.
    pub fn set(&mut self, id: u32, node: NodeSupply) -> bool {
        self.nodes.resize(self.nodes.len().max(id as usize + 1), NodeSupply::default());
        self.idle_devices.resize(self.idle_devices.len().max(node.model as usize + 1), 0);
        let earlier = std::mem::replace(&mut self.nodes[id as usize], node);
        self.idle_devices[earlier.model as usize] -= earlier.idle_devices;
        self.idle_devices[node.model as usize] += node.idle_devices;
        if earlier.capacity != node.capacity {
            self.add(earlier.capacity, -earlier.capacity.gpu);
            self.add(node.capacity, node.capacity.gpu);
        }
        (earlier.capacity, earlier.model) != (node.capacity, node.model)
    }

    pub fn set_idle_devices(&mut self, id: u32, idle_devices: i64) {
        if let Some(node) = self.nodes.get_mut(id as usize) {
            self.idle_devices[node.model as usize] += idle_devices - node.idle_devices;
            node.idle_devices = idle_devices;
        }
    }

    fn add(&mut self, capacity: Amounts, gpu: i64) {
        self.gpu += gpu;
        let size = [capacity.cpu, capacity.memory, capacity.gpu];
        let total = self.sizes.entry(size).or_default();
        *total += gpu;
        if *total == 0 {
            self.sizes.remove(&size);
        }
    }

    pub fn gpu(&self) -> i64 {
        self.gpu
    }

    /// The GPU of the nodes that are large enough for this demand.
    pub fn gpu_for(&self, demand: Amounts) -> i64 {
        let fits = |&[cpu, memory, gpu]: &[i64; 3]| covers(Amounts { cpu, memory, gpu }, demand);
        self.sizes.iter().filter(|(size, _)| fits(size)).map(|(_, gpu)| gpu).sum()
    }

    /// By model.
    pub fn idle_devices(&self) -> &[i64] {
        &self.idle_devices
    }

    pub fn nodes_of_model(&self, model: u32) -> impl Iterator<Item = u32> {
        (0..).zip(&self.nodes).filter(move |(_, node)| node.model == model).map(|(id, _)| id)
    }
}
