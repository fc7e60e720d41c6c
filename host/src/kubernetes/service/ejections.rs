//! Which instances have failed. Each stays out until its library or its config changes, or SIGHUP.

use std::time::Instant;

use serde_json::Value;

use super::Succession;
use crate::config::{PolicyConfig, reachable};
use crate::failure::Culprit;
use crate::kubernetes::protocol::History;
use crate::process::Session;
use crate::setup::Lineup;

/// An instance's name, with the hash and the config of its plugin. A shadow is ejected whole, so it
/// has those of all its members.
type Version = (String, Vec<(Option<String>, Value)>);

struct Ejection {
    version: Version,
    culprit: Culprit,
    /// When it last failed.
    at: Instant,
}

#[derive(Default)]
pub struct Ejections {
    ejected: Vec<Ejection>,
    pub history: History,
}

/// Follows `Config::plugins`.
fn versions(session: &Session) -> impl Iterator<Item = Version> {
    let (config, files) = (&session.config, &session.setup.extracted);
    config.plugins().enumerate().map(move |(index, plugin)| {
        let is_shadow = config.policies.get(index).is_some_and(|policy| policy.shadow);
        let members = if is_shadow { Lineup::Shadow(index).loads(config) } else { Vec::new() };
        let parts = config.plugins().zip(files).enumerate();
        let parts = parts.filter(|(part, _)| *part == index || members.get(*part) == Some(&true));
        let parts = parts.map(|(_, (part, file))| {
            (file.as_ref().map(|file| file.sha256.clone()), part.config.clone())
        });
        (plugin.name.clone(), parts.collect())
    })
}

impl Ejection {
    fn applies_to(&self, session: &Session) -> bool {
        versions(session).any(|version| version == self.version)
    }
}

impl Ejections {
    pub fn eject(&mut self, session: &Session, culprit: &Culprit) {
        match self.history.faults.iter_mut().find(|(known, _)| known == culprit) {
            Some((_, count)) => *count += 1,
            None => self.history.faults.push((culprit.clone(), 1)),
        }
        let policy =
            session.config.policies.iter().find(|policy| policy.name() == culprit.instance);
        if policy.is_some_and(|policy| {
            policy.is_required() && policy.composition.fallback.is_none() && !policy.shadow
        }) {
            tracing::error!(
                "`{}` is required, so the pods that need it wait until it changes, or SIGHUP",
                culprit.instance
            );
        }
        // Something must decide, so the last resort always gets another chance.
        let found = versions(session).enumerate().find(|(index, version)| {
            version.0 == culprit.instance && Some(*index) != session.config.last_resort
        });
        if let Some((_, version)) = found {
            self.ejected.retain(|ejection| ejection.version != version);
            self.ejected.push(Ejection { version, culprit: culprit.clone(), at: Instant::now() });
        }
    }

    /// Which of `Config::plugins` a worker must leave out. A reload ends the degraded mode, and
    /// SIGHUP lifts the ejections too.
    pub fn left_out(&self, session: &Session, succession: Option<Succession>) -> Vec<bool> {
        let is_degraded =
            self.history.is_degraded && !succession.is_some_and(Succession::is_reload);
        // Without a required policy no pod would be placed, so the degraded mode keeps those.
        let config = &session.config;
        let essential =
            config.policies_where(PolicyConfig::is_required).into_iter().chain(config.last_resort);
        let is_essential =
            reachable(config.policies.iter().map(|policy| &policy.composition), essential);
        let left_out = versions(session).enumerate().map(|(index, version)| {
            let is_ejected = succession != Some(Succession::HangUp)
                && self.ejected.iter().any(|ejection| ejection.version == version);
            is_ejected || (is_degraded && is_essential.get(index) != Some(&true))
        });
        left_out.collect()
    }

    /// Takes note that a successor which was started at `started` has taken over.
    pub fn succeeded(&mut self, session: &Session, succession: Succession, started: Instant) {
        if !succession.is_reload() {
            self.history.renewals += 1;
            return;
        }
        self.history.reloads += 1;
        self.history.is_degraded = false;
        self.ejected.retain(|ejection| {
            let is_lifted = succession == Succession::HangUp && ejection.at < started;
            let (culprit, stays) = (&ejection.culprit, ejection.applies_to(session) && !is_lifted);
            match stays {
                true => tracing::warn!("{culprit} stays ejected until it changes, or SIGHUP"),
                false if is_lifted => tracing::info!("{culprit} is no longer ejected"),
                false => tracing::info!("{culprit} has changed or is gone, so its ejection ends"),
            }
            stays
        });
    }

    pub fn history_for(&self, session: &Session) -> History {
        let ejected = self.ejected.iter().filter(|ejection| ejection.applies_to(session));
        let ejected = ejected.map(|ejection| ejection.culprit.clone()).collect();
        History { ejected, ..self.history.clone() }
    }
}
