//! The three ways to name a plugin.

use std::path::{Path, PathBuf};

use crate::config::resolve_path;
use crate::plugin::registry::{Reference, SCHEME};
use crate::problem::Problem;

pub enum Source<'a> {
    /// A bundled or installed plugin.
    Named {
        name: &'a str,
        version: Option<&'a str>,
    },
    File(PathBuf),
    Registry(Reference),
}

pub fn is_plugin_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

impl<'a> Source<'a> {
    /// Reads `oci://…`, `NAME` or `NAME@VERSION`. Anything else is a path, which starts at `base`.
    pub fn parse(text: &'a str, base: &Path) -> Result<Self, Problem> {
        if text.starts_with(SCHEME) {
            return Reference::parse_exact(text).map(Self::Registry);
        }
        let (name, version) =
            text.split_once('@').map_or((text, None), |(name, version)| (name, Some(version)));
        let is_path = text.contains('/')
            || [".so", ".dylib", ".berth"].iter().any(|ending| text.ends_with(ending));
        Ok(match is_plugin_name(name) && !is_path {
            true => Self::Named { name, version },
            false => Self::File(resolve_path(base, &with_variable(text))),
        })
    }
}

/// Expands a first directory such as `${CARGO_TARGET_DIR:-target}`, as a shell does.
fn with_variable(path: &str) -> PathBuf {
    let expanded = || {
        let (variable, rest) = path.strip_prefix("${")?.split_once("}/")?;
        let (name, default) = variable.split_once(":-")?;
        let value = std::env::var_os(name).filter(|value| !value.is_empty());
        Some(PathBuf::from(value.unwrap_or_else(|| default.into())).join(rest))
    };
    expanded().unwrap_or_else(|| path.into())
}
