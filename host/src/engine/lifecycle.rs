//! Nodes join, change, drain, are lost, and return.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::policy::Result;
use super::{Engine, Entry, NodeChange, ReleaseReason};
use crate::cluster::NodeState::{self, Absent, Decommissioned, Decommissioning, Lost, Running};
use crate::cluster::rules::Taint;
use crate::cluster::{Catalog, Job, Mobility, NodeAction, NodeId, NodeSpec, SECOND, Time, Timeout};

const DEFAULT_TIMEOUT: Timeout = Timeout::After(3600 * SECOND);

#[derive(Default)]
pub struct Lifecycle {
    drains: HashMap<NodeId, Drain>,
    deadlines: BTreeSet<(Time, NodeId)>,
    /// Pinned work that waits for its node to come into service.
    held: HashMap<NodeId, Vec<Rc<Job>>>,
}

#[derive(Clone, Copy)]
struct Drain {
    since: Time,
    timeout: Timeout,
}

impl Drain {
    fn deadline(self) -> Option<Time> {
        match self.timeout {
            Timeout::After(timeout) => Some(self.since.saturating_add(timeout)),
            Timeout::Never => None,
        }
    }
}

impl Lifecycle {
    fn end_drain(&mut self, node: NodeId) -> Option<Drain> {
        let drain = self.drains.remove(&node)?;
        self.deadlines.remove(&(drain.deadline().unwrap_or(Time::MIN), node));
        Some(drain)
    }

    pub fn hold_for(&mut self, node: NodeId, job: Rc<Job>) {
        self.held.entry(node).or_default().push(job);
    }

    /// Ends the hold on a job that is pinned to no node.
    pub fn take_back(&mut self, job: &Job) -> Option<Rc<Job>> {
        let held = self.held.get_mut(&NodeId::MAX)?;
        Some(held.swap_remove(held.iter().position(|other| other.id == job.id)?))
    }

    pub fn take_held(&mut self) -> impl Iterator<Item = Rc<Job>> {
        self.held.drain().flat_map(|(_, jobs)| jobs)
    }
}

impl Engine {
    /// An action that makes no sense in the node's state changes nothing, and no plugin is told of it.
    pub fn apply(&mut self, node: NodeId, action: NodeAction) -> Result {
        self.timed_node_update(|engine| match (action, engine.cluster.state(node)) {
            (NodeAction::Drain(timeout), Running | Decommissioning) => engine.drain(node, timeout),
            (NodeAction::Recommission, Decommissioning | Decommissioned | Lost)
            | (NodeAction::Join, Absent | Decommissioned | Lost) => engine.bring_into_service(node),
            (NodeAction::Lose, Running | Decommissioning | Decommissioned) => {
                engine.empty(node, Lost)
            }
            _ => Ok(()),
        })
    }

    /// Gives nodes their ids. They are absent until they join.
    pub fn add_nodes(&mut self, nodes: Vec<NodeSpec>) {
        self.cluster.add_nodes(nodes.into_iter().map(|spec| (spec, Absent)));
    }

    /// Lets the caller name new resources, GPU models and partitions.
    pub fn extend_catalog<T>(&mut self, extend: impl FnOnce(&mut Catalog) -> T) -> T {
        let result = extend(&mut self.cluster.catalog);
        self.cluster.cover_resources();
        result
    }

    /// Changes a node's capacity, model, partition, labels, taints or annotations.
    pub fn update_node(&mut self, node: NodeId, spec: NodeSpec) -> Result {
        self.timed_node_update(|engine| {
            let (cluster, state) = (&engine.cluster, engine.cluster.state(node));
            let is_news_to_all = !cluster.matches_in_abi_1_0(node, &spec);
            // Plugins hear of a cordon once, as a change of state.
            let others = |taints: &[Taint]| {
                Vec::from_iter(taints.iter().filter(|taint| !taint.closes_its_node()).cloned())
            };
            let is_news = others(cluster.taints(node)) != others(&spec.taints)
                || *cluster.annotations(node) != spec.annotations;
            engine.cluster.update_node(node, spec);
            engine.queue.node_gained_room(node);
            let change = NodeChange { node, from: state, to: state };
            if is_news_to_all {
                return engine.announce(change);
            }
            engine.queue.wake_all_barred();
            engine.jobs.node_changed(node);
            let view = change.view(engine.now);
            engine.policies.tell_all(&mut engine.cluster, engine.now, |policy, cluster| {
                match is_news && policy.instance.library.knows_minor(1) {
                    true => policy.node_changed(cluster, &view),
                    false => Ok(()),
                }
            })
        })
    }

