//! The host's side of the callback table.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_plugin_api::abi::{self, Ptr, Str};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smallvec::SmallVec;

use super::Kind;
use super::library::copy_text;
use super::queue_policy::GroupRank;
use crate::cluster::{NodeId, Time};

const MAX_METRICS: usize = 256;
const MAX_REJECTIONS: usize = 100;

/// The table comes first, so that its address is also ours. Instances leak it, because a plugin's
/// own threads may call back at any time.
#[repr(C)]
pub(super) struct Callbacks {
    table: abi::Host,
    kind: Kind,
    instance: String,
    config: Value,
    failure_report: Mutex<FailureReport>,
    /// Spares the lock before the many calls that follow no complaint.
    has_failure_report: AtomicBool,
    requests: Mutex<CallbackRequests>,
    /// Spares the lock after the many calls that ask for nothing.
    has_requests: AtomicBool,
    /// Any thread can set it.
    pub wants_wake: AtomicBool,
    pub metrics: Mutex<Vec<MetricReading>>,
}

/// Why a hook is about to fail.
#[derive(Default)]
pub(super) struct FailureReport {
    pub message: Option<String>,
    /// Pairs of a JSON Pointer into the config and what is wrong there.
    pub config: Vec<(String, String)>,
}

/// What a policy has asked of the engine.
#[derive(Default)]
pub struct CallbackRequests {
    pub wake_at: Option<Time>,
    pub drop_nodes: Vec<NodeId>,
    pub drop_all: bool,
    pub rerank: Vec<u64>,
    pub rerank_all: bool,
    pub group_ranks: SmallVec<(u64, GroupRank), 2>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricKind {
    Counter,
    Gauge,
}

/// One of a plugin's own metrics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricReading {
    pub instance: String,
    pub name: String,
    pub kind: MetricKind,
    pub value: f64,
}

impl Callbacks {
    pub fn leak(kind: Kind, instance: &str, config: Value) -> &'static Self {
        let table = abi::Host {
            struct_size: size_of::<abi::Host>(),
            abi_major: abi::ABI_MAJOR,
            abi_minor: abi::ABI_MINOR,
            log: Some(log),
            fail: Some(fail),
            reject_config: Some(reject_config),
            config_number: Some(config_number),
            config_text: Some(config_text),
            config_len: Some(config_len),
            config_key: Some(config_key),
            open_metric: Some(open_metric),
            record_metric: Some(record_metric),
            wake_at: Some(wake_at),
            drop_scores: Some(drop_scores),
            drop_all_scores: Some(drop_all_scores),
            wake_soon: Some(wake_soon),
            rerank: Some(rerank),
            rerank_all: Some(rerank_all),
            rank_group: Some(rank_group),
        };
        let (failure_report, has_failure_report, requests, has_requests, wants_wake, metrics) =
            Default::default();
        Box::leak(Box::new(Self {
            table,
            kind,
            instance: instance.to_owned(),
            config,
            failure_report,
            has_failure_report,
            requests,
            has_requests,
            wants_wake,
            metrics,
        }))
    }

    pub fn table(&'static self) -> Ptr<abi::Host> {
        Ptr(std::ptr::from_ref(self).cast())
    }

    #[inline]
    pub fn take_requests(&self) -> Option<CallbackRequests> {
        self.has_requests.load(Ordering::Relaxed).then(|| {
            self.has_requests.store(false, Ordering::Relaxed);
            std::mem::take(&mut *self.requests.lock())
        })
    }

    /// Nothing takes what an interceptor asks for, so that is not kept.
    fn request(&self, request: impl FnOnce(&mut CallbackRequests)) {
        if self.kind != Kind::Interceptor {
            request(&mut self.requests.lock());
            self.has_requests.store(true, Ordering::Relaxed);
        }
    }

    fn complain(&self, complain: impl FnOnce(&mut FailureReport)) {
        complain(&mut self.failure_report.lock());
        self.has_failure_report.store(true, Ordering::Relaxed);
    }

    pub fn take_failure_report(&self) -> FailureReport {
        self.has_failure_report.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.failure_report.lock())
    }

    pub fn take_rejections(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.failure_report.lock().config)
    }

    /// A complaint from a hook that then succeeded must not explain a later failure.
    #[inline]
    pub fn clear_failure_report(&self) {
        if self.has_failure_report.load(Ordering::Relaxed) {
            self.take_failure_report();
        }
    }

    /// # Safety
    /// `host` must come from [`Self::table`], as the ABI requires of every callback's first argument.
    unsafe fn of(host: Ptr<abi::Host>) -> &'static Self {
        // SAFETY: the caller's promise, and we were leaked.
        unsafe { &*host.0.cast() }
    }
}

