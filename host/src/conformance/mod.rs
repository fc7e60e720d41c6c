//! The conformance suite: seeded applications, each in a worker, that any plugin should survive.

mod fields;
mod live;
mod scenario;
mod trial;
mod variations;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use toml::Table;

pub use trial::Trial;

use crate::config::{Config, ConfigFile};
use crate::engine::Caching;
use crate::failure::{Doing, Failure, Result};
use crate::plugin::store::Extracted;
use crate::plugin::{Dependence, Description, Kind};
use crate::problem::Problem;
use crate::process::{Setup, Supervisor};
use crate::report::format::{count, nanos};
use scenario::Scenario;
use trial::{Record, RunMode};

const NOT_REPEATABLE: &str = "two runs with one seed differ, so it reads a clock, an unseeded generator or a hash map's order";

pub struct Check {
    pub name: &'static str,
    /// Gives a remark on what passed.
    pub run: fn(&PluginUnderTest) -> Result<String>,
}

pub const CHECKS: [Check; 14] = [
    Check { name: "empty", run: |subject| subject.survives(Scenario::Empty) },
    Check { name: "tiny", run: |subject| subject.survives(Scenario::Tiny) },
    Check { name: "zero-capacity", run: |subject| subject.survives(Scenario::ZeroCapacity) },
    Check { name: "finite-scores", run: |subject| subject.survives(Scenario::Extreme) },
    Check { name: "huge", run: huge },
    Check { name: "hook-order", run: hook_order },
    Check { name: "workload", run: workload },
    Check { name: "live", run: live },
    Check { name: "gangs", run: gangs },
    Check { name: "determinism", run: determinism },
    Check { name: "declaration", run: declaration },
    Check { name: "ceilings", run: ceilings },
    Check { name: "instances", run: instances },
    Check { name: "bad-config", run: bad_config },
];

/// The plugin under test.
pub struct PluginUnderTest<'a> {
    supervisor: Supervisor<'a>,
    plugin: &'a Extracted,
    description: &'a Description,
    config: Table,
    seed: u64,
    /// The policy that an interceptor watches, or that places beside a queue policy.
    observed_policy: Option<Extracted>,
    /// An interceptor's outputs go here, and not over the user's files.
    config_dir: PathBuf,
    /// The author's config, if it has tables.
    own: Option<Rc<Config>>,
}

impl<'a> PluginUnderTest<'a> {
    /// Fails if the plugin refuses `config`. `own` is the author's config, if there is one.
    pub fn new(
        supervisor: Supervisor<'a>,
        (plugin, description): (&'a Extracted, &'a Description),
        observed_policy: Option<Extracted>,
        (config, own): (Table, Option<Rc<Config>>),
        seed: u64,
    ) -> Result<Self> {
        let config_dir = supervisor
            .temporary_dir
            .filter(|_| description.kind == Kind::Interceptor)
            .or(own.as_ref().map(|own| own.document.file.directory()))
            .unwrap_or(Path::new(""))
            .to_owned();
        let own = own.filter(|own| own.nodes.is_some() && own.workload.requests.is_some());
        let subject = Self {
            supervisor,
            plugin,
            description,
            config,
            seed,
            observed_policy,
            config_dir,
            own,
        };
        match subject.run(Trial {
            mode: RunMode::NeverStarted,
            own: None,
            ..subject.trial(Scenario::Empty, &[&subject.config])?
        }) {
            Err(Failure::Refused(problems)) => {
                let help = "if it needs a config, add --set 'KEY = VALUE'; if it needs data files, test its bundle";
                Err(problems
                    .into_iter()
                    .map(|problem| {
                        Problem::new(
                            problem
                                .message
                                .replace("policies.subject.config.", "")
                                .replace("interceptors.0.config.", ""),
                        )
                        .help(problem.help.as_deref().unwrap_or(help))
                    })
                    .collect::<Vec<_>>()
                    .into())
            }
            Err(failure) => Err(failure),
            // A mistake in the author's tables is told once, and not as a failure of each check.
            Ok(_) if subject.own.is_some() => {
                subject.run(Trial {
                    mode: RunMode::NeverStarted,
                    ..subject.usual(Scenario::Empty)?
                })?;
                Ok(subject)
            }
            Ok(_) => Ok(subject),
        }
    }

