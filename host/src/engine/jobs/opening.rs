//! Where there can be more room than when the waiting jobs were last tried. A job that lacked room
//! then can start only if a member fits in one of these openings, so a round passes over all others.

use foldhash::HashMap;

use super::reserve::Reservation;
use crate::cluster::{CPU, Cluster, GPU, MEMORY, NodeId, NodeSet, Time};
use crate::constraints::Need;

/// With more that a class can use, it is quicker to try its jobs than to compare them with each.
const MOST_GAPS: usize = 8;

/// Room for a member of a job that runs for less than so long.
#[derive(Clone, Copy)]
pub struct Gap {
    room: Need,
    runs_below: Option<Time>,
}

impl Gap {
    #[inline]
    pub fn holds(&self, need: Need, run_time: Time) -> bool {
        need.is_within(self.room) && self.runs_below.is_none_or(|limit| run_time < limit)
    }
}

struct Opening {
    node: NodeId,
    free: Need,
    /// How long a job must run to reach the node's first reservation, and what that leaves it.
    reserved: Option<(Time, Need)>,
}

#[derive(Default)]
pub struct Openings {
    /// Since all jobs last had a turn, they have gained room, been released from a reservation, or
    /// changed in a way that can end a refusal.
    pub nodes: NodeSet,
    /// As of the last survey: those nodes, and then the other reserved ones.
    list: Vec<Opening>,
    gained: usize,
    gaps: Vec<Gap>,
    /// By node and priority: the room without the work below that priority.
    after_evictions: HashMap<(NodeId, i32), Need>,
}

impl Openings {
    /// Call it whenever work has come or gone, or the reservations have changed.
    pub fn survey(
        &mut self,
        cluster: &Cluster,
        reservations: &[Reservation],
        now: Time,
        uses_guesses: bool,
    ) {
        self.forget_rooms();
        let opening = |node| {
            let reserved = reservations
                .iter()
                .filter_map(|it| Some((it.reached_after(now), it.spare.on(node)?)));
            let reserved = reserved.min_by_key(|(run_time, _)| *run_time);
            Opening { node, free: Need::room_on(cluster, node), reserved }
        };
        self.list.clear();
        self.list.extend(self.nodes.iter().map(opening));
        self.gained = self.list.len();
        let reserved = reservations.iter().filter(|_| uses_guesses);
        let reserved = reserved.flat_map(|it| it.spare.shared_nodes());
        self.list.extend(reserved.filter(|node| !self.nodes.contains(*node)).map(opening));
    }

    /// As of the last survey.
    #[inline]
    pub fn are_none(&self) -> bool {
        self.list.is_empty()
    }

    pub fn forget_rooms(&mut self) {
        self.after_evictions.clear();
    }

    /// At least the room that a node has for a job that can evict the priorities `below`.
    #[inline]
    pub fn room_on(&mut self, cluster: &Cluster, node: NodeId, below: Option<i32>) -> Need {
        match below {
            None => Need::room_on(cluster, node),
            Some(priority) => *self
                .after_evictions
                .entry((node, priority))
                .or_insert_with(|| room_after_evictions(cluster, node, priority)),
        }
    }

    /// Those that hold the `least` need of a class, on nodes that it can use. `None` if they are many.
    /// By a new clock, a job may end before a reservation that it had reached.
    #[inline]
    pub fn gaps(
        &mut self,
        cluster: &Cluster,
        (least, below): (Need, Option<i32>),
        has_new_clock: bool,
        mut is_usable: impl FnMut(NodeId) -> bool,
    ) -> Option<&[Gap]> {
        self.gaps.clear();
        for index in 0..if has_new_clock { self.list.len() } else { self.gained } {
            let Opening { node, free, reserved } = self.list[index];
            let room = if below.is_some() { self.room_on(cluster, node, below) } else { free };
            if !(least.is_within(room) && is_usable(node)) {
                continue;
            }
            let unreserved = Gap { room, runs_below: reserved.map(|(run_time, _)| run_time) };
            let beside = reserved
                .map(|(_, spare)| Gap { room: room.least_of_each(spare), runs_below: None });
            for gap in beside.into_iter().chain([unreserved]).filter(|gap| gap.holds(least, 0)) {
                if self.gaps.len() == MOST_GAPS {
                    return None;
                }
                self.gaps.push(gap);
            }
        }
        Some(&self.gaps)
    }
}

fn room_after_evictions(cluster: &Cluster, node: NodeId, priority: i32) -> Need {
    let gpu = cluster.device_free(node).iter().map(|free| (*free).max(0)).sum();
    let mut room = [cluster.free(node, CPU), cluster.free(node, MEMORY), gpu];
    for work in cluster.residents(node).iter().filter(|work| work.job.priority < priority) {
        for resource in [CPU, MEMORY, GPU] {
            room[resource] += work.job.shape.demand.of(resource);
        }
    }
    Need::room(room, 0)
}
