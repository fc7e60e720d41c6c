//! Placement rules as a person writes them in tables. `live/differential` holds them against
//! kube-scheduler.

use fastrand::Rng;

use crate::support::Sandbox;
use crate::support::scenario::pick;

const NODES: &str = "name,cpu,gpu,labels,taints
a,8,0,zone=x|disk=ssd,
b,8,0,zone=x,old:PreferNoSchedule
c,8,0,zone=y|gen=5,
d,8,0,zone=y,gpu=true:NoSchedule
";

/// Each request has one core, the labels before its `;`, and the rule after it. `-` is unplaced.
#[track_caller]
fn nodes_for(column: &str, requests: &[&str], config: &str) -> String {
    let rows = requests.iter().enumerate().map(|(index, request)| {
        let (labels, rule) = request.split_once(';').unwrap();
        format!("r{index},1,{labels},\"{rule}\"\n")
    });
    let table = format!("name,cpu,labels,{column}\n{}", rows.collect::<String>());
    let sandbox =
        Sandbox::with(NODES, &table, &format!("{config}\npolicies.p.plugin = 'best-fit'"));
    let mut rows = sandbox.placements("");
    assert_eq!(rows, sandbox.placements("--exhaustive"));
    rows.sort_by_key(|row| row.split(',').nth(2).unwrap().to_owned());
    let nodes =
        rows.iter().map(|row| row.split(',').nth(3).filter(|node| !node.is_empty()).unwrap_or("-"));
    nodes.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_rule_holds_and_each_preference_beats_the_policy() {
    let web = |rule| [rule; 4];
    for (column, requests, expected) in [
        (
            "node_affinity",
            &[";zone=y", ";gen>7|!zone", ";zone in (x,y),!disk,!gen", ";prefer 10: gen>4"][..],
            "c - b c",
        ),
        ("host_ports", &[";80", ";80", ";80/UDP", ";10.0.0.1:80", ";80"], "a c a b -"),
        ("pod_anti_affinity", &web("app=web;app=web by node"), "a c b -"),
        ("pod_anti_affinity", &["app=db;app=web by zone", "app=web;"], "a c"),
        ("pod_anti_affinity", &web("app=web;prefer 100: app=web by zone"), "a c a c"),
        // The first waits for the last, which is placed later in the same instant.
        (
            "pod_affinity",
            &[";app=db by node", ";app=none by zone", "app=db;app=db by gen"],
            "c - c",
        ),
        ("topology_spread", &web("app=web;app=web by zone"), "a c a c"),
        ("topology_spread", &web("app=web;app=web by node"), "a c b -"),
        ("topology_spread", &web("app=web;app=web by node taints=honor"), "a c b a"),
        ("topology_spread", &web("app=web;app=web by zone min_domains=3"), "a c - -"),
    ] {
        assert_eq!(nodes_for(column, requests, ""), expected, "{column}: {requests:?}");
    }
    let prefers = [";prefer: zone=y"];
    assert_eq!(nodes_for("node_affinity", &prefers, "kubernetes.soft_preferences = 'stated'"), "c");
    assert_eq!(nodes_for("node_affinity", &prefers, "kubernetes.soft_preferences = 'ignore'"), "a");
}

#[test]
fn only_pods_spread_by_themselves() {
    let nodes: String =
        ["a", "b", "c"].map(|name| format!("{name},8,kubernetes.io/hostname={name}\n")).concat();
    for (kind, cpu, owner, setting, expected) in [
        ("pod", 1, "ReplicaSet/web", "keep", "a b c"),
        ("pod", 0, "", "keep", "a b c"),
        ("pod", 1, "Job/batch", "keep", "a a a"),
        ("pod", 1, "ReplicaSet/web", "stated", "a a a"),
        ("", 1, "ReplicaSet/web", "keep", "a a a"),
        ("", 0, "", "keep", "a a a"),
    ] {
        let rows: String = (0..3).map(|index| format!("r{index},{cpu},{kind},{owner}\n")).collect();
        let config =
            format!("kubernetes.soft_preferences = '{setting}'\npolicies.p.plugin = 'best-fit'");
        let sandbox = Sandbox::with(
            &format!("name,cpu,labels\n{nodes}"),
            &format!("name,cpu,pod_kind,owner\n{rows}"),
            &config,
        );
        assert_eq!(sandbox.nodes_chosen(""), expected, "{kind} {cpu} {owner} {setting}");
    }
}

#[test]
fn a_refusal_comes_before_a_preference() {
    let requests = "name,cpu,node_affinity\nr1,1,prefer: zone=y\nr2,1,prefer: zone=y\n";
    let sandbox = Sandbox::with(
        NODES,
        requests,
        "policies.p = { plugin = PUPPET, config.most_residents = 1 }",
    );
    assert_eq!(sandbox.nodes_chosen(""), "c a");
}

#[test]
fn explain_names_the_rule_that_ruled_out_each_node() {
    let requests = "name,cpu,labels,pinned_to,host_ports,pod_anti_affinity,node_affinity
first,1,,a,80,,\nsecond,1,,c,,app=web by node,\nlast,1,app=web,,80,,disk|zone=y\n";
    let sandbox = Sandbox::with(NODES, requests, "policies.p.plugin = 'spread'");
    let causes =
        sandbox.berth("explain last --json").json()["moments"][0]["ruled_out_nodes"].take();
    let expected = serde_json::json!({
        "taint gpu not tolerated": ["d"], "node affinity not met": ["b"], "host port in use": ["a"], "another pod's anti-affinity": ["c"],
    });
    assert_eq!(causes, expected);
    sandbox
        .berth("explain last")
        .ok()
        .prints(&["The nearest miss is a: it has the host port 80/TCP in use"]);
}

#[test]
fn a_rule_that_cannot_be_read_is_named_with_its_place() {
    for (column, cell, why) in [
        ("tolerations", "a:Never", "is none of NoSchedule"),
        ("node_affinity", "zone = a b", "is no key or value"),
        ("pod_affinity", "app=web", "write SELECTOR by LABEL"),
        ("topology_spread", "app=web by zone skew=2", "max_skew=N"),
        ("host_ports", "http", "write a port as"),
        ("pod_kind", "job", "neither `pod` nor `daemon`"),
    ] {
        let requests = format!("name,cpu,{column}\nr1,1,\nr2,1,{cell}\n");
        let sandbox = Sandbox::with(NODES, &requests, "policies.p.plugin = 'spread'");
        sandbox.berth("run").exits(2).says(&["requests.csv:3", &format!("(`{column}`)"), why]);
    }
}

#[test]
fn a_table_says_what_really_happened_and_what_changed() {
    let requests = "name,cpu,arrival,duration,recorded_on,recorded_wait,leaves_after,running_on,pinned_to,pod_kind
old,1,0,,b,0,,b,,\nagent,1,0,,b,0,,,b,daemon\nlate,1,1,20,b,3,,,,\nstarved,9,2,,,,4,,,\nbig,12,3,,,,,,,\n";
    let config = "cluster.events = 'events.csv'\nworkload.changes = 'changes.csv'\npolicies.p.plugin = 'spread'";
    let sandbox = Sandbox::with("name,cpu\na,8\nb,8\n", requests, config);
    sandbox.write("events.csv", "time,node,event,timeout,cpu\n30,b,drain,0,\n40,a,change,,16\n");
    sandbox.write("changes.csv", "name,after,cpu\nlate,5,6\n");
    let start = ["0,placed,old,b,,", "0,placed,agent,b,,"];
    let by_policy = [
        "1,placed,late,a,,p",
        "6,resized,late,a,,p",
        "6,unplaced,starved,,,p",
        "21,finished,late,a,,p",
        "30,evicted,old,b,,",
        "30,left,agent,b,,",
        "30,placed,old,a,,p",
        "40,placed,big,a,,p",
    ];
    assert_eq!(sandbox.placements(""), [&start[..], &by_policy].concat());
    let really = [
        "4,placed,late,b,,",
        "6,unplaced,starved,,,p",
        "9,resized,late,b,,",
        "24,finished,late,b,,",
    ];
    assert_eq!(sandbox.placements("--policy as-recorded")[..6], [&start[..], &really].concat());
    let baseline = sandbox.berth("compare --json").json()["policies"][0].take();
    assert_eq!(
        (&baseline["name"], &baseline["wait_seconds"]["mean"]["mean"]),
        (&"as-recorded".into(), &3.0.into())
    );
}

#[test]
fn only_a_request_that_tolerates_its_taint_goes_to_a_node() {
    let nodes = "name,cpu,taints\nd,8,gpu=true:NoSchedule\n";
    let requests = "name,cpu,tolerations\nnone,1,\nother,1,gpu=false\nown,1,gpu=true\nany,1,*\n";
    let rows = Sandbox::with(nodes, requests, "policies.p.plugin = 'best-fit'").replay("");
    let placed = rows.iter().filter(|row| row["event"] == "placed").map(|row| &*row["request"]);
    assert_eq!(Vec::from_iter(placed), ["own", "any"]);
}

/// Pods with every kind of rule come and go on nodes that drain, are lost, and change.
fn scenario(random: &mut Rng, policy: &str) -> Sandbox {
    let spec = |random: &mut Rng, index: usize| {
        let taint = pick(random, &["", "", "", "hard:NoSchedule", "soft:PreferNoSchedule"]);
        format!(
            "{},zone=z{}|kubernetes.io/hostname=n{index},{taint}",
            random.u8(2..9),
            random.u8(..3)
        )
    };
    let count = [4, 12, 150][random.usize(..3)];
    let nodes: String =
        (0..count).map(|index| format!("n{index},{}\n", spec(random, index))).collect();
    let kinds = (0..8).map(|app| {
        let term = |random: &mut Rng| {
            let (start, other) = (pick(random, &["", "prefer 40: "]), random.u8(..8));
            let term = format!(
                "{start}app=a{} by {}",
                if random.bool() { app } else { other },
                pick(random, &["zone", "node"])
            );
            if random.u8(..3) == 0 { term } else { String::new() }
        };
        let (terms, port) =
            ([(); 3].map(|()| term(random)).join(","), pick(random, &["", "", "", "80"]));
        let on_nodes = pick(random, &[",", "hard,", "*,zone!=z0", ",prefer 5: zone=z1"]);
        format!("{},pod,ReplicaSet/a{app},app=a{app},{terms},{port},{on_nodes}", random.u8(..4))
    });
    let kinds: Vec<_> = kinds.collect();
    let requests = (0..200).map(|index| {
        format!("r{index},{},{},{}\n", random.u8(..60), random.u8(..40), kinds[random.usize(..8)])
    });
    let header = "name,arrival,duration,cpu,pod_kind,owner,labels,pod_affinity,pod_anti_affinity,topology_spread,host_ports,tolerations,node_affinity";
    let requests = format!("{header}\n{}", requests.collect::<String>());
    let events = (0..12).map(|_| {
        let (node, event) = (
            random.usize(..4),
            pick(random, &["drain", "recommission", "lost", "change", "change"]),
        );
        format!("{},n{node},{event},{}\n", random.u8(..80), spec(random, node))
    });
    let events = format!("time,node,event,cpu,labels,taints\n{}", events.collect::<String>());
    let config = format!("cluster.events = 'events.csv'\ndefault_policy = 'p'\n{policy}");
    let sandbox = Sandbox::with(&format!("name,cpu,labels,taints\n{nodes}"), &requests, &config);
    sandbox.write("events.csv", events);
    sandbox
}

#[test]
fn kept_scores_equal_exhaustive_ones_with_rules() {
    let policies = [
        "policies.p.plugin = 'best-fit'",
        "policies.p.plugin = 'balance'",
        "policies.p = { plugin = 'multi-comparator', sorting_interval = 9 }",
        "policies.p = { plugin = 'spread', filters = ['f'] }\npolicies.f = { plugin = PUPPET, config = { declares = 'shape', most_residents = 3 } }",
        "policies.p.blend = { a = 2, b = 1 }\npolicies.a.plugin = 'spread'\npolicies.b.plugin = 'multi-comparator'",
    ];
    for seed in 0..30 {
        let sandbox = scenario(&mut Rng::with_seed(seed), policies[seed as usize % policies.len()]);
        let rows = sandbox.placements("");
        assert!(rows.len() >= 200 && rows == sandbox.placements("--exhaustive"), "seed {seed}");
    }
}

/// The queue parks what a rule bars. If it missed an event that lifts a bar, a request would be left
/// unplaced although a node takes it.
#[test]
fn no_request_is_left_waiting_once_a_node_takes_it() {
    let mut explained = 0;
    for seed in 100..112 {
        let sandbox = scenario(&mut Rng::with_seed(seed), "policies.p.plugin = 'best-fit'");
        let rows = sandbox.placements("");
        for name in rows
            .iter()
            .filter_map(|row| row.split_once(",unplaced,")?.1.split(',').next())
            .step_by(9)
        {
            let moments = sandbox.berth(&format!("explain {name} --json")).json()["moments"].take();
            assert_eq!(
                moments.as_array().unwrap().last().unwrap()["best"],
                serde_json::json!([]),
                "seed {seed}, {name}"
            );
            explained += 1;
        }
    }
    assert!(explained > 10);
}

#[test]
fn a_verdict_names_what_really_ran_and_no_longer_fits_and_counts_no_node_for_its_daemon() {
    let requests = "name,cpu,recorded_on,pinned_to,pod_kind\nagent,0,c,c,daemon\nr1,2,a,,\nr2,2,a,,\nr3,4,b,,\nwaiting,0,,,\n";
    let sandbox = Sandbox::with(
        "name,cpu\na,4\nb,4\nc,1\n",
        requests,
        "policies.p = { plugin = PUPPET, config.scores = 'roomiest' }",
    );
    sandbox.berth("compare").ok().prints(&["`p` leaves 1 request unplaced that really ran: r3."]);
    assert_eq!(sandbox.berth("run --policy as-recorded --json").json()["nodes_in_use"], 2.0);
    sandbox
        .berth("explain waiting --policy as-recorded")
        .ok()
        .prints(&["no rule that Berth models holds it back"]);
}

#[test]
fn a_topology_key_that_no_node_has_is_pointed_out() {
    let sandbox = Sandbox::with(
        NODES,
        "name,cpu,pod_anti_affinity\nr,1,app=db by zoen\n",
        "policies.p.plugin = 'spread'",
    );
    sandbox.berth("check").ok().says(&["no node has the label `zoen` for `r`"]);
}
