//! Berth counts a node's use as kube-scheduler does.

use serde_json::{Value, json};

use crate::support::kube::{Kube, container, merged, node, pod};

/// A status of the main container during a resize.
fn resizing(actual: &str, allocated: &str, more: Value) -> Value {
    let main = json!({
        "name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": 0,
        "resources": { "requests": { "cpu": actual } }, "allocatedResources": { "cpu": allocated },
    });
    merged(json!({ "containerStatuses": [main] }), more)
}

#[test]
#[ignore = "needs Kubernetes"]
fn every_kind_of_pod_leaves_the_room_that_kube_scheduler_finds() {
    let sidecar = |name, cpu| merged(container(name, cpu), json!({ "restartPolicy": "Always" }));
    let infeasible = json!({ "conditions": [{ "type": "PodResizePending", "status": "True", "reason": "Infeasible" }] });
    let overhead = json!({ "runtimeClassName": "heavy" });
    // Each has a main container of one core: its further spec, its status, and the millicores it holds.
    let cases = [
        (json!({ "initContainers": [container("i", "3"), container("j", "2")] }), json!({}), 3000),
        (
            json!({ "initContainers": [sidecar("s", "500m"), container("i", "2"), sidecar("t", "250m")] }),
            json!({}),
            2500,
        ),
        (
            json!({ "initContainers": [container("i", "1100m"), sidecar("s", "700m")] }),
            json!({}),
            1700,
        ),
        (overhead.clone(), json!({}), 1250),
        (merged(overhead, json!({ "resources": { "requests": { "cpu": "4" } } })), json!({}), 4250),
        (json!({}), resizing("2", "1500m", json!({})), 2000),
        (json!({}), resizing("500m", "3", json!({})), 3000),
        (json!({}), resizing("500m", "500m", json!({})), 1000),
        (json!({}), resizing("500m", "600m", infeasible), 600),
        (json!({}), json!({ "phase": "Succeeded" }), 0),
        (json!({}), json!({ "phase": "Failed" }), 0),
    ];
    let kube = Kube::up();
    let class = json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": "heavy" }, "handler": "x", "overhead": { "podFixed": { "cpu": "250m" } } });
    // Capacity is not what counts.
    let machines = (0..cases.len()).map(|index| {
        node(&format!("n{index}"), 8, json!({ "status": { "capacity": { "cpu": "99" } } }))
    });
    kube.create(machines.chain([class]));
    let berth = kube.serve("kubernetes.mode = 'observe'", "");

    let mut total = 0;
    for (index, (spec, status, held)) in cases.iter().enumerate() {
        let name = format!("n{index}");
        kube.create([pod(
            &name,
            "1",
            json!({ "spec": merged(json!({ "nodeName": name }), spec.clone()) }),
        )]);
        kube.kubectl(&format!(
            "patch pod {name} --subresource status --type merge -p {}",
            json!({ "status": status })
        ));
        total += held;
        berth.await_metric(r#"allocated{resource="cpu"}"#, f64::from(total) / 1000.0);
    }

    // kube-scheduler agrees if it has room for exactly the rest, and not for a millicore more.
    let _scheduler = kube.scheduler(None);
    let probes = |prefix: &'static str, excess| {
        cases.iter().enumerate().map(move |(index, (.., held))| {
        pod(&format!("{prefix}-{index}"), &format!("{}m", 8000 - held + excess), json!({ "spec": { "nodeSelector": { "kubernetes.io/hostname": format!("n{index}") } } }))
    })
    };
    kube.create(probes("over", 1));
    (0..cases.len())
        .for_each(|index| kube.await_pending(&format!("over-{index}"), "Insufficient cpu"));
    kube.create(probes("exact", 0));
    assert!(kube.await_bound(2 * cases.len()).keys().all(|name| !name.starts_with("over")));
    berth.await_metric(r#"allocated{resource="cpu"}"#, 8.0 * cases.len() as f64);
}

#[test]
#[ignore = "needs Kubernetes"]
fn nodes_come_change_and_go_and_an_apiserver_restart_loses_nothing() {
    let kube = Kube::up();
    let berth = kube.serve("policies.p = { plugin = PUPPET, config.chatty = true }", "");
    let gpus = |count: &str| json!({ "nvidia.com/gpu": count });
    let asks = json!({ "name": "main", "image": "none", "resources": { "requests": gpus("2"), "limits": gpus("2") } });
    kube.create([pod("early", "1", json!({ "spec": { "nodeName": "a", "containers": [asks] } }))]);
    kube.create([
        node("a", 4, json!({ "status": { "allocatable": gpus("4") } })),
        node("b", 4, json!({})),
    ]);
    berth.await_metric(r#"allocated{resource="gpu"}"#, 2.0);
    kube.kubectl(&format!(
        "patch node a --subresource status --type merge -p {}",
        json!({ "status": { "allocatable": gpus("1") } })
    ));
    berth.await_metric(r#"capacity{resource="gpu"}"#, 1.0);
    kube.kubectl("cordon a");
    berth.await_metric(r#"nodes{state="closed"}"#, 1.0);

    let _apiserver = kube.restart_apiserver(|| {
        assert_eq!(berth.filter(pod("x", "1", json!({})), &["b"])["NodeNames"], json!(["b"]))
    });
    kube.kubectl("delete node a");
    berth.await_metric(r#"allocated{resource="gpu"}"#, 0.0);
    kube.create([node("a", 4, json!({}))]);
    berth.await_metric(r#"allocated{resource="gpu"}"#, 2.0);
    kube.kubectl("delete pod early");
    berth.await_metric(r#"allocated{resource="gpu"}"#, 0.0);

    let log = berth.process.log();
    let changes: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once("hears node a ")?.1)).collect();
    assert_eq!(
        changes,
        [
            "Absent>Running",
            "Running>Running",
            "Running>Decommissioning",
            "Decommissioning>Decommissioned",
            "Decommissioned>Lost",
            "Lost>Lost",
            "Lost>Running"
        ]
    );
}
