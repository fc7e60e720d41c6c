//! The tables of `berth compare`.

use std::fmt::{self, Display};

use indexmap::IndexSet;

use super::format::{counted, figure, percent, time_unit};
use super::summary::{NOTHING_WAITED, SHOWN_GROUPS, group_name, scenario, shown_resources};
use super::{Table, wrapped};
use crate::config::Mode;
use crate::problem::printable;
use crate::replay::{Comparison, Figures, OverSeeds};

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verdict
            .sentences
            .iter()
            .try_for_each(|sentence| writeln!(f, "{}", wrapped(sentence)))?;
        write!(f, "\n{}\n\n{}", wrapped(&headline(self)), overview(self))?;
        let details = [against_baseline, by_job, plugin_metrics, by_group, by_size];
        details
            .iter()
            .flat_map(|table| table(self))
            .try_for_each(|table| write!(f, "\n{table}"))?;
        let remarks = super::coverage::remarks(self)
            .into_iter()
            .chain(self.nothing_waited().then(|| NOTHING_WAITED.into()));
        let failures = self.policies.iter().filter_map(|policy| policy.failure.as_ref());
        remarks.into_iter().try_for_each(|remark| writeln!(f, "\n{}", wrapped(&remark)))?;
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

fn precise(value: Option<OverSeeds>) -> String {
    value.map_or("-".into(), |value| with_spread(value, 1.0, figure(value.mean), ""))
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
    let resources = IndexSet::<&str>::from_iter(
        comparison.finishers().flat_map(|(_, figures)| shown_resources(&figures.first)),
    );
    let resources = Vec::from_iter(resources);
    let any =
        |holds: fn(&Figures) -> bool| comparison.finishers().any(|(_, figures)| holds(figures));
    let is_timed = comparison.coverage.is_timed(comparison.mode);
    let timed: &[&str] =
        if is_timed { &["wait mean", "wait p50", "wait p99", "evictions"] } else { &[] };
    let nodes: &[&str] =
        if comparison.policies.iter().any(|row| !row.sweep.is_empty()) { &["nodes"] } else { &[] };
    let prices: &[&str] = match () {
        _ if any(|figures| figures.first.cost.as_ref().is_some_and(|cost| cost.is_for_an_hour)) => {
            &["node-hours", "cost an hour"]
        }
        _ if any(|figures| figures.cost.is_some()) => &["node-hours", "cost"],
        _ => &[],
    };
    let header = [
        &["policy"],
        &*resources,
        &["unplaced"],
        timed,
        &["nodes in use", "decision"],
        nodes,
        prices,
    ];
    let mut table = Table::new(header.concat(), 1);
    for policy in &comparison.policies {
        let Some(figures) = &policy.figures else {
            table.row([&policy.name, "failed"]);
            continue;
        };
        let mut row = vec![policy.name.clone()];
        row.extend(
            resources.iter().map(|name| {
                figures.allocation.get(*name).map_or("-".into(), |value| share(*value))
            }),
        );
        row.push(plain(figures.unplaced));
        if !timed.is_empty() {
            let waits = &figures.wait_seconds;
            row.extend([waits.mean, waits.p50, waits.p99].map(|wait| duration(wait, 1.0)));
            row.push(plain(figures.evictions));
        }
        row.extend([
            plain(figures.nodes_in_use),
            duration(OverSeeds { stdev: 0.0, ..figures.decision_ns }, 1e9),
        ]);
        row.extend(nodes.iter().map(|_| figure(figures.first.nodes as f64)));
        row.extend([figures.node_hours, figures.cost].into_iter().take(prices.len()).map(precise));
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

/// How each row differs from the baseline.
pub fn against_baseline(comparison: &Comparison) -> Option<Table> {
    let (name, measures) = (&comparison.verdict.baseline, comparison.measures());
    let baseline = comparison.figures_of(name).filter(|_| !measures.is_empty())?;
    let mut table = Table::new(
        [format!("against {name}")]
            .into_iter()
            .chain(measures.iter().map(|measure| measure.name(baseline))),
        1,
    );
    for (row, own) in comparison.finishers().filter(|(row, _)| row != name) {
        let changes =
            measures.iter().map(|measure| match measure.of(own).zip(measure.of(baseline)) {
                None => "-".into(),
                _ if comparison.differ(*measure, own, baseline) => measure.change(own, baseline),
                Some((own, baseline))
                    if own.mean != baseline.mean && own.stdev + baseline.stdev > 0.0 =>
                {
                    "noise".into()
                }
                Some(_) => "same".into(),
            });
        table.row([row.to_owned()].into_iter().chain(changes));
    }
    Some(table).filter(|table| !table.is_empty())
}

pub fn plugin_metrics(comparison: &Comparison) -> Option<Table> {
    let names = IndexSet::<&String>::from_iter(
        comparison.finishers().flat_map(|(_, figures)| figures.plugin_metrics.keys()),
    );
    let mut table =
        Table::new(["plugins' metrics"].into_iter().chain(names.iter().map(|name| &***name)), 1);
    for (row, figures) in comparison.finishers() {
        table.row(
            [row.to_owned()].into_iter().chain(
                names.iter().map(|name| precise(figures.plugin_metrics.get(*name).copied())),
            ),
        );
    }
    (!names.is_empty()).then_some(table)
}

/// The groups with the largest shares, each under every policy.
pub fn by_group(comparison: &Comparison) -> Option<Table> {
    let (_, first) =
        comparison.finishers().next().filter(|(_, figures)| !figures.by_group.is_empty())?;
    let corner = match first.by_group.len() {
        ..=SHOWN_GROUPS => "group".into(),
        all => format!("group ({SHOWN_GROUPS} of {all})"),
    };
    let mut table = Table::new(
        [
            &*corner,
            "policy",
            "share",
            "requests",
            "unplaced",
            "wait mean",
            "wait p99",
            "longest wait",
        ],
        2,
    );
    for group in first.by_group.iter().take(SHOWN_GROUPS) {
        let rows = comparison.finishers().filter_map(|(row, figures)| {
            let own = figures.by_group.iter().find(|own| own.group == group.group)?;
            let waits = [own.wait_seconds.mean, own.wait_seconds.p99, own.wait_seconds.max]
                .map(|wait| duration(OverSeeds { stdev: 0.0, ..wait }, 1.0));
            let counts = [percent(own.share.mean), figure(own.requests.mean), plain(own.unplaced)];
            Some((row, [counts, waits].concat()))
        });
        let mut rows = Vec::from_iter(rows);
        if rows.len() > 1 && rows.iter().all(|(_, cells)| *cells == rows[0].1) {
            rows = vec![("each", rows.swap_remove(0).1)];
        }
        for (row, cells) in rows {
            table.row([group_name(&group.group).into(), row.to_owned()].into_iter().chain(cells));
        }
    }
    Some(table)
}

/// Breaks the results down by request size, since an overall mean would hide small requests
/// starving large ones.
pub fn by_size<'a>(comparison: &'a Comparison) -> Option<Table> {
    let has_waits =
        comparison.finishers().any(|(_, figures)| figures.wait_seconds.waited.mean > 0.0);
    comparison.finishers().find(|(_, figures)| has_waits || figures.unplaced.mean > 0.0)?;
    let corner = if has_waits { "wait mean / p99, by size" } else { "unplaced, by size" };
    let has_gangs =
        comparison.finishers().any(|(_, figures)| figures.jobs.count.mean != figures.requests.mean);
    let mut table = Table::new(
        [corner, if has_gangs && has_waits { "jobs" } else { "requests" }]
            .into_iter()
            .chain(comparison.finishers().map(|(name, _)| name)),
        1,
    );
    for size in comparison.finishers().take(1).flat_map(|(_, figures)| &figures.by_size) {
        let own = |(_, figures): (_, &'a Figures)| {
            figures.by_size.iter().find(|own| own.size == size.size)
        };
        let cells = comparison.finishers().map(own).map(|size| {
            let Some(size) = size else { return "-".into() };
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
    Some(table)
}
