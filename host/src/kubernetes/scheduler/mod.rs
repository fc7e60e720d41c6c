//! Berth as the scheduler. [`Scheduler`] does no I/O: it hears of changes and of outcomes, and says
//! which [`Call`] to make next.
//!
//! A pending pod goes through `admission` into the engine's queue. Once the engine has placed its job,
//! that is a `launch`, which waits for its `victims` and `volumes` and then goes to `binding`. `report`
//! tells of every pod that waits. The `driver` makes the calls, for as long as it holds the `lease`.

mod admission;
mod binding;
mod budgets;
mod call;
mod driver;
mod gangs;
mod launch;
mod lease;
mod report;
#[cfg(test)]
mod tests;
mod unevictable;
mod victims;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

pub use driver::Driver;
pub use lease::Lease;

use super::model::Model;
use super::protocol::Booking;
use super::translation::Reference;
use super::translation::facts::{Change, PodFacts, Update};
use super::translation::objects::{
    Object, PersistentVolume, PersistentVolumeClaim, PodDisruptionBudget, ResourceClaim,
    ResourceSlice,
};
use crate::cluster::{Job, NodeId, SECOND, Time};
use crate::engine::Engine;
use crate::failure::Result;
use binding::{BindingTurn, Booked};
use budgets::Budgets;
use call::Call;
use gangs::Gangs;
use launch::Launch;
use report::{Reports, Why};
use unevictable::Unevictable;
use victims::Victims;
use volumes::Claims;

type Uid = String;

/// What the scheduler works on, within an iteration.
pub struct Context<'a> {
    pub engine: &'a mut Engine,
    pub model: &'a mut Model,
}

#[derive(Default)]
pub struct Scheduler {
    /// The pods that are Berth's to bind.
    pods: HashMap<Uid, Pending>,
    /// By the id of its request.
    uids: HashMap<u64, Uid>,
    turns: u64,
    /// By turn: the pods whose place in the queue must be worked out anew.
    stale: BTreeMap<u64, Uid>,
    gangs: Gangs,
    claims: Claims,
    victims: Victims,
    budgets: Budgets,
    unevictable: Unevictable,
    /// The nodes that other schedulers have nominated for their pods.
    nominations: HashMap<Uid, String>,
    /// How many resources, GPU models and partitions had a name when pods were last translated.
    names: usize,

    /// The launches that wait for victims, volumes or the end of a back-off.
    held: Vec<Rc<Launch>>,
    ready: BTreeMap<BindingTurn, Uid>,
    /// The pods whose bookings the next iteration must roll back.
    abandoned: Vec<Uid>,
    timers: BTreeSet<(Time, Uid)>,
    /// The calls that launches wait for.
    urgent_calls: VecDeque<Call>,
    reports: Reports,
    /// The last iteration stopped before it had tried every job.
    is_cut_short: bool,

    pub news: Vec<News>,
    pub preempted: u64,
}

/// What the shadows and the recording must hear of.
pub enum News {
    /// With the id of its request.
    Queued(Uid, u64),
    Booked(Box<PodFacts>, NodeId),
    Nominated(Box<Booking>),
    Unbooked(Uid),
}

struct Pending {
    facts: PodFacts,
    /// Its place in the order of creation.
    turn: u64,
    /// What it was when it was last queued. That keeps its id and its arrival.
    job: Option<Rc<Job>>,
    /// Why it is neither queued nor booked.
    obstacle: Option<Why>,
    booking: Option<Booked>,
    setbacks: Option<Box<Setbacks>>,
    /// When its status is next looked at, and how long the wait for that was.
    next_report: Option<(Time, Time)>,
}

/// The failures of calls for one pod.
#[derive(Default)]
struct Setbacks {
    count: u32,
    last: String,
    not_before: Time,
    /// Where it has failed lately. It prefers other nodes.
    nodes: VecDeque<String>,
}

const FIRST_BACKOFF: Time = SECOND / 4;
const LONGEST_BACKOFF: Time = 30 * SECOND;

