//! The event loop of a live worker: it lists, takes over, serves, and retires. All of it runs on one
//! thread, so a filter call meets no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::extender::{self, Handling, Offer};
use super::http::{FilterReply, HttpServer, Question};
use super::metrics::{self, WorkerCounts};
use super::model::Model;
use super::preempt_verb;
use super::protocol::{Instruction, Note};
use super::scheduler::{Context, Driver, Lease, News};
use super::shadow::{Event, Shadows};
use super::translation::Translator;
use super::translation::facts::{Change, Update};
use super::translation::objects::{Node, Object, Pod};
use super::wall_clock;
use super::watch::{Watched, watch_all};
use crate::config::{Config, LiveMode};
use crate::engine::Engine;
use crate::failure::{Doing, Failure, Result};
use crate::process::{Link, is_stopping, stopping_for};
use crate::text::from_json;

/// How often signals, wake-ups and timeouts are looked for.
const TICK: Duration = Duration::from_millis(50);
/// The most watch events in one iteration, so that a filter call never waits long.
const BATCH: usize = 64;
/// So long into a stop, calls are turned away, so that the last one ends before the worker is killed.
const STOP_DECIDING_AFTER: Duration = Duration::from_secs(14);
/// A watch that has been lost for so long makes the worker unready.
const STALE_AFTER: Duration = Duration::from_secs(60);
/// How long to wait before asking again for a renewal that has not come.
const RENEWAL_RETRY: Duration = Duration::from_secs(60);

pub struct LiveWorker<'a> {
    model: Model,
    /// Where Berth is the scheduler.
    driver: Option<Driver>,
    http: Rc<HttpServer>,
    /// Until they are served.
    sockets: Vec<OwnedFd>,
    servers: JoinSet<()>,
    watchers: JoinSet<Option<()>>,
    shadows: Shadows,
    link: &'a mut Link,
    questions: mpsc::Receiver<Question>,
    watched: mpsc::Receiver<Watched>,
    /// By kind of object: since when its watch has been lost.
    lost_since: BTreeMap<&'static str, Instant>,
    renewal_asked_at: Option<Instant>,
    counts: WorkerCounts,
    records: bool,
    has_taken_over: bool,
}

impl<'a> LiveWorker<'a> {
    pub fn new(
        config: &Rc<Config>,
        (client, lease): (kube::Client, Option<Lease>),
        sockets: Vec<OwnedFd>,
        shadows: Shadows,
        link: &'a mut Link,
        records: bool,
    ) -> Self {
        let (question_sender, questions) = mpsc::channel(BATCH);
        let (sender, watched) = mpsc::channel(4 * BATCH);
        let (settings, relist) = (&config.kubernetes, Rc::default());
        let watchers = watch_all(&client, &sender, settings.mode, &relist);
        Self {
            driver: lease.map(|lease| Driver::new(client, settings, lease, relist)),
            model: Model::new(Translator::new(Rc::clone(config))),
            http: Rc::new(HttpServer::new(question_sender)),
            sockets,
            servers: JoinSet::new(),
            watchers,
            shadows,
            link,
            questions,
            watched,
            lost_since: BTreeMap::new(),
            renewal_asked_at: None,
            counts: WorkerCounts::default(),
            records,
            has_taken_over: false,
        }
    }

    pub fn open_sockets(&mut self) -> Result {
        let is_extender = self.model.translator.config.kubernetes.mode == LiveMode::Extender;
        for (index, socket) in self.sockets.drain(..).enumerate() {
            let listener = TcpListener::from_std(socket.into()).doing("take over a socket")?;
            self.servers
                .spawn_local(Rc::clone(&self.http).serve(listener, is_extender && index == 0));
        }
        Ok(())
    }

