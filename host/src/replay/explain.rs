//! What a worker does for `berth explain`: a replay that keeps an eye on one request.

use serde::{Deserialize, Serialize};

use super::Replay;
use crate::cluster::{Cluster, GangSpec, Shape};
use crate::engine::{Engine, Moment, Wait, WaitCause};
use crate::failure::Result;
use crate::problem::{Problem, suggest};
use crate::process::{Task, Worker};

#[derive(Serialize, Deserialize)]
pub struct Explain {
    pub replay: Replay,
    pub request: String,
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub request: String,
    pub asks_for: String,
    /// Its first offer, each placement, and its end if it is unplaced.
    pub moments: Vec<Moment>,
    /// Every other request is where it really was, and the policy only scores.
    pub is_as_recorded: bool,
    /// The gang that it is a member of, in words.
    pub gang: Option<String>,
    /// Each change of the cause for which its job waited.
    pub waits: Vec<Wait>,
}

impl Task for Explain {
    const NAME: &str = "explain";
    type Output = Explanation;

    fn perform(self, worker: &mut Worker) -> Result<Explanation> {
        let mut replay = self.replay.prepare(worker)?;
        let request = replay
            .requests
            .iter()
            .find(|request| *request.name == self.request)
            .or_else(|| replay.requests.iter().find(|request| request.job_name() == self.request))
            .ok_or_else(|| {
                let names = replay.requests.iter().map(|request| &request.name).take(100_000);
                Problem::new(format!("the workload has no request `{}`", self.request))
                    .help(suggest(&self.request, names))
            })?;
        let (asks_for, origin) = (in_words(replay.engine.cluster(), &request.shape), replay.origin);
        let (name, gang) =
            (request.name.to_string(), request.gang.as_ref().map(|gang| gang_in_words(gang)));
        // Of a pod that is pending in a dump, the question is why it is so in the real cluster.
        let is_pending =
            replay.coverage.is_snapshot && !request.had_a_node() && self.replay.policy.is_none();
        replay.engine.explain_request(request.id);
        if is_pending {
            replay.follow_history();
        }

        let (mut moments, mut waits) = replay.play(|_: &Engine, _| Ok(()))?.take_explanation();
        moments.iter_mut().for_each(|moment| moment.time_micros -= origin);
        for Wait { time_micros, cause } in &mut waits {
            *time_micros -= origin;
            if let WaitCause::Reserved { start_micros: Some(start), .. }
            | WaitCause::Behind { start_micros: Some(start), .. } = cause
            {
                *start -= origin;
            }
        }
        let is_as_recorded = is_pending || self.replay.is_as_recorded;
        Ok(Explanation { request: name, asks_for, moments, is_as_recorded, gang, waits })
    }
}

fn gang_in_words(gang: &GangSpec) -> String {
    let mut words = format!("`{}`, a gang of {}", gang.name, gang.size());
    words.extend(gang.layout.has_distinct_nodes.then_some(" on distinct nodes"));
    words.extend(
        (!gang.layout.within.is_empty()).then(|| format!(" within one `{}`", gang.layout.within)),
    );
    words
}

fn in_words(cluster: &Cluster, shape: &Shape) -> String {
    let amounts = shape.demand.iter().enumerate().filter(|(_, amount)| **amount > 0);
    let mut parts: Vec<String> = amounts
        .map(|(resource, amount)| cluster.catalog.amount_in_words(resource, *amount))
        .collect();
    let models: Vec<_> =
        shape.models.iter().map(|model| cluster.catalog.models.get(*model)).collect();
    parts.extend((!models.is_empty()).then(|| format!("model {}", models.join(" or "))));
    parts.extend(shape.selector.iter().map(|(key, value)| format!("{key}={value}")));
    parts.extend(
        (shape.partition != 0)
            .then(|| format!("partition {}", cluster.catalog.partitions.get(shape.partition))),
    );
    if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
}
