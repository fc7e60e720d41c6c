use std::rc::Rc;

use fastrand::Rng;

use crate::cluster::{
    Amounts, GangSpec, Layout, NodeAction, NodeSpec, Placement, Request, Shape, Time, WHOLE_DEVICE,
};
use crate::engine::{Engine, ReleaseReason};
use crate::testing::{self, config, journal, request};

/// The members of a job that arrives now.
fn job(random: &mut Rng, next_id: &mut u64, now: Time) -> Vec<Request> {
    let gpu = [0, 0, 0, 300, 600, WHOLE_DEVICE, 2 * WHOLE_DEVICE][random.usize(..7)];
    let demand = Amounts::new(random.i64(500..6000), random.i64(1..20), gpu);
    let shape = Rc::new(Shape { demand, partition: random.u32(..3), ..Shape::default() });
    let (duration, priority) = (random.i64(1..60), random.i32(0..3));
    let estimate = duration * random.i64(1..4);
    let mut members = Vec::from_iter((0..[1, 1, 1, 2, 3][random.usize(..5)]).map(|_| {
        *next_id += 1;
        let (shape, duration) = (Rc::clone(&shape), Some(duration));
        Request { shape, duration, estimate, priority, arrival: now, ..request(*next_id, 0) }
    }));
    if members.len() > 1 {
        let name = format!("g{next_id}");
        GangSpec::join(name, Layout::default(), &mut Vec::from_iter(&mut members));
    }
    members
}

/// The journal of each iteration. A forgetful queue tries every job and makes every reservation anew.
fn replay(text: &str, seed: u64, is_forgetful: bool) -> Vec<String> {
    let (mut engine, random) = (testing::engine(&config(text)), &mut Rng::with_seed(seed));
    let count = [6, 20, 60][random.usize(..3)];
    engine.expect_gangs();
    engine.add_nodes(Vec::from_iter((0..count).map(|id| NodeSpec {
        name: format!("n{id:02}").into(),
        capacity: Amounts::new(4000 * random.i64(1..3), 32, 2 * WHOLE_DEVICE * random.i64(0..3)),
        // The last partition is small, so that its reservations read only its own work.
        partition: if id < 2 { 2 } else { id % 2 },
        ..NodeSpec::default()
    })));
    (0..count).for_each(|node| engine.apply(node, NodeAction::Join).unwrap());
    let (mut running, mut next_id) = (Vec::<Rc<Placement>>::new(), 0);
    let iterations = (1..300).map(|now| {
        let iteration = |engine: &mut Engine| {
            let is_over = |work: &mut Rc<Placement>| Some(now - work.since()) >= work.job.duration;
            for work in running.extract_if(.., is_over).filter(|work| work.is_resident()) {
                engine.release(&work, ReleaseReason::Finished)?;
            }
            match random.u8(..60) {
                0 => engine.apply(random.u32(..count), NodeAction::Lose)?,
                1..5 => engine.apply(random.u32(..count), NodeAction::Recommission)?,
                _ => {}
            }
            if now < 150 && random.u32(..30) < count {
                for member in job(random, &mut next_id, now) {
                    let member = engine.arrive(member);
                    engine.admit(member)?;
                }
            }
            if is_forgetful {
                engine.jobs.retry_all();
            }
            engine.prepare_offers()?;
            Ok(engine.offer_waiting(|_| true)?)
        };
        engine.iterate(now, iteration).unwrap();
        running.extend(engine.placed().iter().cloned());
        journal(&engine)
    });
    iterations.collect()
}

#[test]
fn what_the_queue_remembers_changes_no_start() {
    let seeds = std::env::var("BERTH_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (preempts, reservations) = (seed % 2 == 1, seed / 2 % 4);
        let text = format!(
            "preemption = {preempts}\nqueue_policy = '{}'\ndefault_policy = 'p'
             policies.p.plugin = 'x'
             policies.q = {{ plugin = 'in-order', config.reservations = {reservations} }}",
            if reservations == 0 { "none" } else { "q" }
        );
        let [usual, forgetful] =
            [false, true].map(|is_forgetful| replay(&text, seed, is_forgetful));
        assert!(usual.iter().filter(|journal| journal.contains("Placed")).count() > 3);
        let difference = (1..).zip(usual.iter().zip(&forgetful)).find(|(_, (a, b))| a != b);
        assert_eq!(difference, None, "seed {seed}");
    }
}