    /// Builds the cluster. Returns what was seen meanwhile, if it is to be recorded.
    pub async fn first_lists(&mut self, engine: &mut Engine) -> Result<Vec<Update>> {
        let (mut seen, mut listed) = (Vec::new(), BTreeSet::new());
        while listed.len() < self.watchers.len() {
            tokio::select! {
                Some(watched) = self.watched.recv() => match watched {
                    Watched::Denied(_, problem) => return Err(problem.into()),
                    Watched::Update(update) => {
                        listed.extend(match &update {
                            Update::Nodes(Change::Listed(..)) => Some(Node::PLURAL.to_owned()),
                            Update::Pods(Change::Listed(..)) => Some(Pod::PLURAL.to_owned()),
                            Update::References(kind, Change::Listed(..)) | Update::Unread(kind) => Some(kind.clone()),
                            _ => None,
                        });
                        seen.push(update);
                    }
                    Watched::Lost(_) => {}
                },
                Some(ended) = self.watchers.join_next() => return Err(watch_failure(ended)),
                () = tokio::time::sleep(TICK) => {}
            }
            if is_stopping() {
                return Err(Failure::Interrupted);
            }
        }
        seen.sort_by_key(Update::precedence);
        let now = wall_clock();
        if self.driver.is_some() {
            engine.expect_gangs();
        }
        engine.prepare_cluster(now, |engine| {
            seen.iter().try_for_each(|update| self.update_model(engine, update))
        })?;
        self.shadows.send(now, || Event::FirstLists(seen.as_slice().into()))?;
        seen.retain(|_| self.records);
        Ok(seen)
    }

    pub async fn serve(&mut self, engine: &mut Engine, mut first_lists: Vec<Update>) -> Result {
        self.link.tell(&Note::Listed)?;
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        while !self.has_retired() {
            let is_ready = self.http.is_ready();
            let has_work = is_ready && self.driver.as_ref().is_some_and(Driver::has_work);
            tokio::select! {
                Some(question) = self.questions.recv(), if is_ready => {
                    self.answer(engine, question)?;
                    // The answer goes out before the next call, which may be slow, is taken up.
                    tokio::task::yield_now().await;
                }
                1.. = self.watched.recv_many(&mut batch, BATCH), if is_ready => {
                    self.follow(engine, batch.drain(..))?;
                }
                Some(ended) = self.servers.join_next() => ended.doing("serve HTTP")?,
                Some(ended) = self.watchers.join_next() => return Err(watch_failure(ended)),
                Some(instruction) = self.link.hear() => {
                    self.obey(engine, instruction?, &mut first_lists)?;
                }
                _ = tick.tick() => self.keep_time(engine)?,
                Some(()) = async { self.driver.as_mut()?.hear().await } => {}
                () = tokio::task::yield_now(), if has_work => self.follow(engine, std::iter::empty())?,
            }
            self.driver.iter_mut().for_each(|driver| driver.dispatch(engine));
        }
        // The next scheduler lists the pods again, which shows it all that this one has bound.
        let bookings = if self.driver.is_some() { Vec::new() } else { self.model.bookings() };
        if let Some(driver) = self.driver.as_mut().filter(|_| is_stopping()) {
            driver.lease.release().await;
        }
        self.driver = None;
        self.link.tell(&Note::Retired(bookings))
    }

    fn retire(&mut self) {
        self.http.retire();
        self.driver.iter_mut().for_each(Driver::retire);
    }

    fn has_retired(&self) -> bool {
        self.http.is_retiring()
            && self.servers.is_empty()
            && self.driver.as_ref().is_none_or(Driver::has_retired)
    }

    fn update_model(&mut self, engine: &mut Engine, update: &Update) -> Result {
        match &mut self.driver {
            Some(driver) => driver.apply(&mut Context { engine, model: &mut self.model }, update),
            None => self.model.apply(engine, update),
        }
    }

    /// What follows the events of an iteration.
    fn conclude(&mut self, engine: &mut Engine) -> Result {
        let Some(driver) = &mut self.driver else { return Ok(engine.prepare_offers()?) };
        driver.has_view = self.has_taken_over && self.lost_since.is_empty();
        driver.step(&mut Context { engine, model: &mut self.model })?;
        self.pass_on_news(engine)
    }

