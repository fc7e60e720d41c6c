//! Bundles that travel through an OCI registry.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::apiserver::FakeCluster;
use crate::support::kube::{node, pod};
use crate::support::registry::{Registry, Scripted, response};
use crate::support::{Ran, Sandbox, build, entries, eventually};

/// The password of `ada` is "open sesame".
const HTPASSWD: &str = "ada:$2y$05$wfcib3WDOPpS6q2u0nb.fOiIbxhxWhMYE9v.ST9l92EUXt/0jqzZi";
const ADA: &str = "YWRhOm9wZW4gc2VzYW1l";

fn log_in(sandbox: &Sandbox, host: &str, auth: &str) {
    sandbox.write(
        "home/.docker/config.json",
        json!({ "auths": { host: { "auth": auth } } }).to_string(),
    );
}

/// The reference by digest that `push` printed.
fn exact(pushed: Ran) -> String {
    pushed.ok().stdout.split('"').nth(1).unwrap().to_owned()
}

#[test]
#[ignore = "needs docker-registry"]
fn a_signed_bundle_is_pushed_installed_and_run_with_and_without_a_password() {
    for has_password in [false, true] {
        let sandbox = Sandbox::small("");
        let auth = json!({ "auth": { "htpasswd": { "realm": "r", "path": sandbox.write("users", HTPASSWD).path("users") } } });
        let registry = Registry::start(&sandbox, if has_password { auth } else { json!({}) });
        let (key, repository) = (sandbox.key("ours"), format!("oci://{}/acme/p", registry.host));
        let (push, install) = (
            format!("plugin push p.berth {repository}"),
            format!("plugin install {repository}:1.0.0 --key {key}"),
        );
        sandbox.marking_bundle("p.berth", "+", "--sign ours.key");
        if has_password {
            for command in [&push, &install] {
                sandbox.berth(command).exits(2).says(&["asks for credentials", "docker login"]);
            }
            log_in(&sandbox, &registry.host, "YWRhOndyb25n");
            sandbox.berth(&push).exits(2).says(&["does not let your credentials push"]);
            log_in(&sandbox, &registry.host, ADA);
        }
        let by_digest = exact(sandbox.berth(&push).prints(&["p:1.0.0, signed by the key"]));
        assert_eq!(exact(sandbox.berth(&push)), by_digest);
        sandbox.berth(&format!("plugin inspect {by_digest}")).ok().prints(&["name faulty"]);
        assert!(!sandbox.code_has_run() && !sandbox.store().exists());

        let chosen = |source: &str| {
            sandbox
                .configure(&format!(
                    "host.trusted_keys = ['{key}']\npolicies.p.plugin = '{source}'"
                ))
                .nodes_chosen("")
        };
        assert_eq!(chosen(&by_digest), "b b a");
        sandbox.berth(&install).ok().prints(&["installed policy faulty@1.0.0", &by_digest]);
        drop(registry);
        sandbox.berth("plugin prune").ok();
        for source in ["faulty", &by_digest, &format!("{repository}:1.0.0")] {
            assert_eq!(chosen(source), "b b a");
        }
        sandbox.berth(&install).exits(2).says(&["cannot reach"]);
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_moved_tag_changes_nothing_until_the_operator_asks() {
    let cluster = FakeCluster::with(["a", "b"].map(|name| node(name, 8, json!({}))));
    let sandbox = &cluster.sandbox;
    let registry = Registry::start(sandbox, json!({}));
    let (key, tag) = (sandbox.key("ours"), format!("oci://{}/p:stable", registry.host));
    let push = |sign, options| {
        exact(
            sandbox
                .marking_bundle("p.berth", sign, options)
                .berth(&format!("plugin push p.berth {tag}")),
        )
    };
    let first = push("+", "--sign ours.key");
    let berth =
        cluster.serve(&format!("host.trusted_keys = ['{key}']\npolicies.p.plugin = '{tag}'"));
    let chosen = |name: &str| berth.chosen(pod(name, "1", json!({})), &["a", "b"]);

    let second = push("-", "--sign ours.key");
    // A damaged copy is fetched again, as what the tag stood for.
    let blobs = sandbox.store().join("fetched/blobs");
    entries(&blobs).iter().for_each(|blob| fs::write(blobs.join(blob), "damaged").unwrap());
    berth.process.signal(Signal::HUP);
    berth.await_metric("reloads_total{result=\"ok\"}", 1.0);
    assert_eq!(chosen("first"), "b");
    let digest = |reference: &str| reference.split_once('@').unwrap().1.to_owned();
    sandbox.berth("plugin list").ok().prints(&[&format!("{tag} {}", digest(&first))]);

    // Looking at a tag shows what would be installed, and changes nothing.
    sandbox.berth(&format!("plugin inspect {tag}")).ok().prints(&[&second]);
    sandbox.berth(&format!("plugin verify {tag} --key {key}")).ok().prints(&[&second]);
    sandbox.berth("plugin list").ok().prints(&[&digest(&first)]);
    sandbox.berth(&format!("plugin install {tag} --key {key}")).ok().prints(&[&second]);
    berth.await_metric("reloads_total{result=\"ok\"}", 2.0);
    assert_eq!(chosen("second"), "a");
    sandbox.berth("plugin prune").ok();
    assert_eq!(entries(&blobs).len(), 3);

    fs::remove_file(sandbox.path("p.berth.minisig")).unwrap();
    push("+", "--vendor other");
    let before = sandbox.store_contents();
    sandbox
        .berth(&format!("plugin install {tag} --key {key} --replace"))
        .exits(2)
        .says(&["has no signature"]);
    assert!(!sandbox.code_has_run());
    sandbox.berth(&format!("plugin install {tag}")).exits(2).says(&["another file is installed"]);
    assert_eq!(sandbox.store_contents(), before);

    berth.stop();
    sandbox.berth(&format!("plugin remove {tag}")).ok();
    sandbox.berth("plugin prune").ok();
    assert_eq!(entries(&blobs), [""; 0]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_missing_tag_or_a_wrong_digest_is_named_and_leaves_the_store_as_it_was() {
    let sandbox = Sandbox::small("policies.p.plugin = 'spread'");
    let registry = Registry::start(&sandbox, json!({}));
    let repository = format!("oci://{}/p", registry.host);
    sandbox
        .marking_bundle("p.berth", "+", "")
        .berth(&format!("plugin push p.berth {repository}:1"))
        .ok();
    sandbox
        .berth(&format!("plugin push libmarking.so {repository}:2"))
        .exits(2)
        .says(&["not a bundle"]);
    let hash = build::sha256(sandbox.path("p.berth"));
    let data = sandbox
        .path(format!("registry/docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]));
    let mut altered = fs::read(&data).unwrap();
    altered[100] ^= 1;
    fs::write(data, altered).unwrap();
    for (ending, why) in [
        (":2", "has no tag `2` in `p`"),
        (&format!("@sha256:{}", "0".repeat(64)), "has no such digest"),
        (":1", "the bundle has the wrong digest"),
    ] {
        assert_refused(&sandbox, &format!("{repository}{ending}"), why);
    }
}

#[test]
#[ignore = "needs docker-registry and openssl"]
fn a_registry_with_tls_needs_a_certificate_that_is_trusted() {
    let sandbox = Sandbox::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for more in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=r -keyout r.key -out r.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        build::succeed(sandbox.command("openssl").args(request.split(' ').chain(more.split(' '))));
    }
    let registry = Registry::start(
        &sandbox,
        json!({ "http": { "tls": { "certificate": "r.pem", "key": "r.key" } } }),
    );
    let (tag, trusting) = (format!("oci://{}/p:1", registry.host), ("SSL_CERT_FILE", "ca.pem"));
    sandbox
        .marking_bundle("p.berth", "+", "")
        .berth(&format!("plugin push p.berth {tag}"))
        .exits(2)
        .says(&["certificate", "SSL_CERT_FILE"]);
    sandbox.berth_with(trusting, &format!("plugin push p.berth {tag}")).ok();
    sandbox.berth_with(trusting, &format!("plugin install {tag}")).ok();
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, reference: &str, why: &str) {
    sandbox.configure("policies.p.plugin = 'spread'").berth("run").ok();
    let before = sandbox.configure(&format!("policies.p.plugin = '{reference}'")).store_contents();
    for command in ["run", &format!("plugin install {reference}")] {
        sandbox.berth(command).exits(2).says(&[reference, why]);
        assert_eq!(sandbox.store_contents(), before, "{why}");
        assert!(!sandbox.code_has_run() && entries(sandbox.path("tmp")).is_empty(), "{why}");
    }
}

/// A bundle, and its manifest as docs/registries.md describes that.
fn artifact(sandbox: &Sandbox) -> (Vec<u8>, Value) {
    let bundle = fs::read(sandbox.marking_bundle("p.berth", "+", "").path("p.berth")).unwrap();
    let describe = |kind: &str, bytes: &[u8]| {
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
        json!({ "mediaType": format!("application/vnd.berth.plugin.{kind}"), "digest": digest, "size": bytes.len() })
    };
    let layers = [describe("bundle.v1.tar+gzip", &bundle)];
    (
        bundle,
        json!({ "schemaVersion": 2, "config": describe("config.v1+json", b"{}"), "layers": layers }),
    )
}

/// What a registry that has only this artifact answers.
fn serve((bundle, manifest): &(Vec<u8>, Value), head: &str) -> Option<Vec<u8>> {
    match head.contains("/blobs/") {
        true => response("200 OK", bundle),
        false => response("200 OK", manifest.to_string().as_bytes()),
    }
}

#[test]
fn a_cut_altered_or_oversized_download_is_named_and_leaves_the_store_as_it_was() {
    let sandbox = Sandbox::small("");
    let artifact = artifact(&sandbox);
    let registry = Scripted::start(move |head| {
        let (mut artifact, is_blob) = (artifact.clone(), head.contains("/blobs/"));
        match head.split('/').nth(2).unwrap_or_default() {
            "cut" if is_blob => return serve(&artifact, head).map(|whole| whole[..1000].to_vec()),
            "short" => artifact.0.truncate(1000),
            "long" => artifact.0.push(0),
            "huge" => artifact.1["layers"][0]["size"] = (1u64 << 40).into(),
            "wordy" => artifact.1["annotations"] = json!({ "a": "x".repeat(5 << 20) }),
            "image" => {
                artifact.1["layers"][0]["mediaType"] =
                    "application/vnd.oci.image.layer.v1.tar".into()
            }
            "escaping" => artifact.1["layers"][0]["digest"] = "sha256:../../installed/x".into(),
            "busy" => {
                return response(
                    "503 Service Unavailable",
                    br#"{"errors": [{"message": "later\u001b"}]}"#,
                );
            }
            _ => {}
        }
        serve(&artifact, head)
    });
    for (name, why) in [
        ("cut:1", "the download was cut short"),
        ("short:1", "cut short after 1000 bytes"),
        ("long:1", "the bundle has the wrong digest"),
        (&format!("p@sha256:{}", "1".repeat(64)), "the manifest has the wrong digest"),
        ("huge:1", "over the limit of 512 MiB"),
        ("wordy:1", "over the limit of 4 MiB"),
        ("image:1", "not a Berth plugin"),
        ("escaping:1", "not a Berth plugin"),
        ("busy:1", "answered 503 Service Unavailable: later\\u{1b}"),
        ("p", "no tag or digest"),
    ] {
        assert_refused(&sandbox, &format!("oci://{}/{name}", registry.host), why);
    }
    sandbox.configure(&format!(
        "host.trusted_keys = []\npolicies.p.plugin = 'oci://{}/p:1'",
        registry.host
    ));
    sandbox.berth("run").exits(2).says(&["has no signature"]);
    assert!(!sandbox.code_has_run() && !sandbox.store().join("fetched").exists());
}

#[test]
fn a_token_comes_from_a_credential_helper_and_goes_to_no_other_host() {
    let sandbox = Sandbox::small("");
    let artifact = artifact(&sandbox);
    let (bundle, tokens) =
        (artifact.0.clone(), Scripted::start(|_| response("200 OK", br#"{"token": "t0ken"}"#)));
    let challenge = format!(
        "401 Unauthorized\r\nwww-authenticate: Bearer realm=\"http://{}/token\",service=\"a, b\"",
        tokens.host
    );
    let (storage_challenge, calls) = (challenge.clone(), Arc::new(AtomicUsize::new(0)));
    let storage = Scripted::start(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => response(&storage_challenge, b""),
        _ => response("200 OK", &bundle),
    });
    let redirect = format!("307 Temporary Redirect\r\nlocation: http://{}/blob", storage.host);
    let registry = Scripted::start(move |head| {
        match (head.contains("Bearer t0ken"), head.contains("/blobs/")) {
            (false, _) => response(&challenge, b""),
            (true, true) => response(&redirect, b""),
            (true, false) => serve(&artifact, head),
        }
    });
    sandbox.write("home/.docker/config.json", r#"{"credsStore": "own"}"#);
    sandbox.write(
        "bin/docker-credential-own",
        "#!/bin/sh\nread host; echo '{\"Username\": \"ada\", \"Secret\": \"open sesame\"}'",
    );
    build::succeed(sandbox.command("chmod").args(["+x", "bin/docker-credential-own"]));
    let install = || {
        sandbox.berth_with(
            ("PATH", "bin"),
            &format!("plugin install oci://{}/acme/p:1", registry.host),
        )
    };

    // The storage's own challenge is not answered.
    install().exits(2);
    assert_eq!(tokens.heads().len(), 1);
    install().ok();
    let asked = &tokens.heads()[1];
    assert!(asked.contains(ADA) && asked.contains("repository%3Aacme%2Fp%3Apull "), "{asked}");
    assert!(storage.heads().iter().all(|head| !head.contains("authorization")));
}

#[test]
fn a_tag_that_cannot_be_remembered_is_refused() {
    let sandbox = Sandbox::small("");
    let artifact = artifact(&sandbox);
    let digest = hex::encode(Sha256::digest(artifact.1.to_string()));
    let registry = Scripted::start(move |head| serve(&artifact, head));
    let (tag, exact) = (
        format!("oci://{}/p:1", registry.host),
        format!("oci://{}/p@sha256:{digest}", registry.host),
    );
    sandbox.write("home", "a file").configure(&format!("policies.p.plugin = '{tag}'"));
    sandbox.berth("run").exits(2).says(&["cannot be remembered", &exact]);
    sandbox
        .configure(&format!("policies.p.plugin = '{exact}'"))
        .berth("run")
        .ok()
        .says(&["each start fetches"]);
}

#[test]
fn a_silent_registry_holds_up_neither_a_signal_nor_a_live_supervisor() {
    let (registry, cluster) =
        (Scripted::start(|_| None), FakeCluster::with([node("a", 8, json!({}))]));
    let config = format!("policies.p.plugin = 'oci://{}/p:1'", registry.host);
    let await_calls = |count| {
        eventually("the registry is called", || (registry.heads().len() == count).then_some(()))
    };
    let sandbox = Sandbox::small(&config);
    let running = sandbox.start("run");
    await_calls(1);
    running.signal(Signal::INT);
    running.wait().exits(1).says(&["interrupted"]);

    let berth = cluster.serve("policies.p.plugin = 'spread'");
    cluster.configure(&config);
    await_calls(2);
    rustix::process::kill_process(berth.worker(), Signal::KILL).unwrap();
    eventually("another worker serves", || {
        (berth.process.log().matches("is serving").count() == 2).then_some(())
    });
    assert!(!berth.process.log().contains("the reload failed"));
    assert_eq!(berth.chosen(pod("p", "1", json!({})), &["a"]), "a");
}

#[test]
#[ignore = "waits for half a minute"]
fn a_silent_registry_is_given_up_on() {
    let registry = Scripted::start(|_| None);
    let install = format!("plugin install oci://{}/p:1", registry.host);
    Sandbox::new().berth(&install).exits(2).says(&["did not answer in time"]);
}
