//! What each member makes of each candidate, for explanations. No decision depends on it.

use serde::{Deserialize, Serialize};

use super::evaluation::{Evaluation, Part, Verdict};
use super::member::Members;
use super::rank::to_key;
use super::selector::Selector;
use super::{Offer, Result};
use crate::cluster::{NodeId, PolicyId};

#[derive(Default)]
pub struct Survey {
    /// A required policy that has failed, so that nothing was asked.
    pub missing: Option<PolicyId>,
    /// Those that a rule rules out.
    pub unfit: Vec<NodeId>,
    /// Those that nothing rules out or refuses, and that others beat on the request's preferences.
    pub less_preferred: Vec<NodeId>,
    /// A node counts under the first member that refuses it.
    pub refusals: Vec<Refusal>,
    /// The best few of the nodes that are left.
    pub best: Vec<Scored>,
}

pub struct Scored {
    pub node: NodeId,
    pub keys: Vec<f64>,
    pub parts: Vec<Part<PolicyId>>,
}

/// The nodes that one member refused.
#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub policy: String,
    pub is_filter: bool,
    pub nodes: usize,
    /// The first of them, and what the member says of it.
    pub example: String,
    pub reason: Option<String>,
}

impl Survey {
    /// `best` gets `shown` nodes, of which `chosen` is the first.
    pub fn of(
        selector: &Selector,
        members: &mut Members,
        offer: &Offer,
        chosen: Option<NodeId>,
        shown: usize,
    ) -> Result<Self> {
        let (combination, nodes) = (&selector.combination, offer.nodes().0.ids());
        let mut survey = Self { missing: combination.term.clone().err(), ..Self::default() };
        let Ok(term) = &combination.term else { return Ok(survey) };
        let mut evaluation = Evaluation::of(combination, members, offer, offer.nodes(), false)?;
        evaluation.narrow(offer.nodes().0, offer.narrowing);
        let (mut scored, mut refused) = (Vec::new(), Vec::new());
        for (position, &node) in nodes.iter().enumerate() {
            match evaluation.verdict(position) {
                Verdict::NoFit => survey.unfit.push(node),
                _ if offer.narrowing.is_some_and(|it| it.barred.contains(node)) => {
                    survey.unfit.push(node)
                }
                Verdict::Scored if evaluation.left[position] == 0 => {
                    survey.less_preferred.push(node)
                }
                Verdict::Refused(member) => refused.push((member, node)),
                Verdict::Scored => scored.push(position),
            }
        }

        let columns = if shown > 0 { evaluation.columns(term) } else { Vec::new() };
        let ranks = |position: usize| columns.iter().map(move |column| column[position]);
        let is_chosen = |position: usize| chosen == Some(nodes[position]);
        scored.sort_by(|a, b| {
            is_chosen(*b).cmp(&is_chosen(*a)).then_with(|| ranks(*b).cmp(ranks(*a)))
        });
        survey.best.extend(scored.into_iter().take(shown).map(|position| Scored {
            node: nodes[position],
            keys: ranks(position).map(to_key).collect(),
            parts: evaluation.parts(combination, position),
        }));

        drop(evaluation);
        for id in combination.members() {
            let mut own = refused.iter().filter(|(member, _)| *member == id).map(|(_, node)| *node);
            let Some(first) = own.next() else { continue };
            let policy = &mut members[id].policy;
            survey.refusals.push(Refusal {
                reason: policy.explain_refusal(&offer.cluster.view(offer.now), offer.job, first)?,
                policy: policy.instance.name().to_owned(),
                is_filter: combination.filters.contains(&id),
                nodes: 1 + own.count(),
                example: offer.cluster.name(first).to_owned(),
            });
        }
        Ok(survey)
    }
}
