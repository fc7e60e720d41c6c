//! `berth size`.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{PACK, flowing, rows, sandbox};
use crate::support::{Sandbox, checkout};

const FILL: &str = "workload.mode = 'fill'\npolicies.pack.plugin = 'best-fit'";

#[test]
fn two_commands_tell_what_the_example_cluster_could_save_and_a_replay_agrees() {
    let (sandbox, example) = (Sandbox::new(), checkout().join("examples/cluster"));
    let example = example.display();
    sandbox
        .berth(&format!(
            "import kubernetes {example}/dump.json --config {example}/prices.toml --to shop"
        ))
        .ok();
    let ran = sandbox.berth("size shop").ok().says(&["nodes hold it"]);
    assert!(flowing(&ran.stdout).contains(" a month, or "), "{}", ran.stdout);

    let size = sandbox.berth("size shop --json").json();
    let [nodes, needed, bound] =
        ["nodes", "needed", "lower_bound"].map(|key| size[key].as_u64().unwrap());
    assert!(nodes == 24 && bound <= needed && needed <= bound + 3, "{size}");
    let price = |name: &Value| match &name.as_str().unwrap()[..2] {
        "ge" => 0.43,
        "me" => 0.56,
        _ => 1.35,
    };
    let saving: f64 = size["removable"].as_array().unwrap().iter().map(price).sum();
    assert!((730.0 * saving - size["saving_a_month"].as_f64().unwrap()).abs() < 0.01);
}

#[test]
fn pods_that_are_cut_from_200_full_nodes_need_at_most_210_of_300() {
    for seed in 0..2 {
        let (mut random, mut pods) = (Rng::with_seed(seed), Vec::new());
        for _ in 0..200 {
            // Each pod has from 2 to 6 GiB for a core, and the last of a node has what is left.
            let (mut cores, mut gib) = (32, 128);
            while cores > 0 {
                let own = random.i32(1..=8).min(cores);
                cores -= own;
                let memory = (own * random.i32(2..=6)).clamp(gib - 6 * cores, gib - 2 * cores);
                gib -= memory;
                pods.push(format!("{own},{memory}Gi"));
            }
        }
        random.shuffle(&mut pods);
        let nodes = rows("name,cpu,memory", 300, |node| format!("n{node},32,128Gi"));
        let requests = rows("name,cpu,memory", pods.len(), |pod| format!("p{pod},{}", pods[pod]));
        let config = format!(
            "{FILL}\npolicies.balance.plugin = 'balance'\npolicies.spread.plugin = 'spread'"
        );
        let size = sandbox(&nodes, &requests, &config).berth("size --json").json();
        assert_eq!(size["lower_bound"], 200);
        assert!((200..=210).contains(&size["needed"].as_u64().unwrap()), "seed {seed}: {size}");
    }
}

#[test]
fn rules_pins_zones_and_prices_decide_which_nodes_can_go() {
    let three = "name,cpu; a,4; b,4; c,4";
    for (what, nodes, requests, removable) in [
        ("room", three, "name,cpu; x,3; y,1; z,2", json!(["c"])),
        ("a pin", three, "name,cpu,pinned_to; x,1,c; y,1,", json!(["a", "b"])),
        ("what can move", three, "name,cpu,running_on; x,1,a; y,2,c", json!(["a", "b"])),
        (
            "daemons go with their nodes",
            three,
            "name,cpu,pinned_to,pod_kind; da,1,a,daemon; db,1,b,daemon; dc,1,c,daemon; x,3,,; y,1,,",
            json!(["c"]),
        ),
        (
            "a selector",
            "name,cpu,labels; a,4,; b,4,; c,4,disk=ssd",
            "name,cpu,selector; x,1,disk=ssd; y,1,",
            json!(["a", "b"]),
        ),
        (
            "a zone",
            "name,cpu,labels; a,4,zone=1; b,4,zone=1; c,4,zone=2",
            "name,cpu; x,1",
            json!(["b"]),
        ),
        ("the fewest", "name,cpu; big,8; a,4; b,4", "name,cpu; x,4; y,4", json!(["a", "b"])),
        (
            "the cheapest",
            "name,cpu,price; big,8,3; a,4,1; b,4,1",
            "name,cpu; x,4; y,4",
            json!(["big"]),
        ),
        ("what never fits", three, "name,cpu; x,1; huge,9", json!(["b", "c"])),
    ] {
        let size = sandbox(nodes, requests, FILL).berth("size --json").json();
        assert_eq!(size["removable"], removable, "{what}: {size}");
    }
}

#[test]
fn a_timed_workload_needs_fewer_nodes_the_longer_it_may_wait() {
    let nodes = rows("name,cpu", 6, |node| format!("n{node},4"));
    let sandbox = sandbox(
        &nodes,
        &rows("name,cpu,arrival,duration", 4, |job| format!("j{job},4,{job},100")),
        PACK,
    );
    for (limit, needed) in [("", 4), ("--max-wait 100", 2), ("--max-wait 5m", 1)] {
        let size = sandbox.berth(&format!("size --json {limit}")).json();
        assert_eq!(size["needed"], needed, "{limit}");
        assert!(size["lower_bound"].as_u64() <= Some(needed));
    }
    let ran = sandbox.berth("size --max-wait 1 --set cluster.remove=n0 --set workload.arrival_scale=0.001 --policy pack").ok();
    assert!(flowing(&ran.stdout).contains("needs 4 of the 5 nodes"), "{}", ran.stdout);
}

