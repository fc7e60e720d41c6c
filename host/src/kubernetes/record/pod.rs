//! One pod of a recording, from when it is first seen until it ends.

use std::rc::Rc;

use super::gang::GangRecord;
use crate::cluster::{Catalog, Request, Time};
use crate::config::{KubernetesConfig, LiveMode};
use crate::kubernetes::tables::PodHistory;
use crate::kubernetes::translation::facts::{PREEMPTED, PodFacts};
use crate::kubernetes::translation::{Translated, Translator};

/// When a pod is first seen, which says what it means if it is bound already.
#[derive(Clone, Copy, PartialEq)]
pub enum Sighting {
    AtTheStart,
    AtItsCreation,
    Late,
}

pub struct PodRecord {
    pub name: String,
    /// The latest.
    pub facts: PodFacts,
    pub seen_at: Time,
    pub gang: Option<Rc<GangRecord>>,
    /// Since when it has had no scheduling gate.
    ready_at: Option<Time>,
    had_to_wait: bool,
    /// When Berth first queued it as the scheduler, and in which place.
    queued: Option<(Time, u64)>,
    was_there: bool,
    /// Why no policy would have placed it.
    bypass: Option<&'static str>,
    /// When it got its room: by a booking, or else by its binding.
    started: Option<Time>,
    /// What it was at its binding, and what it is at present.
    run: Option<(Translated, Request)>,
}

impl PodRecord {
    pub fn new(
        name: String,
        time: Time,
        facts: &PodFacts,
        sighting: Sighting,
        settings: &KubernetesConfig,
    ) -> Self {
        let is_anothers =
            settings.mode != LiveMode::Observe && facts.scheduler != settings.scheduler_name;
        let bypass = match facts.node {
            _ if facts.is_daemon() => None,
            _ if is_anothers => Some("being another scheduler's"),
            Some(_) if sighting == Sighting::AtItsCreation => Some("naming its own node"),
            _ => None,
        };
        let was_there = facts.node.is_some() && sighting == Sighting::AtTheStart;
        Self {
            name,
            facts: facts.clone(),
            seen_at: time,
            gang: None,
            ready_at: None,
            had_to_wait: false,
            queued: None,
            was_there,
            bypass,
            started: None,
            run: None,
        }
    }

    pub fn queue(&mut self, time: Time, order: u64) {
        self.queued.get_or_insert((time, order));
    }

    pub fn book(&mut self, time: Time) {
        self.started = self.started.filter(|_| self.run.is_some()).or(Some(time));
    }

    fn translate(&self, translator: &mut Translator, catalog: &Catalog) -> Translated {
        let mut translated = translator.request(catalog, &self.facts, 0);
        translated.request.name = self.name.as_str().into();
        translated
    }

    /// Returns what it has become, and how long after its start, if it runs and has changed.
    pub fn see(
        &mut self,
        time: Time,
        facts: &PodFacts,
        translator: &mut Translator,
        catalog: &Catalog,
    ) -> Option<(Time, Request)> {
        if facts.version < self.facts.version
            || (facts.node.is_none() && (self.run.is_some() || facts.pod_rules.is_terminating))
        {
            return None;
        }
        let has_changed = facts.template != self.facts.template;
        self.facts = facts.clone();
        self.had_to_wait |= facts.failed_attempt().is_some();
        self.ready_at = self.ready_at.or((!facts.is_gated).then_some(time));
        if facts.node.is_none() || (self.run.is_some() && !has_changed) {
            return None;
        }
        // By its binding, its claims have been bound too.
        let (translated, started) =
            (self.translate(translator, catalog), *self.started.get_or_insert(time));
        if let Some(gang) = self.gang.as_ref().filter(|_| self.run.is_none()) {
            gang.last_start.update(|last| last.max(Some(started)));
        }
        let now = translated.request.clone();
        let (_, present) = self.run.get_or_insert((translated, now.clone()));
        let before = std::mem::replace(present, now.clone());
        (before.shape != now.shape || before.tags != now.tags).then_some((time - started, now))
    }

    /// `None` for a pod that ended without ever asking for room that a policy could give.
    pub fn outcome<'a>(
        &'a self,
        ended: Option<Time>,
        cause: Option<&'a str>,
        translator: &mut Translator,
        catalog: &Catalog,
    ) -> Option<(Request, PodHistory<'a>)> {
        let (queued_at, order) = self.queued.unzip();
        let (ready_at, gang) =
            (queued_at.or(self.ready_at).unwrap_or(self.seen_at), self.gang.as_deref());
        let (Some((at_binding, _)), Some(started)) = (&self.run, self.started) else {
            let Translated { request, not_modelled, .. } = self.translate(translator, catalog);
            let history = PodHistory {
                arrival: Some(ready_at),
                leaves_after: ended.map(|ended| ended - ready_at),
                not_modelled,
                gang: gang.map(|gang| &gang.facts),
                order,
                ..PodHistory::default()
            };
            return (self.bypass.is_none() && (self.ready_at.is_some() || ended.is_none()))
                .then_some((request, history));
        };
        let (is_daemon, not_modelled) =
            (self.facts.is_daemon(), self.bypass.or(at_binding.not_modelled));
        // A scheduler takes pods in its own order, so only the time of its decision replays the same.
        // But for a pod that found no room at first, the wait is what the recording is for.
        let arrival = if (self.had_to_wait || gang.is_some() || order.is_some())
            && !is_daemon
            && not_modelled.is_none()
        {
            ready_at.min(started)
        } else {
            started
        };
        // A gang's work begins when its last member starts.
        let last_start = gang
            .filter(|_| not_modelled.is_none() && !self.was_there)
            .and_then(|gang| gang.last_start.get());
        let started = last_start.map_or(started, |last| last.max(started));
        let history = PodHistory {
            gang: gang.map(|gang| &gang.facts),
            arrival: Some(arrival),
            duration: ended.map(|ended| ended - started),
            ran_on: self.facts.node.as_deref(),
            waited: started - arrival,
            was_there: self.was_there,
            is_daemon,
            order,
            // Its replacement is another pod, so a replay that preempts it too must not run it again.
            leaves_after: ended
                .filter(|_| {
                    order.is_some() && self.facts.disruption.as_deref().or(cause) == Some(PREEMPTED)
                })
                .map(|ended| ended - arrival),
            cut_short: self
                .facts
                .disruption
                .as_deref()
                .or(cause)
                .filter(|_| ended.is_some() && !is_daemon),
            not_modelled: not_modelled.filter(|_| !is_daemon),
        };
        Some((at_binding.request.clone(), history))
    }
}
