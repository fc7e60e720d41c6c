//! The tables of `berth compare`.

use std::fmt::{self, Display};

use super::Table;
use super::format::{counted, figure, seconds, time_unit};
use super::summary::{NOTHING_WAITED, scenario};
use crate::config::Mode;
use crate::problem::printable;
use crate::replay::{AS_RECORDED, Comparison, Figures, OverSeeds};

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", headline(self), overview(self))?;
        by_job(self).iter().try_for_each(|table| writeln!(f, "{table}"))?;
        write!(f, "{}", by_size(self))?;
        against_baseline(self).iter().try_for_each(|table| write!(f, "\n{table}"))?;
        super::coverage::remarks(self).iter().try_for_each(|caveat| writeln!(f, "\n{caveat}"))?;
        if self.nothing_waited() {
            writeln!(f, "\n{NOTHING_WAITED}")?;
        }
        let failures = self.policies.iter().filter_map(|policy| policy.failure.as_ref());
        failures.into_iter().try_for_each(|failure| writeln!(f, "\nfailed: {}", printable(failure)))
    }
}

pub fn headline(comparison: &Comparison) -> String {
    let Some((_, figures)) = comparison.finishers().next() else {
        return "no policy finished".into();
    };
    let first = &figures.first;
    match comparison.seeds[..] {
        [first_seed, .., last_seed] => {
            let (requests, nodes) =
                (figure(figures.requests.mean), counted(first.nodes as u64, "node"));
            format!(
                "{requests} requests on {nodes}; mean ± standard deviation over seeds {first_seed} to {last_seed}"
            )
        }
        _ if comparison.policies.len() == 1 => scenario(first),
        _ => format!(
            "{} on {}, seed {}",
            counted(first.requests, "request"),
            counted(first.nodes as u64, "node"),
            first.seed
        ),
    }
}

/// Formats `mean ± deviation`. The deviation has as many decimals as the mean, and is left out if
/// it rounds to zero.
fn with_spread(value: OverSeeds, scale: f64, mean: String, unit: &str) -> String {
    let decimals = mean.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let spread = format!("{:.decimals$}", value.stdev * scale);
    let is_visible = spread.contains(|c: char| matches!(c, '1'..='9'));
    if is_visible { format!("{mean} ± {spread}{unit}") } else { format!("{mean}{unit}") }
}

fn plain(value: OverSeeds) -> String {
    let has_decimal = value.mean < 100.0 && (value.mean.fract() != 0.0 || value.stdev > 0.0);
    with_spread(
        value,
        1.0,
        if has_decimal { format!("{:.1}", value.mean) } else { figure(value.mean) },
        "",
    )
}

fn share(value: OverSeeds) -> String {
    with_spread(value, 100.0, format!("{:.2}", 100.0 * value.mean), "%")
}

/// `per_second` is how many of the value's units make a second.
fn duration(value: OverSeeds, per_second: f64) -> String {
    let (unit, length) = time_unit(value.mean / per_second);
    let scale = 1.0 / (per_second * length);
    with_spread(value, scale, figure(value.mean * scale), &format!(" {unit}"))
}

pub fn overview(comparison: &Comparison) -> Table {
    let capacity = comparison.finishers().take(1).flat_map(|(_, figures)| &figures.first.capacity);
    let resources: Vec<&str> =
        capacity.filter(|(_, capacity)| **capacity > 0.0).map(|(name, _)| &**name).collect();
    let timed: &[&str] = if comparison.mode == Mode::Timed {
        &["wait mean", "wait p50", "wait p99", "evictions"]
    } else {
        &[]
    };
    let mut table = Table::new(
        [&["policy"], &*resources, &["unplaced"], timed, &["nodes in use", "decision"]].concat(),
        1,
    );
    for policy in &comparison.policies {
        let Some(figures) = &policy.figures else {
            table.row([&policy.name, "failed"]);
            continue;
        };
        let mut row = vec![policy.name.clone()];
        row.extend(resources.iter().map(|name| share(figures.allocation[*name])));
        row.push(plain(figures.unplaced));
        if !timed.is_empty() {
            let waits = &figures.wait_seconds;
            row.extend([waits.mean, waits.p50, waits.p99].map(|wait| duration(wait, 1.0)));
            row.push(plain(figures.evictions));
        }
        row.extend([plain(figures.nodes_in_use), duration(figures.decision_ns, 1e9)]);
        table.row(row);
    }
    table
}

