use std::rc::Rc;

use super::{Candidates, Choice, Engine, ReleaseReason};
use crate::cluster::{CPU, NodeAction, Placement, Request, Timeout};
use crate::testing::{self, config, journal, node, request};

const ONE_POLICY: &str = "policies.p.plugin = 'x'";

/// With the nodes `a` of 4 cores and `b` of 8.
fn engine(text: &str) -> Engine {
    let mut engine = testing::engine(&config(text));
    engine.add_nodes(vec![node("a", 4), node("b", 8)]);
    [0, 1].into_iter().for_each(|node| engine.apply(node, NodeAction::Join).unwrap());
    engine
}

/// One iteration, in which `events` come before a round of offers. Returns its journal.
fn step(engine: &mut Engine, events: impl FnOnce(&mut Engine)) -> String {
    let iteration = |engine: &mut Engine| {
        events(engine);
        engine.prepare_offers()?;
        Ok(engine.offer_waiting(|_| true)?)
    };
    engine.iterate(engine.now() + 1, iteration).unwrap();
    journal(engine)
}

fn admit(engine: &mut Engine, request: Request) {
    let job = engine.arrive(request);
    engine.admit(job).unwrap();
}

fn resident(engine: &Engine, node: u32) -> Rc<Placement> {
    Rc::clone(&engine.cluster().residents(node)[0])
}

/// How many placements the policy believes there are.
fn held(engine: &Engine) -> f64 {
    engine.readings().plugin_metrics[0].value
}

#[test]
fn a_round_offers_by_priority_then_arrival_and_passes_over_what_does_not_fit() {
    for (waiting, expected) in [
        (&[(4, 0), (4, 0), (4, 0)][..], "Placed r0 a, Placed r1 b, Placed r2 b"),
        (&[(8, 0), (8, 5)], "Placed r1 b"),
        (&[(9, 5), (1, 0)], "Placed r1 a"),
        (&[(6, 0), (6, 0), (2, 0)], "Placed r0 b, Placed r2 b"),
    ] {
        let requests = (0..)
            .zip(waiting)
            .map(|(id, &(cores, priority))| Request { priority, ..request(id, cores) });
        let placed = step(&mut engine(ONE_POLICY), |engine| {
            requests.for_each(|request| admit(engine, request))
        });
        assert_eq!(placed, expected);
    }
}

#[test]
fn each_event_that_makes_room_wakes_what_waits() {
    type Event = fn(&mut Engine);
    let cases: [(Event, &str); 5] = [
        (|_| {}, ""),
        (
            |engine| engine.release(&resident(engine, 1), ReleaseReason::Finished).unwrap(),
            "Finished r0 b, Placed r1 b",
        ),
        (|engine| engine.update_node(0, node("a", 6)).unwrap(), "Placed r1 a"),
        (
            |engine| engine.apply(1, NodeAction::Drain(Some(Timeout::After(0)))).unwrap(),
            "Evicted r0 b",
        ),
        (
            |engine| {
                engine.add_nodes(vec![node("c", 16)]);
                [(1, NodeAction::Lose), (2, NodeAction::Join)]
                    .into_iter()
                    .for_each(|(node, action)| engine.apply(node, action).unwrap());
            },
            "Evicted r0 b, Placed r0 c, Placed r1 c",
        ),
    ];
    for (event, expected) in cases {
        let mut engine = engine(ONE_POLICY);
        assert_eq!(
            step(&mut engine, |engine| (0..2).for_each(|id| admit(engine, request(id, 6)))),
            "Placed r0 b"
        );
        assert_eq!(step(&mut engine, event), expected);
    }
}

#[test]
fn a_plan_happens_whole_or_not_at_all() {
    // It evicts r0, which holds 6 of the cores of `b`, to place a gang.
    for (gang, expected, used, placements) in [
        (&[8, 4][..], "Evicted r0 b, Placed r1 b, Placed r2 a", 12_000, 2.0),
        (&[4], "Evicted r0 b, Placed r1 a, Placed r0 b", 10_000, 2.0),
        (&[8, 4, 1], "", 6_000, 1.0),
    ] {
        let mut engine = engine(ONE_POLICY);
        step(&mut engine, |engine| admit(engine, request(0, 6)));
        let outcome = step(&mut engine, |engine| {
            let planned = engine.plan(|engine, plan| {
                engine.plan_release(plan, &resident(engine, 1), ReleaseReason::Evicted)?;
                for (id, cores) in (1..).zip(gang) {
                    let job = engine.arrive(request(id, *cores));
                    if engine.plan_offer(plan, &job, Candidates::Feasible, true)?.0.node().is_none()
                    {
                        return Ok(None);
                    }
                }
                Ok(Some(()))
            });
            assert_eq!(planned.unwrap().is_some(), !expected.is_empty());
        });
        assert_eq!(
            (&*outcome, engine.cluster().total_used()[CPU], held(&engine)),
            (expected, used, placements)
        );
    }
}

#[test]
fn a_rolled_back_plan_leaves_no_trace_in_kept_scores() {
    let mut engine = engine(ONE_POLICY);
    let placed = step(&mut engine, |engine| {
        let job = engine.arrive(request(0, 4));
        let planned = engine.plan(|engine, plan| {
            engine.plan_offer(plan, &job, Candidates::Feasible, true)?;
            engine.plan_offer(plan, &job, Candidates::Feasible, true).map(|_| None::<()>)
        });
        assert!(planned.unwrap().is_none());
        engine.admit(job).unwrap();
    });
    assert_eq!(placed, "Placed r0 a");
}

#[test]
fn an_offer_tells_a_refusal_from_a_lack_of_room() {
    let filtered = |refuses: &str| {
        format!(
            "filters = ['f']\n{ONE_POLICY}\npolicies.f = {{ plugin = 'x', config.refuses = [{refuses}] }}"
        )
    };
    for (refuses, cores, candidates, expected) in [
        ("", 1, Candidates::Feasible, Choice::Node(0)),
        ("'a'", 1, Candidates::Feasible, Choice::Node(1)),
        ("'b'", 6, Candidates::Feasible, Choice::Refused),
        ("'b'", 9, Candidates::Feasible, Choice::NoFit),
        ("", 6, Candidates::Among(&[0]), Choice::NoFit),
        ("", 6, Candidates::Given(&[0]), Choice::Node(0)),
        ("'a'", 1, Candidates::Given(&[0]), Choice::Refused),
    ] {
        step(&mut engine(&filtered(refuses)), |engine| {
            let job = engine.arrive(request(0, cores));
            assert_eq!(engine.offer(&job, candidates).unwrap(), expected, "{refuses} {cores}");
        });
    }
}
