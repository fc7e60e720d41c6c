//! The config file. Reading it goes on past mistakes, so that all are reported at once.

mod composition;
mod document;
mod host;
mod inputs;
mod kubernetes;
mod plugins;
mod policies;
mod routing;
mod section;
mod what_if;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use composition::{Composition, Scoring, reachable};
pub use document::{ConfigFile, Document, Pointer, resolve_path};
pub use host::HostConfig;
pub use inputs::{ColumnMapping, Mode, Source, TableFile, Workload};
pub use kubernetes::{KubernetesConfig, LiveMode};
pub use plugins::{InterceptorConfig, OnFailure, PluginConfig};
pub use policies::{PolicyConfig, Roles, Sorting};
pub use routing::{Route, Routing};
use section::Section;
pub use section::unknown_key;
pub use what_if::{MAX_PRICE, WhatIf};

use crate::cluster::PolicyId;
use crate::plugin::store::Finder;
use crate::problem::Problem;

/// Live, this decides when no configured policy can. It is what the cluster would do without Berth.
pub const LAST_RESORT: &str = "kube-default";
pub const MAX_SEEDS: u64 = 1000;
pub const BUNDLED_QUEUE_POLICIES: [&str; 4] = ["fifo", "easy", "fair-share", "forecast"];
/// That of `mode = "scheduler"`.
const DEFAULT_QUEUE_POLICY: &str = "easy";

/// It is parsed once, by the supervisor, and travels to each worker as it is.
#[derive(Serialize, Deserialize)]
pub struct Config {
    pub document: Document,
    pub seed: u64,
    /// How many `compare` uses.
    pub seeds: u64,
    pub nodes: Option<TableFile>,
    pub events: Option<TableFile>,
    pub what_if: WhatIf,
    pub workload: Workload,
    /// The manifest of the tables, if Berth wrote them.
    #[serde(with = "crate::os_path::optional")]
    pub recording: Option<PathBuf>,
    pub policies: Vec<PolicyConfig>,
    pub default_policy: Option<PolicyId>,
    pub queue_policy: Option<PolicyId>,
    pub preemption: bool,
    /// They hold for every request, whichever policy decides.
    pub filters: Vec<PolicyId>,
    pub routing: Routing,
    /// The system ones first.
    pub interceptors: Vec<InterceptorConfig>,
    pub host: HostConfig,
    pub extended_metrics: bool,
    pub kubernetes: KubernetesConfig,
    /// Live: the instance of [`LAST_RESORT`], which decides when no other policy can.
    pub last_resort: Option<PolicyId>,
}

impl Config {
    /// Fails only if the text is not TOML. Other mistakes come back beside all that could be read.
    pub fn parse(file: ConfigFile) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let mut problems = Vec::new();
        let (document, table) = Document::parse(file, &mut problems)?;
        let problems = RefCell::new(problems);
        let mut root = Section::new(&document, &problems, Pointer::default(), table);

        let seed = root.get("seed").unwrap_or(0);
        let seeds = root.checked("seeds", |seeds: u64| match seeds {
            1..=MAX_SEEDS => Ok(seeds),
            _ => Err(Problem::new(format!("must be from 1 to {MAX_SEEDS}"))),
        });
        let recording = root.path("recording");
        let workload = inputs::workload(root.section("workload"));
        let mut cluster = root.section("cluster");
        let ((nodes, events), what_if) =
            (inputs::cluster(&mut cluster, workload.mode), WhatIf::read(&mut cluster));
        drop(cluster);
        let (policy_tables, mut host_section) = (root.section("policies"), root.section("host"));
        let listed = root.sections("interceptors");
        let interceptors = plugins::interceptors(&mut host_section, listed, &policy_tables.keys());
        let names: Vec<_> = interceptors.iter().map(|each| each.plugin.name.clone()).collect();
        let (policies, filters) = policies::read(&mut root, policy_tables, &names);
        let default_policy = root
            .checked("default_policy", |name: String| policies::find_deciding(&policies, &name));
        let queue_policy = root.checked("queue_policy", |name: String| {
            queue_policy_named(&policies, workload.mode, &name)
        });
        let preemption = root.checked("preemption", |is_on: bool| match is_on {
            true => needs_a_queue(workload.mode).map(|()| true),
            false => Ok(false),
        });
        let routing = Routing::read(root.section("queues"), &policies);
        let host = HostConfig::read(host_section);
        let extended_metrics = root.section("metrics").get("extended").unwrap_or(false);
        let kubernetes = kubernetes::kubernetes(root.section("kubernetes"));
        drop(root);

