//! Finds the fields that a policy's scores follow, and that it did not declare.
//!
//! The Rust SDK notices each such read by itself, when it is asked to be strict. For any other
//! plugin, each hidden field is shown in turn, and no score may change.

use std::collections::BTreeSet;
use std::rc::Rc;

use berth_plugin_api::abi;
use foldhash::{HashMap, HashSet};

use crate::cluster::{Cluster, Field, GangSpec, Job, Layout, NodeId, Nodes, Request, SECOND, Time};
use crate::engine::Engine;
use crate::failure::{Failure, Result};
use crate::plugin::{Dependence, PolicyInstance, ScoreOutput};
use crate::replay::{Starts, timed};

/// The sample has a request for each of so many values of each label and field, and some usual ones.
const MOST_VALUES: usize = 32;
const MOST_REQUESTS: usize = 5000;
const USUAL_REQUESTS: usize = 50;
const MOST_NODES: usize = 64;
/// So many requests are placed between the check on an idle cluster and that on a loaded one.
const LOAD: usize = 60;
/// Added to the clock, so that its day, hour, minute and second are all above zero.
const LATER: Time = (17 * 86_400 + 45_296) * SECOND;

/// Each with its name, and the bit that declares it. A shape's own need none.
const FIELDS: [(Field, &str, Option<u64>); 17] = [
    (Field::Demand, "demand", Some(0)),
    (Field::Models, "models", Some(0)),
    (Field::Selector, "selector", Some(0)),
    (Field::Partition, "partition", Some(0)),
    (Field::Priority, "priority", Some(abi::SHAPE_PRIORITY)),
    (Field::Queue, "queue", Some(abi::SHAPE_QUEUE)),
    (Field::Namespace, "namespace", Some(abi::SHAPE_NAMESPACE)),
    (Field::User, "user", Some(abi::SHAPE_USER)),
    (Field::Id, "id", None),
    (Field::Name, "name", None),
    (Field::Arrival, "arrival", None),
    (Field::Owner, "owner", None),
    (Field::Estimate, "estimate", None),
    (Field::Gang, "gang", None),
    (Field::Now, "now", None),
    (Field::Total, "total", None),
    (Field::Waiting, "waiting", None),
];

/// Looks at the first policy on an idle cluster, and again when that has work.
pub fn audit(engine: &mut Engine, requests: Vec<Request>) -> Result {
    let (sample, mut found) = (sample(&requests), BTreeSet::new());
    let lasting = |request: &Request| Request {
        duration: None,
        history: None,
        gang: None,
        ..request.clone()
    };
    let mut load = requests.iter().take(LOAD).map(lasting);
    if let Some(first) = load.next() {
        engine.iterate(first.arrival, |engine| {
            let job = engine.arrive(first);
            engine.admit(job)?;
            engine.prepare_offers()?;
            look(engine, &sample, &mut found)
        })?;
    }
    timed(engine, load.collect(), Vec::new(), Starts::ByPolicy, |_: &Engine, _| Ok(()))?;
    look(engine, &sample, &mut found)?;
    let (what, needed): (Vec<_>, BTreeSet<_>) = found.into_iter().unzip();
    match what.is_empty() {
        true => Ok(()),
        false => Err(Failure::Other(format!(
            "it reads {}, which it did not declare, and which a run would show as zero or empty; `declare` needs {}",
            what.join(" and "),
            Vec::from_iter(needed).join(" and ")
        ))),
    }
}

/// Requests that differ as much as the workload's do, each also with made-up values for what it lacks.
fn sample(requests: &[Request]) -> Vec<Rc<Job>> {
    // One rare label must not drown among the many values of another.
    let mut seen = HashMap::<String, HashSet<String>>::default();
    let brings_news = |request: &&Request| {
        let (tags, [priority, partition]) = (
            &request.tags,
            [request.priority, request.shape.partition as i32].map(|it| it.to_string()),
        );
        let others = [&*tags.queue, &tags.namespace, &tags.user, &priority, &partition];
        let labels = tags.labels.iter().map(|(key, value)| (format!("={key}"), value));
        let values = labels.chain((0..).map(|index: u8| index.to_string()).zip(others));
        values.fold(false, |is_new, (key, value)| {
            let known = seen.entry(key).or_default();
            is_new | (known.len() < MOST_VALUES && known.insert(value.to_owned()))
        })
    };
    let chosen = requests
        .iter()
        .filter(brings_news)
        .take(MOST_REQUESTS)
        .chain(evenly(requests, USUAL_REQUESTS));
    let filled = |(index, request): (usize, &Request)| {
        let mut filled = request.clone();
        let tags = Rc::make_mut(&mut filled.tags);
        let values = [
            (&mut tags.queue, ["default", "batch", "prod"]),
            (&mut tags.namespace, ["default", "kube-system", "prod"]),
            (&mut tags.owner, ["ReplicaSet/web", "Job/train", "DaemonSet/agent"]),
            (&mut tags.user, ["root", "a", "b"]),
        ];
        values
            .into_iter()
            .filter(|(own, _)| own.is_empty())
            .for_each(|(own, made_up)| *own = made_up[index % 3].into());
        filled.priority = [1, 100, -10, 1_000_000, 2_000_001_000][index % 5];
        filled.estimate = [60, 3600, 7 * 86_400][index % 3] * SECOND;
        filled.arrival += LATER / 2;
        filled.gang.get_or_insert_with(|| {
            GangSpec::new(
                request.id,
                "gang".into(),
                4,
                Layout::default(),
                request.shape.demand.clone(),
            )
        });
        [request.clone(), filled].map(Job::new)
    };
    chosen.enumerate().flat_map(filled).collect()
}

