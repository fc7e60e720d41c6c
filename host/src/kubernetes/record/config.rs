//! The config of a recording. It is built from names alone: a plugin's config may hold secrets.

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;
use toml::Table;

use crate::cluster::SECOND;
use crate::config::{Config, Sorting, resolve_path};
use crate::plugin::store::as_name;

/// What is worth trying on any cluster. The first is the default where the live config has none.
const BUNDLED: [&str; 4] = ["kube-default", "best-fit", "spread", "balance"];

const PREFACE: &str = "\
# Recorded by `berth serve`. Try: berth compare
# A replay leaves out taints, affinity, topology spread, ports, volumes, quotas and preemption.
";

/// Every policy and queue of every config that has served.
#[derive(Default)]
pub struct RecordedConfig {
    policies: IndexMap<String, Table>,
    queues: IndexMap<String, Option<String>>,
    default: Option<String>,
    seed: u64,
    shadows: BTreeSet<String>,
    had_config: BTreeSet<String>,
    pub need_config: BTreeSet<String>,
}

impl RecordedConfig {
    pub fn add(&mut self, config: &Config) {
        let name_of = |id: usize| config.policies[id].plugin.name.clone();
        for (id, policy) in
            config.policies.iter().enumerate().filter(|(id, _)| Some(*id) != config.last_resort)
        {
            let source = policy.plugin.source.as_deref().unwrap_or_default();
            let path = as_name(source).is_none().then(|| {
                std::path::absolute(resolve_path(
                    config.document.file.directory(),
                    Path::new(source),
                ))
            });
            let mut table = toml::toml! { plugin = (path.and_then(Result::ok).map_or(source.to_owned(), |path| path.display().to_string())) };
            let Sorting { interval, prefer_ratio, ignore_ratio } = policy.sorting;
            let sorting = Sorting::KEYS.into_iter().zip([
                interval as f64 / SECOND as f64,
                prefer_ratio,
                ignore_ratio,
            ]);
            table.extend(
                sorting
                    .filter(|(_, value)| *value > 0.0)
                    .map(|(key, value)| (key.to_owned(), value.into())),
            );
            if policy.plugin.config.as_object().is_some_and(|values| !values.is_empty()) {
                self.had_config.insert(name_of(id));
            }
            if policy.shadow {
                self.shadows.insert(name_of(id));
            } else {
                self.shadows.remove(&name_of(id));
            }
            self.policies.insert(name_of(id), table);
        }
        self.queues
            .extend(config.queues.iter().map(|(name, policy)| (name.clone(), policy.map(name_of))));
        (self.default, self.seed) = (
            config.default_policy.filter(|id| Some(*id) != config.last_resort).map(name_of),
            config.seed,
        );
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.queues.contains_key(name)
    }

    /// A shadow is a candidate in the recording, but live it took no pod that named it.
    pub fn takes_requests(&self, name: &str) -> bool {
        self.has_policy(name) && !self.shadows.contains(name)
    }

    fn has_policy(&self, name: &str) -> bool {
        self.policies.contains_key(name) && !self.need_config.contains(name)
    }

    pub fn text(&self) -> String {
        let own = self
            .policies
            .iter()
            .filter(|(name, _)| self.has_policy(name))
            .map(|(name, table)| (name.clone(), table.clone().into()));
        let bundled = BUNDLED
            .into_iter()
            .filter(|name| !self.has_policy(name))
            .map(|name| (name.to_owned(), toml::toml! { plugin = name }.into()));
        let queues = self.queues.iter().map(|(name, policy)| {
            let policy = policy
                .iter()
                .filter(|policy| self.has_policy(policy))
                .map(|policy| ("policy".to_owned(), policy.as_str().into()));
            (name.clone(), policy.collect::<Table>().into())
        });
        let default =
            self.default.as_deref().filter(|name| self.has_policy(name)).unwrap_or(BUNDLED[0]);
        let mut root = toml::toml! {
            default_policy = default
            seed = (i64::try_from(self.seed).unwrap_or(0))
            cluster = { nodes = "nodes.csv", events = "events.csv" }
            workload = { requests = "requests.csv" }
            policies = (own.chain(bundled).collect::<Table>())
        };
        root.extend(
            (!self.queues.is_empty())
                .then(|| ("queues".to_owned(), queues.collect::<Table>().into())),
        );

        let warnings = self.had_config.iter().map(|name| match self.has_policy(name) {
            true => format!("# The `config` of policy `{name}` is not recorded. Until you add it, the policy runs on its defaults.\n"),
            false => format!("# Policy `{name}` is left out, since it needs its `config`, which is not recorded.\n"),
        });
        format!("{PREFACE}{}\n{root}", warnings.collect::<String>())
    }
}
