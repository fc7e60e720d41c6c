//! The request table.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::clock::{Clock, look_like_spreadsheet_dates};
use super::common::{self, Resources};
use super::header::{Column, Field, Schema};
use super::table::{Row, Table};
use super::{NodeIndex, Reader};
use crate::cluster::{Amounts, Catalog, GPU, NodeId, Request, Shape, Tags, Time, WHOLE_DEVICE};
use crate::config::{Config, TableFile};
use crate::problem::{Problem, suggest};
use crate::units::{self, Measure};

pub const MAX_REQUESTS: usize = 10_000_000;

static SCHEMA: Schema = Schema {
    rows: "requests",
    max_rows: MAX_REQUESTS,
    columns: &[
        Column::text("name"),
        common::CPU,
        common::MEMORY,
        Column::measured("gpu", Measure::Gpu).or(&[("num_gpu", "")]),
        Column::text("gpu_milli"),
        Column::text("gpu_model").or(&[("gpu_spec", "")]),
        Column::text("selector"),
        common::PARTITION,
        common::LABELS,
        Column::measured("arrival", Measure::Duration).or(&[("creation_time", "")]),
        Column::measured("duration", Measure::Duration),
        Column::measured("deletion_time", Measure::Duration),
        Column::text("queue"),
        Column::text("policy"),
        Column::text("priority"),
        Column::text("pinned_to"),
        Column::text("namespace"),
        Column::text("owner"),
    ],
    required: &["name"],
    has_resources: true,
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
    let mut pinned = PinnedLoad::default();
    let [name, arrival, duration, deletion, priority, pinned_to] =
        ["name", "arrival", "duration", "deletion_time", "priority", "pinned_to"]
            .map(|column| table.field(column));
    if duration.is_some() && deletion.is_some() {
        table.refuse_header(
            Problem::new("`duration` and `deletion_time` both give the duration")
                .help("remove or rename one"),
        );
    }

    let (mut requests, mut offsets) = (Vec::new(), Vec::new());
    let no_tags = Rc::<Tags>::default();
    table.for_each_row(|row| {
        let mut request = Request {
            id: requests.len() as u64,
            name: common::name(row, name),
            shape: shapes.read(row),
            tags: Rc::clone(&no_tags),
            priority: 0,
            arrival: 0,
            duration: None,
            pinned_to: None,
        };
        if let Some(nodes) = nodes {
            tags.read(row, &mut request.tags);
            request.priority = row.parse(priority, |text, _, _| parse_priority(text)).unwrap_or(0);
            request.arrival = clock.read_or_zero(row, arrival);
            request.duration = row
                .parse(duration, units::duration)
                .or_else(|| lifetime(row, deletion, clock, request.arrival));
            request.pinned_to = Some(row.text(pinned_to))
                .filter(|node| !node.is_empty())
                .and_then(|node| nodes.find(row, pinned_to, node));
            if request.pinned_to.is_some_and(|node| !pinned.add(node, &request.shape.demand)) {
                row.complain(pinned_to, "has more pinned to it than can be counted");
            }
        }
        offsets.push(row.offset);
        requests.push(request);
    });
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
    requests
}

fn parse_priority(text: &str) -> Result<i32, String> {
    // A column with gaps is exported as floats.
    let whole = text.strip_suffix(".0").or(text.strip_suffix(",0")).unwrap_or(text);
    whole
        .replace('\u{2212}', "-")
        .parse()
        .map_err(|_| "is not a whole number within 32 bits".into())
}

fn lifetime(row: &Row, deletion: Option<&Field>, clock: &mut Clock, arrival: Time) -> Option<Time> {
    let lifetime = clock.read(row, deletion)? - arrival;
    if lifetime < 0 {
        row.complain(deletion, "is before the arrival");
    }
    Some(lifetime)
}

/// Keeps one copy of each value, since a million requests tend to share a few.
fn share<T: Hash + Eq>(known: &mut HashSet<Rc<T>>, value: T) -> Rc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let shared = Rc::new(value);
        known.insert(Rc::clone(&shared));
        shared
    })
}

