//! Makes the scheduler's calls: several at once, within a rate, and only while this replica leads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kube::Client;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::call::{Call, Outcome};
use super::{Context, Lease, Scheduler};
use crate::cluster::Time;
use crate::config::KubernetesConfig;
use crate::engine::Engine;
use crate::failure::Result;
use crate::kubernetes::translation::facts::{Change, Update};
use crate::kubernetes::wall_clock;

const MOST_IN_FLIGHT: usize = 48;
/// Events of bindings get few connections, so that they never hold up a binding.
const MOST_IN_FLIGHT_FOR_NEWS: usize = 4;
/// The calls of so long a time can go at once. It is longer than the worker's tick.
const BURST: Duration = Duration::from_millis(100);
/// One iteration places jobs for at most so long, so that binding starts and the lease is renewed.
const TIME_FOR_OFFERS: Duration = Duration::from_millis(250);
/// A worker that retires has so long to finish the gangs that it has begun.
const DRAINING: Duration = Duration::from_secs(13);

pub struct Driver {
    pub scheduler: Scheduler,
    pub lease: Lease,
    client: Client,
    name: Rc<str>,
    calls: JoinSet<(Call, Outcome)>,
    /// How many calls have been made, and how many of those under way are no event.
    sequence: u64,
    busy: usize,
    /// The time between calls, and when the next may go.
    interval: Duration,
    next_call_at: Instant,

    /// The start of the term in which the scheduler has last acted.
    term: Option<Time>,
    /// When the last list of pods began. Only one from within the term has all that the last leader bound.
    listed_at: Time,
    relist: Rc<Notify>,
    has_asked_for_list: bool,
    /// The worker's watches work, and it has taken over.
    pub has_view: bool,
    retiring_since: Option<Instant>,
    /// By the call and its outcome.
    pub counts: BTreeMap<(&'static str, &'static str), u64>,
}

impl Driver {
    pub fn new(
        client: Client,
        settings: &KubernetesConfig,
        lease: Lease,
        relist: Rc<Notify>,
    ) -> Self {
        Self {
            scheduler: Scheduler::default(),
            lease,
            client,
            name: settings.scheduler_name.as_str().into(),
            calls: JoinSet::new(),
            sequence: 0,
            busy: 0,
            interval: Duration::try_from_secs_f64(settings.qps.recip()).unwrap_or_default(),
            next_call_at: Instant::now(),
            term: None,
            listed_at: 0,
            relist,
            has_asked_for_list: false,
            has_view: false,
            retiring_since: None,
            counts: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, cx: &mut Context, update: &Update) -> Result {
        if let Update::Pods(Change::Listed(listed_at, _)) = update {
            (self.listed_at, self.has_asked_for_list) = (*listed_at, false);
        }
        self.scheduler.apply(cx, update)
    }

    fn may_call(&self) -> bool {
        self.has_view && self.term.is_some() && self.term == self.lease.held_since()
    }

    fn may_act(&self) -> bool {
        self.may_call() && self.retiring_since.is_none()
    }

    fn term_to_be(&self) -> Option<Time> {
        self.lease.held_since().filter(|since| *since <= self.listed_at)
    }

    /// The rest of an iteration, after its events.
    pub fn step(&mut self, cx: &mut Context) -> Result {
        let term = self.term_to_be();
        if term != self.term {
            if std::mem::replace(&mut self.term, term).is_some() {
                tracing::warn!("this replica has lost the Lease, and stops binding");
                self.scheduler.step_down(cx)?;
            }
            term.inspect(|_| tracing::info!("this replica leads"));
        }
        let started = Instant::now();
        self.scheduler.step(cx, self.may_act(), || started.elapsed() < TIME_FOR_OFFERS)
    }

    /// Whether an iteration should come at once.
    pub fn has_work(&self) -> bool {
        self.term != self.term_to_be() || self.scheduler.has_work(self.may_act())
    }

    pub fn is_due(&self) -> bool {
        self.scheduler.is_due(self.may_act(), wall_clock())
    }

    /// Starts as many calls as may go now.
    pub fn dispatch(&mut self, engine: &Engine) {
        if self.lease.held_since() > Some(self.listed_at)
            && !std::mem::replace(&mut self.has_asked_for_list, true)
        {
            self.relist.notify_one();
        }
        while self.calls.len() < MOST_IN_FLIGHT
            && self.next_call_at <= Instant::now()
            && self.may_call()
        {
            let is_idle = self.busy == 0 && self.calls.len() < MOST_IN_FLIGHT_FOR_NEWS;
            let call = match self.retiring_since {
                None => self.scheduler.next_call(engine, wall_clock(), self.sequence, is_idle),
                Some(_) if self.scheduler.has_half_bound_gang() => {
                    self.scheduler.next_binding(engine, wall_clock())
                }
                Some(_) => None,
            };
            let Some(call) = call else { break };
            self.sequence += 1;
            self.busy += usize::from(!matches!(call, Call::Event { .. }));
            let earliest = Instant::now().checked_sub(BURST).unwrap_or(self.next_call_at);
            self.next_call_at = self.next_call_at.max(earliest) + self.interval;
            let (client, name) = (self.client.clone(), Rc::clone(&self.name));
            self.calls.spawn_local(async move {
                let outcome = call.make(&client, &name).await;
                (call, outcome)
            });
        }
    }

    /// Waits for a call to end, and takes in the outcomes of all that have. `None` if none is under way.
    pub async fn hear(&mut self) -> Option<()> {
        let first = self.calls.join_next().await?;
        let ended = Vec::from_iter(
            [first].into_iter().chain(std::iter::from_fn(|| self.calls.try_join_next())),
        );
        for (call, outcome) in ended.into_iter().map(|ended| ended.expect("a call does not panic"))
        {
            let count = self.counts.entry((call.name(), outcome.name())).or_default();
            *count += 1;
            match (&call, &outcome) {
                (_, Outcome::Throttled(pause)) => {
                    self.next_call_at = self.next_call_at.max(Instant::now() + *pause)
                }
                (
                    Call::Status { .. } | Call::Event { .. } | Call::MarkDisrupted(..),
                    Outcome::Refused(why),
                ) if count.is_power_of_two() => {
                    tracing::warn!("the apiserver refuses a pod's {}: {why}", call.name())
                }
                _ => {}
            }
            self.busy -= usize::from(!matches!(call, Call::Event { .. }));
            self.scheduler.hear(call, outcome, wall_clock());
        }
        Some(())
    }

    /// From now on it places nothing, and only finishes the gangs that it has begun.
    pub fn retire(&mut self) {
        self.retiring_since.get_or_insert_with(Instant::now);
    }

    pub fn has_retired(&self) -> bool {
        let is_done = self.busy == 0 && !(self.may_call() && self.scheduler.has_half_bound_gang());
        self.retiring_since.is_some_and(|since| is_done || since.elapsed() >= DRAINING)
    }

    pub fn leads(&self) -> bool {
        self.lease.held_since().is_some()
    }
}
