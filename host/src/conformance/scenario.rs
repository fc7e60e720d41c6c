//! The clusters and workloads of the suite.

use std::rc::Rc;

use fastrand::Rng;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::cluster::{
    Amounts, Catalog, GangSpec, Labels, Layout, NEVER, NodeAction, NodeSpec, Request, SECOND,
    Shape, Tags, Timeout,
};
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::input::{Inputs, NodeEvent, NodeHappening, Reader};
use crate::replay::arrange;
use crate::units::MAX_AMOUNT;

const GIB: i64 = 1 << 30;
/// Most checks run several times, so they take only the start of the author's workload.
const MOST_OWN_REQUESTS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scenario {
    Empty,
    Tiny,
    ZeroCapacity,
    Extreme,
    Huge,
    /// Loaded enough that requests wait, with node events and pinned work.
    Busy,
    /// The same with gangs, every kind of estimate, teams, and preemption.
    Gangs,
    /// As `Busy`, but all of the author's workload where there is one, and not only its start.
    Whole,
}

/// CPU, memory and GPU.
type Size = [i64; 3];

const USUAL_NODES: &[Size] =
    &[[16_000, 64 * GIB, 0], [32_000, 128 * GIB, 2000], [64_000, 512 * GIB, 8000]];
const USUAL_REQUESTS: &[Size] = &[
    [500, GIB, 0],
    [4000, 8 * GIB, 0],
    [2000, 4 * GIB, 250],
    [3000, 12 * GIB, 600],
    [6000, 24 * GIB, 1000],
    [12_000, 60 * GIB, 2000],
    [24_000, 200 * GIB, 4000],
];

