//! The node table.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;

use super::common::{self, Resources};
use super::header::{Column, Field, ResourceColumns, Schema};
use super::table::{Row, Table};
use super::{Listing, Reader};
use crate::cluster::pool::instance_type;
use crate::cluster::rules::Selector;
use crate::cluster::{Catalog, GPU, MAX_DEVICES, NodeId, NodeSpec, WHOLE_DEVICE};
use crate::config::TableFile;
use crate::problem::{Problem, suggest};
use crate::units::{self, Measure};

static SCHEMA: Schema = Schema {
    rows: "nodes",
    max_rows: 1_000_000,
    columns: &[
        Column::text("name").or(&[("sn", "")]),
        common::CPU,
        common::MEMORY,
        Column::measured("gpu", Measure::Gpu).or(&[("num_gpus", "")]),
        Column::text("gpu_model").or(&[("model", "")]),
        common::PARTITION,
        common::LABELS,
        Column::text("taints"),
        Column::text("annotations"),
        Column::text("price"),
    ],
    required: &[],
    resources: ResourceColumns::Required,
};

/// Reads the columns that describe a node.
pub struct SpecReader<'a> {
    resources: Resources<'a>,
    fields: [Option<&'a Field>; 6],
}

impl<'a> SpecReader<'a> {
    pub fn of(table: &'a Table, catalog: &mut Catalog) -> Self {
        let fields = ["gpu", "gpu_model", "partition", "labels", "taints", "annotations"]
            .map(|column| table.field(column));
        Self { resources: Resources::of(table, catalog), fields }
    }

    pub fn read(&self, row: &Row, name: Box<str>, catalog: &mut Catalog) -> NodeSpec {
        let ([gpu, model, partition, labels, taints, annotations], capacity) =
            (self.fields, self.resources.read(row));
        if capacity.of(GPU) % WHOLE_DEVICE != 0 {
            row.complain(gpu, "is not a whole number of devices");
        } else if capacity.of(GPU) > MAX_DEVICES * WHOLE_DEVICE {
            row.complain(gpu, &format!("is over the limit of {MAX_DEVICES} devices on a node"));
        }
        NodeSpec {
            name,
            capacity,
            model: catalog.models.intern(row.text(model)),
            partition: catalog.partitions.intern(row.text(partition)),
            labels: common::labels(row, labels),
            taints: common::rules(row, taints),
            annotations: common::annotations(row, annotations),
        }
    }
}

pub fn read(reader: &mut Reader, file: &TableFile) -> (Vec<NodeSpec>, Vec<Listing>) {
    let Some(table) = Table::open(reader, file, &SCHEMA) else { return Default::default() };
    let (specs, [name, price]) = (
        SpecReader::of(&table, &mut reader.catalog),
        ["name", "price"].map(|column| table.field(column)),
    );
    let mut currency = None;
    let (mut nodes, mut listings, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
    table.for_each_row(|row| {
        offsets.push(row.offset);
        let node = specs.read(row, common::name(row, name, offsets.len()), &mut reader.catalog);
        let sign = row.cell(price).chars().find(|c| units::CURRENCIES.contains(c));
        if let Some(sign) = sign.filter(|sign| currency.get_or_insert(*sign) != sign) {
            row.complain(
                price,
                &format!("is in {sign}, and an earlier price is in another currency"),
            );
        }
        let by_type = || reader.config.what_if.prices.get(instance_type(&node.labels)?).copied();
        let price = row.parse(price, |text, _, mark| units::price(text, mark)).or_else(by_type);
        listings.push(Listing { price, is_removed: false });
        nodes.push(node);
    });
    common::check_names(&table, nodes.iter().map(|node| &*node.name), &offsets);
    if nodes.is_empty() && !table.has_problems() {
        table.refuse_header(Problem::new("there is no node under the header"));
    }
    reader.problems.extend(table.into_problems());
    (nodes, listings)
}

/// Finds the nodes that other tables name. Ids are positions in the node file.
pub struct NodeIndex<'a> {
    nodes: &'a [NodeSpec],
    is_whole: bool,
    ids: OnceCell<HashMap<&'a str, NodeId>>,
    /// By column: the last row that listed a node for each of its members, and those nodes.
    listed: RefCell<HashMap<String, ListedNodes>>,
}

type ListedNodes = (usize, Vec<Option<NodeId>>);

impl<'a> NodeIndex<'a> {
    pub fn of(nodes: &'a [NodeSpec], is_whole: bool) -> Self {
        Self { nodes, is_whole, ids: OnceCell::new(), listed: RefCell::default() }
    }

    pub fn name(&self, node: NodeId) -> &str {
        &self.nodes[node as usize].name
    }

    /// The nodes that the selector of a cell matches, of which there must be one.
    pub fn selected_in(&self, row: &Row, field: Option<&Field>) -> Vec<NodeId> {
        let selectors: Vec<Selector> = common::rules(row, field);
        let is_selected =
            |node: &NodeSpec| selectors.iter().all(|selector| node.is_selected_by(selector));
        let selected =
            (0..).zip(self.nodes).filter(|(_, node)| !selectors.is_empty() && is_selected(node));
        let selected = Vec::from_iter(selected.map(|(id, _)| id));
        if selected.is_empty() && self.is_whole && !selectors.is_empty() {
            row.complain(field, "matches no node");
        }
        selected
    }

    /// The node of an optional cell.
    pub fn named_in(&self, row: &Row, field: Option<&Field>) -> Option<NodeId> {
        Some(row.text(field))
            .filter(|name| !name.is_empty())
            .and_then(|name| self.find(row, field, name))
    }

    /// The same for a row of `count` members, whose cell has one node for all, or one for each.
    pub fn of_member(
        &self,
        row: &Row,
        field: Option<&Field>,
        member: usize,
        count: usize,
    ) -> Option<NodeId> {
        if count == 1 {
            return self.named_in(row, field);
        }
        let mut listed = self.listed.borrow_mut();
        let (offset, nodes) =
            listed.entry(field?.column.to_string()).or_insert((usize::MAX, Vec::new()));
        if std::mem::replace(offset, row.offset) != row.offset {
            *nodes =
                common::parts(row.text(field)).map(|name| self.find(row, field, name)).collect();
            if nodes.len() > 1 && nodes.len() != count {
                row.complain(field, &format!("names {} nodes for {count} members", nodes.len()));
            }
        }
        *nodes.get(member).or(nodes.first())?
    }

    pub fn find(&self, row: &Row, field: Option<&Field>, name: &str) -> Option<NodeId> {
        let names = self.nodes.iter().map(|node| &*node.name);
        let found = self.ids.get_or_init(|| names.clone().zip(0..).collect()).get(name).copied();
        if found.is_none() && self.is_whole {
            row.refuse(
                field,
                Problem::new(format!("there is no node `{name}`"))
                    .help(suggest(name, names.take(10_000))),
            );
        }
        found
    }
}
