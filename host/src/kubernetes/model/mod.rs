//! Keeps the engine's cluster in step with the real one, and holds the bookings.

mod bookings;
mod nodes;
mod victims;

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::protocol::Booking;
use super::translation::Translator;
use super::translation::facts::{Change, PodFacts, Update};
use crate::cluster::{
    Cluster, GPU, Job, MAX_NAMED_RESOURCES, NodeId, Placement, Request, Revision, Shape, Tags, Time,
};
use crate::config::LiveMode;
use crate::engine::{Candidates, Choice, Decision, Engine, ReleaseReason};
use crate::failure::Result;

/// At least so many deleted pods are remembered, since a filter call can come after the deletion.
const DELETED_MEMORY: usize = 4096;
/// Fewer departed nodes than this are not worth a new worker, which lists the cluster again.
const TOLERATED_DEPARTURES: usize = 1000;

pub struct Model {
    pub translator: Translator,
    /// By UID: the pods that are bound, booked, or were refused a moment ago.
    pods: HashMap<Box<str>, Tracked>,
    /// The UIDs of the unbound ones among them, by when they are forgotten.
    expiries: BTreeMap<(Time, u64), Box<str>>,
    /// The UIDs of pods that were deleted unbound: the latest ones, and those before.
    deleted: [HashSet<Box<str>>; 2],
    /// Whether shadows are asked about the pods that an observed scheduler binds.
    pub asks_shadows: bool,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts {
    pub open_bookings: u64,
    pub bound: u64,
    pub abandoned: u64,
    /// Offers of pods that named a queue or a policy which they cannot have.
    pub ignored_annotations: u64,
}

struct Tracked {
    job: Rc<Job>,
    state: State,
    /// Absent while its node is not known.
    placement: Option<Rc<Placement>>,
}

enum State {
    Bound { node: Box<str> },
    Booked(Box<(Booking, Decision)>),
    Unplaced { until: Time },
}

impl State {
    fn is_bound(&self) -> bool {
        matches!(self, Self::Bound { .. })
    }

    /// Whether a list that started at this time must have the pod, unless it is gone.
    fn predates(&self, listed_at: Time) -> bool {
        match self {
            Self::Bound { .. } => true,
            Self::Booked(booked) => booked.0.since < listed_at,
            Self::Unplaced { .. } => false,
        }
    }

    fn until(&self) -> Option<Time> {
        match self {
            Self::Bound { .. } => None,
            Self::Booked(booked) => Some(booked.0.until),
            Self::Unplaced { until } => Some(*until),
        }
    }
}

impl Model {
    pub fn new(translator: Translator) -> Self {
        Self {
            translator,
            pods: HashMap::default(),
            expiries: BTreeMap::new(),
            deleted: Default::default(),
            asks_shadows: true,
            counts: Counts::default(),
        }
    }

    /// Builds the cluster that policies are first shown, before the application starts.
    pub fn build_cluster(&mut self, engine: &mut Engine, now: Time, lists: &[Update]) -> Result {
        engine.prepare_cluster(now, |engine| {
            lists.iter().try_for_each(|update| self.apply(engine, update))
        })
    }

    /// Whether nodes that are gone hold much memory, or ids of resources that others need. No id is
    /// reused within an application, so only a new one frees them.
    pub fn needs_renewal(&self, cluster: &Cluster) -> bool {
        let present = cluster.present().len();
        let departed = cluster.len() - present;
        let named = &cluster.largest()[GPU + 1..];
        departed > TOLERATED_DEPARTURES.max(present)
            || (departed > 0 && named.len() >= MAX_NAMED_RESOURCES && named.contains(&0))
    }

