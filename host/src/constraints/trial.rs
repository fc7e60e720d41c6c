//! Tries a gang on the cluster as it would be if some work came or left. It works on the host's own
//! numbers with every rule, so no plugin hears of it.

use std::iter::repeat_n;
use std::rc::Rc;

use smallvec::SmallVec;

use super::room::{Room, Spare};
use super::{AcrossNodes, Constraints, Feasibility, Topology};
use crate::cluster::{CPU, Cluster, Devices, GPU, Gang, Job, NodeId, NodeSet, Placement};

/// Packing unequal members is a hard problem, so a search gives up after taking back this many.
const MAX_RETREATS: usize = 500;

pub struct Trial<'a> {
    cluster: &'a Cluster,
    across: &'a mut AcrossNodes,
    gang: &'a Gang,
    spare: &'a Spare,
    avoided: &'a NodeSet,
    /// That of the gang's `within`. Without one, all nodes are in domain 0.
    topology: Option<Rc<Topology>>,
    has_distinct_nodes: bool,
    is_ruled: bool,
    kinds: SmallVec<Kind<'a>, 1>,
    /// By node: where `rooms` has it, counted from 1.
    slots: SmallVec<u32, 4>,
    /// The nodes that differ from the cluster's, and whether `kinds` has yet to learn of that.
    rooms: SmallVec<(Room, bool), 1>,
    changed: SmallVec<NodeId, 4>,
    /// What the rules about other requests have been told, and must forget.
    pretended: Vec<(Rc<Job>, NodeId, bool)>,
}

/// Members of one shape that stand together. Counting the room for each kind alone is quick, rules
/// out most trials, and is the whole answer for a gang of equal members without rules.
struct Kind<'a> {
    feasibility: Feasibility<'a>,
    members: std::ops::Range<usize>,
    /// How many fit on each node, and in each domain.
    by_node: SmallVec<u32, 4>,
    by_domain: SmallVec<usize, 1>,
}

impl<'a> Trial<'a> {
    /// The gang may take only what is `spare`, and no node that is `avoided`.
    pub fn new(
        cluster: &'a Cluster,
        constraints: &'a mut Constraints,
        gang: &'a Gang,
        spare: &'a Spare,
        avoided: &'a NodeSet,
    ) -> Self {
        let within = gang.layout().map(|layout| &*layout.within).filter(|key| !key.is_empty());
        let topology = within.map(|key| constraints.across.topology(cluster, key));
        let (domains, mut end) =
            (topology.as_ref().map_or(1, |topology| topology.domain_count()), 0);
        let kinds = gang.members.chunk_by(|a, b| a.shape == b.shape).map(|run| {
            end += run.len();
            Kind {
                feasibility: constraints.of(cluster, &run[0].shape),
                members: end - run.len()..end,
                by_node: repeat_n(0, cluster.len()).collect(),
                by_domain: repeat_n(0, domains).collect(),
            }
        });
        let mut trial = Self {
            kinds: kinds.collect(),
            is_ruled: gang.members.iter().any(|member| constraints.across.can_bar(member)),
            has_distinct_nodes: gang.layout().is_some_and(|layout| layout.has_distinct_nodes),
            slots: repeat_n(0, cluster.len()).collect(),
            rooms: SmallVec::new(),
            changed: SmallVec::new(),
            pretended: Vec::new(),
            across: &mut constraints.across,
            cluster,
            gang,
            spare,
            avoided,
            topology,
        };
        let mut mask: SmallVec<u8, 16> = repeat_n(0, cluster.len()).collect();
        for kind in 0..trial.kinds.len() {
            trial.kinds[kind].feasibility.mask(cluster, cluster.all_nodes(), &mut mask);
            (0..)
                .zip(&mask)
                .filter(|(_, fits)| **fits != 0)
                .for_each(|(node, _)| trial.count(kind, node));
        }
        trial
    }

    /// Whether work on one node can bar the gang from another.
    pub fn is_ruled(&self) -> bool {
        self.is_ruled
    }

    /// Counts running work as gone.
    #[inline]
    pub fn release(&mut self, placement: &Placement) {
        self.shift(&placement.job, placement.node, &placement.devices, 1);
    }

    pub fn restore(&mut self, placement: &Placement) {
        self.shift(&placement.job, placement.node, &placement.devices, -1);
    }

    /// Counts other work as running on a node, and returns its devices.
    pub fn occupy(&mut self, job: &Rc<Job>, node: NodeId) -> Devices {
        let devices = self.changed_room(node).take(&job.shape);
        self.pretend(job, node, true);
        devices
    }

