//! Preemption, by Berth itself and behind kube-scheduler.

use serde_json::{Value, json};

use super::{Cluster, PACK, PODS, in_gang};
use crate::support::eventually;
use crate::support::objects::{all, label, namespaced, on};

fn of_class(name: &str) -> Value {
    json!({ "spec": { "priorityClassName": name } })
}

impl Cluster {
    fn with_classes(nodes: &[(&str, u32)]) -> Self {
        let cluster = Self::of(nodes);
        let classes = [
            ("middle", 10, "PreemptLowerPriority"),
            ("high", 100, "PreemptLowerPriority"),
            ("patient", 100, "Never"),
        ];
        cluster.kube.create(classes.map(|(name, value, policy)| {
            json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": name }, "value": value, "preemptionPolicy": policy })
        }));
        cluster
    }

    /// It stays for its grace period, since no kubelet ends it.
    fn add_running(&self, name: &str, cores: u32, node: &str, more: Value) {
        self.add(
            name,
            cores,
            all([on(node), json!({ "spec": { "terminationGracePeriodSeconds": 600 } }), more]),
        );
    }

    fn terminating(&self) -> Vec<String> {
        let pods = self.api.get(PODS);
        let pods = pods["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn await_terminating(&self, names: &[&str]) {
        eventually(&format!("{names:?} terminate"), || (self.terminating() == names).then_some(()));
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn victims_end_gracefully_within_their_budgets_and_their_room_is_kept() {
    let cluster = Cluster::with_classes(&[("a", 4), ("b", 4), ("c", 4)]);
    cluster.add_running("guarded", 4, "a", label("app", "db"));
    cluster.add_running("plain", 4, "b", of_class("middle"));
    cluster.add_running("equal", 4, "c", of_class("high"));
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "db" } } });
    cluster.kube.create([namespaced("policy/v1", "PodDisruptionBudget", "db", spec)]);
    let berth = cluster.serve(PACK);

    cluster.add("patient", 4, of_class("patient"));
    cluster.await_status("patient", "Unschedulable", "0/3 nodes");
    cluster.remove("patient");
    assert!(cluster.terminating().is_empty());

    cluster.add("urgent", 3, of_class("high"));
    assert_eq!(
        cluster.await_status("urgent", "Unschedulable", "preempts")["status"]["nominatedNodeName"],
        "b"
    );
    cluster.await_terminating(&["plain"]);
    let victim = cluster.pod("plain");
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 600);
    assert!(victim["status"]["conditions"].to_string().contains("PreemptionByScheduler"));
    cluster.await_event("plain", "Preempted", "default/urgent");

    // A new worker waits for the same victim, and nothing else gets its room meanwhile.
    rustix::process::kill_process(berth.worker(), rustix::process::Signal::KILL).unwrap();
    cluster.add("low", 2, json!({}));
    cluster.await_status("low", "Unschedulable", "0/3 nodes");
    cluster.add("second", 4, of_class("high"));
    cluster.await_status("second", "Unschedulable", "0/3 nodes");
    assert_eq!((cluster.terminating(), cluster.bound().len()), (vec!["plain".into()], 3));
    cluster.remove("plain");
    assert_eq!(cluster.await_node("urgent"), "b");

    let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db/status";
    cluster.api.patch(budget, json!({ "status": { "disruptionsAllowed": 1 } }));
    cluster.await_terminating(&["guarded"]);
    cluster.remove("guarded");
    assert_eq!(cluster.await_node("second"), "a");
    assert!(!cluster.bound().contains_key("low"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn nothing_is_preempted_in_vain_and_the_pod_says_what_is_in_its_way() {
    let cluster = Cluster::with_classes(&[("a", 4)]);
    cluster.add_running("plain", 2, "a", json!({}));
    cluster.add_running("kept", 2, "a", label("app", "db"));
    let admission = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "keep" }, "spec": spec });
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"] });
    let validation = json!({ "expression": "oldObject.metadata.name != 'kept'" });
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "db" } } });
    cluster.kube.create([
        admission(
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] }),
        ),
        admission(
            "ValidatingAdmissionPolicyBinding",
            json!({ "policyName": "keep", "validationActions": ["Deny"] }),
        ),
        namespaced("policy/v1", "PodDisruptionBudget", "db", spec),
    ]);
    let _berth = cluster.serve(PACK);
    cluster.add("urgent", 4, of_class("high"));
    cluster.await_status("urgent", "Unschedulable", "budget keeps it from preempting default/kept");

    // The apiserver takes a second or so to enforce a new policy.
    let mut deletion = cluster.kube.sandbox.command("kubectl");
    deletion.args(["--kubeconfig=cluster/kubeconfig", "delete", "pod", "kept", "--dry-run=server"]);
    eventually("the policy holds", || {
        String::from_utf8_lossy(&deletion.output().unwrap().stderr).contains("denied").then_some(())
    });
    let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db/status";
    cluster.api.patch(budget, json!({ "status": { "disruptionsAllowed": 1 } }));
    cluster.await_status("urgent", "Unschedulable", "default/kept is in its way");
    cluster.await_event("urgent", "FailedScheduling", "It cannot preempt default/kept");
    assert!(cluster.terminating().is_empty());
    assert!(!cluster.pod("plain").to_string().contains("DisruptionTarget"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_gang_is_evicted_whole_and_another_schedulers_nomination_keeps_its_room() {
    let cluster = Cluster::with_classes(&[("a", 4), ("b", 4)]);
    ["a", "b"]
        .into_iter()
        .for_each(|node| cluster.add_running(&format!("g-{node}"), 4, node, in_gang("g", 2)));
    let _berth = cluster.serve(PACK);
    cluster.add("urgent", 4, of_class("middle"));
    cluster.await_terminating(&["g-a", "g-b"]);
    let nominated =
        cluster.await_status("urgent", "Unschedulable", "preempts")["status"]["nominatedNodeName"]
            .take();
    let other = if nominated == "a" { "b" } else { "a" };

    cluster.add(
        "theirs",
        4,
        all([of_class("middle"), json!({ "spec": { "schedulerName": "other" } })]),
    );
    cluster.api.patch(
        &format!("{PODS}/theirs/status"),
        json!({ "status": { "nominatedNodeName": other } }),
    );
    ["g-a", "g-b"].into_iter().for_each(|name| cluster.remove(name));
    assert_eq!(cluster.await_node("urgent"), nominated);
    cluster.add("equal", 4, of_class("middle"));
    cluster.await_status("equal", "Unschedulable", "0/2 nodes");
    cluster.remove("theirs");
    assert_eq!(cluster.await_node("equal"), other);
}

#[test]
#[ignore = "needs Kubernetes"]
fn kube_scheduler_evicts_nothing_from_a_node_that_the_policy_refuses() {
    let cluster = Cluster::with_classes(&[("a", 4), ("b", 4)]);
    cluster.add_running("cheap", 4, "a", json!({}));
    cluster.add_running("dear", 4, "b", of_class("middle"));
    cluster.kube.sandbox.faulty("libpicky.so", &["-DREFUSES=node == 0"]);
    let berth = cluster.kube.serve("policies.picky.plugin = './libpicky.so'", "");
    let _scheduler = cluster.kube.scheduler(Some(&berth));
    cluster.add("urgent", 4, of_class("high"));
    cluster.await_terminating(&["dear"]);
    cluster.remove("dear");
    assert_eq!(cluster.await_node("urgent"), "b");
    assert!(cluster.terminating().is_empty());
}
