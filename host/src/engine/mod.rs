//! The one engine. A driver feeds it events inside [`Engine::iterate`], and reads its journal.
//!
//! A request goes from the `queue`, or that of `jobs`, through the constraints to its `policy`, whose choice becomes a
//! `plan`, whose commit reaches the `journal`. The engine loads no library, does no I/O, reads no
//! clock but to time itself, and does not know which driver it serves.

mod explain;
mod interceptors;
mod jobs;
mod journal;
mod lifecycle;
mod line;
mod offer;
mod plan;
mod policy;
mod queue;
mod refusals;
#[cfg(test)]
mod tests;
mod unfit;

use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use explain::{Moment, Outcome};
pub use interceptors::Interceptors;
pub use jobs::{Budget, Shield, Wait, WaitCause};
pub use journal::{
    Decider, Decision, DecisionKind, Entry, NodeChange, RefusalCause, ReleaseReason,
};
pub use policy::{
    Caching, Candidates, Choice, DecisionCounts, Member, Members, PolicyTable, Refusal, Survey,
};

use crate::cluster::{Cluster, Job, NodeState, Placement, PolicyId, Time};
use crate::constraints::{Constraints, SoftPreferences};
use crate::failure::{Fault, Result};
use crate::metrics::{Durations, Operation};
use crate::plugin::{Instance, InterceptorContext, MetricReading, PolicyInstance, StatusPage};
use explain::Explainer;
use interceptors::Span;
use jobs::JobQueue;
use lifecycle::Lifecycle;
use policy::Policies;
use queue::Queue;

/// The instances of one application, and the part that each has in it.
pub struct Plugins {
    pub table: PolicyTable,
    pub members: Members,
    pub interceptors: Interceptors,
    pub status_page: &'static StatusPage,
    pub extended_metrics: bool,
    pub soft_preferences: SoftPreferences,
    pub preempts: bool,
}

pub struct Engine {
    cluster: Cluster,
    queue: Queue,
    jobs: JobQueue,
    constraints: Constraints,
    policies: Policies,
    journal: Vec<Entry>,
    /// The placements that the iteration made, for a driver that has to end them.
    placed: Vec<Rc<Placement>>,
    interceptors: Interceptors,
    lifecycle: Lifecycle,
    explainer: Explainer,
    status_page: &'static StatusPage,
    application_id: String,
    now: Time,
    iteration: u64,
    offers: u64,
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
    /// The policies that were asked about every node for every request, since they declare nothing.
    pub undeclared: Vec<String>,
}

impl Readings {
    /// Takes over what another engine has counted, under the names that are not taken yet.
    pub fn add_missing(&mut self, other: Self) {
        other
            .decisions
            .into_iter()
            .for_each(|(name, counts)| _ = self.decisions.entry(name).or_insert(counts));
        other
            .operations
            .into_iter()
            .for_each(|(name, read)| _ = self.operations.entry(name).or_insert(read));
        let known: Vec<_> =
            self.plugin_metrics.iter().map(|metric| metric.instance.clone()).collect();
        self.plugin_metrics.extend(
            other.plugin_metrics.into_iter().filter(|metric| !known.contains(&metric.instance)),
        );
    }
}

