//! The `--report` page: one file, with no script and nothing to fetch.

use std::error::Error;

use minijinja::value::Serde;
use serde_json::{Value, json};

use super::charts::{self, COLOURS, css, heat_colour};
use super::comparison::{
    against_baseline, by_group, by_job, by_size, headline, overview, plugin_metrics,
};
use super::format::{percent, seconds, time_unit};
use super::summary::{NOTHING_WAITED, operations, shown_resources};
use crate::config::Mode;
use crate::replay::{ChartData, Comparison, Point, Summary};

/// The most policies that are drawn. The limit keeps the page under 2 MB, and line colours
/// distinct.
const DRAWN_POLICIES: usize = COLOURS.len();
/// So many rows keep the data for charts, since which of them are best is known only afterwards.
pub const CHARTED_POLICIES: usize = 4 * DRAWN_POLICIES;
const SHOWN_OPERATIONS: usize = 8;

type Drawn<T> = Result<T, Box<dyn Error>>;

pub fn page(comparison: &Comparison) -> Drawn<String> {
    let mut drawn: Vec<_> = comparison
        .finishers()
        .filter_map(|(name, figures)| {
            Some((name, &figures.first, figures.first.chart_data.as_ref()?))
        })
        .collect();
    let verdict = &comparison.verdict;
    let is_named = |name: &str| {
        name == verdict.baseline || verdict.choices.iter().any(|it| it.best[0] == name)
    };
    while drawn.len() > DRAWN_POLICIES {
        drawn.remove(drawn.iter().rposition(|(name, ..)| !is_named(name)).expect("few are named"));
    }
    let policies = drawn.iter().zip(COLOURS).map(|((name, summary, chart_data), colour)| {
        Ok(json!({
            "name": name,
            "colour": css(colour),
            "moment": seconds(chart_data.moment_seconds),
            "stranded": stranded(chart_data),
            "heat": heat_map(chart_data),
            "nodes_per_cell": chart_data.nodes_per_cell,
            "operations": operations(&summary.readings, true).first_rows(SHOWN_OPERATIONS),
            "faults": summary.readings.faults.iter().map(ToString::to_string).collect::<Vec<_>>(),
        }))
    });
    let all_chart_data: Vec<_> = drawn.iter().map(|(.., chart_data)| *chart_data).collect();
    let remarks = super::coverage::remarks(comparison);
    let context = json!({
        "title": match &comparison.policies[..] {
            [only] => only.name.clone(),
            rows if rows[0].sweep.is_empty() => format!("{} policies compared", rows.len()),
            rows => format!("A sweep of {}", Vec::from_iter(rows[0].sweep.keys().cloned()).join(" and ")),
        },
        "headline": headline(comparison),
        "is_timed": comparison.coverage.is_timed(comparison.mode),
        "seed": comparison.seeds[0],
        "is_partial": drawn.len() < comparison.finishers().count(),
        "failures": comparison.policies.iter().filter_map(|policy| policy.failure.as_ref()).collect::<Vec<_>>(),
        "nothing_waited": comparison.nothing_waited().then(|| split_at_names(NOTHING_WAITED)),
        "caveats": Vec::from_iter(remarks.iter().map(|remark| split_at_names(remark))),
        "verdict": Vec::from_iter(verdict.sentences.iter().map(|sentence| split_at_names(sentence))),
        "against_baseline": against_baseline(comparison),
        "plugin_metrics": plugin_metrics(comparison),
        "by_group": by_group(comparison),
        "is_snapshot": comparison.coverage.is_snapshot,
        "overview": overview(comparison),
        "by_job": by_job(comparison),
        "by_size": by_size(comparison),
        "main_resource": all_chart_data.first().map(|chart_data| chart_data.main_resource.to_uppercase()),
        "allocation_charts": drawn.first().filter(|_| !comparison.coverage.is_snapshot).map(|(_, summary, _)| allocation_charts(summary, &all_chart_data)).transpose()?,
        "wait_charts": wait_charts(comparison, &all_chart_data)?,
        "heat_scale": ([0.0, 1.0].map(|share| css(heat_colour(share)))),
        "policies": policies.collect::<Drawn<Vec<_>>>()?,
        "version": env!("CARGO_PKG_VERSION"),
    });
    // The `.html` in the template's name turns on minijinja's HTML escaping.
    Ok(minijinja::Environment::new().render_named_str(
        "report.html",
        include_str!("report.html"),
        Serde(context),
    )?)
}

/// Every second part was between backticks, and the page shows it in bold.
fn split_at_names(sentence: &str) -> Vec<&str> {
    sentence.split('`').collect()
}

