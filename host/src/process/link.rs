//! A worker's line to its supervisor: JSON, one message to a line.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::failure::{Doing, Result};

/// The line that asks for an orderly end. A signal would not do, since a plugin can ignore it.
pub(super) const STOP: &str = "stop";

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
    pub fn tell(&mut self, note: &impl Serialize) -> Result {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        send(socket, &Report::<(), _>::Note(note)).doing("report to the supervisor")
    }

    /// The next instruction, or `None` if no more can come.
    pub async fn hear<T: DeserializeOwned>(&mut self) -> Option<Result<T>> {
        let line = self.instructions.recv().await?;
        Some(serde_json::from_str(&line).doing("read an instruction of the supervisor"))
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// A process that dies can end its line within a character, and that too reads as cut short.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(&String::from_utf8_lossy(line))
}

pub(super) fn send(socket: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&encode(message)?)
}
