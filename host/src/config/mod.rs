//! The config file. Reading it goes on past mistakes, so that all are reported at once.

mod document;
mod inputs;
mod kubernetes;
mod plugins;
mod section;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;

pub use document::{ConfigFile, Document, Pointer, resolve_path};
pub use inputs::{ColumnMapping, Mode, TableFile, Workload};
pub use kubernetes::{KubernetesConfig, LiveMode};
pub use plugins::{InterceptorConfig, OnFailure, PluginConfig, PolicyConfig, Sorting};
use section::Section;
pub use section::unknown_key;

use crate::cluster::PolicyId;
use crate::problem::{Problem, suggest};

/// Live, this decides when no configured policy can. It is what the cluster would do without Berth.
pub const LAST_RESORT: &str = "kube-default";

pub struct Config {
    pub document: Document,
    pub seed: u64,
    pub nodes: Option<TableFile>,
    pub events: Option<TableFile>,
    pub workload: Workload,
    pub policies: Vec<PolicyConfig>,
    pub default_policy: Option<PolicyId>,
    /// Each queue, with its policy if it names one.
    pub queues: IndexMap<String, Option<PolicyId>>,
    /// The system ones first.
    pub interceptors: Vec<InterceptorConfig>,
    pub host: HostConfig,
    pub extended_metrics: bool,
    pub kubernetes: KubernetesConfig,
    /// Live: the instance of [`LAST_RESORT`], on which every chain of fallbacks ends.
    pub last_resort: Option<PolicyId>,
}

#[derive(Clone, PartialEq)]
pub struct HostConfig {
    pub plugin_dir: Option<PathBuf>,
    pub work_dir: Option<PathBuf>,
    pub call_timeout: Duration,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self { plugin_dir: None, work_dir: None, call_timeout: Duration::from_secs(10) }
    }
}

impl Config {
    /// Fails only if the text is not TOML. Other mistakes come back beside all that could be read.
    pub fn parse(file: ConfigFile) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let mut problems = Vec::new();
        let (document, table) = Document::parse(file, &mut problems)?;
        let problems = RefCell::new(problems);
        let mut root = Section::new(&document, &problems, Pointer::default(), table);

        let seed = root.get("seed").unwrap_or(0);
        let workload = inputs::workload(root.section("workload"));
        let (nodes, events) = inputs::cluster(root.section("cluster"), workload.mode);
        let policies = plugins::policies(root.section("policies"));
        let default_policy =
            root.checked("default_policy", |name: String| deciding_policy(&policies, &name));
        let queues = queues(root.section("queues"), &policies);
        let mut host_section = root.section("host");
        let interceptors =
            plugins::interceptors(&mut host_section, root.sections("interceptors"), &policies);
        let host = host(host_section);
        let extended_metrics = root.section("metrics").get("extended").unwrap_or(false);
        let kubernetes = kubernetes::kubernetes(root.section("kubernetes"));
        drop(root);

