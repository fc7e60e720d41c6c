//! Which rows of a comparison are best at what, and which to choose.

use serde::Serialize;

use super::AS_RECORDED;
use super::comparison::{Comparison, Figures, OverSeeds, RowKind};
use crate::config::Mode;

/// A difference counts once it is so many standard errors, and this share of the larger figure.
const STANDARD_ERRORS: f64 = 3.0;
const LEAST_SHARE: f64 = 0.001;
/// A row whose longest wait is so many times that of another starves some job, and is not chosen.
const STARVING: f64 = 2.0;
/// The times of real logs overlap a little, so a peak just above 1 says nothing.
const OVERFULL: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Of the main resource, in fill mode. It alone is better when it is higher.
    Allocation,
    Unplaced,
    Slowdown,
    MeanWait,
    LongestWait,
    Cost,
    NodesInUse,
    Evictions,
}

#[derive(Default, Serialize)]
pub struct Verdict {
    pub baseline: String,
    /// One for each kind of row of which there are several.
    pub choices: Vec<Choice>,
    /// One for each measure that applies.
    pub findings: Vec<Finding>,
    /// The same in words.
    pub sentences: Vec<String>,
}

#[derive(Serialize)]
pub struct Choice {
    pub kind: RowKind,
    /// Several if they tie.
    pub best: Vec<String>,
    /// The first measure that sets them apart from another row. Without one, all tie.
    pub by: Option<Measure>,
    /// The last that does, if that is another.
    pub then_by: Option<Measure>,
    /// Rows that are better on slowdown or the mean wait, and starve some job for it.
    pub starving: Vec<String>,
    /// What the first of the best does better, and worse, than the baseline.
    pub better: Vec<Measure>,
    pub worse: Vec<Measure>,
}

#[derive(Serialize)]
pub struct Finding {
    pub measure: Measure,
    /// Several if they tie.
    pub best: Vec<String>,
    /// Whether the first of them differs from the baseline beyond the noise, for better or worse.
    pub differs_from_baseline: bool,
    /// No row differs from another beyond the noise.
    pub is_tie: bool,
}

type Row<'a> = (&'a str, &'a Figures);

impl Measure {
    pub fn of(self, figures: &Figures) -> Option<OverSeeds> {
        match self {
            Self::Allocation => figures.allocation.get(figures.main_resource()).copied(),
            Self::Unplaced => Some(figures.unplaced),
            Self::Slowdown => figures.jobs.bounded_slowdown,
            Self::MeanWait => Some(figures.wait_seconds.mean),
            Self::LongestWait => Some(figures.wait_seconds.max),
            Self::Cost => figures.cost,
            Self::NodesInUse => Some(figures.nodes_in_use),
            Self::Evictions => Some(figures.evictions),
        }
    }

    /// Lower is better.
    fn badness(self, figures: &Figures) -> f64 {
        self.of(figures).map_or(f64::INFINITY, |value| {
            if self == Self::Allocation { -value.mean } else { value.mean }
        })
    }
}

impl Figures {
    /// A resource of which far more was in use than the nodes have, with its peak.
    pub fn overfull(&self) -> Option<(&str, f64)> {
        let mut peaks = self.first.peak_allocation.iter().map(|(name, peak)| (&**name, *peak));
        peaks.find(|(_, peak)| *peak > OVERFULL)
    }

    pub fn main_resource(&self) -> &'static str {
        let has_gpus = self.first.requested.iter().any(|name| name == "gpu")
            && self.first.capacity["gpu"] > 0.0;
        if has_gpus { "gpu" } else { "cpu" }
    }
}

impl Comparison {
    /// Those that say something of this workload, the weightiest first.
    pub fn measures(&self) -> Vec<Measure> {
        let any = |holds: fn(&Figures) -> bool| self.finishers().any(|(_, figures)| holds(figures));
        let has_waits =
            self.mode == Mode::Timed && any(|figures| figures.wait_seconds.waited.mean > 0.0);
        let applies = [
            (
                Measure::Allocation,
                self.mode == Mode::Fill && any(|figures| figures.unplaced.mean > 0.0),
            ),
            (Measure::Unplaced, any(|figures| figures.unplaced.mean > 0.0)),
            (
                Measure::Slowdown,
                has_waits && !any(|figures| figures.jobs.bounded_slowdown.is_none()),
            ),
            (Measure::MeanWait, has_waits),
            (Measure::LongestWait, has_waits),
            (Measure::Cost, any(|figures| figures.cost.is_some())),
            (Measure::NodesInUse, any(|figures| figures.first.nodes > 1)),
            (Measure::Evictions, any(|figures| figures.evictions.mean > 0.0)),
        ];
        applies.into_iter().filter(|(_, applies)| *applies).map(|(measure, _)| measure).collect()
    }

    /// Whether two rows differ on a measure by more than the seeds do.
    pub fn differ(&self, measure: Measure, a: &Figures, b: &Figures) -> bool {
        let Some((a, b)) = measure.of(a).zip(measure.of(b)) else { return false };
        let noise = STANDARD_ERRORS * a.stdev.hypot(b.stdev) / (self.seeds.len() as f64).sqrt();
        (a.mean - b.mean).abs() > noise.max(LEAST_SHARE * a.mean.max(b.mean))
    }

