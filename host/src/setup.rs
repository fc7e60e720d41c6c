//! Makes the instances that a config lists, and gives each its part in an application.

use crate::cluster::{Catalog, Mix, PolicyId};
use crate::config::{
    BUNDLED_QUEUE_POLICIES, Composition, Config, LiveMode, OnFailure, PolicyConfig, Roles, Scoring,
    Sorting, reachable,
};
use crate::engine::{Caching, Interceptors, Member, Members, Plugins, PolicyTable};
use crate::failure::{Failure, Result};
use crate::input::Reader;
use crate::plugin::store::Extracted;
use crate::plugin::{Dependence, Environment, Instance, Kind, PolicyInstance};
use crate::problem::Problem;

/// Which policies take part in an application.
#[derive(Clone)]
pub enum Lineup {
    /// Every one, to check them.
    All,
    /// The default, the shadows, and these that requests name. The others are only checked.
    Named { policies: Vec<PolicyId>, queue_policy: Option<PolicyId> },
    /// This one is in charge of every request, and there is no shadow.
    Forced { policy: PolicyId, queue_policy: Option<PolicyId>, has_fallbacks: bool },
    /// Those that a pod can reach. What only shadows need is left out, unless they run here too.
    Live { has_shadows: bool },
    /// This shadow alone.
    Shadow(PolicyId),
}

impl Lineup {
    /// By policy: whether its plugin is loaded.
    pub fn loads(&self, config: &Config) -> Vec<bool> {
        match self {
            Self::All | Self::Named { .. } | Self::Live { has_shadows: true } => {
                vec![true; config.policies.len()]
            }
            Self::Forced { policy, .. } | Self::Shadow(policy) => self.needed_by(config, [*policy]),
            Self::Live { has_shadows: false } => {
                let for_shadows = self.needed_by(config, config.policies_where(|each| each.shadow));
                let unrelated = (0..for_shadows.len()).filter(|id| !for_shadows[*id]);
                self.needed_by(
                    config,
                    self.routed(config).into_iter().chain(unrelated).chain(config.last_resort),
                )
            }
        }
    }

    fn needed_by(
        &self,
        config: &Config,
        policies: impl IntoIterator<Item = PolicyId>,
    ) -> Vec<bool> {
        reachable(
            &self.compositions(config),
            policies.into_iter().chain(config.filters.clone()).chain(self.queue_policy(config)),
        )
    }

    fn queue_policy(&self, config: &Config) -> Option<PolicyId> {
        match self {
            Self::All => config.queue_policy,
            Self::Named { queue_policy, .. } | Self::Forced { queue_policy, .. } => *queue_policy,
            Self::Live { .. } => {
                config.queue_policy.filter(|_| config.kubernetes.mode == LiveMode::Scheduler)
            }
            Self::Shadow(_) => None,
        }
    }

    /// Only an application that runs a queue may keep one. Any other would fill it for ever.
    fn preempts(&self, config: &Config) -> bool {
        config.preemption
            && match self {
                Self::Live { .. } => config.kubernetes.mode == LiveMode::Scheduler,
                Self::Shadow(_) => false,
                Self::All | Self::Named { .. } | Self::Forced { .. } => true,
            }
    }

    fn compositions(&self, config: &Config) -> Vec<Composition> {
        let has_fallbacks = !matches!(self, Self::Forced { has_fallbacks: false, .. });
        let compositions = config.policies.iter().map(|policy| policy.composition.clone());
        compositions
            .map(|own| Composition { fallback: own.fallback.filter(|_| has_fallbacks), ..own })
            .collect()
    }

    fn default_policy(&self, config: &Config) -> Option<PolicyId> {
        match self {
            Self::Forced { policy, .. } => Some(*policy),
            Self::Shadow(_) => None,
            _ => config.any_deciding(),
        }
    }

    fn routed(&self, config: &Config) -> Vec<PolicyId> {
        let mut routed = match self {
            Self::All => config.policies_where(PolicyConfig::decides),
            Self::Named { policies, .. } => policies.clone(),
            Self::Live { .. } => config.routing.policies_for_pods().collect(),
            Self::Forced { .. } | Self::Shadow(_) => Vec::new(),
        };
        routed.extend(self.default_policy(config));
        routed.sort_unstable();
        routed.dedup();
        routed
    }

