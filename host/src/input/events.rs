//! The table of node events.

use foldhash::HashSet;

use super::clock::Clock;
use super::common;
use super::header::{Column, ResourceColumns, Schema};
use super::nodes::SpecReader;
use super::table::Table;
use super::{NodeIndex, Reader};
use crate::cluster::{NodeAction, NodeId, NodeSpec, Time, Timeout};
use crate::config::TableFile;

use crate::problem::{Problem, suggest};
use crate::units::{self, Measure};

const COLUMNS: &[Column] = &[
    Column::measured("time", Measure::Duration),
    Column::text("node"),
    Column::text("selector"),
    Column::text("event"),
    Column::measured("timeout", Measure::Duration),
    common::CPU,
    common::MEMORY,
    Column::measured("gpu", Measure::Gpu),
    Column::text("gpu_model"),
    common::PARTITION,
    common::LABELS,
    Column::text("taints"),
    Column::text("annotations"),
];

static SCHEMA: Schema = Schema {
    rows: "events",
    max_rows: 10_000_000,
    columns: COLUMNS,
    required: &["time", "event"],
    resources: ResourceColumns::Optional,
};

#[derive(Clone)]
pub struct NodeEvent {
    pub time: Time,
    pub node: NodeId,
    pub what: NodeHappening,
}

#[derive(Clone)]
pub enum NodeHappening {
    Action(NodeAction),
    /// From now on, this is the node.
    Change(Box<NodeSpec>),
}

impl NodeEvent {
    pub fn action(&self) -> Option<NodeAction> {
        if let NodeHappening::Action(action) = self.what { Some(action) } else { None }
    }
}

pub fn read(
    reader: &mut Reader,
    file: &TableFile,
    nodes: &NodeIndex,
    clock: &mut Clock,
) -> Vec<NodeEvent> {
    let Some(table) = Table::open(reader, file, &SCHEMA) else { return Vec::new() };
    let [time, node, selector, event, timeout] =
        ["time", "node", "selector", "event", "timeout"].map(|column| table.field(column));
    if node.or(selector).is_none() {
        table.refuse_header(Problem::new("there is no column `node` or `selector`"));
        reader.problems.extend(table.into_problems());
        return Vec::new();
    }
    let (mut events, specs) = (Vec::new(), SpecReader::of(&table, &mut reader.catalog));
    table.for_each_row(|row| {
        if row.cell(time).is_empty() {
            row.complain(time, "is empty");
        }
        let limit =
            row.parse(timeout, |text, bare, mark| match text.eq_ignore_ascii_case("never") {
                true => Ok(Timeout::Never),
                false => units::duration(text, bare, mark).map(Timeout::After),
            });
        let actions = [
            ("drain", NodeAction::Drain(limit)),
            ("recommission", NodeAction::Recommission),
            ("lost", NodeAction::Lose),
            ("join", NodeAction::Join),
        ];
        let word = row.cell(event);
        let action = actions
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word))
            .map(|(_, action)| *action);
        let is_change = word.eq_ignore_ascii_case("change");
        match action {
            None if is_change && table.field("cpu").is_none() => row.complain(
                event,
                "needs the columns of the node table, which say what the node is from then on",
            ),
            None if is_change => {}
            None => {
                // YARN and Spark call a drain `decommission`. By spelling alone we would suggest
                // its opposite, `recommission`.
                let meant = if word.eq_ignore_ascii_case("decommission") { "drain" } else { word };
                row.refuse(
                    event,
                    Problem::new(format!("unknown event `{word}`")).help(suggest(
                        meant,
                        actions.map(|(name, _)| name).into_iter().chain(["change"]),
                    )),
                );
            }
            Some(NodeAction::Drain(_)) => {}
            Some(_) if limit.is_some() => row.complain(timeout, "applies only to a drain"),
            Some(_) => {}
        }
        if !row.text(selector).is_empty() {
            let (time, selected) = (clock.read(row, time), nodes.selected_in(row, selector));
            match (time, action) {
                _ if !row.cell(node).is_empty() => {
                    row.complain(selector, "cannot stand beside a `node`")
                }
                _ if is_change => {
                    row.complain(selector, "cannot be that of a `change`, which is of one node")
                }
                _ if events.len() + selected.len() > SCHEMA.max_rows => {
                    row.complain(selector, &format!("makes more than {} events", SCHEMA.max_rows))
                }
                (Some(time), Some(action)) => {
                    events.extend(selected.into_iter().map(|node| NodeEvent {
                        time,
                        node,
                        what: NodeHappening::Action(action),
                    }))
                }
                _ => {}
            }
            return;
        }
        let change = || {
            NodeHappening::Change(
                specs.read(row, row.cell(node).into(), &mut reader.catalog).into(),
            )
        };
        let what = action.map(NodeHappening::Action).or(is_change.then(change));
        if let (Some(time), Some(node), Some(what)) =
            (clock.read(row, time), nodes.find(row, node, row.cell(node)), what)
        {
            events.push(NodeEvent { time, node, what });
        }
    });
    reader.problems.extend(table.into_problems());
    events.sort_by_key(|event| event.time);
    if let Some(node) = drained_before_joining(&events) {
        let name = nodes.name(node);
        reader.notes.push(format!("node `{name}` is absent until its `join`, so its earlier drain does nothing; to end a drain, use `recommission`"));
    }
    events
}

fn drained_before_joining(events: &[NodeEvent]) -> Option<NodeId> {
    let (mut drained, mut was_there) = (HashSet::default(), HashSet::default());
    for (node, action) in events.iter().filter_map(|event| Some((&event.node, event.action()?))) {
        match action {
            NodeAction::Drain(_) => drained.insert(*node),
            NodeAction::Join if drained.contains(node) && !was_there.contains(node) => {
                return Some(*node);
            }
            NodeAction::Join | NodeAction::Lose => was_there.insert(*node),
            NodeAction::Recommission => continue,
        };
    }
    None
}