/// Slowdown alone rewards starving large jobs, so the longest wait and theirs stand beside it.
pub fn by_job(comparison: &Comparison) -> Option<Table> {
    let has_queue = |figures: &Figures| {
        figures.first.queue_policy.is_some() || figures.jobs.count.mean != figures.requests.mean
    };
    let has_waits =
        |figures: &Figures| figures.wait_seconds.waited.mean > 0.0 || has_queue(figures);
    comparison
        .finishers()
        .find(|(_, figures)| comparison.mode == Mode::Timed && has_waits(figures))?;
    let mut table = Table::new(
        [
            "by job",
            "queue policy",
            "slowdown",
            "longest wait",
            "widest 1% wait",
            "never started",
            "preempted",
        ],
        2,
    );
    for (name, Figures { jobs, wait_seconds, first, .. }) in comparison.finishers() {
        table.row([
            name.to_owned(),
            first.queue_policy.clone().unwrap_or("-".into()),
            jobs.bounded_slowdown.map_or("-".into(), |value| {
                with_spread(value, 1.0, format!("{:.2}", value.mean), "")
            }),
            duration(wait_seconds.max, 1.0),
            duration(jobs.widest_wait_seconds, 1.0),
            plain(jobs.never_started),
            plain(jobs.preemptions),
        ]);
    }
    Some(table)
}

/// How each policy differs from what really happened.
pub fn against_baseline(comparison: &Comparison) -> Option<Table> {
    let mut finishers = comparison.finishers().peekable();
    let (_, real) = finishers.next_if(|(name, _)| *name == AS_RECORDED)?;
    finishers.peek()?;
    let mut table = Table::new(
        [&*format!("against {AS_RECORDED}"), "unplaced", "wait mean", "nodes in use"],
        1,
    );
    let signed =
        |own: OverSeeds, real: OverSeeds, text: fn(f64) -> String| match own.mean - real.mean {
            0.0 => "same".to_owned(),
            change => format!("{}{}", if change > 0.0 { "+" } else { "-" }, text(change.abs())),
        };
    for (name, own) in finishers {
        table.row([
            name.to_owned(),
            signed(own.unplaced, real.unplaced, figure),
            signed(own.wait_seconds.mean, real.wait_seconds.mean, seconds),
            signed(own.nodes_in_use, real.nodes_in_use, figure),
        ]);
    }
    Some(table)
}

/// Breaks the results down by request size, since an overall mean would hide small requests
/// starving large ones.
pub fn by_size(comparison: &Comparison) -> Table {
    let has_waits = comparison.mode == Mode::Timed && !comparison.nothing_waited();
    let corner = if has_waits { "wait mean / p99, by size" } else { "unplaced, by size" };
    let has_gangs =
        comparison.finishers().any(|(_, figures)| figures.jobs.count.mean != figures.requests.mean);
    let mut table = Table::new(
        [corner, if has_gangs && has_waits { "jobs" } else { "requests" }]
            .into_iter()
            .chain(comparison.finishers().map(|(name, _)| name)),
        1,
    );
    for (index, size) in
        comparison.finishers().take(1).flat_map(|(_, figures)| figures.by_size.iter().enumerate())
    {
        // A seed gives every policy the same requests, and so the same sizes.
        let cells =
            comparison.finishers().map(|(_, figures)| &figures.by_size[index]).map(|size| {
                let mean_only = |wait: OverSeeds| duration(OverSeeds { stdev: 0.0, ..wait }, 1.0);
                let waits = format!(
                    "{} / {}",
                    mean_only(size.wait_seconds.mean),
                    mean_only(size.wait_seconds.p99)
                );
                match size.unplaced.mean {
                    _ if !has_waits => plain(size.unplaced),
                    0.0 => waits,
                    unplaced => format!("{waits}, {} unplaced", figure(unplaced)),
                }
            });
        table.row(
            [
                size.size.clone(),
                figure(if has_waits { size.jobs.mean } else { size.requests.mean }),
            ]
            .into_iter()
            .chain(cells),
        );
    }
    table
}
