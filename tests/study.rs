//! The public Alibaba GPU trace, and the study that was published on it.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::Value;

use crate::support::{Sandbox, checkout, trace};

const WORKLOADS: [&str; 5] = ["default", "gpushare100", "multigpu50", "gpuspec33", "cpu250"];

fn on_trace(nodes: &str, workload: &str, config: &str) -> Sandbox {
    let (sandbox, trace) = (Sandbox::new(), trace().display().to_string());
    let requests = format!("'{trace}/openb_pod_list_{workload}.csv'");
    let inputs = format!(
        "cluster.nodes = '{trace}/openb_node_list_{nodes}_node.csv'\nworkload.requests = {requests}"
    );
    sandbox.write("berth.toml", format!("{inputs}\n{}", config));
    sandbox
}

#[test]
#[ignore = "needs the public trace"]
fn every_file_opens_unchanged_in_both_modes() {
    for (nodes, node_count) in [("gpu", 1213), ("all", 1523)] {
        for workload in WORKLOADS {
            let rows =
                std::fs::read_to_string(trace().join(format!("openb_pod_list_{workload}.csv")))
                    .unwrap()
                    .lines()
                    .count()
                    - 1;
            for mode in ["timed", "fill"] {
                let summary = on_trace(
                    nodes,
                    workload,
                    &format!("workload.mode = '{mode}'\npolicies.p.plugin = 'best-fit'"),
                )
                .berth("run --json")
                .json();
                assert_eq!([&summary["nodes"], &summary["requests"]], [node_count, rows]);
            }
        }
    }
}

/// The published share of GPUs allocated, in percent, for each workload.
const RANDOM_AT_130: [f64; 5] = [87.47, 79.44, 90.28, 86.46, 80.42];
const BEST_FIT_AT_130: [f64; 5] = [93.08, 85.01, 95.74, 93.09, 91.45];
const FGD_AT_130: [f64; 5] = [95.39, 86.90, 97.18, 94.55, 93.41];
const FGD_AT_100: [f64; 5] = [95.23, 86.64, 97.09, 87.84, 93.20];

/// Ten seeds of the example's config: by policy, the GPU percentage and the CPU-only requests placed.
fn study(workload: &str, fill_to: f64) -> HashMap<String, (f64, f64)> {
    let example =
        std::fs::read_to_string(checkout().join("examples/gpu-study/berth.toml")).unwrap();
    let config = example
        .replace("data/", &format!("{}/", trace().display()))
        .replace("_default", &format!("_{workload}"))
        .replace("= 1.3", &format!("= {fill_to}"));
    let comparison =
        Sandbox::new().write("berth.toml", config).berth("compare --seeds 10 --json").json();
    let figures = comparison["policies"].as_array().unwrap().iter().map(|policy| {
        let mean = |figure: &Value| figure["mean"].as_f64().unwrap();
        let cpu_only = policy["by_size"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|size| size["size"].as_str().unwrap().starts_with("no GPU"));
        let placed = cpu_only.map(|size| mean(&size["requests"]) - mean(&size["unplaced"])).sum();
        (
            policy["name"].as_str().unwrap().to_owned(),
            (100.0 * mean(&policy["allocation"]["gpu"]), placed),
        )
    });
    figures.collect()
}

#[test]
#[ignore = "needs the public trace"]
fn the_published_results_are_reproduced_and_balance_beats_them() {
    let mut unallocated_ratio = 0.0;
    for (index, workload) in WORKLOADS.into_iter().enumerate() {
        let results = study(workload, 1.3);
        for (policy, published, within) in [
            ("random", RANDOM_AT_130, 0.5),
            ("best-fit", BEST_FIT_AT_130, 0.3),
            ("fgd", FGD_AT_130, 0.4),
        ] {
            assert!(
                (results[policy].0 - published[index]).abs() <= within,
                "{workload} {policy}: {results:?}"
            );
        }
        let (allocated, cpu_only) = results["balance"];
        assert!(
            allocated > FGD_AT_130[index] && cpu_only >= 0.97 * results["fgd"].1,
            "{workload}: {results:?}"
        );
        assert!(study(workload, 1.0)["balance"].0 > FGD_AT_100[index], "{workload}");
        unallocated_ratio += (100.0 - allocated) / (100.0 - FGD_AT_130[index]) / 5.0;
    }
    assert!(unallocated_ratio <= 0.8, "{unallocated_ratio}");
}

