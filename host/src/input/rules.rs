//! The columns of a request's placement rules.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::common::{labels, rules};
use super::header::Field;
use super::table::{Row, Table};
use crate::cluster::rules::{NodeRules, PodRules, Preference, Selector};

/// Remembers what some cells gave, since a million rows tend to share a few values of them.
pub struct Memo<'a, T> {
    fields: Vec<&'a Field>,
    known: RefCell<HashMap<Box<str>, T>>,
    key: RefCell<String>,
}

impl<'a, T: Clone> Memo<'a, T> {
    pub fn of(fields: impl IntoIterator<Item = Option<&'a Field>>) -> Self {
        Self {
            fields: fields.into_iter().flatten().collect(),
            known: RefCell::default(),
            key: RefCell::default(),
        }
    }

    /// What `read` gives for the first row with these cells, or `None` if they are all empty.
    pub fn get(&self, row: &Row, read: impl FnOnce() -> T) -> Option<T> {
        let key = &mut *self.key.borrow_mut();
        key.clear();
        // No valid cell has a line break.
        self.fields.iter().for_each(|field| key.extend([row.cell(Some(field)), "\n"]));
        (key.len() > self.fields.len()).then(|| {
            let known = &mut *self.known.borrow_mut();
            known.get(&**key).cloned().unwrap_or_else(|| {
                // A bad value is not kept, so that each row that has it is named.
                let (problems, value) = (row.problem_count(), read());
                known.extend(
                    (problems == row.problem_count()).then(|| (key.as_str().into(), value.clone())),
                );
                value
            })
        })
    }
}

pub struct NodeRuleReader<'a> {
    fields: [Option<&'a Field>; 6],
    read_before: Memo<'a, Option<Rc<NodeRules>>>,
}

impl<'a> NodeRuleReader<'a> {
    pub fn of(table: &'a Table) -> Self {
        let fields = [
            "pod_kind",
            "tolerations",
            "node_affinity",
            "volume_affinity",
            "never_offered",
            "not_modelled",
        ]
        .map(|column| table.field(column));
        Self { fields, read_before: Memo::of(fields) }
    }

    pub fn read(&self, row: &Row) -> Option<Rc<NodeRules>> {
        let [kind, tolerations, affinity, volumes, never_offered, not_modelled] = self.fields;
        let read = || {
            let kind_text = row.text(kind);
            if !["", "pod", "daemon"].iter().any(|known| known.eq_ignore_ascii_case(kind_text)) {
                row.complain(kind, "is neither `pod` nor `daemon`");
            }
            let (preferred, required): (Vec<Preference<Selector>>, _) = rules(row, affinity)
                .into_iter()
                .partition(|term: &Preference<_>| term.weight.is_some());
            // A pinned request is never offered, so this holds back only one that has no node.
            let obstacle = [never_offered, not_modelled]
                .map(|field| row.text(field))
                .into_iter()
                .find(|why| !why.is_empty());
            let read = NodeRules {
                is_pod: !kind_text.is_empty(),
                tolerations: rules(row, tolerations),
                affinity: required.into_iter().map(|term| term.rule).collect(),
                volume_affinity: rules(row, volumes),
                preferred: preferred
                    .into_iter()
                    .filter_map(|term| Some((term.weight?, term.rule)))
                    .collect(),
                obstacle: obstacle.map(str::to_owned),
            };
            (read != NodeRules::default()).then(|| Rc::new(read))
        };
        self.read_before.get(row, read).flatten()
    }
}

pub struct PodRuleReader<'a> {
    pub fields: [Option<&'a Field>; 7],
}

impl<'a> PodRuleReader<'a> {
    pub fn of(table: &'a Table) -> Self {
        let columns = [
            "pod_affinity",
            "pod_anti_affinity",
            "topology_spread",
            "host_ports",
            "service_selector",
            "namespace_labels",
            "terminating",
        ];
        Self { fields: columns.map(|column| table.field(column)) }
    }

    pub fn read(&self, row: &Row) -> Option<Rc<PodRules>> {
        let [affinity, anti_affinity, spread, host_ports, service, namespace_labels, terminating] =
            self.fields;
        let is_terminating = super::common::switch(row, terminating);
        let read = PodRules {
            affinity: rules(row, affinity),
            anti_affinity: rules(row, anti_affinity),
            spread: rules(row, spread),
            host_ports: rules(row, host_ports),
            service: Selector(
                rules(row, service).into_iter().flat_map(|each: Selector| each.0).collect(),
            ),
            namespace_labels: labels(row, namespace_labels)
                .iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            is_terminating,
        };
        (read != PodRules::default()).then(|| Rc::new(read))
    }
}
