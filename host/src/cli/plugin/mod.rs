//! `berth plugin`.

mod inspect;
mod manage;
mod new;
mod pack;
mod push;
mod sdk;
mod sign;
mod test;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

pub use inspect::Describe;

use super::Global;
use crate::config::HostConfig;
use crate::failure::Result;
use crate::plugin::Description;
use crate::plugin::registry::Reference;
use crate::plugin::signature::PublicKey;
use crate::plugin::store::{Extracted, Finder, Package, Store};
use crate::process::catch_stop_signals;

#[derive(Args)]
pub struct Plugin {
    #[command(subcommand)]
    command: Command,
    /// Use the store in this directory, as `[host] plugin_dir` does
    #[arg(long, global = true, value_name = "DIR")]
    plugin_dir: Option<PathBuf>,
    /// Reach the registry without TLS. One on loopback needs no such option
    #[arg(long, global = true)]
    plain_http: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Scaffold a plugin, with a test and a config that runs it
    New(new::New),
    /// Replace a project's copy of the SDK or the header with this release's
    Upgrade(sdk::Upgrade),
    /// Describe a plugin and its config keys; no code of a bundle runs
    Inspect(inspect::Inspect),
    /// Put a plugin through the conformance suite
    Test(test::Test),
    /// Make a bundle of libraries and data files
    Pack(pack::Pack),
    /// Make a pair of keys to sign with
    Keygen(sign::Keygen),
    /// Sign a bundle or a library, in FILE.minisig
    Sign(sign::Sign),
    /// Check a plugin's signature, and run none of its code
    Verify(sign::Verify),
    /// Put a bundle and its signature in an OCI registry
    Push(push::Push),
    /// Add a bundle or a library to the store, from a file or a registry
    Install(manage::Install),
    /// Show the bundled, installed and fetched plugins
    List,
    /// Take an installed or fetched plugin out of the store
    Remove {
        /// NAME, NAME@VERSION, or oci://…
        plugin: String,
    },
    /// Delete extracted copies that no running command uses; installed plugins stay
    Prune,
}

/// The global options and host settings that every `berth plugin` subcommand uses.
struct CommandContext {
    global: Global,
    host: HostConfig,
    plain_http: bool,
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
            plain_http: self.plain_http,
        };
        match self.command {
            Command::New(new) => new.execute(),
            Command::Upgrade(upgrade) => upgrade.execute(),
            Command::Inspect(inspect) => inspect.execute(&context),
            Command::Test(test) => test.execute(&context),
            Command::Pack(pack) => pack.execute(&context),
            Command::Keygen(keygen) => keygen.execute(),
            Command::Sign(sign) => sign.execute(),
            Command::Verify(verify) => verify.execute(&context),
            Command::Push(push) => push.execute(&context),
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

    /// The settings under which to find `source`. With any `keys`, it needs a signature by one.
    fn host_for(&self, source: &str, keys: &[String]) -> Result<HostConfig> {
        let keys = keys.iter().map(|key| PublicKey::from_argument(key));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        let plain = Reference::parse(source).ok().filter(|_| self.plain_http);
        let mut host = self.host.clone();
        host.plain_http_registries.extend(plain.map(|reference| reference.host));
        host.trusted_keys = Some(keys).filter(|keys| !keys.is_empty()).or(host.trusted_keys);
        Ok(host)
    }

    /// A tag stands for what the registry has now, so that `inspect` shows what `install` would get.
    fn find(&self, source: &str, keys: &[String]) -> Result<Package> {
        self.find_pinned(source, keys, None)
    }

    fn find_pinned(&self, source: &str, keys: &[String], pin: Option<&str>) -> Result<Package> {
        let host = self.host_for(source, keys)?;
        Ok(Finder { follows_tags: true, ..Finder::new(&host, Path::new("")) }.find(source, pin)?)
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
