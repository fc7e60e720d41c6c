//! Puts a pod's placement rules in the engine's terms.

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::objects::{Pod, PodSpec};
use crate::cluster::rules::{
    HostPort, NAMESPACE_NAME, NodeRules, Operator, PodRules, PodTerm, Preference, Requirement,
    Selector, Spread, Toleration,
};

/// `None` for one that kube-scheduler cannot parse, and so lets match nothing.
fn requirement(key: &str, operator: &str, values: &Option<Vec<String>>) -> Option<Requirement> {
    let values = values.clone().unwrap_or_default();
    let operator = match operator {
        "In" => Operator::In(values),
        "NotIn" => Operator::NotIn(values),
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::GreaterThan(values.first()?.parse().ok()?),
        "Lt" => Operator::LessThan(values.first()?.parse().ok()?),
        _ => return None,
    };
    Some(Requirement { key: key.to_owned(), operator })
}

/// An empty term matches no node.
pub fn node_term(term: &NodeSelectorTerm) -> Selector {
    let stated = term.match_expressions.iter().chain(&term.match_fields).flatten();
    let read = stated.map(|NodeSelectorRequirement { key, operator, values }| {
        requirement(key, operator, values)
    });
    read.collect::<Option<Vec<_>>>()
        .filter(|read| !read.is_empty())
        .map_or_else(Selector::nothing, Selector)
}

/// An absent selector matches nothing, and an empty one everything.
pub fn label_selector(selector: Option<&LabelSelector>) -> Selector {
    let Some(LabelSelector { match_labels, match_expressions }) = selector else {
        return Selector::nothing();
    };
    let labels =
        match_labels.iter().flatten().map(|(key, value)| Some(Requirement::equals(key, value)));
    let expressions = match_expressions
        .iter()
        .flatten()
        .map(|each| requirement(&each.key, &each.operator, &each.values));
    labels.chain(expressions).collect::<Option<_>>().map_or_else(Selector::nothing, Selector)
}

pub fn of_pod_about_nodes(spec: &PodSpec) -> NodeRules {
    let tolerations = spec.tolerations.iter().map(|toleration| Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        value: (toleration.operator.as_deref() != Some("Exists"))
            .then(|| toleration.value.clone().unwrap_or_default()),
        effect: toleration.effect.as_ref().and_then(|effect| effect.parse().ok()),
    });
    let affinity = spec.affinity.node_affinity.iter();
    let required = affinity
        .clone()
        .flat_map(|rules| &rules.required_during_scheduling_ignored_during_execution);
    let preferred = affinity
        .flat_map(|rules| &rules.preferred_during_scheduling_ignored_during_execution)
        .flatten();
    NodeRules {
        is_pod: true,
        tolerations: tolerations.collect(),
        affinity: required
            .flat_map(|selector| &selector.node_selector_terms)
            .map(node_term)
            .collect(),
        preferred: preferred.map(|term| (term.weight, node_term(&term.preference))).collect(),
        ..NodeRules::default()
    }
}

/// The apiserver has merged a term's `matchLabelKeys` into its selector.
fn pod_terms(
    required: &Option<Vec<PodAffinityTerm>>,
    preferred: &Option<Vec<WeightedPodAffinityTerm>>,
) -> Vec<Preference<PodTerm>> {
    let preferred =
        preferred.iter().flatten().map(|term| (Some(term.weight), &term.pod_affinity_term));
    let terms = required.iter().flatten().map(|term| (None, term)).chain(preferred).map(
        |(weight, term)| {
            let listed = term.namespaces.clone().filter(|names| !names.is_empty());
            let listed = listed.map(|names| {
                Selector(vec![Requirement {
                    key: NAMESPACE_NAME.into(),
                    operator: Operator::In(names),
                }])
            });
            let selected =
                term.namespace_selector.as_ref().map(|selector| label_selector(Some(selector)));
            let rule = PodTerm {
                selector: label_selector(term.label_selector.as_ref()),
                namespaces: listed.into_iter().chain(selected).collect(),
                topology_key: term.topology_key.clone(),
            };
            Preference { weight, rule }
        },
    );
    terms.collect()
}

pub fn of_pod_about_pods(Pod { metadata, spec, .. }: &Pod) -> PodRules {
    let spread = spec.topology_spread_constraints.iter().map(|constraint| {
        let mut selector = label_selector(constraint.label_selector.as_ref());
        for key in constraint.match_label_keys.iter().flatten() {
            let own = metadata.labels.get(key).map(|value| Requirement::equals(key, value));
            selector.0.extend(own.filter(|own| !selector.0.contains(own)));
        }
        let rule = Spread {
            min_domains: constraint.min_domains.unwrap_or(1).max(1) as u32,
            honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
            ..Spread::over(&constraint.topology_key, constraint.max_skew.max(1) as u32, selector)
        };
        Preference {
            weight: (constraint.when_unsatisfiable == "ScheduleAnyway").then_some(1),
            rule,
        }
    });
    let sidecars =
        spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
    let host_ports =
        spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports).filter_map(
            |port| {
                let number = if port.host_port == 0 && spec.host_network {
                    port.container_port
                } else {
                    port.host_port
                };
                (number > 0).then(|| HostPort::new(&port.host_ip, &port.protocol, number))
            },
        );
    let (attracting, repelling) =
        (spec.affinity.pod_affinity.as_ref(), spec.affinity.pod_anti_affinity.as_ref());
    PodRules {
        affinity: attracting.map_or_else(Vec::new, |terms| {
            pod_terms(
                &terms.required_during_scheduling_ignored_during_execution,
                &terms.preferred_during_scheduling_ignored_during_execution,
            )
        }),
        anti_affinity: repelling.map_or_else(Vec::new, |terms| {
            pod_terms(
                &terms.required_during_scheduling_ignored_during_execution,
                &terms.preferred_during_scheduling_ignored_during_execution,
            )
        }),
        spread: spread.collect(),
        host_ports: host_ports.collect(),
        is_terminating: !metadata.deletion_timestamp.is_empty(),
        ..PodRules::default()
    }
}
