//! Keys and signatures, and that no code runs before they are checked.

use std::fs;

use serde_json::json;

use crate::support::apiserver::FakeCluster;
use crate::support::kube::{node, pod};
use crate::support::{Sandbox, build};

/// A sandbox with the keys `ours` and `theirs`, and the line of config that trusts the first.
fn with_keys(sandbox: &Sandbox) -> String {
    sandbox.key("theirs");
    format!("host.trusted_keys = ['{}']\n", sandbox.key("ours"))
}

#[test]
fn no_code_runs_from_a_bundle_that_is_unsigned_altered_or_signed_by_another_key() {
    let sandbox = Sandbox::small("");
    let trust = with_keys(&sandbox);
    sandbox.marking_bundle("good.berth", "+", "--sign ours.key");
    sandbox.marking_bundle("foreign.berth", "-", "--sign theirs.key --vendor theirs");
    sandbox.marking_bundle("unsigned.berth", "-", "").marking_bundle(
        "altered.berth",
        "-",
        "--vendor x",
    );
    let signature = sandbox.read("good.berth.minisig");
    sandbox
        .write("altered.berth.minisig", &signature)
        .write("cut.berth.minisig", &signature[..100]);
    sandbox.write("recommented.berth.minisig", signature.replace("hashed", "edited"));
    for copy in ["cut.berth", "recommented.berth"] {
        fs::copy(sandbox.path("good.berth"), sandbox.path(copy)).unwrap();
    }
    for (file, why) in [
        ("unsigned.berth", "has no signature"),
        ("libmarking.so", "has no signature"),
        ("altered.berth", "does not match"),
        ("recommented.berth", "does not match"),
        ("cut.berth", "signature is damaged"),
        ("foreign.berth", "which is not trusted"),
    ] {
        for place in [
            "policies.p.plugin = 'FILE'",
            "policies.p.plugin = 'spread'\nhost.system_interceptors = ['FILE']",
        ] {
            sandbox.configure(&format!("{trust}{}", place.replace("FILE", file)));
            for command in [
                "check",
                "run",
                "compare",
                "size",
                "explain r1",
                "serve",
                "plugin test --config berth.toml",
            ] {
                sandbox.berth(command).exits(2).says(&[file, why]);
            }
        }
        for command in ["install", "verify"] {
            sandbox.berth(&format!("plugin {command} {file} --key ours.pub")).exits(2).says(&[why]);
        }
        assert!(!sandbox.code_has_run() && !sandbox.store().join("installed").exists(), "{file}");
    }
    let wrong_hash = build::sha256(sandbox.path("good.berth"));
    sandbox
        .berth(&format!("plugin install unsigned.berth --sha256 {wrong_hash}"))
        .exits(2)
        .says(&["not the pinned"]);
    sandbox.berth("plugin verify good.berth --key theirs.pub --key ours.pub").ok();
    assert!(!sandbox.code_has_run());

    assert_eq!(
        sandbox.configure(&format!("{trust}policies.p.plugin = 'good.berth'")).nodes_chosen(""),
        "b b a"
    );
    assert!(sandbox.code_has_run());
    sandbox.berth("plugin sign libmarking.so --key ours.key").ok();
    assert_eq!(
        sandbox.configure(&format!("{trust}policies.p.plugin = 'libmarking.so'")).nodes_chosen(""),
        "a a b"
    );
}

#[test]
fn a_mistake_in_trusted_keys_lets_no_code_run() {
    let sandbox = Sandbox::small("");
    let key = sandbox.marking_bundle("p.berth", "+", "").key("ours");
    for (line, why) in [
        ("host.trusted_keys = []", "has no signature"),
        ("host.trusted_keys = ['ours.pub']", "not a public key"),
        ("host.trusted_keys = 'KEY'", "expected a list"),
        ("host.trusted-key = ['KEY']", "unknown key"),
        ("trusted_keys = ['KEY']", "unknown key"),
    ] {
        sandbox.configure(&format!("{}\npolicies.p.plugin = 'p.berth'", line.replace("KEY", &key)));
        sandbox.berth("check").exits(2).says(&[why]);
        assert!(!sandbox.code_has_run(), "{line}");
    }
    sandbox.configure("host.trusted_keys = []\npolicies.p.plugin = 'spread'").berth("run").ok();
}

