//! Makes the instances that a config lists, and gives each its part.

use super::chain::Chain;
use super::policies::{DecisionCounts, Policies, Seat};
use super::select::Selector;
use crate::cluster::{Mix, PolicyId};
use crate::config::{Config, OnFailure, PolicyConfig, Sorting};
use crate::plugin::store::Extracted;
use crate::plugin::{Dependence, Environment, Instance, Kind, PolicyInstance, StatusPage};
use crate::problem::Problem;

/// Which policies take part in an application, and how.
#[derive(Default)]
pub struct Casting {
    /// Puts one policy in charge of every request, and leaves the shadows out.
    pub forced: Option<PolicyId>,
    pub ignore_fallbacks: bool,
    /// The policies that requests name, where that is known. The rest then sit out.
    pub named: Option<Vec<PolicyId>>,
    /// These policies run in other processes.
    pub elsewhere: Vec<PolicyId>,
    pub exhaustive: bool,
    /// Treats every policy as depending on anything, to show whether it reads more than it declares.
    pub ignore_declarations: bool,
    /// By policy.
    pub expected_mixes: Vec<Option<Mix>>,
}

pub struct Plugins {
    pub policies: Policies,
    pub(super) interceptors: Chain,
    pub(super) status_page: &'static StatusPage,
    pub(super) extended_metrics: bool,
}

impl Plugins {
    /// `extracted` follows [`Config::plugins`]. One without a copy is left out, and the result is
    /// whole only if no problem is added either.
    pub fn load(
        config: &Config,
        extracted: &[Option<Extracted>],
        environment: Environment,
        mut casting: Casting,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let (policy_files, interceptor_files) = extracted.split_at(config.policies.len());
        let default = casting.forced.or(config.default_policy).unwrap_or(0);
        let fallback =
            |policy: &PolicyConfig| policy.fallback.filter(|_| !casting.ignore_fallbacks);
        let names: Vec<_> = config
            .policies
            .iter()
            .map(|policy| (policy.plugin.name.clone(), fallback(policy)))
            .collect();

        let mut has_part = vec![false; names.len()];
        let is_lead = |id: &PolicyId| match (casting.forced, &casting.named) {
            (Some(forced), _) => *id == forced,
            (None, Some(named)) => {
                *id == default || named.contains(id) || config.policies[*id].shadow
            }
            (None, None) => true,
        };
        for lead in (0..names.len()).filter(is_lead) {
            std::iter::successors(Some(lead), |id| names[*id].1).for_each(|id| has_part[id] = true);
        }

        casting.expected_mixes.resize_with(names.len(), || None);
        let seats =
            config.policies.iter().zip(policy_files).enumerate().map(|(id, (policy, file))| {
                // A mistake in a policy that sits out is still reported, unless another was forced.
                let file = file.as_ref().filter(|_| has_part[id] || casting.forced.is_none())?;
                if casting.elsewhere.contains(&id) {
                    return None;
                }
                let mut instance = load_policy(policy, file, environment)
                    .map_err(|found| problems.extend(found))
                    .ok()?;
                if casting.ignore_declarations {
                    instance.dependence = Dependence::Anything;
                }
                let is_shadow = policy.shadow && casting.forced.is_none();
                has_part[id].then(|| Seat {
                    verdicts: DecisionCounts {
                        disagreed: is_shadow.then_some(0),
                        ..DecisionCounts::default()
                    },
                    selector: Selector::new(
                        instance,
                        policy.sorting,
                        casting.exhaustive,
                        environment.extended_metrics,
                    ),
                    is_shadow,
                    expected_mix: casting.expected_mixes[id].take(),
                    is_ejected: false,
                    wake_at: None,
                })
            });
        let mut policies = Policies::new(seats.collect(), names, default, casting.forced.is_some());
        for (hash, file) in policies.hashes.iter_mut().zip(policy_files) {
            file.iter().for_each(|file| hash.clone_from(&file.sha256));
        }

        let mut interceptors = Chain::default();
        let usual = if environment.is_live { OnFailure::Disable } else { OnFailure::Stop };
        for (interceptor, file) in config.interceptors.iter().zip(interceptor_files) {
            match file.as_ref().map(|file| {
                Instance::new(Kind::Interceptor, &interceptor.plugin, file, environment)
            }) {
                Some(Ok(instance)) => {
                    interceptors.push(instance, interceptor.on_failure.unwrap_or(usual))
                }
                Some(Err(found)) => problems.extend(found),
                None => {}
            }
        }
        Self {
            policies,
            interceptors,
            status_page: environment.status_page,
            extended_metrics: environment.extended_metrics,
        }
    }

    /// Every policy, then every interceptor.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.policies.seats().map(|(_, seat)| seat.instance()).chain(self.interceptors.instances())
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
        document.at_key(&at, Problem::new(message).help("a sorted policy, such as multi-comparator, orders nodes without looking at the request"))
    });
    let misplaced: Vec<_> = misplaced.collect();
    if misplaced.is_empty() { Ok(policy) } else { Err(misplaced) }
}