    /// An application with an instance for each config. The first is in charge.
    fn trial(&self, scenario: Scenario, configs: &[&Table]) -> Result<Trial> {
        let instance = |config: &Table| toml::toml! { plugin = (self.plugin.source.as_str()) config = (config.clone()) };
        let mut root = toml::toml! { [host] system_interceptors = [] };
        let mut extracted = vec![Some(self.plugin.clone()); configs.len()];
        if self.description.orders {
            root.insert("queue_policy".into(), "subject".into());
        }
        root.insert("preemption".into(), (scenario == Scenario::Gangs).into());
        match &self.observed_policy {
            Some(placing) if self.description.kind == Kind::QueuePolicy => {
                let mut policies = toml::toml! { [observed] plugin = "spread" };
                policies.extend(
                    ["subject", "twin"]
                        .into_iter()
                        .zip(configs)
                        .map(|(name, config)| (name.to_owned(), instance(config).into())),
                );
                // A fallback hears of every job too.
                if let (2, Some(toml::Value::Table(subject))) =
                    (configs.len(), policies.get_mut("subject"))
                {
                    subject.insert("fallback".into(), "twin".into());
                }
                root.insert("default_policy".into(), "observed".into());
                root.insert("policies".into(), policies.into());
                extracted.insert(0, Some(placing.clone()));
            }
            None => {
                let named = ["subject", "twin"].into_iter().zip(configs).map(|(name, config)| {
                    let mut table = instance(config);
                    table.insert("shadow".into(), (name == "twin").into());
                    (name.to_owned(), table.into())
                });
                root.insert("policies".into(), named.collect::<Table>().into());
            }
            Some(observed_policy) => {
                root.insert("policies".into(), toml::toml! { [observed] plugin = "spread" }.into());
                root.insert(
                    "interceptors".into(),
                    configs.iter().map(|config| instance(config)).collect::<Vec<_>>().into(),
                );
                extracted.insert(0, Some(observed_policy.clone()));
            }
        }
        let text = toml::to_string(&root).doing("write a config")?;
        let file = ConfigFile::new(self.config_dir.join("conformance.toml"), text);
        let (config, _) = Config::parse(file)?;
        let setup = Setup { config: config.into(), extracted, needs_default: false };
        Ok(Trial {
            setup,
            scenario,
            own: self.own.clone(),
            seed: self.seed,
            caching: Caching::AsDeclared,
            mode: RunMode::Finished,
        })
    }

    fn usual(&self, scenario: Scenario) -> Result<Trial> {
        self.trial(scenario, &[&self.config])
    }

    fn run(&self, trial: Trial) -> Result<Record> {
        self.supervisor.run(trial, &[])
    }

    fn survives(&self, scenario: Scenario) -> Result<String> {
        let record = self.run(self.usual(scenario)?)?;
        Ok(format!("{}; placed {} of {}", scenario.description(), record.placed(), record.requests))
    }
}

fn huge(subject: &PluginUnderTest) -> Result<String> {
    let record =
        subject.run(Trial { caching: Caching::Undeclared, ..subject.usual(Scenario::Huge)? })?;
    let nodes = count(record.nodes as u64);
    Ok(match subject.description.kind {
        // Every request fits on every node, and is offered once.
        Kind::Policy => format!(
            "{nodes} nodes; {} a node scored",
            nanos(Some(record.scoring_ns / (record.nodes * record.requests) as f64))
        ),
        Kind::Interceptor | Kind::QueuePolicy => format!("{nodes} nodes"),
    })
}

fn hook_order(subject: &PluginUnderTest) -> Result<String> {
    for mode in [RunMode::NoIteration, RunMode::Failed, RunMode::Interrupted, RunMode::Finished] {
        subject.run(Trial { mode, ..subject.usual(Scenario::Busy)? })?;
    }
    Ok("work already there, nodes that change, and every way to end".into())
}

fn workload(subject: &PluginUnderTest) -> Result<String> {
    let record = subject.run(subject.usual(Scenario::Whole)?)?;
    let whose = if subject.own.is_some() { "the config's" } else { "made-up" };
    let [placed, requests, nodes] =
        [record.placed(), record.requests, record.nodes].map(|it| count(it as u64));
    Ok(format!("{whose} tables; placed {placed} of {requests} on {nodes} nodes"))
}

fn live(subject: &PluginUnderTest) -> Result<String> {
    let live = subject.run(Trial { mode: RunMode::Live, ..subject.usual(Scenario::Busy)? })?;
    if live.placed() == 0 && subject.run(subject.usual(Scenario::Busy)?)?.placed() > 0 {
        return Err(Failure::Other(
            "live, it lets nothing start, though it does in a replay".into(),
        ));
    }
    let (placed, requests) = (live.placed(), live.requests);
    Ok(format!(
        "the real clock, nodes that appear, and bindings that fail; placed {placed} of {requests}"
    ))
}

