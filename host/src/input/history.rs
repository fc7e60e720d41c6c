//! The columns that say what really happened to a request, and how far a replay may move it.

use std::rc::Rc;

use super::header::Field;
use super::table::{Row, Table};
use super::{Coverage, NodeIndex};
use crate::cluster::{History, Mobility, Request};
use crate::units;

pub struct HistoryReader<'a>([Option<&'a Field>; 7]);

impl<'a> HistoryReader<'a> {
    /// `None` if the table has no such column.
    pub fn of(table: &'a Table) -> Option<Self> {
        let columns = [
            "pod_kind",
            "running_on",
            "not_modelled",
            "cut_short",
            "leaves_after",
            "recorded_on",
            "recorded_wait",
        ];
        Some(Self(columns.map(|column| table.field(column))))
            .filter(|reader| reader.0.iter().any(Option::is_some))
    }

    /// For one member of the `count` that the row stands for.
    pub fn read(
        &self,
        row: &Row,
        nodes: &NodeIndex,
        request: &mut Request,
        (member, count): (usize, usize),
        coverage: &mut Coverage,
    ) {
        let [kind, running_on, not_modelled, cut_short, leaves_after, recorded_on, recorded_wait] =
            self.0;
        match nodes.of_member(row, running_on, member, count) {
            Some(_) if request.pinned_to.is_some() => {
                row.complain(running_on, "cannot stand beside `pinned_to`")
            }
            Some(node) => (request.pinned_to, request.mobility) = (Some(node), Mobility::Movable),
            None if request.pinned_to.is_some()
                && row.text(kind).eq_ignore_ascii_case("daemon") =>
            {
                request.mobility = Mobility::Daemon
            }
            None => {}
        }
        let ran_on = nodes.of_member(row, recorded_on, member, count);
        let waited = row.parse(recorded_wait, units::duration);
        let history = History {
            ran_on,
            ran_elsewhere: recorded_on.is_some() && ran_on.is_none() && waited.is_some(),
            waited: waited.unwrap_or(0),
            leaves_after: row.parse(leaves_after, units::duration),
            has_waited: false,
            revisions: Vec::new(),
        };
        request.history =
            (ran_on.is_some() || history.ran_elsewhere || history.leaves_after.is_some())
                .then(|| Rc::new(history));
        coverage.has_history |= recorded_on.is_some();
        coverage.cut_short += u64::from(!row.text(cut_short).is_empty());
        if let Some(reason) = Some(row.text(not_modelled)).filter(|reason| !reason.is_empty()) {
            coverage.add_unmodelled(reason, &request.shape);
        }
    }
}
