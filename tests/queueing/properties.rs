//! What must hold for any jobs, rules, node events and policies.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::POLICIES;
use super::audit::{Audit, Placed};
use super::scenario::Scenario;
use crate::support::Sandbox;

/// `BERTH_SEEDS` asks for more.
fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("BERTH_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

const MORE: &str = "
    policies.spread.plugin = 'spread'
    policies.random.plugin = 'random'
    policies.balance.plugin = 'balance'
    policies.sorted.plugin = 'multi-comparator'
    policies.deep = { plugin = 'easy', config.reservations = 3 }
    policies.fair = { plugin = 'fair-share', config.limits.u1.cpu = 6 }";

fn placing(seed: u64) -> &'static str {
    ["pack", "spread", "random", "balance", "sorted"][seed as usize % 5]
}

#[test]
fn every_invariant_holds_under_each_queue_policy() {
    let mut preempted = 0;
    for seed in seeds(60) {
        let scenario = Scenario::random(seed, false);
        let sandbox = scenario.sandbox(&format!("preemption = {}\n{POLICIES}{MORE}", seed % 7 > 0));
        let policy = ["easy", "fifo", "deep", "fair", "forecast"][seed as usize / 5 % 5];
        let options = format!("--policy {} --queue-policy {policy}", placing(seed));
        let rows = sandbox.replay(&options);
        let audit = Audit::follow(&scenario, &rows, policy == "fifo", |_| {});
        preempted += audit.preempted;
        if seed % 4 == 0 {
            assert!(rows == sandbox.replay(&format!("{options} --exhaustive")));
        }
    }
    assert!(preempted > 100, "{preempted}");
}

#[test]
fn without_a_queue_policy_no_job_waits_that_could_start_or_preempt() {
    for seed in seeds(40) {
        let (scenario, preempts) = (Scenario::random(seed, false), seed % 3 > 0);
        let sandbox = scenario.sandbox(&format!("preemption = {preempts}\n{POLICIES}{MORE}"));
        Audit::follow(
            &scenario,
            &sandbox.replay(&format!("--policy {}", placing(seed))),
            true,
            |audit| {
                for job in audit.waiting() {
                    let jobs = &scenario.jobs;
                    let stays = |placed: &&Placed| {
                        !preempts
                            || jobs[placed.job].pinned_to.is_some()
                            || jobs[placed.job].priority >= jobs[job].priority
                    };
                    assert!(
                        !audit.fits(job, audit.running.iter().filter(stays).cloned().collect()),
                        "at {}, job {job} could start",
                        audit.now
                    );
                }
            },
        );
    }
}

#[test]
fn with_true_estimates_easy_starts_the_head_no_later_than_it_promised() {
    let mut promises = 0;
    for seed in seeds(40) {
        let scenario = Scenario::random(seed, true);
        let sandbox = scenario.sandbox(&format!("queue_policy = 'easy'\n{POLICIES}{MORE}"));
        let (mut due, options) = (BTreeMap::new(), format!("--policy {}", placing(seed)));
        let end = |placed: &Placed| {
            scenario.jobs[placed.job].members[placed.member]
                .duration
                .map(|time| placed.since + time)
        };
        Audit::follow(&scenario, &sandbox.replay(&options), true, |audit| {
            let waiting = audit.waiting();
            assert!(
                waiting.iter().all(|job| due.get(job).is_none_or(|(due, _)| audit.now < *due)),
                "at {}: {due:?}",
                audit.now
            );
            let mut times = Vec::from_iter(audit.running.iter().filter_map(end).chain([audit.now]));
            times.sort_unstable();
            times.dedup();
            let running_at = |time| {
                audit
                    .running
                    .iter()
                    .filter(|placed| end(placed).is_none_or(|end| end > time))
                    .cloned()
                    .collect()
            };
            // The head is the first job that will ever fit.
            let head = waiting
                .iter()
                .filter(|job| audit.fits(**job, running_at(i64::MAX)))
                .find_map(|&job| {
                    Some((job, *times.iter().find(|time| audit.fits(job, running_at(**time)))?))
                });
            if let Some((job, time)) = head {
                assert!(time > audit.now, "at {time}, the head {job} fits");
                due.entry(job).and_modify(|(due, _)| *due = time.min(*due)).or_insert((time, time));
            }
        });
        promises += due.len();
        if let Some((job, (_, first))) = due.last_key_value() {
            let explained = sandbox.berth(&format!("explain {job}.0 --json {options}")).json();
            let reserved = explained["waits"]
                .as_array()
                .unwrap()
                .iter()
                .find(|wait| wait["cause"] == "reserved");
            assert_eq!(reserved.unwrap()["start_micros"], first * 1_000_000);
        }
    }
    assert!(promises > 200, "{promises}");
}

