//! What replays of an import say.

use serde_json::{Value, json};

use super::imported;
use crate::support::Sandbox;
use crate::support::audit::impossible;
use crate::support::kube::{node, pod};
use crate::support::objects::*;
use crate::support::tables::{CANDIDATES, nodes_of, pods_with};

fn not_modelled(sandbox: &Sandbox) -> u64 {
    let summary = sandbox.berth("run dir --json").json();
    let reasons = summary["coverage"]["not_modelled"].as_object().unwrap().values();
    reasons.map(|reason| reason["requests"].as_u64().unwrap()).sum()
}

#[test]
fn running_pods_are_placed_afresh_unless_they_are_kept() {
    let objects = [
        node("large", 16, json!({})),
        node("small", 4, json!({})),
        pod("logs", "1", all([owned_by("DaemonSet", "logs"), on("large")])),
        pod("running", "2", on("large")),
        pod("waiting", "1", unschedulable()),
        pod("done", "1", all([on("small"), json!({ "status": { "phase": "Succeeded" } })])),
    ];
    for (options, running) in [("", "small"), ("--keep-placed", "large")] {
        let sandbox = imported(&objects, options);
        assert_eq!(
            nodes_of(&sandbox.replay("dir --policy best-fit"), "placed"),
            [("logs", "large"), ("running", running), ("waiting", "small")].into()
        );
        let rows = sandbox.replay("dir --policy as-recorded");
        assert_eq!(nodes_of(&rows, "placed"), [("logs", "large"), ("running", "large")].into());
        assert_eq!(pods_with(&rows, "unplaced"), ["waiting"]);
        assert_eq!(
            sandbox.berth("compare dir --json").json()["policies"][0]["name"],
            "as-recorded"
        );
    }
}

#[test]
fn explain_names_the_rule_that_keeps_a_pending_pod_off_each_node() {
    let rules = [apart_from("noisy", HOST), needs_node(ZONE, "NotIn", &["far"]), unschedulable()];
    let sandbox = imported(
        &[
            node("control", 8, tainted(CONTROL_PLANE)),
            node("elsewhere", 8, label(ZONE, "far")),
            node("full", 8, json!({})),
            node("loud", 8, json!({})),
            pod("pending", "2", all(rules)),
            pod("resident", "7", on("full")),
            pod("rowdy", "1", all([label("app", "noisy"), on("loud")])),
        ],
        "",
    );
    let explain = "explain default/pending dir --policy as-recorded";
    let explanation = sandbox.berth(&format!("{explain} --json")).json();
    let last = explanation["moments"].as_array().unwrap().last().unwrap();
    let causes = last["ruled_out_nodes"].as_object().unwrap();
    for (node, word) in [
        ("control", "taint"),
        ("elsewhere", "node affinity"),
        ("full", "cpu"),
        ("loud", "anti-affinity"),
    ] {
        let cause = causes.iter().find(|(_, nodes)| **nodes == json!([node]));
        let cause = cause.unwrap_or_else(|| panic!("{node} is not in {causes:?}")).0;
        assert!(cause.to_lowercase().contains(word), "{node}: {cause}");
        sandbox.berth(explain).ok().prints(&[cause]);
    }
}

#[test]
fn a_bound_volume_ties_its_pod_and_a_pod_with_any_other_stays_where_it_is() {
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": "disk" },
        "spec": { "nodeAffinity": { "required": node_terms(ZONE, "In", &["2"]) } },
    });
    let claim = |name, spec, phase| {
        all([
            namespaced("v1", "PersistentVolumeClaim", name, spec),
            json!({ "status": { "phase": phase } }),
        ])
    };
    let user = |name: &str| {
        let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": name } }]);
        pod(name, "1", all([json!({ "spec": { "volumes": volumes } }), on("large-2")]))
    };
    let sandbox = imported(
        &[
            node("large-2", 32, label(ZONE, "2")),
            node("medium-2", 16, label(ZONE, "2")),
            node("small-1", 4, label(ZONE, "1")),
            user("bound"),
            user("unbound"),
            user("unknown"),
            volume,
            claim("bound", json!({ "volumeName": "disk" }), "Bound"),
            claim("unbound", json!({}), "Pending"),
        ],
        "",
    );
    assert_eq!(
        nodes_of(&sandbox.replay("dir --policy best-fit"), "placed"),
        [("bound", "medium-2"), ("unbound", "large-2"), ("unknown", "large-2")].into()
    );
    assert_eq!(not_modelled(&sandbox), 2);
}

