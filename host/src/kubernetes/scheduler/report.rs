//! Says why each pod waits, in its condition and in events. None of that holds up a binding.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::binding::{Booked, Stage};
use super::call::{Call, PodName};
use super::{Context, Pending, Scheduler, Uid};
use crate::cluster::{Job, SECOND, Time};
use crate::engine::{Candidates, Shield, WaitCause};
use crate::failure::Result;
use crate::kubernetes::refusal;
use crate::kubernetes::translation::facts::PendingStatus;

/// Autoscalers act on this reason, so it is given only where more nodes would help.
const UNSCHEDULABLE: &str = "Unschedulable";
/// A pod's status is looked at again after this time, and then at intervals that double up to the longest.
const FIRST_INTERVAL: Time = SECOND;
const LONGEST_INTERVAL: Time = 16 * SECOND;
/// In a long queue that grows by this for each pod, so that the writes stay few.
const INTERVAL_PER_POD: Time = SECOND / 10;
/// No more statuses are worked out while so many calls wait, since they would only grow old.
const MOST_UNSENT: usize = 256;
/// One iteration spends at most so long on them.
const TIME_BUDGET: Duration = Duration::from_millis(10);
/// Beyond so many, the oldest events of bindings are dropped.
const MOST_BINDINGS_TO_TELL: usize = 1000;
/// A message names at most so many causes.
const NAMED_CAUSES: usize = 8;

/// The reason and the message of a pod's condition.
#[derive(Clone)]
pub struct Why {
    pub reason: &'static str,
    message: String,
}

impl Why {
    pub fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message }
    }
}

#[derive(Default)]
pub struct Reports {
    /// The pods whose state has changed since the last report.
    changed: Vec<Uid>,
    due: BTreeSet<(Time, Uid)>,
    unsent: VecDeque<Call>,
    bindings: VecDeque<(PodName, String)>,
    /// By the id of a job: its place in the queue, as of this time.
    places: (Time, HashMap<u64, usize>),
}

impl Reports {
    pub fn note_change(&mut self, uid: Uid) {
        self.changed.push(uid);
    }

    pub fn note_binding(&mut self, pod: &PodName, node: &str) {
        self.bindings.truncate(MOST_BINDINGS_TO_TELL - 1);
        self.bindings.push_front((pod.clone(), node.to_owned()));
    }

    pub fn note_preemption(&mut self, pod: PodName, message: String) {
        self.unsent.push_back(Call::Event { pod, is_warning: false, reason: "Preempted", message });
    }

    pub fn cancel(&mut self, uid: &str, pod: &Pending) {
        pod.next_report.map(|(time, _)| self.due.remove(&(time, uid.to_owned())));
    }

    pub fn drop_unsent(&mut self) {
        self.unsent.clear();
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.unsent.len() < MOST_UNSENT && self.due.first().is_some_and(|(time, _)| *time <= now)
    }

    pub fn next_call(&mut self) -> Option<Call> {
        self.unsent.pop_front()
    }

    /// The event of a binding, which nothing depends on.
    pub fn next_news(&mut self) -> Option<Call> {
        let (pod, node) = self.bindings.pop_back()?;
        let message = format!("Successfully assigned {pod} to {node}");
        Some(Call::Event { pod, is_warning: false, reason: "Scheduled", message })
    }

    fn plan(&mut self, uid: Uid, pod: &mut Pending, time: Time, interval: Time) {
        self.cancel(&uid, pod);
        pod.next_report = Some((time, interval));
        self.due.insert((time, uid));
    }
}

/// What the nodes make of one pod, whatever the queue says.
#[derive(Clone)]
struct Diagnosis {
    counts: String,
    refusal: Option<String>,
}

/// What one iteration has worked out. Replicas share their shape and tags, and members their job.
#[derive(Default)]
struct Known {
    diagnoses: HashMap<[usize; 2], Diagnosis>,
    causes: HashMap<u64, (Option<WaitCause>, Option<Shield>)>,
}

impl Scheduler {
    /// Pods that are booked at once need no status, so this is called after the offers.
    pub(super) fn plan_reports(&mut self, now: Time) {
        for uid in std::mem::take(&mut self.reports.changed) {
            let waits = |pod: &&mut Pending| {
                pod.booking.as_ref().is_none_or(|booked| booked.stage == Stage::Held)
            };
            if let Some(pod) = self.pods.get_mut(&uid).filter(waits) {
                self.reports.plan(uid, pod, now, FIRST_INTERVAL / 2);
            }
        }
    }

