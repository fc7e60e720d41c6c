//! Waiting jobs that differ only in CPU, memory and run time. When one fails to start, so would each
//! that asks for at least as much, and the class remembers that until an event can change it.

use std::cmp::Reverse;
use std::hash::Hash;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::cluster::{
    CPU, Cluster, GPU, Gang, Job, Layout, Likeness, MEMORY, NEVER, NodeId, NodeSet, Shape,
    ShapeKey, Tags, Time,
};
use crate::constraints::{AcrossNodes, Constraints, Need};
use crate::engine::line::{Line, Parts, Turn};
use crate::engine::policy::to_rank;
use crate::engine::queue::RefusalKey;
use crate::plugin::JobRank;

/// The two orders in which jobs get their turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Head,
    Backfill,
}

/// All in which the jobs of one line differ, as far as starting goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// Those of each member.
    pub cpu: i64,
    pub memory: i64,
    /// `NEVER` if it is unknown.
    pub estimate: Time,
    pub guess: Time,
}

impl Parts for Load {
    fn least_of_each(self, other: &Self) -> Self {
        Self {
            cpu: self.cpu.min(other.cpu),
            memory: self.memory.min(other.memory),
            estimate: self.estimate.min(other.estimate),
            guess: self.guess.min(other.guess),
        }
    }
}

/// A job that waits.
pub struct Queued {
    pub gang: Rc<Gang>,
    pub rank: JobRank,
    pub load: Load,
    pub class: ClassKey,
}

impl Queued {
    pub fn new(gang: Rc<Gang>, rank: JobRank, class: ClassKey) -> Rc<Self> {
        let demand = &gang.members[0].shape.demand;
        let priority = if gang.is_remainder() { i32::MAX } else { rank.priority };
        let rank = JobRank { priority, ..rank };
        let estimate = if gang.estimate > 0 { gang.estimate } else { NEVER };
        let load =
            Load { cpu: demand.of(CPU), memory: demand.of(MEMORY), estimate, guess: rank.guess };
        Rc::new(Self { gang, rank, load, class })
    }

    /// Its place in an order, where its group's rank is `more`.
    pub fn turn(&self, order: Order, more: f64) -> Turn {
        let rank = (self.rank.ranks[order as usize] + more).clamp(f64::MIN, f64::MAX);
        let Gang { arrival, id, .. } = *self.gang;
        Turn {
            priority: Reverse(self.rank.priority),
            rank: Reverse(to_rank(1, 0, rank)),
            arrival,
            id,
        }
    }
}

/// Compares a shape by all but its memory, and by only the power of two of its CPU. A narrower
/// class makes the least of a subtree a better stand-in for its jobs.
struct Roughly;

impl Likeness for Roughly {
    fn fields(shape: &Shape) -> impl Hash + Eq {
        let Shape { demand, models, selector, partition, rules } = shape;
        (
            (demand.of(CPU) as u64).checked_ilog2(),
            &demand[GPU..],
            models,
            selector,
            partition,
            rules,
        )
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClassKey {
    pub group: u64,
    /// With preemption, it decides whom the jobs can evict.
    pub priority: Option<i32>,
    members: usize,
    layout: Option<Layout>,
    shape: ShapeKey<Roughly>,
    /// The shape of each member, unless all have the same.
    unequal: Vec<Rc<Shape>>,
    /// Those of each member, if a rule about other requests can bar any.
    tags: Vec<Rc<Tags>>,
    /// Once a policy that declares what it reads has refused a job, it stands with its equals.
    pub refusal: Option<Rc<RefusalKey>>,
}

impl ClassKey {
    pub fn of(gang: &Gang, group: u64, preempts: bool, across: &AcrossNodes) -> Self {
        let (members, shape) = (&gang.members, &gang.members[0].shape);
        let is_unequal = members[1..].iter().any(|member| member.shape != *shape);
        let is_ruled = members.iter().any(|member| across.can_bar(member));
        Self {
            group,
            priority: preempts.then(|| gang.preempts_below()),
            members: members.len(),
            layout: gang.layout().cloned(),
            shape: ShapeKey::of(shape),
            unequal: members
                .iter()
                .filter(|_| is_unequal)
                .map(|member| Rc::clone(&member.shape))
                .collect(),
            tags: members
                .iter()
                .filter(|_| is_ruled)
                .map(|member| Rc::clone(&member.tags))
                .collect(),
            refusal: None,
        }
    }

    pub fn is_ruled(&self) -> bool {
        !self.tags.is_empty()
    }
}

/// Why a job did not start, by how long that stays true.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The queue policy holds it. That is known for one round.
    Held,
    /// Its policy refused the nodes that it fits on. That is known for one round.
    Refused,
    /// It would not fit beside the jobs that have reserved before it. That is known for one round.
    FitsNoReservation,
    /// It would delay a reservation. That holds while the reservations do, and no node gains enough room.
    Delays,
    /// It holds until a node gains enough room.
    NoRoom,
    /// It would not fit even after all work that can end. That holds until a node changes, or work leaves
    /// that was not expected to.
    NeverFits,
}

impl Failure {
    pub fn lasts_one_round(self) -> bool {
        matches!(self, Self::Held | Self::Refused | Self::FitsNoReservation)
    }

