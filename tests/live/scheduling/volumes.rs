//! Volumes. The test plays the provisioner.

use serde_json::{Value, json};

use super::{Cluster, PACK};
use crate::support::eventually;
use crate::support::objects::HOST;
use crate::support::objects::{namespaced, node_terms};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const SELECTED: &str = "volume.kubernetes.io/selected-node";

fn uses(claim: &str) -> Value {
    json!({ "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] } })
}

impl Cluster {
    fn add_claim(&self, name: &str, class: &str, mode: &str) {
        let spec = json!({ "storageClassName": class, "accessModes": [mode], "resources": { "requests": { "storage": "1Gi" } } });
        self.api.create(&namespaced("v1", "PersistentVolumeClaim", name, spec));
    }

    /// Binds the claim to a new volume that these nodes can reach.
    fn provision(&self, claim: &str, nodes: &[&str]) {
        let spec = json!({
            "capacity": { "storage": "1Gi" },
            "accessModes": ["ReadWriteOnce"],
            "csi": { "driver": "disk.example", "volumeHandle": claim },
            "claimRef": { "namespace": "default", "name": claim },
            "nodeAffinity": { "required": node_terms(HOST, "In", nodes) },
        });
        self.api.create(&json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": claim }, "spec": spec }));
        self.api.patch(&format!("{CLAIMS}/{claim}"), json!({ "spec": { "volumeName": claim } }));
    }

    fn await_selection(&self, claim: &str) -> String {
        let selected = || {
            Some(
                self.api.get(&format!("{CLAIMS}/{claim}"))["metadata"]["annotations"][SELECTED]
                    .as_str()?
                    .to_owned(),
            )
        };
        eventually("the claim has a node", selected)
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_pod_goes_only_where_its_volumes_can() {
    let cluster = Cluster::of(&[("a", 8), ("b", 8), ("c", 8)]);
    let storage = |kind: &str, name: &str, more: Value| {
        crate::support::kube::merged(
            json!({ "apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": { "name": name } }),
            more,
        )
    };
    let late = |provisioner: &str| json!({ "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer" });
    let mut zonal = late("disk.example");
    zonal["allowedTopologies"] =
        json!([{ "matchLabelExpressions": [{ "key": HOST, "values": ["b", "c"] }] }]);
    let driver = json!({ "name": "disk.example", "nodeID": "a", "allocatable": { "count": 1 } });
    cluster.kube.create([
        storage("StorageClass", "zonal", zonal),
        storage("StorageClass", "local", late("kubernetes.io/no-provisioner")),
        storage("CSINode", "a", json!({ "spec": { "drivers": [driver] } })),
    ]);
    let _berth = cluster.serve(PACK);

    cluster.add("first", 1, uses("one"));
    cluster.await_status("first", "Waiting", "a volume claim that Berth has not seen");
    cluster.add_claim("one", "", "ReadWriteOncePod");
    cluster.await_status("first", "Waiting", "a volume claim that is not bound");
    cluster.provision("one", &["a"]);
    assert_eq!(cluster.await_node("first"), "a");
    cluster.add("rival", 1, uses("one"));
    cluster.await_status("rival", "Waiting", "is ReadWriteOncePod, and the pod `first` has it");
    cluster.remove("first");
    assert_eq!(cluster.await_node("rival"), "a");

    cluster.add_claim("two", "", "ReadWriteOnce");
    cluster.provision("two", &["a"]);
    cluster.add("over", 1, uses("two"));
    cluster.await_status(
        "over",
        "Unschedulable",
        "1 too little free attachable-volumes-csi-disk.example",
    );
    cluster.remove("rival");
    assert_eq!(cluster.await_node("over"), "a");

    cluster.add_claim("fresh", "zonal", "ReadWriteOnce");
    cluster.add("new", 1, uses("fresh"));
    assert_eq!(cluster.await_selection("fresh"), "b");
    cluster.await_status("new", "Waiting", "It will run on b once");
    cluster.api.patch(
        &format!("{CLAIMS}/fresh"),
        json!({ "metadata": { "annotations": { SELECTED: null } } }),
    );
    assert_eq!(cluster.await_selection("fresh"), "c");
    assert!(!cluster.bound().contains_key("new"));
    cluster.provision("fresh", &["c"]);
    assert_eq!(cluster.await_node("new"), "c");

    cluster.add_claim("static", "local", "ReadWriteOnce");
    cluster.add("matched", 1, uses("static"));
    cluster.await_status("matched", "Unsupported", "a static volume");
    cluster.await_event("matched", "FailedScheduling", "kube-scheduler");
}
