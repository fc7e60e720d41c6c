//! A real scheduler and real controllers are recorded, and every replay of that is audited.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::Running;
use crate::support::audit::{full_name, impossible};
use crate::support::kube::{Kube, node, pod};
use crate::support::objects::*;
use crate::support::tables::{Row, nodes_of, pods_with};

/// Each zone has two plain nodes and one of A100s. Two have one of H100s.
fn nodes() -> Vec<Value> {
    // The roomiest node, so that a policy that spreads would like it.
    let mut nodes = vec![node("control", 96, all([label(ZONE, "a"), tainted(CONTROL_PLANE)]))];
    for (zone, models) in [("a", &["A100", "H100"][..]), ("b", &["A100", "H100"]), ("c", &["A100"])]
    {
        let plain = |cores| node(&format!("cpu{cores}-{zone}"), cores, label(ZONE, zone));
        nodes.extend([16, 24].map(plain));
        nodes.extend(models.iter().map(|model| {
            let parts = [label(ZONE, zone), label(MODEL, model), has_gpus(4), tainted(GPU)];
            node(&format!("{}-{zone}", model.to_lowercase()), 32, all(parts))
        }));
    }
    nodes
}

fn gpus(count: u32, models: &[&str]) -> Value {
    all([asks_for(GPU, count), tolerates(GPU), needs_node(MODEL, "In", models)])
}

fn with_host_port(mut pod: Value, port: u16) -> Value {
    pod["spec"]["containers"][0]["ports"] = json!([{ "containerPort": port, "hostPort": port }]);
    pod
}

const EARLY_PODS: usize = 12 + 5 + 4;

/// What is running when the recording starts.
fn early_work() -> [Value; 3] {
    let anywhere = json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } });
    let on_gpus = all([tolerates(GPU), needs_node(MODEL, "Exists", &[])]);
    [
        workload("DaemonSet", 12, with_host_port(pod("logs", "100m", anywhere), 9100)),
        workload("DaemonSet", 5, pod("device-plugin", "100m", on_gpus)),
        workload("Deployment", 4, pod("store", "2", apart_from("store", HOST))),
    ]
}

const SERVICE_PODS: usize = 6 + 9 + 3 + 2 + 3 + 2 + 2;

/// The seventh `web` never finds a node.
fn services() -> [Value; 7] {
    [
        workload("Deployment", 7, pod("web", "1", apart_from("web", HOST))),
        workload("Deployment", 9, pod("api", "1500m", spread_over("api", ZONE))),
        workload("Deployment", 3, pod("db", "3", needs_node(ZONE, "NotIn", &["a"]))),
        workload("Deployment", 2, pod("cache", "500m", beside("store", HOST))),
        workload("Deployment", 3, with_host_port(pod("ingress", "500m", json!({})), 443)),
        workload("Deployment", 2, pod("plain", "2", json!({}))),
        workload("Deployment", 2, pod("inference", "1", gpus(1, &["A100"]))),
    ]
}

const JOB_PODS: usize = 30 + 12 + 4;

/// They ask for three times the GPUs that are free.
fn jobs() -> [Value; 3] {
    [
        workload("Job", 30, pod("tune", "1", gpus(1, &["A100"]))),
        workload("Job", 12, pod("train", "1", gpus(2, &["H100"]))),
        workload("Job", 4, pod("report", "2", json!({}))),
    ]
}

/// Without the node lifecycle controller, nothing taints the nodes for their lack of a kubelet.
fn controller_manager(kube: &Kube) -> Running {
    Running::start(kube.sandbox.command("kube-controller-manager").args([
        "--kubeconfig=cluster/kubeconfig",
        "--controllers=daemonset,deployment,job,replicaset",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
    ]))
}

/// Plays the kubelet: each Job's pod succeeds 6 to 9 seconds after it gets a node.
fn run_jobs(kube: &Kube) -> Vec<String> {
    const BOUND: &str = "get pods --selector job-name --field-selector spec.nodeName!= -o name";
    let (mut random, mut ends) = (fastrand::Rng::with_seed(12), BTreeMap::new());
    let (start, mut ended) = (Instant::now(), Vec::new());
    while ended.len() < JOB_PODS {
        assert!(
            start.elapsed().as_secs() < 300,
            "the Jobs are stuck: {}",
            kube.kubectl("get pods")
        );
        for name in kube.kubectl(BOUND).lines().map(|line| line.trim_start_matches("pod/")) {
            let end = || Instant::now() + Duration::from_millis(random.u64(6_000..9_000));
            ends.entry(name.to_owned()).or_insert_with(end);
        }
        let due =
            ends.iter().filter(|(name, end)| **end < Instant::now() && !ended.contains(*name));
        let due = Vec::from_iter(due.map(|(name, _)| name.clone()));
        if !due.is_empty() {
            let (names, patch) = (due.join(" "), json!({ "status": { "phase": "Succeeded" } }));
            kube.kubectl(&format!("patch pod {names} --subresource status --patch {patch}"));
        }
        ended.extend(due);
        std::thread::sleep(Duration::from_millis(400));
    }
    ended
}

