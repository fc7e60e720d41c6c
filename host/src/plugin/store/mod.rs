//! Turns a plugin's name, path or reference into a private copy that is safe to load.

pub mod bundle;
pub mod bundled;
mod cache;
mod directory;
mod fetched;
mod installed;
mod package;
mod source;
mod temporary;
mod unique;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::binary::{Binary, this_target};
use crate::config::HostConfig;
use crate::failure::{Doing, Failure, Result};
use crate::problem::Problem;
use cache::{Cache, Lease};
pub use cache::{parse_sha256, sha256};
pub use installed::InstalledPlugins;
use package::Origin;
pub use package::{Finder, MAX_FILE_MIB, Package};
pub use source::{Source, is_plugin_name};
use temporary::Temporary;

/// A plugin's files in the cache.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extracted {
    /// The name or path, as the user wrote it.
    pub source: String,
    /// The file that it was read from, unless it is bundled.
    #[serde(with = "crate::os_path::optional")]
    pub file: Option<PathBuf>,
    /// The hash of the library or bundle file.
    pub sha256: String,
    #[serde(with = "crate::os_path")]
    pub library: PathBuf,
    pub bundle: Option<BundleFacts>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BundleFacts {
    /// The `NAME@VERSION` that the manifest claims. It is absent in the trial bundle that `pack`
    /// loads to learn them.
    pub claims: Option<String>,
    /// The kind that it claims. A bundle of 0.1.0 claims none.
    pub kind: Option<String>,
    #[serde(with = "crate::os_path")]
    pub data_dir: PathBuf,
}

impl Extracted {
    pub fn refusal(&self, problem: Problem) -> Problem {
        refusal(&self.source, problem)
    }
}

fn refusal(source: &str, problem: Problem) -> Problem {
    problem.within(format_args!("cannot load `{source}`"))
}

/// Why a package was not unpacked.
pub enum UnpackError {
    Package(Problem),
    Disk(io::Error),
}

impl From<Problem> for UnpackError {
    fn from(problem: Problem) -> Self {
        Self::Package(problem)
    }
}

impl From<io::Error> for UnpackError {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// Extracts plugins for one command. Until it is dropped, `prune` leaves its copies alone.
pub struct Store {
    host: HostConfig,
    cache: Cache,
    leases: Vec<Lease>,
    /// The libraries that bundles ship beside their plugins: by file name, the hash and the source.
    companions: HashMap<String, (String, String)>,
    /// The temporary directory, if one is in use, and why the persistent store is not.
    temporary: Option<(Temporary, String)>,
    is_scratch: bool,
}

impl Store {
    pub fn open(host: &HostConfig) -> Result<Self> {
        let persistent_root = directory::persistent_root(host.plugin_dir.as_deref());
        match persistent_root
            .and_then(|root| Cache::open(&root).map_err(|error| directory::cause(&root, error)))
        {
            Ok(cache) => Ok(Self::on(host, cache, None)),
            Err(why) => Self::fall_back(host, why),
        }
    }

    /// Opens a temporary store for trying a plugin out, which leaves nothing in the persistent
    /// store.
    pub fn scratch(host: &HostConfig) -> Result<Self> {
        let store =
            Self::temporary_in(host, None, "this command keeps nothing").or_else(|first| {
                let root = directory::persistent_root(host.plugin_dir.as_deref());
                root.and_then(|root| Self::temporary_in(host, Some(&root), &first))
                    .map_err(|second| no_directory(&first, &second))
            })?;
        Ok(Self { is_scratch: true, ..store })
    }

    fn on(host: &HostConfig, cache: Cache, temporary: Option<(Temporary, String)>) -> Self {
        Self {
            host: host.clone(),
            cache,
            leases: Vec::new(),
            companions: HashMap::new(),
            temporary,
            is_scratch: false,
        }
    }

    fn temporary_in(host: &HostConfig, parent: Option<&Path>, why: &str) -> Result<Self, String> {
        let temporary = Temporary::new(parent)?;
        let cache = Cache::open(temporary.path())
            .map_err(|error| directory::cause(temporary.path(), error))?;
        Ok(Self::on(host, cache, Some((temporary, why.to_owned()))))
    }

    fn fall_back(host: &HostConfig, why: String) -> Result<Self> {
        if host.plugin_dir.is_some() {
            return Err(Problem::new(format!("`plugin_dir` cannot hold plugins: {why}")).into());
        }
        let store = Self::temporary_in(host, host.work_dir.as_deref(), &why)
            .map_err(|second| no_directory(&why, &second))?;
        store.temporary_dir().inspect(|path| {
            tracing::warn!("{why}; extracting plugins to {} until exit", path.display())
        });
        Ok(store)
    }

