//! What a cluster does to `berth serve` over a year.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::apiserver::FakeCluster;
use crate::support::kube::{Berth, Kube, node, pod};
use crate::support::{Running, Sandbox, binary, build, checkout, eventually};

const RUNNING: &str = r#"nodes{state="running"}"#;

fn machine(name: &str, cores: u32, memory: &str) -> Value {
    node(name, cores, json!({ "status": { "allocatable": { "memory": memory } } }))
}

#[test]
fn a_node_that_has_come_and_gone_changes_no_decision() {
    let cluster = FakeCluster::with([machine("a", 14, "64Gi"), machine("b", 16, "16Gi")]);
    let berth = cluster.serve("policies.p.plugin = 'best-fit'");
    let chosen = || berth.chosen(pod("p", "1", json!({})), &["a", "b"]);
    assert_eq!(chosen(), "b");
    cluster.apply(machine("huge", 16, "2Ti"));
    berth.await_metric(RUNNING, 3.0);
    assert_eq!(chosen(), "a");
    cluster.delete(machine("huge", 16, "2Ti"));
    berth.await_metric(RUNNING, 2.0);
    assert_eq!(chosen(), "b");
}

#[test]
fn departed_nodes_are_forgotten_and_bookings_and_ejections_are_not() {
    // It logs the number of ids, of present and departed nodes, when it is asked.
    let ids = "-DSCORE=(fprintf(stderr, \"ids %zu\\n\", batch->cluster->node_count), 0)";
    let cluster = FakeCluster::with([node("stays", 4, json!({})), pod("booked", "1", json!({}))]);
    cluster.sandbox.faulty("libp.so", &[ids]);
    let berth = cluster.serve(
        "policies.p.plugin = 'libp.so'
         interceptors = [{ plugin = WITNESS, config.mischief = { hook = 'pre_iteration', does = 'error' } }]",
    );
    berth.chosen(pod("booked", "1", json!({})), &["stays"]);
    for round in 0..30 {
        let nodes = || (0..120).map(move |index| node(&format!("n{round}-{index}"), 4, json!({})));
        nodes().for_each(|node| cluster.apply(node));
        berth.await_metric(RUNNING, 121.0);
        nodes().for_each(|node| cluster.delete(node));
        berth.await_metric(RUNNING, 1.0);
    }
    eventually("it has been renewed twice", || {
        berth.metric("worker_renewals_total").filter(|count| *count >= 2.0)
    });
    eventually("it holds few ids", || {
        berth.chosen(pod("probe", "1", json!({})), &["stays"]);
        let log = berth.process.log();
        log.rsplit_once("ids ")?.1.lines().next()?.parse().ok().filter(|ids: &usize| *ids <= 1001)
    });
    let series = [
        "open_bookings",
        "plugin_ejected",
        "plugin_faults_total",
        "worker_restarts_total",
        "reloads_total",
    ];
    assert_eq!(series.map(|series| berth.metric(series)), [2.0, 1.0, 1.0, 0.0, 0.0].map(Some));
}

