//! What became of each node and pod, pieced together from what any worker saw.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use crate::cluster::Time;
use crate::config::{KubernetesConfig, LiveMode, Routing};
use crate::kubernetes::facts::{Change, LabelMap, NodeFacts, PodFacts, Update};

/// Above the length of a row without its names, labels and amounts.
const ROW_OVERHEAD: usize = 140;

pub struct Timeline {
    pub settings: KubernetesConfig,
    pub routing: Routing,
    /// By name, which is the node order.
    pub nodes: BTreeMap<String, NodeRecord>,
    /// Time, node and event.
    pub events: Vec<(Time, String, &'static str)>,
    /// By UID.
    pub pods: IndexMap<String, PodRecord>,
    /// When the first lists of nodes and of pods were seen.
    started: [Option<Time>; 2],
    /// An upper bound on the size of the tables.
    bytes: u64,
    is_full: bool,
}

pub struct NodeRecord {
    /// The latest.
    pub facts: NodeFacts,
    is_present: bool,
    seen_at: Time,
}

pub struct PodRecord {
    /// As first seen, with the queue and policy that it was granted, and its node once it is bound.
    pub facts: PodFacts,
    seen_at: Time,
    had_to_wait: bool,
    /// No policy placed it, or would.
    pub is_pinned: bool,
    /// When it got its room: by a booking, or else by its binding.
    pub started: Option<Time>,
    pub ended: Option<Time>,
}

impl PodRecord {
    /// A scheduler takes pods in its own order, so only the time of its decision replays the same.
    /// But for a pod that found no room at first, the wait is what the recording is for.
    pub fn arrival(&self) -> Time {
        self.started.filter(|_| self.is_pinned || !self.had_to_wait).unwrap_or(self.seen_at)
    }
}

fn text_size(labels: &LabelMap) -> usize {
    labels.iter().map(|(key, value)| key.len() + value.len() + 2).sum()
}

impl Timeline {
    pub fn new(settings: KubernetesConfig) -> Self {
        Self {
            settings,
            routing: Routing::default(),
            nodes: BTreeMap::new(),
            events: Vec::new(),
            pods: IndexMap::new(),
            started: [None; 2],
            bytes: 0,
            is_full: false,
        }
    }

    /// Whether there is room for another row. Once there is not, the timeline ends where it is.
    fn admits(&mut self, row_bytes: usize) -> bool {
        self.bytes += (row_bytes + ROW_OVERHEAD) as u64;
        if self.bytes > self.settings.record_limit && !std::mem::replace(&mut self.is_full, true) {
            tracing::warn!("the recording has reached its `record_limit`, and ends here");
        }
        !self.is_full
    }

    /// Returns whether the timeline may have changed.
    pub fn see(&mut self, time: Time, update: &Update) -> bool {
        if self.is_full {
            return false;
        }
        match update {
            Update::Nodes(Change::Listed(listed_at, nodes)) => {
                // A new worker's list can be older than what the last one told us.
                let is_news = |timeline: &Self, name: &str| {
                    timeline.nodes.get(name).is_none_or(|node| node.seen_at < *listed_at)
                };
                let listed: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
                let gone: Vec<_> = self
                    .nodes
                    .keys()
                    .filter(|name| !listed.contains(name.as_str()) && is_news(self, name))
                    .cloned()
                    .collect();
                gone.iter().for_each(|name| self.node_gone(time, name));
                for node in nodes {
                    if is_news(self, &node.name) {
                        self.node(time, node);
                    }
                }
                self.started[0].get_or_insert(time);
            }
            Update::Nodes(Change::Applied(node)) => self.node(time, node),
            Update::Nodes(Change::Deleted(node)) => self.node_gone(time, &node.name),
            Update::Pods(Change::Listed(listed_at, pods)) => {
                let listed: HashSet<&str> = pods.iter().map(|pod| &*pod.uid).collect();
                let gone = self.pods.iter_mut().filter(|(uid, pod)| {
                    !listed.contains(uid.as_str()) && pod.seen_at < *listed_at
                });
                gone.for_each(|(_, pod)| _ = pod.ended.get_or_insert(time));
                // After a gap in the watch, a bound pod is most likely one that was scheduled meanwhile.
                pods.iter().for_each(|pod| self.pod(time, pod, self.started[1].is_none()));
                self.started[1].get_or_insert(time);
            }
            Update::Pods(Change::Applied(pod)) => self.pod(time, pod, true),
            Update::Pods(Change::Deleted(pod)) => self
                .pods
                .get_mut(&pod.uid)
                .into_iter()
                .for_each(|pod| _ = pod.ended.get_or_insert(time)),
        }
        true
    }

