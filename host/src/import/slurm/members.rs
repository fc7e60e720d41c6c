//! Divides a job's totals among its nodes, since Slurm's accounting does not say what each gave.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpus: u64,
    /// In bytes.
    pub memory: u64,
    pub gpus: u64,
}

impl Resources {
    pub fn fits_in(&self, room: &Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.gpus <= room.gpus
    }
}

/// As equal as whole CPUs and GPUs allow. No member is larger than one before it.
pub fn evenly(total: Resources, members: usize) -> Vec<Resources> {
    let members = members as u64;
    let part = |total: u64, index: u64| total / members + u64::from(index < total % members);
    let member = |index| Resources {
        cpus: part(total.cpus, index),
        memory: total.memory / members,
        gpus: part(total.gpus, index),
    };
    (0..members).map(member).collect()
}

/// As equal as the nodes allow, with a member for each. `None` if they cannot hold the total.
pub fn within(total: Resources, nodes: &[Resources]) -> Option<Vec<Resources>> {
    let rooms = |of: fn(&Resources) -> u64| nodes.iter().map(of).collect::<Vec<_>>();
    let memory_rooms = rooms(|node| node.memory);
    let all_memory = memory_rooms.iter().fold(0, |sum: u64, room| sum.saturating_add(*room));
    // `sacct` can round all the memory of a node up, such as 515000M to 502.93G.
    let is_rounded =
        (all_memory..=all_memory.saturating_add(all_memory / 100)).contains(&total.memory);
    // A few bytes are dropped, so that they do not make members unequal.
    let memory =
        if is_rounded { all_memory } else { total.memory - total.memory % nodes.len() as u64 };
    let cpus = fill(total.cpus, &rooms(|node| node.cpus))?;
    let (memory, gpus) =
        (fill(memory, &memory_rooms)?, fill(total.gpus, &rooms(|node| node.gpus))?);
    let member = |at: usize| Resources { cpus: cpus[at], memory: memory[at], gpus: gpus[at] };
    Some((0..nodes.len()).map(member).collect())
}

/// Each room, from the smallest up, takes an equal part of what is left, or as much as it holds.
fn fill(mut left: u64, rooms: &[u64]) -> Option<Vec<u64>> {
    let mut order: Vec<_> = (0..rooms.len()).rev().collect();
    order.sort_by_key(|at| rooms[*at]);
    let mut parts = vec![0; rooms.len()];
    for (at, sharers) in order.into_iter().zip((1..=rooms.len() as u64).rev()) {
        parts[at] = rooms[at].min(left / sharers);
        left -= parts[at];
    }
    (left == 0).then_some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts() {
        for (total, rooms, expected) in [
            (8, &[64, 64][..], Some(&[4, 4][..])),
            (5, &[64, 64], Some(&[3, 2])),
            (96, &[32, 64], Some(&[32, 64])),
            (4, &[8, 0, 8], Some(&[2, 0, 2])),
            (97, &[32, 64], None),
        ] {
            assert_eq!(fill(total, rooms).as_deref(), expected, "{total} in {rooms:?}");
        }
    }

    #[test]
    fn members_add_up_to_the_total_and_fit_their_nodes() {
        let mut random = fastrand::Rng::with_seed(1);
        let sum = |parts: &[Resources]| Resources {
            cpus: parts.iter().map(|part| part.cpus).sum(),
            memory: parts.iter().map(|part| part.memory).sum(),
            gpus: parts.iter().map(|part| part.gpus).sum(),
        };
        for round in 0..2000 {
            // Every count of members divides this, and no total is within 1% above the nodes' sum.
            let mut draw = |most: u64| {
                let [cpus, units, gpus] = [(); 3].map(|()| random.u64(..=most));
                Resources { cpus, memory: units * 60, gpus }
            };
            let nodes: Vec<_> = (0..=round % 5).map(|_| draw(16)).collect();
            let total = draw(24);
            assert_eq!(sum(&evenly(total, nodes.len())), total);
            let members = within(total, &nodes);
            assert_eq!(members.is_some(), total.fits_in(&sum(&nodes)), "{total:?} {nodes:?}");
            if let Some(members) = members {
                assert_eq!(sum(&members), total);
                assert!(members.iter().zip(&nodes).all(|(member, node)| member.fits_in(node)));
            }
        }
    }
}
