//! Operation durations, plugins' own metrics, and the `resources` and `profiler` interceptors.

use serde_json::{Value, json};

use crate::support::Sandbox;

/// A policy that burns 100 ms in each of three placements, and a bystander.
const SLOW: &str = "default_policy = 'quick'
    policies.quick = { plugin = 'best-fit', fallback = 'slow' }
    policies.slow = { plugin = PUPPET, config.mischief = { hook = 'placed', does.burn = 100000 } }\n";

#[test]
fn a_slow_plugin_tops_the_operations_and_is_named_in_the_flame_graph() {
    let sandbox = Sandbox::small(&format!(
        "{SLOW}interceptors = [{{ plugin = 'profiler', config = {{ output = '{{application}}.svg', frequency = 499 }} }}]"
    ));
    let table = sandbox.berth("run").ok().says(&["[profiler] wrote"]).stdout;
    // Drawing the graph takes long too in a debug build, and is no part of an iteration.
    let mut rows = table
        .lines()
        .skip_while(|line| !line.starts_with("operation"))
        .skip(1)
        .filter(|row| !row.starts_with("profiler."));
    assert!(rows.next().unwrap().starts_with("slow.placed "), "{table}");
    let graph = sandbox.read("replay-quick-0.svg");
    for frame in ["[libpuppet.", "puppet::mischief::burn_the_cpu", "berth_host::engine::"] {
        assert!(graph.contains(frame), "no frame {frame}");
    }
}

#[test]
fn a_profiler_that_cannot_start_says_why_and_the_run_goes_on() {
    let sandbox = Sandbox::small(
        "policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'profiler', config.output = 'no/p.svg' }]",
    );
    sandbox
        .berth("run")
        .ok()
        .says(&["warn: [profiler] not profiling to", "No such file"])
        .prints(&["placed 3"]);
    sandbox.configure("policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'profiler' }, { plugin = 'profiler' }]");
    sandbox.berth("run").ok().says(&["[profiler-2] not profiling", "[profiler] wrote"]);
    assert!(sandbox.read("profile.svg").contains("<svg"));
    sandbox.configure("policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'profiler', config.output = 'nodes.csv' }]");
    sandbox.berth("run").ok().says(&["something other than an SVG file is there"]);
    assert!(sandbox.read("nodes.csv").starts_with("name,"));
}

/// The number after `label` in a line of `resources`.
fn figure(line: &str, label: &str) -> f64 {
    line.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn resources_reports_a_known_burn_in_the_right_units() {
    let hog = "interceptors = [{ plugin = WITNESS, config.mischief = { hook = 'post_iteration', does.allocate = 128, after = 2 } }]";
    let ran = Sandbox::small(&format!("{SLOW}{hog}")).berth("run --log-level debug").ok();
    let (iterations, application) =
        (ran.logged("iteration 1:").remove(0), ran.logged("application:").remove(0));
    // CPU time, not wall time, so a busy machine changes little. A wrong unit is off by 1000.
    assert!((50.0..200.0).contains(&figure(&iterations, "user")), "{iterations}");
    assert!((150.0..600.0).contains(&figure(&application, "user")), "{application}");
    assert!(
        figure(&iterations, "peak memory") < 100.0
            && (128.0..256.0).contains(&figure(&application, "peak memory")),
        "{application}"
    );
    assert!(
        figure(&application, "page faults") >= 64.0 && figure(&application, "system") > 0.0,
        "{application}"
    );
}

#[test]
fn counts_are_exact_and_an_empty_series_has_no_minimum() {
    let requests: String = (0..5000).map(|index| format!("r{index},1m,{index}\n")).collect();
    let config = "default_policy = 'p'\npolicies.p = { plugin = 'multi-comparator', sorting_interval = 10, fallback = 'q' }\npolicies.q.plugin = PUPPET\n";
    let sandbox =
        Sandbox::with("name,cpu\nn,9\n", &format!("name,cpu,arrival\n{requests}"), config);
    let operations = sandbox.berth("run --json").json()["operations"].take();
    assert_eq!(
        ["iteration", "p.sort", "q.placed", "timer.post_application"]
            .map(|name| operations[name]["count"].clone()),
        [5000, 500, 5000, 1]
    );
    assert_eq!(operations["node_update"], json!({ "count": 0, "mean_ns": null }));

    let operations =
        sandbox.configure(&format!("metrics.extended = true\n{config}")).berth("run --json").json()
            ["operations"]
            .take();
    let figures = ["min_ns", "p50_ns", "p99_ns", "max_ns"]
        .map(|name| operations["iteration"][name].as_u64().unwrap());
    assert!(figures.is_sorted() && figures[0] > 0 && operations["iteration"]["stdev_ns"].is_f64());
    assert_eq!(operations["node_update"].get("min_ns"), Some(&Value::Null));
    sandbox.berth("run").ok().prints(&["operation count total mean stdev min p50 p99 max"]);
}

#[test]
fn a_plugin_publishes_its_own_counters_and_gauges() {
    let sandbox = Sandbox::small("policies.p = { plugin = PUPPET, config.chatty = true }");
    sandbox.berth("run").ok().prints(&["p.placements 3", "p.last_node 1"]);
    let metrics = sandbox.berth("run --json").json()["plugin_metrics"].take();
    assert_eq!(
        metrics[0],
        json!({ "instance": "p", "name": "placements", "kind": "counter", "value": 3.0 })
    );
}