    fn pass_on_news(&mut self, engine: &Engine) -> Result {
        let (now, news) = (
            engine.now(),
            self.driver.iter_mut().flat_map(|driver| std::mem::take(&mut driver.scheduler.news)),
        );
        for news in news {
            match news {
                News::Queued(uid, order) if self.records => {
                    self.link.tell(&Note::Queued(now, uid, order))?
                }
                News::Queued(..) => {}
                News::Booked(pod, node) => {
                    if self.records {
                        self.link.tell(&Note::Booked(now, pod.clone()))?;
                    }
                    self.shadows.send(now, || {
                        Event::Offer(Box::new(Offer { pod: *pod, nodes: None, chosen: Some(node) }))
                    })?
                }
                News::Nominated(booking) => {
                    self.shadows.send(now, || Event::Adopt(vec![*booking].into()))?
                }
                News::Unbooked(uid) => self.shadows.send(now, || Event::Unbook(uid))?,
            }
        }
        Ok(())
    }

    fn obey(
        &mut self,
        engine: &mut Engine,
        instruction: Instruction,
        first_lists: &mut Vec<Update>,
    ) -> Result {
        match instruction {
            Instruction::History(history) => self.counts.history = history,
            Instruction::Retire => self.retire(),
            Instruction::TakeOver(mut bookings) => {
                for update in std::mem::take(first_lists) {
                    self.link.tell(&Note::Saw(engine.now(), update))?;
                }
                self.has_taken_over = true;
                self.driver.iter_mut().for_each(|driver| driver.lease.campaign());
                // An extender's bookings mean nothing once Berth binds.
                bookings.retain(|_| self.driver.is_none());
                self.iterate(engine, |live, engine| {
                    live.shadows.send(engine.now(), || Event::Adopt(bookings.as_slice().into()))?;
                    live.model.adopt(engine, bookings)?;
                    live.conclude(engine)
                })?;
                self.open_sockets()?;
                self.http.become_ready();
            }
        }
        Ok(())
    }

    fn iterate(
        &mut self,
        engine: &mut Engine,
        work: impl FnOnce(&mut Self, &mut Engine) -> Result,
    ) -> Result {
        // Always later than the last, so that a recording keeps the order of events.
        let outcome = engine.iterate(wall_clock().max(engine.now() + 1), |engine| {
            self.shadows.record_decisions(engine, &self.model);
            work(self, engine)
        });
        engine.take_faults().try_for_each(|fault| self.link.tell(&Note::Ejected(fault.culprit)))?;
        outcome
    }

    fn keep_time(&mut self, engine: &mut Engine) -> Result {
        if is_stopping() {
            self.retire();
        }
        let stale = self.lost_since.iter().find(|(_, since)| since.elapsed() >= STALE_AFTER);
        self.http.stale_kind.set(stale.map(|(kind, _)| *kind));
        for culprit in self.shadows.drop_laggards(&self.model.translator.config) {
            self.link.tell(&Note::Ejected(culprit))?;
        }
        if self.model.needs_renewal(engine.cluster())
            && self.renewal_asked_at.is_none_or(|asked| asked.elapsed() >= RENEWAL_RETRY)
        {
            self.renewal_asked_at = Some(Instant::now());
            self.link.tell(&Note::NeedsRenewal)?;
        }

        let due = [self.model.next_expiry(), engine.next_wake()];
        let is_due = due.into_iter().flatten().any(|due| due <= wall_clock());
        let is_due =
            is_due || (self.has_taken_over && self.driver.as_ref().is_some_and(Driver::is_due));
        if is_due || engine.wants_wake() || self.shadows.has_decisions() {
            self.iterate(engine, |live, engine| {
                live.shadows.send(engine.now(), || Event::Expire)?;
                live.model.expire(engine)?;
                if live.has_taken_over {
                    live.conclude(engine)
                } else {
                    Ok(engine.prepare_offers()?)
                }
            })?;
        }
        Ok(())
    }

