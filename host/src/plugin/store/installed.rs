//! Installed plugins, which are user data and are never pruned. Each is an exact copy of the
//! installed file, at `installed/NAME@VERSION`. It is loaded through the cache like any other
//! plugin, so removing it breaks no running host.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use semver::Version;

use super::cache::{Cache, Pruned};
use super::{Package, bundled, directory, temporary};
use crate::failure::{Doing, Result};
use crate::plugin::Description;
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

    /// Returns false if this very file was installed already.
    pub fn install(&self, package: &Package, plugin: &Description, replace: bool) -> Result<bool> {
        let (name, directory) = (format!("{}@{}", plugin.name, plugin.version), self.directory());
        let path = directory.join(&name);
        let taken = || {
            Problem::new(format!("another file is installed as {name}"))
                .help("raise the plugin's version, or add --replace")
        };
        let write = || {
            let cache = Cache::open(&self.root)?;
            let (mut file, _lock) = cache.scratch_file()?;
            file.write_all(&package.bytes)?;
            file.as_file().sync_all()?;
            directory::create_private(&directory)?;
            if replace { file.persist(&path) } else { file.persist_noclobber(&path) }?;
            fs::File::open(&directory)?.sync_all()
        };
        let is_there = || fs::read(&path).is_ok_and(|there| there == *package.bytes);
        if is_there() {
            return Ok(false);
        }
        match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                if is_there() {
                    Ok(false)
                } else {
                    Err(taken().into())
                }
            }
            written => written.map(|()| true).doing(format_args!("write {}", path.display())),
        }
    }

    /// Removes the extracted copies that no running command uses, and the temporary files of killed
    /// commands.
    pub fn prune(&self) -> Result<Pruned> {
        temporary::sweep(&self.root);
        temporary::sweep(&std::env::temp_dir());
        Cache::open(&self.root).and_then(|cache| cache.prune()).doing("prune the store")
    }
}
