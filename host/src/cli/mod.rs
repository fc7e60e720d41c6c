//! The command line. Results go to stdout; logs, progress and errors to stderr.

mod check;
mod compare;
mod explain;
mod import;
mod init;
mod plugin;
mod run;
mod scaffold;
mod serve;
mod size;
mod sweep;

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use crate::config::{ConfigFile, HostConfig};
use crate::conformance::Trial;
use crate::failure::{Doing, Failure, Result};
use crate::kubernetes::{Serve, Shadow};
use crate::logging::{LogFormat, LogOptions};
use crate::plugin::store::Store;
use crate::problem::Problem;
use crate::process::{FindRoles, Output, Session, Supervisor, Task, to_stdout, work};
use crate::replay::{Check, Comparison, Explain, Probe, Replay, Shrink};
use crate::report::html;

/// Places work on a cluster through plugins that are loaded as native libraries.
#[derive(Parser)]
#[command(name = "berth", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options of every command")]
    global: Global,
}

const EXIT_STATUS: &str = "Exit status: 0 done; 2 bad usage, config, input, or a plugin refused at load; \
                           3 a plugin failed while running; 1 anything else.";

#[derive(Args, Clone, Copy)]
struct Global {
    #[command(flatten)]
    log: LogOptions,
    /// Run plugins in this process, for a debugger; a crash is then not contained
    #[arg(long, global = true)]
    in_process: bool,
}

#[derive(Args)]
struct ConfigArg {
    /// The config file
    #[arg(default_value = "berth.toml")]
    config: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Args)]
struct Overrides {
    /// Override a key of the config, as in workload.arrival_scale=0.5
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigArg {
    fn read(&self) -> Result<ConfigFile, Problem> {
        ConfigFile::read(&self.config, &self.overrides.set)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config, and a small made-up cluster and workload
    Init(init::Init),
    /// Turn a dump of a cluster, or a log of batch jobs, into tables and a config
    Import(import::Import),
    /// Load and configure every plugin, read every input, and report all problems
    Check(ConfigArg),
    /// Replay the workload
    Run(run::Run),
    /// Replay once for each policy and seed, in parallel
    Compare(compare::Compare),
    /// Find the fewest or cheapest nodes that hold the workload
    Size(size::Size),
    /// Say why a request went where it did, or nowhere
    Explain(explain::Explain),
    /// Observe, or place pods on, a live Kubernetes cluster
    Serve(serve::Serve),
    /// Write, check, ship and manage plugins
    Plugin(plugin::Plugin),
    /// One supervised application
    #[command(hide = true)]
    Worker { task: String },
}

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    if !matches!(command, Command::Worker { .. }) {
        global.log.install();
    }
    let result = match command {
        Command::Init(init) => init.execute(),
        Command::Import(import) => import.execute(),
        Command::Check(config) => check::execute(&config, global),
        Command::Run(run) => run.execute(global),
        Command::Compare(compare) => compare.execute(global),
        Command::Size(size) => size.execute(global),
        Command::Explain(explain) => explain.execute(global),
        Command::Serve(serve) => serve.execute(global),
        Command::Plugin(plugin) => plugin.execute(global),
        Command::Worker { task } => match &*task {
            plugin::Describe::NAME => work::<plugin::Describe>(),
            Serve::NAME => work::<Serve>(),
            Shadow::NAME => work::<Shadow>(),
            Trial::NAME => work::<Trial>(),
            FindRoles::NAME => work::<FindRoles>(),
            Check::NAME => work::<Check>(),
            Explain::NAME => work::<Explain>(),
            Probe::NAME => work::<Probe>(),
            Shrink::NAME => work::<Shrink>(),
            Replay::NAME => work::<Replay>(),
            _ => Err(Problem::new(format!("there is no task `{task}`")).into()),
        },
    };
    result.map_or_else(
        |failure| ExitCode::from(complain(failure, global.log)),
        |()| ExitCode::SUCCESS,
    )
}

/// Prints a failure, and returns its exit status.
fn complain(failure: Failure, log: LogOptions) -> u8 {
    let status = failure.exit_status();
    let mut problems = match failure {
        Failure::Refused(problems) => problems,
        other => vec![Problem::new(other)],
    };
    Problem::sort(&mut problems);
    let mut stderr = std::io::stderr();
    let colour = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    for (index, problem) in problems.iter().enumerate() {
        match log.log_format {
            LogFormat::Json => tracing::error!("{problem}"),
            LogFormat::Text => drop(writeln!(
                stderr,
                "{}{}",
                if index > 0 { "\n" } else { "" },
                problem.render(colour)
            )),
        }
    }
    status
}

impl Global {
    fn supervisor<'a>(self, host: &HostConfig, store: &'a Store) -> Supervisor<'a> {
        Supervisor {
            log: self.log,
            in_process: self.in_process,
            call_timeout: host.call_timeout,
            temporary_dir: store.temporary_dir(),
        }
    }

    fn supervisor_of(self, session: &Session) -> Supervisor<'_> {
        self.supervisor(&session.config.host, &session.store)
    }
}

/// Prepares an output file that the user asked for.
fn output(path: Option<&Path>, session: &Session) -> Result<Option<Output>, Problem> {
    let plugins = session.setup.extracted.iter().flatten().filter_map(|copy| copy.file.as_deref());
    path.map(|path| Output::new(path, session.config.files().chain(plugins))).transpose()
}

fn write_report(output: Option<Output>, comparison: &Comparison) -> Result {
    let Some(mut output) = output else { return Ok(()) };
    output
        .file
        .write_all(html::page(comparison).doing("draw the report")?.as_bytes())
        .doing("write the report")?;
    output.commit()
}

fn print(result: impl Display) -> Result {
    to_stdout(&mut result.to_string().as_bytes())
}

fn print_as(json: bool, result: &(impl Display + Serialize)) -> Result {
    print(render(json, result)?)
}

/// Prints a result, on stderr if an output file takes stdout, so that a pipe gets only that file.
fn print_beside(is_stdout_taken: bool, json: bool, result: &(impl Display + Serialize)) -> Result {
    match is_stdout_taken {
        true => write!(std::io::stderr(), "{}", render(json, result)?).doing("write the result"),
        false => print_as(json, result),
    }
}

fn render(json: bool, result: &(impl Display + Serialize)) -> Result<String> {
    match json {
        true => Ok(serde_json::to_string_pretty(result).doing("write JSON")? + "\n"),
        false => Ok(result.to_string()),
    }
}
