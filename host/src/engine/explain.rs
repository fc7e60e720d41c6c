//! Records why one request went where it did, at the moment of each decision.

use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::policies::Result;
use super::select::Verdict;
use super::{Choice, Engine};
use crate::cluster::{Cluster, Job, NodeId, Obstacle, Time};
use crate::plugin::Dependence;

/// How many nodes an explanation shows, and how many explanations a request that is evicted gets.
const SHOWN_NODES: usize = 5;
const MOST_MOMENTS: usize = 10;

#[derive(Default)]
pub struct Inquiry {
    pub request: Option<u64>,
    /// Once it has arrived.
    pub job: Option<Rc<Job>>,
    pub moments: Vec<Moment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moment {
    pub time_micros: Time,
    pub iteration: u64,
    pub outcome: Outcome,
    /// Absent for pinned work.
    pub policy: Option<PolicyChoice>,
    pub nodes: usize,
    /// Each node counts under the first constraint that it fails.
    pub ruled_out: IndexMap<String, usize>,
    pub refused: usize,
    /// The chosen node, then the best of the others.
    pub best: Vec<(String, Vec<f64>)>,
    /// For a request that got no node: a node, and what stood in the way.
    pub nearest_miss: Option<(String, Vec<String>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Placed { node: String, devices: Vec<u32> },
    Waits,
    Unplaced,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyChoice {
    pub name: String,
    pub plugin: String,
    /// Why this policy is in charge.
    pub because: String,
    pub is_sorted: bool,
}

impl Engine {
    /// Has the engine record each decision on the request with this id.
    pub fn inquire_into(&mut self, request: u64) {
        self.inquiry.request = Some(request);
    }

    pub fn take_moments(&mut self) -> Vec<Moment> {
        std::mem::take(&mut self.inquiry.moments)
    }

    /// Call it before the cluster shows the outcome.
    #[inline]
    pub(super) fn explain(&mut self, job: &Job, choice: Choice, devices: &[u32]) -> Result {
        match choice {
            _ if self.inquiry.request != Some(job.id) => Ok(()),
            Choice::Node(node) => self.record_moment(
                job,
                Some(node),
                Outcome::Placed { node: self.cluster.name(node).into(), devices: devices.into() },
            ),
            Choice::Refused | Choice::NoFit => self.explain_waiting(),
        }
    }

    /// A request whose shape is known not to fit waits without an offer.
    pub(super) fn explain_waiting(&mut self) -> Result {
        match self.inquiry.job.clone() {
            Some(job) if self.inquiry.moments.is_empty() => {
                self.record_moment(&job, None, Outcome::Waits)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn explain_giving_up(&mut self, job: &Job) -> Result {
        if self.inquiry.request != Some(job.id) {
            return Ok(());
        }
        let iteration = self.iteration;
        self.inquiry
            .moments
            .pop_if(|last| last.iteration == iteration && last.outcome == Outcome::Waits);
        self.record_moment(job, None, Outcome::Unplaced)
    }

    #[cold]
    fn record_moment(&mut self, job: &Job, chosen: Option<NodeId>, outcome: Outcome) -> Result {
        let (time_micros, iteration, nodes) = (self.now, self.iteration, self.cluster.len());
        let mut moment = Moment {
            time_micros,
            iteration,
            outcome,
            policy: None,
            nodes,
            ruled_out: IndexMap::new(),
            refused: 0,
            best: Vec::new(),
            nearest_miss: None,
        };
        if job.pinned_to.is_none() {
            self.survey(job, chosen, &mut moment)?;
        }
        // The last one always stays, since it is how the request ended.
        self.inquiry.moments.truncate(MOST_MOMENTS - 1);
        self.inquiry.moments.push(moment);
        Ok(())
    }

    fn survey(&mut self, job: &Job, chosen: Option<NodeId>, moment: &mut Moment) -> Result {
        let (id, now) = (self.policies.in_charge(job).policy, self.now);
        moment.policy = Some(self.policy_choice(job));
        let verdicts = self.policies.call(id, &mut self.cluster, |selector, cluster| {
            selector.verdicts(cluster, now, job)
        })?;
        let (mut scored, mut refused, mut unfit) = (Vec::new(), Vec::new(), Vec::new());
        for (node, verdict) in (0..).zip(verdicts.unwrap_or_default()) {
            match verdict {
                Verdict::Scored(keys) => scored.push((node, keys)),
                Verdict::Refused => refused.push(node),
                Verdict::NoFit => unfit.push((node, self.cluster.obstacles(&job.shape, node))),
            }
        }
        let mut first_obstacles: Vec<_> =
            unfit.iter().filter_map(|(_, obstacles)| obstacles.first()).collect();
        first_obstacles.sort_by_key(|obstacle| obstacle.constraint);
        first_obstacles.iter().for_each(|obstacle| {
            *moment.ruled_out.entry(obstacle.constraint.name(&self.cluster)).or_default() += 1
        });
        moment.refused = refused.len();

        scored.sort_by(|(a, a_keys), (b, b_keys)| {
            (chosen == Some(*b), b_keys)
                .partial_cmp(&(chosen == Some(*a), a_keys))
                .expect("scores are finite")
        });
        moment.best = scored
            .into_iter()
            .take(SHOWN_NODES)
            .map(|(node, keys)| (self.cluster.name(node).into(), keys))
            .collect();
        moment.nearest_miss = match (chosen, refused.first()) {
            (Some(_), _) => None,
            (None, Some(&node)) => {
                let why = self
                    .refusal_reason(job, node)?
                    .map_or_else(String::new, |why| format!(": {why}"));
                Some((
                    self.cluster.name(node).into(),
                    vec![format!("it fits, but the policy refused it{why}")],
                ))
            }
            (None, None) => {
                nearest_miss(&self.cluster, job, &unfit).filter(|_| moment.best.is_empty())
            }
        };
        Ok(())
    }

    /// What the policy in charge says of a node that it refused.
    pub fn refusal_reason(&mut self, job: &Job, node: NodeId) -> Result<Option<String>> {
        let (id, now) = (self.policies.in_charge(job).policy, self.now);
        Ok(self
            .policies
            .call(id, &mut self.cluster, |selector, cluster| {
                selector.policy.explain_refusal(&cluster.view(now), job, node)
            })?
            .flatten())
    }

    fn policy_choice(&self, job: &Job) -> PolicyChoice {
        let (policies, by) = (&self.policies, self.policies.in_charge(job));
        let assigned_because = match job.tags.policy {
            _ if policies.is_forced() => "--policy names it".to_owned(),
            Some(_) if job.tags.names_policy => "the request names it".to_owned(),
            Some(_) => format!("the request's queue `{}` names it", job.tags.queue),
            None => "it is the default".to_owned(),
        };
        let because = match by.is_fallback {
            true => format!(
                "it is the fallback of `{}`, which failed and was in charge because {assigned_because}",
                policies.name(policies.assigned(job))
            ),
            false => assigned_because,
        };
        let policy = &policies.seat(by.policy).expect("it is in charge").selector.policy;
        let culprit = &policy.instance.culprit;
        PolicyChoice {
            name: culprit.instance.clone(),
            plugin: culprit.plugin.clone(),
            because,
            is_sorted: policy.dependence == Dependence::Node,
        }
    }
}

fn nearest_miss(
    cluster: &Cluster,
    job: &Job,
    unfit: &[(NodeId, Vec<Obstacle>)],
) -> Option<(String, Vec<String>)> {
    let distance =
        |obstacles: &[Obstacle]| obstacles.iter().map(|obstacle| obstacle.distance).sum::<f64>();
    let (node, obstacles) =
        unfit.iter().min_by(|(_, a), (_, b)| distance(a).total_cmp(&distance(b)))?;
    let reasons =
        obstacles.iter().map(|obstacle| obstacle.constraint.describe(cluster, &job.shape, *node));
    Some((cluster.name(*node).into(), reasons.collect()))
}
