//! The driver that plays a trace through the engine.

mod arrange;
mod chart_data;
mod comparison;
mod cost;
mod explain;
mod finishes;
mod groups;
mod jobs;
mod modes;
mod placements;
mod prepare;
mod sizing;
mod stranded;
mod summary;
mod tasks;
mod verdict;
mod window;

pub use arrange::{arrange, build_cluster};
pub use chart_data::{ChartData, Point};
pub use comparison::{Comparison, Figures, GroupFigures, OverSeeds, PolicyResult, RowKind};
pub use explain::{Explain, Explanation};
pub use groups::{By, GroupSummary};
pub use jobs::Waits;
pub use modes::{Starts, timed};
pub use prepare::missing_inputs;
pub use sizing::{Limit, Order, Probe, Shrink, Sizing, Way};
pub use summary::Summary;
pub use tasks::AS_RECORDED;
pub use tasks::{Check, Checked, CheckedInstance, Replay};
pub use verdict::{Choice, Finding, Measure, Verdict};
