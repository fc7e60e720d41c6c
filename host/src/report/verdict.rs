//! The few sentences that open a comparison.

use super::format::{count, figure, percent, seconds};
use super::summary::group_name;
use crate::config::Mode;
use crate::replay::{
    AS_RECORDED, Choice, Comparison, Figures, Finding, GroupFigures, Measure, RowKind,
};

/// So many rows are named in one sentence.
const NAMED_ROWS: usize = 4;

impl Measure {
    pub fn name(self, figures: &Figures) -> String {
        match self {
            Self::Allocation => {
                return format!("{} allocation", figures.main_resource().to_uppercase());
            }
            Self::Unplaced => "unplaced requests",
            Self::Slowdown => "slowdown",
            Self::MeanWait => "mean wait",
            Self::LongestWait => "longest wait",
            Self::Cost if figures.first.cost.as_ref().is_some_and(|cost| cost.is_for_an_hour) => {
                "cost an hour"
            }
            Self::Cost => "cost",
            Self::NodesInUse => "nodes in use",
            Self::Evictions => "evictions",
        }
        .into()
    }

    fn mean(self, figures: &Figures) -> f64 {
        self.of(figures).map_or(0.0, |value| value.mean)
    }

    fn in_words(self, figures: &Figures) -> String {
        match self {
            Self::Allocation => format!("{:.2}%", 100.0 * self.mean(figures)),
            Self::MeanWait | Self::LongestWait => seconds(self.mean(figures)),
            _ => figure(self.mean(figures)),
        }
    }

    /// Such as "-32%", "+2.1 points" or "+4".
    pub fn change(self, own: &Figures, baseline: &Figures) -> String {
        let (own, baseline) = (self.mean(own), self.mean(baseline));
        let (sign, size) = (if own < baseline { "-" } else { "+" }, (own - baseline).abs());
        match self {
            Self::Allocation => format!("{sign}{:.2} points", 100.0 * size),
            Self::Unplaced | Self::Evictions => format!("{sign}{}", figure(size)),
            Self::MeanWait | Self::LongestWait if baseline == 0.0 => {
                format!("{sign}{}", seconds(size))
            }
            _ if baseline == 0.0 => format!("{sign}{}", figure(size)),
            _ if own >= 3.0 * baseline => format!("{}x", figure(own / baseline)),
            _ if size < 0.1 * baseline || (own > 0.0 && own < 0.01 * baseline) => {
                format!("{sign}{}", percent(size / baseline))
            }
            _ => format!("{sign}{:.0}%", 100.0 * size / baseline),
        }
    }
}

/// "a", "a and b", "a, b and c".
fn listed(items: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(items)[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        one => one.concat(),
    }
}

fn named(rows: &[String]) -> String {
    let more = (rows.len() > NAMED_ROWS).then(|| format!("{} more", rows.len() - NAMED_ROWS));
    listed(rows.iter().take(NAMED_ROWS).map(|name| format!("`{name}`")).chain(more))
}

