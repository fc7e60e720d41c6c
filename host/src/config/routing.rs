//! `[queues.NAME]`, and which queue and policy a request may have.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::policies::{PolicyConfig, find_deciding};
use super::section::Section;
use crate::cluster::PolicyId;
use crate::problem::Problem;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Routing {
    pub queues: IndexMap<String, QueueConfig>,
    /// The queue of each namespace that has one.
    namespaces: IndexMap<String, String>,
    /// The policies that a pod's annotation can choose.
    selectable: IndexMap<String, PolicyId>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct QueueConfig {
    pub policy: Option<PolicyId>,
    /// It takes only the namespaces that it lists.
    lists_namespaces: bool,
}

/// What a pod gets of the queue and the policy that its annotations ask for.
#[derive(Debug, PartialEq)]
pub struct Route<'a> {
    pub queue: Option<&'a str>,
    pub own_policy: Option<PolicyId>,
    /// An annotation was ignored.
    pub is_overruled: bool,
}

impl Routing {
    pub(super) fn read(mut section: Section, policies: &[PolicyConfig]) -> Self {
        let selectable = policies.iter().enumerate().filter(|(_, policy)| policy.selectable);
        let selectable = selectable.map(|(id, policy)| (policy.name().to_owned(), id)).collect();
        let mut routing = Self { selectable, ..Self::default() };
        for name in section.keys() {
            let mut table = section.section(&name);
            let policy = table.checked("policy", |name: String| find_deciding(policies, &name));
            let namespaces: Option<Vec<String>> = table.get("namespaces");
            for (index, namespace) in namespaces.iter().flatten().enumerate() {
                if namespace.is_empty()
                    || namespace.contains(['*', ',', '|'])
                    || namespace.trim() != namespace
                {
                    let problem =
                        Problem::new(format!("`{namespace}` is not the name of one namespace"));
                    table.refuse_entry(
                        "namespaces",
                        index,
                        problem.help("list each by its whole name"),
                    );
                }
                let queue = routing.namespaces.entry(namespace.clone()).or_insert(name.clone());
                if *queue != name {
                    let message = format!("namespace `{namespace}` is in queue `{queue}` already");
                    table.refuse_entry("namespaces", index, Problem::new(message));
                }
            }
            routing
                .queues
                .insert(name, QueueConfig { policy, lists_namespaces: namespaces.is_some() });
        }
        routing
    }

    pub fn policy_of(&self, queue: &str) -> Option<PolicyId> {
        self.queues.get(queue)?.policy
    }

    /// The policies that a pod can reach, beside the default.
    pub fn policies_for_pods(&self) -> impl Iterator<Item = PolicyId> {
        self.queues
            .values()
            .filter_map(|queue| queue.policy)
            .chain(self.selectable.values().copied())
    }

    /// The queue of a row in a table. The operator wrote that, so only its namespace overrules it.
    pub fn queue_for_row(&self, namespace: &str, named: &str) -> Option<&str> {
        self.queue(namespace, Some(named), |queue| !queue.lists_namespaces || namespace.is_empty())
    }

    /// Anyone who can create a pod writes its annotations, so they choose only what is selectable.
    pub fn for_pod(&self, namespace: &str, queue: Option<&str>, policy: Option<&str>) -> Route<'_> {
        let is_selectable = |policy: PolicyId| self.selectable.values().any(|id| *id == policy);
        let granted = self.queue(namespace, queue, |queue| {
            !queue.lists_namespaces && queue.policy.is_none_or(is_selectable)
        });
        let own_policy = policy.and_then(|name| self.selectable.get(name).copied());
        let is_overruled =
            (queue.is_some() && granted != queue) || policy.is_some() != own_policy.is_some();
        Route { queue: granted, own_policy, is_overruled }
    }

    fn queue(
        &self,
        namespace: &str,
        named: Option<&str>,
        is_open: impl Fn(&QueueConfig) -> bool,
    ) -> Option<&str> {
        let by_name = || self.queues.get_key_value(named?).filter(|(_, queue)| is_open(queue));
        self.namespaces.get(namespace).or_else(|| Some(by_name()?.0)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::config;

    #[test]
    fn annotations_choose_only_what_the_operator_has_opened() {
        let config = config(
            "default_policy = 'usual'
             policies = { usual.plugin = 'a', open = { plugin = 'a', selectable = true }, private.plugin = 'a' }
             queues.ads = { policy = 'private', namespaces = ['ads'] }
             queues.vip.policy = 'private'
             queues.free.policy = 'open'
             queues.plain = {}",
        );
        for (namespace, queue, policy, expected) in [
            ("web", None, None, (None, None, false)),
            ("web", None, Some("open"), (None, Some(1), false)),
            ("web", None, Some("private"), (None, None, true)),
            ("web", None, Some("unknown"), (None, None, true)),
            ("web", Some("free"), None, (Some("free"), None, false)),
            ("web", Some("plain"), None, (Some("plain"), None, false)),
            ("web", Some("vip"), None, (None, None, true)),
            ("web", Some("ads"), None, (None, None, true)),
            ("ads", None, None, (Some("ads"), None, false)),
            ("ads", Some("ads"), None, (Some("ads"), None, false)),
            ("ads", Some("free"), None, (Some("ads"), None, true)),
        ] {
            let route = config.routing.for_pod(namespace, queue, policy);
            let found = (route.queue, route.own_policy, route.is_overruled);
            assert_eq!(found, expected, "{namespace} {queue:?} {policy:?}");
        }
        for (namespace, queue, expected) in [
            ("web", "vip", Some("vip")),
            ("web", "ads", None),
            ("", "ads", Some("ads")),
            ("ads", "", Some("ads")),
            ("ads", "vip", Some("ads")),
        ] {
            assert_eq!(
                config.routing.queue_for_row(namespace, queue),
                expected,
                "{namespace} {queue}"
            );
        }
    }
}
