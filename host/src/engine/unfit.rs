//! The requests of the plain queue that fit on no node. Only a node that gains room can take one, so
//! they are filed by what they ask for, and a search passes over all that ask for more than it has.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::line::{Line, Turn};
use crate::cluster::{CPU, Cluster, GPU, Job, NodeId, Projection, Shape, ShapeKey};
use crate::constraints::{Constraints, Need, least_room};

/// CPU, memory, GPU, and the first named resources that a class asks for.
const PARTS: usize = 6;
type Load = [i64; PARTS];
/// With more gained nodes than this, a class is first checked against the most that any has.
const FEW_GAINED: usize = 4;

/// Compares by which resources a shape asks for, by the power of two of its CPU and GPU, and by all
/// but its amounts. A narrow class makes the least of a part of its line a good stand-in for the jobs there.
struct BySize;
type ClassKey = ShapeKey<BySize>;

impl Projection for BySize {
    fn fields(shape: &Shape) -> impl Hash + Eq {
        let Shape { demand, models, selector, partition, rules } = shape;
        let asked =
            demand.iter().fold(0u128, |bits, amount| bits.rotate_left(1) | u128::from(*amount > 0));
        let sizes = [CPU, GPU].map(|resource| (demand.of(resource) as u64).checked_ilog2());
        ((asked, demand.len(), sizes), models, selector, partition, rules)
    }
}

/// The ids of the resources that make up a load, and of any further ones that the shape asks for.
fn resources_of(shape: &Shape) -> impl Iterator<Item = usize> {
    (0..shape.demand.len()).filter(|resource| *resource <= GPU || shape.demand[*resource] > 0)
}

fn load_with(shape: &Shape, amount: impl Fn(usize) -> i64) -> Load {
    let mut load = [0; PARTS];
    load.iter_mut().zip(resources_of(shape)).for_each(|(part, resource)| *part = amount(resource));
    load
}

fn load_of(shape: &Shape) -> Load {
    load_with(shape, |resource| least_room(shape.demand[resource]))
}

#[inline]
fn is_within(load: &Load, room: &Load) -> bool {
    load.iter().zip(room).fold(true, |is_within, (part, room)| is_within & (part <= room))
}

/// A class keeps its index until the next sweep.
#[derive(Default)]
pub struct Unfit {
    classes: IndexMap<ClassKey, Line<Load, Rc<Job>>, RandomState>,
    /// By class: the least that any job needs, side by side so that a pass over them is quick.
    needs: Vec<Need>,
    emptied: Vec<usize>,
}

impl Unfit {
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn insert(&mut self, turn: Turn, job: Rc<Job>) {
        let (entry, need) = (self.classes.entry(ClassKey::of(&job.shape)), Need::of(&job.shape));
        match self.needs.get_mut(entry.index()) {
            Some(least) => *least = least.least_of_each(need),
            None => self.needs.push(need),
        }
        entry.or_default().insert(turn, load_of(&job.shape), job);
    }

    pub fn class_of(&self, shape: &Rc<Shape>) -> Option<usize> {
        if self.is_empty() { None } else { self.classes.get_index_of(&ClassKey::of(shape)) }
    }

    pub fn remove(&mut self, class: usize, turn: Turn) -> Option<Rc<Job>> {
        let job = self.classes[class].remove(turn)?;
        match self.classes[class].least() {
            Some(&[cpu, memory, gpu, ..]) => {
                self.needs[class] = self.needs[class].with_amounts([cpu, memory, gpu])
            }
            None => self.emptied.push(class),
        }
        Some(job)
    }

    /// Whether a job waits here that would fit wherever this shape does.
    pub fn has_one_as_small_as(&self, shape: &Rc<Shape>) -> bool {
        let class = self.class_of(shape).filter(|_| resources_of(shape).count() <= PARTS);
        class.is_some_and(|class| {
            let load = load_of(shape);
            self.classes[class].first(None, &|other| !is_within(other, &load)).is_some()
        })
    }

    /// Adds the classes in which a job may fit on one of the nodes.
    pub fn wake(&self, cluster: &Cluster, gained: &[NodeId], woken: &mut Vec<usize>) {
        let (rooms, classes) =
            (gained.iter().map(|node| Need::room_on(cluster, *node)), 0..self.needs.len());
        if gained.len() <= FEW_GAINED {
            let rooms: SmallVec<Need, FEW_GAINED> = rooms.collect();
            woken.extend(
                classes
                    .filter(|class| rooms.iter().any(|room| self.needs[*class].is_met_by(*room))),
            );
        } else if let Some(most) = rooms.reduce(Need::most_of_each) {
            woken.extend(classes.filter(|class| self.needs[*class].is_within(most)));
        }
    }

    /// The first job of a class, after a turn, whose load fits on one of the nodes.
    pub fn first(
        &self,
        class: usize,
        after: Option<Turn>,
        (cluster, constraints): (&Cluster, &mut Constraints),
        gained: &[NodeId],
    ) -> Option<(Turn, &Rc<Job>)> {
        let (key, line) = self.classes.get_index(class)?;
        let shape = key.shape();
        let (least, mut feasibility) = (line.least()?, None);
        let rooms = gained.iter().filter_map(|&node| {
            let room = load_with(shape, |resource| cluster.room(resource)[node as usize]);
            let is_open = is_within(least, &room)
                && feasibility
                    .get_or_insert_with(|| constraints.of(cluster, shape))
                    .allows_with_room(cluster, node);
            is_open.then_some(room)
        });
        let rooms: SmallVec<Load, FEW_GAINED> = rooms.collect();
        line.first(after, &|load| !rooms.iter().any(|room| is_within(load, room)))
    }

    /// Drops the classes that have become empty.
    pub fn sweep(&mut self) {
        self.emptied.sort_unstable();
        self.emptied.dedup();
        // From the back, since a removal moves the last class.
        while let Some(class) = self.emptied.pop() {
            if self.classes[class].is_empty() {
                self.classes.swap_remove_index(class);
                self.needs.swap_remove(class);
            }
        }
    }

    pub fn drain_into(self, jobs: &mut Vec<Rc<Job>>) {
        self.classes.into_values().for_each(|line| line.drain_into(jobs));
    }
}
