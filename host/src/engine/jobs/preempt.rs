//! Makes room for a job by evicting whole jobs of strictly lower priority, and none that could be spared.

use std::cmp::Reverse;
use std::rc::Rc;

use super::budget::{Budgets, Ledger};
use super::reserve::Reservation;
use super::start::{Attempt, MOST_TRIES, spare_of};
use crate::cluster::{Gang, NodeSet, Placement};
use crate::constraints::{Spare, Trial};
use crate::engine::policy::{Result, to_rank};
use crate::engine::{Engine, Entry, RefusalCause};

/// After so many searches that a budget spoilt, the job waits.
const MOST_STRUCK_OFF: usize = 32;

/// What keeps a job from a preemption that would make room for it, with the victim's name.
#[derive(Clone)]
pub enum Shield {
    Budget(String),
    Holdout(String),
    UnknownBudgets,
}

impl Engine {
    /// For the waiting job with this id.
    pub fn shield_against(&mut self, id: u64) -> Option<Shield> {
        let Budgets { by_namespace, are_unknown, holdouts } = &self.jobs.budgets;
        let has_shields = *are_unknown || !by_namespace.is_empty() || !holdouts.is_empty();
        let job = self.jobs.waiting.get(&id).filter(|_| self.jobs.preempts && has_shields)?;
        let (gang, none) = (Rc::clone(&job.gang), Budgets::default());
        let candidates = self.jobs.running.victims_of(&gang, &none);
        let mut candidates = Vec::from_iter(candidates.map(|job| job.gang.id));
        candidates.sort_unstable();
        let victims =
            self.fewest_victims(&gang, &candidates, &Spare::default(), &NodeSet::default());
        let (budgets, name) =
            (&self.jobs.budgets, |victim: &Rc<Placement>| victim.job.name.to_string());
        let unknown =
            (budgets.are_unknown && !victims.is_empty()).then_some(Shield::UnknownBudgets);
        unknown
            .or_else(|| budgets.first_holdout(victims.iter()).map(name).map(Shield::Holdout))
            .or_else(|| budgets.first_beyond(victims.iter()).map(name).map(Shield::Budget))
    }

    /// For a job that has just failed to start, for this cause.
    pub(super) fn preempt(
        &mut self,
        gang: &Rc<Gang>,
        crossed: &[&Reservation],
        mut cause: RefusalCause,
        mut refused_on: NodeSet,
    ) -> Result<Attempt> {
        let mut candidates = self.candidates_for_eviction(gang)?;
        let spare = spare_of(crossed);
        for _ in 0..MOST_TRIES {
            let victims = self.victims_within_budgets(gang, &mut candidates, &spare, &refused_on);
            if victims.is_empty() {
                break;
            }
            match self.start(gang, crossed, &victims)? {
                Attempt::Failed(RefusalCause::Policy, nodes) => {
                    cause = RefusalCause::Policy;
                    refused_on.add(&nodes);
                }
                Attempt::Failed(..) => break,
                started => {
                    for victim in victims {
                        self.decommission_if_empty(victim.node)?;
                        self.journal.push(Entry::Preempted(victim, Rc::clone(gang)));
                    }
                    return Ok(started);
                }
            }
        }
        Ok(Attempt::Failed(cause, refused_on))
    }

    /// The jobs that it may evict: those that are ending anyway, then the lowest priority, the cheapest and
    /// the youngest.
    fn candidates_for_eviction(&mut self, gang: &Gang) -> Result<Vec<u64>> {
        let waiting = self.jobs.waiting.get(&gang.id).cloned();
        let reach = waiting.and_then(|job| self.reach_of(&job));
        let is_within_reach = |node| reach.as_ref().is_none_or(|reach| reach.contains(node));
        let mut jobs: Vec<_> = self
            .jobs
            .running
            .victims_of(gang, &self.jobs.budgets)
            .filter(|job| job.residents().any(|member| is_within_reach(member.node)))
            .map(|job| Rc::clone(&job.gang))
            .collect();
        jobs.sort_unstable_by_key(|job| Reverse((job.since(), job.id)));
        let costs = self.policies.eviction_costs(&mut self.cluster, self.now, &jobs)?;
        let cost = |position: usize| costs.as_ref().map(|costs| to_rank(1, 0, costs[position]));
        let mut order: Vec<_> = (0..jobs.len()).collect();
        let members = |position: usize| {
            self.jobs.running.get(jobs[position].id).into_iter().flat_map(|job| job.residents())
        };
        order.sort_by_cached_key(|position| {
            let stays = !members(*position).all(|member| member.job.tags.is_terminating());
            (stays, jobs[*position].priority, cost(*position))
        });
        // The victims of a request lie on one node, so each node can have all of a budget.
        let mut ledger = Ledger::default();
        order.retain(|position| {
            members(*position)
                .all(|member| self.jobs.budgets.take(&mut ledger, member, Some(member.node)))
        });
        Ok(order.into_iter().map(|position| jobs[position].id).collect())
    }

    /// Strikes off the candidates that turn out to be too many for a budget.
    fn victims_within_budgets(
        &mut self,
        gang: &Gang,
        candidates: &mut Vec<u64>,
        spare: &Spare,
        avoided: &NodeSet,
    ) -> Vec<Rc<Placement>> {
        for _ in 0..MOST_STRUCK_OFF {
            if candidates.is_empty() {
                break;
            }
            let victims = self.fewest_victims(gang, candidates, spare, avoided);
            match self.jobs.budgets.first_beyond(victims.iter().rev()) {
                Some(excess) => candidates.retain(|id| *id != excess.job.job_id()),
                None => return victims,
            }
        }
        Vec::new()
    }

    /// Takes candidates in order until the gang fits, and then spares each that it can, the dearest
    /// first. Empty if no eviction helps.
    fn fewest_victims(
        &mut self,
        gang: &Gang,
        candidates: &[u64],
        spare: &Spare,
        avoided: &NodeSet,
    ) -> Vec<Rc<Placement>> {
        let running = &self.jobs.running;
        let members = |id: &u64| running.get(*id).into_iter().flat_map(|job| job.residents());
        let mut trial = Trial::new(&self.cluster, &mut self.constraints, gang, spare, avoided);
        let found = candidates.iter().enumerate().find_map(|(position, id)| {
            members(id).for_each(|placement| trial.release(placement));
            Some((position, trial.pack(&[])?))
        });
        let Some((last, mut nodes)) = found else { return Vec::new() };
        let (mut victims, mut used) = (Vec::new(), NodeSet::from_iter(nodes.iter().copied()));
        for id in candidates[..=last].iter().rev() {
            members(id).for_each(|placement| trial.restore(placement));
            if !trial.is_ruled() && members(id).all(|placement| !used.contains(placement.node)) {
                continue;
            }
            match trial.pack(&nodes) {
                Some(others) => (used, nodes) = (others.iter().copied().collect(), others),
                None => {
                    members(id).for_each(|placement| trial.release(placement));
                    victims.extend(members(id).cloned());
                }
            }
        }
        victims
    }
}
