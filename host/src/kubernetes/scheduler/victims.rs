//! Ends the pods that the engine has preempted. None is touched until a dry run has shown that all the
//! victims of its preemptor can be deleted.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::call::{Call, Outcome, PodName};
use super::launch::Launch;
use super::{Context, News, Scheduler, Uid, backoff};
use crate::cluster::{NodeId, Tags, Time};
use crate::failure::Result;

#[derive(Default)]
pub struct Victims {
    pods: HashMap<Uid, Victim>,
    /// When each call is tried again.
    retries: BTreeSet<(Time, Uid)>,
    /// An iteration must act on what the apiserver has said.
    pub has_answers: bool,
}

struct Victim {
    name: PodName,
    node: NodeId,
    tags: Rc<Tags>,
    /// What it is told.
    why: String,
    eviction: Eviction,
    failures: u32,
}

#[derive(PartialEq)]
enum Eviction {
    /// Its dry run is under way.
    Asked,
    Deletable,
    Refused(String),
    Deleting,
    Deleted,
}

impl Victims {
    pub fn has(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    pub fn is_being_deleted(&self, uid: &str) -> bool {
        self.pods
            .get(uid)
            .is_some_and(|it| matches!(it.eviction, Eviction::Deleting | Eviction::Deleted))
    }

    pub fn name_of(&self, uid: &str) -> Option<&PodName> {
        self.pods.get(uid).map(|victim| &victim.name)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Uid> {
        self.pods.iter().filter(move |(_, victim)| victim.node == node).map(|(uid, _)| uid)
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.retries.first().is_some_and(|(time, _)| *time <= now)
    }

    /// Takes in the outcome of a deletion, or of its dry run.
    pub fn hear(&mut self, pod: &PodName, is_dry_run: bool, outcome: Outcome, now: Time) {
        let awaited = if is_dry_run { Eviction::Asked } else { Eviction::Deleting };
        let Some(victim) = self.pods.get_mut(&pod.uid).filter(|it| it.eviction == awaited) else {
            return;
        };
        victim.eviction = match outcome {
            Outcome::Done | Outcome::Conflict if is_dry_run => Eviction::Deletable,
            Outcome::Done | Outcome::Conflict => Eviction::Deleted,
            Outcome::Refused(why) => Eviction::Refused(why),
            failure => {
                tracing::warn!(
                    "cannot delete the preempted pod {pod}, and will try again: {failure}"
                );
                victim.failures += 1;
                self.retries.insert((now + backoff(victim.failures), pod.uid.clone()));
                return;
            }
        };
        self.has_answers |= victim.eviction != Eviction::Deleted;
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
            let (name, node) = (PodName::of_job(&placement.job, uid), placement.node);
            let tags = Rc::clone(&placement.job.tags);
            let eviction = if tags.is_terminating() { Eviction::Deleted } else { Eviction::Asked };
            if eviction == Eviction::Asked {
                self.urgent_calls.push_back(Call::TryDelete(name.clone()));
                self.budgets.spend(cx, &tags);
            }
            let why =
                format!("Preempted by {preemptor} on node {}", cx.engine.cluster().name(node));
            let victim = Victim { name, node, tags, why, eviction, failures: 0 };
            self.victims.pods.entry(uid.clone()).or_insert(victim);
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
        let Some(victim) = self.victims.pods.remove(uid) else { return Ok(()) };
        self.victims.has_answers |= victim.eviction != Eviction::Deleted;
        cx.model.withdraw(cx.engine, uid)
    }

    /// Spares the victims that have not been deleted yet.
    pub(super) fn spare_all(&mut self, cx: &mut Context) -> Result {
        self.spare_where(cx, |_, victim| victim.eviction != Eviction::Deleted)
    }

    fn spare_where(
        &mut self,
        cx: &mut Context,
        is_spared: impl Fn(&Uid, &Victim) -> bool,
    ) -> Result {
        let mut spared = Vec::from_iter(self.victims.pods.extract_if(|uid, it| is_spared(uid, it)));
        spared.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (uid, victim) in spared {
            // The deletion of one that is being deleted may yet land.
            if victim.eviction != Eviction::Deleting {
                self.budgets.refund(cx, &victim.tags);
            }
            if let Eviction::Refused(_) = victim.eviction {
                self.unevictable.pass_over(cx, &uid);
            }
            cx.model.set_terminating(cx.engine, &uid, false)?;
        }
        Ok(())
    }

    /// Acts on the apiserver's answers, and tries calls again for as long as a launch waits for them.
    pub(super) fn tend_victims(&mut self, cx: &mut Context) -> Result {
        let now = cx.engine.now();
        if !std::mem::take(&mut self.victims.has_answers) && !self.victims.is_due(now) {
            return Ok(());
        }
        let mut wanted = HashSet::default();
        for launch in self.held.clone().iter().filter(|launch| !launch.victims.is_empty()) {
            if self.pursue_victims_of(cx, launch)? {
                wanted.extend(launch.victims.iter().cloned());
            }
        }
        let mut given_up = HashSet::default();
        while self.victims.is_due(now) {
            let (_, uid) = self.victims.retries.pop_first().expect("one is due");
            let call = match self.victims.pods.get(&uid).map(|it| (&it.eviction, it.name.clone())) {
                Some((Eviction::Asked, name)) => Call::TryDelete(name),
                Some((Eviction::Deleting, name)) => Call::Delete(name),
                _ => continue,
            };
            if wanted.contains(&uid) {
                self.urgent_calls.push_back(call);
            } else {
                given_up.insert(uid);
            }
        }
        self.spare_where(cx, |uid, victim| match victim.eviction {
            Eviction::Asked | Eviction::Deletable | Eviction::Refused(_) => !wanted.contains(uid),
            Eviction::Deleting | Eviction::Deleted => given_up.contains(uid),
        })
    }

    /// Deletes its victims once all can be deleted. False if it no longer wants them.
    fn pursue_victims_of(&mut self, cx: &mut Context, launch: &Rc<Launch>) -> Result<bool> {
        let members = Vec::from_iter(self.booked_in(launch).map(|(uid, _)| uid.clone()));
        let Some(first) = members.first() else { return Ok(false) };
        let victims = || launch.victims.iter().filter_map(|uid| self.victims.pods.get(uid));
        let is_asking = victims().any(|victim| victim.eviction == Eviction::Asked);
        let refusal = victims().find_map(|victim| match &victim.eviction {
            Eviction::Refused(why) => Some(format!("It cannot preempt {}: {why}", victim.name)),
            _ => None,
        });
        if let Some(why) = refusal {
            self.set_back(first, cx.engine.now(), why, false);
            return self.roll_back(cx, first).map(|()| false);
        }
        for uid in launch.victims.iter().filter(|_| !is_asking) {
            let victim = self.victims.pods.get_mut(uid);
            let Some(victim) = victim.filter(|it| it.eviction == Eviction::Deletable) else {
                continue;
            };
            victim.eviction = Eviction::Deleting;
            tracing::info!("pod {}: {}", victim.name, victim.why);
            self.urgent_calls
                .push_back(Call::MarkDisrupted(victim.name.clone(), victim.why.clone()));
            self.reports.note_preemption(victim.name.clone(), victim.why.clone());
            self.preempted += 1;
            if !self.pods.contains_key(uid) {
                self.leave_gang(uid);
            }
        }
        Ok(true)
    }
}
