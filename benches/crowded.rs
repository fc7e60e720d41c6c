//! Queue policies and preemption on a mixed cluster, where thousands of jobs of hundreds of kinds wait.

use std::fmt::Write;

use fastrand::Rng;

use crate::measure::{medians, show};
use crate::support::Sandbox;

const NODES: usize = 3_000;
const REQUESTS: usize = 50_000;
const RACKS: usize = 75;
/// Cores, GiB, GPUs and their model.
const MACHINES: [(u32, u32, u32, &str); 8] = [
    (16, 64, 0, ""),
    (32, 128, 0, ""),
    (32, 128, 0, ""),
    (64, 256, 0, ""),
    (64, 256, 0, ""),
    (96, 768, 0, ""),
    (48, 192, 4, "T4"),
    (64, 512, 8, "A100"),
];

/// Every request has a size and an estimate of its own, and there is more work than the nodes hold.
fn crowded() -> Sandbox {
    let random = &mut Rng::with_seed(2027);
    let partition = |random: &mut Rng| if random.u8(..5) == 0 { "batch" } else { "" };
    let mut nodes = String::from("name,cpu,memory,gpu,gpu_model,partition,labels\n");
    for id in 0..NODES {
        let (cores, gib, gpus, model) = MACHINES[random.usize(..MACHINES.len())];
        let (partition, zone, rack) = (partition(random), id % 3, id * RACKS / NODES);
        writeln!(nodes, "n{id},{cores},{gib}Gi,{gpus},{model},{partition},zone={zone}|rack={rack}")
            .unwrap();
    }
    let mut requests = String::from(
        "name,cpu,memory,gpu,gpu_model,partition,selector,arrival,duration,estimate,priority,user\n",
    );
    for id in 0..REQUESTS {
        let millicores = (500.0 * 64f64.powf(random.f64().sqrt())) as u32;
        let mib = millicores * random.u32(1000..6000) / 1000;
        let gpu = match random.u8(..26) {
            0 => f64::from(random.u8(5..100)) / 100.0,
            kind @ 1..4 => f64::from(1 << (kind - 1)),
            _ => 0.0,
        };
        let model = if gpu > 0.0 { ["", "T4", "A100"][random.usize(..3)] } else { "" };
        let selector = match random.u8(..35) {
            0 => format!("rack={}", random.usize(..RACKS)),
            1..7 => format!("zone={}", random.u8(..3)),
            _ => String::new(),
        };
        let (arrival, duration) = (id as f64 / 8.0, 1.0 - 1700.0 * (1.0 - random.f64()).ln());
        let (estimate, partition) = (duration * (1.0 + 2.0 * random.f64()), partition(random));
        let (priority, user) = ([0, 0, 10, 100][random.usize(..4)], random.u8(..10));
        writeln!(
            requests,
            "j{id},{millicores}m,{mib}Mi,{gpu},{model},{partition},{selector},{arrival},{duration:.0},{estimate:.0},{priority},u{user}"
        )
        .unwrap();
    }
    let policies = ["best-fit", "fifo", "easy", "fair-share", "forecast"]
        .map(|name| format!("policies.{name}.plugin = '{name}'\n"));
    Sandbox::with(&nodes, &requests, &policies.concat())
}

pub fn queues() {
    let sandbox = crowded();
    let waits = &sandbox.berth("run --json").json()["wait_seconds"];
    show("requests that wait without a queue policy", &waits["waited"]);
    for options in [
        "--set preemption=true",
        "--queue-policy fifo",
        "--queue-policy easy",
        "--queue-policy easy --set preemption=true",
        "--queue-policy fair-share",
        "--queue-policy fair-share --set policies.fair-share.config.limits.u0.gpu=16",
        "--queue-policy forecast",
    ] {
        let [plain, own] = medians(3, [(&sandbox, "run"), (&sandbox, &format!("run {options}"))]);
        show(
            options,
            format!("{own}; {:.1}x the plain queue", own.cpu_seconds / plain.cpu_seconds),
        );
    }
}
