//! Probes, metrics, logs, limits, manifests, and what is missing.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::{Sandbox, checkout, eventually};

const CONFIG: &str = "kubernetes.listen = '127.0.0.1:0'\npolicies.p.plugin = 'spread'\n";

#[test]
fn a_missing_kubeconfig_or_a_bad_config_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("berth.toml", CONFIG).berth("check").ok();
    sandbox.berth("serve").exits(2).says(&["there is no usable kubeconfig", "--kubeconfig"]);
    sandbox.berth("serve --kubeconfig gone").exits(2).says(&[
        "cannot use the kubeconfig",
        "No such file",
        "--> gone",
    ]);
    sandbox
        .write("berth.toml", CONFIG.replace("127.0.0.1", "0.0.0.0"))
        .berth("serve")
        .exits(2)
        .says(&["must be on loopback", "status_listen"]);
    sandbox
        .write("berth.toml", format!("{CONFIG}policies.p.config.x = 1"))
        .berth("serve")
        .exits(2)
        .says(&["unknown key"]);
    sandbox
        .write("berth.toml", "kubernetes.listen = '127.0.0.1:0'")
        .berth("serve")
        .exits(2)
        .says(&["there is no policy"]);
}

#[test]
fn before_its_first_list_it_is_healthy_but_not_ready() {
    // It accepts, and never answers.
    let (sandbox, silent) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = json!({ "name": "c", "cluster": { "server": format!("http://{}", silent.local_addr().unwrap()) } });
    let kubeconfig = json!({ "current-context": "c", "clusters": [cluster], "contexts": [{ "name": "c", "context": { "cluster": "c" } }] });
    let berth = Berth::of(
        sandbox
            .write("berth.toml", CONFIG)
            .write("kubeconfig", kubeconfig.to_string())
            .start("serve --kubeconfig kubeconfig"),
    );
    assert_eq!([berth.get("/healthz").0, berth.get("/readyz").0], [200, 503]);
    berth.stop();
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_manifests_pass_a_server_side_dry_run_and_a_missing_permission_is_named() {
    let kube = Kube::up();
    let applied = kube.kubectl(&format!(
        "apply --dry-run=server --warnings-as-errors -f {}",
        checkout().join("examples/kubernetes").display()
    ));
    assert!(
        applied.contains("deployment.apps/berth-scheduler")
            && applied.contains("pod/berth-observer created"),
        "{applied}"
    );
    for (name, namespace) in [("berth-observer", "berth-observer"), ("berth-scheduler", "berth")] {
        let shipped = kube.kubectl(&format!(
            r"get configmap {name} --namespace {namespace} -o jsonpath={{.data.berth\.toml}}"
        ));
        kube.sandbox
            .write("berth.toml", shipped.replace("/var/lib/berth", "state"))
            .berth("check")
            .ok();
    }

    kube.kubectl("create serviceaccount nobody");
    kube.write_kubeconfig("nobody", "nobody");
    kube.sandbox
        .write("berth.toml", CONFIG)
        .berth("serve --kubeconfig nobody.kubeconfig")
        .exits(2)
        .says(&["no permission to list and watch", "default:nobody"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn metrics_parse_limits_hold_and_sigterm_runs_the_post_hooks() {
    let kube = Kube::up();
    kube.create([node("a", 4, json!({}))]);
    let config = r#"kubernetes.status_listen = '127.0.0.1:0'
        metrics.extended = true
        policies.'odd "name\' = { plugin = PUPPET, config.chatty = true }
        interceptors = [{ plugin = WITNESS }]"#;
    let berth = kube.serve(config, "--log-format json");
    berth.filter(pod("x", "1", json!({})), &["a"]);

    let page = berth.get("/metrics").1;
    let scrape =
        prometheus_parse::Scrape::parse(page.lines().map(|line| Ok(line.to_owned()))).unwrap();
    for name in [
        "operation_duration_seconds",
        "decisions_total",
        "filter_calls_total",
        "plugin_counter_total",
        "plugin_gauge",
    ] {
        assert!(
            scrape.samples.iter().any(|sample| sample.metric == format!("berth_{name}")),
            "no {name} in\n{page}"
        );
    }
    assert!(
        page.contains(r#"berth_plugin_counter_total{name="odd \"name\\",metric="placements"} 1"#),
        "{page}"
    );

    let status_line = |address: &str, request: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        let mut start = [0; 12];
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut start)).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    let log = berth.process.log();
    let status_address =
        log.split_once("`status_listen` is ").unwrap().1.split('"').next().unwrap();
    assert_eq!(status_line(status_address, "GET /readyz HTTP/1.1\r\n\r\n"), "200");
    assert_eq!(status_line(status_address, "POST /filter HTTP/1.1\r\n\r\n"), "404");
    assert_eq!(
        status_line(&berth.address, "POST /filter HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n"),
        "413"
    );
    assert_eq!(
        status_line(&berth.address, "POST /filter HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"),
        "408"
    );
    assert_eq!(berth.post("/filter", &"[".repeat(100_000)).0, 400);

    eventually("it still serves", || (berth.get("/readyz").0 == 200).then_some(()));
    let ran = berth.stop().says(&["hook post_application"]);
    assert!(
        ran.stderr
            .lines()
            .all(|line| serde_json::from_str::<Value>(line)
                .is_ok_and(|line| line["level"].is_string())),
        "{}",
        ran.stderr
    );
}
