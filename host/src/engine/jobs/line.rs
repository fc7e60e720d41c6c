//! Jobs in order, as a treap in which each subtree knows the least that any of its jobs asks for. A
//! search passes over a whole subtree when even that least is known to fail.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::cluster::Time;

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub priority: Reverse<i32>,
    /// A float, as an integer that sorts alike.
    pub rank: Reverse<i64>,
    pub arrival: Time,
    pub id: u64,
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

impl Load {
    fn least_of_each(self, other: &Self) -> Self {
        Self {
            cpu: self.cpu.min(other.cpu),
            memory: self.memory.min(other.memory),
            estimate: self.estimate.min(other.estimate),
            guess: self.guess.min(other.guess),
        }
    }
}

pub struct Line<T>(Option<Box<Node<T>>>);

struct Node<T> {
    turn: Turn,
    load: Load,
    least: Load,
    /// A parent's is higher. It is a hash, so that the tree is balanced whatever the order.
    weight: u64,
    before: Line<T>,
    after: Line<T>,
    item: T,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Node<T> {
    fn refresh(&mut self) {
        let children = self.before.0.iter().chain(&self.after.0);
        self.least = children.fold(self.load, |least, child| least.least_of_each(&child.least));
    }
}

impl<T> Line<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn insert(&mut self, turn: Turn, load: Load, item: T) {
        let (weight, mut line) = (FixedState::default().hash_one(turn.id), self);
        while line.0.as_ref().is_some_and(|node| node.weight > weight) {
            let node = line.0.as_mut().expect("it was just seen");
            node.least = node.least.least_of_each(&load);
            line = if turn < node.turn { &mut node.before } else { &mut node.after };
        }
        let (before, after) = std::mem::take(line).split(turn);
        line.0
            .insert(Box::new(Node { turn, load, least: load, weight, before, after, item }))
            .refresh();
    }

    /// The jobs before the turn, and the rest.
    fn split(self, turn: Turn) -> (Self, Self) {
        let Some(mut node) = self.0 else { return Default::default() };
        if node.turn < turn {
            let rest;
            (node.after, rest) = std::mem::take(&mut node.after).split(turn);
            node.refresh();
            (Self(Some(node)), rest)
        } else {
            let first;
            (first, node.before) = std::mem::take(&mut node.before).split(turn);
            node.refresh();
            (first, Self(Some(node)))
        }
    }

    /// All of `later` must come after all of these.
    fn join(self, later: Self) -> Self {
        let mut top = match (self.0, later.0) {
            (Some(mut first), Some(second)) if first.weight > second.weight => {
                first.after = std::mem::take(&mut first.after).join(Self(Some(second)));
                first
            }
            (first @ Some(_), Some(mut second)) => {
                second.before = Self(first).join(std::mem::take(&mut second.before));
                second
            }
            (first, second) => return Self(first.or(second)),
        };
        top.refresh();
        Self(Some(top))
    }

    pub fn remove(&mut self, turn: Turn) {
        match &mut self.0 {
            None => {}
            Some(node) if node.turn == turn => {
                *self = std::mem::take(&mut node.before).join(std::mem::take(&mut node.after))
            }
            Some(node) => {
                if turn < node.turn { &mut node.before } else { &mut node.after }.remove(turn);
                node.refresh();
            }
        }
    }

    /// The first job after a turn whose load does not fail. What `fails` must also fail any load that
    /// is at least as high in each part.
    pub fn first(&self, after: Option<Turn>, fails: &impl Fn(&Load) -> bool) -> Option<(Turn, &T)> {
        let node = self.0.as_ref().filter(|node| !fails(&node.least))?;
        if after.is_some_and(|after| node.turn <= after) {
            return node.after.first(after, fails);
        }
        node.before
            .first(after, fails)
            .or_else(|| (!fails(&node.load)).then_some((node.turn, &node.item)))
            .or_else(|| node.after.first(None, fails))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn finds_what_a_walk_finds() {
        let random = &mut fastrand::Rng::with_seed(1);
        let (mut line, mut walked) = (Line::default(), BTreeMap::new());
        let turn =
            |id: u64| Turn { priority: Reverse(0), rank: Reverse(id as i64 % 7), arrival: 0, id };
        let load = |random: &mut fastrand::Rng| Load {
            cpu: random.i64(0..30),
            estimate: random.i64(0..30),
            ..Load::default()
        };
        for _ in 0..5000 {
            let (changed, own) = (turn(random.u64(..300)), load(random));
            match walked.remove(&changed) {
                Some(_) => line.remove(changed),
                None => {
                    line.insert(changed, own, ());
                    walked.insert(changed, own);
                }
            }
            let (after, bound) = (random.bool().then(|| turn(random.u64(..300))), load(random));
            let fails = |load: &Load| {
                load.cpu > 20 || (load.cpu >= bound.cpu && load.estimate >= bound.estimate)
            };
            let expected = walked.iter().find(|(turn, load)| Some(**turn) > after && !fails(load));
            assert_eq!(
                line.first(after, &fails).map(|(turn, _)| turn),
                expected.map(|(turn, _)| *turn)
            );
        }
    }
}
