//! Who gets what: the share, the waits and the unplaced work of each team.

use std::rc::Rc;
use std::str::FromStr;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::jobs::{JobTally, Waits};
use super::summary::Allocation;
use super::window::{Level, Window};
use crate::cluster::{Catalog, Job, Shape, Tags, Time};

/// Any further groups count as one.
const MOST_GROUPS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub enum By {
    Namespace,
    Queue,
    User,
    Label(String),
}

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "namespace" => Ok(Self::Namespace),
            "queue" => Ok(Self::Queue),
            "user" => Ok(Self::User),
            _ if let Some(key) = text.strip_prefix("label:").filter(|key| !key.is_empty()) => {
                Ok(Self::Label(key.into()))
            }
            _ => Err("write namespace, queue, user or label:KEY"),
        }
    }
}

impl By {
    fn of<'a>(&self, tags: &'a Tags) -> &'a str {
        match self {
            Self::Namespace => &tags.namespace,
            Self::Queue => &tags.queue,
            Self::User => &tags.user,
            Self::Label(key) => tags.labels.get(key).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GroupSummary {
    /// Empty for the requests that are in none.
    pub group: String,
    pub requests: u64,
    pub unplaced: u64,
    pub wait_seconds: Waits,
    /// The largest of its `allocation`.
    pub share: f64,
    pub allocation: Allocation,
}

pub struct GroupTally {
    by: By,
    window: Window,
    groups: IndexMap<String, Group>,
    /// By id: the group of each running request, and what it holds.
    running: HashMap<u64, (usize, Rc<Shape>)>,
}

#[derive(Default)]
struct Group {
    jobs: JobTally,
    /// By resource.
    used: Vec<Level>,
}

impl GroupTally {
    pub fn new(by: By, window: Window) -> Self {
        Self { by, window, groups: IndexMap::new(), running: HashMap::default() }
    }

    pub fn count(&mut self, job: &Job, is_placed: bool, is_first: bool, now: Time) {
        let name = Some(self.by.of(&job.tags))
            .filter(|name| self.groups.len() < MOST_GROUPS || self.groups.contains_key(*name));
        let name = name.unwrap_or("(others)");
        let index = self
            .groups
            .get_index_of(name)
            .unwrap_or_else(|| self.groups.insert_full(name.into(), Group::default()).0);
        self.groups[index].jobs.count(job, is_placed, is_first, now);
        if is_placed {
            self.hold(job, index, now);
        }
    }

    fn hold(&mut self, job: &Job, group: usize, now: Time) {
        self.running.insert(job.id, (group, Rc::clone(&job.shape)));
        self.shift(group, &job.shape, 1.0, now);
    }

    /// Returns its group.
    pub fn release(&mut self, job: &Job, now: Time) -> Option<usize> {
        let (group, shape) = self.running.remove(&job.id)?;
        self.shift(group, &shape, -1.0, now);
        Some(group)
    }

    pub fn resize(&mut self, job: &Job, now: Time) {
        self.release(job, now).into_iter().for_each(|group| self.hold(job, group, now));
    }

    fn shift(&mut self, group: usize, shape: &Shape, sign: f64, now: Time) {
        let used = &mut self.groups[group].used;
        used.resize(used.len().max(shape.demand.len()), Level::default());
        for (level, demand) in used.iter_mut().zip(shape.demand.iter()) {
            level.set(level.present + sign * *demand as f64, now, self.window);
        }
    }

    /// The largest share first. `capacity` is the mean of each resource over the window.
    pub fn sum_up(self, catalog: &Catalog, capacity: &[f64]) -> Vec<GroupSummary> {
        let groups = self.groups.into_iter().map(|(group, Group { jobs, used })| {
            let share = |resource: usize| {
                used.get(resource).map_or(0.0, |level| level.mean(self.window))
                    / capacity[resource].max(1.0)
            };
            let allocation = Allocation::from_iter(
                catalog
                    .resources
                    .iter()
                    .zip(0..)
                    .map(|(name, resource)| (name.to_owned(), share(resource))),
            );
            let (_, all, _) = jobs.sum_up();
            let share = allocation.values().copied().fold(0.0, f64::max);
            GroupSummary {
                group,
                requests: all.requests,
                unplaced: all.unplaced,
                wait_seconds: all.wait_seconds,
                share,
                allocation,
            }
        });
        let mut groups = Vec::from_iter(groups);
        groups.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.group.cmp(&b.group)));
        groups
    }
}
