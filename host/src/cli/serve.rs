//! `berth serve`.

use std::path::PathBuf;

use clap::Args;

use super::{ConfigArg, Global};
use crate::failure::Result;
use crate::kubernetes::{ServeOptions, serve};

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigArg,
    /// The cluster to use [default: KUBECONFIG, ~/.kube/config, or the pod's own]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Keep what happens in this new directory, for `berth compare`
    #[arg(long, value_name = "DIR", conflicts_with = "in_process")]
    record: Option<PathBuf>,
}

impl Serve {
    pub fn execute(self, Global { log, in_process }: Global) -> Result {
        serve(ServeOptions {
            config: self.config.config,
            overrides: self.config.overrides.set,
            kubeconfig: self.kubeconfig,
            record: self.record,
            log,
            in_process,
        })
    }
}