    fn shadows(&self, config: &Config) -> Vec<PolicyId> {
        match self {
            Self::Forced { .. } | Self::Live { has_shadows: false } => Vec::new(),
            Self::Shadow(policy) => vec![*policy],
            _ => config.policies_where(|policy| policy.shadow),
        }
    }
}

/// `extracted` follows [`Config::plugins`], and an instance without a copy counts as one that has
/// failed. `expected_mixes` is by policy. The result is whole only if no problem is added.
pub fn load_plugins(
    config: &Config,
    extracted: &[Option<Extracted>],
    environment: Environment,
    (lineup, caching): (&Lineup, Caching),
    mut expected_mixes: Vec<Option<Mix>>,
    problems: &mut Vec<Problem>,
) -> Plugins {
    let (policy_files, interceptor_files) = extracted.split_at(config.policies.len());
    let mut table = policy_table(config, policy_files, lineup);
    let is_loaded = lineup.loads(config);
    let is_kept = match lineup {
        Lineup::Named { .. } => {
            lineup.needed_by(config, table.routed.iter().chain(&table.shadows).copied())
        }
        _ => is_loaded.clone(),
    };
    expected_mixes.resize_with(config.policies.len(), || None);
    let members =
        config.policies.iter().zip(policy_files).enumerate().map(|(id, (policy, file))| {
            let loaded = load_policy(policy, file.as_ref().filter(|_| is_loaded[id])?, environment);
            let mut instance = loaded.map_err(|found| problems.extend(found)).ok()?;
            if caching == Caching::Undeclared {
                instance.dependence = Dependence::Anything;
            }
            let mix = expected_mixes[id].take();
            is_kept[id].then(|| {
                Member::new(instance, policy.sorting, mix, caching, environment.extended_metrics)
            })
        });
    let members = Members(members.collect());
    if matches!(lineup, Lineup::All) {
        let is_named = |id: &PolicyId| {
            config
                .default_policy
                .into_iter()
                .chain(config.routing.policies_for_pods())
                .any(|named| named == *id)
        };
        table
            .routed
            .retain(|id| is_named(id) || roles_of(&members, *id).is_none_or(|roles| roles.places));
    }
    problems.extend(miscast(config, &table, &members));

    let mut interceptors = Interceptors::default();
    let usual = if environment.is_live { OnFailure::Disable } else { OnFailure::Stop };
    let listed = config.interceptors.iter().zip(interceptor_files);
    for (interceptor, file) in listed.filter(|_| !matches!(lineup, Lineup::Shadow(_))) {
        let Some(file) = file else { continue };
        match Instance::new(Kind::Interceptor, &interceptor.plugin, file, environment) {
            Ok(instance) => interceptors.push(instance, interceptor.on_failure.unwrap_or(usual)),
            Err(found) => problems.extend(found),
        }
    }
    let Environment { status_page, extended_metrics, .. } = environment;
    Plugins {
        table,
        members,
        interceptors,
        status_page,
        extended_metrics,
        soft_preferences: config.kubernetes.soft_preferences,
        preempts: lineup.preempts(config),
    }
}

/// `None` for a policy that has no instance.
fn roles_of(members: &Members, id: PolicyId) -> Option<Roles> {
    members.0[id].as_ref().map(|member| member.policy.instance.library.description.roles())
}

/// A problem for each policy that is named for a part that its plugin cannot play.
fn miscast(config: &Config, table: &PolicyTable, members: &Members) -> Vec<Problem> {
    let placing = table.routed.iter().chain(&table.shadows).chain(&table.filters).copied();
    let (is_placing, ordering) =
        (reachable(&table.compositions, placing), Vec::from_iter(table.queue_policies()));
    let problems = config.policies.iter().enumerate().filter_map(|(id, policy)| {
        let (name, roles, Composition { scoring, filters, .. }) = (policy.name(), roles_of(members, id), &policy.composition);
        let problem = if is_placing[id] && roles.is_some_and(|roles| !roles.places) {
            Problem::new(format!("`{name}` is a queue policy, and is named where one that places is needed"))
                .help(format!("name it in queue_policy = \"{name}\" or --queue-policy, beside a policy such as [policies.pack] with plugin = \"best-fit\""))
        } else if ordering.contains(&id) && (*scoring != Scoring::Plugin || roles.is_some_and(|roles| !roles.orders)) {
            Problem::new(format!("`{name}` places, and is named where a queue policy is needed"))
                .help(format!("the bundled queue policies are {}", BUNDLED_QUEUE_POLICIES.join(", ")))
        } else if !filters.is_empty() && roles.is_some_and(|roles| !roles.places) {
            Problem::new(format!("`{name}` is a queue policy, so its `filters` would never be asked")).help("move them to the top level")
        } else {
            return None;
        };
        Some(policy.plugin.locate(&config.document, problem))
    });
    problems.collect()
}

