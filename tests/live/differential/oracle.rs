//! Asks the real kube-scheduler about each pod of a cluster, one at a time.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cluster::{self, Cluster};
use super::dice::Dice;
use super::dump::Dump;
use super::extender::{Extender, REFUSAL};
use super::{Case, PODS_PER_CLUSTER, Verdict, pods};
use crate::support::api::{Api, collection};
use crate::support::kube::Kube;
use crate::support::{Running, Sandbox, eventually};

const CONFIG: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: cluster/kubeconfig, qps: -1}
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 100
podInitialBackoffSeconds: 3600
podMaxBackoffSeconds: 3600
profiles:
  - schedulerName: berth
    plugins:
      postFilter: {disabled: [{name: '*'}]}
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
extenders:
  - {urlPrefix: 'http://ADDRESS', filterVerb: filter, bindVerb: bind, nodeCacheCapable: true,
     httpTimeout: 60s}
";

pub struct Oracle {
    api: Api,
    extender: Extender,
    kube: Kube,
}

impl Oracle {
    pub fn up() -> Self {
        // No controller would lift the finalizers that this plugin puts on volumes and claims.
        let flags = "--disable-admission-plugins=StorageObjectInUseProtection";
        let kube = Kube::up_in(Sandbox::new(), flags);
        let (api, extender) = (Api::of(&kube), Extender::start());
        let config = CONFIG.replace("ADDRESS", &extender.address.to_string());
        kube.sandbox.write("scheduler.yaml", config);
        kube.create(cluster::constants());
        Self { api, extender, kube }
    }

    /// Creates the seed's cluster and pending pods, has each pod judged, and removes them all.
    pub fn judge(&self, seed: u64) -> (Dump, Vec<Case>) {
        let dice = Dice::new(seed);
        let cluster = Cluster::random(&dice);
        for object in &cluster.objects {
            self.api.create(object);
        }
        // A new kube-scheduler lists everything before it starts, so it has no stale view.
        let scheduler = Running::start(self.kube.sandbox.command("kube-scheduler").args([
            "--config=scheduler.yaml",
            "--secure-port=0",
            "--vmodule=schedule_one=10",
        ]));
        let pending = (0..PODS_PER_CLUSTER)
            .map(|index| pods::pending(&dice, &cluster, &format!("pending-{seed}-{index}")));
        let pending = Vec::from_iter(pending);
        let mut cases = Vec::from_iter(pending.iter().map(|pod| self.judge_pod(pod, &scheduler)));
        drop(scheduler);

        let kinds = "nodes,pods,namespaces,services,persistentvolumes,persistentvolumeclaims";
        let dump = Dump::parse(&self.kube.kubectl(&format!("get {kinds} -A -o json")));
        self.let_berth_bind(&pending, &mut cases);
        self.clear();
        (dump, cases)
    }

    fn judge_pod(&self, pod: &Value, scheduler: &Running) -> Case {
        let [namespace, name] =
            ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
        self.extender.expect(name);
        let path = self.api.create(pod);
        // kube-scheduler releases a booking before it writes the condition, so the next pod finds
        // the cluster as this one did.
        let (stored, condition) = eventually(&format!("{name} is judged"), || {
            let stored = self.api.get(&path);
            let condition = stored.pointer("/status/conditions/0")?.clone();
            Some((stored, condition))
        });
        assert!(stored["spec"]["nodeName"].is_null(), "{stored}");
        assert!(stored["status"]["nominatedNodeName"].is_null(), "{stored}");

        let feasible = self.extender.feasible(name).unwrap_or_default();
        if feasible.is_empty() {
            assert_eq!(condition["reason"], "Unschedulable", "{stored}");
        } else {
            assert!(condition["message"].as_str().unwrap().contains(REFUSAL), "{stored}");
        }
        let pod = format!("{namespace}/{name}");
        // A lone feasible node is not scored.
        let best = match feasible.len() {
            0 | 1 => feasible.clone(),
            _ => highest_scoring(&scheduler.log(), &pod, &feasible),
        };
        Case { pod, expected: Verdict { feasible, best }, bound_to: None }
    }

    /// Each pod is made anew, and is gone before the next comes.
    fn let_berth_bind(&self, pods: &[Value], cases: &mut [Case]) {
        for namespace in cluster::NAMESPACES {
            self.api.delete_where(&collection("Pod", Some(namespace)), "spec.nodeName%3D");
        }
        let berth =
            self.kube.serve_as_scheduler("kubernetes.qps = 0\npolicies.p.plugin = 'best-fit'", "");
        for (pod, case) in pods.iter().zip(cases) {
            let path = self.api.create(pod);
            let judged = eventually(&format!("Berth has judged {}", case.pod), || {
                Some(self.api.get(&path))
                    .filter(|stored| stored.pointer("/status/conditions/0").is_some())
            });
            case.bound_to = judged["spec"]["nodeName"].as_str().map(str::to_owned);
            self.api.delete(&path, 0);
        }
        berth.stop();
    }

    fn clear(&self) {
        for namespace in cluster::NAMESPACES {
            for kind in ["Pod", "Service", "PersistentVolumeClaim"] {
                self.api.delete(&collection(kind, Some(namespace)), 0);
            }
        }
        for kind in ["Node", "PersistentVolume"] {
            self.api.delete(&collection(kind, None), 0);
        }
    }
}

fn highest_scoring(log: &str, pod: &str, feasible: &BTreeSet<String>) -> BTreeSet<String> {
    let marker = format!(r#"final score for pod" pod="{pod}" node=""#);
    let scores: Vec<(String, i64)> = log
        .lines()
        .filter_map(|line| line.split_once(&marker)?.1.split_once(r#"" score="#))
        .map(|(node, score)| (node.to_owned(), score.parse().unwrap()))
        .collect();
    assert_eq!(scores.len(), feasible.len(), "each node is scored once for {pod}:\n{log}");
    let highest = scores.iter().map(|(_, score)| *score).max();
    scores.into_iter().filter(|(_, score)| Some(*score) == highest).map(|(node, _)| node).collect()
}
