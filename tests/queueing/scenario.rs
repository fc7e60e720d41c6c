//! Random jobs on a cluster that is small enough to search in full.

use fastrand::Rng;

use crate::support::Sandbox;
use crate::support::scenario::pick;

pub struct Node {
    pub cores: i64,
    pub gpus: usize,
    pub zone: Option<u8>,
}

#[derive(Clone)]
pub struct Member {
    pub cores: i64,
    /// In halves of a device: 0, 1, 2 or 4.
    pub halves: i64,
    pub zone: Option<u8>,
    pub duration: Option<i64>,
}

pub struct Job {
    pub members: Vec<Member>,
    pub arrival: i64,
    pub priority: i32,
    /// Whether an estimate is known, and by how much it is too long. Work without an end says `never`.
    pub excess: Option<i64>,
    pub is_within_a_zone: bool,
    pub has_distinct_nodes: bool,
    /// Its label, that of the work which it will not share a zone with, and whether it has a host port.
    pub app: u8,
    pub repels: Option<u8>,
    pub has_port: bool,
    pub pinned_to: Option<usize>,
}

pub struct Scenario {
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    /// Each with its time and its node.
    pub events: Vec<(i64, usize, &'static str)>,
}

impl Scenario {
    /// A calm one has true estimates, one priority, and no node event.
    pub fn random(seed: u64, is_calm: bool) -> Self {
        let random = &mut Rng::with_seed(seed);
        let nodes = (0..random.usize(1..6)).map(|_| Node {
            cores: pick(random, &[4, 8, 8]),
            gpus: pick(random, &[0, 2, 4]),
            zone: pick(random, &[Some(0), Some(0), Some(1), Some(1), None]),
        });
        let (nodes, has_rules) = (Vec::from_iter(nodes), seed % 2 == 1);
        let member = |random: &mut Rng| Member {
            cores: pick(random, &[1, 1, 2, 3, 4, 6]),
            halves: pick(random, &[0, 0, 0, 1, 2, 4]),
            zone: pick(random, &[None, None, None, None, Some(0)]),
            duration: (random.u8(..60) > 0).then(|| random.i64(1..30)),
        };
        let horizon = pick(random, &[20, 150]);
        let jobs = (0..random.usize(20..70)).map(|index| {
            let (first, is_equal) = (member(random), random.bool());
            let members = (0..pick(random, &[1, 1, 1, 2, 3, 4]))
                .map(|_| if is_equal { first.clone() } else { member(random) });
            let mut job = Job {
                members: members.collect(),
                arrival: random.i64(0..horizon),
                priority: if is_calm { 0 } else { pick(random, &[0, 0, 1, 2]) },
                excess: if is_calm {
                    Some(0)
                } else {
                    pick(random, &[None, Some(0), Some(10), Some(-5)])
                },
                is_within_a_zone: random.u8(..5) == 0,
                has_distinct_nodes: random.u8(..4) == 0,
                app: random.u8(..4),
                repels: (has_rules && random.u8(..5) == 0).then(|| random.u8(..4)),
                has_port: has_rules && random.u8(..6) == 0,
                pinned_to: None,
            };
            if index == 0 {
                job.members = vec![Member { cores: 1, halves: 0, zone: None, ..first }];
                job = Job {
                    pinned_to: Some(0),
                    arrival: 0,
                    priority: -1,
                    is_within_a_zone: false,
                    repels: None,
                    app: 9,
                    has_port: false,
                    ..job
                };
            }
            job
        });
        let jobs = jobs.collect();
        let events = (0..if is_calm { 0 } else { random.usize(..8) }).map(|_| {
            (
                random.i64(1..horizon + 30),
                random.usize(..nodes.len()),
                pick(random, &["lost", "drain", "recommission", "recommission"]),
            )
        });
        let mut events = Vec::from_iter(events);
        events.sort_unstable();
        events.dedup_by_key(|(time, ..)| *time);
        Self { nodes, jobs, events }
    }

    /// Requests are named `JOB.MEMBER`, and nodes by their number.
    pub fn sandbox(&self, config: &str) -> Sandbox {
        let text = |value: Option<String>| value.unwrap_or_default();
        let zone = |zone: Option<u8>| text(zone.map(|zone| format!("zone={zone}")));
        let nodes =
            self.nodes.iter().enumerate().map(|(id, node)| {
                format!("{id},{},{},{}\n", node.cores, node.gpus, zone(node.zone))
            });
        let mut requests = String::from(
            "name,gang,cpu,gpu,selector,duration,estimate,arrival,priority,within,distinct_nodes,labels,pod_anti_affinity,host_ports,pinned_to,user\n",
        );
        for (id, job) in self.jobs.iter().enumerate() {
            for (index, member) in job.members.iter().enumerate() {
                let estimate = job.excess.map(|excess| {
                    member
                        .duration
                        .map_or("never".into(), |time| (time + excess).max(1).to_string())
                });
                let cells = [
                    format!("{id}.{index}"),
                    text((job.members.len() > 1).then(|| id.to_string())),
                    member.cores.to_string(),
                    (member.halves as f64 / 2.0).to_string(),
                    zone(member.zone),
                    text(member.duration.map(|time| time.to_string())),
                    text(estimate),
                    job.arrival.to_string(),
                    job.priority.to_string(),
                    text(job.is_within_a_zone.then(|| "zone".into())),
                    job.has_distinct_nodes.to_string(),
                    format!("app={}", job.app),
                    text(job.repels.map(|app| format!("app={app} by zone"))),
                    text(job.has_port.then(|| "80".into())),
                    text(job.pinned_to.map(|node| node.to_string())),
                    format!("u{}", job.app),
                ];
                requests += &(cells.join(",") + "\n");
            }
        }
        let events = self.events.iter().map(|(time, node, event)| {
            format!("{time},{node},{event},{}\n", if *event == "drain" { "never" } else { "" })
        });
        let nodes = format!("name,cpu,gpu,labels\n{}", String::from_iter(nodes));
        let sandbox =
            Sandbox::with(&nodes, &requests, &format!("cluster.events = 'events.csv'\n{config}"));
        sandbox
            .write("events.csv", format!("time,node,event,timeout\n{}", String::from_iter(events)));
        sandbox
    }
}
