//! Seeded random scenarios, against a model of the rules and against each other.

use std::collections::HashMap;

use crate::support::model::Policy::{self, Blend, Filtered, Plugin, Rank};
use crate::support::model::{self, Candidate};
use crate::support::scenario::Scenario;

const SEEDS: u64 = 24;

/// What the request would leave free, over a common denominator so that ties are exact.
fn left_free(candidate: &Candidate) -> i128 {
    let largest = candidate.largest.map(|largest| i128::from(largest.max(1)));
    let denominator = largest[0] * largest[1] * largest[2];
    (0..3)
        .map(|resource| {
            i128::from(candidate.free[resource] - candidate.request.demand[resource]) * denominator
                / largest[resource]
        })
        .sum()
}

/// Each mode, with and without node events: the scenario, and the start of its config.
fn scenarios(seeds: u64) -> impl Iterator<Item = (u64, Scenario, &'static str)> {
    (0..seeds).map(|seed| match seed % 3 {
        0 => (seed, Scenario::random(seed, false), "workload.mode = 'fill'\n"),
        kind => (seed, Scenario::random(seed, kind == 2), ""),
    })
}

/// The model overcommits nothing and accounts for every request, so the same rows do neither.
#[track_caller]
fn assert_follows_the_model(config: &str, policy: &Policy, seeds: impl Fn(u64) -> bool) {
    for (seed, scenario, mode) in scenarios(SEEDS).filter(|(seed, ..)| seeds(*seed)) {
        let scenario = if seed % 4 == 0 { scenario } else { scenario.with_pinned_work(seed) };
        let expected = if mode.is_empty() {
            model::timed(&scenario, policy)
        } else {
            model::fill(&scenario, policy)
        };
        let sandbox = scenario.sandbox(&format!("{mode}default_policy = 'p'\n{config}"));
        for options in ["", "--exhaustive"] {
            let rows = sandbox.placements(options);
            let first_difference = (0..rows.len().max(expected.len()))
                .find(|index| rows.get(*index) != expected.get(*index));
            assert_eq!(
                first_difference.map(|index| (rows.get(index), expected.get(index))),
                None,
                "seed {seed} {options}\n{config}"
            );
        }
    }
}

const BEST_FIT: Policy = Plugin(|candidate| Some(vec![-left_free(candidate)]));
const SPREAD: Policy = Plugin(|candidate| Some(vec![left_free(candidate)]));
/// It has two keys, and refuses a node with two residents.
const ROOMY: Policy = Plugin(|candidate| {
    (candidate.residents.len() < 2)
        .then(|| vec![candidate.free[0].into(), candidate.free[1].into()])
});
/// It reads a label, and refuses a node with four residents.
const TEAM: Policy = Plugin(|candidate| {
    let teammates =
        candidate.residents.iter().filter(|resident| resident.team == candidate.request.team);
    (candidate.residents.len() < 4).then(|| vec![teammates.count() as i128])
});
const FOND: Policy = Plugin(|candidate| Some(vec![(candidate.name == "n0").into()]));

/// The instances that stand for the model's plugins. `roomy` and `team` declare as they are told.
fn members(roomy: &str, team: &str) -> String {
    format!(
        "policies.pack.plugin = 'best-fit'
        policies.wide.plugin = 'spread'
        policies.roomy = {{ plugin = PUPPET, config = {{ declares = '{roomy}', scores = 'roomiest', most_residents = 2 }} }}
        policies.team = {{ plugin = PUPPET, config = {{ declares = '{team}', scores = 'teammates', most_residents = 4 }} }}
        policies.fond = {{ plugin = PUPPET, config = {{ declares = 'node', favourite = 'n0' }} }}"
    )
}

/// Tries each config with members that are cached, sorted, and neither, each on a part of the seeds.
#[track_caller]
fn assert_combinations_follow_the_model(cases: &[(&str, Policy)]) {
    let declarations = [
        ("shape", "shape-and-team"),
        ("node", "shape-and-team"),
        ("anything", "shape-and-team"),
        ("shape", "anything"),
        ("anything", "anything"),
    ];
    for (case, (config, policy)) in cases.iter().enumerate() {
        for (index, (roomy, team)) in declarations.into_iter().enumerate() {
            let config = format!("{config}\n{}", members(roomy, team));
            assert_follows_the_model(&config, policy, |seed| {
                (seed as usize + case) % declarations.len() == index
            });
        }
    }
}

