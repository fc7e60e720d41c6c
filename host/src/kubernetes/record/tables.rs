//! A timeline as the three tables of a replay.

use std::collections::{BTreeSet, HashMap};

use super::config::RecordedConfig;
use super::timeline::Timeline;
use crate::cluster::{MAX_DEVICES, MAX_NAMED_RESOURCES, Time};
use crate::kubernetes::accounting::Resources;
use crate::kubernetes::facts::LabelMap;
use crate::units::seconds_text;

type Table = csv::Result<Vec<u8>>;

fn table(
    header: impl IntoIterator<Item = String>,
    mut rows: impl Iterator<Item = Vec<String>>,
) -> Table {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    rows.try_for_each(|row| writer.write_record(row))?;
    writer.into_inner().map_err(|error| error.into_error().into())
}

fn timestamp(time: Time) -> String {
    jiff::Timestamp::from_microsecond(time)
        .map_or_else(|_| String::new(), |time| format!("{time:.6}"))
}

/// Kubernetes allows no `=` or `|` in a label, and none starts as a formula does.
fn joined(labels: &LabelMap) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("|")
}

/// The columns for resources: those that some node has.
struct Columns<'a> {
    gpu: &'a str,
    named: Vec<&'a str>,
}

impl<'a> Columns<'a> {
    fn of(timeline: &'a Timeline) -> Self {
        let gpu = &*timeline.settings.gpu_resource;
        let names: BTreeSet<&str> = timeline
            .nodes
            .values()
            .flat_map(|node| node.facts.allocatable.keys())
            .map(String::as_str)
            .collect();
        Self {
            gpu,
            named: names
                .into_iter()
                .filter(|name| !["cpu", "memory", gpu].contains(name))
                .take(MAX_NAMED_RESOURCES)
                .collect(),
        }
    }

    fn header(&self, others: &[&str]) -> Vec<String> {
        let usual = others.iter().chain(&["cpu", "memory", "gpu"]).map(|name| name.to_string());
        usual.chain(self.named.iter().map(|name| format!("resource:{name}"))).collect()
    }

    fn row(&self, mut others: Vec<String>, resources: &Resources) -> Vec<String> {
        let amount = |name: &str| resources.get(name).copied().unwrap_or(0);
        others.extend([
            format!("{}m", amount("cpu")),
            format!("{}B", amount("memory")),
            amount(self.gpu).min(MAX_DEVICES).to_string(),
        ]);
        others.extend(self.named.iter().map(|name| amount(name).to_string()));
        others
    }
}

fn value_of(labels: &LabelMap, key: Option<&String>) -> String {
    key.and_then(|key| labels.get(key)).cloned().unwrap_or_default()
}

pub fn nodes(timeline: &Timeline) -> Table {
    let (columns, settings) = (Columns::of(timeline), &timeline.settings);
    let rows = timeline.nodes.values().map(|node| &node.facts).map(|node| {
        let (model, partition) = (
            value_of(&node.labels, Some(&settings.gpu_model_label)),
            value_of(&node.labels, settings.partition_label.as_ref()),
        );
        columns
            .row(vec![node.name.clone(), model, partition, joined(&node.labels)], &node.allocatable)
    });
    table(columns.header(&["name", "gpu_model", "partition", "labels"]), rows)
}

pub fn events(timeline: &Timeline) -> Table {
    let rows = timeline.events.iter().map(|(time, node, event)| {
        vec![
            timestamp(*time),
            node.clone(),
            event.to_string(),
            if *event == "drain" { "never" } else { "" }.into(),
        ]
    });
    table(["time", "node", "event", "timeout"].map(String::from), rows)
}

pub fn requests(timeline: &Timeline, recorded: &RecordedConfig) -> Table {
    let (columns, settings) = (Columns::of(timeline), &timeline.settings);
    let mut namesakes: HashMap<String, u32> = HashMap::new();
    let rows = timeline.pods.values().filter_map(|pod| {
        let facts = &pod.facts;
        let node =
            facts.node.as_ref().and_then(|name| timeline.nodes.get(name)).map(|node| &node.facts);
        // One that was deleted before it ran asked for nothing in the end.
        if (pod.is_pinned && node.is_none()) || (pod.ended.is_some() && facts.node.is_none()) {
            return None;
        }
        // A StatefulSet gives a new pod the name of the old one.
        let count = namesakes.entry(facts.full_name()).and_modify(|count| *count += 1).or_insert(1);
        let mut duration = String::new();
        pod.started
            .zip(pod.ended)
            .into_iter()
            .for_each(|(started, ended)| seconds_text((ended - started).max(0), &mut duration));
        let others = vec![
            if *count == 1 { facts.full_name() } else { format!("{}#{count}", facts.full_name()) },
            timestamp(pod.arrival()),
            duration,
            node.filter(|_| pod.is_pinned).map(|node| node.name.clone()).unwrap_or_default(),
            facts.priority.to_string(),
            facts.queue.clone().filter(|queue| recorded.has_queue(queue)).unwrap_or_default(),
            facts
                .policy
                .clone()
                .filter(|policy| recorded.takes_requests(policy))
                .unwrap_or_default(),
            facts.namespace.clone(),
            facts
                .owner
                .trim_start_matches(|c: char| !c.is_ascii_alphanumeric())
                .replace(char::is_control, "")
                .chars()
                .take(400)
                .collect(),
            value_of(&facts.selector, Some(&settings.gpu_model_label)),
            // In a replay a request runs only in its own partition, so it is the one where it ran.
            value_of(
                node.map_or(&facts.selector, |node| &node.labels),
                settings.partition_label.as_ref(),
            ),
            joined(&facts.selector),
            joined(&facts.labels),
        ];
        Some(columns.row(others, &facts.requests))
    });
    let header = [
        "name",
        "arrival",
        "duration",
        "pinned_to",
        "priority",
        "queue",
        "policy",
        "namespace",
        "owner",
        "gpu_model",
        "partition",
        "selector",
        "labels",
    ];
    table(columns.header(&header), rows)
}
