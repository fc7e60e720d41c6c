//! A request's way through the engine: the queue, the constraints, its policy, and a plan.

use std::rc::Rc;

use super::plan::Plan;
use super::policy::{Members, Offer, Result, Selector, Survey};
use super::{
    Candidates, Choice, Decider, Decision, DecisionKind, Engine, Entry, RefusalCause, ReleaseReason,
};
use crate::cluster::{Devices, Job, Mobility, NodeId, Placement, PolicyId, Request};
use crate::constraints::still_allows;

impl Engine {
    /// Makes a job of a request, and counts it in the learned mix.
    pub fn arrive(&mut self, request: Request) -> Rc<Job> {
        let job = Job::new(request);
        self.policies.learn_from(&job);
        self.explainer.note_arrival(&job);
        job
    }

    /// Has a job wait for its turn. Pinned work lands at once, if its node is there.
    pub fn admit(&mut self, job: Rc<Job>) -> Result {
        match job.pinned_to {
            Some(node) if self.cluster.state(node).is_present() => self.pin(job, node).map(drop),
            _ => {
                self.enqueue(job);
                Ok(())
            }
        }
    }

    pub(super) fn enqueue(&mut self, job: Rc<Job>) {
        match job.pinned_to {
            Some(_) if job.mobility == Mobility::Movable => {
                self.enqueue(Job::new(Request { pinned_to: None, ..Request::clone(&job) }))
            }
            Some(node) => self.lifecycle.hold_for(node, job),
            None => {
                self.cluster.waiting.add(&job);
                if self.jobs.is_in_use { self.jobs.add(job) } else { self.queue.add(job) }
            }
        }
    }

    /// Has a job wait, and never offers it.
    pub fn hold(&mut self, job: Rc<Job>) {
        self.lifecycle.hold_for(NodeId::MAX, job);
    }

    /// Declares a job unplaced if it is waiting, and with it the rest of its gang.
    pub fn withdraw(&mut self, job: &Job) -> Result {
        let members = if self.jobs.is_in_use { self.withdraw_job(job)? } else { Vec::new() };
        let waiting = self.queue.remove(job).or_else(|| self.lifecycle.take_back(job));
        members.into_iter().chain(waiting).try_for_each(|job| self.give_up(job))
    }

    /// Lands a job with no policy and no constraints.
    pub fn pin(&mut self, job: Rc<Job>, node: NodeId) -> Result<Rc<Placement>> {
        self.status_page.set_request(&job.name);
        let devices = self.cluster.default_devices(&job.shape, node);
        self.explain(&job, Choice::Node(node), &devices, Candidates::Feasible)?;
        let placed = self
            .plan(|engine, plan| engine.plan_placement(plan, job, (node, devices), None).map(Some));
        placed.map(|placement| placement.expect("the plan was committed"))
    }

    /// Gives policies what they are owed between an iteration's events and its offers: their
    /// wake-ups, and the mix.
    pub fn prepare_offers(&mut self) -> Result {
        self.status_page.set_request("");
        self.policies.wake(&mut self.cluster, self.now)?;
        self.policies.refresh_mix(&mut self.cluster, self.now)
    }

    /// Offers each waiting job that may fit, in turn, for as long as `go_on` agrees. What is
    /// enqueued meanwhile waits for the next call.
    pub fn offer_waiting(&mut self, go_on: impl Fn(&Self) -> bool) -> Result {
        if self.jobs.is_in_use {
            return self.start_jobs(go_on).and_then(|()| self.explain_waiting());
        }
        self.offer_round(&go_on)?;
        // A placement can be what an earlier job's affinity or spread was waiting for.
        while self.queue.has_woken() && go_on(self) {
            self.offer_round(&go_on)?;
        }
        self.explain_waiting()
    }

    fn offer_round(&mut self, go_on: impl Fn(&Self) -> bool) -> Result {
        self.queue.begin_round(&self.cluster, &self.policies);
        let mut nodes = Vec::new();
        while let Some(queued) =
            self.queue.next(&self.cluster, &mut self.constraints).filter(|_| go_on(self))
        {
            // A shadow can take a node on which the job's own policy has refused it.
            let only = self.queue.nodes_for(&queued);
            let only = only.filter(|_| !(queued.needs_changed() && self.has_shadows()));
            let candidates = only.map_or(Candidates::Feasible, |only| {
                only.clone_into(&mut nodes);
                Candidates::Among(&nodes)
            });
            match self.offer(&queued.job, candidates)? {
                Choice::Node(_) => self.queue.placed(&queued, &self.cluster, &self.policies),
                // A bar can be lifted from a node that does not change.
                Choice::Barred if queued.needs_changed() => self.queue.refused(queued, None),
                _ if queued.needs_changed() => self.queue.go_on_after(&queued),
                Choice::NoFit => self.queue.unfit(queued),
                Choice::Barred => {
                    let barred = self.constraints.across.barred(&self.cluster, &queued.job);
                    self.queue.barred(queued, barred);
                }
                Choice::Refused => {
                    let key = self.refusal_key(&queued.job);
                    self.queue.refused(queued, key);
                }
            }
        }
        self.queue.end_round();
        Ok(())
    }

