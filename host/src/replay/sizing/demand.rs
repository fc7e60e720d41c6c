//! What a workload is certain to need at once, however it is placed.

use foldhash::HashSet;

use crate::cluster::{Amounts, Mobility, Request, Time};
use crate::input::Inputs;

/// By resource.
pub struct Demand(pub Vec<f64>);

impl Demand {
    /// Without `max_wait`, all requests are there together. Daemons count against their nodes instead.
    pub fn of(inputs: &Inputs, max_wait: Option<Time>, excused: &HashSet<u64>) -> Self {
        let counts = |it: &&Request| it.mobility != Mobility::Daemon && !excused.contains(&it.id);
        let requests = inputs.requests.iter().filter(counts);
        let resources =
            requests.clone().map(|request| request.shape.demand.len()).max().unwrap_or(0);
        let of_resource = |resource| {
            let amounts = requests.clone().map(|it| (it, it.shape.demand.of(resource) as f64));
            match max_wait {
                None => amounts.map(|(_, amount)| amount).sum(),
                Some(wait) => peak(amounts.clone(), wait).max(mean(amounts, wait)),
            }
        };
        Self((0..resources).map(of_resource).collect())
    }

    /// The shares of the whole that these amounts are, summed over the resources.
    pub fn share(&self, amounts: &Amounts) -> f64 {
        amounts.iter().enumerate().map(|(resource, amount)| self.share_of(resource, *amount)).sum()
    }

    pub fn share_of(&self, resource: usize, amount: i64) -> f64 {
        self.0.get(resource).filter(|all| **all > 0.0).map_or(0.0, |all| amount as f64 / all)
    }
}

/// How long after its arrival it is there at least, if it ends.
fn stay(request: &Request) -> Option<Time> {
    request
        .duration
        .into_iter()
        .chain(request.history.as_ref().and_then(|it| it.leaves_after))
        .min()
}

/// A request runs from the end of its longest wait to the end that it would have without one.
fn peak<'a>(requests: impl Iterator<Item = (&'a Request, f64)>, wait: Time) -> f64 {
    let mut steps = Vec::new();
    for (request, amount) in requests.filter(|(it, _)| stay(it).is_none_or(|stay| stay > wait)) {
        steps.push((request.arrival.saturating_add(wait), amount));
        steps.extend(stay(request).map(|stay| (request.arrival.saturating_add(stay), -amount)));
    }
    steps.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let levels = steps.into_iter().scan(0.0, |level, (_, step)| {
        *level += step;
        Some(*level)
    });
    levels.fold(0.0, f64::max)
}

/// All the work that runs to its end must be done between the first arrival and the latest end.
fn mean<'a>(requests: impl Iterator<Item = (&'a Request, f64)>, wait: Time) -> f64 {
    let (mut first, mut last, mut work) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
    for (request, amount) in requests {
        let may_leave = request.history.as_ref().is_some_and(|it| it.leaves_after.is_some());
        if let Some(duration) = request.duration.filter(|_| !may_leave) {
            first = first.min(request.arrival as f64);
            last = last.max(request.arrival as f64 + wait as f64 + duration as f64);
            work += amount * duration as f64;
        }
    }
    if last > first { work / (last - first) } else { 0.0 }
}
