//! `berth import`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::{Overrides, print, scaffold};
use crate::config::{Config, ConfigFile};
use crate::failure::{Failure, Result};
use crate::import::{self, Imported};
use crate::kubernetes;
use crate::problem::{Problem, printable};
use crate::report::caveats;
use crate::report::format::{count, counted};

#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    source: Source,
}

#[derive(Subcommand)]
enum Source {
    /// From `kubectl get nodes,pods,namespaces -A -o json`, or YAML
    Kubernetes {
        /// Services, volumes, volume claims, resource slices and resource claims are used too
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// A new or empty directory
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
        /// Leave running pods where they are, so that only the pending ones are placed
        #[arg(long)]
        keep_placed: bool,
        /// Take `cluster.prices`, and the names of the GPU resource and of labels, from this config
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// From a log in the Standard Workload Format
    Swf {
        /// Plain, or gzipped if its name ends in .gz
        file: PathBuf,
        /// A new or empty directory
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// From Slurm's accounting records and its list of nodes
    #[command(after_help = format!("Export them with:\n  {} > jobs.txt\n  {} > nodes.txt", import::SACCT, import::SCONTROL))]
    Slurm {
        /// What `sacct -P` printed
        #[arg(long, value_name = "FILE")]
        jobs: PathBuf,
        /// What `scontrol show node` printed
        #[arg(long, value_name = "FILE")]
        nodes: PathBuf,
        /// A new or empty directory
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
}

impl Import {
    pub fn execute(self) -> Result {
        match self.source {
            Source::Kubernetes { files, to, keep_placed, config, overrides } => {
                let empty = ConfigFile {
                    overrides: overrides.set.clone(),
                    ..ConfigFile::new("berth.toml".into(), String::new())
                };
                let config =
                    config.map_or(Ok(empty), |path| ConfigFile::read(&path, &overrides.set))?;
                from_kubernetes(&files, &to, keep_placed, config)
            }
            Source::Swf { file, to } => from_log(&to, || import::swf(&file)),
            Source::Slurm { jobs, nodes, to } => from_log(&to, || import::slurm(&jobs, &nodes)),
        }
    }
}

fn from_kubernetes(files: &[PathBuf], to: &Path, keep_placed: bool, file: ConfigFile) -> Result {
    check_empty(to)?;
    let (config, problems) = Config::parse(file)?;
    Failure::unless_empty(problems)?;
    let imported =
        kubernetes::import(files, Config { routing: Default::default(), ..config }, keep_placed)?;
    scaffold::write_new(to, &imported.files)?;

    let (nodes, running, pending) = (
        counted(imported.nodes as u64, "node"),
        counted(imported.running, "running pod"),
        count(imported.pending),
    );
    let left_out = imported
        .left_out
        .iter()
        .map(|(what, number)| format!("Left out: {} {}.", count(*number), printable(what)));
    let remarks: String =
        left_out.chain(caveats(&imported.coverage)).map(|line| line + "\n").collect();
    let to = to.display();
    print(format_args!(
        "wrote {nodes}, {running} and {pending} pending to {to}\n{remarks}next: berth compare {to}, or berth size {to}\n"
    ))
}

fn from_log(to: &Path, read: impl FnOnce() -> Result<Imported>) -> Result {
    check_empty(to)?;
    let Imported { files, nodes, jobs, remarks } = read()?;
    scaffold::write_new(to, &files)?;

    let (nodes, jobs) = (counted(nodes as u64, "node"), counted(jobs as u64, "job"));
    let remarks: String = remarks.sentences().map(|line| printable(&line) + "\n").collect();
    let to = to.display();
    print(format_args!("wrote {nodes} and {jobs} to {to}\n{remarks}next: berth compare {to}\n"))
}

fn check_empty(directory: &Path) -> Result<(), Problem> {
    match directory.read_dir().map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(()),
        Err(_) if !directory.exists() => Ok(()),
        _ => Err(Problem::new(format!("{} is not empty, or is no directory", directory.display()))
            .help("name a new one: an import overwrites nothing")),
    }
}
