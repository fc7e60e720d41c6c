//! Lists and watches each kind of object, and lists them again after any error.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;

use super::client::with_causes;
use super::translation::Reference;
use super::translation::facts::{Change, Commons, Facts, Update};
use super::translation::objects::{self, Metadata, Object};
use super::wall_clock;
use crate::config::LiveMode;
use crate::problem::Problem;

/// Small pages keep the peak of memory low.
const PAGE_SIZE: u32 = 250;
const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// How long to wait before asking again for a kind that Berth can do without, and cannot read.
const UNREAD_RETRY: Duration = Duration::from_secs(120);

pub enum Watched {
    Update(Update),
    /// The watch of this kind of object failed, and is restarting with a new list.
    Lost(&'static str),
    /// The apiserver refused the watch (401 or 403). It restarts too, but waiting will not fix it.
    Denied(&'static str, Problem),
}

/// An object of kind `K`, reduced to the facts `T`. Deserializing never fails, so one malformed
/// object cannot fail a whole list.
struct Item<K, T> {
    /// Holds the `resourceVersion`, from which the watcher resumes.
    meta: ObjectMeta,
    facts: T,
    /// False if the facts hold only the object's identity.
    is_whole: bool,
    kind: PhantomData<fn() -> K>,
}

impl<'de, K: Object, T: From<K>> Deserialize<'de> for Item<K, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let parsed = serde_json::from_str::<K>(text.get());
        let is_whole = parsed.is_ok();
        let object = parsed.unwrap_or_else(|error| {
            let identity = identity_of(text.get());
            let name = format!("{}/{}", identity.namespace, identity.name);
            let (kind, name) = (K::KIND.to_lowercase(), name.trim_start_matches('/'));
            tracing::warn!("cannot read {kind} {name}, so it is ignored: {error}");
            K::identified_by(identity)
        });
        let resource_version = Some(object.metadata().resource_version.clone());
        let meta = ObjectMeta { resource_version, ..ObjectMeta::default() };
        Ok(Self { meta, facts: object.into(), is_whole, kind: PhantomData })
    }
}

fn identity_of(object: &str) -> Metadata {
    let object: serde_json::Value = serde_json::from_str(object).unwrap_or_default();
    let [name, namespace, uid, resource_version] = ["name", "namespace", "uid", "resourceVersion"]
        .map(|key| object["metadata"][key].as_str().unwrap_or_default().to_owned());
    Metadata { name, namespace, uid, resource_version, ..Metadata::default() }
}

impl<K, T: Clone> Clone for Item<K, T> {
    fn clone(&self) -> Self {
        Self { meta: self.meta.clone(), facts: self.facts.clone(), ..*self }
    }
}

impl<K: Object, T> std::fmt::Debug for Item<K, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(K::KIND)
    }
}

impl<K: Object, T> Resource for Item<K, T> {
    type DynamicType = ();
    type Scope = kube::core::DynamicResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::KIND.into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        K::GROUP.into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        K::VERSION.into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        K::PLURAL.into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// How much Berth depends on a kind of object.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Essential,
    Useful,
    /// Most clusters lack it, and one can get it at any time.
    Custom,
}

/// Starts a task for each kind, on the present `LocalSet`. `relist` has the pods listed again.
pub fn watch_all(
    client: &Client,
    out: &Sender<Watched>,
    mode: LiveMode,
    relist: &Rc<Notify>,
) -> JoinSet<Option<()>> {
    fn reference<K: Object>(change: Change<Reference>) -> Update {
        Update::References(K::KEY.into(), change)
    }
    let mut tasks = JoinSet::new();
    let (nodes, pods) = (Update::Nodes, Update::Pods);
    tasks.spawn_local(watch::<objects::Node, _>(
        client.clone(),
        nodes,
        Need::Essential,
        out.clone(),
        Rc::default(),
    ));
    tasks.spawn_local(watch::<objects::Pod, _>(
        client.clone(),
        pods,
        Need::Essential,
        out.clone(),
        Rc::clone(relist),
    ));
    macro_rules! references {
        ($need:ident: $($kind:ident),*) => {$(
            tasks.spawn_local(watch::<objects::$kind, _>(client.clone(), reference::<objects::$kind>, Need::$need, out.clone(), Rc::default()));
        )*};
    }
    references!(Useful: Namespace, Service, PersistentVolume, PersistentVolumeClaim, ResourceSlice, ResourceClaim);
    references!(Custom: PodGroup, VolcanoPodGroup);
    if mode == LiveMode::Scheduler {
        references!(Useful: StorageClass, CSINode, PodDisruptionBudget);
    }
    tasks
}

