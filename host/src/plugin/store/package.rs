//! A plugin's file, found by name or path and read once. Later steps use only these bytes, so a
//! change to the file cannot affect them.

use std::borrow::Cow;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{InstalledPlugins, bundled, cache};
use crate::config::resolve_path;
use crate::problem::Problem;

/// The largest library or bundle file.
pub const MAX_FILE_MIB: u64 = 512;

pub fn is_plugin_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// Reads `NAME` or `NAME@VERSION`. Anything else is a path.
pub fn as_name(source: &str) -> Option<(&str, Option<&str>)> {
    let (name, version) =
        source.split_once('@').map_or((source, None), |(name, version)| (name, Some(version)));
    let is_path = source.contains('/')
        || [".so", ".dylib", ".berth"].iter().any(|ending| source.ends_with(ending));
    (is_plugin_name(name) && !is_path).then_some((name, version))
}

pub struct Package {
    /// The name or path, as the user wrote it.
    pub source: String,
    /// The file that was read. It is absent for a bundled plugin or a bundle built in memory.
    pub file: Option<PathBuf>,
    /// What to call the copy, if it is a bare library.
    pub file_name: String,
    pub bytes: Cow<'static, [u8]>,
    pub sha256: String,
}

impl Package {
    /// Finds a plugin by name, or by a path relative to `base`. A name without a version means the
    /// installed version whose hash is `pin`, or else the newest. A file that does not match `pin`
    /// is refused.
    pub fn find(
        source: &str,
        pin: Option<&str>,
        base: &Path,
        plugin_dir: Option<&Path>,
    ) -> Result<Self, Problem> {
        let found = match as_name(source) {
            None => Self::read(&resolve_path(base, Path::new(source))),
            Some((name, version)) => {
                Self::named(name, version, pin, plugin_dir).map_err(|problem| {
                    match base.join(source).is_file() {
                        true => problem.help(format!("for the file, write ./{source}")),
                        false => problem,
                    }
                })
            }
        };
        found
            .and_then(|package| package.check_pin(pin))
            .map(|package| Self { source: source.to_owned(), ..package })
            .map_err(|problem| super::refusal(source, problem))
    }

    /// The file or directory to watch for changes that would affect the result of `find`.
    pub fn depends_on(source: &str, base: &Path, plugin_dir: Option<&Path>) -> Option<PathBuf> {
        match as_name(source) {
            None => Some(resolve_path(base, Path::new(source))),
            Some((name, _)) if bundled::find(name).is_some() => None,
            Some(_) => InstalledPlugins::for_reading(plugin_dir)
                .ok()
                .map(|installed| installed.directory()),
        }
    }

    fn named(
        name: &str,
        version: Option<&str>,
        pin: Option<&str>,
        plugin_dir: Option<&Path>,
    ) -> Result<Self, Problem> {
        // What was installed before a release came to bundle that name keeps it.
        let is_installed = || {
            InstalledPlugins::for_reading(plugin_dir)
                .is_ok_and(|store| store.list().iter().any(|one| one.name == name))
        };
        match bundled::find(name).filter(|_| !is_installed()) {
            Some(_) if version.is_some_and(|version| version != bundled::VERSION) => {
                Err(Problem::new(format!("the bundled version is {}", bundled::VERSION))
                    .help("leave out the version"))
            }
            Some(plugin) => Ok(Self {
                source: name.into(),
                file: None,
                file_name: plugin.file_name.into(),
                bytes: plugin.bytes.into(),
                sha256: plugin.sha256.into(),
            }),
            None => {
                let mut installed =
                    InstalledPlugins::for_reading(plugin_dir)?.matching(name, version)?;
                let pinned = pin.and_then(|pin| {
                    let mut packages = installed.iter().rev().flat_map(|one| Self::read(&one.path));
                    packages.find(|package| package.sha256 == pin)
                });
                if let (Some(pin), None, [_, _, ..]) = (pin, &pinned, &installed[..]) {
                    let versions: Vec<_> =
                        installed.iter().map(|one| one.version.to_string()).collect();
                    return Err(Problem::new(format!(
                        "no installed version has the pinned SHA-256 {pin}"
                    ))
                    .help(format!(
                        "there are {}; `berth plugin list` shows their hashes",
                        versions.join(", ")
                    )));
                }
                let newest = installed.pop().expect("a match is not empty");
                let package = pinned.map_or_else(|| Self::read(&newest.path), Ok)?;
                Ok(Self { file_name: format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"), ..package })
            }
        }
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let unreadable = |error: io::Error| {
            Problem::new(format!("cannot read {}: {error}", path.display()))
                .help("check the path, and that the plugin is built")
        };
        let metadata = std::fs::metadata(path).map_err(unreadable)?;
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
        Ok(Self { file: Some(path.to_owned()), ..Self::of(path, bytes) })
    }

    /// Makes a package from bytes in memory. `path` only gives it a name.
    pub fn of(path: &Path, bytes: Vec<u8>) -> Self {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self {
            source: path.display().to_string(),
            file: None,
            file_name,
            sha256: cache::sha256(&bytes),
            bytes: bytes.into(),
        }
    }

    fn check_pin(self, pin: Option<&str>) -> Result<Self, Problem> {
        match pin.filter(|pin| *pin != self.sha256) {
            None => Ok(self),
            Some(pin) => {
                Err(Problem::new(format!("its SHA-256 is {}, not the pinned {pin}", self.sha256))
                    .help("if you trust this file, put its hash in `sha256`"))
            }
        }
    }
}
