//! The driver that plays a trace through the engine.

mod arrange;
mod comparison;
mod explain;
mod modes;
mod placements;
mod portrait;
mod prepare;
mod stranded;
mod tally;
mod tasks;

pub use arrange::build_cluster;
pub use comparison::{Comparison, Contender, OverSeeds};
pub use explain::{Explain, Explanation};
pub use modes::timed;
pub use portrait::{Heat, Point, Portrait};
pub use prepare::{Prepared, missing_inputs, prepare_live};
pub use tally::{Summary, Waits};
pub use tasks::{Check, Checked, CheckedInstance, Replay};
