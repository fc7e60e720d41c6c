//! Results, as people read them.

mod charts;
mod comparison;
mod explanation;
pub mod format;
pub mod html;
pub mod summary;
mod table;

pub use table::Table;
