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

/// The keys of a score, or a refusal.
pub type Policy<'a> = &'a dyn Fn(&Candidate) -> Option<[i128; 2]>;

struct Resident {
    request: usize,
    node: usize,
    devices: Vec<usize>,
    since: i64,
}

struct Model<'a> {
    scenario: &'a Scenario,
    policy: Policy<'a>,
    now: i64,
    states: Vec<State>,
    residents: Vec<Resident>,
    waiting: Vec<usize>,
    rows: Vec<String>,
}

pub fn fill(scenario: &Scenario, policy: Policy) -> Vec<String> {
    let mut model = Model::new(scenario, policy);
    for request in 0..scenario.requests.len() {
        model.now = request as i64;
        if !model.offer(request) {
            model.log("unplaced", request, None);
        }
    }
    model.rows
}

pub fn timed(scenario: &Scenario, policy: Policy) -> Vec<String> {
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
        model
            .waiting
            .extend(arrivals.extract_if(.., |request| scenario.requests[*request].arrival == now));
        model.waiting.sort_by_key(|index| {
            (-scenario.requests[*index].priority, scenario.requests[*index].arrival, *index)
        });
        model.waiting =
            model.waiting.clone().into_iter().filter(|request| !model.offer(*request)).collect();
    }
    model.waiting.clone().into_iter().for_each(|request| model.log("unplaced", request, None));
    model.rows
}

fn deadline(state: &State) -> Option<i64> {
    match state {
        State::Draining { since, timeout } => Some(since + (*timeout)?),
        _ => None,
    }
}

impl<'a> Model<'a> {
    fn new(scenario: &'a Scenario, policy: Policy<'a>) -> Self {
        let states = vec![State::Running; scenario.nodes.len()];
        Self {
            scenario,
            policy,
            now: 0,
            states,
            residents: Vec::new(),
            waiting: Vec::new(),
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
                self.states[node] = State::Running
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
            self.waiting.push(resident.request);
        }
    }

    fn offer(&mut self, index: usize) -> bool {
        let Scenario { nodes, requests, .. } = self.scenario;
        let request = &requests[index];
        let is_present = |state: &State| !matches!(state, State::Absent | State::Lost);
        let present = || nodes.iter().zip(&self.states).filter(|(_, state)| is_present(state));
        let largest = [0, 1, 2, 3]
            .map(|resource| present().map(|(node, _)| node.capacity[resource]).max().unwrap_or(0));
        let mut by_node: Vec<Vec<&Resident>> = vec![Vec::new(); nodes.len()];
        self.residents.iter().for_each(|resident| by_node[resident.node].push(resident));

        let scored = nodes.iter().zip(&by_node).enumerate().filter_map(|(id, (node, here))| {
            let is_allowed = self.states[id] == State::Running
                && node.partition == request.partition
                && (request.models.is_empty() || request.models.contains(node.model))
                && (request.zone.is_empty() || request.zone == node.zone);
            let demand_of = |resident: &&Resident| requests[resident.request].demand;
            let free = [0, 1, 2, 3].map(|resource| {
                node.capacity[resource]
                    - here.iter().map(|resident| demand_of(resident)[resource]).sum::<i64>()
            });
            if !is_allowed || (0..4).any(|resource| request.demand[resource] > free[resource]) {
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
            let score =
                (self.policy)(&Candidate { name: &node.name, request, free, largest, residents })?;
            Some((score, Resident { request: index, node: id, devices, since: self.now }))
        });
        // Of equal maxima, `max_by_key` takes the last.
        let Some((_, resident)) = scored.rev().max_by_key(|(score, _)| *score) else {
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
        self.rows.push(format!(
            "{},{event},{},{node},{},p",
            self.now,
            self.scenario.requests[request].name,
            devices.join("|")
        ));
    }
}
