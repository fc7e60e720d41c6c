//! When and where a job that does not fit will, and what that leaves for others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::HashSet;

use super::queued::Queued;
use super::running::Running;
use crate::cluster::{Cluster, Gang, NEVER, NodeId, NodeSet, Placement, Time};
use crate::constraints::{Room, Spare, Trial};
use crate::engine::Engine;
use crate::engine::policy::to_rank;
use crate::plugin::Backfill;

pub struct Reservation {
    pub gang: Rc<Gang>,
    /// `None` if it waits for work whose end is unknown. It then holds its nodes against all others.
    pub start: Option<Time>,
    /// By member.
    pub nodes: Vec<NodeId>,
    pub spare: Spare,
    /// Other jobs must leave it its room however soon they would end.
    pub is_exclusive: bool,
    /// The work that it counts on to go, other than by an estimate. Only a ruled one needs it.
    gone: Vec<Rc<Placement>>,
    /// When the first of the running jobs that it depends on outlives its estimate, unless it ends.
    lapses_at: Time,
    /// The rule for which it was made, until something changes what it would be.
    made_for: Option<Backfill>,
    /// See [`Engine::reach_of`].
    reach: Option<Rc<NodeSet>>,
    /// No reservation ahead of it had a node that it could use.
    was_first: bool,
    /// It counts on the eviction of the priorities below this.
    preempts_below: Option<i32>,
    /// Where it has no start: how many jobs had to end on the farthest of its nodes.
    farthest: usize,
    /// A node is of no use to it until the first member fits there.
    is_simple: bool,
}

impl Reservation {
    pub fn void(&mut self) {
        self.made_for = None;
    }

    /// Whether a rule about other requests can bar it.
    pub fn is_ruled(&self) -> bool {
        self.reach.is_none()
    }

    /// Whether more work on the node can spoil it.
    pub fn depends_on(&self, node: NodeId) -> bool {
        self.is_ruled() || self.nodes.contains(&node)
    }

    /// Whether it might be another, now that the node has gained room.
    pub fn is_moved_by(
        &self,
        node: NodeId,
        cluster: &Cluster,
        running: &Running,
        now: Time,
    ) -> bool {
        if self.reach.as_ref().is_some_and(|reach| !reach.contains(node)) {
            return false;
        }
        if !self.is_simple || self.depends_on(node) {
            return true;
        }
        let (shape, residents) = (&self.gang.members[0].shape, cluster.residents(node));
        let mut room = Room::of(cluster, node, &Spare::default());
        let is_victim = |work: &Placement| self.may_evict(work);
        let count_gone = |room: &mut Room, is_gone: &dyn Fn(&Placement) -> bool| {
            let gone = residents.iter().filter(|work| is_gone(work));
            gone.for_each(|work| room.add(&work.job.shape, &work.devices, 1));
        };
        count_gone(&mut room, &is_victim);
        if self.start.is_none() {
            let share = room.shortfall(cluster, node, shape);
            if share <= 1.0 && ends_needed(share, residents.len()) < self.farthest {
                return true;
            }
        }
        let in_time = now + 1..self.start.unwrap_or(NEVER);
        count_gone(&mut room, &|work| {
            !is_victim(work) && running.end_of(work).is_some_and(|end| in_time.contains(&end))
        });
        room.copies(shape, 1) > 0
    }

    /// How long a job that starts now must run to be in its way.
    pub fn reached_after(&self, now: Time) -> Time {
        self.start.filter(|_| !self.is_exclusive).map_or(0, |start| start - now + 1)
    }

    /// Whether it took no account of any other reservation.
    pub fn is_on_its_own(&self) -> bool {
        self.was_first && !self.is_ruled()
    }

    pub fn takes_any_of(&self, nodes: &NodeSet) -> bool {
        self.nodes.iter().any(|node| nodes.contains(*node))
    }

    /// Whether it limits work on any of these nodes.
    pub fn bears_on(&self, nodes: &NodeSet) -> bool {
        self.is_ruled() || self.takes_any_of(nodes) || self.spare.closed_nodes().meets(nodes)
    }

    /// Whether, made anew, it might take the work to be gone before its estimate.
    pub fn could_count_on_the_end_of(&self, work: &Placement) -> bool {
        self.start.is_none() || self.may_evict(work)
    }

    /// As far as priorities go.
    fn may_evict(&self, work: &Placement) -> bool {
        Some(work.job.priority) < self.preempts_below
    }

    pub fn has_lapsed(&self, now: Time) -> bool {
        self.lapses_at <= now
    }

    /// A job that backfills can outlive its estimate too.
    pub fn lapse_by(&mut self, time: Time) {
        self.lapses_at = self.lapses_at.min(time);
    }

    pub fn is_made_for(&self, backfill: Backfill) -> bool {
        self.made_for == Some(backfill)
    }

    pub fn holds_for(&self, job: &Queued, backfill: Backfill) -> bool {
        self.is_made_for(backfill) && self.is_ruled() == job.class.is_ruled()
    }

