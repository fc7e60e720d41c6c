//! `--record`.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::json;

use crate::support::apiserver::FakeCluster;
use crate::support::build::sha256;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::objects::{all, on, owned_by};
use crate::support::tables::{CANDIDATES, nodes_of, pods_with, time_of};
use crate::support::{Sandbox, entries, eventually};

#[test]
#[ignore = "needs Kubernetes"]
fn an_observed_recording_runs_in_compare_even_after_kill_9() {
    let kube = Kube::up();
    kube.create([
        node("a", 8, json!({})),
        node("b", 8, json!({})),
        pod("old", "2", json!({ "spec": { "nodeName": "b" } })),
    ]);
    kube.sandbox.faulty("libmine.so", &[]);
    let config = "kubernetes.mode = 'observe'
        policies.mine = { plugin = 'libmine.so', shadow = true, config.sign = -31415926535 }";
    let berth = kube.serve(config, "--record rec");
    let _scheduler = kube.scheduler(None);
    assert_eq!(berth.post("/filter", "{}").0, 404);

    kube.create((0..6).map(|index| pod(&format!("p{index}"), "1", json!({}))));
    kube.create([pod("daemon", "1", owned_by("DaemonSet", "logs"))]);
    let bound = kube.await_bound(8);
    kube.kubectl("delete pod p0");
    kube.create([node("c", 8, json!({}))]);
    kube.kubectl("cordon a");
    berth.await_metric(r#"decisions_total{policy="mine",role="shadow",result="placed"}"#, 6.0);
    kube.sandbox.await_row("rec/events.csv", |row| row["node"] == "c" && row["event"] == "join");
    let cordon = kube.sandbox.await_row("rec/events.csv", |row| row["node"] == "a");
    assert_eq!(cordon["event"], "change");
    assert_eq!(cordon["taints"], "node.kubernetes.io/unschedulable:NoSchedule");
    kube.sandbox.await_recorded("p0", "duration");
    assert_eq!(kube.sandbox.await_recorded("old", "running_on")["running_on"], "b");
    assert_eq!(kube.sandbox.await_recorded("daemon", "recorded_on")["pod_kind"], "daemon");
    kube.sandbox
        .berth("serve --kubeconfig berth-observer.kubeconfig --record rec")
        .exits(2)
        .says(&["never overwrites another"]);
    berth.process.signal_group(Signal::KILL);

    assert!(
        entries(kube.sandbox.path("rec"))
            .iter()
            .all(|file| !kube.sandbox.read(&format!("rec/{file}")).contains("31415926535"))
    );
    let comparison = kube.sandbox.berth("compare rec").ok().prints(&CANDIDATES);
    comparison.prints(&["8 requests on 3 nodes", "as-recorded", "mine"]);
    let rows = kube.sandbox.replay("rec");
    let placed = nodes_of(&rows, "placed");
    assert_eq!([placed["old"], placed["daemon"]], ["b", &bound["daemon"]]);
    assert_eq!(pods_with(&rows, "finished"), ["p0"]);
    let rows = kube.sandbox.replay("rec --policy as-recorded");
    assert_eq!(
        nodes_of(&rows, "placed"),
        bound.iter().map(|(pod, node)| (&**pod, &**node)).collect()
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_extender_recording_replays_to_the_same_placements_across_a_reload() {
    let kube = Kube::up();
    kube.create(
        (0..12).map(|index| node(&format!("n{}", index * 5 % 12), 8 + index % 3 * 4, json!({}))),
    );
    let berth = kube.serve("policies.p.plugin = 'best-fit'", "--record rec");
    let _scheduler = kube.scheduler(Some(&berth));
    let some = |range: std::ops::Range<u32>| {
        range.map(|index| {
            pod(&format!("p{index}"), &format!("{}m", 300 + index * 677 % 2900), json!({}))
        })
    };

    kube.create(some(0..30));
    let mut live = kube.await_bound(30);
    kube.kubectl("delete pod p1 p2 p3 p10 p11");
    berth.await_metric("pods", 25.0);
    berth.process.signal(Signal::HUP);
    kube.create(some(30..60));
    live.extend(kube.await_bound(55));
    berth.await_metric("open_bookings", 0.0);
    berth.stop();

    let rows = kube.sandbox.placements("rec");
    let placed = rows.iter().filter_map(|row| {
        row.split_once(",placed,default/")?.1.strip_suffix(",,p")?.split_once(',')
    });
    assert_eq!(
        placed.map(|(pod, node)| (pod.to_owned(), node.to_owned())).collect::<BTreeMap<_, _>>(),
        live
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_refused_pod_keeps_its_wait_and_a_shadow_gets_no_pod() {
    let kube = Kube::up();
    kube.create([node("a", 8, json!({}))]);
    let config =
        "policies.main.plugin = 'spread'\npolicies.try = { plugin = 'best-fit', shadow = true }";
    let _berth = kube.serve(config, "--record rec");
    kube.create([pod(
        "p",
        "1",
        json!({ "metadata": { "annotations": { "berth/policy": "try" } } }),
    )]);
    let pending = kube.sandbox.await_recorded("p", "arrival");
    assert!(pending.values().all(|cell| cell != "try"), "{pending:?}");

    let refused = json!({ "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "SchedulerError" }] } });
    kube.kubectl(&format!("patch pod p --subresource status --patch {refused}"));
    kube.create([json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": "p" }, "target": { "name": "a" } })]);
    kube.kubectl("delete pod p");
    let ended = kube.sandbox.await_recorded("p", "duration");
    assert_eq!([&ended["arrival"], &ended["recorded_on"]], [&pending["arrival"], "a"]);
    assert!(ended["recorded_wait"].parse::<f64>().unwrap() > 0.0, "{ended:?}");
}

#[test]
fn a_recorded_policy_keeps_its_sha256() {
    let cluster = FakeCluster::with([node("a", 8, json!({})), pod("p", "1", json!({}))]);
    let sandbox = cluster.sandbox.faulty("libp.so", &[]);
    let hash = sha256(sandbox.path("libp.so"));
    let config = format!("policies.p = {{ plugin = 'libp.so', sha256 = '{hash}' }}");
    let berth = cluster.serve_with(&config, "--record rec");
    sandbox.await_recorded("p", "arrival");
    berth.stop();

    sandbox.berth("run rec").ok();
    sandbox.faulty("libp.so", &["-DVERSION=\"9.9.9\""]);
    sandbox.berth("run rec").exits(2).says(&[&hash]);
}

/// Starts and ends pods, each with about 4 KiB of labels that no other has.
fn churn(cluster: &FakeCluster, berth: &Berth, rounds: std::ops::Range<u32>) {
    let labelled = |id: u32| {
        let labels =
            (0..14).map(|key| (format!("{id:x<240}/key-{key}"), format!("{id:x<63}").into()));
        let labels = json!({ "metadata": { "labels": serde_json::Map::from_iter(labels) } });
        pod(&format!("p{id}"), "1m", all([labels, on("a")]))
    };
    for round in rounds {
        let pods = Vec::from_iter((round * 200..(round + 1) * 200).map(labelled));
        pods.iter().for_each(|pod| cluster.apply(pod.clone()));
        berth.await_metric("pods", 200.0);
        pods.into_iter().for_each(|pod| cluster.delete(pod));
        berth.await_metric("pods", 0.0);
    }
}

fn bytes_on_disk(sandbox: &Sandbox) -> u64 {
    let files = walkdir::WalkDir::new(sandbox.path("rec")).into_iter();
    let files = files.map(|file| file.unwrap().metadata().unwrap());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}

#[test]
fn the_limit_is_the_size_on_disk_and_results_say_that_it_was_reached() {
    const CUT: &str = "reached its `record_limit`";
    let cluster = FakeCluster::with([node("a", 8, json!({}))]);
    let config = "kubernetes.mode = 'observe'\nkubernetes.record_limit = '1Mi'";
    let (berth, sandbox) = (cluster.serve_with(config, "--record rec"), &cluster.sandbox);
    churn(&cluster, &berth, 0..2);
    berth.stop().says(&[CUT]);

    let bytes = bytes_on_disk(sandbox);
    assert!((800 << 10..=1 << 20).contains(&bytes), "{bytes} bytes");
    sandbox.berth("compare rec").ok().prints(&[CUT]);
    for command in ["run rec --json", "compare rec --json"] {
        assert_eq!(sandbox.berth(command).json()["coverage"]["is_cut"], true, "{command}");
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes half a minute"]
fn memory_does_not_grow_with_the_recording() {
    let cluster = FakeCluster::with([node("a", 8, json!({}))]);
    let berth = cluster.serve_with("kubernetes.mode = 'observe'", "--record rec");
    // Without the pages of files, which the kernel takes back when it likes.
    let resident = || {
        let bytes = |id: rustix::process::Pid| {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", id.as_raw_pid())).unwrap();
            let kib = status.split_once("RssAnon:").unwrap().1.split_whitespace().next();
            kib.unwrap().parse::<u64>().unwrap() << 10
        };
        bytes(berth.process.pid()) + bytes(berth.worker())
    };
    // The first rounds let buffers reach their size.
    churn(&cluster, &berth, 0..8);
    cluster.sandbox.await_recorded("p1599", "duration");
    let before = resident();
    // Their rows take over 7 MiB.
    churn(&cluster, &berth, 8..17);
    cluster.sandbox.await_recorded("p3399", "duration");
    let after = resident();
    println!("resident: from {} KiB to {} KiB", before >> 10, after >> 10);
    assert!(after < before + (4 << 20));

    berth.stop();
    let summary = cluster.sandbox.berth("run rec --json").json();
    assert_eq!(summary["requests"], 3_400);
    assert_eq!(summary["coverage"]["is_cut"], false);
}

#[test]
fn a_gangs_work_is_counted_from_its_last_members_start() {
    let cluster = FakeCluster::with([node("a", 8, json!({}))]);
    let berth = cluster.serve_with("kubernetes.mode = 'observe'", "--record rec");
    let labels = json!({ "pod-group.scheduling.sigs.k8s.io/name": "g", "pod-group.scheduling.sigs.k8s.io/min-available": "2" });
    let member =
        |name, more| pod(name, "1", all([json!({ "metadata": { "labels": labels } }), more]));
    let run = |names: [&'static str; 2]| {
        names.iter().for_each(|name| cluster.apply(member(name, json!({}))));
        cluster.apply(member(names[0], on("a")));
        cluster.sandbox.await_recorded(names[0], "recorded_on");
        cluster.apply(member(names[1], on("a")));
        berth.await_metric("pods", 2.0);
        names.iter().for_each(|name| cluster.delete(member(name, on("a"))));
        names.map(|name| cluster.sandbox.await_recorded(name, "duration"))
    };
    let [first, second] = [run(["p0", "p1"]), run(["q0", "q1"])];
    assert_eq!(
        [&first[0]["gang"], &first[1]["gang"], &second[0]["gang"]],
        ["default/g", "default/g", "default/g#2"]
    );
    let rows = cluster.sandbox.replay("rec --policy as-recorded");
    assert_eq!(time_of(&rows, "placed", "p0"), time_of(&rows, "placed", "p1"));
    assert!(time_of(&rows, "finished", "p0") <= time_of(&rows, "finished", "p1"));
}

#[test]
fn only_the_node_annotations_that_the_config_lists_are_shown_and_recorded() {
    let annotated = |note| {
        node("a", 8, json!({ "metadata": { "annotations": { "note": note, "token": "hunter2" } } }))
    };
    let cluster = FakeCluster::with([annotated("cold")]);
    let config = "kubernetes.node_annotations = ['note']\npolicies.p = { plugin = CURIOUS, config.wakes_on = 'bell' }";
    let berth = cluster.serve_with(config, "--record rec");
    let logs = |line: &str| eventually(line, || berth.process.log().contains(line).then_some(()));
    cluster.apply(annotated("hot"));
    logs("changed a Some(\"hot\")");
    assert_eq!(cluster.sandbox.await_row("rec/events.csv", |_| true)["annotations"], "note=hot");
    assert_eq!(cluster.sandbox.rows("rec/nodes.csv")[0]["annotations"], "note=cold");

    assert!(!berth.process.log().contains("is awake"));
    cluster.sandbox.write("bell", "");
    logs("curious is awake");
}