/// Sends each change to objects of kind `K` to `out`, until the receiver is dropped.
async fn watch<K: Object, T: Facts + From<K> + Clone + Send + 'static>(
    client: Client,
    as_update: fn(Change<T>) -> Update,
    need: Need,
    out: Sender<Watched>,
    relist: Rc<Notify>,
) -> Option<()> {
    let (mut backoff, mut has_reported, mut is_absent) = (INITIAL_BACKOFF, false, false);
    let mut commons = Commons::default();
    'lists: loop {
        // After an error, a new watcher lists again. Resuming could miss changes after an etcd
        // restore.
        let mut events = std::pin::pin!(watcher::watcher(
            Api::<Item<K, T>>::all(client.clone()),
            watcher::Config::default().page_size(PAGE_SIZE)
        ));
        let (mut started, mut listed) = (0, Vec::new());
        let error = loop {
            let event = tokio::select! {
                event = events.next() => event?,
                () = relist.notified() => continue 'lists,
            };
            let change = match event {
                Ok(Event::Init) => {
                    (started, listed) = (wall_clock(), Vec::new());
                    continue;
                }
                Ok(Event::InitApply(item)) => {
                    listed.extend(item.is_whole.then(|| item.facts.shared(&mut commons)));
                    continue;
                }
                Ok(Event::InitDone) => Change::Listed(started, std::mem::take(&mut listed)),
                Ok(Event::Apply(item)) if !item.is_whole => continue,
                Ok(Event::Apply(item)) => {
                    Change::Applied(Box::new(item.facts.shared(&mut commons)))
                }
                Ok(Event::Delete(item)) => Change::Deleted(Box::new(item.facts)),
                Err(error) => break error,
            };
            (has_reported, is_absent) = (true, false);
            out.send(Watched::Update(as_update(change))).await.ok()?;
        };
        if started > 0
            && wall_clock() - started > MAX_BACKOFF.as_micros() as i64
            && listed.is_empty()
        {
            backoff = INITIAL_BACKOFF;
        }
        let kind = K::KEY;
        let code = status_of(&error).map(|status| status.code);
        if need == Need::Custom && matches!(code, Some(403 | 404)) {
            if !std::mem::replace(&mut is_absent, true) {
                out.send(Watched::Update(as_update(Change::Listed(wall_clock(), Vec::new()))))
                    .await
                    .ok()?;
            }
            tokio::time::sleep(MAX_BACKOFF).await;
            continue;
        } else if need == Need::Essential {
            let lost = || {
                tracing::warn!(
                    "cannot watch {kind}, and will list them again: {}",
                    with_causes(&error)
                );
                Watched::Lost(kind)
            };
            out.send(
                denial(&error, kind).map_or_else(lost, |problem| Watched::Denied(kind, problem)),
            )
            .await
            .ok()?;
        } else if !has_reported && (matches!(code, Some(403 | 404)) || backoff == MAX_BACKOFF) {
            has_reported = true;
            let update = match code {
                // A cluster that lacks the API has no such object.
                Some(404) => as_update(Change::Listed(wall_clock(), Vec::new())),
                _ => {
                    let why = if code == Some(403) {
                        "it needs `list` and `watch` on them".into()
                    } else {
                        with_causes(&error)
                    };
                    tracing::warn!("cannot read {kind}, and goes on without them: {why}");
                    Update::Unread(kind.into())
                }
            };
            out.send(Watched::Update(update)).await.ok()?;
            tokio::time::sleep(UNREAD_RETRY).await;
        } else if backoff == MAX_BACKOFF && matches!(code, Some(403 | 404)) {
            tokio::time::sleep(UNREAD_RETRY).await;
        }
        tokio::time::sleep(backoff).await;
        backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

fn status_of(error: &watcher::Error) -> Option<&kube::core::Status> {
    let (watcher::Error::InitialListFailed(kube::Error::Api(status))
    | watcher::Error::WatchStartFailed(kube::Error::Api(status))
    | watcher::Error::WatchFailed(kube::Error::Api(status))
    | watcher::Error::WatchError(status)) = error
    else {
        return None;
    };
    Some(status)
}

fn denial(error: &watcher::Error, kind: &str) -> Option<Problem> {
    let status = status_of(error)?;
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