    /// Moves it out, and leaves one that is void.
    pub fn take(&mut self) -> Self {
        let (gang, (nodes, spare, gone, reach)) = (Rc::clone(&self.gang), Default::default());
        std::mem::replace(self, Self { gang, nodes, spare, gone, reach, made_for: None, ..*self })
    }
}

/// How many of a node's jobs must end to free this share of its work.
fn ends_needed(share: f64, work: usize) -> usize {
    (share * work as f64 - 1e-9).ceil() as usize
}

/// A search for the first moment at which a gang fits.
struct Search<'a> {
    trial: Trial<'a>,
    gone: Vec<Rc<Placement>>,
    /// The ids of their requests, and of those that it must not count on.
    gone_ids: HashSet<u64>,
    /// See [`Reservation::farthest`].
    farthest: usize,
}

impl<'a> Search<'a> {
    fn new(trial: Trial<'a>) -> Self {
        Self { trial, gone: Vec::new(), gone_ids: HashSet::default(), farthest: 0 }
    }

    fn count_on(&mut self, placement: &Rc<Placement>) {
        if self.gone_ids.insert(placement.job.id) {
            self.trial.release(placement);
            self.gone.extend(self.trial.is_ruled().then(|| Rc::clone(placement)));
        }
    }

    /// Ends work by its estimate until the gang fits. `ahead` are the reservations that come first.
    fn by_estimates<'p>(
        &mut self,
        ends: impl Iterator<Item = (Time, &'p Rc<Placement>)>,
        now: Time,
        ahead: &[&Reservation],
        earlier: &[NodeId],
    ) -> Option<(Time, Vec<NodeId>)> {
        let not_before = ahead.iter().filter_map(|other| other.start).fold(now, Time::max);
        let mut leaving = Vec::new();
        for other in ahead {
            for (member, &node) in other.gang.members.iter().zip(&other.nodes) {
                let devices = self.trial.occupy(member, node);
                let end = other.start.filter(|_| (1..NEVER).contains(&member.estimate));
                leaving.extend(
                    end.map(|start| (start.saturating_add(member.estimate), member, node, devices)),
                );
            }
        }
        leaving.sort_by_key(|(end, ..)| Reverse(*end));
        let mut ends = ends.peekable();
        loop {
            let next = ends
                .peek()
                .map(|(end, _)| *end)
                .into_iter()
                .chain(leaving.last().map(|(end, ..)| *end));
            let time = next.min()?.max(not_before);
            while let Some((_, placement)) = ends.next_if(|(end, _)| *end <= time) {
                if self.gone_ids.is_empty() || !self.gone_ids.contains(&placement.job.id) {
                    self.trial.release(placement);
                }
            }
            while let Some((_, member, node, devices)) = leaving.pop_if(|(end, ..)| *end <= time) {
                self.trial.vacate(member, node, &devices);
            }
            if let Some(nodes) = self.trial.pack(earlier) {
                return Some((time, nodes));
            }
        }
    }

    /// Ends work on the nodes that are nearest to taking another member, until the gang fits. Nothing
    /// new starts on them, so they only come nearer, unless another node overtakes them.
    fn by_draining(
        &mut self,
        cluster: &Cluster,
        reach: &NodeSet,
        earlier: &[NodeId],
    ) -> Option<Vec<NodeId>> {
        let held: NodeSet = earlier.iter().copied().collect();
        let distance = |search: &Self, node: NodeId, work: usize| {
            let share = search.trial.shortfall(node).or(search.trial.is_ruled().then_some(2.0))?;
            // A node on which few jobs must end is likely to be ready first.
            let ends = ends_needed(share, work);
            Some(Reverse((ends, !held.contains(node), to_rank(1, 0, share), node)))
        };
        let busy = reach.iter().filter(|node| !cluster.residents(*node).is_empty());
        let mut nearest: BinaryHeap<_> =
            busy.filter_map(|node| distance(self, node, cluster.residents(node).len())).collect();
        loop {
            if let Some(nodes) = self.trial.pack(earlier) {
                return Some(nodes);
            }
            let Reverse((ends, .., node)) = nearest.pop()?;
            self.farthest = self.farthest.max(ends);
            let can_end = |work: &&Rc<Placement>| {
                work.job.estimate != NEVER && !self.gone_ids.contains(&work.job.id)
            };
            let (mut work, copies) = (
                Vec::from_iter(cluster.residents(node).iter().filter(can_end)),
                self.trial.copies_on(node),
            );
            work.sort_unstable_by_key(|placement| (placement.since(), placement.job.id));
            while let Some(placement) = work.pop_if(|_| self.trial.copies_on(node) == copies) {
                self.count_on(placement);
            }
            nearest.extend(distance(self, node, work.len()).filter(|_| !work.is_empty()));
        }
    }
}

