//! Unit-test a policy on a few made-up nodes, with no host.
//!
//! ```
//! # use berth_plugin_api::prelude::*;
//! # #[derive(Deserialize, JsonSchema)]
//! # struct Roomiest;
//! # impl Policy for Roomiest {
//! #     fn score(&self, _: &Request, node: Node) -> Option<f64> { Some(node.free().cores()) }
//! # }
//! use berth_plugin_api::testing::{Bench, TestNode, TestRequest, json};
//!
//! let mut bench = Bench::<Roomiest>::new(json!({}))?;
//! bench.add(TestNode::new("a").cores(4.0))?.add(TestNode::new("b").cores(6.0))?;
//! let request = TestRequest::new("r").cores(3.0);
//! assert_eq!(bench.score(&request, "b"), Some(6.0));
//! assert_eq!(bench.place(&request)?, Some("b"));
//! assert_eq!(bench.place(&request)?, Some("a"));
//! bench.finish("r")?;
//! assert_eq!(bench.score(&request, "b"), Some(6.0));
//! bench.show_mix(&[(request, 10)])?;
//! # Ok::<(), Error>(())
//! ```
//!
//! The bench checks that CPU, memory and devices fit, caches no score, and hides nothing from
//! `score`. A queue policy has the [`QueueBench`]. `berth plugin test` checks a policy's declaration against the real engine.

mod queue;
mod views;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
pub use serde_json::json;

use crate::{Amounts, Error, Host, Node, Policy, Request, Result, Time, WHOLE_DEVICE};
pub use queue::QueueBench;
use views::{ClusterColumns, Machine};

macro_rules! test_builder {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$doc])*
        #[derive(Clone, Default)]
        pub struct $name {
            name: String,
            amounts: Amounts,
            labels: BTreeMap<String, String>,
            $($field: $type,)*
        }

        impl $name {
            /// Creates one with this name, no resources and no labels.
            pub fn new(name: &str) -> Self {
                Self { name: name.to_owned(), ..Self::default() }
            }

            /// Sets its CPU.
            pub fn cores(mut self, cores: f64) -> Self {
                self.amounts.cpu = (cores * 1000.0).round() as i64;
                self
            }

            /// Sets its memory.
            pub fn memory_gib(mut self, gib: f64) -> Self {
                self.amounts.memory = (gib * f64::from(1 << 30)).round() as i64;
                self
            }

            /// Sets its GPU, in devices.
            pub fn gpus(mut self, devices: f64) -> Self {
                self.amounts.gpu = (devices * WHOLE_DEVICE as f64).round() as i64;
                self
            }

            /// Adds a label.
            pub fn label(mut self, key: &str, value: &str) -> Self {
                self.labels.insert(key.to_owned(), value.to_owned());
                self
            }
        }
    };
}
test_builder! {
    /// A node for a [`Bench`].
    TestNode { annotations: BTreeMap<String, String> }
}
test_builder! {
    /// A request for a [`Bench`], or a job for a [`QueueBench`].
    TestRequest { priority: i32, queue: String, namespace: String, user: String, estimate: Duration, count: usize }
}

impl TestNode {
    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }
}

impl TestRequest {
    /// Sets its priority.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets its queue.
    pub fn queue(self, queue: &str) -> Self {
        Self { queue: queue.to_owned(), ..self }
    }

    /// Sets its namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Sets its user.
    pub fn user(self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self }
    }

    /// Sets its estimate.
    pub fn estimate_seconds(self, seconds: f64) -> Self {
        Self { estimate: Duration::from_secs_f64(seconds), ..self }
    }

    /// For a [`QueueBench`]: makes it a job of so many equal members.
    pub fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }
}

/// One instance of a policy, and a cluster for it to fill.
pub struct Bench<P> {
    /// The instance, for a test to look into.
    pub policy: P,
    machines: Vec<Machine>,
    now: Time,
    placements: u64,
}

impl<P: Policy> Bench<P> {
    /// Reads the config, and calls `start`. The config and data directories are `.` and `data`.
    pub fn new(config: Value) -> Result<Self> {
        let mut policy: P = crate::export::parse_config(config)?;
        optional(views::with_start(|start| policy.start(start)))?;
        Ok(Self { policy, machines: Vec::new(), now: Time::default(), placements: 0 })
    }

