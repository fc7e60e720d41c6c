//! `berth serve` beside kube-scheduler, on a real control plane.

use std::time::Instant;

use rustix::process::Pid;
use serde_json::{Value, json};
use sysinfo::{ProcessesToUpdate, System};

use crate::measure::{quantile, show};
use crate::support::apiserver::FakeCluster;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::{Running, Sandbox};

pub const NODES: usize = 5_000;
/// In each of four rounds.
const PODS: usize = 2_500;
const CALLS: usize = 3_000;
const POLICY: &str = "policies.main.plugin = 'balance'";

pub fn beside_kube_scheduler() {
    if Sandbox::new().command("kube-scheduler").arg("--version").output().is_err() {
        return show("serve", "skipped: kube-scheduler is not on PATH");
    }
    let kube = Kube::up();
    create(&kube, NODES, |index| node(&node_name(index), 64, json!({})));
    let mut rates = [0.0; 2];
    let mut last = None;
    for round in 0..4 {
        drop(last.take());
        create(&kube, PODS, |index| pod(&format!("pod-{round}-{index}"), "1", json!({})));
        let berth = (round % 2 == 1).then(|| kube.serve(POLICY, ""));
        // Its default sampling, and no limit on its calls to the apiserver.
        let scheduler = kube.scheduler_with(berth.as_ref(), |config| {
            config
                .replace("percentageOfNodesToScore: 100", "")
                .replace("clientConnection: {", "clientConnection: {qps: 10000, burst: 10000, ")
        });
        rates[round % 2] += binding_rate(&scheduler) / 2.0;
        last = Some((scheduler, berth));
    }
    let [alone, with_berth] = rates;
    show("kube-scheduler alone, 5,000 nodes", format!("{alone:.0} pods a second"));
    show("  with Berth deciding", format!("{with_berth:.0}; {:.2}x", with_berth / alone));

    let Some((scheduler, Some(berth))) = last else { unreachable!("the last round has Berth") };
    let [theirs, ours] =
        [resident_mib(&[scheduler.pid()]), resident_mib(&[berth.process.pid(), berth.worker()])];
    show("kube-scheduler's memory with 10,000 pods", format!("{theirs:.0} MiB"));
    show("  Berth's, supervisor and worker", format!("{ours:.0} MiB; {:.2}x", ours / theirs));
    drop(scheduler);
    filter_latency(&berth);
}

/// What a broken shadow costs the pods that arrive meanwhile.
pub fn beside_broken_shadows() {
    for (what, mischief) in [
        ("no shadow", None),
        ("a shadow that hangs", Some("does = 'hang'")),
        ("a shadow that crashes", Some("does = 'segfault'")),
        ("a shadow whose thread crashes", Some("does = 'segfault', on_a_thread = true")),
    ] {
        let shadow = mischief.map(|does| {
            format!("policies.trial = {{ plugin = PUPPET, shadow = true, config.mischief = {{ hook = 'score', after = 50, {does} }} }}")
        });
        let cluster = FakeCluster::with(["a", "b"].map(|name| node(name, 1000, json!({}))));
        let main = "policies.main = { plugin = PUPPET, config.favourite = 'b' }";
        let berth = cluster.serve(&format!("{main}\n{}", shadow.unwrap_or_default()));
        let millis = (0..500).map(|index| {
            let start = Instant::now();
            assert_eq!(berth.chosen(pod(&format!("p{index}"), "1", json!({})), &["a", "b"]), "b");
            start.elapsed().as_secs_f64() * 1e3
        });
        let millis: Vec<_> = millis.collect();
        let [p50, p99, most] = [0.5, 0.99, 1.0].map(|rank| quantile(millis.clone(), rank));
        show(
            format!("500 filter calls beside {what}"),
            format!("p50 {p50:.2} ms, p99 {p99:.2} ms, at most {most:.2} ms"),
        );
    }
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:04}")
}

pub fn create(kube: &Kube, count: usize, object: impl Fn(usize) -> Value + Sync) {
    const WRITERS: usize = 4;
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            let object = &object;
            scope.spawn(move || kube.create((writer..count).step_by(WRITERS).map(object)));
        }
    });
}

/// Leaves out the first tenth, in which the scheduler is still starting.
fn binding_rate(scheduler: &Running) -> f64 {
    let reach = |wanted: usize| loop {
        let bound = scheduler.log().matches("Successfully bound pod").count();
        if bound >= wanted {
            return (bound, Instant::now());
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    };
    let ((first, start), (last, end)) = (reach(PODS / 10), reach(PODS));
    (last - first) as f64 / (end - start).as_secs_f64()
}

fn resident_mib(processes: &[Pid]) -> f64 {
    let ids: Vec<_> = processes.iter().map(|pid| (pid.as_raw_pid() as usize).into()).collect();
    let mut system = System::new().unwrap();
    system.refresh_processes(ProcessesToUpdate::Some(&ids), false);
    ids.iter().map(|id| system.process(*id).unwrap().memory()).sum::<u64>() as f64
        / f64::from(1 << 20)
}

fn filter_latency(berth: &Berth) {
    let names: Vec<_> = (0..NODES).map(node_name).collect();
    let template = json!({ "Pod": pod("p", "1", json!({ "metadata": { "uid": "UID" } })), "NodeNames": names }).to_string();
    let millis: Vec<_> = (0..CALLS)
        .map(|index| {
            let body = template.replacen("UID", &index.to_string(), 1);
            let start = Instant::now();
            let (_, answer) = berth.post("/filter", &body);
            let elapsed = start.elapsed();
            assert_eq!(answer.matches("node-").count(), 1, "{answer}");
            elapsed.as_secs_f64() * 1e3
        })
        .collect();
    let [p50, p99] = [0.5, 0.99].map(|rank| quantile(millis.clone(), rank));
    show("a filter call with 5,000 names, over HTTP", format!("p50 {p50:.2} ms, p99 {p99:.2} ms"));
}
