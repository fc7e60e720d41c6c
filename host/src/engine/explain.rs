//! Records why one request went where it did, at the moment of each decision.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::policy::{Part, Refusal, Result};
use super::{Candidates, Choice, Engine, Wait, WaitCause};
use crate::cluster::{Job, NodeId, Time};
use crate::constraints::{Violation, violations};
use crate::plugin::Dependence;

/// How many nodes an explanation shows, and how many explanations a request that is evicted gets.
const SHOWN_NODES: usize = 5;
const MOST_MOMENTS: usize = 10;

/// How far a node is from fitting, and why.
type NearestMiss = (f64, NodeId, Vec<Violation>);

#[derive(Default)]
pub struct Explainer {
    /// The id of the request to explain.
    request: Option<u64>,
    /// Its job, once it has arrived.
    job: Option<Rc<Job>>,
    moments: Vec<Moment>,
    waits: Vec<Wait>,
}

impl Explainer {
    pub fn job_id(&self) -> Option<u64> {
        self.job.as_ref().map(|job| job.job_id())
    }

    pub fn note_wait(&mut self, time_micros: Time, cause: WaitCause) {
        if self.waits.last().is_none_or(|last| last.cause != cause) {
            self.waits.push(Wait { time_micros, cause });
        }
    }

    pub fn moment_count(&self) -> usize {
        self.moments.len()
    }

    pub fn forget_moments_from(&mut self, count: usize) {
        self.moments.truncate(count);
    }

    pub fn note_arrival(&mut self, job: &Rc<Job>) {
        if self.request == Some(job.id) {
            self.job = Some(Rc::clone(job));
        }
    }
}

/// One decision on the request.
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
    /// `refused`, by the first member that refused each node.
    pub refusals: Vec<Refusal>,
    /// For each node of `best`, each member's part in its score.
    pub parts: Vec<Vec<Part>>,
    /// The names of the nodes that `ruled_out` counts.
    pub ruled_out_nodes: IndexMap<String, Vec<String>>,
    /// The nodes that nothing rules out or refuses, and that others beat on the request's preferences.
    pub less_preferred: Vec<String>,
    /// Whether a job can have to wait though the request fits.
    pub has_job_queue: bool,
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
    /// False for a `rank` or a `blend`, which `plugin` then says.
    pub is_plugin: bool,
    pub is_sorted: bool,
    /// Whether it has filters or several members.
    pub is_combined: bool,
}

impl Engine {
    /// Has the engine record each decision on the request with this id.
    pub fn explain_request(&mut self, request: u64) {
        self.explainer.request = Some(request);
    }

    pub fn take_explanation(&mut self) -> (Vec<Moment>, Vec<Wait>) {
        (std::mem::take(&mut self.explainer.moments), std::mem::take(&mut self.explainer.waits))
    }

    /// Call it before the cluster shows the outcome.
    #[inline]
    pub(super) fn explain(
        &mut self,
        job: &Job,
        choice: Choice,
        devices: &[u32],
        candidates: Candidates,
    ) -> Result {
        match choice {
            _ if self.explainer.request != Some(job.id) => Ok(()),
            Choice::Node(node) => self.record_moment(
                job,
                Some((node, candidates)),
                Outcome::Placed { node: self.cluster.name(node).into(), devices: devices.into() },
            ),
            Choice::Refused | Choice::Barred | Choice::NoFit => self.explain_waiting(),
        }
    }

