//! Nodes and pods as Berth's own tables, for a recording and for an import.

mod config;

pub use config::RecordedConfig;

use crate::cluster::rules::{NodeRules, PodRules, Preference};
use crate::cluster::{
    Amounts, CPU, Catalog, GPU, Labels, MEMORY, NEVER, NodeSpec, Request, Time, WHOLE_DEVICE,
};
use crate::csv_row::{self, joined, line};
use crate::kubernetes::translation::gangs::GangFacts;

const NODE_SPEC: &str = "gpu_model,partition,labels,taints,annotations";
const DESCRIPTION: &str = "queue,policy,namespace,owner,gpu_model,partition,selector,labels,pod_kind,tolerations,node_affinity,\
    volume_affinity,pod_affinity,pod_anti_affinity,topology_spread,host_ports,service_selector,namespace_labels,terminating,never_offered";

/// Every table ends in the resources, so that a new one only adds an empty cell to each earlier row.
#[derive(Clone, Copy)]
pub enum Table {
    Nodes,
    Events,
    Requests,
    Changes,
}

impl Table {
    pub fn file_name(self) -> &'static str {
        ["nodes.csv", "events.csv", "requests.csv", "changes.csv"][self as usize]
    }

    pub fn header(self, catalog: &Catalog) -> String {
        let own = match self {
            Self::Nodes => format!("name,{NODE_SPEC}"),
            Self::Events => format!("time,node,event,timeout,{NODE_SPEC}"),
            Self::Requests => format!(
                "name,arrival,duration,pinned_to,priority,running_on,recorded_on,recorded_wait,leaves_after,cut_short,not_modelled,estimate,gang,gang_size,within,preemption_policy,arrival_order,{DESCRIPTION}"
            ),
            Self::Changes => format!("name,after,{DESCRIPTION}"),
        };
        let named = catalog.resources.iter().skip(GPU + 1).map(|name| format!("resource:{name}"));
        line(own.split(',').chain(["cpu", "memory", "gpu"]).map(str::to_owned).chain(named))
    }
}

/// What became of a pod. Its times are in microseconds.
#[derive(Default)]
pub struct PodHistory<'a> {
    /// Absent in a snapshot.
    pub arrival: Option<Time>,
    pub duration: Option<Time>,
    pub ran_on: Option<&'a str>,
    pub waited: Time,
    /// It was running at the start.
    pub was_there: bool,
    pub is_daemon: bool,
    pub leaves_after: Option<Time>,
    pub cut_short: Option<&'a str>,
    pub not_modelled: Option<&'a str>,
    pub gang: Option<&'a GangFacts>,
    /// It breaks a tie between equal arrivals.
    pub order: Option<u64>,
}

/// Writes rows with the names of one catalog.
pub struct Rows<'a> {
    pub catalog: &'a Catalog,
}