#[test]
fn the_store_keeps_the_signature_and_each_start_checks_it() {
    let sandbox = Sandbox::small("");
    sandbox.configure(&format!("{}policies.p.plugin = 'faulty'", with_keys(&sandbox)));
    sandbox.marking_bundle("other.berth", "-", "").marking_bundle("p.berth", "+", "");
    sandbox.berth("plugin install p.berth").ok();
    sandbox.code_has_run();
    sandbox.berth("run").exits(2).says(&["has no signature", "install it again"]);
    assert!(!sandbox.code_has_run());

    sandbox.berth("plugin sign p.berth --key ours.key").ok();
    let hash = build::sha256(sandbox.path("p.berth")).to_uppercase();
    sandbox
        .berth(&format!("plugin install p.berth --key ours.pub --sha256 {hash}"))
        .ok()
        .prints(&["already installed", "(checked)"]);
    fs::remove_file(sandbox.path("p.berth.minisig")).unwrap();
    assert_eq!(sandbox.nodes_chosen(""), "b b a");

    sandbox.code_has_run();
    fs::copy(sandbox.path("other.berth"), sandbox.store().join("installed/faulty@1.0.0")).unwrap();
    sandbox.berth("run").exits(2).says(&["has no signature"]);
    assert!(!sandbox.code_has_run());
}

#[test]
fn inspect_runs_no_code_of_a_bundle_unless_it_is_asked() {
    let sandbox = Sandbox::new();
    sandbox.key("ours");
    sandbox.marking_bundle("p.berth", "+", "--vendor Acme --licence MIT --sign ours.key");
    sandbox.berth("plugin install p.berth").ok().prints(&["not checked"]);
    sandbox.code_has_run();
    let shown = sandbox.berth("plugin inspect p.berth").ok();
    shown.prints(&[
        "kind policy",
        "ABI 1.0\nvendor Acme\nlicence MIT",
        "signature names the key",
        "files lib/",
        "sign number -1",
    ]);
    let from_manifest = sandbox.berth("plugin inspect faulty --json").json();
    fs::copy(sandbox.path("libmarking.so"), sandbox.path("disguised.berth")).unwrap();
    sandbox.berth("plugin inspect disguised.berth").exits(2).says(&["is named as a bundle"]);
    assert!(!sandbox.code_has_run());

    assert_eq!(sandbox.berth("plugin inspect p.berth --load --json").json(), from_manifest);
    assert!(sandbox.code_has_run());
    sandbox.berth("plugin inspect libmarking.so").ok().prints(&["sign number -1"]);
    assert!(sandbox.code_has_run());
}

#[test]
fn each_reload_checks_the_signature_and_a_new_one_is_noticed() {
    let cluster = FakeCluster::with(["a", "b"].map(|name| node(name, 8, json!({}))));
    let sandbox = &cluster.sandbox;
    let trust = with_keys(sandbox);
    sandbox.marking_bundle("next.berth", "-", "--sign ours.key").marking_bundle(
        "p.berth",
        "+",
        "--sign ours.key",
    );
    let berth = cluster.serve(&format!("{trust}policies.p.plugin = 'p.berth'"));
    let chosen = |name: &str| berth.chosen(pod(name, "1", json!({})), &["a", "b"]);
    assert_eq!(chosen("first"), "b");

    sandbox.code_has_run();
    fs::rename(sandbox.path("next.berth"), sandbox.path("p.berth")).unwrap();
    berth.await_metric("reloads_total{result=\"failed\"}", 1.0);
    assert!(!sandbox.code_has_run() && berth.process.log().contains("does not match"));
    assert_eq!(chosen("second"), "b");

    fs::rename(sandbox.path("next.berth.minisig"), sandbox.path("p.berth.minisig")).unwrap();
    berth.await_metric("reloads_total{result=\"ok\"}", 1.0);
    assert_eq!(chosen("third"), "a");
}

