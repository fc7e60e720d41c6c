//! Slurm's exports: jobs from `sacct`, and nodes from `scontrol`.

mod header;
mod hostlist;
mod job_id;
mod jobs;
mod members;
mod rows;
mod sacct;
mod scontrol;
mod tables;
mod values;

use std::path::Path;

use super::config::{self, ShareBy};
use super::{Imported, Remarks, files, log};
use crate::failure::Result;

pub const SACCT: &str = "TZ=UTC sacct -a -X -D -P --noconvert -S now-30days -E now \
    -o JobID,User,Account,Partition,State,Submit,Eligible,Start,End,Elapsed,Timelimit,NNodes,ReqTRES,AllocTRES,NodeList";
pub const SCONTROL: &str = "scontrol --all show node";

pub fn import(jobs_path: &Path, nodes_path: &Path) -> Result<Imported> {
    let (jobs_text, nodes_text) =
        (header::with_bars(log::read(jobs_path)?), log::read(nodes_path)?);
    let mut remarks = Remarks::default();
    let mut nodes = scontrol::read(nodes_path, &nodes_text)?;
    let mut runs = sacct::read(jobs_path, &jobs_text, &nodes, &mut remarks)?;
    jobs::settle_nodes(&mut nodes, &mut runs, &mut remarks);
    let jobs = jobs::from_runs(&runs, &nodes, &mut remarks);
    if jobs.is_empty() {
        return Err(remarks.no_job_in(jobs_path).into());
    }
    let has_accounts = runs.iter().any(|run| !run.account.is_empty());
    let share_by = if has_accounts { ShareBy::Namespace } else { ShareBy::User };
    let config = config::text(nodes.len(), share_by);
    let files = files(tables::nodes(&nodes), tables::requests(&jobs, &nodes), config);
    Ok(Imported { files, nodes: nodes.len(), jobs: jobs.len(), remarks })
}
