//! The summary of one replay.

use std::fmt::{self, Display};

use super::format::{amount, count, counted, figure, nanos, percent, seconds};
use super::{Table, wrapped};
use crate::config::Mode;
use crate::engine::Readings;
use crate::problem::printable;
use crate::replay::Summary;

pub const NOTHING_WAITED: &str = "No request waited before it was placed, so this load says little about a policy. \
    Raise it with `arrival_scale` (0.1 is ten times the load), or try mode = \"fill\".";

/// So many groups of `--by` are shown. The JSON has them all.
pub const SHOWN_GROUPS: usize = 20;
/// An operation is costly once it takes this share of all iterations, and so many nanoseconds.
const COSTLY: (f64, f64) = (0.05, 1e8);

/// What `run` prints.
#[derive(serde::Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub has_all_timings: bool,
}

impl Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        let under = summary.queue_policy.as_ref().map_or_default(|name| format!(" under {name}"));
        writeln!(f, "{}: {}\n", printable(&(deciders(summary) + &under)), scenario(summary))?;
        write!(f, "{}\n{}", outcomes(summary), allocation(summary))?;
        waits_by_size(summary)
            .iter()
            .chain(&by_group(summary))
            .try_for_each(|table| write!(f, "\n{table}"))?;
        let is_light = summary.coverage.is_timed(summary.mode)
            && summary.wait_seconds.waited + summary.unplaced == 0;
        let remarks = super::coverage::displaced(&summary.policy, summary)
            .into_iter()
            .chain(super::coverage::causes(summary, "the unplaced requests"));
        let mut remarks = remarks
            .chain(super::caveats(&summary.coverage))
            .chain(is_light.then(|| NOTHING_WAITED.into()))
            .chain(what_to_declare(&summary.readings));
        remarks.try_for_each(|remark| writeln!(f, "\n{}", wrapped(&remark)))?;
        let timings = operations(&summary.readings, self.has_all_timings);
        if !timings.is_empty() {
            write!(f, "\n{timings}")?;
        }
        let metrics = plugin_metrics(&summary.readings);
        if !metrics.is_empty() {
            write!(f, "\n{metrics}")?;
        }
        summary
            .readings
            .faults
            .iter()
            .try_for_each(|fault| writeln!(f, "\nfault: {}", printable(&fault.to_string())))
    }
}

/// Advice for the author of each policy whose scoring was costly for want of a declaration.
fn what_to_declare(readings: &Readings) -> impl Iterator<Item = String> {
    readings.undeclared.iter().filter_map(|name| {
        let spent = readings.operations.get(&format!("{name}.score"))?.total_ns();
        (spent >= COSTLY.1).then(|| {
            format!(
                "`{}` declares nothing, so it scored every node for every request, and again while one waited. Its scoring alone took {}. \
                 If its scores follow from the request's shape and the node alone, its author can declare \
                 DependsOn::ShapeAndNode (in C, BERTH_DEPENDS_ON_SHAPE_AND_NODE), so that Berth keeps them. \
                 Where few requests have the same size, it needs the hook `ceiling` too.",
                printable(name),
                nanos(Some(spent))
            )
        })
    })
}

/// The policies that decided anything.
pub fn deciders(summary: &Summary) -> String {
    let decisions = summary.readings.decisions.iter();
    let active = decisions.filter(|(_, verdicts)| {
        verdicts.disagreed.is_none() && verdicts.placed + verdicts.refused > 0
    });
    let names: Vec<&str> = active.map(|(name, _)| &**name).collect();
    if names.is_empty() { summary.policy.clone() } else { names.join(", ") }
}

pub fn scenario(summary: &Summary) -> String {
    let (requests, nodes) =
        (counted(summary.requests, "request"), counted(summary.nodes as u64, "node"));
    match summary.mode {
        Mode::Timed => format!(
            "{requests} on {nodes} over {}, seed {}",
            seconds(summary.span_seconds),
            summary.seed
        ),
        Mode::Fill => format!("{requests} filling {nodes}, seed {}", summary.seed),
    }
}

