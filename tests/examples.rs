//! The example plugins do what they say, with kept scores and without.

use serde_json::{Value, json};

use crate::support::scenario::Scenario;
use crate::support::{Sandbox, build, checkout};

/// The placements, which must be the same under `--exhaustive`.
#[track_caller]
fn placements(sandbox: &Sandbox) -> Vec<String> {
    let rows = sandbox.placements("");
    assert_eq!(rows, sandbox.placements("--exhaustive"));
    rows
}

#[test]
fn rack_spread_spreads_each_team_and_counts_full_nodes() {
    let library = build::example("rack-spread");
    let nodes = "name,cpu,labels\nfull,1,rack=1\na,9,rack=1\nb,9,rack=2\nc,9,rack=3\n";
    let requests = "name,cpu,labels,arrival,duration\nr1,1,team=red,0,\nr2,1,team=red,1,3\nb1,1,team=blue,2,\nr3,1,team=red,3,\nr4,1,team=red,5,\n";
    let sandbox = Sandbox::with(nodes, requests, &format!("policies.p.plugin = '{library}'"));
    assert_eq!(sandbox.nodes_chosen(""), "full b a c b");
    for seed in 0..6 {
        placements(&Scenario::random(seed, true).sandbox(&format!(
            "policies.p = {{ plugin = '{library}', config.rack_label = 'zone' }}"
        )));
    }
    sandbox.berth(&format!("plugin test {library}")).ok();
}

#[test]
fn carbon_aware_follows_the_prices_in_its_bundle_round_the_clock() {
    let times = ["01T07:00", "01T07:59", "01T08:00", "01T17:00", "01T19:00", "02T09:00"];
    let requests: String = times.iter().map(|time| format!("r{time},1,2024-03-{time}\n")).collect();
    let sandbox = Sandbox::with(
        "name,cpu,labels\nnowhere,9,\nn,9,zone=north\ns,9,zone=south\n",
        &format!("name,cpu,arrival\n{requests}"),
        "policies.p.plugin = 'carbon.berth'",
    );
    let (library, data) =
        (build::example("carbon-aware"), checkout().join("examples/plugins/carbon-aware/data"));
    sandbox.berth(&format!("plugin pack {library} --data {} -o carbon.berth", data.display())).ok();
    assert_eq!((&*sandbox.nodes_chosen(""), placements(&sandbox).len()), ("n n s s n s", 6));
    sandbox.berth("plugin test carbon.berth").ok();
    sandbox
        .berth(&format!("plugin test {library}"))
        .exits(2)
        .says(&["is needed outside a bundle", "--set"]);
}

#[test]
fn gpu_links_keeps_a_request_on_one_link() {
    let sandbox = Sandbox::with(
        "name,gpu\na,8\nb,8\n",
        "name,gpu\nr1,3\nr2,2\nr3,3\nr4,1\n",
        "policies.p.plugin = 'liblinks.so'",
    );
    sandbox.compile(
        "liblinks.so",
        "examples/plugins/gpu-links/plugin.c",
        &["-Wall", "-Wextra", "-Werror"],
    );
    assert_eq!(
        placements(&sandbox),
        [
            "0,placed,r1,a,0|1|2,p",
            "0,placed,r2,a,4|5,p",
            "0,placed,r3,b,0|1|2,p",
            "0,placed,r4,a,3,p"
        ]
    );
    sandbox.berth("plugin test liblinks.so").ok();
}

#[test]
fn audit_writes_each_decision_as_a_json_line() {
    let (library, policy) = (build::example("audit"), build::example("roomiest"));
    let config =
        format!("policies.p.plugin = '{policy}'\ninterceptors = [{{ plugin = '{library}' }}]");
    let sandbox = Sandbox::with(
        "name,cpu,gpu\nn,4,1\n",
        "name,cpu,gpu\n\"a \"\"b\"\"\",1,0.5\nbig,9,0\n",
        &config,
    );
    sandbox.berth("check").ok();
    assert!(!sandbox.path("audit.jsonl").exists());
    placements(&sandbox);
    let lines: Vec<Value> = sandbox
        .read("audit.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let facts = |line: &Value| {
        json!(
            ["decision", "request", "node", "devices", "policy", "plugin_sha256"]
                .map(|key| &line[key])
        )
    };
    let hash = build::sha256(&policy);
    assert_eq!(
        [facts(&lines[0]), facts(&lines[1])],
        [
            json!(["placed", "a \"b\"", "n", [0], "p", hash]),
            json!(["unplaced", "big", null, [], "p", hash])
        ]
    );
    assert_eq!(lines[..2], lines[2..]);
    sandbox.berth(&format!("plugin test {library}")).ok();
}

#[test]
fn a_team_quota_and_a_no_spot_filter_stand_in_front_of_balance() {
    let (sandbox, example) = (Sandbox::new(), checkout().join("examples/teams"));
    let read = |file| std::fs::read_to_string(example.join(file)).unwrap();
    let mut config = read("berth.toml");
    for name in ["team-quota", "no-spot"] {
        let (library, stem) = (build::example(name), name.replace('-', "_"));
        config =
            config.replace(&format!("../plugins/{name}/target/release/lib{stem}.so"), &library);
        sandbox.berth(&format!("plugin test {library}")).ok();
    }
    sandbox
        .write("berth.toml", config)
        .write("nodes.csv", read("nodes.csv"))
        .write("requests.csv", read("requests.csv"));
    let rows = placements(&sandbox);
    let outcomes = rows.iter().filter(|row| !row.contains("finished"));
    let outcomes: Vec<_> =
        outcomes.map(|row| row.split([',', '-']).take(5).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        outcomes,
        [
            "0 placed serve 1 steady",
            "10 placed sweep 1 spot",
            "20 placed train 1 steady",
            "40 placed serve 2 steady",
            "610 placed sweep 2 spot",
            "3620 unplaced serve 3 "
        ]
    );
    sandbox
        .berth("explain serve-1")
        .ok()
        .prints(&["refused by `no-spot`", "`no-spot` says of spot-1: it is a spot node"]);
    sandbox
        .berth("explain serve-3")
        .ok()
        .prints(&["refused by `quota`", "team ads holds 4 of its 4 GPUs"]);
}
