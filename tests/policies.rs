//! `kube-default`, `fgd` and `balance`, on cases that need no public data.

use fastrand::Rng;
use serde_json::Value;

use crate::support::Sandbox;

#[test]
fn kube_default_adds_balance_to_the_strategy() {
    // With the request, CPU and memory would be 25% and 25%, 5% and 40%, and 80% and 80% allocated.
    let nodes = "name,cpu,memory\neven,16,16Gi\nskewed,80,10Gi\ntight,5,5Gi\n";
    for (config, node, score) in [
        ("", "even", 175.0),
        ("balanced_weight = 0", "skewed", 77.5),
        ("strategy = 'most-allocated'", "tight", 180.0),
    ] {
        let sandbox = Sandbox::with(
            nodes,
            "name,cpu,memory\nr,4,4Gi\n",
            &format!("policies.p = {{ plugin = 'kube-default', config = {{ {config} }} }}"),
        );
        let best = sandbox.berth("explain r --json").json()["moments"][0]["best"][0].take();
        assert!(
            best[0] == node && (best[1][0].as_f64().unwrap() - score).abs() < 1e-6,
            "{config}: {best}"
        );
    }
}

#[test]
fn fgd_scores_the_fall_in_fragmentation() {
    // Half of the expected requests need 0.6 of a device, and half need two.
    let sandbox = Sandbox::with(
        "name,cpu,gpu\npair,8,2\nsingle,8,1\n",
        "name,cpu,gpu\nr,1,0.6\n",
        "policies.p = { plugin = 'fgd', expected_workload = 'mix.csv' }",
    );
    let best =
        sandbox.write("mix.csv", "name,cpu,gpu\na,1,0.6\nb,1,2\n").berth("explain r --json").json()
            ["moments"][0]["best"]
            .take();
    // `single` goes from 500 to 400, and `pair` from 0 to 900.
    assert_eq!(best, serde_json::json!([["single", [52.0]], ["pair", [28.0]]]));
}

/// Made-up machines, requests that `draw` makes, and best-fit, fgd and balance as `a`, `b` and `c`.
fn generated(
    machines: &[&str],
    config: &str,
    mut draw: impl FnMut(&mut Rng, usize) -> String,
) -> Sandbox {
    let random = &mut Rng::with_seed(7);
    let nodes: String =
        (0..120).map(|index| format!("n{index},{}\n", machines[index % machines.len()])).collect();
    let requests: String =
        (0..4000).map(|index| format!("r{index},{}\n", draw(random, index))).collect();
    let policies = "policies = { a.plugin = 'best-fit', b = { plugin = 'fgd', expected_workload = 'requests.csv' }, c.plugin = 'balance' }";
    Sandbox::with(
        &format!("name,cpu,memory,gpu\n{nodes}"),
        &format!("name,cpu,memory,gpu,arrival,duration\n{requests}"),
        &format!("{config}\nworkload.shuffle = true\n{policies}"),
    )
}

/// Compares the three policies.
fn contest(
    machines: &[&str],
    config: &str,
    draw: impl FnMut(&mut Rng, usize) -> String,
) -> Vec<Value> {
    let sandbox = generated(machines, config, draw);
    sandbox.berth("compare --seeds 3 --json").json()["policies"].as_array().unwrap().clone()
}

fn allocation(policy: &Value, resource: &str) -> f64 {
    policy["allocation"][resource]["mean"].as_f64().unwrap()
}

#[test]
fn balance_fills_more_than_best_fit_and_fgd_on_other_hardware_and_shares() {
    for shares in
        [&[0.125, 0.25, 0.375, 0.625, 0.75, 1.0, 4.0][..], &[0.15, 0.33, 0.4, 0.55, 0.7, 0.9, 0.0]]
    {
        let results = contest(
            &["48,384Gi,4", "160,1024Gi,16", "24,96Gi,2"],
            "workload.mode = 'fill'\nworkload.fill_to = 1.1",
            |random, _| {
                let gpu: f64 = shares[random.usize(..shares.len())];
                format!(
                    "{},{}Gi,{gpu},,",
                    gpu.max(0.2) * f64::from(random.u8(4..14)),
                    gpu.max(0.2) * f64::from(random.u8(16..64))
                )
            },
        );
        let [best_fit, fgd, balance] = [0, 1, 2].map(|index| allocation(&results[index], "gpu"));
        assert!(balance > best_fit && balance > fgd, "{shares:?}: {best_fit} {fgd} {balance}");
    }
}

