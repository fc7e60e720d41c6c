//! `berth compare`.

use std::path::PathBuf;

use clap::Args;
use indexmap::{IndexMap, IndexSet};

use super::check::{check, open_for_replay};
use super::sweep::{self, Sweep};
use super::{ConfigArg, Global, output, print_beside, write_report};
use crate::config::{ConfigFile, MAX_SEEDS, Mode, Roles};
use crate::failure::{Failure, Result};
use crate::logging::LogLevel;
use crate::problem::Problem;
use crate::process::{Output, Session};
use crate::replay::{AS_RECORDED, By, Comparison, PolicyResult, Replay, RowKind};
use crate::report::html::CHARTED_POLICIES;
use crate::report::verdict;

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    config: ConfigArg,
    /// Replay with this many seeds, from the config's on [default: the config's `seeds`, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_SEEDS))]
    seeds: Option<u64>,
    /// Compare only this policy; can be repeated
    #[arg(long, value_name = "NAME")]
    policy: Vec<String>,
    /// Run the placement policies under this queue policy, or under `none`
    #[arg(long, value_name = "NAME")]
    queue_policy: Option<String>,
    /// Have a row for each of these values of a key of the config; can be repeated
    #[arg(long, value_name = "KEY=A,B,C")]
    sweep: Vec<Sweep>,
    /// Give the share, the waits and the unplaced work of each namespace, queue, user or label:KEY
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    /// Write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

struct Row {
    name: String,
    kind: RowKind,
    sweep: IndexMap<String, String>,
    replay: Replay,
}

impl Compare {
    pub fn execute(self, global: Global) -> Result {
        let (file, mut sessions, mut rows) = (self.config.read()?, Vec::new(), Vec::new());
        for case in sweep::cases(&self.sweep)? {
            let overrides = file
                .overrides
                .iter()
                .cloned()
                .chain(case.iter().map(|(key, value)| format!("{key}={value}")));
            let mut session = open_for_replay(
                ConfigFile { overrides: overrides.collect(), ..file.clone() },
                global,
                true,
            )?;
            session.setup.needs_default = false;
            // The notes on the tables are the same in each case.
            let log = if sessions.is_empty() {
                global.log
            } else {
                global.supervisor_of(&session).quietly(LogLevel::Error).log
            };
            rows.extend(self.rows_of(&session, Global { log, ..global }, &case)?);
            sessions.push(session);
        }
        let (session, config) = (&sessions[0], &sessions[0].config);
        let report = output(self.report.as_deref(), session)?;

        let count = self.seeds.unwrap_or(config.seeds);
        let seeds = Vec::from_iter((0..count).map(|offset| config.seed.wrapping_add(offset)));
        // What really happened is the same whatever the seed.
        let runs_of = |row: &Row| if row.kind == RowKind::AsRecorded { 1 } else { count };
        let replays = rows.iter().enumerate().flat_map(|(index, row)| {
            let has_charts = report.is_some() && index < CHARTED_POLICIES;
            (0..runs_of(row)).map(move |offset| Replay {
                seed: row.replay.seed.wrapping_add(offset),
                wants_charts: has_charts && offset == 0,
                ..row.replay.clone()
            })
        });
        let supervisor = global.supervisor_of(session).quietly(LogLevel::Warn);
        let mut results = supervisor.run_all(replays.collect())?.into_iter();
        let policies = rows.into_iter().map(|row| {
            let runs = Vec::from_iter(results.by_ref().take(runs_of(&row) as usize));
            PolicyResult {
                sweep: row.sweep,
                kind: row.kind,
                ..PolicyResult::of(&row.name, runs.into_iter().collect())
            }
        });
        let policies = Vec::from_iter(policies);
        let default = config.any_deciding().map(|id| config.policies[id].name());
        let baseline = policies.iter().find(|row| match row.kind {
            RowKind::AsRecorded => row.figures.as_ref().is_some_and(|it| it.overfull().is_none()),
            _ => Some(&*row.name) == default,
        });
        let baseline = baseline.map_or_default(|row| row.name.clone());
        let mut comparison = Comparison::of(config.workload.mode, seeds, policies, &baseline);
        comparison.verdict.sentences = verdict::sentences(&comparison);

        let is_stdout_taken = report.as_ref().is_some_and(Output::is_stdout);
        write_report(report, &comparison)?;
        print_beside(is_stdout_taken, self.json, &comparison)?;
        let failures = IndexSet::<_>::from_iter(
            comparison.policies.into_iter().filter_map(|policy| policy.failure),
        );
        if failures.is_empty() {
            Ok(())
        } else {
            Err(Failure::Plugins(Vec::from_iter(failures).join("; ")))
        }
    }

