//! The columns that make gangs of requests.

use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexMap;

use super::common;
use super::header::Field;
use super::table::{Row, Table};
use crate::cluster::{GangSpec, Layout, Mobility, Request, Shape};
use crate::problem::Problem;
use crate::units::{self, Measure};

pub const MAX_MEMBERS: usize = 100_000;

pub struct GangReader<'a> {
    fields: [Option<&'a Field>; 5],
    /// Those that the column `gang` names, and those that a row makes alone.
    named: IndexMap<String, Rows>,
    unnamed: Vec<(String, Rows)>,
}

#[derive(Default)]
struct Rows {
    /// The positions of its requests.
    members: Vec<Range<usize>>,
    layout: Layout,
    least_size: usize,
    last_offset: usize,
}

impl<'a> GangReader<'a> {
    pub fn of(table: &'a Table) -> Self {
        let fields = ["count", "gang", "within", "distinct_nodes", "gang_size"]
            .map(|column| table.field(column));
        Self { fields, named: IndexMap::new(), unnamed: Vec::new() }
    }

    /// How many members a row stands for.
    #[inline]
    pub fn count(&self, row: &Row) -> usize {
        members(row, self.fields[0]).unwrap_or(1)
    }

    /// Takes note of the requests that a row has become.
    #[inline]
    pub fn add(&mut self, row: &Row, name: &str, requests: Range<usize>) {
        let [_, gang, within_field, distinct, size] = self.fields;
        let (gang, within) = (row.text(gang), row.text(within_field));
        let rows = match gang {
            "" if requests.len() == 1 && within.is_empty() => return,
            "" => &mut self.unnamed.push_mut((name.to_owned(), Rows::default())).1,
            _ => self.named.entry(gang.to_owned()).or_default(),
        };
        if within.contains(['=', '|']) {
            row.complain(within_field, "must be the key of one node label, such as `rack`");
        } else if rows.layout.within.is_empty() {
            rows.layout.within = within.to_owned();
        } else if !within.is_empty() && within != rows.layout.within {
            row.complain(
                within_field,
                &format!(
                    "differs from `{}`, which an earlier row of its gang has",
                    rows.layout.within
                ),
            );
        }
        rows.layout.has_distinct_nodes |= common::switch(row, distinct);
        rows.least_size = rows.least_size.max(members(row, size).unwrap_or(0));
        rows.last_offset = row.offset;
        rows.members.push(requests);
    }

    pub fn join_all(self, table: &Table, requests: &mut [Request]) {
        for (name, rows) in self.named.into_iter().chain(self.unnamed) {
            let positions: Vec<_> = rows.members.iter().cloned().flatten().collect();
            if positions.len() > MAX_MEMBERS {
                let message =
                    format!("gang `{name}` has over {MAX_MEMBERS} members, which is the limit");
                return table.refuse_at(rows.last_offset, Problem::new(message));
            }
            let mut members: Vec<_> =
                positions.iter().map(|position| requests[*position].clone()).collect();
            join(&name, &rows, &mut members);
            positions
                .into_iter()
                .zip(members)
                .for_each(|(position, member)| requests[position] = member);
        }
    }
}

fn members(row: &Row, field: Option<&Field>) -> Option<usize> {
    row.parse(field, |text, _, mark| {
        match units::amount(text, Measure::Count, Some(1.0), mark)? as usize {
            count @ 1..=MAX_MEMBERS => Ok(count),
            _ => Err(format!("must be from 1 to {MAX_MEMBERS}")),
        }
    })
}

/// Work that is tied to its node is in no gang. That which already runs is a gang apart from that
/// which has yet to start.
fn join(name: &str, rows: &Rows, members: &mut [Request]) {
    if members.len() < rows.least_size && !members.iter().any(Request::had_a_node) {
        let obstacle =
            Some(format!("its gang has {} of its {} members", members.len(), rows.least_size));
        for member in members.iter_mut() {
            let mut rules = member.shape.rules.clone().unwrap_or_default();
            Rc::make_mut(&mut rules).obstacle.clone_from(&obstacle);
            member.shape = Rc::new(Shape { rules: Some(rules), ..Shape::clone(&member.shape) });
        }
    }
    let movable = members
        .iter_mut()
        .filter(|member| member.pinned_to.is_none() || member.mobility == Mobility::Movable);
    let (running, waiting): (Vec<_>, Vec<_>) =
        movable.partition(|member| member.pinned_to.is_some());
    for mut members in [running, waiting] {
        let Some(arrival) = members.iter().map(|member| member.arrival).max() else { continue };
        let priority = members.iter().map(|member| member.priority).max().unwrap_or(0);
        for member in &mut members {
            // What counts from a member's own arrival still ends when it did.
            if let (Some(history), delay @ 1..) = (&mut member.history, arrival - member.arrival) {
                let history = Rc::make_mut(history);
                history.waited = (history.waited - delay).max(0);
                history.leaves_after = history.leaves_after.map(|after| (after - delay).max(0));
            }
            (member.arrival, member.priority) = (arrival, priority);
        }
        GangSpec::join(name.to_owned(), rows.layout.clone(), &mut members);
    }
}
