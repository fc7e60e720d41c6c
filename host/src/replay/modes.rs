//! What happens when, in timed mode and in fill mode.

use std::cmp::{Ordering, Reverse};
use std::iter::Peekable;
use std::rc::Rc;
use std::vec::IntoIter;

use dary_heap::QuaternaryHeap;

use crate::cluster::{Placement, Request, Time};
use crate::engine::{Candidates, Choice, Engine, ReleaseReason};
use crate::failure::{Failure, Result};
use crate::input::NodeEvent;
use crate::process::is_stopping;

/// Called after each iteration, with how many requests have arrived.
pub trait Observer: FnMut(&Engine, u64) -> Result {}
impl<F: FnMut(&Engine, u64) -> Result> Observer for F {}

fn check_interrupt() -> Result {
    if is_stopping() { Err(Failure::Interrupted) } else { Ok(()) }
}

/// One request an iteration. Nothing leaves, and nothing is offered twice.
pub fn fill(engine: &mut Engine, requests: Vec<Request>, mut observe: impl Observer) -> Result {
    for (arrived, request) in (1..).zip(requests) {
        check_interrupt()?;
        engine.iterate(request.arrival, |engine| {
            let job = engine.arrive(request);
            engine.prepare_offers()?;
            if let Some(node) = job.pinned_to {
                engine.pin(job, node)?;
            } else if !matches!(engine.offer(&job, Candidates::Feasible)?, Choice::Node(_)) {
                engine.give_up(job)?;
            }
            Ok(())
        })?;
        observe(engine, arrived)?;
    }
    Ok(())
}

/// The clock jumps from event to event. Both lists must be in the order of their times.
pub fn timed(
    engine: &mut Engine,
    requests: Vec<Request>,
    events: Vec<NodeEvent>,
    mut observe: impl Observer,
) -> Result {
    let total = requests.len();
    let mut events_ahead = EventQueue {
        arrivals: requests.into_iter().peekable(),
        events: events.into_iter().peekable(),
        finishes: QuaternaryHeap::new(),
        placements: 0,
    };
    let mut next = events_ahead.next_event(engine);
    while let Some(event) = next {
        check_interrupt()?;
        let now = engine.next_wake().map_or(event, |wake| wake.min(event));
        engine.iterate(now, |engine| {
            events_ahead.apply_due(engine)?;
            engine.prepare_offers()?;
            engine.offer_waiting(|| !is_stopping())?;
            check_interrupt()?;
            events_ahead.schedule_finishes(engine);
            next = events_ahead.next_event(engine);
            if next.is_none() {
                engine.give_up_on_waiting()?;
            }
            Ok(())
        })?;
        observe(engine, (total - events_ahead.arrivals.len()) as u64)?;
    }
    Ok(())
}

struct EventQueue {
    arrivals: Peekable<IntoIter<Request>>,
    events: Peekable<IntoIter<NodeEvent>>,
    /// Half as deep as a binary heap, where each level is a cache miss.
    finishes: QuaternaryHeap<Finish>,
    placements: u64,
}

impl EventQueue {
    fn apply_due(&mut self, engine: &mut Engine) -> Result {
        let now = engine.now();
        while self.next_finish().is_some_and(|time| time <= now) {
            let finish = self.finishes.pop().expect("it was just seen");
            engine.release(&finish.placement, ReleaseReason::Finished)?;
        }
        while let Some(event) = self.events.next_if(|event| event.time <= now) {
            engine.apply(event.node, event.action)?;
        }
        engine.expire_drains()?;
        while let Some(request) = self.arrivals.next_if(|request| request.arrival <= now) {
            let job = engine.arrive(request);
            engine.admit(job)?;
        }
        Ok(())
    }

    fn schedule_finishes(&mut self, engine: &Engine) {
        for placement in engine.placed() {
            self.placements += 1;
            if let Some(duration) = placement.job.duration {
                let due = Reverse((engine.now().saturating_add(duration), self.placements));
                self.finishes.push(Finish { due, placement: Rc::clone(placement) });
            }
        }
    }

    fn next_finish(&mut self) -> Option<Time> {
        // An evicted placement never finishes.
        while !self.finishes.peek()?.placement.is_resident() {
            self.finishes.pop();
        }
        self.finishes.peek().map(|finish| finish.due.0.0)
    }

    fn next_event(&mut self, engine: &Engine) -> Option<Time> {
        let (arrival, event) = (
            self.arrivals.peek().map(|request| request.arrival),
            self.events.peek().map(|event| event.time),
        );
        [self.next_finish(), event, engine.next_deadline(), arrival].into_iter().flatten().min()
    }
}

/// The earliest is the greatest. At one instant, work finishes in the order in which it was placed.
struct Finish {
    due: Reverse<(Time, u64)>,
    placement: Rc<Placement>,
}

impl Ord for Finish {
    fn cmp(&self, other: &Self) -> Ordering {
        self.due.cmp(&other.due)
    }
}

impl PartialOrd for Finish {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Finish {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl Eq for Finish {}
