//! The policies of an application: who is in charge of a request, and what each one hears.

use serde::{Deserialize, Serialize};

use super::journal::Decider;
use super::select::{Choice, Selector};
use crate::cluster::{Cluster, ClusterView, Job, Mix, PolicyId, Time};
use crate::failure::Fault;
use crate::plugin::{Instance, PolicyInstance};

pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

/// A policy, with its part in the application.
pub struct Seat {
    pub selector: Selector,
    pub is_shadow: bool,
    /// The mix of its `expected_workload`. Without one, it is shown the learned mix.
    pub expected_mix: Option<Mix>,
    pub is_ejected: bool,
    pub wake_at: Option<Time>,
    pub verdicts: DecisionCounts,
}

/// How a policy has answered the offers that fit somewhere.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DecisionCounts {
    pub placed: u64,
    pub refused: u64,
    /// For a shadow: how often its node, or its refusal, was not that of the policy in charge.
    pub disagreed: Option<u64>,
}

impl Seat {
    pub fn instance(&self) -> &Instance {
        &self.selector.policy.instance
    }
}

pub struct Policies {
    /// By id. A policy that has no part in this application has no seat.
    seats: Vec<Option<Seat>>,
    /// The name and the fallback of each, which outlast a seat.
    names: Vec<(String, Option<PolicyId>)>,
    /// The hash of each one's plugin.
    pub(super) hashes: Vec<String>,
    default: PolicyId,
    /// Whether `default` is in charge even of requests that name another.
    is_forced: bool,
    learned_mix: Mix,
    /// No policy is called, since the application has yet to start.
    pub(super) is_muted: bool,
    /// The failures that the application outlived.
    pub faults: Vec<Fault>,
}

impl Policies {
    pub fn new(
        seats: Vec<Option<Seat>>,
        names: Vec<(String, Option<PolicyId>)>,
        default: PolicyId,
        is_forced: bool,
    ) -> Self {
        Self {
            seats,
            hashes: vec![String::new(); names.len()],
            names,
            default,
            is_forced,
            learned_mix: Mix::default(),
            is_muted: false,
            faults: Vec::new(),
        }
    }

    pub fn name(&self, id: PolicyId) -> &str {
        &self.names[id].0
    }

    /// Every seat, ejected or not.
    pub fn seats(&self) -> impl Iterator<Item = (PolicyId, &Seat)> {
        self.seats.iter().enumerate().filter_map(|(id, seat)| Some((id, seat.as_ref()?)))
    }

    pub fn seat(&self, id: PolicyId) -> Option<&Seat> {
        self.seats[id].as_ref()
    }

    fn is_working(&self, id: PolicyId) -> bool {
        self.seat(id).is_some_and(|seat| !seat.is_ejected)
    }

    /// The first working policy of the chain of fallbacks from `id`.
    fn first_working(&self, id: PolicyId) -> Option<PolicyId> {
        std::iter::successors(Some(id), |id| self.names[*id].1).find(|id| self.is_working(*id))
    }

    /// The policy that the config gives the request.
    pub fn assigned(&self, job: &Job) -> PolicyId {
        job.tags.policy.filter(|_| !self.is_forced).unwrap_or(self.default)
    }

    pub fn in_charge(&self, job: &Job) -> Decider {
        let assigned = self.assigned(job);
        let policy = self
            .first_working(assigned)
            .expect("a failure without a fallback ends the application");
        Decider { policy, is_fallback: policy != assigned, is_shadow: false }
    }

    /// Counts a policy's answer. `decided` is the answer that held.
    pub fn count(&mut self, id: PolicyId, answer: Choice, decided: Choice) {
        let verdicts = &mut self.seats[id].as_mut().expect("it has just answered").verdicts;
        verdicts.placed += u64::from(matches!(answer, Choice::Node(_)));
        verdicts.refused += u64::from(answer == Choice::Refused);
        verdicts.disagreed = verdicts.disagreed.map(|count| count + u64::from(answer != decided));
    }

    pub fn is_forced(&self) -> bool {
        self.is_forced
    }

    pub fn next_shadow(&self, from: PolicyId) -> Option<PolicyId> {
        (from..self.seats.len())
            .filter(|_| !self.is_muted)
            .find(|id| self.is_working(*id) && self.seat(*id).is_some_and(|seat| seat.is_shadow))
    }

