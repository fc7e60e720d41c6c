//! The config of a recording or an import. It is built from names alone: a plugin's config may hold secrets.

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;
use toml::{Table, Value};

use crate::cluster::SECOND;
use crate::config::{Composition, Config, HostConfig, PolicyConfig, Scoring, Sorting};
use crate::constraints::SoftPreferences;
use crate::import::{TIMED_SEEDS, placement_policies};
use crate::input::Manifest;
use crate::plugin::signature::PublicKey;
use crate::plugin::store::Source;

/// The default where the live config has none.
const DEFAULT: &str = "kube-default";
/// They differ only in the order of the pods.
const SNAPSHOT_SEEDS: i64 = 3;

/// Every policy and queue of every config that has served.
#[derive(Default)]
pub struct RecordedConfig {
    policies: IndexMap<String, Table>,
    queues: IndexMap<String, Option<String>>,
    default: Option<String>,
    queue_policy: Option<String>,
    preemption: bool,
    filters: Vec<String>,
    seed: u64,
    /// What `[host]` says of where code may come from, since a replay loads the same plugins.
    host: Table,
    pub prices: IndexMap<String, f64>,
    soft_preferences: SoftPreferences,
    /// The shadows and the filters.
    not_deciding: BTreeSet<String>,
    had_config: BTreeSet<String>,
    pub need_config: BTreeSet<String>,
}

impl RecordedConfig {
    pub fn add(&mut self, config: &Config) {
        let name_of = |id: usize| config.policies[id].plugin.name.clone();
        for (id, policy) in
            config.policies.iter().enumerate().filter(|(id, _)| Some(*id) != config.last_resort)
        {
            if policy.plugin.config.as_object().is_some_and(|values| !values.is_empty()) {
                self.had_config.insert(name_of(id));
            }
            if policy.decides() {
                self.not_deciding.remove(&name_of(id));
            } else {
                self.not_deciding.insert(name_of(id));
            }
            self.policies.insert(name_of(id), table_of(config, policy));
        }
        let queues = config.routing.queues.iter();
        self.queues.extend(queues.map(|(name, queue)| (name.clone(), queue.policy.map(name_of))));
        self.filters = config.filters.iter().copied().map(name_of).collect();
        (self.queue_policy, self.preemption) =
            (config.queue_policy.map(name_of), config.preemption);
        let HostConfig { trusted_keys, plain_http_registries: plain, .. } = &config.host;
        let keys =
            trusted_keys.as_ref().map(|keys| Vec::from_iter(keys.iter().map(PublicKey::as_str)));
        self.host = Table::from_iter(keys.map(|keys| ("trusted_keys".into(), keys.into())));
        self.host.extend(
            (!plain.is_empty()).then(|| ("plain_http_registries".into(), plain.clone().into())),
        );
        self.prices.clone_from(&config.what_if.prices);
        self.soft_preferences = config.kubernetes.soft_preferences;
        (self.default, self.seed) = (
            config.default_policy.filter(|id| Some(*id) != config.last_resort).map(name_of),
            config.seed,
        );
    }

    /// The policies whose `config` is not in the text.
    pub fn configs_left_out(&self) -> Vec<String> {
        self.had_config.iter().cloned().collect()
    }

    /// Whether a request or a queue of the recording can name the policy.
    pub fn takes_requests(&self, name: &str) -> bool {
        self.has_policy(name) && !self.not_deciding.contains(name)
    }

    /// One that is made of others needs them all. It can do without a filter, with a warning.
    fn has_policy(&self, name: &str) -> bool {
        let Some(table) = self.policies.get(name) else { return false };
        let ranked = table
            .get("rank")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let blended =
            table.get("blend").and_then(Value::as_table).into_iter().flat_map(Table::keys);
        !self.need_config.contains(name)
            && ranked.chain(blended.map(String::as_str)).all(|member| self.has_policy(member))
    }

