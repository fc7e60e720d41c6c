//! Several policies' replays, each summed up over its seeds.

use indexmap::IndexMap;
use serde::Serialize;

use super::cost::Cost;
use super::summary::{Displaced, PluginUsed};
use super::{GroupSummary, Summary, Verdict, Waits};
use crate::config::Mode;
use crate::failure::Failure;
use crate::input::Coverage;

/// What `compare --json` prints.
#[derive(Serialize)]
pub struct Comparison {
    pub mode: Mode,
    pub seeds: Vec<u64>,
    pub policies: Vec<PolicyResult>,
    pub coverage: Coverage,
    pub verdict: Verdict,
}

#[derive(Serialize)]
pub struct PolicyResult {
    pub name: String,
    /// The first failure of any seed. A policy that has one has no figures.
    pub failure: Option<String>,
    /// With `--sweep`: the value of each key.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub sweep: IndexMap<String, String>,
    /// What it is a choice of.
    #[serde(skip)]
    pub kind: RowKind,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowKind {
    AsRecorded,
    #[default]
    Policy,
    QueuePolicy,
    /// Another config, by `--sweep`.
    Case,
}

#[derive(Serialize)]
pub struct GroupFigures {
    pub group: String,
    pub requests: OverSeeds,
    pub unplaced: OverSeeds,
    pub wait_seconds: WaitFigures,
    pub share: OverSeeds,
}

#[derive(Serialize)]
pub struct Figures {
    pub allocation: IndexMap<String, OverSeeds>,
    pub requests: OverSeeds,
    pub unplaced: OverSeeds,
    pub wait_seconds: WaitFigures,
    pub evictions: OverSeeds,
    pub nodes_in_use: OverSeeds,
    /// The mean time of one offer.
    pub decision_ns: OverSeeds,
    pub by_size: Vec<SizeFigures>,
    /// In the first seed.
    pub displaced: Displaced,
    pub jobs: JobFigures,
    /// Where prices are known.
    pub node_hours: Option<OverSeeds>,
    pub cost: Option<OverSeeds>,
    /// Those of the row's own policy go by their bare names, so that rivals share a column.
    pub plugin_metrics: IndexMap<String, OverSeeds>,
    pub plugins: Vec<PluginUsed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_group: Vec<GroupFigures>,
    /// The replay of the first seed.
    #[serde(skip)]
    pub first: Summary,
}

#[derive(Serialize)]
pub struct WaitFigures {
    pub waited: OverSeeds,
    pub mean: OverSeeds,
    pub p50: OverSeeds,
    pub p99: OverSeeds,
    pub max: OverSeeds,
}

#[derive(Serialize)]
pub struct JobFigures {
    pub count: OverSeeds,
    pub never_started: OverSeeds,
    /// Absent unless a job finished in every seed.
    pub bounded_slowdown: Option<OverSeeds>,
    pub widest_wait_seconds: OverSeeds,
    pub preemptions: OverSeeds,
}

#[derive(Serialize)]
pub struct SizeFigures {
    pub size: String,
    pub requests: OverSeeds,
    pub unplaced: OverSeeds,
    pub wait_seconds: WaitFigures,
    pub jobs: OverSeeds,
}

#[derive(Clone, Copy, Serialize)]
pub struct OverSeeds {
    pub mean: f64,
    /// The sample standard deviation, which is 0 for one seed.
    pub stdev: f64,
}

impl OverSeeds {
    fn of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Self {
        // Sum the offsets from the first run, so that equal figures give a deviation of exactly 0.
        let (first, count) = (figure(&runs[0]), runs.len() as f64);
        let mean = first + runs.iter().map(|run| figure(run) - first).sum::<f64>() / count;
        let squares: f64 = runs.iter().map(|run| (figure(run) - mean).powi(2)).sum();
        Self { mean, stdev: (squares / (count - 1.0).max(1.0)).sqrt() }
    }
}

impl WaitFigures {
    fn of<T>(runs: &[T], waits: impl Fn(&T) -> &Waits) -> Self {
        let figure = |part: fn(&Waits) -> f64| OverSeeds::of(runs, |run| part(waits(run)));
        Self {
            waited: figure(|waits| waits.waited as f64),
            mean: figure(|waits| waits.mean),
            p50: figure(|waits| waits.p50),
            p99: figure(|waits| waits.p99),
            max: figure(|waits| waits.max),
        }
    }
}

impl PolicyResult {
    /// Aggregates a policy's runs, of which there must be at least one.
    pub fn of(name: &str, runs: Result<Vec<Summary>, Failure>) -> Self {
        Self {
            name: name.to_owned(),
            failure: runs.as_ref().err().map(Failure::to_string),
            figures: runs.ok().map(Figures::of),
            sweep: IndexMap::new(),
            kind: RowKind::Policy,
        }
    }
}

impl Figures {
    fn of(mut runs: Vec<Summary>) -> Self {
        let over = |figure: &dyn Fn(&Summary) -> f64| OverSeeds::of(&runs, figure);
        // With `fill_to`, a rare size may be missing from some seeds.
        let sizes: indexmap::IndexSet<&String> =
            runs.iter().flat_map(|run| &run.by_size).map(|size| &size.size).collect();
        let by_size = sizes.into_iter().map(|name| {
            let sizes: Vec<_> = runs
                .iter()
                .flat_map(|run| &run.by_size)
                .filter(|size| size.size == *name)
                .collect();
            SizeFigures {
                size: name.clone(),
                requests: OverSeeds::of(&sizes, |size| size.requests as f64),
                unplaced: OverSeeds::of(&sizes, |size| size.unplaced as f64),
                wait_seconds: WaitFigures::of(&sizes, |size| &size.wait_seconds),
                jobs: OverSeeds::of(&sizes, |size| size.jobs as f64),
            }
        });
        let decision = |run: &Summary| {
            run.readings
                .operations
                .get(&format!("{}.decision", run.policy))
                .and_then(|offers| offers.mean_ns)
        };
        let mut groups: IndexMap<&str, Vec<&GroupSummary>> = IndexMap::new();
        runs.iter()
            .flat_map(|run| &run.by_group)
            .for_each(|group| groups.entry(&group.group).or_default().push(group));
        let by_group = groups.into_iter().map(|(name, runs)| GroupFigures {
            group: name.to_owned(),
            requests: OverSeeds::of(&runs, |run| run.requests as f64),
            unplaced: OverSeeds::of(&runs, |run| run.unplaced as f64),
            wait_seconds: WaitFigures::of(&runs, |run| &run.wait_seconds),
            share: OverSeeds::of(&runs, |run| run.share),
        });
        let mut metrics: IndexMap<String, Vec<f64>> = IndexMap::new();
        for (run, metric) in runs
            .iter()
            .flat_map(|run| run.readings.plugin_metrics.iter().map(move |metric| (run, metric)))
        {
            let name = match metric.instance == run.policy {
                true => metric.name.clone(),
                false => format!("{}.{}", metric.instance, metric.name),
            };
            metrics.entry(name).or_default().push(metric.value);
        }
        let cost = |part: fn(&Cost) -> f64| {
            runs[0].cost.as_ref().map(|_| over(&|run| run.cost.as_ref().map_or(0.0, part)))
        };
        Self {
            node_hours: cost(|cost| cost.node_hours),
            cost: cost(|cost| cost.cost),
            plugin_metrics: metrics
                .into_iter()
                .map(|(name, values)| (name, OverSeeds::of(&values, |value| *value)))
                .collect(),
            plugins: runs[0].plugins.clone(),
            by_group: by_group.collect(),
            allocation: runs[0]
                .allocation
                .keys()
                .map(|name| (name.clone(), over(&|run| run.allocation[name])))
                .collect(),
            requests: over(&|run| run.requests as f64),
            unplaced: over(&|run| run.unplaced as f64),
            wait_seconds: WaitFigures::of(&runs, |run| &run.wait_seconds),
            evictions: over(&|run| run.evictions as f64),
            nodes_in_use: over(&|run| run.nodes_in_use),
            decision_ns: over(&|run| decision(run).unwrap_or(0.0)),
            by_size: by_size.collect(),
            displaced: runs[0].displaced.clone(),
            jobs: JobFigures {
                count: over(&|run| run.jobs.count as f64),
                never_started: over(&|run| run.jobs.never_started as f64),
                bounded_slowdown: runs
                    .iter()
                    .all(|run| run.jobs.bounded_slowdown.is_some())
                    .then(|| over(&|run| run.jobs.bounded_slowdown.unwrap_or_default())),
                widest_wait_seconds: over(&|run| run.jobs.widest_wait_seconds),
                preemptions: over(&|run| run.jobs.preemptions as f64),
            },
            first: runs.swap_remove(0),
        }
    }
}

impl Comparison {
    /// `baseline` names the row that the others are set against. If that has failed, the first that has not is.
    pub fn of(mode: Mode, seeds: Vec<u64>, policies: Vec<PolicyResult>, baseline: &str) -> Self {
        let first = policies.iter().find_map(|policy| policy.figures.as_ref());
        let coverage = first.map_or_default(|figures| figures.first.coverage.clone());
        let mut comparison = Self { mode, seeds, coverage, policies, verdict: Verdict::default() };
        comparison.verdict = Verdict::of(&comparison, baseline);
        comparison
    }

    pub fn figures_of(&self, name: &str) -> Option<&Figures> {
        self.finishers().find(|(own, _)| *own == name).map(|(_, figures)| figures)
    }

    /// The policies that did not fail.
    pub fn finishers(&self) -> impl Iterator<Item = (&str, &Figures)> {
        self.policies.iter().filter_map(|policy| Some((&*policy.name, policy.figures.as_ref()?)))
    }

    pub fn nothing_waited(&self) -> bool {
        self.coverage.is_timed(self.mode)
            && self.finishers().next().is_some()
            && self
                .finishers()
                .all(|(_, figures)| figures.wait_seconds.waited.mean + figures.unplaced.mean == 0.0)
    }
}
