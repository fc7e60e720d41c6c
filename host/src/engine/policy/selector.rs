//! Finds a policy's best node for an offer, scoring no more than its members' declarations require.

use super::blended::BlendedScores;
use super::combination::Combination;
use super::evaluation::Evaluation;
use super::filtered::FilteredScores;
use super::member::Members;
use super::{Candidates, Choice, Offer, Result};
use crate::cluster::{Devices, NodeId, Nodes, ShapeFields};

pub struct Selector {
    pub combination: Combination,
    /// What its members read of a request beyond its shape, if all of them declare that.
    pub fields: Option<ShapeFields>,
    kept: Option<FilteredScores>,
    blended: Option<BlendedScores>,
}

impl Selector {
    pub fn new(combination: Combination, members: &Members) -> Self {
        let each = || combination.members().map(|id| &members[id]);
        let fields = each().map(|member| &member.policy.fields).collect();
        let is_declared = each().all(|member| member.is_declared());
        Self {
            fields: is_declared.then_some(fields),
            kept: FilteredScores::of(&combination, members),
            blended: BlendedScores::of(&combination, members),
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
        let Self { combination, kept, blended, .. } = self;
        let Combination { scorers, filters, term: Ok(term), .. } = &*combination else {
            return Ok(Choice::Refused);
        };
        let lead = scorers[0];
        let is_alone = scorers.len() == 1 && !term.has_blend();
        // Looking for a table twice would count as the shape's second offer, which makes one.
        let mut from_kept = offer.is_broad();
        if is_alone && filters.is_empty() {
            let member = &mut members[lead];
            let Some(narrowing) = offer.narrowing else { return member.choose(offer) };
            if member.width() == 1 && !member.walks_a_list {
                let tree = member.kept(offer)?;
                if let Some(node) =
                    tree.and_then(|tree| tree.best_among(&narrowing.best_of(tree.scored())))
                {
                    return Ok(Choice::Node(node));
                }
                from_kept = tree.is_some();
            }
        }
        let walks_a_list = is_alone && members[lead].walks_a_list;
        if from_kept
            && !walks_a_list
            && offer.narrowing.is_none()
            && (kept.is_some() || blended.is_some())
        {
            let choice = match (kept, blended) {
                (Some(kept), _) => kept.choose(scorers, members, offer)?,
                (_, Some(blended)) => blended.choose(members, offer)?.map(Choice::Node),
                _ => None,
            };
            if let Some(choice) = choice {
                return Ok(choice);
            }
            // Where the policy's own tables have no answer, its members need none.
            from_kept = false;
        }
        let (nodes, fit) = members[lead].nodes_of(offer);
        let mut evaluation = Evaluation::of(combination, members, offer, (nodes, fit), from_kept)?;
        if let Some(choice) = evaluation.narrow(nodes, offer.narrowing) {
            return Ok(choice);
        }
        if !walks_a_list {
            return Ok(evaluation.best(term, offer.cluster, nodes));
        }
        let allowed = left_of(evaluation, nodes);
        members[lead].choose(&Offer { candidates: Candidates::Given(&allowed), ..*offer })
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
}

/// The nodes that fit, and that no member refuses.
fn left_of(evaluation: Evaluation, nodes: Nodes) -> Vec<NodeId> {
    let nodes = nodes.ids().iter().zip(&evaluation.left);
    nodes.filter_map(|(node, left)| (*left != 0).then_some(*node)).collect()
}
