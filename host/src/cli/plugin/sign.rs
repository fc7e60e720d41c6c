//! `berth plugin keygen`, `sign` and `verify`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::CommandContext;
use crate::cli::{print, scaffold};
use crate::failure::{Doing, Result};
use crate::plugin::Binary;
use crate::plugin::signature::{NewKeys, SecretKey, signature_path};
use crate::plugin::store::{Package, bundle};
use crate::problem::{Problem, printable};
use crate::process::Output;

#[derive(Args)]
pub struct Keygen {
    /// Where to write the secret key. The public key goes beside it, ending in .pub
    #[arg(default_value = "berth.key")]
    file: PathBuf,
    /// Leave the secret key unencrypted, as for a CI system's store of secrets
    #[arg(long)]
    no_password: bool,
}

impl Keygen {
    pub(super) fn execute(self) -> Result {
        let (secret, public) = (&self.file, &self.file.with_extension("pub"));
        if secret == public {
            return Err(Problem::new("name the secret key, which does not end in .pub").into());
        }
        if let Some(path) = [secret, public].into_iter().find(|path| path.exists()) {
            let problem = Problem::new(format!("{} is there already", path.display()));
            return Err(problem.help("a key is never overwritten: name another file").into());
        }
        let keys = NewKeys::generate(!self.no_password)?;
        let files = [(secret, &keys.secret_file), (public, &keys.public_file)];
        scaffold::write_with_modes(Path::new(""), &files, |path, _| {
            if path == secret { 0o600 } else { 0o666 }
        })?;
        print(format_args!(
            "wrote the secret key {}, and the public key {}, with the id {}\n\
             Operators trust it with:\n  [host]\n  trusted_keys = [\"{}\"]\n",
            secret.display(),
            public.display(),
            keys.id,
            keys.public.as_str()
        ))
    }
}

#[derive(Args)]
pub struct Sign {
    /// A bundle or a library
    file: PathBuf,
    /// The secret key's file. Its password is asked for, or taken from BERTH_KEY_PASSWORD
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

impl Sign {
    pub(super) fn execute(self) -> Result {
        let package = Package::read(&self.file)?;
        let is_whole = match bundle::is_bundle(&package.bytes) {
            true => bundle::examine(&package.bytes).map(drop),
            false => Binary::examine(&package.bytes).map(drop),
        };
        is_whole
            .map_err(|problem| problem.within(format_args!("cannot sign `{}`", package.source)))?;
        let (output, report) = sign(&self.file, &package, &SecretKey::read(&self.key)?)?;
        output.commit()?;
        print(report)
    }
}

/// Prepares the signature of the package at `path`, and a line that tells of it.
pub(super) fn sign(path: &Path, package: &Package, key: &SecretKey) -> Result<(Output, String)> {
    let (path, signature) = (signature_path(path), key.sign(&package.bytes, &package.sha256)?);
    let mut output = Output::new(&path, std::iter::empty())?;
    output.file.write_all(signature.text().as_bytes()).doing("write the signature")?;
    Ok((output, format!("wrote {}, with the key {}\n", path.display(), signature.key_id())))
}

#[derive(Args)]
pub struct Verify {
    /// A path, an installed name, or oci://…
    plugin: String,
    /// A public key or its file; with several, any one will do
    #[arg(long = "key", value_name = "KEY", required = true)]
    keys: Vec<String>,
}

impl Verify {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let package = context.find(&self.plugin, &self.keys)?;
        let name =
            package.exact_reference().map_or_else(|| printable(&self.plugin), |it| it.to_string());
        let signature = package.signature()?.ok_or_else(|| {
            Problem::new(format!("`{name}` is part of Berth itself, and has no signature"))
        })?;
        let (key, sha256) = (signature.key_id(), package.sha256);
        print(format_args!("ok: {name} is signed by the key {key}\nsha256 {sha256}\n"))
    }
}