    /// Calls into one policy, and does what it asked for meanwhile. `None` means that it is not
    /// working, or that it failed and its fallback is in charge from now on.
    #[inline]
    pub fn call<T>(
        &mut self,
        id: PolicyId,
        cluster: &mut Cluster,
        call: impl FnOnce(&mut Selector, &Cluster) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(seat) = self.seats[id].as_mut().filter(|seat| !seat.is_ejected && !self.is_muted)
        else {
            return Ok(None);
        };
        let result = call(&mut seat.selector, cluster);
        if let Some(requests) = seat.selector.policy.take_requests() {
            seat.wake_at = requests.wake_at.or(seat.wake_at);
            let known = cluster.len();
            requests
                .drop_nodes
                .iter()
                .filter(|node| (**node as usize) < known)
                .for_each(|node| cluster.changes.record(*node));
            if requests.drop_all {
                seat.selector.drop_all_scores();
            }
        }
        result.map(Some).or_else(|fault| self.eject(id, fault).map(|()| None))
    }

    #[cold]
    fn eject(&mut self, id: PolicyId, mut fault: Box<Fault>) -> Result {
        let seat = self.seats[id].as_mut().expect("it was just called");
        (seat.is_ejected, seat.wake_at) = (true, None);
        let is_shadow = seat.is_shadow;
        let Some(successor) = self.first_working(id) else { return Err(fault) };
        fault.fallback = (!is_shadow).then(|| self.name(successor).to_owned());
        tracing::warn!("{fault}");
        self.faults.push(*fault);
        Ok(())
    }

    /// Calls one hook of every working policy.
    #[inline]
    pub fn tell_all(
        &mut self,
        cluster: &mut Cluster,
        now: Time,
        mut tell: impl FnMut(&mut PolicyInstance, &ClusterView) -> Result,
    ) -> Result {
        (0..self.seats.len()).try_for_each(|id| {
            self.call(id, cluster, |selector, cluster| {
                tell(&mut selector.policy, &cluster.view(now))
            })
            .map(drop)
        })
    }

    /// Shows each policy with an `expected_workload` its mix.
    pub fn show_expected_mixes(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        for id in 0..self.seats.len() {
            let Some(mix) = self.seats[id]
                .as_mut()
                .and_then(|seat| seat.expected_mix.as_mut())
                .map(std::mem::take)
            else {
                continue;
            };
            self.show_mix(id, &mix, cluster, now)?;
        }
        Ok(())
    }

    fn learns(seat: &Seat) -> bool {
        !seat.is_ejected && seat.expected_mix.is_none() && seat.selector.policy.wants_mix()
    }

    pub fn learn_from(&mut self, job: &Job) {
        if self.seats.iter().flatten().any(Self::learns) {
            self.learned_mix.count(&job.shape);
        }
    }

    /// Shows the learned mix to those who read it, if it has grown enough.
    pub fn refresh_mix(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        if !self.learned_mix.take_refresh() {
            return Ok(());
        }
        let mix = std::mem::take(&mut self.learned_mix);
        let learners: Vec<_> =
            self.seats().filter(|(_, seat)| Self::learns(seat)).map(|(id, _)| id).collect();
        let shown = learners.into_iter().try_for_each(|id| self.show_mix(id, &mix, cluster, now));
        self.learned_mix = mix;
        shown
    }

    fn show_mix(&mut self, id: PolicyId, mix: &Mix, cluster: &mut Cluster, now: Time) -> Result {
        let shown = self.call(id, cluster, |selector, cluster| {
            if mix.with_view(|mix| selector.policy.mix_changed(&cluster.view(now), mix))? {
                selector.drop_all_scores();
            }
            Ok(())
        });
        shown.map(drop)
    }

    /// Wakes each policy whose time has come.
    pub fn wake(&mut self, cluster: &mut Cluster, now: Time) -> Result {
        for id in 0..self.seats.len() {
            if self.seats[id]
                .as_mut()
                .and_then(|seat| seat.wake_at.take_if(|time| *time <= now))
                .is_some()
            {
                self.call(id, cluster, |selector, cluster| {
                    selector.policy.wake(&cluster.view(now))
                })?;
            }
        }
        Ok(())
    }

    /// The first wake-up after `now`. One that is overdue starts no iteration of its own.
    pub fn next_wake(&self, now: Time) -> Option<Time> {
        self.seats.iter().flatten().filter_map(|seat| seat.wake_at).filter(|time| *time > now).min()
    }

    pub fn instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.seats.iter_mut().flatten().map(|seat| &mut seat.selector.policy.instance)
    }
}
