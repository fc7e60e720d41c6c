//! `berth size`.

use clap::Args;

use super::check::{check, open_for_replay};
use super::{ConfigArg, Global, print_as};
use crate::cluster::Time;
use crate::failure::{Failure, Result};
use crate::logging::LogLevel;
use crate::problem::Problem;
use crate::replay::{Limit, Order, Probe, Replay, Shrink, Way};
use crate::report::sizing::assumptions;
use crate::units::{self, DecimalMark};

/// So many of the ways that do best in their probes get a whole search.
const FINALISTS: usize = 2;

#[derive(Args)]
pub struct Size {
    #[command(flatten)]
    config: ConfigArg,
    /// Place with this policy [default: the best of the config's]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Have this policy order the queue; with `none`, whatever fits starts
    #[arg(long, value_name = "NAME")]
    queue_policy: Option<String>,
    /// The longest that a job of a timed workload may wait, such as 10m [default: waits stay as on the whole cluster]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_wait: Option<Time>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

fn duration(text: &str) -> Result<Time, String> {
    units::duration(text, None, DecimalMark::Point).map_err(|why| format!("it {why}"))
}

impl Size {
    pub fn execute(self, global: Global) -> Result {
        let mut session = open_for_replay(self.config.read()?, global, true)?;
        session.setup.needs_default = false;
        let is_timed = check(&session, global)?.is_timed;
        session.setup.leave_out_interceptors();
        let (config, supervisor) = (&session.config, global.supervisor_of(&session));
        let policies = match &self.policy {
            Some(name) => vec![config.policy_named(name)?],
            None => Vec::from_iter(
                config.candidates().into_iter().filter(|id| config.policies[*id].roles.places),
            ),
        };
        let queue_policy = config.queue_policy_or_own(self.queue_policy.as_deref())?;
        let replay = |policy| Replay {
            policy,
            queue_policy,
            is_compared: true,
            ..Replay::new(&session.setup, config.seed)
        };
        let limit = match (is_timed, self.max_wait) {
            (false, Some(_)) => {
                return Err(Problem::new(
                    "`--max-wait` is for a timed workload, and here all requests are there at once",
                )
                .into());
            }
            (true, None) if !config.is_as_it_was() => {
                let problem = Problem::new(
                    "with another load or other nodes than the tables have, a timed workload needs `--max-wait`",
                );
                return Err(problem
                    .help("`berth run` of the unchanged config shows today's longest wait")
                    .into());
            }
            (true, max_wait) => {
                let baseline = self
                    .policy
                    .as_ref()
                    .map_or(config.any_deciding(), |_| policies.first().copied());
                let whole = supervisor.quietly(LogLevel::Warn).run(replay(baseline), &[])?;
                Some(Limit::new(&whole, max_wait))
            }
            (false, None) => None,
        };

        let orders = &Order::ALL[..if is_timed { 1 } else { Order::ALL.len() }];
        let ways =
            orders.iter().flat_map(|&order| policies.iter().map(move |&policy| (order, policy)));
        let mut ways = Vec::from_iter(ways.map(|(order, policy)| Way {
            replay: replay(Some(policy)),
            order,
            limit,
        }));
        if ways.len() > FINALISTS {
            tracing::info!("trying {} ways to place the workload", ways.len());
            let probes = supervisor
                .quietly(LogLevel::Warn)
                .run_all(ways.iter().cloned().map(Probe).collect())?;
            let mut ranked = Vec::from_iter(
                probes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().zip(ways),
            );
            ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
            ways = ranked.into_iter().map(|(_, way)| way).collect();
        }
        let mut answers = Vec::new();
        for finalists in ways.chunks(FINALISTS) {
            let searches = supervisor.run_all(finalists.iter().cloned().map(Shrink).collect())?;
            answers.extend(searches.into_iter().collect::<Result<Vec<_>>>()?);
            if answers.iter().any(|answer| answer.holds) {
                break;
            }
        }
        let best = answers.into_iter().min_by_key(|answer| answer.rank());
        let mut best = best
            .ok_or_else(|| Failure::from(Problem::new("the config has no policy that places")))?;
        best.assumptions = assumptions(&best, self.max_wait.is_some());
        print_as(self.json, &best)
    }
}
