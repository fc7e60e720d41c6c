//! Ends the pods that the engine has preempted, and keeps count of what their budgets have left.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::call::{Call, Outcome, PodName};
use super::{Context, News, Scheduler, Uid, backoff};
use crate::cluster::{NodeId, SECOND, Time};
use crate::engine::Budget;
use crate::failure::Result;
use crate::kubernetes::translation::Reference;
use crate::kubernetes::translation::facts::Change;

/// An eviction that a budget's status has not come to show within this time never will be. The
/// disruption controller waits as long.
const BUDGET_LAG: Time = 120 * SECOND;

#[derive(Default)]
pub struct Victims {
    pods: HashMap<Uid, Victim>,
    /// When each deletion is tried again.
    retries: BTreeSet<(Time, Uid)>,
    /// By namespace, then by name.
    budgets: HashMap<String, HashMap<String, Spending>>,
    next_expiry: Option<Time>,
}

struct Victim {
    name: PodName,
    node: NodeId,
    is_deleted: bool,
    failures: u32,
}

#[derive(Default)]
struct Spending {
    /// What its status last said.
    allowed: usize,
    /// When each eviction that its status does not show yet stops counting.
    unseen: Vec<Time>,
}

impl Victims {
    pub fn has(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    pub fn are_on(&self, node: NodeId) -> bool {
        self.pods.values().any(|victim| victim.node == node)
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.retries
            .first()
            .map(|(time, _)| *time)
            .into_iter()
            .chain(self.next_expiry)
            .any(|time| time <= now)
    }

    /// Gives the engine the budgets of a namespace, less what has been spent of them.
    fn show_budgets(&mut self, cx: &mut Context, namespace: &str) {
        let (mut earlier, mut kept) =
            (self.budgets.remove(namespace).unwrap_or_default(), HashMap::default());
        let budgets = cx.model.translator.references.budgets_of(namespace).map(
            |(name, selector, allowed)| {
                let Spending { allowed: before, mut unseen } =
                    earlier.remove(name).unwrap_or_default();
                unseen.drain(..before.saturating_sub(allowed).min(unseen.len()));
                unseen.retain(|until| *until > cx.engine.now());
                self.next_expiry =
                    self.next_expiry.into_iter().chain(unseen.first().copied()).min();
                let budget = Budget {
                    selector: selector.clone(),
                    allowed: allowed.saturating_sub(unseen.len()),
                };
                kept.insert(name.to_owned(), Spending { allowed, unseen });
                budget
            },
        );
        let budgets = budgets.collect();
        cx.engine.set_budgets(namespace, budgets);
        self.budgets.extend((!kept.is_empty()).then(|| (namespace.to_owned(), kept)));
    }
}

impl Scheduler {
    /// A victim that has only a booking loses that. Any other holds its room until it is gone.
    pub(super) fn evict(&mut self, cx: &mut Context, victims: &[Uid], preemptor: &str) -> Result {
        let (real, unbound): (Vec<_>, Vec<_>) =
            victims.iter().partition(|uid| cx.model.is_bound(uid) || self.may_be_bound(uid));
        for uid in unbound {
            self.roll_back(cx, uid)?;
            cx.model.unbook(cx.engine, uid)?;
            self.news.push(News::Unbooked(uid.clone()));
        }
        for uid in real {
            let placement = cx.model.placement_of(uid).expect("it has just been evicted");
            let (job, node) = (std::rc::Rc::clone(&placement.job), placement.node);
            let name = PodName::of_job(&job, uid);
            if !job.tags.is_terminating() {
                let why =
                    format!("Preempted by {preemptor} on node {}", cx.engine.cluster().name(node));
                tracing::info!("pod {}: {why}", job.name);
                self.errands.push_back(Call::Condemn(name.clone(), why.clone()));
                self.reports.note_preemption(name.clone(), why);
                self.preempted += 1;
                for (budget, selector, _) in
                    cx.model.translator.references.budgets_of(&name.namespace)
                {
                    if selector.matches(|key| job.tags.labels.get(key)) {
                        let spending = self
                            .victims
                            .budgets
                            .entry(name.namespace.clone())
                            .or_default()
                            .entry(budget.into());
                        spending.or_default().unseen.push(cx.engine.now() + BUDGET_LAG);
                    }
                }
                self.victims.show_budgets(cx, &name.namespace);
            }
            let victim = Victim { name, node, is_deleted: job.tags.is_terminating(), failures: 0 };
            self.victims.pods.entry(uid.clone()).or_insert(victim);
            if self.gangs.name_of(uid).is_some() && !self.pods.contains_key(uid) {
                self.leave_gang(uid);
            }
            cx.model.set_terminating(cx.engine, uid, true)?;
        }
        Ok(())
    }

