//! Results, as people read them.

mod charts;
mod comparison;
mod coverage;
mod explanation;
pub mod format;
pub mod html;
pub mod sizing;
pub mod summary;
mod table;
pub mod verdict;

pub use coverage::caveats;
pub use table::Table;

/// Tables and sentences fit a terminal of so many columns.
const WIDTH: usize = 100;

/// A paragraph of text that may hold the user's own.
fn wrapped(text: &str) -> String {
    let options =
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&crate::problem::printable(text), options)
}
