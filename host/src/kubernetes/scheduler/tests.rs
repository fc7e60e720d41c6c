//! The scheduler beside a made-up apiserver, whose calls fail and whose watch lags at random.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::call::{Call, Outcome, SERVER_TIMEOUT};
use super::{Context, Scheduler};
use crate::cluster::{CPU, SECOND, Time};
use crate::engine::Engine;
use crate::kubernetes::model::Model;
use crate::kubernetes::translation::Translator;
use crate::kubernetes::translation::facts::{Change, NodeFacts, Update};
use crate::kubernetes::translation::objects::{Node, Pod};
use crate::testing::{config, engine};

const CORES: i64 = 8;
/// With the half minute after it, it outlasts one call of `settle`, and not two.
const GRACE: Time = 60 * SECOND;

#[derive(Clone, Default)]
struct Stored {
    cores: i64,
    priority: i32,
    /// Its name and size.
    gang: Option<(String, usize)>,
    node: Option<String>,
    is_terminating: bool,
    /// When its grace period ends.
    grace_ends: Time,
    has_succeeded: bool,
    is_protected: bool,
    /// The name of its Job.
    owner: Option<&'static str>,
}

struct World {
    engine: Engine,
    model: Model,
    scheduler: Scheduler,
    now: Time,
    pods: BTreeMap<String, Stored>,
    version: u64,
    watch: VecDeque<Update>,
    in_flight: Vec<Call>,
    /// Bindings that have timed out, and when each lands all the same.
    late: Vec<(Time, String, String)>,
    /// The last that each pod was told.
    messages: BTreeMap<String, String>,
}

fn node(name: &str, is_cordoned: bool) -> NodeFacts {
    let status = json!({ "allocatable": { "cpu": CORES.to_string(), "pods": "99" } });
    let node = json!({ "metadata": { "name": name }, "spec": { "unschedulable": is_cordoned }, "status": status });
    serde_json::from_value::<Node>(node).unwrap().into()
}

impl World {
    fn new(nodes: usize) -> Self {
        let config = Rc::new(config(
            "kubernetes.mode = 'scheduler'\nqueue_policy = 'none'\npolicies.p.plugin = 'x'",
        ));
        let node = |index| node(&format!("n{index}"), false);
        let watch = [Update::Nodes(Change::Listed(0, (0..nodes).map(node).collect()))].into();
        let (scheduler, pods, in_flight, late, messages) = Default::default();
        let (engine, model) = (engine(&config), Model::new(Translator::new(config.clone())));
        Self {
            engine,
            model,
            scheduler,
            now: 0,
            pods,
            version: 0,
            watch,
            in_flight,
            late,
            messages,
        }
    }

    fn change(&mut self, name: &str, pod: Stored, is_gone: bool) {
        self.version += 1;
        let labels = pod.gang.as_ref().map(|(name, size)| {
            json!({ "pod-group.scheduling.sigs.k8s.io/name": name, "pod-group.scheduling.sigs.k8s.io/min-available": size.to_string() })
        });
        let object: Value = json!({
            "metadata": {
                "name": name, "namespace": "n", "uid": name, "resourceVersion": self.version.to_string(), "labels": labels,
                "deletionTimestamp": pod.is_terminating.then(|| jiff::Timestamp::from_microsecond(pod.grace_ends).unwrap().to_string()),
                "ownerReferences": pod.owner.map(|name| [json!({ "kind": "Job", "name": name, "controller": true })]),
            },
            "status": { "phase": if pod.has_succeeded { "Succeeded" } else { "Pending" } },
            "spec": {
                "schedulerName": "berth", "nodeName": pod.node, "priority": pod.priority,
                "containers": [{ "resources": { "requests": { "cpu": pod.cores.to_string() } } }],
            },
        });
        let facts = Box::new(serde_json::from_value::<Pod>(object).unwrap().into());
        self.watch.push_back(Update::Pods(if is_gone {
            Change::Deleted(facts)
        } else {
            Change::Applied(facts)
        }));
        if is_gone {
            self.pods.remove(name)
        } else {
            self.pods.insert(name.into(), pod)
        };
    }

    fn submit(&mut self, name: &str, members: usize, cores: i64, priority: i32) {
        for member in 0..members {
            let gang = (members > 1).then(|| (name.to_owned(), members));
            self.change(
                &format!("{name}{member}"),
                Stored { cores, priority, gang, ..Stored::default() },
                false,
            );
        }
    }

