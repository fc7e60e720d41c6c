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
        // Interceptors only observe, and a question should not add to their logs and files.
        replay.setup.extracted[session.config.policies.len()..].fill(None);
        print_as(
            self.json,
            &global.supervisor_of(&session).run(Task { replay, request: self.request }, &[])?,
        )
    }
}
