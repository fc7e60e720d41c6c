//! `berth init`: a copy of `examples/quickstart`.

use std::path::PathBuf;

use clap::Args;

use super::{print, scaffold};
use crate::failure::Result;

pub const NODES: (&str, &str) =
    ("nodes.csv", include_str!("../../../examples/quickstart/nodes.csv"));
pub const REQUESTS: (&str, &str) =
    ("requests.csv", include_str!("../../../examples/quickstart/requests.csv"));
const CONFIG: (&str, &str) =
    ("berth.toml", include_str!("../../../examples/quickstart/berth.toml"));

#[derive(Args)]
pub struct Init {
    /// Where to write them
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub fn execute(self) -> Result {
        scaffold::write_new(&self.dir, &[CONFIG, NODES, REQUESTS])?;
        let config = self.dir.join(CONFIG.0);
        let config = config.strip_prefix(".").unwrap_or(&config).display();
        print(format_args!(
            "wrote {config}, with {} and {} beside it\nnext: berth run {config}\n",
            NODES.0, REQUESTS.0
        ))
    }
}