pub fn sentences(comparison: &Comparison) -> Vec<String> {
    let verdict = &comparison.verdict;
    let Some(baseline) = comparison.figures_of(&verdict.baseline) else { return Vec::new() };
    let mut sentences = Vec::from_iter(
        verdict.choices.iter().map(|choice| of_choice(comparison, choice, baseline)),
    );
    // Each case of a sweep is a question of its own, and not only a rival.
    let is_told = |name: &String| {
        *name == verdict.baseline || verdict.choices.iter().any(|it| it.best[0] == *name)
    };
    let cases =
        comparison.policies.iter().filter(|row| row.kind == RowKind::Case && !is_told(&row.name));
    let cases = cases.filter_map(|row| {
        Some(against_baseline(comparison, &row.name, row.figures.as_ref()?, baseline))
    });
    sentences.extend(cases.take(NAMED_ROWS));
    let (ties, others): (Vec<_>, Vec<_>) =
        verdict.findings.iter().partition(|finding| finding.is_tie);
    // What a chosen row is best at has been said.
    let is_news = |finding: &&Finding| {
        let is_chosen = verdict.choices.iter().any(|choice| finding.best.contains(&choice.best[0]));
        !is_chosen && comparison.policies.iter().all(|row| row.kind != RowKind::Case)
    };
    sentences.extend(
        others
            .iter()
            .copied()
            .filter(is_news)
            .map(|finding| of_finding(comparison, finding, baseline)),
    );
    if !ties.is_empty() && !others.is_empty() {
        let measures = listed(ties.iter().map(|finding| finding.measure.name(baseline)));
        sentences.push(format!(
            "On {measures}, all tie{}.",
            noise(comparison, ties.iter().map(|finding| finding.measure))
        ));
    }
    let chosen = verdict.choices.first().map_or(&verdict.baseline, |choice| &choice.best[0]);
    sentences.extend(comparison.figures_of(chosen).and_then(|figures| of_groups(chosen, figures)));
    if comparison.measures().contains(&Measure::Cost) {
        sentences.push("A node costs only while it has work, as under an autoscaler.".into());
    }
    let is_chaotic = comparison.mode == Mode::Timed && baseline.wait_seconds.waited.mean > 0.0;
    if is_chaotic && comparison.seeds.len() == 1 && !others.is_empty() {
        sentences
            .push("One seed cannot tell a small difference from chance: add --seeds 5.".into());
    }
    let unmodelled: u64 = comparison.coverage.not_modelled.values().map(|sum| sum.requests).sum();
    sentences.push(match unmodelled {
        0 => "All of the workload was modelled.".into(),
        _ => format!(
            "{} of the requests were modelled, and {} stay where they really ran.",
            percent((1.0 - unmodelled as f64 / baseline.requests.mean).clamp(0.0, 0.999)),
            count(unmodelled)
        ),
    });
    let overfull = comparison.figures_of(AS_RECORDED).and_then(Figures::overfull);
    sentences.extend(overfull.map(|(resource, peak)| {
        format!("`{AS_RECORDED}` has up to {} of the {resource} in use, so the listed nodes never held that work, and it is no baseline.", percent(peak))
    }));
    sentences
}

/// Tells figures that are equal from those that only cannot be told apart.
fn noise(comparison: &Comparison, measures: impl IntoIterator<Item = Measure>) -> &'static str {
    let is_noisy = |measure: Measure| {
        comparison
            .finishers()
            .any(|(_, figures)| measure.of(figures).is_some_and(|value| value.stdev > 0.0))
    };
    if measures.into_iter().any(is_noisy) { ": any difference is inside the noise" } else { "" }
}

fn against_baseline(
    comparison: &Comparison,
    name: &str,
    own: &Figures,
    baseline: &Figures,
) -> String {
    let in_words = |measures: &[Measure]| {
        listed(measures.iter().map(|measure| {
            let [figure, base] = [own, baseline].map(|figures| measure.in_words(figures));
            format!(
                "{} ({figure} against {base}, {})",
                measure.name(own),
                measure.change(own, baseline)
            )
        }))
    };
    let (base, (better, worse)) = (&comparison.verdict.baseline, comparison.changes(own, baseline));
    let what = match (&better[..], &worse[..]) {
        ([], []) => return format!("`{name}` ties with `{base}`."),
        (better, []) => format!("better on {}. Nothing gets worse", in_words(better)),
        ([], worse) => format!("worse on {}, and better on nothing", in_words(worse)),
        (better, worse) => {
            format!("better on {}, and worse on {}", in_words(better), in_words(worse))
        }
    };
    format!("Against `{base}`, `{name}` is {what}.")
}

