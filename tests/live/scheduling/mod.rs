//! Berth as the scheduler, with the shipped roles.

mod gangs;
mod preempting;
mod replaying;
mod surviving;
mod volumes;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::eventually;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::objects::{all, label};

const PODS: &str = "/api/v1/namespaces/default/pods";
const PACK: &str = "policies.pack.plugin = 'best-fit'";

/// A control plane, with a quick way to it.
struct Cluster {
    api: Api,
    kube: Kube,
}

impl Cluster {
    fn of(nodes: &[(&str, u32)]) -> Self {
        // No controller would lift the finalizers that this plugin puts on claims.
        let flags = "--disable-admission-plugins=StorageObjectInUseProtection";
        let kube = Kube::up_in(crate::support::Sandbox::new(), flags);
        let api = Api::of(&kube);
        nodes.iter().for_each(|(name, cores)| drop(api.create(&node(name, *cores, json!({})))));
        Self { api, kube }
    }

    fn serve(&self, config: &str) -> Berth {
        self.kube.serve_as_scheduler(config, "")
    }

    fn add(&self, name: &str, cores: u32, more: Value) {
        self.api.create(&pod(name, &cores.to_string(), more));
    }

    fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}"))
    }

    fn remove(&self, name: &str) {
        self.api.delete(&format!("{PODS}/{name}"), 0);
    }

    /// The node of each bound pod.
    fn bound(&self) -> BTreeMap<String, String> {
        let pods = self.api.get(PODS);
        let named = |pod: &Value| {
            Some((
                pod["metadata"]["name"].as_str()?.into(),
                pod["spec"]["nodeName"].as_str()?.into(),
            ))
        };
        pods["items"].as_array().unwrap().iter().filter_map(named).collect()
    }

    #[track_caller]
    fn await_node(&self, name: &str) -> String {
        eventually(&format!("{name} is bound"), || {
            Some(self.pod(name)["spec"]["nodeName"].as_str()?.to_owned())
        })
    }

    /// Waits until a pod without a node has this reason, and a message with this in it.
    #[track_caller]
    fn await_status(&self, name: &str, reason: &str, part: &str) -> Value {
        let mut last = Value::Null;
        eventually(&format!("{name} is {reason}: {part}"), || {
            let pod = self.pod(name);
            let condition = &pod["status"]["conditions"][0];
            assert!(pod["spec"]["nodeName"].is_null(), "{name} is bound");
            if std::mem::replace(&mut last, condition.clone()) != *condition {
                println!("{name}: {condition}");
            }
            (condition["reason"] == reason && condition["message"].as_str()?.contains(part))
                .then_some(pod)
        })
    }

    #[track_caller]
    fn await_event(&self, name: &str, reason: &str, part: &str) {
        let path =
            format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        eventually(&format!("{name} has the event {reason}: {part}"), || {
            self.api.get(&path)["items"].to_string().contains(part).then_some(())
        })
    }
}

fn in_gang(name: &str, size: usize) -> Value {
    all([
        label("pod-group.scheduling.sigs.k8s.io/name", name),
        label("pod-group.scheduling.sigs.k8s.io/min-available", &size.to_string()),
    ])
}

fn limited_to(seconds: u32) -> Value {
    json!({ "spec": { "activeDeadlineSeconds": seconds } })
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_pending_pod_says_why_and_is_unschedulable_only_where_more_nodes_would_help() {
    use crate::support::objects::{claims, tainted};
    let cluster = Cluster::of(&[("a", 4)]);
    cluster.api.create(&node("t", 64, tainted("spot")));
    let config = "filters = ['picky']
        queue_policy = 'fair'
        policies.picky.plugin = './libpicky.so'
        policies.fair = { plugin = 'fair-share', config = { by = 'namespace', limits.default.cpu = 50 } }
        policies.trial = { plugin = 'spread', shadow = true }";
    cluster.kube.sandbox.faulty("libpicky.so", &["-DREFUSES=batch->request->demand.ptr[0] == 100"]);
    let berth = cluster.serve(&format!("{config}\n{PACK}"));

    cluster.add("gated", 1, json!({ "spec": { "schedulingGates": [{ "name": "later" }] } }));
    cluster.add("foreign", 1, json!({ "spec": { "schedulerName": "other" } }));
    cluster.add("first", 3, limited_to(3600));
    assert_eq!(cluster.await_node("first"), "a");
    cluster.await_event("first", "Scheduled", "Successfully assigned default/first to a");
    cluster.add("head", 4, json!({}));
    let counts = "0/2 nodes are available: 1 taint spot not tolerated, 1 too little free cpu.";
    cluster.await_status(
        "head",
        "Unschedulable",
        "It is number 1 in the queue, and has reserved a for 20",
    );
    cluster.await_event("head", "FailedScheduling", counts);
    cluster.add("small", 1, json!({}));
    cluster.await_status(
        "small",
        "Queued",
        "number 2 in the queue, and waits behind `default/head`",
    );
    cluster.add("greedy", 60, json!({}));
    cluster.await_status("greedy", "Held", "`default` has a limit of 50 cpu");
    cluster.api.create(&pod("odd", "100m", limited_to(10)));
    cluster.await_status("odd", "Refused", "filter `picky` refused");
    cluster.add("device", 1, claims("gpu"));
    cluster.await_status("device", "Unsupported", "Remove `schedulerName: berth`");
    cluster.await_event("device", "FailedScheduling", "DRA device claim");

    cluster.api.create(&node("b", 5, json!({})));
    assert_eq!(cluster.await_node("head"), "b");
    cluster.await_node("small");
    cluster.api.patch(&format!("{PODS}/gated"), json!({ "spec": { "schedulingGates": [] } }));
    cluster.await_node("gated");
    assert!(cluster.pod("foreign")["status"]["conditions"].is_null());
    berth.await_metric(r#"decisions_total{policy="trial",role="shadow",result="placed""#, 4.0);
    berth.await_metric(r#"pending_pods{state="queued""#, 2.0);
}

#[test]
#[ignore = "needs Kubernetes"]
fn calls_keep_to_their_rate_and_need_the_lease() {
    let cluster = Cluster::of(&[("a", 100)]);
    cluster.kube.configure(&format!("kubernetes.mode = 'scheduler'\n{PACK}"));
    cluster
        .kube
        .sandbox
        .berth("serve --kubeconfig berth-observer.kubeconfig")
        .exits(2)
        .says(&["cannot use the Lease kube-system/berth"]);

    (0..12).for_each(|index| cluster.add(&format!("p{index}"), 1, json!({})));
    let started = std::time::Instant::now();
    let berth = cluster.serve(&format!("kubernetes.qps = 5\n{PACK}"));
    cluster.await_node("p11");
    assert!(started.elapsed().as_secs_f64() >= 2.0);

    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth";
    cluster.api.patch(
        lease,
        json!({ "spec": { "holderIdentity": "another", "leaseDurationSeconds": 3600 } }),
    );
    berth.await_metric("leader", 0.0);
    cluster.add("late", 1, json!({}));
    berth.await_metric(r#"pending_pods{state="queued""#, 1.0);
    assert!(!cluster.bound().contains_key("late"));
    cluster.api.patch(lease, json!({ "spec": { "holderIdentity": null } }));
    cluster.await_node("late");

    berth.stop();
    assert!(cluster.api.get(lease)["spec"]["holderIdentity"].is_null());
}
