//! Objects with all the fields that real ones have, most of which an import must skip.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Pool, Workload};
use crate::support::objects::*;

const CREATED: &str = "2026-11-03T09:41:27Z";

fn hex(random: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| random.digit(16)).collect()
}

fn uid(random: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|digits| hex(random, digits)).join("-")
}

fn conditions<const N: usize>(kinds: [&str; N], status: &str) -> Value {
    Value::from_iter(kinds.map(|kind| {
        json!({ "lastProbeTime": null, "lastTransitionTime": CREATED, "status": status, "type": kind })
    }))
}

pub fn namespace(name: &str) -> Value {
    let metadata = json!({ "labels": { "kubernetes.io/metadata.name": name }, "name": name });
    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "status": { "phase": "Active" } })
}

pub fn service(name: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "creationTimestamp": CREATED, "name": name, "namespace": namespace },
        "spec": {
            "ports": [{ "name": "http", "port": 80, "protocol": "TCP", "targetPort": 8080 }],
            "selector": { "app": name },
            "type": "ClusterIP",
        },
    })
}

pub fn node(pool: &Pool, name: &str, zone: &str, random: &mut Rng) -> Value {
    let resources = json!({
        "cpu": pool.cores.to_string(),
        "ephemeral-storage": "482947890401",
        "hugepages-1Gi": "0",
        "hugepages-2Mi": "0",
        "memory": format!("{}Ki", u64::from(pool.gib) << 20),
        "pods": "110",
    });
    let images = Value::from_iter((0..30).map(|index| {
        let name = format!("registry.example/image-{index}@sha256:{}", hex(random, 64));
        json!({ "names": [name], "sizeBytes": random.u32(..) })
    }));
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
            "creationTimestamp": CREATED,
            "labels": {
                "kubernetes.io/arch": "amd64",
                HOST: name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": pool.name,
                "topology.kubernetes.io/region": "us-east-1",
                ZONE: zone,
            },
            "name": name,
            "uid": uid(random),
        },
        "spec": { "providerID": format!("aws:///{zone}/i-{}", hex(random, 17)) },
        "status": {
            "allocatable": resources,
            "capacity": resources,
            "conditions": conditions(["MemoryPressure", "DiskPressure", "PIDPressure"], "False"),
            "images": images,
            "nodeInfo": { "bootID": uid(random), "kubeletVersion": "v1.34.3", "machineID": hex(random, 32) },
        },
    });
    let gpus = pool.model.map(|model| all([has_gpus(8), label(MODEL, model)]));
    all([node].into_iter().chain(gpus).chain(pool.taint.map(tainted)))
}

fn container(workload: &Workload, image: &str, volume: &str) -> Value {
    let [millis, mib, gpus, _] = workload.amounts;
    let mut amounts = json!({ "cpu": format!("{millis}m"), "memory": format!("{mib}Mi") });
    if gpus > 0 {
        amounts[GPU] = gpus.to_string().into();
    }
    let env = Value::from_iter((0..12).map(|index| {
        let value =
            format!("https://backend-{index}.{}.svc.cluster.local:8443", workload.namespace);
        json!({ "name": format!("BACKEND_{index}_URL"), "value": value })
    }));
    let probe = json!({
        "failureThreshold": 3,
        "httpGet": { "path": "/healthz", "port": 8080, "scheme": "HTTP" },
        "periodSeconds": 10,
        "timeoutSeconds": 1,
    });
    let mut port = json!({ "containerPort": 8080, "name": "http", "protocol": "TCP" });
    if workload.name == "node-exporter" {
        port["hostPort"] = 9100.into();
    }
    json!({
        "args": ["--config=/etc/app/config.yaml", "--log-format=json"],
        "env": env,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "livenessProbe": probe,
        "name": "main",
        "ports": [port],
        "readinessProbe": probe,
        "resources": { "limits": amounts, "requests": amounts },
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": [{ "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": volume, "readOnly": true }],
    })
}

/// The name of the owner, and the labels that its controller gives a pod.
fn owner_and_labels(workload: &Workload, pod: &str, index: usize) -> (String, Value) {
    let Workload { name, namespace, .. } = workload;
    let (owner, own) = match workload.kind {
        "ReplicaSet" => {
            (format!("{name}-7d9c6b5f48"), json!({ "pod-template-hash": "7d9c6b5f48" }))
        }
        "StatefulSet" => (
            name.clone(),
            json!({ "apps.kubernetes.io/pod-index": index.to_string(), "statefulset.kubernetes.io/pod-name": pod }),
        ),
        "Job" => (name.clone(), json!({ "batch.kubernetes.io/job-name": name, "job-name": name })),
        _ => (name.clone(), json!({ "controller-revision-hash": "5c8f7d6b9" })),
    };
    (owner, all([json!({ "app": name, "team": namespace, "version": "1.42.0" }), own]))
}

pub fn pod(workload: &Workload, index: usize, node: &str, random: &mut Rng) -> Value {
    let name = match workload.kind {
        "StatefulSet" => format!("{}-{index}", workload.name),
        _ => format!("{}-{}{index}", workload.name, hex(random, 5)),
    };
    let (owner, labels) = owner_and_labels(workload, &name, index);
    let image = format!("registry.example/{}/{}:1.42.0", workload.namespace, workload.name);
    let volume = format!("kube-api-access-{}", hex(random, 5));
    let container = container(workload, &image, &volume);
    let address = format!("10.{}.{}.{}", random.u8(..), random.u8(..), random.u8(..));
    let metadata = json!({
        "annotations": { "checksum/config": hex(random, 64), "prometheus.io/scrape": "true" },
        "creationTimestamp": CREATED,
        "labels": labels,
        "name": name,
        "namespace": workload.namespace,
        "resourceVersion": random.u32(..).to_string(),
        "uid": uid(random),
    });
    let tolerations = ["not-ready", "unreachable"].map(|state| {
        let key = format!("node.kubernetes.io/{state}");
        json!({ "effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300 })
    });
    let sources = json!([
        { "serviceAccountToken": { "expirationSeconds": 3607, "path": "token" } },
        { "configMap": { "items": [{ "key": "ca.crt", "path": "ca.crt" }], "name": "kube-root-ca.crt" } },
    ]);
    let spec = json!({
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "nodeName": node,
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": if workload.kind == "Job" { "Never" } else { "Always" },
        "schedulerName": "default-scheduler",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": tolerations,
        "volumes": [{ "name": volume, "projected": { "defaultMode": 420, "sources": sources } }],
    });
    let kinds =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let status = json!({
        "conditions": conditions(kinds, "True"),
        "containerStatuses": [{
            "allocatedResources": container["resources"]["requests"],
            "containerID": format!("containerd://{}", hex(random, 64)),
            "image": image,
            "imageID": format!("{image}@sha256:{}", hex(random, 64)),
            "name": "main",
            "ready": true,
            "resources": container["resources"],
            "restartCount": 0,
            "state": { "running": { "startedAt": CREATED } },
        }],
        "phase": "Running",
        "podIP": address,
        "podIPs": [{ "ip": address }],
        "qosClass": "Guaranteed",
        "startTime": CREATED,
    });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status });
    all([pod, owned_by(workload.kind, &owner), workload.rules.clone()])
}