/// Records into `rec`, and returns the nodes and pods as the apiserver has them at the end.
fn record(kube: &Kube) -> Vec<Value> {
    // The controllers would make their pods, which no scheduler here takes.
    kube.kubectl("delete deployments --all --all-namespaces");
    kube.create(nodes().into_iter().chain(early_work()));
    let _controllers = controller_manager(kube);
    // A replay has no backoff, so waits are only comparable where lack of room is their cause.
    let _scheduler = kube.scheduler_with(None, |config| config + "podMaxBackoffSeconds: 1\n");
    kube.await_bound(EARLY_PODS);

    let berth = kube.serve("kubernetes.mode = 'observe'", "--record rec");
    kube.create(services());
    kube.await_bound(EARLY_PODS + SERVICE_PODS);
    kube.create(jobs());
    for pod in run_jobs(kube) {
        kube.sandbox.await_recorded(&pod, "duration");
    }
    berth.stop();
    let mut dump: Value = serde_json::from_str(&kube.kubectl("get nodes,pods -A -o json")).unwrap();
    serde_json::from_value(dump["items"].take()).unwrap()
}

#[test]
#[ignore = "needs Kubernetes"]
fn no_policy_makes_an_impossible_placement_and_kube_default_waits_as_the_real_scheduler_did() {
    let kube = Kube::up();
    let (objects, sandbox) = (record(&kube), &kube.sandbox);

    let rows = sandbox.replay("rec --policy as-recorded");
    let replayed = nodes_of(&rows, "placed");
    assert_eq!(replayed.len(), EARLY_PODS + SERVICE_PODS + JOB_PODS);
    for pod in objects.iter().filter(|object| object["kind"] == "Pod") {
        let node = replayed.get(pod["metadata"]["name"].as_str().unwrap()).copied();
        assert_eq!(node, pod["spec"]["nodeName"].as_str(), "{}", full_name(pod));
    }

    for policy in sandbox.add_bundled_policies("rec") {
        let rows = sandbox.replay(&format!("rec --policy {policy}"));
        assert_eq!(impossible(&objects, &rows), [""; 0], "{policy}");
        // Placing nothing, or pinning everything, would pass the audit too.
        let decided = rows.iter().filter(|row| row["event"] == "placed" && row["policy"] == policy);
        assert_eq!(decided.count(), SERVICE_PODS + JOB_PODS, "{policy}");
        assert_eq!(pods_with(&rows, "finished").len(), JOB_PODS, "{policy}");
    }

    let comparison = sandbox.berth("compare rec --json").json();
    let policies = comparison["policies"].as_array().unwrap();
    assert_eq!(policies[0]["name"], "as-recorded");
    let [real, replayed] = ["as-recorded", "kube-default"].map(|name| {
        let policy = policies.iter().find(|policy| policy["name"] == name).unwrap();
        policy["wait_seconds"]["mean"]["mean"].as_f64().unwrap()
    });
    println!("mean wait: {real:.2} s as recorded, {replayed:.2} s under kube-default");
    assert!(real > 2.0, "the Jobs hardly queued");
    assert!((replayed - real).abs() <= 0.2 * real);
}

#[test]
fn the_audit_notices_each_broken_rule() {
    let plain = |cpu, more| pod("new", cpu, all([label("app", "old"), more]));
    let cases = [
        ("resources", plain("16", json!({})), "cpu16-a", ""),
        ("devices", plain("1", gpus(1, &["A100"])), "a100-a", "4"),
        ("taints", plain("1", json!({})), "control", ""),
        ("node affinity", plain("1", gpus(1, &["H100"])), "a100-a", "0"),
        ("host ports", with_host_port(plain("1", json!({})), 80), "cpu16-a", ""),
        ("affinity", plain("1", beside("old", ZONE)), "cpu16-b", ""),
        ("anti-affinity", plain("1", apart_from("old", ZONE)), "cpu24-a", ""),
        ("anti-affinity", plain("1", label("app", "noisy")), "cpu16-a", ""),
        ("spread", plain("1", spread_over("old", ZONE)), "cpu24-a", ""),
    ];
    let old = pod("old", "1", all([label("app", "old"), apart_from("noisy", HOST)]));
    let placed = |request, node, devices| {
        let cells =
            [("event", "placed"), ("request", request), ("node", node), ("devices", devices)];
        Row::from(cells.map(|(column, cell): (&str, &str)| (column.to_owned(), cell.to_owned())))
    };
    for (rule, new, node, devices) in cases {
        let objects = [nodes(), vec![with_host_port(old.clone(), 80), new]].concat();
        let rows = [placed("default/old", "cpu16-a", ""), placed("default/new", node, devices)];
        assert_eq!(impossible(&objects, &rows), [format!("default/new on {node}: {rule}")]);
    }
}