    pub fn apply(&mut self, engine: &mut Engine, update: &Update) -> Result {
        match update {
            Update::References(kind, change) => {
                let nodes = self.translator.take_in(kind, change);
                self.set_nodes(engine, &nodes)
            }
            Update::Unread(_) => Ok(()),
            Update::Nodes(Change::Listed(_, nodes)) => {
                let listed: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
                let gone: Vec<_> = engine
                    .cluster()
                    .ids()
                    .iter()
                    .copied()
                    .filter(|node| !listed.contains(engine.cluster().name(*node)))
                    .collect();
                gone.into_iter().try_for_each(|node| self.remove_node(engine, node))?;
                self.set_nodes(engine, nodes)
            }
            Update::Nodes(Change::Applied(node)) => {
                self.set_nodes(engine, std::slice::from_ref(node))
            }
            Update::Nodes(Change::Deleted(node)) => engine
                .cluster()
                .find(&node.name)
                .map_or(Ok(()), |node| self.remove_node(engine, node)),
            Update::Pods(Change::Listed(listed_at, pods)) => {
                let listed: HashSet<&str> = pods.iter().map(|pod| &*pod.uid).collect();
                let gone =
                    self.uids(|uid, pod| pod.state.predates(*listed_at) && !listed.contains(uid));
                gone.iter().try_for_each(|uid| self.forget(engine, uid))?;
                pods.iter().try_for_each(|pod| self.set_pod(engine, pod))
            }
            Update::Pods(Change::Applied(pod)) => self.set_pod(engine, pod),
            Update::Pods(Change::Deleted(pod)) => {
                if pod.node.is_none() {
                    self.remember_deletion(&pod.uid);
                }
                self.forget(engine, &pod.uid)
            }
        }
    }

    /// In the order of arrival, so that plugins hear the same events whatever the hashes are.
    fn uids(&self, is_wanted: impl Fn(&str, &Tracked) -> bool) -> Vec<Box<str>> {
        let mut found: Vec<_> = self.pods.iter().filter(|(uid, pod)| is_wanted(uid, pod)).collect();
        found.sort_unstable_by_key(|(_, pod)| pod.job.id);
        found.into_iter().map(|(uid, _)| uid.clone()).collect()
    }

    pub fn set_pod(&mut self, engine: &mut Engine, facts: &PodFacts) -> Result {
        if facts.has_ended {
            return self.forget(engine, &facts.uid);
        }
        let Some(node) = &facts.node else { return self.set_pending_pod(engine, facts) };
        let is_new_binding = self.is_new_binding(facts);
        let (mut job, earlier) = self.take(engine, facts);
        let mut placement = None;
        if let Some(earlier) = earlier {
            let is_here = earlier
                .placement
                .as_ref()
                .is_some_and(|placement| engine.cluster().name(placement.node) == node);
            self.settle(engine, &earlier.state, is_here);
            match earlier.placement {
                Some(kept) if is_here && Rc::ptr_eq(&job, &earlier.job) => placement = Some(kept),
                // It has begun to terminate, say. To interceptors that is no new placement.
                Some(kept) if is_here && differ_only_in_rules(&job, &earlier.job) => {
                    let revision = Revision {
                        after: 0,
                        shape: Rc::clone(&job.shape),
                        tags: Rc::clone(&job.tags),
                    };
                    job = Rc::clone(&placement.insert(engine.revise(&kept, &revision)?).job);
                }
                Some(stale) => engine.release(&stale, ReleaseReason::Withdrawn)?,
                None => {}
            }
        } else if self.translator.config.kubernetes.mode == LiveMode::Observe
            && self.asks_shadows
            && engine.has_shadows()
            && is_new_binding
            && let Some(node) = present(engine, node)
        {
            ask_shadows_about(engine, &job, node)?;
        }
        self.pods.insert(
            facts.uid.as_str().into(),
            Tracked { job, state: State::Bound { node: node.as_str().into() }, placement },
        );
        self.place_bound_pod(engine, &facts.uid)
    }

    /// Whether this is the first sight of a pod on a node that a policy could have chosen.
    pub fn is_new_binding(&self, pod: &PodFacts) -> bool {
        pod.node.is_some() && !pod.has_ended && !pod.is_daemon() && self.job_of(&pod.uid).is_none()
    }

    /// kube-scheduler gives a pod's room up when its binding fails, and writes that in its status.
    fn set_pending_pod(&mut self, engine: &mut Engine, facts: &PodFacts) -> Result {
        let has_failed_since = |offered: &PodFacts| {
            self.translator.config.kubernetes.mode != LiveMode::Scheduler
                && facts.version > offered.version
                && facts.failed_attempt().is_some()
                && facts.failed_attempt() != offered.failed_attempt()
        };
        match self.pods.get(&*facts.uid).map(|pod| &pod.state) {
            Some(State::Booked(booked)) if has_failed_since(&booked.0.pod) => {
                self.forget(engine, &facts.uid)
            }
            _ => Ok(()),
        }
    }

