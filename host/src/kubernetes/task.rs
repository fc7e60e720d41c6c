//! One live application: it lists, takes over, serves, and retires. All of it runs on one thread,
//! so a filter call meets no lock.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet};

use super::extender::{self, Handling};
use super::facts::{Change, Update};
use super::http::{Front, Question};
use super::metrics::{self, Tallies};
use super::model::Model;
use super::protocol::{Instruction, Note};
use super::translate::Translator;
use super::watch::{Watched, connect, watch};
use crate::cluster::{Cluster, NodeOrder, Time};
use crate::config::LiveMode;
use crate::engine::{Casting, Engine, Plugins};
use crate::failure::{Doing, Failure, Result};
use crate::input::Reader;
use crate::process::{Link, Setup, Task, Worker, is_stopping};

/// How often signals, wake-ups and timeouts are looked for.
const TICK: Duration = Duration::from_millis(50);
/// The most watch events in one iteration, so that a filter call never waits long.
const BATCH: usize = 64;

/// Its files are the listening sockets: `listen`, then `status_listen` if there is one.
#[derive(Serialize, Deserialize)]
pub struct Serve {
    pub setup: Setup,
    pub kubeconfig: Option<PathBuf>,
    /// Another worker has the sockets until `TakeOver`.
    pub is_successor: bool,
    pub records: bool,
}

pub fn wall_clock() -> Time {
    jiff::Timestamp::now().as_microsecond()
}

impl Task for Serve {
    const NAME: &str = "serve";
    type Output = ();

    fn perform(self, worker: &mut Worker) -> Result {
        let config = self.setup.config()?;
        let mut reader = Reader::new(&config);
        let casting = Casting { expected_mixes: reader.expected_mixes(None), ..Casting::default() };
        let Reader { catalog, mut problems, .. } = reader;
        let plugins = Plugins::load(
            &config,
            &self.setup.extracted,
            worker.environment(&config, config.seed, true),
            casting,
            &mut problems,
        );
        Failure::unless_empty(problems)?;
        let needy = plugins.instances().filter(|instance| {
            instance.library.description.config_schema.get("required").is_some()
        });
        worker.link.tell(&Note::Loaded {
            need_config: needy.map(|instance| instance.name().to_owned()).collect(),
        });

        let id = format!(
            "live-{}-{}",
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"),
            std::process::id()
        );
        let mut engine = Engine::new(Cluster::new(catalog, NodeOrder::ByName), plugins, id);
        let runtime: Runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .doing("start the runtime")?;
        let tasks = LocalSet::new();
        let (question_sender, questions) = mpsc::channel(BATCH);
        let (watched_sender, watched) = mpsc::channel(4 * BATCH);
        let mut live = Live {
            model: Model::new(Translator::new(&config)),
            front: Rc::new(Front {
                questions: question_sender,
                is_ready: false.into(),
                is_retiring: tokio::sync::watch::Sender::new(false),
            }),
            sockets: std::mem::take(&mut worker.files),
            servers: JoinSet::new(),
            link: &mut worker.link,
            questions,
            watched,
            tallies: Tallies::default(),
            records: self.records,
        };

        let lists = tasks.block_on(&runtime, async {
            let client = connect(self.kubeconfig.as_deref()).await?;
            tokio::task::spawn_local(watch::<Node, _>(
                client.clone(),
                Update::Nodes,
                watched_sender.clone(),
            ));
            tokio::task::spawn_local(watch::<Pod, _>(client, Update::Pods, watched_sender));
            if !self.is_successor {
                live.open_sockets()?;
            }
            live.first_lists(&mut engine).await
        })?;
        engine.run(wall_clock(), |engine| tasks.block_on(&runtime, live.serve(engine, lists)))
    }
}

struct Live<'a> {
    model: Model<'a>,
    front: Rc<Front>,
    /// Until they are served.
    sockets: Vec<File>,
    servers: JoinSet<()>,
    link: &'a mut Link,
    questions: mpsc::Receiver<Question>,
    watched: mpsc::Receiver<Watched>,
    tallies: Tallies,
    records: bool,
}