impl Rows<'_> {
    pub fn node(&self, spec: &NodeSpec) -> String {
        line([spec.name.to_string()].into_iter().chain(self.node_spec(spec)))
    }

    /// Only a `change` has a spec.
    pub fn event(&self, time: Time, node: &str, event: &str, spec: Option<&NodeSpec>) -> String {
        let own = [
            timestamp(time),
            node.into(),
            event.into(),
            if event == "drain" { "never" } else { "" }.into(),
        ];
        let empty =
            || vec![String::new(); NODE_SPEC.split(',').count() + self.catalog.resources.len()];
        line(own.into_iter().chain(spec.map_or_else(empty, |spec| self.node_spec(spec).collect())))
    }

    /// `policy` is the one that it names for itself.
    pub fn request(&self, request: &Request, policy: &str, history: &PodHistory) -> String {
        let is_pinned = history.is_daemon || history.not_modelled.is_some();
        let node_if =
            |is_shown: bool| history.ran_on.filter(|_| is_shown).unwrap_or_default().to_owned();
        let own = [
            request.name.to_string(),
            history.arrival.map_or("0".into(), timestamp),
            seconds(history.duration),
            node_if(is_pinned),
            request.priority.to_string(),
            node_if(history.was_there && !is_pinned),
            node_if(true),
            seconds(history.ran_on.map(|_| history.waited)),
            seconds(history.leaves_after),
            history.cut_short.unwrap_or_default().into(),
            history.not_modelled.unwrap_or_default().into(),
            // That a service never ends follows from its owner.
            seconds(Some(request.estimate).filter(|estimate| (1..NEVER).contains(estimate))),
            history.gang.map_or_default(|gang| gang.name.clone()),
            history.gang.and_then(|gang| gang.size).map_or_default(|size| size.to_string()),
            history.gang.map_or_default(|gang| gang.within.clone()),
            if request.never_preempts { "Never" } else { "" }.into(),
            history.order.map_or_default(|order| order.to_string()),
        ];
        line(own.into_iter().chain(self.description(request, policy, history.is_daemon)))
    }

    pub fn change(&self, request: &Request, policy: &str, after: Time) -> String {
        line(
            [request.name.to_string(), seconds(Some(after))]
                .into_iter()
                .chain(self.description(request, policy, false)),
        )
    }

    fn node_spec(&self, spec: &NodeSpec) -> impl Iterator<Item = String> {
        let (model, partition) =
            (self.catalog.models.get(spec.model), self.catalog.partitions.get(spec.partition));
        // An annotation is free text, and a cell has no way to keep a `|` inside a value.
        let annotations =
            spec.annotations.iter().filter(|(_, value)| !value.contains('|')).collect();
        [
            model.into(),
            partition.into(),
            pairs(&spec.labels),
            joined(&spec.taints),
            pairs(&annotations),
        ]
        .into_iter()
        .chain(self.amounts(&spec.capacity))
    }

    fn description(
        &self,
        Request { shape, tags, .. }: &Request,
        policy: &str,
        is_daemon: bool,
    ) -> impl Iterator<Item = String> {
        let no_rules = (NodeRules::default(), PodRules::default());
        let (on_nodes, on_pods) = (
            shape.rules.as_deref().unwrap_or(&no_rules.0),
            tags.rules.as_deref().unwrap_or(&no_rules.1),
        );
        let preferred = on_nodes
            .preferred
            .iter()
            .map(|(weight, rule)| Preference { weight: Some(*weight), rule });
        let cells = [
            tags.queue.to_string(),
            policy.into(),
            tags.namespace.to_string(),
            tags.owner.chars().take(400).collect(),
            joined(shape.models.iter().map(|model| self.catalog.models.get(*model))),
            self.catalog.partitions.get(shape.partition).into(),
            pairs(&shape.selector),
            pairs(&tags.labels),
            if is_daemon { "daemon" } else { "pod" }.into(),
            joined(&on_nodes.tolerations),
            joined(
                on_nodes
                    .affinity
                    .iter()
                    .map(|rule| Preference { weight: None, rule })
                    .chain(preferred),
            ),
            joined(&on_nodes.volume_affinity),
            joined(&on_pods.affinity),
            joined(&on_pods.anti_affinity),
            joined(&on_pods.spread),
            joined(&on_pods.host_ports),
            joined(&on_pods.service.0),
            joined(on_pods.namespace_labels.iter().map(|(key, value)| format!("{key}={value}"))),
            if on_pods.is_terminating { "true" } else { "" }.into(),
            on_nodes.obstacle.clone().unwrap_or_default(),
        ];
        cells.into_iter().chain(self.amounts(&shape.demand))
    }

    fn amounts(&self, amounts: &Amounts) -> impl Iterator<Item = String> {
        (0..self.catalog.resources.len()).map(|resource| match (resource, amounts.of(resource)) {
            (CPU, amount) => format!("{amount}m"),
            (MEMORY, amount) => format!("{amount}B"),
            (GPU, amount) => (amount / WHOLE_DEVICE).to_string(),
            (_, amount) => amount.to_string(),
        })
    }
}

fn timestamp(time: Time) -> String {
    jiff::Timestamp::from_microsecond(time)
        .map_or_else(|_| String::new(), |time| format!("{time:.6}"))
}

fn seconds(time: Option<Time>) -> String {
    csv_row::seconds(time.map(|time| time.max(0)))
}

fn pairs(labels: &Labels) -> String {
    joined(labels.iter().map(|(key, value)| format!("{key}={value}")))
}
