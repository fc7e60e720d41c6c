//! What `compare` says first, on cases whose answer is known.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{PACK, flowing, rows, sandbox};
use crate::support::Sandbox;

const SPREAD: &str = "policies.spread.plugin = 'spread'";

/// A load under which jobs wait, so that a small change of the arrivals changes much.
fn busy(config: &str) -> Sandbox {
    let mut random = Rng::with_seed(3);
    let job = |job| format!("j{job},{},{},{}", random.u8(1..=8), 10 * job, random.u16(20..120));
    let nodes = rows("name,cpu", 4, |node| format!("n{node},8"));
    sandbox(&nodes, &rows("name,cpu,arrival,duration", 400, job), config)
}

fn choice(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.berth(&format!("compare --json {options}")).json()["verdict"]["choices"][0].take()
}

#[test]
fn two_copies_of_one_policy_tie() {
    for (plugin, options) in [("best-fit", ""), ("best-fit", "--seeds 5"), ("random", "--seeds 8")]
    {
        let sandbox =
            busy(&format!("policies.a.plugin = '{plugin}'\npolicies.b.plugin = '{plugin}'"));
        assert_eq!(choice(&sandbox, options)["best"], json!(["a", "b"]), "{plugin} {options}");
        let ran = sandbox.berth(&format!("compare {options}")).ok();
        assert!(ran.stdout.lines().next().unwrap().contains(" tie"), "{}", ran.stdout);
    }
}

#[test]
fn the_policy_that_places_more_or_costs_less_is_chosen() {
    let config = format!("default_policy = 'spread'\n{PACK}\n{SPREAD}");
    for (nodes, requests, by, words) in [
        ("name,cpu; a,4; b,4", "name,cpu; x,1; y,1; z,4", "unplaced", "unplaced requests"),
        ("name,cpu; a,4; b,4", "name,cpu; x,1; y,1", "nodes_in_use", "-50%"),
        ("name,cpu,price; a,4,2; b,4,2", "name,cpu; x,1; y,1", "cost", "cost an hour"),
    ] {
        let sandbox = sandbox(nodes, requests, &config);
        let choice = choice(&sandbox, "");
        assert_eq!((&choice["best"], &choice["by"]), (&json!(["pack"]), &json!(by)));
        let text = flowing(&sandbox.berth("compare").ok().stdout);
        assert!(
            text.contains("Against `spread`, `pack` is better on") && text.contains(words),
            "{text}"
        );
    }
}

#[test]
fn backfill_beats_strict_order() {
    let sandbox =
        busy(&format!("{PACK}\npolicies.fifo.plugin = 'fifo'\npolicies.easy.plugin = 'easy'"));
    let choice = choice(&sandbox, "--seeds 5");
    assert_eq!((&choice["kind"], &choice["best"]), (&json!("queue_policy"), &json!(["easy"])));
}

#[test]
fn a_policy_that_starves_a_job_is_not_chosen_for_its_mean() {
    // Without a queue policy the small jobs pass the wide one for as long as they come.
    let small = |job| format!("s{job},4,{},20", 10 * job);
    let requests = rows("name,cpu,arrival,duration", 200, small) + "\nwide,8,15,100";
    let sandbox =
        sandbox("name,cpu; n,8", &requests, &format!("{PACK}\npolicies.fifo.plugin = 'fifo'"));
    let choice = choice(&sandbox, "--sweep queue_policy=none,fifo");
    assert_eq!(choice["best"], json!(["pack queue_policy=fifo"]));
    assert_eq!(choice["starving"][0], "pack queue_policy=none");
}

#[test]
fn only_later_seeds_shake_the_arrivals_and_jitter_0_stops_that() {
    let sandbox = busy(PACK);
    let wait = |options: &str| {
        sandbox.berth(&format!("compare --json {options}")).json()["policies"][0]["wait_seconds"]["mean"].take()
    };
    let alone = sandbox.berth("run --json").json()["wait_seconds"]["mean"].take();
    assert_eq!(wait("")["mean"], alone);
    assert!(wait("--seeds 4")["stdev"].as_f64().unwrap() > 0.0);
    assert!(wait("--seeds 4 --set workload.jitter=0")["stdev"].as_f64().unwrap() < 1e-9);
}

#[test]
fn many_policies_with_long_names_fit_100_columns() {
    let policy =
        |number| format!("policies.a-policy-with-a-rather-long-name-{number}.plugin = 'random'");
    let sandbox = busy(&rows("", 12, policy));
    let ran = sandbox.berth("compare --seeds 2 --by user").ok();
    assert!(ran.stdout.lines().all(|line| line.chars().count() <= 100), "{}", ran.stdout);
}
