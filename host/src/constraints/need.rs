//! The checks that every request needs, fused into one loop that vectorises.

use multiversion::multiversion;

use super::resources::least_room;
use crate::cluster::{CLOSED_BY_TAINT, CPU, Cluster, GPU, MEMORY, NodeId, Nodes, Shape};

/// The CPU, memory, GPU and partition that a shape needs, or that a node has to give. A node that is
/// out of service has no partition to give.
#[derive(Clone, Copy)]
pub struct Need {
    cpu: i64,
    memory: i64,
    gpu: i64,
    partition: u32,
    /// The bits of a node's open partition that count.
    compared_bits: u32,
}

impl Need {
    #[inline]
    pub fn of(shape: &Shape) -> Self {
        let [cpu, memory, gpu] =
            [CPU, MEMORY, GPU].map(|resource| least_room(shape.demand.of(resource)));
        let compared_bits =
            if shape.is_pod() { !(2 * CLOSED_BY_TAINT - 1) } else { !CLOSED_BY_TAINT };
        Self { cpu, memory, gpu, partition: shape.partition & compared_bits, compared_bits }
    }

    /// For [`Self::is_within`] alone.
    #[inline]
    pub fn of_amounts([cpu, memory, gpu]: [i64; 3]) -> Self {
        let (cpu, memory, gpu) = (least_room(cpu), least_room(memory), least_room(gpu));
        Self { cpu, memory, gpu, partition: 0, compared_bits: 0 }
    }

    /// The room for CPU, memory and GPU in an open partition.
    #[inline]
    pub fn room([cpu, memory, gpu]: [i64; 3], partition: u32) -> Self {
        Self { cpu, memory, gpu, partition, compared_bits: 0 }
    }

    #[inline]
    pub fn room_on(cluster: &Cluster, node: NodeId) -> Self {
        let room = |resource| cluster.room(resource)[node as usize];
        Self::room([room(CPU), room(MEMORY), room(GPU)], cluster.open_partitions()[node as usize])
    }

    /// It has no branch, so that it vectorises.
    #[inline(always)]
    pub fn is_met_by(self, room: Self) -> bool {
        self.is_within(room) & self.is_in_the_partition_of(room)
    }

    #[inline(always)]
    pub fn is_in_the_partition_of(self, room: Self) -> bool {
        room.partition & self.compared_bits == self.partition
    }

    /// Compares the amounts alone.
    #[inline(always)]
    pub fn is_within(self, room: Self) -> bool {
        (room.cpu >= self.cpu) & (room.memory >= self.memory) & (room.gpu >= self.gpu)
    }

    pub fn with_amounts(self, [cpu, memory, gpu]: [i64; 3]) -> Self {
        Self { cpu, memory, gpu, ..self }
    }

    pub fn least_of_each(self, other: Self) -> Self {
        self.with_amounts([
            self.cpu.min(other.cpu),
            self.memory.min(other.memory),
            self.gpu.min(other.gpu),
        ])
    }

    pub fn most_of_each(self, other: Self) -> Self {
        self.with_amounts([
            self.cpu.max(other.cpu),
            self.memory.max(other.memory),
            self.gpu.max(other.gpu),
        ])
    }

    pub(super) fn mask(self, cluster: &Cluster, nodes: Nodes, mask: &mut [u8]) {
        let [cpu, memory, gpu] = [CPU, MEMORY, GPU].map(|resource| cluster.room(resource));
        let partition = cluster.open_partitions();
        match nodes.ids().first().map(|first| *first as usize) {
            Some(from) if nodes.is_consecutive() => mask_run(
                self,
                &cpu[from..],
                &memory[from..],
                &gpu[from..],
                &partition[from..],
                mask,
            ),
            _ => mask_list(self, cpu, memory, gpu, partition, nodes.ids(), mask),
        }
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
        *fits = need.is_met_by(Need { cpu, memory, gpu, partition, ..need }).into();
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
        let room = Need {
            cpu: cpu[at],
            memory: memory[at],
            gpu: gpu[at],
            partition: partition[at],
            ..need
        };
        *fits = need.is_met_by(room).into();
    }
}
