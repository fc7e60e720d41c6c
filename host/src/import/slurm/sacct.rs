//! The jobs that `sacct -P` prints.

use std::collections::hash_map::Entry;
use std::path::Path;

use foldhash::HashMap;

use super::header::{Column, Header};
use super::job_id::JobId;
use super::members::Resources;
use super::rows::{Row, Rows};
use super::scontrol::Node;
use super::values::{self, Parsed, RequestedMemory, Seconds, Tres};
use super::{SACCT, hostlist};
use crate::failure::Result;
use crate::import::Remarks;
use crate::import::log::{Problems, quoted};
use crate::import::remarks::Kind;
use crate::input::MAX_REQUESTS;
use crate::problem::Problem;
use crate::report::format::count;

const NO_NODES: &str = "None assigned";
const NEVER_STARTED: Kind = ("job", "that never started, with no run time to replay");
const MAX_LINES_NAMED: usize = 20;

/// One stretch in which a job, or a component of one, held nodes.
pub struct Run<'a> {
    pub id: &'a str,
    /// The heterogeneous job of which it is a component.
    pub leader: Option<&'a str>,
    pub user: &'a str,
    pub account: &'a str,
    /// Joined by commas.
    pub partitions: &'a str,
    pub arrival: Seconds,
    pub start: Option<Seconds>,
    pub duration: Seconds,
    pub limit: Option<Seconds>,
    pub cut_short: Option<&'static str>,
    pub total: Resources,
    pub gpu_models: Vec<&'a str>,
    pub has_other_resources: bool,
    pub node_count: usize,
    /// The positions of those of its nodes that `scontrol` lists. `None` if the row names none.
    pub listed_nodes: Option<Vec<usize>>,
}

impl Run<'_> {
    /// Where it ran, if all of that is known.
    pub fn nodes(&self) -> Option<&[usize]> {
        self.listed_nodes.as_deref().filter(|nodes| nodes.len() == self.node_count)
    }
}

enum Outcome<'a> {
    Ran(Box<Run<'a>>),
    LeftOut(u64, Kind),
    Ambiguous,
}

pub fn read<'a>(
    path: &Path,
    text: &'a str,
    nodes: &[Node],
    remarks: &mut Remarks,
) -> Result<Vec<Run<'a>>> {
    let header = Header::find(path, text)?;
    let positions: HashMap<_, _> = nodes.iter().map(|node| node.name).zip(0..).collect();
    let (mut runs, mut problems) = (Runs::default(), Problems::in_file(path));
    let (mut ambiguous, mut first_cluster) = (Vec::new(), None);
    for (line, row) in Rows::under(&header, text) {
        let outcome = match row {
            Row::Cells(cells) => {
                let record = Record { header: &header, cells };
                record.check_cluster(&mut first_cluster).and_then(|()| record.outcome(&positions))
            }
            Row::Suspect(cells) => {
                Record { header: &header, cells }.outcome(&positions).map(|_| Outcome::Ambiguous)
            }
            Row::Ambiguous => Ok(Outcome::Ambiguous),
            Row::WrongWidth(cells) => {
                let width = header.columns.len();
                Err(Problem::new(format!("the header has {width} cells, but the row has {cells}"))
                    .help("look for a row that was cut short, or a `|` in a value"))
            }
            Row::OtherHeader => {
                Err(Problem::new("a second header has other columns than the first")
                    .help("export every period with the same `-o`"))
            }
        };
        match outcome {
            Ok(Outcome::Ran(run)) => runs.add(*run, remarks),
            Ok(Outcome::LeftOut(number, kind)) => remarks.leave_out(number, kind),
            Ok(Outcome::Ambiguous) => ambiguous.push(line),
            Err(problem) => problems.add(line, problem)?,
        }
        if runs.members > MAX_REQUESTS {
            let limit = count(MAX_REQUESTS as u64);
            let problem = Problem::new(format!("the jobs' nodes add up to more than {limit}"));
            return Err(problem.at_line(path, line).help("export a shorter period").into());
        }
    }
    problems.finish()?;
    name_ambiguous(path, &ambiguous, remarks);
    note_missing_columns(&header, nodes, remarks);
    Ok(runs.all)
}

#[derive(Default)]
struct Runs<'a> {
    all: Vec<Run<'a>>,
    /// By id, arrival and start, in which the runs of a requeued job differ.
    positions: HashMap<(&'a str, Seconds, Option<Seconds>), usize>,
    members: usize,
}

