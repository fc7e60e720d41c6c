//! Plugins, from a name in the config to a hook call.
//!
//! The supervisor uses `store`, `registry`, `signature`, `binary` and `linkage`, which run none of a
//! plugin's code. The worker uses the rest. Nothing here knows of the engine.

mod binary;
mod callbacks;
mod crash;
mod hook;
mod instance;
mod interceptor;
mod layout;
mod library;
mod linkage;
mod policy;
mod queue_policy;
pub mod registry;
mod schema;
pub mod signature;
mod status;
pub mod store;
mod threads;
mod unwinding;

pub use binary::{Binary, this_target};
pub use callbacks::{CallbackRequests, MetricKind, MetricReading};
pub use crash::{FAULT_SIGNALS, trace_crashes};
pub use hook::Hook;
pub use instance::{Environment, Instance};
pub use interceptor::{Aftermath, Events, InterceptorContext, InterceptorInstance};
pub use library::{Description, Kind, Library};
pub use linkage::{Linkage, Provider};
pub use policy::{Dependence, PolicyInstance, Ranges, ScoreOutput};
pub use queue_policy::{Backfill, GroupRank, JobEvent, JobRank, MAX_RESERVATIONS, Verdict};
pub use status::{Call, Crash, StatusMapping, StatusPage};
