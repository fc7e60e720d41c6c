//! Points out requests that no node can ever take, which is more often a typo than meant.

use std::cell::OnceCell;

use foldhash::HashSet;
use indexmap::IndexMap;

use crate::cluster::rules::{NODE_NAME, PodRules};
use crate::cluster::{Catalog, NodeSpec, Request};

const MAX_NOTES: usize = 5;

/// What the nodes have between them. A rule checks a request against this, with no scan of nodes.
pub(super) struct Supply<'a> {
    /// By resource.
    pub largest: Vec<i64>,
    pub models: HashSet<u32>,
    pub partitions: HashSet<u32>,
    nodes: &'a [NodeSpec],
    labels: OnceCell<HashSet<(&'a str, &'a str)>>,
    keys: OnceCell<HashSet<&'a str>>,
}

impl<'a> Supply<'a> {
    fn of(catalog: &Catalog, nodes: &'a [NodeSpec]) -> Self {
        let largest =
            |resource| nodes.iter().map(|node| node.capacity.of(resource)).fold(0, i64::max);
        Self {
            largest: (0..catalog.resources.len()).map(largest).collect(),
            models: nodes.iter().map(|node| node.model).collect(),
            partitions: nodes.iter().map(|node| node.partition).collect(),
            nodes,
            labels: OnceCell::new(),
            keys: OnceCell::new(),
        }
    }

    /// A topology key that no node has, with which a rule would mean nothing.
    fn lacking_key(&self, rules: &PodRules) -> Option<String> {
        let terms =
            rules.affinity.iter().chain(&rules.anti_affinity).map(|term| &term.rule.topology_key);
        let keys = terms.chain(rules.spread.iter().map(|spread| &spread.rule.topology_key));
        self.lacking_among(keys)
    }

    fn lacking_among<'k>(&self, mut keys: impl Iterator<Item = &'k String>) -> Option<String> {
        let all = || {
            self.nodes
                .iter()
                .flat_map(|node| node.labels.iter())
                .map(|(key, _)| key)
                .chain([NODE_NAME])
                .collect()
        };
        keys.find(|key| !self.keys.get_or_init(all).contains(key.as_str()))
            .map(|key| format!("the label `{key}`"))
    }

    pub fn has_label(&self, label: (&str, &str)) -> bool {
        let all = || self.nodes.iter().flat_map(|node| node.labels.iter()).collect();
        self.labels.get_or_init(all).contains(&label)
    }
}

/// A note on each of the first few things that requests need and no node has.
pub fn unsatisfiable(catalog: &Catalog, nodes: &[NodeSpec], requests: &[Request]) -> Vec<String> {
    let supply = Supply::of(catalog, nodes);
    let mut lacks: IndexMap<String, (&str, usize)> = IndexMap::new();
    for request in requests.iter().filter(|request| request.pinned_to.is_none()) {
        if let Some(lack) = super::rules()
            .find_map(|rule| rule.lack(&supply, catalog, &request.shape))
            .or_else(|| supply.lacking_key(request.tags.rules.as_ref()?))
            .or_else(|| {
                supply.lacking_among(
                    request
                        .gang
                        .iter()
                        .map(|gang| &gang.layout.within)
                        .filter(|key| !key.is_empty()),
                )
            })
        {
            lacks.entry(lack).or_insert((&request.name, 0)).1 += 1;
        }
    }
    let notes = lacks.into_iter().take(MAX_NOTES).map(|(lack, (first, count))| match count {
        1 => format!("no node has {lack} for `{first}`"),
        _ => format!("no node has {lack} for `{first}` and {} more", count - 1),
    });
    notes.collect()
}
