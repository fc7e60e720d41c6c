//! Node, request and event tables. Only this folder knows their formats.

mod clock;
mod common;
mod events;
mod header;
mod nodes;
mod requests;
mod table;
mod timestamp;

use crate::cluster::{Catalog, Mix, NodeSpec, Request, Time};
use crate::config::{Config, TableFile};
use crate::problem::Problem;

use clock::Clock;
pub use events::NodeEvent;
use nodes::NodeIndex;
pub use requests::MAX_REQUESTS;

/// All that a replay reads: nodes and requests in file order, and events in the order of their times.
#[derive(Default)]
pub struct Inputs {
    pub nodes: Vec<NodeSpec>,
    pub requests: Vec<Request>,
    pub events: Vec<NodeEvent>,
    /// What outputs count their seconds from: the earliest timestamp, or else 0.
    pub origin: Time,
}

/// Reads the tables of one config, and gathers what is wrong with them.
pub struct Reader<'a> {
    config: &'a Config,
    pub catalog: Catalog,
    pub problems: Vec<Problem>,
    /// What the user should know, though it is no mistake.
    pub notes: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, catalog: Catalog::default(), problems: Vec::new(), notes: Vec::new() }
    }

    /// Reads each table that the config names. The result is whole only if `problems` is empty.
    pub fn inputs(&mut self) -> Inputs {
        let config = self.config;
        let nodes = config.nodes.as_ref().map(|file| nodes::read(self, file)).unwrap_or_default();
        // After a bad node file, every name would seem unknown.
        let index = NodeIndex::of(&nodes, self.problems.is_empty() && !nodes.is_empty());
        let mut clock = Clock::default();
        let requests = config
            .workload
            .requests
            .as_ref()
            .map(|file| requests::read(self, file, Some(&index), &mut clock));
        let events =
            config.events.as_ref().map(|file| events::read(self, file, &index, &mut clock));
        let requests = requests.unwrap_or_default();
        if self.problems.is_empty() && !nodes.is_empty() {
            self.notes.extend(crate::constraints::unsatisfiable(&self.catalog, &nodes, &requests));
        }
        Inputs { nodes, requests, events: events.unwrap_or_default(), origin: clock.origin() }
    }

    /// By policy: the mix of its `expected_workload`, for those that `is_wanted` marks.
    pub fn expected_mixes(&mut self, is_wanted: &[bool]) -> Vec<Option<Mix>> {
        let config = self.config;
        let columns =
            config.workload.requests.as_ref().map(|file| file.columns.clone()).unwrap_or_default();
        let mixes = config.policies.iter().enumerate().map(|(id, policy)| {
            let path = policy.expected_workload.clone().filter(|_| is_wanted[id])?;
            let file = TableFile {
                path,
                at: policy.plugin.at.child("expected_workload"),
                columns: columns.clone(),
            };
            let mut mix = Mix::default();
            requests::read(self, &file, None, &mut Clock::default())
                .iter()
                .for_each(|request| mix.count(&request.shape));
            Some(mix)
        });
        mixes.collect()
    }
}
