//! Topology spread constraints, both those that must hold and those that are preferred.

use std::rc::Rc;

use super::census::{Kind, Trait, residents};
use super::grades::Grade;
use super::levels::Levels;
use super::topology::Topology;
use super::{Bar, Context};
use crate::cluster::NodeSet;
use crate::cluster::rules::{HOSTNAME, NODE_NAME, Selector, Spread, required};

/// How the pods that one constraint counts lie over its domains.
pub(super) struct Crowding {
    pub topology: Rc<Topology>,
    /// Each node's is the count of its domain.
    pub counts: Levels,
    pub max_skew: u32,
    pub is_by_host: bool,
}

impl<'a> Context<'a> {
    /// The kinds in the request's namespace that match, and that have this owner if one is given.
    pub(super) fn peers(&self, selector: &Selector, owner: Option<&str>) -> Vec<&'a Kind> {
        let namespace = &self.job.tags.namespace;
        let candidates = self
            .census
            .candidates(selector, owner.map_or(Trait::Namespace(namespace), Trait::Owner));
        // kube-scheduler counts no pod for an empty selector.
        let peers = candidates.filter(|kind| {
            let tags = &kind.tags;
            tags.namespace == *namespace
                && owner.map_or(!selector.is_empty(), |owner| *tags.owner == *owner)
                && !tags.rules.as_ref().is_some_and(|rules| rules.is_terminating)
                && selector.matches(|key| tags.labels.get(key))
        });
        peers.collect()
    }

    /// The nodes that have the key of each of these constraints.
    pub(super) fn labelled_for<'s>(
        &mut self,
        constraints: impl Iterator<Item = &'s Spread>,
    ) -> NodeSet {
        let mut nodes = self.cluster.present().clone();
        constraints.for_each(|spread| {
            nodes.keep(&self.topologies.of(self.cluster, &spread.topology_key).labelled)
        });
        nodes
    }

    /// Those of `nodes` whose pods the constraint counts.
    fn eligible(&mut self, spread: &Spread, mut nodes: NodeSet) -> NodeSet {
        let grades = [
            (spread.honours_affinity, Grade::BreaksAffinity),
            (spread.honours_taints, Grade::BreaksTaints),
        ];
        for (_, grade) in grades.into_iter().filter(|(is_honoured, _)| *is_honoured) {
            let levels = self.grades.of(grade, self.cluster, &self.job.shape);
            levels
                .iter()
                .flat_map(|levels| &levels.0)
                .for_each(|(_, breaking)| nodes.remove(breaking));
        }
        nodes
    }

    /// For a constraint that is only preferred, over the pods on `labelled`.
    pub(super) fn crowding(
        &mut self,
        spread: &Spread,
        peers: &[&Kind],
        labelled: &NodeSet,
    ) -> Crowding {
        let is_by_host = [HOSTNAME, NODE_NAME].contains(&&*spread.topology_key);
        let topology = self.topologies.of(self.cluster, &spread.topology_key);
        let eligible = self.eligible(spread, labelled.clone());
        let counted = residents(peers.iter().copied()).filter(|(node, _)| eligible.contains(*node));
        Crowding {
            counts: topology.levels(&topology.sums(counted)),
            topology,
            max_skew: spread.max_skew,
            is_by_host,
        }
    }
}

pub(super) fn add_bars(context: &mut Context, bars: &mut Vec<Bar>) {
    let (cluster, tags, constraints) =
        (context.cluster, &context.job.tags, required(&context.rules.spread));
    for (index, spread) in constraints.clone().enumerate() {
        let labelled = context.labelled_for(constraints.clone());
        let (topology, eligible) = (
            context.topologies.of(cluster, &spread.topology_key),
            context.eligible(spread, labelled),
        );
        let counted = residents(context.peers(&spread.selector, None))
            .filter(|(node, _)| eligible.contains(*node));
        let (counts, domains) = (topology.sums(counted), topology.domains_among(&eligible));
        let has_empty_domain = counts.len() < domains || domains < spread.min_domains as usize;
        let least =
            counts.iter().map(|(_, count)| *count).min().filter(|_| !has_empty_domain).unwrap_or(0);
        let own = i64::from(spread.selector.matches(|key| tags.labels.get(key)));

        let mut unlabelled = cluster.present().clone();
        unlabelled.remove(&topology.labelled);
        let skewed = topology
            .levels(&counts)
            .nodes_where(|count| count + own - least > spread.max_skew.into());
        for (lacks_label, nodes) in [(true, unlabelled), (false, skewed)] {
            let owner = Rc::clone(tags);
            let detail = move || {
                let spread =
                    owner.rules.iter().flat_map(|rules| required(&rules.spread)).nth(index);
                let spread = spread.expect("the bar came from it");
                match lacks_label {
                    true => format!("lacks the label `{}`", spread.topology_key),
                    false => format!(
                        "would skew the spread `{spread}`, whose emptiest domain counts as {least}"
                    ),
                }
            };
            let cause =
                if lacks_label { "no label for its topology spread" } else { "topology spread" };
            bars.push(Bar { cause, detail: Box::new(detail), nodes });
        }
    }
}
