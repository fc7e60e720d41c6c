//! Requests, from the row that describes one to its place on a node.

use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;

use berth_plugin_api::abi;
use smallvec::SmallVec;

use super::rules::{NodeRules, PodRules};
use super::{
    Amounts, Devices, Field, FieldValues, GPU, GangSpec, Labels, NodeId, Time, WHOLE_DEVICE,
};

/// A policy's position among those of the config.
pub type PolicyId = usize;

/// All that decides where a request fits.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub demand: Amounts,
    /// Ascending. Empty accepts any.
    pub models: SmallVec<u32, 2>,
    pub selector: Labels,
    pub partition: u32,
    /// Absent for a request that has none.
    pub rules: Option<Rc<NodeRules>>,
}

impl Shape {
    pub fn is_pod(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.is_pod)
    }

    pub fn device_count(&self) -> usize {
        (self.demand.of(GPU) as usize).div_ceil(WHOLE_DEVICE as usize)
    }

    pub fn per_device(&self) -> i64 {
        self.demand.of(GPU).min(WHOLE_DEVICE)
    }

    /// A request that shows a plugin this shape and these values, and nothing else.
    #[inline]
    pub fn view<'a>(&'a self, values: &'a FieldValues) -> RequestView<'a> {
        let mut view = self.labelled_view(&values.labels);
        if let Some((priority, texts)) = values.others.as_deref() {
            view.0.priority = *priority;
            [view.0.queue, view.0.namespace_name, view.0.user] =
                texts.each_ref().map(|text| abi::Str::new(text));
        }
        view
    }

    #[inline]
    fn labelled_view<'a>(&'a self, labels: &'a Labels) -> RequestView<'a> {
        let nothing = abi::Str::new("");
        let request = abi::Request {
            struct_size: size_of::<abi::Request>(),
            demand: abi::Slice::new(&self.demand),
            models: abi::Slice::new(&self.models),
            selector: self.selector.view(),
            labels: labels.view(),
            partition: self.partition,
            priority: 0,
            id: 0,
            arrival: 0,
            name: nothing,
            queue: nothing,
            namespace_name: nothing,
            owner: nothing,
            user: nothing,
            estimate: 0,
            gang: abi::Ptr(std::ptr::null()),
        };
        RequestView(request, PhantomData)
    }
}

/// A request in the ABI's form, all of whose pointers are valid for `'a`.
#[repr(transparent)]
pub struct RequestView<'a>(abi::Request, PhantomData<&'a Shape>);

impl RequestView<'_> {
    pub fn raw(&self) -> abi::Ptr<abi::Request> {
        abi::Ptr(&self.0)
    }
}

/// What many requests have in common besides their shape.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tags {
    pub labels: Labels,
    pub queue: Box<str>,
    pub namespace: Box<str>,
    pub owner: Box<str>,
    pub user: Box<str>,
    /// Its own policy, or else its queue's.
    pub policy: Option<PolicyId>,
    /// Whether `policy` is its own.
    pub names_policy: bool,
    /// Absent for a request that has none.
    pub rules: Option<Rc<PodRules>>,
}

impl Tags {
    pub fn is_terminating(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.is_terminating)
    }

    /// Whether its owner keeps it running for ever.
    pub fn is_service(&self) -> bool {
        ["ReplicaSet/", "StatefulSet/", "DaemonSet/", "ReplicationController/", "Node/"]
            .iter()
            .any(|kind| self.owner.starts_with(kind))
    }
}

#[derive(Clone, Default)]
pub struct Request {
    /// Its position in the workload, which breaks ties between equal arrivals.
    pub id: u64,
    pub name: Box<str>,
    pub shape: Rc<Shape>,
    pub tags: Rc<Tags>,
    pub priority: i32,
    pub arrival: Time,
    /// Known only to the replay. No plugin sees it.
    pub duration: Option<Time>,
    /// How long its owner says that it may run: 0 if unknown, or `NEVER`.
    pub estimate: Time,
    pub gang: Option<Rc<GangSpec>>,
    /// The rest of its gang runs already, so it goes before every other job.
    pub is_remainder: bool,
    pub never_preempts: bool,
    pub pinned_to: Option<NodeId>,
    pub mobility: Mobility,
    /// Known only to the replay, too.
    pub history: Option<Rc<History>>,
}

impl Request {
    /// That of its gang, or else its own.
    pub fn job_id(&self) -> u64 {
        self.gang.as_ref().map_or(self.id, |gang| gang.id())
    }

    pub fn job_name(&self) -> &str {
        self.gang.as_ref().map_or(&self.name, |gang| &gang.name)
    }

    pub fn job_demand(&self) -> &Amounts {
        self.gang.as_ref().map_or(&self.shape.demand, |gang| &gang.demand)
    }

    /// Whether it is there without having had a turn in any queue.
    pub fn is_given(&self) -> bool {
        self.pinned_to.is_some() && !self.history.as_ref().is_some_and(|history| history.has_waited)
    }

    /// Where it ran on the real cluster, if that is recorded.
    pub fn ran_on(&self) -> Option<NodeId> {
        self.history.as_ref()?.ran_on
    }

    /// Whether the inputs put it on a node, by its history or by a pin.
    pub fn had_a_node(&self) -> bool {
        self.ran_on().or(self.pinned_to).is_some()
    }

    /// In a replay of what really happened: when it started on a node that is not listed.
    pub fn start_elsewhere(&self) -> Option<Time> {
        let history = self.history.as_ref().filter(|it| it.ran_elsewhere && it.has_waited)?;
        Some(self.arrival.saturating_add(history.waited))
    }

