//! Changes that happen together or not at all.
//!
//! Each step shows in the cluster at once, and policies hear of it, so that the next step is chosen
//! in the light of it. Only a commit reaches the journal, and so drivers and interceptors.

use std::rc::Rc;

use smallvec::SmallVec;

use super::policy::Result;
use super::{Decider, Decision, DecisionKind, Engine, Entry, ReleaseReason};
use crate::cluster::{Devices, Job, NodeId, Placement};

#[derive(Default)]
pub struct Plan {
    steps: SmallVec<[Step; 1]>,
}

enum Step {
    Place(Rc<Placement>, Option<Decider>),
    Release(Rc<Placement>, ReleaseReason),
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
        let outcome = build(self, &mut plan);
        match outcome {
            Ok(None) => self.roll_back(plan)?,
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
        plan.steps.push(Step::Place(Rc::clone(&placement), by));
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

    #[inline]
    fn commit(&mut self, plan: Plan) {
        for step in plan.steps {
            match step {
                Step::Place(placement, by) => {
                    let (job, devices) = (Rc::clone(&placement.job), placement.devices.clone());
                    let (kind, node) = (DecisionKind::Placed, Some(placement.node));
                    self.journal.push(Entry::Decided(Decision { kind, job, node, devices, by }));
                    self.placed.push(placement);
                }
                Step::Release(placement, reason) => {
                    self.queue.node_gained_room(placement.node);
                    if reason == ReleaseReason::Evicted {
                        self.enqueue(Rc::clone(&placement.job));
                    }
                    self.journal.push(Entry::Released(placement, reason));
                }
            }
        }
    }

    /// Policies are promised every change, so they hear each step undone, the last one first.
    fn roll_back(&mut self, plan: Plan) -> Result {
        plan.steps.into_iter().rev().try_for_each(|step| match step {
            Step::Place(placement, _) => self.vacate(&placement, ReleaseReason::Withdrawn),
            Step::Release(placement, _) => self.occupy(&placement),
        })
    }

    fn occupy(&mut self, placement: &Rc<Placement>) -> Result {
        self.cluster.place(placement);
        self.policies
            .tell_all(&mut self.cluster, self.now, |policy, view| policy.placed(view, placement))
    }

    fn vacate(&mut self, placement: &Placement, reason: ReleaseReason) -> Result {
        self.status_page.set_request(&placement.job.name);
        self.cluster.release(placement);
        self.policies.tell_all(&mut self.cluster, self.now, |policy, view| {
            policy.released(view, placement, reason as u32)
        })
    }
}
