//! The public Alibaba GPU trace, and the study that was published on it.

use crate::support::{Sandbox, trace};

const WORKLOADS: [&str; 5] = ["default", "gpushare100", "multigpu50", "gpuspec33", "cpu250"];

fn on_trace(nodes: &str, workload: &str, config: &str) -> Sandbox {
    let (sandbox, trace) = (Sandbox::new(), trace().display().to_string());
    let requests = format!("'{trace}/openb_pod_list_{workload}.csv'");
    let inputs = format!(
        "cluster.nodes = '{trace}/openb_node_list_{nodes}_node.csv'\nworkload.requests = {requests}"
    );
    sandbox.write("berth.toml", format!("{inputs}\n{}", config.replace("REQUESTS", &requests)));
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

#[test]
#[ignore = "needs the public trace"]
fn best_fit_reproduces_the_study() {
    let config = "workload.mode = 'fill'\nworkload.shuffle = true\nworkload.fill_to = 1.3\npolicies.p = { plugin = 'best-fit', config.weights = { cpu = 1, gpu = 1 } }";
    let sandbox = on_trace("gpu", "default", config);
    let total: f64 = (0..10)
        .map(|seed| {
            sandbox.berth(&format!("run --json --seed {seed}")).json()["allocation"]["gpu"]
                .as_f64()
                .unwrap()
        })
        .sum();
    assert!((total / 10.0 - 0.930).abs() <= 0.003, "{total}");
}
