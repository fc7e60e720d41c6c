//! A request's way through the engine: it arrives, is offered, lands, and leaves.

use std::rc::Rc;

use super::policies::Result;
use super::select::Selector;
use super::waiting::Likeness;
use super::{Choice, Decider, Decision, DecisionKind, Engine, Entry, ReleaseReason, Scope};
use crate::cluster::{Cluster, Devices, Job, NodeId, Placement, Request, Time};
use crate::plugin::Dependence;

impl Engine {
    /// Makes a job of a request, and counts it in the learned mix.
    pub fn arrive(&mut self, request: Request) -> Rc<Job> {
        let job = Job::new(request);
        self.policies.learn_from(&job);
        if self.inquiry.request == Some(job.id) {
            self.inquiry.job = Some(Rc::clone(&job));
        }
        job
    }

    /// Has a job wait for its turn. Pinned work lands at once, if its node is there.
    pub fn admit(&mut self, job: Rc<Job>) -> Result {
        match job.pinned_to {
            Some(node) if self.cluster.state(node).is_present() => self.pin(job, node).map(drop),
            _ => {
                self.wait(job);
                Ok(())
            }
        }
    }

    pub(super) fn wait(&mut self, job: Rc<Job>) {
        match job.pinned_to {
            Some(node) => self.lifecycle.hold_for(node, job),
            None => self.waiting.add(job),
        }
    }

    /// Lands a job with no policy and no fit check.
    pub fn pin(&mut self, job: Rc<Job>, node: NodeId) -> Result<Rc<Placement>> {
        self.status_page.set_request(&job.name);
        let devices = self.cluster.default_devices(&job.shape, node);
        self.explain(&job, Choice::Node(node), &devices)?;
        self.place(job, node, devices, None)
    }

    /// What policies are owed between an iteration's events and its offers: wake-ups and the mix.
    pub fn prepare_offers(&mut self) -> Result {
        self.status_page.set_request("");
        self.policies.wake(&mut self.cluster, self.now)?;
        self.policies.refresh_mix(&mut self.cluster, self.now)
    }

    /// Offers each waiting job that may fit, in turn, for as long as `go_on` agrees.
    pub fn offer_waiting(&mut self, go_on: impl Fn() -> bool) -> Result {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.begin_round(&self.cluster);
        while let Some(candidate) = waiting.next(&self.cluster).filter(|_| go_on()) {
            let scope = if candidate.needs_gained {
                Scope::Only(&waiting.round_gained)
            } else {
                Scope::All
            };
            match self.offer(&candidate.job, scope)? {
                Choice::Node(_) => waiting.placed(&candidate),
                Choice::NoFit => waiting.unfit(candidate),
                Choice::Refused => {
                    let likeness = self.likeness(&candidate.job);
                    waiting.refused(candidate, likeness);
                }
            }
        }
        waiting.end_round();
        self.waiting = waiting;
        self.explain_waiting()
    }

    /// What the policy in charge can see of a job, unless it sees the job itself.
    fn likeness(&self, job: &Job) -> Option<Likeness> {
        let id = self.policies.in_charge(job).policy;
        let policy = &self.policies.seat(id)?.selector.policy;
        let likeness = || Likeness {
            shape: Rc::clone(&job.shape),
            policy: id,
            labels: job.tags.labels.select(&policy.label_keys),
        };
        (policy.dependence != Dependence::Anything).then(likeness)
    }

    /// Asks the policy in charge, and places the job on the node that it chooses.
    pub fn offer(&mut self, job: &Rc<Job>, scope: Scope) -> Result<Choice> {
        let (choice, devices, by) = self.decide(job, scope)?;
        self.explain(job, choice, &devices)?;
        if let Choice::Node(node) = choice {
            self.place(Rc::clone(job), node, devices, Some(by))?;
        }
        Ok(choice)
    }

    fn decide(&mut self, job: &Rc<Job>, scope: Scope) -> Result<(Choice, Devices, Decider)> {
        let now = self.now;
        let (by, (choice, devices)) =
            self.ask_in_charge(job, |selector, cluster| ask(selector, cluster, now, job, scope))?;
        self.policies.count(by.policy, choice, choice);
        if choice != Choice::NoFit {
            self.consult_shadows(job, scope, choice)?;
        }
        Ok((choice, devices, by))
    }

    fn ask_in_charge<T>(
        &mut self,
        job: &Job,
        ask: impl Fn(&mut Selector, &Cluster) -> Result<T>,
    ) -> Result<(Decider, T)> {
        self.status_page.set_request(&job.name);
        // Each time round, a policy has failed and the next fallback is asked.
        loop {
            let by = self.policies.in_charge(job);
            if let Some(answer) = self.policies.call(by.policy, &mut self.cluster, &ask)? {
                return Ok((by, answer));
            }
        }
    }

    /// Of nodes that another scheduler has vetted, those that the policy in charge does not refuse.
    pub fn acceptable(&mut self, job: &Job, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
        let now = self.now;
        Ok(self
            .ask_in_charge(job, |selector, cluster| selector.acceptable(cluster, now, job, nodes))?
            .1)
    }