impl Scenario {
    pub fn description(self) -> &'static str {
        match self {
            Self::Empty => "no node",
            Self::Tiny => "one node",
            Self::ZeroCapacity => "nodes and requests with nothing of a resource",
            Self::Extreme => "the least and the most that can be counted",
            Self::Huge | Self::Busy | Self::Whole => "many nodes",
            Self::Gangs => "gangs, estimates, teams and preemption",
        }
    }

    /// How many nodes and requests, and the sizes that each is drawn from.
    fn recipe(self) -> (usize, &'static [Size], usize, &'static [Size]) {
        match self {
            Self::Empty => (0, USUAL_NODES, 5, USUAL_REQUESTS),
            Self::Tiny => (1, &USUAL_NODES[2..], 40, USUAL_REQUESTS),
            Self::ZeroCapacity => (
                12,
                &[[0, 0, 0], [4000, 0, 0], [0, GIB, 0], [0, 0, 1000]],
                60,
                &[[0, 0, 0], [1000, 0, 0], [0, GIB, 0], [0, 0, 500]],
            ),
            Self::Extreme => (
                9,
                &[[1, 1, 1000], [MAX_AMOUNT, MAX_AMOUNT, 1_024_000], [1000, GIB, 0]],
                60,
                &[[1, 1, 1], [MAX_AMOUNT, MAX_AMOUNT, 1_024_000], [1000, GIB, 0], [0, 0, 999]],
            ),
            Self::Huge => (100_000, &USUAL_NODES[1..], 5, &USUAL_REQUESTS[..5]),
            Self::Busy | Self::Gangs | Self::Whole => (40, USUAL_NODES, 800, USUAL_REQUESTS),
        }
    }

    /// The inputs of the scenario. With the author's config, they are those of its tables or, where the
    /// scenario is about sizes, have their labels.
    pub fn inputs(
        self,
        seed: u64,
        label_keys: &[String],
        own: Option<&Config>,
    ) -> Result<(Inputs, Catalog)> {
        let Some(config) = own else {
            let mut catalog = Catalog::default();
            return Ok((self.generate(seed, label_keys, &mut catalog), catalog));
        };
        let mut reader = Reader::new(config);
        let mut own = reader.inputs();
        Failure::unless_empty(reader.problems)?;
        arrange(&mut own, config, seed, false)?;
        // The plugin under test decides every request, whichever policy its row or queue names.
        for request in own.requests.iter_mut().filter(|request| request.tags.policy.is_some()) {
            let tags = Rc::make_mut(&mut request.tags);
            (tags.policy, tags.names_policy) = (None, false);
        }
        if self == Self::Busy {
            let jobs = HashSet::from_iter(
                own.requests.iter().take(MOST_OWN_REQUESTS).map(Request::job_id),
            );
            own.requests.retain(|request| jobs.contains(&request.job_id()));
        }
        if matches!(self, Self::Busy | Self::Whole) {
            return Ok((own, reader.catalog));
        }
        let mut inputs = self.generate(seed, label_keys, &mut reader.catalog);
        for (node, model) in inputs.nodes.iter_mut().zip(own.nodes.iter().cycle()) {
            (node.labels, node.annotations) = (model.labels.clone(), model.annotations.clone());
        }
        for (request, model) in inputs.requests.iter_mut().zip(own.requests.iter().cycle()) {
            request.tags = Rc::new(Tags { rules: None, ..Tags::clone(&model.tags) });
        }
        Ok((inputs, reader.catalog))
    }

    /// Generates the nodes, requests and events. Requests are labelled with `team`, `app` and each
    /// of `label_keys`.
    fn generate(self, seed: u64, label_keys: &[String], catalog: &mut Catalog) -> Inputs {
        let (node_count, node_sizes, request_count, request_sizes) = self.recipe();
        let (random, is_busy) =
            (&mut Rng::with_seed(seed), matches!(self, Self::Busy | Self::Gangs | Self::Whole));
        let amounts = |[cpu, memory, gpu]: Size| Amounts::new(cpu, memory, gpu);
        let models = ["small", "large"].map(|name| catalog.models.intern(name));

        let nodes = (0..node_count).map(|index| {
            let size = node_sizes
                [if index < node_sizes.len() { index } else { random.usize(..node_sizes.len()) }];
            // Every tenth node has no labels, since a policy must cope with that.
            let labels = labels(["rack", "zone"].into_iter().filter(|_| index % 10 != 9), random);
            let model = if size[2] > 0 { models[random.usize(..2)] } else { 0 };
            NodeSpec {
                name: format!("node-{}", node_count - index).into(),
                capacity: amounts(size),
                model,
                partition: 0,
                labels,
                ..NodeSpec::default()
            }
        });
        let nodes: Vec<_> = nodes.collect();

        let keys = || ["team", "app"].into_iter().chain(label_keys.iter().map(String::as_str));
        let requests = (0..request_count).map(|index| {
            let size = request_sizes[random.usize(..request_sizes.len())];
            let names_model = is_busy && size[2] == 1000 && random.bool();
            let shape = Shape {
                demand: amounts(size),
                models: models[..usize::from(names_model)].into(),
                ..Shape::default()
            };
            Request {
                id: index as u64,
                name: format!("request-{index}").into(),
                shape: Rc::new(shape),
                tags: Rc::new(Tags {
                    labels: labels(keys().filter(|_| index % 10 != 9), random),
                    ..Tags::default()
                }),
                priority: random.i32(0..2),
                arrival: if self == Self::Huge { 0 } else { index as i64 * 60 * SECOND },
                duration: (self != Self::Huge).then(|| random.i64(0..5 * 3600) * SECOND),
                pinned_to: (is_busy && index % 40 == 5).then(|| random.u32(..node_count as u32)),
                ..Request::default()
            }
        });
        let mut requests: Vec<_> = requests.collect();
        if self != Self::Huge {
            requests.iter_mut().for_each(describe_job);
        }
        if self == Self::Gangs {
            requests
                .chunks_mut(10)
                .for_each(|some| make_gang(&mut some[..random.usize(1..5)], random));
        }

        let actions = [
            NodeAction::Drain(Some(Timeout::After(600 * SECOND))),
            NodeAction::Lose,
            NodeAction::Recommission,
            NodeAction::Join,
        ];
        let events = (0..if is_busy { 60 } else { 0 }).map(|index| NodeEvent {
            time: (index + 1) * 777 * SECOND,
            node: random.u32(..10),
            what: NodeHappening::Action(actions[random.usize(..4)]),
        });
        let listings = vec![Default::default(); nodes.len()];
        Inputs { nodes, listings, requests, events: events.collect(), ..Inputs::default() }
    }
}

fn labels<'a>(keys: impl Iterator<Item = &'a str>, random: &mut Rng) -> Labels {
    keys.map(|key| (key, ["a", "b", "c", "d"][random.usize(..4)])).collect()
}

/// Gives a request a team, a user, and an estimate that is right, wrong, missing or never.
fn describe_job(request: &mut Request) {
    let (duration, id) = (request.duration.unwrap_or(0), request.id as usize);
    request.estimate =
        [duration + 1, 3 * duration + 1, duration / 2 + 1, 0, 24 * 3600 * SECOND, 0, NEVER][id % 7];
    let tags = Rc::make_mut(&mut request.tags);
    (tags.namespace, tags.user) =
        (["", "red", "blue"][id % 3].into(), ["a", "b", "c", "d", ""][id % 5].into());
}

fn make_gang(members: &mut [Request], random: &mut Rng) {
    let Request { id, arrival, priority, .. } = members[members.len() - 1];
    members.iter_mut().for_each(|member| (member.arrival, member.priority) = (arrival, priority));
    let layout = Layout {
        within: ["", "", "zone"][random.usize(..3)].into(),
        has_distinct_nodes: random.bool(),
    };
    GangSpec::join(format!("gang-{id}"), layout, &mut Vec::from_iter(members));
}
