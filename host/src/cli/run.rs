//! `berth run`.

use std::path::PathBuf;

use clap::Args;

use super::check::{open_for_replay, stop_if_refused};
use super::{ConfigArg, Global, output, print_beside, write_report};
use crate::failure::Result;
use crate::problem::Problem;
use crate::process::{Output, Session};
use crate::replay::{AS_RECORDED, By, Comparison, PolicyResult, Replay, Summary};
use crate::report::summary::{Shown, deciders};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    which: WhichReplay,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Write what happened to each request, as CSV
    #[arg(long, value_name = "FILE")]
    placements: Option<PathBuf>,
    /// Write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Score every feasible node afresh for each request, and keep no score
    #[arg(long)]
    exhaustive: bool,
    /// Give the share, the waits and the unplaced work of each namespace, queue, user or label:KEY
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Show the time of every operation, and not only of the costly ones
    #[arg(long)]
    timings: bool,
}

/// Picks one replay of a config.
#[derive(Args)]
pub struct WhichReplay {
    #[command(flatten)]
    config: ConfigArg,
    /// Put this policy in charge of every request; `as-recorded` is what really happened
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Have this policy order the queue; with `none`, whatever fits starts
    #[arg(long, value_name = "NAME")]
    queue_policy: Option<String>,
    /// Use this seed, not the config's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl WhichReplay {
    pub fn has_a_config(&self) -> bool {
        self.config.config.exists()
    }

    pub fn open(&self, global: Global) -> Result<(Session, Replay)> {
        let mut session = open_for_replay(self.config.read()?, global, false)?;
        session.setup.needs_default = self.policy.is_none();
        let (config, named) = (&session.config, self.policy.as_deref());
        let is_as_recorded =
            named == Some(AS_RECORDED) && config.policy_named(AS_RECORDED).is_err();
        let policy = if is_as_recorded {
            config.any_deciding().map(Ok)
        } else {
            named.map(|name| config.policy_named(name))
        };
        let policy =
            policy.and_then(|found| found.map_err(|problem| session.problems.push(problem)).ok());
        let queue_policy = config.queue_policy_or_own(self.queue_policy.as_deref());
        let queue_policy =
            queue_policy.map_err(|problem| session.problems.push(problem)).unwrap_or_default();
        stop_if_refused(&session, global)?;
        let seed = self.seed.unwrap_or(session.config.seed);
        let replay =
            Replay { policy, queue_policy, is_as_recorded, ..Replay::new(&session.setup, seed) };
        Ok((session, replay))
    }
}

impl Run {
    pub fn execute(self, global: Global) -> Result {
        let (session, replay) = self.which.open(global)?;
        let placements = output(self.placements.as_deref(), &session)?;
        let report = output(self.report.as_deref(), &session)?;
        let on_stdout = placements.iter().chain(&report).filter(|file| file.is_stdout()).count();
        if on_stdout > 1 || (self.report.is_some() && self.report == self.placements) {
            return Err(Problem::new("--report and --placements name the same file").into());
        }
        let files: Vec<_> = placements.iter().map(|output| &output.file).collect();
        let replay = Replay {
            exhaustive: self.exhaustive,
            wants_charts: report.is_some(),
            by: self.by,
            ..replay
        };
        let summary = global.supervisor_of(&session).run(replay, &files)?;

        if report.is_some() {
            let policies = vec![PolicyResult::of(&deciders(&summary), Ok(vec![summary.clone()]))];
            write_report(report, &Comparison::of(summary.mode, vec![summary.seed], policies, ""))?;
        }
        placements.map(Output::commit).transpose()?;
        print_beside(
            on_stdout > 0,
            self.json,
            &Shown {
                summary: Summary { chart_data: None, ..summary },
                has_all_timings: self.timings,
            },
        )
    }
}