    /// The rows of one config. A sweep is of one policy, unless `--policy` names others: that whose key
    /// it changes, or else the default.
    fn rows_of(
        &self,
        session: &Session,
        global: Global,
        case: &IndexMap<String, String>,
    ) -> Result<Vec<Row>> {
        let config = &session.config;
        let has_history = match check(session, global) {
            // It will show as that policy's failure, and the others still run.
            Err(Failure::Plugin(_) | Failure::Suspected { .. }) => {
                Failure::unless_empty(session.problems.clone())?;
                config.recording.is_some()
            }
            checked => checked?.has_history,
        };
        let queue_policy = config.queue_policy_or_own(self.queue_policy.as_deref())?;
        let (default, is_real) =
            (config.any_deciding(), has_history && config.is_as_it_was() && case.is_empty());
        let is_history =
            |name: &&String| *name == AS_RECORDED && config.policy_named(name).is_err();
        if !is_real && self.policy.iter().any(|name| is_history(&name)) {
            return Err(Problem::new(format!("`{AS_RECORDED}` needs the column `recorded_on`, the real load and cluster, and no sweep")).into());
        }
        let named = self
            .policy
            .iter()
            .filter(|name| !is_history(name))
            .map(|name| config.policy_named(name));
        let mut ids = named.collect::<Result<IndexSet<_>, _>>()?;
        if self.policy.is_empty() {
            let is_swept = |id: &usize| {
                case.keys().any(|key| {
                    key.starts_with(&format!("policies.{}.", config.policies[*id].name()))
                })
            };
            ids.extend(
                config.candidates().into_iter().filter(|id| case.is_empty() || is_swept(id)),
            );
            ids.extend(default.filter(|_| ids.is_empty()));
        }

        let replay = Replay {
            is_compared: true,
            by: self.by.clone(),
            ..Replay::new(&session.setup, config.seed)
        };
        let history = default.filter(|_| {
            is_real && (self.policy.is_empty() || self.policy.iter().any(|name| is_history(&name)))
        });
        let history = history.map(|policy| Row {
            name: AS_RECORDED.into(),
            kind: RowKind::AsRecorded,
            sweep: IndexMap::new(),
            replay: Replay { policy: Some(policy), is_as_recorded: true, ..replay.clone() },
        });
        // Each plays the parts that it can, and the config's own policies play the rest.
        let own = ids.iter().filter_map(|&id| {
            let (Roles { places, orders }, name) =
                (config.policies[id].roles, config.policies[id].name());
            let queue_policy =
                (orders && config.workload.mode == Mode::Timed).then_some(id).or(queue_policy);
            let (name, kind) = match places {
                _ if !case.is_empty() => (format!("{name} {}", sweep::label(case)), RowKind::Case),
                true => (name.to_owned(), RowKind::Policy),
                false => (name.to_owned(), RowKind::QueuePolicy),
            };
            let policy = Some(places.then_some(id).or(default)?);
            Some(Row {
                name,
                kind,
                sweep: case.clone(),
                replay: Replay { policy, queue_policy, ..replay.clone() },
            })
        });
        Ok(history.into_iter().chain(own).collect())
    }
}
