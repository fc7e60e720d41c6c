//! A job from its booking until its first pod is bound. Up to then it can be rolled back whole.

use std::cell::Cell;
use std::rc::Rc;

use super::binding::{Booked, Stage};
use super::{Context, News, Scheduler, Uid};
use crate::cluster::{SECOND, Time};
use crate::engine::Entry;
use crate::failure::Result;

/// So often a job that waits for its victims looks whether there is room elsewhere.
const LOOK_EVERY: Time = 2 * SECOND;
/// A job waits so long for its volumes, as under kube-scheduler.
const PROVISIONING_TIMEOUT: Time = 600 * SECOND;

pub struct Launch {
    pub members: Vec<Uid>,
    pub victims: Vec<Uid>,
    since: Time,
    next_look: Cell<Time>,
    /// It waits for nothing but its first binding.
    is_let_go: Cell<bool>,
    /// One of its pods is bound, so the others must follow.
    has_begun: Cell<bool>,
}

impl Launch {
    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    pub fn is_let_go(&self) -> bool {
        self.is_let_go.get()
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next_look.get() <= now
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Go,
    Wait,
    RollBack,
}

impl Scheduler {
    /// Books what the engine has placed after its `earlier` placements of this iteration.
    pub(super) fn launch_placed(&mut self, cx: &mut Context, earlier: usize) -> Result {
        let made = cx.engine.last_placements().take(cx.engine.placed().len() - earlier);
        let mut made = Vec::from_iter(
            made.map(|(placement, decision)| (Rc::clone(placement), decision.clone())),
        );
        made.reverse();
        for (placement, decision) in &made {
            let facts = self.pods[&self.uids[&placement.job.id]].facts.clone();
            self.news.push(News::Booked(Box::new(facts.clone()), placement.node));
            cx.model.book(cx.engine, facts, (placement, decision));
        }
        let preempted = cx.engine.journal().iter().rev().map_while(|entry| match entry {
            Entry::Preempted(victim, by) => Some((Rc::clone(victim), Rc::clone(by))),
            _ => None,
        });
        let (evicted, preemptors): (Vec<_>, Vec<_>) = preempted.unzip();
        let uids = if evicted.is_empty() { Default::default() } else { cx.model.evicted() };
        let victims = Vec::from_iter(evicted.iter().map(|victim| uids[&victim.job.id].clone()));

        for job in made.chunk_by(|a, b| a.0.job.is_in_the_gang_of(&b.0.job)) {
            let has_preempted = preemptors.first().is_some_and(|by| by.id == job[0].0.job.job_id());
            let launch = Rc::new(Launch {
                members: job
                    .iter()
                    .map(|(placement, _)| self.uids[&placement.job.id].clone())
                    .collect(),
                victims: if has_preempted { victims.clone() } else { Vec::new() },
                since: cx.engine.now(),
                next_look: Cell::new(cx.engine.now() + LOOK_EVERY),
                is_let_go: Cell::new(false),
                has_begun: Cell::new(false),
            });
            for (uid, (placement, _)) in launch.members.iter().zip(job) {
                let node = cx.engine.cluster().name(placement.node).to_owned();
                self.pods.get_mut(uid).expect("it is pending").booking =
                    Some(Booked::new(Rc::clone(&launch), Rc::clone(placement), node));
                if has_preempted {
                    self.reports.note_change(uid.clone());
                }
            }
            self.held.push(launch);
        }
        preemptors.first().map_or(Ok(()), |by| self.evict(cx, &victims, by.name()))
    }

    /// Those of its pods that still have its booking.
    pub(super) fn booked_in<'a>(
        &'a self,
        launch: &'a Rc<Launch>,
    ) -> impl Iterator<Item = (&'a Uid, &'a Booked)> + Clone {
        let booked = launch
            .members
            .iter()
            .filter_map(|uid| Some((uid, self.pods.get(uid)?.booking.as_ref()?)));
        booked.filter(|(_, booked)| Rc::ptr_eq(&booked.launch, launch))
    }

    /// Lets go each launch that has nothing left to wait for. Its first pod goes alone, so that a gang
    /// which cannot be bound at all holds no bound pod.
    pub(super) fn review_launches(&mut self, cx: &mut Context) -> Result {
        for launch in std::mem::take(&mut self.held) {
            let Some(first) = self.booked_in(&launch).next().map(|(uid, _)| uid.clone()) else {
                continue;
            };
            match self.readiness(cx, &launch) {
                Readiness::Go => {
                    launch.is_let_go.set(true);
                    self.make_ready(&first)
                }
                Readiness::Wait => self.held.push(launch),
                Readiness::RollBack => self.roll_back(cx, &first)?,
            }
        }
        Ok(())
    }

