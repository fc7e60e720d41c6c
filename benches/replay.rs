//! `berth run`, as a whole process.

use crate::inputs::Workload;
use crate::measure::{medians, quantile, show};
use crate::support::Sandbox;
use crate::support::build::{example, sha256};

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

pub fn combining() {
    const NODES: usize = 5_000;
    let config = format!(
        "policies.no-spot.plugin = '{}'\npolicies.quota.plugin = '{}'
        policies.filtered = {{ plugin = 'best-fit', filters = ['no-spot'] }}
        policies.ranked.rank = ['best-fit', 'spread']
        policies.limited = {{ plugin = 'best-fit', filters = ['quota'] }}
        policies.blended.blend = {{ best-fit = 3, spread = 1 }}",
        example("no-spot"),
        example("team-quota")
    );
    let sandbox = Workload::new(NODES, 100_000).write(&config);
    let names = ["best-fit", "filtered", "ranked", "blended", "limited"];
    let rounds: Vec<_> = (0..5)
        .map(|_| {
            names.map(|name| {
                let summary = sandbox.berth(&format!("run --json --policy {name}")).json();
                summary["operations"][format!("{name}.decision")]["mean_ns"].as_f64().unwrap()
            })
        })
        .collect();
    let [alone, filtered, ranked, blended, limited] = std::array::from_fn(|index| {
        quantile(rounds.iter().map(|round| round[index]).collect(), 0.5)
    });
    show("a decision of best-fit on 5,000 nodes", format!("{alone:.0} ns"));
    show("  behind a cached filter", format!("{filtered:.0} ns; {:.2}x", filtered / alone));
    show("  in a rank of two", format!("{ranked:.0} ns; {:.2}x", ranked / alone));
    show("  in a blend of two", format!("{:.2} ns a node", blended / NODES as f64));
    show(
        "  behind a filter that declares nothing",
        format!("{:.2} ns a node", limited / NODES as f64),
    );
    let [alone, filtered] =
        medians(7, [(&sandbox, "run --policy best-fit"), (&sandbox, "run --policy filtered")]);
    show("100,000 requests under best-fit", alone);
    show(
        "  behind a cached filter",
        format!("{filtered}; {:.2}x", filtered.seconds / alone.seconds),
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