impl<'a> Runs<'a> {
    fn add(&mut self, run: Run<'a>, remarks: &mut Remarks) {
        match self.positions.entry((run.id, run.arrival, run.start)) {
            Entry::Vacant(entry) => {
                entry.insert(self.all.len());
                self.members += run.node_count;
                self.all.push(run);
            }
            // The exports of two periods both have a job that spans them, and the later knows more.
            Entry::Occupied(entry) => {
                remarks.leave_out(1, ("row", "for a run that another row has too"));
                let known = &mut self.all[*entry.get()];
                if (run.duration, run.cut_short.is_none())
                    > (known.duration, known.cut_short.is_none())
                {
                    self.members = self.members - known.node_count + run.node_count;
                    *known = run;
                }
            }
        }
    }
}

fn name_ambiguous(path: &Path, lines: &[usize], remarks: &mut Remarks) {
    for line in lines.iter().take(MAX_LINES_NAMED) {
        remarks.note(format!("{}:{line}: the row is ambiguous.", path.display()));
    }
    if !lines.is_empty() {
        let words = "in which a `|` or a line break leaves open which cell is which";
        remarks.leave_out(lines.len() as u64, ("row", words));
        remarks.note(format!("To have every row read, export no free text: {SACCT}"));
    }
}

fn note_missing_columns(header: &Header, nodes: &[Node], remarks: &mut Remarks) {
    use Column::*;
    let has_tres = header.has_any(&[AllocTres, ReqTres]);
    let has_gpus = nodes.iter().any(|node| node.capacity.gpus > 0);
    let has_width = has_tres || header.has_any(&[Nodes, ReqNodes, NodeList]);
    for (is_known, column, effect) in [
        (has_tres || !has_gpus, "AllocTRES", "no job asks for a GPU"),
        (has_tres || header.has(ReqMem), "AllocTRES", "no job asks for memory"),
        (has_width, "NNodes", "every job runs on one node"),
        (header.has(Partition), "Partition", "a job can run on any node"),
        (header.has(Start), "Start", "`compare` has no `as-recorded` row"),
        (header.has(NodeList), "NodeList", "`compare` has no `as-recorded` row"),
        (header.has_any(&[User, Uid]), "User", "policies cannot tell users apart"),
    ] {
        if !is_known {
            remarks.note(format!("The export has no `{column}`, so {effect}."));
        }
    }
}

struct Record<'h, 'a> {
    header: &'h Header<'a>,
    cells: Vec<&'a str>,
}

