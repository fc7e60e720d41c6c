//! Faults in the middle of a burst of pods.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{Cluster, PACK, in_gang};
use crate::support::eventually;
use crate::support::kube::{Berth, pod};

const PODS: usize = 2000;
const GANGS: usize = 50;
const MEMBERS: usize = 8;
/// They hold all pods exactly, so room that leaks leaves a pod pending, and room that is counted twice
/// overfills a node.
const NODES: usize = 24;
const CORES: usize = (PODS + GANGS * MEMBERS) / NODES;

/// One of six waves, each of which has gangs among its pods.
fn wave(number: usize) -> Vec<Value> {
    let batches = (0..GANGS).filter(|gang| gang % 6 == number).flat_map(|gang| {
        let members = (0..MEMBERS).map(move |member| {
            pod(&format!("gang-{gang}-{member}"), "1", in_gang(&format!("g{gang}"), MEMBERS))
        });
        members.chain(
            (0..PODS / GANGS).map(move |index| pod(&format!("pod-{gang}-{index}"), "1", json!({}))),
        )
    });
    batches.collect()
}

#[test]
#[ignore = "needs Kubernetes"]
fn every_pod_is_bound_and_no_node_overfull_whatever_fails() {
    let names = Vec::from_iter((0..NODES).map(|node| format!("n{node}")));
    let cluster = Cluster::of(&Vec::from_iter(names.iter().map(|name| (&**name, CORES as u32))));
    let crash = "-DRANK=ranks->rank[i] = IS(\"default/pod-4-20\") ? *(volatile int *)0 : 0";
    cluster.kube.sandbox.compile("libmine.so", "tests/fixtures/orderly.c", &[crash]);
    // Binding is slower than arriving, so each fault meets pods that are booked and not yet bound.
    let config = format!(
        "kubernetes.qps = 100\nqueue_policy = 'mine'\npolicies.mine.plugin = './libmine.so'\n{PACK}"
    );
    let (leader, standby) = (cluster.serve(&config), cluster.serve(&config));
    assert_eq!([&leader, &standby].map(|berth| berth.metric("leader")), [Some(1.0), Some(0.0)]);

    let created = AtomicUsize::new(0);
    let bound = || {
        cluster.kube.kubectl("get pods --field-selector spec.nodeName!= -o name").lines().count()
    };
    let amid_wave = |number: usize, berth: &Berth, fault: &mut dyn FnMut()| {
        std::thread::scope(|scope| {
            let before = created.fetch_add(wave(number).len(), Ordering::Relaxed);
            let arrivals = scope.spawn(|| cluster.kube.create(wave(number)));
            eventually("the wave is being bound", || {
                (berth.metric("pods")? as usize > before + 100).then_some(())
            });
            // kubectl does not outlive the apiserver.
            if number == 3 {
                arrivals.join().unwrap();
            }
            fault();
        });
        let all = created.load(Ordering::Relaxed);
        eventually(&format!("wave {number} is bound"), || (bound() == all).then_some(()));
    };

    amid_wave(0, &leader, &mut || kill_process(leader.worker(), Signal::KILL).unwrap());
    leader.await_metric("worker_restarts_total", 1.0);
    amid_wave(1, &leader, &mut || leader.process.signal(Signal::HUP));
    leader.await_metric(r#"reloads_total{result="ok"}"#, 1.0);
    assert_eq!(standby.metric(r#"api_calls_total{call="bind""#), None);
    amid_wave(2, &leader, &mut || leader.process.signal(Signal::KILL));
    let mut apiserver = None;
    amid_wave(3, &standby, &mut || apiserver = Some(cluster.kube.restart_apiserver(|| {})));
    for number in [4, 5] {
        cluster.kube.create(wave(number));
    }
    standby.await_metric(r#"plugin_ejected{name="mine""#, 1.0);
    eventually("all pods are bound", || (bound() == NODES * CORES).then_some(()));

    let mut loads: BTreeMap<_, usize> = BTreeMap::new();
    cluster
        .kube
        .await_bound(NODES * CORES)
        .into_values()
        .for_each(|node| *loads.entry(node).or_default() += 1);
    assert!(loads.values().all(|load| *load == CORES), "{loads:?}");

    // Without its queue policy, it still keeps a gang whole.
    cluster.kube.kubectl("delete pod pod-0-0 pod-0-1 --force");
    cluster
        .kube
        .create((0..3).map(|member| pod(&format!("late-{member}"), "1", in_gang("late", 3))));
    cluster.kube.await_pending("late-2", "Its gang `default/late` of 3 pods finds no room");
    assert_eq!(bound(), NODES * CORES - 2);
    cluster.kube.kubectl("delete pod pod-0-2 --force");
    cluster.kube.await_bound(NODES * CORES);
}