    /// When the next drain times out.
    pub fn next_deadline(&self) -> Option<Time> {
        self.lifecycle.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Evicts what is left on each node whose drain has timed out.
    pub fn expire_drains(&mut self) -> Result {
        while let Some(&(_, node)) =
            self.lifecycle.deadlines.first().filter(|(deadline, _)| *deadline <= self.now)
        {
            self.timed_node_update(|engine| engine.empty(node, Decommissioned))?;
        }
        Ok(())
    }

    fn timed_node_update(&mut self, update: impl FnOnce(&mut Self) -> Result) -> Result {
        let started = self.node_updates.start();
        let result = update(self);
        self.node_updates.stop(started);
        result
    }

    fn drain(&mut self, node: NodeId, timeout: Option<Timeout>) -> Result {
        // A repeated drain keeps the clock of the first.
        let first = self
            .lifecycle
            .end_drain(node)
            .unwrap_or(Drain { since: self.now, timeout: DEFAULT_TIMEOUT });
        let drain = Drain { timeout: timeout.unwrap_or(first.timeout), ..first };
        self.change_state(node, Decommissioning)?;
        self.lifecycle.drains.insert(node, drain);
        match drain.deadline() {
            Some(deadline) if deadline <= self.now => return self.empty(node, Decommissioned),
            deadline => self.lifecycle.deadlines.extend(deadline.map(|deadline| (deadline, node))),
        }
        self.decommission_if_empty(node)
    }

    pub(super) fn decommission_if_empty(&mut self, node: NodeId) -> Result {
        match self.cluster.state(node) == Decommissioning && self.cluster.residents(node).is_empty()
        {
            true => self.empty(node, Decommissioned),
            false => Ok(()),
        }
    }

    /// Evicts all that is on a node with the rest of its gangs, and leaves it in `state`.
    fn empty(&mut self, node: NodeId, state: NodeState) -> Result {
        self.lifecycle.end_drain(node);
        let mut residents = self.cluster.residents(node).to_vec();
        residents.sort_unstable_by_key(|placement| (placement.since(), placement.job.id));
        let mut gangs = HashSet::default();
        let peers = residents.iter().filter(|resident| gangs.insert(resident.job.job_id()));
        let peers: Vec<_> = peers
            .flat_map(|resident| self.jobs.peers_of(&resident.job))
            .filter(|peer| peer.node != node)
            .collect();
        self.plan(|engine, plan| {
            for placement in residents.iter().chain(&peers) {
                let is_daemon = placement.job.mobility == Mobility::Daemon;
                if is_daemon {
                    engine.lifecycle.hold_for(node, Rc::clone(&placement.job));
                }
                let reason =
                    if is_daemon { ReleaseReason::Withdrawn } else { ReleaseReason::Evicted };
                engine.plan_release(plan, placement, reason)?;
            }
            Ok(Some(()))
        })?;
        self.change_state(node, state)?;
        peers.iter().try_for_each(|peer| self.decommission_if_empty(peer.node))
    }

    fn bring_into_service(&mut self, node: NodeId) -> Result {
        self.lifecycle.end_drain(node);
        self.change_state(node, Running)?;
        self.queue.node_gained_room(node);
        let held = self.lifecycle.held.remove(&node).unwrap_or_default();
        held.into_iter().try_for_each(|job| self.pin(job, node).map(drop))
    }

    fn change_state(&mut self, node: NodeId, to: NodeState) -> Result {
        let from = self.cluster.state(node);
        if from == to {
            return Ok(());
        }
        self.cluster.set_state(node, to);
        self.announce(NodeChange { node, from, to })
    }

    fn announce(&mut self, change: NodeChange) -> Result {
        self.status_page.set_request("");
        tracing::debug!(
            "at {} s, node `{}` is {:?}",
            self.now / SECOND,
            self.cluster.name(change.node),
            change.to
        );
        self.queue.wake_all_barred();
        self.jobs.node_changed(change.node);
        self.journal.push(Entry::NodeChanged(change));
        let view = change.view(self.now);
        self.policies.tell_all(&mut self.cluster, self.now, |policy, cluster| {
            policy.node_changed(cluster, &view)
        })
    }
}
