//! Results, as people read them.

mod charts;
mod comparison;
mod coverage;
mod explanation;
pub mod format;
pub mod html;
pub mod summary;
mod table;

pub use coverage::caveats;
pub use table::Table;
