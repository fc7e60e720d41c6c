//! Applies the seed and `[workload]` to the inputs. The policy has no part in this, so every policy
//! gets the same arrivals and node order.

use std::hash::BuildHasher;
use std::rc::Rc;

use fastrand::Rng;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::cluster::{
    CPU, Catalog, Cluster, GPU, GangSpec, Mobility, NodeAction, NodeId, NodeOrder, NodeSpec,
    NodeState, Request, SECOND, Time,
};
use crate::config::{Config, Mode, Pointer};
use crate::input::{Inputs, Listing, MAX_REQUESTS, NodeEvent};
use crate::problem::Problem;

const LONGEST_USUAL_JITTER: Time = 60 * SECOND;
/// In a snapshot, a seed shuffles so many neighbours at a time.
const SHAKEN_TOGETHER: usize = 32;

/// Shuffles, scales or resamples the inputs as configured, and sorts the requests by arrival. Only a
/// comparison shakes them without being told to.
pub fn arrange(
    inputs: &mut Inputs,
    config: &Config,
    seed: u64,
    is_compared: bool,
) -> Result<(), Problem> {
    let (workload, mut random) = (&config.workload, Rng::with_seed(seed));
    if workload.shuffle {
        shuffle_nodes(inputs, &mut random);
    }
    match workload.mode {
        Mode::Timed => {
            if let Some(scale) = workload.arrival_scale.filter(|_| inputs.coverage.is_snapshot) {
                let at = Pointer::default().child("workload").child("arrival_scale");
                multiply(&mut inputs.requests, scale.recip())
                    .map_err(|why| config.document.at_value(&at, Problem::new(why)))?;
            }
            inputs.requests.sort_by_key(|request| request.arrival);
            if let (Some(scale), Some(first)) =
                (workload.arrival_scale, inputs.requests.first().map(|request| request.arrival))
            {
                let scaled = |arrival: Time| {
                    first.saturating_add(((arrival - first) as f64 * scale).round() as Time)
                };
                inputs
                    .requests
                    .iter_mut()
                    .for_each(|request| request.arrival = scaled(request.arrival));
            }
            if seed != config.seed && workload.jitter.map_or(is_compared, |jitter| jitter > 0) {
                shake(&mut inputs.requests, workload.jitter, &mut random);
            }
        }
        Mode::Fill => {
            let followers = take_followers(&mut inputs.requests);
            if workload.shuffle {
                random.shuffle(&mut inputs.requests);
            }
            // Pinned requests go first. Arriving later, they would overfill nodes that the policy
            // had filled.
            inputs.requests.sort_by_key(|request| request.pinned_to.is_none());
            if let Some(ratio) = workload.fill_to {
                let at = Pointer::default().child("workload").child("fill_to");
                resample(inputs, ratio, &mut random).map_err(|why| {
                    config.document.at_value(&at, Problem::new(format!("`{at}`: {why}")))
                })?;
            }
            inputs.origin = 0;
            put_followers_back(&mut inputs.requests, &followers);
        }
    }
    Ok(())
}

/// A snapshot has no gaps to scale, so it gets `factor` times the pods that can move and are in no gang.
fn multiply(requests: &mut Vec<Request>, factor: f64) -> Result<(), String> {
    if factor * requests.len() as f64 > MAX_REQUESTS as f64 {
        return Err(format!("that takes more than {MAX_REQUESTS} requests"));
    }
    let next_id = requests.iter().map(|request| request.id + 1).max().unwrap_or(0);
    let (mut owed, mut copies) = (0.5, Vec::new());
    requests.retain(|request| {
        if request.gang.is_some()
            || (request.pinned_to.is_some() && request.mobility != Mobility::Movable)
        {
            return true;
        }
        let count = (owed + factor) as usize;
        owed = (owed + factor).fract();
        for copy in 1..count {
            let (id, name) =
                (next_id + copies.len() as u64, format!("{}#{copy}", request.name).into());
            copies.push(Request { id, name, pinned_to: None, ..request.clone() });
        }
        count > 0
    });
    requests.append(&mut copies);
    Ok(())
}

/// Delays each job by up to `jitter`, or else by up to the usual gap between arrivals. Where all arrive at
/// once, it changes their order a little.
fn shake(requests: &mut [Request], jitter: Option<Time>, random: &mut Rng) {
    let span = requests
        .last()
        .zip(requests.first())
        .map_or(0, |(last, first)| last.arrival - first.arrival);
    if span == 0 && jitter.is_none() {
        // Pods that were pending stay behind those that ran.
        let has_run = |request: &Request| request.ran_on().is_some();
        return reorder(requests, |movable| {
            let runs = movable.chunk_by_mut(|a, b| has_run(a) == has_run(b));
            runs.flat_map(|run| run.chunks_mut(SHAKEN_TOGETHER))
                .for_each(|near| random.shuffle(near))
        });
    }
    let (most, salt) = (jitter.unwrap_or_else(|| usual_gap(requests, span)), random.u64(..));
    for request in requests.iter_mut().filter(|request| request.pinned_to.is_none()) {
        let draw = FixedState::with_seed(salt).hash_one(request.job_id());
        request.arrival += (draw % (most as u64 + 1)) as Time;
    }
    requests.sort_by_key(|request| request.arrival);
}

