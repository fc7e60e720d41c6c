//! The rules of a replay, written the slow and obvious way: every waiting request is tried on every
//! node in every iteration. It shares no code with the engine, and gives the rows to expect.

use super::scenario::{Amounts, Request, Scenario};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Absent,
    Running,
    Draining { since: i64, timeout: Option<i64> },
    Drained,
    Lost,
}

/// What a policy of the model may look at.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub request: &'a Request,
    pub free: Amounts,
    pub largest: Amounts,
    pub residents: Vec<&'a Request>,
}

pub enum Policy {
    /// Gives the keys of a score, or refuses.
    Plugin(fn(&Candidate) -> Option<Vec<i128>>),
    Rank(Vec<Policy>),
    Blend(Vec<(Policy, i128)>),
    /// A filter, and the policy behind it.
    Filtered(Box<[Policy; 2]>),
}

impl Policy {
    fn allows(&self, candidate: &Candidate) -> bool {
        match self {
            Self::Plugin(score) => score(candidate).is_some(),
            Self::Rank(members) => members.iter().all(|member| member.allows(candidate)),
            Self::Blend(members) => members.iter().all(|(member, _)| member.allows(candidate)),
            Self::Filtered(both) => both.iter().all(|member| member.allows(candidate)),
        }
    }

    /// The keys of each node that is left. A blend's is the numerator of an exact fraction.
    fn keys(&self, left: &[Candidate]) -> Vec<Vec<i128>> {
        match self {
            Self::Plugin(score) => left.iter().filter_map(score).collect(),
            Self::Filtered(both) => both[1].keys(left),
            Self::Rank(members) => {
                let keys: Vec<_> = members.iter().map(|member| member.keys(left)).collect();
                (0..left.len())
                    .map(|node| keys.iter().flat_map(|keys| keys[node].clone()).collect())
                    .collect()
            }
            Self::Blend(members) => {
                let (mut sums, mut denominator) = (vec![0; left.len()], 1);
                for (member, weight) in members {
                    let keys: Vec<_> = member.keys(left).iter().map(|keys| keys[0]).collect();
                    let lowest = keys.iter().min().unwrap_or(&0);
                    let range = (keys.iter().max().unwrap_or(&0) - lowest).max(1);
                    for (sum, key) in sums.iter_mut().zip(&keys) {
                        *sum = *sum * range + weight * (key - lowest) * denominator;
                    }
                    denominator *= range;
                }
                sums.into_iter().map(|sum| vec![sum]).collect()
            }
        }
    }
}

struct Resident {
    request: usize,
    node: usize,
    devices: Vec<usize>,
    since: i64,
}

struct Model<'a> {
    scenario: &'a Scenario,
    policy: &'a Policy,
    now: i64,
    states: Vec<State>,
    residents: Vec<Resident>,
    waiting: Vec<usize>,
    /// Pinned requests that wait for their nodes.
    held: Vec<usize>,
    rows: Vec<String>,
}

pub fn fill(scenario: &Scenario, policy: &Policy) -> Vec<String> {
    let mut model = Model::new(scenario, policy);
    let mut order: Vec<_> = (0..scenario.requests.len()).collect();
    order.sort_by_key(|request| scenario.requests[*request].pinned_to.is_none());
    for (time, request) in (0..).zip(order) {
        model.now = time;
        if let Some(node) = scenario.requests[request].pinned_to {
            model.pin(request, node);
        } else if !model.offer(request) {
            model.log("unplaced", request, None);
        }
    }
    model.rows
}

