//! Makes room for a job by evicting whole jobs of strictly lower priority, and none that could be spared.

use std::rc::Rc;

use super::budget::{Budgets, Ledger};
use super::reserve::Reservation;
use super::running::{Running, RunningJob, Standing};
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
    Unevictable(String),
    UnknownBudgets,
}

/// The jobs that a waiting one may evict. They are found as they are needed, since the first few
/// usually do.
#[derive(Default)]
struct Candidates {
    /// Work elsewhere is not in its way.
    reach: Option<Rc<NodeSet>>,
    /// Their ids, where the queue policy's costs have changed their order.
    by_cost: Option<Vec<u64>>,
    struck_off: Vec<u64>,
}

impl Candidates {
    fn by_standing<'a>(
        &'a self,
        gang: &Gang,
        (running, budgets): (&'a Running, &'a Budgets),
    ) -> impl Iterator<Item = &'a RunningJob> + use<'a> {
        let is_within_reach = |node| self.reach.as_ref().is_none_or(|reach| reach.contains(node));
        let jobs = running.victims_of(gang, budgets);
        jobs.filter(move |job| job.residents().any(|member| is_within_reach(member.node)))
    }

    /// Those that are ending anyway, then the lowest priority, the cheapest and the youngest.
    fn in_order<'a>(
        &'a self,
        gang: &Gang,
        (running, budgets): (&'a Running, &'a Budgets),
    ) -> impl Iterator<Item = &'a RunningJob> + use<'a> {
        let by_cost = self.by_cost.iter().flatten().filter_map(|id| running.get(*id));
        let plain = self.by_cost.is_none().then(|| self.by_standing(gang, (running, budgets)));
        // The victims of a request lie on one node, so each node can have all of a budget.
        let mut ledger = Ledger::default();
        by_cost.chain(plain.into_iter().flatten()).filter(move |job| {
            job.residents().all(|member| budgets.take(&mut ledger, member, Some(member.node)))
                && !self.struck_off.contains(&job.gang.id)
        })
    }
}

impl Engine {
    /// For the waiting job with this id.
    pub fn shield_against(&mut self, id: u64) -> Option<Shield> {
        let Budgets { by_namespace, are_unknown, unevictable } = &self.jobs.budgets;
        let has_shields = *are_unknown || !by_namespace.is_empty() || !unevictable.is_empty();
        let job = self.jobs.waiting.get(&id).filter(|_| self.jobs.preempts && has_shields)?;
        let (no_budgets, no_limits, nowhere) = Default::default();
        let trial =
            Trial::new(&self.cluster, &mut self.constraints, &job.gang, &no_limits, &nowhere);
        let victims = fewest_victims(trial, self.jobs.running.victims_of(&job.gang, &no_budgets));
        let (budgets, name) =
            (&self.jobs.budgets, |victim: &Rc<Placement>| victim.job.name.to_string());
        let unknown =
            (budgets.are_unknown && !victims.is_empty()).then_some(Shield::UnknownBudgets);
        unknown
            .or_else(|| {
                budgets.first_unevictable(victims.iter()).map(name).map(Shield::Unevictable)
            })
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
        if !self.jobs.running.has_victims_below(gang.preempts_below()) {
            return Ok(Attempt::Failed(cause, refused_on));
        }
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

    fn candidates_for_eviction(&mut self, gang: &Gang) -> Result<Candidates> {
        let waiting = self.jobs.waiting.get(&gang.id).cloned();
        let reach = waiting.and_then(|job| self.reach_of(&job));
        let mut candidates = Candidates { reach, ..Candidates::default() };
        if self.policies.has_eviction_costs() {
            let jobs = candidates.by_standing(gang, (&self.jobs.running, &self.jobs.budgets));
            let (standings, jobs): (Vec<_>, Vec<_>) =
                jobs.map(|job| (job.standing(), Rc::clone(&job.gang))).unzip();
            let costs = self.policies.eviction_costs(&mut self.cluster, self.now, &jobs)?;
            candidates.by_cost = costs.map(|costs| {
                let mut priced = Vec::from_iter(standings.into_iter().zip(costs).zip(jobs));
                priced.sort_by_key(|((Standing { stays, priority, .. }, cost), _)| {
                    (*stays, *priority, to_rank(1, 0, *cost))
                });
                priced.iter().map(|(_, job)| job.id).collect()
            });
        }
        Ok(candidates)
    }

    /// Strikes off the candidates that turn out to be too many for a budget.
    fn victims_within_budgets(
        &mut self,
        gang: &Gang,
        candidates: &mut Candidates,
        spare: &Spare,
        avoided: &NodeSet,
    ) -> Vec<Rc<Placement>> {
        let Self { cluster, constraints, jobs, .. } = self;
        for _ in 0..MOST_STRUCK_OFF {
            let trial = Trial::new(cluster, constraints, gang, spare, avoided);
            let victims =
                fewest_victims(trial, candidates.in_order(gang, (&jobs.running, &jobs.budgets)));
            match jobs.budgets.first_beyond(victims.iter().rev()) {
                Some(excess) => candidates.struck_off.push(excess.job.job_id()),
                None => return victims,
            }
        }
        Vec::new()
    }
}

/// Takes candidates in order until the gang fits, and then spares each that it can, the dearest first.
/// Empty if no eviction helps.
fn fewest_victims<'a>(
    mut trial: Trial,
    mut candidates: impl Iterator<Item = &'a RunningJob>,
) -> Vec<Rc<Placement>> {
    let mut taken = Vec::new();
    let found = candidates.find_map(|job| {
        taken.push(job);
        job.residents().for_each(|placement| trial.release(placement));
        trial.pack(&[])
    });
    let Some(mut nodes) = found else { return Vec::new() };
    let (mut victims, mut used) = (Vec::new(), NodeSet::from_iter(nodes.iter().copied()));
    for job in taken.into_iter().rev() {
        job.residents().for_each(|placement| trial.restore(placement));
        if !trial.is_ruled() && job.residents().all(|placement| !used.contains(placement.node)) {
            continue;
        }
        match trial.pack(&nodes) {
            Some(others) => (used, nodes) = (others.iter().copied().collect(), others),
            None => {
                job.residents().for_each(|placement| trial.release(placement));
                victims.extend(job.residents().cloned());
            }
        }
    }
    victims
}