/// The median gap between jobs, so that neighbours change places. Where most come in bursts that is
/// nothing, and the mean would tear the bursts apart, so it counts only up to a limit.
fn usual_gap(requests: &[Request], span: Time) -> Time {
    let pairs = requests.windows(2).filter(|pair| !pair[0].is_in_the_gang_of(&pair[1]));
    let mut gaps = Vec::from_iter(pairs.map(|pair| pair[1].arrival - pair[0].arrival));
    gaps.sort_unstable();
    let mean = (span / requests.len() as Time).clamp(1, LONGEST_USUAL_JITTER);
    gaps.get(gaps.len().saturating_sub(1) / 2).map_or(mean, |median| mean.max(*median))
}

/// Has `change` put the requests that are neither pinned nor in a gang in another order. Each takes
/// the id and the arrival of its new place.
pub(super) fn reorder(requests: &mut [Request], change: impl FnOnce(&mut [Request])) {
    let mut places = Vec::from_iter(
        requests.iter_mut().filter(|request| request.pinned_to.is_none() && request.gang.is_none()),
    );
    let mut movable = Vec::from_iter(places.iter().map(|request| Request::clone(request)));
    change(&mut movable);
    places.iter_mut().zip(movable).for_each(|(place, request)| {
        **place = Request { id: place.id, arrival: place.arrival, ..request }
    });
}

/// Leaves one member of each gang, so that it is shuffled and drawn whole. Returns the others by the
/// gang's id.
fn take_followers(requests: &mut Vec<Request>) -> HashMap<u64, Vec<Request>> {
    let mut followers: HashMap<_, Vec<_>> = HashMap::default();
    for follower in requests.extract_if(.., |request| request.id != request.job_id()) {
        followers.entry(follower.job_id()).or_default().push(follower);
    }
    followers
}

/// Also numbers the requests, and has the jobs arrive a second apart and never leave.
fn put_followers_back(requests: &mut Vec<Request>, followers: &HashMap<u64, Vec<Request>>) {
    let number = |request: &mut Request, id: usize, job: usize| {
        (request.id, request.arrival, request.duration) = (id as u64, job as Time * SECOND, None);
    };
    if requests.iter().all(|request| request.gang.is_none()) {
        return requests
            .iter_mut()
            .enumerate()
            .for_each(|(position, request)| number(request, position, position));
    }
    let mut names = HashMap::default();
    for (job, last) in std::mem::take(requests).into_iter().enumerate() {
        // A drawn copy has the ending of its name in common with its followers and its gang.
        let (first, gang) = (requests.len(), last.gang.clone());
        let ending = &last.name
            [(*names.entry(last.id).or_insert(last.name.len())).min(last.name.len())..]
            .to_owned();
        let others = followers.get(&last.id).into_iter().flatten();
        requests.extend(others.map(|other| Request {
            name: format!("{}{ending}", other.name).into(),
            ..other.clone()
        }));
        requests.push(last);
        let mut members = Vec::from_iter(&mut requests[first..]);
        members.iter_mut().zip(first..).for_each(|(member, id)| number(member, id, job));
        gang.into_iter().for_each(|gang| {
            GangSpec::join(format!("{}{ending}", gang.name), gang.layout.clone(), &mut members)
        });
    }
}

/// In a snapshot, a job that was pending must take no room from one that ran, whatever its priority.
/// Moves such jobs to the end, and returns how many requests they have.
pub fn put_pending_last(requests: &mut [Request]) -> usize {
    let ran = requests.iter().filter(|request| request.had_a_node());
    let ran = HashSet::from_iter(ran.map(Request::job_id));
    let was_pending = |request: &Request| !ran.contains(&request.job_id());
    requests.sort_by_cached_key(|request| (request.arrival, was_pending(request)));
    requests.iter().rev().take_while(|request| was_pending(request)).count()
}

/// Pins each request where it really ran. It starts when it really did, so they go in that order.
pub fn as_recorded(requests: &mut [Request]) {
    for request in requests.iter_mut() {
        if request.pinned_to.is_none()
            && let Some(history) = &mut request.history
        {
            Rc::make_mut(history).has_waited = true;
        }
        request.pinned_to = request.ran_on().or(request.pinned_to);
        if request.mobility == Mobility::Movable {
            request.mobility = Mobility::Fixed;
        }
    }
    requests.sort_by_key(recorded_start);
}

pub fn recorded_start(request: &Request) -> Time {
    let history = request.history.as_ref().filter(|history| history.ran_on.is_some());
    request.arrival.saturating_add(history.map_or(0, |history| history.waited))
}