    /// Asks the policy in charge, and places the job on the node that it chooses.
    pub fn offer(&mut self, job: &Rc<Job>, candidates: Candidates) -> Result<Choice> {
        let choice =
            self.plan(|engine, plan| engine.plan_offer(plan, job, candidates, true).map(Some))?;
        let (choice, _) = choice.expect("the plan was committed");
        if choice.node().is_none() {
            self.journal.push(Entry::Refused(
                Rc::clone(job),
                RefusalCause::of(choice),
                self.policy_in_charge(job),
            ));
        }
        Ok(choice)
    }

    /// The same, as one step of a plan. Unless the policy `chooses_devices`, the host does.
    #[inline]
    pub fn plan_offer(
        &mut self,
        plan: &mut Plan,
        job: &Rc<Job>,
        candidates: Candidates,
        chooses_devices: bool,
    ) -> Result<(Choice, Option<Rc<Placement>>)> {
        let (choice, mut devices) = self.ask_assigned(job, candidates, true, Selector::choose)?;
        let by = self.policies.in_charge(job);
        self.policies.count(by.policy, choice, choice);
        if !matches!(choice, Choice::NoFit | Choice::Barred) {
            self.ask_shadows_in_this_offer(job, candidates, choice)?;
        }
        if let (Choice::Node(node), false) = (choice, chooses_devices) {
            devices = self.cluster.default_devices(&job.shape, node);
        }
        self.explain(job, choice, &devices, candidates)?;
        let placement = choice
            .node()
            .map(|node| self.plan_placement(plan, Rc::clone(job), (node, devices), Some(by)));
        Ok((choice, placement.transpose()?))
    }

    /// Starts a new offer, and puts a question to the policy that the job is assigned to.
    #[inline]
    fn ask_assigned<T>(
        &mut self,
        job: &Job,
        candidates: Candidates,
        is_decision: bool,
        question: impl Fn(&mut Selector, &mut Members, &Offer) -> Result<T>,
    ) -> Result<T> {
        self.begin_offer(job);
        let answer =
            self.ask(self.policies.assigned(job), job, candidates, is_decision, question)?;
        Ok(answer.expect("only a shadow stops answering"))
    }

    fn begin_offer(&mut self, job: &Job) {
        self.offers += 1;
        self.status_page.set_request(&job.name);
    }

    #[inline]
    fn ask<T>(
        &mut self,
        policy: PolicyId,
        job: &Job,
        candidates: Candidates,
        is_decision: bool,
        question: impl Fn(&mut Selector, &mut Members, &Offer) -> Result<T>,
    ) -> Result<Option<T>> {
        let (number, now) = (self.offers, self.now);
        let has_bars = !matches!(candidates, Candidates::Given(_));
        let mut narrowing = self.constraints.across.narrowing(&self.cluster, job, has_bars);
        if let Candidates::Except(nodes) = candidates {
            narrowing.get_or_insert_default().barred.add(nodes);
        }
        let narrowing = narrowing.as_ref();
        let feasibility = &self.constraints.of(&self.cluster, &job.shape);
        self.policies.ask(policy, &mut self.cluster, is_decision, |selector, members, cluster| {
            question(
                selector,
                members,
                &Offer { number, now, cluster, job, candidates, feasibility, narrowing },
            )
        })
    }

    /// The nodes that meet the constraints of a job.
    pub fn feasible_nodes(&mut self, job: &Job) -> Vec<NodeId> {
        let feasibility = self.constraints.of(&self.cluster, &job.shape);
        let barred = self.constraints.across.barred(&self.cluster, job);
        let nodes = self.cluster.ids().iter().copied();
        nodes
            .filter(|node| feasibility.allows(&self.cluster, *node) && !barred.contains(*node))
            .collect()
    }

    /// What each member of the job's policy makes of the candidates, with the best `shown` of them.
    pub fn survey(
        &mut self,
        job: &Job,
        candidates: Candidates,
        chosen: Option<NodeId>,
        shown: usize,
    ) -> Result<Survey> {
        self.ask_assigned(job, candidates, false, |selector, members, offer| {
            Survey::of(selector, members, offer, chosen, shown)
        })
    }