    /// What a row does better, and worse, than the baseline.
    pub fn changes(&self, own: &Figures, baseline: &Figures) -> (Vec<Measure>, Vec<Measure>) {
        // What was really evicted is replayed as short work, and so is not among the history's evictions.
        let hides_evictions = baseline.first.policy == AS_RECORDED && self.coverage.cut_short > 0;
        let measures =
            self.measures().into_iter().filter(|it| *it != Measure::Evictions || !hides_evictions);
        let changed = measures.filter(|measure| self.differ(*measure, own, baseline));
        changed.partition(|measure| measure.badness(own) < measure.badness(baseline))
    }

    /// The best row on a measure, and then those that tie with it.
    fn leaders<'a>(&self, measure: Measure, rows: &[Row<'a>]) -> Vec<Row<'a>> {
        let mut rows = rows.to_vec();
        rows.sort_by(|a, b| measure.badness(a.1).total_cmp(&measure.badness(b.1)));
        let Some(&(_, best)) = rows.first() else { return rows };
        rows.retain(|(_, figures)| !self.differ(measure, figures, best));
        rows
    }

    fn rows_where(&self, is_wanted: impl Fn(RowKind) -> bool) -> Vec<Row<'_>> {
        let rows = self.policies.iter().filter(|row| is_wanted(row.kind));
        rows.filter_map(|row| Some((&*row.name, row.figures.as_ref()?))).collect()
    }

    /// Narrows the rows by one measure after another.
    fn choose(&self, kind: RowKind, mut rows: Vec<Row>, baseline: &Figures) -> Choice {
        let (measures, mut by, mut starving) = (self.measures(), None, Vec::new());
        let mut then_by = None;
        for &measure in &measures {
            if matches!(measure, Measure::Slowdown | Measure::MeanWait) {
                let (_, fairest) = self.leaders(Measure::LongestWait, &rows)[0];
                let starves = |(_, figures): &mut Row| {
                    figures.wait_seconds.max.mean > STARVING * fairest.wait_seconds.max.mean
                        && self.differ(Measure::LongestWait, figures, fairest)
                };
                let dropped = Vec::from_iter(rows.extract_if(.., starves));
                let best = measure.badness(self.leaders(measure, &rows)[0].1);
                let tempting =
                    dropped.iter().filter(|(_, figures)| measure.badness(figures) < best);
                starving.extend(tempting.map(|(name, _)| name.to_string()));
                by = by.or(dropped.first().map(|_| measure));
            }
            let leaders = self.leaders(measure, &rows);
            if leaders.len() < rows.len() {
                then_by = (*by.get_or_insert(measure) != measure).then_some(measure);
            }
            rows.retain(|(name, _)| leaders.iter().any(|(leader, _)| leader == name));
        }
        let (better, worse) = self.changes(rows[0].1, baseline);
        Choice {
            kind,
            best: rows.iter().map(|(name, _)| name.to_string()).collect(),
            by,
            then_by,
            starving,
            better,
            worse,
        }
    }
}

impl Verdict {
    pub(super) fn of(comparison: &Comparison, baseline: &str) -> Self {
        let named = comparison.finishers().find(|(name, _)| *name == baseline);
        let Some((name, baseline)) = named.or(comparison.finishers().next()) else {
            return Self::default();
        };
        let mut rivals = comparison.rows_where(|kind| kind != RowKind::AsRecorded);
        let kinds = [RowKind::QueuePolicy, RowKind::Policy, RowKind::Case];
        // Another load or another cluster is a question to answer, and nothing that one could choose.
        let mut swept = comparison.policies.iter().flat_map(|row| row.sweep.keys());
        let is_what_if =
            swept.any(|key| key.starts_with("cluster.") || key.starts_with("workload."));
        let choices = kinds.into_iter().filter(|_| !is_what_if).filter_map(|kind| {
            let rows = comparison.rows_where(|own| own == kind);
            let is_alone_with_history = rivals.len() == 1 && comparison.finishers().count() > 1;
            (rows.len() > 1 || (rows.len() == 1 && is_alone_with_history))
                .then(|| comparison.choose(kind, rows, baseline))
        });
        let (choices, mut findings) = (choices.collect(), Vec::new());
        let compared = rivals.len();
        for measure in comparison.measures().into_iter().filter(|_| compared > 1) {
            let leaders = comparison.leaders(measure, &rivals);
            findings.push(Finding {
                measure,
                best: leaders.iter().map(|(name, _)| name.to_string()).collect(),
                differs_from_baseline: comparison.differ(measure, leaders[0].1, baseline),
                is_tie: leaders.len() == compared,
            });
            // A row that leaves more work unplaced has it easier on every later measure.
            if measure == Measure::Unplaced && comparison.mode == Mode::Timed {
                rivals = leaders;
            }
        }
        Self { baseline: name.to_owned(), choices, findings, sentences: Vec::new() }
    }
}