    fn follow(&mut self, engine: &mut Engine, mut batch: impl Iterator<Item = Watched>) -> Result {
        self.iterate(engine, |live, engine| {
            batch.try_for_each(|watched| live.take_in(engine, watched))?;
            live.conclude(engine)
        })
    }

    fn take_in(&mut self, engine: &mut Engine, watched: Watched) -> Result {
        let lost_kind = match watched {
            Watched::Update(update) => return self.apply(engine, update),
            Watched::Lost(kind) => kind,
            // A restarting apiserver denies everyone for a moment, so go on with what we know.
            Watched::Denied(kind, problem) => {
                tracing::error!("{problem}");
                kind
            }
        };
        self.counts.lost_watches += 1;
        self.lost_since.entry(lost_kind).or_insert_with(Instant::now);
        Ok(())
    }

    fn apply(&mut self, engine: &mut Engine, update: Update) -> Result {
        match update {
            Update::Nodes(_) => self.lost_since.remove(Node::PLURAL),
            Update::Pods(_) => self.lost_since.remove(Pod::PLURAL),
            Update::References(..) | Update::Unread(_) => None,
        };
        self.update_model(engine, &update)?;
        self.shadows.send(engine.now(), || Event::Update(std::borrow::Cow::Borrowed(&update)))?;
        self.pass_on_news(engine)?;
        if self.records { self.link.tell(&Note::Saw(engine.now(), update)) } else { Ok(()) }
    }

    fn answer(&mut self, engine: &mut Engine, question: Question) -> Result {
        match question {
            Question::Metrics(reply) => {
                let page = metrics::render(
                    engine,
                    &self.model,
                    &self.shadows,
                    self.driver.as_ref(),
                    &self.counts,
                );
                drop(reply.send(page));
                Ok(())
            }
            // The caller has given up, so a booking would only be in the way.
            Question::Filter(_, reply) if reply.is_closed() => Ok(()),
            Question::Filter(_, reply) if stopping_for() >= Some(STOP_DECIDING_AFTER) => {
                drop(reply.send(Ok(extender::error_answer("Berth is stopping".into()))));
                Ok(())
            }
            Question::Filter(body, reply) => self.filter(engine, &body, reply),
            Question::Preempt(body, reply) => match from_json(&body) {
                Ok(call) => self.iterate(engine, |live, engine| {
                    preempt_verb::preempt(&mut live.model, engine, call)
                        .map(|body| drop(reply.send(Ok(body))))
                }),
                Err(error) => {
                    drop(reply.send(Err(format!(
                        "the body is not a preempt call with nodeCacheCapable: {error}"
                    ))));
                    Ok(())
                }
            },
        }
    }

    fn filter(&mut self, engine: &mut Engine, body: &Bytes, reply: FilterReply) -> Result {
        let call = match from_json(body) {
            Ok(call) => call,
            Err(error) => {
                self.counts.filter_calls[Handling::Invalid as usize] += 1;
                drop(
                    reply.send(Err(format!("the body is not an extender's filter call: {error}"))),
                );
                return Ok(());
            }
        };
        self.iterate(engine, |live, engine| {
            let filtered = extender::filter(&mut live.model, engine, call)?;
            live.counts.filter_calls[filtered.handling as usize] += 1;
            drop(reply.send(Ok(filtered.body)));
            let Some(offer) = filtered.offer else { return Ok(()) };
            if live.records && offer.chosen.is_some() {
                live.link.tell(&Note::Booked(engine.now(), Box::new(offer.pod.clone())))?;
            }
            live.shadows.send(engine.now(), || Event::Offer(Box::new(offer)))
        })
    }
}

fn watch_failure(ended: Result<Option<()>, tokio::task::JoinError>) -> Failure {
    let why = ended.err().map_or_else(|| "it ended".to_owned(), |error| error.to_string());
    Failure::Other(format!("cannot watch the cluster: {why}"))
}
