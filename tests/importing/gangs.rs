//! Gangs and time limits, as pods declare them.

use serde_json::{Value, json};

use super::imported;
use crate::support::kube::{node, pod};
use crate::support::objects::{ZONE, all, label, namespaced, on};
use crate::support::tables::{nodes_of, pods_with};

fn annotated(key: &str, value: &str) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}

/// Nodes of 4 cores, and so many pods of 4 cores with these parts.
fn dump(zones: &[&str], pods: usize, parts: &[Value]) -> Vec<Value> {
    let nodes =
        zones.iter().enumerate().map(|(id, zone)| node(&format!("n{id}"), 4, label(ZONE, zone)));
    nodes.chain((0..pods).map(|id| pod(&format!("p{id}"), "4", all(parts.to_vec())))).collect()
}

#[test]
fn a_pending_pod_or_gang_of_a_higher_priority_takes_no_room_from_a_running_pod() {
    let urgent = json!({ "spec": { "priority": 1000 } });
    for parts in
        [vec![urgent.clone()], vec![urgent, annotated("scheduling.k8s.io/group-name", "g")]]
    {
        let mut items = dump(&["x", "x"], 2, &parts);
        items.push(namespaced(
            "scheduling.volcano.sh/v1beta1",
            "PodGroup",
            "g",
            json!({ "minMember": 2 }),
        ));
        items.push(pod("running", "4", on("n0")));
        let sandbox = imported(&items, "");
        assert_eq!(sandbox.berth("run dir --json").json()["displaced"]["requests"], 0);
        let size = sandbox.berth("size dir --json").json();
        assert_eq!([&size["holds"], &size["lower_bound"]], [&json!(true), &json!(1)]);
    }
}

#[test]
fn each_way_to_declare_a_gang_is_read_with_its_size() {
    let (prefix, kueue) = ("pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group");
    let group = |version| namespaced(version, "PodGroup", "g", json!({ "minMember": 3 }));
    for (parts, group) in [
        (
            vec![
                label(&format!("{prefix}/name"), "g"),
                label(&format!("{prefix}/min-available"), "3"),
            ],
            None,
        ),
        (
            vec![
                label(&format!("{kueue}-name"), "g"),
                annotated(&format!("{kueue}-total-count"), "3"),
            ],
            None,
        ),
        (
            vec![
                annotated(&format!("{kueue}-name"), "g"),
                annotated(&format!("{kueue}-total-count"), "3"),
            ],
            None,
        ),
        (
            vec![label("scheduling.x-k8s.io/pod-group", "g")],
            Some(group("scheduling.x-k8s.io/v1alpha1")),
        ),
        (
            vec![annotated("scheduling.k8s.io/group-name", "g")],
            Some(group("scheduling.volcano.sh/v1beta1")),
        ),
    ] {
        // Too little room, too few pods, and one pod more than the gang needs.
        for (nodes, pods, placed) in [(2, 3, 0), (4, 2, 0), (3, 4, 3)] {
            let items =
                [dump(&vec!["x"; nodes], pods, &parts), Vec::from_iter(group.clone())].concat();
            assert_eq!(
                pods_with(&imported(&items, "").replay("dir"), "placed").len(),
                placed,
                "{parts:?}"
            );
        }
    }
}

#[test]
fn a_gang_keeps_to_its_topology_and_one_that_runs_stays_placed() {
    let parts = [
        annotated("scheduling.k8s.io/group-name", "g"),
        annotated("kueue.x-k8s.io/podset-required-topology", ZONE),
    ];
    let rows = imported(&dump(&["x", "y", "y"], 2, &parts), "").replay("dir");
    assert_eq!(Vec::from_iter(nodes_of(&rows, "placed").into_values()), ["n1", "n2"]);

    let mut items = dump(&["x", "y"], 1, &parts[..1]);
    items.push(pod("running", "4", all([parts[0].clone(), on("n1")])));
    let rows = imported(&items, "--keep-placed").replay("dir");
    assert_eq!(Vec::from_iter(nodes_of(&rows, "placed")), [("p0", "n0"), ("running", "n1")]);
}

#[test]
fn the_shorter_time_limit_is_the_estimate() {
    let (deadline, limit) = (json!({ "spec": { "activeDeadlineSeconds": 600 } }), |text| {
        label("kueue.x-k8s.io/max-exec-time-seconds", text)
    });
    for (parts, estimate) in [
        (vec![deadline.clone()], "600"),
        (vec![limit("90"), deadline], "90"),
        (vec![limit("soon")], ""),
    ] {
        assert_eq!(
            imported(&dump(&["x"], 1, &parts), "").rows("dir/requests.csv")[0]["estimate"],
            estimate
        );
    }
}
