//! What a result does not stand for, in words.

use super::format::{count, counted, figure};
use crate::input::Coverage;
use crate::problem::printable;
use crate::replay::{Comparison, Summary};

/// Where more rows leave work unplaced that really ran, only the first gets a sentence.
const NAMED_DISPLACERS: usize = 3;
const NAMED_CAUSES: usize = 6;

/// A sentence for each gap.
pub fn caveats(coverage: &Coverage) -> Vec<String> {
    let Coverage { not_modelled, cut_short, is_cut, unread, .. } = coverage;
    let unmodelled = not_modelled.iter().map(|(reason, sum)| {
        let (requests, cores, gpus) =
            (counted(sum.requests, "request"), figure(sum.cores), figure(sum.gpus));
        format!(
            "Not modelled, and so not moved: {requests} ({cores} cores, {gpus} GPUs), for {}.",
            printable(reason)
        )
    });
    let others = [
        (*cut_short > 0).then(|| format!("Cut short by a preemption, an eviction or the end of the log, and replayed as short: {}.", counted(*cut_short, "request"))),
        is_cut.then(|| "The recording reached its `record_limit` and was cut. What was running then never ends.".to_owned()),
        (!unread.is_empty()).then(|| format!("Berth could not read {}.", printable(&unread.join(", ")))),
    ];
    unmodelled.chain(others.into_iter().flatten()).collect()
}

/// Names the work that really ran and that a policy leaves unplaced, which its other figures can hide.
pub fn displaced(name: &str, summary: &Summary) -> Option<String> {
    let (requests, names) = (summary.displaced.requests, &summary.displaced.names);
    let more = if requests > names.len() as u64 { ", ..." } else { "" };
    let sentence = format!(
        "`{}` leaves {} unplaced that really ran: {}{more}.",
        name,
        counted(requests, "request"),
        names.join(", ")
    );
    (requests > 0).then(|| printable(&sentence).to_string())
}

/// Why requests ended unplaced, and what a cost leaves out.
pub fn causes(summary: &Summary, unplaced: &str) -> Vec<String> {
    let causes = summary
        .unplaced_causes
        .iter()
        .take(NAMED_CAUSES)
        .map(|(cause, requests)| format!("{} {cause}", count(*requests)));
    let unplaced = format!("Of {unplaced}, {}.", Vec::from_iter(causes).join("; "));
    let unpriced = summary
        .cost
        .as_ref()
        .map(|cost| cost.nodes_without_price as u64)
        .filter(|nodes| *nodes > 0);
    let unpriced = unpriced
        .map(|nodes| format!("The cost leaves out {} without a price.", counted(nodes, "node")));
    (summary.unplaced > 0).then_some(unplaced).into_iter().chain(unpriced).collect()
}

/// All that a reader must know beside a comparison's figures.
pub fn remarks(comparison: &Comparison) -> Vec<String> {
    let best = comparison
        .verdict
        .choices
        .first()
        .map_or(&comparison.verdict.baseline, |choice| &choice.best[0]);
    let mut rows = Vec::from_iter(comparison.finishers());
    rows.sort_by_key(|(name, _)| name != best);
    let mut displaced =
        Vec::from_iter(rows.iter().filter_map(|(name, it)| displaced(name, &it.first)));
    if displaced.len() > NAMED_DISPLACERS {
        let others = displaced.drain(1..).count();
        displaced.push(format!(
            "So do {others} other rows; `--json` has their counts under `displaced`."
        ));
    }
    let seed = if comparison.seeds.len() > 1 { " in the first seed" } else { "" };
    let unplaced = format!("the requests that `{best}` leaves unplaced{seed}");
    let causes = comparison.figures_of(best).map_or_default(|it| causes(&it.first, &unplaced));
    displaced.into_iter().chain(causes).chain(caveats(&comparison.coverage)).collect()
}
