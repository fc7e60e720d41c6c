//! Bundles in an OCI registry.

mod artifact;
mod client;
mod credentials;
mod downloads;
mod reference;

pub use artifact::{Artifact, Digest, blobs_of};
pub use client::push;
pub use downloads::Downloads;
pub use reference::{Reference, SCHEME};
