//! A real control plane on loopback, with the shipped manifests applied.

use std::collections::BTreeMap;
use std::process::Command;

use rustix::process::Pid;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::sandbox::with_fixtures;
use super::{Ran, Running, Sandbox, build, checkout, eventually};

pub struct Kube {
    pub sandbox: Sandbox,
}

impl Kube {
    pub fn up() -> Self {
        Self::up_in(Sandbox::new(), "")
    }

    pub fn up_in(sandbox: Sandbox, apiserver_flags: &str) -> Self {
        let kube = Self { sandbox };
        build::succeed(kube.script("up").env("KUBE_SANDBOX_APISERVER_FLAGS", apiserver_flags));
        kube.kubectl(&format!("apply -f {}", checkout().join("examples/kubernetes").display()));
        // Nothing would ever run it, and it would count as a pending pod.
        kube.kubectl("delete pod berth-observer --namespace berth-observer --force");
        for (account, namespace) in [
            ("berth-observer", "berth-observer"),
            ("berth-scheduler", "berth"),
            ("berth", "berth-system"),
        ] {
            kube.write_kubeconfig(account, &format!("{account} --namespace {namespace}"));
        }
        kube
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = self.sandbox.command(checkout().join("tests/support/kube-sandbox"));
        command.arg(verb).arg(self.sandbox.path("cluster"));
        command
    }

    /// Writes `NAME.kubeconfig`, with the token of a service account. The admin's bypasses RBAC.
    pub fn write_kubeconfig(&self, name: &str, account: &str) {
        let (admin, token) = (
            self.sandbox.read("cluster/kubeconfig"),
            self.kubectl(&format!("create token {account}")),
        );
        self.sandbox.write(
            &format!("{name}.kubeconfig"),
            format!(
                "{}token: {token}\ncontexts:{}",
                admin.split_once("token:").unwrap().0,
                admin.split_once("contexts:").unwrap().1
            ),
        );
    }

    /// Kills the apiserver, runs `meanwhile`, and starts it again as it was.
    pub fn restart_apiserver(&self, meanwhile: impl FnOnce()) -> Running {
        let pid = self.sandbox.read("cluster/kube-apiserver.pid").trim().to_owned();
        let command_line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        rustix::process::kill_process(
            Pid::from_raw(pid.parse().unwrap()).unwrap(),
            rustix::process::Signal::KILL,
        )
        .unwrap();
        meanwhile();
        let words: Vec<_> = command_line.split_terminator('\0').collect();
        let start = || Running::start(self.sandbox.command(words[0]).args(&words[1..]));
        let mut apiserver = start();
        eventually("the apiserver is back", || {
            // Its port may not have been free yet.
            if apiserver.has_ended() {
                apiserver = start();
            }
            self.kubectl_command("get --raw /readyz")
                .output()
                .unwrap()
                .status
                .success()
                .then_some(())
        });
        apiserver
    }

    fn kubectl_command(&self, arguments: &str) -> Command {
        let mut command = self.sandbox.command("kubectl");
        command.args(["--kubeconfig", "cluster/kubeconfig"]).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        build::succeed(&mut self.kubectl_command(arguments))
    }

    #[track_caller]
    pub fn create(&self, items: impl IntoIterator<Item = Value>) {
        let file = tempfile::NamedTempFile::new_in(self.sandbox.path("tmp")).unwrap();
        serde_json::to_writer(&file, &json!({ "apiVersion": "v1", "kind": "List", "items": items.into_iter().collect::<Vec<_>>() })).unwrap();
        self.kubectl(&format!("create --validate=false -f {}", file.path().display()));
    }

