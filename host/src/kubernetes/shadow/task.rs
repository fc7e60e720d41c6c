//! The process of one shadow.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Event, Reply, ShadowDecision, ShadowStatus};
use crate::cluster::{PolicyId, SECOND, Time};
use crate::config::LiveMode;
use crate::engine::{Candidates, Choice, Engine, Entry};
use crate::failure::{Doing, Failure, Result};
use crate::kubernetes::extender::Offer;
use crate::kubernetes::model::Model;
use crate::kubernetes::task::load_engine;
use crate::kubernetes::translation::Translator;
use crate::kubernetes::translation::facts::{Change, Update};
use crate::kubernetes::wall_clock;
use crate::process::{Setup, Task, Worker, decode, encode, is_stopping};
use crate::setup::Lineup;

/// An offer that has waited so long is skipped, so that a slow shadow catches up.
const MAX_OFFER_AGE: Time = 5 * SECOND;
/// After so long without an event, it looks for wake-ups and reports what it has counted.
const IDLE: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// It gets the CPU only after the worker and kube-scheduler.
const NICENESS: i32 = 10;

/// It has its own instance of each of its members. Its one file is the socket to the worker.
#[derive(Serialize, Deserialize)]
pub struct Shadow {
    pub setup: Setup,
    pub policy: PolicyId,
}

impl Task for Shadow {
    const NAME: &str = "shadow";
    type Output = ();

    fn perform(self, worker: &mut Worker) -> Result {
        yield_to_others();
        let (config, lineup) = (&self.setup.config, Lineup::Shadow(self.policy));
        let needs = config.policies.iter().zip(lineup.loads(config)).zip(&self.setup.extracted);
        for ((policy, is_needed), file) in needs {
            if is_needed && policy.plugin.source.is_some() && file.is_none() {
                return Err(Failure::Other(format!(
                    "`{}` is ejected, or has no usable file",
                    policy.name()
                )));
            }
        }
        let mut engine = load_engine(&self.setup, worker, &lineup)?;
        let socket = UnixStream::from(OwnedFd::from(worker.files.remove(0)));
        socket.set_read_timeout(Some(IDLE)).doing("listen to the worker")?;
        let mut follower = Follower {
            model: Model::new(Translator::new(Rc::clone(config))),
            socket: BufReader::new(socket),
            line: Vec::new(),
            skipped_offers: 0,
        };
        loop {
            match follower.next()? {
                Input::Event(now, Event::FirstLists(lists)) => {
                    follower.model.build_cluster(&mut engine, now, &lists)?;
                    break;
                }
                Input::End => return Ok(()),
                Input::Event(..) | Input::Idle => {}
            }
        }
        engine.run(engine.now(), |engine| follower.follow(engine))
    }
}