/// EASY on one pool, as the literature has it. Each job is its arrival, size, run time and estimate.
fn plain_easy(cores: i64, jobs: &[[i64; 4]]) -> Vec<i64> {
    let (mut starts, mut now) = (vec![None::<i64>; jobs.len()], 0);
    while starts.contains(&None) {
        let mut reservation: Option<(i64, i64)> = None;
        for (id, &[arrival, size, _, estimate]) in jobs.iter().enumerate() {
            let running = || {
                starts.iter().zip(jobs).filter_map(|(start, job)| {
                    start.filter(|start| start + job[2] > now).map(|start| (start + job[3], job[1]))
                })
            };
            let free_at = |time| {
                cores - running().filter(|(end, _)| *end > time).map(|(_, size)| size).sum::<i64>()
            };
            match &mut reservation {
                _ if arrival > now || starts[id].is_some() => {}
                None if size > free_at(now) => {
                    let time = running()
                        .map(|(end, _)| end)
                        .filter(|end| free_at(*end) >= size)
                        .min()
                        .unwrap();
                    reservation = Some((time, free_at(time) - size));
                }
                Some((time, spare))
                    if size > free_at(now) || (now + estimate > *time && size > *spare) => {}
                reservation => {
                    reservation
                        .iter_mut()
                        .filter(|(time, _)| now + estimate > *time)
                        .for_each(|(_, spare)| *spare -= size);
                    starts[id] = Some(now);
                }
            }
        }
        now += 1;
    }
    starts.into_iter().flatten().collect()
}

#[test]
fn on_one_pool_easy_starts_each_job_when_the_textbook_does() {
    for seed in seeds(12) {
        let (random, mut arrival) = (&mut Rng::with_seed(seed), 0);
        let jobs = Vec::from_iter((0..120).map(|_| {
            let (run, most) = (random.i64(1..25), [4, 4, 16, 32][random.usize(..4)]);
            arrival += random.i64(0..5);
            [arrival, random.i64(1..=most), run, run + random.i64(0..20)]
        }));
        let rows = jobs.iter().enumerate().map(|(id, [arrival, size, run, estimate])| {
            format!("{id},{arrival},{size},{run},{estimate}\n")
        });
        let sandbox = Sandbox::with(
            "name,cpu\np,32\n",
            &format!("name,arrival,cpu,duration,estimate\n{}", String::from_iter(rows)),
            POLICIES,
        );
        let placed = sandbox
            .replay("--queue-policy easy")
            .into_iter()
            .filter(|row| row["event"] == "placed");
        let starts = BTreeMap::from_iter(placed.map(|row| {
            (row["request"].parse::<usize>().unwrap(), row["time"].parse::<i64>().unwrap())
        }));
        assert_eq!(Vec::from_iter(starts.into_values()), plain_easy(32, &jobs));
    }
}

#[test]
fn a_long_queue_is_not_walked_at_each_event() {
    // Every job differs, and most wait: for room in a full partition, behind a limit, or behind the head.
    let rows = (0..6000).map(|job| {
        format!(
            "j{job},{job},{},{}Mi,{},{},p{},u{}\n",
            1 + job % 7,
            1000 + job,
            20 + job % 50,
            70 + job % 900,
            job % 2,
            job % 3
        )
    });
    let requests = format!(
        "name,arrival,cpu,memory,duration,estimate,partition,user\n{}",
        String::from_iter(rows)
    );
    let sandbox = Sandbox::with(
        "name,cpu,memory,partition\na,8,64Gi,p0\nb,64,512Gi,p1\n",
        &requests,
        &format!("{POLICIES}{MORE}"),
    );
    for policy in ["easy", "fair"] {
        let summary = sandbox.berth(&format!("run --json --queue-policy {policy}")).json();
        let count = |operation: &str| summary["operations"][operation]["count"].as_u64().unwrap();
        assert!(summary["wait_seconds"]["mean"].as_f64() > Some(10_000.0));
        assert!(
            count(&format!("{policy}.review")) + count("pack.decision") < 25 * count("iteration"),
            "{}",
            summary["operations"]
        );
    }
}
