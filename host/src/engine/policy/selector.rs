//! Finds a policy's best node for an offer, scoring no more than its members' declarations require.

use super::combination::{Combination, Term};
use super::evaluation::Evaluation;
use super::filtered::FilteredScores;
use super::member::Members;
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Devices, NodeId, Nodes};

pub struct Selector {
    pub combination: Combination,
    /// The request labels that its members declare, if all of them declare what they depend on.
    pub label_keys: Option<Vec<String>>,
    kept: Option<FilteredScores>,
    evaluation: Evaluation,
}

impl Selector {
    pub fn new(combination: Combination, members: &Members) -> Self {
        let each = || combination.members().map(|id| &members[id]);
        let label_keys = each().flat_map(|member| member.policy.label_keys.clone()).collect();
        let is_declared = each().all(|member| member.is_declared());
        Self {
            label_keys: is_declared.then_some(label_keys),
            kept: FilteredScores::of(&combination, members),
            evaluation: Evaluation::default(),
            combination,
        }
    }

    /// The node, and the GPU devices on it.
    #[inline]
    pub fn choose(&mut self, members: &mut Members, offer: &Offer) -> Result<(Choice, Devices)> {
        match self.choose_node(members, offer)? {
            Choice::Node(node) => {
                Ok((Choice::Node(node), self.choose_devices(members, offer, node)?))
            }
            choice => Ok((choice, Devices::new())),
        }
    }

    #[inline]
    fn choose_node(&mut self, members: &mut Members, offer: &Offer) -> Result<Choice> {
        let Self { combination, kept, evaluation, .. } = self;
        let Combination { scorers, filters, term: Ok(term), .. } = &*combination else {
            return Ok(Choice::Refused);
        };
        let lead = scorers[0];
        let is_alone = scorers.len() == 1 && !term.has_blend();
        let mut has_looked_for_a_table = false;
        if is_alone && filters.is_empty() {
            let member = &mut members[lead];
            let Some(narrowing) = offer.narrowing else { return member.choose(offer) };
            has_looked_for_a_table = member.width() == 1 && !member.walks_a_list;
            if has_looked_for_a_table
                && let Some(node) = member.choose_narrowed(offer, narrowing)?
            {
                return Ok(Choice::Node(node));
            }
        }
        let (nodes, fit) = members[lead].nodes_of(offer);
        if is_alone && members[lead].walks_a_list {
            evaluation.ask(
                combination.members(),
                members,
                offer,
                (nodes, fit),
                offer.is_broad(),
            )?;
            if let Some(choice) = evaluation.narrow(nodes, offer.narrowing) {
                return Ok(choice);
            }
            let allowed = left_of(evaluation, nodes);
            return members[lead]
                .choose(&Offer { candidates: Candidates::Given(&allowed), ..*offer });
        }
        let kept = kept.as_mut().filter(|_| offer.narrowing.is_none());
        // A policy with tables of its own has none for this shape, so its members need none either.
        let from_kept = offer.is_broad() && kept.is_none() && !has_looked_for_a_table;
        if let Some(kept) = kept.filter(|_| offer.is_broad())
            && let Some(choice) = kept.choose(scorers, members, offer)?
        {
            return Ok(choice);
        }
        evaluation.ask(combination.members(), members, offer, (nodes, fit), from_kept)?;
        Ok(evaluation
            .narrow(nodes, offer.narrowing)
            .unwrap_or_else(|| evaluation.best(term, offer.cluster, nodes)))
    }

    /// The scorer with the most say that has an opinion on devices chooses them.
    fn choose_devices(
        &self,
        members: &mut Members,
        offer: &Offer,
        node: NodeId,
    ) -> Result<Devices> {
        let Offer { cluster, job, now, .. } = *offer;
        let mut devices = cluster.default_devices(&job.shape, node);
        // On a node that was given, we may see too few free devices for any choice.
        let has_choice = !devices.is_empty()
            && devices.len() == job.shape.device_count()
            && cluster.check_devices(&job.shape, node, &devices).is_ok();
        for id in self.combination.scorers.iter().filter(|_| has_choice) {
            if members[*id].policy.choose_devices(&cluster.view(now), job, node, &mut devices)? {
                break;
            }
        }
        Ok(devices)
    }

    /// Has every member score every candidate afresh. `None` means that a required one has failed.
    pub fn evaluate(
        &mut self,
        members: &mut Members,
        offer: &Offer,
    ) -> Result<Option<(&mut Evaluation, &Term)>> {
        let Ok(term) = &self.combination.term else { return Ok(None) };
        self.evaluation.ask(self.combination.members(), members, offer, offer.nodes(), false)?;
        Ok(Some((&mut self.evaluation, term)))
    }
}

/// The nodes that fit, and that no member refuses.
fn left_of(evaluation: &Evaluation, nodes: Nodes) -> Vec<NodeId> {
    let nodes = nodes.ids().iter().zip(&evaluation.left);
    nodes.filter_map(|(node, left)| (*left != 0).then_some(*node)).collect()
}
