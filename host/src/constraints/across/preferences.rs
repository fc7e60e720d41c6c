//! Finds the nodes that suit a request's preferences best, by kube-scheduler's own arithmetic. It
//! scales each kind of preference to 0..100 over the nodes that are left, and weighs them.

use std::rc::Rc;

use super::grades::Grade;
use super::levels::Levels;
use super::spread::Crowding;
use super::{Context, SoftPreferences, affinity, replicas};
use crate::cluster::NodeSet;

#[derive(Default)]
pub struct Preferences {
    soft_taints: Option<Rc<Levels>>,
    node_affinity: Option<Rc<Levels>>,
    attraction: Vec<Levels>,
    crowding: Vec<Crowding>,
    /// The nodes that have every key of the stated spread. Any other scores 0 for it.
    spread_over: Option<NodeSet>,
    /// For a pod that requests nothing: how many such each node has.
    requestless: Option<Vec<u32>>,
}

/// Nodes that no preference tells apart, with their raw scores.
#[derive(Clone, Default)]
struct Cell {
    nodes: NodeSet,
    soft_taints: i64,
    node_affinity: i64,
    attraction: i64,
    /// Absent for nodes that lack a key of the stated spread.
    crowding: Option<f64>,
}

impl Preferences {
    pub(super) fn of(context: &mut Context, setting: SoftPreferences) -> Self {
        let Context { cluster, job, rules, census, .. } = *context;
        if setting == SoftPreferences::Ignore {
            return Self::default();
        }
        let stated =
            rules.spread.iter().filter(|spread| spread.weight.is_some()).map(|spread| &spread.rule);
        let spread_over = stated.clone().next().map(|_| context.labelled_for(stated.clone()));
        let has_built_in = setting == SoftPreferences::Keep;
        let crowding = match &spread_over {
            Some(nodes) => stated
                .map(|spread| {
                    context.crowding(spread, &context.peers(&spread.selector, None), nodes)
                })
                .collect(),
            None if has_built_in => replicas::crowding(context),
            None => Vec::new(),
        };
        Self {
            soft_taints: context.grades.of(Grade::SoftTaints, cluster, &job.shape),
            node_affinity: context.grades.of(Grade::PreferredAffinity, cluster, &job.shape),
            attraction: affinity::attraction(context),
            crowding,
            spread_over,
            requestless: (has_built_in && replicas::requests_nothing(&job.shape))
                .then(|| census.requestless.clone()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.soft_taints.is_none()
            && self.node_affinity.is_none()
            && self.attraction.is_empty()
            && self.crowding.is_empty()
            && self.requestless.is_none()
    }

    pub fn best_of(&self, left: NodeSet) -> NodeSet {
        let cells = self.cells(left);
        let totals = totals(&cells);
        let (highest, mut best) = (totals.iter().max(), NodeSet::default());
        cells
            .iter()
            .zip(&totals)
            .filter(|(_, total)| Some(*total) == highest)
            .for_each(|(cell, _)| best.add(&cell.nodes));
        let Some(counts) = &self.requestless else { return best };
        let count_on = |node: u32| counts.get(node as usize).unwrap_or(&0);
        let fewest = best.iter().map(count_on).min();
        best.iter().filter(|node| Some(count_on(*node)) == fewest).collect()
    }

    fn cells(&self, left: NodeSet) -> Vec<Cell> {
        let (mut spread, mut unspread) = (left.clone(), NodeSet::default());
        if let Some(labelled) = &self.spread_over {
            unspread = left;
            unspread.remove(labelled);
            spread.keep(labelled);
        }
        // A count weighs more where there are more domains. Nodes without the key are one more.
        let weights = self.crowding.iter().map(|Crowding { topology, is_by_host, .. }| {
            let mut unlabelled = spread.clone();
            unlabelled.remove(&topology.labelled);
            let domains = if *is_by_host {
                spread.len()
            } else {
                topology.domains_among(&spread) + usize::from(!unlabelled.is_empty())
            };
            ((domains as f64 + 2.0).ln(), unlabelled)
        });
        let weights: Vec<_> = weights.collect();
        let first = [(spread, Some(0.0)), (unspread, None)]
            .into_iter()
            .filter(|(nodes, _)| !nodes.is_empty());
        let mut cells: Vec<_> =
            first.map(|(nodes, crowding)| Cell { nodes, crowding, ..Cell::default() }).collect();

        for (crowding, (weight, unlabelled)) in self.crowding.iter().zip(weights) {
            let mut counts = crowding.counts.clone();
            counts.0.extend((!unlabelled.is_empty()).then_some((-1, unlabelled)));
            refine(&mut cells, &counts, |cell, count| {
                let term = if count < 0 {
                    0.0
                } else {
                    count as f64 * weight + f64::from(crowding.max_skew - 1)
                };
                cell.crowding = cell.crowding.map(|sum| sum + term);
            });
        }
        self.soft_taints
            .iter()
            .for_each(|levels| refine(&mut cells, levels, |cell, value| cell.soft_taints = value));
        self.node_affinity.iter().for_each(|levels| {
            refine(&mut cells, levels, |cell, value| cell.node_affinity = value)
        });
        self.attraction
            .iter()
            .for_each(|levels| refine(&mut cells, levels, |cell, value| cell.attraction += value));
        cells
    }
}

/// Splits each cell by the levels, and has `note` add each part's value.
fn refine(cells: &mut Vec<Cell>, levels: &Levels, note: impl Fn(&mut Cell, i64)) {
    for mut whole in std::mem::take(cells) {
        levels.split(std::mem::take(&mut whole.nodes), |value, nodes| {
            note(cells.push_mut(Cell { nodes, ..whole }), value);
        });
    }
}

/// Each cell's score. The divisions round down, as kube-scheduler's do.
fn totals(cells: &[Cell]) -> Vec<i64> {
    let range = |raw: &dyn Fn(&Cell) -> Option<i64>| {
        let values = || cells.iter().filter_map(raw);
        (values().min().unwrap_or(0), values().max().unwrap_or(0))
    };
    let crowding_of = |cell: &Cell| cell.crowding.map(|sum| sum.round() as i64);
    let (_, most_taints) = range(&|cell| Some(cell.soft_taints));
    let (_, most_affinity) = range(&|cell| Some(cell.node_affinity));
    let (least_attraction, most_attraction) = range(&|cell| Some(cell.attraction));
    let (least_crowding, most_crowding) = range(&crowding_of);
    let total = |cell: &Cell| {
        let taints = 100 - 100 * cell.soft_taints / most_taints.max(1);
        let node_affinity = 100 * cell.node_affinity / most_affinity.max(1);
        let share = (cell.attraction - least_attraction) as f64
            / (most_attraction - least_attraction).max(1) as f64;
        let spread = crowding_of(cell).map_or(0, |crowding| match most_crowding {
            0 => 100,
            most => 100 * (most + least_crowding - crowding) / most,
        });
        3 * taints + 2 * (node_affinity + (100.0 * share) as i64 + spread)
    };
    cells.iter().map(total).collect()
}