    /// Whether the job's policy would take the node once these have left it. Policies hear of their
    /// leaving and of their return.
    pub fn would_take(
        &mut self,
        job: &Job,
        node: NodeId,
        victims: &[Rc<Placement>],
    ) -> Result<bool> {
        let mut would = false;
        self.plan(|engine, plan| {
            for victim in victims {
                engine.plan_release(plan, victim, ReleaseReason::Withdrawn)?;
            }
            would = !engine.survey(job, Candidates::Given(&[node]), None, 1)?.best.is_empty();
            Ok(None::<()>)
        })?;
        Ok(would)
    }

    /// Whether a placement could still be made, as far as the rules about one node go.
    pub fn still_fits(&self, placement: &Placement) -> bool {
        self.still_fits_without(placement, std::iter::empty())
    }

    /// The same, if these other placements did not count.
    pub fn still_fits_without<'a>(
        &self,
        placement: &Placement,
        others: impl Iterator<Item = &'a Placement> + Clone,
    ) -> bool {
        let others = others.filter(|other| other.node == placement.node && other.is_resident());
        let has_room = |resource| {
            let free = self.cluster.free(placement.node, resource);
            let taken = others.clone().filter_map(|other| other.job.shape.demand.get(resource));
            free >= 0 || free + taken.sum::<i64>() >= 0
        };
        let mut asked = placement.job.shape.demand.iter().enumerate();
        self.is_still_allowed(placement)
            && asked.all(|(resource, demand)| *demand == 0 || has_room(resource))
    }

    /// The same, whatever room its node has.
    pub fn is_still_allowed(&self, placement: &Placement) -> bool {
        placement.is_resident() && still_allows(&self.cluster, &placement.job.shape, placement.node)
    }

    /// False while the application has yet to start, too.
    pub fn has_shadows(&self) -> bool {
        !self.policies.table.shadows.is_empty() && !self.policies.is_muted
    }

    /// Asks each shadow about a job for which something else has `decided`.
    pub fn ask_shadows(
        &mut self,
        job: &Rc<Job>,
        candidates: Candidates,
        decided: Choice,
    ) -> Result {
        self.begin_offer(job);
        self.ask_shadows_in_this_offer(job, candidates, decided)
    }

    fn ask_shadows_in_this_offer(
        &mut self,
        job: &Rc<Job>,
        candidates: Candidates,
        decided: Choice,
    ) -> Result {
        for index in 0..self.policies.table.shadows.len() {
            let shadow = self.policies.table.shadows[index];
            if let Some((choice, devices)) =
                self.ask(shadow, job, candidates, true, Selector::choose)?
            {
                self.policies.count(shadow, choice, decided);
                self.note_shadow_decision(shadow, Rc::clone(job), choice.node(), devices);
            }
        }
        Ok(())
    }

    /// Puts a shadow's answer in the journal. Nothing else comes of it.
    pub fn note_shadow_decision(
        &mut self,
        shadow: PolicyId,
        job: Rc<Job>,
        node: Option<NodeId>,
        devices: Devices,
    ) {
        let kind = node.map_or(DecisionKind::Unplaced, |_| DecisionKind::Placed);
        let by = Some(Decider { policy: shadow, is_fallback: false, is_shadow: true });
        self.journal.push(Entry::Decided(Decision { kind, job, node, devices, by }));
    }

    /// Puts in the journal whether an earlier placement has taken effect outside the engine.
    pub fn confirm(&mut self, placed: &Decision, has_taken_effect: bool) {
        let kind = if has_taken_effect { DecisionKind::Bound } else { DecisionKind::Abandoned };
        self.journal.push(Entry::Decided(Decision { kind, ..placed.clone() }));
    }

    /// Declares a job unplaced.
    pub fn give_up(&mut self, job: Rc<Job>) -> Result {
        self.cluster.waiting.remove(&job);
        self.explain_giving_up(&job)?;
        let by = job.pinned_to.is_none().then(|| self.policies.in_charge(&job));
        let (kind, devices) = (DecisionKind::Unplaced, Devices::new());
        self.journal.push(Entry::Decided(Decision { kind, job, node: None, devices, by }));
        Ok(())
    }

    pub fn give_up_on_waiting(&mut self) -> Result {
        let members = if self.jobs.is_in_use { self.withdraw_all_jobs()? } else { Vec::new() };
        let held = self.lifecycle.take_held().filter(|job| job.mobility != Mobility::Daemon);
        let jobs = self.queue.drain(held.chain(members));
        jobs.into_iter().try_for_each(|job| self.give_up(job))
    }

    /// Ends a placement. A draining node that it leaves empty is decommissioned.
    pub fn release(&mut self, placement: &Rc<Placement>, reason: ReleaseReason) -> Result {
        self.plan(|engine, plan| engine.plan_release(plan, placement, reason).map(Some))?;
        self.decommission_if_empty(placement.node)
    }
}