        let mut deciding = (0..policies.len()).filter(|id| !policies[*id].shadow);
        let only_policy = deciding.next().filter(|_| deciding.next().is_none());
        let default_policy = default_policy.or(only_policy);
        let config = Self {
            document,
            seed,
            nodes,
            events,
            workload,
            policies,
            default_policy,
            queues,
            interceptors,
            host,
            extended_metrics,
            kubernetes,
            last_resort: None,
        };
        Ok((config, problems.into_inner()))
    }

    /// Makes sure that something decides, whichever policies fail.
    pub fn add_last_resort(&mut self) {
        let names = [LAST_RESORT.to_owned()]
            .into_iter()
            .chain((2..).map(|number| format!("{LAST_RESORT}-{number}")));
        let name = names
            .into_iter()
            .find(|name| self.plugins().all(|plugin| plugin.name != *name))
            .unwrap_or_default();
        let id = self.policies.len();
        self.policies.iter_mut().for_each(|policy| _ = policy.fallback.get_or_insert(id));
        let plugin = PluginConfig::implied(
            &name,
            LAST_RESORT,
            Pointer::default().child("policies").child(&name),
        );
        self.policies.push(PolicyConfig {
            plugin,
            fallback: None,
            expected_workload: None,
            sorting: Sorting::default(),
            shadow: false,
        });
        self.last_resort = Some(id);
        self.default_policy.get_or_insert(id);
    }

    /// The problem of having nothing that decides, which only an observer can do without.
    pub fn missing_policy(&self) -> Option<Problem> {
        self.policies.iter().all(|policy| policy.shadow).then(|| {
            let problem = Problem::new("there is no policy that decides")
                .help("add a table such as [policies.pack] with plugin = \"best-fit\"");
            self.document.at_key(&Pointer::default().child("policies"), problem)
        })
    }

    /// Any configured policy, for a command that puts it in charge.
    pub fn policy_named(&self, name: &str) -> Result<PolicyId, Problem> {
        find_policy(self.policies.iter().map(|policy| &*policy.plugin.name), name)
    }

    /// The policy that a request names for itself.
    pub fn policy_for_request(&self, name: &str) -> Result<PolicyId, Problem> {
        deciding_policy(&self.policies, name)
    }

    /// What `berth serve` lacks. An observer needs no policy.
    pub fn missing_for_serving(&self) -> Option<Problem> {
        match self.kubernetes.mode {
            LiveMode::Extender => self.missing_policy().or_else(|| self.missing_default()),
            LiveMode::Observe => None,
        }
    }

    /// The problem of having no `default_policy` where one is needed, unless another problem is
    /// the cause.
    pub fn missing_default(&self) -> Option<Problem> {
        let is_stated = self.document.has(&Pointer::default().child("default_policy"));
        let example = self.policies.iter().find(|policy| !policy.shadow)?;
        (self.default_policy.is_none() && !is_stated).then(|| {
            Problem::new("`default_policy` is needed, unless exactly one policy decides")
                .help(format!(
                    "add a first line such as default_policy = \"{}\"; a replay can also take --policy",
                    example.plugin.name
                ))
                .in_file(&self.document.file.path)
        })
    }

    /// The config, and every table that it names.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let tables = [&self.nodes, &self.events, &self.workload.requests]
            .into_iter()
            .flatten()
            .map(|table| &*table.path);
        let expected =
            self.policies.iter().filter_map(|policy| policy.expected_workload.as_deref());
        [&*self.document.file.path].into_iter().chain(tables).chain(expected)
    }

    /// The policies, then the interceptors.
    pub fn plugins(&self) -> impl Iterator<Item = &PluginConfig> {
        let policies = self.policies.iter().map(|policy| &policy.plugin);
        policies.chain(self.interceptors.iter().map(|interceptor| &interceptor.plugin))
    }
}

fn find_policy<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<PolicyId, Problem> {
    let found = names.clone().position(|known| known == name);
    found.ok_or_else(|| {
        Problem::new(format!("there is no policy `{name}`"))
            .help(format!("{}; each policy is a [policies.NAME] table", suggest(name, names)))
    })
}

fn deciding_policy(policies: &[PolicyConfig], name: &str) -> Result<PolicyId, Problem> {
    let id = find_policy(policies.iter().map(|policy| &*policy.plugin.name), name)?;
    match policies[id].shadow {
        true => Err(Problem::new(format!("policy `{name}` is a shadow, and decides nothing"))),
        false => Ok(id),
    }
}

fn queues(mut section: Section, policies: &[PolicyConfig]) -> IndexMap<String, Option<PolicyId>> {
    let named = section.keys().into_iter().map(|name| {
        let policy = section
            .section(&name)
            .checked("policy", |name: String| deciding_policy(policies, &name));
        (name, policy)
    });
    named.collect()
}

fn host(mut section: Section) -> HostConfig {
    let call_timeout =
        section.timeout("call_timeout").map(|micros| Duration::from_micros(micros as u64));
    HostConfig {
        plugin_dir: section.path("plugin_dir"),
        work_dir: section.path("work_dir"),
        call_timeout: call_timeout.unwrap_or(HostConfig::default().call_timeout),
    }
}
