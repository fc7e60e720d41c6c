//! `berth plugin`.

mod inspect;
mod manage;
mod new;
mod pack;
mod test;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

pub use inspect::Describe;

use super::Global;
use crate::config::HostConfig;
use crate::failure::Result;
use crate::plugin::Description;
use crate::plugin::store::{Extracted, Package, Store};
use crate::process::catch_stop_signals;

#[derive(Args)]
pub struct Plugin {
    #[command(subcommand)]
    command: Command,
    /// Use the store in this directory, as `[host] plugin_dir` does
    #[arg(long, global = true, value_name = "DIR")]
    plugin_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Scaffold a plugin, with a test and a config that runs it
    New(new::New),
    /// Describe a plugin and its config keys
    Inspect(inspect::Inspect),
    /// Put a plugin through the conformance suite
    Test(test::Test),
    /// Make a bundle of libraries and data files
    Pack(pack::Pack),
    /// Add a bundle or a library to the store
    Install(manage::Install),
    /// Show the bundled and installed plugins
    List,
    /// Take an installed plugin out of the store
    Remove {
        /// NAME, or NAME@VERSION
        plugin: String,
    },
    /// Delete extracted copies that no running command uses; installed plugins stay
    Prune,
}

/// The global options and host settings that every `berth plugin` subcommand uses.
struct CommandContext {
    global: Global,
    host: HostConfig,
}

/// A plugin that a worker has loaded, from a temporary store that is removed on drop.
struct Loaded {
    store: Store,
    extracted: Extracted,
    description: Description,
}

impl Plugin {
    pub fn execute(self, global: Global) -> Result {
        let context = CommandContext {
            global,
            host: HostConfig { plugin_dir: self.plugin_dir, ..HostConfig::default() },
        };
        match self.command {
            Command::New(new) => new.execute(),
            Command::Inspect(inspect) => inspect.execute(&context),
            Command::Test(test) => test.execute(&context),
            Command::Pack(pack) => pack.execute(&context),
            Command::Install(install) => install.execute(&context),
            Command::List => manage::list(&context),
            Command::Remove { plugin } => manage::remove(&plugin, &context),
            Command::Prune => manage::prune(&context),
        }
    }
}

impl CommandContext {
    fn plugin_dir(&self) -> Option<&Path> {
        self.host.plugin_dir.as_deref()
    }

    fn find(&self, source: &str) -> Result<Package> {
        Ok(Package::find(source, None, Path::new(""), self.plugin_dir())?)
    }

    fn load(&self, package: &Package) -> Result<Loaded> {
        catch_stop_signals();
        let mut store = Store::scratch(&self.host)?;
        let extracted = store.extract(package)??;
        let description =
            self.global.supervisor(&self.host, &store).run(Describe(extracted.clone()), &[])?;
        Ok(Loaded { store, extracted, description })
    }
}
