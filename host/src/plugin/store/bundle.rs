//! The bundle format: a gzipped tar of a manifest, libraries for each target, and data files.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Deserializer, Serialize};

use super::cache::{Entry, copy_hashing, sha256};
use super::{UnpackError, is_plugin_name};
use crate::plugin::Description;
use crate::plugin::binary::{Binary, this_target};
use crate::problem::Problem;

/// The placeholder name in the trial bundle that `pack` loads to learn the plugin's real name.
pub const UNNAMED: &str = "_";
const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.toml";
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 10_000;
const MAX_UNPACKED_MIB: u64 = 1024;
const MAX_PATH_BYTES: usize = 512;
/// An upper bound on what tar adds for each file: its header, a long name, and padding.
const MAX_OVERHEAD_BYTES: u64 = 8192;
const REPACK: &str = "get it again from its author, or make it with `berth plugin pack`";

/// A key that we do not know is ignored, so a later release can add some within one format.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub name: String,
    pub version: semver::Version,
    /// A bundle of 0.1.0 has none, and could use the key for something of its own.
    #[serde(rename = "plugin", default, deserialize_with = "unless_invalid")]
    pub about: Option<About>,
    /// By target: the path of the plugin's library.
    pub libraries: BTreeMap<String, String>,
    /// By path: every file but the manifest.
    files: BTreeMap<String, FileRecord>,
}

/// All that `inspect` shows beyond the name, so that it need run no code.
#[derive(Serialize, Deserialize)]
pub struct About {
    /// It is text, since a later release may have more kinds.
    pub kind: String,
    /// Whether it has the hooks of a queue policy, as a policy can too.
    #[serde(default)]
    pub orders: bool,
    pub abi: String,
    #[serde(default)]
    pub description: String,
    pub vendor: Option<String>,
    pub license: Option<String>,
    /// As JSON, since TOML has no null.
    pub config_schema: String,
}

impl About {
    pub fn of(plugin: &Description) -> Self {
        Self {
            kind: plugin.kind.key().into(),
            orders: plugin.orders,
            abi: plugin.abi.clone(),
            description: plugin.description.clone(),
            vendor: None,
            license: None,
            config_schema: plugin.config_schema.to_string(),
        }
    }
}

fn unless_invalid<'a, D: Deserializer<'a>>(from: D) -> Result<Option<About>, D::Error> {
    Ok(toml::Value::deserialize(from)?.try_into().ok())
}

#[derive(Serialize, Deserialize)]
struct FileRecord {
    size: u64,
    sha256: String,
}

pub fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Builds a bundle reproducibly: file times, owners and input order do not affect the bytes.
pub fn write(
    name: &str,
    version: &semver::Version,
    about: Option<About>,
    libraries: &BTreeMap<String, String>,
    files: &BTreeMap<String, Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let records = files.iter().map(|(path, bytes)| {
        (path.clone(), FileRecord { size: bytes.len() as u64, sha256: sha256(bytes) })
    });
    let manifest = Manifest {
        format: FORMAT,
        name: name.to_owned(),
        version: version.clone(),
        about,
        libraries: libraries.clone(),
        files: records.collect(),
    };
    manifest.check().map_err(|problem| io::Error::other(problem.message))?;
    let manifest = toml::to_string(&manifest).map_err(io::Error::other)?.into_bytes();
    check_manifest_size(manifest.len() as u64)
        .map_err(|problem| io::Error::other(problem.message))?;

    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, bytes) in [(MANIFEST, &manifest)]
        .into_iter()
        .chain(files.iter().map(|(path, bytes)| (&**path, bytes)))
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, &**bytes)?;
    }
    archive.into_inner()?.finish()
}

/// Where a bundle's files for this machine are, within its cache entry.
pub struct Unpacked {
    pub manifest: Manifest,
    pub library: PathBuf,
    /// The libraries beside the plugin's own, as file name and hash.
    pub companions: Vec<(String, String)>,
}

