//! Pods that do not go when they should. No preemption counts on them.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use super::{Context, Uid};
use crate::cluster::{SECOND, Time};
use crate::kubernetes::translation::facts::PodFacts;

/// A pod that is still there so long after its grace period has a finalizer, or a dead node.
const OVERDUE: Time = 30 * SECOND;
/// A pod that the apiserver refuses to delete is left alone for so long.
const PASSED_OVER_FOR: Time = 300 * SECOND;

#[derive(Default)]
pub struct Unevictable {
    pods: HashMap<Uid, Entry>,
    /// When each pod's span next begins or ends.
    edges: BTreeSet<(Time, Uid)>,
}

struct Entry {
    span: Range<Time>,
    /// The id of its request, while the engine knows it as unevictable.
    id: Option<u64>,
}

impl Unevictable {
    pub fn has(&self, uid: &str) -> bool {
        self.pods.get(uid).is_some_and(|pod| pod.id.is_some())
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.edges.first().is_some_and(|(time, _)| *time <= now)
    }

    pub fn follow(&mut self, cx: &mut Context, facts: &PodFacts) {
        if let Some(end) = facts.grace_ends.filter(|_| facts.node.is_some() && !facts.has_ended) {
            self.add(cx, &facts.uid, end.saturating_mul(SECOND).saturating_add(OVERDUE)..Time::MAX);
        }
    }

    pub fn pass_over(&mut self, cx: &mut Context, uid: &Uid) {
        self.add(cx, uid, cx.engine.now()..cx.engine.now() + PASSED_OVER_FOR);
    }

    fn add(&mut self, cx: &mut Context, uid: &Uid, span: Range<Time>) {
        self.remove(cx, uid);
        self.edges.insert((span.start, uid.clone()));
        self.pods.insert(uid.clone(), Entry { span, id: None });
    }

    pub fn remove(&mut self, cx: &mut Context, uid: &str) {
        let Some((uid, Entry { span, id })) = self.pods.remove_entry(uid) else { return };
        self.edges.remove(&(if id.is_some() { span.end } else { span.start }, uid));
        id.into_iter().for_each(|id| cx.engine.set_unevictable(id, false));
    }

    pub fn pass_time(&mut self, cx: &mut Context) {
        while self.is_due(cx.engine.now()) {
            let (_, uid) = self.edges.pop_first().expect("one is due");
            let pod = self.pods.get_mut(&uid).expect("a pod that leaves takes its edge along");
            match cx.model.job_of(&uid).filter(|_| pod.id.is_none()) {
                Some(job) => {
                    cx.engine.set_unevictable(*pod.id.insert(job.id), true);
                    self.edges.insert((pod.span.end, uid));
                }
                None => self.remove(cx, &uid),
            }
        }
    }
}
