//! Which instances have failed. Each stays out until its library or its config changes, or SIGHUP.

use std::time::Instant;

use serde_json::Value;

use super::Succession;
use crate::failure::Culprit;
use crate::kubernetes::protocol::History;
use crate::process::{Session, Setup};

/// An instance's name, the hash of its plugin, and its config.
type Version = (String, String, Value);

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
    let hashes = session
        .setup
        .extracted
        .iter()
        .map(|copy| copy.as_ref().map(|copy| copy.sha256.clone()).unwrap_or_default());
    session
        .config
        .plugins()
        .zip(hashes)
        .map(|(plugin, sha256)| (plugin.name.clone(), sha256, plugin.config.clone()))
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
        // Something must decide, so the last resort always gets another chance.
        let found = versions(session).enumerate().find(|(index, version)| {
            version.0 == culprit.instance && Some(*index) != session.config.last_resort
        });
        if let Some((_, version)) = found {
            self.ejected.retain(|ejection| ejection.version != version);
            self.ejected.push(Ejection { version, culprit: culprit.clone(), at: Instant::now() });
        }
    }

    /// The session's setup without the instances that a worker must leave out. A reload ends the
    /// degraded mode, and SIGHUP lifts the ejections too.
    pub fn setup_for(&self, session: &Session, succession: Option<Succession>) -> Setup {
        let is_degraded =
            self.history.is_degraded && !succession.is_some_and(Succession::is_reload);
        let mut setup = session.setup.clone();
        for (index, version) in versions(session).enumerate() {
            let is_ejected = succession != Some(Succession::HangUp)
                && self.ejected.iter().any(|ejection| ejection.version == version);
            if is_ejected || (is_degraded && Some(index) != session.config.last_resort) {
                setup.extracted[index] = None;
            }
        }
        setup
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
                false => tracing::info!("{culprit} is no longer ejected"),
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
