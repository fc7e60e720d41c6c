//! `fair-share`.

use fastrand::Rng;

use super::sandbox;
use crate::support::Sandbox;

fn fair(config: &str) -> String {
    format!(
        "queue_policy = 'fair'\npolicies.fair = {{ plugin = 'fair-share', config = {{ {config} }} }}"
    )
}

/// The GPU time that each of two teams gets in the first day, while both have work waiting.
fn gpu_seconds(weights: [u32; 2], sizes: [&[(u32, u32)]; 2], has_estimates: bool) -> [f64; 2] {
    let (random, mut requests) =
        (&mut Rng::with_seed(7), String::from("name,namespace,gpu,count,duration,estimate\n"));
    for (team, sizes) in sizes.iter().enumerate() {
        let mut work = 0;
        while work < 128 * DAY {
            let ((gpus, count), duration) =
                (sizes[random.usize(..sizes.len())], random.u32(600..7200));
            let estimate = if has_estimates { (2 * duration).to_string() } else { String::new() };
            requests +=
                &format!("{team}-{gpus}-{work},t{team},{gpus},{count},{duration},{estimate}\n");
            work += gpus * count * duration;
        }
    }
    let nodes: String = (0..16).map(|node| format!("n{node},8\n")).collect();
    let config =
        fair(&format!("by = 'namespace', shares = {{ t0 = {}, t1 = {} }}", weights[0], weights[1]));
    let rows = Sandbox::with(
        &format!("name,gpu\n{nodes}"),
        &requests,
        &format!("{config}\npolicies.p.plugin = 'best-fit'"),
    )
    .replay("");
    let mut used = [0.0; 2];
    for row in rows {
        let [team, gpus] = [0, 1]
            .map(|part| row["request"].split('-').nth(part).unwrap().parse::<usize>().unwrap());
        let left = (f64::from(DAY) - row["time"].parse::<f64>().unwrap()).max(0.0);
        used[team] += gpus as f64 * if row["event"] == "placed" { left } else { -left };
    }
    used
}

const DAY: u32 = 86_400;

#[test]
fn two_hungry_teams_are_held_to_their_weights() {
    let (small, mixed, large): (&[_], &[_], &[_]) =
        (&[(1, 1), (2, 1)], &[(1, 1), (2, 1), (4, 1), (8, 1), (8, 2)], &[(8, 1), (8, 2), (8, 4)]);
    for (weights, sizes) in [
        ([2, 1], [mixed, mixed]),
        ([1, 1], [small, large]),
        ([1, 3], [small, large]),
        ([3, 1], [small, mixed]),
    ] {
        for has_estimates in [true, false] {
            let [first, second] = gpu_seconds(weights, sizes, has_estimates);
            let ratio = first / second * f64::from(weights[1]) / f64::from(weights[0]);
            let busy = (first + second) / f64::from(128 * DAY);
            println!(
                "{weights:?}, {sizes:?}, {has_estimates}: {ratio:.3} of the weights' ratio, {busy:.2} busy"
            );
            assert!((0.95..1.05).contains(&ratio) && busy > 0.75);
        }
    }
}

#[test]
fn idle_room_is_lent_and_past_use_counts() {
    let requests = "name,user,arrival,cpu,duration; a1,ann,0,4,1h; a2,ann,1,4,1h; b1,bob,2,4,1h; b2,bob,3,4,1h";
    let history = sandbox("name,cpu; n,4", requests, &fair("shares.bob = 0.5")).history("");
    assert_eq!(history, "0 a1 n, 3600 b1 n, 7200 a2 n, 10800 b2 n");
}

