//! Sets the runs against the nodes of today, and makes jobs of those that a replay can place.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::members::{self, Resources};
use super::sacct::Run;
use super::scontrol::Node;
use crate::import::Remarks;
use crate::import::table::Uses;

pub struct Job<'a> {
    /// It is above 1 for the later runs of a job that was requeued.
    pub use_number: u32,
    /// Only a heterogeneous job has several.
    pub components: Vec<Component<'a>>,
}

pub struct Component<'a> {
    pub run: &'a Run<'a>,
    /// One for each node.
    pub members: Vec<Resources>,
    pub allowed: Allowed<'a>,
}

/// The nodes that a job may use. An empty set allows all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Allowed<'a> {
    pub partitions: BTreeSet<&'a str>,
    pub gpu_models: BTreeSet<&'a str>,
}

impl Allowed<'_> {
    fn has_partition_of(&self, node: &Node) -> bool {
        self.partitions.is_empty()
            || node.partitions.iter().any(|name| self.partitions.contains(name))
    }

    fn has_model_of(&self, node: &Node) -> bool {
        self.gpu_models.is_empty() || self.names_any_of(&node.gpu_models)
    }

    /// The accounting and the nodes' own config can spell a model in different cases.
    pub fn names_any_of(&self, models: &BTreeSet<&str>) -> bool {
        models.iter().any(|model| self.gpu_models.iter().any(|it| it.eq_ignore_ascii_case(model)))
    }
}

impl Job<'_> {
    /// Whether the log says when it started and where every member ran.
    pub fn is_recorded(&self) -> bool {
        self.runs().all(|run| run.start.is_some() && run.nodes().is_some())
    }

    /// The nodes of one component always differ, but two components can share one.
    pub fn needs_distinct_nodes(&self) -> bool {
        let mut seen = HashSet::default();
        self.runs().any(|run| run.node_count > 1)
            && self.runs().filter_map(Run::nodes).flatten().all(|node| seen.insert(node))
    }

    fn runs(&self) -> impl Iterator<Item = &Run<'_>> {
        self.components.iter().map(|component| component.run)
    }

    fn remark(&self, remarks: &mut Remarks) {
        let any = |test: fn(&Run) -> bool| self.runs().any(test);
        for (applies, words) in [
            (self.use_number > 1, "with the id of an earlier run, as ID#2 and so on"),
            (
                any(|run| run.cut_short.is_some()),
                "cut short: still running, preempted, requeued or on a node that failed",
            ),
            (
                any(|run| run.limit.is_none()),
                "with no time limit in the export, and so with no estimate",
            ),
            (
                any(|run| run.listed_nodes.is_some() && run.nodes().is_none()),
                "that ran on nodes that are not listed, and so with no recorded start",
            ),
            (
                any(|run| run.start.is_some_and(|start| start < run.arrival)),
                "with a start before the submit time, as a wait of 0",
            ),
            (
                any(|run| run.has_other_resources),
                "with licences or generic resources other than GPUs, which are ignored",
            ),
        ] {
            if applies {
                remarks.keep(("job", words));
            }
        }
    }
}

/// Drops the nodes that take no job, unless one ran there: the state of a node is that of the day
/// of the export, and not that of the whole log.
pub fn settle_nodes(nodes: &mut Vec<Node>, runs: &mut [Run], remarks: &mut Remarks) {
    let names_nodes = runs.iter().any(|run| run.listed_nodes.is_some());
    let used: HashSet<usize> =
        runs.iter().flat_map(|run| run.listed_nodes.iter().flatten()).copied().collect();
    let has_partitions = nodes.iter().any(|node| !node.partitions.is_empty());
    let (mut new_positions, mut kept) = (Vec::new(), 0);
    nodes.retain(|node| {
        let is_used = used.contains(&new_positions.len());
        new_positions.push(kept);
        if node.is_down && names_nodes && !is_used {
            remarks.leave_out(1, ("node", "down or drained, on which no job of the log ran"));
            return false;
        }
        if has_partitions && node.partitions.is_empty() && !is_used {
            remarks.leave_out(1, ("node", "in no partition"));
            return false;
        }
        if node.is_down {
            remarks.keep(("node", "now down or drained, as in service throughout"));
        }
        if node.gpu_models.len() > 1 {
            remarks.keep(("node", "with several GPU models, whose GPUs each count as any of them"));
        }
        kept += 1;
        true
    });
    let positions = runs.iter_mut().flat_map(|run| run.listed_nodes.iter_mut().flatten());
    positions.for_each(|position| *position = new_positions[*position]);
}

