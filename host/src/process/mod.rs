//! The `berth` process supervises, and never loads a plugin. Each application is a worker process.

mod child;
mod death;
mod link;
mod output;
mod roles;
mod setup;
mod signals;
mod supervisor;
mod worker;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use child::{Child, WorkerLine};
pub use death::Death;
pub use link::{Link, Report, decode, encode};
pub use output::{Output, to_stdout};
pub use roles::FindRoles;
pub use setup::{Session, Setup};
pub use signals::{catch_stop_signals, is_stopping, stop_requests, stopping_for};
pub use supervisor::{Supervisor, TICK, Ticker};
pub use worker::{Worker, work};

use crate::failure::Result;

/// Work that runs plugin code. It travels to a worker, and its result back, as JSON.
pub trait Task: Serialize + DeserializeOwned {
    /// Tells the worker which type to read.
    const NAME: &str;
    type Output: Serialize + DeserializeOwned;

    fn perform(self, worker: &mut Worker) -> Result<Self::Output>;
}
