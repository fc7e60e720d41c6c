//! The orders in which requests that are all there at once can be placed.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::cluster::{CPU, MEMORY, Request};
use crate::input::Inputs;
use crate::replay::arrange::reorder;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    AsGiven,
    LargestFirst,
    /// The same, but those that are heavy on CPU take turns with those that are heavy on memory, so
    /// that neither kind fills nodes on its own.
    Balanced,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::AsGiven, Self::LargestFirst, Self::Balanced];

    /// To follow a policy's name.
    pub fn remark(self) -> &'static str {
        match self {
            Self::AsGiven => "",
            Self::LargestFirst => ", largest first",
            Self::Balanced => ", largest first with CPU and memory in turn",
        }
    }

    pub(super) fn apply(self, inputs: &mut Inputs) {
        if self == Self::AsGiven {
            return;
        }
        let demand = Demand::of(inputs, None, &HashSet::default());
        let lean = |request: &Request| {
            let share = |resource| demand.share_of(resource, request.shape.demand.of(resource));
            share(CPU) - share(MEMORY)
        };
        // What was pending comes last, so it must not take turns with what ran.
        reorder(&mut inputs.requests, |movable| {
            movable.sort_by_cached_key(|request| {
                let size = demand.share(&request.shape.demand).to_bits();
                std::cmp::Reverse((request.ran_on().is_some(), request.priority, size))
            });
            let ranks = movable.chunk_by_mut(|a, b| {
                (a.ran_on().is_some(), a.priority) == (b.ran_on().is_some(), b.priority)
            });
            for rank in ranks.filter(|_| self == Self::Balanced) {
                let (on_cpu, on_memory): (Vec<_>, Vec<_>) =
                    rank.iter().cloned().partition(|it| lean(it) > 0.0);
                let (mut on_cpu, mut on_memory, mut tilt) =
                    (on_cpu.into_iter(), on_memory.into_iter(), 0.0);
                for place in rank {
                    let (wanted, other) = if tilt > 0.0 {
                        (&mut on_memory, &mut on_cpu)
                    } else {
                        (&mut on_cpu, &mut on_memory)
                    };
                    *place = wanted.next().or_else(|| other.next()).expect("each has a place");
                    tilt += lean(place);
                }
            }
        });
    }
}
