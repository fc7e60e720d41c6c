//! `--record`.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::json;

use crate::support::kube::{Kube, node, pod};
use crate::support::{entries, eventually};

fn await_rows(kube: &Kube, table: &str, rows: usize) -> String {
    let read = || std::fs::read_to_string(kube.sandbox.path("rec").join(table)).ok();
    eventually(&format!("{table} has {rows} rows"), || {
        read().filter(|text| text.lines().count() == rows + 1)
    })
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_observed_recording_runs_in_compare_even_after_kill_9() {
    let kube = Kube::up();
    kube.create([
        node("a", 8, json!({})),
        node("b", 8, json!({})),
        pod("old", "2", json!({ "spec": { "nodeName": "b" } })),
    ]);
    let config = "kubernetes.mode = 'observe'\npolicies.mine = { plugin = PUPPET, shadow = true, config.favourite = 'hunter2' }";
    let berth = kube.serve(config, "--record rec");
    let _scheduler = kube.scheduler(None);
    assert_eq!(berth.post("/filter", "{}").0, 404);

    let owner = json!([{ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": true }]);
    kube.create((0..6).map(|index| pod(&format!("p{index}"), "1", json!({}))).chain([pod(
        "daemon",
        "1",
        json!({ "metadata": { "ownerReferences": owner } }),
    )]));
    let bound = kube.await_bound(8);
    kube.kubectl("delete pod p0");
    kube.create([node("c", 8, json!({}))]);
    kube.kubectl("cordon a");
    berth.await_metric(r#"decisions_total{policy="mine",role="shadow",result="placed"}"#, 6.0);
    assert!(await_rows(&kube, "events.csv", 2).contains(",a,drain,never"));
    eventually("the end of p0 is saved", || {
        (await_rows(&kube, "requests.csv", 8)
            .lines()
            .filter(|row| !row.split(',').nth(2).unwrap().is_empty())
            .count()
            == 2)
            .then_some(())
    });
    kube.sandbox
        .berth("serve --kubeconfig berth-observer.kubeconfig --record rec")
        .exits(2)
        .says(&["never overwrites another"]);
    berth.process.signal_group(Signal::KILL);

    assert!(
        entries(kube.sandbox.path("rec"))
            .iter()
            .all(|file| !kube.sandbox.read(&format!("rec/{file}")).contains("hunter2"))
    );
    kube.sandbox.berth("compare rec").ok().prints(&[
        "8 requests on 3 nodes",
        "mine",
        "kube-default",
        "balance",
    ]);
    let rows = kube.sandbox.placements("rec");
    for row in [
        "placed,default/old,b,,".to_owned(),
        format!("placed,default/daemon,{},,", bound["daemon"]),
    ] {
        assert!(rows.iter().any(|written| written.ends_with(&row)), "{row} is not in {rows:?}");
    }
    assert_eq!(rows.iter().filter(|row| row.contains(",finished,")).count(), 1);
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
    berth.process.signal(Signal::TERM);
    berth.process.wait().ok();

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
fn a_recording_ends_at_its_limit() {
    let kube = Kube::up();
    kube.create([node("a", 8, json!({}))]);
    let berth =
        kube.serve("kubernetes.mode = 'observe'\nkubernetes.record_limit = '8Ki'", "--record rec");
    kube.create(
        (0..100)
            .map(|index| pod(&format!("p{index}"), "1m", json!({ "spec": { "nodeName": "a" } }))),
    );
    berth.await_metric("pods", 100.0);
    berth.process.signal(Signal::TERM);
    berth.process.wait().ok().says(&["reached its `record_limit`"]);
    assert!(kube.sandbox.read("rec/requests.csv").len() < 8192);
    assert!(
        (5..100)
            .contains(&kube.sandbox.berth("run rec --json").json()["requests"].as_u64().unwrap())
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
    let cells = || {
        Vec::from_iter(
            await_rows(&kube, "requests.csv", 1)
                .lines()
                .last()
                .unwrap()
                .split(',')
                .map(str::to_owned),
        )
    };
    let pending = cells();
    assert!(!pending.contains(&"try".into()), "{pending:?}");

    let refused = json!({ "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "SchedulerError" }] } });
    kube.kubectl(&format!("patch pod p --subresource status --patch {refused}"));
    kube.create([json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": "p" }, "target": { "name": "a" } })]);
    kube.kubectl("delete pod p");
    let ended =
        eventually("its duration is saved", || Some(cells()).filter(|cells| !cells[2].is_empty()));
    assert_eq!(ended[1], pending[1], "the arrival");
}