    fn edit(&mut self, prefix: &str, edit: impl Fn(&mut Stored)) {
        for (name, mut pod) in self.pods.clone() {
            if name.starts_with(prefix) {
                edit(&mut pod);
                self.change(&name, pod, false);
            }
        }
    }

    fn remove_where(&mut self, mut is_gone: impl FnMut(&Stored) -> bool) {
        let gone = Vec::from_iter(self.pods.clone().into_iter().filter(|(_, pod)| is_gone(pod)));
        gone.into_iter().for_each(|(name, pod)| self.change(&name, pod, true));
    }

    /// One iteration, with at most so many events. It then starts every call that is ready.
    fn iterate(&mut self, after: Time, events: usize) {
        self.now += after;
        let Self { engine, model, scheduler, watch, .. } = self;
        let outcome = engine.iterate(self.now, |engine| {
            let cx = &mut Context { engine, model };
            watch
                .drain(..events.min(watch.len()))
                .try_for_each(|update| scheduler.apply(cx, &update))?;
            scheduler.step(cx, true, || true)
        });
        outcome.unwrap();
        self.in_flight.extend(std::iter::from_fn(|| {
            self.scheduler.next_call(&self.engine, self.now, 0, true)
        }));
    }

    fn bind(&mut self, name: &str, node: &str) -> Outcome {
        let Some(pod) = self.pods.get(name).filter(|pod| pod.node.is_none()).cloned() else {
            return Outcome::Conflict;
        };
        self.change(name, Stored { node: Some(node.into()), ..pod }, false);
        let load: i64 = self
            .pods
            .values()
            .filter(|pod| pod.node.as_deref() == Some(node) && !pod.has_succeeded)
            .map(|pod| pod.cores)
            .sum();
        assert!(load <= CORES, "{name} overfills {node}");
        Outcome::Done
    }

    fn serve(&mut self, call: &Call) -> Outcome {
        match call {
            Call::Bind(pod, node) => self.bind(&pod.name, node),
            Call::Verify(pod) if self.pods.get(&pod.name).is_none_or(|pod| pod.node.is_some()) => {
                Outcome::Conflict
            }
            Call::TryDelete(name) | Call::Delete(name)
                if self.pods.get(&name.name).is_some_and(|pod| pod.is_protected) =>
            {
                Outcome::Refused("it is protected".into())
            }
            Call::Status { pod, status, .. } => {
                self.messages.insert(pod.name.clone(), status.message.clone());
                Outcome::Done
            }
            Call::Delete(name) => {
                let Some(pod) = self.pods.get(&name.name).cloned() else {
                    return Outcome::Conflict;
                };
                assert!(pod.priority < 2, "nothing may preempt {name}");
                let is_gone = pod.node.is_none();
                let grace_ends = self.now + GRACE;
                self.change(
                    &name.name,
                    Stored { is_terminating: true, grace_ends, ..pod },
                    is_gone,
                );
                Outcome::Done
            }
            _ => Outcome::Done,
        }
    }

    /// Runs for a minute with a prompt watch. `fault` can answer a binding in the apiserver's place.
    fn settle(&mut self, mut fault: impl FnMut(&str, &str) -> Option<Outcome>) -> String {
        for _ in 0..120 {
            self.iterate(SECOND / 2, usize::MAX);
            self.land_late();
            for call in std::mem::take(&mut self.in_flight) {
                let fault =
                    if let Call::Bind(pod, node) = &call { fault(&pod.name, node) } else { None };
                let outcome = fault.unwrap_or_else(|| self.serve(&call));
                self.scheduler.hear(call, outcome, self.now);
            }
        }
        let state = |(name, pod): (&String, &Stored)| {
            format!(
                "{name} {}{}",
                pod.node.as_deref().unwrap_or("-"),
                if pod.is_terminating { "!" } else { "" }
            )
        };
        Vec::from_iter(self.pods.iter().map(state)).join(", ")
    }

    fn land_late(&mut self) {
        for (_, name, node) in
            Vec::from_iter(self.late.extract_if(.., |(time, ..)| *time <= self.now))
        {
            self.bind(&name, &node);
        }
    }
}

fn refused() -> Option<Outcome> {
    Some(Outcome::Refused("no".into()))
}

