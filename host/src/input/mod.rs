//! Node, request and event tables. Only this folder knows their formats.

mod clock;
mod common;
mod describing;
mod events;
mod gangs;
mod header;
mod history;
mod manifest;
mod nodes;
mod requests;
mod rules;
mod table;
mod timestamp;
mod what_if;

use crate::cluster::pool::instance_type;
use crate::cluster::{Catalog, Mix, NodeSpec, Request, Time};
use crate::config::{Config, Pointer, TableFile};
use crate::problem::Problem;

use clock::Clock;
pub use events::{NodeEvent, NodeHappening};
pub use gangs::MAX_MEMBERS;
pub use manifest::{Coverage, Manifest};
use nodes::NodeIndex;
pub use requests::MAX_REQUESTS;
pub use timestamp::Timestamps;

/// All that a replay reads: nodes and requests in file order, and events in the order of their times.
#[derive(Clone, Default)]
pub struct Inputs {
    pub nodes: Vec<NodeSpec>,
    /// By node.
    pub listings: Vec<Listing>,
    pub requests: Vec<Request>,
    pub events: Vec<NodeEvent>,
    /// What outputs count their seconds from: the earliest timestamp, or else 0.
    pub origin: Time,
    pub coverage: Coverage,
}

/// What only a replay knows of a node.
#[derive(Clone, Copy, Default)]
pub struct Listing {
    /// For an hour.
    pub price: Option<f64>,
    pub is_removed: bool,
}

/// Reads the tables of one config, and gathers what is wrong with them.
pub struct Reader<'a> {
    config: &'a Config,
    pub catalog: Catalog,
    pub problems: Vec<Problem>,
    /// What the user should know, though it is no mistake.
    pub notes: Vec<String>,
    coverage: Coverage,
}

impl<'a> Reader<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            catalog: Catalog::default(),
            problems: Vec::new(),
            notes: Vec::new(),
            coverage: Coverage::default(),
        }
    }

    /// Reads each table that the config names. The result is whole only if `problems` is empty.
    pub fn inputs(&mut self) -> Inputs {
        let config = self.config;
        match config.recording.as_deref().map(Manifest::read) {
            Some(Ok(manifest)) => self.take_in(manifest),
            Some(Err(problem)) => {
                self.problems.push(problem);
                return Inputs::default();
            }
            None => {}
        }
        let (nodes, listings) =
            config.nodes.as_ref().map_or_default(|file| nodes::read(self, file));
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
        let (mut requests, events) = (requests.unwrap_or_default(), events.unwrap_or_default());
        if let Some(file) = config.workload.changes.as_ref().filter(|_| self.problems.is_empty()) {
            requests::read_changes(self, file, &mut requests);
        }
        let has_changes = events.iter().any(|event| event.action().is_none());
        if self.problems.is_empty() && !nodes.is_empty() && !has_changes {
            self.notes.extend(crate::constraints::unsatisfiable(&self.catalog, &nodes, &requests));
        }
        let coverage = std::mem::take(&mut self.coverage);
        let mut inputs =
            Inputs { nodes, listings, requests, events, origin: clock.origin(), coverage };
        if self.problems.is_empty() && !inputs.nodes.is_empty() {
            self.problems.extend(inputs.change_cluster(config).err());
            let types = foldhash::HashSet::from_iter(
                inputs.nodes.iter().filter_map(|node| instance_type(&node.labels)),
            );
            if !config.what_if.prices.is_empty()
                && !config.what_if.prices.keys().any(|name| types.contains(&**name))
            {
                self.notes.push("no node has an instance type that `cluster.prices` lists; that is the label `node.kubernetes.io/instance-type`".into());
            }
        }
        inputs
    }

    fn take_in(&mut self, manifest: Manifest) {
        let Manifest { is_snapshot, is_cut, unread, configs_left_out, .. } = manifest;
        self.coverage = Coverage { is_snapshot, is_cut, unread, ..Coverage::default() };
        for name in configs_left_out {
            let policy = self.config.policies.iter().find(|policy| policy.name() == name);
            let note = match policy.map(|policy| {
                policy.plugin.config.as_object().is_some_and(|table| table.is_empty())
            }) {
                Some(false) => continue,
                Some(true) => "it runs on its defaults",
                None => "it is left out",
            };
            self.notes.push(format!(
                "policy `{name}` had a `config`, which is not recorded; until you add that, {note}"
            ));
        }
    }

    /// By policy: the mix of its `expected_workload`, for those that `is_wanted` marks.
    pub fn expected_mixes(&mut self, is_wanted: &[bool]) -> Vec<Option<Mix>> {
        let config = self.config;
        let columns = config.workload.requests.as_ref().map_or_default(|file| file.columns.clone());
        let mixes = config.policies.iter().enumerate().map(|(id, policy)| {
            let path = policy.expected_workload.clone().filter(|_| is_wanted[id])?;
            let file = TableFile {
                path,
                at: policy.plugin.at.child("expected_workload"),
                columns: columns.clone(),
                columns_at: Pointer::default().child("workload").child("columns"),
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
