//! Elects one replica to bind, by a Lease that is named after the scheduler.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use k8s_openapi::api::coordination::v1::Lease as LeaseObject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::Time;
use crate::config::KubernetesConfig;
use crate::kubernetes::client::with_causes;
use crate::kubernetes::wall_clock;
use crate::problem::Problem;

/// These are kube-scheduler's. A leader stops well before the others may take over.
const DURATION_SECONDS: i32 = 15;
const VALID_FOR: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The calls of a worker that has just died can still be landing.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Lease {
    elector: Rc<Elector>,
    campaign: JoinSet<()>,
}

struct Elector {
    api: Api<LeaseObject>,
    name: String,
    /// That of the `berth` process, so that each of its workers goes on where the last one stopped.
    identity: String,
    /// Since when this replica has led without a gap, and until when it may.
    term: Cell<Option<(Time, Instant)>>,
    /// The last version of another's lease, and when that was first seen. No clocks are compared.
    observed: Cell<Option<(String, Instant)>>,
}

type Attempt<T = ()> = Result<T, kube::Error>;

impl Lease {
    pub fn new(client: Client, settings: &KubernetesConfig, identity: String) -> Self {
        let (api, name) =
            (Api::namespaced(client, &settings.lease_namespace), settings.scheduler_name.clone());
        let (term, observed) = Default::default();
        Self {
            elector: Rc::new(Elector { api, name, identity, term, observed }),
            campaign: JoinSet::new(),
        }
    }

    /// Tries once before the cluster is listed, so that a leader need not list it again. Only a lack
    /// of permission is an error.
    pub async fn try_first(&self, namespace: &str) -> Result<(), Problem> {
        match timeout(CALL_TIMEOUT, self.elector.try_to_lead()).await {
            Ok(Ok(true)) => sleep(SETTLING).await,
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => {
                let problem = Problem::new(format!(
                    "cannot use the Lease {namespace}/{}: {}",
                    self.elector.name, status.message
                ));
                return Err(problem.help("Berth as the scheduler needs the roles of examples/kubernetes/scheduler-mode.yaml; `kubernetes.lease_namespace` moves the Lease"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Keeps the lease, or keeps trying for it, on the present `LocalSet`.
    pub fn campaign(&mut self) {
        if self.campaign.is_empty() {
            self.campaign.spawn_local(Rc::clone(&self.elector).campaign());
        }
    }

    /// Since when this replica leads, if it does at this moment.
    pub fn held_since(&self) -> Option<Time> {
        self.elector.held_since()
    }

    /// Lets another replica take over at once.
    pub async fn release(&mut self) {
        self.campaign.shutdown().await;
        if self.elector.term.take().is_some() {
            drop(timeout(RENEW_EVERY, self.elector.release()).await);
        }
    }
}

fn holder_of(lease: &LeaseObject) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Elector {
    fn held_since(&self) -> Option<Time> {
        self.term.get().filter(|(_, until)| Instant::now() < *until).map(|(since, _)| since)
    }

    async fn campaign(self: Rc<Self>) {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let mut changes = std::pin::pin!(
            watcher(self.api.clone(), only_ours).default_backoff().touched_objects()
        );
        loop {
            match timeout(CALL_TIMEOUT, self.try_to_lead()).await {
                Ok(Ok(_)) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!("cannot reach the Lease: {}", with_causes(&error)),
                Err(_) => tracing::warn!("cannot reach the Lease in time"),
            }
            // The watch only hastens the next look: when the lease is taken from us, or given up.
            let news = async {
                while let Some(change) = changes.next().await {
                    let is_news = |holder: &str| {
                        holder.is_empty()
                            || (self.held_since().is_some() && holder != self.identity)
                    };
                    if change.is_ok_and(|lease| is_news(holder_of(&lease))) {
                        break;
                    }
                }
            };
            drop(timeout(RENEW_EVERY, news).await);
        }
    }

    /// Tells whether the lease was this replica's already.
    async fn try_to_lead(&self) -> Attempt<bool> {
        let (started, now) = (Instant::now(), MicroTime(k8s_openapi::jiff::Timestamp::now()));
        let found = self.api.get_opt(&self.name).await?;
        let (exists, mut lease) = (found.is_some(), found.unwrap_or_default());
        let was_ours = holder_of(&lease) == self.identity;
        if !was_ours {
            self.term.set(None);
            if !holder_of(&lease).is_empty() && !self.has_expired(&lease) {
                return Ok(false);
            }
        }
        let spec = lease.spec.get_or_insert_default();
        if !was_ours {
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            (spec.holder_identity, spec.acquire_time) =
                (Some(self.identity.clone()), Some(now.clone()));
        }
        (spec.lease_duration_seconds, spec.renew_time) = (Some(DURATION_SECONDS), Some(now));
        lease.metadata.name = Some(self.name.clone());
        match exists {
            true => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            false => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.term.set(Some((self.held_since().unwrap_or_else(wall_clock), started + VALID_FOR)));
        Ok(was_ours)
    }

    fn has_expired(&self, lease: &LeaseObject) -> bool {
        let version = lease.metadata.resource_version.clone().unwrap_or_default();
        let since = self
            .observed
            .take()
            .filter(|(seen, _)| *seen == version)
            .map_or_else(Instant::now, |(_, since)| since);
        self.observed.set(Some((version, since)));
        let seconds = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds)
            .unwrap_or(DURATION_SECONDS);
        since.elapsed().as_secs_f64() >= f64::from(seconds)
    }

    async fn release(&self) -> Attempt {
        let mut lease = self.api.get(&self.name).await?;
        if holder_of(&lease) == self.identity {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
