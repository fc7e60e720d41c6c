//! `berth explain`.

use clap::Args;

use super::run::WhichReplay;
use super::{Global, print_as};
use crate::failure::Result;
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
        let (session, mut replay) = self.which.open(global)?;
        replay.setup.leave_out_interceptors();
        print_as(
            self.json,
            &global.supervisor_of(&session).run(Task { replay, request: self.request }, &[])?,
        )
    }
}