pub fn timed(scenario: &Scenario, policy: &Policy) -> Vec<String> {
    let mut model = Model::new(scenario, policy);
    let mut arrivals: Vec<usize> = (0..scenario.requests.len()).collect();
    let mut events: Vec<_> = scenario.events.iter().collect();
    events.sort_by_key(|event| event.time);
    for (node, state) in model.states.iter_mut().enumerate() {
        let first = events
            .iter()
            .find(|event| event.node == node && matches!(event.event, "join" | "lost"));
        if first.is_some_and(|event| event.event == "join") {
            *state = State::Absent;
        }
    }
    let end_of = |resident: &Resident| {
        scenario.requests[resident.request].duration.map(|duration| resident.since + duration)
    };
    let turn = |index: &usize| {
        (-scenario.requests[*index].priority, scenario.requests[*index].arrival, *index)
    };
    loop {
        let times = arrivals
            .iter()
            .map(|request| scenario.requests[*request].arrival)
            .chain(events.iter().map(|event| event.time));
        let times = times
            .chain(model.residents.iter().filter_map(end_of))
            .chain(model.states.iter().filter_map(deadline));
        let Some(now) = times.min() else { break };
        model.now = now;
        for finished in model
            .residents
            .extract_if(.., |resident| end_of(resident) == Some(now))
            .collect::<Vec<_>>()
        {
            model.log("finished", finished.request, Some(&finished));
            model.end_drain_if(finished.node, |_| false);
        }
        for event in events.extract_if(.., |event| event.time == now) {
            model.apply(event.node, event.event, event.timeout);
        }
        (0..scenario.nodes.len())
            .for_each(|node| model.end_drain_if(node, |deadline| deadline <= now));
        for request in arrivals.extract_if(.., |request| scenario.requests[*request].arrival == now)
        {
            match scenario.requests[request].pinned_to {
                Some(node) if is_present(&model.states[node]) => model.pin(request, node),
                _ => model.wait(request),
            }
        }
        model.waiting.sort_by_key(turn);
        model.waiting =
            model.waiting.clone().into_iter().filter(|request| !model.offer(*request)).collect();
    }
    let mut left = [model.waiting.clone(), model.held.clone()].concat();
    left.sort_by_key(turn);
    left.into_iter().for_each(|request| model.log("unplaced", request, None));
    model.rows
}

fn is_present(state: &State) -> bool {
    !matches!(state, State::Absent | State::Lost)
}

fn deadline(state: &State) -> Option<i64> {
    match state {
        State::Draining { since, timeout } => Some(since + (*timeout)?),
        _ => None,
    }
}

impl<'a> Model<'a> {
    fn new(scenario: &'a Scenario, policy: &'a Policy) -> Self {
        let states = vec![State::Running; scenario.nodes.len()];
        Self {
            scenario,
            policy,
            now: 0,
            states,
            residents: Vec::new(),
            waiting: Vec::new(),
            held: Vec::new(),
            rows: Vec::new(),
        }
    }

    fn apply(&mut self, node: usize, event: &str, timeout: &str) {
        let now = self.now;
        let or = |usual| if timeout.is_empty() { usual } else { timeout.parse().ok() };
        match (event, self.states[node]) {
            ("drain", State::Running) => {
                self.states[node] = State::Draining { since: now, timeout: or(Some(3600)) }
            }
            ("drain", State::Draining { since, timeout }) => {
                self.states[node] = State::Draining { since, timeout: or(timeout) }
            }
            ("recommission", State::Draining { .. } | State::Drained | State::Lost)
            | ("join", State::Absent | State::Drained | State::Lost) => {
                self.states[node] = State::Running;
                let is_for_it =
                    |request: &mut usize| self.scenario.requests[*request].pinned_to == Some(node);
                let held: Vec<_> = self.held.extract_if(.., is_for_it).collect();
                held.into_iter().for_each(|request| self.pin(request, node));
            }
            ("lost", State::Running | State::Draining { .. } | State::Drained) => {
                self.evict(node, State::Lost)
            }
            _ => return,
        }
        self.end_drain_if(node, |deadline| deadline <= now);
    }

    fn end_drain_if(&mut self, node: usize, has_passed: impl Fn(i64) -> bool) {
        let is_empty = || !self.residents.iter().any(|resident| resident.node == node);
        if matches!(self.states[node], State::Draining { .. })
            && (is_empty() || deadline(&self.states[node]).is_some_and(has_passed))
        {
            self.evict(node, State::Drained);
        }
    }