#[test]
fn a_limit_is_hard_and_small_jobs_do_not_starve_a_large_one_under_it() {
    let requests = "name,namespace,arrival,gpu,duration; x,ads,0,2,10; over,ads,1,5,1; large,ads,2,4,10; small,ads,3,1,50; other,web,4,5,1";
    let sandbox = sandbox("name,gpu; n,16", requests, &fair("limits.ads.gpu = 4"));
    let history = sandbox.history("");
    assert!(history.starts_with("0 x n, 4 other n, 10 large n, 20 small n, "), "{history}");
    assert!(history.ends_with("unplaced over"), "{history}");
    for (job, why) in [
        ("over", "the job asks for more"),
        ("large", "uses too much of that"),
        ("small", "its job `large` is first in line"),
    ] {
        sandbox
            .berth(&format!("explain {job}"))
            .ok()
            .prints(&[&format!("held by `fair`: `ads` has a limit of 4 gpu, and {why}")]);
    }
}

#[test]
fn a_limit_is_not_asked_about_for_each_kind_of_job_that_it_holds() {
    let mut requests = String::from("name,namespace,cpu,gpu,count,duration; x,ads,1,4,1,10");
    (1..=40).for_each(|count| requests += &format!("; j{count},ads,1,1,{count},1"));
    let sandbox = sandbox("name,cpu,gpu; n,64,64", &requests, &fair("limits.ads.gpu = 4"));
    let summary = sandbox.berth("run --json").json();
    assert_eq!(summary["placed"], 1 + 1 + 2 + 3 + 4);
    let reviews = summary["operations"]["fair.review"]["count"].as_u64().unwrap();
    assert!(reviews < 40, "{reviews}");
}

#[test]
fn a_job_that_a_start_puts_over_its_limit_gives_up_its_reservation_at_once() {
    let requests = "name,namespace,arrival,cpu,duration,estimate; run,z,0,5,900,900; big,a,1,8,10,10; \
        other,c,2,3,2000,2000; small,a,100,1,2000,2000";
    let config = fair("limits.a.cpu = 8, half_life = 60");
    let history = sandbox("name,cpu; n,10", requests, &config).history("");
    assert!(history.starts_with("0 run n, 100 small n, 100 other n, "), "{history}");
}

#[test]
fn a_job_that_never_starts_loses_its_claim_on_the_limit() {
    let requests = "name,memory,selector,duration; stuck,4Gi,zone=none,1; small,1Gi,,1";
    let config = fair("limits.'*'.memory = '4Gi', half_life = '1h'");
    assert_eq!(
        sandbox("name,memory; n,16Gi", requests, &config).history(""),
        "3600 small n, 3601 unplaced stuck"
    );
}

#[test]
fn a_bad_value_is_named() {
    for (config, status, message) in [
        ("shares.ads = 0", 2, "must be above 0"),
        ("limits.ads.memory = 64", 2, "needs a unit"),
        ("limits.ads.memory = '64'", 2, "needs a unit"),
        ("limits.ads.memory = '64m'", 2, "needs a unit"),
        ("limits.ads.gpu = -1", 2, "must not be negative"),
        ("half_life = 'soon'", 2, "a second or more"),
        ("by = 'team'", 2, "namespace"),
        ("limits.ads.gpus = 1", 2, "write `cpu`, `memory` or `gpu`"),
        (
            "limits.ads.fpga = 1",
            3,
            "`limits.ads` names `fpga`, and the cluster has no such resource",
        ),
        ("shares.serach = 3", 0, "no job was of the team `serach`"),
    ] {
        sandbox("name,cpu; n,4", "name,cpu; x,1", &fair(config))
            .berth("run")
            .exits(status)
            .says(&[message]);
    }
}

#[test]
fn a_team_that_is_owed_room_holds_up_no_work_on_other_nodes() {
    let requests = "name,user,arrival,cpu,gpu,duration,estimate; a1,ann,0,1,2,2h,2h; a2,ann,0,1,2,3h,3h; a3,ann,0,1,3,4h,4h; \
        a0,ann,0,1,8,1,1; b,bob,1,1,2,1h,1h; a4,ann,1h,1,1,1,1; web,ann,1h,1,,1,1";
    let history = sandbox("name,cpu,gpu; c,8,0; g,8,8", requests, &fair("")).history("");
    assert!(history.starts_with("0 a1 g, 0 a2 g, 0 a3 g, 3600 web c, 7200 b g"), "{history}");
}
