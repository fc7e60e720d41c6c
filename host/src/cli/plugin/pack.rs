//! `berth plugin pack`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use memchr::memmem;

use super::CommandContext;
use super::sign::sign;
use crate::cli::print;
use crate::failure::{Doing, Result};
use crate::plugin::signature::{SecretKey, signature_path};
use crate::plugin::store::bundle::{self, About};
use crate::plugin::store::{MAX_FILE_MIB, Package};
use crate::plugin::{Binary, Linkage, Provider, this_target};
use crate::problem::{Problem, printable};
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
    /// Who makes it
    #[arg(long, value_name = "NAME")]
    vendor: Option<String>,
    /// Its licence, such as Apache-2.0
    #[arg(long, alias = "licence", value_name = "SPDX")]
    license: Option<String>,
    /// Also write FILE.minisig, with the secret key in this file
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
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
    /// Each library's target and file, and what it links to. The plugins come first.
    linkages: Vec<(String, PathBuf, Linkage)>,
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

        let external = contents.external_dependencies()?;
        let key = self.sign.as_deref().map(SecretKey::read).transpose()?;
        contents.sources.extend(self.sign.clone());

        // The plugin finds its `--lib` dependencies only inside a bundle, so load it from a trial
        // one.
        let trial = bundle::write(
            bundle::UNNAMED,
            &semver::Version::new(0, 0, 0),
            None,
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
        if key.is_some() && output.is_stdout() {
            return Err(Problem::new("a signature goes beside a file")
                .help("name one with -o")
                .into());
        }
        let about = About { vendor: self.vendor, license: self.license, ..About::of(&plugin) };
        let packed = Package::of(
            &path,
            bundle::write(
                &plugin.name,
                &plugin.version,
                Some(about),
                &contents.libraries,
                &contents.files,
            )
            .map_err(Problem::new)?,
        );
        if packed.bytes.len() as u64 > MAX_FILE_MIB << 20 {
            return Err(Problem::new(format!(
                "the bundle would be over the limit of {MAX_FILE_MIB} MiB"
            ))
            .into());
        }
        output.file.write_all(&packed.bytes).doing("write the bundle")?;
        let signed = key.map(|key| sign(&path, &packed, &key)).transpose()?;
        output.commit()?;
        let signed = signed.map(|(output, report)| output.commit().map(|()| report)).transpose()?;
        if packed.current_signature().is_err() {
            tracing::warn!(
                "{} is of an earlier bundle: sign this one",
                signature_path(&path).display()
            );
        }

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
        let external = external.iter().map(|(target, need)| {
            format!("\nOn {target} it needs {}, which is neither bundled nor part of a base system.\nShip it with --lib, or have operators install it.\n", printable(need))
        });
        print(format_args!(
            "wrote {}: {}@{}, with {data}\nsha256 {}\n{}\n{table}{}",
            path.display(),
            plugin.name,
            plugin.version,
            packed.sha256,
            signed.unwrap_or_default(),
            external.collect::<String>()
        ))
    }
}

fn unpackable(path: &Path, problem: Problem) -> Problem {
    problem.within(format_args!("cannot pack `{}`", path.display()))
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
        let home =
            dirs::home_dir().filter(|home| home.parent().is_some()).map(|home| home.join(""));
        if let Some(home) =
            home.filter(|home| memmem::find(&package.bytes, home.as_os_str().as_bytes()).is_some())
        {
            let (path, home) = (path.display(), home.display());
            tracing::warn!(
                "{path} holds paths under {home}; a scaffold leaves those out when it is built from its own directory"
            );
        }
        self.linkages.push((target.clone(), path.to_owned(), Linkage::of(&package.bytes)));
        if let Some(needed) = glibc.max(self.glibc.remove(&target)) {
            self.glibc.insert(target, needed);
        }
        self.add(name, path, package.bytes.into_owned())
    }

    /// Each target with a library that operators must install. Fails on one that they could not.
    fn external_dependencies(&self) -> Result<BTreeSet<(String, String)>, Problem> {
        let mut external = BTreeSet::new();
        for (target, path, linkage) in &self.linkages {
            let (.., plugin) =
                self.linkages.iter().find(|(other, ..)| other == target).expect("it is listed");
            let is_bundled = |name: &str| self.files.contains_key(&format!("lib/{target}/{name}"));
            for need in &linkage.needs {
                let why = match linkage.provider(need, plugin, is_bundled, Path::exists) {
                    Provider::BaseSystem | Provider::Bundle => continue,
                    Provider::Operator => {
                        external.insert((target.clone(), need.clone()));
                        continue;
                    }
                    Provider::AbsolutePath(found) => {
                        format!(
                            "it finds a library only by the absolute path {found}, which other machines lack"
                        )
                    }
                    Provider::UnreachedInBundle => {
                        format!("it would not look for {need} in the bundle")
                    }
                };
                let help = "link to that library by its name, with -Wl,-rpath,'$ORIGIN' (@loader_path on macOS), and ship it with --lib";
                return Err(unpackable(path, Problem::new(why).help(help)));
            }
        }
        Ok(external)
    }

    /// Links are followed, so the bundle holds what they point to.
    fn add_data(&mut self, root: &Path) -> Result<(), Problem> {
        let base = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
        for file in walkdir::WalkDir::new(root).follow_links(true) {
            let file = file.map_err(|error| match error.io_error() {
                Some(cause) => unpackable(error.path().unwrap_or(root), Problem::new(cause)),
                None => unpackable(root, Problem::new(error)),
            })?;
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
        if SecretKey::is_in(&bytes) {
            return Err(Problem::new(
                "it is a secret key, which everyone who gets the bundle could sign with",
            )
            .help("keep it out of what you name with --data"));
        }
        self.bytes += bytes.len();
        bundle::check_size(self.files.len() + 1, self.bytes as u64)?;
        self.sources.push(source.to_owned());
        match self.files.insert(name.clone(), bytes) {
            Some(_) => Err(Problem::new(format!("the bundle has a `{name}` already"))),
            None => Ok(()),
        }
    }
}