impl Engine {
    /// The only nodes whose work bears on when a job fits. There are none such where a rule about other
    /// requests can bar it.
    pub(super) fn reach_of(&mut self, job: &Queued) -> Option<Rc<NodeSet>> {
        (!job.class.is_ruled()).then(|| self.usable_nodes(self.jobs.class_of(job)))
    }

    /// `None` if the job would not fit however long it waited.
    pub(super) fn reserve(
        &mut self,
        job: &Queued,
        ahead: &[&Reservation],
        backfill: Backfill,
    ) -> Option<Reservation> {
        let closed =
            (backfill == Backfill::Elsewhere).then(|| self.usable_nodes(self.jobs.class_of(job)));
        let reach = self.reach_of(job);
        let Self { cluster, constraints, jobs, now, .. } = self;
        let within_reach =
            reach.clone().unwrap_or_else(|| Rc::new(cluster.ids().iter().copied().collect()));
        let has_known_ends = jobs.running.ends_after(*now).next().is_some()
            || ahead.iter().any(|other| other.start.is_some());
        let (no_limits, nowhere) = (Spare::default(), NodeSet::default());
        let avoided =
            job.class.refusal.as_ref().map_or(&nowhere, |_| &jobs.classes[&job.class].refused_on);
        let earlier = jobs.nodes_reserved_for(&job.gang);
        // The rest of a gang is wanted beside its peers, so it waits for their end only as a last resort.
        let peers = job.gang.layout().and_then(|_| jobs.running.get(job.gang.id));
        let ways = [(peers, true), (peers, false), (None, true), (None, false)];
        let ways = ways[if peers.is_some() { 0 } else { 2 }..].iter();
        ways.filter(|(_, is_timed)| has_known_ends || !is_timed).find_map(|&(staying, is_timed)| {
            let trial = Trial::new(cluster, constraints, &job.gang, &no_limits, avoided);
            let mut search = Search::new(trial);
            let staying = staying.into_iter().flat_map(|peers| peers.residents());
            search.gone_ids.extend(staying.map(|peer| peer.job.id));
            if jobs.running.has_victims_below(job.gang.preempts_below()) {
                let work = within_reach.iter().flat_map(|node| cluster.residents(node));
                work.filter(|work| jobs.running.is_victim_of(work, &job.gang, &jobs.budgets))
                    .for_each(|work| search.count_on(work));
            }
            let (start, nodes) = match is_timed {
                true => search
                    .by_estimates(
                        jobs.running.ends_on(&within_reach, cluster, *now),
                        *now,
                        ahead,
                        earlier,
                    )
                    .map(|(start, nodes)| (Some(start), nodes))?,
                false => {
                    let reserved =
                        ahead.iter().flat_map(|other| other.gang.members.iter().zip(&other.nodes));
                    reserved.for_each(|(member, node)| drop(search.trial.occupy(member, *node)));
                    (None, search.by_draining(cluster, &within_reach, earlier)?)
                }
            };
            // Work that outlives its estimate on other nodes only makes those less ready.
            let own = NodeSet::from_iter(nodes.iter().copied().filter(|_| is_timed));
            let watched = if reach.is_some() { &own } else { &within_reach };
            let lapse = jobs.running.ends_on(watched, cluster, *now).next().map(|(end, _)| end);
            Some(Reservation {
                gang: Rc::clone(&job.gang),
                spare: match &closed {
                    Some(closed) => Spare::nothing_on(closed),
                    None => search.trial.spare_beside(&nodes, !is_timed),
                },
                is_exclusive: closed.is_some() || !is_timed,
                gone: search.gone,
                lapses_at: lapse.into_iter().chain(start).min().unwrap_or(NEVER),
                made_for: Some(backfill),
                reach: reach.clone(),
                was_first: ahead.is_empty(),
                preempts_below: jobs.preempts.then(|| job.gang.preempts_below()),
                farthest: search.farthest,
                is_simple: job.class.has_equal_members() && peers.is_none(),
                start,
                nodes,
            })
        })
    }

    /// Whether the rules about other requests still let a reservation have its nodes, beside the work
    /// that has just been placed.
    pub(super) fn rules_keep(&mut self, reservation: &Reservation) -> bool {
        let Self { cluster, constraints, jobs, now, .. } = self;
        if !reservation.gang.members.iter().any(|member| constraints.across.can_bar(member)) {
            return true;
        }
        let (no_limits, nowhere) = (Spare::default(), NodeSet::default());
        let trial = Trial::new(cluster, constraints, &reservation.gang, &no_limits, &nowhere);
        let mut search = Search::new(trial);
        let ended =
            jobs.running.ends_after(*now).take_while(|(end, ..)| Some(*end) <= reservation.start);
        let gone = ended.map(|(.., placement)| placement).chain(&reservation.gone);
        gone.filter(|placement| placement.is_resident())
            .for_each(|placement| search.count_on(placement));
        search.trial.rules_allow(&reservation.nodes)
    }
}
