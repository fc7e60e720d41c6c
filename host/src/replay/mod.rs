//! The driver that plays a trace through the engine.

mod arrange;
mod chart_data;
mod comparison;
mod explain;
mod jobs;
mod modes;
mod placements;
mod prepare;
mod stranded;
mod summary;
mod tasks;

pub use arrange::build_cluster;
pub use chart_data::{ChartData, HeatMap, Point};
pub use comparison::{Comparison, Figures, OverSeeds, PolicyResult};
pub use explain::{Explain, Explanation};
pub use jobs::Waits;
pub use modes::{Starts, timed};
pub use prepare::missing_inputs;
pub use summary::Summary;
pub use tasks::AS_RECORDED;
pub use tasks::{Check, Checked, CheckedInstance, Replay};
