//! `[host]`.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::section::Section;
use crate::plugin::signature::PublicKey;
use crate::problem::Problem;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HostConfig {
    #[serde(with = "crate::os_path::optional")]
    pub plugin_dir: Option<PathBuf>,
    #[serde(with = "crate::os_path::optional")]
    pub work_dir: Option<PathBuf>,
    pub call_timeout: Duration,
    /// Once it is set, even to no key, a plugin that is not bundled needs a signature by one.
    pub trusted_keys: Option<Vec<PublicKey>>,
    /// The hosts, each with its port, that are reached without TLS.
    pub plain_http_registries: Vec<String>,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self {
            plugin_dir: None,
            work_dir: None,
            call_timeout: Duration::from_secs(10),
            trusted_keys: None,
            plain_http_registries: Vec::new(),
        }
    }
}

impl HostConfig {
    pub(super) fn read(mut section: Section) -> Self {
        let call_timeout =
            section.timeout("call_timeout").map(|micros| Duration::from_micros(micros as u64));
        let keys: Option<Vec<String>> = section.get("trusted_keys");
        let parse = |(index, text): (usize, &String)| {
            let refuse = |problem| section.refuse_entry("trusted_keys", index, problem);
            PublicKey::parse(text).map_err(refuse).ok()
        };
        let trusted_keys = keys.map(|keys| keys.iter().enumerate().filter_map(parse).collect());
        let plain = section.checked("plain_http_registries", |hosts: Vec<String>| {
            match hosts.iter().any(|host| host.contains('/')) {
                true => {
                    Err(Problem::new("each is a host alone, such as \"registry.internal:5000\""))
                }
                false => Ok(hosts),
            }
        });
        Self {
            plugin_dir: section.path("plugin_dir"),
            work_dir: section.path("work_dir"),
            call_timeout: call_timeout.unwrap_or(Self::default().call_timeout),
            trusted_keys,
            plain_http_registries: plain.unwrap_or_default(),
        }
    }

    pub fn uses_plain_http(&self, registry: &str) -> bool {
        self.plain_http_registries.iter().any(|host| host.eq_ignore_ascii_case(registry))
    }
}