/// Verifies the bundle, and stages those of its files for this machine that the entry lacks.
pub fn unpack(bytes: &[u8], entry: &mut Entry) -> Result<Unpacked, UnpackError> {
    let manifest = read_manifest(bytes)?;
    let library = manifest.libraries.get(&this_target()).ok_or_else(|| {
        let targets = manifest.libraries.keys().cloned().collect::<Vec<_>>().join(", ");
        Problem::new(format!(
            "it has no library for this machine, which is {}; it has {targets}",
            this_target()
        ))
        .help("ask its author for one")
    })?;
    let own_directory = format!("lib/{}/", this_target());
    let is_needed = |path: &str| path.starts_with("data/") || path.starts_with(&own_directory);
    let lacking = manifest
        .files
        .iter()
        .filter(|(path, record)| is_needed(path) && !entry.holds(Path::new(path), &record.sha256));
    let lacking: foldhash::HashSet<&str> = lacking.map(|(path, _)| &**path).collect();

    // If no file is missing, the entry was extracted from these same bytes and verified then.
    if !lacking.is_empty() {
        manifest.for_each_file(bytes, |path, content| {
            if !lacking.contains(path) {
                return Ok(copy_hashing(content, &mut io::sink())?);
            }
            if path != library {
                return Ok(entry.stage(Path::new(path), content)?);
            }
            let mut code = Vec::new();
            content.read_to_end(&mut code)?;
            if sha256(&code) == manifest.files[path].sha256 {
                Binary::examine_for_here(&code)?;
            }
            Ok(entry.stage(Path::new(path), &mut &*code)?)
        })?;
    }
    let others = manifest.files.iter().filter(|(path, _)| *path != library);
    let companions = others.filter_map(|(path, record)| {
        Some((path.strip_prefix(&own_directory)?.to_owned(), record.sha256.clone()))
    });
    Ok(Unpacked { library: library.into(), companions: companions.collect(), manifest })
}

fn refusal(why: impl std::fmt::Display) -> Problem {
    Problem::new(why).help(REPACK)
}

fn damaged(error: io::Error) -> Problem {
    refusal(format_args!("the bundle is truncated or damaged ({error})"))
}

/// No more than `limit` bytes are ever decompressed, whatever the headers claim.
fn archive(bytes: &[u8], limit: u64) -> tar::Archive<impl Read> {
    tar::Archive::new(MultiGzDecoder::new(bytes).take(limit))
}

fn check_manifest_size(bytes: u64) -> Result<(), Problem> {
    let limit = MAX_MANIFEST_BYTES >> 20;
    match bytes <= MAX_MANIFEST_BYTES {
        true => Ok(()),
        false => Err(refusal(format_args!("its manifest is over the limit of {limit} MiB"))),
    }
}

/// Checks a whole bundle for any target, and extracts nothing.
pub fn examine(bytes: &[u8]) -> Result<Manifest, Problem> {
    let manifest = read_manifest(bytes)?;
    match manifest.for_each_file(bytes, |_, content| Ok(copy_hashing(content, &mut io::sink())?)) {
        Ok(()) => Ok(manifest),
        Err(UnpackError::Package(problem)) => Err(problem),
        Err(UnpackError::Disk(error)) => Err(damaged(error)),
    }
}

fn read_manifest(bytes: &[u8]) -> Result<Manifest, Problem> {
    let mut archive = archive(bytes, MAX_MANIFEST_BYTES + MAX_OVERHEAD_BYTES);
    let first = archive.entries().map_err(damaged)?.next().transpose().map_err(damaged)?;
    let mut first = first
        .filter(|first| *first.path_bytes() == *MANIFEST.as_bytes())
        .ok_or_else(|| refusal("the archive does not start with manifest.toml"))?;
    check_manifest_size(first.size())?;
    let mut text = String::new();
    first.read_to_string(&mut text).map_err(damaged)?;
    let invalid = |error: toml::de::Error| {
        refusal(format_args!("its manifest is invalid: {}", error.message()))
    };
    let table: toml::Table = text.parse().map_err(invalid)?;
    // Check the format first, since another format may have different keys.
    if let Some(format) = table
        .get("format")
        .and_then(toml::Value::as_integer)
        .filter(|format| *format != i64::from(FORMAT))
    {
        return Err(Problem::new(format!(
            "it is a bundle of format {format}, and this Berth reads format {FORMAT}"
        ))
        .help("upgrade Berth"));
    }
    let manifest: Manifest = table.try_into().map_err(invalid)?;
    manifest.check().map(|()| manifest)
}

