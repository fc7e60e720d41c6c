//! `berth import swf` and `berth import slurm`: a log of batch jobs, as Berth's own tables.

mod config;
mod log;
mod remarks;
mod slurm;
mod swf;
mod table;

pub use config::{TIMED_SEEDS, placement_policies};
use remarks::Remarks;
pub use slurm::{SACCT, SCONTROL, import as slurm};
pub use swf::import as swf;

pub struct Imported {
    /// Each file's name and text.
    pub files: [(&'static str, String); 3],
    pub nodes: usize,
    pub jobs: usize,
    pub remarks: Remarks,
}

fn files(nodes: String, requests: String, config: String) -> [(&'static str, String); 3] {
    [("nodes.csv", nodes), ("requests.csv", requests), ("berth.toml", config)]
}
