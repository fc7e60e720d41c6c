//! Follows a replay's placements, and checks each against the scenario. It shares no code with Berth,
//! and finds out whether a job fits by trying every node and device for every member.

use std::collections::{BTreeMap, BTreeSet};

use super::scenario::Scenario;
use crate::support::tables::Row;

#[derive(Clone)]
pub struct Placed {
    pub job: usize,
    pub member: usize,
    node: usize,
    devices: Vec<usize>,
    pub since: i64,
}

pub struct Audit<'a> {
    scenario: &'a Scenario,
    pub now: i64,
    pub running: Vec<Placed>,
    finished: BTreeSet<(usize, usize)>,
    /// The nodes that are out of service, and whether each is lost.
    closed: BTreeMap<usize, bool>,
    /// How many jobs have been preempted.
    pub preempted: usize,
    /// Whether a victim that could have been spared is an error. Beside a reservation it need not be.
    is_strict: bool,
}

fn id_of(row: &Row) -> (usize, usize) {
    let (job, member) = row["request"].split_once('.').unwrap();
    (job.parse().unwrap(), member.parse().unwrap())
}

impl<'a> Audit<'a> {
    /// Calls `after_instant` once all that happens at a time has.
    pub fn follow(
        scenario: &'a Scenario,
        rows: &[Row],
        is_strict: bool,
        mut after_instant: impl FnMut(&Self),
    ) -> Self {
        let (running, finished, closed) = Default::default();
        let mut audit =
            Self { scenario, now: 0, running, finished, closed, preempted: 0, is_strict };
        let time_of = |row: &Row| row["time"].parse::<i64>().unwrap();
        let times = scenario
            .events
            .iter()
            .map(|event| event.0)
            .chain(scenario.jobs.iter().map(|job| job.arrival));
        for now in BTreeSet::from_iter(times.chain(rows.iter().map(time_of))) {
            audit.now = now;
            for (_, node, event) in scenario.events.iter().filter(|event| event.0 == now) {
                match *event {
                    "recommission" => drop(audit.closed.remove(node)),
                    _ => *audit.closed.entry(*node).or_default() |= *event == "lost",
                }
            }
            let (rows, mut victims) =
                (Vec::from_iter(rows.iter().filter(|row| time_of(row) == now)), Vec::new());
            let is_one_step = |a: &&Row, b: &&Row| {
                a["event"] == b["event"] && (a["event"] == "evicted" || id_of(a).0 == id_of(b).0)
            };
            rows.chunk_by(is_one_step).for_each(|step| audit.apply(step, &mut victims));
            assert!(victims.is_empty(), "at {now}, work was evicted for nobody");
            after_instant(&audit);
        }
        audit
    }

    fn apply(&mut self, rows: &[&Row], victims: &mut Vec<Placed>) {
        let (now, job, ids) =
            (self.now, id_of(rows[0]).0, Vec::from_iter(rows.iter().map(|row| id_of(row))));
        let left = Vec::from_iter(
            self.running.extract_if(.., |placed| ids.contains(&(placed.job, placed.member))),
        );
        match &*rows[0]["event"] {
            "finished" => {
                assert!(
                    left.iter()
                        .all(|placed| self.scenario.jobs[job].members[placed.member].duration
                            == Some(now - placed.since))
                );
                self.finished.extend(ids);
            }
            "evicted" => {
                assert!(
                    left.iter()
                        .all(|gone| self.running.iter().all(|placed| placed.job != gone.job)),
                    "at {now}, a gang was split"
                );
                let has_lost_a_node = |job| {
                    left.iter()
                        .any(|gone| gone.job == job && self.closed.get(&gone.node) == Some(&true))
                };
                victims.extend(left.iter().filter(|gone| !has_lost_a_node(gone.job)).cloned());
            }
            "placed" => {
                assert!(left.is_empty() && now >= self.scenario.jobs[job].arrival);
                assert_eq!(
                    BTreeSet::from_iter(ids.iter().map(|id| id.1)),
                    self.unfinished(job).collect(),
                    "at {now}, job {job} started in part"
                );
                let is_pinned = self.scenario.jobs[job].pinned_to.is_some();
                if !is_pinned {
                    self.check_victims(job, std::mem::take(victims));
                }
                for (row, (_, member)) in rows.iter().zip(ids) {
                    let devices = row["devices"]
                        .split_terminator('|')
                        .map(|device| device.parse().unwrap())
                        .collect();
                    let placed = Placed {
                        job,
                        member,
                        node: row["node"].parse().unwrap(),
                        devices,
                        since: now,
                    };
                    assert!(
                        is_pinned || self.allows(&self.running, &placed),
                        "at {now}, {row:?} is impossible"
                    );
                    self.running.push(placed);
                }
            }
            event => assert!(event == "unplaced" && left.is_empty()),
        }
    }