    pub(super) fn report(&mut self, cx: &mut Context) -> Result {
        let (now, started, mut known) = (cx.engine.now(), Instant::now(), Known::default());
        let longest = LONGEST_INTERVAL.max(self.pods.len() as Time * INTERVAL_PER_POD);
        while self.reports.is_due(now) && started.elapsed() < TIME_BUDGET {
            let (_, uid) = self.reports.due.pop_first().expect("one is due");
            let status = self.status_of(cx, &uid, &mut known)?;
            let pod = self.pods.get_mut(&uid).expect("a pod that leaves takes its report along");
            let interval = (2 * pod.next_report.map_or(0, |(_, interval)| interval)).min(longest);
            self.reports.plan(uid, pod, now + interval, interval);
            let Some(status) = status.filter(|status| pod.facts.status.as_deref() != Some(status))
            else {
                continue;
            };
            let (name, earlier) =
                (PodName::of(&pod.facts), pod.facts.status.as_ref().map(|status| &*status.reason));
            let event = (earlier != Some(&status.reason)).then(|| Call::Event {
                pod: name.clone(),
                is_warning: true,
                reason: "FailedScheduling",
                message: status.message.clone(),
            });
            let (version, is_first) = (pod.facts.version, earlier.is_none_or(str::is_empty));
            self.reports.unsent.push_back(Call::Status { pod: name, version, status, is_first });
            self.reports.unsent.extend(event);
        }
        Ok(())
    }

    /// `None` for a pod that is about to be bound.
    fn status_of(
        &mut self,
        cx: &mut Context,
        uid: &Uid,
        known: &mut Known,
    ) -> Result<Option<PendingStatus>> {
        let (pod, mut nominated) = (&self.pods[uid], String::new());
        let why = match (&pod.booking, pod.queued().cloned()) {
            (Some(booked), _) if booked.stage == Stage::Held => {
                if !booked.launch.victims.is_empty() {
                    nominated.clone_from(&booked.node);
                }
                self.why_held(booked)
            }
            (Some(_), _) => pod
                .setbacks
                .as_ref()
                .map(|setbacks| Why::new("SchedulerError", setbacks.last.clone())),
            (None, Some(job)) => self.why_queued(cx, &job, known)?,
            (None, None) => pod.obstacle.clone(),
        };
        Ok(why.map(|Why { reason, message }| PendingStatus {
            reason: reason.into(),
            message,
            nominated,
        }))
    }

    /// For a pod that waits for its launch.
    fn why_held(&self, Booked { launch, node, .. }: &Booked) -> Option<Why> {
        let mut victims = launch.victims.iter().filter_map(|uid| self.victims.name_of(uid));
        if let Some(first) = victims.next() {
            let victims = match victims.count() {
                0 => format!("{first}, which it preempts, has"),
                others => format!("{first} and {others} more that it preempts have"),
            };
            return Some(Why::new(
                UNSCHEDULABLE,
                format!("It will run on {node} once {victims} ended."),
            ));
        }
        let mut members = self.booked_in(launch).map(|(uid, _)| &self.pods[uid]);
        let failed =
            members.clone().find_map(|pod| Some((&pod.facts.name, pod.setbacks.as_ref()?)));
        let has_claims = members.any(|pod| !pod.facts.volume_claims.is_empty());
        let what = match failed {
            _ if has_claims && !launch.is_let_go() => "the volumes of its job are ready",
            Some((name, setbacks)) => {
                let why = format!("Its job waits for `{name}`. {}", setbacks.last);
                return Some(Why::new("SchedulerError", why));
            }
            None if launch.is_let_go() => return None,
            None => "the preempted pods there have ended",
        };
        Some(Why::new("Waiting", format!("It will run on {node} once {what}.")))
    }