/// For a call that has failed so often.
fn backoff(failures: u32) -> Time {
    (FIRST_BACKOFF << failures.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

impl Pending {
    fn queued(&self) -> Option<&Rc<Job>> {
        self.job.as_ref().filter(|job| job.is_waiting())
    }

    fn not_before(&self) -> Time {
        self.setbacks.as_ref().map_or(0, |setbacks| setbacks.not_before)
    }
}

impl Scheduler {
    /// Takes the place of [`Model::apply`]. It queues nothing: `step` does.
    pub fn apply(&mut self, cx: &mut Context, update: &Update) -> Result {
        match update {
            Update::Pods(Change::Listed(listed_at, pods)) => {
                let listed: HashSet<&str> = pods.iter().map(|pod| &*pod.uid).collect();
                let known = self.pods.keys().chain(self.nominations.keys());
                let known = known
                    .chain(self.gangs.uids())
                    .chain(self.claims.uids())
                    .chain(self.victims.uids())
                    .chain(self.unevictable.uids());
                let gone =
                    BTreeSet::from_iter(known.filter(|uid| !listed.contains(&***uid)).cloned());
                gone.iter().try_for_each(|uid| self.forget(cx, uid))?;
                let mut in_order = Vec::from_iter(pods);
                in_order.sort_by_key(|pod| (pod.created, pod.version));
                for pod in in_order {
                    // A list is never stale, so this is a binding that a restore of etcd has undone.
                    if pod.node.is_none() && self.was_bound_before(cx.model, &pod.uid, *listed_at) {
                        self.forget(cx, &pod.uid)?;
                        cx.model.withdraw(cx.engine, &pod.uid)?;
                    }
                    self.see(cx, pod)?;
                }
            }
            Update::Pods(Change::Applied(pod)) => self.see(cx, pod)?,
            Update::Pods(Change::Deleted(pod)) => self.forget(cx, &pod.uid)?,
            _ => {}
        }
        cx.model.apply(cx.engine, update)?;
        match update {
            Update::Pods(Change::Listed(..)) => self.keep_victims_terminating(cx, None)?,
            Update::Pods(Change::Applied(pod)) => {
                self.keep_victims_terminating(cx, Some(&pod.uid))?
            }
            Update::References(kind, change) => self.follow_references(cx, kind, change)?,
            // Nothing is preempted without a sight of the budgets.
            Update::Unread(kind) if kind == PodDisruptionBudget::KEY => {
                cx.engine.suspend_preemption(true)
            }
            _ => {}
        }
        let catalog = &cx.engine.cluster().catalog;
        let names = catalog.resources.len() + catalog.models.len() + catalog.partitions.len();
        if std::mem::replace(&mut self.names, names) != names {
            self.mark_stale_where(|_| true);
            self.recount_volumes(cx, None)?;
        }
        Ok(())
    }

    fn see(&mut self, cx: &mut Context, facts: &PodFacts) -> Result {
        let (uid, is_leaving) = (&facts.uid, facts.has_ended || facts.pod_rules.is_terminating);
        let is_ours = facts.scheduler == cx.model.translator.config.kubernetes.scheduler_name;
        let is_to_bind = is_ours && facts.node.is_none() && !is_leaving && !facts.is_gated;
        if facts.has_ended {
            self.forget(cx, uid)?;
        } else if is_to_bind {
            self.see_pending(cx, facts)?;
        } else if facts.node.is_some() {
            self.begin_launch_of(uid);
            self.remove_pending(cx, uid)?;
        } else {
            self.roll_back(cx, uid)?;
            self.remove_pending(cx, uid)?;
        }
        self.follow_nomination(cx, facts, !is_ours && !is_leaving)?;
        self.follow_claims(facts);
        self.unevictable.follow(cx, facts);
        self.follow_gang(cx, facts, is_to_bind);
        Ok(())
    }

    fn see_pending(&mut self, cx: &mut Context, facts: &PodFacts) -> Result {
        let Some(pod) = self.pods.get_mut(&facts.uid) else {
            self.turns += 1;
            let (job, obstacle, booking, setbacks, next_report) = Default::default();
            let pod = Pending {
                facts: facts.clone(),
                turn: self.turns,
                job,
                obstacle,
                booking,
                setbacks,
                next_report,
            };
            self.stale.insert(pod.turn, facts.uid.clone());
            self.pods.insert(facts.uid.clone(), pod);
            return Ok(());
        };
        let has_changed =
            pod.facts.template != facts.template || pod.facts.device_claims != facts.device_claims;
        pod.facts = facts.clone();
        if has_changed && !self.may_be_bound(&facts.uid) {
            self.roll_back(cx, &facts.uid)?;
            self.mark_stale(&facts.uid);
        }
        Ok(())
    }

    /// Keeps the room that another scheduler is making for its pod. A higher priority can take that.
    fn follow_nomination(&mut self, cx: &mut Context, facts: &PodFacts, counts: bool) -> Result {
        let node = facts
            .status
            .as_ref()
            .map(|status| &status.nominated)
            .filter(|node| counts && !node.is_empty());
        if node == self.nominations.get(&facts.uid) {
            return Ok(());
        }
        if self.nominations.remove(&facts.uid).is_some() && facts.node.is_none() {
            cx.model.unbook(cx.engine, &facts.uid)?;
            self.news.push(News::Unbooked(facts.uid.clone()));
        }
        if let Some(node) = node {
            self.nominations.insert(facts.uid.clone(), node.clone());
            let booking = Booking {
                pod: facts.clone(),
                node: node.clone(),
                since: cx.engine.now(),
                until: Time::MAX,
            };
            self.news.push(News::Nominated(Box::new(booking.clone())));
            cx.model.adopt(cx.engine, vec![booking])?;
        }
        Ok(())
    }

    /// The pod is gone, or has ended.
    fn forget(&mut self, cx: &mut Context, uid: &str) -> Result {
        self.roll_back(cx, uid)?;
        self.remove_pending(cx, uid)?;
        self.nominations.remove(uid);
        self.leave_claims(uid);
        self.leave_gang(uid);
        self.unevictable.remove(cx, uid);
        self.forget_victim(cx, uid)
    }

    fn remove_pending(&mut self, cx: &mut Context, uid: &str) -> Result {
        let Some(pod) = self.pods.remove(uid) else { return Ok(()) };
        self.stale.remove(&pod.turn);
        pod.job.as_ref().and_then(|job| self.uids.remove(&job.id));
        self.reports.cancel(uid, &pod);
        Ok(pod.queued().map_or(Ok(()), |job| cx.engine.withdraw(job))?)
    }

    fn follow_references(
        &mut self,
        cx: &mut Context,
        kind: &str,
        change: &Change<Reference>,
    ) -> Result {
        let one = match change {
            Change::Listed(..) => None,
            Change::Applied(one) | Change::Deleted(one) => Some(&**one),
        };
        match (kind, one) {
            (PodDisruptionBudget::KEY, _) => self.budgets.follow(cx, change),
            (PersistentVolumeClaim::KEY, Some(claim)) => {
                self.follow_claim(cx, &claim.scope, &claim.name)?
            }
            (PersistentVolume::KEY, Some(volume))
                if let Some((namespace, name)) = volume.claim() =>
            {
                self.follow_claim(cx, namespace, name)?
            }
            (PersistentVolume::KEY | PersistentVolumeClaim::KEY, _) => {
                self.recount_volumes(cx, None)?
            }
            (ResourceClaim::KEY, _) => {}
            (ResourceSlice::KEY, _) => {
                let gpu = &cx.model.translator.config.kubernetes.gpu_resource;
                self.mark_stale_where(|pod| pod.requests.contains_key(gpu))
            }
            (_, Some(one)) if !one.scope.is_empty() => {
                self.mark_stale_where(|pod| pod.namespace == one.scope)
            }
            _ => self.mark_stale_where(|_| true),
        }
        Ok(())
    }

    fn mark_stale(&mut self, uid: &str) {
        self.stale.extend(self.pods.get(uid).map(|pod| (pod.turn, uid.to_owned())));
    }

    fn mark_stale_where(&mut self, is_affected: impl Fn(&PodFacts) -> bool) {
        let affected =
            self.pods.iter().filter(|(_, pod)| pod.booking.is_none() && is_affected(&pod.facts));
        self.stale.extend(affected.map(|(uid, pod)| (pod.turn, uid.clone())));
    }

    /// The rest of an iteration, after its events. Unless it `may_act`, it only keeps the queue. It
    /// tries no further job once `has_time` says no.
    pub fn step(&mut self, cx: &mut Context, may_act: bool, has_time: impl Fn() -> bool) -> Result {
        self.pass_time(cx)?;
        std::mem::take(&mut self.abandoned).iter().try_for_each(|uid| self.roll_back(cx, uid))?;
        if may_act {
            self.review_launches(cx)?;
        }
        self.admit_stale(cx)?;
        cx.engine.prepare_offers()?;

        // The room of victims is not free yet, so no job may follow a preemption until they count again.
        let (earlier, is_stopped) = (cx.engine.placed().len(), std::cell::Cell::new(false));
        cx.engine.offer_waiting(|engine| {
            is_stopped
                .set(is_stopped.get() || !may_act || engine.has_just_preempted() || !has_time());
            !is_stopped.get()
        })?;
        self.is_cut_short = may_act && (is_stopped.get() || cx.engine.has_just_preempted());
        self.launch_placed(cx, earlier)?;
        if may_act {
            self.review_launches(cx)?;
        }
        if !self.is_cut_short {
            self.plan_reports(cx.engine.now());
        }
        if may_act && !self.is_cut_short {
            self.report(cx)?;
        }
        Ok(())
    }

    /// Whether an iteration should come at once.
    pub fn has_work(&self, may_act: bool) -> bool {
        !self.stale.is_empty()
            || !self.abandoned.is_empty()
            || self.victims.has_answers
            || (may_act && self.is_cut_short)
    }

    /// Whether one should come soon, though nothing has happened.
    pub fn is_due(&self, may_act: bool, now: Time) -> bool {
        self.timers.first().is_some_and(|(time, _)| *time <= now)
            || self.victims.is_due(now)
            || self.budgets.is_due(now)
            || self.unevictable.is_due(now)
            || (may_act
                && (self.reports.is_due(now) || self.held.iter().any(|launch| launch.is_due(now))))
    }

    /// How many pods are queued, kept out of the queue, and booked.
    pub fn counts(&self) -> [usize; 3] {
        let queued = self.pods.values().filter(|pod| pod.queued().is_some()).count();
        let booked = self.pods.values().filter(|pod| pod.booking.is_some()).count();
        [queued, self.pods.len() - queued - booked, booked]
    }
}
