//! `berth plugin push`.

use std::path::PathBuf;

use clap::Args;

use super::CommandContext;
use crate::cli::print;
use crate::failure::Result;
use crate::plugin::registry::{self, Artifact, Reference};
use crate::plugin::store::{Package, bundle};
use crate::problem::Problem;

#[derive(Args)]
pub struct Push {
    /// The bundle. Its .minisig goes with it
    bundle: PathBuf,
    /// oci://HOST/NAME:TAG. Without a tag, it gets the plugin's version
    reference: String,
}

impl Push {
    pub(super) fn execute(self, context: &CommandContext) -> Result {
        let (from, to) = (self.bundle.display(), &self.reference);
        let pushed = self.push(context.plain_http);
        print(
            pushed.map_err(|problem| {
                problem.within(format_args!("cannot push `{from}` to `{to}`"))
            })?,
        )
    }

    /// Returns the report.
    fn push(&self, is_plain: bool) -> Result<String, Problem> {
        let (mut reference, package) =
            (Reference::parse(&self.reference)?, Package::read(&self.bundle)?);
        if reference.digest.is_some() {
            return Err(Problem::new("a digest follows from what is pushed").help("name a tag"));
        }
        if !bundle::is_bundle(&package.bytes) {
            return Err(
                Problem::new("it is not a bundle").help("make one with `berth plugin pack`")
            );
        }
        let (contents, signature) =
            (bundle::examine(&package.bytes)?, package.current_signature()?);
        // A tag cannot have a plus.
        reference.tag.get_or_insert_with(|| contents.version.to_string().replace('+', "_"));

        let (artifact, config) =
            Artifact::of(package.bytes.into_owned(), &contents, signature.as_ref());
        registry::push(&reference, is_plain, &artifact, &config)?;
        let signed = signature.map_or("without a signature".into(), |it| {
            format!("signed by the key {}", it.key_id())
        });
        Ok(format!(
            "pushed {}@{} to {reference}, {signed}\nsha256 {}\nA config names these very bytes with:\n  plugin = \"{}\"\n",
            contents.name,
            contents.version,
            package.sha256,
            reference.at(artifact.digest())
        ))
    }
}
