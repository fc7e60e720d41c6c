//! Answers kube-scheduler's preempt call, so that it evicts nothing from a node that the policy would
//! then refuse.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::model::{Model, present};
use super::translation::facts::PodFacts;
use super::translation::objects::Pod;
use crate::cluster::Job;
use crate::engine::Engine;
use crate::failure::Result;

#[derive(Deserialize)]
pub struct Call {
    #[serde(rename = "Pod", alias = "pod")]
    pod: Pod,
    #[serde(rename = "NodeNameToMetaVictims", alias = "nodeNameToMetaVictims")]
    victims: BTreeMap<String, Victims>,
}

#[derive(Serialize, Deserialize)]
struct Victims {
    #[serde(rename = "Pods", alias = "pods", default)]
    pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations", alias = "numPDBViolations", default)]
    budget_violations: i64,
}

#[derive(Serialize, Deserialize)]
struct Victim {
    #[serde(rename = "UID", alias = "uid")]
    uid: String,
}

/// The body of the answer: the candidates that are left.
pub fn preempt(
    model: &mut Model,
    engine: &mut Engine,
    Call { pod, victims }: Call,
) -> Result<Vec<u8>> {
    let pod = PodFacts::from(pod);
    let is_ours = pod.scheduler == model.translator.config.kubernetes.scheduler_name;
    let job =
        Job::new(model.translator.request(&engine.cluster().catalog, &pod, engine.now()).request);
    engine.prepare_offers()?;
    let mut left = BTreeMap::new();
    for (name, victims) in victims {
        let stays = match present(engine, &name) {
            _ if !is_ours => true,
            None => !model.translator.config.has_required_policies(),
            Some(node) => {
                let known = victims
                    .pods
                    .iter()
                    .flatten()
                    .filter_map(|victim| model.placement_of(&victim.uid));
                let mut known = Vec::from_iter(known.cloned());
                known.sort_unstable_by_key(|placement| placement.job.id);
                known.dedup_by_key(|placement| placement.job.id);
                engine.would_take(&job, node, &known)?
            }
        };
        left.extend(stays.then_some((name, victims)));
    }
    Ok(serde_json::json!({ "NodeNameToMetaVictims": left }).to_string().into())
}
