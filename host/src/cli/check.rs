//! `berth check`, which the other commands also use to report every problem at once.

use super::{ConfigArg, Global, print};
use crate::cluster::PolicyId;
use crate::config::{Composition, Config, ConfigFile, Pointer, Scoring};
use crate::failure::{Failure, Result};
use crate::plugin::Dependence;
use crate::problem::printable;
use crate::process::Session;
use crate::replay::{Check, Checked, CheckedInstance, missing_inputs};
use crate::report::Table;
use crate::report::format::counted;

pub fn execute(config: &ConfigArg, global: Global) -> Result {
    let mut session = with_roles(Session::open(config.read()?)?, global, false);
    // A config for `serve` needs no tables, and one for `compare` no default policy.
    let config = &session.config;
    let has = |key: &str| config.document.has(&Pointer::default().child(key));
    let is_for_replay = has("cluster") || has("workload");
    let is_for_serve = has("kubernetes") || !is_for_replay;
    if is_for_serve {
        session.problems.extend(config.missing_for_serving());
        match config.beyond_an_extender() {
            Some(problem) if is_for_replay => tracing::warn!("for `berth serve`, {problem}"),
            problem => session.problems.extend(problem),
        }
    } else {
        session.problems.extend(missing_inputs(config));
        config
            .missing_default()
            .filter(|_| session.problems.is_empty())
            .inspect(|problem| tracing::warn!("for `berth run`, {problem}"));
    }
    config.doubtful_fallbacks().for_each(|warning| tracing::warn!("{warning}"));
    session.setup.needs_default = false;
    let checked = check_as(&session, global, !is_for_replay)?;
    if is_for_replay && is_for_serve {
        check_as(&session, global, true)?;
    }
    idle_queue_policies(&session.config, &checked.instances).for_each(|name| {
        tracing::warn!("`berth serve` does not use `{name}` without queue_policy = \"{name}\"")
    });
    let mut table = Table::new(["instance", "kind", "plugin", "loaded from"], 4);
    for CheckedInstance { name, plugin, dependence, loaded_from } in &checked.instances {
        let kind = match dependence {
            _ if plugin.orders => plugin.kinds(),
            Some(Dependence::ShapeAndNode) => "cached policy",
            Some(Dependence::Node) => "sorted policy",
            _ => plugin.kind.name(),
        };
        table.row([
            name,
            kind,
            &format!("{}@{}", plugin.name, plugin.version),
            &loaded_from.display().to_string(),
        ]);
    }
    let table = format!("{table}{}", combinations(&session.config));
    let [nodes, requests, events] =
        [(checked.nodes, "node"), (checked.requests, "request"), (checked.events, "node event")]
            .map(|(number, noun)| counted(number as u64, noun));
    match checked.nodes {
        0 if is_for_serve => print(format_args!(
            "{table}\nok for `berth serve`; the cluster was not contacted\n\
             a replay would also need `cluster.nodes` and `workload.requests`\n"
        )),
        _ => print(format_args!("{table}\nok: {nodes}, {requests}, {events}\n")),
    }
}

/// Those that are listed while the scheduler's default orders the queue.
fn idle_queue_policies<'a>(
    config: &'a Config,
    instances: &'a [CheckedInstance],
) -> impl Iterator<Item = &'a str> {
    let is_named = config.document.has(&Pointer::default().child("queue_policy"));
    let default = config.queue_policy.filter(|_| !is_named).map(|id| config.policies[id].name());
    let ordering = instances.iter().filter(|instance| instance.plugin.orders);
    ordering
        .map(|instance| &*instance.name)
        .filter(move |name| default.is_some_and(|it| it != *name))
}

/// A line for each policy that is made of others, so that a forgotten filter shows.
fn combinations(config: &Config) -> String {
    let name = |id: &PolicyId| config.policies[*id].name();
    let names = |ids: &[PolicyId]| ids.iter().map(name).collect::<Vec<_>>().join(", ");
    let mut lines = Vec::from_iter(
        (!config.filters.is_empty())
            .then(|| format!("every request is behind {}", names(&config.filters))),
    );
    lines.extend(config.queue_policy.map(|id| format!("{} orders the queue", name(&id))));
    for policy in &config.policies {
        let Composition { scoring, filters, .. } = &policy.composition;
        let scoring = match scoring {
            Scoring::Plugin => None,
            Scoring::Rank(members) => Some(format!("ranks {}", names(members))),
            Scoring::Blend(weights) => {
                let terms: Vec<_> =
                    weights.iter().map(|(id, weight)| format!("{weight} {}", name(id))).collect();
                Some(format!("blends {}", terms.join(" + ")))
            }
        };
        let filters = (!filters.is_empty()).then(|| format!("is behind {}", names(filters)));
        lines.extend(
            scoring.into_iter().chain(filters).map(|what| format!("{} {what}", policy.name())),
        );
    }
    let lines: String = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

/// Has a worker find out which policies place, where that decides the default or `is_needed`.
fn with_roles(session: Session, global: Global, is_needed: bool) -> Session {
    match is_needed || session.config.default_policy.is_none() {
        true => session.find_roles(global.log, global.in_process),
        false => session,
    }
}

pub fn open_for_replay(config: ConfigFile, global: Global, needs_roles: bool) -> Result<Session> {
    let mut session = with_roles(Session::open(config)?, global, needs_roles);
    session.problems.extend(missing_inputs(&session.config));
    Ok(session)
}

/// Has a worker add its problems to the session's.
pub fn check(session: &Session, global: Global) -> Result<Checked> {
    check_as(session, global, false)
}

fn check_as(session: &Session, global: Global, is_live: bool) -> Result<Checked> {
    let mut problems = session.problems.clone();
    match global.supervisor_of(session).run(Check { setup: session.setup.clone(), is_live }, &[]) {
        Ok(checked) => return Failure::unless_empty(problems).map(|()| checked),
        Err(Failure::Refused(more)) => problems.extend(more),
        Err(failure) => return Err(failure),
    }
    Err(problems.into())
}

/// For a command whose own worker reports the rest, if the supervisor has found nothing.
pub fn stop_if_refused(session: &Session, global: Global) -> Result {
    if session.problems.is_empty() { Ok(()) } else { check(session, global).map(drop) }
}
