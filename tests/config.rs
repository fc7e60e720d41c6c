//! Config namespaces, and mistakes in the config.

use crate::support::Sandbox;

#[test]
fn two_instances_of_one_library_each_follow_their_own_config() {
    let config = "default_policy = 'left'
        policies.left = { plugin = PUPPET, config = { chatty = true, favourite = 'a' } }
        policies.right = { plugin = PUPPET, config = { chatty = true, favourite = 'b' } }";
    let sandbox = Sandbox::with(
        "name,cpu\na,9\nb,9\n",
        "name,cpu,policy\n1,1,\n2,1,right\n3,1,left\n4,1,right\n",
        config,
    );
    assert_eq!(sandbox.nodes_chosen(""), "a b a b");
    let ran = sandbox.berth("run").ok();
    assert_eq!(ran.logged("I am"), [r#"left left favourite="a""#, r#"right right favourite="b""#]);
    assert_eq!(ran.logged("from a thread"), [r"left\nerror: forged", r"right\nerror: forged"]);
}

#[test]
fn a_request_beats_its_queue_which_beats_the_default_and_the_option_beats_all() {
    let config = "default_policy = 'a'
        policies.a = { plugin = PUPPET, config.favourite = 'a' }
        policies.b = { plugin = PUPPET, config.favourite = 'b' }
        policies.c = { plugin = PUPPET, config.favourite = 'c' }
        queues = { batch.policy = 'b', plain = {} }";
    let requests = "name,cpu,queue,policy\n1,1,,\n2,1,batch,\n3,1,batch,c\n4,1,plain,\n";
    let sandbox = Sandbox::with("name,cpu\na,9\nb,9\nc,9\n", requests, config);
    assert_eq!(sandbox.nodes_chosen(""), "a b c a");
    assert_eq!(sandbox.nodes_chosen("--policy b"), "b b b b");
    sandbox.berth("run --policy d").exits(2).says(&["there is no policy `d`", "valid are a, b, c"]);
}

#[test]
fn mistakes_of_the_host_the_schemas_the_plugins_and_the_inputs_come_at_once() {
    let config = "sede = 1
default_policy = 'pakc'
[policies.pack]
plugin = 'best-fit'
[policies.pack.config]
weights = { cpu = -1, gpus = 1 }
[policies.mine]
plugin = PUPPET
config.favourite = ''
[policies.typo]
plugin = 'best-fti'
";
    let sandbox = Sandbox::with("name,cpu\nn,4\n", "name,cpu\nr,lots\n", config);
    for command in ["check", "run"] {
        let ran = sandbox.berth(command).exits(2).says(&[
            "unknown key `sede`\n --> berth.toml:3:1",
            "the nearest is `seed`",
            "there is no policy `pakc`\n --> berth.toml:4:18",
            "`policies.pack.config.weights.cpu`: -1 is less than the minimum of 0\n --> berth.toml:8:19",
            "unknown key `policies.pack.config.weights.gpus`\n --> berth.toml:8:23",
            "the nearest is `gpu`",
            "`policies.mine.config.favourite`: must name a node\n  --> berth.toml:11:20",
            "the nearest is `best-fit`",
            "column 2 (`cpu`): `lots` is not a number\n --> requests.csv:2",
        ]);
        assert_eq!((ran.stderr.matches("error:").count(), &*ran.stdout), (7, ""), "{}", ran.stderr);
    }
}

#[test]
fn a_bad_value_is_an_error_on_its_line() {
    for (line, complaint) in [
        ("seed = -1", "a whole number that is not negative"),
        ("workload.mode = 'filll'", "the nearest is `fill`"),
        ("workload.fill_to = 1.3", "only with mode = \"fill\""),
        ("workload.arrival_scale = 0", "must be above 0"),
        ("workload.arrival_scale = nan", "finite"),
        ("workload.shuffle = 'yes'", "expected a boolean"),
        ("host.call_timeout = 'soon'", "is not a duration"),
        ("host.call_timeout = 0", "more than 0"),
        ("host.system_interceptors = ['clock']", "cannot load `clock`"),
        ("queues.q.policy = 'x'", "there is no policy `x`"),
        ("policies.p.fallback = 'p'", "circle"),
        ("policies.p.sha256 = 'abc'", "64 hexadecimal digits"),
        ("policies.p.expected_workload = 'gone.csv'", "gone.csv: cannot read it"),
        ("policies.p.config = 3", "expected a table"),
        ("policies.p.config.weights = { cpu = 0 }", "above 0"),
        ("policies.q = { plugin = 'random', config.seed = 1 }", "takes no keys"),
        ("policies.q = { plugin = PUPPET, config.scores = 'nam' }", "the nearest is `nan`"),
        (
            "policies.q = { plugin = PUPPET, config.mischief = { hook = 'a', does = 'exit', aftr = 1 } }",
            "the nearest is `after`",
        ),
        ("policies.q = {}", "has no `plugin`"),
        ("interceptors = { plugin = 'timer' }", "[[interceptors]]"),
        ("kubernetes = { mode = 'scheduler', scheduler_name = 'My_Own' }", "lower-case letters"),
        ("kubernetes.lease_namespace = 'a.b'", "lower-case letters"),
        ("queue_policy = 'fifo'", "add the table [policies.fifo]"),
        ("seed = = 1", "berth.toml:3"),
    ] {
        let config = format!("{line}\ndefault_policy = 'p'\npolicies.p.plugin = 'best-fit'");
        Sandbox::small(&config).berth("check").exits(2).says(&["berth.toml:3", complaint]);
    }
}

#[test]
fn what_is_missing_is_named() {
    let sandbox = Sandbox::new();
    sandbox.berth("run").exits(2).says(&["berth.toml", "berth init"]);
    sandbox.write("berth.toml", "").berth("run").exits(2).says(&[
        "there is no policy",
        "`cluster.nodes`",
        "`workload.requests`",
    ]);
    let two = "policies.a.plugin = 'spread'\npolicies.b.plugin = 'spread'";
    Sandbox::small(two).berth("run").exits(2).says(&["`default_policy` is needed"]);
}

#[test]
fn paths_start_at_the_config() {
    let sandbox = Sandbox::new();
    sandbox.berth("init deep/down").ok();
    std::fs::copy(crate::support::build::puppet(), sandbox.path("deep/down/libmine.so")).unwrap();
    sandbox.write(
        "deep/down/berth.toml",
        sandbox.read("deep/down/berth.toml") + "[policies.mine]\nplugin = 'libmine.so'\n",
    );
    sandbox.berth("run deep/down/berth.toml --policy mine").ok().prints(&["mine: 600 requests"]);
}

#[test]
fn a_shadow_decides_nothing_and_the_summary_says_how_often_it_disagreed() {
    let sandbox = Sandbox::small(
        "policies.p.plugin = 'best-fit'\npolicies.s = { plugin = 'spread', shadow = true }",
    );
    assert_eq!(sandbox.nodes_chosen(""), "a a b");
    sandbox.berth("run").ok().prints(&["p: 3 requests", "shadow s disagreed on 2 of 3 offers"]);
}
