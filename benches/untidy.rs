//! Inputs as real traces have them, each beside its tidy twin.

use std::fs::File;
use std::io::{BufWriter, Write};

use fastrand::Rng;

use crate::inputs::Workload;
use crate::measure::{medians, show};
use crate::support::copy::Tree;
use crate::support::{Sandbox, build};

/// Nodes of 64 cores, and requests of 2 to 16 with 4 GiB a core. Gaps and durations are exponential.
#[derive(Clone, Copy, Default)]
struct Trace {
    nodes: usize,
    requests: usize,
    load: f64,
    /// Each request's memory is moved by up to 4,000 MiB.
    is_unique: bool,
    /// There are ten, and one gets a third of the work.
    has_partitions: bool,
    /// So many on each node. A request selects by the last.
    labels: usize,
    /// So many named resources, of which a request asks for one.
    resources: usize,
    /// So many times a node is drained, and comes back.
    drains: usize,
}

impl Trace {
    fn new(nodes: usize, requests: usize, load: f64) -> Self {
        Self { nodes, requests, load, ..Self::default() }
    }

    fn write(self, policy: &str) -> Sandbox {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(2027));
        let table = |name| BufWriter::new(File::create(sandbox.path(name)).unwrap());
        let partition = |id| if self.has_partitions { format!("p{id}") } else { String::new() };
        let named: String = (0..self.resources).map(|id| format!(",resource:r{id}")).collect();

        let mut nodes = table("nodes.csv");
        writeln!(nodes, "name,cpu,memory,partition,labels{named}").unwrap();
        for id in 0..self.nodes {
            let labels = (0..self.labels).map(|key| format!("key{key}=v{}", random.u8(..4)));
            let (labels, amounts) =
                (Vec::from_iter(labels).join("|"), ",16".repeat(self.resources));
            writeln!(nodes, "n{id},64,256Gi,{},{labels}{amounts}", partition(id % 10)).unwrap();
        }

        let (mut requests, mut now) = (table("requests.csv"), 0.0);
        let mean_gap = 3600.0 * 9.0 / (self.load * 64.0 * self.nodes as f64);
        writeln!(requests, "name,cpu,memory,arrival,duration,partition,selector{named}").unwrap();
        for id in 0..self.requests {
            let (cores, moved) = (random.i32(2..=16), random.i32(-4000..=4000));
            let mib = 4096 * cores + if self.is_unique { moved } else { 0 };
            let [gap, duration] = [mean_gap, 3600.0].map(|mean| -mean * (1.0 - random.f64()).ln());
            now += gap;
            let partition = partition(if random.u8(..3) == 0 { 0 } else { random.usize(1..10) });
            let selector = self.labels.checked_sub(1).map(|key| format!("key{key}=v{}", id % 4));
            let amounts: String = (0..self.resources)
                .map(|resource| if resource == id % self.resources { ",2" } else { ",0" })
                .collect();
            let selector = selector.unwrap_or_default();
            writeln!(
                requests,
                "j{id},{cores},{mib}Mi,{now:.3},{duration:.3},{partition},{selector}{amounts}"
            )
            .unwrap();
        }

        let mut events = table("events.csv");
        writeln!(events, "time,node,event").unwrap();
        for drain in 0..self.drains {
            let [from, to] =
                [0.0, 0.5].map(|part| now * (drain as f64 + part) / self.drains as f64);
            let node = random.usize(..self.nodes);
            writeln!(events, "{from:.3},n{node},drain\n{to:.3},n{node},recommission").unwrap();
        }
        let events = if self.drains > 0 { "cluster.events = 'events.csv'" } else { "" };
        sandbox.configure(&format!("{events}\n[policies.p]\n{policy}"));
        sandbox
    }
}

fn side_by_side(what: &str, [tidy, untidy]: [&Sandbox; 2], command: &str) {
    let [tidy, untidy] = medians(3, [(tidy, command), (untidy, command)]);
    show(what, format!("{untidy}; {:.2}x", untidy.cpu_seconds / tidy.cpu_seconds));
    show("  its tidy twin", tidy);
}