#[test]
fn a_failed_binding_is_rolled_back_and_splits_no_gang() {
    type Fault = fn(&str, &str) -> Option<Outcome>;
    let cases: [(&str, Fault, &str); 5] = [
        ("none", |_, _| None, "g0 n0, g1 n0, g2 n1, x0 n1, y0 -"),
        (
            "the gang is refused",
            |pod, _| refused().filter(|_| pod.starts_with('g')),
            "g0 -, g1 -, g2 -, x0 n1, y0 n1",
        ),
        (
            "one pod is refused",
            |pod, _| refused().filter(|_| pod == "x0"),
            "g0 n0, g1 n0, g2 n1, x0 -, y0 n1",
        ),
        (
            "one pod never gets an answer",
            |pod, _| (pod == "x0").then(|| Outcome::Unknown("?".into())),
            "g0 n0, g1 n0, g2 n1, x0 -, y0 n1",
        ),
        (
            "the last member keeps its room",
            |pod, _| refused().filter(|_| pod == "g2"),
            "g0 n0, g1 n0, g2 -, x0 n1, y0 -",
        ),
    ];
    for (what, fault, expected) in cases {
        let mut world = World::new(2);
        [("g", 3), ("x", 1), ("y", 1)]
            .into_iter()
            .for_each(|(name, members)| world.submit(name, members, 4, 0));
        assert_eq!(world.settle(fault), expected, "{what}");
    }
}

#[test]
fn a_pod_that_one_node_refuses_goes_to_another() {
    let mut world = World::new(2);
    world.submit("g", 2, 2, 0);
    assert_eq!(
        world.settle(|pod, node| refused().filter(|_| (pod, node) == ("g1", "n0"))),
        "g0 n0, g1 n1"
    );
}

#[test]
fn the_room_of_a_victim_is_nobodys_until_it_is_gone() {
    let mut world = World::new(1);
    world.submit("old", 1, 8, 0);
    world.settle(|_, _| None);
    [("top", 2, 2), ("next", 2, 1), ("low", 4, 0)]
        .into_iter()
        .for_each(|(name, cores, priority)| world.submit(name, 1, cores, priority));
    assert_eq!(world.settle(|_, _| None), "low0 -, next0 -, old0 n0!, top0 -");
    world.remove_where(|pod| pod.is_terminating);
    assert_eq!(world.settle(|_, _| None), "low0 n0, next0 n0, top0 n0");
    assert_eq!(world.scheduler.preempted, 1);
}

#[test]
fn a_preemptor_on_its_node_does_not_stop_the_rest_of_a_gang() {
    let mut world = World::new(1);
    world.submit("old", 1, 4, 0);
    world.settle(|_, _| None);
    world.submit("g", 4, 1, 1);
    world.iterate(SECOND, usize::MAX);
    world.submit("top", 1, 4, 1);
    assert_eq!(world.settle(|_, _| None), "g0 n0, g1 n0, g2 n0, g3 n0, old0 n0!, top0 -");
    assert_eq!(
        world.messages["top0"],
        "It will run on n0 once n/old0, which it preempts, has ended."
    );
    assert!(!world.messages.contains_key("g1"), "{:?}", world.messages);
}

#[test]
fn a_preemptor_gives_up_a_node_that_it_cannot_have() {
    type Mishap = fn(&mut World);
    let cases: [(&str, Mishap); 2] = [
        ("it is cordoned", |world| {
            world.watch.push_back(Update::Nodes(Change::Applied(Box::new(node("n0", true)))));
            world.edit("a", |pod| pod.grace_ends += 100 * GRACE);
        }),
        ("the victim never ends", |_| {}),
    ];
    for (what, mishap) in cases {
        let mut world = World::new(2);
        world.submit("a", 1, 8, 0);
        world.settle(|_, _| None);
        world.submit("b", 1, 8, 1);
        world.settle(|_, _| None);
        world.submit("top", 1, 8, 2);
        assert_eq!(world.settle(|_, _| None), "a0 n0!, b0 n1, top0 -", "{what}");
        mishap(&mut world);
        assert_eq!(world.settle(|_, _| None), "a0 n0!, b0 n1!, top0 -", "{what}");
        world.remove_where(|pod| pod.priority == 1);
        assert_eq!(world.settle(|_, _| None), "a0 n0!, top0 n1", "{what}");
    }
}

#[test]
fn no_victim_is_deleted_unless_all_can_be() {
    let mut world = World::new(1);
    ["a", "b"].into_iter().for_each(|name| world.submit(name, 1, 4, 0));
    world.edit("b", |pod| pod.is_protected = true);
    world.settle(|_, _| None);
    world.submit("top", 1, 8, 2);
    assert_eq!(world.settle(|_, _| None), "a0 n0, b0 n0, top0 -");
    let message = &world.messages["top0"];
    assert!(message.contains("n/b0 is in its way"), "{message}");
    assert_eq!(world.scheduler.preempted, 0);

    world.edit("b", |pod| pod.is_protected = false);
    let states = Vec::from_iter((0..5).map(|_| world.settle(|_, _| None)));
    assert_eq!(states[4], "a0 n0!, b0 n0!, top0 -");
}

