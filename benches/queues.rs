//! Queue policies on the logs of real supercomputers.

use serde_json::Value;

use crate::measure::{medians, show};
use crate::support::{Sandbox, batch_log};

pub fn logs() {
    if std::env::var_os("BERTH_LOGS").is_none() {
        return show("queue policies on real logs", "skipped: BERTH_LOGS is not set");
    }
    for (log, jobs) in [
        ("KTH-SP2", None),
        ("CTC-SP2", None),
        ("CEA-Curie", None),
        ("RICC", Some(100_000)),
        ("RICC", None),
    ] {
        let sandbox = Sandbox::new();
        sandbox.berth(&format!("import swf {} --to log", batch_log(log).display())).ok();
        if let Some(jobs) = jobs {
            let requests = sandbox.read("log/requests.csv");
            let rows = Vec::from_iter(requests.lines().take(jobs + 1));
            sandbox.write("log/requests.csv", rows.join("\n"));
        }
        for policy in ["easy", "forecast", "fair-share"] {
            let run = format!("run log --json --queue-policy {policy}");
            let ([cost], summary) = (medians(3, [(&sandbox, &run)]), sandbox.berth(&run).json());
            let [slowdown, longest, widest] =
                ["/jobs/bounded_slowdown", "/wait_seconds/max", "/jobs/widest_wait_seconds"]
                    .map(|pointer| summary.pointer(pointer).and_then(Value::as_f64).unwrap());
            let [longest, widest] = [longest, widest].map(|seconds| seconds / 3600.0);
            show(
                format!("{policy} on {} jobs of {log}", summary["jobs"]["count"]),
                format!(
                    "{cost}; slowdown {slowdown:.1}, longest {longest:.0} h, widest {widest:.1} h"
                ),
            );
        }
    }
}