pub fn cliffs() {
    const BEST_FIT: &str = "plugin = 'best-fit'";
    let (overloaded, large) = (Trace::new(200, 100_000, 1.5), Trace::new(10_000, 200_000, 0.8));
    for (what, tidy, policy) in [
        ("unique requests at a load of 1.5", overloaded, BEST_FIT),
        ("on 1,200 nodes at 1.1", Trace::new(1_200, 100_000, 1.1), BEST_FIT),
        (
            "at 0.5 in partitions",
            Trace { has_partitions: true, ..Trace::new(1_200, 100_000, 0.5) },
            BEST_FIT,
        ),
        (
            "with 100 labels a node",
            Trace { labels: 100, ..Trace::new(3_000, 60_000, 0.8) },
            BEST_FIT,
        ),
        (
            "with 20 named resources",
            Trace { resources: 20, ..Trace::new(2_000, 200_000, 0.8) },
            BEST_FIT,
        ),
        ("200,000 on 10,000 nodes", large, BEST_FIT),
        ("the same with kube-default", large, "plugin = 'kube-default'"),
    ] {
        let untidy = Trace { is_unique: true, ..tidy };
        side_by_side(what, [&tidy.write(policy), &untidy.write(policy)], "run");
    }

    let tidy = Workload::new(10_000, 200_000);
    let untidy = Workload { shapes: None, has_any_share: true, ..tidy };
    side_by_side(
        "fgd, with 1,000 sizes of share",
        [&tidy.write(""), &untidy.write("")],
        "run --policy fgd",
    );

    let sorted = "plugin = 'multi-comparator'\nsorting_interval = 60\nprefer_ratio = 0.1\nignore_ratio = 0.1";
    let untidy = Trace { drains: 2_000, ..large };
    side_by_side(
        "multi-comparator with node events",
        [&large.write(sorted), &untidy.write(sorted)],
        "run",
    );

    let root = Tree::of(&["plugin-api"])
        .add_plugin("undeclared", "examples/plugins/roomiest/src/lib.rs")
        .replace("undeclared", "DependsOn::ShapeAndNode", "DependsOn::Anything")
        .write("undeclared");
    let libraries =
        [build::example("roomiest"), build::outside_crate(&root.join("undeclared"), "undeclared")];
    let [declared, undeclared] = libraries.each_ref().map(|library| {
        Trace::new(200, 10_000, 1.0).write(&format!("plugin = '{library}'\nconfig.reserve = 16"))
    });
    side_by_side("a refusing policy that declares nothing", [&declared, &undeclared], "run");

    let policy = format!("plugin = '{}'\nconfig.reserve = 16", libraries[0]);
    let unique = Trace { is_unique: true, ..Trace::new(200, 10_000, 1.0) }.write(&policy);
    side_by_side("the same, declared, on unique requests", [&declared, &unique], "run");

    let [tidy, untidy] = [false, true].map(|is_unique| {
        let policy =
            "plugin = 'best-fit'\nfilters = ['f']\n[policies.f]\nplugin = './libfilter.so'";
        let sandbox = Trace { is_unique, ..overloaded }.write(policy);
        let options =
            ["-O2", "-DREFUSES=node % 10 == 0", "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE"];
        sandbox.faulty("libfilter.so", &options);
        sandbox
    });
    side_by_side(
        "at 1.5, behind a filter that keeps a tenth of the nodes idle",
        [&tidy, &untidy],
        "run",
    );
}

pub fn growth() {
    let [small, large] = [1, 10].map(|times| {
        Workload { shapes: None, ..Workload::new(1_000 * times, 20_000 * times) }.write("")
    });
    for policy in ["best-fit", "spread", "balance", "kube-default", "fgd", "multi-comparator"] {
        let run = format!("run --policy {policy}");
        let [small, large] = medians(3, [(&small, &run), (&large, &run)]);
        show(format!("{policy}, 20,000 unique requests on 1,000 nodes"), small);
        let ratio = large.cpu_seconds / small.cpu_seconds / 10.0;
        show("  ten times both", format!("{large}; {ratio:.2}x for each request"));
    }
}
