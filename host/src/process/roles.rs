//! Which policies place and which order. Only their libraries know, so a worker has to look.

use serde::{Deserialize, Serialize};

use super::{Session, Supervisor, Task, Worker};
use crate::config::Roles;
use crate::failure::Result;
use crate::logging::{LogLevel, LogOptions};
use crate::plugin::Library;
use crate::plugin::store::Extracted;

/// It makes no instance.
#[derive(Serialize, Deserialize)]
pub struct FindRoles(Vec<Option<Extracted>>);

impl Task for FindRoles {
    const NAME: &str = "roles";
    type Output = Vec<Roles>;

    fn perform(self, worker: &mut Worker) -> Result<Vec<Roles>> {
        // What is wrong with a library is reported when its instance is made.
        let roles = |file: &Option<Extracted>| {
            Some(Library::load(file.as_ref()?, worker.status_page).ok()?.description.roles())
        };
        Ok(self.0.iter().map(|file| roles(file).unwrap_or_default()).collect())
    }
}

impl Session {
    /// Call it before anything else holds the config.
    pub fn find_roles(self, log: LogOptions, in_process: bool) -> Self {
        let (call_timeout, temporary_dir) =
            (self.config.host.call_timeout, self.store.temporary_dir());
        let supervisor = Supervisor { log, in_process, call_timeout, temporary_dir };
        let task = FindRoles(self.setup.extracted[..self.config.policies.len()].to_vec());
        // A library that crashes as it loads does so again, and is reported then.
        let roles = supervisor.quietly(LogLevel::Error).run(task, &[]);
        self.with_roles(&roles.unwrap_or_default())
    }
}
