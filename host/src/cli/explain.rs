//! `berth explain`.

use std::path::Path;

use clap::Args;

use super::run::WhichReplay;
use super::{Global, print_as};
use crate::failure::Result;
use crate::problem::Problem;
use crate::replay::Explain as Task;

#[derive(Args)]
pub struct Explain {
    /// The request's name
    request: String,
    #[command(flatten)]
    which: WhichReplay,
    /// Print the explanation as JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn execute(self, global: Global) -> Result {
        if Path::new(&self.request).join("berth.toml").is_file() && !self.which.has_a_config() {
            let problem = Problem::new(format!("`{}` is a config, and no request", self.request));
            return Err(problem
                .help(format!("write `berth explain REQUEST {}`", self.request))
                .into());
        }
        let (session, mut replay) = self.which.open(global)?;
        replay.setup.leave_out_interceptors();
        print_as(
            self.json,
            &global.supervisor_of(&session).run(Task { replay, request: self.request }, &[])?,
        )
    }
}