impl<'a> Record<'_, 'a> {
    /// It is empty if the export has no such column.
    fn cell(&self, column: Column) -> &'a str {
        self.header.position(column).map_or("", |position| self.cells[position].trim())
    }

    fn parse<T>(
        &self,
        column: Column,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Result<T, Problem> {
        parse(self.cell(column)).map_err(|why| {
            let position = self.header.position(column).unwrap_or_default();
            let (name, value) = (self.header.name(position), quoted(self.cell(column)));
            Problem::new(format!("column {} (`{name}`): {value} {why}", position + 1))
        })
    }

    /// `None` for an empty cell, and for 0, which is what Slurm has where it has no figure.
    fn count(&self, column: Column) -> Result<Option<u64>, Problem> {
        let count =
            self.parse(column, |text| if text.is_empty() { Ok(0) } else { values::count(text) })?;
        Ok(Some(count).filter(|count| *count > 0))
    }

    fn check_cluster(&self, first: &mut Option<&'a str>) -> Result<(), Problem> {
        match self.cell(Column::Cluster) {
            cluster if cluster.is_empty() || *first.get_or_insert(cluster) == cluster => Ok(()),
            cluster => {
                Err(Problem::new(format!("the job is of a second cluster, {}", quoted(cluster)))
                    .help("export one cluster at a time, with `-M NAME`"))
            }
        }
    }

    fn outcome(&self, positions: &HashMap<&str, usize>) -> Result<Outcome<'a>, Problem> {
        use Column::*;
        let id = if self.header.has(Id) { Id } else { RawId };
        let leader = match self.parse(id, JobId::parse)? {
            JobId::Job => None,
            JobId::Component { leader } => Some(leader),
            JobId::Step => return Ok(Outcome::LeftOut(1, ("row", "for steps within jobs"))),
            JobId::UnstartedArray { jobs } => return Ok(Outcome::LeftOut(jobs, NEVER_STARTED)),
        };
        let submit = self.parse(Submit, |text| values::time(text)?.ok_or("is no submit time"))?;
        let (start, end) = (self.parse(Start, values::time)?, self.parse(End, values::time)?);
        // `Elapsed` leaves out suspensions, and is right across a change of the clocks.
        let elapsed = self.parse(Elapsed, |text| values::duration(text, 1))?;
        let duration = elapsed.or(start.zip(end).map(|(start, end)| end - start));
        // A state can go on, as in `CANCELLED by 1004`.
        let state = self.cell(State).split(' ').next().unwrap_or_default().to_ascii_uppercase();
        if !self.has_started(&state, start, duration) {
            return Ok(Outcome::LeftOut(1, NEVER_STARTED));
        }
        let Some(duration) = duration.filter(|duration| *duration >= 0) else {
            return Ok(Outcome::LeftOut(1, ("job", "with no run time")));
        };
        // Until it is eligible, a job waits for a dependency, a hold or a date, and not for nodes.
        let eligible = self.parse(Eligible, values::time)?;
        let eligible =
            eligible.filter(|time| *time > submit && start.is_none_or(|start| *time <= start));

        let (given, asked) =
            (self.parse(AllocTres, Tres::parse)?, self.parse(ReqTres, Tres::parse)?);
        let hosts = self.parse(NodeList, hostlist::expand)?;
        let listed = Some(hosts.len() as u64).filter(|count| *count > 0);
        let node_count = given.nodes.or(self.count(Nodes)?).or(listed).or(asked.nodes);
        let node_count = node_count.or(self.count(ReqNodes)?).unwrap_or(1).max(1);
        let cpus = given.cpus.or(self.count(Cpus)?).or(asked.cpus).or(self.count(ReqCpus)?);
        let Some(cpus) = cpus.filter(|cpus| *cpus > 0) else {
            return Ok(Outcome::LeftOut(1, ("job", "with no size")));
        };
        let memory = match given.memory.or(asked.memory) {
            Some(bytes) => bytes,
            None => self.parse(ReqMem, RequestedMemory::parse)?.total(cpus, node_count),
        };
        let gpus = given.gpus.or(asked.gpus).unwrap_or(0);
        let nodes = hosts.iter().filter_map(|host| positions.get(&**host).copied());
        Ok(Outcome::Ran(Box::new(Run {
            id: self.cell(id),
            leader,
            user: self.cell(if self.cell(User).is_empty() { Uid } else { User }),
            account: self.cell(Account),
            partitions: self.cell(Partition),
            arrival: eligible.unwrap_or(submit),
            start,
            duration,
            limit: self
                .parse(Timelimit, |text| values::duration(text, 60))?
                .filter(|limit| *limit > 0),
            cut_short: cut_short(&state, self.header.has(End) && end.is_none()),
            // A job has at least one CPU on each of its nodes, whatever it asked for.
            total: Resources { cpus: cpus.max(node_count), memory, gpus },
            has_other_resources: given.has_others || asked.has_others,
            // A job that asked for any GPU is not tied to the model that it happened to get.
            gpu_models: if asked.gpus.is_some() { asked.gpu_models } else { given.gpu_models },
            node_count: node_count as usize,
            listed_nodes: listed.map(|_| nodes.collect()),
        })))
    }

    fn has_started(&self, state: &str, start: Option<Seconds>, duration: Option<Seconds>) -> bool {
        let nodes = self.cell(Column::NodeList);
        let lacks_start = self.header.has(Column::Start) && start.is_none();
        // Older releases give a job that was cancelled while it waited a start at that moment.
        let has_run = duration != Some(0)
            || matches!(state, "COMPLETED" | "FAILED" | "RUNNING")
            || !(nodes.is_empty() && self.cell(Column::AllocTres).is_empty());
        has_run && !lacks_start && state != "PENDING" && !nodes.eq_ignore_ascii_case(NO_NODES)
    }
}

/// Why a run is shorter than the job's work.
fn cut_short(state: &str, lacks_end: bool) -> Option<&'static str> {
    match state {
        "PREEMPTED" => Some("preempted"),
        "REQUEUED" => Some("requeued"),
        "NODE_FAIL" => Some("its node failed"),
        _ => (lacks_end || matches!(state, "RUNNING" | "SUSPENDED")).then_some("still running"),
    }
}
