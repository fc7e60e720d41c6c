//! Which instances have failed. Each stays out until its library or its config changes.

use serde_json::Value;

use crate::failure::Culprit;
use crate::kubernetes::protocol::History;
use crate::process::{Session, Setup};

/// An instance's name, the hash of its plugin, and its config.
type Version = (String, String, Value);

#[derive(Default)]
pub struct Ejections {
    ejected: Vec<(Version, Culprit)>,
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
        self.ejected.extend(
            found
                .filter(|(_, version)| !self.is_ejected(version))
                .map(|(_, version)| (version, culprit.clone())),
        );
    }

    fn is_ejected(&self, version: &Version) -> bool {
        self.ejected.iter().any(|(ejected, _)| ejected == version)
    }

    /// The session's setup without the ejected. A successor has a fresh start from being degraded.
    pub fn setup_for(&self, session: &Session, is_successor: bool) -> Setup {
        let mut setup = session.setup.clone();
        for (index, version) in versions(session).enumerate() {
            let is_dropped = self.history.is_degraded
                && !is_successor
                && Some(index) != session.config.last_resort;
            if is_dropped || self.is_ejected(&version) {
                setup.extracted[index] = None;
            }
        }
        setup
    }

    pub fn reloaded(&mut self, session: &Session) {
        self.ejected.retain(|(ejected, _)| versions(session).any(|version| version == *ejected));
        self.history.reloads += 1;
        self.history.is_degraded = false;
        for (_, culprit) in &self.ejected {
            tracing::warn!(
                "{culprit} stays ejected, since neither its library nor its config has changed"
            );
        }
    }

    pub fn history_for(&self, session: &Session) -> History {
        let ejected = self
            .ejected
            .iter()
            .filter(|(ejected, _)| versions(session).any(|version| version == *ejected));
        History {
            ejected: ejected.map(|(_, culprit)| culprit.clone()).collect(),
            ..self.history.clone()
        }
    }
}