fn evenly<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(most).max(1))
}

/// What `score` is shown.
#[derive(Clone)]
struct Shown {
    fields: Vec<Field>,
    label_keys: Vec<String>,
}

/// Adds to `found` each field that the scores follow, with what to declare for it.
fn look(engine: &mut Engine, sample: &[Rc<Job>], found: &mut BTreeSet<(String, String)>) -> Result {
    for job in sample {
        let nodes = Vec::from_iter(evenly(&engine.feasible_nodes(job), MOST_NODES).copied());
        let (now, (policy, cluster)) = (engine.now() + LATER, engine.lend_policy(0));
        if nodes.is_empty() {
            continue;
        }
        let (sees_shape, bits) =
            (policy.dependence == Dependence::ShapeAndNode, policy.fields.bits);
        let is_declared = |bit: Option<u64>| sees_shape && bit.is_some_and(|bit| bits & bit == bit);
        let declared = Shown {
            fields: FIELDS
                .iter()
                .filter(|(.., bit)| is_declared(*bit))
                .map(|(field, ..)| *field)
                .collect(),
            label_keys: policy.fields.label_keys.iter().filter(|_| sees_shape).cloned().collect(),
        };
        let all = Shown {
            fields: FIELDS.map(|(field, ..)| field).into(),
            label_keys: job.tags.labels.iter().map(|(key, _)| key.to_owned()).collect(),
        };
        let mut ask = |shown: &Shown, is_strict| {
            policy.is_strict = is_strict;
            let scores = scores(policy, cluster, now, job, &nodes, shown);
            policy.is_strict = false;
            scores
        };
        let (usual, whole) = (ask(&declared, true)?, ask(&all, false)?);
        // Scores that change by themselves would blame every field. Other checks tell of those.
        if usual == whole || usual != ask(&declared, false)? {
            continue;
        }
        // A field may count only beside another, so each is both added to the least and taken from the most.
        let mut follows = |toggle: &dyn Fn(&mut Shown, bool)| -> Result<bool> {
            let (mut more, mut fewer) = (declared.clone(), all.clone());
            toggle(&mut more, true);
            toggle(&mut fewer, false);
            Ok(ask(&more, false)? != usual || ask(&fewer, false)? != whole)
        };
        for (field, name, bit) in FIELDS.iter().filter(|(.., bit)| !is_declared(*bit)) {
            if follows(&|shown, is_in| set(&mut shown.fields, field, is_in))? {
                let needed = match bit {
                    Some(0) => "BERTH_DEPENDS_ON_SHAPE_AND_NODE".into(),
                    Some(_) => format!("BERTH_SHAPE_{} in `shape_fields`", name.to_uppercase()),
                    None => "BERTH_DEPENDS_ON_ANYTHING".into(),
                };
                found.insert((format!("`{name}`"), needed));
            }
        }
        for key in all.label_keys.iter().filter(|key| !declared.label_keys.contains(key)) {
            if follows(&|shown, is_in| set(&mut shown.label_keys, key, is_in))? {
                found.insert((format!("the label `{key}`"), format!("{key:?} in `label_keys`")));
            }
        }
    }
    Ok(())
}

fn set<T: Clone + PartialEq>(items: &mut Vec<T>, item: &T, is_in: bool) {
    items.retain(|other| other != item);
    items.extend(is_in.then(|| item.clone()));
}

/// The bits of each node's keys, or its refusal.
fn scores(
    policy: &mut PolicyInstance,
    cluster: &Cluster,
    now: Time,
    job: &Job,
    nodes: &[NodeId],
    shown: &Shown,
) -> Result<Vec<Option<Vec<u64>>>> {
    let labels = job.tags.labels.select(&shown.label_keys);
    let (view, request) =
        (cluster.view(now).showing(&shown.fields), job.view_showing(&labels, &shown.fields));
    let (mut keys, mut refused) = (vec![0.0; nodes.len() * policy.key_count], vec![0; nodes.len()]);
    let output = ScoreOutput { keys: &mut keys, refused: &mut refused };
    policy.score(&view, &request, Nodes::listed(nodes), &vec![1; nodes.len()], output)?;
    let rows = keys.chunks(policy.key_count).zip(refused);
    Ok(rows
        .map(|(keys, refused)| {
            (refused == 0).then(|| keys.iter().map(|key| key.to_bits()).collect())
        })
        .collect())
}