    pub fn text(&self, is_snapshot: bool) -> String {
        let own =
            self.policies.iter().filter(|(name, _)| self.has_policy(name)).map(|(name, table)| {
                let mut table = table.clone();
                if let Some(Value::Array(filters)) = table.get_mut("filters") {
                    filters
                        .retain(|filter| filter.as_str().is_some_and(|name| self.has_policy(name)));
                }
                table.retain(|key, value| {
                    key != "fallback" || value.as_str().is_some_and(|name| self.has_policy(name))
                });
                (name.clone(), table.into())
            });
        let bundled = placement_policies().into_iter().filter(|(name, _)| !self.has_policy(name));
        let queues = self.queues.iter().map(|(name, policy)| {
            let policy = policy
                .iter()
                .filter(|policy| self.takes_requests(policy))
                .map(|policy| ("policy".to_owned(), policy.as_str().into()));
            (name.clone(), policy.collect::<Table>().into())
        });
        let default =
            self.default.as_deref().filter(|name| self.has_policy(name)).unwrap_or(DEFAULT);
        let (mut cluster, mut workload) =
            (toml::toml! { nodes = "nodes.csv" }, toml::toml! { requests = "requests.csv" });
        if !is_snapshot {
            cluster.insert("events".into(), "events.csv".into());
            workload.insert("changes".into(), "changes.csv".into());
        }
        let prices = self.prices.iter().map(|(name, price)| (name.clone(), Value::from(*price)));
        cluster.extend(
            (!self.prices.is_empty())
                .then(|| ("prices".to_owned(), prices.collect::<Table>().into())),
        );
        let mut root = toml::toml! {
            recording = (Manifest::FILE_NAME)
            default_policy = default
            seed = (i64::try_from(self.seed).unwrap_or(0))
            seeds = (if is_snapshot { SNAPSHOT_SEEDS } else { TIMED_SEEDS })
            cluster = cluster
            workload = workload
            policies = (own.chain(bundled).collect::<Table>())
        };
        root.extend((!self.host.is_empty()).then(|| ("host".to_owned(), self.host.clone().into())));
        let queue_policy = self.queue_policy.as_deref().filter(|name| self.has_policy(name));
        root.extend(queue_policy.map(|name| ("queue_policy".to_owned(), name.into())));
        root.extend(self.preemption.then(|| ("preemption".to_owned(), true.into())));
        let stated = SoftPreferences::NAMES[1..]
            .iter()
            .find(|(_, setting)| *setting == self.soft_preferences);
        root.extend(stated.map(|(name, _)| {
            ("kubernetes".to_owned(), toml::toml! { soft_preferences = (*name) }.into())
        }));
        let filters: Vec<_> =
            self.filters.iter().filter(|name| self.has_policy(name)).cloned().collect();
        root.extend((!filters.is_empty()).then(|| ("filters".to_owned(), filters.into())));
        root.extend(
            (!self.queues.is_empty())
                .then(|| ("queues".to_owned(), queues.collect::<Table>().into())),
        );

        let warnings = self.had_config.iter().map(|name| match self.has_policy(name) {
            true => format!("# The `config` of policy `{name}` is not recorded. Until you add it, the policy runs on its defaults.\n"),
            false => format!("# Policy `{name}` is left out, since it needs its `config`, which is not recorded.\n"),
        });
        format!("# Written by Berth. Try: berth compare\n{}\n{root}", warnings.collect::<String>())
    }
}

/// A recording is in another directory than the config that named the file.
fn absolute(path: &Path) -> Option<Value> {
    std::path::absolute(path).ok().map(|path| path.display().to_string().into())
}

/// All that says how a policy places, but its `config`.
fn table_of(config: &Config, policy: &PolicyConfig) -> Table {
    let name_of = |id: &usize| config.policies[*id].name().to_owned();
    let names = |ids: &[usize]| Value::from(ids.iter().map(name_of).collect::<Vec<_>>());
    let Composition { scoring, filters, fallback, required } = &policy.composition;
    let source = policy.plugin.source.as_deref().unwrap_or_default();
    let value = match scoring {
        Scoring::Plugin => match Source::parse(source, config.document.file.directory()) {
            Ok(Source::File(path)) => absolute(&path).unwrap_or(source.into()),
            _ => source.into(),
        },
        Scoring::Rank(members) => names(members),
        Scoring::Blend(weights) => weights
            .iter()
            .map(|(id, weight)| (name_of(id), (*weight).into()))
            .collect::<Table>()
            .into(),
    };
    let mut table = Table::from_iter([(scoring.key().to_owned(), value)]);
    table.extend((!filters.is_empty()).then(|| ("filters".to_owned(), names(filters))));
    table.extend(policy.plugin.sha256.clone().map(|hash| ("sha256".to_owned(), hash.into())));
    let expected = policy.expected_workload.as_deref().and_then(absolute);
    table.extend(expected.map(|path| ("expected_workload".to_owned(), path)));
    table.extend(fallback.as_ref().map(|id| ("fallback".to_owned(), name_of(id).into())));
    table.extend(required.map(|is_required| ("required".to_owned(), is_required.into())));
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
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn a_policy_keeps_the_workload_that_it_expects() {
        let mut recorded = RecordedConfig::default();
        recorded.add(&config("policies.p = { plugin = 'fgd', expected_workload = 'mix.csv' }"));
        let written: Table = recorded.text(false).parse().unwrap();
        let path = written["policies"]["p"]["expected_workload"].as_str().unwrap();
        assert_eq!(Path::new(path), std::env::current_dir().unwrap().join("mix.csv"));
    }
}
