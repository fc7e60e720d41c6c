//! Answers kube-scheduler's filter call.

use std::borrow::Cow;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::facts::{PodFacts, has_soft_preferences, tolerates};
use super::model::{Model, present};
use super::objects::Pod;
use crate::cluster::{Job, NodeId};
use crate::engine::{Candidates, Engine, Refusal};
use crate::failure::Result;

/// Far above what a scheduler can have in flight.
const MAX_UNBOUND_PODS: usize = 100_000;
/// So much of a plugin's reason goes into a pod's event.
const MAX_REASON_BYTES: usize = 500;

#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(rename = "Pod", alias = "pod")]
    pod: Pod,
    #[serde(rename = "NodeNames", alias = "nodenames", borrow)]
    node_names: Option<Vec<Name<'a>>>,
}

/// A `Cow` borrows only as a field.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Answer<'a> {
    node_names: Vec<&'a str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    error: String,
}

/// How a call was answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    /// With the policy's one node.
    Placed,
    Refused,
    /// With every node that the policy does not refuse.
    SoftPreferences,
    /// With the list as it came.
    OtherScheduler,
    /// The same, unless that would skip a filter.
    UnknownNodes,
    Invalid,
}

impl Handling {
    pub const NAMES: [&str; 6] =
        ["placed", "refused", "soft_preferences", "other_scheduler", "unknown_nodes", "invalid"];
}

pub struct Filtered {
    pub handling: Handling,
    pub body: Vec<u8>,
    /// Present if a policy was asked.
    pub offer: Option<Offer>,
}

/// What the policy in charge was asked about a pod, and what it answered.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub pod: PodFacts,
    /// Each tier of nodes that it was offered, with the one that it took.
    pub tiers: Vec<(NodeSet, Option<NodeId>)>,
}

impl Offer {
    pub fn chosen(&self) -> Option<NodeId> {
        self.tiers.last()?.1
    }
}

/// A bit for each node, which is cheap to send to a shadow.
#[derive(Serialize, Deserialize)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    fn of(nodes: &[NodeId], node_count: usize) -> Self {
        let mut words = vec![0; node_count.div_ceil(64)];
        nodes.iter().for_each(|node| words[*node as usize / 64] |= 1 << (node % 64));
        Self(words)
    }

    pub fn ids(&self) -> Vec<NodeId> {
        let all = 0..64 * self.0.len() as NodeId;
        all.filter(|node| self.0[*node as usize / 64] >> (node % 64) & 1 == 1).collect()
    }
}

fn answer<'a>(names: impl Iterator<Item = &'a str>, error: String) -> Vec<u8> {
    serde_json::to_vec(&Answer { node_names: names.collect(), error }).expect("text can be written")
}

/// An empty list, even with every node marked unresolvable, would let kube-scheduler preempt on the
/// nodes that it never offered us. An error only has it try again later.
pub fn error_answer(why: String) -> Vec<u8> {
    answer(std::iter::empty(), why)
}

fn invalid(why: String) -> Result<Filtered> {
    Ok(Filtered { handling: Handling::Invalid, body: error_answer(why), offer: None })
}

