//! Which call goes next, and what follows from its outcome.
//!
//! The apiserver checks nothing, so each pod is checked against its node just before it is bound. Room
//! is never freed while a call that would fill it can still land.

use std::cmp::Reverse;
use std::rc::Rc;

use super::call::{Call, Outcome, PodName, SERVER_TIMEOUT};
use super::launch::Launch;
use super::{Context, Scheduler, Uid, backoff};
use crate::cluster::{Placement, SECOND, Time};
use crate::engine::Engine;
use crate::failure::Result;
use crate::kubernetes::model::Model;

/// After so many failures in a row, a pod's booking is given up, and it is placed anew.
const TRIES: u32 = 4;
/// A call that has had no answer can land for so long after we have stopped waiting for one.
const DOUBT: Time = SERVER_TIMEOUT.as_micros() as Time + 2 * SECOND;
/// So many nodes on which a pod has failed are remembered.
const REMEMBERED_NODES: usize = 8;

/// The rest of a gang goes first, then the highest priority, and then the order of booking.
pub type BindingTurn = (Reverse<bool>, Reverse<i32>, u64);

pub struct Booked {
    pub launch: Rc<Launch>,
    pub placement: Rc<Placement>,
    pub node: String,
    pub stage: Stage,
    /// Until when an earlier call, whose outcome is unknown, can land.
    doubt: Option<Time>,
    /// It is not tried again, but stays until the doubt is settled.
    is_given_up: bool,
    tries: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It waits for its launch.
    Held,
    Ready,
    InFlight,
    /// It is ready again at this time.
    Pausing(Time),
    /// It was bound at this time, and the watch has yet to show that.
    Bound(Time),
}

impl Booked {
    pub fn new(launch: Rc<Launch>, placement: Rc<Placement>, node: String) -> Self {
        Self {
            launch,
            placement,
            node,
            stage: Stage::Held,
            doubt: None,
            is_given_up: false,
            tries: 0,
        }
    }
}

impl Scheduler {
    fn booking_mut(&mut self, uid: &str) -> Option<&mut Booked> {
        self.pods.get_mut(uid)?.booking.as_mut()
    }

    pub(super) fn may_be_bound(&self, uid: &str) -> bool {
        let booked = self.pods.get(uid).and_then(|pod| pod.booking.as_ref());
        booked.is_some_and(|it| {
            it.doubt.is_some() || matches!(it.stage, Stage::InFlight | Stage::Bound(_))
        })
    }

    pub(super) fn was_bound_before(&self, model: &Model, uid: &str, time: Time) -> bool {
        let stage = self.pods.get(uid).and_then(|pod| Some(pod.booking.as_ref()?.stage));
        model.is_bound(uid) || matches!(stage, Some(Stage::Bound(at)) if at < time)
    }

    pub(super) fn make_ready(&mut self, uid: &str) {
        self.turns += 1;
        let Some(booked) = self.pods.get_mut(uid).and_then(|pod| pod.booking.as_mut()) else {
            return;
        };
        let job = &booked.placement.job;
        booked.stage = Stage::Ready;
        let turn = (
            Reverse(booked.launch.has_begun() || job.is_remainder),
            Reverse(job.priority),
            self.turns,
        );
        self.ready.insert(turn, uid.to_owned());
    }