pub fn from_runs<'a>(runs: &'a [Run], nodes: &'a [Node], remarks: &mut Remarks) -> Vec<Job<'a>> {
    let (mut uses, mut groups) = (Uses::default(), IndexMap::<_, Vec<_>>::new());
    for run in runs {
        let key = (run.leader.unwrap_or(run.id), uses.next(run.id));
        groups.entry(key).or_default().push(run);
    }
    let has_partitions = nodes.iter().any(|node| !node.partitions.is_empty());
    if !has_partitions {
        remarks.note("No node names its `Partitions`, so a job can run on any node.");
    }
    let mut cluster = Cluster { nodes, has_partitions, verdicts: HashMap::default() };
    let mut jobs = Vec::new();
    for ((_, use_number), runs) in groups {
        match runs.into_iter().map(|run| cluster.component(run, remarks)).collect() {
            Ok(components) => jobs.push(Job { use_number, components }),
            Err(reason) => remarks.leave_out(1, ("job", reason)),
        }
    }
    jobs.iter().for_each(|job| job.remark(remarks));
    jobs
}

struct Cluster<'a> {
    nodes: &'a [Node<'a>],
    has_partitions: bool,
    /// By what is allowed, the totals and the number of nodes: whether such a job can ever start.
    verdicts: HashMap<(Allowed<'a>, Resources, usize), Result<(), &'static str>>,
}

impl<'a> Cluster<'a> {
    /// A job that could never start would block a strict queue for ever, so it is an error.
    fn component(
        &mut self,
        run: &'a Run,
        remarks: &mut Remarks,
    ) -> Result<Component<'a>, &'static str> {
        let partitions = run.partitions.split(',').map(str::trim);
        let mut allowed = Allowed {
            partitions: partitions.filter(|name| self.has_partitions && !name.is_empty()).collect(),
            gpu_models: run.gpu_models.iter().copied().collect(),
        };
        let own: Vec<_> =
            run.nodes().unwrap_or_default().iter().map(|at| &self.nodes[*at]).collect();
        let rooms: Vec<_> = own.iter().map(|node| node.capacity).collect();
        if !own.is_empty()
            && let Some(members) = members::within(run.total, &rooms)
        {
            if widen(&mut allowed, &own) {
                remarks.keep((
                    "job",
                    "that ran on nodes now of another partition or GPU model, and may use those",
                ));
            }
            return Ok(Component { run, members, allowed });
        }
        let members = members::evenly(run.total, run.node_count);
        let key = (allowed.clone(), run.total, run.node_count);
        let verdict =
            self.verdicts.entry(key).or_insert_with(|| check_fit(self.nodes, &allowed, &members));
        verdict.map(|()| Component { run, members, allowed })
    }
}

/// Allows the nodes on which a job really ran, and returns whether any was not allowed before.
fn widen<'a>(allowed: &mut Allowed<'a>, own: &[&Node<'a>]) -> bool {
    let mut has_changed = false;
    for node in own {
        if !allowed.has_partition_of(node) {
            has_changed = true;
            match node.partitions.first() {
                Some(name) => drop(allowed.partitions.insert(name)),
                None => allowed.partitions.clear(),
            }
        }
        if !allowed.has_model_of(node) {
            has_changed = true;
            allowed.gpu_models.clear();
        }
    }
    has_changed
}

/// Each member needs a node of its own. None is larger than one before it, so it is enough that
/// the first n members have n nodes that hold the last of them.
fn check_fit(nodes: &[Node], allowed: &Allowed, members: &[Resources]) -> Result<(), &'static str> {
    let in_partition = || nodes.iter().filter(|node| allowed.has_partition_of(node));
    if in_partition().next().is_none() {
        return Err("of a partition that no listed node is in");
    }
    let mut needed = 0;
    let fits = members.chunk_by(PartialEq::eq).all(|equals| {
        needed += equals.len();
        let holds = |node: &&Node| equals[0].fits_in(&node.capacity) && allowed.has_model_of(node);
        in_partition().filter(holds).nth(needed - 1).is_some()
    });
    if fits { Ok(()) } else { Err("that the listed nodes could never hold") }
}