    fn evict(&mut self, node: usize, state: State) {
        self.states[node] = state;
        let mut evicted: Vec<_> =
            self.residents.extract_if(.., |resident| resident.node == node).collect();
        evicted.sort_by_key(|resident| (resident.since, resident.request));
        for resident in evicted {
            self.log("evicted", resident.request, Some(&resident));
            self.wait(resident.request);
        }
    }

    fn wait(&mut self, request: usize) {
        match self.scenario.requests[request].pinned_to {
            Some(_) => self.held.push(request),
            None => self.waiting.push(request),
        }
    }

    fn pin(&mut self, request: usize, node: usize) {
        let resident = Resident { request, node, devices: Vec::new(), since: self.now };
        self.log("placed", request, Some(&resident));
        self.residents.push(resident);
    }

    fn offer(&mut self, index: usize) -> bool {
        let Scenario { nodes, requests, .. } = self.scenario;
        let request = &requests[index];
        let present = || nodes.iter().zip(&self.states).filter(|(_, state)| is_present(state));
        let largest = [0, 1, 2, 3]
            .map(|resource| present().map(|(node, _)| node.capacity[resource]).max().unwrap_or(0));
        let mut by_node: Vec<Vec<&Resident>> = vec![Vec::new(); nodes.len()];
        self.residents.iter().for_each(|resident| by_node[resident.node].push(resident));

        let left = nodes.iter().zip(&by_node).enumerate().filter_map(|(id, (node, here))| {
            let is_allowed = self.states[id] == State::Running
                && node.partition == request.partition
                && (request.models.is_empty() || request.models.contains(node.model))
                && (request.zone.is_empty() || request.zone == node.zone);
            let demand_of = |resident: &&Resident| requests[resident.request].demand;
            let free = [0, 1, 2, 3].map(|resource| {
                node.capacity[resource]
                    - here.iter().map(|resident| demand_of(resident)[resource]).sum::<i64>()
            });
            if !is_allowed
                || (0..4).any(|resource| request.demand[resource] > free[resource].max(0))
            {
                return None;
            }
            let used = |device| {
                here.iter()
                    .filter(|resident| resident.devices.contains(&device))
                    .map(|resident| demand_of(resident)[2].min(1000))
                    .sum::<i64>()
            };
            let mut devices: Vec<_> = (0..node.capacity[2] as usize / 1000)
                .filter(|device| 1000 - used(*device) >= request.demand[2].min(1000))
                .collect();
            devices.sort_by_key(|device| -used(*device));
            let devices = devices.get(..(request.demand[2] as usize).div_ceil(1000))?.to_vec();
            let residents = here.iter().map(|resident| &requests[resident.request]).collect();
            let candidate = Candidate { name: &node.name, request, free, largest, residents };
            let resident = Resident { request: index, node: id, devices, since: self.now };
            self.policy.allows(&candidate).then_some((candidate, resident))
        });
        let (candidates, residents): (Vec<_>, Vec<_>) = left.unzip();
        let scored = self.policy.keys(&candidates).into_iter().zip(residents);
        // Of equal maxima, `max_by` takes the last.
        let Some((_, resident)) = scored.rev().max_by(|(a, _), (b, _)| a.cmp(b)) else {
            return false;
        };
        self.log("placed", index, Some(&resident));
        self.residents.push(resident);
        true
    }

    fn log(&mut self, event: &str, request: usize, resident: Option<&Resident>) {
        let node = resident.map_or("", |resident| &self.scenario.nodes[resident.node].name);
        let devices: Vec<_> =
            resident.iter().flat_map(|resident| &resident.devices).map(usize::to_string).collect();
        let Request { name, pinned_to, .. } = &self.scenario.requests[request];
        let policy = if pinned_to.is_some() { "" } else { "p" };
        self.rows.push(format!(
            "{},{event},{name},{node},{},{policy}",
            self.now,
            devices.join("|")
        ));
    }
}
