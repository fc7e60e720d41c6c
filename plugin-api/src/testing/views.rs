//! Builds the ABI's views of a made-up cluster. Requests are leaked, which a test can afford.

use std::collections::BTreeMap;

use super::{TestNode, TestRequest};
use crate::abi::{self, Ptr, Slice, Str};
use crate::host::{Callbacks, as_micros};
use crate::view::View;
use crate::{
    Amounts, Cluster, Host, Mix, NodeChange, Placement, Release, Request, Start, Time, WHOLE_DEVICE,
};

// SAFETY: zero is a table in which every callback is null, and the SDK skips those.
pub static NO_CALLBACKS: abi::Host = unsafe { std::mem::zeroed() };
static RESOURCE_NAMES: [Str; 3] = [Str::new("cpu"), Str::new("memory"), Str::new("gpu")];
static NO_NAME: [Str; 1] = [Str::new("")];

pub fn view<T>(raw: &T) -> View<'_, T> {
    // SAFETY: this module points its structs only at what outlives them, as a host does.
    unsafe { View::new(raw) }
}

fn leak_text(text: &str) -> Str {
    Str::new(text.to_owned().leak())
}

fn leak_labels(labels: &BTreeMap<String, String>) -> Slice<abi::Label> {
    let labels = labels
        .iter()
        .map(|(key, value)| abi::Label { key: leak_text(key), value: leak_text(value) });
    Slice::new(labels.collect::<Vec<_>>().leak())
}

fn listed(amounts: Amounts) -> [i64; 3] {
    [amounts.cpu, amounts.memory, amounts.gpu]
}

pub fn with_start<T>(read: impl FnOnce(&Start) -> T) -> T {
    let start = abi::Start {
        struct_size: size_of::<abi::Start>(),
        host: Ptr(&NO_CALLBACKS),
        instance_name: Str::new("test"),
        config_json: Str::new("{}"),
        config_dir: Str::new("."),
        data_dir: Str::new("data"),
        seed: 0,
        mode: abi::MODE_REPLAY,
        log_level: abi::LOG_OFF,
    };
    read(&Start(view(&start)))
}

pub fn request(request: &TestRequest, id: u64, now: Time) -> (Request<'static>, Ptr<abi::Request>) {
    let raw: &abi::Request = Box::leak(Box::new(abi::Request {
        struct_size: size_of::<abi::Request>(),
        demand: Slice::new(listed(request.amounts).to_vec().leak()),
        models: Slice::new(&[]),
        selector: Slice::new(&[]),
        labels: leak_labels(&request.labels),
        partition: 0,
        priority: request.priority,
        id,
        arrival: now.micros(),
        name: leak_text(&request.name),
        queue: leak_text(&request.queue),
        namespace_name: leak_text(&request.namespace),
        owner: Str::new(""),
        user: leak_text(&request.user),
        estimate: as_micros(request.estimate),
        gang: Ptr(std::ptr::null()),
    }));
    (Request::new(view(raw)), Ptr(raw))
}

pub fn job(spec: &TestRequest, id: u64, now: Time) -> abi::Job {
    let count = spec.count.max(1);
    abi::Job {
        struct_size: size_of::<abi::Job>(),
        id,
        name: leak_text(&spec.name),
        members: Slice::new(vec![request(spec, id, now).1; count].leak()),
        demand: Slice::new(
            listed(spec.amounts).map(|amount| amount * count as i64).to_vec().leak(),
        ),
        arrival: now.micros(),
        since: now.micros(),
        estimate: as_micros(spec.estimate),
        priority: spec.priority,
    }
}

pub fn mix(requests: &[(TestRequest, u64)]) -> Mix<'static> {
    let (shapes, counts): (Vec<_>, Vec<u64>) =
        requests.iter().map(|(shape, count)| (request(shape, 0, Time::default()).1, count)).unzip();
    let raw = abi::Mix {
        struct_size: size_of::<abi::Mix>(),
        shapes: Slice::new(shapes.leak()),
        counts: counts.leak().as_ptr(),
    };
    Mix(view(Box::leak(Box::new(raw))))
}

pub struct Machine {
    pub spec: TestNode,
    pub device_free: Vec<i64>,
    free: Amounts,
    labels: Slice<abi::Label>,
    annotations: Slice<abi::Label>,
    residents: Vec<Ptr<abi::Placement>>,
}

impl Machine {
    pub fn new(spec: TestNode) -> Self {
        let device_free = vec![WHOLE_DEVICE; (spec.amounts.gpu / WHOLE_DEVICE) as usize];
        Self {
            device_free,
            free: spec.amounts,
            labels: leak_labels(&spec.labels),
            annotations: leak_labels(&spec.annotations),
            residents: Vec::new(),
            spec,
        }
    }