    pub fn pods(&self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.kubectl("get pods -o json")).unwrap()["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Waits until this many pods are bound, and returns the node of each.
    #[track_caller]
    pub fn await_bound(&self, count: usize) -> BTreeMap<String, String> {
        eventually(&format!("{count} pods are bound"), || {
            let bound = self.pods().into_iter().filter_map(|pod| {
                Some((
                    pod["metadata"]["name"].as_str()?.into(),
                    pod["spec"]["nodeName"].as_str()?.into(),
                ))
            });
            Some(bound.collect::<BTreeMap<_, _>>()).filter(|bound| bound.len() == count)
        })
    }

    /// Waits until a pod's condition says why it has no node.
    #[track_caller]
    pub fn await_pending(&self, pod: &str, because: &str) {
        let message = format!("get pod {pod} -o jsonpath={{.status.conditions[0].message}}");
        eventually(&format!("{pod} is pending because of `{because}`"), || {
            self.kubectl(&message).contains(because).then_some(())
        });
    }

    /// kube-scheduler with the shipped config and roles; without an extender, on its own.
    pub fn scheduler(&self, extender: Option<&Berth>) -> Running {
        self.scheduler_with(extender, |config| config)
    }

    pub fn scheduler_with(
        &self,
        extender: Option<&Berth>,
        edit: impl FnOnce(String) -> String,
    ) -> Running {
        let shipped = self.kubectl(
            r"get configmap berth-scheduler --namespace berth -o jsonpath={.data.scheduler\.yaml}",
        );
        let config = match extender {
            Some(berth) => shipped.replace("127.0.0.1:8686", &berth.address),
            None => shipped.split_once("extenders:").unwrap().0.to_owned(),
        };
        self.sandbox.write(
            "scheduler.yaml",
            edit(format!("{config}clientConnection: {{kubeconfig: berth-scheduler.kubeconfig}}\n")),
        );
        Running::start(self.sandbox.command("kube-scheduler").args([
            "--config=scheduler.yaml",
            "--secure-port=0",
            "--v=2",
        ]))
    }

    /// Writes `berth.toml`, on any free port.
    pub fn configure(&self, config: &str) {
        self.sandbox.write("berth.toml", on_any_port(config));
    }

    /// Starts `berth serve` with only the observer's rights, and waits until it is ready.
    pub fn serve(&self, config: &str, options: &str) -> Berth {
        self.serve_as("berth-observer", config, options)
    }

    /// The same with `mode = "scheduler"`, and the rights for that.
    pub fn serve_as_scheduler(&self, config: &str, options: &str) -> Berth {
        self.serve_as("berth", &format!("kubernetes.mode = 'scheduler'\n{config}"), options)
    }

    fn serve_as(&self, account: &str, config: &str, options: &str) -> Berth {
        // Writing it again would have another replica reload.
        if std::fs::read_to_string(self.sandbox.path("berth.toml")).ok()
            != Some(on_any_port(config))
        {
            self.configure(config);
        }
        Berth::ready(&self.sandbox, &format!("--kubeconfig {account}.kubeconfig {options}"))
    }
}

impl Drop for Kube {
    fn drop(&mut self) {
        drop(self.script("down").status());
    }
}

pub fn on_any_port(config: &str) -> String {
    format!("kubernetes.listen = '127.0.0.1:0'\n{}", with_fixtures(config))
}

pub struct Berth {
    pub process: Running,
    pub address: String,
    client: ureq::Agent,
}

impl Berth {
    pub fn of(process: Running) -> Self {
        let after = |log: String| {
            Some(log.split_once("`listen` is ")?.1.split(['\n', '"']).next()?.to_owned())
        };
        let address = eventually("Berth listens", || after(process.log()));
        Self {
            process,
            address,
            client: ureq::Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false)
                .build()
                .into(),
        }
    }

    /// Starts `berth serve`, and waits until it is ready.
    pub fn ready(sandbox: &Sandbox, options: &str) -> Self {
        let berth = Self::of(sandbox.start(&format!("serve {options}")));
        eventually("Berth is ready", || (berth.get("/readyz").0 == 200).then_some(()));
        berth
    }

    /// Ends it as Kubernetes would, which must succeed.
    #[track_caller]
    pub fn stop(self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.wait().ok()
    }

    /// Returns once another serves.
    pub fn kill_worker(&self) {
        let worker = self.worker();
        kill_process(worker, Signal::KILL).unwrap();
        eventually("another worker serves", || (self.worker() != worker).then_some(()));
    }

    fn read(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, String) {
        let mut response = response.expect("no request is dropped");
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        Self::read(self.client.get(format!("http://{}{path}", self.address)).call())
    }

    pub fn post(&self, path: &str, body: &str) -> (u16, String) {
        Self::read(self.client.post(format!("http://{}{path}", self.address)).send(body))
    }

    /// Calls the filter as kube-scheduler would. The pod's name is its UID.
    pub fn filter(&self, mut pod: Value, nodes: &[&str]) -> Value {
        pod["metadata"]["uid"] = pod["metadata"]["name"].clone();
        let (status, body) =
            self.post("/filter", &json!({ "Pod": pod, "NodeNames": nodes }).to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The one node that the filter answers with.
    #[track_caller]
    pub fn chosen(&self, pod: Value, nodes: &[&str]) -> String {
        let answer = self.filter(pod, nodes);
        match &answer["NodeNames"].as_array().unwrap()[..] {
            [node] => node.as_str().unwrap().to_owned(),
            _ => panic!("{answer}"),
        }
    }

    /// The value of the first series that starts with `berth_` and then `series`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (page, series) = (self.get("/metrics").1, format!("berth_{series}"));
        page.lines().find(|line| line.starts_with(&series))?.rsplit(' ').next()?.parse().ok()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(&format!("{series} is {value}, not {:?}", self.metric(series)), || {
            (self.metric(series) == Some(value)).then_some(())
        });
    }

    /// The worker that serves at present.
    pub fn worker(&self) -> Pid {
        let log = self.process.log();
        Pid::from_raw(
            log.rsplit_once(" is serving").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap(),
        )
        .unwrap()
    }
}

/// Merges `patch` into `base`, table by table.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(entries) = patch else { return patch };
    for (key, value) in entries {
        base[&key] = merged(base[&key].take(), value);
    }
    base
}

pub fn node(name: &str, cores: u32, more: Value) -> Value {
    let resources = json!({ "cpu": cores.to_string(), "memory": "64Gi", "pods": "250" });
    let metadata = json!({ "name": name, "labels": { "kubernetes.io/hostname": name } });
    merged(
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": { "capacity": resources, "allocatable": resources } }),
        more,
    )
}

pub fn container(name: &str, cpu: &str) -> Value {
    json!({ "name": name, "image": "none", "resources": { "requests": { "cpu": cpu } } })
}

pub fn pod(name: &str, cpu: &str, more: Value) -> Value {
    let spec = json!({ "schedulerName": "berth", "terminationGracePeriodSeconds": 0, "containers": [container("main", cpu)] });
    merged(
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" }, "spec": spec }),
        more,
    )
}
