//! A plugin keeps loading: ABI 1.0 and 1.1 as frozen, and a test-only 1.2 that has grown by appending.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::copy::Tree;
use crate::support::{Ran, Running, Sandbox, build, checkout};

const THIS_HOST: &str = env!("CARGO_BIN_EXE_berth");

fn run_on(host: impl AsRef<Path>, sandbox: &Sandbox) -> Ran {
    Running::start(sandbox.command(host.as_ref()).arg("run")).wait().ok()
}

/// The frozen policy and interceptor, in Rust and then in C.
fn frozen(sandbox: &Sandbox) -> [[String; 2]; 2] {
    let frozen = checkout().join("tests/abi-1.0");
    let rust =
        ["frozen-policy", "frozen-interceptor"].map(|name| build::outside_crate(&frozen, name));
    let c = [1, 2].map(|kind| {
        let (library, include) =
            (format!("./libfrozen{kind}.so"), format!("-I{}/vendor", frozen.display()));
        sandbox.compile(&library, "tests/abi-1.0/probe.c", &[&include, &format!("-DKIND={kind}")]);
        library
    });
    [rust, c]
}

/// Has the frozen probes report every field of a replay in which each one has a value.
fn assert_frozen_plugins_work(host: impl AsRef<Path>) {
    let nodes = "name,cpu,memory,gpu,gpu_model,partition,labels,resource:fpga\nc,16,9B,2,T4,p,zone=x,3\na,4,9B,2,T4,p,zone=x,3\nb,8,9B,2,T4,p,zone=x,3\n";
    let requests = "name,cpu,memory,gpu,gpu_model,partition,selector,resource:fpga,labels,queue,priority,arrival,duration,namespace,owner\n\
                    r,1,2B,0.25,T4,p,zone=x,1,team=red,q,7,5,3,ns,Job/j\n";
    let sandbox = Sandbox::with(nodes, requests, "");
    sandbox.write("events.csv", "time,node,event\n8,a,lost\n");
    for [policy, interceptor] in frozen(&sandbox) {
        sandbox.configure(&format!(
            "seed = 3\ncluster.events = 'events.csv'\nqueues.q = {{}}\ninterceptors = [{{ name = 'i', plugin = '{interceptor}' }}]\n\
             policies.p = {{ plugin = '{policy}', config = {{ word = 'hi', number = 2.5 }} }}"
        ));
        let expected = [
            "p start p hi 2.5 seed=3 live=0",
            "i context replay-p-3 0 5000000 0",
            "p changed 0 0 1 5000000",
            "p changed 1 0 1 5000000",
            "p changed 2 0 1 5000000",
            "i context replay-p-3 1 5000000 0",
            "p wake 5000000",
            "p mix 1000 1",
            "p demand 1000 2 250 1 T4 x p",
            "p request 0 r q 7 5000000 ns Job/j",
            "p node b 1 T4 p x 1",
            "p room 8000 7 2 750 16000",
            "p placed 1 5000000 5000000 3",
            "i context replay-p-3 1 5000000 0",
            "i decision 0 r 2 1 p 64",
            "i context replay-p-3 2 8000000 0",
            "p released r 0",
            "p changed 1 1 4 8000000",
            "i context replay-p-3 2 8000000 0",
            "i release 0",
            "i change 4",
            "i context replay-p-3 2 8000000 0",
        ];
        assert_eq!(
            run_on(&host, &sandbox).prints(&["p.placements 1"]).logged("probe"),
            expected,
            "{policy}"
        );
    }
}

#[test]
fn plugins_built_from_frozen_abi_1_0_see_every_field() {
    assert_frozen_plugins_work(THIS_HOST);
}