/// The GPU of the trace's nodes, in thousandths.
const CAPACITY: u32 = 6_212_000;

/// Draws requests that never end, one a second, up to 130% of the GPUs. Short jobs come between
/// them, and are `share` of all: copies of requests for GPU that last `copies_last` seconds, or
/// else one second of 1m CPU.
fn with_short_jobs(workload: &str, share: f64, copies_last: Option<u32>) -> String {
    let table =
        std::fs::read_to_string(trace().join(format!("openb_pod_list_{workload}.csv"))).unwrap();
    // Each request's cells from `cpu_milli` to `gpu_spec`, which one file lacks, and its GPU.
    let parse = |line: &str| {
        let cells: Vec<_> = line.split(',').skip(1).chain([""]).take(5).collect();
        (cells.join(","), cells[2].parse::<u32>().unwrap() * cells[3].parse::<u32>().unwrap())
    };
    let requests: Vec<_> = table.lines().skip(1).map(parse).collect();
    let for_gpu: Vec<_> = requests.iter().filter(|(_, gpu)| *gpu > 0).collect();

    let (mut random, mut rows, mut demand, mut second) = (Rng::with_seed(1), Vec::new(), 0, 0);
    while demand < CAPACITY / 10 * 13 {
        if random.f64() >= share {
            let (cells, gpu) = &requests[random.usize(..requests.len())];
            rows.push(format!("{cells},{second},"));
            (demand, second) = (demand + gpu, second + 1);
        } else if let Some(duration) = copies_last {
            let (cells, _) = for_gpu[random.usize(..for_gpu.len())];
            rows.push(format!("{cells},{second},{duration}"));
        } else {
            rows.push(format!("1,0,0,0,,{second},1"));
        }
    }
    let rows: String = (0..).zip(rows).map(|(index, row)| format!("r{index},{row}\n")).collect();
    format!("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,arrival,duration\n{rows}")
}

/// For each workload, how much less GPU `balance` leaves idle at its peak than `fgd`.
fn leads_over_fgd(share: f64, copies_last: Option<u32>) -> [f64; 5] {
    let trace = trace().display().to_string();
    WORKLOADS.map(|workload| {
        let config = format!(
            "default_policy = 'balance'
            cluster.nodes = '{trace}/openb_node_list_gpu_node.csv'
            workload = {{ requests = 'requests.csv', shuffle = true }}
            policies.balance.plugin = 'balance'
            policies.fgd.plugin = 'fgd'
            policies.fgd.expected_workload = '{trace}/openb_pod_list_{workload}.csv'"
        );
        let sandbox = Sandbox::new();
        sandbox.write("berth.toml", config);
        sandbox.write("requests.csv", with_short_jobs(workload, share, copies_last));
        let [balance, fgd] = ["balance", "fgd"]
            .map(|policy| sandbox.start(&format!("run --json --policy {policy}")))
            .map(|run| 1.0 - run.wait().json()["peak_allocation"]["gpu"].as_f64().unwrap());
        1.0 - balance / fgd
    })
}

#[test]
#[ignore = "needs the public trace"]
fn balance_keeps_its_lead_among_short_jobs() {
    for (share, copies_last) in [(0.01, None), (0.1, Some(600)), (0.5, Some(1))] {
        let leads = leads_over_fgd(share, copies_last);
        let mean = leads.iter().sum::<f64>() / leads.len() as f64;
        assert!(mean >= 0.15, "{share} of {copies_last:?}: {leads:?}");
    }
}
