//! The nodes that might go, and in which order to try them.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::demand::Demand;
use super::trial::Trials;
use crate::cluster::rules::{CORDON, HOSTNAME, NODE_NAME, Operator};
use crate::cluster::{Mobility, NodeId, Request, pool};

/// Each group costs several replays, so a cluster with more has neighbours searched together.
const MOST_GROUPS: usize = 24;
const CONTROL_PLANE: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub struct Stock<'a> {
    /// Like nodes, in the order in which they go. The group that gives least for its price is first.
    pub groups: Vec<Vec<NodeId>>,
    /// The control plane, the nodes to which work is tied, and the last of each zone.
    pub kept: HashSet<NodeId>,
    /// Those of them for which no other node could stand in.
    tied: HashSet<NodeId>,
    /// The nodes with a pod that has no controller, which would not come back after a drain.
    pub with_bare_pods: HashSet<NodeId>,
    /// By node and then by resource: what its daemons leave.
    room: HashMap<NodeId, Vec<f64>>,
    demand: &'a Demand,
}

/// The labels by which requests choose nodes, and the names of the nodes that they insist on.
fn choices(requests: &[Request]) -> (Vec<&str>, HashSet<&str>) {
    let (mut seen, mut keys, mut names) = (HashSet::default(), Vec::new(), HashSet::default());
    let choosing = requests.iter().filter(|request| request.mobility != Mobility::Daemon);
    for shape in choosing.map(|it| &it.shape).filter(|shape| seen.insert(Rc::as_ptr(shape))) {
        keys.extend(shape.selector.iter().map(|(key, _)| key));
        names.extend(shape.selector.get(HOSTNAME));
        let terms = shape.rules.iter().flat_map(|it| it.affinity.iter().chain(&it.volume_affinity));
        for requirement in terms.flat_map(|term| &term.0) {
            keys.push(&requirement.key);
            if let (HOSTNAME | NODE_NAME, Operator::In(values)) =
                (&*requirement.key, &requirement.operator)
                && let [name] = &values[..]
            {
                names.insert(&**name);
            }
        }
    }
    keys.retain(|key| ![HOSTNAME, NODE_NAME].contains(key) && !key.ends_with("zone"));
    keys.sort_unstable();
    keys.dedup();
    (keys, names)
}