    /// How many members its job has.
    pub fn job_size(&self) -> usize {
        self.gang.as_ref().map_or(1, |gang| gang.size())
    }

    pub fn is_in_the_gang_of(&self, other: &Self) -> bool {
        self.gang
            .as_ref()
            .zip(other.gang.as_ref())
            .is_some_and(|(own, other)| Rc::ptr_eq(own, other))
    }
}

/// What becomes of a pinned request when its node leaves service. One that can go elsewhere or end
/// can be preempted too.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mobility {
    /// It is evicted, and waits for that node.
    #[default]
    Fixed,
    /// It is evicted, and from then on placed like any other.
    Movable,
    /// An eviction ends it for good, as it does a real pod.
    EndsOnEviction,
    /// It goes with its node, and returns with it, as a DaemonSet's pod does.
    Daemon,
}

/// What really happened to a request.
#[derive(Clone, Default)]
pub struct History {
    pub ran_on: Option<NodeId>,
    /// It started, on a node that is not listed.
    pub ran_elsewhere: bool,
    pub waited: Time,
    /// It is pinned only to show what really happened, so its wait counts.
    pub has_waited: bool,
    /// So long after its arrival it leaves, whether it runs or waits.
    pub leaves_after: Option<Time>,
    /// In the order of their times.
    pub revisions: Vec<Revision>,
}

/// What a request became, so long after it started.
#[derive(Clone)]
pub struct Revision {
    pub after: Time,
    pub shape: Rc<Shape>,
    pub tags: Rc<Tags>,
}

/// A request that has arrived, with the view that plugins get of it.
pub struct Job {
    /// It points into `request`, so it is lent only for as long as the job is.
    view: RequestView<'static>,
    request: Request,
    /// Its position among the requests that wait, while it is one.
    pub(super) slot: Cell<Option<u32>>,
}

impl Job {
    pub fn new(request: Request) -> Rc<Self> {
        let view = RequestView(request.shape.labelled_view(&request.tags.labels).0, PhantomData);
        let mut job = Rc::new(Self { view, request, slot: Cell::new(None) });
        // Pointers into a box are taken only once it has made its last move.
        let Self { view: RequestView(view, _), request, .. } =
            Rc::get_mut(&mut job).expect("it is new");
        (view.priority, view.id, view.arrival) = (request.priority, request.id, request.arrival);
        view.name = abi::Str::new(&request.name);
        view.queue = abi::Str::new(&request.tags.queue);
        view.namespace_name = abi::Str::new(&request.tags.namespace);
        view.owner = abi::Str::new(&request.tags.owner);
        (view.user, view.estimate) = (abi::Str::new(&request.tags.user), request.estimate);
        view.gang = request.gang.as_ref().map_or(view.gang, |gang| gang.view());
        job
    }

    pub fn is_waiting(&self) -> bool {
        self.slot.get().is_some()
    }

    pub fn view(&self) -> &RequestView<'_> {
        &self.view
    }

    /// A view with these labels, in which each field that is not `shown` is zero or empty.
    pub fn view_showing<'a>(&'a self, labels: &'a Labels, shown: &[Field]) -> RequestView<'a> {
        let (mut view, nothing) =
            (abi::Request { labels: labels.view(), ..self.view.0 }, abi::Str::new(""));
        macro_rules! hide {
            ($($field:ident: $name:ident = $zero:expr),*) => {
                $(if !shown.contains(&Field::$field) { view.$name = $zero; })*
            };
        }
        hide!(
            Demand: demand = abi::Slice::new(&[0; 3]), Models: models = abi::Slice::new(&[]),
            Selector: selector = abi::Slice::new(&[]), Partition: partition = 0, Priority: priority = 0,
            Queue: queue = nothing, Namespace: namespace_name = nothing, User: user = nothing, Id: id = 0,
            Name: name = nothing, Arrival: arrival = 0, Owner: owner = nothing, Estimate: estimate = 0,
            Gang: gang = abi::Ptr(std::ptr::null())
        );
        RequestView(view, PhantomData)
    }
}

impl std::ops::Deref for Job {
    type Target = Request;
    fn deref(&self) -> &Request {
        &self.request
    }
}

/// A job on a node.
pub struct Placement {
    view: abi::Placement,
    pub job: Rc<Job>,
    pub node: NodeId,
    pub devices: Devices,
    /// The policy that chose the node. Pinned work has none.
    pub policy: Option<PolicyId>,
    /// Its position among the node's residents, while it is one.
    pub(super) slot: Cell<Option<u32>>,
}

impl Placement {
    pub fn new(
        job: Rc<Job>,
        node: NodeId,
        devices: Devices,
        policy: Option<PolicyId>,
        since: Time,
    ) -> Rc<Self> {
        let view = abi::Placement {
            struct_size: size_of::<abi::Placement>(),
            request: job.view().raw(),
            devices: abi::Slice::new(&[]),
            node,
            since,
        };
        let mut placement =
            Rc::new(Self { view, job, node, devices, policy, slot: Cell::new(None) });
        // A few devices are stored inline, so their address is known only now.
        let settled = Rc::get_mut(&mut placement).expect("nothing else holds it yet");
        settled.view.devices = abi::Slice::new(&settled.devices);
        placement
    }

    pub fn since(&self) -> Time {
        self.view.since
    }

    /// False once it has been released.
    pub fn is_resident(&self) -> bool {
        self.slot.get().is_some()
    }

    pub fn view(&self) -> abi::Ptr<abi::Placement> {
        abi::Ptr(&self.view)
    }
}
