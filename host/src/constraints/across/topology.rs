//! The domains of each topology key: the groups of nodes that share a value of that label.

use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::levels::Levels;
use crate::cluster::{Cluster, Cursor, NodeId, NodeSet};

/// Past this all are forgotten, and those that are still in use come back.
const MAX_KEYS: usize = 64;
/// A domain with more nodes has a set beside its list.
const FEW_NODES: usize = 32;

#[derive(Default)]
pub struct Topologies {
    by_key: HashMap<String, (Rc<Topology>, Cursor)>,
    changed: Vec<NodeId>,
}

#[derive(Default)]
pub struct Topology {
    /// The nodes that have the label.
    pub labelled: NodeSet,
    /// By node: the position of its domain.
    domain_of: Vec<Option<u32>>,
    /// By the label's value.
    domains: IndexMap<Box<str>, (Vec<NodeId>, Option<NodeSet>), RandomState>,
    /// By domain: its node, if no domain has more than one.
    lone_nodes: Option<Vec<NodeId>>,
}

impl Topologies {
    pub fn of(&mut self, cluster: &Cluster, key: &str) -> Rc<Topology> {
        if let Some((topology, cursor)) = self.by_key.get_mut(key)
            && topology.domain_of.len() == cluster.len()
            && cluster.spec_changes.read(cursor, &mut self.changed)
            && self.changed.iter().all(|node| topology.value_of(*node) == cluster.label(*node, key))
        {
            return Rc::clone(topology);
        }
        if self.by_key.len() >= MAX_KEYS {
            self.by_key.clear();
        }
        let topology = Rc::new(Topology::of(cluster, key));
        self.by_key.insert(key.to_owned(), (Rc::clone(&topology), cluster.spec_changes.cursor()));
        topology
    }
}

impl Topology {
    fn of(cluster: &Cluster, key: &str) -> Self {
        let mut topology = Self::default();
        for &node in cluster.ids() {
            let domain = cluster.label(node, key).map(|value| topology.domains.entry(value.into()));
            topology.labelled.set(node, domain.is_some());
            topology.domain_of.push(domain.as_ref().map(|entry| entry.index() as u32));
            domain.into_iter().for_each(|entry| entry.or_default().0.push(node));
        }
        for (nodes, set) in topology.domains.values_mut() {
            *set = (nodes.len() > FEW_NODES).then(|| nodes.iter().copied().collect());
        }
        topology.lone_nodes = topology
            .domains
            .values()
            .map(|(nodes, _)| (nodes.len() == 1).then(|| nodes[0]))
            .collect();
        topology
    }

    /// Domains are numbered from 0.
    pub fn domain_of(&self, node: NodeId) -> Option<usize> {
        self.domain_of[node as usize].map(|domain| domain as usize)
    }

    pub fn domain_count(&self) -> usize {
        self.domains.len()
    }

    pub fn nodes_of(&self, domain: usize) -> &[NodeId] {
        &self.domains[domain].0
    }

    fn value_of(&self, node: NodeId) -> Option<&str> {
        Some(self.domains.get_index(self.domain_of[node as usize]? as usize)?.0)
    }

    /// How many domains have a node of these.
    pub fn domains_among(&self, nodes: &NodeSet) -> usize {
        if self.lone_nodes.is_some() {
            let mut labelled = nodes.clone();
            labelled.keep(&self.labelled);
            return labelled.len();
        }
        let has_one = |(members, set): &&(Vec<NodeId>, Option<NodeSet>)| match set {
            Some(set) => set.meets(nodes),
            None => members.iter().any(|node| nodes.contains(*node)),
        };
        self.domains.values().filter(has_one).count()
    }

    /// Sums amounts by the domains of their nodes. Returns each domain that has any, with its sum.
    pub fn sums(&self, amounts: impl Iterator<Item = (NodeId, i64)>) -> Vec<(u32, i64)> {
        let amounts =
            amounts.filter_map(|(node, amount)| Some((self.domain_of[node as usize]?, amount)));
        let mut sums: Vec<(u32, i64)> = Vec::new();
        // A table with a place for each domain is the fastest, unless most places would stay empty.
        let mut amounts = amounts.collect::<Vec<_>>();
        if self.domains.len() <= 16 * amounts.len() {
            let mut table = vec![0; self.domains.len()];
            amounts.iter().for_each(|(domain, amount)| table[*domain as usize] += amount);
            sums.extend((0..).zip(table).filter(|(_, sum)| *sum != 0));
        } else {
            amounts.sort_unstable_by_key(|(domain, _)| *domain);
            let runs = amounts.chunk_by(|a, b| a.0 == b.0);
            sums.extend(runs.map(|run| (run[0].0, run.iter().map(|(_, amount)| amount).sum())));
        }
        sums
    }

    /// Gives each node the sum of its domain.
    pub fn levels(&self, sums: &[(u32, i64)]) -> Levels {
        let mut levels = Levels::default();
        if let Some(nodes) = &self.lone_nodes {
            for run in sums.chunk_by(|a, b| a.1 == b.1) {
                // From the last node, so that the set grows once.
                let level = levels.at(run[0].1);
                run.iter().rev().for_each(|(domain, _)| level.set(nodes[*domain as usize], true));
            }
            return levels;
        }
        for &(domain, sum) in sums {
            match (&self.domains[domain as usize], levels.at(sum)) {
                ((_, Some(set)), level) => level.add(set),
                ((members, None), level) => members.iter().for_each(|node| level.set(*node, true)),
            }
        }
        levels
    }

    /// The nodes that share a domain with one of these residents.
    pub fn near(&self, residents: impl Iterator<Item = (NodeId, i64)>) -> NodeSet {
        let mut sums = self.sums(residents);
        sums.iter_mut().for_each(|(_, sum)| *sum = 1);
        std::mem::take(self.levels(&sums).at(1))
    }
}
