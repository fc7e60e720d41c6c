//! The request table.

use std::rc::Rc;

use foldhash::HashMap;

use super::clock::{Clock, look_like_spreadsheet_dates};
use super::common;
use super::describing::{Shapes, TagReader};
use super::gangs::GangReader;
use super::header::{Column, Field, ResourceColumns, Schema};
use super::history::HistoryReader;
use super::table::{Row, Table};
use super::{NodeIndex, Reader};
use crate::cluster::{Amounts, NEVER, NodeId, Request, Revision, Tags, Time};
use crate::config::TableFile;
use crate::problem::{Problem, suggest};
use crate::units::{self, DecimalMark, Measure};

pub const MAX_REQUESTS: usize = 10_000_000;

/// The first column is only for changes, and the last ones are only for requests.
const COLUMNS: &[Column] = &[
    Column::measured("after", Measure::Duration),
    Column::text("name"),
    common::CPU,
    common::MEMORY,
    Column::measured("gpu", Measure::Gpu).or(&[("num_gpu", ""), ("num_gpus", "")]),
    Column::text("gpu_milli"),
    Column::text("gpu_model").or(&[("gpu_spec", "")]),
    Column::text("selector"),
    common::PARTITION,
    common::LABELS,
    Column::text("queue"),
    Column::text("policy"),
    Column::text("namespace"),
    Column::text("owner"),
    Column::text("user"),
    Column::text("pod_kind"),
    Column::text("tolerations"),
    Column::text("node_affinity"),
    Column::text("volume_affinity"),
    Column::text("pod_affinity"),
    Column::text("pod_anti_affinity"),
    Column::text("topology_spread"),
    Column::text("host_ports"),
    Column::text("service_selector"),
    Column::text("namespace_labels"),
    Column::text("terminating"),
    Column::text("never_offered"),
    Column::measured("arrival", Measure::Duration).or(&[("creation_time", "")]),
    Column::measured("duration", Measure::Duration),
    Column::measured("deletion_time", Measure::Duration),
    Column::text("priority"),
    Column::text("pinned_to"),
    Column::text("running_on"),
    Column::text("not_modelled"),
    Column::text("cut_short"),
    Column::measured("leaves_after", Measure::Duration),
    Column::text("recorded_on"),
    Column::measured("recorded_wait", Measure::Duration),
    Column::measured("estimate", Measure::Duration),
    Column::text("count"),
    Column::text("gang"),
    Column::text("gang_size"),
    Column::text("within"),
    Column::text("distinct_nodes"),
    Column::text("preemption_policy"),
    Column::text("arrival_order"),
];
const ONLY_FOR_REQUESTS: usize = 19;

static SCHEMA: Schema = Schema {
    rows: "requests",
    max_rows: MAX_REQUESTS,
    columns: COLUMNS.split_at(1).1,
    required: &[],
    resources: ResourceColumns::Required,
};

static CHANGES: Schema = Schema {
    rows: "changes",
    max_rows: MAX_REQUESTS,
    columns: COLUMNS.split_at(COLUMNS.len() - ONLY_FOR_REQUESTS).0,
    required: &["name", "after"],
    resources: ResourceColumns::Required,
};

/// Without `nodes`, only the shapes are read.
pub fn read(
    reader: &mut Reader,
    file: &TableFile,
    nodes: Option<&NodeIndex>,
    clock: &mut Clock,
) -> Vec<Request> {
    let Some(table) = Table::open(reader, file, &SCHEMA) else { return Vec::new() };
    let mut shapes = Shapes::of(&table, &mut reader.catalog);
    let mut tags = TagReader::of(&table, reader.config);
    let (history, mut pinned) = (HistoryReader::of(&table), PinnedLoad::default());
    let [name, arrival, duration, deletion, priority, pinned_to, estimate] =
        ["name", "arrival", "duration", "deletion_time", "priority", "pinned_to", "estimate"]
            .map(|column| table.field(column));
    if duration.is_some() && deletion.is_some() {
        table.refuse_header(
            Problem::new("`duration` and `deletion_time` both give the duration")
                .help("remove or rename one"),
        );
    }

    let [preemption, order] =
        ["preemption_policy", "arrival_order"].map(|column| table.field(column));
    let (mut requests, mut offsets, mut orders) = (Vec::new(), Vec::new(), Vec::new());
    let (no_tags, mut gangs) = (Rc::<Tags>::default(), GangReader::of(&table));
    let mut rows = 0;
    table.for_each_row(|row| {
        rows += 1;
        let (first, count) = (requests.len(), gangs.count(row));
        if first + count > MAX_REQUESTS {
            return row.refuse(name, Problem::new(format!("with each row's `count`, there are over {MAX_REQUESTS} requests, which is the limit")));
        }
        let mut request = Request {
            id: first as u64,
            name: common::name(row, name, rows),
            shape: shapes.read(row),
            tags: Rc::clone(&no_tags),
            priority: 0,
            arrival: 0,
            duration: None,
            estimate: 0,
            gang: None,
            is_remainder: false,
            never_preempts: false,
            pinned_to: None,
            mobility: Default::default(),
            history: None,
        };
        if nodes.is_some() {
            tags.read(row, &mut request.tags);
            request.priority = row.parse(priority, |text, _, _| parse_priority(text)).unwrap_or(0);
            request.arrival = clock.read_or_zero(row, arrival);
            request.duration = row.parse(duration, units::duration).or_else(|| lifetime(row, deletion, clock, request.arrival));
            request.estimate = row.parse(estimate, parse_estimate).unwrap_or(if request.tags.is_service() { NEVER } else { 0 });
            request.never_preempts = row.parse(preemption, |text, _, _| never_preempts(text)).unwrap_or(false);
            if order.is_some() {
                let order = row.parse(order, |text, _, mark| units::amount(text, Measure::Count, Some(1.0), mark));
                orders.extend((first..first + count).map(|position| (order.unwrap_or(0), position)));
            }
            gangs.add(row, &request.name, first..first + count);
        }
        match count {
            1 => requests.push(request),
            _ => requests.extend((0..count).map(|member| Request {
                id: (first + member) as u64,
                name: format!("{}/{member}", request.name).into(),
                ..request.clone()
            })),
        }
        offsets.resize(requests.len(), row.offset);
        let Some(nodes) = nodes else { return };
        for (member, request) in requests[first..].iter_mut().enumerate() {
            request.pinned_to = nodes.of_member(row, pinned_to, member, count);
            history.iter().for_each(|history| history.read(row, nodes, request, (member, count), &mut reader.coverage));
            let node = request.pinned_to.or(request.ran_on());
            if node.is_some_and(|node| !pinned.add(node, &request.shape.demand)) {
                return row.complain(pinned_to, "has more pinned to it than can be counted");
            }
        }
    });
    if let Some(step) = requests.iter().find(|request| {
        request.name.ends_with(".batch") && request.name.starts_with(|c: char| c.is_ascii_digit())
    }) {
        reader.notes.push(format!(
            "`{}` looks like a step of a job, and counts as one more; {}",
            step.name,
            units::FOR_SLURM
        ));
    }
    orders.sort_unstable();
    orders.iter().zip(0..).for_each(|((_, position), id)| requests[*position].id = id);
    gangs.join_all(&table, &mut requests);
    if arrival.is_some_and(|field| field.scale.is_none()) && look_like_spreadsheet_dates(&requests)
    {
        let help = "say which with columns = { arrival = { unit = \"d\" } }, or \"s\" for seconds";
        table.refuse_header(
            Problem::new("the arrivals could be seconds, or a spreadsheet's day numbers")
                .help(help),
        );
    }
    common::check_names(&table, requests.iter().map(|request| &*request.name), &offsets);
    reader.problems.extend(table.into_problems());
    if !orders.is_empty() {
        requests.sort_unstable_by_key(|request| request.id);
    }
    requests
}