#[test]
fn balance_keeps_its_lead_among_short_jobs_at_any_time_scale() {
    // Every other job is short. The rest never end, and ask for more than there is.
    for (has_gpu, gap, duration) in [(false, 1.0, 1.0), (true, 0.01, 0.2), (true, 3600.0, 72e3)] {
        let machines = ["48,384Gi,4", "160,1024Gi,16", "24,96Gi,2"];
        let sandbox = generated(&machines, "default_policy = 'c'", |random, index| {
            let gpu: f64 = [0.15, 0.33, 0.4, 0.55, 0.7, 0.9][random.usize(..6)];
            let (cores, gib) = (f64::from(random.u8(4..14)), f64::from(random.u8(16..64)));
            let (amounts, arrival) =
                (format!("{},{}Gi,{gpu}", gpu * cores, gpu * gib), index as f64 * gap);
            match (index % 2 == 0, has_gpu) {
                (true, _) => format!("{amounts},{arrival},"),
                (false, true) => format!("{amounts},{arrival},{duration}"),
                (false, false) => format!("1m,0,0,{arrival},{duration}"),
            }
        });
        let [best_fit, fgd, balance] = ["a", "b", "c"].map(|policy| {
            let summary = sandbox.berth(&format!("run --json --policy {policy}")).json();
            1.0 - summary["peak_allocation"]["gpu"].as_f64().unwrap()
        });
        assert!(balance <= 0.85 * best_fit.min(fgd), "idle at {gap}: {best_fit} {fgd} {balance}");
        assert_eq!(sandbox.placements(""), sandbox.placements("--exhaustive"));
    }
}

#[test]
fn balance_is_as_good_as_best_fit_on_an_overloaded_cluster() {
    for smallest in [1.0, 0.5] {
        assert_balance_keeps_up(smallest);
    }
}

fn assert_balance_keeps_up(smallest: f64) {
    let results = contest(&["96,768Gi,8", "96,768Gi,8", "48,256Gi,4"], "", |random, index| {
        let gpus =
            [0.0, smallest, smallest, smallest, 1.0, 1.0, 2.0, 2.0, 4.0, 8.0][random.usize(..10)];
        format!(
            "{},{}Gi,{gpus},{},{}",
            (gpus * f64::from(random.u32(4..12))).max(4.0),
            (gpus * 48.0).max(16.0),
            index * 7,
            random.u32(60..7200)
        )
    });
    let largest_wait = |policy: &Value| {
        policy["by_size"].as_array().unwrap().last().unwrap()["wait_seconds"]["mean"]["mean"]
            .as_f64()
            .unwrap()
    };
    // Shares are placed for their slivers until enough work has finished, so some moves differ.
    let slack = if smallest < 1.0 { 0.03 } else { 0.0 };
    assert!(allocation(&results[2], "gpu") >= (1.0 - slack) * allocation(&results[0], "gpu"));
    assert!(
        largest_wait(&results[0]) > 600.0
            && largest_wait(&results[2]) <= (1.0 + slack) * largest_wait(&results[0])
    );
}

#[test]
fn balance_packs_a_cluster_without_gpus_as_best_fit_does() {
    let results = contest(
        &["32,128Gi,0", "64,128Gi,0"],
        "workload.mode = 'fill'\nworkload.fill_to = 1.1",
        |random, _| format!("{},{}Gi,0,,", random.u8(1..12), random.u8(1..32)),
    );
    assert!(allocation(&results[2], "cpu") >= allocation(&results[0], "cpu"));
}