    /// The directory that is removed at exit, if one is in use.
    pub fn temporary_dir(&self) -> Option<&Path> {
        self.temporary.as_ref().map(|(temporary, _)| temporary.path())
    }

    /// Extracts a package. The inner error means a bad package, and the outer one that no directory
    /// can hold it.
    pub fn extract(&mut self, package: &Package) -> Result<Result<Extracted, Problem>> {
        let why = match self.unpack(package) {
            Ok(extracted) => {
                let remembered = self.remember(package).map(|()| extracted);
                return Ok(remembered.map_err(|problem| refusal(&package.source, problem)));
            }
            Err(UnpackError::Package(problem)) => {
                return Ok(Err(refusal(&package.source, problem)));
            }
            // A directory can pass every check and still fail on write, for example when the disk
            // is full.
            Err(UnpackError::Disk(error)) => directory::cause(self.cache.path(), error),
        };
        if let Some((_, first)) = &self.temporary {
            return Err(no_directory(first, &why));
        }
        Self { cache: self.cache, temporary: self.temporary, .. } =
            Self::fall_back(&self.host, why)?;
        self.extract(package)
    }

    /// Keeps a package that came from a registry. A tag that cannot be remembered could stand for other
    /// code at the next start, so it is refused.
    fn remember(&self, package: &Package) -> Result<(), Problem> {
        let Origin::Registry { reference, .. } = &package.origin else { return Ok(()) };
        if self.is_scratch {
            return Ok(());
        }
        let plugin_dir = self.host.plugin_dir.as_deref();
        let kept = InstalledPlugins::for_writing(plugin_dir).and_then(|store| {
            package.keep_fetched(&store.fetched(), false).doing("change the store")
        });
        let is_known = || {
            InstalledPlugins::for_reading(plugin_dir)
                .is_ok_and(|store| store.fetched().record_path(reference).exists())
        };
        match kept {
            Err(why) if reference.tag.is_some() && !is_known() => {
                let exact = package.exact_reference().expect("it came from a registry");
                Err(Problem::new(format!("what its tag stands for cannot be remembered: {why}"))
                    .help(format!("set `host.plugin_dir`, or name it as {exact}")))
            }
            Err(why) if !is_known() => {
                tracing::warn!("each start fetches {reference} again: {why}");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn unpack(&mut self, package: &Package) -> Result<Extracted, UnpackError> {
        let mut entry = self.cache.entry(&package.sha256)?;
        let mut libraries = Vec::new();
        let (library, manifest) = if bundle::is_bundle(&package.bytes) {
            let unpacked = bundle::unpack(&package.bytes, &mut entry)?;
            for (name, sha256) in unpacked.companions {
                libraries.push(Path::new("lib").join(this_target()).join(&name));
                let (first_sha256, first) = self
                    .companions
                    .entry(name.clone())
                    .or_insert((sha256.clone(), package.source.clone()));
                // The system would silently give both plugins the one that it loaded first.
                if *first_sha256 != sha256 {
                    let message = format!(
                        "it ships {name}, and `{first}` ships a different library of that name"
                    );
                    return Err(Problem::new(message).help("one process can load only one: link it statically, or give each version its own name").into());
                }
            }
            (unpacked.library, Some(unpacked.manifest))
        } else {
            Binary::examine_for_here(&package.bytes)?;
            let name = PathBuf::from(&package.file_name);
            if !entry.holds_content(&name, &package.bytes) {
                entry.stage(&name, &mut &*package.bytes)?;
            }
            (name, None)
        };
        let lease = entry.publish()?;
        let bundle = manifest.map(|manifest| BundleFacts {
            claims: (manifest.name != bundle::UNNAMED)
                .then(|| format!("{}@{}", manifest.name, manifest.version)),
            kind: manifest.about.map(|about| about.kind),
            data_dir: lease.path().join("data"),
        });
        libraries.push(library.clone());
        // Bundled plugins are in Rust and have no C++ unique symbols, so skip reading them again at
        // every start.
        let separated = match package.is_bundled() {
            true => None,
            false => unique::separate(&self.cache, lease.path(), &libraries)?,
        };
        let library = separated.as_ref().unwrap_or(&lease).path().join(library);
        self.leases.extend([lease].into_iter().chain(separated));
        Ok(Extracted {
            source: package.source.clone(),
            file: package.file.clone(),
            sha256: package.sha256.clone(),
            library,
            bundle,
        })
    }
}

fn no_directory(first: &str, second: &str) -> Failure {
    Failure::Other(format!(
        "no directory can hold plugins: {first}; {second}. Set `plugin_dir` or `work_dir` under [host]"
    ))
}
