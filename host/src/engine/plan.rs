//! Changes that happen together or not at all.
//!
//! Each step shows in the cluster at once, and policies hear of it, so that the next step is chosen
//! in the light of it. Only a commit reaches the journal, and so drivers and interceptors.

use std::rc::Rc;

use smallvec::SmallVec;

use super::policy::Result;
use super::{Decider, Decision, DecisionKind, Engine, Entry, ReleaseReason};
use crate::cluster::{Devices, GPU, Job, Mobility, NodeId, Placement, Request, Revision};

#[derive(Default)]
pub struct Plan {
    steps: SmallVec<Step, 1>,
}

/// How far a plan had got, with the journal and the explanation.
#[derive(Clone, Copy)]
pub struct Mark {
    steps: usize,
    entries: usize,
    moments: usize,
}

enum Step {
    /// With whether the request had been waiting.
    Place(Rc<Placement>, Option<Decider>, bool),
    Release(Rc<Placement>, ReleaseReason),
    /// The first gave way to the second.
    Revise(Rc<Placement>, Rc<Placement>),
}

impl Engine {
    /// Has `build` add steps to a plan. The plan is committed if it returns `Some`, and else rolled
    /// back. After an error the application ends, so the journal then shows what stands.
    #[inline]
    pub fn plan<T>(
        &mut self,
        build: impl FnOnce(&mut Self, &mut Plan) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut plan = Plan::default();
        let mark = self.mark(&plan);
        let outcome = build(self, &mut plan);
        match outcome {
            Ok(None) => self.roll_back_to(&mut plan, mark)?,
            _ => self.commit(plan),
        }
        outcome
    }

    pub fn plan_placement(
        &mut self,
        plan: &mut Plan,
        job: Rc<Job>,
        (node, devices): (NodeId, Devices),
        by: Option<Decider>,
    ) -> Result<Rc<Placement>> {
        let placement = Placement::new(job, node, devices, by.map(|by| by.policy), self.now);
        plan.steps.push(Step::Place(Rc::clone(&placement), by, placement.job.is_waiting()));
        self.occupy(&placement).map(|()| placement)
    }

    /// An evicted job waits again once the plan is committed.
    pub fn plan_release(
        &mut self,
        plan: &mut Plan,
        placement: &Rc<Placement>,
        reason: ReleaseReason,
    ) -> Result {
        plan.steps.push(Step::Release(Rc::clone(placement), reason));
        self.vacate(placement, reason)
    }

    /// Changes what a running job is, where it is. Policies hear it withdrawn, and placed again.
    pub fn revise(&mut self, before: &Rc<Placement>, revision: &Revision) -> Result<Rc<Placement>> {
        let (shape, tags) = (Rc::clone(&revision.shape), Rc::clone(&revision.tags));
        let devices = match shape.demand.of(GPU) == before.job.shape.demand.of(GPU) {
            true => before.devices.clone(),
            false => self.cluster.default_devices(&shape, before.node),
        };
        let job = Job::new(Request { shape, tags, ..Request::clone(&before.job) });
        let after = Placement::new(job, before.node, devices, before.policy, before.since());
        self.plan(|engine, plan| {
            plan.steps.push(Step::Revise(Rc::clone(before), Rc::clone(&after)));
            engine.swap(before, &after).map(Some)
        })?;
        Ok(after)
    }

    fn swap(&mut self, old: &Placement, new: &Rc<Placement>) -> Result {
        self.vacate(old, ReleaseReason::Withdrawn)?;
        self.occupy(new)
    }

    #[inline]
    fn commit(&mut self, plan: Plan) {
        for step in plan.steps {
            match step {
                Step::Place(placement, by, _) => {
                    let (job, devices) = (Rc::clone(&placement.job), placement.devices.clone());
                    let (kind, node) = (DecisionKind::Placed, Some(placement.node));
                    self.journal.push(Entry::Decided(Decision { kind, job, node, devices, by }));
                    match self.jobs.is_in_use {
                        true => self.jobs.placed(&placement),
                        false => self.queue.wake_barred_by(&placement),
                    }
                    self.placed.push(placement);
                }
                Step::Release(placement, reason) => {
                    self.queue.node_gained_room(placement.node);
                    self.queue.wake_barred_by(&placement);
                    if self.jobs.is_in_use {
                        self.jobs.released(&placement, reason);
                    }
                    if reason == ReleaseReason::Evicted
                        && placement.job.mobility != Mobility::EndsOnEviction
                    {
                        self.enqueue(Rc::clone(&placement.job));
                    }
                    self.journal.push(Entry::Released(placement, reason));
                }
                Step::Revise(before, after) => {
                    self.queue.node_gained_room(after.node);
                    [&before, &after].into_iter().for_each(|each| self.queue.wake_barred_by(each));
                    if self.jobs.is_in_use {
                        self.jobs.revised(&before, &after);
                    }
                    if before.job.shape.demand != after.job.shape.demand {
                        self.journal.push(Entry::Resized(after));
                    }
                }
            }
        }
    }

    #[inline]
    pub(super) fn mark(&self, plan: &Plan) -> Mark {
        Mark {
            steps: plan.steps.len(),
            entries: self.journal.len(),
            moments: self.explainer.moment_count(),
        }
    }

    /// Policies are promised every change, so they hear each step undone, the last one first. What
    /// shadows said meanwhile is forgotten.
    pub(super) fn roll_back_to(&mut self, plan: &mut Plan, mark: Mark) -> Result {
        self.journal.truncate(mark.entries);
        self.explainer.forget_moments_from(mark.moments);
        plan.steps.drain(mark.steps..).rev().try_for_each(|step| match step {
            Step::Place(placement, by, was_waiting) => {
                by.into_iter().for_each(|by| self.policies.uncount_placement(by.policy));
                if was_waiting {
                    self.cluster.waiting.add(&placement.job);
                }
                self.vacate(&placement, ReleaseReason::Withdrawn)
            }
            Step::Release(placement, _) => self.occupy(&placement),
            Step::Revise(before, after) => self.swap(&after, &before),
        })
    }

    fn occupy(&mut self, placement: &Rc<Placement>) -> Result {
        self.cluster.place(placement);
        self.constraints.across.note(&self.cluster, placement);
        self.policies
            .tell_all(&mut self.cluster, self.now, |policy, view| policy.placed(view, placement))
    }

    fn vacate(&mut self, placement: &Placement, reason: ReleaseReason) -> Result {
        self.status_page.set_request(&placement.job.name);
        self.cluster.release(placement);
        self.constraints.across.note(&self.cluster, placement);
        self.policies.tell_all(&mut self.cluster, self.now, |policy, view| {
            policy.released(view, placement, reason as u32)
        })
    }
}