    /// Asks each shadow, and counts whether it agrees with the answer that was `decided`.
    pub fn consult_shadows(&mut self, job: &Rc<Job>, scope: Scope, decided: Choice) -> Result {
        let (now, mut from) = (self.now, 0);
        self.status_page.set_request(&job.name);
        while let Some(policy) = self.policies.next_shadow(from) {
            from = policy + 1;
            let Some((choice, devices)) =
                self.policies.call(policy, &mut self.cluster, |selector, cluster| {
                    ask(selector, cluster, now, job, scope)
                })?
            else {
                continue;
            };
            self.policies.count(policy, choice, decided);
            let (kind, node) = match choice {
                Choice::Node(node) => (DecisionKind::Placed, Some(node)),
                Choice::Refused | Choice::NoFit => (DecisionKind::Unplaced, None),
            };
            let by = Some(Decider { policy, is_fallback: false, is_shadow: true });
            self.record(Decision { kind, job: Rc::clone(job), node, devices, by });
        }
        Ok(())
    }

    /// Asks the shadows where they would put a job that another scheduler has put on `node`.
    pub fn second_guess(&mut self, job: &Rc<Job>, node: NodeId) -> Result {
        if self.policies.next_shadow(0).is_none() {
            return Ok(());
        }
        self.prepare_offers()?;
        self.status_page.set_request(&job.name);
        let fitting: Vec<_> = self
            .cluster
            .ids()
            .iter()
            .copied()
            .filter(|other| *other == node || self.cluster.fits(&job.shape, *other))
            .collect();
        self.consult_shadows(job, Scope::Vetted(&fitting), Choice::Node(node))
    }

    fn place(
        &mut self,
        job: Rc<Job>,
        node: NodeId,
        devices: Devices,
        by: Option<Decider>,
    ) -> Result<Rc<Placement>> {
        let placement = Placement::new(
            Rc::clone(&job),
            node,
            devices.clone(),
            by.map(|by| by.policy),
            self.now,
        );
        self.cluster.place(&placement);
        self.record(Decision { kind: DecisionKind::Placed, job, node: Some(node), devices, by });
        self.placed.push(Rc::clone(&placement));
        self.policies.tell_all(&mut self.cluster, self.now, |policy, view| {
            policy.placed(view, &placement)
        })?;
        Ok(placement)
    }

    pub fn record(&mut self, decision: Decision) {
        self.journal.push(Entry::Decided(decision));
    }

    /// Declares a job unplaced.
    pub fn give_up(&mut self, job: Rc<Job>) -> Result {
        self.explain_giving_up(&job)?;
        let by = job.pinned_to.is_none().then(|| self.policies.in_charge(&job));
        self.record(Decision {
            kind: DecisionKind::Unplaced,
            job,
            node: None,
            devices: Devices::new(),
            by,
        });
        Ok(())
    }

    pub fn give_up_on_waiting(&mut self) -> Result {
        self.waiting
            .drain(self.lifecycle.take_held())
            .into_iter()
            .try_for_each(|job| self.give_up(job))
    }

    /// Ends a placement. A draining node that it leaves empty is decommissioned.
    pub fn release(&mut self, placement: &Rc<Placement>, reason: ReleaseReason) -> Result {
        self.vacate(placement, reason)?;
        self.decommission_if_empty(placement.node)
    }

    pub(super) fn vacate(&mut self, placement: &Rc<Placement>, reason: ReleaseReason) -> Result {
        self.status_page.set_request(&placement.job.name);
        self.cluster.release(placement);
        self.waiting.node_gained_room(placement.node);
        self.journal.push(Entry::Released(Rc::clone(placement), reason));
        let release = reason.view(placement);
        self.policies
            .tell_all(&mut self.cluster, self.now, |policy, view| policy.released(view, &release))
    }
}

fn ask(
    selector: &mut Selector,
    cluster: &Cluster,
    now: Time,
    job: &Job,
    scope: Scope,
) -> Result<(Choice, Devices)> {
    let started = selector.decisions.start();
    let answer = node_and_devices(selector, cluster, now, job, scope);
    selector.decisions.stop(started);
    answer
}

/// One policy's answer for a job, checked.
fn node_and_devices(
    selector: &mut Selector,
    cluster: &Cluster,
    now: Time,
    job: &Job,
    scope: Scope,
) -> Result<(Choice, Devices)> {
    let choice = selector.choose(cluster, now, job, scope)?;
    let Choice::Node(node) = choice else { return Ok((choice, Devices::new())) };
    let (shape, policy) = (&*job.shape, &mut selector.policy);
    let mut devices = cluster.default_devices(shape, node);
    // On a node that another scheduler vetted, we may see too few free devices for any choice.
    let has_choice = !devices.is_empty()
        && devices.len() == shape.device_count()
        && cluster.check_devices(shape, node, &devices).is_ok();
    if has_choice {
        policy.choose_devices(&cluster.view(now), job, node, &mut devices)?;
    }
    Ok((choice, devices))
}
