//! Which pods of a gang make up its next job.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use foldhash::{HashMap, HashSet};

use super::admission::with_rules;
use super::report::Why;
use super::{Context, Scheduler, Uid};
use crate::cluster::rules::{Requirement, Selector};
use crate::cluster::{Amounts, GangSpec, Layout, Request, SECOND, Time};
use crate::failure::Result;
use crate::kubernetes::translation::both;
use crate::kubernetes::translation::facts::PodFacts;
use crate::kubernetes::translation::gangs::GangFacts;

/// A gang that is short of pods counts on its members that have succeeded only once no new one has come
/// for so long, since a whole next wave may be on its way.
const LULL: Time = 5 * SECOND;

#[derive(Default)]
pub struct Gangs {
    /// By the namespace and the name that their pods declare.
    by_name: HashMap<Rc<str>, Members>,
    of_pod: HashMap<Uid, (Rc<str>, Role)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// With its turn.
    Pending(u64),
    Running,
    Succeeded,
}

#[derive(Default)]
struct Members {
    pending: BTreeMap<u64, Uid>,
    running: HashSet<Uid>,
    /// With its controller, if it has one.
    succeeded: HashMap<Uid, String>,
    /// Those of them that are no part of a whole earlier run.
    succeeded_lately: HashSet<Uid>,
    /// When the last pending member came.
    grew_at: Time,
    /// That of the members that have a node.
    spec: Weak<GangSpec>,
}

impl Members {
    /// How many members need no replacement, for a pending pod with this controller. A Job's last wave
    /// can be smaller than its gang, whereas a new run under an old name must be whole.
    fn done(&self, owner: &str, size: usize) -> usize {
        match !owner.is_empty() && self.succeeded.values().any(|other| other == owner) {
            true => self.succeeded.len(),
            false => self.succeeded_lately.len() % size,
        }
    }
}

impl Gangs {
    pub fn name_of(&self, uid: &str) -> Option<Rc<str>> {
        self.of_pod.get(uid).map(|(name, _)| Rc::clone(name))
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.of_pod.keys()
    }
}

fn new_spec(cx: &mut Context, gang: &GangFacts, size: usize, demand: Amounts) -> Rc<GangSpec> {
    let layout = Layout { within: gang.within.clone(), has_distinct_nodes: false };
    GangSpec::new(cx.model.translator.new_id(), gang.name.clone(), size, layout, demand)
}

impl Scheduler {
    /// Call it before the model sees the pod.
    pub(super) fn follow_gang(&mut self, cx: &mut Context, facts: &PodFacts, is_to_bind: bool) {
        let (uid, is_leaving) = (
            &facts.uid,
            facts.pod_rules.is_terminating || self.victims.is_being_deleted(&facts.uid),
        );
        let role = match facts.node {
            _ if is_to_bind => Some(Role::Pending(self.pods[uid].turn)),
            _ if facts.has_succeeded => Some(Role::Succeeded),
            Some(_) if !facts.has_ended && !is_leaving => Some(Role::Running),
            _ => None,
        };
        let declared = facts.gang.as_ref().filter(|_| !facts.is_daemon());
        let place =
            declared.map(|gang| Rc::from(format!("{}/{}", facts.namespace, gang.name))).zip(role);
        if place.as_ref() == self.gangs.of_pod.get(uid) {
            return;
        }
        self.leave_gang(uid);
        let Some((name, role)) = place else { return };
        let members = self.gangs.by_name.entry(Rc::clone(&name)).or_default();
        match role {
            Role::Pending(turn) => {
                members.pending.insert(turn, uid.clone());
                members.grew_at = cx.engine.now();
            }
            Role::Running => _ = members.running.insert(uid.clone()),
            Role::Succeeded => {
                members.succeeded.insert(uid.clone(), facts.owner.clone());
                members.succeeded_lately.insert(uid.clone());
                let size = cx.model.translator.gang(facts).and_then(|gang| gang.size);
                if size.is_some_and(|size| members.succeeded_lately.len() >= size) {
                    members.succeeded_lately.clear();
                }
            }
        }
        // A gang that ran before this worker did must still be evicted whole.
        if role == Role::Running
            && cx.model.job_of(uid).is_none()
            && let Some(gang) = cx.model.translator.gang(facts)
            && gang.size.is_none_or(|size| members.running.len() <= size)
        {
            let request = cx
                .model
                .translator
                .request(&cx.engine.cluster().catalog, facts, cx.engine.now())
                .request;
            let spec = members.spec.upgrade().unwrap_or_else(|| {
                let size = gang.size.unwrap_or(1);
                new_spec(cx, &gang, size, std::iter::repeat_n(&request.shape.demand, size).sum())
            });
            members.spec = Rc::downgrade(&spec);
            cx.model.expect(uid, cx.engine.arrive(Request { gang: Some(spec), ..request }));
        }
        self.gangs.of_pod.insert(uid.clone(), (name, role));
        self.mark_gang_stale(uid);
    }