/// Reads the table of what running requests became, into their histories.
pub fn read_changes(reader: &mut Reader, file: &TableFile, requests: &mut [Request]) {
    let Some(table) = Table::open(reader, file, &CHANGES) else { return };
    let (mut shapes, mut tags) =
        (Shapes::of(&table, &mut reader.catalog), TagReader::of(&table, reader.config));
    let [name, after] = ["name", "after"].map(|column| table.field(column));
    let (mut revisions, positions) =
        (Vec::new(), std::cell::OnceCell::<HashMap<&str, usize>>::new());
    let names = || requests.iter().map(|request| &*request.name);
    table.for_each_row(|row| {
        let after = row.parse(after, units::duration).unwrap_or(0);
        let mut revision = Revision { after, shape: shapes.read(row), tags: Rc::default() };
        tags.read(row, &mut revision.tags);
        match positions.get_or_init(|| names().zip(0..).collect()).get(row.cell(name)) {
            Some(&position) => revisions.push((position, revision)),
            // A recording that is still growing can be read between the saves of its two tables.
            None if table.is_exact => {}
            None => row.refuse(
                name,
                Problem::new(format!("there is no request `{}`", row.cell(name)))
                    .help(suggest(row.cell(name), names().take(10_000))),
            ),
        }
    });
    revisions.sort_by_key(|(_, revision)| revision.after);
    for (position, revision) in revisions {
        Rc::make_mut(requests[position].history.get_or_insert_default()).revisions.push(revision);
    }
    reader.problems.extend(table.into_problems());
}

fn parse_priority(text: &str) -> Result<i32, String> {
    // A column with gaps is exported as floats.
    let whole = text.strip_suffix(".0").or(text.strip_suffix(",0")).unwrap_or(text);
    whole
        .replace('\u{2212}', "-")
        .parse()
        .map_err(|_| "is not a whole number within 32 bits".into())
}

fn never_preempts(policy: &str) -> Result<bool, String> {
    match &*policy.to_lowercase() {
        "never" => Ok(true),
        "preemptlowerpriority" => Ok(false),
        _ => Err("must be `Never` or `PreemptLowerPriority`".into()),
    }
}

/// Slurm's words for no limit say nothing of when a job ends. One of zero becomes the least there is.
fn parse_estimate(text: &str, bare: Option<f64>, mark: DecimalMark) -> Result<Time, String> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    match () {
        _ if is("never") => Ok(NEVER),
        _ if is("unlimited") || is("partition_limit") => Ok(0),
        _ => units::duration(text, bare, mark).map(|estimate| estimate.max(1)),
    }
}

fn lifetime(row: &Row, deletion: Option<&Field>, clock: &mut Clock, arrival: Time) -> Option<Time> {
    let lifetime = clock.read(row, deletion)? - arrival;
    if lifetime < 0 {
        row.complain(deletion, "is before the arrival");
    }
    Some(lifetime)
}

/// Pinned work has no fit check, so only this keeps a node's sums from overflowing.
#[derive(Default)]
struct PinnedLoad(HashMap<NodeId, i64>);

impl PinnedLoad {
    fn add(&mut self, node: NodeId, demand: &Amounts) -> bool {
        let load = self.0.entry(node).or_default();
        *load = load.saturating_add(demand.iter().copied().max().unwrap_or(0));
        *load <= i64::MAX / 4
    }
}
