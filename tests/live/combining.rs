//! No pod gets past a filter: not by an annotation, and not while the filter is broken.

use serde_json::{Value, json};

use crate::support::apiserver::FakeCluster;
use crate::support::build;
use crate::support::kube::{Berth, Kube, merged, node, pod};

fn annotated(name: &str, annotations: Value) -> Value {
    pod(name, "1", json!({ "metadata": { "annotations": annotations } }))
}

#[track_caller]
fn assert_waits(berth: &Berth, pod: Value, because: &str) {
    let answer = berth.filter(pod, &["a", "b"]);
    assert!(
        answer["NodeNames"] == json!([]) && answer["Error"].as_str().unwrap().contains(because),
        "{answer}"
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn no_annotation_gets_a_pod_past_a_top_level_filter_and_nor_does_its_crash() {
    let kube = Kube::up();
    let spot = json!({ "metadata": { "labels": { "capacity-type": "spot" } } });
    kube.create([node("spot", 64, spot), node("steady", 4, json!({}))]);
    let config = |required: &str| {
        format!(
            "filters = ['no-spot', 'guard']\ndefault_policy = 'pack'\nqueues.vip.policy = 'fond'
            policies.no-spot.plugin = '{}'
            policies.guard = {{ plugin = PUPPET, {required} config.mischief = {{ hook = 'score', does = 'segfault', once_there_is = 'now' }} }}
            policies.pack.plugin = 'balance'
            policies.fond = {{ plugin = PUPPET, selectable = true, config.favourite = 'spot' }}",
            build::example("no-spot")
        )
    };
    let berth = kube.serve(&config(""), "");
    let _scheduler = kube.scheduler(Some(&berth));
    let tricks =
        [("policy", "fond"), ("queue", "vip"), ("policy", "no-spot"), ("policy", "kube-default")];
    kube.create(tricks.map(|(key, name)| annotated(name, json!({ format!("berth/{key}"): name }))));
    assert!(kube.await_bound(4).values().all(|node| node == "steady"));
    kube.create([annotated("fifth", json!({ "berth/policy": "fond" }))]);
    kube.await_pending(
        "fifth",
        "filter `no-spot` refused each of the 1 nodes that fit; spot: it is a spot node",
    );

    kube.sandbox.write("now", "");
    kube.create([pod(
        "batch",
        "1",
        json!({ "metadata": { "labels": { "interruptible": "true" } } }),
    )]);
    kube.await_pending("batch", "`guard` has failed, and is required");
    assert_eq!(kube.await_bound(4).len(), 4);
    kube.configure(&config("required = false,"));
    berth.await_metric(r#"reloads_total{result="ok"}"#, 1.0);
    let bound = kube.await_bound(5);
    assert_eq!((&*bound["batch"], bound.get("fifth")), ("spot", None));
}

#[test]
fn annotations_choose_only_what_is_selectable() {
    let berth = FakeCluster::two_nodes().serve(
        "default_policy = 'usual'\nqueues.vip.policy = 'private'\nqueues.ads = { policy = 'private', namespaces = ['ads'] }
        policies.usual = { plugin = PUPPET, config.favourite = 'a' }
        policies.private = { plugin = PUPPET, config.favourite = 'b' }
        policies.open = { rank = ['private'], selectable = true }",
    );
    for (index, (namespace, key, name, expected)) in [
        ("web", "berth/policy", "private", "a"),
        ("web", "berth/queue", "vip", "a"),
        ("web", "berth/queue", "ads", "a"),
        ("web", "berth/policy", "open", "b"),
        ("ads", "other", "", "b"),
    ]
    .into_iter()
    .enumerate()
    {
        let pod = annotated(&format!("p{index}"), json!({ key: name }));
        let pod = merged(pod, json!({ "metadata": { "namespace": namespace } }));
        assert_eq!(berth.chosen(pod, &["a", "b"]), expected, "{namespace} {key} {name}");
    }
    assert_eq!(berth.metric("unknown_annotations_total"), Some(3.0));
}

#[test]
fn a_failed_member_is_left_out_unless_it_is_required() {
    let broken = "plugin = PUPPET, config = { favourite = 'a', mischief = { hook = 'score', does = 'panic' } }";
    for (policy, required, is_placed) in [
        ("rank = ['broken', 'right']", "", true),
        ("blend = { broken = 9, right = 1 }", "required = true,", false),
        ("rank = ['right'], filters = ['broken']", "", false),
        ("rank = ['right'], filters = ['broken']", "required = false,", true),
        ("rank = ['right'], filters = ['broken']", "fallback = 'right',", true),
    ] {
        let berth = FakeCluster::two_nodes().serve(&format!(
            "default_policy = 'p'\npolicies.p = {{ {policy} }}\npolicies.broken = {{ {required} {broken} }}
            policies.right = {{ plugin = PUPPET, config.favourite = 'b' }}"
        ));
        for name in ["first", "second"] {
            match is_placed {
                true => assert_eq!(berth.chosen(pod(name, "1", json!({})), &["a", "b"]), "b"),
                false => assert_waits(&berth, pod(name, "1", json!({})), "`broken` has failed"),
            }
        }
        berth.await_metric(r#"plugin_ejected{name="broken""#, 1.0);
    }
}

#[test]
fn filters_hold_for_soft_preferences_for_unknown_nodes_and_in_degraded_mode() {
    let cluster = FakeCluster::two_nodes();
    let berth = cluster.serve(
        "filters = ['few']\npolicies.few = { plugin = PUPPET, config.most_residents = 1 }\npolicies.p.plugin = 'best-fit'",
    );
    let preference = json!([{ "weight": 1, "preference": {} }]);
    let soft = json!({ "spec": { "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": preference } } } });
    assert_eq!(berth.chosen(pod("p0", "1", soft.clone()), &["a", "b"]), "a");
    assert_eq!(berth.filter(pod("p1", "1", soft.clone()), &["a", "b"])["NodeNames"], json!(["b"]));
    assert_waits(&berth, pod("p2", "1", soft), "filter `few` refused each of the 2 nodes");
    assert_eq!(berth.filter(pod("p3", "1", json!({})), &["unheard-of"])["NodeNames"], json!([]));

    cluster.apply(pod("resident", "1", json!({ "spec": { "nodeName": "a" } })));
    for restarts in 1..=6 {
        berth.kill_worker();
        berth.await_metric("worker_restarts_total", restarts.into());
    }
    berth.await_metric("degraded", 1.0);
    assert_eq!(berth.chosen(pod("p4", "1", json!({})), &["a", "b"]), "b");
    assert_waits(&berth, pod("p5", "1", json!({})), "filter `few` refused");
}

#[test]
fn a_combined_shadow_is_ejected_whole_and_shows_no_series_twice() {
    let cluster = FakeCluster::two_nodes();
    let berth = cluster.serve(
        "default_policy = 'main'\npolicies.main = { plugin = PUPPET, config = { favourite = 'b', chatty = true } }
        policies.new = { plugin = PUPPET, config = { favourite = 'a', mischief = { hook = 'score', does = 'abort', once_there_is = 'now' } } }
        policies.trial = { rank = ['new', 'main'], shadow = true }
        policies.absent = { plugin = './absent.so', shadow = true }",
    );
    assert_eq!(berth.chosen(pod("first", "1", json!({})), &["a", "b"]), "b");
    berth.await_metric(r#"shadow_disagreements_total{policy="trial"}"#, 1.0);
    let page = berth.get("/metrics").1;
    let series: Vec<_> = page.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0)).collect();
    assert_eq!(
        series.iter().collect::<std::collections::HashSet<_>>().len(),
        series.len(),
        "{page}"
    );

    cluster.sandbox.write("now", "");
    assert_eq!(berth.chosen(pod("second", "1", json!({})), &["a", "b"]), "b");
    berth.await_metric(r#"plugin_ejected{name="trial""#, 1.0);
    berth.await_metric(r#"plugin_ejected{name="absent""#, 1.0);
    assert_eq!(berth.metric("worker_restarts_total"), Some(0.0));
}