    fn remember_deletion(&mut self, uid: &str) {
        if self.deleted[0].len() == DELETED_MEMORY {
            self.deleted.swap(0, 1);
            self.deleted[0].clear();
        }
        self.deleted[0].insert(uid.into());
    }

    /// Puts a bound pod on its node, if that is known and it is not there yet.
    fn place_bound_pod(&mut self, engine: &mut Engine, uid: &str) -> Result {
        if let Some(Tracked { job, state: State::Bound { node }, placement: placement @ None }) =
            self.pods.get_mut(uid)
            && let Some(node) = present(engine, node)
        {
            *placement = Some(engine.pin(Rc::clone(job), node)?);
        }
        Ok(())
    }

    /// Takes a pod out of the table. Its job is the same one as long as the pod has not changed.
    fn take(&mut self, engine: &mut Engine, facts: &PodFacts) -> (Rc<Job>, Option<Tracked>) {
        let (request, earlier) = (
            self.translator.request(&engine.cluster().catalog, facts, engine.now()).request,
            self.remove(&facts.uid),
        );
        let job = match earlier.as_ref().map(|earlier| &earlier.job) {
            Some(job) if job.shape == request.shape && job.tags == request.tags => Rc::clone(job),
            Some(job) => Job::new(Request {
                id: job.id,
                arrival: job.arrival,
                gang: job.gang.clone(),
                ..request
            }),
            None => engine.arrive(request),
        };
        (job, earlier)
    }

    fn remove(&mut self, uid: &str) -> Option<Tracked> {
        let pod = self.pods.remove(uid)?;
        pod.state.until().and_then(|until| self.expiries.remove(&(until, pod.job.id)));
        Some(pod)
    }

    /// Ends a booking, if that is what the state is.
    fn settle(&mut self, engine: &mut Engine, state: &State, is_bound: bool) {
        if let State::Booked(booked) = state {
            self.counts.open_bookings -= 1;
            *if is_bound { &mut self.counts.bound } else { &mut self.counts.abandoned } += 1;
            engine.confirm(&booked.1, is_bound);
        }
    }

    fn forget(&mut self, engine: &mut Engine, uid: &str) -> Result {
        self.remove(uid).map_or(Ok(()), |pod| self.let_go(engine, pod))
    }

    fn let_go(&mut self, engine: &mut Engine, pod: Tracked) -> Result {
        let reason =
            if pod.state.is_bound() { ReleaseReason::Finished } else { ReleaseReason::Withdrawn };
        self.release(engine, pod, reason)
    }

    fn release(&mut self, engine: &mut Engine, pod: Tracked, reason: ReleaseReason) -> Result {
        self.settle(engine, &pod.state, false);
        let placement = pod.placement.filter(|placement| placement.is_resident());
        Ok(placement.map_or(Ok(()), |placement| engine.release(&placement, reason))?)
    }
}

fn differ_only_in_rules(a: &Job, b: &Job) -> bool {
    let without_rules = |job: &Job| {
        (
            Shape { rules: None, ..Shape::clone(&job.shape) },
            Tags { rules: None, ..Tags::clone(&job.tags) },
        )
    };
    without_rules(a) == without_rules(b)
}

/// The node of this name, unless it is unknown or deleted.
pub fn present(engine: &Engine, name: &str) -> Option<NodeId> {
    engine.cluster().find(name).filter(|node| engine.cluster().state(*node).is_present())
}

/// Asks where the shadows would have put a pod that another scheduler has bound to `bound_to`.
fn ask_shadows_about(engine: &mut Engine, job: &Rc<Job>, bound_to: NodeId) -> Result {
    engine.prepare_offers()?;
    let mut nodes = engine.feasible_nodes(job);
    nodes.extend((!nodes.contains(&bound_to)).then_some(bound_to));
    Ok(engine.ask_shadows(job, Candidates::Given(&nodes), Choice::Node(bound_to))?)
}