        let default_policy = default_policy.or_else(|| only_policy(&policies));
        let is_scheduler = kubernetes.mode == LiveMode::Scheduler && workload.mode == Mode::Timed;
        let mut config = Self {
            document,
            seed,
            seeds: seeds.unwrap_or(1),
            what_if,
            nodes,
            events,
            workload,
            recording,
            policies,
            default_policy,
            queue_policy: queue_policy.flatten(),
            preemption: preemption.unwrap_or(is_scheduler),
            filters,
            routing,
            interceptors,
            host,
            extended_metrics,
            kubernetes,
            last_resort: None,
        };
        if is_scheduler && queue_policy.is_none() {
            config.add_default_queue_policy();
        }
        let problems = problems.into_inner();
        // A config with mistakes still has its plugins loaded, to find theirs. A misspelt or misplaced
        // `trusted_keys` must not let code run that it was meant to stop.
        if !problems.is_empty() && config.document.has_key_like("trusted_keys") {
            config.host.trusted_keys.get_or_insert_default();
        }
        Ok((config, problems))
    }

    /// Takes note of what each policy's plugin can do, which only a worker can find out.
    pub fn set_roles(&mut self, roles: &[Roles]) {
        let listed = self.policies.iter_mut().zip(roles).filter(|(policy, _)| !policy.is_implied);
        listed.for_each(|(policy, roles)| policy.roles = *roles);
        if !self.document.has(&Pointer::default().child("default_policy")) {
            self.default_policy = only_policy(&self.policies).or(self.last_resort);
        }
    }

    /// The policy that `--queue-policy` names, or else the config's. `none` stands for none, unless a policy is called so.
    pub fn queue_policy_or_own(&self, name: Option<&str>) -> Result<Option<PolicyId>, Problem> {
        let named = |name| queue_policy_named(&self.policies, self.workload.mode, name);
        name.map_or(Ok(self.queue_policy), named)
    }

    /// Makes sure that something decides, whichever policies fail.
    pub fn add_last_resort(&mut self) {
        let id = self.add_bundled(LAST_RESORT, Roles::default());
        self.last_resort = Some(id);
        self.default_policy.get_or_insert(id);
    }

    /// Adds an instance under the plugin's name, with a number if that is taken.
    fn add_bundled(&mut self, source: &str, roles: Roles) -> PolicyId {
        let names =
            [source.to_owned()].into_iter().chain((2..).map(|number| format!("{source}-{number}")));
        let name = names
            .into_iter()
            .find(|name| self.plugins().all(|plugin| plugin.name != *name))
            .unwrap_or_default();
        let plugin =
            PluginConfig::implied(&name, source, Pointer::default().child("policies").child(&name));
        self.policies.push(PolicyConfig { roles, is_implied: true, ..PolicyConfig::of(plugin) });
        self.policies.len() - 1
    }

    fn add_default_queue_policy(&mut self) {
        let listed = self.policies.iter().position(|policy| {
            let (plugin, name) = (&policy.plugin, DEFAULT_QUEUE_POLICY);
            plugin.name == name && plugin.source.as_deref() == Some(name) && policy.decides()
        });
        let roles = Roles { places: false, orders: true };
        self.queue_policy =
            Some(listed.unwrap_or_else(|| self.add_bundled(DEFAULT_QUEUE_POLICY, roles)));
    }

    /// The problem of having nothing that decides, which only an observer can do without.
    pub fn missing_policy(&self) -> Option<Problem> {
        self.policies.iter().all(|policy| !policy.decides() || policy.is_implied).then(|| {
            let problem = Problem::new("there is no policy that decides")
                .help("add a table such as [policies.pack] with plugin = \"best-fit\"");
            self.document.at_key(&Pointer::default().child("policies"), problem)
        })
    }

    /// Any policy but a filter, for a command that puts it in charge.
    pub fn policy_named(&self, name: &str) -> Result<PolicyId, Problem> {
        let id = policies::find(self.policies.iter().map(PolicyConfig::name), name)?;
        match self.policies[id].is_filter {
            true => policies::check_decides(&self.policies[id]).map(|()| id),
            false => Ok(id),
        }
    }

    /// The policy that a row of a table names for itself.
    pub fn policy_for_request(&self, name: &str) -> Result<PolicyId, Problem> {
        policies::find_deciding(&self.policies, name)
    }

    /// The ids of the policies for which `is_wanted` holds.
    pub fn policies_where(&self, is_wanted: impl Fn(&PolicyConfig) -> bool) -> Vec<PolicyId> {
        (0..self.policies.len()).filter(|id| is_wanted(&self.policies[*id])).collect()
    }

    /// Whether some pods must wait rather than be placed without one of the policies.
    pub fn has_required_policies(&self) -> bool {
        self.policies.iter().any(PolicyConfig::is_required)
    }

    /// What `compare` puts in charge: every policy that is not only there to forbid.
    pub fn candidates(&self) -> Vec<PolicyId> {
        let mut candidates = self.policies_where(|policy| {
            !policy.is_filter
                && !policy.is_implied
                && (policy.roles.places || self.workload.mode == Mode::Timed)
        });
        candidates.retain(|id| !is_filters_fallback(&self.policies, *id) || self.is_routed_to(*id));
        candidates
    }

    /// The default, or else the first that decides.
    pub fn any_deciding(&self) -> Option<PolicyId> {
        self.default_policy.or(self.policies.iter().position(PolicyConfig::decides))
    }

    fn is_routed_to(&self, id: PolicyId) -> bool {
        self.routing.policies_for_pods().chain(self.default_policy).any(|routed| routed == id)
    }

    /// A warning for each filter whose fallback is there to place, and so may well forbid nothing.
    pub fn doubtful_fallbacks(&self) -> impl Iterator<Item = String> {
        self.policies.iter().filter(|policy| policy.is_filter).filter_map(|filter| {
            let fallback = self.policies
                [filter.composition.fallback.filter(|id| self.is_routed_to(*id))?]
            .name();
            Some(format!(
                "if the filter `{}` fails, only what its fallback `{fallback}` refuses is refused",
                filter.name()
            ))
        })
    }

    /// The problem of a config that an extender could follow only in part.
    pub fn beyond_an_extender(&self) -> Option<Problem> {
        let keys = [("queue_policy", self.queue_policy.is_some()), ("preemption", self.preemption)];
        let (key, _) = keys
            .into_iter()
            .find(|(_, is_set)| *is_set && self.kubernetes.mode == LiveMode::Extender)?;
        let problem = Problem::new(format!(
            "`{key}` has no effect behind kube-scheduler, which keeps the queue and shows an extender one pod at a time"
        ));
        Some(self.document.at_key(
            &Pointer::default().child(key),
            problem.help("set kubernetes.mode = \"scheduler\", or remove it; a replay can take --queue-policy"),
        ))
    }

    /// What `berth serve` lacks. An observer needs no policy.
    pub fn missing_for_serving(&self) -> Option<Problem> {
        match self.kubernetes.mode {
            LiveMode::Extender | LiveMode::Scheduler => {
                self.missing_policy().or_else(|| self.missing_default())
            }
            LiveMode::Observe => None,
        }
    }

    /// The problem of having no `default_policy` where one is needed, unless another problem is
    /// the cause.
    pub fn missing_default(&self) -> Option<Problem> {
        let is_stated = self.document.has(&Pointer::default().child("default_policy"));
        let example = self.policies.iter().find(|policy| policy.decides() && !policy.is_implied)?;
        (self.default_policy.is_none_or(|id| self.policies[id].is_implied) && !is_stated).then(|| {
            Problem::new("`default_policy` is needed, unless exactly one policy decides")
                .help(format!(
                    "add a first line such as default_policy = \"{}\"; a replay can also take --policy",
                    example.plugin.name
                ))
                .in_file(&self.document.file.path)
        })
    }

    /// Whether the load and the cluster are those of the tables, so that what really happened is a baseline.
    pub fn is_as_it_was(&self) -> bool {
        self.workload.fill_to.is_none()
            && self.workload.arrival_scale.is_none_or(|scale| scale == 1.0)
            && !self.what_if.changes_the_cluster()
    }

    /// The config, and every table that it names.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let tables = [&self.nodes, &self.events, &self.workload.requests, &self.workload.changes]
            .into_iter()
            .flatten()
            .map(|table| &*table.path);
        let expected =
            self.policies.iter().filter_map(|policy| policy.expected_workload.as_deref());
        [&*self.document.file.path]
            .into_iter()
            .chain(tables)
            .chain(expected)
            .chain(self.recording.as_deref())
    }

    /// What finds its plugins, under its rules of trust.
    pub fn finder(&self) -> Finder<'_> {
        Finder::new(&self.host, self.document.file.directory())
    }

    /// The policies, then the interceptors.
    pub fn plugins(&self) -> impl Iterator<Item = &PluginConfig> {
        let policies = self.policies.iter().map(|policy| &policy.plugin);
        policies.chain(self.interceptors.iter().map(|interceptor| &interceptor.plugin))
    }
}