#[test]
fn members_that_have_succeeded_count_for_their_own_run_alone() {
    // The Job of the three earlier pods, how many of those succeed, and the Job of the one new pod.
    let cases = [
        ("a Job's last wave", Some("j"), 3, Some("j"), true),
        ("the last member's replacement", None, 2, None, true),
        ("another Job", Some("j"), 3, Some("k"), false),
        ("another run of bare pods", None, 3, None, false),
    ];
    for (what, earlier, succeeded, owner, starts) in cases {
        let mut world = World::new(1);
        world.submit("g", 3, 1, 0);
        world.edit("g", |pod| pod.owner = earlier);
        world.settle(|_, _| None);
        (0..succeeded).for_each(|at| world.edit(&format!("g{at}"), |pod| pod.has_succeeded = true));
        world.remove_where(|pod| !pod.has_succeeded);
        let gang = Some(("g".to_owned(), 3));
        world.change("new", Stored { cores: 1, gang, owner, ..Stored::default() }, false);
        world.iterate(SECOND, usize::MAX);
        assert!(!world.in_flight.iter().any(|call| matches!(call, Call::Bind(..))), "{what}");
        // Old pods are cleared away one by one.
        for old in ["g0", "g1", "g2"] {
            assert_eq!(world.settle(|_, _| None).ends_with("new n0"), starts, "{what}");
            if let Some(pod) = world.pods.get(old).cloned() {
                world.change(old, pod, true);
            }
        }
    }
}

#[test]
fn whatever_fails_no_node_is_overfilled_and_no_room_leaks() {
    for seed in 0..60 {
        let (random, mut world) = (&mut Rng::with_seed(seed), World::new(3));
        for step in 0..400 {
            match random.u8(..20) {
                0 | 1 => world.submit(
                    &format!("j{step}-"),
                    [1, 1, 2, 4][random.usize(..4)],
                    random.i64(1..5),
                    random.i32(0..3),
                ),
                2 => world
                    .remove_where(|pod| random.u8(..10) < if pod.is_terminating { 7 } else { 1 }),
                _ => {}
            }
            world.iterate(random.i64(1..SECOND / 2), random.usize(..4));
            world.land_late();
            let ended = Vec::from_iter(world.in_flight.extract_if(.., |_| random.bool()));
            for call in ended {
                let outcome = match (random.u8(..12), &call) {
                    (0, _) => Outcome::Refused("no".into()),
                    (1, _) => Outcome::Throttled(Duration::ZERO),
                    (2, Call::Bind(pod, node)) => {
                        let lands = world.now + random.i64(0..SERVER_TIMEOUT.as_micros() as Time);
                        world
                            .late
                            .extend(random.bool().then(|| (lands, pod.name.clone(), node.clone())));
                        Outcome::Unknown("late".into())
                    }
                    _ => world.serve(&call),
                };
                world.scheduler.hear(call, outcome, world.now);
            }
        }
        for _ in 0..3 {
            world.remove_where(|pod| pod.is_terminating);
            world.settle(|_, _| None);
        }
        let used: i64 =
            world.pods.values().filter(|pod| pod.node.is_some()).map(|pod| pod.cores).sum();
        assert_eq!(
            world.engine.cluster().total_used()[CPU],
            i128::from(1000 * used),
            "seed {seed}"
        );
        for (name, pod) in
            world.pods.iter().filter(|(_, pod)| pod.node.is_none() && pod.gang.is_none())
        {
            assert!(
                world.engine.cluster().room(CPU).iter().all(|room| *room < 1000 * pod.cores),
                "seed {seed}: {name} fits"
            );
        }
        world.remove_where(|_| true);
        world.settle(|_, _| None);
        let Scheduler { pods, uids, held, ready, timers, gangs, victims, unevictable, .. } =
            &world.scheduler;
        let left = [
            pods.len(),
            uids.len(),
            held.len(),
            ready.len(),
            timers.len(),
            gangs.uids().count(),
            victims.uids().count(),
            unevictable.uids().count(),
        ];
        assert_eq!((left, world.engine.cluster().total_used()[CPU]), ([0; 8], 0), "seed {seed}");
    }
}
