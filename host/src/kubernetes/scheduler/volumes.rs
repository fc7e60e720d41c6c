//! Who uses each volume claim, and the volumes that are made for a pod's node.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::call::{Call, Outcome};
use super::launch::Readiness;
use super::report::Why;
use super::{Context, Pending, Scheduler, Uid};
use crate::cluster::Time;
use crate::failure::Result;
use crate::kubernetes::translation::References;
use crate::kubernetes::translation::facts::PodFacts;
use crate::kubernetes::translation::objects::{CSINode, Object};

/// A namespace and a name.
type ClaimName = (String, String);

#[derive(Default)]
pub struct Claims {
    /// The pods that have a claim and have not ended, whichever their scheduler.
    pods: HashMap<Uid, PodFacts>,
    users: HashMap<ClaimName, BTreeSet<Uid>>,
    /// The claims that we have given a node, and whether the watch has shown that.
    selections: HashMap<ClaimName, bool>,
}

impl Claims {
    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    pub fn forget_selections(&mut self) {
        self.selections.clear();
    }

    fn users_of(&self, namespace: &str, name: &str) -> Vec<Uid> {
        self.users
            .get(&(namespace.to_owned(), name.to_owned()))
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }
}

impl Scheduler {
    pub(super) fn follow_claims(&mut self, facts: &PodFacts) {
        if facts.volume_claims.is_empty() || facts.has_ended {
            return;
        }
        let earlier = self.claims.pods.insert(facts.uid.clone(), facts.clone());
        if earlier.is_none_or(|earlier| earlier.node != facts.node) {
            for name in &facts.volume_claims {
                self.claims
                    .users
                    .entry((facts.namespace.clone(), name.clone()))
                    .or_default()
                    .insert(facts.uid.clone());
                self.wake_kept_out(&facts.namespace, name, facts.node.is_some());
            }
        }
    }

    pub(super) fn leave_claims(&mut self, uid: &str) {
        let Some(facts) = self.claims.pods.remove(uid) else { return };
        for name in &facts.volume_claims {
            let claim = (facts.namespace.clone(), name.clone());
            if self
                .claims
                .users
                .get_mut(&claim)
                .is_some_and(|users| users.remove(uid) && users.is_empty())
            {
                self.claims.users.remove(&claim);
                self.claims.selections.remove(&claim);
            }
            self.wake_kept_out(&facts.namespace, name, false);
        }
    }

    /// Looks again at the users of a claim that are kept out of the queue, and perhaps at its only other one.
    fn wake_kept_out(&mut self, namespace: &str, name: &str, is_taken: bool) {
        let Some(users) = self.claims.users.get(&(namespace.to_owned(), name.to_owned())) else {
            return;
        };
        let pending = users.iter().filter_map(|uid| Some((uid, self.pods.get(uid)?)));
        let affected = pending
            .filter(|(_, pod)| pod.booking.is_none() && (is_taken || pod.obstacle.is_some()));
        self.stale.extend(affected.map(|(uid, pod)| (pod.turn, uid.clone())));
    }

    /// What keeps a pod out of the queue though each of its claims could be used.
    pub(super) fn check_claims(&self, references: &References, pod: &Pending) -> Result<(), Why> {
        for name in &pod.facts.volume_claims {
            let Ok(claim) = references.claim(&pod.facts.namespace, name) else { continue };
            let why =
                |what: &str| Err(Why::new("Waiting", format!("Its volume claim `{name}` {what}.")));
            if claim.is_being_deleted {
                return why("is being deleted");
            }
            if !claim.driver.is_empty() && references.unread.contains(CSINode::KEY) {
                return why("may be over a node's limit, and Berth cannot read csinodes");
            }
            if claim.is_for_one_pod
                && let Some(other) = self.other_holder(pod, name)
            {
                return why(&format!("is ReadWriteOncePod, and the pod `{other}` has it"));
            }
        }
        Ok(())
    }

    /// A pod that has the claim, or is before this one in line for it.
    fn other_holder(&self, pod: &Pending, claim: &str) -> Option<&str> {
        let holds = |uid: &Uid| match self.pods.get(uid) {
            Some(other) => other.booking.is_some() || other.queued().is_some(),
            None => self.claims.pods[uid].node.is_some(),
        };
        let holder = self
            .claims
            .users_of(&pod.facts.namespace, claim)
            .into_iter()
            .find(|uid| *uid != pod.facts.uid && holds(uid))?;
        Some(&self.claims.pods[&holder].name)
    }