    fn why_queued(
        &mut self,
        cx: &mut Context,
        job: &Rc<Job>,
        known: &mut Known,
    ) -> Result<Option<Why>> {
        let (id, now) = (job.job_id(), cx.engine.now());
        if let Entry::Vacant(unknown) = known.causes.entry(id) {
            unknown.insert((cx.engine.why_waiting(id)?, cx.engine.shield_against(id)));
        }
        let (Some(cause), shield) = &known.causes[&id] else { return Ok(None) };
        let equals = [Rc::as_ptr(&job.shape).addr(), Rc::as_ptr(&job.tags).addr()];
        if let Entry::Vacant(unknown) = known.diagnoses.entry(equals) {
            unknown.insert(diagnose(cx, job)?);
        }
        let Diagnosis { counts, refusal } = &known.diagnoses[&equals];
        let (as_of, places) = &mut self.reports.places;
        if *as_of < now && (now - *as_of >= SECOND || !places.contains_key(&id)) {
            (*as_of, *places) = (now, cx.engine.places_in_queue());
        }

        let when = |start: &Option<Time>| match start
            .and_then(|time| jiff::Timestamp::from_second(time / SECOND).ok())
        {
            Some(time) => format!("for {time}"),
            None => "until work of unknown length ends".into(),
        };
        let subject = job.gang.as_ref().map_or("It".into(), |gang| match &*gang.layout.within {
            _ if !job.is_remainder => format!("Its gang `{}` of {} pods", gang.name, gang.size()),
            "" => format!("The rest of its gang `{}`", gang.name),
            key => {
                format!("The rest of its gang `{}`, with an affinity to its `{key}`,", gang.name)
            }
        });
        let place = places
            .get(&id)
            .map_or_else(String::new, |place| format!(" is number {place} in the queue, and"));
        let cluster = cx.engine.cluster();
        let is_a_label =
            |key| cluster.present().iter().any(|node| cluster.label(node, key).is_some());
        let (reason, what) = match (cause, refusal) {
            (WaitCause::Held { policy, reason }, _) => {
                return Ok(Some(Why::new(
                    "Held",
                    format!("Held by the queue policy `{policy}`: {}", refusal::shortened(reason)),
                )));
            }
            (_, Some(refusal)) => return Ok(Some(Why::new("Refused", refusal.clone()))),
            (WaitCause::Refused, _) => {
                ("Refused", " has room only on nodes that its policy or a filter refuses".into())
            }
            (WaitCause::Reserved { start_micros, nodes }, _) => {
                let nodes = if let [node] = &nodes[..] {
                    node.clone()
                } else {
                    format!("{} nodes", nodes.len())
                };
                (UNSCHEDULABLE, format!("{place} has reserved {nodes} {}", when(start_micros)))
            }
            (WaitCause::Behind { job: head, start_micros, fits, .. }, _) => {
                let reason = if *fits { "Queued" } else { UNSCHEDULABLE };
                (
                    reason,
                    format!(
                        "{place} waits behind `{head}`, which has a reservation {}",
                        when(start_micros)
                    ),
                )
            }
            (WaitCause::NeverFits { within: Some(key) }, _) if !is_a_label(key) => {
                (UNSCHEDULABLE, format!(" must lie within one `{key}`, and no node has that label"))
            }
            (WaitCause::NeverFits { within: Some(key) }, _) => (
                UNSCHEDULABLE,
                format!(" would not fit within one `{key}` even after all work that can end"),
            ),
            (WaitCause::NeverFits { .. }, _) => {
                (UNSCHEDULABLE, " would not fit even after all work that can end".into())
            }
            _ => (UNSCHEDULABLE, " finds no room".into()),
        };
        let shield = match shield.as_ref().filter(|_| reason == UNSCHEDULABLE) {
            Some(Shield::Budget(pod)) => {
                format!(" A disruption budget keeps it from preempting {pod}.")
            }
            Some(Shield::Unevictable(pod)) => {
                format!(" {pod} is in its way, and is stuck terminating or cannot be deleted.")
            }
            Some(Shield::UnknownBudgets) => {
                " It preempts nothing, since Berth cannot read the disruption budgets.".into()
            }
            None => String::new(),
        };
        Ok(Some(Why::new(reason, format!("{counts} {subject}{what}.{shield}"))))
    }
}

fn diagnose(cx: &mut Context, job: &Job) -> Result<Diagnosis> {
    let mut survey = cx.engine.survey(job, Candidates::Feasible, None, 0)?;
    let cluster = cx.engine.cluster();
    survey.unfit.retain(|node| cluster.state(*node).is_present());
    let total = cluster.present().len();
    let (open, refused) = (
        total - survey.unfit.len(),
        survey.refusals.iter().map(|refusal| refusal.nodes).sum::<usize>(),
    );
    let is_refused = survey.missing.is_some() || (open > 0 && refused == open);
    let (causes, _) = cx.engine.rule_out(job, &survey.unfit);
    let causes = causes
        .iter()
        .take(NAMED_CAUSES)
        .map(|(cause, nodes)| format!("{} {}", nodes.len(), refusal::shortened(cause)));
    let causes = Vec::from_iter(causes).join(", ");
    Ok(Diagnosis {
        counts: format!(
            "{open}/{total} nodes are available{}{causes}.",
            if causes.is_empty() { "" } else { ": " }
        ),
        refusal: is_refused.then(|| refusal::in_words(cx.engine, job, &survey, open)),
    })
}
