//! Interning, for values that come and go.

use std::rc::{Rc, Weak};

use foldhash::HashMap;

/// Lets replicas share one copy of a value, and keeps none alive itself.
#[derive(Default)]
pub struct Pool<T> {
    by_hash: HashMap<u64, Weak<T>>,
}

impl<T: std::hash::Hash + Eq> Pool<T> {
    pub fn share(&mut self, value: T) -> Rc<T> {
        if self.by_hash.len() == self.by_hash.capacity() {
            self.by_hash.retain(|_, kept| kept.strong_count() > 0);
            // So that the next sweep is as far away as this one was long.
            self.by_hash.reserve(self.by_hash.len());
        }
        let kept = self
            .by_hash
            .entry(std::hash::BuildHasher::hash_one(self.by_hash.hasher(), &value))
            .or_default();
        kept.upgrade().filter(|kept| **kept == value).unwrap_or_else(|| {
            let shared = Rc::new(value);
            *kept = Rc::downgrade(&shared);
            shared
        })
    }
}
