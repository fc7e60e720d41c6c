//! The workload mix: how often each shape occurs.

use std::cmp::Reverse;
use std::rc::Rc;

use berth_plugin_api::abi;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{FieldValues, Shape};

/// Past this, the rarer half is forgotten, so that a live cluster's mix stays bounded.
const MAX_SHAPES: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Mix {
    /// In order of first appearance, which breaks ties between equal counts.
    counts: IndexMap<Rc<Shape>, u64, RandomState>,
    total: u64,
    total_when_shown: u64,
}

impl Mix {
    pub fn count(&mut self, shape: &Rc<Shape>) {
        if self.counts.len() == MAX_SHAPES {
            self.counts.sort_by_key(|_, count| Reverse(*count));
            self.counts.truncate(MAX_SHAPES / 2);
        }
        // A plugin sees no rules, so shapes that differ only in those are one.
        let seen = shape.rules.as_ref().map_or_else(
            || Rc::clone(shape),
            |_| Rc::new(Shape { rules: None, ..Shape::clone(shape) }),
        );
        *self.counts.entry(seen).or_default() += 1;
        self.total += 1;
    }

    /// True once for each time that the count has grown by half.
    pub fn take_refresh(&mut self) -> bool {
        let is_due =
            self.total > self.total_when_shown && 2 * self.total >= 3 * self.total_when_shown;
        if is_due {
            self.total_when_shown = self.total;
        }
        is_due
    }

    pub fn with_view<T>(&self, read: impl FnOnce(&abi::Mix) -> T) -> T {
        let mut commonest_first: Vec<_> = self.counts.iter().collect();
        commonest_first.sort_by_key(|(_, count)| Reverse(**count));
        let no_fields = FieldValues::default();
        let (shapes, counts): (Vec<_>, Vec<u64>) = commonest_first
            .into_iter()
            .map(|(shape, count)| (shape.view(&no_fields), count))
            .unzip();
        let pointers: Vec<_> = shapes.iter().map(|shape| shape.raw()).collect();
        read(&abi::Mix {
            struct_size: size_of::<abi::Mix>(),
            shapes: abi::Slice::new(&pointers),
            counts: counts.as_ptr(),
        })
    }
}