    pub fn admit(
        &mut self,
        node: u32,
        request: &Request,
        raw: Ptr<abi::Request>,
        mut devices: Vec<u32>,
        now: Time,
    ) -> Placement<'static> {
        devices.sort_unstable();
        self.free = self.free - request.demand();
        for &device in &devices {
            self.device_free[device as usize] -= request.per_device();
            assert!(
                self.device_free[device as usize] >= 0,
                "device {device} of `{}` is too full",
                self.spec.name
            );
        }
        let placement: &abi::Placement = Box::leak(Box::new(abi::Placement {
            struct_size: size_of::<abi::Placement>(),
            request: raw,
            devices: Slice::new(devices.leak()),
            node,
            since: now.micros(),
        }));
        self.residents.push(Ptr(placement));
        Placement(view(placement))
    }

    pub fn residents(&self) -> impl Iterator<Item = Placement<'static>> {
        // SAFETY: `admit` leaked each of them.
        self.residents.iter().map(|resident| Placement(unsafe { View::new(resident.0) }))
    }

    pub fn release(&mut self, placement: Placement<'static>) -> Release<'static> {
        let (request, raw) = (placement.request(), Ptr(placement.0.0));
        self.residents.retain(|resident| resident.0 != raw.0);
        self.free = self.free + request.demand();
        placement
            .devices()
            .iter()
            .for_each(|device| self.device_free[*device as usize] += request.per_device());
        let release = abi::Release {
            struct_size: size_of::<abi::Release>(),
            reason: abi::RELEASE_FINISHED,
            placement: raw,
        };
        Release(view(Box::leak(Box::new(release))))
    }
}

/// The machines as columns.
pub struct ClusterColumns<'a> {
    raw: abi::Cluster,
    _columns: Vec<Box<dyn std::any::Any>>,
    _machines: &'a [Machine],
}

impl<'a> ClusterColumns<'a> {
    pub fn new(machines: &'a [Machine], now: Time) -> Self {
        let mut columns: Vec<Box<dyn std::any::Any>> = Vec::new();
        macro_rules! keep {
            ($items:expr) => {{
                let column: Vec<_> = $items.collect();
                let start = column.as_ptr();
                columns.push(Box::new(column));
                start
            }};
        }
        let each = || machines.iter();
        let capacity =
            |resource: usize| each().map(move |machine| listed(machine.spec.amounts)[resource]);
        let capacities = [0, 1, 2].map(|resource| keep!(capacity(resource)));
        let frees = [0, 1, 2]
            .map(|resource: usize| keep!(each().map(|machine| listed(machine.free)[resource])));
        let raw = abi::Cluster {
            struct_size: size_of::<abi::Cluster>(),
            now: now.micros(),
            node_count: machines.len(),
            resource_names: Slice::new(&RESOURCE_NAMES),
            model_names: Slice::new(&NO_NAME),
            partition_names: Slice::new(&NO_NAME),
            largest: keep!((0..3).map(|resource| capacity(resource).max().unwrap_or(0))),
            capacity: keep!(capacities.into_iter()),
            free: keep!(frees.into_iter()),
            device_free: keep!(each().map(|machine| Slice::new(&machine.device_free))),
            model: keep!(each().map(|_| 0u32)),
            partition: keep!(each().map(|_| 0u32)),
            state: keep!(each().map(|_| abi::NODE_RUNNING)),
            name: keep!(each().map(|machine| Str::new(&machine.spec.name))),
            name_order: keep!(each().map(|machine| {
                each().filter(|other| other.spec.name < machine.spec.name).count() as u32
            })),
            labels: keep!(each().map(|machine| machine.labels)),
            residents: keep!(each().map(|machine| Slice::new(&machine.residents))),
            taints: keep!(each().map(|_| Slice::new(&[]))),
            annotations: keep!(each().map(|machine| machine.annotations)),
            total: keep!(
                (0..3).map(|resource| capacity(resource).map(|amount| amount as f64).sum::<f64>())
            ),
            waiting: Slice::new(&[]),
        };
        Self { raw, _columns: columns, _machines: machines }
    }

    pub fn host(&self) -> Host<'_> {
        Host { callbacks: Callbacks(Ptr(&NO_CALLBACKS)), cluster: Cluster::new(view(&self.raw)) }
    }

    pub fn with_joining<T>(&self, node: u32, hook: impl FnOnce(&Host, NodeChange) -> T) -> T {
        let change = abi::NodeChange {
            struct_size: size_of::<abi::NodeChange>(),
            node,
            previous_state: abi::NODE_ABSENT,
            state: abi::NODE_RUNNING,
            time: self.raw.now,
        };
        hook(&self.host(), NodeChange(view(&change)))
    }
}
