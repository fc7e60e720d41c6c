//! Real logs, and a generated GPU cluster.

use fastrand::Rng;
use serde_json::Value;

use super::POLICIES;
use crate::support::{Sandbox, batch_log};

fn imported(log: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.berth(&format!("import swf {} --to log", batch_log(log).display())).ok();
    sandbox
}

/// The bounded slowdown, the mean wait, the longest, and that of the widest jobs.
fn figures(sandbox: &Sandbox, policy: &str) -> [f64; 4] {
    let summary = sandbox.berth(&format!("run log --json --queue-policy {policy}")).json();
    let pointers = [
        "/jobs/bounded_slowdown",
        "/wait_seconds/mean",
        "/wait_seconds/max",
        "/jobs/widest_wait_seconds",
    ];
    pointers.map(|pointer| summary.pointer(pointer).and_then(Value::as_f64).unwrap())
}

/// `forecast`'s slowdown as a share of `easy`'s.
fn forecast_against(sandbox: &Sandbox, easy: [f64; 4]) -> f64 {
    let own = figures(sandbox, "forecast");
    let [slowdown, _, longest, widest] = std::array::from_fn(|index| own[index] / easy[index]);
    println!(
        "slowdown {:.1}: {slowdown:.2} of easy's, with a longest wait of {longest:.2} and a widest of {widest:.2}",
        own[0]
    );
    assert!(slowdown <= 0.5 && longest <= 1.5 && widest <= 1.5);
    slowdown
}

#[test]
#[ignore = "needs the logs"]
fn easy_and_fifo_match_an_independent_simulator_and_forecast_beats_them() {
    let logs = [
        ("KTH-SP2", "92.6877 6834.6 262194, fifo 6815.0"),
        ("CTC-SP2", "48.8370 13943.0 303954, fifo 3651.6"),
        ("CEA-Curie", "228.5120 7063.7 278477, fifo 5959.1"),
    ];
    let shares = logs.map(|(log, expected)| {
        let sandbox = imported(log);
        let (easy, fifo) = (figures(&sandbox, "easy"), figures(&sandbox, "fifo"));
        assert_eq!(
            format!("{:.4} {:.1} {}, fifo {:.1}", easy[0], easy[1], easy[2], fifo[0]),
            expected
        );
        forecast_against(&sandbox, easy)
    });
    assert!(shares.iter().product::<f64>().cbrt() <= 0.35, "{shares:?}");
}

#[test]
#[ignore = "needs the logs"]
fn forecast_beats_easy_on_the_first_jobs_of_ricc() {
    let sandbox = imported("RICC");
    let requests = sandbox.read("log/requests.csv");
    sandbox.write("log/requests.csv", Vec::from_iter(requests.lines().take(100_001)).join("\n"));
    forecast_against(&sandbox, figures(&sandbox, "easy"));
}

#[test]
fn forecast_learns_whose_jobs_are_short_whatever_they_say() {
    let rows = (0..400).map(|job| {
        format!("j{job},{},4,{},1h,u{}\n", job * 900, [3000, 20, 20, 500][job % 4], job % 4)
    });
    let rows = rows.chain((0..400).map(|job| {
        format!(
            "k{job},{},4,{},1h,u{}\n",
            400_000 + job / 8 * 9000,
            [3000, 20, 20, 500][job % 4],
            job % 4
        )
    }));
    let sandbox = Sandbox::with(
        "name,cpu\nn,4\n",
        &format!("name,arrival,cpu,duration,estimate,user\n{}", rows.collect::<String>()),
        POLICIES,
    );
    let slowdown = |policy| {
        sandbox.berth(&format!("run --json --queue-policy {policy}")).json()["jobs"]["bounded_slowdown"].as_f64().unwrap()
    };
    assert!(
        slowdown("forecast") < 0.5 * slowdown("easy"),
        "{} against {}",
        slowdown("forecast"),
        slowdown("easy")
    );
}

/// 32 nodes of 8 GPUs at 90% load, where one job in a hundred needs 64.
fn gpu_cluster(has_estimates: bool) -> Sandbox {
    const SIZES: [(u32, u32, usize); 7] =
        [(1, 1, 45), (2, 1, 20), (4, 1, 15), (8, 1, 14), (8, 2, 3), (8, 4, 2), (8, 8, 1)];
    let (random, sizes) = (
        &mut Rng::with_seed(1),
        SIZES.map(|(gpus, count, weight)| vec![(gpus, count); weight]).concat(),
    );
    let mut exponential = |mean: f64| -mean * (1.0 - random.f64()).ln();
    let jobs =
        Vec::from_iter((0..6000).map(|job| (sizes[job * 37 % 100], 30.0 + exponential(5400.0))));
    let work: f64 =
        jobs.iter().map(|((gpus, count), duration)| f64::from(gpus * count) * duration).sum();
    let (mut requests, mut time) =
        (String::from("name,arrival,gpu,count,duration,estimate\n"), 0.0);
    for (job, ((gpus, count), duration)) in jobs.iter().enumerate() {
        time += exponential(work / (0.9 * 256.0) / jobs.len() as f64);
        let estimate = if has_estimates {
            format!("{:.0}", duration * (1.0 + exponential(1.0)) + 1.0)
        } else {
            String::new()
        };
        requests += &format!("j{job},{time:.0},{gpus},{count},{duration:.0},{estimate}\n");
    }
    Sandbox::with(
        &format!("name,gpu\n{}", String::from_iter((0..32).map(|node| format!("n{node},8\n")))),
        &requests,
        POLICIES,
    )
}

#[test]
fn easy_halves_the_longest_wait_of_the_largest_jobs_at_little_cost() {
    for has_estimates in [true, false] {
        let sandbox = gpu_cluster(has_estimates);
        let [plain, easy] = ["none", "easy"].map(|policy| {
            let summary = sandbox.berth(&format!("run --json --queue-policy {policy}")).json();
            let largest = summary["by_size"].as_array().unwrap().last().unwrap();
            assert_eq!(largest["size"], "33 to 64 GPUs");
            [&largest["wait_seconds"]["max"], &summary["allocation"]["gpu"]]
                .map(|figure| figure.as_f64().unwrap())
        });
        println!(
            "with estimates: {has_estimates}; longest wait and allocation: {plain:?}, and with easy {easy:?}"
        );
        assert!(easy[0] <= plain[0] / 2.0 && easy[1] >= plain[1] - 0.05);
    }
}
