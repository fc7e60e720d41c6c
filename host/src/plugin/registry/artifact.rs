//! A bundle and its signature as an OCI artifact: an image manifest with a layer for each.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::plugin::signature::{MAX_SIGNATURE_MIB, Signature};
use crate::plugin::store::{MAX_FILE_MIB, bundle, sha256};
use crate::problem::Problem;
use crate::text::from_json;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.berth.plugin.config.v1+json";
const BUNDLE_TYPE: &str = "application/vnd.berth.plugin.bundle.v1.tar+gzip";
const SIGNATURE_TYPE: &str = "application/vnd.berth.plugin.signature.v1.minisig";

/// A SHA-256, in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha256(bytes))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hash = text.strip_prefix("sha256:").and_then(crate::plugin::store::parse_sha256);
        hash.map(Self).ok_or("a digest is sha256: and 64 hexadecimal digits")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    config: Descriptor,
    layers: Vec<Descriptor>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: Digest,
    size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

/// What a reference names. The manifest's digests have been checked against the rest.
#[derive(Clone)]
pub struct Artifact {
    pub manifest: Vec<u8>,
    pub bundle: Vec<u8>,
    pub signature: Option<Vec<u8>>,
}

fn annotations<const N: usize>(pairs: [(&str, Option<&str>); N]) -> BTreeMap<String, String> {
    let named = |(key, value): (&str, Option<&str>)| {
        Some((format!("org.opencontainers.image.{key}"), value?.to_owned()))
    };
    pairs.into_iter().filter_map(named).collect()
}

impl Artifact {
    /// Also returns the config blob, which only a registry has a use for.
    pub fn of(
        bundle: Vec<u8>,
        contents: &bundle::Manifest,
        signature: Option<&Signature>,
    ) -> (Self, Vec<u8>) {
        let (name, version, about) =
            (&contents.name, contents.version.to_string(), &contents.about);
        let describe = |media_type: &str, bytes: &[u8], title: Option<&str>| Descriptor {
            media_type: media_type.into(),
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
            annotations: annotations([("title", title)]),
        };
        let config = serde_json::json!({ "name": name, "version": version }).to_string();
        let signature = signature.map(|signature| signature.text().into_bytes());
        let file_name = format!("{name}-{version}.berth");
        let mut layers = vec![describe(BUNDLE_TYPE, &bundle, Some(&file_name))];
        layers.extend(signature.as_ref().map(|signature| {
            describe(SIGNATURE_TYPE, signature, Some(&format!("{file_name}.minisig")))
        }));
        let manifest = Manifest {
            schema_version: 2,
            media_type: MANIFEST_TYPE.into(),
            config: describe(CONFIG_TYPE, config.as_bytes(), None),
            layers,
            annotations: annotations([
                ("title", Some(name)),
                ("version", Some(&version)),
                ("description", about.as_ref().map(|about| &*about.description)),
                ("vendor", about.as_ref().and_then(|about| about.vendor.as_deref())),
                ("licenses", about.as_ref().and_then(|about| about.license.as_deref())),
            ]),
        };
        let manifest = serde_json::to_vec(&manifest).expect("it is plain data");
        (Self { manifest, bundle, signature }, config.into_bytes())
    }

    /// Gathers what a manifest names. `read` gets each blob's digest and size.
    pub fn assemble(
        manifest: Vec<u8>,
        mut read: impl FnMut(&Digest, u64) -> Result<Vec<u8>, Problem>,
    ) -> Result<Self, Problem> {
        let not_a_plugin = |why: &str| {
            Problem::new(format!("it is not a Berth plugin: {why}"))
                .help("name what `berth plugin push` has put there")
        };
        let Manifest { layers, .. } =
            from_json(&manifest).map_err(|_| not_a_plugin("it has no image manifest"))?;
        let mut layer = |media_type: &str, what: &str, limit_mib: u64| {
            let found = layers.iter().find(|layer| layer.media_type == media_type);
            let Some(Descriptor { digest, size, .. }) = found else { return Ok(None) };
            if *size > limit_mib << 20 {
                return Err(Problem::new(format!(
                    "its {what} is over the limit of {limit_mib} MiB"
                )));
            }
            let bytes = read(digest, *size)?;
            check_digest(what, &bytes, digest).map(|()| Some(bytes))
        };
        let bundle = layer(BUNDLE_TYPE, "bundle", MAX_FILE_MIB)?;
        let bundle = bundle
            .filter(|bytes| bundle::is_bundle(bytes))
            .ok_or_else(|| not_a_plugin("it holds no bundle"))?;
        let signature = layer(SIGNATURE_TYPE, "signature", MAX_SIGNATURE_MIB)?;
        Ok(Self { manifest, bundle, signature })
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }
}

/// The digests of a manifest's layers.
pub fn blobs_of(manifest: &[u8]) -> impl Iterator<Item = Digest> + use<> {
    let layers = from_json(manifest).map(|manifest: Manifest| manifest.layers);
    layers.unwrap_or_default().into_iter().map(|layer| layer.digest)
}

pub(super) fn check_digest(what: &str, bytes: &[u8], expected: &Digest) -> Result<(), Problem> {
    match Digest::of(bytes) {
        found if found == *expected => Ok(()),
        found => Err(Problem::new(format!(
            "the {what} has the wrong digest: it is {found}, and should be {expected}"
        ))
        .help("the registry, or something on the way, has altered it")),
    }
}