    pub fn vacate(&mut self, job: &Rc<Job>, node: NodeId, devices: &[u32]) {
        self.shift(job, node, devices, 1);
    }

    #[inline]
    fn shift(&mut self, job: &Rc<Job>, node: NodeId, devices: &[u32], sign: i64) {
        self.changed_room(node).add(&job.shape, devices, sign);
        self.pretend(job, node, sign < 0);
    }

    #[inline]
    fn pretend(&mut self, job: &Rc<Job>, node: NodeId, has_come: bool) {
        if self.is_ruled {
            self.across.pretend(self.cluster, job, node, has_come);
            self.pretended.push((Rc::clone(job), node, has_come));
        }
    }

    fn stop_pretending(&mut self, from: usize) {
        for (job, node, had_come) in self.pretended.drain(from..).rev() {
            self.across.pretend(self.cluster, &job, node, !had_come);
        }
    }

    #[inline]
    fn slot(&mut self, node: NodeId) -> &mut (Room, bool) {
        if self.slots[node as usize] == 0 {
            self.rooms.push((Room::of(self.cluster, node, self.spare), false));
            self.slots[node as usize] = self.rooms.len() as u32;
        }
        &mut self.rooms[self.slots[node as usize] as usize - 1]
    }

    #[inline]
    fn changed_room(&mut self, node: NodeId) -> &mut Room {
        if !std::mem::replace(&mut self.slot(node).1, true) {
            self.changed.push(node);
        }
        &mut self.slot(node).0
    }

    #[inline]
    fn with_room<T>(&self, node: NodeId, read: impl FnOnce(&Room) -> T) -> T {
        match self.slots[node as usize] {
            0 => read(&Room::of(self.cluster, node, self.spare)),
            slot => read(&self.rooms[slot as usize - 1].0),
        }
    }

    #[inline]
    fn domain_of(&self, node: NodeId) -> Option<usize> {
        self.topology.as_ref().map_or(Some(0), |topology| topology.domain_of(node))
    }

    #[inline]
    fn count(&mut self, kind: usize, node: NodeId) {
        let Kind { feasibility, members, by_node, .. } = &self.kinds[kind];
        let most = if self.has_distinct_nodes { 1 } else { members.len() };
        let copies = self.with_room(node, |room| room.copies(feasibility.shape, most));
        if copies != by_node[node as usize] as usize
            && feasibility.allows_with_room(self.cluster, node)
            && !self.avoided.contains(node)
            && let Some(domain) = self.domain_of(node)
        {
            let Kind { by_node, by_domain, .. } = &mut self.kinds[kind];
            let before = std::mem::replace(&mut by_node[node as usize], copies as u32);
            by_domain[domain] = by_domain[domain] + copies - before as usize;
        }
    }

    #[inline]
    fn catch_up(&mut self) {
        while let Some(node) = self.changed.pop() {
            self.slot(node).1 = false;
            (0..self.kinds.len()).for_each(|kind| self.count(kind, node));
        }
    }

    /// How many members fit on a node, where each kind has it to itself.
    pub fn copies_on(&mut self, node: NodeId) -> u32 {
        self.catch_up();
        self.kinds.iter().map(|kind| kind.by_node[node as usize]).sum()
    }

    /// The share of a node's work that must leave for one more member to fit there. `None` if that
    /// would not help.
    pub fn shortfall(&self, node: NodeId) -> Option<f64> {
        let kinds = self.kinds.iter().map(|kind| &kind.feasibility);
        let open = kinds.filter(|kind| kind.allows_with_room(self.cluster, node));
        let mut shares = open.map(|kind| {
            self.with_room(node, |room| room.shortfall(self.cluster, node, kind.shape))
        });
        shares.find(|share| *share <= 1.0)
    }

    #[inline]
    fn has_room_in(&self, domain: usize) -> bool {
        self.kinds.iter().all(|kind| kind.by_domain[domain] >= kind.members.len())
    }

    /// The nodes that are in no domain with room for each kind.
    pub fn outside_roomy_domains(&self) -> NodeSet {
        let nodes = self.cluster.ids().iter().copied().filter(|_| self.topology.is_some());
        nodes
            .filter(|node| self.domain_of(*node).is_none_or(|domain| !self.has_room_in(domain)))
            .collect()
    }

    /// A node for each member, or `None` if the gang does not fit. It tries `earlier` first, so that
    /// a packing that was once found is not lost. The trial stays as it is.
    #[inline]
    pub fn pack(&mut self, earlier: &[NodeId]) -> Option<Vec<NodeId>> {
        self.catch_up();
        let mut domains = 0..self.kinds[0].by_domain.len();
        domains.any(|domain| self.has_room_in(domain)).then(|| self.search_domains(earlier))?
    }

