//! The Standard Workload Format of the Parallel Workloads Archive.

use std::path::Path;

use foldhash::HashSet;

use super::config::{self, ShareBy};
use super::log::{self, Problems, quoted};
use super::table::{self, Uses, numbered};
use super::{Imported, Remarks, files};
use crate::cluster::{SECOND, Time};
use crate::csv_row::seconds;
use crate::failure::Result;
use crate::problem::Problem;
use crate::report::format::counted;

const FIELDS: usize = 18;
/// No time in seconds, and no number of processors, is larger.
const MAX_VALUE: f64 = 9e9;
/// The machine is one node. Every row names it, so the name is short.
const NODE: &str = "pool";

/// A row of the log. What the log does not know is `None`.
#[derive(Debug, PartialEq)]
struct Record<'a> {
    number: &'a str,
    submit: Option<Time>,
    wait: Option<Time>,
    run_time: Option<Time>,
    size: Option<u64>,
    estimate: Option<Time>,
    /// It is one stretch of a job that was checkpointed or swapped out.
    is_partial: bool,
    user: &'a str,
}

#[derive(Default)]
struct Log<'a> {
    max_procs: Option<u64>,
    max_nodes: Option<u64>,
    records: Vec<Record<'a>>,
}

struct Job<'a> {
    record: &'a Record<'a>,
    use_number: u32,
    duration: Time,
    size: u64,
}

pub fn import(path: &Path) -> Result<Imported> {
    let (text, mut remarks) = (log::read(path)?, Remarks::default());
    let log = Log::parse(path, &text)?;
    let cores = log.cores(&mut remarks);
    let jobs = log.jobs(cores, &mut remarks);
    if jobs.is_empty() {
        return Err(remarks.no_job_in(path).into());
    }
    // Models and stripped logs have 0 throughout, which would claim that no job ever waited.
    let has_waits = jobs.iter().any(|job| job.record.wait > Some(0));
    if !has_waits {
        remarks.note("The log has no waits, so `compare` has no `as-recorded` row.");
    }
    let wait = |job: &Job| job.record.wait.filter(|_| has_waits);
    let requests = table::text(
        &jobs,
        &[
            ("name", &|job| numbered(job.record.number, job.use_number).into()),
            ("arrival", &|job| seconds(job.record.submit)),
            ("duration", &|job| seconds(Some(job.duration))),
            ("estimate", &|job| seconds(job.record.estimate)),
            ("cpu", &|job| job.size.to_string()),
            ("user", &|job| job.record.user.into()),
            ("recorded_on", &|job| wait(job).map_or("", |_| NODE).into()),
            ("recorded_wait", &|job| seconds(wait(job))),
        ],
    );
    let files =
        files(format!("name,cpu\n{NODE},{cores}\n"), requests, config::text(1, ShareBy::User));
    Ok(Imported { files, nodes: 1, jobs: jobs.len(), remarks })
}

impl<'a> Log<'a> {
    fn parse(path: &Path, text: &'a str) -> Result<Self> {
        let (mut log, mut problems) = (Self::default(), Problems::in_file(path));
        let (mut fields, mut width) = (Vec::new(), None);
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if let Some(comment) = line.strip_prefix(';') {
                log.read_header(comment);
            } else if !line.is_empty() {
                fields.clear();
                fields.extend(line.split_ascii_whitespace());
                // Some logs add fields of their own to every row.
                let width = *width.get_or_insert(fields.len().max(FIELDS));
                match Record::parse(&fields, width) {
                    Ok(record) => log.records.push(record),
                    Err(problem) => problems.add(number, problem)?,
                }
            }
        }
        problems.finish().map(|()| log)
    }

    fn read_header(&mut self, comment: &str) {
        let Some((key, value)) = comment.split_once(':') else { return };
        let setting = match &*key.trim().to_ascii_lowercase() {
            "maxprocs" => &mut self.max_procs,
            "maxnodes" => &mut self.max_nodes,
            _ => return,
        };
        // The sizes of partitions can follow, in parentheses.
        let total = value.trim().split([' ', '\t', '(']).next().and_then(|it| it.parse().ok());
        *setting = setting.or(total.filter(|total| (1..=MAX_VALUE as u64).contains(total)));
    }

    fn cores(&self, remarks: &mut Remarks) -> u64 {
        if let Some(cores) = self.max_procs {
            return cores;
        }
        let Some(widest) = self.records.iter().filter_map(|record| record.size).max() else {
            return 0;
        };
        let needed = widest.max(self.peak_use());
        // A node can have many processors, so `MaxNodes` counts only if the log fits in it.
        let (cores, source) = match self.max_nodes {
            Some(nodes) if nodes >= needed => (nodes, "its `MaxNodes`"),
            _ => (needed, "the most that the log shows in use"),
        };
        let size = counted(cores, "core");
        remarks.note(format!("The header has no `MaxProcs`, so the node has {size}: {source}."));
        cores
    }

    /// The most processors in use at once, or 0 if the log does not say when its jobs started.
    fn peak_use(&self) -> u64 {
        if !self.records.iter().any(|record| record.wait > Some(0)) {
            return 0;
        }
        let changes =
            self.records.iter().filter(|record| !record.is_partial).filter_map(|record| {
                let (start, size) = (record.submit? + record.wait?, record.size? as i64);
                Some([(start, size), (start + record.run_time?, -size)])
            });
        let mut changes: Vec<_> = changes.flatten().collect();
        changes.sort_unstable();
        let in_use = changes.iter().scan(0, |in_use, (_, change)| {
            *in_use += change;
            Some(*in_use as u64)
        });
        in_use.max().unwrap_or(0)
    }

    fn jobs(&self, cores: u64, remarks: &mut Remarks) -> Vec<Job<'_>> {
        let (mut jobs, mut uses, mut whole) = (Vec::new(), Uses::default(), HashSet::default());
        for record in &self.records {
            if !record.is_partial {
                whole.insert(record.number);
            } else if whole.contains(record.number) {
                remarks.leave_out(1, ("row", "for a part of a job that has a row of its own"));
                continue;
            }
            let reason = match (record.submit, record.run_time, record.size) {
                (None, _, _) => "with no submit time",
                (_, None, _) => "with no run time",
                (_, _, None) => "with no size",
                (_, _, Some(size)) if size > cores => "larger than the machine",
                (_, Some(run_time), Some(size)) => {
                    let duration = record.estimate.map_or(run_time, |limit| limit.min(run_time));
                    if duration < run_time {
                        remarks.keep(("job", "with the run time clipped to the estimate"));
                    }
                    let use_number = uses.next(record.number);
                    if use_number > 1 {
                        remarks.keep((
                            "job",
                            "with the number of an earlier one, as NUMBER#2 and so on",
                        ));
                    }
                    jobs.push(Job { record, use_number, duration, size });
                    continue;
                }
            };
            remarks.leave_out(1, ("job", reason));
        }
        jobs
    }
}