/// Has the frozen probes of 1.1 report what came with it.
fn assert_plugins_of_1_1_work(host: impl AsRef<Path>) {
    let nodes: String =
        (0..1024).map(|id| format!("n{id},4,spot=yes:PreferNoSchedule,note=x\n")).collect();
    let requests = "name,cpu,user,priority,estimate,count,within,arrival,duration\ng,1,u,3,90,2,metadata.name,5,3\nr,2,u,3,90,1,,9,3\n";
    let sandbox = Sandbox::with(&format!("name,cpu,taints,annotations\n{nodes}"), requests, "");
    let frozen = checkout().join("tests/abi-1.1");
    sandbox.compile(
        "libprobe.so",
        "tests/abi-1.1/probe.c",
        &[&format!("-I{}/vendor", frozen.display())],
    );
    for probe in [build::outside_crate(&frozen, "frozen-probe"), "./libprobe.so".into()] {
        sandbox.configure(&format!("queue_policy = 'p'\nkubernetes.soft_preferences = 'ignore'\npolicies.p.plugin = '{probe}'"));
        let mut logged = run_on(&host, &sandbox).prints(&["placed 3"]).logged("probe");
        logged.sort();
        logged.dedup();
        let expected = [
            "p job g Arrived 2 2000 90 3 at 5",
            "p job g Finished 2 2000 90 3 at 8",
            "p job g Started 2 2000 90 3 at 5",
            "p job r Arrived 1 2000 90 3 at 9",
            "p job r Finished 1 2000 90 3 at 12",
            "p job r Started 1 2000 90 3 at 9",
            "p placed u 90 2 spot x",
            "p placed u 90 none spot x",
            "p range 4000 4000 u",
        ];
        assert_eq!(logged, expected, "{probe}");
    }
}

#[test]
fn plugins_built_from_frozen_abi_1_1_see_what_came_with_it() {
    assert_plugins_of_1_1_work(THIS_HOST);
}

#[test]
fn a_policy_on_this_sdk_touches_nothing_past_the_structs_of_abi_1_0() {
    let (sandbox, root) = (Sandbox::new(), checkout());
    let mut compiler = sandbox.command("cc");
    compiler
        .args(["-o", "host", "-I"])
        .args([root.join("tests/abi-1.0/vendor"), root.join("tests/fixtures/first-host.c")]);
    build::succeed(compiler.arg("-ldl"));
    let config = r#"{ "is_cached": true, "wakes_on": "" }"#;
    let said =
        build::succeed(sandbox.command(sandbox.path("host")).args([&build::curious(), config]));
    assert_eq!(
        said,
        "curious can wake: false\ndepends on 0\ncurious a sees `` 7 `` None None [] None 0 0\n"
    );
}

#[test]
fn a_policy_sees_every_field_of_abi_1_1() {
    let nodes = "name,cpu,taints,annotations\na,4,spot=yes:PreferNoSchedule,\"note=x=1, y=2\"\n";
    let requests =
        "name,cpu,user,namespace,priority,estimate,count,within\ng,1,u,n,3,90,2,metadata.name\n";
    let sandbox =
        Sandbox::with(nodes, requests, "policies.p = { plugin = CURIOUS, config.wakes_on = '' }");
    let sees = |waiting| {
        format!(
            r#"p a sees `u` 3 `n` Some(90s) Some(("g", 2, Some("metadata.name"))) [("spot", "yes", PreferNoSchedule)] Some("x=1, y=2") 4000 {waiting}"#
        )
    };
    let logged = sandbox.berth("run").ok().logged("curious");
    assert_eq!(logged, ["p can wake: true", "p is awake", &sees(2), &sees(1)]);
}

#[test]
fn a_cached_policy_sees_the_fields_that_it_declares_and_keeps_scores_for_each_value() {
    let rows = ["a", "b", "a", "b", "b", "a"]
        .iter()
        .enumerate()
        .map(|(id, user)| format!("r{id},1,{user},n,3,9\n"));
    let requests =
        format!("name,cpu,user,namespace,priority,estimate\n{}", rows.collect::<String>());
    let sandbox = Sandbox::with(
        "name,cpu\na,8\nb,8\n",
        &requests,
        "policies.p = { plugin = CURIOUS, config.is_cached = true }",
    );
    assert_eq!(sandbox.nodes_chosen(""), "a b a b b a");
    assert_eq!(
        sandbox.berth("run").logged("curious")[0],
        "p a sees `a` 3 `` None None [] None 0 0"
    );
}

