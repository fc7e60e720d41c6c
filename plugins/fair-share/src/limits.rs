//! A team's hard limits. Small jobs could keep a team at its limit for ever, so its first waiting job
//! has a claim on what it needs of that.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use berth_plugin_api::prelude::*;
use bytesize::ByteSize;

const NEEDS_A_UNIT: &str = "needs a unit, as in \"512Gi\"";

/// Cores, GPUs or whole units; memory needs a unit, as in "512Gi".
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Amount {
    Number(f64),
    Text(String),
}

#[derive(Clone)]
struct Limit {
    resource: String,
    /// In the ABI's unit, and as the config has it.
    most: i128,
    text: String,
}

/// A job's place in its team's order.
type Turn = (Reverse<i32>, Time, u64);

#[derive(Clone)]
pub struct Limits {
    limits: Vec<Limit>,
    /// The jobs that could start within the limits: each one's name, and its demand by limit.
    waiting: BTreeMap<Turn, (String, Vec<i128>)>,
    /// By limit: what the team does not use of it.
    room: Vec<i128>,
    /// A job that has long been within the limits, and has not started, may never fit. Its claim lapses.
    lapse: Option<(Turn, Time)>,
}

fn turn_of(job: &Job) -> Turn {
    (Reverse(job.priority()), job.arrival(), job.id())
}

impl Limit {
    fn new(resource: &str, amount: &Amount) -> Result<Self, String> {
        let resource = resource.trim_start_matches("resource:").to_lowercase();
        let (most, text) = match (&*resource, amount) {
            ("cpus" | "cores" | "gpus" | "mem" | "ram" | "nvidia.com/gpu", _) => {
                return Err("is not the name of a resource: write `cpu`, `memory` or `gpu`".into());
            }
            (_, Amount::Number(..0.0)) => return Err("must not be negative".into()),
            ("memory", Amount::Number(1.0..)) => return Err(NEEDS_A_UNIT.into()),
            ("cpu" | "gpu", Amount::Number(number)) => {
                ((1000.0 * number).round() as i128, number.to_string())
            }
            (_, Amount::Number(number)) => (*number as i128, number.to_string()),
            ("cpu" | "gpu", Amount::Text(_)) => {
                return Err("must be a number, without quotes".into());
            }
            // To Kubernetes, `m` is a thousandth.
            ("memory", Amount::Text(text))
                if text.ends_with(|c: char| c.is_ascii_digit() || c == 'm') =>
            {
                return Err(NEEDS_A_UNIT.into());
            }
            (_, Amount::Text(text)) => (
                text.parse::<ByteSize>()
                    .map_err(|_| "must be an amount such as \"512Gi\"")?
                    .as_u64()
                    .into(),
                text.clone(),
            ),
        };
        Ok(Self { resource, most, text })
    }

    /// What the team uses, and what the job asks for.
    fn amounts(&self, used: &[i128], job: &Job) -> (i128, i128) {
        let mut resources = job.cluster().resources().zip(used);
        let found =
            resources.find(|(resource, _)| job.cluster().resource_name(*resource) == self.resource);
        found.map_or((0, 0), |(resource, used)| (*used, job.demand_of(resource).into()))
    }
}

impl Limits {
    /// An error has the resource, and what is wrong with its amount.
    pub fn new(amounts: &BTreeMap<String, Amount>) -> Result<Self, (&str, String)> {
        let limits = amounts.iter().map(|(resource, amount)| {
            Limit::new(resource, amount).map_err(|why| (&**resource, why))
        });
        Ok(Self {
            limits: limits.collect::<Result<_, _>>()?,
            waiting: BTreeMap::new(),
            room: Vec::new(),
            lapse: None,
        })
    }

    /// The names of the resources that it limits.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.limits.iter().map(|limit| &*limit.resource)
    }

    pub fn lapses_at(&self) -> Option<Time> {
        self.lapse.map(|(_, time)| time)
    }

    pub fn hold(&self, team: &str, used: &[i128], job: &Job) -> Option<Hold> {
        let first = self.waiting.first_key_value().filter(|(turn, _)| **turn < turn_of(job));
        self.limits.iter().enumerate().find_map(
            |(index, limit @ Limit { resource, most, text })| {
                let (used, asked) = limit.amounts(used, job);
                let why = match first {
                    _ if asked == 0 => return None,
                    _ if asked > *most => ", and the job asks for more".to_owned(),
                    _ if used + asked > *most => ", and uses too much of that".to_owned(),
                    Some((_, (name, claim))) if used + asked + claim[index] > *most => {
                        format!(", and its job `{name}` is first in line for that")
                    }
                    _ => return None,
                };
                Some(Hold::group(format_args!("`{team}` has a limit of {text} {resource}{why}")))
            },
        )
    }

    /// Call it once `used` shows the event.
    pub fn follow(&mut self, used: &[i128], job: &Job, event: JobEvent, patience: Duration) {
        let amounts = || self.limits.iter().map(|limit| (limit.most, limit.amounts(used, job)));
        if event != JobEvent::Arrived {
            self.waiting.remove(&turn_of(job));
        } else if amounts().all(|(most, (_, asked))| asked <= most) && job.dominant_share() <= 1.0 {
            self.waiting.insert(
                turn_of(job),
                (job.name().to_owned(), amounts().map(|(_, (_, asked))| asked).collect()),
            );
        }
        self.room = amounts().map(|(most, (used, _))| most - used).collect();
        self.pass_time(job.cluster().now(), patience);
    }

    /// Drops a claim that has lapsed. Returns when the next one will.
    pub fn pass_time(&mut self, now: Time, patience: Duration) -> Option<Time> {
        if let Some((turn, _)) = self.lapse.take_if(|(_, time)| *time <= now) {
            self.waiting.remove(&turn);
        }
        let is_within =
            |claim: &[i128]| claim.iter().zip(&self.room).all(|(claim, room)| claim <= room);
        let first = self
            .waiting
            .first_key_value()
            .filter(|(_, (_, claim))| is_within(claim))
            .map(|(turn, _)| *turn);
        self.lapse = first.map(|turn| {
            self.lapse.filter(|(known, _)| *known == turn).unwrap_or((turn, now + patience))
        });
        self.lapses_at()
    }
}