    /// Adds a running node, and calls `node_changed`.
    pub fn add(&mut self, node: TestNode) -> Result<&mut Self> {
        self.machines.push(Machine::new(node));
        let columns = ClusterColumns::new(&self.machines, self.now);
        optional(columns.with_joining(self.machines.len() as u32 - 1, |host, change| {
            self.policy.node_changed(host, change)
        }))?;
        Ok(self)
    }

    /// The policy's score for the node of this name, whether the request fits there or not.
    ///
    /// # Panics
    /// If there is no such node.
    pub fn score(&self, request: &TestRequest, node: &str) -> Option<f64> {
        let columns = ClusterColumns::new(&self.machines, self.now);
        let Host { cluster, .. } = columns.host();
        let node = cluster
            .nodes()
            .find(|known| known.name() == node)
            .unwrap_or_else(|| panic!("there is no node `{node}`"));
        self.policy.score(&views::request(request, self.placements, self.now).0, node)
    }

    /// Places the request as Berth would, calls `placed`, and returns the name of its node.
    pub fn place(&mut self, request: &TestRequest) -> Result<Option<&str>> {
        let (request, raw) = views::request(request, self.placements, self.now);
        let Some((node, devices)) = self.choose(&request)? else { return Ok(None) };
        self.placements += 1;
        let placement = self.machines[node as usize].admit(node, &request, raw, devices, self.now);
        optional(
            self.policy.placed(&ClusterColumns::new(&self.machines, self.now).host(), placement),
        )?;
        Ok(Some(&self.machines[node as usize].spec.name))
    }

    fn choose(&self, request: &Request) -> Result<Option<(u32, Vec<u32>)>> {
        let columns = ClusterColumns::new(&self.machines, self.now);
        let Host { cluster, .. } = columns.host();
        let mut best: Option<(Vec<f64>, Node)> = None;
        for node in cluster.nodes() {
            let left = node.free() - request.demand();
            let fits = left.cpu >= 0
                && left.memory >= 0
                && request.devices_that_fit(node).count() >= request.device_count();
            let Some(score) = fits.then(|| self.policy.score(request, node)).flatten() else {
                continue;
            };
            let mut keys = vec![score; 1 + self.policy.tie_breakers()];
            self.policy.break_ties(request, node, &mut keys[1..]);
            if !keys.iter().all(|key| key.is_finite()) {
                return Err(Error::new(format!("node `{}` got the score {keys:?}", node.name())));
            }
            if best.as_ref().is_none_or(|(highest, _)| keys > *highest) {
                best = Some((keys, node));
            }
        }
        let Some((_, node)) = best else { return Ok(None) };
        let mut devices: Vec<u32> = request.devices_that_fit(node).collect();
        devices.sort_by_key(|device| node.device_free()[*device as usize]);
        devices.truncate(request.device_count());
        if !devices.is_empty() {
            let mut chosen = devices.clone();
            match self.policy.choose_devices(request, node, &mut chosen) {
                Ok(()) => devices = chosen,
                Err(error) => error.unless_unused()?,
            }
        }
        Ok(Some((node.id(), devices)))
    }

    /// Ends the oldest placement of the request of this name, and calls `released`.
    ///
    /// # Panics
    /// If there is none.
    pub fn finish(&mut self, request: &str) -> Result {
        let oldest = self
            .machines
            .iter()
            .flat_map(Machine::residents)
            .filter(|placed| placed.request().name() == request);
        let oldest = oldest
            .min_by_key(|placed| placed.request().id())
            .unwrap_or_else(|| panic!("`{request}` is not placed"));
        let release = self.machines[oldest.node_id() as usize].release(oldest);
        optional(
            self.policy.released(&ClusterColumns::new(&self.machines, self.now).host(), release),
        )
    }

    /// Calls `mix_changed` with the shapes of these requests, and how often each occurs.
    pub fn show_mix(&mut self, requests: &[(TestRequest, u64)]) -> Result {
        optional(self.policy.mix_changed(
            &ClusterColumns::new(&self.machines, self.now).host(),
            views::mix(requests),
        ))
    }

    /// The free thousandths of each device of the node of this name.
    pub fn device_free(&self, node: &str) -> &[i64] {
        self.machines
            .iter()
            .find(|machine| machine.spec.name == node)
            .map_or(&[], |machine| &machine.device_free)
    }

    /// Sets the clock, and calls `wake`.
    pub fn wake_at(&mut self, time: Time) -> Result {
        self.now = time;
        optional(self.policy.wake(&ClusterColumns::new(&self.machines, time).host()))
    }
}

fn optional(result: Result) -> Result {
    result.or_else(Error::unless_unused)
}
