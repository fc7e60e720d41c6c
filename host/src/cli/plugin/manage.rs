//! `berth plugin install`, `list`, `remove` and `prune`.

use clap::Args;

use super::CommandContext;
use crate::cli::print;
use crate::failure::{Doing, Result};
use crate::plugin::store::{InstalledPlugins, Package, as_name, bundled};
use crate::problem::Problem;
use crate::report::Table;
use crate::report::format::counted;

#[derive(Args)]
pub struct Install {
    /// The path of a bundle or a library
    plugin: String,
    /// Replace another file that is installed with the same name and version
    #[arg(long)]
    replace: bool,
}

impl Install {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let package = context.find(&self.plugin)?;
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
        print(format_args!(
            "{verb} {} {}@{}\nsha256 {}\n",
            plugin.kind.name(),
            plugin.name,
            plugin.version,
            package.sha256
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
    print(format_args!("{table}\nstore: {}\n", installed.root().display()))
}

pub(super) fn remove(source: &str, context: &CommandContext) -> Result {
    let refusal = |problem: Problem| {
        problem.clone().reworded(format!("cannot remove `{source}`: {}", problem.message))
    };
    let (name, version) =
        as_name(source).ok_or_else(|| refusal(Problem::new("it is not NAME or NAME@VERSION")))?;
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

pub(super) fn prune(context: &CommandContext) -> Result {
    let pruned = InstalledPlugins::for_writing(context.plugin_dir())?.prune()?;
    print(format_args!(
        "removed {}, and kept {} in use\n",
        counted(pruned.removed, "extracted plugin"),
        pruned.in_use
    ))
}