unsafe extern "C" fn log(host: Ptr<abi::Host>, level: u32, message: Str) {
    // SAFETY: the plugin passes its table, and text that lasts for the call.
    let (instance, message) = unsafe { (&*Callbacks::of(host).instance, copy_text(message)) };
    match level {
        abi::LOG_OFF => {}
        abi::LOG_ERROR => tracing::error!(instance, "{message}"),
        abi::LOG_WARN => tracing::warn!(instance, "{message}"),
        abi::LOG_INFO => tracing::info!(instance, "{message}"),
        abi::LOG_DEBUG => tracing::debug!(instance, "{message}"),
        _ => tracing::trace!(instance, "{message}"),
    }
}

unsafe extern "C" fn fail(host: Ptr<abi::Host>, message: Str) {
    // SAFETY: the plugin passes its table, and text that lasts for the call.
    let (callbacks, message) = unsafe { (Callbacks::of(host), copy_text(message)) };
    callbacks.complain(|failure_report| failure_report.message = Some(message));
}

unsafe extern "C" fn reject_config(host: Ptr<abi::Host>, pointer: Str, message: Str) {
    // SAFETY: the plugin passes its table, and text that lasts for the call.
    let (callbacks, rejection) =
        unsafe { (Callbacks::of(host), (copy_text(pointer), copy_text(message))) };
    callbacks.complain(|failure_report| {
        if failure_report.config.len() < MAX_REJECTIONS {
            failure_report.config.push(rejection);
        }
    });
}

/// # Safety
/// The arguments must be those of a `config_` callback.
unsafe fn config_at(host: Ptr<abi::Host>, pointer: Str) -> Option<&'static Value> {
    // SAFETY: the plugin passes its table, and text that lasts for the call.
    let (callbacks, pointer) = unsafe { (Callbacks::of(host), copy_text(pointer)) };
    if !pointer.is_empty() && !pointer.starts_with('/') {
        tracing::warn!(
            instance = &*callbacks.instance,
            "it asked for the config at `{pointer}`, but a JSON Pointer starts with /"
        );
    }
    callbacks.config.pointer(&pointer)
}

/// # Safety
/// As for [`config_at`], and `out` must be null or a place to write to.
unsafe fn read_config<T>(
    host: Ptr<abi::Host>,
    pointer: Str,
    out: *mut T,
    read: impl FnOnce(&'static Value) -> Option<T>,
) -> u32 {
    // SAFETY: the caller's promise.
    let Some(value) = unsafe { config_at(host, pointer) }.and_then(read) else { return 0 };
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write(value) };
    }
    1
}

unsafe extern "C" fn config_len(host: Ptr<abi::Host>, pointer: Str) -> usize {
    // SAFETY: these are the callback's own arguments.
    match unsafe { config_at(host, pointer) } {
        Some(Value::Array(list)) => list.len(),
        Some(Value::Object(table)) => table.len(),
        _ => 0,
    }
}

unsafe extern "C" fn config_key(
    host: Ptr<abi::Host>,
    pointer: Str,
    index: usize,
    key: *mut Str,
) -> u32 {
    // SAFETY: these are the callback's own arguments.
    unsafe {
        read_config(host, pointer, key, |found| {
            Some(Str::new(found.as_object()?.keys().nth(index)?))
        })
    }
}

unsafe extern "C" fn config_number(host: Ptr<abi::Host>, pointer: Str, value: *mut f64) -> u32 {
    // SAFETY: these are the callback's own arguments.
    unsafe {
        read_config(host, pointer, value, |found| found.as_f64().or(found.as_bool().map(f64::from)))
    }
}