impl Engine {
    pub fn new(cluster: Cluster, plugins: Plugins, application_id: String) -> Self {
        Self {
            cluster,
            queue: Queue::default(),
            jobs: JobQueue::new(plugins.table.queue_policy.is_some(), plugins.preempts),
            constraints: Constraints::new(plugins.soft_preferences),
            policies: Policies::new(plugins.table, plugins.members, plugins.extended_metrics),
            journal: Vec::new(),
            placed: Vec::new(),
            interceptors: plugins.interceptors,
            lifecycle: Lifecycle::default(),
            explainer: Explainer::default(),
            status_page: plugins.status_page,
            application_id,
            now: 0,
            iteration: 0,
            offers: 0,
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
        let members = self.policies.members.0.iter_mut().flatten();
        let instances = members.map(|member| &mut member.policy.instance);
        let instances = instances.chain(self.interceptors.instances_mut());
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
        let entered = self.intercept(|interceptors, context, _| interceptors.enter(span, context));
        let outcome = entered.and_then(|()| inside(self));
        self.status_page.set_request("");
        self.intercept(|interceptors, context, done| {
            interceptors.leave(span, context, done, outcome)
        })
    }

    fn intercept(
        &mut self,
        hooks: impl FnOnce(&mut Interceptors, &InterceptorContext, (&[Entry], &PolicyTable)) -> Result,
    ) -> Result {
        let context = InterceptorContext {
            application_id: &self.application_id,
            iteration: self.iteration,
            cluster: self.cluster.view(self.now),
        };
        hooks(&mut self.interceptors, &context, (&self.journal, &self.policies.table))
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

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Lends an instance to a caller that only scores with it, which changes no state.
    pub fn lend_policy(&mut self, id: PolicyId) -> (&mut PolicyInstance, &Cluster) {
        (&mut self.policies.members[id].policy, &self.cluster)
    }

    pub fn policy_name(&self, id: PolicyId) -> &str {
        &self.policies.table.names[id]
    }

    /// The policy that would decide for a job at present.
    pub fn policy_in_charge(&self, job: &Job) -> PolicyId {
        self.policies.in_charge(job).policy
    }

    /// The first time after the present at which a policy has asked to be woken.
    pub fn next_wake(&self) -> Option<Time> {
        self.policies.next_wake(self.now, 0)
    }

    /// Whether a policy's own thread has asked for a wake-up.
    pub fn wants_wake(&self) -> bool {
        self.policies
            .members
            .iter()
            .any(|(id, member)| self.policies.members.is_working(id) && member.policy.wants_wake())
    }

    /// The first wake-up that may let refused or held work start. Policies of ABI 1.0 were promised
    /// that theirs keep no replay from ending.
    pub fn awaited_wake(&self) -> Option<Time> {
        self.policies
            .next_wake(self.now, 1)
            .filter(|_| self.jobs.has_refused() || self.queue.has_refused())
    }

    /// The queue policy that is in charge at present.
    pub fn queue_policy(&self) -> Option<&str> {
        self.policies.queue_policy.map(|id| self.policy_name(id))
    }

    /// Takes the failures that the application has outlived since the last call.
    pub fn take_faults(&mut self) -> impl Iterator<Item = Fault> {
        self.policies.faults.drain(..).chain(self.interceptors.faults.drain(..))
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

    /// The placements that the journal has.
    pub fn placed(&self) -> &[Rc<Placement>] {
        &self.placed
    }

    /// The same, each with its decision, the latest first.
    pub fn last_placements(&self) -> impl Iterator<Item = (&Rc<Placement>, &Decision)> {
        let decisions = self.journal.iter().rev().filter_map(|entry| match entry {
            Entry::Decided(decision)
                if decision.kind == DecisionKind::Placed && !decision.is_shadow() =>
            {
                Some(decision)
            }
            _ => None,
        });
        self.placed.iter().rev().zip(decisions)
    }

    /// Every member of a policy, then every interceptor.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        let members = self.policies.members.iter().map(|(_, member)| &member.policy.instance);
        members.chain(self.interceptors.instances())
    }

    /// Reading them resets nothing.
    pub fn readings(&self) -> Readings {
        let own = [("iteration", &self.iterations), ("node_update", &self.node_updates)];
        let own = own.map(|(name, operation)| (name.to_owned(), operation.read()));
        let Policies { table, members, stats, .. } = &self.policies;
        let selections =
            table.names.iter().zip(stats).zip(&members.0).flat_map(|((name, stats), member)| {
                let decisions = stats.as_ref().map(|stats| ("decision", &stats.decisions));
                let sorts = member.as_ref().and_then(Member::sorts).map(|sorts| ("sort", sorts));
                let operations = decisions.into_iter().chain(sorts);
                operations
                    .map(move |(kind, operation)| (format!("{name}.{kind}"), operation.read()))
            });
        let decisions = table.names.iter().zip(stats);
        let decisions =
            decisions.filter_map(|(name, stats)| Some((name.clone(), stats.as_ref()?.counts)));
        let hooks = self.instances().flat_map(|instance| {
            instance.durations().map(|(hook, read)| (format!("{}.{hook}", instance.name()), read))
        });
        let undeclared = members.iter().filter(|(_, member)| {
            member.policy.instance.library.description.roles().places && !member.is_declared()
        });
        Readings {
            undeclared: undeclared.map(|(id, _)| table.names[id].clone()).collect(),
            decisions: decisions.collect(),
            operations: own.into_iter().chain(selections).chain(hooks).collect(),
            plugin_metrics: self.instances().flat_map(Instance::metrics).collect(),
            faults: self.policies.faults.iter().chain(&self.interceptors.faults).cloned().collect(),
        }
    }
}