impl Manifest {
    /// Every file but the manifest, the libraries first.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let under = |folder| self.files.keys().filter(move |path| path.starts_with(folder));
        under("lib/").chain(under("data/")).map(String::as_str)
    }

    fn unpacked_bytes(&self) -> u64 {
        self.files.values().fold(0, |total, record| total.saturating_add(record.size))
    }

    fn check(&self) -> Result<(), Problem> {
        if !is_plugin_name(&self.name) {
            return Err(refusal(format_args!("`{}` is not a plugin name", self.name)));
        }
        check_size(self.files.len(), self.unpacked_bytes())?;
        for path in self.files.keys() {
            check_path(path)?;
            if let Some(file) = Path::new(path)
                .ancestors()
                .skip(1)
                .filter_map(Path::to_str)
                .find(|parent| self.files.contains_key(*parent))
            {
                return Err(refusal(format_args!("`{file}` is both a file and a directory")));
            }
        }
        let misplaced = self.libraries.iter().find(|(target, path)| {
            !self.files.contains_key(*path) || !path.starts_with(&format!("lib/{target}/"))
        });
        misplaced.map_or(Ok(()), |(target, path)| {
            Err(refusal(format_args!("its library `{path}` is not a file under lib/{target}/")))
        })
    }

    /// Has `consume` read each file and return its hash, and checks all against the manifest.
    fn for_each_file(
        &self,
        bytes: &[u8],
        mut consume: impl FnMut(&str, &mut dyn Read) -> Result<String, UnpackError>,
    ) -> Result<(), UnpackError> {
        let limit = self.unpacked_bytes()
            + MAX_MANIFEST_BYTES
            + MAX_OVERHEAD_BYTES * (self.files.len() as u64 + 2);
        let mut archive = archive(bytes, limit);
        let mut awaited: BTreeMap<&str, &FileRecord> =
            self.files.iter().map(|(path, record)| (&**path, record)).collect();
        for file in archive.entries().map_err(damaged)?.skip(1) {
            let file = file.map_err(damaged)?;
            let (path, kind) = (
                String::from_utf8_lossy(&file.path_bytes()).into_owned(),
                file.header().entry_type(),
            );
            if kind.is_dir() {
                continue;
            }
            if !kind.is_file() {
                return Err(refusal(format_args!("`{path}` is a link or a special file")).into());
            }
            check_path(&path)?;
            let record = awaited.remove(&*path).ok_or_else(|| {
                refusal(format_args!("`{path}` is not in the manifest, or comes twice"))
            })?;
            if file.size() != record.size {
                return Err(refusal(format_args!(
                    "`{path}` does not have the size and hash that the manifest gives"
                ))
                .into());
            }
            let mut content = ErrorRecordingReader { file, error: None };
            let hash = consume(&path, &mut content);
            content.error.map_or(Ok(()), |error| Err(damaged(error)))?;
            if hash? != record.sha256 {
                return Err(refusal(format_args!(
                    "`{path}` does not have the hash that the manifest gives"
                ))
                .into());
            }
        }
        awaited.keys().next().map_or(Ok(()), |path| {
            Err(refusal(format_args!("`{path}` is in the manifest, but not in the bundle")).into())
        })
    }
}

/// Records a read error, so that a damaged bundle is not mistaken for a failure to write to disk.
struct ErrorRecordingReader<R> {
    file: R,
    error: Option<io::Error>,
}

impl<R: Read> Read for ErrorRecordingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(|error| self.error.insert(error).kind().into())
    }
}

pub fn check_size(files: usize, unpacked_bytes: u64) -> Result<(), Problem> {
    match files <= MAX_FILES && unpacked_bytes <= MAX_UNPACKED_MIB << 20 {
        true => Ok(()),
        false => Err(Problem::new(format!(
            "the bundle is over the limit of {MAX_FILES} files or {MAX_UNPACKED_MIB} MiB unpacked"
        ))
        .help("keep large data outside it")),
    }
}

fn check_path(path: &str) -> Result<(), Problem> {
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.len() <= 255
            && !part.contains(|c: char| c == '\\' || c.is_control())
    };
    let is_inside =
        (path.starts_with("lib/") || path.starts_with("data/")) && path.split('/').all(is_plain);
    match is_inside && path.len() <= MAX_PATH_BYTES {
        true => Ok(()),
        false => Err(refusal(format_args!(
            "the path `{path}` escapes lib/ and data/, or is not a plain path of at most {MAX_PATH_BYTES} bytes"
        ))),
    }
}
