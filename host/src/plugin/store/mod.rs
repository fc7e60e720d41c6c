//! Turns a plugin's name or path into a private copy that is safe to load.

pub mod bundled;
mod cache;
mod directory;
mod temporary;

use std::borrow::Cow;
use std::env::consts::DLL_SUFFIX;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::binary::Binary;
use crate::config::{HostConfig, resolve_path};
use crate::failure::{Failure, Result};
use crate::problem::{Problem, suggest};
use cache::{Cache, Lease};
use temporary::Temporary;

/// The largest library or bundle file.
const MAX_FILE_MIB: u64 = 512;

/// A plugin's files in the cache.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extracted {
    /// The name or path, as the user wrote it.
    pub source: String,
    /// The file that it was read from, unless it is bundled.
    pub file: Option<PathBuf>,
    /// Of that file.
    pub sha256: String,
    pub library: PathBuf,
    pub data_dir: Option<PathBuf>,
}

impl Extracted {
    pub fn refusal(&self, problem: Problem) -> Problem {
        refusal(&self.source, problem)
    }
}

fn refusal(source: &str, problem: Problem) -> Problem {
    let message = format!("cannot load `{source}`: {}", problem.message);
    problem.reworded(message)
}

pub fn is_plugin_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// A plugin's file, read once. All that follows works on these bytes, so the file can change.
struct Package {
    file: Option<PathBuf>,
    file_name: String,
    bytes: Cow<'static, [u8]>,
    sha256: String,
}

impl Package {
    fn read(path: &Path) -> Result<Self, Problem> {
        let unreadable =
            |error: io::Error| Problem::new(format!("cannot read {}: {error}", path.display()));
        let metadata = std::fs::metadata(path).map_err(|error| {
            unreadable(error).help("check the path, and that the plugin is built")
        })?;
        if !metadata.is_file() {
            return Err(Problem::new(format!("{} is not a file", path.display()))
                .help("name the built library or bundle"));
        }
        if metadata.len() > MAX_FILE_MIB << 20 {
            return Err(Problem::new(format!("the file is over the limit of {MAX_FILE_MIB} MiB"))
                .help("strip it, or keep large data outside it"));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_MIB << 20).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            file: Some(path.to_owned()),
            file_name,
            sha256: cache::sha256(&bytes),
            bytes: bytes.into(),
        })
    }
}

/// Extracts plugins for one command. Until it is dropped, `prune` leaves its copies alone.
pub struct Store {
    host: HostConfig,
    cache: Cache,
    leases: Vec<Lease>,
    /// Why the applications directory is not used, once it is not.
    fallback: Option<(Temporary, String)>,
}

impl Store {
    pub fn open(host: &HostConfig) -> Result<Self> {
        let lasting = directory::lasting(host.plugin_dir.as_deref());
        let (cache, fallback) = match lasting
            .and_then(|root| Cache::open(&root).map_err(|error| directory::cause(&root, error)))
        {
            Ok(cache) => (cache, None),
            Err(why) => {
                Self::fall_back(host, why).map(|(cache, fallback)| (cache, Some(fallback)))?
            }
        };
        Ok(Self { host: host.clone(), cache, leases: Vec::new(), fallback })
    }

    fn fall_back(host: &HostConfig, why: String) -> Result<(Cache, (Temporary, String))> {
        if host.plugin_dir.is_some() {
            return Err(Problem::new(format!("`plugin_dir` cannot hold plugins: {why}")).into());
        }
        let opened = Temporary::new(host.work_dir.as_deref()).and_then(|temporary| {
            let cache = Cache::open(temporary.path())
                .map_err(|error| directory::cause(temporary.path(), error))?;
            Ok((cache, temporary))
        });
        let (cache, temporary) = opened.map_err(|second| no_directory(&why, &second))?;
        tracing::warn!("{why}; extracting plugins to {} until exit", temporary.path().display());
        Ok((cache, (temporary, why)))
    }

    /// The directory that is removed at exit, if one is in use.
    pub fn temporary_dir(&self) -> Option<&Path> {
        self.fallback.as_ref().map(|(temporary, _)| temporary.path())
    }

    /// Extracts a name, or a path from `base`. The inner error is the plugin's, and the outer ours.
    pub fn extract(
        &mut self,
        source: &str,
        base: &Path,
        pin: Option<&str>,
    ) -> Result<Result<Extracted, Problem>> {
        let package = self.find(source, base).and_then(|package| match pin {
            Some(pin) if pin != package.sha256 => Err(Problem::new(format!(
                "its SHA-256 is {}, not the pinned {pin}",
                package.sha256
            ))
            .help("if you trust this file, put its hash in `sha256`")),
            _ => Ok(package),
        });
        let extracted = match package {
            Ok(package) => self.unpack_somewhere(source, &package)?,
            Err(problem) => Err(problem),
        };
        Ok(extracted.map_err(|problem| refusal(source, problem)))
    }

    fn find(&self, source: &str, base: &Path) -> Result<Package, Problem> {
        let (name, version) =
            source.split_once('@').map_or((source, None), |(name, version)| (name, Some(version)));
        if !is_plugin_name(name) || source.contains('/') || source.ends_with(DLL_SUFFIX) {
            return Package::read(&resolve_path(base, Path::new(source)));
        }
        let Some(plugin) = bundled::ALL.iter().find(|plugin| plugin.name == name) else {
            let help = suggest(name, bundled::ALL.iter().map(|plugin| plugin.name));
            return Err(Problem::new("no bundled plugin has that name").help(help));
        };
        if version.is_some_and(|version| version != bundled::VERSION) {
            return Err(Problem::new(format!("the bundled version is {}", bundled::VERSION))
                .help("leave out the version"));
        }
        Ok(Package {
            file: None,
            file_name: plugin.file_name.into(),
            bytes: plugin.bytes.into(),
            sha256: plugin.sha256.into(),
        })
    }

    /// A directory can pass every check and still fail us, as a full disk does.
    fn unpack_somewhere(
        &mut self,
        source: &str,
        package: &Package,
    ) -> Result<Result<Extracted, Problem>> {
        let why = match self.unpack(source, package) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => directory::cause(self.cache.path(), error),
        };
        if let Some((_, first)) = &self.fallback {
            return Err(no_directory(first, &why));
        }
        let (cache, fallback) = Self::fall_back(&self.host, why)?;
        (self.cache, self.fallback) = (cache, Some(fallback));
        self.unpack_somewhere(source, package)
    }

    fn unpack(
        &mut self,
        source: &str,
        package: &Package,
    ) -> io::Result<Result<Extracted, Problem>> {
        if let Err(problem) = Binary::examine_for_here(&package.bytes) {
            return Ok(Err(problem));
        }
        let mut entry = self.cache.entry(&package.sha256)?;
        let name = Path::new(&package.file_name);
        if !entry.holds(name, &package.sha256) {
            entry.stage(name, &mut &*package.bytes)?;
        }
        let lease = entry.publish()?;
        let library = lease.path().join(name);
        self.leases.push(lease);
        Ok(Ok(Extracted {
            source: source.to_owned(),
            file: package.file.clone(),
            sha256: package.sha256.clone(),
            library,
            data_dir: None,
        }))
    }
}

fn no_directory(first: &str, second: &str) -> Failure {
    Failure::Other(format!(
        "no directory can hold plugins: {first}; {second}. Set `plugin_dir` or `work_dir` under [host]"
    ))
}
