//! Answers kube-scheduler's filter call.

use std::borrow::Cow;
use std::rc::Rc;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::{Deserialize, Serialize};

use super::facts::{PodFacts, has_soft_preferences, tolerates};
use super::model::{Model, present};
use crate::cluster::{Job, NodeId};
use crate::engine::{Choice, Engine, Scope};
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
    /// With every node that the policy does not refuse.
    SoftPreferences,
    /// These two, with the list as it came.
    OtherScheduler,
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
}

fn reply<'a>(handling: Handling, names: impl Iterator<Item = &'a str>, error: String) -> Filtered {
    Filtered {
        handling,
        body: serde_json::to_vec(&Answer { node_names: names.collect(), error })
            .expect("text can be written"),
    }
}

/// An empty list, even with every node marked unresolvable, would let kube-scheduler preempt on the
/// nodes that it never offered us. An error only has it try again later.
fn say_no(handling: Handling, why: String) -> Filtered {
    reply(handling, std::iter::empty(), why)
}

/// `on_booking` is told of the pod if a node is booked for it.
pub fn filter(
    model: &mut Model,
    engine: &mut Engine,
    call: Call,
    on_booking: impl FnOnce(&PodFacts),
) -> Result<Filtered> {
    let Some(names) = &call.node_names else {
        return Ok(say_no(
            Handling::Invalid,
            "Berth needs NodeNames: set nodeCacheCapable: true for its extender".into(),
        ));
    };
    let as_it_came =
        |handling| Ok(reply(handling, names.iter().map(|name| &*name.0), String::new()));
    let (settings, no_spec) = (&model.translator.config.kubernetes, PodSpec::default());
    let spec = call.pod.spec.as_ref().unwrap_or(&no_spec);
    if spec.scheduler_name.as_ref() != Some(&settings.scheduler_name) {
        return as_it_came(Handling::OtherScheduler);
    }
    let known: Vec<NodeId> = names.iter().filter_map(|name| present(engine, &name.0)).collect();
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

    let facts = PodFacts::from(call.pod);
    if facts.uid.is_empty() || model.is_bound(&facts.uid) || model.unbound() >= MAX_UNBOUND_PODS {
        return Ok(say_no(
            Handling::Invalid,
            format!(
                "the pod has no UID or is bound already, or {MAX_UNBOUND_PODS} others are being bound"
            ),
        ));
    }
    let job = model.begin_offer(engine, &facts)?;
    engine.prepare_offers()?;
    let (handling, nodes) = match is_soft {
        true => (Handling::SoftPreferences, engine.acceptable(&job, &known)?),
        false => (
            Handling::Placed,
            first_choice(engine, &job, [&preferred, &shunned])?.into_iter().collect(),
        ),
    };
    let is_booked = handling == Handling::Placed && !nodes.is_empty();
    if is_booked {
        on_booking(&facts);
    }
    model.end_offer(
        engine,
        facts,
        Rc::clone(&job),
        is_booked,
        engine.now() + settings.booking_timeout,
    );
    if nodes.is_empty() {
        return refusal(engine, job, &known);
    }
    Ok(reply(handling, nodes.iter().map(|node| engine.cluster.name(*node)), String::new()))
}

/// Offers each tier of nodes in turn, until the policy takes one.
fn first_choice(
    engine: &mut Engine,
    job: &Rc<Job>,
    tiers: [&[NodeId]; 2],
) -> Result<Option<NodeId>> {
    for nodes in tiers.into_iter().filter(|nodes| !nodes.is_empty()) {
        if let Choice::Node(node) = engine.offer(job, Scope::Vetted(nodes))? {
            return Ok(Some(node));
        }
    }
    Ok(None)
}

fn refusal(engine: &mut Engine, job: Rc<Job>, offered: &[NodeId]) -> Result<Filtered> {
    let reason = engine.refusal_reason(&job, offered[0])?;
    let example = reason.map_or_else(String::new, |why| {
        format!("; {}: {}", engine.cluster.name(offered[0]), &why[..why.floor_char_boundary(500)])
    });
    let policy = engine.policies.name(engine.policies.in_charge(&job).policy);
    let why = format!(
        "Berth's policy `{policy}` refused each of the {} nodes that fit{example}",
        offered.len()
    );
    engine.give_up(job)?;
    Ok(say_no(Handling::Refused, why))
}
