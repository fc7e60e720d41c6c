//! Berth as the scheduler beside kube-scheduler, from the start of each to its last binding.

use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde_json::{Value, json};

use crate::live::{NODES, create, node_name};
use crate::measure::show;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::objects::{HOST, ZONE};
use crate::support::objects::{all, apart_from, label, spread_over};
use crate::support::{Running, Sandbox};

/// What the pod with this index has beyond a plain one.
type MakePod = dyn Fn(usize) -> Value + Sync;

pub fn beside_kube_scheduler() {
    if Sandbox::new().command("kube-scheduler").arg("--version").output().is_err() {
        return show("mode = \"scheduler\"", "skipped: kube-scheduler is not on PATH");
    }
    let kube = Kube::up();
    create(&kube, NODES, |index| {
        node(&node_name(index), 64, label(ZONE, &format!("z{}", index % 3)))
    });
    let in_a_group = |index: usize| {
        let app = format!("app-{}", index / 20);
        all([label("app", &app), apart_from(&app, HOST), spread_over(&app, ZONE)])
    };
    let cases: [(&str, usize, &MakePod); 2] = [
        ("10,000 plain pods", 10_000, &|_| json!({})),
        ("5,000 pods in 250 groups with rules", 5_000, &in_a_group),
    ];
    for (what, pods, rules) in cases {
        let [theirs, ours] = [false, true].map(|is_berth| {
            create(&kube, pods, |index| pod(&format!("pod-{index}"), "1", rules(index)));
            let figures = bind_all(&kube, pods, is_berth);
            kube.kubectl("delete --raw /api/v1/namespaces/default/pods?gracePeriodSeconds=0");
            figures
        });
        let words = |[rate, cpu, mib]: [f64; 3]| {
            format!("{rate:.0} pods a second, {cpu:.2} CPU ms a pod, {mib:.0} MiB")
        };
        show(format!("kube-scheduler, {what}"), words(theirs));
        let [rate, cpu, mib] = std::array::from_fn(|index| ours[index] / theirs[index]);
        show(
            "  Berth",
            format!("{}; {rate:.1}x, 1/{:.1}, 1/{:.1}", words(ours), cpu.recip(), mib.recip()),
        );
    }
}

/// Pods a second, CPU milliseconds a pod, and the peak of memory in MiB.
fn bind_all(kube: &Kube, pods: usize, is_berth: bool) -> [f64; 3] {
    let started = Instant::now();
    let process: Running = match is_berth {
        true => {
            kube.configure("kubernetes.mode = 'scheduler'\nkubernetes.qps = 0\npolicies.main.plugin = 'balance'");
            kube.sandbox.start("serve --kubeconfig berth.kubeconfig")
        }
        false => kube.scheduler_with(None, |config| {
            config
                .replace("percentageOfNodesToScore: 100", "")
                .replace("clientConnection: {", "clientConnection: {qps: -1, ")
        }),
    };
    let mut pids = vec![process.pid()];
    let berth = if is_berth { Ok(Berth::of(process)) } else { Err(process) };
    // Each is asked for its own count, since a watch of ours would take from the two cores.
    let bound = || match &berth {
        Ok(berth) => {
            berth.metric(r#"api_calls_total{call="bind",result="done""#).unwrap_or(0.0) as usize
        }
        Err(scheduler) => scheduler.log().matches("Successfully bound pod").count(),
    };
    while bound() < pods {
        std::thread::sleep(Duration::from_millis(100));
    }
    let seconds = started.elapsed().as_secs_f64();
    pids.extend(berth.as_ref().ok().map(Berth::worker));
    let [cpu, mib] =
        pids.into_iter().map(usage).fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
    // The next one need not wait for the Lease.
    if let Ok(berth) = berth {
        berth.stop();
    }
    assert_eq!(kube.kubectl("get pods --field-selector spec.nodeName= -o name"), "");
    [pods as f64 / seconds, cpu / pods as f64, mib]
}

/// CPU milliseconds, and the peak of resident memory in MiB. The control plane needs Linux anyway.
fn usage(pid: Pid) -> [f64; 2] {
    let read =
        |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap();
    let (stat, status) = (read("stat"), read("status"));
    let ticks: f64 = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    let kib: f64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    [10.0 * ticks, kib / 1024.0]
}
