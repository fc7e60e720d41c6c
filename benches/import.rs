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
    for divisor in [50, 5] {
        let sandbox = Sandbox::new();
        dump::write(&sandbox.path("dump.json"), divisor);
        let import = once(&sandbox, "import kubernetes dump.json --to cluster", 0);
        let size = sandbox.berth("size cluster --json").json();
        show(format!("import of {} nodes with 30 pods each", size["nodes"]), import);
        let [cost] = medians(3, [(&sandbox, "size cluster")]);
        show(
            "  size, with their rules",
            format!("{cost}; {} needed, and at least {}", size["needed"], size["lower_bound"]),
        );
    }
}