struct Shapes<'a> {
    catalog: &'a mut Catalog,
    resources: Resources<'a>,
    fields: [Option<&'a Field>; 5],
    known: HashSet<Rc<Shape>>,
}

impl<'a> Shapes<'a> {
    fn of(table: &'a Table, catalog: &'a mut Catalog) -> Self {
        let fields = ["gpu", "gpu_milli", "gpu_model", "selector", "partition"]
            .map(|column| table.field(column));
        if fields[0].is_none() && fields[1].is_some() {
            table.refuse_header(Problem::new(
                "`gpu_milli` is the share of each device, and needs `num_gpu` beside it",
            ));
        }
        Self {
            resources: Resources::of(table, catalog),
            catalog,
            fields,
            known: HashSet::default(),
        }
    }

    fn read(&mut self, row: &Row) -> Rc<Shape> {
        let [gpu, per_device, models, selector, partition] = self.fields;
        let mut demand = self.resources.read(row);
        let devices = demand.of(GPU);
        if let Err(why) = units::gpu_demand(devices) {
            row.complain(gpu, &why);
        }
        match row
            .parse(per_device, |text, _, mark| units::amount(text, Measure::Count, Some(1.0), mark))
        {
            None | Some(WHOLE_DEVICE) => {}
            Some(_) if devices == 0 => {}
            Some(share @ 1..WHOLE_DEVICE) if devices == WHOLE_DEVICE => {
                demand.add(GPU, share - devices)
            }
            Some(_) => {
                row.complain(per_device, "must be 1000, or from 1 to 999 for a share of one device")
            }
        }
        let mut models: Vec<u32> = common::parts(row.text(models))
            .map(|model| self.catalog.models.intern(model))
            .collect();
        models.sort_unstable();
        models.dedup();
        let partition = self.catalog.partitions.intern(row.text(partition));
        share(
            &mut self.known,
            Shape {
                demand,
                models: models.into(),
                selector: common::labels(row, selector),
                partition,
            },
        )
    }
}

struct TagReader<'a> {
    config: &'a Config,
    fields: [Option<&'a Field>; 5],
    known: HashSet<Rc<Tags>>,
}

impl<'a> TagReader<'a> {
    fn of(table: &'a Table, config: &'a Config) -> Self {
        let fields =
            ["labels", "queue", "policy", "namespace", "owner"].map(|column| table.field(column));
        Self { config, fields, known: HashSet::default() }
    }

    /// Leaves `tags` alone if the row has none.
    fn read(&mut self, row: &Row, tags: &mut Rc<Tags>) {
        if self.fields.iter().all(|field| row.cell(*field).is_empty()) {
            return;
        }
        let [labels, queue_field, policy_field, namespace, owner] = self.fields;
        let (queue, queues) = (row.text(queue_field), &self.config.routing.queues);
        if !queue.is_empty() && !queues.contains_key(queue) {
            let add = format!("add [queues.{queue}] to the config");
            let help = if queues.is_empty() {
                add
            } else {
                format!("{add}; {}", suggest(queue, queues.keys()))
            };
            row.refuse(
                queue_field,
                Problem::new(format!("there is no queue `{queue}`")).help(help),
            );
        }
        let own = Some(row.text(policy_field)).filter(|name| !name.is_empty());
        let own = own.and_then(|name| {
            self.config
                .policy_for_request(name)
                .map_err(|problem| row.refuse(policy_field, problem))
                .ok()
        });
        let queue =
            self.config.routing.queue_for_row(row.text(namespace), queue).unwrap_or_default();
        let read = Tags {
            labels: common::labels(row, labels),
            queue: queue.into(),
            namespace: row.text(namespace).into(),
            owner: row.text(owner).into(),
            policy: own.or(self.config.routing.policy_of(queue)),
            names_policy: own.is_some(),
        };
        *tags = share(&mut self.known, read);
    }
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
