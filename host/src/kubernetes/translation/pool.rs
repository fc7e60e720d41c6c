//! Interning, for values that come and go.

use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;

/// Lets replicas share one copy of a value, and from time to time drops those that only it holds.
pub struct Pool<P>(HashSet<P>);

pub trait Counted: Clone + Hash + Eq {
    fn holders(&self) -> usize;
}

impl<T: Hash + Eq> Counted for Rc<T> {
    fn holders(&self) -> usize {
        Self::strong_count(self)
    }
}

impl<T: Hash + Eq> Counted for Arc<T> {
    fn holders(&self) -> usize {
        Self::strong_count(self)
    }
}

impl<P> Default for Pool<P> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<P: Counted> Pool<P> {
    pub fn share(&mut self, value: impl Into<P>) -> P {
        let value = value.into();
        if let Some(kept) = self.0.get(&value) {
            return kept.clone();
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|kept| kept.holders() > 1);
            // So that the next sweep is as far away as this one was long.
            self.0.reserve(self.0.len());
        }
        self.0.insert(value.clone());
        value
    }
}