    /// A request whose shape is known not to fit waits without an offer.
    pub(super) fn explain_waiting(&mut self) -> Result {
        match self.explainer.job.clone() {
            Some(job) if self.explainer.moments.is_empty() => {
                self.record_moment(&job, None, Outcome::Waits)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn explain_giving_up(&mut self, job: &Job) -> Result {
        if self.explainer.request != Some(job.id) {
            return Ok(());
        }
        let iteration = self.iteration;
        self.explainer
            .moments
            .pop_if(|last| last.iteration == iteration && last.outcome == Outcome::Waits);
        self.record_moment(job, None, Outcome::Unplaced)
    }

    #[cold]
    fn record_moment(
        &mut self,
        job: &Job,
        chosen: Option<(NodeId, Candidates)>,
        outcome: Outcome,
    ) -> Result {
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
            refusals: Vec::new(),
            parts: Vec::new(),
            ruled_out_nodes: IndexMap::new(),
            less_preferred: Vec::new(),
            has_job_queue: self.jobs.is_in_use,
        };
        if job.pinned_to.is_none() {
            self.fill_in(job, chosen, &mut moment)?;
        }
        // The last one always stays, since it is how the request ended.
        self.explainer.moments.truncate(MOST_MOMENTS - 1);
        self.explainer.moments.push(moment);
        Ok(())
    }

    fn fill_in(
        &mut self,
        job: &Job,
        chosen: Option<(NodeId, Candidates)>,
        moment: &mut Moment,
    ) -> Result {
        let (chosen, candidates) = chosen.unzip();
        let candidates =
            candidates.filter(|candidates| matches!(candidates, Candidates::Except(_)));
        let survey =
            self.survey(job, candidates.unwrap_or(Candidates::Feasible), chosen, SHOWN_NODES)?;
        let (ruled_out, nearest) = self.rule_out(job, &survey.unfit);
        let (cluster, names, policy) =
            (&self.cluster, &self.policies.table.names, self.policy_choice(job));
        let named = |nodes: Vec<NodeId>| {
            nodes.into_iter().map(|node| cluster.name(node).to_owned()).collect()
        };
        moment.ruled_out_nodes =
            ruled_out.into_iter().map(|(cause, nodes)| (cause, named(nodes))).collect();
        moment.ruled_out = moment
            .ruled_out_nodes
            .iter()
            .map(|(cause, nodes)| (cause.clone(), nodes.len()))
            .collect();
        moment.less_preferred =
            survey.less_preferred.iter().map(|node| cluster.name(*node).to_owned()).collect();
        moment.refused = survey.refusals.iter().map(|refusal| refusal.nodes).sum();
        let has_obstacle = job.shape.rules.as_ref().is_some_and(|rules| rules.obstacle.is_some());
        moment.nearest_miss = match (chosen, survey.refusals.last()) {
            (Some(_), _) => None,
            // The last member's nodes got past all the others.
            (None, Some(Refusal { policy: member, example, reason, .. })) => {
                let who =
                    if policy.is_combined { format!("`{member}`") } else { "the policy".into() };
                let why = reason.as_ref().map_or_else(String::new, |why| format!(": {why}"));
                Some((example.clone(), vec![format!("it fits, but {who} refused it{why}")]))
            }
            (None, None) => nearest.filter(|_| survey.best.is_empty() && !has_obstacle).map(
                |(_, node, broken)| {
                    (
                        cluster.name(node).into(),
                        broken.into_iter().map(|each| each.detail).collect(),
                    )
                },
            ),
        };
        for scored in survey.best {
            let named = |Part { policy, within, keys, adds }: Part<usize>| Part {
                policy: names[policy].clone(),
                within: names[within].clone(),
                keys,
                adds,
            };
            moment.parts.push(scored.parts.into_iter().map(named).collect());
            moment.best.push((cluster.name(scored.node).into(), scored.keys));
        }
        (moment.refusals, moment.policy) = (survey.refusals, Some(policy));
        Ok(())
    }

    /// These unfit nodes by the first constraint that each fails, and the one that comes nearest.
    pub fn rule_out(
        &mut self,
        job: &Job,
        unfit: &[NodeId],
    ) -> (IndexMap<String, Vec<NodeId>>, Option<NearestMiss>) {
        let narrowing = self.constraints.across.narrowing(&self.cluster, job, true);
        let mut nearest: Option<NearestMiss> = None;
        let mut causes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &node in unfit {
            let mut broken = violations(&self.cluster, &job.shape, node);
            broken.extend(narrowing.iter().flat_map(|narrowing| narrowing.violations(node)));
            if broken.is_empty() {
                let cause = "reserved, or of no use to its gang".to_owned();
                broken.push(Violation {
                    detail: format!("it is {cause}"),
                    cause,
                    distance: 0.0,
                    order: (usize::MAX, usize::MAX),
                });
            }
            causes.entry((broken[0].order, broken[0].cause.clone())).or_default().push(node);
            let distance = broken.iter().map(|violation| violation.distance).sum();
            if nearest.as_ref().is_none_or(|(least, ..)| distance < *least) {
                nearest = Some((distance, node, broken));
            }
        }
        let mut ruled_out: IndexMap<_, Vec<_>> = IndexMap::new();
        causes
            .into_iter()
            .for_each(|((_, cause), nodes)| ruled_out.entry(cause).or_default().extend(nodes));
        (ruled_out, nearest)
    }

    fn policy_choice(&self, job: &Job) -> PolicyChoice {
        let (policies, by) = (&self.policies, self.policies.in_charge(job));
        let assigned_because = match job.tags.policy {
            _ if policies.table.is_forced => "--policy names it".to_owned(),
            Some(_) if job.tags.names_policy => "the request names it".to_owned(),
            Some(_) => format!("the request's queue `{}` names it", job.tags.queue),
            None => "it is the default".to_owned(),
        };
        let because = match by.is_fallback {
            true => format!(
                "it is the fallback of `{}`, which failed and was in charge because {assigned_because}",
                self.policy_name(policies.assigned(job))
            ),
            false => assigned_because,
        };
        let combination = &policies.selector_for(job).combination;
        let instance = policies.members.0[by.policy].as_ref().map(|member| &member.policy);
        let scoring = &policies.table.compositions[by.policy].scoring;
        PolicyChoice {
            name: self.policy_name(by.policy).to_owned(),
            plugin: instance.map_or(scoring.key(), |own| &own.instance.culprit.plugin).to_owned(),
            because,
            is_plugin: instance.is_some(),
            is_sorted: instance.is_some_and(|own| own.dependence == Dependence::Node),
            is_combined: instance.is_none() || !combination.filters.is_empty(),
        }
    }
}