    fn check_victims(&mut self, job: usize, victims: Vec<Placed>) {
        let (jobs, now) = (&self.scenario.jobs, self.now);
        for victim in BTreeSet::from_iter(victims.iter().map(|placed| placed.job)) {
            self.preempted += 1;
            assert!(
                jobs[victim].priority < jobs[job].priority && jobs[victim].pinned_to.is_none(),
                "at {now}, {job} evicted {victim}"
            );
            let spared =
                self.running.iter().chain(victims.iter().filter(|placed| placed.job == victim));
            assert!(
                !(self.is_strict && self.fits(job, spared.cloned().collect())),
                "at {now}, {job} could have spared {victim}"
            );
        }
    }

    fn unfinished(&self, job: usize) -> impl Iterator<Item = usize> {
        (0..self.scenario.jobs[job].members.len())
            .filter(move |member| !self.finished.contains(&(job, *member)))
    }

    /// In the order of their arrival.
    pub fn waiting(&self) -> Vec<usize> {
        let jobs = self
            .scenario
            .jobs
            .iter()
            .enumerate()
            .filter(|(_, job)| job.arrival <= self.now && job.pinned_to.is_none());
        let ids = jobs.map(|(id, _)| id).filter(|id| {
            self.unfinished(*id).count() > 0 && self.running.iter().all(|placed| placed.job != *id)
        });
        let mut ids = Vec::from_iter(ids);
        ids.sort_by_key(|id| self.scenario.jobs[*id].arrival);
        ids
    }

    pub fn fits(&self, job: usize, mut running: Vec<Placed>) -> bool {
        self.can_place(job, &Vec::from_iter(self.unfinished(job)), &mut running)
    }

    fn can_place(&self, job: usize, members: &[usize], running: &mut Vec<Placed>) -> bool {
        let Some((&member, others)) = members.split_first() else { return true };
        let count = (self.scenario.jobs[job].members[member].halves as u32).div_ceil(2);
        self.scenario.nodes.iter().enumerate().any(|(node, spec)| {
            (0..1u32 << spec.gpus).filter(|set| set.count_ones() == count).any(|set| {
                let devices = (0..spec.gpus).filter(|device| set >> device & 1 == 1).collect();
                let placed = Placed { job, member, node, devices, since: self.now };
                self.allows(running, &placed) && {
                    running.push(placed);
                    let fits = self.can_place(job, others, running);
                    running.pop();
                    fits
                }
            })
        })
    }

    fn allows(&self, running: &[Placed], new: &Placed) -> bool {
        let Scenario { nodes, jobs, .. } = self.scenario;
        let (job, node, member) = (&jobs[new.job], &nodes[new.node], |placed: &Placed| {
            &jobs[placed.job].members[placed.member]
        });
        let here = || running.iter().chain([new]).filter(|placed| placed.node == new.node);
        let halves_on = |device| {
            here()
                .filter(|placed| placed.devices.contains(device))
                .map(|placed| member(placed).halves.min(2))
                .sum::<i64>()
        };
        let clashes = |other: &Placed| {
            let (theirs, shares_node, shares_zone) = (
                &jobs[other.job],
                other.node == new.node,
                node.zone.is_some() && nodes[other.node].zone == node.zone,
            );
            (shares_node && job.has_port && theirs.has_port)
                || (shares_zone
                    && (job.repels == Some(theirs.app) || theirs.repels == Some(job.app)))
                || (other.job == new.job
                    && ((shares_node && job.has_distinct_nodes)
                        || (!shares_zone && job.is_within_a_zone)))
        };
        !self.closed.contains_key(&new.node)
            && here().map(|placed| member(placed).cores).sum::<i64>() <= node.cores
            && new.devices.len() as u32 == (member(new).halves as u32).div_ceil(2)
            && new.devices.iter().all(|device| *device < node.gpus && halves_on(device) <= 2)
            && member(new).zone.is_none_or(|zone| node.zone == Some(zone))
            && (node.zone.is_some() || !job.is_within_a_zone)
            && !running.iter().any(clashes)
    }
}
