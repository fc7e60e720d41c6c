//! Seeded clusters and workloads.

use std::fs::File;
use std::io::{BufWriter, Write};

use fastrand::Rng;

use crate::support::Sandbox;

/// Cores, GiB and GPUs.
const MACHINES: [(u32, u32, u32); 6] =
    [(64, 256, 0), (32, 128, 1), (48, 192, 2), (64, 384, 4), (96, 768, 8), (128, 1024, 8)];
const GPUS: [f64; 12] = [0.0, 0.0, 0.1, 0.25, 0.4, 0.5, 0.75, 1.0, 1.0, 1.0, 2.0, 4.0];
const POLICIES: [&str; 7] =
    ["best-fit", "spread", "balance", "fgd", "kube-default", "random", "multi-comparator"];

#[derive(Clone, Copy)]
pub struct Workload {
    pub nodes: usize,
    pub requests: usize,
    /// With none, each request has its own.
    pub shapes: Option<usize>,
    /// A share of a GPU is any number of thousandths, and not one of five sizes.
    pub has_any_share: bool,
    /// Each ten requests have a user of their own.
    pub has_users: bool,
    /// What the requests would keep busy of the GPUs, if all were placed on arrival.
    pub load: f64,
    /// So many more requests come first, with a lower priority, and wait for the others to end.
    pub backlog: usize,
}

impl Workload {
    pub fn new(nodes: usize, requests: usize) -> Self {
        Self {
            nodes,
            requests,
            shapes: Some(150),
            has_any_share: false,
            has_users: false,
            load: 0.8,
            backlog: 0,
        }
    }

    /// Writes the tables, and a config with every bundled policy and `more`.
    pub fn write(self, more: &str) -> Sandbox {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(2027));
        // Streamed, since a child's peak memory starts from that of its parent.
        let table = |name| BufWriter::new(File::create(sandbox.path(name)).unwrap());
        let (mut nodes, mut all_gpus) = (table("nodes.csv"), 0);
        writeln!(nodes, "name,cpu,memory,gpu").unwrap();
        for index in 0..self.nodes {
            let (cores, gib, gpus) = MACHINES[random.usize(..MACHINES.len())];
            writeln!(nodes, "node-{index},{cores},{gib}Gi,{gpus}").unwrap();
            all_gpus += gpus;
        }

        let shapes: Vec<_> = (0..self.shapes.unwrap_or(1000)).map(|_| shape(&mut random)).collect();
        let mean_gpus = shapes.iter().map(|shape| shape.2).sum::<f64>() / shapes.len() as f64;
        // One request arrives each second, so this is also how many run at once.
        let mean_duration = self.load * f64::from(all_gpus) / mean_gpus;
        let mut requests = table("requests.csv");
        let user = if self.has_users { ",user" } else { "" };
        writeln!(requests, "name,cpu,memory,gpu,arrival,duration,priority{user}").unwrap();
        for index in 0..self.backlog + self.requests {
            let (cores, mib, gpus) = shapes[random.usize(..shapes.len())];
            let mib = mib as f64 + if self.shapes.is_none() { index as f64 / 1024.0 } else { 0.0 };
            let gpus = match self.has_any_share && gpus.fract() > 0.0 {
                true => f64::from(random.u32(1..1000)) / 1000.0,
                false => gpus,
            };
            let duration = (mean_duration * (0.1 + 1.8 * random.f64())).ceil();
            let (arrival, priority) =
                (index.saturating_sub(self.backlog), u8::from(index >= self.backlog));
            let user = if self.has_users { format!(",u{}", index / 10) } else { String::new() };
            writeln!(
                requests,
                "job-{index},{cores},{mib}Mi,{gpus},{arrival},{duration},{priority}{user}"
            )
            .unwrap();
        }
        let policies = POLICIES.map(|name| format!("policies.{name}.plugin = '{name}'\n"));
        sandbox.configure(&format!("default_policy = 'best-fit'\n{more}\n{}", policies.concat()));
        sandbox
    }
}

/// Cores, MiB and GPUs.
fn shape(random: &mut Rng) -> (u32, u32, f64) {
    let gpus = GPUS[random.usize(..GPUS.len())];
    let size = if gpus == 0.0 { 1.0 } else { gpus };
    let mut scaled = |least, most| (size * f64::from(random.u32(least..most))).ceil() as u32;
    (scaled(3, 14), scaled(12_000, 70_000), gpus)
}
