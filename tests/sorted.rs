//! Sorted policies, and `multi-comparator`.

use crate::support::Sandbox;

/// Used and total, as GB and cores.
const NODES: [(&str, [u32; 2], u32); 6] = [
    ("n1", [1, 6], 10),
    ("n2", [2, 5], 10),
    ("n3", [3, 4], 10),
    ("n4", [4, 3], 10),
    ("n5", [5, 2], 10),
    ("n6", [6, 1], 20),
];

/// Reads the whole list: its head is all of it, and requests that need nothing walk round it.
fn order(seed: u64, config: &str) -> String {
    let nodes: String =
        NODES.iter().map(|(name, _, total)| format!("{name},{total}GB,{total}\n")).collect();
    let used: String = NODES
        .iter()
        .map(|(name, [memory, cpu], _)| {
            format!("on-{name},{memory}GB,{cpu},{name}\nprobe-{name},0,0,\n")
        })
        .collect();
    let config = format!(
        "seed = {seed}\nworkload.shuffle = true\n[policies.p]\nplugin = 'multi-comparator'\nsorting_interval = '1h'\nprefer_ratio = 1\n{config}"
    );
    let chosen = Sandbox::with(
        &format!("name,memory,cpu\n{nodes}"),
        &format!("name,memory,cpu,pinned_to\n{used}"),
        &config,
    )
    .nodes_chosen("");
    chosen.split(' ').skip(NODES.len()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_key_gives_its_order_from_any_input_order_and_flipping_reverses_it() {
    for (keys, expected) in [
        (&["ALLOCATED_RESOURCE"][..], "n1 n2 n3 n4 n5 n6"),
        (&["ALLOCATED_VCORES"], "n6 n5 n4 n3 n2 n1"),
        (&["UNALLOCATED_MEMORY"], "n5 n4 n3 n2 n1 n6"),
        (&["DOMINANT_ALLOCATED_RATIO", "NODE_ID"], "n6 n3 n4 n2 n5 n1"),
        (
            &["TOTAL_GPU", "TOTAL_RESOURCE", "TOTAL_MEMORY", "UNALLOCATED_VCORES"],
            "n1 n2 n3 n4 n5 n6",
        ),
    ] {
        let flipped: Vec<_> =
            keys.iter().map(|key| format!("{}:desc", key.to_lowercase())).collect();
        let reversed = expected.split(' ').rev().collect::<Vec<_>>().join(" ");
        for seed in 0..4 {
            assert_eq!(
                order(seed, &format!("config.comparators = '{}'", keys.join(", "))),
                expected
            );
            assert_eq!(order(seed, &format!("config.comparators = {flipped:?}")), reversed);
        }
    }
    assert_eq!(order(9, ""), "n6 n3 n4 n2 n5 n1");
}

/// Four equal nodes, and six small requests a second apart.
fn emptiest(keys: &str) -> Sandbox {
    let requests: String = (0..6).map(|second| format!("r{second},1,{second}\n")).collect();
    let config = format!("[policies.p]\nplugin = 'multi-comparator'\n{keys}");
    Sandbox::with(
        "name,cpu\na,9\nb,9\nc,9\nd,9\n",
        &format!("name,cpu,arrival\n{requests}"),
        &config,
    )
}

#[test]
fn a_stale_list_makes_a_hot_spot_and_prefer_ratio_removes_it() {
    for (keys, expected) in [
        ("", "a b c d a b"),
        ("sorting_interval = '1m'", "a a a a a a"),
        ("sorting_interval = 3", "a a a b b b"),
        ("sorting_interval = '1m'\nprefer_ratio = 0.6", "a b c a b c"),
        ("sorting_interval = 3\nprefer_ratio = 0.5", "a b a c d c"),
    ] {
        for options in ["", "--exhaustive"] {
            assert_eq!(emptiest(keys).nodes_chosen(options), expected, "{keys} {options}");
        }
    }
}

#[test]
fn the_walk_goes_on_past_a_full_head_and_never_into_the_ignored_tail() {
    let sandbox = emptiest("sorting_interval = '1m'\nprefer_ratio = 0.5\nignore_ratio = 0.25");
    assert_eq!(
        sandbox.write("nodes.csv", "name,cpu\na,1\nb,2\nc,2\nd,9\n").nodes_chosen(""),
        "a b b c c"
    );
}

#[test]
fn a_single_node_is_offered_whatever_the_ratios() {
    let sandbox = emptiest("prefer_ratio = 0.1\nignore_ratio = 0.9");
    assert_eq!(sandbox.write("nodes.csv", "name,cpu\na,9\n").nodes_chosen(""), "a a a a a a");
}

#[test]
fn each_partition_has_a_list_of_its_own() {
    let sandbox = emptiest("sorting_interval = '1m'\nprefer_ratio = 1");
    sandbox.write("nodes.csv", "name,cpu,partition\na,9,x\nb,9,\nc,9,x\nd,9,\n");
    assert_eq!(
        sandbox
            .write("requests.csv", "name,cpu,partition\n1,1,x\n2,1,\n3,1,x\n4,1,\n")
            .nodes_chosen(""),
        "a b c d"
    );
}

#[test]
fn a_stale_list_skips_a_draining_node_and_does_not_hide_one_that_joined() {
    let sandbox = emptiest("sorting_interval = '1h'");
    sandbox.write(
        "berth.toml",
        format!("cluster.events = 'events.csv'\n{}", sandbox.read("berth.toml")),
    );
    sandbox
        .write("nodes.csv", "name,cpu\na,9\nb,2\nc,9\n")
        .write("events.csv", "time,node,event,timeout\n1,a,drain,never\n2,c,join,\n");
    assert_eq!(sandbox.nodes_chosen(""), "a b b c c c");
}

#[test]
fn bad_sorting_keys_are_errors_on_their_line() {
    for (key, complaint) in [
        ("sorting_interval = '-1s'", "is negative"),
        ("sorting_interval = -1", "is negative"),
        ("prefer_ratio = 1.5", "from 0 to 1"),
        ("ignore_ratio = 1", "below 1"),
        ("ignore_ratio = 0.6\nprefer_ratio = 0.5", "at most 1"),
        (
            "config.comparators = 'NODE_ID,FREE_RAM'",
            "unknown key `FREE_RAM`; valid are ALLOCATED_VCORES, ALLOCATED_MEMORY",
        ),
        ("config.comparators = ['NODE_ID:UP']", "valid are ASC, DESC"),
        ("config.comparators = []", "at least one key"),
    ] {
        emptiest(key).berth("check").exits(2).says(&["berth.toml:5", complaint]);
    }
    Sandbox::small("policies.p = { plugin = 'spread', prefer_ratio = 0.5 }")
        .berth("run")
        .exits(2)
        .says(&["only to a sorted policy", "berth.toml:3"]);
}

#[test]
fn the_ratios_count_only_nodes_that_still_take_work() {
    for (keys, drained, expected) in
        [("prefer_ratio = 0.5", "a", "a c b c b c"), ("ignore_ratio = 0.75", "a", "a b b b b b")]
    {
        let sandbox = emptiest(&format!("sorting_interval = '1h'\n{keys}"));
        sandbox.write(
            "berth.toml",
            format!("cluster.events = 'events.csv'\n{}", sandbox.read("berth.toml")),
        );
        sandbox.write("events.csv", format!("time,node,event,timeout\n1,{drained},drain,never\n"));
        assert_eq!(sandbox.nodes_chosen(""), expected, "{keys}");
    }
}