/// By node: its state before the first event. It is absent until it joins, unless it is lost before that.
pub(super) fn first_states(listings: &[Listing], events: &[NodeEvent]) -> Vec<NodeState> {
    let state = |it: &Listing| if it.is_removed { NodeState::Absent } else { NodeState::Running };
    let mut states = Vec::from_iter(listings.iter().map(state));
    for event in events.iter().rev() {
        match event.action() {
            Some(NodeAction::Join) => states[event.node as usize] = NodeState::Absent,
            Some(NodeAction::Lose) => states[event.node as usize] = NodeState::Running,
            _ => {}
        }
    }
    states
}

/// The cluster before the first event.
pub fn build_cluster(
    catalog: Catalog,
    nodes: Vec<NodeSpec>,
    listings: &[Listing],
    events: &[NodeEvent],
) -> Cluster {
    let mut cluster = Cluster::new(catalog, NodeOrder::AsAdded);
    cluster.add_nodes(nodes.into_iter().zip(first_states(listings, events)));
    cluster
}

fn shuffle_nodes(inputs: &mut Inputs, random: &mut Rng) {
    let mut numbered: Vec<_> = inputs.nodes.drain(..).enumerate().collect();
    random.shuffle(&mut numbered);
    let mut new_ids: Vec<NodeId> = vec![0; numbered.len()];
    inputs.listings = numbered.iter().map(|(old_id, _)| inputs.listings[*old_id]).collect();
    for (new_id, (old_id, node)) in (0..).zip(numbered) {
        new_ids[old_id] = new_id;
        inputs.nodes.push(node);
    }
    for history in inputs.requests.iter_mut().filter_map(|request| request.history.as_mut()) {
        Rc::make_mut(history).ran_on = history.ran_on.map(|node| new_ids[node as usize]);
    }
    let pins = inputs.requests.iter_mut().filter_map(|request| request.pinned_to.as_mut());
    pins.chain(inputs.events.iter_mut().map(|event| &mut event.node))
        .for_each(|node| *node = new_ids[*node as usize]);
}

/// Draws or drops requests until their demand is `ratio` of the capacity.
fn resample(inputs: &mut Inputs, ratio: f64, random: &mut Rng) -> Result<(), String> {
    let Inputs { nodes, listings, requests, .. } = inputs;
    let kept = nodes.iter().zip(&*listings).filter(|(_, listing)| !listing.is_removed);
    let capacity =
        |resource| kept.clone().map(|(node, _)| node.capacity.of(resource) as f64).sum::<f64>();
    let asks_for = |resource| {
        requests
            .iter()
            .any(|request| request.pinned_to.is_none() && request.job_demand().of(resource) > 0)
    };
    let resource =
        [GPU, CPU].into_iter().find(|resource| capacity(*resource) > 0.0 && asks_for(*resource));
    let resource =
        resource.ok_or("it needs nodes that have GPU or CPU, and requests that ask for it")?;

    let demand_of = |request: &Request| request.job_demand().of(resource) as f64;
    let (target, mut demand) =
        (ratio * capacity(resource), requests.iter().map(demand_of).sum::<f64>());
    let drawable = requests.partition_point(|request| request.pinned_to.is_some())..requests.len();

    if demand > target {
        let mut victims: Vec<usize> = drawable.collect();
        random.shuffle(&mut victims);
        let mut is_kept = vec![true; requests.len()];
        while let Some(victim) = victims.pop().filter(|_| demand > target) {
            is_kept[victim] = false;
            demand -= demand_of(&requests[victim]);
        }
        if !is_kept.contains(&true) {
            return Err("it is below the demand of a single request, so none is left".into());
        }
        let mut is_kept = is_kept.into_iter();
        requests.retain(|_| is_kept.next().unwrap_or(true));
        return Ok(());
    }

    let mean =
        requests[drawable.clone()].iter().map(demand_of).sum::<f64>() / drawable.len() as f64;
    let members = requests.iter().map(Request::job_size).sum::<usize>() as f64;
    if members + (target - demand) / mean * members / requests.len() as f64 > MAX_REQUESTS as f64 {
        return Err(format!("that takes more than {MAX_REQUESTS} requests"));
    }
    let taken: foldhash::HashSet<Box<str>> = requests
        .iter()
        .filter(|request| request.name.contains('#'))
        .map(|request| request.name.clone())
        .collect();
    let mut copies = vec![0u32; requests.len()];
    while demand < target {
        let drawn = random.usize(drawable.clone());
        copies[drawn] += 1;
        let name: Box<str> = format!("{}#{}", requests[drawn].name, copies[drawn]).into();
        if !taken.contains(&name) {
            demand += demand_of(&requests[drawn]);
            requests.push(Request { name, ..requests[drawn].clone() });
        }
    }
    Ok(())
}
