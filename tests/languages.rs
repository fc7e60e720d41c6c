//! Plugins in C++ and Go, whose runtimes have habits of their own.

use std::path::Path;
use std::process::Command;

use crate::support::{Sandbox, build, checkout};

fn compile_statics(sandbox: &Sandbox, library: &str, direction: i32) {
    let mut command = sandbox.command("g++");
    command.args(["-shared", "-fPIC", "-o", library, &format!("-DDIRECTION={direction}"), "-I"]);
    let paths = ["plugin-api/include", "tests/fixtures/inline-statics.cpp"];
    build::succeed(command.args(paths.map(|path| checkout().join(path))));
}

/// A tool whose Go builds share one cache.
fn with_go(sandbox: &Sandbox, tool: &str) -> Command {
    let mut command = sandbox.command(tool);
    command.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"));
    command
}

/// Builds a copy of one of `examples/plugins` with its Makefile.
fn make_example(sandbox: &Sandbox, name: &str) -> String {
    for file in std::fs::read_dir(checkout().join("examples/plugins").join(name)).unwrap().flatten()
    {
        let copy = format!("{name}/{}", file.file_name().display());
        sandbox.write(&copy, std::fs::read(file.path()).unwrap());
    }
    let include = format!("INCLUDE={}", checkout().join("plugin-api/include").display());
    build::succeed(with_go(sandbox, "make").args(["-B", "-C", name, &include]));
    format!("{name}/lib{}{}", name.replace('-', "_"), std::env::consts::DLL_SUFFIX)
}

#[test]
#[ignore = "needs a C++ compiler"]
fn two_builds_of_a_cpp_plugin_each_decide_as_they_do_alone() {
    let requests = "name,cpu,policy\nr1,1,large\nr2,1,small\n";
    let sandbox = Sandbox::with("name,cpu\na,4\nb,8\n", requests, "");
    for (name, direction) in [("large", 1), ("small", -1)] {
        compile_statics(&sandbox, &format!("lib{name}.so"), direction);
        sandbox.berth(&format!("plugin pack lib{name}.so -o lib{name}.berth")).ok();
    }
    for ending in ["so", "berth", "so"] {
        sandbox.configure(&format!(
            "policies.large.plugin = 'liblarge.{ending}'\npolicies.small.plugin = 'libsmall.{ending}'"
        ));
        assert_eq!(sandbox.nodes_chosen(""), "b a", "{ending}");
    }
    assert!(!sandbox.berth("run").ok().stderr.contains("damaged"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_exception_that_escapes_names_the_instance_hook_and_request() {
    let sandbox = Sandbox::small("policies.p.plugin = 'libp.so'");
    compile_statics(&sandbox, "libp.so", 0);
    sandbox.berth("run").exits(3).says(&[
        "policy `p` (plugin libp.so) failed in `score`, iteration 1, request `r1`: let an exception escape",
    ]);
}

#[test]
#[ignore = "needs a C++ compiler and Go"]
fn the_examples_in_cpp_and_go_conform_and_run_together() {
    let requests = "name,cpu,memory,policy\nr1,1,1Gi,go\nr2,1,1Gi,cpp\nr3,1,1Gi,cpp\nr4,1,6Gi,go\n";
    let sandbox = Sandbox::with("name,cpu,memory\na,4,4Gi\nb,4,8Gi\n", requests, "");
    let [cpp, go] = ["fewest-residents", "most-memory"].map(|name| make_example(&sandbox, name));
    for library in [&cpp, &go] {
        sandbox.berth(&format!("plugin test {library}")).ok();
    }
    sandbox.configure(&format!(
        "policies.cpp = {{ plugin = '{cpp}', config.most = 1 }}\npolicies.go = {{ plugin = '{go}', config.reserve_gib = 2 }}"
    ));
    assert_eq!(sandbox.nodes_chosen(""), "b a");
}

/// With `libp.so`, a C policy that calls Go.
fn calling_go(config: &str, flaw: &str) -> Sandbox {
    let nodes: String = (0..50).map(|index| format!("n{index},1000\n")).collect();
    let requests: String = (0..1000).map(|index| format!("r{index},1\n")).collect();
    let sandbox =
        Sandbox::with(&format!("name,cpu\n{nodes}"), &format!("name,cpu\n{requests}"), config);
    let mut go = with_go(&sandbox, "go");
    go.args(["build", "-buildmode=c-shared", "-o", "libgarbage.so"]);
    build::succeed(go.arg(checkout().join("tests/fixtures/garbage.go")));
    let run_path = format!("-Wl,-rpath,{}", sandbox.path("").display());
    sandbox.faulty("libp.so", &[flaw, "-include", "libgarbage.h", "-L.", "-lgarbage", &run_path]);
    sandbox
}

#[test]
#[ignore = "needs Go"]
fn the_profiler_does_not_crash_a_go_runtime() {
    let config = "policies.p.plugin = 'libp.so'\ninterceptors = [{ plugin = 'profiler' }]";
    let sandbox = calling_go(config, "-DSCORE=Churn()");
    for _ in 0..12 {
        sandbox.berth("run").ok().says(&["wrote", "profile.svg"]);
    }
}

#[test]
#[ignore = "needs Go"]
fn a_panic_or_an_exit_on_a_goroutine_is_blamed_on_its_plugin() {
    let config = "policies.go = { plugin = 'libp.so', shadow = true }
        policies.p = { plugin = PUPPET, config.mischief = { hook = 'placed', does = 'hang' } }";
    for (function, how) in [("PanicOnAGoroutine", "SIGABRT"), ("ExitOnAGoroutine", "status 1")] {
        let sandbox = calling_go(config, &format!("-DSCORE=({function}(), 0)"));
        sandbox.berth("run").exits(3).says(&["policy `go`", "on a thread of its own", how]);
    }
}
