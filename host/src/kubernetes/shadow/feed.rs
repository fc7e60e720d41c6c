//! The worker's side of its shadows. Nothing here waits for one.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::{Event, Reply, ShadowDecision, ShadowStatus};
use crate::cluster::{PolicyId, Time};
use crate::config::Config;
use crate::engine::Engine;
use crate::failure::{Culprit, Doing, Result};
use crate::kubernetes::model::Model;
use crate::process::{decode, encode};

/// A shadow that has so much left to read for so long is ejected. It can skip offers, but no change.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
const MAX_BACKLOG_TIME: Duration = Duration::from_secs(30);

pub struct Shadows(Vec<Feed>);

struct Feed {
    policy: PolicyId,
    lines: UnboundedSender<Rc<Vec<u8>>>,
    state: Rc<RefCell<State>>,
    overloaded_since: Option<Instant>,
    /// Dropping these closes the socket, which ends the shadow.
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct State {
    backlog_bytes: usize,
    /// Those that the interceptors have yet to hear of.
    decisions: Vec<ShadowDecision>,
    status: ShadowStatus,
}

impl Shadows {
    pub fn connect(sockets: impl Iterator<Item = (PolicyId, OwnedFd)>) -> Result<Self> {
        let feeds = sockets.map(|(policy, socket)| {
            let socket = std::os::unix::net::UnixStream::from(socket);
            socket.set_nonblocking(true)?;
            let (reader, writer) = UnixStream::from_std(socket)?.into_split();
            let ((lines, queue), state) = (mpsc::unbounded_channel(), Rc::default());
            let mut tasks = JoinSet::new();
            tasks.spawn_local(write_lines(queue, writer, Rc::clone(&state)));
            tasks.spawn_local(read_replies(reader, Rc::clone(&state)));
            Ok(Feed { policy, lines, state, overloaded_since: None, _tasks: tasks })
        });
        feeds.collect::<std::io::Result<_>>().map(Self).doing("connect to a shadow")
    }

    /// Queues an event for each shadow that is still there.
    pub fn send<'a>(&mut self, now: Time, event: impl FnOnce() -> Event<'a>) -> Result {
        if self.0.iter().all(|feed| feed.lines.is_closed()) {
            return Ok(());
        }
        let line = Rc::new(encode(&(now, event())).doing("encode an event for the shadows")?);
        for feed in self.0.iter().filter(|feed| feed.lines.send(Rc::clone(&line)).is_ok()) {
            feed.state.borrow_mut().backlog_bytes += line.len();
        }
        Ok(())
    }

    /// Lets go of the shadows that cannot keep up, and returns them.
    pub fn drop_laggards(&mut self, config: &Config) -> Vec<Culprit> {
        let laggards = self.0.extract_if(.., |feed| {
            let is_overloaded =
                !feed.lines.is_closed() && feed.state.borrow().backlog_bytes > MAX_BACKLOG_BYTES;
            feed.overloaded_since =
                is_overloaded.then(|| feed.overloaded_since.unwrap_or_else(Instant::now));
            feed.overloaded_since.is_some_and(|since| since.elapsed() >= MAX_BACKLOG_TIME)
        });
        let culprits = laggards.map(|feed| config.policies[feed.policy].culprit());
        let complain =
            |culprit: &Culprit| tracing::error!("{culprit} cannot keep up, and is ejected");
        culprits.inspect(complain).collect()
    }

    pub fn has_decisions(&self) -> bool {
        self.0.iter().any(|feed| !feed.state.borrow().decisions.is_empty())
    }

    /// Puts the shadows' decisions on pods that are still known in the journal, for the interceptors.
    pub fn record_decisions(&self, engine: &mut Engine, model: &Model) {
        for Feed { policy, state, .. } in &self.0 {
            let decisions = std::mem::take(&mut state.borrow_mut().decisions);
            for ShadowDecision { uid, node, devices } in decisions {
                // The shadow's process has run a plugin, so what it says is checked like a plugin's.
                let cluster = engine.cluster();
                let is_sound = node.is_none_or(|node| (node as usize) < cluster.len())
                    && devices.iter().all(|device| {
                        node.is_some_and(|node| {
                            (*device as usize) < cluster.device_free(node).len()
                        })
                    });
                if let Some(job) = model.job_of(&uid).filter(|_| is_sound).cloned() {
                    engine.note_shadow_decision(*policy, job, node, devices.into());
                }
            }
        }
    }

    /// What each shadow last reported.
    pub fn statuses(&self) -> impl Iterator<Item = (PolicyId, ShadowStatus)> {
        self.0.iter().map(|feed| (feed.policy, feed.state.borrow().status.clone()))
    }
}

/// Ends when the shadow does. The supervisor then says why.
async fn write_lines(
    mut queue: UnboundedReceiver<Rc<Vec<u8>>>,
    mut socket: OwnedWriteHalf,
    state: Rc<RefCell<State>>,
) {
    while let Some(line) = queue.recv().await
        && socket.write_all(&line).await.is_ok()
    {
        state.borrow_mut().backlog_bytes -= line.len();
    }
}

async fn read_replies(socket: OwnedReadHalf, state: Rc<RefCell<State>>) {
    let mut lines = BufReader::new(socket).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        match decode(&line) {
            Ok(Reply::Decided(decision)) => state.borrow_mut().decisions.push(decision),
            Ok(Reply::Status(status)) => state.borrow_mut().status = status,
            // It died in the middle of a line.
            Err(error) if error.is_eof() => {}
            Err(error) => return tracing::error!("cannot read a shadow's reply: {error}"),
        }
    }
}
