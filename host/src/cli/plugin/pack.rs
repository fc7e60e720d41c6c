//! `berth plugin pack`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::CommandContext;
use crate::cli::print;
use crate::failure::{Doing, Result};
use crate::plugin::store::{MAX_FILE_MIB, Package, bundle};
use crate::plugin::{Binary, this_target};
use crate::problem::Problem;
use crate::process::Output;
use crate::report::Table;
use crate::report::format::counted;

#[derive(Args)]
pub struct Pack {
    /// The plugin's library, once for each target. One must be for this machine
    #[arg(required = true)]
    libraries: Vec<PathBuf>,
    /// A data file, or a directory whose contents are data files
    #[arg(long, value_name = "PATH")]
    data: Vec<PathBuf>,
    /// A library that the plugin depends on, to ship beside it
    #[arg(long = "lib", value_name = "FILE")]
    companions: Vec<PathBuf>,
    /// Where to write the bundle [default: NAME-VERSION.berth]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Default)]
struct Contents {
    /// The contents of each file, keyed by its path in the bundle.
    files: BTreeMap<String, Vec<u8>>,
    /// By target: the path of the plugin's library, and the newest glibc that any library needs.
    libraries: BTreeMap<String, String>,
    glibc: BTreeMap<String, Vec<u32>>,
    /// The plugin library for this machine.
    native_library: Option<PathBuf>,
    sources: Vec<PathBuf>,
    bytes: usize,
}

impl Pack {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let mut contents = Contents::default();
        for (path, is_plugin) in self
            .libraries
            .iter()
            .map(|path| (path, true))
            .chain(self.companions.iter().map(|path| (path, false)))
        {
            contents.add_library(path, is_plugin).map_err(|problem| unpackable(path, problem))?;
        }
        let native_library = contents.native_library.clone().ok_or_else(|| {
            Problem::new(format!("no library is for this machine, which is {}", this_target()))
                .help("add one: Berth loads it to learn the plugin's name and version")
        })?;

        // The plugin finds its `--lib` dependencies only inside a bundle, so load it from a trial
        // one.
        let trial = bundle::write(
            bundle::UNNAMED,
            &semver::Version::new(0, 0, 0),
            &contents.libraries,
            &contents.files,
        )
        .map_err(Problem::new)?;
        let plugin = context.load(&Package::of(&native_library, trial))?.description;
        let libraries = contents.files.len();
        self.data.iter().try_for_each(|path| contents.add_data(path))?;

        let path = self
            .output
            .unwrap_or_else(|| format!("{}-{}.berth", plugin.name, plugin.version).into());
        let mut output = Output::new(&path, contents.sources.iter().map(PathBuf::as_path))?;
        let packed = Package::of(
            &path,
            bundle::write(&plugin.name, &plugin.version, &contents.libraries, &contents.files)
                .map_err(Problem::new)?,
        );
        if packed.bytes.len() as u64 > MAX_FILE_MIB << 20 {
            return Err(Problem::new(format!(
                "the bundle would be over the limit of {MAX_FILE_MIB} MiB"
            ))
            .into());
        }
        output.file.write_all(&packed.bytes).doing("write the bundle")?;
        output.commit()?;

        let mut table = Table::new(["target", "runs on"], 2);
        for target in contents.libraries.keys() {
            let glibc = contents
                .glibc
                .get(target)
                .map(|version| version.iter().map(u32::to_string).collect::<Vec<_>>().join("."));
            table.row([
                target,
                &glibc.map_or_else(
                    || "needs no version of glibc".to_owned(),
                    |version| format!("glibc {version} or later"),
                ),
            ]);
        }
        let data = counted((contents.files.len() - libraries) as u64, "data file");
        print(format_args!(
            "wrote {}: {}@{}, with {data}\nsha256 {}\n\n{table}",
            path.display(),
            plugin.name,
            plugin.version,
            packed.sha256
        ))
    }
}

fn unpackable(path: &Path, problem: Problem) -> Problem {
    let message = format!("cannot pack `{}`: {}", path.display(), problem.message);
    problem.reworded(message)
}

impl Contents {
    fn add_library(&mut self, path: &Path, is_plugin: bool) -> Result<(), Problem> {
        let package = Package::read(path)?;
        let Binary { target, glibc } = Binary::examine(&package.bytes)?;
        let name = format!("lib/{target}/{}", package.file_name);
        if is_plugin && self.libraries.insert(target.clone(), name.clone()).is_some() {
            return Err(Problem::new(format!("there is a plugin library for {target} already"))
                .help("name a dependency with --lib"));
        }
        if is_plugin && target == this_target() {
            self.native_library = Some(path.to_owned());
        }
        if !self.libraries.contains_key(&target) {
            return Err(Problem::new(format!(
                "it was built for {target}, for which there is no plugin library"
            )));
        }
        if let Some(needed) = glibc.max(self.glibc.remove(&target)) {
            self.glibc.insert(target, needed);
        }
        self.add(name, path, package.bytes.into_owned())
    }

    /// Links are followed, so the bundle holds what they point to.
    fn add_data(&mut self, root: &Path) -> Result<(), Problem> {
        let base = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
        for file in walkdir::WalkDir::new(root).follow_links(true) {
            let file = file.map_err(|error| unpackable(root, Problem::new(error)))?;
            if !file.file_type().is_dir() {
                let inside = file
                    .path()
                    .strip_prefix(base)
                    .ok()
                    .and_then(Path::to_str)
                    .ok_or_else(|| Problem::new("its name is not UTF-8"));
                let added = inside.and_then(|inside| {
                    self.add(
                        format!("data/{inside}"),
                        file.path(),
                        Package::read(file.path())?.bytes.into_owned(),
                    )
                });
                added.map_err(|problem| unpackable(file.path(), problem))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: String, source: &Path, bytes: Vec<u8>) -> Result<(), Problem> {
        self.bytes += bytes.len();
        bundle::check_size(self.files.len() + 1, self.bytes as u64)?;
        self.sources.push(source.to_owned());
        match self.files.insert(name.clone(), bytes) {
            Some(_) => Err(Problem::new(format!("the bundle has a `{name}` already"))),
            None => Ok(()),
        }
    }
}