    pub(super) fn pass_time(&mut self, cx: &mut Context) -> Result {
        let now = cx.engine.now();
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            let (_, uid) = self.timers.pop_first().expect("it was just seen");
            match self.booking_mut(&uid).map(|booked| booked.stage) {
                Some(Stage::Pausing(until)) if until <= now => self.make_ready(&uid),
                Some(_) => {}
                None => self.mark_stale(&uid),
            }
        }
        self.tend_victims(cx)?;
        self.budgets.pass_time(cx);
        self.unevictable.pass_time(cx);
        Ok(())
    }

    /// Whether a gang has some pods bound, and others that are ready for that.
    pub fn has_half_bound_gang(&self) -> bool {
        self.ready.first_key_value().is_some_and(|((Reverse(has_begun), ..), _)| *has_begun)
    }

    /// `sequence` counts the calls so far. `is_idle` says that none that matters is under way.
    pub fn next_call(
        &mut self,
        engine: &Engine,
        now: Time,
        sequence: u64,
        is_idle: bool,
    ) -> Option<Call> {
        // Autoscalers act on statuses, so a flood of bindings must leave them some room.
        let status = (sequence % 8 == 7).then(|| self.reports.next_call()).flatten();
        let next = status
            .or_else(|| self.urgent_calls.pop_front())
            .or_else(|| self.next_binding(engine, now));
        next.or_else(|| self.reports.next_call())
            .or_else(|| is_idle.then(|| self.reports.next_news())?)
    }

    pub fn next_binding(&mut self, engine: &Engine, now: Time) -> Option<Call> {
        while let Some((_, uid)) = self.ready.pop_first() {
            let Some(pod) = self.pods.get(&uid) else { continue };
            let Some(booked) = pod.booking.as_ref().filter(|booked| booked.stage == Stage::Ready)
            else {
                continue;
            };
            let fits = match booked.launch.has_begun() {
                true => self.still_fits(engine, booked),
                false => self.booked_in(&booked.launch).all(|(_, it)| self.still_fits(engine, it)),
            };
            let (name, node) = (PodName::of(&pod.facts), booked.node.clone());
            let call = match booked.is_given_up {
                true => Call::Verify(name),
                false if fits => Call::Bind(name, node),
                false => {
                    self.give_up(&uid, now);
                    continue;
                }
            };
            self.booking_mut(&uid)?.stage = Stage::InFlight;
            return Some(call);
        }
        None
    }

    /// A launch that is held counts beside its victims, but takes no room before they are gone.
    fn still_fits(&self, engine: &Engine, booked: &Booked) -> bool {
        let held = self.held.iter().flat_map(|launch| self.booked_in(launch));
        engine.still_fits_without(&booked.placement, held.map(|(_, other)| &*other.placement))
    }

    pub fn hear(&mut self, call: Call, outcome: Outcome, now: Time) {
        match call {
            Call::Bind(pod, node) => {
                if outcome == Outcome::Done {
                    self.reports.note_binding(&pod, &node);
                }
                self.hear_of_binding(&pod.uid, outcome, now)
            }
            Call::Verify(pod) => self.hear_of_verification(&pod.uid, outcome, now),
            Call::TryDelete(pod) => self.victims.hear(&pod, true, outcome, now),
            Call::MarkDisrupted(pod, _) if !self.victims.is_being_deleted(&pod.uid) => {}
            Call::MarkDisrupted(pod, _) => self.urgent_calls.push_back(Call::Delete(pod)),
            Call::Delete(pod) => self.victims.hear(&pod, false, outcome, now),
            Call::SelectNode { namespace, claim, .. } => {
                self.hear_of_selection(&namespace, &claim, outcome, now)
            }
            Call::Status { .. } | Call::Event { .. } => {}
        }
    }

    fn hear_of_binding(&mut self, uid: &Uid, outcome: Outcome, now: Time) {
        let Some(booked) = self.booking_mut(uid).filter(|booked| booked.stage == Stage::InFlight)
        else {
            return;
        };
        let why = match outcome {
            Outcome::Done => {
                booked.stage = Stage::Bound(now);
                return self.begin_launch_of(uid);
            }
            // It is bound or gone, which the watch is about to show. If not, we look for ourselves.
            Outcome::Conflict => {
                booked.doubt.get_or_insert(now + SECOND);
                return self.give_up(uid, now);
            }
            Outcome::Throttled(_) => return self.make_ready(uid),
            Outcome::Refused(why) => why,
            Outcome::Unknown(why) => {
                booked.doubt = Some(now + DOUBT);
                why
            }
        };
        booked.tries += 1;
        let keeps_room =
            (booked.doubt.is_some() || booked.launch.has_begun()) && booked.tries < TRIES;
        let why = format!("Binding it to {} failed: {why}", booked.node);
        self.set_back(uid, now, why, !keeps_room);
        if keeps_room {
            self.pause(uid, self.pods[uid].not_before())
        } else {
            self.give_up(uid, now)
        }
    }

    fn hear_of_verification(&mut self, uid: &Uid, outcome: Outcome, now: Time) {
        let Some(booked) = self.booking_mut(uid).filter(|booked| booked.stage == Stage::InFlight)
        else {
            return;
        };
        if outcome == Outcome::Done {
            booked.doubt = None;
            if self.pods[uid].not_before() == 0 {
                self.set_back(uid, now, "The apiserver did not take its binding.".into(), false);
            }
            self.give_up(uid, now);
        } else {
            self.pause(uid, now + 2 * SECOND);
        }
    }

    fn pause(&mut self, uid: &Uid, until: Time) {
        self.booking_mut(uid).into_iter().for_each(|booked| booked.stage = Stage::Pausing(until));
        self.timers.insert((until, uid.clone()));
    }

    /// Has a booking rolled back, once it is certain that the pod is not bound.
    pub(super) fn give_up(&mut self, uid: &Uid, now: Time) {
        let Some(booked) = self.booking_mut(uid) else { return };
        booked.is_given_up = true;
        match booked.doubt {
            Some(until) => self.pause(uid, until.max(now)),
            None => {
                booked.stage = Stage::Pausing(Time::MAX);
                self.abandoned.push(uid.clone());
            }
        }
    }

    /// Notes a failure, after which the pod backs off.
    pub(super) fn set_back(&mut self, uid: &Uid, now: Time, why: String, avoids_the_node: bool) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        tracing::warn!("pod {}: {why}", pod.facts.full_name());
        let setbacks = pod.setbacks.get_or_insert_default();
        setbacks.count += 1;
        (setbacks.last, setbacks.not_before) = (why, now + backoff(setbacks.count));
        if let Some(booked) = pod.booking.as_ref().filter(|_| avoids_the_node) {
            setbacks.nodes.truncate(REMEMBERED_NODES - 1);
            setbacks.nodes.push_front(booked.node.clone());
        }
        self.timers.insert((setbacks.not_before, uid.clone()));
    }
}
