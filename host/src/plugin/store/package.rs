//! A plugin's file, found by name, path or reference, and read once. Later steps use only these bytes, so a
//! change to the file cannot affect them.

use std::borrow::Cow;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::fetched::Fetched;
use super::{InstalledPlugins, Source, bundled, cache};
use crate::config::HostConfig;
use crate::plugin::registry::{Artifact, Digest, Downloads, Reference, SCHEME};
use crate::plugin::signature::{PublicKey, Signature, signature_path};
use crate::problem::Problem;

/// The largest library or bundle file.
pub const MAX_FILE_MIB: u64 = 512;

pub struct Package {
    /// The name, path or reference, as the user wrote it.
    pub source: String,
    /// The file that was read, if there is one.
    pub file: Option<PathBuf>,
    /// What to call the copy, if it is a bare library.
    pub file_name: String,
    pub bytes: Cow<'static, [u8]>,
    pub sha256: String,
    pub(super) origin: Origin,
}

pub(super) enum Origin {
    Bundled,
    /// A file, with the place where its signature would be.
    File {
        signature: PathBuf,
    },
    Registry {
        reference: Reference,
        manifest: Vec<u8>,
        signature: Option<Vec<u8>>,
    },
}

/// Finds packages for one command, or for one reading of a config.
pub struct Finder<'a> {
    pub host: &'a HostConfig,
    /// Where relative paths start.
    pub base: &'a Path,
    pub downloads: Downloads,
    /// Whether the registry is asked what a tag stands for now, even if the store knows it.
    pub follows_tags: bool,
}

impl<'a> Finder<'a> {
    pub fn new(host: &'a HostConfig, base: &'a Path) -> Self {
        Self { host, base, downloads: Downloads::default(), follows_tags: false }
    }

    /// The one way from a name to code. It refuses a package that does not have the hash `pin`, or
    /// that lacks the signature which the host asks for. A name without a version means the
    /// installed version whose hash is `pin`, or else the newest.
    pub fn find(&mut self, source: &str, pin: Option<&str>) -> Result<Package, Problem> {
        let checked = self.locate(source, pin).and_then(|package| {
            package.check_pin(pin)?;
            self.host.trusted_keys.iter().try_for_each(|keys| package.check_signature(keys))?;
            Ok(Package { source: source.to_owned(), ..package })
        });
        checked.map_err(|problem| super::refusal(source, problem))
    }

    fn locate(&mut self, source: &str, pin: Option<&str>) -> Result<Package, Problem> {
        match Source::parse(source, self.base)? {
            Source::File(path) => Package::read(&path).map_err(|problem| {
                match Reference::parse_exact(&format!("{SCHEME}{source}")) {
                    Ok(reference) if !path.exists() => {
                        problem.help(format!("for a registry, write {reference}"))
                    }
                    _ => problem,
                }
            }),
            Source::Named { name, version } => {
                let named = Package::named(name, version, pin, self.host.plugin_dir.as_deref());
                named.map_err(|problem| match self.base.join(source).is_file() {
                    true => problem.help(format!("for the file, write ./{source}")),
                    false => problem,
                })
            }
            Source::Registry(reference) => {
                let Artifact { manifest, bundle, signature } = match self.stored(&reference)? {
                    Ok(artifact) => artifact,
                    Err(missing) => self.downloads.wait(&missing, self.host)?,
                };
                let origin = Origin::Registry { reference, manifest, signature };
                Ok(Package { origin, ..Package::of(Path::new(source), bundle) })
            }
        }
    }

    /// The artifact that the store has for a reference, or else what to download for it.
    fn stored(&self, reference: &Reference) -> Result<Result<Artifact, Reference>, Problem> {
        let store = self.store().filter(|_| !self.follows_tags || reference.digest.is_some());
        let Some(store) = store else { return Ok(Err(reference.clone())) };
        let pinned = store.fetched().pinned(reference)?;
        Ok(store.fetched().find(&pinned).ok_or(pinned))
    }

    fn store(&self) -> Option<InstalledPlugins> {
        InstalledPlugins::for_reading(self.host.plugin_dir.as_deref()).ok()
    }

    /// Starts the download that `find` would wait for, if there is one.
    pub fn prefetch(&mut self, source: &str) {
        if let Ok(Source::Registry(reference)) = Source::parse(source, self.base)
            && let Ok(Err(missing)) = self.stored(&reference)
        {
            self.downloads.start(&missing, self.host);
        }
    }