#[test]
fn a_key_is_private_is_never_overwritten_and_needs_its_password() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = Sandbox::new();
    sandbox.faulty("libp.so", &[]).berth("plugin keygen").exits(2).says(&["needs a password"]);
    sandbox
        .berth_with(("BERTH_KEY_PASSWORD", "open"), "plugin keygen")
        .ok()
        .prints(&["trusted_keys = [\"RW"]);
    assert_eq!(sandbox.path("berth.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.berth("plugin keygen --no-password").exits(2).says(&["berth.key is there already"]);

    let pack = "plugin pack libp.so -o p.berth --sign berth.key";
    sandbox.berth_with(("BERTH_KEY_PASSWORD", "shut"), pack).exits(2).says(&["Wrong password"]);
    sandbox
        .berth("plugin pack libp.so -o p.berth --sign berth.pub")
        .exits(2)
        .says(&["it is a public key"]);
    assert!(!sandbox.path("p.berth").exists());
    sandbox
        .berth_with(("BERTH_KEY_PASSWORD", "open"), pack)
        .ok()
        .prints(&["wrote p.berth.minisig"]);
    sandbox.berth("plugin verify p.berth --key berth.pub").ok();
    sandbox.key("plain");
    for secret in ["berth.key", "plain.key"] {
        sandbox
            .write("data/innocent", sandbox.read(secret))
            .write("data/key.pub", sandbox.read("berth.pub"));
        sandbox
            .berth("plugin pack libp.so --data data")
            .exits(2)
            .says(&["innocent", "it is a secret key"]);
    }

    // As an editor on Windows saves them.
    for file in ["berth.pub", "p.berth.minisig"] {
        sandbox.write(file, format!("\u{feff}{}\r\n", sandbox.read(file).replace('\n', "\r\n")));
    }
    sandbox.berth("plugin verify p.berth --key berth.pub").ok();
    sandbox
        .berth("plugin pack libp.so -o p.berth --vendor other")
        .ok()
        .says(&["is of an earlier bundle"]);
    sandbox.berth("plugin install p.berth").exits(2).says(&["altered or rebuilt"]);
}

#[test]
#[ignore = "needs minisign"]
fn keys_and_signatures_pass_both_ways_between_berth_and_minisign() {
    let sandbox = Sandbox::small("");
    let minisign = |arguments: &str| {
        build::succeed(
            sandbox
                .command("sh")
                .args(["-c", &format!("printf 'pw\\npw\\n' | minisign {arguments}")]),
        )
    };
    let berth = |arguments: &str| sandbox.berth_with(("BERTH_KEY_PASSWORD", "pw"), arguments).ok();
    berth("plugin keygen a.key");
    berth("plugin keygen b.key --no-password");
    minisign("-G -s c.key -p c.pub");
    minisign("-G -W -s d.key -p d.pub");
    for name in ["a", "b", "c", "d"] {
        sandbox.faulty("libp.so", &[]);
        berth(&format!("plugin pack libp.so -o p.berth --sign {name}.key"));
        assert!(minisign(&format!("-V -p {name}.pub -m p.berth")).contains("signature verified"));

        minisign(&format!("-S {} -s {name}.key -m p.berth", if name == "d" { "-l" } else { "" }));
        let whole_file = sandbox.read(&format!("{name}.pub"));
        sandbox.configure(&format!(
            "host.trusted_keys = [{whole_file:?}]\npolicies.p.plugin = 'p.berth'"
        ));
        berth("run");
    }
}
