//! What nodes can be sorted by.

use berth_plugin_api::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Amount(Part, Of),
    DominantAllocatedRatio,
    Name,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Allocated,
    Unallocated,
    Total,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Of {
    Cpu,
    Memory,
    Gpu,
}

pub struct Comparator {
    key: Key,
    is_descending: bool,
}

impl Comparator {
    /// Scores a node so that the first in sort order gets the highest score.
    pub fn score(&self, node: Node) -> f64 {
        if self.is_descending { self.key.of(node) } else { -self.key.of(node) }
    }
}

impl Key {
    fn of(self, node: Node) -> f64 {
        match self {
            Self::Amount(part, of) => {
                let amounts = match part {
                    Part::Allocated => node.used(),
                    Part::Unallocated => node.free(),
                    Part::Total => node.capacity(),
                };
                [amounts.cpu, amounts.memory, amounts.gpu][of as usize] as f64
            }
            Self::DominantAllocatedRatio => {
                let resources = node
                    .cluster()
                    .resources()
                    .map(|resource| (node.capacity_of(resource), node.free_of(resource)));
                let present = resources.filter(|(capacity, _)| *capacity > 0);
                present
                    .map(|(capacity, free)| (capacity - free) as f64 / capacity as f64)
                    .fold(0.0, f64::max)
            }
            Self::Name => node.name_order().into(),
        }
    }
}

/// Each valid name, with the keys that it stands for.
fn names() -> Vec<(String, Vec<Key>)> {
    let parts = [
        ("ALLOCATED", Part::Allocated),
        ("UNALLOCATED", Part::Unallocated),
        ("TOTAL", Part::Total),
    ];
    let resources: [(&str, &[Of]); 4] = [
        ("VCORES", &[Of::Cpu]),
        ("MEMORY", &[Of::Memory]),
        ("GPU", &[Of::Gpu]),
        ("RESOURCE", &[Of::Memory, Of::Cpu]),
    ];
    let amounts = parts.into_iter().flat_map(|(prefix, part)| {
        resources.map(|(suffix, resources)| {
            (
                format!("{prefix}_{suffix}"),
                resources.iter().map(|of| Key::Amount(part, *of)).collect(),
            )
        })
    });
    let others =
        [("DOMINANT_ALLOCATED_RATIO", Key::DominantAllocatedRatio), ("NODE_ID", Key::Name)];
    amounts.chain(others.map(|(name, key)| (name.to_owned(), vec![key]))).collect()
}

/// Reads `KEY[:ASC|DESC]`, in any letter case.
pub fn parse(entry: &str) -> Result<Vec<Comparator>, String> {
    let (name, direction) = entry.split_once(':').unwrap_or((entry, "ASC"));
    let (name, direction, names) = (name.trim(), direction.trim(), names());
    let Some((_, keys)) = names.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        let valid: Vec<_> = names.iter().map(|(known, _)| &**known).collect();
        return Err(format!("unknown key `{name}`; valid are {}", valid.join(", ")));
    };
    let is_descending = match &*direction.to_uppercase() {
        "ASC" => false,
        "DESC" => true,
        _ => {
            return Err(format!(
                "unknown direction `{direction}` after `{name}`; valid are ASC, DESC"
            ));
        }
    };
    Ok(keys.iter().map(|&key| Comparator { key, is_descending }).collect())
}

/// Appends a comparator, unless its key is already in the order and so could break no tie.
pub fn append(order: &mut Vec<Comparator>, next: Comparator) {
    if order.iter().all(|earlier| earlier.key != next.key) {
        order.push(next);
    }
}