    /// The files and directories whose change would affect the result of `find`.
    pub fn depends_on(&self, source: &str) -> Vec<PathBuf> {
        let (file, signature) = match (Source::parse(source, self.base), self.store()) {
            (Ok(Source::File(path)), _) => (path.clone(), Some(signature_path(&path))),
            (Ok(Source::Named { name, .. }), Some(store)) if bundled::find(name).is_none() => {
                (store.directory(), Some(store.signatures()))
            }
            (Ok(Source::Registry(reference)), Some(store)) if reference.tag.is_some() => {
                (store.fetched().record_path(&reference), None)
            }
            _ => return Vec::new(),
        };
        [file].into_iter().chain(signature.filter(|_| self.host.trusted_keys.is_some())).collect()
    }
}

impl Package {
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
                origin: Origin::Bundled,
            }),
            None => {
                let store = InstalledPlugins::for_reading(plugin_dir)?;
                let mut installed = store.matching(name, version)?;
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
                Ok(Self {
                    file_name: format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"),
                    origin: Origin::File { signature: store.signature_of(&package.sha256) },
                    ..package
                })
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
            origin: Origin::File { signature: signature_path(path) },
        }
    }

    pub fn is_bundled(&self) -> bool {
        matches!(self.origin, Origin::Bundled)
    }

    /// The reference by digest, if it came from a registry.
    pub fn exact_reference(&self) -> Option<Reference> {
        let Origin::Registry { reference, manifest, .. } = &self.origin else { return None };
        Some(reference.at(Digest::of(manifest)))
    }

    /// Has the store remember it, if it came from a registry.
    pub(super) fn keep_fetched(&self, fetched: &Fetched, moves_tag: bool) -> io::Result<()> {
        let Origin::Registry { reference, manifest, signature } = &self.origin else {
            return Ok(());
        };
        let layers = Vec::from_iter([&*self.bytes].into_iter().chain(signature.as_deref()));
        fetched.keep(reference, manifest, &layers, moves_tag)
    }

    /// The signature that came with it, which has not been checked.
    pub fn signature(&self) -> Result<Option<Signature>, Problem> {
        match &self.origin {
            Origin::Bundled => Ok(None),
            Origin::File { signature } => Signature::read(signature),
            Origin::Registry { signature, .. } => signature
                .as_ref()
                .map(|text| Signature::parse(&String::from_utf8_lossy(text)))
                .transpose(),
        }
    }

    /// The same, for a command that passes it on. One that is plainly of no use is an error.
    pub fn current_signature(&self) -> Result<Option<Signature>, Problem> {
        match self.signature()? {
            Some(signature) if signature.is_for_another_file(&self.sha256) => {
                Err(Problem::new(format!(
                    "the signature of `{}` does not match: the file was altered or rebuilt since",
                    self.source
                ))
                .help("if the file is yours, sign it again with `berth plugin sign`"))
            }
            signature => Ok(signature),
        }
    }

    fn check_signature(&self, keys: &[PublicKey]) -> Result<(), Problem> {
        let help = match (self.signature()?, &self.origin) {
            (Some(signature), Origin::Registry { reference, .. }) => {
                return signature.verify(&self.bytes, keys).map_err(|problem| {
                    let help = problem.help.clone().unwrap_or_default();
                    problem.help(match reference.tag {
                        Some(_) => format!("{help}; if it has been signed anew, fetch that with `berth plugin install {reference} --key KEY`"),
                        None => format!("{help}; if it has been signed anew, it has another digest"),
                    })
                });
            }
            (Some(signature), _) => return signature.verify(&self.bytes, keys),
            (None, Origin::Bundled) => return Ok(()),
            (None, Origin::File { signature })
                if self.file.as_deref().map(signature_path).as_ref() == Some(signature) =>
            {
                format!(
                    "get {} from its author, or make it with `berth plugin sign`",
                    signature.display()
                )
            }
            (None, Origin::File { .. }) => "install it again, with its .minisig beside it".into(),
            (None, Origin::Registry { reference, .. }) => format!(
                "once its author has pushed it with one, fetch that with `berth plugin install {reference} --key KEY`"
            ),
        };
        Err(Problem::new("it has no signature, and needs one by a trusted key").help(help))
    }

    fn check_pin(&self, pin: Option<&str>) -> Result<(), Problem> {
        let Some(pin) = pin.filter(|pin| *pin != self.sha256) else { return Ok(()) };
        let help = match &self.origin {
            _ if self
                .exact_reference()
                .and_then(|it| it.digest)
                .is_some_and(|it| it.hex() == pin) =>
            {
                "that is the registry's digest, which goes after @ in the reference".into()
            }
            Origin::Registry { reference, .. } if reference.tag.is_some() => format!(
                "if the tag has moved, follow it with `berth plugin install {reference} --sha256 {pin}`"
            ),
            _ => "if you trust this file, put its hash in `sha256`".into(),
        };
        Err(Problem::new(format!("its SHA-256 is {}, not the pinned {pin}", self.sha256))
            .help(help))
    }
}
