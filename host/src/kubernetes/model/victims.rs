//! Pods that the engine has preempted. They hold their room until they are really gone.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Model, Tracked};
use crate::cluster::{Job, Request, Revision, Tags};
use crate::engine::{Engine, ReleaseReason};
use crate::failure::Result;

fn terminating(tags: &Tags, is_terminating: bool) -> Rc<Tags> {
    let mut rules = tags.rules.clone().unwrap_or_default();
    Rc::make_mut(&mut rules).is_terminating = is_terminating;
    Rc::new(Tags { rules: Some(rules), ..tags.clone() })
}

impl Model {
    /// By the id of its request: the UID of each pod that has just been evicted.
    pub fn evicted(&self) -> HashMap<u64, String> {
        let is_evicted = |pod: &Tracked| {
            pod.placement.as_ref().is_some_and(|placement| !placement.is_resident())
        };
        let evicted = self.pods.iter().filter(|(_, pod)| is_evicted(pod));
        evicted.map(|(uid, pod)| (pod.job.id, uid.to_string())).collect()
    }

    /// Counts an evicted pod on its node again, as terminating. Other pods count as what they are.
    pub fn set_terminating(
        &mut self,
        engine: &mut Engine,
        uid: &str,
        is_terminating: bool,
    ) -> Result {
        let Some(Tracked { job, placement: Some(placement), .. }) = self.pods.get_mut(uid) else {
            return Ok(());
        };
        let tags = terminating(&job.tags, is_terminating);
        if !placement.is_resident() {
            *placement =
                engine.pin(Job::new(Request { tags, ..Request::clone(job) }), placement.node)?;
        } else if job.tags.is_terminating() != is_terminating {
            *placement = engine
                .revise(placement, &Revision { after: 0, shape: Rc::clone(&job.shape), tags })?;
        }
        *job = Rc::clone(&placement.job);
        Ok(())
    }

    /// Forgets a pod whose end says nothing of how long its work takes.
    pub fn withdraw(&mut self, engine: &mut Engine, uid: &str) -> Result {
        self.remove(uid).map_or(Ok(()), |pod| self.release(engine, pod, ReleaseReason::Withdrawn))
    }
}