fn behind(filter: Policy, policy: Policy) -> Policy {
    Filtered([filter, policy].into())
}

#[test]
fn best_fit_follows_the_model() {
    assert_follows_the_model("policies.p.plugin = 'best-fit'", &BEST_FIT, |_| true);
}

#[test]
fn spread_follows_the_model() {
    assert_follows_the_model("policies.p.plugin = 'spread'", &SPREAD, |_| true);
}

#[test]
fn a_refusing_policy_with_two_keys_follows_the_model_whatever_it_declares() {
    for declares in ["anything", "shape", "node"] {
        let config = format!(
            "policies.p = {{ plugin = PUPPET, config = {{ declares = '{declares}', scores = 'roomiest', most_residents = 2 }} }}"
        );
        assert_follows_the_model(&config, &ROOMY, |_| true);
    }
}

#[test]
fn a_policy_with_a_label_in_its_shape_follows_the_model() {
    let config = "policies.p = { plugin = PUPPET, config = { declares = 'shape-and-team', scores = 'teammates', most_residents = 4 } }";
    assert_follows_the_model(config, &TEAM, |_| true);
}

#[test]
fn filters_follow_the_model() {
    assert_combinations_follow_the_model(&[
        ("policies.p = { plugin = 'best-fit', filters = ['roomy'] }", behind(ROOMY, BEST_FIT)),
        (
            "filters = ['team']\npolicies.p = { plugin = 'spread', filters = ['roomy'] }",
            behind(TEAM, behind(ROOMY, SPREAD)),
        ),
        ("policies.p = { rank = ['roomy'], filters = ['team'] }", behind(TEAM, ROOMY)),
        (
            "policies.p = { rank = ['pack'], filters = ['both'] }\npolicies.both.blend = { team = 1, roomy = 1 }",
            behind(TEAM, behind(ROOMY, BEST_FIT)),
        ),
    ]);
}

#[test]
fn rank_follows_the_model() {
    assert_combinations_follow_the_model(&[
        ("policies.p.rank = ['team', 'pack']", Rank(vec![TEAM, BEST_FIT])),
        ("policies.p.rank = ['fond', 'roomy', 'team']", Rank(vec![FOND, ROOMY, TEAM])),
        (
            "policies.p = { rank = ['team', 'wide'], filters = ['roomy'] }",
            behind(ROOMY, Rank(vec![TEAM, SPREAD])),
        ),
        // The shadow shares two members, which must not disturb their kept scores.
        (
            "policies.p.rank = ['team', 'pack']\npolicies.s = { rank = ['pack', 'roomy', 'team'], shadow = true }",
            Rank(vec![TEAM, BEST_FIT]),
        ),
    ]);
}

#[test]
fn blend_follows_the_model() {
    let blend = |team, roomy| Blend(vec![(TEAM, team), (ROOMY, roomy)]);
    assert_combinations_follow_the_model(&[
        ("policies.p.blend = { team = 1, roomy = 1 }", blend(1, 1)),
        (
            "policies.p.blend = { team = 0.1, roomy = 0.3, fond = 0.2 }",
            Blend(vec![(TEAM, 1), (ROOMY, 3), (FOND, 2)]),
        ),
        (
            "policies.p = { blend = { team = 2, fond = 1 }, filters = ['roomy'] }",
            behind(ROOMY, Blend(vec![(TEAM, 2), (FOND, 1)])),
        ),
        (
            "policies.p.rank = ['inner', 'pack']\npolicies.inner.blend = { team = 1, roomy = 4 }",
            Rank(vec![blend(1, 4), BEST_FIT]),
        ),
        (
            "policies.p.blend = { inner = 3, team = 1 }\npolicies.inner.rank = ['roomy', 'pack']",
            blend(1, 3),
        ),
    ]);
}

