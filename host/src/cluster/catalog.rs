//! Names, and the ids that stand for them. No id is ever reused.

use berth_plugin_api::abi;
use bytesize::ByteSize;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

pub const CPU: usize = abi::CPU as usize;
pub const MEMORY: usize = abi::MEMORY as usize;
pub const GPU: usize = abi::GPU as usize;
/// Each takes two columns of the cluster.
pub const MAX_NAMED_RESOURCES: usize = 64;

#[derive(Default)]
pub struct Names {
    /// Not boxes, since moving a box would invalidate the pointers of `views`.
    names: IndexSet<String, RandomState>,
    views: Vec<abi::Str>,
}

/// A copy needs views of its own.
impl Clone for Names {
    fn clone(&self) -> Self {
        Self::of(&Vec::from_iter(self.iter()))
    }
}

impl Names {
    fn of(names: &[&str]) -> Self {
        let mut known = Self::default();
        for name in names {
            known.intern(name);
        }
        known
    }

    pub fn intern(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let (id, _) = self.names.insert_full(name.into());
            self.views.push(abi::Str::new(&self.names[id]));
            id as u32
        })
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        // glibc is slow to compare empty strings, which point at no memory.
        if name.is_empty() && self.names.first().is_some_and(|first| first.is_empty()) {
            return Some(0);
        }
        self.names.get_index_of(name).map(|id| id as u32)
    }

    pub fn get(&self, id: u32) -> &str {
        &self.names[id as usize]
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    pub(super) fn view(&self) -> abi::Slice<abi::Str> {
        abi::Slice::new(&self.views)
    }
}

/// The names that nodes and requests have in common.
#[derive(Clone)]
pub struct Catalog {
    pub resources: Names,
    pub models: Names,
    pub partitions: Names,
}

impl Catalog {
    /// An amount of a resource, exactly enough to show a near miss.
    pub fn amount_in_words(&self, resource: usize, amount: i64) -> String {
        let sign = if amount < 0 { "-" } else { "" };
        match resource {
            CPU => format!("{} cores", amount as f64 / 1000.0),
            MEMORY => format!("{sign}{:.2}", ByteSize(amount.unsigned_abs())),
            GPU => format!("{} GPU", amount as f64 / 1000.0),
            _ => format!("{amount} {}", self.resources.get(resource as u32)),
        }
    }
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            resources: Names::of(&["cpu", "memory", "gpu"]),
            models: Names::of(&[""]),
            partitions: Names::of(&[""]),
        }
    }
}
