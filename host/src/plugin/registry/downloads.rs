//! Downloads run on threads, so that a slow registry holds up neither a signal nor a live supervisor.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Artifact, Reference, client};
use crate::config::HostConfig;
use crate::problem::Problem;
use crate::process::is_stopping;

type Download = Arc<OnceLock<Result<Artifact, Problem>>>;

/// Each reference is downloaded once, so every instance of a config gets the same bundle for it.
#[derive(Default)]
pub struct Downloads(HashMap<Reference, Download>);

impl Downloads {
    /// Starts a download, unless that has been done.
    pub fn start(&mut self, reference: &Reference, host: &HostConfig) {
        self.0.entry(reference.clone()).or_insert_with(|| {
            tracing::info!("fetching {reference}");
            let (download, reference) = (Download::default(), reference.clone());
            let (result, is_plain) = (Arc::clone(&download), host.uses_plain_http(&reference.host));
            std::thread::spawn(move || {
                let pulled = std::panic::catch_unwind(|| client::pull(&reference, is_plain));
                result.get_or_init(|| pulled.unwrap_or(Err(Problem::new("the download failed"))));
            });
            download
        });
    }

    pub fn have_ended(&self) -> bool {
        self.0.values().all(|download| download.get().is_some())
    }

    pub fn wait(&mut self, reference: &Reference, host: &HostConfig) -> Result<Artifact, Problem> {
        self.start(reference, host);
        while !is_stopping() {
            match self.0[reference].get() {
                Some(result) => return result.clone(),
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        Err(Problem::new("interrupted"))
    }
}