fn queue_policy_named(
    policies: &[PolicyConfig],
    mode: Mode,
    name: &str,
) -> Result<Option<PolicyId>, Problem> {
    match policies::find_deciding(policies, name) {
        Err(_) if name == "none" => Ok(None),
        Err(problem) if policies.iter().all(|policy| policy.name() != name) => {
            let table = format!("add the table [policies.{name}] with plugin = \"{name}\"");
            let is_bundled = BUNDLED_QUEUE_POLICIES.contains(&name);
            Err(if is_bundled { problem.help(table) } else { problem })
        }
        found => needs_a_queue(mode).and(found.map(Some)),
    }
}

fn needs_a_queue(mode: Mode) -> Result<(), Problem> {
    match mode {
        Mode::Timed => Ok(()),
        Mode::Fill => {
            Err(Problem::new("nothing waits or leaves in fill mode, so there is no queue")
                .help("use mode = \"timed\""))
        }
    }
}

fn is_filters_fallback(policies: &[PolicyConfig], id: PolicyId) -> bool {
    let fallback = |id: &PolicyId| policies[*id].composition.fallback;
    let mut filters = (0..policies.len()).filter(|id| policies[*id].is_filter);
    filters.any(|filter| std::iter::successors(fallback(&filter), fallback).any(|each| each == id))
}

/// The one policy that decides and is no member of another that does, if there is just one.
fn only_policy(policies: &[PolicyConfig]) -> Option<PolicyId> {
    let is_member = |id: &PolicyId| {
        let mut others = policies.iter().filter(|other| !other.shadow);
        others.any(|other| other.composition.scoring.members().contains(id))
    };
    let mut candidates = (0..policies.len()).filter(|id| {
        let policy = &policies[*id];
        policy.decides()
            && !policy.is_implied
            && !is_member(id)
            && !is_filters_fallback(policies, *id)
    });
    candidates.next().filter(|_| candidates.next().is_none())
}
