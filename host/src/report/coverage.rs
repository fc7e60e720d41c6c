//! What a result does not stand for, in words.

use super::format::{counted, figure};
use crate::input::Coverage;
use crate::problem::printable;
use crate::replay::{Comparison, Summary};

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
        "`{name}` leaves {} unplaced that really ran: {}{more}.",
        counted(requests, "request"),
        names.join(", ")
    );
    (requests > 0).then(|| printable(&sentence).to_string())
}

/// All that a reader must know beside a comparison's figures.
pub fn remarks(comparison: &Comparison) -> Vec<String> {
    let displaced =
        comparison.finishers().filter_map(|(name, figures)| displaced(name, &figures.first));
    displaced.chain(caveats(&comparison.coverage)).collect()
}
