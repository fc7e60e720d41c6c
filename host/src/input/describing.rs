//! The columns that say what a request is: its shape, and its tags.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashSet;

use super::common::{self, Resources};
use super::header::Field;
use super::rules::{Memo, NodeRuleReader, PodRuleReader};
use super::table::{Row, Table};
use crate::cluster::{Catalog, GPU, Shape, Tags, WHOLE_DEVICE};
use crate::config::Config;
use crate::problem::{Problem, suggest};
use crate::units::{self, Measure};

/// Keeps one copy of each value, since a million requests tend to share a few.
fn share<T: Hash + Eq>(known: &mut HashSet<Rc<T>>, value: T) -> Rc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let shared = Rc::new(value);
        known.insert(Rc::clone(&shared));
        shared
    })
}

pub struct Shapes<'a> {
    catalog: &'a mut Catalog,
    resources: Resources<'a>,
    fields: [Option<&'a Field>; 5],
    rules: NodeRuleReader<'a>,
    known: HashSet<Rc<Shape>>,
}

impl<'a> Shapes<'a> {
    pub fn of(table: &'a Table, catalog: &'a mut Catalog) -> Self {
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
            rules: NodeRuleReader::of(table),
            known: HashSet::default(),
        }
    }

    pub fn read(&mut self, row: &Row) -> Rc<Shape> {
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
                rules: self.rules.read(row),
            },
        )
    }
}

pub struct TagReader<'a> {
    config: &'a Config,
    fields: [Option<&'a Field>; 6],
    rules: PodRuleReader<'a>,
    read_before: Memo<'a, Rc<Tags>>,
}

impl<'a> TagReader<'a> {
    pub fn of(table: &'a Table, config: &'a Config) -> Self {
        let fields = ["labels", "queue", "policy", "namespace", "owner", "user"]
            .map(|column| table.field(column));
        let rules = PodRuleReader::of(table);
        Self {
            config,
            read_before: Memo::of(fields.into_iter().chain(rules.fields)),
            fields,
            rules,
        }
    }

    /// Leaves `tags` alone if the row has none.
    pub fn read(&mut self, row: &Row, tags: &mut Rc<Tags>) {
        if let Some(read) = self.read_before.get(row, || self.parse(row)) {
            *tags = read;
        }
    }

    fn parse(&self, row: &Row) -> Rc<Tags> {
        let [labels, queue_field, policy_field, namespace, owner, user] = self.fields;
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
        Rc::new(Tags {
            labels: common::labels(row, labels),
            queue: queue.into(),
            namespace: row.text(namespace).into(),
            owner: row.text(owner).into(),
            user: row.text(user).into(),
            policy: own.or(self.config.routing.policy_of(queue)),
            names_policy: own.is_some(),
            rules: self.rules.read(row),
        })
    }
}
