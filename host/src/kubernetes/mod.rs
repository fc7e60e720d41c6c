//! The driver for a live cluster.
//!
//! `service` and `record` run in the supervisor, and so outlast any worker. Each shadow has a
//! process of its own. The rest runs in the worker, where `objects` alone knows Kubernetes' JSON.

mod accounting;
mod client;
mod extender;
mod facts;
mod http;
mod metrics;
mod model;
mod objects;
mod protocol;
mod record;
mod service;
mod shadow;
mod task;
#[cfg(test)]
mod tests;
mod translate;
mod watch;
mod worker;

pub use service::{ServeOptions, serve};
pub use shadow::Shadow;
pub use task::Serve;

fn wall_clock() -> crate::cluster::Time {
    jiff::Timestamp::now().as_microsecond()
}