#[test]
fn a_long_wait_in_one_pool_excuses_none_in_another() {
    let nodes = "name,cpu,gpu; g,1,1; a,4,0; b,4,0; c,4,0; idle,4,0";
    let requests = "name,cpu,gpu,arrival,duration; g1,1,1,0,900; g2,1,1,0,900; \
        x,4,0,0,300; y,4,0,0,300; z,4,0,0,300";
    let sandbox = sandbox(nodes, requests, &format!("{PACK}\npolicies.easy.plugin = 'easy'"));
    for (options, needed, mean) in
        [("", 4, 180.0), ("--queue-policy easy", 4, 180.0), ("--max-wait 900", 2, 360.0)]
    {
        let size = sandbox.berth(&format!("size --json {options}")).json();
        assert_eq!([&size["needed"], &size["mean_wait_seconds"]], [&json!(needed), &json!(mean)]);
    }
    let said = flowing(&sandbox.berth("size --max-wait 900").ok().stdout);
    assert!(said.contains("the mean 6 min, against 3 min on all nodes"), "{said}");
}

#[test]
fn a_trial_that_is_given_up_warns_of_nothing_that_it_has_not_reached() {
    let requests =
        "name,cpu,arrival,duration,user; w,3,0,99,a; x,3,0,99,a; y,2,0,99,a; z,1,500,9,late";
    let config = format!(
        "queue_policy = 'fair'\n{PACK}\npolicies.fair = {{ plugin = 'fair-share', config.shares.late = 2 }}"
    );
    let ran = sandbox("name,cpu; a,4; b,4; c,4", requests, &config).berth("size --max-wait 5").ok();
    assert!(ran.stderr.contains("too few") && !ran.stderr.contains("`late`"), "{}", ran.stderr);
}

#[test]
fn a_policy_that_evicts_more_than_the_default_gets_no_looser_test() {
    let config = "preemption = true\ndefault_policy = 'pack'
        policies.pack.plugin = 'best-fit'\npolicies.spread.plugin = 'spread'";
    let requests = "name,cpu,arrival,duration,priority; x,1,0,50,0; urgent,4,5,5,9";
    let sandbox = sandbox("name,cpu; a,2; b,4", requests, config);
    for (options, needed) in [("", 2), ("--policy spread", 1)] {
        let size = sandbox.berth(&format!("size --json --max-wait 1h {options}")).json();
        assert_eq!(size["needed"], needed, "{size}");
    }
}

#[test]
fn a_cluster_that_is_too_small_is_called_so() {
    let sandbox = sandbox("name,cpu; a,4", "name,cpu,arrival,duration; x,4,0,50; y,4,0,50", PACK);
    let ran = sandbox.berth("size --max-wait 10").ok();
    assert!(
        flowing(&ran.stdout).contains("do not hold the workload: under `pack`, y waits 50"),
        "{}",
        ran.stdout
    );
    sandbox
        .berth("size --max-wait 10 --set workload.mode=fill")
        .exits(2)
        .says(&["is for a timed workload"]);
}

#[test]
fn what_a_removed_node_held_or_what_finds_no_room_is_never_excused() {
    let nodes = "name,cpu,gpu; g,4,1; a,4,0; b,4,0";
    for (requests, options, missed) in [
        ("name,cpu,gpu; x,1,1; y,1,0", "--set cluster.remove=g", "x"),
        ("name,cpu,pinned_to; x,1,g; y,1,", "--set cluster.remove=g", "x"),
        ("name,cpu; w,4; x,4; y,4; z,4", "", "z"),
    ] {
        let size = sandbox(nodes, requests, FILL).berth(&format!("size --json {options}")).json();
        let answer = [&size["holds"], &size["missed"], &size["removable"]];
        assert_eq!(answer, [&json!(false), &json!([missed]), &json!([])]);
    }
}

#[test]
fn a_cordoned_node_goes_first_and_keeps_no_zone() {
    let nodes = "name,cpu,labels,taints; a,4,zone=1,; b,4,zone=2,; c,9,zone=2,node.kubernetes.io/unschedulable:NoSchedule";
    assert_eq!(
        sandbox(nodes, "name,cpu; x,1", FILL).berth("size --json").json()["removable"],
        json!(["c"])
    );
}

#[test]
fn a_question_that_would_get_a_false_answer_is_refused() {
    let timed = sandbox("name,cpu; a,4", "name,cpu,duration; x,1,5", PACK);
    timed.berth("size --set workload.arrival_scale=0.5").exits(2).says(&["needs `--max-wait`"]);
    let mixed = sandbox("name,cpu,price; a,4,$1; b,4,2 €", "name,cpu; x,1", FILL);
    mixed.berth("size").exits(2).says(&["nodes.csv:3", "another currency"]);
}

#[test]
fn a_node_that_was_there_for_a_tenth_of_the_time_saves_a_tenth_of_its_price() {
    let config = format!("cluster.events = 'events.csv'\n{PACK}");
    let sandbox =
        sandbox("name,cpu,price; a,4,1; brief,4,2", "name,cpu,duration; x,1,100", &config);
    sandbox.write("events.csv", "time,node,event\n20,brief,join\n30,brief,lost\n");
    let size = sandbox.berth("size --json").json();
    assert_eq!(size["removable"], json!(["brief"]));
    assert_eq!(size["saving_a_month"].as_f64().unwrap().round(), 146.0);
}