pub fn filter(model: &mut Model, engine: &mut Engine, call: Call) -> Result<Filtered> {
    let Some(names) = &call.node_names else {
        return invalid(
            "Berth needs NodeNames: set nodeCacheCapable: true for its extender".into(),
        );
    };
    let as_it_came = |handling| {
        let body = answer(names.iter().map(|name| &*name.0), String::new());
        Ok(Filtered { handling, body, offer: None })
    };
    let (settings, spec) = (&model.translator.config.kubernetes, &call.pod.spec);
    if spec.scheduler_name.as_ref() != Some(&settings.scheduler_name) {
        return as_it_came(Handling::OtherScheduler);
    }
    let known: Vec<NodeId> = names.iter().filter_map(|name| present(engine, &name.0)).collect();
    if known.is_empty() && !names.is_empty() && model.translator.config.has_required_policies() {
        let body =
            error_answer("Berth has yet to see these nodes, so its filters cannot be asked".into());
        return Ok(Filtered { handling: Handling::UnknownNodes, body, offer: None });
    }
    if known.is_empty() {
        return as_it_came(Handling::UnknownNodes);
    }
    let is_soft = settings.keeps_soft_preferences && has_soft_preferences(spec);
    let is_shunned = |node: &NodeId| {
        model
            .soft_taints
            .get(node)
            .is_some_and(|taints| !taints.iter().all(|taint| tolerates(spec, taint)))
    };
    let (shunned, preferred) = if model.soft_taints.is_empty() {
        (Vec::new(), known.clone())
    } else {
        known.iter().copied().partition(is_shunned)
    };

    let pod = PodFacts::from(call.pod);
    if pod.uid.is_empty() || !model.may_be_pending(&pod.uid) {
        return invalid("the pod has no UID, or is bound or deleted already".into());
    }
    if model.unbound() >= MAX_UNBOUND_PODS {
        return invalid(format!("{MAX_UNBOUND_PODS} other pods are being bound"));
    }
    let job = model.begin_offer(engine, &pod)?;
    engine.prepare_offers()?;
    let mut offer = Offer { pod, tiers: Vec::new() };
    let (handling, nodes) = if is_soft {
        let acceptable = engine.acceptable(&job, &known)?;
        // A quota must count the pod before it is bound, or a burst of such pods would overrun it.
        if engine.is_filtered(&job) {
            offer.tiers = offer_tiers(engine, &job, [&acceptable, &[]])?;
        }
        let is_refused = engine.is_filtered(&job) && offer.chosen().is_none();
        (Handling::SoftPreferences, if is_refused { Vec::new() } else { acceptable })
    } else {
        offer.tiers = offer_tiers(engine, &job, [&preferred, &shunned])?;
        (Handling::Placed, offer.chosen().into_iter().collect())
    };
    model.end_offer(engine, offer.pod.clone(), Rc::clone(&job), offer.chosen().is_some());
    let names = nodes.iter().map(|node| engine.cluster().name(*node));
    let (handling, body) = match nodes.is_empty() {
        false => (handling, answer(names, String::new())),
        true => (Handling::Refused, error_answer(refuse(engine, job, &known)?)),
    };
    Ok(Filtered { handling, body, offer: Some(offer) })
}

/// Offers each tier of nodes in turn, until the policy takes one.
fn offer_tiers(
    engine: &mut Engine,
    job: &Rc<Job>,
    tiers: [&[NodeId]; 2],
) -> Result<Vec<(NodeSet, Option<NodeId>)>> {
    let mut answers = Vec::new();
    for nodes in tiers.into_iter().filter(|nodes| !nodes.is_empty()) {
        let chosen = engine.offer(job, Candidates::Given(nodes))?.node();
        answers.push((NodeSet::of(nodes, engine.cluster().len()), chosen));
        if chosen.is_some() {
            break;
        }
    }
    Ok(answers)
}

/// Declares the job unplaced, and says why.
fn refuse(engine: &mut Engine, job: Rc<Job>, offered: &[NodeId]) -> Result<String> {
    let survey = engine.survey(&job, Candidates::Given(offered), None, 0)?;
    let (policy, total) = (engine.policy_name(engine.policy_in_charge(&job)), offered.len());
    let in_words = |Refusal { policy, is_filter, nodes, example, reason }: &Refusal| {
        let kind = if *is_filter { "filter" } else { "policy" };
        let share = if *nodes == total { "each".to_owned() } else { nodes.to_string() };
        let example = reason.as_ref().map_or_else(String::new, |why| {
            format!("; {example}: {}", &why[..why.floor_char_boundary(MAX_REASON_BYTES)])
        });
        format!("Berth's {kind} `{policy}` refused {share} of the {total} nodes that fit{example}")
    };
    let why = match (survey.missing, &survey.refusals[..]) {
        (Some(missing), _) => format!(
            "Berth's policy `{}` has failed, and is required; the pod waits until it is back",
            engine.policy_name(missing)
        ),
        (None, []) => format!("Berth's policy `{policy}` took none of the {total} nodes that fit"),
        (None, refusals) => refusals.iter().map(in_words).collect::<Vec<_>>().join(". "),
    };
    engine.give_up(job)?;
    Ok(why)
}
