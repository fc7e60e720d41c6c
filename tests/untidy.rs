//! Requests that all differ, where Berth searches in place of scoring every node, and remembers refusals.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::json;

use crate::support::Sandbox;

const NODES: usize = 1100;
/// Cores, GiB, GPUs and their model.
const MACHINES: [(u32, u32, u32, &str); 4] =
    [(8, 32, 0, ""), (8, 64, 1, "T4"), (16, 64, 2, "T4"), (16, 128, 4, "A10")];

/// More work than the nodes hold, so that they fill and a queue forms. Half of it has a few shapes.
fn crowded(seed: u64) -> Sandbox {
    let mut random = Rng::with_seed(seed);
    let mut nodes = String::from("name,cpu,memory,gpu,gpu_model,partition,labels\n");
    for index in 0..NODES {
        let (cores, gib, gpus, model) = MACHINES[random.usize(..MACHINES.len())];
        let (partition, zone) = (["", "", "", "p"][random.usize(..4)], random.u8(..3));
        writeln!(nodes, "n{index},{cores},{gib}Gi,{gpus},{model},{partition},zone={zone}").unwrap();
    }
    let mut requests = String::from("name,cpu,memory,gpu,partition,selector,arrival,duration\n");
    for index in 0..2600 {
        let cores = [2, 5, 8][random.usize(..3)];
        let mib = cores * 4096 + if random.bool() { random.u32(..4000) } else { 0 };
        let gpus = [0.0, 0.0, 0.3, 0.5, 1.0, 2.0][random.usize(..6)];
        let place = [",", ",", ",", "p,", ",zone=1"][random.usize(..5)];
        let duration = random.u32(1000..6000);
        writeln!(requests, "r{index},{cores},{mib}Mi,{gpus},{place},{index},{duration}").unwrap();
    }
    let mut events = String::from("time,node,event,cpu,memory\n");
    for index in 0..60 {
        let event = ["drain,,", "lost,,", "change,4,16Gi"][index % 3];
        writeln!(events, "{},n{},{event}", 40 * index + 5, 17 * index).unwrap();
    }
    let sandbox = Sandbox::with(&nodes, &requests, "");
    sandbox.write("events.csv", events);
    sandbox
}

#[test]
fn a_search_finds_the_very_node_that_scoring_all_of_them_does() {
    for (seed, policy) in (0..).zip(["best-fit", "spread", "kube-default", "balance", "fgd"]) {
        let sandbox = crowded(seed);
        sandbox
            .configure(&format!("cluster.events = 'events.csv'\npolicies.p.plugin = '{policy}'"));
        let summary = sandbox.berth("run --json").json();
        assert!(summary["operations"]["p.ceiling"]["count"].as_u64() > Some(100), "{policy}");
        assert!(summary["wait_seconds"]["waited"].as_u64() > Some(0), "{policy}");
        let (searched, scanned) = (sandbox.placements(""), sandbox.placements("--exhaustive"));
        assert_eq!(searched.iter().zip(&scanned).find(|(a, b)| a != b), None, "{policy}");
        assert_eq!(searched.len(), scanned.len());
    }
}

#[test]
fn a_score_above_its_ceiling_is_a_fault() {
    let sandbox = crowded(0);
    let options = ["-DSCORE=2", "-DCEILING=1", "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE"];
    sandbox.faulty("liblow.so", &options).configure("policies.p.plugin = './liblow.so'");
    sandbox.berth("run").exits(3).says(&["policy `p`", "ceiling"]);
}

