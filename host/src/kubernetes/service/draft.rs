//! From the config's file to a session that a worker can serve with.

use std::path::Path;

use super::changes::Changes;
use crate::config::{Config, ConfigFile, LiveMode};
use crate::failure::{Failure, Result};
use crate::logging::LogOptions;
use crate::plugin::registry::Downloads;
use crate::problem::Problem;
use crate::process::Session;
use crate::setup::Lineup;

/// A config that has been read, and whose plugins may still be on their way from a registry.
pub struct Draft {
    config: Config,
    problems: Vec<Problem>,
    downloads: Downloads,
}

impl Draft {
    /// Reads the config, and watches it and its files from now on.
    pub fn read(path: &Path, overrides: &[String], changes: &mut Changes) -> Result<Self> {
        changes.watch_config(path);
        let (mut config, problems) = Config::parse(ConfigFile::read(path, overrides)?)?;
        changes.watch_files_of(&config);
        config.add_last_resort();
        let mut finder = config.finder();
        let sources = config.plugins().filter_map(|plugin| plugin.source.as_deref());
        sources.for_each(|source| finder.prefetch(source));
        let downloads = finder.downloads;
        Ok(Self { config, problems, downloads })
    }

    /// Whether `open` would wait for no registry.
    pub fn is_ready(&self) -> bool {
        self.downloads.have_ended()
    }

    /// Extracts the plugins.
    pub fn open(self, changes: &mut Changes, log: LogOptions) -> Result<Session> {
        let Self { config, problems, downloads } = self;
        let loads = Lineup::Live { has_shadows: false }.loads(&config);
        let only_for_shadows: Vec<_> = loads.into_iter().map(|is_loaded| !is_loaded).collect();
        let mut session = Session::of(config, problems, &only_for_shadows, downloads)?;
        changes.accept_fetched(&session.config);
        if session.config.kubernetes.mode != LiveMode::Observe
            && session.config.default_policy == session.config.last_resort
        {
            session = session.find_roles(log, false);
        }
        let config = &session.config;
        session
            .problems
            .extend(config.missing_for_serving().into_iter().chain(config.beyond_an_extender()));
        Failure::unless_empty(std::mem::take(&mut session.problems))?;
        Ok(session)
    }
}
