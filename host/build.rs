//! Embeds what the binary must carry, since `cargo install` copies nothing else: the bundled plugins,
//! which it builds, and the source of the SDK.

use std::env;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

fn main() {
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["plugins", "plugin-api", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    embed_plugins(&workspace, &out_dir);
    embed_sdk(&workspace.join("plugin-api"), &out_dir);
}

fn embed_sdk(sdk: &Path, out_dir: &Path) {
    let sources = walkdir::WalkDir::new(sdk.join("src")).sort_by_file_name().into_iter().flatten();
    let files = sources
        .map(walkdir::DirEntry::into_path)
        .filter(|path| path.is_file())
        .chain([sdk.join("Cargo.toml")])
        .map(|path| (Path::new("sdk").join(path.strip_prefix(sdk).unwrap()), path));
    let licences = ["LICENSE-APACHE", "LICENSE-MIT"]
        .map(|name| (Path::new("sdk").join(name), sdk.join("..").join(name)));
    let list: String = files
        .chain(licences)
        .map(|(name, path)| format!("({name:?}, include_str!({path:?})),\n"))
        .collect();
    fs::write(out_dir.join("sdk.rs"), format!("&[\n{list}]")).expect("OUT_DIR is writable");
}

fn embed_plugins(workspace: &Path, out_dir: &Path) {
    let entries = fs::read_dir(workspace.join("plugins")).expect("the workspace has plugins");
    let is_plugin = |manifest: String| manifest.contains("cdylib");
    let crates = entries
        .flatten()
        .filter(|entry| fs::read_to_string(entry.path().join("Cargo.toml")).is_ok_and(is_plugin));
    let mut names: Vec<String> =
        crates.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();

    let built = build_plugins(workspace, out_dir, &names);
    let suffix = if variable("CARGO_CFG_TARGET_OS") == "macos" { "dylib" } else { "so" };
    let mut list = String::from("&[\n");
    for name in &names {
        let file_name = format!("lib{}.{suffix}", name.replace('-', "_"));
        let bytes = fs::read(built.join(&file_name)).expect("cargo has built the plugin");
        let (sha256, copy) = (hex::encode(Sha256::digest(&bytes)), out_dir.join(&file_name));
        fs::write(&copy, bytes).expect("OUT_DIR is writable");
        let fields = format!("name: {name:?}, file_name: {file_name:?}, sha256: {sha256:?}");
        writeln!(list, "Bundled {{ {fields}, bytes: include_bytes!({copy:?}) }},").unwrap();
    }
    fs::write(out_dir.join("bundled.rs"), list + "]").expect("OUT_DIR is writable");
}

/// Runs cargo within cargo, and returns the directory of the libraries.
fn build_plugins(workspace: &Path, out_dir: &Path, names: &[String]) -> PathBuf {
    // OUT_DIR is somewhere in PROFILE/build. One directory beside the profiles serves all of them.
    // It must not be the outer cargo's own, whose lock is taken.
    let profiles = out_dir.ancestors().skip_while(|path| !path.ends_with("build")).nth(2);
    let directory = profiles.unwrap_or(out_dir).join("bundled-plugins");
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--profile", "plugin", "--target", &target, "--target-dir"])
        .arg(&directory)
        .args(names.iter().flat_map(|name| ["--package", name]))
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the bundled plugins did not build");
    directory.join(target).join("plugin")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
