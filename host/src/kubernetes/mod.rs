//! The driver for a live cluster.
//!
//! `service` and `record` run in the supervisor, and so outlast any worker. The rest runs in the
//! worker, where `facts` alone knows Kubernetes' objects.

mod accounting;
mod extender;
mod facts;
mod http;
mod metrics;
mod model;
mod protocol;
mod record;
mod service;
mod task;
mod translate;
mod watch;

pub use service::{ServeOptions, serve};
pub use task::Serve;