impl<'a> Stock<'a> {
    pub fn of(trials: &Trials, demand: &'a Demand) -> Self {
        let (requests, resources) = (&trials.inputs.requests, 0..demand.0.len());
        let (mut room, mut load, mut kept) =
            (HashMap::default(), HashMap::<_, f64>::default(), HashSet::default());
        for (id, node, _) in trials.nodes() {
            room.insert(
                id,
                Vec::from_iter(resources.clone().map(|it| node.capacity.of(it) as f64)),
            );
        }
        let is_bare = |it: &&Request| it.shape.is_pod() && it.tags.owner.is_empty();
        let bare = requests.iter().filter(is_bare).filter_map(Request::ran_on);
        let with_bare_pods = HashSet::from_iter(bare);
        for request in requests {
            let (amounts, ran_on) = (&request.shape.demand, request.ran_on());
            match (request.pinned_to, request.mobility) {
                (Some(node), Mobility::Daemon) => {
                    let left = room.get_mut(&node).into_iter().flatten().zip(amounts.iter());
                    left.for_each(|(left, amount)| *left = (*left - *amount as f64).max(0.0));
                }
                (Some(node), Mobility::Fixed) => _ = kept.insert(node),
                (node, _) => node
                    .or(ran_on)
                    .into_iter()
                    .for_each(|node| *load.entry(node).or_default() += demand.share(amounts)),
            }
        }

        let ((keys, names), mut groups) = (choices(requests), IndexMap::<_, Vec<_>>::new());
        // A node without a price counts as costing what the others do for their size.
        let priced = trials
            .nodes()
            .filter_map(|(_, node, it)| Some((it.price?, demand.share(&node.capacity))));
        let (prices, sizes) = priced.fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        let guess = |size: f64| if sizes > 0.0 { size * prices / sizes } else { 1.0 };
        for (id, node, listing) in trials.nodes() {
            let is_named = names.contains(&*node.name)
                || node.labels.get(HOSTNAME).is_some_and(|name| names.contains(name));
            if is_named || CONTROL_PLANE.iter().any(|key| node.labels.get(key).is_some()) {
                kept.insert(id);
            }
            let name = pool::pool_name(
                &trials.catalog,
                &node.labels,
                (node.partition, node.model),
                &node.capacity,
            );
            let labels = Vec::from_iter(keys.iter().map(|key| node.labels.get(key)));
            let price =
                listing.price.unwrap_or_else(|| guess(demand.share(&node.capacity))).to_bits();
            groups.entry((price, name, labels, &node.taints)).or_default().push(id);
        }

        let node = |id: NodeId| &trials.inputs.nodes[id as usize];
        let is_cordoned = |id: NodeId| node(id).taints.iter().any(|taint| taint.key == CORDON);
        let mut groups = Vec::from_iter(groups.into_iter().map(|((price, ..), mut nodes)| {
            // Its emptiest nodes go first, so that few pods move, and its zones end up even.
            nodes.sort_by_key(|id| {
                Reverse((
                    kept.contains(id),
                    with_bare_pods.contains(id),
                    load.get(id).map(|it| it.to_bits()),
                ))
            });
            let mut counts = HashMap::<_, usize>::default();
            let mut ranked = Vec::from_iter(nodes.iter().map(|&id| {
                (
                    *counts
                        .entry(pool::zone(&node(id).labels))
                        .and_modify(|count| *count += 1)
                        .or_default(),
                    id,
                )
            }));
            ranked.sort_by_key(|(rank, _)| *rank);
            let value = demand.share(&node(nodes[0]).capacity)
                / f64::from_bits(price).max(f64::MIN_POSITIVE);
            let value = if is_cordoned(nodes[0]) { -1.0 } else { value };
            (value, Vec::from_iter(ranked.into_iter().rev().map(|(_, id)| id)))
        }));
        groups.sort_by(|a, b| a.0.total_cmp(&b.0));

        // A rule that spreads over zones is easily met once a zone is gone, which is not what it is for.
        let (tied, mut zones) = (kept.clone(), HashSet::default());
        let mut usable = Vec::from_iter(
            groups.iter().flat_map(|(_, nodes)| nodes).rev().filter(|id| !is_cordoned(**id)),
        );
        usable.sort_by_key(|id| (!node(**id).taints.is_empty(), !tied.contains(*id)));
        kept.extend(
            usable
                .into_iter()
                .filter(|id| pool::zone(&node(**id).labels).is_some_and(|zone| zones.insert(zone))),
        );

        let together = groups.chunks(groups.len().div_ceil(MOST_GROUPS).max(1)).map(|groups| {
            Vec::from_iter(
                groups.iter().flat_map(|(_, nodes)| nodes).copied().filter(|id| !kept.contains(id)),
            )
        });
        Self { groups: together.collect(), kept, tied, with_bare_pods, room, demand }
    }

    /// How many of the group's first nodes could go, as well as those that are `removed`, by the sums alone.
    pub fn most_to_spare(&self, removed: &HashSet<NodeId>, group: &[NodeId]) -> usize {
        let mut spare = Vec::from_iter(self.demand.0.iter().map(|demand| -demand));
        for (_, room) in self.room.iter().filter(|(id, _)| !removed.contains(*id)) {
            spare.iter_mut().zip(room).for_each(|(spare, room)| *spare += room);
        }
        let can_go = |id: &&NodeId| {
            spare.iter_mut().zip(&self.room[*id]).all(|(spare, room)| {
                *spare -= room;
                *room == 0.0 || *spare > -0.5
            })
        };
        group.iter().take(self.room.len() - removed.len() - 1).take_while(can_go).count()
    }

    /// The tied nodes, and then the roomiest for whichever resource needs most.
    pub fn lower_bound(&self) -> usize {
        let for_resource = |(resource, demand): (usize, &f64)| {
            let rooms =
                self.room.iter().map(|(id, room)| (self.tied.contains(id), room[resource] as i64));
            let (mut rooms, mut lacking) = (Vec::from_iter(rooms), *demand);
            rooms.sort_unstable_by_key(|room| Reverse(*room));
            let is_needed = |(is_kept, room): &&(bool, i64)| {
                let was_lacking = lacking > 0.5;
                lacking -= *room as f64;
                *is_kept || was_lacking
            };
            rooms.iter().take_while(is_needed).count()
        };
        self.demand.0.iter().enumerate().map(for_resource).fold(self.kept.len().max(1), usize::max)
    }
}