    /// The watch shows a victim as terminating only once it is deleted.
    pub(super) fn keep_victims_terminating(
        &mut self,
        cx: &mut Context,
        only: Option<&Uid>,
    ) -> Result {
        let uids = only.map_or_else(|| self.victims.uids().collect(), |uid| BTreeSet::from([uid]));
        uids.into_iter()
            .filter(|uid| self.victims.has(uid))
            .try_for_each(|uid| cx.model.set_terminating(cx.engine, uid, true))
    }

    pub(super) fn forget_victim(&mut self, cx: &mut Context, uid: &str) -> Result {
        self.victims.pods.remove(uid).map_or(Ok(()), |_| cx.model.withdraw(cx.engine, uid))
    }

    /// Spares the victims that have not been deleted yet.
    pub(super) fn pardon_all(&mut self, cx: &mut Context) -> Result {
        let spared = BTreeSet::from_iter(
            self.victims.pods.extract_if(|_, victim| !victim.is_deleted).map(|(uid, _)| uid),
        );
        spared.iter().try_for_each(|uid| cx.model.set_terminating(cx.engine, uid, false))
    }

    pub(super) fn hear_of_deletion(&mut self, pod: &PodName, outcome: Outcome, now: Time) {
        let Some(victim) = self.victims.pods.get_mut(&pod.uid) else { return };
        match outcome {
            Outcome::Done | Outcome::Overtaken => victim.is_deleted = true,
            failure => {
                tracing::warn!(
                    "cannot delete the preempted pod {pod}, and will try again: {failure}"
                );
                victim.failures += 1;
                self.victims.retries.insert((now + backoff(victim.failures), pod.uid.clone()));
            }
        }
    }

    /// Tries deletions again for as long as a launch waits for them, and lets old spending lapse.
    pub(super) fn tend_victims(&mut self, cx: &mut Context) -> Result {
        let now = cx.engine.now();
        while self.victims.retries.first().is_some_and(|(time, _)| *time <= now) {
            let (_, uid) = self.victims.retries.pop_first().expect("it was just seen");
            match self.victims.pods.get(&uid) {
                Some(victim) if self.held.iter().any(|launch| launch.victims.contains(&uid)) => {
                    self.errands.push_back(Call::Delete(victim.name.clone()))
                }
                Some(_) => {
                    self.victims.pods.remove(&uid);
                    cx.model.set_terminating(cx.engine, &uid, false)?;
                }
                None => {}
            }
        }
        if self.victims.next_expiry.take_if(|time| *time <= now).is_some() {
            let namespaces = Vec::from_iter(self.victims.budgets.keys().cloned());
            namespaces.iter().for_each(|namespace| self.victims.show_budgets(cx, namespace));
        }
        Ok(())
    }

    pub(super) fn follow_budgets(&mut self, cx: &mut Context, change: &Change<Reference>) {
        cx.engine.suspend_preemption(false);
        let namespaces: BTreeSet<_> = match change {
            Change::Listed(_, all) => all
                .iter()
                .map(|one| &one.scope)
                .chain(self.victims.budgets.keys())
                .cloned()
                .collect(),
            Change::Applied(one) | Change::Deleted(one) => [one.scope.clone()].into(),
        };
        namespaces.iter().for_each(|namespace| self.victims.show_budgets(cx, namespace));
    }
}