/// Where the system refuses either, the shadow only runs as an equal.
fn yield_to_others() {
    let _ = rustix::process::nice(NICENESS);
    // Linux then ends this process first when memory runs out.
    #[cfg(target_os = "linux")]
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

struct Follower {
    model: Model,
    socket: BufReader<UnixStream>,
    /// As much of the next line as has come.
    line: Vec<u8>,
    skipped_offers: u64,
}

enum Input {
    Event(Time, Event<'static>),
    Idle,
    End,
}

impl Follower {
    fn next(&mut self) -> Result<Input> {
        match self.socket.read_until(b'\n', &mut self.line) {
            _ if is_stopping() => Ok(Input::End),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Input::Idle),
            Ok(_) if self.line.ends_with(b"\n") => {
                let line = std::mem::take(&mut self.line);
                let (now, event) = decode(&line).doing("read the worker's event")?;
                Ok(Input::Event(now, event))
            }
            // The worker is gone.
            _ => Ok(Input::End),
        }
    }

    fn follow(&mut self, engine: &mut Engine) -> Result {
        let (mut reported_at, mut has_news) = (Instant::now(), true);
        loop {
            let is_idle = match self.next()? {
                Input::Event(now, event) => {
                    engine
                        .iterate(now.max(engine.now()), |engine| self.apply(engine, now, event))?;
                    false
                }
                Input::Idle => true,
                Input::End => return Ok(()),
            };
            has_news |= !is_idle;
            let now = wall_clock();
            if is_idle && engine.next_wake().is_some_and(|wake| wake <= now) {
                engine.iterate(now, |engine| Ok(engine.prepare_offers()?))?;
            }
            // A fallback would have it try something else than what it stands for.
            engine.take_faults().next().map_or(Ok(()), |fault| Err(Box::new(fault)))?;
            if (is_idle && has_news) || reported_at.elapsed() >= REPORT_EVERY {
                let (readings, skipped_offers) = (engine.readings(), self.skipped_offers);
                self.reply(&Reply::Status(ShadowStatus { readings, skipped_offers }))?;
                (reported_at, has_news) = (Instant::now(), false);
            }
        }
    }

    fn apply(&mut self, engine: &mut Engine, sent_at: Time, event: Event) -> Result {
        let is_fresh = wall_clock() - sent_at <= MAX_OFFER_AGE;
        self.model.asks_shadows = false;
        let uid = match event {
            Event::FirstLists(_) => None,
            Event::Adopt(bookings) => self.model.adopt(engine, bookings.into()).map(|()| None)?,
            Event::Unbook(uid) => self.model.unbook(engine, &uid).map(|()| None)?,
            Event::Expire => self.model.expire(engine).map(|()| None)?,
            Event::Update(update) => self.update(engine, &update, is_fresh)?,
            Event::Offer(offer) => Some(self.offer(engine, *offer, is_fresh)?),
        };
        engine.prepare_offers()?;
        for entry in engine.journal() {
            if let (Entry::Decided(decision), Some(uid)) = (entry, uid.clone())
                && decision.is_shadow()
            {
                let (node, devices) = (decision.node, decision.devices.to_vec());
                self.reply(&Reply::Decided(ShadowDecision { uid, node, devices }))?;
            }
        }
        Ok(())
    }

    /// Returns the UID of the pod, if this is an observed scheduler's binding of it.
    fn update(
        &mut self,
        engine: &mut Engine,
        update: &Update,
        is_fresh: bool,
    ) -> Result<Option<String>> {
        let is_observing = self.model.translator.config.kubernetes.mode == LiveMode::Observe;
        let bound = match update {
            Update::Pods(Change::Applied(pod))
                if is_observing && self.model.is_new_binding(pod) =>
            {
                Some(pod.uid.clone())
            }
            _ => None,
        };
        self.skipped_offers += u64::from(bound.is_some() && !is_fresh);
        self.model.asks_shadows = bound.is_some() && is_fresh;
        self.model.apply(engine, update).map(|()| bound)
    }

    /// Asks the shadow what the worker's policy was asked, and books what that policy chose.
    fn offer(&mut self, engine: &mut Engine, offer: Offer, is_fresh: bool) -> Result<String> {
        let job = self.model.begin_offer(engine, &offer.pod)?;
        engine.prepare_offers()?;
        self.skipped_offers += u64::from(!is_fresh);
        let (uid, chosen) = (offer.pod.uid.clone(), offer.chosen);
        if is_fresh {
            let mut nodes =
                offer.nodes.unwrap_or_else(|| engine.feasible_nodes(&job).into_iter().collect());
            chosen.into_iter().for_each(|node| nodes.set(node, true));
            let nodes: Vec<_> = nodes.iter().collect();
            engine.ask_shadows(
                &job,
                Candidates::Given(&nodes),
                chosen.map_or(Choice::Refused, Choice::Node),
            )?;
        }
        if let Some(node) = chosen {
            engine.pin(Rc::clone(&job), node)?;
        }
        self.model.end_offer(engine, offer.pod, job, chosen.is_some());
        Ok(uid)
    }

    /// A worker that is gone is found out by the next read.
    fn reply(&mut self, reply: &Reply) -> Result {
        let line = encode(reply).doing("encode a reply")?;
        let _ = self.socket.get_mut().write_all(&line);
        Ok(())
    }
}
