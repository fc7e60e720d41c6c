//! The driver that plays a trace through the engine.

mod arrange;
mod modes;
mod placements;
mod tally;
mod tasks;

pub use arrange::build_cluster;
pub use modes::timed;
pub use tally::{Allocation, Summary, Waits};
pub use tasks::{Check, Checked, Replay, missing_inputs};
