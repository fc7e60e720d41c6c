//! A recording of the scheduler replays what it did.

use fastrand::Rng;
use serde_json::json;

use super::{Cluster, in_gang, limited_to};
use crate::support::eventually;
use crate::support::objects::{all, apart_from, label};

#[test]
#[ignore = "needs Kubernetes"]
fn a_recording_replays_to_the_same_nodes_in_the_same_order() {
    let (cluster, random) =
        (Cluster::of(&[("a", 8), ("b", 8), ("c", 12), ("d", 6)]), &mut Rng::with_seed(5));
    let mut submit = |job: usize| {
        let (members, cores) = ([1, 1, 1, 1, 3][random.usize(..5)], random.u32(1..5));
        let limit = if random.bool() { limited_to(random.u32(1..9) * 1000) } else { json!({}) };
        let rules = if job.is_multiple_of(7) {
            all([label("app", "lone"), apart_from("lone", "kubernetes.io/hostname")])
        } else {
            json!({})
        };
        let gang = if members > 1 { in_gang(&format!("g{job}"), members) } else { json!({}) };
        // Names that sort against the order of creation show a tie that is broken wrongly.
        (0..members).for_each(|member| {
            cluster.add(
                &format!("p{}-{member}", 999 - job),
                cores,
                all([limit.clone(), rules.clone(), gang.clone()]),
            )
        });
    };
    (0..15).for_each(&mut submit);
    let config = "policies.pack.plugin = 'best-fit'\ninterceptors = [{ name = 'w', plugin = WITNESS, config.chatty = true }]";
    let berth = cluster.kube.serve_as_scheduler(config, "--record recording");
    for job in 15..60 {
        submit(job);
        let bound = cluster.bound();
        bound.keys().skip(job % 3).step_by(7).for_each(|name| cluster.remove(name));
    }
    eventually("every pod has had its turn", || {
        cluster.bound().keys().for_each(|name| cluster.remove(name));
        cluster.api.get(super::PODS)["items"].as_array()?.is_empty().then_some(())
    });
    berth.await_metric("pods", 0.0);
    let ran = berth.stop();

    let recorded = cluster.kube.sandbox.read("recording/berth.toml");
    assert!(
        recorded.contains("queue_policy = \"easy\"") && recorded.contains("preemption = true"),
        "{recorded}"
    );
    let replayed = cluster.kube.sandbox.replay("recording");
    let replayed = replayed.iter().filter(|row| row["event"] == "placed");
    let replayed =
        Vec::from_iter(replayed.map(|row| format!("{} {}", row["request"], row["node"])));
    let live = ran.logged("hears Placed").into_iter();
    let live =
        Vec::from_iter(live.map(|line| Vec::from_iter(line.split(' ').skip(1).take(2)).join(" ")));
    assert!(replayed.len() > 60);
    assert_eq!(replayed, live);
}