    fn event(&mut self, time: Time, node: &str, event: &'static str) {
        // Past the limit too, since a node that is in the table needs its `join`.
        self.admits(node.len());
        self.events.push((time, node.to_owned(), event));
    }

    fn node(&mut self, time: Time, facts: &NodeFacts) {
        let earlier =
            self.nodes.get(&facts.name).map(|node| (node.is_present, node.facts.is_closed));
        if earlier.is_none()
            && !self
                .admits(facts.name.len() + text_size(&facts.labels) + 24 * facts.allocatable.len())
        {
            return;
        }
        let was_closed = earlier == Some((true, true));
        if earlier.map_or(self.started[0].is_some(), |(was_present, _)| !was_present) {
            self.event(time, &facts.name, "join");
        }
        if facts.is_closed != was_closed {
            self.event(time, &facts.name, if facts.is_closed { "drain" } else { "recommission" });
        }
        self.nodes.insert(
            facts.name.clone(),
            NodeRecord { facts: facts.clone(), is_present: true, seen_at: time },
        );
    }

    fn node_gone(&mut self, time: Time, name: &str) {
        let Some(node) = self.nodes.get_mut(name).filter(|node| node.is_present) else { return };
        (node.is_present, node.seen_at) = (false, time);
        // Their replacements come as new pods, so a replay must not run these again.
        let residents =
            self.pods.values_mut().filter(|pod| pod.facts.node.as_deref() == Some(name));
        residents.for_each(|pod| _ = pod.ended.get_or_insert(time));
        self.event(time, name, "lost");
    }

    /// `is_pinned_if_bound` says what it means when a pod is bound at first sight.
    fn pod(&mut self, time: Time, facts: &PodFacts, is_pinned_if_bound: bool) {
        if !self.pods.contains_key(&facts.uid) {
            let texts = [&facts.owner, &facts.name].map(String::len).iter().sum::<usize>()
                + 2 * facts.namespace.len()
                + 253;
            if facts.has_ended
                || !self.admits(
                    texts
                        + text_size(&facts.labels)
                        + 2 * text_size(&facts.selector)
                        + 24 * facts.requests.len(),
                )
            {
                return;
            }
            let is_anothers = self.settings.mode == LiveMode::Extender
                && facts.scheduler != self.settings.scheduler_name;
            let is_pinned =
                facts.is_daemon() || is_anothers || (is_pinned_if_bound && facts.node.is_some());
            let route = self.routing.for_pod(
                &facts.namespace,
                facts.queue.as_deref(),
                facts.policy.as_deref(),
            );
            let (queue, policy) =
                (route.queue.map(str::to_owned), route.own_policy.and(facts.policy.clone()));
            let record = PodRecord {
                facts: PodFacts { node: None, queue, policy, ..facts.clone() },
                seen_at: time,
                had_to_wait: false,
                is_pinned,
                started: None,
                ended: None,
            };
            self.pods.insert(facts.uid.clone(), record);
        }
        let pod = &mut self.pods[&facts.uid];
        pod.had_to_wait |= facts.failed_attempt.is_some();
        if pod.facts.node.is_none() && facts.node.is_some() {
            pod.facts.node.clone_from(&facts.node);
            pod.started.get_or_insert(time);
        }
        if facts.has_ended {
            pod.ended.get_or_insert(time);
        }
    }

    pub fn booked(&mut self, time: Time, facts: &PodFacts) {
        if !self.is_full {
            // The filter call can be ahead of the watch.
            self.pod(time, facts, false);
            self.pods.get_mut(&facts.uid).into_iter().for_each(|pod| pod.started = Some(time));
        }
    }
}