/// Charts one quantity for each policy, over time or over the arrived load.
fn series_chart(
    title: &str,
    mode: Mode,
    all_chart_data: &[&ChartData],
    level: impl Fn(&Point) -> f64,
    y_title: &str,
    least_top: f64,
) -> Drawn<Value> {
    let longest = all_chart_data
        .iter()
        .filter_map(|chart_data| chart_data.series.last())
        .map(|point| point.x)
        .fold(0.0, f64::max);
    let (unit, length) = time_unit(longest);
    let (x_title, scale) = match (mode, all_chart_data.first()) {
        (Mode::Fill, Some(first)) => {
            (format!("arrived {} demand, % of capacity", first.main_resource.to_uppercase()), 100.0)
        }
        _ => (format!("time, {unit}"), 1.0 / length),
    };
    let lines: Vec<Vec<_>> = all_chart_data
        .iter()
        .map(|chart_data| {
            chart_data.series.iter().map(|point| (point.x * scale, level(point))).collect()
        })
        .collect();
    Ok(json!({ "title": title, "svg": charts::lines(&lines, &x_title, y_title, least_top)? }))
}

fn allocation_charts(summary: &Summary, all_chart_data: &[&ChartData]) -> Drawn<Vec<Value>> {
    let resources = [(2, "GPU"), (0, "CPU"), (1, "Memory")]
        .into_iter()
        .filter(|(_, title)| shown_resources(summary).any(|name| name.eq_ignore_ascii_case(title)));
    resources
        .map(|(resource, title)| {
            series_chart(
                title,
                summary.mode,
                all_chart_data,
                |point| 100.0 * point.allocation[resource],
                "allocated, %",
                0.1,
            )
        })
        .collect()
}

fn wait_charts(comparison: &Comparison, all_chart_data: &[&ChartData]) -> Drawn<Vec<Value>> {
    if comparison.nothing_waited() || comparison.coverage.is_snapshot {
        return Ok(Vec::new());
    }
    let title = if comparison.mode == Mode::Timed { "Waiting" } else { "Unplaced so far" };
    let mut charts = vec![series_chart(
        title,
        comparison.mode,
        all_chart_data,
        |point| point.waiting,
        "requests",
        1.0,
    )?];
    if comparison.mode == Mode::Timed {
        let (unit, length) = time_unit(
            all_chart_data
                .iter()
                .flat_map(|chart_data| &chart_data.wait_percentiles)
                .copied()
                .fold(0.0, f64::max),
        );
        let line = |chart_data: &&ChartData| {
            (0..)
                .zip(&chart_data.wait_percentiles)
                .map(|(rank, wait)| (f64::from(rank), wait / length))
                .collect()
        };
        let svg = charts::lines(
            &all_chart_data.iter().map(line).collect::<Vec<_>>(),
            "percentile of jobs",
            &format!("wait, {unit}"),
            1.0,
        )?;
        charts.push(json!({ "title": "Wait until first placed", "svg": svg }));
    } else if let Some(first) = all_chart_data.first() {
        // The allocation charts are too coarse for the few points by which policies differ.
        let resource = if first.main_resource == "gpu" { 2 } else { 0 };
        let shortfall =
            |point: &Point| 100.0 * (point.x.min(1.0) - point.allocation[resource]).max(0.0);
        charts.push(series_chart(
            "Wanted, but left idle",
            Mode::Fill,
            all_chart_data,
            shortfall,
            "% of capacity",
            0.1,
        )?);
    }
    Ok(charts)
}

fn heat_map(chart_data: &ChartData) -> Vec<Value> {
    let cell = |(name, share): &(String, Option<f64>)| {
        json!([name, share.map(percent), share.map(|share| css(heat_colour(share)))])
    };
    let groups = chart_data.heat.iter();
    groups.map(|group| json!({ "name": group.name, "nodes": group.nodes, "cells": Vec::from_iter(group.cells.iter().map(cell)) })).collect()
}

fn stranded(chart_data: &ChartData) -> Vec<Value> {
    let parts = &chart_data.stranded;
    let all = [
        ("in use", "used", parts.in_use),
        ("slivers", "slivers", parts.slivers),
        ("without CPU", "no-cpu", parts.without_cpu),
        ("without memory", "no-memory", parts.without_memory),
        ("too scattered", "scattered", parts.scattered),
        ("out of service", "away", parts.out_of_service),
        ("free and usable", "usable", parts.usable),
    ];
    let visible = all.into_iter().filter(|(.., share)| *share >= 0.0005);
    visible.map(|(name, class, share)| json!({ "name": name, "class": class, "share": share, "percent": percent(share) })).collect()
}
