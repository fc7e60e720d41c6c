//! Lists and watches nodes and pods, and starts afresh after any trouble.

use std::error::Error;
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::facts::{Change, Update};
use super::task::wall_clock;
use crate::problem::Problem;

/// Small pages keep the peak of memory low.
const PAGE_SIZE: u32 = 250;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub enum Watched {
    Update(Update),
    /// The watch is starting afresh.
    Lost,
    /// The apiserver turned us down, which waiting will not mend.
    Denied(Problem),
}

pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Problem> {
    let unusable = |error: &dyn Error| {
        Problem::new(format!("cannot use the kubeconfig: {}", with_causes(error)))
    };
    let config = match kubeconfig {
        Some(path) => {
            let file =
                Kubeconfig::read_from(path).map_err(|error| unusable(&error).in_file(path))?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(|error| unusable(&error).in_file(path))?
        }
        None => Config::infer().await.map_err(|error| {
            Problem::new(format!("there is no usable kubeconfig, and this is not a pod: {error}"))
                .help("name one with --kubeconfig FILE, or in KUBECONFIG")
        })?,
    };
    Client::try_from(config).map_err(|error| unusable(&error))
}

fn with_causes(error: &dyn Error) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Runs until nobody listens.
pub async fn watch<K, T>(
    client: Client,
    as_update: fn(Change<T>) -> Update,
    out: Sender<Watched>,
) -> Option<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    T: From<K>,
{
    let mut pause = FIRST_PAUSE;
    loop {
        // After an error, a new watcher lists again. To resume could miss what a restored etcd lost.
        let mut events = std::pin::pin!(watcher::watcher(
            Api::<K>::all(client.clone()),
            watcher::Config::default().page_size(PAGE_SIZE)
        ));
        let (mut started, mut listed) = (0, Vec::new());
        let error = loop {
            let change = match events.next().await? {
                Ok(Event::Init) => {
                    (started, listed) = (wall_clock(), Vec::new());
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    listed.push(object.into());
                    continue;
                }
                Ok(Event::InitDone) => Change::Listed(started, std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => Change::Applied(Box::new(object.into())),
                Ok(Event::Delete(object)) => Change::Deleted(Box::new(object.into())),
                Err(error) => break error,
            };
            out.send(Watched::Update(as_update(change))).await.ok()?;
        };
        if started > 0
            && wall_clock() - started > LONGEST_PAUSE.as_micros() as i64
            && listed.is_empty()
        {
            pause = FIRST_PAUSE;
        }
        let kind = K::plural(&());
        out.send(match denial(&error, &kind) {
            Some(problem) => Watched::Denied(problem),
            None => {
                tracing::warn!(
                    "cannot watch {kind}, and will list them again: {}",
                    with_causes(&error)
                );
                Watched::Lost
            }
        })
        .await
        .ok()?;
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

fn denial(error: &watcher::Error, kind: &str) -> Option<Problem> {
    let (watcher::Error::InitialListFailed(kube::Error::Api(status))
    | watcher::Error::WatchStartFailed(kube::Error::Api(status))
    | watcher::Error::WatchFailed(kube::Error::Api(status))
    | watcher::Error::WatchError(status)) = error
    else {
        return None;
    };
    match status.code {
        401 => Some(
            Problem::new("the apiserver does not accept these credentials")
                .help("check the kubeconfig's user"),
        ),
        403 => Some(
            Problem::new(format!("no permission to list and watch {kind}: {}", status.message))
                .help("Berth needs `list` and `watch` on nodes and pods, in all namespaces"),
        ),
        _ => None,
    }
}