impl<'a> Record<'a> {
    fn parse(fields: &[&'a str], width: usize) -> Result<Self, Problem> {
        if fields.len() != width {
            let found = counted(fields.len() as u64, "field");
            return Err(Problem::new(format!("the row has {found}, not {width}"))
                .help("a row is numbers between spaces, and a comment starts with `;`"));
        }
        // The format numbers its fields from 1.
        let refusal = |field: usize, name: &str, why: &str| {
            Problem::new(format!("field {field} ({name}): {} {why}", quoted(fields[field - 1])))
        };
        let known = |field: usize, name: &str| match fields[field - 1].parse::<f64>() {
            Ok(..0.0) => Ok(None),
            Ok(value @ ..=MAX_VALUE) => Ok(Some(value)),
            Ok(value) if value.is_finite() => Err(refusal(field, name, "is too large")),
            _ => Err(refusal(field, name, "is not a number")),
        };
        let time = |field, name| {
            known(field, name).map(|value| value.map(|it| (it * SECOND as f64).round() as Time))
        };
        let size = |field, name| match known(field, name)? {
            Some(value) if value.fract() != 0.0 => Err(refusal(field, name, "is not whole")),
            value => Ok(value.map(|it| it as u64).filter(|size| *size > 0)),
        };
        if fields[0].parse::<u64>().is_err() {
            return Err(refusal(1, "job number", "is not a whole number from 0 up"));
        }
        Ok(Self {
            number: fields[0].trim_start_matches('+'),
            submit: time(2, "submit time")?,
            wait: time(3, "wait time")?,
            run_time: time(4, "run time")?.filter(|time| *time > 0),
            size: size(8, "requested processors")?.or(size(5, "allocated processors")?),
            estimate: time(9, "requested time")?.filter(|time| *time > 0),
            is_partial: matches!(fields[10], "2" | "3" | "4"),
            user: if fields[11].starts_with('-') { "" } else { fields[11] },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a job's submit time, wait, run time and size.
    fn cores(header: &str, rows: &[&str]) -> u64 {
        let rows = rows.iter().map(|row| format!("1 {row}{}\n", " -1".repeat(13)));
        let text = format!("{header}\n{}", rows.collect::<String>());
        Log::parse(Path::new("log"), &text).unwrap().cores(&mut Remarks::default())
    }

    #[test]
    fn the_size_of_the_machine() {
        let (waited, unknown) = (["0 0 10 4", "0 0 10 3", "0 10 5 5"], ["0 -1 10 4", "0 -1 10 3"]);
        for (header, rows, expected) in [
            ("; MaxProcs: 2", &waited[..], 2),
            (";maxprocs:128(64 64)\n; MaxNodes: 16", &waited, 128),
            ("; MaxProcs: -1\n; MaxNodes: 16", &waited, 16),
            ("; MaxNodes: 6", &waited, 7),
            ("; Note: MaxProcs: 9", &waited, 7),
            ("", &unknown, 4),
        ] {
            assert_eq!(cores(header, rows), expected, "{header}");
        }
    }
}