    fn search_domains(&mut self, earlier: &[NodeId]) -> Option<Vec<NodeId>> {
        if earlier.len() == self.gang.members.len()
            && earlier.iter().all(|node| self.domain_of(*node) == self.domain_of(earlier[0]))
            && let Some(nodes) = self.search(|member, _| &earlier[member..=member], false)
        {
            return Some(nodes);
        }
        let mut domains: SmallVec<_, 4> =
            (0..self.kinds[0].by_domain.len()).filter(|domain| self.has_room_in(*domain)).collect();
        domains.sort_by_key(|domain| self.kinds[0].by_domain[*domain]);
        domains.into_iter().find_map(|domain| {
            let nodes = self
                .topology
                .as_ref()
                .map_or(self.cluster.ids(), |topology| topology.nodes_of(domain));
            let candidates = self.kinds.iter().map(|kind| {
                let mut open: Vec<_> =
                    nodes.iter().copied().filter(|node| kind.by_node[*node as usize] > 0).collect();
                // Reserving room that is busy now keeps the least from others.
                open.sort_by_key(|node| {
                    [GPU, CPU].map(|resource| self.cluster.free(*node, resource))
                });
                open
            });
            let candidates: SmallVec<_, 1> = candidates.collect();
            self.search(|_, kind| &candidates[kind], !self.is_ruled)
        })
    }

    /// Gives each member the first of its candidates that takes it, and takes the last one back when
    /// none does. With `is_symmetric`, a member skips those that the equal one before it has passed.
    fn search<'n>(
        &mut self,
        candidates: impl Fn(usize, usize) -> &'n [NodeId],
        is_symmetric: bool,
    ) -> Option<Vec<NodeId>> {
        let (members, base) = (&self.gang.members, self.pretended.len());
        let mut placed: Vec<(usize, NodeId, Devices)> = Vec::with_capacity(members.len());
        let (mut used, mut from, mut retreats) = (NodeSet::default(), 0, 0);
        while let Some(member) = members.get(placed.len()) {
            let kind = self.kinds.partition_point(|kind| kind.members.end <= placed.len());
            let barred = if self.is_ruled {
                self.across.barred(self.cluster, member)
            } else {
                NodeSet::default()
            };
            let takes_it = |node: NodeId| {
                self.kinds[kind].by_node[node as usize] > 0
                    && !barred.contains(node)
                    && !used.contains(node)
                    && self.with_room(node, |room| room.copies(&member.shape, 1) > 0)
            };
            let mut open = candidates(placed.len(), kind).iter().enumerate().skip(from);
            if let Some((position, &node)) = open.find(|(_, node)| takes_it(**node)) {
                placed.push((position, node, self.slot(node).0.take(&member.shape)));
                self.pretend(member, node, true);
                if self.has_distinct_nodes {
                    used.set(node, true);
                }
                from = if is_symmetric && self.kinds[kind].members.contains(&placed.len()) {
                    position
                } else {
                    0
                };
            } else if let Some((position, node, devices)) =
                placed.pop_if(|_| retreats < MAX_RETREATS)
            {
                self.slot(node).0.give_back(&members[placed.len()].shape, &devices);
                self.stop_pretending(self.pretended.len() - usize::from(self.is_ruled));
                used.set(node, false);
                (from, retreats) = (position + 1, retreats + 1);
            } else {
                break;
            }
        }
        self.stop_pretending(base);
        placed.iter().zip(members).for_each(|((_, node, devices), member)| {
            self.slot(*node).0.give_back(&member.shape, devices)
        });
        (placed.len() == members.len()).then(|| placed.iter().map(|(_, node, _)| *node).collect())
    }

    /// Whether the rules about other requests let each member onto its node.
    pub fn rules_allow(mut self, nodes: &[NodeId]) -> bool {
        self.gang.members.iter().zip(nodes).all(|(member, &node)| {
            let is_allowed = !self.across.barred(self.cluster, member).contains(node);
            self.pretend(member, node, true);
            is_allowed
        })
    }

    /// What the gang leaves on these nodes of their room in the trial, or with `is_now` of that
    /// which they really have.
    pub fn spare_beside(&self, nodes: &[NodeId], is_now: bool) -> Spare {
        let reserved =
            self.gang.members.iter().map(|member| &*member.shape).zip(nodes.iter().copied());
        Spare::beside(reserved, |node| {
            if is_now {
                Room::of(self.cluster, node, self.spare)
            } else {
                self.with_room(node, Room::clone)
            }
        })
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.stop_pretending(0);
    }
}
