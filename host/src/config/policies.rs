//! `[policies.NAME]`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::composition::{self, Composition, Names};
use super::plugins::{PluginConfig, check_name, plugin, refuse_excess};
use super::section::Section;
use crate::cluster::{PolicyId, Time};
use crate::failure::Culprit;
use crate::problem::{Problem, suggest};

/// The keys that only a table with `plugin` takes, beside [`Sorting::KEYS`].
const PLUGIN_KEYS: [&str; 3] = ["config", "sha256", "expected_workload"];

#[derive(Serialize, Deserialize)]
pub struct PolicyConfig {
    pub plugin: PluginConfig,
    pub composition: Composition,
    #[serde(with = "crate::os_path::optional")]
    pub expected_workload: Option<PathBuf>,
    pub sorting: Sorting,
    pub shadow: bool,
    /// Live, a pod's annotation can choose it.
    pub selectable: bool,
    /// Some `filters` names it, so it only forbids and is never in charge.
    pub is_filter: bool,
    /// No table lists it.
    pub is_implied: bool,
    /// Until a worker has looked, each is taken to place.
    pub roles: Roles,
}

/// What a policy can be in charge of.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Roles {
    pub places: bool,
    pub orders: bool,
}

impl Default for Roles {
    fn default() -> Self {
        Self { places: true, orders: false }
    }
}

impl PolicyConfig {
    pub fn of(plugin: PluginConfig) -> Self {
        Self {
            plugin,
            composition: Composition::default(),
            expected_workload: None,
            sorting: Sorting::default(),
            shadow: false,
            selectable: false,
            is_filter: false,
            is_implied: false,
            roles: Roles::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.plugin.name
    }

    /// Whether it can be in charge of a request.
    pub fn decides(&self) -> bool {
        self.roles.places && !self.shadow && !self.is_filter
    }

    pub fn is_required(&self) -> bool {
        self.composition.required.unwrap_or(self.is_filter)
    }

    pub fn culprit(&self) -> Culprit {
        let source = self.plugin.source.as_deref().unwrap_or(self.composition.scoring.key());
        Culprit { kind: "policy".into(), instance: self.name().into(), plugin: source.into() }
    }
}

/// How the list of a sorted policy is kept and walked.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sorting {
    pub interval: Time,
    pub prefer_ratio: f64,
    pub ignore_ratio: f64,
}

impl Sorting {
    pub const KEYS: [&str; 3] = ["sorting_interval", "prefer_ratio", "ignore_ratio"];
}

/// The policies, and the top-level `filters`.
pub(super) fn read(
    root: &mut Section,
    mut section: Section,
    interceptors: &[String],
) -> (Vec<PolicyConfig>, Vec<PolicyId>) {
    let mut names = section.keys();
    let mut tables: Vec<_> = names.iter().map(|name| section.section(name)).collect();
    refuse_excess(&mut tables, "policies");
    names.truncate(tables.len());
    let mut policies: Vec<_> =
        names.iter().zip(&mut tables).map(|(name, table)| policy(name, table)).collect();
    let shadows: Vec<_> = policies.iter().map(|policy| policy.shadow).collect();
    let names = Names { policies: &names, shadows: &shadows, interceptors };
    let (compositions, filters) = composition::read(root, &mut tables, &names);

    for filter in compositions.iter().flat_map(|each| &each.filters).chain(&filters) {
        policies[*filter].is_filter = true;
    }
    for ((policy, composition), table) in policies.iter_mut().zip(compositions).zip(&tables) {
        policy.composition = composition;
        if let (true, Err(problem)) = (policy.selectable, check_decides(policy)) {
            table.refuse("selectable", problem);
        }
    }
    (policies, filters)
}

fn policy(name: &str, table: &mut Section) -> PolicyConfig {
    let is_combined = !table.has("plugin") && (table.has("rank") || table.has("blend"));
    let policy = if is_combined { combined(name, table) } else { with_plugin(name, table) };
    let (shadow, selectable) = (table.get("shadow"), table.get("selectable"));
    PolicyConfig { shadow: shadow == Some(true), selectable: selectable == Some(true), ..policy }
}

fn combined(name: &str, table: &mut Section) -> PolicyConfig {
    check_name(name, table);
    for key in PLUGIN_KEYS.into_iter().chain(Sorting::KEYS) {
        if table.has(key) {
            let problem = Problem::new("applies only to a table with `plugin`");
            table.refuse(key, problem.help("move it to the member that it is for"));
            table.get::<serde_json::Value>(key);
        }
    }
    PolicyConfig::of(PluginConfig {
        source: None,
        ..PluginConfig::implied(name, "", table.at.clone())
    })
}

fn with_plugin(name: &str, table: &mut Section) -> PolicyConfig {
    let [interval, prefer, ignore] = Sorting::KEYS;
    let sorting = Sorting {
        interval: table.duration(interval).unwrap_or(0),
        prefer_ratio: table
            .number(prefer, "from 0 to 1", |ratio| (0.0..=1.0).contains(&ratio))
            .unwrap_or(0.0),
        ignore_ratio: table
            .number(ignore, "at least 0 and below 1", |ratio| (0.0..1.0).contains(&ratio))
            .unwrap_or(0.0),
    };
    if sorting.prefer_ratio + sorting.ignore_ratio > 1.0 + 1e-12 {
        table.refuse(ignore, Problem::new("together with `prefer_ratio`, it must be at most 1"));
    }
    let policy = PolicyConfig::of(plugin(name.to_owned(), table));
    PolicyConfig { expected_workload: table.path("expected_workload"), sorting, ..policy }
}

pub(super) fn find<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<PolicyId, Problem> {
    let found = names.clone().position(|known| known == name);
    found.ok_or_else(|| {
        Problem::new(format!("there is no policy `{name}`"))
            .help(format!("{}; each policy is a [policies.NAME] table", suggest(name, names)))
    })
}

/// A policy that can be in charge of a request.
pub(super) fn find_deciding(policies: &[PolicyConfig], name: &str) -> Result<PolicyId, Problem> {
    let id = find(policies.iter().map(PolicyConfig::name), name)?;
    check_decides(&policies[id]).map(|()| id)
}

pub(super) fn check_decides(policy: &PolicyConfig) -> Result<(), Problem> {
    let name = policy.name();
    match (policy.is_filter, policy.shadow) {
        (true, _) => Err(Problem::new(format!("policy `{name}` is a filter, and places nothing"))
            .help("to use its scores too, add another instance of its plugin")),
        (_, true) => Err(Problem::new(format!("policy `{name}` is a shadow, and decides nothing"))),
        _ => Ok(()),
    }
}