    /// A head that cannot start still reserves. A job that cannot reserve can still start, since the
    /// refusals that a reservation goes by can be out of date.
    #[inline]
    fn rules_out(self, order: Order) -> bool {
        match self {
            Self::Held => true,
            Self::FitsNoReservation | Self::NeverFits => order == Order::Head,
            Self::Refused | Self::Delays | Self::NoRoom => order == Order::Backfill,
        }
    }
}

/// Each job that asks for at least this much fails.
struct Bound {
    failure: Failure,
    cpu: i64,
    memory: i64,
    run_time: Time,
}

/// How long a job is taken to run.
#[derive(Clone, Copy)]
pub struct Clock {
    /// What the job's group adds to its guess, if guesses count.
    pub group_guess: Option<Time>,
}

impl Clock {
    pub fn run_time(self, load: &Load) -> Time {
        Some(self.least_run_time(load)).filter(|time| *time > 0).unwrap_or(load.estimate)
    }

    /// The same, but 0 for want of a guess, so that it never falls as the load rises.
    fn least_run_time(self, load: &Load) -> Time {
        self.group_guess
            .map_or(load.estimate, |more| load.guess.saturating_add(more).min(load.estimate))
    }
}

#[derive(Default)]
pub struct Class {
    /// By [`Order`].
    lines: [Line<Load, Rc<Queued>>; 2],
    bounds: SmallVec<[Bound; 2]>,
    /// The nodes on which its policy has refused it, and which are no use to reserve.
    pub refused_on: NodeSet,
    /// The nodes that its jobs could use if those were empty, once that has been asked.
    pub usable: Option<Rc<NodeSet>>,
}

impl Class {
    pub fn is_empty(&self) -> bool {
        self.lines[0].is_empty()
    }

    pub fn insert(&mut self, job: &Rc<Queued>) {
        for order in [Order::Head, Order::Backfill] {
            self.lines[order as usize].insert(job.turn(order, 0.0), job.load, Rc::clone(job));
        }
    }

    pub fn remove(&mut self, job: &Queued) {
        [Order::Head, Order::Backfill]
            .into_iter()
            .for_each(|order| drop(self.lines[order as usize].remove(job.turn(order, 0.0))));
    }

    /// The members of one of its jobs.
    pub fn sample(&self) -> &[Rc<Job>] {
        self.lines[0].first(None, &|_| false).map_or(&[], |(_, job)| &job.gang.members)
    }

    /// The next job that can be a head, or that may be able to backfill.
    #[inline]
    pub fn next(&self, order: Order, after: Option<Turn>, clock: Clock) -> Option<&Rc<Queued>> {
        let fails = |load: &Load| {
            self.bounds.iter().any(|bound| {
                bound.failure.rules_out(order)
                    && load.cpu >= bound.cpu
                    && load.memory >= bound.memory
                    && clock.least_run_time(load) >= bound.run_time
            })
        };
        self.lines[order as usize].first(after, &fails).map(|(_, job)| job)
    }

    pub fn is_known_to_fail(&self, load: &Load, failure: Failure) -> bool {
        self.bounds.iter().any(|bound| {
            bound.failure == failure && load.cpu >= bound.cpu && load.memory >= bound.memory
        })
    }

    /// The failure holds for any job with this load's amounts that runs for at least `run_time`.
    pub fn learn(&mut self, failure: Failure, &Load { cpu, memory, .. }: &Load, run_time: Time) {
        self.bounds.retain(|old| {
            old.failure != failure
                || old.cpu < cpu
                || old.memory < memory
                || old.run_time < run_time
        });
        self.bounds.push(Bound { failure, cpu, memory, run_time });
    }

    #[inline]
    pub fn forget(&mut self, is_over: impl Fn(Failure) -> bool) {
        self.bounds.retain(|bound| !is_over(bound.failure));
    }

    /// Forgets each lack of unreserved room that the nodes which have gained some may have ended. Its jobs can
    /// preempt work of a priority `below` this.
    #[inline]
    pub fn wake(
        &mut self,
        key: &ClassKey,
        (cluster, constraints): (&Cluster, &mut Constraints),
        gained: &[NodeId],
        below: Option<i32>,
    ) {
        // An eviction on one node can lift a bar from another.
        let is_anywhere = !key.unequal.is_empty() || (below.is_some() && key.is_ruled());
        let shape = key.shape.shape();
        self.bounds.retain(|bound| {
            let need = Need::of_amounts(bound.cpu, bound.memory, shape.demand.of(GPU));
            let mut has_room = |node: NodeId| {
                let room = below.map_or_else(
                    || Need::room_on(cluster, node),
                    |priority| room_after_evictions(cluster, node, priority),
                );
                need.is_within(room)
                    && constraints.of(cluster, shape).allows_with_room(cluster, node)
            };
            !matches!(bound.failure, Failure::NoRoom | Failure::Delays)
                || !(is_anywhere || gained.iter().any(|node| has_room(*node)))
        });
    }
}

/// At least the room that a node would have without its work of a lower priority.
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
