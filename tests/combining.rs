//! Policies that are made of others. `properties.rs` checks where they place.

use crate::support::Sandbox;

#[test]
fn a_mistake_in_a_combination_is_named_with_its_line() {
    let members =
        "policies.a.plugin = 'spread'\ninterceptors = [{ name = 'eye', plugin = WITNESS }]";
    for (config, line, words) in [
        ("policies.p.rank = ['p']", 5, "cycle"),
        (
            "policies.p.rank = ['q']\npolicies.q = { plugin = 'spread', filters = ['p'] }",
            6,
            "cycle",
        ),
        (
            "policies.p.blend = { q = 1 }\npolicies.q = { plugin = 'spread', fallback = 'p' }",
            6,
            "cycle",
        ),
        ("policies.p.rank = [\n'a',\n'b',\n]", 7, "there is no policy `b`"),
        ("filters = ['b']", 5, "there is no policy `b`"),
        ("[policies.p.blend]\na = 0", 6, "the weight of `a` must be a number above 0"),
        ("policies.p.blend = { a = -1 }", 5, "the weight of `a`"),
        ("policies.p.blend = { a = '3' }", 5, "the weight of `a`"),
        ("policies.p.blend = { a = nan }", 5, "must be a finite number"),
        ("policies.p.blend = {}", 5, "at least one policy"),
        ("policies.p.rank = []", 5, "at least one policy"),
        ("policies.p.rank = ['eye']", 5, "`eye` is an interceptor"),
        ("filters = ['eye']", 5, "`eye` is an interceptor"),
        ("[policies.p]\nplugin = 'spread'\nrank = ['a']", 7, "cannot stand beside `plugin`"),
        ("[policies.p]\nrank = ['a']\nconfig.x = 1", 7, "applies only to a table with `plugin`"),
        ("filters = ['a']\ndefault_policy = 'a'", 6, "`a` is a filter"),
        ("filters = ['a']\nqueues.q.policy = 'a'", 6, "`a` is a filter"),
        ("queues.q.namespaces = ['ads-*']", 5, "not the name of one namespace"),
        ("queues.q.namespaces = ['x']\nqueues.r.namespaces = ['x']", 6, "in queue `q` already"),
    ] {
        let sandbox = Sandbox::small(&format!("{members}\n{config}"));
        sandbox.berth("check").exits(2).says(&[&format!("berth.toml:{line}:"), words]);
    }
}

#[test]
fn a_filter_is_no_candidate_and_no_request_can_name_it() {
    let config = "filters = ['few']\ndefault_policy = 'pack'
        policies.few = { plugin = PUPPET, config.most_residents = 1, fallback = 'spare' }
        policies.spare.plugin = PUPPET
        policies.pack.plugin = 'best-fit'
        policies.both.rank = ['pack']";
    let sandbox = Sandbox::small(config);
    let comparison = sandbox.berth("compare --json").json();
    let names: Vec<_> =
        comparison["policies"].as_array().unwrap().iter().map(|each| &each["name"]).collect();
    assert_eq!(names, ["pack", "both"]);
    assert_eq!(sandbox.nodes_chosen("--policy both"), "a b");
    sandbox.berth("check").ok().prints(&["every request is behind few", "both ranks pack"]);
    sandbox.berth("run --policy few").exits(2).says(&["`few` is a filter"]);
    sandbox.write("requests.csv", "name,cpu,policy\nr,1,few\n");
    sandbox.berth("run").exits(2).says(&["requests.csv:2", "`few` is a filter"]);
}

#[test]
fn an_instance_that_several_policies_name_is_made_told_and_asked_once() {
    for declares in ["shape", "anything"] {
        let config = format!(
            "policies.shared = {{ plugin = PUPPET, config = {{ chatty = true, declares = '{declares}' }} }}
            policies.pack.plugin = 'best-fit'
            policies.p = {{ rank = ['shared', 'pack', 'shared'] }}
            policies.trial = {{ blend = {{ shared = 1, pack = 1 }}, shadow = true }}"
        );
        let ran = Sandbox::with("name,cpu\nn,4\n", "name,cpu\nr,1\n", &config).berth("run").ok();
        let counts = ["I am", "hears placed", "sees"].map(|words| ran.logged(words).len());
        assert_eq!(counts, [1, 1, 1], "{declares}: {}", ran.stderr);
    }
}