fn outcomes(summary: &Summary) -> Table {
    let mut table = Table::new([""; 0], 2);
    table.row(["placed", &count(summary.placed)]);
    table.row(["unplaced", &count(summary.unplaced)]);
    if summary.mode == Mode::Timed {
        let waits = &summary.wait_seconds;
        let [mean, p50, p99] = [waits.mean, waits.p50, waits.p99].map(seconds);
        let detail = if waits.waited > 0 {
            format!(" (wait of all placed: mean {mean}, p50 {p50}, p99 {p99})")
        } else {
            String::new()
        };
        table.row(["placed late", &format!("{}{detail}", count(waits.waited))]);
        let jobs = &summary.jobs;
        if jobs.count != summary.requests {
            table.row([
                "jobs",
                &format!("{} ({} never started)", count(jobs.count), count(jobs.never_started)),
            ]);
        }
        if waits.waited > 0 {
            table.row([
                "longest wait",
                &format!(
                    "{} (mean of the widest 1% of jobs: {})",
                    seconds(waits.max),
                    seconds(jobs.widest_wait_seconds)
                ),
            ]);
            jobs.bounded_slowdown
                .into_iter()
                .for_each(|slowdown| table.row(["bounded slowdown", &format!("{slowdown:.4}")]));
        }
        if jobs.preemptions > 0 {
            table.row(["jobs preempted", &count(jobs.preemptions)]);
        }
        let lost = &summary.lost_work;
        let [time, cores, gpus] = [
            seconds(lost.seconds),
            figure(lost.core_seconds / 3600.0),
            figure(lost.gpu_seconds / 3600.0),
        ];
        let detail = if summary.evictions > 0 {
            format!(" (lost {time} of work: {cores} core-hours, {gpus} GPU-hours)")
        } else {
            String::new()
        };
        table.row(["evictions", &format!("{}{detail}", count(summary.evictions))]);
    }
    table.row(["nodes in use", &figure(summary.nodes_in_use)]);
    if let Some(cost) = &summary.cost {
        let (label, hours) =
            (if cost.is_for_an_hour { "cost an hour" } else { "cost" }, figure(cost.node_hours));
        table.row([label, &format!("{} ({hours} node-hours)", figure(cost.cost))]);
    }
    for (name, verdicts) in &summary.readings.decisions {
        let offers = counted(verdicts.placed + verdicts.refused, "offer");
        match verdicts.disagreed {
            Some(disagreed) => table.row([
                format!("shadow {name}"),
                format!("disagreed on {} of {offers}", count(disagreed)),
            ]),
            None if verdicts.refused > 0 => table.row([
                format!("policy {name}"),
                format!("refused {} of {offers}", count(verdicts.refused)),
            ]),
            None => {}
        }
    }
    table
}

fn waits_by_size(summary: &Summary) -> Option<Table> {
    let mut table = Table::new(["job size", "jobs", "wait mean", "wait p99", "longest wait"], 1);
    for size in &summary.by_size {
        let waits =
            [size.wait_seconds.mean, size.wait_seconds.p99, size.wait_seconds.max].map(seconds);
        table.row([size.size.clone(), count(size.jobs)].into_iter().chain(waits));
    }
    (summary.wait_seconds.waited > 0).then_some(table)
}

pub fn group_name(group: &str) -> &str {
    if group.is_empty() { "(none)" } else { group }
}

fn by_group(summary: &Summary) -> Option<Table> {
    let corner = match summary.by_group.len() {
        ..=SHOWN_GROUPS => "group".into(),
        all => format!("group ({SHOWN_GROUPS} of {all})"),
    };
    let mut table = Table::new(
        [&*corner, "share", "requests", "unplaced", "wait mean", "wait p99", "longest wait"],
        1,
    );
    for group in summary.by_group.iter().take(SHOWN_GROUPS) {
        let waits =
            [group.wait_seconds.mean, group.wait_seconds.p99, group.wait_seconds.max].map(seconds);
        let counts = [
            group_name(&group.group).into(),
            percent(group.share),
            count(group.requests),
            count(group.unplaced),
        ];
        table.row(counts.into_iter().chain(waits));
    }
    Some(table).filter(|table| !table.is_empty())
}

/// Those that some node has, and some request asks for.
pub fn shown_resources(summary: &Summary) -> impl Iterator<Item = &str> {
    summary.requested.iter().map(String::as_str).filter(|name| summary.capacity[*name] > 0.0)
}

fn allocation(summary: &Summary) -> Table {
    let columns = if summary.mode == Mode::Timed { 4 } else { 3 };
    let mut table = Table::new(&["resource", "capacity", "allocated", "peak"][..columns], 1);
    for name in shown_resources(summary) {
        let row = [
            name.to_owned(),
            amount(name, summary.capacity[name]),
            percent(summary.allocation[name]),
            percent(summary.peak_allocation[name]),
        ];
        table.row(&row[..columns]);
    }
    table
}

/// The costliest first, so that a slow plugin is on top. The iteration holds them all, and is last.
pub fn operations(readings: &Readings, has_all: bool) -> Table {
    let mut ran: Vec<_> =
        readings.operations.iter().filter(|(_, durations)| durations.count > 0).collect();
    ran.sort_by(|(a_name, a), (b_name, b)| {
        (*a_name == "iteration")
            .cmp(&(*b_name == "iteration"))
            .then(b.total_ns().total_cmp(&a.total_ns()))
    });
    let is_extended = ran.iter().any(|(_, durations)| durations.extended.is_some());
    let least = COSTLY.1.max(COSTLY.0 * ran.last().map_or(0.0, |(_, whole)| whole.total_ns()));
    ran.retain(|(_, durations)| has_all || is_extended || durations.total_ns() >= least);
    let header = ["operation", "count", "total", "mean", "stdev", "min", "p50", "p99", "max"];
    let mut table = Table::new(&header[..if is_extended { 9 } else { 4 }], 1);
    for (name, durations) in ran {
        let basic = [
            name.clone(),
            count(durations.count),
            nanos(Some(durations.total_ns())),
            nanos(durations.mean_ns),
        ];
        let extended = durations.extended.iter().flat_map(|spread| {
            let exact = [spread.min_ns, spread.p50_ns, spread.p99_ns, spread.max_ns]
                .map(|nanos| nanos.map(|nanos| nanos as f64));
            [spread.stdev_ns].into_iter().chain(exact).map(nanos)
        });
        table.row(basic.into_iter().chain(extended));
    }
    table
}

fn plugin_metrics(readings: &Readings) -> Table {
    let mut table = Table::new(["metric", "value"], 1);
    for metric in &readings.plugin_metrics {
        table.row([format!("{}.{}", metric.instance, metric.name), figure(metric.value)]);
    }
    table
}
