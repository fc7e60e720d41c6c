//! The running work, in the order in which it ends.
//!
//! On a large cluster, a placement has long left the CPU's caches when its end comes. So the next ones
//! are kept sorted, and some are fetched together, which takes about as long as fetching one.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::rc::Rc;

use crate::cluster::{Cluster, Placement, Time};

/// With no more than this, a heap holds them all.
const FEW: usize = 4096;
/// One in so many is sorted at a time.
const SORTED_SHARE: usize = 8;
const FETCHED_TOGETHER: usize = 32;

/// The earliest is the greatest. At one instant, work finishes in the order in which it was added.
struct Finish {
    due: Reverse<(Time, u64)>,
    placement: Rc<Placement>,
}

#[derive(Default)]
pub struct Finishes {
    added: u64,
    /// The next one is last. All of `later` come after all of these, and of `recent`.
    sorted: Vec<Finish>,
    recent: BinaryHeap<Finish>,
    later: Vec<Finish>,
    /// What is due after this goes in `later`.
    horizon: Option<Time>,
    /// From this position on, `sorted` has been fetched.
    fetched_from: usize,
}

impl Finishes {
    pub fn add(&mut self, time: Time, placement: Rc<Placement>) {
        self.added += 1;
        let finish = Finish { due: Reverse((time, self.added)), placement };
        match self.horizon {
            Some(horizon) if time >= horizon => self.later.push(finish),
            _ => self.recent.push(finish),
        }
    }

    /// When the next one is due. An evicted placement never is.
    #[inline]
    pub fn next_time(&mut self, cluster: &Cluster) -> Option<Time> {
        loop {
            if self.sorted.is_empty() && (!self.later.is_empty() || self.recent.len() > FEW) {
                self.sort_the_next();
            }
            if self.sorted.len() <= self.fetched_from && !self.sorted.is_empty() {
                self.fetched_from = self.sorted.len().saturating_sub(FETCHED_TOGETHER);
                cluster.prefetch(
                    self.sorted[self.fetched_from..].iter().map(|finish| &*finish.placement),
                );
            }
            let next = self.sorted.last().max(self.recent.peek())?;
            if next.placement.is_resident() {
                return Some(next.due.0.0);
            }
            self.pop();
        }
    }

    /// The one whose time `next_time` has just given.
    #[inline]
    pub fn pop(&mut self) -> Rc<Placement> {
        let next = if self.sorted.last() > self.recent.peek() {
            self.sorted.pop()
        } else {
            self.recent.pop()
        };
        next.expect("there is one").placement
    }

    fn sort_the_next(&mut self) {
        self.later.extend(self.recent.drain());
        if self.later.len() <= FEW {
            self.recent.extend(self.later.drain(..));
            self.horizon = None;
            return;
        }
        let first = self.later.len() - self.later.len() / SORTED_SHARE;
        self.later.select_nth_unstable(first);
        self.sorted.extend(self.later.drain(first..));
        self.sorted.sort_unstable();
        (self.horizon, self.fetched_from) = (Some(self.sorted[0].due.0.0), self.sorted.len());
    }
}

impl Ord for Finish {
    fn cmp(&self, other: &Self) -> Ordering {
        self.due.cmp(&other.due)
    }
}

impl PartialOrd for Finish {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Finish {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl Eq for Finish {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::cluster::{Catalog, Job, NodeOrder, NodeSpec, NodeState, Request};

    #[test]
    fn work_ends_by_time_and_then_in_the_order_of_adding_as_the_number_rises_and_falls() {
        let (random, mut cluster) = (
            &mut fastrand::Rng::with_seed(1),
            Cluster::new(Catalog::default(), NodeOrder::AsAdded),
        );
        cluster.add_nodes([(NodeSpec::default(), NodeState::Running)]);
        let (mut finishes, mut expected, mut now) = (Finishes::default(), BTreeSet::new(), 0);
        for id in 0..100_000 {
            if random.u8(..10) < if id % 50_000 < 25_000 { 8 } else { 2 } {
                let job = Job::new(Request { id, ..Request::default() });
                let (time, placement) = (
                    now + random.i64(0..500),
                    Placement::new(job, 0, Default::default(), None, now),
                );
                cluster.place(&placement);
                finishes.add(time, Rc::clone(&placement));
                if id % 9 == 0 {
                    cluster.release(&placement)
                } else {
                    _ = expected.insert((time, id))
                }
            } else {
                let next = finishes.next_time(&cluster).map(|time| (time, finishes.pop().job.id));
                assert_eq!(next, expected.pop_first());
                now = next.map_or(now, |(time, _)| time);
            }
        }
    }
}
