//! What has come from registries, so that a config starts without them and a moved tag changes nothing.
//!
//! `fetched/blobs/SHA256` holds manifests, bundles and signatures. A file in `fetched/references`
//! says which manifest a reference stands for, and is written last.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cache::{Cache, sha256};
use crate::plugin::registry::{Artifact, Digest, Reference, blobs_of};
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub reference: String,
    pub digest: Digest,
}

pub struct Fetched<'a> {
    /// That of the store.
    pub(super) root: &'a Path,
}

impl Fetched<'_> {
    fn references(&self) -> PathBuf {
        self.root.join("fetched/references")
    }

    fn blobs(&self) -> PathBuf {
        self.root.join("fetched/blobs")
    }

    pub fn record_path(&self, reference: &Reference) -> PathBuf {
        self.references().join(sha256(reference.to_string().as_bytes()))
    }

    /// The reference at the digest that it had when it was fetched, or else as it is.
    pub fn pinned(&self, reference: &Reference) -> Result<Reference, Problem> {
        let path = self.record_path(reference);
        if reference.digest.is_some() || !path.exists() {
            return Ok(reference.clone());
        }
        let record = read_record(&path).ok_or_else(|| {
            Problem::new(format!(
                "{}, which says what the tag stood for, is damaged",
                path.display()
            ))
            .help(format!("fetch it again with `berth plugin install {reference}`"))
        })?;
        Ok(reference.at(record.digest))
    }

    /// The artifact of a reference that has a digest, if the store has it whole.
    pub fn find(&self, reference: &Reference) -> Option<Artifact> {
        let manifest = self.manifest(reference.digest.as_ref()?)?;
        let read =
            |digest: &Digest, _| fs::read(self.blobs().join(digest.hex())).map_err(Problem::new);
        Artifact::assemble(manifest, read).ok()
    }

    fn manifest(&self, digest: &Digest) -> Option<Vec<u8>> {
        fs::read(self.blobs().join(digest.hex())).ok().filter(|bytes| Digest::of(bytes) == *digest)
    }

    /// Keeps a manifest with its layers. A tag that is known already moves only if `moves_tag`.
    pub(super) fn keep(
        &self,
        reference: &Reference,
        manifest: &[u8],
        layers: &[&[u8]],
        moves_tag: bool,
    ) -> io::Result<()> {
        let cache = Cache::open(self.root)?;
        let _no_pruning = cache.start_writing()?;
        for blob in layers.iter().chain([&manifest]) {
            cache.save(&self.blobs().join(sha256(blob)), blob, true)?;
        }
        let record = Record { reference: reference.to_string(), digest: Digest::of(manifest) };
        let text = toml::to_string(&record).map_err(io::Error::other)?;
        match cache.save(&self.record_path(reference), text.as_bytes(), moves_tag) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            saved => saved.map(drop),
        }
    }

    /// In the order of their references.
    pub fn list(&self) -> Vec<Record> {
        let files = fs::read_dir(self.references()).into_iter().flatten().flatten();
        let mut records: Vec<_> = files.filter_map(|file| read_record(&file.path())).collect();
        records.sort_by(|a, b| a.reference.cmp(&b.reference));
        records
    }

    /// Removes the blobs that no reference leads to. No writer may be at work.
    pub(super) fn prune(&self) -> io::Result<()> {
        let reached = self.list().into_iter().flat_map(|Record { digest, .. }| {
            blobs_of(&self.manifest(&digest).unwrap_or_default()).chain([digest])
        });
        let reached: HashSet<_> = reached.map(|digest| self.blobs().join(digest.hex())).collect();
        let blobs = fs::read_dir(self.blobs()).into_iter().flatten().flatten();
        blobs
            .map(|blob| blob.path())
            .filter(|path| !reached.contains(path))
            .try_for_each(fs::remove_file)
    }
}

fn read_record(path: &Path) -> Option<Record> {
    toml::from_str(&fs::read_to_string(path).ok()?).ok()
}
