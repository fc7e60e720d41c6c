//! One plugin's accident costs no other plugin, and no pod.

use rustix::process::Signal;
use serde_json::json;

use crate::support::apiserver::FakeCluster;
use crate::support::eventually;
use crate::support::kube::{Berth, Kube, node, pod};

const RELOADS: &str = r#"reloads_total{result="ok"}"#;
const MAIN: &str = "policies.main = { plugin = PUPPET, config.favourite = 'b' }";

fn shadow(name: &str, mischief: &str) -> String {
    format!(
        "policies.{name} = {{ plugin = PUPPET, shadow = true, config.mischief = {{ {mischief} }} }}\n"
    )
}

#[track_caller]
fn assert_main_decides(berth: &Berth, name: &str) {
    assert_eq!(berth.chosen(pod(name, "1", json!({})), &["a", "b"]), "b");
}

#[test]
fn no_accident_of_a_shadow_reaches_the_policy_that_decides() {
    for (hook, does, more) in [
        ("score", "segfault", ""),
        ("score", "hang", ""),
        ("placed", "error", ""),
        ("create", "hang", ""),
        ("create", "abort", ""),
        ("create", "error", ""),
        ("score", "segfault", ", on_a_thread = true"),
    ] {
        let (cluster, mischief) =
            (FakeCluster::two_nodes(), format!("hook = '{hook}', does = '{does}'{more}"));
        let berth = cluster
            .serve(&format!("host.call_timeout = '1s'\n{}{MAIN}", shadow("trial", &mischief)));
        assert_main_decides(&berth, "first");
        berth.await_metric(r#"plugin_ejected{name="trial""#, 1.0);
        assert_main_decides(&berth, "second");
        assert_eq!(berth.metric(r#"plugin_ejected{name="main""#), None, "{mischief}");
        assert_eq!(berth.metric("worker_restarts_total"), Some(0.0), "{mischief}");
    }
}

#[test]
fn a_shadow_that_falls_behind_skips_offers_and_interceptors_hear_of_the_rest() {
    let cluster = FakeCluster::two_nodes();
    let config = format!(
        "host.call_timeout = '1h'\ninterceptors = [{{ plugin = WITNESS, config.chatty = true }}]\n{}{MAIN}",
        shadow("trial", "hook = 'score', does.wait-for = 'gate'")
    );
    let berth = cluster.serve(&config);
    assert_main_decides(&berth, "p0");
    cluster.sandbox.await_gate();
    (1..4).for_each(|index| assert_main_decides(&berth, &format!("p{index}")));
    std::thread::sleep(std::time::Duration::from_millis(5100));
    cluster.sandbox.open_gate();
    assert_main_decides(&berth, "p4");

    berth.await_metric(r#"shadow_disagreements_total{policy="trial"}"#, 2.0);
    assert_eq!(berth.metric(r#"shadow_skipped_offers_total{policy="trial"}"#), Some(3.0));
    eventually("the interceptor hears of it", || {
        berth
            .process
            .log()
            .contains("hears Placed default/p4 a [] by trial as shadow")
            .then_some(())
    });
    berth.stop();
}

#[test]
fn a_plugin_whose_thread_crashes_is_ejected_alone_and_sighup_lifts_that() {
    let mischief = "does = 'segfault', on_a_thread = true, once_there_is = 'now'";
    for (guilty, name) in [
        (
            format!(
                "interceptors = [{{ plugin = WITNESS, config.mischief = {{ hook = 'pre_application', {mischief} }} }}]"
            ),
            "witness",
        ),
        (
            format!(
                "policies.other = {{ plugin = PUPPET, config.mischief = {{ hook = 'create', {mischief} }} }}"
            ),
            "other",
        ),
    ] {
        let (cluster, ejected) =
            (FakeCluster::two_nodes(), format!("plugin_ejected{{name=\"{name}\""));
        let config = format!("default_policy = 'main'\n{MAIN}\n{guilty}");
        let berth = cluster.serve(&config);
        let first = berth.worker();
        cluster.sandbox.write("now", "");
        eventually("another worker serves", || (berth.worker() != first).then_some(()));
        berth.await_metric(&ejected, 1.0);
        assert_main_decides(&berth, "p");
        assert_eq!(berth.metric("worker_restarts_total"), Some(1.0));

        std::fs::remove_file(cluster.sandbox.path("now")).unwrap();
        cluster.configure(&format!("seed = 1\n{config}"));
        berth.await_metric(RELOADS, 1.0);
        assert_eq!(berth.metric(&ejected), Some(1.0), "an edit elsewhere lifts nothing");
        berth.process.signal(Signal::HUP);
        berth.await_metric(RELOADS, 2.0);
        assert_eq!(berth.metric("plugin_ejected"), None);
        let created =
            format!("operation_duration_seconds_count{{name=\"{name}\",operation=\"create\"}}");
        assert_eq!(berth.metric(&created), Some(1.0));
    }
}

#[test]
fn the_last_resort_leaves_idle_gpu_nodes_to_the_pods_that_need_them() {
    let gpus = json!({ "status": { "allocatable": { "nvidia.com/gpu": "8" } } });
    let cluster = FakeCluster::with([node("gpu", 32, gpus), node("plain", 64, json!({}))]);
    let berth = cluster.serve("policies.p = { plugin = PUPPET, config.scores = 'nan' }");
    assert_eq!(berth.chosen(pod("web", "4", json!({})), &["gpu", "plain"]), "plain");
}

#[test]
#[ignore = "needs Kubernetes"]
fn shadows_that_hang_or_crash_hold_up_none_of_500_pods() {
    let kube = Kube::up();
    kube.create((0..20).map(|index| node(&format!("n{index}"), 32, json!({}))));
    // The hang is never ended, so a pod that waited for it would never be bound.
    let config = [
        "host.call_timeout = '1h'\npolicies.main.plugin = PUPPET\n".to_owned(),
        shadow("hangs", "hook = 'score', does = 'hang', after = 500"),
        shadow("crashes", "hook = 'score', does = 'segfault', after = 1000"),
        shadow("thread", "hook = 'score', does = 'segfault', after = 1500, on_a_thread = true"),
        "policies.sound = { plugin = 'spread', shadow = true }".to_owned(),
    ];
    let berth = kube.serve(&config.concat(), "");
    let _scheduler = kube.scheduler(Some(&berth));
    kube.create((0..500).map(|index| pod(&format!("p{index}"), "1", json!({}))));
    kube.await_bound(500);

    for name in ["crashes", "thread"] {
        berth.await_metric(&format!("plugin_ejected{{name=\"{name}\""), 1.0);
    }
    let placed = |policy: &str, role: &str| {
        let series =
            format!("decisions_total{{policy=\"{policy}\",role=\"{role}\",result=\"placed\"}}");
        berth.metric(&series).unwrap_or(0.0)
    };
    assert_eq!([placed("main", "deciding"), placed("kube-default", "deciding")], [500.0, 0.0]);
    assert_eq!(berth.metric(r#"filter_calls_total{result="placed"}"#), Some(500.0));
    assert_eq!(berth.metric("worker_restarts_total"), Some(0.0));
    eventually("the sound shadow has followed every offer", || {
        let skipped = berth.metric(r#"shadow_skipped_offers_total{policy="sound"}"#)?;
        (placed("sound", "shadow") + skipped == 500.0).then_some(())
    });
    berth.stop();
}
