//! Lists and watches each kind of object, and lists them again after any error.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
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
use super::translation::objects::{self, Identity, Metadata, Object};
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

/// An object of any kind, as its text. Reading it never fails, so one malformed object cannot fail a
/// whole list.
#[derive(Clone, Debug)]
struct Item {
    /// Holds the `resourceVersion`, from which the watcher resumes.
    meta: ObjectMeta,
    text: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let resource_version = Some(Identity::of(text.get()).resource_version);
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, text })
    }
}

impl Item {
    /// The facts of an object of kind `K`. As an error, they hold only its identity.
    fn facts<K: Object, T: From<K>>(&self) -> Result<T, T> {
        serde_json::from_str::<K>(self.text.get()).map(T::from).map_err(|error| {
            let Identity { name, namespace, uid, resource_version } = Identity::of(self.text.get());
            let (kind, path) = (K::KIND.to_lowercase(), format!("{namespace}/{name}"));
            let path = path.trim_start_matches('/');
            tracing::warn!("cannot read {kind} {path}, so it is ignored: {error}");
            let metadata =
                Metadata { name, namespace, uid, resource_version, ..Metadata::default() };
            K::identified_by(metadata).into()
        })
    }
}

impl Resource for Item {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// A kind of object that is reduced to the facts `T`. It is a value and not a type, since a watcher is
/// much code to compile.
struct Kind<T> {
    key: &'static str,
    resource: ApiResource,
    need: Need,
    facts: fn(&Item) -> Result<T, T>,
    as_update: fn(Change<T>) -> Update,
}

impl<T> Kind<T> {
    fn of<K: Object>(need: Need, as_update: fn(Change<T>) -> Update) -> Self
    where
        T: From<K>,
    {
        let names = GroupVersionKind::gvk(K::GROUP, K::VERSION, K::KIND);
        let resource = ApiResource::from_gvk_with_plural(&names, K::PLURAL);
        Self { key: K::KEY, resource, need, facts: Item::facts::<K, T>, as_update }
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
    fn reference<K: Object>(need: Need) -> Kind<Reference>
    where
        Reference: From<K>,
    {
        Kind::of::<K>(need, |change| Update::References(K::KEY.into(), change))
    }
    let mut references = vec![
        reference::<objects::Namespace>(Need::Useful),
        reference::<objects::Service>(Need::Useful),
        reference::<objects::PersistentVolume>(Need::Useful),
        reference::<objects::PersistentVolumeClaim>(Need::Useful),
        reference::<objects::ResourceSlice>(Need::Useful),
        reference::<objects::ResourceClaim>(Need::Useful),
        reference::<objects::PodGroup>(Need::Custom),
        reference::<objects::VolcanoPodGroup>(Need::Custom),
    ];
    if mode == LiveMode::Scheduler {
        references.extend([
            reference::<objects::StorageClass>(Need::Useful),
            reference::<objects::CSINode>(Need::Useful),
            reference::<objects::PodDisruptionBudget>(Need::Useful),
        ]);
    }
    let nodes = Kind::of::<objects::Node>(Need::Essential, Update::Nodes);
    let pods = Kind::of::<objects::Pod>(Need::Essential, Update::Pods);
    let mut tasks = JoinSet::new();
    tasks.spawn_local(watch(client.clone(), nodes, out.clone(), Rc::default()));
    tasks.spawn_local(watch(client.clone(), pods, out.clone(), Rc::clone(relist)));
    for kind in references {
        tasks.spawn_local(watch(client.clone(), kind, out.clone(), Rc::default()));
    }
    tasks
}

/// Sends each change to objects of a kind to `out`, until the receiver is dropped.
async fn watch<T: Facts>(
    client: Client,
    Kind { key: kind, resource, need, facts, as_update }: Kind<T>,
    out: Sender<Watched>,
    relist: Rc<Notify>,
) -> Option<()> {
    let (mut backoff, mut has_reported, mut is_absent) = (INITIAL_BACKOFF, false, false);
    let mut commons = Commons::default();
    'lists: loop {
        // After an error, a new watcher lists again. Resuming could miss changes after an etcd
        // restore.
        let mut events = std::pin::pin!(watcher::watcher(
            Api::<Item>::all_with(client.clone(), &resource),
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
                    listed.extend(facts(&item).map(|facts| facts.shared(&mut commons)));
                    continue;
                }
                Ok(Event::InitDone) => Change::Listed(started, std::mem::take(&mut listed)),
                Ok(Event::Apply(item)) => match facts(&item) {
                    Ok(facts) => Change::Applied(Box::new(facts.shared(&mut commons))),
                    Err(_) => continue,
                },
                Ok(Event::Delete(item)) => {
                    Change::Deleted(Box::new(facts(&item).unwrap_or_else(|identity| identity)))
                }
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