    /// A claim, or its volume, has changed.
    pub(super) fn follow_claim(&mut self, cx: &mut Context, namespace: &str, name: &str) -> Result {
        let (key, references) =
            ((namespace.to_owned(), name.to_owned()), &cx.model.translator.references);
        let users = self.claims.users_of(namespace, name);
        let selection = references
            .claim(namespace, name)
            .ok()
            .filter(|claim| !claim.is_bound)
            .map(|claim| claim.selected_node);
        match (selection, self.claims.selections.get(&key)) {
            (Some(Some(_)), _) if !users.is_empty() => _ = self.claims.selections.insert(key, true),
            (Some(None), Some(true)) => {
                let why = format!(
                    "The provisioner of its volume claim `{name}` has asked for another node."
                );
                self.fail_selection(&key, cx.engine.now(), &why);
            }
            (None, _) => _ = self.claims.selections.remove(&key),
            _ => {}
        }
        self.recount_volumes(cx, Some(users))
    }

    fn fail_selection(&mut self, claim: &ClaimName, now: Time, why: &str) {
        self.claims.selections.remove(claim);
        for uid in self.claims.users_of(&claim.0, &claim.1) {
            if self.pods.get(&uid).is_some_and(|pod| pod.booking.is_some())
                && !self.may_be_bound(&uid)
            {
                self.set_back(&uid, now, why.to_owned(), true);
                self.give_up(&uid, now);
            }
        }
    }

    /// Translates these pods with claims again, or all of them. A pod can be seen before its volume is.
    pub(super) fn recount_volumes(&mut self, cx: &mut Context, uids: Option<Vec<Uid>>) -> Result {
        let mut uids = uids.unwrap_or_else(|| self.claims.uids().cloned().collect());
        uids.sort_unstable();
        for uid in uids {
            self.mark_stale(&uid);
            if cx.model.is_bound(&uid) && !self.victims.has(&uid) {
                cx.model.set_pod(cx.engine, &self.claims.pods[&uid])?;
            }
        }
        Ok(())
    }

    /// Has a booked pod's missing volumes made, and says whether it can be bound.
    pub(super) fn provide_volumes(&mut self, cx: &mut Context, uid: &Uid) -> Readiness {
        let (pod, references) = (&self.pods[uid], &cx.model.translator.references);
        let (Some(booked), namespace) = (&pod.booking, &pod.facts.namespace) else {
            return Readiness::RollBack;
        };
        if self.check_claims(references, pod).is_err() {
            return Readiness::RollBack;
        }
        let mut readiness = Readiness::Go;
        for name in &pod.facts.volume_claims {
            let claim = match references.claim(namespace, name) {
                Ok(claim) => claim,
                // The watch of volumes can be behind that of claims.
                Err(_) if references.has_volume(namespace, name) => {
                    readiness = Readiness::Wait;
                    continue;
                }
                Err(_) => return Readiness::RollBack,
            };
            let label = |key: &str| cx.engine.cluster().label(booked.placement.node, key);
            if !claim.terms.is_empty() && !claim.terms.iter().any(|term| term.matches(label)) {
                return Readiness::RollBack;
            }
            if claim.is_bound {
                continue;
            }
            readiness = Readiness::Wait;
            let key = (namespace.clone(), name.clone());
            if claim.selected_node.is_none() && !self.claims.selections.contains_key(&key) {
                let (version, node) = (claim.version.to_owned(), booked.node.clone());
                self.urgent_calls.push_back(Call::SelectNode {
                    namespace: namespace.clone(),
                    claim: name.clone(),
                    version,
                    node,
                });
                self.reports.note_change(uid.clone());
                self.claims.selections.insert(key, false);
            } else if claim.selected_node.is_some() {
                self.claims.selections.insert(key, true);
            }
        }
        readiness
    }

    pub(super) fn hear_of_selection(
        &mut self,
        namespace: &str,
        name: &str,
        outcome: Outcome,
        now: Time,
    ) {
        let claim = (namespace.to_owned(), name.to_owned());
        match outcome {
            Outcome::Done => {}
            Outcome::Conflict | Outcome::Throttled(_) => _ = self.claims.selections.remove(&claim),
            failure => self.fail_selection(
                &claim,
                now,
                &format!("Giving its volume claim `{name}` a node failed: {failure}"),
            ),
        }
    }
}
