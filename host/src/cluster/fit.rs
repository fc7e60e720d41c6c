//! Where a request fits. The host alone decides that, here.

use multiversion::multiversion;

use super::{CPU, Cluster, GPU, MEMORY, NodeId, Shape};

/// The `open_partition` of a node that takes no work.
pub(super) const CLOSED: u32 = u32::MAX;

/// Some nodes of the cluster.
#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    pub ids: &'a [NodeId],
    /// Whether the ids count up by one, so that a loop over them can be vectorised.
    pub consecutive: bool,
}

impl<'a> Nodes<'a> {
    pub fn listed(ids: &'a [NodeId]) -> Self {
        Self { ids, consecutive: false }
    }

    pub fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        self.ids.chunks(size).map(move |ids| Self { ids, ..self })
    }
}

/// The part of a shape that every fit check reads, or the same part of what a node has to give.
#[derive(Clone, Copy)]
pub struct Need {
    cpu: i64,
    memory: i64,
    gpu: i64,
    partition: u32,
}

impl Need {
    pub fn of(shape: &Shape) -> Self {
        let least = |resource| least_free(shape.demand.of(resource));
        Self { cpu: least(CPU), memory: least(MEMORY), gpu: least(GPU), partition: shape.partition }
    }

    /// Without a branch, so that it vectorises.
    #[inline(always)]
    pub fn is_met_by(self, room: Self) -> bool {
        self.is_within(room) & (room.partition == self.partition)
    }

    /// Compares the amounts alone.
    #[inline(always)]
    pub fn is_within(self, room: Self) -> bool {
        (room.cpu >= self.cpu) & (room.memory >= self.memory) & (room.gpu >= self.gpu)
    }

    pub fn most_of_each(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
            gpu: self.gpu.max(other.gpu),
            ..self
        }
    }
}

/// What is not asked for is not checked, so a request fits a node that is overfull of it.
pub(super) fn least_free(demand: i64) -> i64 {
    if demand > 0 { demand } else { i64::MIN }
}

impl Cluster {
    pub fn all_nodes(&self) -> Nodes<'_> {
        Nodes { ids: &self.ids, consecutive: true }
    }

    #[inline]
    pub fn room(&self, node: NodeId) -> Need {
        let index = node as usize;
        Need {
            cpu: self.free[CPU][index],
            memory: self.free[MEMORY][index],
            gpu: self.gpu_room[index],
            partition: self.open_partition[index],
        }
    }

    #[inline]
    pub fn fits(&self, shape: &Shape, node: NodeId) -> bool {
        Need::of(shape).is_met_by(self.room(node)) && self.meets_the_rest(shape, node)
    }

    pub fn fits_any(&self, shape: &Shape, nodes: Nodes) -> bool {
        let mut mask = [0; 256];
        nodes.chunks(mask.len()).any(|some| {
            let mask = &mut mask[..some.ids.len()];
            self.fit_mask(shape, some, mask);
            mask.contains(&1)
        })
    }

    /// Sets `mask[i]` to whether the shape fits on the i-th node.
    pub fn fit_mask(&self, shape: &Shape, nodes: Nodes, mask: &mut [u8]) {
        let need = Need::of(shape);
        let (cpu, memory) = (&self.free[CPU], &self.free[MEMORY]);
        match nodes.ids.first() {
            Some(&first) if nodes.consecutive => {
                let from = first as usize;
                let (gpu, partition) = (&self.gpu_room[from..], &self.open_partition[from..]);
                mask_run(need, &cpu[from..], &memory[from..], gpu, partition, mask);
            }
            _ => {
                mask_list(need, cpu, memory, &self.gpu_room, &self.open_partition, nodes.ids, mask)
            }
        }
        let has_more =
            shape.demand.len() > 3 || !shape.models.is_empty() || !shape.selector.is_empty();
        if has_more {
            for (fits, &node) in mask.iter_mut().zip(nodes.ids).filter(|(fits, _)| **fits != 0) {
                *fits = self.meets_the_rest(shape, node).into();
            }
        }
    }

    #[inline]
    fn meets_the_rest(&self, shape: &Shape, node: NodeId) -> bool {
        self.has_model(shape, node)
            && self.lacking_named_resource(shape, node).is_none()
            && self.labels[node as usize].contains_all(&shape.selector)
    }

    #[inline]
    pub(super) fn has_model(&self, shape: &Shape, node: NodeId) -> bool {
        shape.models.is_empty() || shape.models.contains(&self.model[node as usize])
    }

    #[inline]
    fn lacking_named_resource(&self, shape: &Shape, node: NodeId) -> Option<usize> {
        (GPU + 1..shape.demand.len())
            .find(|&resource| self.free(node, resource) < least_free(shape.demand[resource]))
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn mask_run(
    need: Need,
    cpu: &[i64],
    memory: &[i64],
    gpu: &[i64],
    partition: &[u32],
    mask: &mut [u8],
) {
    let nodes = cpu.iter().zip(memory).zip(gpu).zip(partition);
    for (fits, (((&cpu, &memory), &gpu), &partition)) in mask.iter_mut().zip(nodes) {
        *fits = need.is_met_by(Need { cpu, memory, gpu, partition }).into();
    }
}

fn mask_list(
    need: Need,
    cpu: &[i64],
    memory: &[i64],
    gpu: &[i64],
    partition: &[u32],
    nodes: &[NodeId],
    mask: &mut [u8],
) {
    // Equal lengths leave one bounds check for each node.
    let (memory, gpu, partition) =
        (&memory[..cpu.len()], &gpu[..cpu.len()], &partition[..cpu.len()]);
    for (fits, &node) in mask.iter_mut().zip(nodes) {
        let at = node as usize;
        let room =
            Need { cpu: cpu[at], memory: memory[at], gpu: gpu[at], partition: partition[at] };
        *fits = need.is_met_by(room).into();
    }
}
