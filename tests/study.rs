//! The public Alibaba GPU trace, and the study that was published on it.

use std::collections::HashMap;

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
