//! `berth compare`.

use std::path::PathBuf;

use clap::Args;

use super::check::{check, open_for_replay};
use super::{ConfigArg, Global, output, print_beside, write_report};
use crate::config::{Mode, Roles};
use crate::failure::{Failure, Result};
use crate::logging::LogLevel;
use crate::process::Output;
use crate::replay::{AS_RECORDED, Comparison, PolicyResult, Replay};
use crate::report::html::DRAWN_POLICIES;

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    config: ConfigArg,
    /// Replay with this many seeds, from the config's on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Run the placement policies under this queue policy, or under `none`
    #[arg(long, value_name = "NAME")]
    queue_policy: Option<String>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    /// Write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Compare {
    pub fn execute(self, global: Global) -> Result {
        let mut session = open_for_replay(&self.config.config, global, true)?;
        session.setup.needs_default = false;
        let has_history = match check(&session, global) {
            // It will show as that policy's failure, and the others still run.
            Err(Failure::Plugin(_) | Failure::Suspected { .. }) => {
                Failure::unless_empty(session.problems.clone())?;
                session.config.recording.is_some()
            }
            checked => checked?.has_history,
        };
        let report = output(self.report.as_deref(), &session)?;

        let config = &session.config;
        let queue_policy = self
            .queue_policy
            .as_deref()
            .map_or(Ok(config.queue_policy), |name| config.queue_policy_named(name))?;
        let seeds: Vec<u64> =
            (0..self.seeds).map(|offset| config.seed.wrapping_add(offset)).collect();
        // Under another load than the real one, what really happened is no baseline.
        let is_real = has_history
            && config.workload.fill_to.is_none()
            && config.workload.arrival_scale.is_none_or(|scale| scale == 1.0);
        let default = config.any_deciding();
        let baseline = default.filter(|_| is_real).map(|policy| (AS_RECORDED, policy, None, true));
        // Each plays the parts that it can, and the config's own policies play the rest.
        let own = config.candidates().into_iter().filter_map(|id| {
            let Roles { places, orders } = config.policies[id].roles;
            let queue_policy =
                Some(id).filter(|_| orders && config.workload.mode == Mode::Timed).or(queue_policy);
            Some((
                config.policies[id].name(),
                Some(id).filter(|_| places).or(default)?,
                queue_policy,
                false,
            ))
        });
        let candidates: Vec<_> = baseline.into_iter().chain(own).collect();
        let runs =
            (0..candidates.len()).flat_map(|index| seeds.iter().map(move |seed| (index, *seed)));
        let replays = runs.map(|(index, seed)| Replay {
            policy: Some(candidates[index].1),
            queue_policy: candidates[index].2,
            is_as_recorded: candidates[index].3,
            is_compared: true,
            wants_charts: report.is_some() && seed == seeds[0] && index < DRAWN_POLICIES,
            ..Replay::new(&session.setup, seed)
        });
        let mut results = global
            .supervisor_of(&session)
            .quietly(LogLevel::Warn)
            .run_all(replays.collect())?
            .into_iter();
        let policies = candidates.iter().map(|(name, ..)| {
            let runs: Vec<_> = results.by_ref().take(seeds.len()).collect();
            PolicyResult::of(name, runs.into_iter().collect())
        });
        let policies = policies.collect();
        let comparison = Comparison::of(config.workload.mode, seeds, policies);

        let is_stdout_taken = report.as_ref().is_some_and(Output::is_stdout);
        write_report(report, &comparison)?;
        print_beside(is_stdout_taken, self.json, &comparison)?;
        let failures: indexmap::IndexSet<_> =
            comparison.policies.into_iter().filter_map(|policy| policy.failure).collect();
        if failures.is_empty() {
            Ok(())
        } else {
            Err(Failure::Plugins(Vec::from_iter(failures).join("; ")))
        }
    }
}