unsafe extern "C" fn config_text(host: Ptr<abi::Host>, pointer: Str, value: *mut Str) -> u32 {
    // SAFETY: these are the callback's own arguments.
    unsafe { read_config(host, pointer, value, |found| found.as_str().map(Str::new)) }
}

unsafe extern "C" fn open_metric(host: Ptr<abi::Host>, kind: u32, name: Str) -> u32 {
    // SAFETY: the plugin passes its table, and text that lasts for the call.
    let (callbacks, name) = unsafe { (Callbacks::of(host), copy_text(name)) };
    let mut metrics = callbacks.metrics.lock();
    let kind = match kind {
        abi::METRIC_COUNTER => Some(MetricKind::Counter),
        abi::METRIC_GAUGE => Some(MetricKind::Gauge),
        _ => None,
    };
    let is_name = (1..=64).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let why_not = match (metrics.iter().position(|metric| metric.name == name), kind) {
        (Some(index), _) if Some(metrics[index].kind) == kind => return index as u32 + 1,
        (Some(_), _) => "it has another kind already",
        (None, None) => "its kind is unknown",
        _ if !is_name => "a name is up to 64 of a-z, 0-9 and _",
        _ if metrics.len() == MAX_METRICS => "an instance can have 256 metrics",
        (None, Some(kind)) => {
            metrics.push(MetricReading {
                instance: callbacks.instance.clone(),
                name,
                kind,
                value: 0.0,
            });
            return metrics.len() as u32;
        }
    };
    tracing::warn!(instance = &*callbacks.instance, "metric `{name}` is left out: {why_not}");
    0
}

unsafe extern "C" fn record_metric(host: Ptr<abi::Host>, metric: u32, value: f64) {
    // SAFETY: the plugin passes its table.
    let mut metrics = unsafe { Callbacks::of(host) }.metrics.lock();
    let index = (metric as usize).wrapping_sub(1);
    if let Some(metric) = metrics.get_mut(index).filter(|_| value.is_finite()) {
        metric.value = match metric.kind {
            MetricKind::Counter => (metric.value + value.max(0.0)).min(f64::MAX),
            MetricKind::Gauge => value,
        };
    }
}

unsafe extern "C" fn wake_at(host: Ptr<abi::Host>, time: Time) {
    // SAFETY: the plugin passes its table.
    unsafe { Callbacks::of(host) }.request(|requests| requests.wake_at = Some(time));
}

unsafe extern "C" fn drop_scores(host: Ptr<abi::Host>, nodes: abi::Slice<u32>) {
    // SAFETY: the plugin passes its table, and ids that last for the call.
    let (callbacks, nodes) = unsafe { (Callbacks::of(host), nodes.as_slice()) };
    callbacks.request(|requests| requests.drop_nodes.extend(nodes));
}

unsafe extern "C" fn drop_all_scores(host: Ptr<abi::Host>) {
    // SAFETY: the plugin passes its table.
    unsafe { Callbacks::of(host) }.request(|requests| requests.drop_all = true);
}

unsafe extern "C" fn wake_soon(host: Ptr<abi::Host>) {
    // SAFETY: the plugin passes its table.
    unsafe { Callbacks::of(host) }.wants_wake.store(true, Ordering::Release);
}

unsafe extern "C" fn rerank(host: Ptr<abi::Host>, jobs: abi::Slice<u64>) {
    // SAFETY: the plugin passes its table, and ids that last for the call.
    let (callbacks, jobs) = unsafe { (Callbacks::of(host), jobs.as_slice()) };
    callbacks.request(|requests| requests.rerank.extend(jobs));
}

unsafe extern "C" fn rerank_all(host: Ptr<abi::Host>) {
    // SAFETY: the plugin passes its table.
    unsafe { Callbacks::of(host) }.request(|requests| requests.rerank_all = true);
}

unsafe extern "C" fn rank_group(host: Ptr<abi::Host>, rank: Ptr<abi::GroupRank>) {
    // SAFETY: the plugin passes its table, and a struct that has every field of 1.1.
    let (callbacks, abi::GroupRank { group, rank, backfill_rank, guess, .. }) =
        unsafe { (Callbacks::of(host), rank.0.read()) };
    let rank = GroupRank { ranks: [rank, backfill_rank], guess };
    callbacks.request(|requests| requests.group_ranks.push((group, rank)));
}
