//! Slurm's nodes and jobs as Berth's own tables.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::jobs::{Component, Job};
use super::members::Resources;
use super::scontrol::Node;
use super::values::{MIB, Seconds};
use crate::csv_row::joined;
use crate::import::table::{self, numbered};

pub fn nodes(nodes: &[Node]) -> String {
    let labels =
        |node: &Node| joined(node.partitions.iter().map(|name| partition_label(name) + "=true"));
    table::text(
        nodes,
        &[
            ("name", &|node| node.name.into()),
            ("cpu", &|node| node.capacity.cpus.to_string()),
            ("memory", &|node| memory(node.capacity.memory)),
            ("gpu", &|node| unless_zero(node.capacity.gpus)),
            ("gpu_model", &|node| model_name(&node.gpu_models)),
            ("labels", &labels),
        ],
    )
}

/// Some members of a job, which are equal.
struct Row<'a> {
    job: &'a Job<'a>,
    component: &'a Component<'a>,
    members: Range<usize>,
    /// Further rows have the job's other members.
    is_part: bool,
    is_recorded: bool,
    needs_distinct_nodes: bool,
}

impl<'a> Row<'a> {
    /// One row with a `count` if all members are equal, and otherwise one for each.
    fn all_of(job: &'a Job) -> impl Iterator<Item = Self> {
        let (is_recorded, needs_distinct_nodes) = (job.is_recorded(), job.needs_distinct_nodes());
        job.components.iter().flat_map(move |component| {
            let members = &component.members;
            let is_part = job.components.len() > 1 || members.iter().any(|it| *it != members[0]);
            let size = if is_part { 1 } else { members.len() };
            let firsts = (0..members.len()).step_by(size);
            firsts.map(move |first| Self {
                job,
                component,
                members: first..first + size,
                is_part,
                is_recorded,
                needs_distinct_nodes,
            })
        })
    }

    fn name(&self) -> String {
        let name = numbered(self.component.run.id, self.job.use_number);
        match self.members.len() == self.component.members.len() {
            true => name.into(),
            false => format!("{name}/{}", self.members.start),
        }
    }

    fn gang(&self) -> String {
        let run = self.component.run;
        let name = numbered(run.leader.unwrap_or(run.id), self.job.use_number);
        if self.is_part { name.into() } else { String::new() }
    }

    fn member(&self) -> Resources {
        self.component.members[self.members.start]
    }

    fn recorded_on(&self, nodes: &[Node]) -> String {
        let own = self.component.run.nodes().filter(|_| self.is_recorded);
        joined(own.iter().flat_map(|own| &own[self.members.clone()]).map(|at| nodes[*at].name))
    }

    fn recorded_wait(&self) -> String {
        let run = self.component.run;
        optional(run.start.map(|start| (start - run.arrival).max(0)))
    }
}

pub fn requests(jobs: &[Job], nodes: &[Node]) -> String {
    let rows: Vec<_> = jobs.iter().flat_map(Row::all_of).collect();
    let node_models: BTreeSet<_> = nodes.iter().map(|node| &node.gpu_models).collect();
    let gpu_model = |row: &Row| {
        let allowed = &row.component.allowed;
        let suitable = node_models.iter().filter(|models| allowed.names_any_of(models));
        joined(suitable.map(|models| model_name(models)))
    };
    let affinity = |row: &Row| {
        joined(row.component.allowed.partitions.iter().map(|name| partition_label(name)))
    };
    table::text(
        &rows,
        &[
            ("name", &Row::name),
            ("arrival", &|row| timestamp(row.component.run.arrival)),
            ("duration", &|row| row.component.run.duration.to_string()),
            ("estimate", &|row| optional(row.component.run.limit)),
            ("count", &|row| optional(Some(row.members.len()).filter(|count| *count > 1))),
            ("gang", &Row::gang),
            ("distinct_nodes", &|row| optional(row.needs_distinct_nodes.then_some(true))),
            ("cpu", &|row| row.member().cpus.to_string()),
            ("memory", &|row| memory(row.member().memory)),
            ("gpu", &|row| unless_zero(row.member().gpus)),
            ("gpu_model", &gpu_model),
            ("node_affinity", &affinity),
            ("user", &|row| row.component.run.user.into()),
            ("namespace", &|row| row.component.run.account.into()),
            ("recorded_on", &|row| row.recorded_on(nodes)),
            ("recorded_wait", &Row::recorded_wait),
            ("cut_short", &|row| optional(row.component.run.cut_short)),
        ],
    )
}

/// A node in Berth has one partition, and in Slurm any number, so each of those is a label.
fn partition_label(name: &str) -> String {
    let is_mark = |c: char| !(c.is_alphanumeric() || "-_.+".contains(c));
    format!("partition/{}", name.replace(is_mark, "_"))
}

/// A node in Berth has one model, so a mix of them gets a name of its own.
fn model_name(models: &BTreeSet<&str>) -> String {
    Vec::from_iter(models.iter().copied()).join("+").replace('|', "_")
}

fn memory(bytes: u64) -> String {
    match bytes {
        0 => String::new(),
        _ if bytes.is_multiple_of(MIB) => format!("{}Mi", bytes / MIB),
        _ => format!("{bytes}B"),
    }
}

fn timestamp(time: Seconds) -> String {
    let time = Timestamp::from_second(time).expect("its range was checked when it was read");
    Offset::UTC.to_datetime(time).to_string()
}

fn unless_zero(count: u64) -> String {
    optional(Some(count).filter(|count| *count > 0))
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or_default(|value| value.to_string())
}
