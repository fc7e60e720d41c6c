//! Results, as people read them.

pub mod format;
pub mod summary;
mod table;

pub use table::Table;
