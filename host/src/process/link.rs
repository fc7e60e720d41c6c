//! A worker's line to its supervisor: JSON, one message to a line.

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::failure::Result;

/// What a worker sends.
#[derive(Serialize, Deserialize)]
pub enum Report<Output, Note = ()> {
    Note(Note),
    Done(Result<Output>),
}

pub struct Link {
    /// Absent under `--in-process`.
    pub(super) socket: Option<UnixStream>,
    pub(super) instructions: UnboundedReceiver<String>,
}

impl Link {
    /// If the supervisor is gone, this worker is about to end anyway.
    pub fn tell(&mut self, note: &impl Serialize) {
        self.socket.iter_mut().for_each(|socket| drop(send(socket, &Report::<(), _>::Note(note))));
    }

    pub async fn hear<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.instructions.recv().await?).ok()
    }
}

pub(super) fn send(socket: &mut UnixStream, message: &impl Serialize) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