/// Who is worst off, with `--by`.
fn of_groups(name: &str, figures: &Figures) -> Option<String> {
    let groups = match &figures.by_group[..] {
        [only] if only.group.is_empty() => return Some("No request has what `--by` names.".into()),
        [] | [_] => return None,
        groups => groups,
    };
    let worst = |of: fn(&GroupFigures) -> f64| {
        let group = groups.iter().max_by(|a, b| of(a).total_cmp(&of(b)))?;
        (of(group) > 0.0).then(|| (group_name(&group.group), of(group)))
    };
    let waits = worst(|group| group.wait_seconds.mean.mean).map(|(group, wait)| {
        let all = seconds(figures.wait_seconds.mean.mean);
        format!("`{group}` waits longest, {} on average against {all} for all", seconds(wait))
    });
    let unplaced = worst(|group| group.unplaced.mean).map(|(group, unplaced)| {
        format!("`{group}` has the most unplaced requests, {}", figure(unplaced))
    });
    let facts = Vec::from_iter(waits.into_iter().chain(unplaced)).join("; ");
    let facts = if facts.is_empty() { "no group waits or has unplaced work" } else { &facts };
    Some(format!("Under `{name}`, {facts}."))
}

fn of_choice(comparison: &Comparison, choice: &Choice, baseline: &Figures) -> String {
    let (name, base) = (&choice.best[0], &comparison.verdict.baseline);
    let own = comparison.figures_of(name).expect("a chosen row has finished");
    let (one, many) = match choice.kind {
        RowKind::QueuePolicy => ("queue policy", "queue policies"),
        RowKind::Case => ("case", "cases"),
        _ => ("placement policy", "placement policies"),
    };
    let rivals = comparison
        .policies
        .iter()
        .filter(|row| row.kind == choice.kind && row.figures.is_some())
        .count();
    let then = choice.then_by.map_or_default(|it| format!(" and then {}", it.name(own)));
    let mut text = match (&choice.best[..], choice.by) {
        ([_], None) if rivals == 1 => String::new(),
        ([_], by) => format!(
            "The best {one} is `{name}`{}. ",
            by.map_or_default(|by| format!(", by its {}{then}", by.name(own)))
        ),
        (best, None) => {
            format!("The {many} {} tie{}. ", named(best), noise(comparison, comparison.measures()))
        }
        (best, Some(by)) => format!(
            "{} tie as the best {one}, by their {}{then}{}. ",
            named(best),
            by.name(own),
            noise(comparison, [by])
        ),
    };
    text += &match choice.by {
        None if choice.best.contains(base) => String::new(),
        _ if choice.best.contains(base) => format!("Nothing beats the baseline, `{base}`. "),
        _ => against_baseline(comparison, name, own, baseline) + " ",
    };
    if let Some(starved) = choice.starving.first().and_then(|name| comparison.figures_of(name)) {
        let longest = [starved, own].map(|figures| Measure::LongestWait.in_words(figures));
        text += &format!(
            "`{}` is quicker for most jobs, but starves some: one waits {}, against {}.",
            choice.starving[0], longest[0], longest[1]
        );
    }
    text.trim_end().into()
}

fn of_finding(
    comparison: &Comparison,
    Finding { measure, best, differs_from_baseline, .. }: &Finding,
    baseline: &Figures,
) -> String {
    let (own, base) = (
        comparison.figures_of(&best[0]).expect("a best row has finished"),
        &comparison.verdict.baseline,
    );
    let against = match () {
        _ if best.contains(base) => String::new(),
        _ if *differs_from_baseline => {
            format!(", {} against `{base}`", measure.change(own, baseline))
        }
        _ => format!(", which ties with `{base}`"),
    };
    let verb = if best.len() == 1 { "is best" } else { "tie for best" };
    // A row can lead on one measure only because it fails on the others.
    let worse = listed(comparison.changes(own, baseline).1.iter().map(|it| it.name(own)));
    let price = if best.len() == 1 && !worse.is_empty() {
        format!(" It is worse on {worse}.")
    } else {
        String::new()
    };
    format!(
        "{} {verb} on {}: {}{against}.{price}",
        named(best),
        measure.name(own),
        measure.in_words(own)
    )
}
