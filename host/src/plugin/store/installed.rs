//! Installed plugins, which are user data and are never pruned. Each is an exact copy of the
//! installed file, at `installed/NAME@VERSION`. It is loaded through the cache like any other
//! plugin, so removing it breaks no running host. Its signature is at `signatures/SHA256.minisig`, so
//! that a file and its signature never have to change at one instant.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use semver::Version;

use super::cache::{Cache, Pruned};
use super::fetched::Fetched;
use super::{Package, bundled, directory, temporary};
use crate::failure::{Doing, Result};
use crate::plugin::Description;
use crate::plugin::signature::signature_path;
use crate::problem::{Problem, suggest};

pub struct Installed {
    pub name: String,
    pub version: Version,
    pub path: PathBuf,
}

/// The persistent store, for the commands that manage it. Unlike `Store`, it never falls back to a
/// temporary directory.
pub struct InstalledPlugins {
    root: PathBuf,
}

impl InstalledPlugins {
    /// Opens the store without creating it. A missing store counts as empty.
    pub fn for_reading(plugin_dir: Option<&Path>) -> Result<Self, Problem> {
        directory::persistent_root_for_reading(plugin_dir)
            .map(|root| Self { root })
            .map_err(Problem::new)
    }

    pub fn for_writing(plugin_dir: Option<&Path>) -> Result<Self> {
        directory::persistent_root(plugin_dir).map(|root| Self { root }).doing("change the store")
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn directory(&self) -> PathBuf {
        self.root.join("installed")
    }

    pub(super) fn signatures(&self) -> PathBuf {
        self.root.join("signatures")
    }

    pub(super) fn signature_of(&self, sha256: &str) -> PathBuf {
        signature_path(&self.signatures().join(sha256))
    }

    pub fn fetched(&self) -> Fetched<'_> {
        Fetched { root: &self.root }
    }

    /// Lists the installed plugins by name, and then by ascending version.
    pub fn list(&self) -> Vec<Installed> {
        let files = fs::read_dir(self.directory()).into_iter().flatten().flatten();
        let mut plugins: Vec<_> = files
            .filter_map(|file| {
                let file_name = file.file_name().into_string().ok()?;
                let (name, version) = file_name.split_once('@')?;
                Some(Installed {
                    name: name.to_owned(),
                    version: version.parse().ok()?,
                    path: file.path(),
                })
            })
            .collect();
        plugins.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
        plugins
    }

    /// The installed versions of `name`, or only `version` if given. The newest release comes last.
    pub fn matching(&self, name: &str, version: Option<&str>) -> Result<Vec<Installed>, Problem> {
        let (mut named, others): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|plugin| plugin.name == name);
        if named.is_empty() {
            let names = bundled::ALL
                .iter()
                .map(|plugin| plugin.name)
                .chain(others.iter().map(|plugin| &*plugin.name));
            return Err(Problem::new("no bundled or installed plugin has that name")
                .help(suggest(name, names)));
        }
        let versions =
            named.iter().map(|plugin| plugin.version.to_string()).collect::<Vec<_>>().join(", ");
        named.retain(|plugin| version.is_none_or(|version| plugin.version.to_string() == version));
        named.sort_by_key(|plugin| plugin.version.pre.is_empty());
        if named.is_empty() {
            Err(Problem::new("that version is not installed")
                .help(format!("installed are {versions}")))
        } else {
            Ok(named)
        }
    }

    /// Adds a package with its signature. If it came by a tag, that tag now stands for it. Returns
    /// false if this very file was installed already.
    pub fn install(&self, package: &Package, plugin: &Description, replace: bool) -> Result<bool> {
        let name = format!("{}@{}", plugin.name, plugin.version);
        let (path, signature) = (self.directory().join(&name), package.signature()?);
        let write = || {
            let cache = Cache::open(&self.root)?;
            let _no_pruning = cache.start_writing()?;
            if !replace && fs::read(&path).is_ok_and(|there| there != *package.bytes) {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            // A running host loads the file as soon as it is there, so its signature goes first.
            if let Some(signature) = signature {
                cache.save(
                    &self.signature_of(&package.sha256),
                    signature.text().as_bytes(),
                    true,
                )?;
            }
            let is_new = cache.save(&path, &package.bytes, replace)?;
            package.keep_fetched(&self.fetched(), true).map(|()| is_new)
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Problem::new(format!("another file is installed as {name}"))
                    .help("raise the plugin's version, or add --replace")
                    .into())
            }
            written => written.doing(format_args!("write {}", path.display())),
        }
    }

    /// Removes the extracted copies that no running command uses, the downloads that no reference
    /// leads to, and the temporary files of killed commands.
    pub fn prune(&self) -> Result<Pruned> {
        temporary::sweep(&self.root);
        temporary::sweep(&std::env::temp_dir());
        let prune = || {
            let cache = Cache::open(&self.root)?;
            let _no_writers = cache.stop_writers()?;
            self.fetched().prune().and_then(|()| cache.prune())
        };
        prune().doing("prune the store")
    }
}
