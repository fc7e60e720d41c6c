//! Starts a job whole or not at all. The host first finds on its own numbers that it fits, so
//! policies seldom hear of a placement that is taken back.

use std::rc::Rc;

use super::reserve::Reservation;
use super::running::Placements;
use crate::cluster::{Gang, Job, NodeId, NodeSet, Placement};
use crate::constraints::{Spare, Trial};
use crate::engine::plan::Plan;
use crate::engine::policy::Result;
use crate::engine::{Candidates, Choice, Engine, Entry, RefusalCause, ReleaseReason};

/// How often a job is placed anew, without the nodes that were in the way, before it has to wait.
pub(super) const MOST_TRIES: usize = 4;

pub enum Attempt {
    Started(Placements),
    /// With the nodes on which its policy refused it.
    Failed(RefusalCause, NodeSet),
}

/// What the reservations that a job would cross leave for it.
pub(super) fn spare_of(crossed: &[&Reservation]) -> Spare {
    let mut spare = Spare::default();
    crossed.iter().for_each(|reservation| spare.narrow(&reservation.spare));
    spare
}

impl Engine {
    /// Starts the members of one gang now, or says that they cannot. It does not queue them.
    pub fn offer_gang(&mut self, members: &[Rc<Job>]) -> Result<bool> {
        let attempt =
            self.start_or_preempt(&Gang::new(members.iter().cloned().collect(), self.now), &[])?;
        Ok(matches!(attempt, Attempt::Started(_)))
    }

    /// The job must leave each reservation that it has `crossed` its room.
    pub(super) fn start_or_preempt(
        &mut self,
        gang: &Rc<Gang>,
        crossed: &[&Reservation],
    ) -> Result<Attempt> {
        let mut attempt = self.start(gang, crossed, &[])?;
        if self.jobs.preempts
            && let Attempt::Failed(cause, refused_on) = attempt
        {
            attempt = self.preempt(gang, crossed, cause, refused_on)?;
        }
        if let Attempt::Failed(cause, _) = attempt {
            let first = &gang.members[0];
            self.journal.push(Entry::Refused(
                Rc::clone(first),
                cause,
                self.policy_in_charge(first),
            ));
        }
        Ok(attempt)
    }

    /// Whether there is room for another job like this one, whatever is reserved.
    pub fn has_room_for(&mut self, members: &[Rc<Job>]) -> bool {
        self.fits_now(&Gang::new(members.iter().cloned().collect(), self.now))
    }

    /// Whether it fits as things are, whatever is reserved.
    pub(super) fn fits_now(&mut self, gang: &Gang) -> bool {
        let (no_limits, nowhere) = (Spare::default(), NodeSet::default());
        Trial::new(&self.cluster, &mut self.constraints, gang, &no_limits, &nowhere)
            .pack(&[])
            .is_some()
    }

    /// Evicts the victims and places the job, or does neither.
    pub(super) fn start(
        &mut self,
        gang: &Gang,
        crossed: &[&Reservation],
        victims: &[Rc<Placement>],
    ) -> Result<Attempt> {
        let mut attempt = None;
        self.plan(|engine, plan| {
            victims
                .iter()
                .try_for_each(|victim| engine.plan_release(plan, victim, ReleaseReason::Evicted))?;
            let made = attempt.insert(engine.place(plan, gang, crossed)?);
            Ok(matches!(made, Attempt::Started(_)).then_some(()))
        })?;
        Ok(attempt.expect("the plan was built"))
    }

    /// First the policy chooses freely, member by member. If that leaves a later member no room, each
    /// goes where the host's own packing has it.
    fn place(&mut self, plan: &mut Plan, gang: &Gang, crossed: &[&Reservation]) -> Result<Attempt> {
        let (spare, mark) = (spare_of(crossed), self.mark(plan));
        let (mut avoided, mut refused_on, mut is_free) =
            (NodeSet::default(), NodeSet::default(), true);
        let mut cause = RefusalCause::NoFit;
        for _ in 0..MOST_TRIES {
            let (mut packing, mut excluded) = (Vec::new(), avoided.clone());
            if gang.layout().is_some() {
                let reserved = self.jobs.nodes_reserved_for(gang);
                let mut trial =
                    Trial::new(&self.cluster, &mut self.constraints, gang, &spare, &avoided);
                let Some(nodes) = trial.pack(reserved) else { break };
                excluded.add(&trial.outside_roomy_domains());
                packing = if is_free { packing } else { nodes };
            }
            let mut placements = Placements::new();
            let failure =
                self.place_members(plan, gang, (&spare, excluded), &packing, &mut placements)?;
            let is_whole = failure.is_none();
            if is_whole && crossed.iter().all(|reservation| self.rules_keep(reservation)) {
                return Ok(Attempt::Started(placements));
            }
            self.roll_back_to(plan, mark)?;
            match failure {
                None => placements.iter().for_each(|placement| avoided.set(placement.node, true)),
                Some((RefusalCause::Policy, nodes)) => {
                    (cause, is_free) = (RefusalCause::Policy, is_free && placements.is_empty());
                    refused_on.add(&nodes);
                    avoided.add(&nodes);
                }
                Some((other, _)) if is_free => (cause, is_free) = (other, false),
                Some(_) => break,
            }
            if gang.layout().is_none() && !is_whole {
                break;
            }
        }
        Ok(Attempt::Failed(
            if refused_on.is_empty() { cause } else { RefusalCause::Policy },
            refused_on,
        ))
    }

    /// Places members until one fails. It then returns why, with the nodes that its policy refused.
    /// `packing` is empty, or has each member's only candidate.
    fn place_members(
        &mut self,
        plan: &mut Plan,
        gang: &Gang,
        (spare, mut excluded): (&Spare, NodeSet),
        packing: &[NodeId],
        placements: &mut Placements,
    ) -> Result<Option<(RefusalCause, NodeSet)>> {
        let mut spare = std::borrow::Cow::Borrowed(spare);
        for (position, member) in gang.members.iter().enumerate() {
            let mut barred = excluded.clone();
            spare.add_too_tight_for(&member.shape, &mut barred);
            if let Some(&node) = packing.get(position) {
                barred.add(&self.all_nodes_but(&[node]));
            }
            let candidates =
                if barred.is_empty() { Candidates::Feasible } else { Candidates::Except(&barred) };
            let node = match self.plan_offer(plan, member, candidates, packing.is_empty())? {
                (Choice::Node(node), Some(placement)) => {
                    placements.push(placement);
                    node
                }
                (Choice::Refused, _) => {
                    let open = self
                        .feasible_nodes(member)
                        .into_iter()
                        .filter(|node| !barred.contains(*node));
                    return Ok(Some((RefusalCause::Policy, open.collect())));
                }
                (choice, _) => return Ok(Some((RefusalCause::of(choice), NodeSet::default()))),
            };
            let Some(layout) = gang.layout() else { break };
            spare.to_mut().take(&member.shape, node);
            if layout.has_distinct_nodes {
                excluded.set(node, true);
            }
            if position == 0 && !layout.within.is_empty() {
                let topology = self.constraints.across.topology(&self.cluster, &layout.within);
                excluded.add(&self.all_nodes_but(
                    topology.domain_of(node).map_or(&[], |domain| topology.nodes_of(domain)),
                ));
            }
        }
        Ok(None)
    }

    fn all_nodes_but(&self, nodes: &[NodeId]) -> NodeSet {
        let mut others = self.cluster.present().clone();
        nodes.iter().for_each(|node| others.set(*node, false));
        others
    }
}