/// Policies that the model does not have.
const OTHERS: &[&str] = &[
    "plugin = 'random'",
    "plugin = 'fgd'",
    "plugin = 'balance'",
    "plugin = 'kube-default'",
    "plugin = 'multi-comparator'",
    "plugin = 'multi-comparator'\nsorting_interval = 7\nprefer_ratio = 0.3\nignore_ratio = 0.2",
    "plugin = 'multi-comparator'\nsorting_interval = 20\nconfig.comparators = 'UNALLOCATED_RESOURCE'",
    "blend = { a = 3, b = 1 }\n[policies.a]\nplugin = 'balance'\n[policies.b]\nplugin = 'kube-default'",
    "plugin = 'multi-comparator'\nsorting_interval = 7\nfilters = ['f']\n[policies.f]\nplugin = PUPPET\nconfig.most_residents = 3",
];

#[test]
fn every_policy_keeps_the_invariants_and_repeats_itself() {
    for (seed, scenario, mode) in scenarios(SEEDS / 2) {
        for plugin in OTHERS {
            let sandbox = scenario.sandbox(&format!(
                "seed = {seed}\n{mode}workload.shuffle = true\n[policies.p]\n{plugin}"
            ));
            let rows = sandbox.placements("");
            assert_eq!(
                rows,
                sandbox.placements(""),
                "seed {seed}, {plugin}: the second run differs"
            );
            assert_eq!(
                rows,
                sandbox.placements("--exhaustive"),
                "seed {seed}, {plugin}: --exhaustive differs"
            );
            let unplaced = audit(&scenario, &rows);
            let summary = sandbox.berth("run --json").json();
            let total = scenario.requests.len();
            assert_eq!(
                [&summary["requests"], &summary["placed"], &summary["unplaced"]],
                [total, total - unplaced, unplaced]
            );
        }
    }
}

/// Checks that nothing is overcommitted or lands on a closed node, and that each request has one
/// story. Returns how many ended unplaced.
fn audit(scenario: &Scenario, rows: &[String]) -> usize {
    let mut used: HashMap<(&str, String), i64> = HashMap::new();
    let mut last_event: HashMap<&str, &str> = HashMap::new();
    for row in rows {
        let [time, event, name, node, devices, _] = row.split(',').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let was_placed = match last_event.insert(name, event) {
            None | Some("evicted") => false,
            Some("placed") => true,
            Some(end) => panic!("{row} comes after {end}"),
        };
        assert_eq!(was_placed, matches!(event, "finished" | "evicted"), "{row}");
        let Some(id) = scenario.nodes.iter().position(|known| known.name == node) else { continue };
        let (host, request) = (
            &scenario.nodes[id],
            scenario.requests.iter().find(|known| known.name == name).unwrap(),
        );

        let devices: Vec<i64> =
            devices.split_terminator('|').map(|device| device.parse().unwrap()).collect();
        assert_eq!(devices.len() as i64, (request.demand[2] + 999) / 1000, "{row}");
        let resources = (0..4).map(|resource| {
            (format!("resource {resource}"), request.demand[resource], host.capacity[resource])
        });
        let parts = devices.iter().map(|device| {
            (
                format!("device {device}"),
                request.demand[2].min(1000),
                (host.capacity[2] - 1000 * device).min(1000),
            )
        });
        for (what, demand, capacity) in resources.chain(parts) {
            let used = used.entry((node, what)).or_default();
            *used += if event == "placed" { demand } else { -demand };
            assert!((0..=capacity).contains(used), "{row} overcommits");
        }
        if event == "placed" {
            assert!(
                host.partition == request.partition && [host.zone, ""].contains(&request.zone),
                "{row}"
            );
            assert!(request.models.is_empty() || request.models.contains(host.model), "{row}");
            let so_far = scenario
                .events
                .iter()
                .filter(|event| event.node == id && event.time <= time.parse().unwrap());
            assert!(
                so_far
                    .max_by_key(|event| event.time)
                    .is_none_or(|last| !matches!(last.event, "drain" | "lost")),
                "{row} is on a closed node"
            );
        }
    }
    assert_eq!(last_event.len(), scenario.requests.len());
    assert!(!last_event.values().any(|event| *event == "evicted"));
    last_event.values().filter(|event| **event == "unplaced").count()
}
