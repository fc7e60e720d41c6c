//! Whatever status a hook returns and whatever it writes, the host trusts none of it.

use crate::support::{Sandbox, build, checkout};

fn with_flaws(options: &[&str]) -> Sandbox {
    let sandbox = Sandbox::small("policies.p.plugin = './libp.so'");
    sandbox.faulty("libp.so", options);
    sandbox
}

#[test]
fn any_safe_hook_can_say_that_it_is_unused() {
    for hook in ["create", "choose_devices", "placed", "released", "node_changed"] {
        let mischief = format!("config.mischief = {{ hook = '{hook}', does = 'unused' }}");
        let sandbox = Sandbox::small(&format!("policies.p = {{ plugin = PUPPET, {mischief} }}"));
        assert_eq!(sandbox.nodes_chosen(""), "a a b", "{hook}");
    }
}

#[test]
fn a_start_that_made_no_instance_under_the_first_sdk_is_refused() {
    let source = std::fs::read_to_string(checkout().join("examples/plugins/roomiest/src/lib.rs"));
    let start = "for Roomiest { fn start(&mut self, _: &Start) -> Result { Err(Error::unused()) }";
    let manifest = std::fs::read_to_string(checkout().join("tests/abi-1.0/policy/Cargo.toml"));
    let sdk = checkout().join("tests/abi-1.0/vendor");
    let manifest = manifest.unwrap().replace("../vendor", sdk.to_str().unwrap());
    let name = manifest.split('"').nth(1).unwrap();

    let sandbox = Sandbox::small("");
    sandbox
        .write("old/Cargo.toml", manifest.replacen(name, "unmade", 1))
        .write("old/src/lib.rs", source.unwrap().replace("for Roomiest {", start));
    let library = build::outside_crate(&sandbox.path("old"), "unmade");
    let ran = sandbox.configure(&format!("policies.p.plugin = '{library}'")).berth("run");
    ran.exits(2).says(&["made no instance", "rebuild it"]);
}

#[test]
fn what_an_unused_hook_wrote_is_ignored() {
    let expected = with_flaws(&[]).placements("");
    for flaw in [
        "-DCHOOSE=devices[0] = 99; return BERTH_UNUSED",
        "-DDECLARE=declaration->key_count = 99; return BERTH_UNUSED",
        "-DDECLARE=declaration->label_keys = (BerthStrSlice){(void *)8, 1}; return BERTH_UNUSED",
    ] {
        assert_eq!(with_flaws(&[flaw]).placements(""), expected, "{flaw}");
    }
    let flaw = "-DEXPLAIN=*reason = (BerthStr){(void *)8, 1}; return BERTH_UNUSED";
    with_flaws(&["-DREFUSES=1", flaw]).berth("explain r1").ok().prints(&["refused it."]);
}

#[test]
fn a_bad_output_is_blamed_on_the_hook_that_wrote_it() {
    for (flaw, status, complaint) in [
        (
            "-DCHOOSE=devices[0] = 99",
            3,
            "`choose_devices`, iteration 1, request `r1`: chose device 99",
        ),
        ("-DCHOOSE=return -7", 3, "returned status -7 without a message"),
        (
            "-DDECLARE=declaration->label_keys = (BerthStrSlice){(void *)8, 1}",
            3,
            "failed in `declare`",
        ),
        ("-DDECLARE=declaration->label_keys.len = -1", 2, "label keys, where 1024 is the most"),
        ("-DDECLARE=declaration->key_count = 0", 2, "declared 0 keys"),
    ] {
        with_flaws(&[flaw]).berth("run").exits(status).says(&["policy `p`", complaint]);
    }
    let sandbox = with_flaws(&["-DREFUSES=1", "-DEXPLAIN=*reason = (BerthStr){(void *)8, 1}"]);
    sandbox.berth("explain r1").exits(3).says(&["failed in `explain_refusal`", "SIGSEGV"]);
}

#[test]
fn a_complaint_from_a_hook_that_succeeded_explains_no_later_failure() {
    let stale = "-DDECLARE=host->fail(host, berth_str(\"stale\"))";
    let ran = with_flaws(&[stale, "-DCHOOSE=return BERTH_FAILED"]).berth("run").exits(3);
    ran.says(&["returned status 1 without a message"]);
}

#[test]
fn a_config_value_can_be_asked_for_with_no_place_to_put_it() {
    let sandbox =
        with_flaws(&["-DCREATE=return !host->config_number(host, berth_str(\"/sign\"), 0)"]);
    sandbox.configure("policies.p = { plugin = './libp.so', config.sign = 1 }").berth("run").ok();
}

#[test]
fn a_plugin_that_writes_to_the_supervisors_socket_gets_an_error_and_no_hang() {
    let sandbox = with_flaws(&["-DCREATE=write(3, \"\\377 stray\\n\", 8)"]);
    sandbox.berth("run").exits(1).says(&["sent a message that cannot be read"]);
}

#[test]
fn a_plugin_that_changes_the_working_directory_moves_no_other_plugins_files() {
    let sandbox = Sandbox::small(
        "policies.p.plugin = './libp.so'\npolicies.q = { plugin = './libq.so', shadow = true }",
    );
    let show = "-DCREATE=host->log(host, BERTH_LOG_WARN, start->config_dir)";
    sandbox.faulty("libp.so", &["-DCREATE=chdir(\"tmp\")"]).faulty("libq.so", &[show]);
    let logged = sandbox.berth("run").ok().logged("/");
    assert!(logged.len() == 1 && !logged[0].contains("/tmp/."), "{logged:?}");
    assert!(!logged[0].trim_end_matches(['.', '/']).ends_with("/tmp"), "{logged:?}");
}
