//! The room that is kept for pods which are not bound yet.

use std::rc::Rc;

use super::{Model, State, Tracked, present};
use crate::cluster::{Job, Placement, SECOND, Time};
use crate::config::LiveMode;
use crate::engine::{Decision, Engine};
use crate::failure::Result;
use crate::kubernetes::protocol::Booking;
use crate::kubernetes::translation::facts::PodFacts;

/// A pod without a booking is remembered for so long, so that its retries count as one arrival.
const UNPLACED_MEMORY: Time = 30 * SECOND;

impl Model {
    /// False for a pod that is known to be bound or deleted.
    pub fn may_be_pending(&self, uid: &str) -> bool {
        !self.is_bound(uid) && !self.deleted.iter().any(|uids| uids.contains(uid))
    }

    pub fn is_bound(&self, uid: &str) -> bool {
        self.pods.get(uid).is_some_and(|pod| pod.state.is_bound())
    }

    pub fn placement_of(&self, uid: &str) -> Option<&Rc<Placement>> {
        self.pods.get(uid)?.placement.as_ref()
    }

    pub fn job_of(&self, uid: &str) -> Option<&Rc<Job>> {
        self.pods.get(uid).map(|pod| &pod.job)
    }

    /// Starts an offer, and drops the booking of an earlier one. Follow it with `end_offer`.
    pub fn begin_offer(&mut self, engine: &mut Engine, facts: &PodFacts) -> Result<Rc<Job>> {
        let (job, earlier) = self.take(engine, facts);
        earlier.map_or(Ok(()), |earlier| self.let_go(engine, earlier))?;
        Ok(job)
    }

    /// Books the engine's last placement, if the offer made one.
    pub fn end_offer(&mut self, engine: &Engine, pod: PodFacts, job: Rc<Job>, is_placed: bool) {
        match engine.last_placements().next().filter(|_| is_placed) {
            Some(placed) => self.book(engine, pod, placed),
            None => {
                let state = State::Unplaced { until: engine.now() + UNPLACED_MEMORY };
                self.track(&pod.uid, Tracked { job, state, placement: None });
            }
        }
    }

    /// Holds a placement of the present iteration for the pod. Berth's own scheduler ends its bookings itself.
    pub fn book(&mut self, engine: &Engine, pod: PodFacts, placed: (&Rc<Placement>, &Decision)) {
        let (settings, since) = (&self.translator.config.kubernetes, engine.now());
        let timeout =
            if settings.mode == LiveMode::Scheduler { Time::MAX } else { settings.booking_timeout };
        let node = engine.cluster().name(placed.0.node).into();
        self.hold(Booking { pod, node, since, until: since.saturating_add(timeout) }, placed);
    }

    fn hold(&mut self, booking: Booking, (placement, decision): (&Rc<Placement>, &Decision)) {
        let (uid, job) = (booking.pod.uid.clone(), Rc::clone(&placement.job));
        self.counts.open_bookings += 1;
        let state = State::Booked(Box::new((booking, decision.clone())));
        self.track(&uid, Tracked { job, state, placement: Some(Rc::clone(placement)) });
    }

    /// Frees a pod's room, unless it is bound.
    pub fn unbook(&mut self, engine: &mut Engine, uid: &str) -> Result {
        if self.is_bound(uid) { Ok(()) } else { self.forget(engine, uid) }
    }

    /// Gives a pod that is about to be seen on a node this job, which knows its gang.
    pub fn expect(&mut self, uid: &str, job: Rc<Job>) {
        self.track(uid, Tracked { job, state: State::Unplaced { until: 0 }, placement: None });
    }

    fn track(&mut self, uid: &str, pod: Tracked) {
        self.expiries.extend(pod.state.until().map(|until| ((until, pod.job.id), uid.into())));
        self.pods.insert(uid.into(), pod);
    }

    /// The pods that have been offered, and are not bound yet.
    pub fn unbound(&self) -> usize {
        self.expiries.len()
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.expiries.first_key_value().map(|((until, _), _)| *until)
    }

    pub fn expire(&mut self, engine: &mut Engine) -> Result {
        while let Some(due) =
            self.expiries.first_entry().filter(|first| first.key().0 <= engine.now())
        {
            let uid = due.remove();
            self.forget(engine, &uid)?;
        }
        Ok(())
    }

    pub fn bookings(&self) -> Vec<Booking> {
        let states = self.expiries.values().map(|uid| &self.pods[uid].state);
        states
            .filter_map(|state| {
                if let State::Booked(booked) = state { Some(booked.0.clone()) } else { None }
            })
            .collect()
    }

    /// Takes over the bookings of another worker, but for pods that we know better already.
    pub fn adopt(&mut self, engine: &mut Engine, bookings: Vec<Booking>) -> Result {
        for booking in bookings {
            let node = present(engine, &booking.node);
            if let Some(node) = node.filter(|_| self.may_be_pending(&booking.pod.uid)) {
                let job = self.begin_offer(engine, &booking.pod)?;
                engine.pin(job, node)?;
                self.hold(
                    booking,
                    engine.last_placements().next().expect("the pod was just placed"),
                );
            }
        }
        Ok(())
    }
}
