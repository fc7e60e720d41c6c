//! `berth run`, as a whole process.

use crate::inputs::Workload;
use crate::measure::{medians, quantile, show};
use crate::support::{Sandbox, build::sha256};

const FILL: &str = "workload.mode = 'fill'\nworkload.shuffle = true\nworkload.fill_to = 1.3";

pub fn study() {
    let generated = Workload::new(1_200, 8_000).write(FILL);
    let [cost] = medians(11, [(&generated, "run --policy fgd")]);
    show("fgd fills 1,200 generated nodes", cost);

    let Some(trace) = std::env::var_os("BERTH_TRACE") else {
        return show("fgd on the public trace", "skipped: BERTH_TRACE is not set");
    };
    let file = |name| std::path::Path::new(&trace).join(name);
    let (nodes, requests) =
        (file("openb_node_list_gpu_node.csv"), file("openb_pod_list_default.csv"));
    let sandbox = Sandbox::new();
    sandbox.write(
        "berth.toml",
        format!(
            "cluster.nodes = {nodes:?}\nworkload.requests = {requests:?}\n{FILL}\n\
         policies.fgd = {{ plugin = 'fgd', expected_workload = {requests:?} }}"
        ),
    );
    show("fgd on the public trace", medians(11, [(&sandbox, "run")])[0]);
}

pub fn scale() {
    let [small, large] = [10_000, 100_000].map(|nodes| Workload::new(nodes, 1_000_000).write(""));
    for policy in ["best-fit", "spread", "balance"] {
        let run = format!("run --policy {policy} --placements out.csv");
        let [small, large] = medians(3, [(&small, &run), (&large, &run)]);
        show(format!("{policy}, 1,000,000 requests on 10,000 nodes"), small);
        show("  on 100,000 nodes", format!("{large}; {:.2}x", large.seconds / small.seconds));
    }
}

pub fn cache() {
    let cases = [
        ("100,000 nodes and requests", Workload::new(100_000, 100_000)),
        (
            "5,000 nodes, 100,000 different shapes",
            Workload { shapes: None, ..Workload::new(5_000, 100_000) },
        ),
    ];
    for (what, workload) in cases {
        let sandbox = workload.write("");
        let [kept, scanned] = medians(
            3,
            [
                (&sandbox, "run --placements kept.csv"),
                (&sandbox, "run --placements scanned.csv --exhaustive"),
            ],
        );
        assert_eq!(sha256(sandbox.path("kept.csv")), sha256(sandbox.path("scanned.csv")));
        show(format!("best-fit, {what}"), kept);
        show(
            "  with --exhaustive, to the same placements",
            format!("{scanned}; {:.2}x", scanned.seconds / kept.seconds),
        );
    }
}

pub fn scan() {
    const NODES: usize = 5_000;
    let sandbox = Workload::new(NODES, 100_000).write("");
    let runs = (0..5).map(|_| {
        let summary = sandbox.berth("run --exhaustive --json").json();
        summary["operations"]["best-fit.decision"]["mean_ns"].as_f64().unwrap() / NODES as f64
    });
    show(
        "fit check, best-fit and the winner, on 5,000 nodes",
        format!("{:.2} ns a node", quantile(runs.collect(), 0.5)),
    );
}

pub fn queue() {
    // The same number of events in each. At a load of 1.5, the queue grows until arrivals end.
    let empty = Workload { load: 0.5, ..Workload::new(1_000, 500_000) }.write("");
    let long = Workload { load: 1.5, backlog: 180_000, ..Workload::new(1_000, 320_000) }.write("");
    // By Little's law.
    let [none, many] = [&empty, &long].map(|sandbox| {
        let summary = sandbox.berth("run --json").json();
        let figure = |pointer| summary.pointer(pointer).unwrap().as_f64().unwrap();
        figure("/wait_seconds/mean") * figure("/placed") / figure("/span_seconds")
    });
    let [empty, long] = medians(3, [(&empty, "run"), (&long, "run")]);
    show(format!("500,000 requests on 1,000 nodes, {none:.0} waiting on average"), empty);
    show(
        format!("  with {many:.0} waiting"),
        format!("{long}; {:.2}x", long.seconds / empty.seconds),
    );
}
