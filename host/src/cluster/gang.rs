//! Requests that start together or not at all.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use berth_plugin_api::abi;
use smallvec::SmallVec;

use super::rules::required;
use super::{Amounts, CPU, GPU, Job, MEMORY, NEVER, Request, Time};

/// Where the members of a gang must lie.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The key of a label whose value their nodes share, or empty.
    pub within: String,
    /// No two are on one node.
    pub has_distinct_nodes: bool,
}

/// What the members of a gang share.
pub struct GangSpec {
    /// It points into the name and the layout.
    view: abi::Gang,
    pub name: String,
    pub layout: Layout,
    /// That of all its members.
    pub demand: Amounts,
}

impl GangSpec {
    /// Makes these requests one gang, whose id is that of the last.
    pub fn join(name: String, layout: Layout, members: &mut [&mut Request]) {
        let id = members.iter().map(|member| member.id).max().unwrap_or(0);
        let demand = members.iter().map(|member| &member.shape.demand).sum();
        let spec = Self::new(id, name, members.len(), layout, demand);
        members.iter_mut().for_each(|member| member.gang = Some(Rc::clone(&spec)));
    }

    pub fn new(id: u64, name: String, size: usize, layout: Layout, demand: Amounts) -> Rc<Self> {
        let view = abi::Gang {
            struct_size: size_of::<abi::Gang>(),
            id,
            name: abi::Str::new(&name),
            size,
            within: abi::Str::new(&layout.within),
        };
        Rc::new(Self { view, name, layout, demand })
    }

    pub fn id(&self) -> u64 {
        self.view.id
    }

    pub fn size(&self) -> usize {
        self.view.size
    }

    pub(super) fn view(&self) -> abi::Ptr<abi::Gang> {
        abi::Ptr(&self.view)
    }
}

/// What waits, starts and is evicted as one. A request that is in no gang is a gang of one here.
/// Users and plugins call either a job.
pub struct Gang {
    view: Cell<abi::Job>,
    member_views: SmallVec<abi::Ptr<abi::Request>, 1>,
    /// In the order in which they are placed, where equal ones stand together.
    pub members: SmallVec<Rc<Job>, 1>,
    /// The sum of its members' demands.
    pub demand: Amounts,
    pub id: u64,
    pub priority: i32,
    pub arrival: Time,
    /// As a request's.
    pub estimate: Time,
}

impl Gang {
    /// There must be a member.
    pub fn new(mut members: SmallVec<Rc<Job>, 1>, since: Time) -> Rc<Self> {
        // The large are the hardest to fit, and one that needs another near it must come after it.
        members.sort_by_key(|member| {
            let is_attracted =
                member.tags.rules.iter().any(|rules| required(&rules.affinity).next().is_some());
            let size = [GPU, CPU, MEMORY].map(|resource| member.shape.demand.of(resource));
            (is_attracted, Reverse(size), member.id)
        });
        let (first, estimates) = (&members[0], members.iter().map(|member| member.estimate));
        let estimate = match estimates.clone().max() {
            Some(NEVER) => NEVER,
            longest => longest.filter(|_| estimates.clone().all(|each| each > 0)).unwrap_or(0),
        };
        let (id, mut priority, mut arrival) = (first.job_id(), first.priority, first.arrival);
        for member in &members[1..] {
            (priority, arrival) = (priority.max(member.priority), arrival.max(member.arrival));
        }
        let view = abi::Job {
            struct_size: size_of::<abi::Job>(),
            id,
            name: abi::Str::new(first.job_name()),
            members: abi::Slice::new(&[]),
            demand: abi::Slice::new(&[]),
            arrival,
            since,
            estimate,
            priority,
        };
        let gang = Rc::new(Self {
            view: Cell::new(view),
            member_views: members.iter().map(|member| member.view().raw()).collect(),
            demand: members.iter().map(|member| &member.shape.demand).sum(),
            members,
            id,
            priority,
            arrival,
            estimate,
        });
        // A few of each are stored inline, so their addresses are known only now.
        let (members, demand) =
            (abi::Slice::new(&gang.member_views), abi::Slice::new(&gang.demand));
        gang.view.set(abi::Job { members, demand, ..view });
        gang
    }

    pub fn name(&self) -> &str {
        self.members[0].job_name()
    }

    /// It may evict the priorities below this.
    pub fn preempts_below(&self) -> i32 {
        if self.members.iter().any(|member| member.never_preempts) {
            i32::MIN
        } else {
            self.priority
        }
    }

    pub fn is_remainder(&self) -> bool {
        self.members[0].is_remainder
    }

    /// `None` for a request that is in no gang.
    pub fn layout(&self) -> Option<&Layout> {
        self.members[0].gang.as_ref().map(|spec| &spec.layout)
    }

    /// When it started, or else when it began to wait.
    pub fn since(&self) -> Time {
        self.view.get().since
    }

    pub fn set_since(&self, since: Time) {
        self.view.set(abi::Job { since, ..self.view.get() });
    }

    pub fn view(&self) -> abi::Ptr<abi::Job> {
        abi::Ptr(self.view.as_ptr())
    }
}
