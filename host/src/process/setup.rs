//! A config with its plugins extracted: what the supervisor prepares for its workers.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::config::{Config, ConfigFile, Roles};
use crate::failure::{Failure, Result};
use crate::plugin::registry::Downloads;
use crate::plugin::store::{Extracted, Finder, Store};
use crate::problem::Problem;

/// All that a worker needs to see the same config and code, whatever happens to their files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub config: Rc<Config>,
    /// Follows [`Config::plugins`]. Absent where the supervisor has found a problem.
    pub extracted: Vec<Option<Extracted>>,
    /// False for a command that puts each policy in charge in turn.
    pub needs_default: bool,
}

impl Setup {
    /// For replays that answer a question. Interceptors only observe, and those should not add to their
    /// logs and files.
    pub fn leave_out_interceptors(&mut self) {
        self.extracted[self.config.policies.len()..].fill(None);
    }
}

/// The supervisor's side of a [`Setup`]. The extracted copies are safe for as long as it lives.
pub struct Session {
    pub config: Rc<Config>,
    pub setup: Setup,
    pub store: Store,
    /// What is wrong so far. A worker may find more.
    pub problems: Vec<Problem>,
}

impl Session {
    pub fn open(file: ConfigFile) -> Result<Self> {
        let (config, problems) = Config::parse(file)?;
        Self::of(config, problems, &[], Downloads::default())
    }

    pub(super) fn with_roles(self, roles: &[Roles]) -> Self {
        let Self {
            config,
            setup: Setup { config: shared, extracted, needs_default },
            store,
            problems,
        } = self;
        drop(shared);
        let mut config = Rc::into_inner(config).expect("only the session holds it");
        config.set_roles(roles);
        let config = Rc::new(config);
        Self {
            setup: Setup { config: Rc::clone(&config), extracted, needs_default },
            config,
            store,
            problems,
        }
    }

    /// What is wrong with the file of a policy that is `dispensable` is only logged.
    pub fn of(
        config: Config,
        mut problems: Vec<Problem>,
        dispensable: &[bool],
        downloads: Downloads,
    ) -> Result<Self> {
        super::signals::catch_stop_signals();
        let (document, mut store) = (&config.document, Store::open(&config.host)?);
        let (mut finder, mut extracted) = (Finder { downloads, ..config.finder() }, Vec::new());
        for (index, plugin) in config.plugins().enumerate() {
            let found = plugin.source.as_ref().map(|it| finder.find(it, plugin.sha256.as_deref()));
            let copy = match found {
                Some(Err(_)) if super::is_stopping() => return Err(Failure::Interrupted),
                Some(Ok(package)) => Some(store.extract(&package)?),
                Some(Err(problem)) => Some(Err(problem)),
                None => None,
            };
            let report = |problem| match (plugin.locate(document, problem), dispensable.get(index))
            {
                (problem, Some(true)) => tracing::error!("{problem}"),
                (problem, _) => problems.push(problem),
            };
            extracted.push(copy.and_then(|copy| copy.map_err(report).ok()));
        }
        let config = Rc::new(config);
        let setup = Setup { config: Rc::clone(&config), extracted, needs_default: true };
        Ok(Self { config, setup, store, problems })
    }
}