fn gangs(subject: &PluginUnderTest) -> Result<String> {
    let [first, second] = [(); 2].map(|()| subject.run(subject.usual(Scenario::Gangs)?));
    let first = first?;
    compare(&first, &second?, NOT_REPEATABLE)?;
    Ok(format!(
        "{}; placed {} of {}",
        Scenario::Gangs.description(),
        first.placed(),
        first.requests
    ))
}

/// Fails, blaming `cause`, unless the two applications decided alike.
fn compare(first: &Record, second: &Record, cause: &str) -> Result<String> {
    match first.decisions.iter().zip(&second.decisions).find(|(one, other)| one != other) {
        Some((one, other)) => Err(Failure::Other(format!("{cause}: {one}, then {other}"))),
        None => Ok(format!("the same {} decisions", first.decisions.len())),
    }
}

fn determinism(subject: &PluginUnderTest) -> Result<String> {
    let [first, second] = [(); 2].map(|()| subject.run(subject.usual(Scenario::Busy)?));
    compare(&first?, &second?, NOT_REPEATABLE)
}

fn declaration(subject: &PluginUnderTest) -> Result<String> {
    let kept = subject.run(subject.usual(Scenario::Busy)?)?;
    if kept.dependence == Dependence::Anything || subject.description.kind != Kind::Policy {
        return Ok("it has no score kept".into());
    }
    subject.run(Trial { mode: RunMode::Audited, ..subject.usual(Scenario::Whole)? })?;
    let afresh =
        subject.run(Trial { caching: Caching::Undeclared, ..subject.usual(Scenario::Busy)? })?;
    compare(
        &kept,
        &afresh,
        "its scores depend on more than it declares; declare more, or call drop_scores. With kept scores, then with all scored afresh",
    )
}

fn ceilings(subject: &PluginUnderTest) -> Result<String> {
    let run = |scenario, caching| subject.run(Trial { caching, ..subject.usual(scenario)? });
    let mut remark = String::new();
    for scenario in [
        Scenario::ZeroCapacity,
        Scenario::Extreme,
        Scenario::Gangs,
        Scenario::Busy,
        Scenario::Whole,
    ] {
        let searched = run(scenario, Caching::Searching)?;
        if !searched.has_ceilings || subject.description.kind != Kind::Policy {
            return Ok("it gives none".into());
        }
        let cause = "a ceiling is below the score of a node in its range. With ceilings, then with all nodes scored";
        remark = compare(&searched, &run(scenario, Caching::Exhaustive)?, cause)?;
    }
    Ok(remark)
}

fn instances(subject: &PluginUnderTest) -> Result<String> {
    let alone = subject.run(subject.usual(Scenario::Busy)?)?;
    let beside =
        |twin: &Table| subject.run(subject.trial(Scenario::Busy, &[&subject.config, twin])?);
    // Another config also shows a config that is kept in a global. The plugin may refuse our guess.
    let another = variations::another(&subject.description.config_schema, &subject.config);
    let together = match beside(&another) {
        // A config that it cannot even take alone is for the check `bad-config`.
        Err(_) if subject.run(subject.trial(Scenario::Busy, &[&another])?).is_err() => {
            beside(&subject.config)?
        }
        together => together?,
    };
    compare(&alone, &together, "a second instance changes its decisions, so they share state")
}

fn bad_config(subject: &PluginUnderTest) -> Result<String> {
    let configs = variations::awkward(&subject.description.config_schema, &subject.config);
    let trials = configs.iter().map(|(_, config)| {
        Ok(Trial {
            mode: RunMode::NeverStarted,
            own: None,
            ..subject.trial(Scenario::Empty, &[config])?
        })
    });
    let mut refused = 0;
    for ((change, _), outcome) in
        configs.iter().zip(subject.supervisor.run_all(trials.collect::<Result<_>>()?)?)
    {
        match outcome {
            Ok(_) => {}
            Err(failure @ Failure::Refused(_)) if !failure.to_string().contains(": panicked") => {
                refused += 1
            }
            Err(failure) => return Err(Failure::Other(format!("with {change}, {failure}"))),
        }
    }
    Ok(format!("{refused} of {} awkward configs were refused, and none did harm", configs.len()))
}
