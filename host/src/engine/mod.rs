//! The one engine. A driver feeds it events inside [`Engine::iterate`], and reads its journal.
//!
//! It does no I/O, reads no clock but to time itself, and does not know which driver it serves.

mod chain;
mod explain;
mod journal;
mod lifecycle;
mod offer;
mod policies;
mod select;
mod setup;
mod waiting;

use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use explain::{Moment, Outcome};
pub use journal::{Decider, Decision, DecisionKind, Entry, NodeChange, ReleaseReason};
pub use policies::{DecisionCounts, Policies};
pub use select::{Choice, Scope};
pub use setup::{Casting, Plugins};

use crate::cluster::{Cluster, NodeState, Placement, Time};
use crate::failure::{Fault, Result};
use crate::metrics::{Durations, Operation};
use crate::plugin::{Instance, MetricReading, StatusPage};
use chain::{Chain, Scene, Span};
use explain::Inquiry;
use lifecycle::Lifecycle;
use waiting::Waiting;

pub struct Engine {
    pub cluster: Cluster,
    pub policies: Policies,
    pub interceptors: Chain,
    status_page: &'static StatusPage,
    application_id: String,
    now: Time,
    iteration: u64,
    journal: Vec<Entry>,
    /// The placements that the iteration made, for a driver that has to end them.
    placed: Vec<Rc<Placement>>,
    waiting: Waiting,
    lifecycle: Lifecycle,
    inquiry: Inquiry,
    iterations: Operation,
    node_updates: Operation,
}

/// What the engine and its plugins have counted so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Readings {
    /// By policy.
    pub decisions: IndexMap<String, DecisionCounts>,
    /// `iteration`, `node_update`, and `INSTANCE.` with `decision`, `sort` or a hook.
    pub operations: IndexMap<String, Durations>,
    pub plugin_metrics: Vec<MetricReading>,
    pub faults: Vec<Fault>,
}

impl Engine {
    pub fn new(cluster: Cluster, plugins: Plugins, application_id: String) -> Self {
        Self {
            cluster,
            policies: plugins.policies,
            interceptors: plugins.interceptors,
            status_page: plugins.status_page,
            application_id,
            now: 0,
            iteration: 0,
            journal: Vec::new(),
            placed: Vec::new(),
            waiting: Waiting::default(),
            lifecycle: Lifecycle::default(),
            inquiry: Inquiry::default(),
            iterations: Operation::new(plugins.extended_metrics),
            node_updates: Operation::new(plugins.extended_metrics),
        }
    }

    /// Builds the cluster that the application will start with. No plugin hears of it until then.
    pub fn prepare_cluster(
        &mut self,
        now: Time,
        build: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        (self.now, self.policies.is_muted) = (now, true);
        let outcome = build(self);
        (self.journal, self.placed, self.policies.is_muted) = (Vec::new(), Vec::new(), false);
        self.status_page.set_request("");
        outcome
    }

    /// The whole application: the pre hooks, `drive`, the post hooks, and the end of each instance.
    pub fn run(&mut self, start: Time, drive: impl FnOnce(&mut Self) -> Result) -> Result {
        self.now = start;
        let outcome = self.wrap(Span::Application, |engine| {
            engine.introduce_cluster()?;
            drive(engine)
        });
        let instances = self.policies.instances_mut().chain(self.interceptors.instances_mut());
        instances.fold(outcome, |outcome, instance| {
            let destroyed = instance.destroy();
            outcome.and(destroyed.map_err(Into::into))
        })
    }

    /// One iteration at `now`, in which `drive` applies events and makes offers.
    pub fn iterate(&mut self, now: Time, drive: impl FnOnce(&mut Self) -> Result) -> Result {
        let started = self.iterations.start();
        (self.now, self.iteration) = (now, self.iteration + 1);
        self.journal.clear();
        self.placed.clear();
        self.status_page.set_iteration(self.iteration);
        let outcome = self.wrap(Span::Iteration, drive);
        self.status_page.set_iteration(0);
        self.iterations.stop(started);
        outcome
    }

    fn wrap(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> Result) -> Result {
        let entered = self.intercept(|chain, scene| chain.enter(span, scene));
        let outcome = entered.and_then(|()| inside(self));
        self.status_page.set_request("");
        self.intercept(|chain, scene| chain.leave(span, scene, outcome))
    }

    fn intercept(&mut self, hooks: impl FnOnce(&mut Chain, &Scene) -> Result) -> Result {
        let Self { application_id, journal, policies, .. } = self;
        let scene = Scene {
            application_id,
            iteration: self.iteration,
            cluster: self.cluster.view(self.now),
            journal,
            policies,
        };
        hooks(&mut self.interceptors, &scene)
    }

    /// Tells the policies of all that is already there.
    fn introduce_cluster(&mut self) -> Result {
        let now = self.now;
        self.policies.tell_all(&mut self.cluster, now, |policy, view| {
            let cluster = view.cluster;
            for &node in
                cluster.ids().iter().filter(|node| cluster.state(**node) != NodeState::Absent)
            {
                policy.node_changed(
                    view,
                    &NodeChange { node, from: NodeState::Absent, to: cluster.state(node) }
                        .view(now),
                )?;
            }
            cluster
                .ids()
                .iter()
                .flat_map(|node| cluster.residents(*node))
                .try_for_each(|resident| policy.placed(view, resident))
        })?;
        Ok(self.policies.show_expected_mixes(&mut self.cluster, now)?)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn iteration(&self) -> u64 {
        self.iteration
    }

    /// What the present iteration, or else the last one, did.
    pub fn journal(&self) -> &[Entry] {
        &self.journal
    }

    /// The placements among that.
    pub fn placed(&self) -> &[Rc<Placement>] {
        &self.placed
    }

    /// The latest of those, with its decision.
    pub fn last_placement(&self) -> Option<(&Rc<Placement>, &Decision)> {
        let decision = self.journal.iter().rev().find_map(|entry| match entry {
            Entry::Decided(decision)
                if decision.kind == DecisionKind::Placed && !decision.is_shadow() =>
            {
                Some(decision)
            }
            _ => None,
        });
        self.placed.last().zip(decision)
    }

    /// Every policy, then every interceptor.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.policies.seats().map(|(_, seat)| seat.instance()).chain(self.interceptors.instances())
    }

    /// Resets nothing.
    pub fn readings(&self) -> Readings {
        let own = [("iteration", &self.iterations), ("node_update", &self.node_updates)];
        let own = own.map(|(name, operation)| (name.to_owned(), operation.read()));
        let selections = self.policies.seats().flat_map(|(_, seat)| {
            seat.selector.operations().map(|(name, operation)| {
                (format!("{}.{name}", seat.instance().name()), operation.read())
            })
        });
        let hooks = self.instances().flat_map(|instance| {
            instance.durations().map(|(hook, read)| (format!("{}.{hook}", instance.name()), read))
        });
        Readings {
            decisions: self
                .policies
                .seats()
                .map(|(_, seat)| (seat.instance().name().to_owned(), seat.verdicts))
                .collect(),
            operations: own.into_iter().chain(selections).chain(hooks).collect(),
            plugin_metrics: self.instances().flat_map(Instance::metrics).collect(),
            faults: self.policies.faults.iter().chain(&self.interceptors.faults).cloned().collect(),
        }
    }
}
