//! `berth run`.

use std::path::PathBuf;

use clap::Args;

use super::check::{open_for_replay, stop_if_refused};
use super::{ConfigArg, Global, output, print_as};
use crate::failure::Result;
use crate::process::{Output, Session};
use crate::replay::Replay;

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
    /// Score every feasible node afresh for each request, and keep no score
    #[arg(long)]
    exhaustive: bool,
}

/// Picks one replay of a config.
#[derive(Args)]
pub struct WhichReplay {
    #[command(flatten)]
    config: ConfigArg,
    /// Put this policy in charge of every request
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Use this seed, not the config's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl WhichReplay {
    pub fn open(&self, global: Global) -> Result<(Session, Replay)> {
        let mut session = open_for_replay(&self.config.config)?;
        session.setup.needs_default = self.policy.is_none();
        let policy = self.policy.as_ref().map(|name| session.config.policy_named(name));
        let policy =
            policy.and_then(|found| found.map_err(|problem| session.problems.push(problem)).ok());
        stop_if_refused(&session, global)?;
        let seed = self.seed.unwrap_or(session.config.seed);
        let replay = Replay {
            setup: session.setup.clone(),
            seed,
            policy,
            exhaustive: false,
            is_compared: false,
        };
        Ok((session, replay))
    }
}

impl Run {
    pub fn execute(self, global: Global) -> Result {
        let (session, replay) = self.which.open(global)?;
        let placements = output(self.placements.as_deref(), &session)?;
        let files: Vec<_> = placements.iter().map(|output| &output.file).collect();
        let summary = global
            .supervisor_of(&session)
            .run(Replay { exhaustive: self.exhaustive, ..replay }, &files)?;
        placements.map(Output::commit).transpose()?;
        print_as(self.json, &summary)
    }
}