#[test]
fn only_a_policy_of_abi_1_1_hears_of_a_change_of_annotations() {
    let nodes = "name,cpu,gpu,gpu_model,labels,resource:fpga\na,4,2,T4,zone=x,1\n";
    let requests = "name,gpu,gpu_model,selector,resource:fpga,labels\nr,1,T4,zone=x,1,team=red\n";
    let sandbox = Sandbox::with(nodes, requests, "");
    sandbox.write("events.csv", "time,node,event,cpu,gpu,gpu_model,labels,resource:fpga,annotations\n5,a,change,4,2,T4,zone=x,1,note=hot\n");
    let old = &frozen(&sandbox)[1][0];
    let config = format!(
        "cluster.events = 'events.csv'\npolicies.new.plugin = CURIOUS
        policies.old = {{ plugin = '{old}', shadow = true, config = {{ word = '', number = 0 }} }}"
    );
    let ran = sandbox.configure(&config).berth("run").ok();
    assert_eq!(ran.logged("changed"), ["new a None", "new a Some(\"hot\")"]);
    assert_eq!(ran.logged("probe changed").len(), 1);
}

/// Today's tree, with a hook, a node column, a request field, an output field and a callback
/// appended, and a host that provides them.
static NEXT: LazyLock<PathBuf> = LazyLock::new(|| {
    let parts = [
        "Cargo.toml",
        "Cargo.lock",
        "LICENSE-APACHE",
        "LICENSE-MIT",
        "host",
        "plugin-api",
        "plugins/best-fit",
        "plugins/weights",
        "examples/quickstart",
    ];
    let mut tree = Tree::of(&parts);
    tree.replace(
        "Cargo.toml",
        ", \"tests/fixtures/curious\", \"tests/fixtures/puppet\", \"tests/fixtures/witness\"",
        "",
    )
    .replace("host/build.rs", "\"--locked\"", "\"--offline\"")
    .replace("host/src/config", "[&str; 2] = [\"timer\", \"resources\"]", "[&str; 0] = []")
    .replace("plugin-api/Cargo.toml", "version = \"1.1.0\"", "version = \"1.2.0\"")
    .replace("plugin-api", "ABI_MINOR: u32 = 1", "ABI_MINOR: u32 = 2")
    .replace("plugin-api", "BERTH_ABI_MINOR 1", "BERTH_ABI_MINOR 2");
    let rust_and_c = [
        (
            "Policy",
            "ceilings: Out<Ceilings>,\n        ) -> Status,\n    >,",
            "greet: Option<unsafe extern \"C\" fn(instance: Instance) -> Status>",
            "BerthStatus (*greet)(BerthInstance)",
            "greet: None",
        ),
        (
            "Cluster",
            "pub waiting: Slice<Ptr<Request>>,",
            "racks: *const u32",
            "const uint32_t *racks",
            "racks: (&[4u32, 5]).as_ptr()",
        ),
        (
            "Request",
            "pub gang: Ptr<Gang>,",
            "deadline: *const i64",
            "const int64_t *deadline",
            "deadline: &7",
        ),
        (
            "Scores",
            "pub refused: *mut u8,",
            "remark: *mut u8",
            "uint8_t *remark",
            "remark: &mut remark",
        ),
        (
            "Host",
            "pub rank_group: Option<unsafe extern \"C\" fn(host: Ptr<Host>, rank: Ptr<GroupRank>)>,",
            "twice: Option<extern \"C\" fn(number: u32) -> u32>",
            "uint32_t (*twice)(uint32_t)",
            "twice: { extern \"C\" fn twice(number: u32) -> u32 { 2 * number } Some(twice) }",
        ),
    ];
    for (name, last_field, rust, c, value) in rust_and_c {
        let file =
            if name == "Policy" { "plugin-api/src/abi/plugin.rs" } else { "plugin-api/src/abi" };
        tree.append(file, last_field, &format!(" pub {rust},"))
            .replace(
                "plugin-api/include",
                &format!("}} Berth{name};"),
                &format!("{c}; }} Berth{name};"),
            )
            .append("", &format!("struct_size: size_of::<abi::{name}>(),"), &format!(" {value},"));
    }
    let (calls, after_score) = ("host/src/plugin/policy.rs", "self.refuse_requests(Hook::Score)?;");
    let greeting = "if let Some(greet) = instance.library.policy.greet { instance.call(Hook::Declare, |state| unsafe { greet(state) })?; }";
    tree.replace(calls, "let mut scores = abi::Scores", "let mut remark = 0; let mut scores = abi::Scores")
        .replace(calls, after_score, &format!("tracing::info!(instance = self.instance.name(), \"newer remark {{remark}}\"); {after_score}"))
        .append(calls, "pub fn declare(mut instance: Instance) -> Result<Self> {", greeting)
        // The newer plugin fills its table in by hand.
        .append("plugin-api/src/export", "pub struct Table(", "pub ")
        .add_plugin("newer", "tests/fixtures/abi-1.2/newer.rs")
        .replace("Cargo.toml", "exclude = [", "exclude = [\"newer\", ")
        .write("abi-1.2")
});

