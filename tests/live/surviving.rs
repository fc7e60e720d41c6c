//! No plugin, reload or kill stops the cluster.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::{build, eventually};

const PODS: usize = 500;
const RELOADS: &str = r#"reloads_total{result="ok"}"#;

/// A policy that goes wrong in `score` once there is a file `now`.
fn faulty(does: &str) -> String {
    format!(
        "host.call_timeout = '2s'\npolicies.mine = {{ plugin = PUPPET, config.mischief = {{ hook = 'score', does = '{does}', once_there_is = 'now' }} }}\n"
    )
}

/// Has `upset` happen while pods arrive, and checks that each is placed and no booking is left.
fn survives(config: &str, upset: impl FnOnce(&Kube, &Berth)) -> (Berth, Kube) {
    let kube = Kube::up();
    kube.create((0..20).map(|index| node(&format!("n{index}"), 32, json!({}))));
    let berth = kube.serve(config, "");
    let _scheduler = kube.scheduler(Some(&berth));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            kube.create((0..PODS).map(|index| pod(&format!("p{index}"), "1", json!({}))))
        });
        eventually("some pods are placed", || berth.metric("pods").filter(|pods| *pods >= 40.0));
        upset(&kube, &berth);
    });
    kube.await_bound(PODS);
    berth.await_metric(r#"allocated{resource="cpu"}"#, PODS as f64);
    // At once, and not by its timeout.
    eventually("the last binding is seen", || {
        (berth.metric("open_bookings") == Some(0.0)).then_some(())
    });
    assert_eq!(berth.metric("pods"), Some(PODS as f64));
    (berth, kube)
}

fn trigger(kube: &Kube, berth: &Berth) {
    kube.sandbox.write("now", "");
    eventually("the fault is logged", || {
        berth.process.log().contains("policy `mine`").then_some(())
    });
}

#[track_caller]
fn assert_ejected(berth: &Berth, how: &str) {
    let log = berth.process.log();
    assert!(log.contains(how) && log.contains("libpuppet"), "{log}");
    assert_eq!(
        [
            berth.metric(r#"plugin_faults_total{name="mine""#),
            berth.metric(r#"plugin_ejected{name="mine""#)
        ],
        [Some(1.0); 2]
    );
    assert!(
        berth.metric(r#"decisions_total{policy="kube-default",role="deciding",result="placed"}"#)
            > Some(0.0)
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_segfaulting_plugin_is_ejected_until_its_config_changes() {
    let (berth, kube) = survives(&faulty("segfault"), trigger);
    assert_ejected(&berth, "SIGSEGV");
    kube.configure("policies.mine = { plugin = PUPPET, config.favourite = 'n7' }");
    berth.await_metric(RELOADS, 1.0);
    assert_eq!(berth.filter(pod("x", "1", json!({})), &["n1", "n7"])["NodeNames"], json!(["n7"]));
    assert_eq!(berth.metric("plugin_ejected"), None);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_hanging_plugin_is_ejected() {
    assert_ejected(&survives(&faulty("hang"), trigger).0, "did not return");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_panicking_plugin_is_ejected_without_a_restart() {
    let (berth, _kube) = survives(&faulty("panic"), trigger);
    assert_ejected(&berth, "a staged panic");
    assert_eq!(berth.metric("worker_restarts_total"), Some(0.0));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_reload_drops_no_request() {
    survives("policies.p.plugin = 'best-fit'", |kube, berth| {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..200_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    assert_eq!(
                        berth.filter(
                            pod("x", "1", json!({ "spec": { "schedulerName": "other" } })),
                            &["n1"]
                        )["NodeNames"],
                        json!(["n1"])
                    );
                }
            });
            berth.process.signal(Signal::HUP);
            berth.await_metric(RELOADS, 1.0);
            // As the kubelet swaps a ConfigMap, and then as someone replaces a library.
            let sandbox = &kube.sandbox;
            sandbox
                .write("v2/berth.toml", sandbox.read("berth.toml").replace("best-fit", "libp.so"))
                .write("libp.so", std::fs::read(build::puppet()).unwrap());
            symlink("v2", sandbox.path("..data"))
                .and_then(|()| symlink("..data/berth.toml", sandbox.path("link")))
                .unwrap();
            std::fs::rename(sandbox.path("link"), sandbox.path("berth.toml")).unwrap();
            berth.await_metric(RELOADS, 2.0);
            sandbox.write("v3/berth.toml", sandbox.read("berth.toml") + "\nseed = 1");
            symlink("v3", sandbox.path("link"))
                .and_then(|()| std::fs::rename(sandbox.path("link"), sandbox.path("..data")))
                .unwrap();
            berth.await_metric(RELOADS, 3.0);
            sandbox
                .faulty("libnew.so", &[])
                .write("libp.so", std::fs::read(sandbox.path("libnew.so")).unwrap());
            berth.await_metric(RELOADS, 4.0);
            is_done.store(true, Ordering::Relaxed);
        });
    });
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_crash_after_a_bad_reload_restarts_from_the_last_good_config_and_libraries() {
    let config = format!(
        "default_policy = 'mine'\n{}policies.mine-too.plugin = 'best-fit'",
        faulty("abort").replace("PUPPET,", "PUPPET, fallback = 'mine-too',")
    );
    let (berth, _kube) = survives(&config, |kube, berth| {
        kube.configure("policies.p = { plugin = 'best-fit', config.wieghts = 1 }");
        berth.await_metric(r#"reloads_total{result="failed"}"#, 1.0);
        trigger(kube, berth);
    });
    assert!(
        berth.process.log().contains("the old config goes on serving: berth.toml:2: unknown key")
    );
    assert!(
        berth.metric(r#"decisions_total{policy="mine-too",role="deciding",result="placed"}"#)
            > Some(0.0)
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_killed_worker_is_replaced_and_past_a_cap_the_last_resort_serves_alone() {
    let (berth, kube) = survives("policies.p.plugin = 'best-fit'", |_, berth| berth.kill_worker());
    assert_eq!(
        [
            berth.metric("worker_restarts_total"),
            berth.metric("degraded"),
            berth.metric("plugin_ejected")
        ],
        [Some(1.0), Some(0.0), None]
    );
    (0..5).for_each(|_| berth.kill_worker());
    berth.await_metric("degraded", 1.0);
    assert_eq!(berth.metric(r#"decisions_total{policy="p""#), Some(0.0));
    // Packing has left a node empty, and `kube-default` prefers it to one in use.
    let used: Vec<_> = kube.await_bound(PODS).into_values().collect();
    let empty = (0..20).map(|index| format!("n{index}")).find(|name| !used.contains(name)).unwrap();
    let answer = berth.filter(pod("x", "1", json!({})), &[&used[0], &empty]);
    assert_eq!(answer["NodeNames"], json!([empty]));
    berth.process.signal(Signal::HUP);
    berth.await_metric("degraded", 0.0);
}
