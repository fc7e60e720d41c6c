//! A stand-in for the apiserver, on loopback: it lists and watches objects, and checks nothing.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

use super::Sandbox;
use super::kube::{Berth, node, on_any_port};

/// The path and the kind of all that it serves. To Berth, the cluster lacks any other.
const KINDS: [(&str, &str); 8] = [
    ("/api/v1/nodes", "Node"),
    ("/api/v1/pods", "Pod"),
    ("/api/v1/namespaces", "Namespace"),
    ("/api/v1/services", "Service"),
    ("/api/v1/persistentvolumes", "PersistentVolume"),
    ("/api/v1/persistentvolumeclaims", "PersistentVolumeClaim"),
    ("/apis/resource.k8s.io/v1/resourceslices", "ResourceSlice"),
    ("/apis/resource.k8s.io/v1/resourceclaims", "ResourceClaim"),
];

#[derive(Default)]
struct Objects {
    /// By kind and name.
    present: BTreeMap<(String, String), Value>,
    /// The kind and the line of each event. An object's version is its event's position, from 1.
    events: Vec<(String, String)>,
}

pub struct FakeCluster {
    pub sandbox: Sandbox,
    shared: Arc<(Mutex<Objects>, Condvar)>,
}

impl FakeCluster {
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "current-context": "c",
            "clusters": [{ "name": "c", "cluster": { "server": server } }],
            "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
        });
        let cluster = Self { sandbox: Sandbox::new(), shared: Arc::default() };
        cluster.sandbox.write("kubeconfig", kubeconfig.to_string());
        objects.into_iter().for_each(|object| cluster.apply(object));
        let shared = Arc::clone(&cluster.shared);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || answer(stream, &shared));
            }
        });
        cluster
    }

    /// Creates or replaces an object. Its name is its UID.
    pub fn apply(&self, object: Value) {
        self.change("MODIFIED", object);
    }

    pub fn delete(&self, object: Value) {
        self.change("DELETED", object);
    }

    fn change(&self, event: &str, mut object: Value) {
        let mut objects = self.shared.0.lock().unwrap();
        object["metadata"]["uid"] = object["metadata"]["name"].clone();
        object["metadata"]["resourceVersion"] = (objects.events.len() + 1).to_string().into();
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
            .map(|text| text.as_str().unwrap().to_owned());
        let line = json!({ "type": event, "object": object }).to_string();
        objects.events.push((kind.clone(), line + "\n"));
        match event {
            "DELETED" => objects.present.remove(&(kind, name)),
            _ => objects.present.insert((kind, name), object),
        };
        self.shared.1.notify_all();
    }

    /// With the roomy nodes `a` and `b`.
    pub fn two_nodes() -> Self {
        Self::with(["a", "b"].map(|name| node(name, 1000, json!({}))))
    }

    /// Writes `berth.toml`, on any free port.
    pub fn configure(&self, config: &str) {
        self.sandbox.write("berth.toml", on_any_port(config));
    }

    /// Starts `berth serve`, and waits until it is ready.
    pub fn serve(&self, config: &str) -> Berth {
        self.serve_with(config, "")
    }

    pub fn serve_with(&self, config: &str, options: &str) -> Berth {
        self.configure(config);
        Berth::ready(&self.sandbox, &format!("--kubeconfig kubeconfig {options}"))
    }
}

fn answer(mut stream: TcpStream, (objects, changed): &(Mutex<Objects>, Condvar)) -> io::Result<()> {
    let head = BufReader::new(&stream).lines().map_while(Result::ok);
    let target: String = head.take_while(|line| !line.is_empty()).collect();
    let path = target.split([' ', '?']).nth(1);
    let Some((_, kind)) = KINDS.into_iter().find(|(known, _)| Some(*known) == path) else {
        return stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
    };
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
    if !target.contains("watch=true") {
        let objects = objects.lock().unwrap();
        let of_kind = objects.present.iter().filter(|((known, _), _)| known == kind);
        let items: Vec<_> = of_kind.map(|(_, object)| object).collect();
        // A version of 0 would mean any.
        let version = format!("0{}", objects.events.len());
        let list = json!({ "metadata": { "resourceVersion": version }, "items": items });
        return stream.write_all(list.to_string().as_bytes());
    }
    let version = target.split_once("resourceVersion=").unwrap().1;
    let mut sent: usize = version.split(['&', ' ']).next().unwrap().parse().unwrap();
    loop {
        let objects = objects.lock().unwrap();
        let objects = changed.wait_while(objects, |objects| objects.events.len() == sent).unwrap();
        let news = objects.events[sent..].iter().filter(|(known, _)| known == kind);
        let lines: String = news.map(|(_, line)| &**line).collect();
        sent = objects.events.len();
        drop(objects);
        stream.write_all(lines.as_bytes())?;
    }
}
