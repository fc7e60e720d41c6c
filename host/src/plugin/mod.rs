//! Plugins, from a name in the config to a hook call.
//!
//! The supervisor uses `store` and `binary`, which run none of a plugin's code. The worker uses the
//! rest. Nothing here knows of the engine.

mod binary;
mod board;
mod callbacks;
mod hook;
mod instance;
mod interceptor;
mod layout;
mod library;
mod policy;
mod schema;
pub mod store;

pub use binary::{Binary, this_target};
pub use board::{Board, Call, Page};
pub use callbacks::{MetricKind, MetricReading, Wishes};
pub use hook::Hook;
pub use instance::{Environment, Instance};
pub use interceptor::InterceptorInstance;
pub use library::{Description, Kind, Library};
pub use policy::{Dependence, PolicyInstance, ScoreOutput};