#[test]
fn an_object_that_cannot_be_read_affects_only_itself_and_is_named() {
    let bound = |name: &str, priority: Value| {
        pod(name, "1", json!({ "spec": { "nodeName": "a", "priority": priority } }))
    };
    let odd_node = node("odd", 4, json!({ "spec": { "taints": 7 } }));
    let cluster =
        FakeCluster::with([node("a", 4, json!({})), odd_node, bound("listed", "high".into())]);
    let berth = cluster.serve("policies.p.plugin = 'best-fit'");
    cluster.apply(bound("watched", "high".into()));
    cluster.apply(bound("sound", 0.into()));
    berth.await_metric("pods", 1.0);
    cluster.delete(bound("sound", "high".into()));
    berth.await_metric("pods", 0.0);
    assert_eq!(berth.metric("lost_watches_total"), Some(0.0));
    for name in ["node odd", "pod default/listed", "pod default/watched"] {
        assert!(berth.process.log().contains(&format!("cannot read {name}")), "{name}");
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_date_at_the_end_of_time_is_no_trouble() {
    let kube = Kube::up();
    let dated = json!({ "conditions": [{ "type": "Ready", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z" }] });
    kube.create([
        node("a", 4, json!({ "status": dated })),
        pod("p", "1", json!({ "spec": { "nodeName": "a" } })),
    ]);
    kube.kubectl(&format!(
        "patch pod p --subresource status --type merge -p {}",
        json!({ "status": dated })
    ));
    let berth = kube.serve("policies.p.plugin = 'best-fit'", "");
    assert_eq!(berth.metric("pods"), Some(1.0));
    assert_eq!(berth.chosen(pod("q", "1", json!({ "status": dated })), &["a"]), "a");
}

#[test]
#[ignore = "waits over half a minute"]
fn a_booking_lasts_while_a_volume_takes_35_seconds() {
    let cluster = FakeCluster::with([node("a", 4, json!({})), pod("slow", "1", json!({}))]);
    let berth = cluster.serve("policies.p.plugin = 'best-fit'");
    berth.chosen(pod("slow", "1", json!({})), &["a"]);
    std::thread::sleep(Duration::from_secs(35));
    cluster.apply(pod("slow", "1", json!({ "spec": { "nodeName": "a" } })));
    berth.await_metric("open_bookings", 0.0);
    assert_eq!(berth.metric(r#"bookings_total{result="bound"}"#), Some(1.0));
}

#[test]
fn a_booking_ends_when_kube_scheduler_gives_the_room_up() {
    let cluster = FakeCluster::with([node("a", 4, json!({}))]);
    let berth = cluster.serve("policies.p.plugin = 'best-fit'");
    let failed = |message: &str| {
        let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": message });
        pod("p", "1", json!({ "status": { "conditions": [condition] } }))
    };
    let settle = |name: &str, pods: f64| {
        cluster.apply(pod(name, "1m", json!({ "spec": { "nodeName": "a" } })));
        berth.await_metric("pods", pods);
    };
    berth.chosen(failed("an earlier attempt"), &["a"]);
    cluster.apply(failed("an earlier attempt"));
    settle("first", 2.0);
    cluster.apply(failed("the binding was rejected"));
    berth.await_metric("open_bookings", 0.0);

    // A call that the deletion has overtaken books nothing.
    cluster.delete(pod("p", "1", json!({})));
    settle("second", 2.0);
    assert_eq!(berth.filter(pod("p", "1", json!({})), &["a"])["NodeNames"], json!([]));
}

#[test]
fn sigterm_answers_every_queued_call_though_a_plugin_ignores_it() {
    let cluster = FakeCluster::with([node("a", 64, json!({}))]);
    cluster.sandbox.faulty(
        "libp.so",
        &[
            "-DCREATE=signal(SIGTERM, SIG_IGN)",
            "-DSCORE=(fputs(\"scoring\\n\", stderr), usleep(900000))",
        ],
    );
    let mut berth = cluster.serve("policies.p.plugin = 'libp.so'");
    let calls: Vec<_> = (0..5)
        .map(|index| {
            let pod = pod("p", "1", json!({ "metadata": { "uid": index.to_string() } }));
            let body = json!({ "Pod": pod, "NodeNames": ["a"] }).to_string();
            let mut stream = TcpStream::connect(&berth.address).unwrap();
            let head = format!("POST /filter HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all((head + &body).as_bytes()).unwrap();
            // The others wait in the socket, behind a call that is running.
            eventually("the first is running", || {
                berth.process.log().contains("scoring").then_some(())
            });
            stream
        })
        .collect();
    berth.process.signal(Signal::TERM);
    eventually("it exits", || berth.process.has_ended().then_some(()));
    for call in calls {
        let answer = std::io::read_to_string(call).unwrap();
        assert!(answer.ends_with(r#"{"NodeNames":["a"]}"#), "{answer}");
    }
    berth.process.wait().ok();
}

/// A proxy that tunnels to `upstream`, whatever it is asked for. It reports each request.
fn proxy_to(upstream: String) -> (String, mpsc::Receiver<String>) {
    let (listener, (report, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok);
            drop(report.send(head.take_while(|line| !line.is_empty()).collect()));
            let server = TcpStream::connect(&upstream).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, requests)
}

#[test]
#[ignore = "needs Kubernetes"]
fn https_proxy_and_no_proxy_hold_as_for_kubectl() {
    let kube = Kube::up();
    let config = kube.sandbox.read("berth-observer.kubeconfig");
    let apiserver = config.split_once("https://").unwrap().1.lines().next().unwrap();
    let (proxy, requests) = proxy_to(apiserver.to_owned());
    // This address reaches the same socket, and is not one that is exempt as loopback.
    let remote = config.replace(
        "    server: https://127.0.0.1",
        "    tls-server-name: 127.0.0.1\n    server: https://0.0.0.0",
    );
    kube.sandbox.write("remote.kubeconfig", remote);
    kube.configure("policies.p.plugin = 'best-fit'");
    for (kubeconfig, no_proxy, is_proxied) in [
        ("remote", "example.org", true),
        ("remote", "example.org,0.0.0.0", false),
        ("berth-observer", "", false),
    ] {
        let mut command = kube.sandbox.command(binary());
        command
            .env("HTTPS_PROXY", format!("http://{proxy}"))
            .env("NO_PROXY", no_proxy)
            .env_remove("no_proxy");
        let mut berth = Berth::of(Running::start(command.args([
            "serve",
            "--kubeconfig",
            &format!("{kubeconfig}.kubeconfig"),
        ])));
        eventually("it serves", || {
            assert!(!berth.process.has_ended(), "{}", berth.process.log());
            berth.process.log().contains("is serving").then_some(())
        });
        drop(berth);
        let asked: Vec<_> = requests.try_iter().collect();
        assert_eq!(
            asked.iter().any(|head| head.starts_with("CONNECT 0.0.0.0:")),
            is_proxied,
            "{asked:?}"
        );
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_scheduler_is_admitted_where_critical_pods_need_a_quota() {
    let scope = json!({ "scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"] });
    let limits = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{ "resource": "pods", "matchScopes": [scope] }],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{ "name": "ResourceQuota", "configuration": limits }],
    });
    let sandbox = Sandbox::new();
    sandbox.write("admission.json", admission.to_string());
    let kube = Kube::up_in(sandbox, "--admission-control-config-file=admission.json");
    let deployment = kube.kubectl("get deployment berth-scheduler --namespace berth -o json");
    let spec =
        serde_json::from_str::<Value>(&deployment).unwrap()["spec"]["template"]["spec"].take();
    kube.create([json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p", "namespace": "berth" }, "spec": spec })]);
    assert_eq!(
        kube.kubectl("get pod p --namespace berth -o jsonpath={.spec.priorityClassName}"),
        "system-cluster-critical"
    );
}

#[test]
#[ignore = "needs a network namespace"]
fn the_manifests_probes_pass_on_either_address_family() {
    for manifest in ["observe.yaml", "scheduler.yaml", "scheduler-mode.yaml"] {
        let text = std::fs::read_to_string(checkout().join("examples/kubernetes").join(manifest));
        let text = text.unwrap();
        let setting = text.lines().find(|line| line.contains("status_listen =")).unwrap();
        // The namespace has nothing but loopback, so the shipped address is open to nobody else.
        let cluster = FakeCluster::with([]);
        cluster.configure(&format!("kubernetes.mode = 'observe'\nkubernetes.{}", setting.trim()));
        let script = r#"ip link set lo up; echo 1 >/proc/sys/net/ipv6/bindv6only
            "$0" serve --kubeconfig kubeconfig & trap "kill $!" EXIT
            for host in 127.0.0.1 '[::1]'; do
                curl -fsg --noproxy '*' --retry 10 --retry-delay 1 --retry-connrefused "http://$host:8687/healthz"
            done"#;
        let mut command = cluster.sandbox.command("unshare");
        let answers = build::succeed(
            command.args(["--map-root-user", "--net", "sh", "-c", script]).arg(binary()),
        );
        assert_eq!(answers, "ok\nok\n");
    }
}
