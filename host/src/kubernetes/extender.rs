//! Answers kube-scheduler's filter call.

use std::borrow::Cow;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::model::{Model, present};
use super::refusal;
use super::translation::facts::PodFacts;
use super::translation::objects::Pod;
use crate::cluster::{Job, NodeId, NodeSet};
use crate::engine::{Candidates, Engine};
use crate::failure::Result;

/// Far above what a scheduler can have in flight.
const MAX_UNBOUND_PODS: usize = 100_000;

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
    /// With the list as it came.
    OtherScheduler,
    /// The same, unless that would skip a filter.
    UnknownNodes,
    Invalid,
}

impl Handling {
    pub const NAMES: [&str; 5] =
        ["placed", "refused", "other_scheduler", "unknown_nodes", "invalid"];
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
    /// Absent where they are all that Berth finds feasible.
    pub nodes: Option<NodeSet>,
    pub chosen: Option<NodeId>,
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
    let pod = PodFacts::from(call.pod);
    if pod.uid.is_empty() || !model.may_be_pending(&pod.uid) {
        return invalid("the pod has no UID, or is bound or deleted already".into());
    }
    if model.unbound() >= MAX_UNBOUND_PODS {
        return invalid(format!("{MAX_UNBOUND_PODS} other pods are being bound"));
    }
    if model.translator.route(&pod).is_overruled {
        model.counts.ignored_annotations += 1;
        let [queue, policy] =
            [&pod.queue, &pod.policy].map(|name| name.as_deref().unwrap_or_default());
        tracing::warn!(
            queue,
            policy,
            "pod {} asks for a queue or policy that is not open to it",
            pod.full_name()
        );
    }
    let job = model.begin_offer(engine, &pod)?;
    engine.prepare_offers()?;
    let chosen = engine.offer(&job, Candidates::Given(&known))?.node();
    model.end_offer(engine, pod.clone(), Rc::clone(&job), chosen.is_some());
    let (handling, body) = match chosen {
        Some(node) => {
            (Handling::Placed, answer([engine.cluster().name(node)].into_iter(), String::new()))
        }
        None => (Handling::Refused, error_answer(refuse(engine, job, &known)?)),
    };
    Ok(Filtered {
        handling,
        body,
        offer: Some(Offer { pod, nodes: Some(known.into_iter().collect()), chosen }),
    })
}

/// Declares the job unplaced, and says why.
fn refuse(engine: &mut Engine, job: Rc<Job>, offered: &[NodeId]) -> Result<String> {
    let survey = engine.survey(&job, Candidates::Given(offered), None, 0)?;
    let why = refusal::in_words(engine, &job, &survey, offered.len());
    engine.give_up(job)?;
    Ok(why)
}
