//! Seeded choices. They share one generator, so that they can nest inside a `json!`.

use std::cell::RefCell;

use serde_json::Value;

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn between(&self, lowest: u32, highest: u32) -> u32 {
        self.0.borrow_mut().u32(lowest..=highest)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.between(1, 100) <= percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.between(1, choices.len() as u32) as usize - 1].clone()
    }

    /// A value, or null for a field that is left out.
    pub fn maybe<T: Into<Value>>(&self, percent: u32, make: impl FnOnce() -> T) -> Value {
        if self.chance(percent) { make().into() } else { Value::Null }
    }

    /// One value, or less often two.
    pub fn few<T>(&self, make: impl Fn() -> T) -> Vec<T> {
        (0..self.pick(&[1, 1, 2])).map(|_| make()).collect()
    }
}

/// Removes every null, and each table that held nothing else.
pub fn pruned(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().map(pruned).filter(|item| !item.is_null()).collect()
        }
        Value::Object(entries) if !entries.is_empty() => {
            let entries = entries.into_iter().map(|(key, value)| (key, pruned(value)));
            let left: serde_json::Map<_, _> =
                entries.filter(|(_, value)| !value.is_null()).collect();
            if left.is_empty() { Value::Null } else { left.into() }
        }
        other => other,
    }
}
