//! Keys and detached signatures, in minisign's format.

use std::io::{Cursor, IsTerminal};
use std::path::{Path, PathBuf};

use minisign::{KeyAlgorithm, KeyPair, SecretKeyBox, SignatureBox};
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::text::read_text;

/// The largest file of a key or a signature.
pub const MAX_SIGNATURE_MIB: u64 = 1;
const PASSWORD_VARIABLE: &str = "BERTH_KEY_PASSWORD";
/// In the signed comment, this comes before the hash of the file.
const HASH_MARK: &str = "sha256:";

/// `FILE.minisig`.
pub fn signature_path(file: &Path) -> PathBuf {
    file.with_added_extension("minisig")
}

/// As minisign prints it.
fn key_id(number: &[u8]) -> String {
    hex::encode_upper(Vec::from_iter(number.iter().rev().copied()))
}

/// A public key, in base64. It has been checked to be one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PublicKey(String);

impl PublicKey {
    /// Reads a key alone, or the text of a `.pub` file.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let line = text.trim().lines().last().unwrap_or_default();
        let key = minisign::PublicKey::from_base64(line).map_err(|_| {
            Problem::new("it is not a public key")
                .help("a key is 56 characters that start with RW: the last line of a .pub file")
        })?;
        Ok(Self(key.to_base64()))
    }

    /// Reads an argument that is a key, or the path of its file.
    pub fn from_argument(argument: &str) -> Result<Self, Problem> {
        let path = Path::new(argument);
        Self::parse(argument).or_else(|not_a_key| match path.exists() {
            true => {
                Self::parse(&read_text(path, MAX_SIGNATURE_MIB)?).map_err(|why| why.in_file(path))
            }
            false => Err(not_a_key.reworded(format!("`{argument}` is no public key, and no file"))),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn decoded(&self) -> minisign::PublicKey {
        minisign::PublicKey::from_base64(&self.0).expect("it was checked")
    }
}

#[derive(Clone)]
pub struct Signature(SignatureBox);

impl Signature {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        SignatureBox::from_string(text.trim_start()).map(Self).map_err(|error| {
            Problem::new(format!("its signature is damaged ({error})"))
                .help("get it again from its author")
        })
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Problem> {
        let read = || Self::parse(&read_text(path, MAX_SIGNATURE_MIB)?);
        path.exists().then(read).transpose().map_err(|problem| problem.within(path.display()))
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    /// The key that it claims to be by.
    pub fn key_id(&self) -> String {
        key_id(self.0.keynum())
    }

    /// Whether Berth made it for a file with another hash. That needs no key, and proves nothing.
    pub fn is_for_another_file(&self, sha256: &str) -> bool {
        let comment = self.0.trusted_comment().unwrap_or_default();
        let stated = comment.split('\t').find_map(|part| part.strip_prefix(HASH_MARK));
        stated.is_some_and(|stated| stated != sha256)
    }

    /// Succeeds if one of `keys` has signed these very bytes.
    pub fn verify(&self, bytes: &[u8], keys: &[PublicKey]) -> Result<(), Problem> {
        let keys = Vec::from_iter(keys.iter().map(PublicKey::decoded));
        let named = Vec::from_iter(keys.iter().filter(|key| key.keynum() == self.0.keynum()));
        let (is_quiet, prints_the_file, allows_legacy) = (true, false, true);
        let has_signed = |key| {
            let file = Cursor::new(bytes);
            minisign::verify(key, &self.0, file, is_quiet, prints_the_file, allows_legacy).is_ok()
        };
        let id = self.key_id();
        if named.is_empty() {
            let ids = Vec::from_iter(keys.iter().map(|key| key_id(key.keynum()))).join(", ");
            let trusted = if ids.is_empty() { "no key" } else { &ids };
            Err(Problem::new(format!("it is signed by the key {id}, which is not trusted")).help(
                format!("you trust {trusted}; if you trust its author, add their public key"),
            ))
        } else if named.into_iter().any(has_signed) {
            Ok(())
        } else {
            Err(Problem::new(format!(
                "its signature by the key {id} does not match: the file or the signature was altered"
            ))
            .help("get both again from its author, and check that you copied their public key whole"))
        }
    }
}

/// A new pair of keys.
pub struct NewKeys {
    pub id: String,
    pub public: PublicKey,
    /// The texts of their files.
    pub public_file: String,
    pub secret_file: String,
}

impl NewKeys {
    pub fn generate(has_password: bool) -> Result<Self, Problem> {
        let failed = |error| Problem::new(format!("cannot make a key: {error}"));
        let pair = match has_password {
            true => KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, password()?),
            false => KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519),
        };
        let KeyPair { pk, sk } = pair.map_err(failed)?;
        Ok(Self {
            id: key_id(pk.keynum()),
            public: PublicKey(pk.to_base64()),
            public_file: pk.to_box().map_err(failed)?.into_string(),
            secret_file: sk.to_box(Some("minisign secret key")).map_err(failed)?.into_string(),
        })
    }
}

pub struct SecretKey(minisign::SecretKey);

impl SecretKey {
    /// Whether these are the bytes of a secret key's file, with or without a password.
    pub fn is_in(bytes: &[u8]) -> bool {
        // In base64, a secret key starts with the names of its three algorithms.
        let starts: [&[u8]; 2] = [b"RWRTY0Iy", b"RWQAAEIy"];
        let second_line = bytes[..bytes.len().min(4096)].split(|byte| *byte == b'\n').nth(1);
        second_line.is_some_and(|line| starts.iter().any(|start| line.starts_with(start)))
    }

    /// Asks for its password, if it has one.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let text = read_text(path, MAX_SIGNATURE_MIB)?;
        let unusable = |why: &dyn std::fmt::Display| {
            Problem::new(format!("cannot use the secret key: {why}")).in_file(path)
        };
        if PublicKey::parse(&text).is_ok() {
            return Err(unusable(&"it is a public key").help("name the other file of the pair"));
        }
        let key = match SecretKeyBox::from(text.clone()).into_unencrypted_secret_key() {
            Err(error) if error.to_string().contains("encrypted") => {
                SecretKeyBox::from(text).into_secret_key(password()?)
            }
            other => other,
        };
        key.map(Self).map_err(|error| unusable(&error))
    }

    pub fn sign(&self, bytes: &[u8], sha256: &str) -> Result<Signature, Problem> {
        let comment = format!("{HASH_MARK}{sha256}\thashed");
        minisign::sign(None, &self.0, bytes, Some(&comment), Some("signature of a Berth plugin"))
            .map(Signature)
            .map_err(|error| Problem::new(format!("cannot sign: {error}")))
    }
}

/// The password from the environment, or from a pipe. With `None`, minisign asks at the terminal.
fn password() -> Result<Option<String>, Problem> {
    let (stdin, stated) = (std::io::stdin(), std::env::var(PASSWORD_VARIABLE).ok());
    if stated.is_none() && stdin.is_terminal() {
        return Ok(None);
    }
    let password = stated.or_else(|| stdin.lines().next()?.ok());
    password.map(Some).ok_or_else(|| {
        Problem::new("the key needs a password, and there is no terminal to ask at").help(format!(
            "set {PASSWORD_VARIABLE}, or pipe it in; `berth plugin keygen --no-password` makes a key without one"
        ))
    })
}
