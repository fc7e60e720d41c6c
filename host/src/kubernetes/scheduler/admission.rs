//! Puts pending pods in the engine's queue, or keeps them out of it and notes why.

use std::rc::Rc;

use foldhash::HashSet;

use super::report::Why;
use super::{Context, News, Scheduler, Uid};
use crate::cluster::rules::{NODE_NAME, NodeRules, Operator, Requirement, Selector};
use crate::cluster::{GangSpec, Job, Request, Shape};
use crate::failure::Result;
use crate::kubernetes::translation::volumes::STATIC;
use crate::kubernetes::translation::{INLINE_DISK, Translated};

/// The highest that a pod's own preference can have.
const WEIGHT_OF_SETBACKS: i32 = 100;

pub(super) fn with_rules(request: &mut Request, change: impl FnOnce(&mut NodeRules)) {
    let mut rules = request.shape.rules.clone().unwrap_or_default();
    change(Rc::make_mut(&mut rules));
    request.shape = Rc::new(Shape { rules: Some(rules), ..Shape::clone(&request.shape) });
}

impl Scheduler {
    pub(super) fn admit_stale(&mut self, cx: &mut Context) -> Result {
        let mut regrouped = HashSet::default();
        for uid in std::mem::take(&mut self.stale).into_values() {
            match self.gangs.name_of(&uid) {
                Some(gang) if regrouped.insert(Rc::clone(&gang)) => self.regroup(cx, &gang)?,
                Some(_) => {}
                None => self.admit_alone(cx, &uid)?,
            }
        }
        Ok(())
    }

    pub(super) fn admit_alone(&mut self, cx: &mut Context, uid: &Uid) -> Result {
        if self.pods[uid].booking.is_some() {
            return Ok(());
        }
        match self.request_of(cx, uid, false) {
            Ok(request) => self.enqueue(cx, vec![(uid.clone(), request)], |_, _| None),
            Err(why) => self.keep_out(cx, uid, why),
        }
    }

    /// What the pod asks for, or why it cannot be queued. The rest of a gang waits out a back-off with
    /// its room booked.
    pub(super) fn request_of(
        &self,
        cx: &mut Context,
        uid: &Uid,
        is_remainder: bool,
    ) -> Result<Request, Why> {
        let (pod, now) = (&self.pods[uid], cx.engine.now());
        if let Some(setbacks) =
            pod.setbacks.as_ref().filter(|_| pod.not_before() > now && !is_remainder)
        {
            return Err(Why::new("SchedulerError", setbacks.last.clone()));
        }
        let translator = &mut cx.model.translator;
        let Translated { mut request, obstacle, .. } =
            translator.request(&cx.engine.cluster().catalog, &pod.facts, now);
        let name = &translator.config.kubernetes.scheduler_name;
        let unsupported = |what: &str| {
            let way_out = format!(
                "Remove `schedulerName: {name}` so that kube-scheduler takes it, or run Berth as an extender"
            );
            Why::new(
                "Unsupported",
                format!(
                    "The pod has {what}, which Berth as the scheduler does not handle. {way_out}."
                ),
            )
        };
        match obstacle {
            _ if !pod.facts.device_claims.is_empty() => {
                return Err(unsupported("a DRA device claim"));
            }
            Some(what @ (STATIC | INLINE_DISK)) => return Err(unsupported(what)),
            Some(what) => {
                let claims = pod.facts.volume_claims.iter().map(|claim| format!("`{claim}`"));
                let claims = match Vec::from_iter(claims).join(", ") {
                    claims if claims.is_empty() => claims,
                    claims => format!(" It claims {claims}."),
                };
                return Err(Why::new("Waiting", format!("The pod has {what}.{claims}")));
            }
            None => self.check_claims(&translator.references, pod)?,
        }
        if let Some(setbacks) = pod.setbacks.as_ref().filter(|setbacks| !setbacks.nodes.is_empty())
        {
            let operator = Operator::NotIn(setbacks.nodes.clone().into());
            let elsewhere = Selector(vec![Requirement { key: NODE_NAME.into(), operator }]);
            with_rules(&mut request, |rules| rules.preferred.push((WEIGHT_OF_SETBACKS, elsewhere)));
        }
        Ok(Request { is_remainder, ..request })
    }

    /// Queues these pods as one job, unless they are that already. `gang` gives what they share.
    pub(super) fn enqueue(
        &mut self,
        cx: &mut Context,
        mut members: Vec<(Uid, Request)>,
        gang: impl FnOnce(&mut Context, &[(Uid, Request)]) -> Option<Rc<GangSpec>>,
    ) -> Result {
        for (uid, request) in &mut members {
            (request.id, request.arrival) = match &self.pods[uid].job {
                Some(earlier) => (earlier.id, earlier.arrival),
                None => (cx.model.translator.new_id(), request.arrival),
            };
        }
        let gang = gang(cx, &members);
        let is_queued = |(uid, request): &(Uid, Request)| {
            self.pods[uid].queued().is_some_and(|job| {
                (&job.shape, &job.tags, job.estimate)
                    == (&request.shape, &request.tags, request.estimate)
                    && job.is_remainder == request.is_remainder
                    && job.gang.as_ref().map(|spec| (spec.size(), &spec.layout))
                        == gang.as_ref().map(|spec| (spec.size(), &spec.layout))
            })
        };
        if members.iter().all(is_queued) {
            return Ok(());
        }
        members
            .iter()
            .filter_map(|(uid, _)| self.pods[uid].queued())
            .try_for_each(|job| cx.engine.withdraw(job))?;
        for (uid, request) in members {
            let (pod, request) = (
                self.pods.get_mut(&uid).expect("it is pending"),
                Request { gang: gang.clone(), ..request },
            );
            let job = if pod.job.is_some() { Job::new(request) } else { cx.engine.arrive(request) };
            (pod.job, pod.obstacle) = (Some(Rc::clone(&job)), None);
            self.news.push(News::Queued(uid.clone(), job.id));
            self.uids.insert(job.id, uid.clone());
            self.reports.note_change(uid);
            cx.engine.admit(job)?;
        }
        Ok(())
    }

    pub(super) fn keep_out(&mut self, cx: &mut Context, uid: &Uid, why: Why) -> Result {
        let pod = self.pods.get_mut(uid).expect("it is pending");
        if pod.obstacle.as_ref().is_none_or(|earlier| earlier.reason != why.reason) {
            self.reports.note_change(uid.clone());
        }
        pod.obstacle = Some(why);
        Ok(pod.queued().map_or(Ok(()), |job| cx.engine.withdraw(job))?)
    }
}
