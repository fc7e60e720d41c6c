//! `berth check`, which the other commands also use to report every problem at once.

use std::path::Path;

use super::{Global, print};
use crate::config::Pointer;
use crate::failure::{Failure, Result};
use crate::plugin::Dependence;
use crate::process::Session;
use crate::replay::{Check, Checked, CheckedInstance, missing_inputs};
use crate::report::Table;
use crate::report::format::counted;

pub fn execute(config: &Path, global: Global) -> Result {
    let mut session = Session::open(config)?;
    // A config for `serve` needs no tables, and one for `compare` no default policy.
    let config = &session.config;
    let has = |key: &str| config.document.has(&Pointer::default().child(key));
    let is_for_replay = has("cluster") || has("workload");
    let is_for_serve = has("kubernetes") || !is_for_replay;
    if is_for_serve {
        session.problems.extend(config.missing_for_serving());
    } else {
        session.problems.extend(missing_inputs(config));
        config.missing_default().inspect(|problem| tracing::warn!("for `berth run`, {problem}"));
    }
    session.setup.needs_default = false;
    let checked = check_as(&session, global, !is_for_replay)?;
    if is_for_replay && is_for_serve {
        check_as(&session, global, true)?;
    }
    let mut table = Table::new(["instance", "kind", "plugin", "loaded from"], 4);
    for CheckedInstance { name, plugin, dependence, loaded_from } in &checked.instances {
        let kind = match dependence {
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
    let combinations =
        session.config.policies.iter().filter(|policy| policy.plugin.source.is_none());
    for policy in combinations {
        let scoring = &policy.composition.scoring;
        let members: Vec<_> =
            scoring.members().iter().map(|id| session.config.policies[*id].name()).collect();
        table.row([policy.name(), scoring.key(), &members.join(", "), ""]);
    }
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

pub fn open_for_replay(config: &Path) -> Result<Session> {
    let mut session = Session::open(config)?;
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
