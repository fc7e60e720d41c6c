//! A mock extender that notes each pod's feasible nodes, and lets no pod be bound.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub const REFUSAL: &str = "the mock binds nothing";

#[derive(Default)]
struct State {
    /// The pod whose first call is awaited.
    awaited: Option<String>,
    feasible: HashMap<String, BTreeSet<String>>,
}

pub struct Extender {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Extender {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let extender = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = extender.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A call breaks off when its kube-scheduler is killed.
                drop(serve(stream, &state));
            }
        });
        extender
    }

    pub fn expect(&self, pod: &str) {
        self.state.lock().awaited = Some(pod.to_owned());
    }

    pub fn feasible(&self, pod: &str) -> Option<BTreeSet<String>> {
        self.state.lock().feasible.remove(pod)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let call: Value = serde_json::from_reader(reader.take(length.unwrap_or(0)))?;
    let answer = answer(&call, &mut state.lock()).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", answer.len());
    stream.write_all(format!("{head}\r\n\r\n{answer}").as_bytes())
}

/// Passes the awaited pod's nodes through once, so that they are scored. Refuses every binding,
/// and every retry too, which would book a node while another pod is being judged.
fn answer(call: &Value, state: &mut State) -> Value {
    let Some(pod) = state.awaited.take_if(|pod| call["Pod"]["metadata"]["name"] == **pod) else {
        return json!({ "Error": REFUSAL });
    };
    state.feasible.insert(pod, serde_json::from_value(call["NodeNames"].clone()).unwrap());
    json!({ "NodeNames": call["NodeNames"] })
}