#[test]
fn a_ceiling_that_hides_the_best_nodes_is_found_out() {
    let nodes = (0..NODES).map(|id| format!("n{id},8,64Gi,{}\n", id % 2));
    let requests = (1..300).map(|id| format!("r{id},1,{id}Mi,0\n"));
    let [nodes, requests] = [String::from_iter(nodes), String::from_iter(requests)]
        .map(|rows| format!("name,cpu,memory,gpu\n{rows}"));
    let sandbox = Sandbox::with(&nodes, &requests, "");
    // It is right for the nodes without a GPU, and so low for the others that none of them is scored.
    let options = [
        "-DSCORE=batch->cluster->capacity[BERTH_GPU][node]",
        "-DCEILING=-batch->cluster->capacity[BERTH_GPU][batch->first_nodes.ptr[i]]",
        "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE",
    ];
    sandbox.faulty("liblow.so", &options).configure("policies.p.plugin = './liblow.so'");
    sandbox.berth("run").exits(3).says(&["too low a ceiling", "--exhaustive"]);
}

/// Too much work for 40 nodes, under a declared policy that refuses as the C expression says. A third of
/// the requests have a few shapes, and the others one of their own.
fn refusing(seed: u64, refuses: &str) -> Sandbox {
    let mut random = Rng::with_seed(seed);
    let nodes = String::from_iter((0..40).map(|id| format!("n{id},16,64Gi\n")));
    let requests = String::from_iter((0..1500).map(|id| {
        let (cores, duration) = (random.u32(1..9), random.u32(50..400));
        let mib = 2048 * cores + if id % 3 == 0 { 0 } else { random.u32(..4000) };
        format!("r{id},{cores},{mib}Mi,{id},{duration},{},{}\n", 2 * duration, random.u8(..3))
    }));
    let sandbox = Sandbox::with(
        &format!("name,cpu,memory\n{nodes}"),
        &format!("name,cpu,memory,arrival,duration,estimate,priority\n{requests}"),
        "policies = { p.plugin = './libpicky.so', q.plugin = 'easy' }",
    );
    let options = [&format!("-DREFUSES={refuses}"), "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE"];
    sandbox.faulty("libpicky.so", &options);
    sandbox
}

#[test]
fn a_refusal_that_is_remembered_changes_no_start() {
    let free = "batch->cluster->free[BERTH_CPU][node]";
    // The second changes its mind both ways as a node fills.
    let fickle = format!("({free} + batch->request->demand.ptr[BERTH_CPU]) / 1000 % 3 == node % 3");
    for (seed, refuses) in (0..).zip(["node % 4 == 0", &fickle]) {
        let sandbox = refusing(seed, refuses);
        for options in ["", "--queue-policy q", "--set preemption=true"] {
            let [kept, fresh] =
                ["", "--exhaustive"].map(|how| sandbox.placements(&format!("{options} {how}")));
            assert_eq!(kept.iter().zip(&fresh).find(|(a, b)| a != b), None, "{refuses} {options}");
            assert_eq!(kept.len(), fresh.len());
        }
    }
}

#[test]
fn requests_that_fit_only_on_refused_nodes_are_not_offered_at_each_event() {
    let sandbox = refusing(0, "node % 4 == 0");
    for options in ["", "--queue-policy q"] {
        let summary = sandbox.berth(&format!("run --json {options}")).json();
        assert!(summary["wait_seconds"]["waited"].as_u64() > Some(1000));
        let offers = summary["operations"]["p.decision"]["count"].as_u64().unwrap();
        assert!(offers < 10 * 1500, "{offers} {options}");
    }
}

#[test]
fn the_summary_says_what_a_slow_policy_could_declare() {
    for (declares, is_advised) in [("ANYTHING", true), ("SHAPE_AND_NODE", false)] {
        let sandbox = Sandbox::small("policies.p.plugin = './libslow.so'");
        let declares = format!("-DDECLARES=BERTH_DEPENDS_ON_{declares}");
        sandbox.faulty("libslow.so", &["-DSCORE=usleep(60000)", &declares]);
        let summary = sandbox.berth("run").ok().stdout;
        assert_eq!(summary.contains("`p` declares nothing"), is_advised, "{summary}");
        sandbox.configure(
            "queue_policy = 'q'\npolicies = { p.plugin = './libslow.so', q.plugin = 'easy' }",
        );
        let undeclared = if is_advised { json!(["p"]) } else { json!([]) };
        assert_eq!(sandbox.berth("run --json").json()["undeclared"], undeclared);
    }
}