impl Live<'_> {
    fn open_sockets(&mut self) -> Result {
        let is_extender = self.model.translator.config.kubernetes.mode == LiveMode::Extender;
        for (index, socket) in self.sockets.drain(..).enumerate() {
            let listener =
                TcpListener::from_std(OwnedFd::from(socket).into()).doing("take over a socket")?;
            self.servers
                .spawn_local(Rc::clone(&self.front).serve(listener, is_extender && index == 0));
        }
        Ok(())
    }

    /// Builds the cluster. Returns what was seen meanwhile, if it is to be recorded.
    async fn first_lists(&mut self, engine: &mut Engine) -> Result<Vec<Update>> {
        let (mut seen, mut has_nodes, mut has_pods) = (Vec::new(), false, false);
        while !(has_nodes && has_pods) {
            match tokio::time::timeout(TICK, self.watched.recv()).await {
                _ if is_stopping() => return Err(Failure::Interrupted),
                Ok(Some(Watched::Denied(problem))) => return Err(problem.into()),
                Ok(Some(Watched::Update(update))) => {
                    has_nodes |= matches!(update, Update::Nodes(Change::Listed(..)));
                    has_pods |= matches!(update, Update::Pods(Change::Listed(..)));
                    seen.push(update);
                }
                _ => {}
            }
        }
        // Nodes first, so that the resources which pods ask for are known.
        seen.sort_by_key(|update| matches!(update, Update::Pods(_)));
        engine.prepare_cluster(wall_clock(), |engine| {
            seen.iter().try_for_each(|update| self.model.apply(engine, update))
        })?;
        seen.retain(|_| self.records);
        Ok(seen)
    }

    async fn serve(&mut self, engine: &mut Engine, mut first_lists: Vec<Update>) -> Result {
        self.link.tell(&Note::Listed);
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        while !(*self.front.is_retiring.borrow() && self.servers.is_empty()) {
            let is_ready = self.front.is_ready.get();
            tokio::select! {
                Some(question) = self.questions.recv(), if is_ready => self.answer(engine, question)?,
                1.. = self.watched.recv_many(&mut batch, BATCH), if is_ready => self.follow(engine, batch.drain(..))?,
                Some(_) = self.servers.join_next() => {}
                Some(instruction) = self.link.hear() => match instruction {
                    Instruction::History(history) => self.tallies.history = history,
                    Instruction::Retire => drop(self.front.is_retiring.send_replace(true)),
                    Instruction::TakeOver(bookings) => {
                        first_lists.drain(..).for_each(|update| self.link.tell(&Note::Saw(engine.now(), update)));
                        self.iterate(engine, |live, engine| live.model.adopt(engine, bookings))?;
                        self.open_sockets()?;
                        self.front.is_ready.set(true);
                    }
                },
                _ = tick.tick() => self.keep_time(engine)?,
            }
        }
        self.link.tell(&Note::Retired(self.model.bookings()));
        Ok(())
    }

    fn iterate(
        &mut self,
        engine: &mut Engine,
        work: impl FnOnce(&mut Self, &mut Engine) -> Result,
    ) -> Result {
        // Always later than the last, so that a recording keeps the order of events.
        let outcome =
            engine.iterate(wall_clock().max(engine.now() + 1), |engine| work(self, engine));
        for faults in [&mut engine.policies.faults, &mut engine.interceptors.faults] {
            faults.drain(..).for_each(|fault| self.link.tell(&Note::Ejected(fault.culprit)));
        }
        outcome
    }

    fn keep_time(&mut self, engine: &mut Engine) -> Result {
        if is_stopping() {
            self.front.is_retiring.send_replace(true);
        }
        let due = [self.model.next_expiry(), engine.policies.next_wake(engine.now())]
            .into_iter()
            .flatten()
            .min();
        if due.is_some_and(|due| due <= wall_clock()) {
            self.iterate(engine, |live, engine| {
                live.model.expire(engine)?;
                Ok(engine.prepare_offers()?)
            })?;
        }
        Ok(())
    }

    fn follow(&mut self, engine: &mut Engine, mut batch: impl Iterator<Item = Watched>) -> Result {
        self.iterate(engine, |live, engine| {
            batch.try_for_each(|watched| live.take_in(engine, watched))?;
            Ok(engine.prepare_offers()?)
        })
    }

    fn take_in(&mut self, engine: &mut Engine, watched: Watched) -> Result {
        match watched {
            Watched::Update(update) => {
                self.model.apply(engine, &update)?;
                if self.records {
                    self.link.tell(&Note::Saw(engine.now(), update));
                }
            }
            Watched::Lost => self.tallies.lost_watches += 1,
            // A restarting apiserver denies everyone for a moment, so go on with what we know.
            Watched::Denied(problem) => {
                tracing::error!("{problem}");
                self.tallies.lost_watches += 1;
            }
        }
        Ok(())
    }

    fn answer(&mut self, engine: &mut Engine, question: Question) -> Result {
        match question {
            Question::Metrics(reply) => {
                drop(reply.send(metrics::render(engine, &self.model, &self.tallies)))
            }
            // The caller has given up, so a booking would only be in the way.
            Question::Filter(_, reply) if reply.is_closed() => {}
            Question::Filter(body, reply) => match serde_json::from_slice(&body) {
                Ok(call) => self.iterate(engine, |live, engine| {
                    let (now, link) = (engine.now(), live.records.then_some(&mut *live.link));
                    let filtered = extender::filter(&mut live.model, engine, call, |pod| {
                        link.into_iter()
                            .for_each(|link| link.tell(&Note::Booked(now, Box::new(pod.clone()))))
                    })?;
                    live.tallies.filter_calls[filtered.handling as usize] += 1;
                    drop(reply.send(Ok(filtered.body)));
                    Ok(())
                })?,
                Err(error) => {
                    self.tallies.filter_calls[Handling::Invalid as usize] += 1;
                    drop(
                        reply.send(Err(format!(
                            "the body is not an extender's filter call: {error}"
                        ))),
                    );
                }
            },
        }
        Ok(())
    }
}
