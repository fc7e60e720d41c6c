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

/// What jobs ask for, in several parts.
pub trait Parts: Copy + PartialEq {
    fn least_of_each(self, other: &Self) -> Self;
}

impl<const N: usize> Parts for [i64; N] {
    #[inline]
    fn least_of_each(self, other: &Self) -> Self {
        std::array::from_fn(|part| self[part].min(other[part]))
    }
}

pub struct Line<L, T>(Option<Box<Node<L, T>>>);

struct Node<L, T> {
    turn: Turn,
    load: L,
    least: L,
    /// A parent's is higher. It is a hash, so that the tree is balanced whatever the order.
    weight: u64,
    before: Line<L, T>,
    after: Line<L, T>,
    item: T,
}

impl<L, T> Default for Line<L, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<L: Parts, T> Node<L, T> {
    fn refresh(&mut self) {
        let children = self.before.0.iter().chain(&self.after.0);
        self.least = children.fold(self.load, |least, child| least.least_of_each(&child.least));
    }
}

impl<L: Parts, T> Line<L, T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The least that any job asks for of each part.
    #[inline]
    pub fn least(&self) -> Option<&L> {
        self.0.as_ref().map(|node| &node.least)
    }

    pub fn insert(&mut self, turn: Turn, load: L, item: T) {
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

    pub fn remove(&mut self, turn: Turn) -> Option<T> {
        self.take(turn).map(|(item, _)| item)
    }

    /// Also tells whether the least of this line has changed, since only then can that of one above.
    fn take(&mut self, turn: Turn) -> Option<(T, bool)> {
        let node = self.0.as_mut()?;
        if node.turn == turn {
            let Node { before, after, item, least, .. } = *self.0.take()?;
            *self = before.join(after);
            return Some((item, self.least() != Some(&least)));
        }
        let (item, has_changed) =
            if turn < node.turn { &mut node.before } else { &mut node.after }.take(turn)?;
        let least = node.least;
        if has_changed {
            node.refresh();
        }
        Some((item, node.least != least))
    }

    /// Takes every job out.
    pub fn drain_into(self, items: &mut Vec<T>) {
        if let Some(node) = self.0 {
            node.before.drain_into(items);
            items.push(node.item);
            node.after.drain_into(items);
        }
    }

    /// The first job after a turn whose load does not fail. What `fails` must also fail any load that
    /// is at least as high in each part.
    pub fn first(&self, after: Option<Turn>, fails: &impl Fn(&L) -> bool) -> Option<(Turn, &T)> {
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
        let load = |random: &mut fastrand::Rng| [random.i64(0..30), random.i64(0..30)];
        for _ in 0..5000 {
            let (changed, own) = (turn(random.u64(..300)), load(random));
            match walked.remove(&changed) {
                Some(_) => line.remove(changed).unwrap(),
                None => {
                    line.insert(changed, own, ());
                    walked.insert(changed, own);
                }
            }
            let (after, bound) = (random.bool().then(|| turn(random.u64(..300))), load(random));
            let fails =
                |load: &[i64; 2]| load[0] > 20 || (load[0] >= bound[0] && load[1] >= bound[1]);
            let expected = walked.iter().find(|(turn, load)| Some(**turn) > after && !fails(load));
            assert_eq!(
                line.first(after, &fails).map(|(turn, _)| turn),
                expected.map(|(turn, _)| *turn)
            );
        }
    }
}