    pub(super) fn leave_gang(&mut self, uid: &str) {
        let Some((name, role)) = self.gangs.of_pod.remove(uid) else { return };
        let members = self.gangs.by_name.get_mut(&name).expect("a member keeps its gang");
        match role {
            Role::Pending(turn) => _ = members.pending.remove(&turn),
            Role::Running => _ = members.running.remove(uid),
            Role::Succeeded => {
                members.succeeded.remove(uid);
                members.succeeded_lately.remove(uid);
            }
        }
        self.stale
            .extend(members.pending.first_key_value().map(|(turn, uid)| (*turn, uid.clone())));
        if members.pending.is_empty() && members.running.is_empty() && members.succeeded.is_empty()
        {
            self.gangs.by_name.remove(&name);
        }
    }

    pub(super) fn mark_gang_stale(&mut self, uid: &str) {
        let members = self.gangs.of_pod.get(uid).map(|(name, _)| &self.gangs.by_name[name]);
        let first = members.and_then(|members| members.pending.first_key_value());
        self.stale.extend(first.map(|(turn, uid)| (*turn, uid.clone())));
    }

    /// Queues as many of a gang's pending pods as it lacks, if it has them. Once it is whole, the
    /// others start one by one.
    pub(super) fn regroup(&mut self, cx: &mut Context, name: &Rc<str>) -> Result {
        let members = &self.gangs.by_name[name];
        let (booked, waiting): (Vec<_>, Vec<_>) =
            members.pending.values().cloned().partition(|uid| self.pods[uid].booking.is_some());
        let declared =
            waiting.iter().filter_map(|uid| cx.model.translator.gang(&self.pods[uid].facts));
        let (gang, started) =
            (declared.max_by_key(|gang| gang.size), members.running.len() + booked.len());
        let why = |what: String| Why::new("WaitingForGang", format!("Its gang `{name}` {what}."));
        let is_launching =
            booked.iter().flat_map(|uid| &self.pods[uid].booking).any(|it| !it.launch.has_begun());
        let (gang, size) = match gang.map(|gang| (gang.size, gang)) {
            Some((None, _)) => {
                let why = why("has no size: Berth sees no such PodGroup, and no valid `min-available` or `pod-group-total-count`".into());
                return waiting.iter().try_for_each(|uid| self.keep_out(cx, uid, why.clone()));
            }
            Some(_) if is_launching => {
                return waiting.iter().try_for_each(|uid| {
                    self.keep_out(cx, uid, why("is starting without it".into()))
                });
            }
            Some((Some(size), gang)) if started < size => (gang, size),
            _ => return waiting.iter().try_for_each(|uid| self.admit_alone(cx, uid)),
        };

        let (lacking, settles_at) = (size - started, members.grew_at + LULL);
        let mut done = members.done(&self.pods[&waiting[0]].facts.owner, size);
        if done > 0 && cx.engine.now() < settles_at {
            self.timers.insert((settles_at, waiting[waiting.len() - 1].clone()));
            done = 0;
        }
        let (spec, mut chosen, mut others) =
            (members.spec.upgrade().filter(|_| started > 0), Vec::new(), Vec::new());
        let domain = members.running.iter().chain(&booked).find_map(|uid| {
            cx.engine
                .cluster()
                .label(cx.model.placement_of(uid)?.node, &gang.within)
                .map(str::to_owned)
        });
        for uid in waiting {
            match self.request_of(cx, &uid, started > 0) {
                Ok(request) if chosen.len() < lacking => chosen.push((uid, request)),
                Ok(_) => others.push((
                    uid,
                    why(format!("starts with its first {size} pods, and this one follows")),
                )),
                Err(why) => others.push((uid, why)),
            }
        }
        if chosen.len() + done < lacking {
            let why =
                why(format!("has {} of its {size} pods ready to start", started + chosen.len()));
            others.extend(chosen.drain(..).map(|(uid, _)| (uid, why.clone())));
        }
        others.into_iter().try_for_each(|(uid, why)| self.keep_out(cx, &uid, why))?;
        if chosen.is_empty() {
            return Ok(());
        }
        if let Some(domain) = domain {
            let beside = [Selector(vec![Requirement::equals(&gang.within, &domain)])];
            chosen.iter_mut().for_each(|(_, request)| {
                with_rules(request, |rules| rules.affinity = both(&rules.affinity, &beside))
            });
        }
        let first = chosen[0].0.clone();
        self.enqueue(cx, chosen, |cx, members| {
            let demand = members.iter().map(|(_, request)| &request.shape.demand).sum();
            spec.or_else(|| Some(new_spec(cx, &gang, started + members.len(), demand)))
        })?;
        let spec = self.pods[&first].job.as_ref().and_then(|job| job.gang.as_ref());
        self.gangs.by_name.get_mut(name).expect("it has members").spec =
            spec.map_or_default(Rc::downgrade);
        Ok(())
    }
}
