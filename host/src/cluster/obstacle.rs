//! Why a request does not fit on a node, in words.

use bytesize::ByteSize;

use super::fit::least_free;
use super::{CPU, Cluster, GPU, MEMORY, NodeId, NodeState, Shape, WHOLE_DEVICE};

/// In the order in which they are checked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Constraint {
    InService,
    Partition,
    Model,
    Selector,
    Resource(usize),
}

pub struct Obstacle {
    pub constraint: Constraint,
    /// The missing share of a demand. What no finishing work can mend counts as far more.
    pub distance: f64,
}

impl Cluster {
    /// Empty exactly when the shape fits.
    pub fn obstacles(&self, shape: &Shape, node: NodeId) -> Vec<Obstacle> {
        const LASTING: f64 = 100.0;
        let unmet = [
            (Constraint::InService, self.state(node) != NodeState::Running),
            (Constraint::Partition, self.partition(node) != shape.partition),
            (Constraint::Model, !self.has_model(shape, node)),
            (Constraint::Selector, !self.labels[node as usize].contains_all(&shape.selector)),
        ];
        let unmet = unmet
            .into_iter()
            .filter(|(_, is_unmet)| *is_unmet)
            .map(|(constraint, _)| Obstacle { constraint, distance: LASTING });
        let short = shape.demand.iter().enumerate().filter_map(|(resource, &demand)| {
            let room = if resource == GPU {
                self.gpu_room[node as usize]
            } else {
                self.free(node, resource)
            };
            let too_small = if self.capacity(node, resource) < demand { LASTING } else { 0.0 };
            (room < least_free(demand)).then(|| Obstacle {
                constraint: Constraint::Resource(resource),
                distance: too_small + 1.0 - room as f64 / demand as f64,
            })
        });
        unmet.chain(short).collect()
    }

    /// An amount of a resource, exactly enough to show a near miss.
    pub fn amount_in_words(&self, resource: usize, amount: i64) -> String {
        match resource {
            CPU => format!("{} cores", amount as f64 / 1000.0),
            MEMORY => format!(
                "{}{:.2}",
                if amount < 0 { "-" } else { "" },
                ByteSize(amount.unsigned_abs())
            ),
            GPU => format!("{} GPU", amount as f64 / 1000.0),
            _ => format!("{amount} {}", self.catalog.resources.get(resource as u32)),
        }
    }
}

impl Constraint {
    pub fn name(self, cluster: &Cluster) -> String {
        match self {
            Self::InService => "not in service".into(),
            Self::Partition => "another partition".into(),
            Self::Model => "another GPU model".into(),
            Self::Selector => "selector not met".into(),
            Self::Resource(resource) => {
                format!("too little free {}", cluster.catalog.resources.get(resource as u32))
            }
        }
    }

    /// How a node fails it.
    pub fn describe(self, cluster: &Cluster, shape: &Shape, node: NodeId) -> String {
        let (index, catalog) = (node as usize, &cluster.catalog);
        match self {
            Self::InService => format!("it is {:?}", cluster.state(node)).to_lowercase(),
            Self::Partition => {
                format!("it is in partition `{}`", catalog.partitions.get(cluster.partition(node)))
            }
            Self::Model => {
                format!("its GPU model is `{}`", catalog.models.get(cluster.model[index]))
            }
            Self::Selector => {
                let lacking = shape
                    .selector
                    .iter()
                    .filter(|(key, value)| cluster.labels[index].get(key) != Some(value));
                format!(
                    "it lacks {}",
                    lacking
                        .map(|(key, value)| format!("{key}={value}"))
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            Self::Resource(resource) => {
                let words = |amount| cluster.amount_in_words(resource, amount);
                let (free, needed) = (cluster.free(node, resource), shape.demand.of(resource));
                let room = cluster.gpu_room[index];
                let detail = match resource {
                    GPU if room == free => String::new(),
                    GPU if needed < WHOLE_DEVICE => {
                        format!(", but at most {} on one device", words(room))
                    }
                    GPU => format!(", but {} idle devices", room.max(0) / WHOLE_DEVICE),
                    MEMORY if words(free) == words(needed) => {
                        format!(", which is {} too little", words(needed - free))
                    }
                    _ => String::new(),
                };
                format!(
                    "it has {} free{detail}, and the request needs {}",
                    words(free),
                    words(needed)
                )
            }
        }
    }
}
