//! The driver for a live cluster.
//!
//! `service` and `record` run in the supervisor, and so outlast any worker. Each shadow has a
//! process of its own. The rest runs in the worker, but for `import`. Only `translation` knows
//! Kubernetes's objects, and only `tables` how a recording or an import is written.

mod client;
mod extender;
mod http;
mod import;
mod metrics;
mod model;
mod preempt_verb;
mod protocol;
mod record;
mod refusal;
mod scheduler;
mod service;
mod shadow;
mod tables;
mod task;
#[cfg(test)]
mod tests;
mod translation;
mod watch;
mod worker;

pub use import::import;
pub use service::{ServeOptions, serve};
pub use shadow::Shadow;
pub use task::Serve;

fn wall_clock() -> crate::cluster::Time {
    jiff::Timestamp::now().as_microsecond()
}
