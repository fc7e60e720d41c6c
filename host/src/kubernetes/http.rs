//! The HTTP server of a live worker. It holds no cluster state, and forwards queries to the engine.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::process::is_stopping;

/// A pod is at most 1.5 MiB, and 100,000 node names about as much again.
const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_CONNECTIONS: usize = 256;
/// The time limit for reading a request's headers (which also closes an idle connection), for
/// reading its body, and for waiting until the cluster has first been listed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may stay idle after a handover has begun.
const GRACE: Duration = Duration::from_millis(200);
/// At a handover, requests that have only partly arrived get this many `GRACE` periods to finish.
const GRACES_FOR_SLOW_CLIENTS: u32 = 10;

pub type FilterReply = oneshot::Sender<Result<Vec<u8>, String>>;

/// A query that the server forwards to the engine, with the channel for the reply.
pub enum Question {
    Filter(Bytes, FilterReply),
    Preempt(Bytes, FilterReply),
    Metrics(oneshot::Sender<String>),
}

/// What all connections of a worker share.
pub struct HttpServer {
    questions: mpsc::Sender<Question>,
    /// Each unanswered question holds a clone, so the reference count tells whether any is pending.
    open_questions: Rc<()>,
    is_ready: watch::Sender<bool>,
    is_retiring: watch::Sender<bool>,
    /// A kind of object that the worker has long been unable to watch.
    pub stale_kind: Cell<Option<&'static str>>,
}

impl HttpServer {
    pub fn new(questions: mpsc::Sender<Question>) -> Self {
        let (open_questions, is_ready, is_retiring, stale_kind) = Default::default();
        Self { questions, open_questions, is_ready, is_retiring, stale_kind }
    }

    pub fn is_ready(&self) -> bool {
        *self.is_ready.borrow()
    }

    pub fn become_ready(&self) {
        self.is_ready.send_replace(true);
    }

    pub fn is_retiring(&self) -> bool {
        *self.is_retiring.borrow()
    }

    pub fn retire(&self) {
        self.is_retiring.send_replace(true);
    }

    /// Serves until the worker retires, and then until its last request is answered. The socket
    /// stays open in the supervisor, so new connections wait there for the next worker.
    pub async fn serve(self: Rc<Self>, listener: TcpListener, has_filter: bool) {
        let (mut connections, mut retiring) = (JoinSet::new(), self.is_retiring.subscribe());
        loop {
            tokio::select! {
                biased;
                _ = retiring.wait_for(|is_retiring| *is_retiring) => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn_local(Rc::clone(&self).handle_connection(stream, has_filter))),
                    // The error is probably temporary, such as running out of file descriptors.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
        // At shutdown no worker follows, so this one also serves the connections in the accept
        // queue.
        if is_stopping()
            && let Ok(listener) = listener.into_std()
        {
            let waiting = listener.incoming().map_while(Result::ok).take(MAX_CONNECTIONS);
            for stream in waiting.filter(|stream| stream.set_nonblocking(true).is_ok()) {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connections.spawn_local(Rc::clone(&self).handle_connection(stream, has_filter));
                }
            }
        }
        // Count idle periods instead of setting a deadline, since a slow policy blocks this thread.
        let mut graces = 0;
        while !connections.is_empty() && graces < GRACES_FOR_SLOW_CLIENTS {
            let is_idle = timeout(GRACE, connections.join_next()).await.is_err();
            let is_deciding = self.is_ready() && Rc::strong_count(&self.open_questions) > 1;
            graces += u32::from(is_idle && !is_deciding);
        }
    }

    async fn handle_connection(self: Rc<Self>, stream: TcpStream, has_filter: bool) {
        let _ = stream.set_nodelay(true);
        let service = hyper::service::service_fn(|request| async {
            let (status, content_type, body) = self.answer(request, has_filter).await;
            let mut response =
                Response::builder().status(status).header(CONTENT_TYPE, content_type);
            // The header makes a busy client reconnect by itself, so it never races with our close.
            if self.is_retiring() {
                response = response.header(CONNECTION, "close");
            }
            Ok::<_, !>(response.body(Full::new(Bytes::from(body))).expect("the headers are valid"))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(WAIT_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        let (mut connection, mut retiring) =
            (std::pin::pin!(connection), self.is_retiring.subscribe());
        let grace = async {
            drop(retiring.wait_for(|is_retiring| *is_retiring).await);
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            // A request that has come meanwhile is read before the connection can count as idle.
            biased;
            _ = connection.as_mut() => {}
            () = grace => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn answer(&self, request: Request<Incoming>, has_filter: bool) -> Answer {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match request.uri().path() {
            verb @ ("/filter" | "/preempt") if has_filter && request.method() == Method::POST => {
                let question = if verb == "/filter" { Question::Filter } else { Question::Preempt };
                self.extend(question, request.into_body()).await.unwrap_or_else(|refusal| refusal)
            }
            "/filter" | "/preempt" if has_filter => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "use POST")
            }
            "/healthz" | "/readyz" | "/metrics" if !is_read => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            "/readyz" | "/metrics" if !self.is_ready() => not_ready(),
            "/readyz" => self.stale_kind.get().map_or(plain(StatusCode::OK, "ok"), |kind| {
                let why = format!("Berth cannot watch {kind}, and answers from what it last saw");
                plain(StatusCode::SERVICE_UNAVAILABLE, &why)
            }),
            "/healthz" => plain(StatusCode::OK, "ok"),
            "/metrics" => self.ask(Question::Metrics).await.map_or_else(
                |refusal| refusal,
                |text| (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text.into()),
            ),
            _ => plain(StatusCode::NOT_FOUND, "not found"),
        }
    }

    async fn extend(
        &self,
        question: fn(Bytes, FilterReply) -> Question,
        body: Incoming,
    ) -> Result<Answer, Answer> {
        let too_large = || {
            plain(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("the body is over {MAX_BODY_BYTES} bytes"),
            )
        };
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let body = timeout(WAIT_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect())
            .await
            .map_err(|_| plain(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
        let body = body.map_err(|error| {
            if error.is::<LengthLimitError>() {
                too_large()
            } else {
                plain(StatusCode::BAD_REQUEST, &error.to_string())
            }
        })?;
        let answer = self.ask(|reply| question(body.to_bytes(), reply)).await?;
        answer
            .map(|json| (StatusCode::OK, "application/json", json))
            .map_err(|why| plain(StatusCode::BAD_REQUEST, &why))
    }

    /// Forwards a question to the engine, after waiting up to `WAIT_TIMEOUT` for the first list of
    /// the cluster.
    async fn ask<T>(
        &self,
        question: impl FnOnce(oneshot::Sender<T>) -> Question,
    ) -> Result<T, Answer> {
        let (_open, mut ready) = (Rc::clone(&self.open_questions), self.is_ready.subscribe());
        timeout(WAIT_TIMEOUT, ready.wait_for(|is_ready| *is_ready))
            .await
            .map(drop)
            .map_err(|_| not_ready())?;
        let (reply, answer) = oneshot::channel();
        self.questions.send(question(reply)).await.map_err(|_| not_ready())?;
        answer.await.map_err(|_| not_ready())
    }
}

/// Status, content type and body.
type Answer = (StatusCode, &'static str, Vec<u8>);

fn plain(status: StatusCode, text: &str) -> Answer {
    (status, "text/plain; charset=utf-8", format!("{text}\n").into())
}

fn not_ready() -> Answer {
    plain(StatusCode::SERVICE_UNAVAILABLE, "Berth has not listed the cluster yet")
}
