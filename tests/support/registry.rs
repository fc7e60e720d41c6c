//! OCI registries on loopback: a real one, and one that answers as a test tells it to.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::kube::merged;
use super::{Running, Sandbox, eventually};

/// Debian's `docker-registry`, which keeps its data in the sandbox.
pub struct Registry {
    _process: Running,
    pub host: String,
}

impl Registry {
    /// `more` is merged into its config.
    pub fn start(sandbox: &Sandbox, more: Value) -> Self {
        let config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": sandbox.path("registry") } },
            "http": { "addr": "127.0.0.1:0" },
        });
        sandbox.write("registry.yml", merged(config, more).to_string());
        let process =
            Running::start(sandbox.command("docker-registry").args(["serve", "registry.yml"]));
        let host = eventually("the registry listens", || {
            Some(process.log().split_once("listening on ")?.1.split_once(['"', ','])?.0.to_owned())
        });
        Self { _process: process, host }
    }
}

/// A server whose every answer is the bytes that a function gives for the head of the request.
pub struct Scripted {
    pub host: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// With `None` it keeps the connection open, and says nothing.
    pub fn start(answer: impl Fn(&str) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let (listener, heads) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let server =
            Self { host: listener.local_addr().unwrap().to_string(), heads: Arc::clone(&heads) };
        std::thread::spawn(move || {
            let mut silent = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                heads.lock().unwrap().push(head.clone());
                match answer(&head) {
                    Some(bytes) => drop(stream.write_all(&bytes)),
                    None => silent.push(stream),
                }
            }
        });
        server
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

/// `status` can go on with header lines.
pub fn response(status: &str, body: &[u8]) -> Option<Vec<u8>> {
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    Some([head.as_bytes(), body].concat())
}