    fn readiness(&mut self, cx: &mut Context, launch: &Rc<Launch>) -> Readiness {
        let (now, is_due) = (cx.engine.now(), launch.is_due(cx.engine.now()));
        if is_due {
            launch.next_look.set(now + LOOK_EVERY);
        }
        let members = self.booked_in(launch);
        if members.clone().any(|(_, booked)| !cx.engine.is_still_allowed(&booked.placement))
            || launch.victims.iter().any(|uid| self.unevictable.has(uid))
        {
            return Readiness::RollBack;
        }
        let unfit = Vec::from_iter(
            members.clone().filter(|(_, booked)| !cx.engine.still_fits(&booked.placement)),
        );
        let waits_for_others = unfit.iter().any(|(_, booked)| {
            self.victims.on(booked.placement.node).any(|uid| !self.unevictable.has(uid))
        });
        if waits_for_others || launch.victims.iter().any(|uid| self.victims.has(uid)) {
            let jobs = || {
                Vec::from_iter(members.clone().map(|(_, booked)| Rc::clone(&booked.placement.job)))
            };
            return if is_due && cx.engine.has_room_for(&jobs()) {
                Readiness::RollBack
            } else {
                Readiness::Wait
            };
        }
        if !unfit.is_empty() {
            return Readiness::RollBack;
        }
        if members.clone().any(|(uid, _)| self.pods[uid].not_before() > now) {
            return Readiness::Wait;
        }
        let with_claims = members
            .map(|(uid, _)| uid)
            .filter(|uid| !self.pods[*uid].facts.volume_claims.is_empty());
        let with_claims = Vec::from_iter(with_claims.cloned());
        match with_claims.iter().map(|uid| self.provide_volumes(cx, uid)).max() {
            Some(Readiness::Wait) if now - launch.since >= PROVISIONING_TIMEOUT => {
                with_claims.iter().for_each(|uid| {
                    self.set_back(uid, now, "Its volumes were not made in time.".into(), true)
                });
                Readiness::RollBack
            }
            readiness => readiness.unwrap_or(Readiness::Go),
        }
    }

    /// The pod is bound.
    pub(super) fn begin_launch_of(&mut self, uid: &str) {
        let booked = self.pods.get(uid).and_then(|pod| pod.booking.as_ref());
        let Some(launch) = booked.map(|booked| Rc::clone(&booked.launch)) else { return };
        // Somebody else has bound a pod of a launch that is still held, so that is planned anew.
        if booked.is_some_and(|booked| booked.stage == Stage::Held) && !launch.has_begun() {
            self.abandoned.extend(launch.members.iter().filter(|other| *other != uid).cloned());
        } else if !launch.has_begun.replace(true) {
            let held = self.booked_in(&launch).filter(|(_, booked)| booked.stage == Stage::Held);
            Vec::from_iter(held.map(|(uid, _)| uid.clone()))
                .iter()
                .for_each(|uid| self.make_ready(uid));
            self.mark_gang_stale(uid);
        }
    }

    /// Frees a pod's booking, and those of its whole job if none of the others can be bound.
    pub(super) fn roll_back(&mut self, cx: &mut Context, uid: &str) -> Result {
        let Some(booked) = self.pods.get(uid).and_then(|pod| pod.booking.as_ref()) else {
            return Ok(());
        };
        let members =
            Vec::from_iter(self.booked_in(&booked.launch).map(|(member, _)| member.clone()));
        let is_whole = !booked.launch.has_begun()
            && members.iter().all(|member| member == uid || !self.may_be_bound(member));
        let freed = if is_whole { members } else { vec![uid.to_owned()] };
        for uid in freed {
            self.pods.get_mut(&uid).expect("it is pending").booking = None;
            cx.model.unbook(cx.engine, &uid)?;
            self.mark_stale(&uid);
            self.news.push(News::Unbooked(uid));
        }
        Ok(())
    }

    /// Another replica may be binding from now on, so this one gives up all that it has not yet sent.
    pub fn step_down(&mut self, cx: &mut Context) -> Result {
        let unsent =
            self.pods.iter().filter(|(uid, pod)| pod.booking.is_some() && !self.may_be_bound(uid));
        let mut unsent = Vec::from_iter(unsent.map(|(uid, pod)| (pod.turn, uid.clone())));
        unsent.sort_unstable();
        unsent.iter().try_for_each(|(_, uid)| self.roll_back(cx, uid))?;
        self.urgent_calls.clear();
        self.reports.drop_unsent();
        self.claims.forget_selections();
        self.spare_all(cx)
    }
}
