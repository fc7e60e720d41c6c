//! Builds the libraries that the tests load.

use std::env::consts::DLL_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::checkout;

/// Where every plugin that a test builds with cargo goes, so that dependencies are built once.
pub fn target_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins")
}

/// Runs a build tool, and shows its output if it fails.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout
}

/// Cargo in a crate's directory. Building the tests has fetched all that it needs.
pub fn cargo(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .current_dir(directory)
        .args(arguments)
        .arg("--offline")
        .env("CARGO_TARGET_DIR", target_dir());
    command
}

/// The library that a release build of this crate gives.
pub fn built(crate_name: &str) -> String {
    format!("{}/release/lib{}{DLL_SUFFIX}", target_dir().display(), crate_name.replace('-', "_"))
}

static FIXTURES: LazyLock<()> = LazyLock::new(|| {
    succeed(&mut cargo(
        &checkout(),
        &["build", "--release", "--package=puppet", "--package=witness"],
    ));
});

/// A policy that does what its config says.
pub fn puppet() -> String {
    LazyLock::force(&FIXTURES);
    built("puppet")
}

/// An interceptor that logs each hook.
pub fn witness() -> String {
    LazyLock::force(&FIXTURES);
    built("witness")
}
