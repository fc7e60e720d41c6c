//! Pod affinity and anti-affinity: the request's own terms, and those of the residents.

use std::rc::Rc;

use indexmap::IndexMap;

use super::census::{Kind, newcomer_selects, residents, selects};
use super::levels::Levels;
use super::{Bar, Context};
use crate::cluster::rules::{PodRules, PodTerm, Preference, required};

pub(super) fn add_bars(context: &mut Context, bars: &mut Vec<Bar>) {
    let Context { cluster, job, rules, census, .. } = *context;
    let (tags, attracting) = (&job.tags, required(&rules.affinity));
    // The detail is made later, from the term that it finds in the owner's rules again.
    let describe = |owner: &Option<Rc<PodRules>>,
                    words: fn(&PodRules, usize) -> String,
                    index: usize|
     -> Box<dyn Fn() -> String> {
        let owner = owner.clone();
        Box::new(move || owner.as_deref().map_or_default(|rules| words(rules, index)))
    };

    if let Some(first) = attracting.clone().next() {
        let meets_all =
            |kind: &&Kind| attracting.clone().all(|term| newcomer_selects(term, tags, &kind.tags));
        let partners: Vec<_> = census.selected_by(first, tags).filter(meets_all).collect();
        let topologies: Vec<_> = attracting
            .clone()
            .map(|term| context.topologies.of(cluster, &term.topology_key))
            .collect();
        let near: Vec<_> =
            topologies.iter().map(|each| each.near(residents(partners.iter().copied()))).collect();
        // The first of a group that attracts itself could otherwise never start.
        let is_first = near.iter().all(|nodes| nodes.is_empty())
            && attracting.clone().all(|term| newcomer_selects(term, tags, tags));
        for (index, (near, topology)) in near.iter().zip(&topologies).enumerate() {
            let mut nodes = cluster.present().clone();
            nodes.remove(if is_first { &topology.labelled } else { near });
            let words =
                |rules: &PodRules, index| format!("is not near `{}`", nth(&rules.affinity, index));
            bars.push(Bar {
                cause: "pod affinity not met",
                detail: describe(&tags.rules, words, index),
                nodes,
            });
        }
    }
    for (index, term) in required(&rules.anti_affinity).enumerate() {
        let nodes = context
            .topologies
            .of(cluster, &term.topology_key)
            .near(residents(census.selected_by(term, tags)));
        let words =
            |rules: &PodRules, index| format!("is near `{}`", nth(&rules.anti_affinity, index));
        bars.push(Bar {
            cause: "pod anti-affinity",
            detail: describe(&tags.rules, words, index),
            nodes,
        });
    }
    for kind in census.may_select(tags) {
        let terms =
            kind.tags.rules.iter().flat_map(|rules| required(&rules.anti_affinity)).enumerate();
        for (index, term) in terms.filter(|(_, term)| selects(term, &kind.tags, tags)) {
            let nodes = context.topologies.of(cluster, &term.topology_key).near(residents([kind]));
            let words = |rules: &PodRules, index| {
                format!("is near work that repels `{}`", nth(&rules.anti_affinity, index))
            };
            bars.push(Bar {
                cause: "another pod's anti-affinity",
                detail: describe(&kind.tags.rules, words, index),
                nodes,
            });
        }
    }
}

fn nth(terms: &[Preference<PodTerm>], index: usize) -> &PodTerm {
    required(terms).nth(index).expect("the bar came from it")
}

/// For each topology key: how much the residents of each domain attract the request. As in
/// kube-scheduler, a resident's required affinity counts 1.
pub(super) fn attraction(context: &mut Context) -> Vec<Levels> {
    let Context { cluster, job, rules, census, .. } = *context;
    let mut by_key: IndexMap<&str, Vec<(&Kind, i64)>> = IndexMap::new();
    for (term, weight) in weighted(rules, None) {
        let kinds = census.selected_by(term, &job.tags).map(|kind| (kind, weight));
        by_key.entry(&term.topology_key).or_default().extend(kinds);
    }
    for kind in census.may_select(&job.tags) {
        let terms = kind.tags.rules.iter().flat_map(|rules| weighted(rules, Some(1)));
        for (term, weight) in terms.filter(|(term, _)| selects(term, &kind.tags, &job.tags)) {
            by_key.entry(&term.topology_key).or_default().push((kind, weight));
        }
    }
    let levels = by_key.into_iter().filter(|(_, kinds)| !kinds.is_empty()).map(|(key, kinds)| {
        let topology = context.topologies.of(cluster, key);
        let amounts = kinds.iter().flat_map(|(kind, weight)| {
            residents([*kind]).map(move |(node, count)| (node, count * weight))
        });
        topology.levels(&topology.sums(amounts))
    });
    levels.collect()
}

/// The terms that count in a score, of which those that repel weigh less than nothing.
fn weighted(
    rules: &PodRules,
    of_required_affinity: Option<i32>,
) -> impl Iterator<Item = (&PodTerm, i64)> {
    let attracting = rules
        .affinity
        .iter()
        .filter_map(move |term| Some((&term.rule, term.weight.or(of_required_affinity)?)));
    let repelling = rules.anti_affinity.iter().filter_map(|term| Some((&term.rule, -term.weight?)));
    attracting.chain(repelling).map(|(term, weight)| (term, weight.into()))
}
