//! Requests, from the row that describes one to its place on a node.

use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;

use berth_plugin_api::abi;
use smallvec::SmallVec;

use super::{Amounts, Devices, GPU, Labels, NodeId, Time, WHOLE_DEVICE};

/// A policy's position among those of the config.
pub type PolicyId = usize;

/// All that decides where a request fits.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub demand: Amounts,
    /// Ascending. Empty accepts any.
    pub models: SmallVec<[u32; 2]>,
    pub selector: Labels,
    pub partition: u32,
}

impl Shape {
    pub fn device_count(&self) -> usize {
        (self.demand.of(GPU) as usize).div_ceil(WHOLE_DEVICE as usize)
    }

    pub fn per_device(&self) -> i64 {
        self.demand.of(GPU).min(WHOLE_DEVICE)
    }

    /// A request that shows a plugin this shape and these labels, and nothing else.
    pub fn view<'a>(&'a self, labels: &'a Labels) -> ShapeView<'a> {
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
        };
        ShapeView(request, PhantomData)
    }
}

pub struct ShapeView<'a>(abi::Request, PhantomData<&'a Shape>);

impl ShapeView<'_> {
    pub fn raw(&self) -> &abi::Request {
        &self.0
    }
}

/// What many requests have in common besides their shape.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Tags {
    pub labels: Labels,
    pub queue: Box<str>,
    pub namespace: Box<str>,
    pub owner: Box<str>,
    /// Its own policy, or else its queue's.
    pub policy: Option<PolicyId>,
    /// Whether `policy` is its own.
    pub names_policy: bool,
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
    pub pinned_to: Option<NodeId>,
}

/// A request that has arrived, with the view that plugins get of it.
pub struct Job {
    view: abi::Request,
    request: Request,
    /// Whether a summary has counted it, so that an evicted one counts once.
    pub is_counted: Cell<bool>,
}

impl Job {
    pub fn new(request: Request) -> Rc<Self> {
        // These point into heap blocks that `request` owns, and that do not move with it.
        let view = abi::Request {
            priority: request.priority,
            id: request.id,
            arrival: request.arrival,
            name: abi::Str::new(&request.name),
            queue: abi::Str::new(&request.tags.queue),
            namespace_name: abi::Str::new(&request.tags.namespace),
            owner: abi::Str::new(&request.tags.owner),
            ..request.shape.view(&request.tags.labels).0
        };
        Rc::new(Self { view, request, is_counted: Cell::new(false) })
    }

    pub fn view(&self) -> &abi::Request {
        &self.view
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
    /// Who chose the node. Nobody did for pinned work.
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
            request: abi::Ptr(job.view()),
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