#[test]
fn a_filter_that_declares_nothing_leaves_the_scorer_its_kept_scores() {
    let nodes: String = (0..200).map(|index| format!("n{index},100\n")).collect();
    let requests: String = (0..50).map(|index| format!("r{index},1\n")).collect();
    for (filter, scorer_of) in [
        ("anything", "plugin = PUPPET, config = SCORER"),
        ("shape", "plugin = PUPPET, config = SCORER"),
        ("anything", "rank = ['member']"),
    ] {
        let config = format!(
            "default_policy = 'p'\npolicies.f = {{ plugin = PUPPET, config.declares = '{filter}' }}
            policies.member = {{ plugin = PUPPET, config = SCORER }}\npolicies.p = {{ {scorer_of}, filters = ['f'] }}"
        );
        let config = config.replace("SCORER", "{ chatty = true, declares = 'shape' }");
        let sandbox =
            Sandbox::with(&format!("name,cpu\n{nodes}"), &format!("name,cpu\n{requests}"), &config);
        let scored = sandbox.berth("run").ok().logged("sees").len();
        assert!((200..1000).contains(&scored), "{scored} of 10,000 scores with {config}");
    }
}

#[test]
fn explain_shows_who_refused_and_each_members_part() {
    let config = "policies.few = { plugin = PUPPET, config.most_residents = 1 }
        policies.roomy = { plugin = PUPPET, config.scores = 'roomiest' }
        policies.pack.plugin = 'best-fit'
        policies.mixed = { blend = { roomy = 3, pack = 1 }, filters = ['few'] }";
    let sandbox = Sandbox::with("name,cpu\na,4\nb,8\nc,16\n", "name,cpu\nr1,1\nr2,1\n", config);
    sandbox.berth("explain r2").ok().prints(&[
        "Policy `mixed` (a blend) is in charge",
        "refused by `few`",
        "`few` says of c: it has 1 residents",
        "(adds 3",
    ]);
    let moment = sandbox.berth("explain r2 --json").json()["moments"][0].take();
    assert_eq!(moment["refusals"][0]["policy"], "few");
    let adds =
        |node: usize| [0, 1].map(|member| moment["parts"][node][member]["adds"].as_f64().unwrap());
    assert_eq!((&moment["best"][0][0], adds(0), adds(1)), (&"b".into(), [3.0, 0.0], [0.0, 1.0]));
}

#[test]
fn each_member_has_its_own_operations_faults_and_fallback() {
    let broken = "plugin = PUPPET, config = { favourite = 'b', mischief = { hook = 'placed', does = 'error' } }";
    let others = "default_policy = 'p'\npolicies.left = { plugin = PUPPET, config.favourite = 'a' }
        policies.pack.plugin = 'best-fit'\npolicies.p.rank = ['first', 'pack']";
    let sandbox =
        Sandbox::small(&format!("{others}\npolicies.first = {{ {broken}, fallback = 'left' }}"));
    assert_eq!(sandbox.nodes_chosen(""), "b a a");
    let summary = sandbox.berth("run --json").json();
    assert_eq!(
        [&summary["faults"][0]["instance"], &summary["faults"][0]["fallback"]],
        ["first", "left"]
    );
    for operation in ["p.decision", "first.score", "left.score", "pack.score"] {
        assert!(summary["operations"][operation]["count"].as_u64() > Some(0), "{operation}");
    }
    sandbox.configure(&format!("{others}\npolicies.first = {{ {broken} }}"));
    sandbox.berth("run").exits(3).says(&["`first`", "a staged error in placed"]);
}

#[test]
fn a_queue_takes_the_rows_of_its_namespaces() {
    let config = "default_policy = 'a'\nqueues.ads = { policy = 'b', namespaces = ['ads'] }
        policies.a = { plugin = PUPPET, config.favourite = 'a' }
        policies.b = { plugin = PUPPET, config.favourite = 'b' }";
    let requests = "name,cpu,namespace,queue\n1,1,ads,\n2,1,web,\n3,1,web,ads\n4,1,,ads\n";
    assert_eq!(Sandbox::with("name,cpu\na,9\nb,9\n", requests, config).nodes_chosen(""), "b a a b");
}