/// The policy of ABI 1.2, in Rust and in C.
fn newer(sandbox: &Sandbox) -> [String; 2] {
    sandbox.compile(
        "libnewer.so",
        "tests/fixtures/abi-1.2/newer.c",
        &[&format!("-I{}/plugin-api/include", NEXT.display())],
    );
    [build::outside_crate(&NEXT.join("newer"), "newer"), "./libnewer.so".into()]
}

/// Runs an old and a new plugin in one process, loaded in either order.
fn assert_old_and_new_work_together(host: impl AsRef<Path>, expected: &[&str]) {
    // With all that the old probe reads.
    let nodes =
        "name,cpu,gpu,gpu_model,labels,resource:fpga\na,4,2,T4,zone=x,1\nb,4,2,T4,zone=x,1\n";
    let requests = "name,gpu,gpu_model,selector,resource:fpga,labels,policy\nr,1,T4,zone=x,1,team=red,new\ns,1,T4,zone=x,1,team=red,old\n";
    let sandbox = Sandbox::with(nodes, requests, "");
    for (new, [old, _]) in newer(&sandbox).into_iter().zip(frozen(&sandbox)) {
        let mut tables = [
            format!("policies.new.plugin = '{new}'\n"),
            format!(
                "policies.old = {{ plugin = '{old}', config = {{ word = '', number = 0 }} }}\n"
            ),
        ];
        for _ in 0..2 {
            tables.reverse();
            let ran = run_on(&host, sandbox.configure(&tables.concat())).prints(&["placed 2"]);
            assert_eq!(ran.logged("newer"), expected, "{new}");
        }
    }
}

#[test]
fn a_newer_plugin_works_on_this_host_beside_an_old_one() {
    assert_old_and_new_work_together(THIS_HOST, &["new sees 0 0 0"]);
}

#[test]
#[ignore = "builds a second host, which takes minutes"]
fn old_plugins_work_on_a_newer_host_beside_a_new_one() {
    let target = NEXT.join("target");
    build::succeed(
        build::cargo(&NEXT, &["build", "--package=berth-host"]).env("CARGO_TARGET_DIR", &target),
    );
    let host = target.join("debug/berth");
    assert_frozen_plugins_work(&host);
    assert_plugins_of_1_1_work(&host);
    assert_old_and_new_work_together(
        &host,
        &["new greeted", "new sees 5 7 42", "new remark 9", "old remark 0"],
    );
}

#[test]
fn a_changed_layout_is_refused_in_a_few_lines() {
    for (name, old, new, difference) in [
        (
            "swapped",
            "    pub name: Str,\n    pub queue: Str,",
            "    pub queue: Str,\n    pub name: Str,",
            "it has the field `queue`, where Berth has `name`",
        ),
        (
            "retyped",
            "    pub consecutive: u32,",
            "    pub consecutive: i32,",
            "consecutive` it has the type `i32`, where Berth has `u32`",
        ),
        ("unchecked", "CheckTypeLayout::Yes", "CheckTypeLayout::No", "without a type layout"),
    ] {
        let root = Tree::of(&["plugin-api"])
            .replace("plugin-api/src", old, new)
            .add_plugin(name, "examples/plugins/roomiest/src/lib.rs")
            .write(name);
        let library = build::outside_crate(&root.join(name), name);
        let ran = Sandbox::new().berth(&format!("plugin inspect {library}")).exits(2).says(&[
            &library,
            difference,
            "rebuild it",
        ]);
        assert!(ran.stderr.lines().count() <= 4, "{}", ran.stderr);
    }
}