/// Makes the instances for a live cluster, which reads no table but each `expected_workload`.
pub fn load_for_live(
    config: &Config,
    extracted: &[Option<Extracted>],
    environment: Environment,
    lineup: &Lineup,
) -> Result<(Catalog, Plugins)> {
    let mut reader = Reader::new(config);
    let mixes = reader.expected_mixes(&lineup.loads(config));
    let Reader { catalog, mut problems, .. } = reader;
    let plugins = load_plugins(
        config,
        extracted,
        environment,
        (lineup, Caching::AsDeclared),
        mixes,
        &mut problems,
    );
    Failure::unless_empty(problems).map(|()| (catalog, plugins))
}

fn policy_table(config: &Config, files: &[Option<Extracted>], lineup: &Lineup) -> PolicyTable {
    let compositions = lineup.compositions(config);
    let hash_of = |id: PolicyId| {
        let first_members = std::iter::successors(Some(id), |id| {
            compositions[*id].scoring.members().first().copied()
        });
        let file = first_members.last().and_then(|id| files[id].as_ref());
        file.map_or_default(|file| file.sha256.clone())
    };
    PolicyTable {
        names: config.policies.iter().map(|policy| policy.name().to_owned()).collect(),
        hashes: (0..files.len()).map(hash_of).collect(),
        filters: config.filters.clone(),
        default: lineup.default_policy(config).unwrap_or(0),
        is_forced: matches!(lineup, Lineup::Forced { .. }),
        routed: lineup.routed(config),
        shadows: lineup.shadows(config),
        last_resort: config.last_resort.filter(|_| matches!(lineup, Lineup::Live { .. })),
        queue_policy: lineup.queue_policy(config),
        compositions,
    }
}

fn load_policy(
    config: &PolicyConfig,
    file: &Extracted,
    environment: Environment,
) -> Result<PolicyInstance, Vec<Problem>> {
    let (document, plugin) = (environment.document, &config.plugin);
    let instance = Instance::new(Kind::Policy, plugin, file, environment)?;
    let policy = PolicyInstance::declare(instance)
        .map_err(|fault| vec![plugin.locate(document, Problem::new(fault))])?;

    let stated =
        Sorting::KEYS.into_iter().map(|key| plugin.at.child(key)).filter(|at| document.has(at));
    let misplaced = stated.filter(|_| policy.dependence != Dependence::Node).map(|at| {
        let message = format!("`{at}` applies only to a sorted policy, and `{}` is not one", file.source);
        let help = "a sorted policy, such as multi-comparator, orders nodes without looking at the request";
        document.at_key(&at, Problem::new(message).help(help))
    });
    let misplaced: Vec<_> = misplaced.collect();
    if misplaced.is_empty() { Ok(policy) } else { Err(misplaced) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn live_only_the_scheduler_itself_keeps_a_queue() {
        let live = Lineup::Live { has_shadows: false };
        for (mode, lineup, has_queue) in [
            ("scheduler", &live, true),
            ("observe", &live, false),
            ("scheduler", &Lineup::Shadow(1), false),
        ] {
            let config = config(&format!(
                "preemption = true\nqueue_policy = 'q'\nkubernetes.mode = '{mode}'
                 policies = {{ p.plugin = 'a', s = {{ plugin = 'a', shadow = true }}, q.plugin = 'b' }}"
            ));
            let parts = [lineup.preempts(&config), lineup.queue_policy(&config).is_some()];
            assert_eq!(parts, [has_queue; 2], "{mode}");
        }
    }
}
