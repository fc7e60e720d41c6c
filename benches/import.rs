//! `berth import kubernetes` on a large cluster, and replays of what it writes.

use crate::dump;
use crate::measure::{medians, once, show};
use crate::support::Sandbox;
use crate::support::tables::CANDIDATES;

pub fn large_dump() {
    let sandbox = Sandbox::new();
    dump::write(&sandbox.path("dump.json"), 1);
    let mib = sandbox.path("dump.json").metadata().unwrap().len() >> 20;
    show(
        format!("import of 5,000 nodes and 150,000 pods, {mib} MiB of JSON"),
        once(&sandbox, "import kubernetes dump.json --to cluster", 0),
    );
    for policy in CANDIDATES {
        let run = format!("run cluster --policy {policy}");
        let summary = sandbox.berth(&format!("{run} --json")).json();
        assert_eq!(summary["requests"], dump::PODS);
        let [cost] = medians(3, [(&sandbox, &run)]);
        show(
            format!("  run --policy {policy}"),
            format!("{cost}; {} unplaced", summary["unplaced"]),
        );
    }
}

pub fn size() {
    let sandbox = Sandbox::new();
    dump::write(&sandbox.path("dump.json"), 5);
    sandbox.berth("import kubernetes dump.json --to cluster").ok();
    let size = sandbox.berth("size cluster --json").json();
    let [cost] = medians(3, [(&sandbox, "size cluster")]);
    show(
        format!("size of {} nodes and 30,000 pods with rules", size["nodes"]),
        format!("{cost}; {} needed, and at least {}", size["needed"], size["lower_bound"]),
    );
}
