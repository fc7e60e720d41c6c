//! A config with its plugins extracted: what the supervisor prepares for its workers.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{Config, ConfigFile};
use crate::failure::Result;
use crate::plugin::store::{Extracted, Package, Store};
use crate::problem::Problem;

/// All that a worker needs to see the same config and code, whatever happens to their files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub file: ConfigFile,
    /// Follows [`Config::plugins`]. Absent where the supervisor has found a problem.
    pub extracted: Vec<Option<Extracted>>,
    /// False for a command that puts each policy in charge in turn.
    pub needs_default: bool,
    pub is_live: bool,
}

impl Setup {
    /// The supervisor reports the config's own mistakes.
    pub fn config(&self) -> Result<Config> {
        let (mut config, _) = Config::parse(self.file.clone())?;
        if self.is_live {
            config.add_last_resort();
        }
        Ok(config)
    }
}

/// The supervisor's side of a [`Setup`]. The extracted copies are safe for as long as it lives.
pub struct Session {
    pub config: Config,
    pub setup: Setup,
    pub store: Store,
    /// What is wrong so far. A worker may find more.
    pub problems: Vec<Problem>,
}

impl Session {
    pub fn open(path: &Path) -> Result<Self> {
        let (config, problems) = Config::parse(ConfigFile::read(path)?)?;
        Self::of(config, problems)
    }

    pub fn of(config: Config, mut problems: Vec<Problem>) -> Result<Self> {
        super::signals::catch_stop_signals();
        let (document, mut store) = (&config.document, Store::open(&config.host)?);
        let mut extracted = Vec::new();
        for plugin in config.plugins() {
            let find = |source: &String| {
                let (pin, plugin_dir) =
                    (plugin.sha256.as_deref(), config.host.plugin_dir.as_deref());
                Package::find(source, pin, document.file.directory(), plugin_dir)
            };
            let copy = match plugin.source.as_ref().map(find) {
                Some(Ok(package)) => Some(store.extract(&package)?),
                Some(Err(problem)) => Some(Err(problem)),
                None => None,
            };
            extracted.push(copy.and_then(|copy| {
                copy.map_err(|problem| problems.push(plugin.locate(document, problem))).ok()
            }));
        }
        let setup =
            Setup { file: document.file.clone(), extracted, needs_default: true, is_live: false };
        Ok(Self { config, setup, store, problems })
    }
}