#[test]
fn claims_of_gpus_are_counted_and_other_devices_pin_their_pods() {
    const GPUS: &str = "gpu.nvidia.com";
    let spec = json!({ "spec": device_claim("", GPUS, 2)["spec"] });
    let templated = json!({ "spec": { "resourceClaims": [{ "name": "device", "resourceClaimTemplateName": "pair" }] } });
    let sandbox = imported(
        &[
            node("gpus", 32, json!({})),
            node("nics", 32, json!({})),
            node("plain", 8, json!({})),
            pod("direct", "1", all([claims("three"), on("gpus")])),
            pod("networked", "1", all([claims("nic"), on("nics")])),
            pod("templated-1", "1", templated.clone()),
            pod("templated-2", "1", templated),
            slice("gpus", GPUS, 6),
            slice("nics", "nic.example.com", 4),
            device_claim("three", GPUS, 3),
            device_claim("nic", "nic.example.com", 1),
            namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", "pair", spec),
        ],
        "",
    );
    let rows = sandbox.replay("dir --policy best-fit");
    assert_eq!(
        nodes_of(&rows, "placed"),
        [("direct", "gpus"), ("networked", "nics"), ("templated-1", "gpus")].into()
    );
    assert_eq!(pods_with(&rows, "unplaced"), ["templated-2"]);
    let summary = sandbox.berth("run dir --json").json();
    assert_eq!([&summary["capacity"]["gpu"], &summary["peak_allocation"]["gpu"]], [6.0, 5.0 / 6.0]);
    assert_eq!(not_modelled(&sandbox), 1);
}

#[test]
fn the_gpu_model_is_found_under_each_common_label() {
    let pools = [
        ("discovery", MODEL, "NVIDIA-H100-80GB-HBM3"),
        ("gke", "cloud.google.com/gke-accelerator", "nvidia-l4"),
        ("karpenter", "karpenter.k8s.aws/instance-gpu-name", "a10g"),
    ];
    let objects = pools.map(|(name, key, model)| {
        let selector = json!({ "spec": { "nodeSelector": { key: model } } });
        [
            node(name, 8, all([has_gpus(4), label(key, model)])),
            pod(name, "1", all([asks_for(GPU, 1), selector])),
        ]
    });
    let sandbox = imported(objects.as_flattened(), "");
    let models = sandbox.rows("dir/nodes.csv").into_iter().map(|row| row["gpu_model"].clone());
    assert_eq!(Vec::from_iter(models), pools.map(|(.., model)| model));
    for policy in CANDIDATES {
        let rows = sandbox.replay(&format!("dir --policy {policy}"));
        assert_eq!(nodes_of(&rows, "placed"), pools.map(|(name, ..)| (name, name)).into());
    }
}

/// Forty nodes, and more pending pods than fit, with rules and preferences.
fn random_cluster(seed: u64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut objects = Vec::from_iter((0..40).map(|index| {
        let pool = match random.u32(..8) {
            0 | 1 => all([has_gpus(4), tainted(GPU)]),
            2 => json!({ "spec": { "taints": [{ "key": "old", "effect": "PreferNoSchedule" }] } }),
            _ => json!({}),
        };
        let zone = label(ZONE, ["a", "b", "c"][random.usize(..3)]);
        node(&format!("n{index}"), 8 << random.u32(..3), all([zone, pool]))
    }));
    for index in 0..60 {
        let [app, other] = [index, random.u32(..=index)].map(|index| format!("app-{index}"));
        let mut parts =
            vec![label("app", &app), owned_by(["ReplicaSet", "Job"][random.usize(..2)], &app)];
        parts.extend((0..random.u32(..3)).map(|_| match random.u32(..9) {
            0 => apart_from(&app, HOST),
            1 => apart_from(&other, HOST),
            // The audit does not know the exception for the first pod of a group.
            2 if other != app => beside(&other, ZONE),
            3 => spread_over(&app, ZONE),
            4 => needs_node(ZONE, "NotIn", &["b"]),
            5 => all([asks_for(GPU, 1), tolerates(GPU)]),
            6 => json!({ "spec": { "containers": [{ "name": "main", "image": "none" }] } }),
            7 => {
                let mut soft = spread_over(&app, HOST);
                soft["spec"]["topologySpreadConstraints"][0]["whenUnsatisfiable"] =
                    "ScheduleAnyway".into();
                soft
            }
            _ => tolerates(GPU),
        }));
        let (cpu, more) = (format!("{}m", 500 * random.u32(1..8)), all(parts));
        objects.extend(
            (0..random.u32(1..16)).map(|it| pod(&format!("{app}-{it}"), &cpu, more.clone())),
        );
    }
    objects
}

#[test]
fn cached_placements_equal_exhaustive_ones_and_break_no_rule() {
    for seed in 0..3 {
        let objects = random_cluster(seed);
        let sandbox = imported(&objects, "");
        for policy in sandbox.add_bundled_policies("dir") {
            let [cached, exhaustive] = ["", "--exhaustive"]
                .map(|option| sandbox.replay(&format!("dir --policy {policy} {option}")));
            let difference = cached.iter().zip(&exhaustive).find(|(a, b)| a != b);
            assert_eq!(
                (difference, cached.len()),
                (None, exhaustive.len()),
                "{policy}, seed {seed}"
            );
            assert_eq!(impossible(&objects, &cached), [""; 0], "{policy}, seed {seed}");
            assert!(pods_with(&cached, "placed").len() > 200, "{policy}, seed {seed}");
        }
    }
}
