//! Random clusters, workloads and node events, small enough to collide often.

use fastrand::Rng;

use super::Sandbox;

/// CPU in thousandths, memory in GiB, GPU in thousandths, and a named resource.
pub type Amounts = [i64; 4];

pub struct Node {
    pub name: String,
    pub capacity: Amounts,
    pub model: &'static str,
    pub partition: &'static str,
    pub zone: &'static str,
}

#[derive(Clone)]
pub struct Request {
    pub name: String,
    pub demand: Amounts,
    pub models: &'static str,
    pub partition: &'static str,
    pub zone: &'static str,
    pub team: &'static str,
    pub priority: i32,
    pub arrival: i64,
    pub duration: Option<i64>,
    pub pinned_to: Option<usize>,
}

pub struct Event {
    pub time: i64,
    pub node: usize,
    pub event: &'static str,
    pub timeout: &'static str,
}

pub struct Scenario {
    pub nodes: Vec<Node>,
    pub requests: Vec<Request>,
    pub events: Vec<Event>,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn random(seed: u64, has_events: bool) -> Self {
        let random = &mut Rng::with_seed(seed);
        // Now and then more nodes than one batch, or one level of the score tree, holds.
        let node_count = if seed % 8 == 7 { 1100 } else { pick(random, &[1, 2, 5, 12, 30, 90]) };
        let nodes = (0..node_count).map(|index| Node {
            name: format!("n{}", (index * 7919) % 10007),
            capacity: [
                pick(random, &[0, 4000, 8000, 8000, 16000]),
                pick(random, &[8, 16, 32]),
                pick(random, &[0, 1000, 2000, 4000]),
                pick(random, &[0, 2]),
            ],
            model: pick(random, &["A", "B"]),
            partition: pick(random, &["", "", "", "p"]),
            zone: pick(random, &["x", "y"]),
        });
        let nodes: Vec<_> = nodes.collect();
        let kinds: Vec<_> =
            (0..random.usize(1..25)).map(|_| Request::random_kind(random)).collect();
        let horizon = pick(random, &[1, 30, 200]);
        let requests = (0..random.usize(20..300)).map(|index| Request {
            name: format!("r{index}"),
            team: pick(random, &["red", "blue"]),
            priority: pick(random, &[0, 0, 0, 5, -1]),
            arrival: random.i64(0..horizon),
            duration: pick(
                random,
                &[None, Some(0), Some(3), Some(10), Some(10), Some(25), Some(60)],
            ),
            ..kinds[random.usize(..kinds.len())].clone()
        });
        let requests = requests.collect();
        let events = (0..if has_events { random.usize(1..40) } else { 0 }).map(|_| {
            let event = pick(
                random,
                &["drain", "drain", "drain", "recommission", "recommission", "lost", "join"],
            );
            let timeout =
                if event == "drain" { pick(random, &["", "0", "4", "15", "never"]) } else { "" };
            Event {
                time: random.i64(0..horizon + 30),
                node: random.usize(..nodes.len().min(12)),
                event,
                timeout,
            }
        });
        Self { events: events.collect(), nodes, requests }
    }

    /// Pins a tenth of the requests, to the nodes that events happen to. They can overfill those.
    pub fn with_pinned_work(mut self, seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        for request in self.requests.iter_mut().step_by(10) {
            (request.pinned_to, request.demand[2]) =
                (Some(random.usize(..self.nodes.len().min(12))), 0);
        }
        self
    }

    /// Writes the three tables, and a config that goes on with `config`.
    pub fn sandbox(&self, config: &str) -> Sandbox {
        let amounts = |[cpu, memory, gpu, fpga]: Amounts| {
            format!("{cpu}m,{memory}Gi,{},{fpga}", gpu as f64 / 1000.0)
        };
        let mut nodes =
            String::from("name,cpu,memory,gpu,resource:fpga,gpu_model,partition,labels\n");
        for Node { name, capacity, model, partition, zone } in &self.nodes {
            nodes += &format!("{name},{},{model},{partition},zone={zone}\n", amounts(*capacity));
        }
        let mut requests = String::from(
            "name,cpu,memory,gpu,resource:fpga,gpu_model,partition,selector,labels,priority,arrival,duration,pinned_to\n",
        );
        for Request {
            name,
            demand,
            models,
            partition,
            zone,
            team,
            priority,
            arrival,
            duration,
            pinned_to,
        } in &self.requests
        {
            let selector = if zone.is_empty() { String::new() } else { format!("zone={zone}") };
            let duration = duration.map_or(String::new(), |seconds| seconds.to_string());
            let node = pinned_to.map_or("", |node| &self.nodes[node].name);
            requests += &format!(
                "{name},{},{models},{partition},{selector},team={team},{priority},{arrival},{duration},{node}\n",
                amounts(*demand)
            );
        }
        let events = self.events.iter().map(|Event { time, node, event, timeout }| {
            format!("{time},{},{event},{timeout}\n", self.nodes[*node].name)
        });
        let named = if self.events.is_empty() { "" } else { "cluster.events = 'events.csv'\n" };
        let sandbox = Sandbox::with(&nodes, &requests, &format!("{named}{config}"));
        sandbox.write(
            "events.csv",
            format!("time,node,event,timeout\n{}", events.collect::<String>()),
        );
        sandbox
    }
}

impl Request {
    fn random_kind(random: &mut Rng) -> Self {
        Self {
            name: String::new(),
            demand: [
                pick(random, &[0, 500, 1000, 3000, 8000]),
                pick(random, &[0, 1, 4, 12]),
                pick(random, &[0, 0, 250, 460, 700, 1000, 2000]),
                pick(random, &[0, 0, 0, 1]),
            ],
            models: pick(random, &["", "", "", "A", "A|B"]),
            partition: pick(random, &["", "", "", "", "p"]),
            zone: pick(random, &["", "", "", "x"]),
            team: "",
            priority: 0,
            arrival: 0,
            duration: None,
            pinned_to: None,
        }
    }
}
