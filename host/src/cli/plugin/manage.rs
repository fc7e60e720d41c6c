//! `berth plugin install`, `list`, `remove` and `prune`.

use std::path::Path;

use clap::Args;

use super::CommandContext;
use crate::cli::print;
use crate::failure::{Doing, Result};
use crate::plugin::registry::Reference;
use crate::plugin::store::{InstalledPlugins, Package, Source, bundled, parse_sha256};
use crate::problem::Problem;
use crate::report::Table;
use crate::report::format::counted;

#[derive(Args)]
pub struct Install {
    /// The path of a bundle or a library, or oci://HOST/NAME:TAG, or oci://HOST/NAME@sha256:DIGEST
    plugin: String,
    /// Refuse it unless this public key, or the one in this file, has signed it; with several, any one
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Refuse it unless the bundle or library has this hash
    #[arg(long, value_name = "HASH", value_parser = hash)]
    sha256: Option<String>,
    /// Replace another file that is installed with the same name and version
    #[arg(long)]
    replace: bool,
}

fn hash(text: &str) -> Result<String, &'static str> {
    parse_sha256(text.trim_start_matches("sha256:")).ok_or("it must be 64 hexadecimal digits")
}

impl Install {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let package = context.find_pinned(&self.plugin, &self.keys, self.sha256.as_deref())?;
        let signature = package.current_signature()?;
        let plugin = context.load(&package)?.description;
        if bundled::find(&plugin.name).is_some() {
            let problem = Problem::new(format!(
                "cannot install `{}`: `{}` is the name of a bundled plugin",
                self.plugin, plugin.name
            ));
            return Err(problem.help("rename it, or list it by path").into());
        }
        let is_new = InstalledPlugins::for_writing(context.plugin_dir())?.install(
            &package,
            &plugin,
            self.replace,
        )?;
        let verb = if is_new { "installed" } else { "already installed:" };
        let checked = if self.keys.is_empty() { "not checked: add --key" } else { "checked" };
        let signed = signature.map(|it| format!("signed by the key {} ({checked})\n", it.key_id()));
        let from = package.exact_reference().map(|reference| format!("from {reference}\n"));
        print(format_args!(
            "{verb} {} {}@{}\nsha256 {}\n{}{}",
            plugin.kind.name(),
            plugin.name,
            plugin.version,
            package.sha256,
            signed.unwrap_or_default(),
            from.unwrap_or_default()
        ))
    }
}

pub(super) fn list(context: &CommandContext) -> Result {
    let installed = InstalledPlugins::for_reading(context.plugin_dir())?;
    let mut table = Table::new(["name", "version", "from", "sha256"], 4);
    for plugin in bundled::ALL {
        table.row([plugin.name, bundled::VERSION, "bundled", plugin.sha256]);
    }
    for plugin in installed.list() {
        let sha256 = Package::read(&plugin.path)
            .map_or_else(|problem| problem.message, |package| package.sha256);
        table.row([&plugin.name, &plugin.version.to_string(), "installed", &sha256]);
    }
    let mut fetched = Table::new(["fetched", "digest"], 2);
    for record in installed.fetched().list() {
        fetched.row([record.reference, record.digest.to_string()]);
    }
    let fetched = if fetched.is_empty() { String::new() } else { format!("{fetched}\n") };
    print(format_args!("{table}\n{fetched}store: {}\n", installed.root().display()))
}

pub(super) fn remove(source: &str, context: &CommandContext) -> Result {
    let refusal = |problem: Problem| problem.within(format_args!("cannot remove `{source}`"));
    let (name, version) = match Source::parse(source, Path::new("")).map_err(refusal)? {
        Source::Named { name, version } => (name, version),
        Source::Registry(reference) => return forget(&reference, context),
        Source::File(_) => {
            return Err(refusal(Problem::new("it is not NAME or NAME@VERSION")).into());
        }
    };
    let installed = InstalledPlugins::for_reading(context.plugin_dir())
        .and_then(|store| store.matching(name, version));
    let installed = installed.map_err(|problem| match bundled::find(name) {
        Some(_) => refusal(Problem::new("it is bundled, and part of the binary")),
        None => refusal(problem),
    });
    match &installed?[..] {
        [plugin] => {
            std::fs::remove_file(&plugin.path)
                .doing(format_args!("remove {}", plugin.path.display()))?;
            print(format_args!("removed {name}@{}\n", plugin.version))
        }
        several => {
            let names: Vec<_> =
                several.iter().map(|plugin| format!("{name}@{}", plugin.version)).collect();
            Err(refusal(
                Problem::new("several versions are installed")
                    .help(format!("name one of {}", names.join(", "))),
            )
            .into())
        }
    }
}

fn forget(reference: &Reference, context: &CommandContext) -> Result {
    let path =
        InstalledPlugins::for_reading(context.plugin_dir())?.fetched().record_path(reference);
    if !path.exists() {
        let problem = Problem::new(format!("cannot remove `{reference}`: it has not been fetched"));
        return Err(problem.help("`berth plugin list` shows what has").into());
    }
    std::fs::remove_file(&path).doing(format_args!("remove {}", path.display()))?;
    print(format_args!("removed {reference}\n"))
}

pub(super) fn prune(context: &CommandContext) -> Result {
    let pruned = InstalledPlugins::for_writing(context.plugin_dir())?.prune()?;
    print(format_args!(
        "removed {}, and kept {} in use\n",
        counted(pruned.removed, "extracted plugin"),
        pruned.in_use
    ))
}
