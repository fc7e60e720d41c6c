//! What happens when, in timed mode and in fill mode.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::rc::Rc;
use std::vec::IntoIter;

use smallvec::SmallVec;

use super::arrange::recorded_start;
use super::finishes::Finishes;
use crate::cluster::{Job, Placement, Request, Revision, Time};
use crate::engine::{Candidates, Engine, ReleaseReason};
use crate::failure::{Failure, Result};
use crate::input::{NodeEvent, NodeHappening};
use crate::process::is_stopping;

/// What decides where and when a request that is not pinned starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Starts {
    ByPolicy,
    /// The same, but the last so many requests are offered only after all others have been.
    PendingLast(usize),
    /// It never does, and a pinned one starts when it really did.
    AsRecorded,
}

impl Starts {
    fn due(self, request: &Request) -> Time {
        if self == Self::AsRecorded { recorded_start(request) } else { request.arrival }
    }
}

/// After the last event, a replay waits for so many wake-ups in a row at which nothing starts.
const MOST_IDLE_WAKES: u32 = 10_000;

#[derive(Clone, Copy)]
pub struct Progress {
    /// How many requests have arrived.
    pub arrived: u64,
    /// No event was left, and a wake-up has led to nothing. Its time is no part of the replay.
    pub is_idle: bool,
}

/// Called after each iteration.
pub trait Observer: FnMut(&Engine, Progress) -> Result {}
impl<F: FnMut(&Engine, Progress) -> Result> Observer for F {}

fn check_interrupt() -> Result {
    if is_stopping() { Err(Failure::Interrupted) } else { Ok(()) }
}

/// One job an iteration, whose members must stand together. Nothing leaves, and nothing is offered twice.
pub fn fill(
    engine: &mut Engine,
    requests: Vec<Request>,
    starts: Starts,
    mut observe: impl Observer,
) -> Result {
    let (total, mut requests) = (requests.len(), requests.into_iter().peekable());
    while let Some(request) = requests.next() {
        check_interrupt()?;
        engine.iterate(request.arrival, |engine| {
            let mut members: SmallVec<_, 1> = SmallVec::from([engine.arrive(request)]);
            while let Some(member) = requests.next_if(|next| next.is_in_the_gang_of(&members[0])) {
                members.push(engine.arrive(member));
            }
            engine.prepare_offers()?;
            let is_placed = match &members[0] {
                first if first.pinned_to.is_some() || starts == Starts::AsRecorded => false,
                first if first.gang.is_some() => engine.offer_gang(&members)?,
                only => engine.offer(only, Candidates::Feasible)?.node().is_some(),
            };
            for job in members.into_iter().filter(|_| !is_placed) {
                match job.pinned_to {
                    Some(node) => drop(engine.pin(job, node)?),
                    None => engine.give_up(job)?,
                }
            }
            Ok(())
        })?;
        observe(engine, Progress { arrived: (total - requests.len()) as u64, is_idle: false })?;
    }
    Ok(())
}

/// The clock jumps from event to event. Both lists must be in the order of their times.
pub fn timed(
    engine: &mut Engine,
    requests: Vec<Request>,
    events: Vec<NodeEvent>,
    starts: Starts,
    mut observe: impl Observer,
) -> Result {
    if starts != Starts::AsRecorded && requests.iter().any(|request| request.gang.is_some()) {
        engine.expect_gangs();
    }
    let total = requests.len();
    let mut events_ahead = EventQueue {
        arrivals: requests.into_iter().peekable(),
        events: events.into_iter().peekable(),
        finishes: Finishes::default(),
        departures: BTreeMap::new(),
        starts,
    };
    let (mut next, mut idle_wakes) = (events_ahead.next_event(engine), 0);
    while let Some(event) = next {
        check_interrupt()?;
        let (now, mut is_idle) =
            (engine.next_wake().map_or(event, |wake| wake.min(event)), idle_wakes > 0);
        engine.iterate(now, |engine| {
            events_ahead.apply_due(engine)?;
            engine.prepare_offers()?;
            engine.offer_waiting(|_| !is_stopping())?;
            check_interrupt()?;
            events_ahead.schedule_finishes(engine);
            is_idle &= engine.placed().is_empty();
            next = events_ahead.next_event(engine);
            idle_wakes = if next.is_some() {
                0
            } else if is_idle {
                idle_wakes + 1
            } else {
                1
            };
            next = next.or_else(|| engine.awaited_wake().filter(|_| idle_wakes <= MOST_IDLE_WAKES));
            if next.is_none() {
                engine.give_up_on_waiting()?;
            }
            Ok(())
        })?;
        observe(
            engine,
            Progress { arrived: (total - events_ahead.arrivals.len()) as u64, is_idle },
        )?;
    }
    Ok(())
}

struct EventQueue {
    arrivals: Peekable<IntoIter<Request>>,
    events: Peekable<IntoIter<NodeEvent>>,
    finishes: Finishes,
    /// By time and id: the jobs that will stop waiting.
    departures: BTreeMap<(Time, u64), Rc<Job>>,
    starts: Starts,
}

impl EventQueue {
    fn apply_due(&mut self, engine: &mut Engine) -> Result {
        let now = engine.now();
        while self.finishes.next_time(engine.cluster()).is_some_and(|time| time <= now) {
            let placement = self.finishes.pop();
            match next_revision(&placement, now - 1).filter(|_| end_of(&placement) != Some(now)) {
                Some(_) => self.revise(engine, &placement)?,
                None => engine.release(&placement, ReleaseReason::Finished)?,
            }
        }
        while let Some(NodeEvent { node, what, .. }) =
            self.events.next_if(|event| event.time <= now)
        {
            match what {
                NodeHappening::Action(action) => engine.apply(node, action)?,
                NodeHappening::Change(spec) => engine.update_node(node, *spec)?,
            }
        }
        engine.expire_drains()?;
        while let Some(request) = self.arrivals.next_if(|request| self.starts.due(request) <= now) {
            let job = engine.arrive(request);
            self.departures
                .extend(departure_of(&job).map(|time| ((time, job.id), Rc::clone(&job))));
            match (self.starts, job.pinned_to) {
                (Starts::AsRecorded, None) => engine.hold(job),
                _ => engine.admit(job)?,
            }
            if self.starts == Starts::PendingLast(self.arrivals.len()) {
                break;
            }
        }
        while let Some(due) = self.departures.first_entry().filter(|first| first.key().0 <= now) {
            engine.withdraw(&due.remove())?;
        }
        Ok(())
    }

    /// Gives a running job the last of its revisions that are due.
    fn revise(&mut self, engine: &mut Engine, placement: &Rc<Placement>) -> Result {
        let (now, revisions) = (engine.now(), revisions_of(placement));
        let due = revisions.partition_point(|revision| revision.after <= now - placement.since());
        let revised = engine.revise(placement, &revisions[due - 1])?;
        self.schedule(&revised, now);
        Ok(())
    }

    fn schedule_finishes(&mut self, engine: &Engine) {
        engine.placed().iter().for_each(|placement| self.schedule(placement, engine.now() - 1));
    }

    /// Queues what next happens to a placement: a revision that is due after `past`, or its end.
    fn schedule(&mut self, placement: &Rc<Placement>, past: Time) {
        if let Some(time) =
            [next_revision(placement, past), end_of(placement)].into_iter().flatten().min()
        {
            self.finishes.add(time, Rc::clone(placement));
        }
    }

    fn next_event(&mut self, engine: &Engine) -> Option<Time> {
        let (arrival, event) = (
            self.arrivals.peek().map(|request| self.starts.due(request)),
            self.events.peek().map(|event| event.time),
        );
        let departure = self.departures.keys().next().map(|(time, _)| *time);
        [
            self.finishes.next_time(engine.cluster()),
            departure,
            event,
            engine.next_deadline(),
            arrival,
        ]
        .into_iter()
        .flatten()
        .min()
    }
}

fn departure_of(job: &Job) -> Option<Time> {
    Some(job.arrival.saturating_add(job.history.as_ref()?.leaves_after?))
}

fn end_of(placement: &Placement) -> Option<Time> {
    let finish = placement.job.duration.map(|duration| placement.since().saturating_add(duration));
    let departure = departure_of(&placement.job).map(|time| time.max(placement.since()));
    finish.into_iter().chain(departure).min()
}

fn revisions_of(placement: &Placement) -> &[Revision] {
    placement.job.history.as_ref().map_or(&[], |history| &history.revisions)
}

/// When the first revision after `past` is due.
fn next_revision(placement: &Placement, past: Time) -> Option<Time> {
    let (revisions, due) = (revisions_of(placement), |revision: &Revision| {
        placement.since().saturating_add(revision.after)
    });
    revisions.get(revisions.partition_point(|revision| due(revision) <= past)).map(due)
}
