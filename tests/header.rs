//! Generates the C header from the ABI's Rust source, and fails if the committed one is stale.

use std::fs;

use berth_plugin_api::abi::{ABI_MAJOR, ABI_MINOR};

use crate::support::{Sandbox, build, checkout};

const HEADER: &str = "plugin-api/include/berth.h";

/// Rust's generic slices, under the names that C gets.
const SLICES: [(&str, &str, &str); 13] = [
    ("Ptr<Job>", "*const Job", "JobSlice"),
    ("Ptr<Refusal>", "*const Refusal", "RefusalSlice"),
    ("Taint", "Taint", "TaintSlice"),
    ("u64", "u64", "U64Slice"),
    ("Ptr<Placement>", "*const Placement", "PlacementSlice"),
    ("Ptr<Request>", "*const Request", "RequestSlice"),
    ("Ptr<Decision>", "*const Decision", "DecisionSlice"),
    ("Ptr<Release>", "*const Release", "ReleaseSlice"),
    ("Ptr<NodeChange>", "*const NodeChange", "NodeChangeSlice"),
    ("Label", "Label", "LabelSlice"),
    ("Str", "Str", "StrSlice"),
    ("i64", "i64", "I64Slice"),
    ("u32", "u32", "U32Slice"),
];

/// Spells out the generic wrappers, which cbindgen would give names of its own.
fn as_plain_pointers(mut source: String) -> String {
    source = source.replace("pub ptr: *const u8", "pub ptr: *const c_char");
    for (element, plain, name) in SLICES {
        if source.contains(&format!("Slice<{element}>")) {
            source = source.replace(&format!("Slice<{element}>"), name);
            source += &format!(
                "/// `len` elements. `ptr` may be anything when `len` is 0.\n#[repr(C)] pub struct {name} {{ pub ptr: *const {plain}, pub len: usize }}\n"
            );
        }
    }
    for (wrapper, pointer) in [(": Ptr<", ": *const "), (": Out<", ": *mut ")] {
        while let Some(start) = source.find(wrapper) {
            let end = start + source[start..].find('>').unwrap();
            source.replace_range(
                start..=end,
                &format!("{pointer}{}", &source[start + wrapper.len()..end]),
            );
        }
    }
    source
}

fn generate() -> String {
    let read = |name: &str| {
        fs::read_to_string(checkout().join(format!("plugin-api/src/abi/{name}.rs"))).unwrap()
    };
    let source = as_plain_pointers(
        ["base", "views", "queue", "host", "plugin"].map(read).concat().replace("\n//!", "\n//"),
    );
    let contract: String = read("mod")
        .lines()
        .map_while(|line| line.strip_prefix("//!"))
        .map(|line| format!(" *{line}\n"))
        .collect();

    let constants =
        source.lines().filter_map(|line| line.strip_prefix("pub const ")?.split_once(':'));
    let export = cbindgen::ExportConfig {
        prefix: Some("Berth".into()),
        include: vec!["Plugin".into()],
        rename: constants.map(|(name, _)| (name.to_owned(), format!("BERTH_{name}"))).collect(),
        renaming_overrides_prefixing: true,
        ..Default::default()
    };
    let origin = format!(
        " *\n * Berth's plugin ABI, version {ABI_MAJOR}.{ABI_MINOR}, generated from plugin-api/src/abi. `berth plugin upgrade`\n * \
         refreshes a project's copy.\n * SPDX-License-Identifier: MIT OR Apache-2.0\n"
    );
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        documentation_style: cbindgen::DocumentationStyle::C99,
        header: Some(format!("/*\n{contract}{origin} */\n\n#ifndef BERTH_H\n#define BERTH_H")),
        trailer: Some(include_str!("support/header-tail.h").to_owned() + "\n#endif"),
        no_includes: true,
        sys_includes: ["stddef.h", "stdint.h", "string.h"].map(String::from).into(),
        usize_is_size_t: true,
        export,
        ..Default::default()
    };

    let sandbox = Sandbox::new();
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(sandbox.write("abi.rs", &source).path("abi.rs"))
        .generate()
        .unwrap();
    let mut header = Vec::new();
    bindings.write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_fresh() {
    let (path, fresh) = (checkout().join(HEADER), generate());
    if std::env::var_os("BERTH_UPDATE_HEADER").is_some() {
        fs::write(&path, &fresh).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == fresh,
        "{HEADER} is stale; run: BERTH_UPDATE_HEADER=1 cargo test header"
    );
}

#[test]
fn the_header_compiles_as_c99_without_a_warning() {
    build::succeed(
        Sandbox::new()
            .command("cc")
            .args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc"])
            .arg(checkout().join(HEADER)),
    );
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_header_compiles_as_cpp() {
    build::succeed(
        Sandbox::new()
            .command("c++")
            .args(["-std=c++11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++"])
            .arg(checkout().join(HEADER)),
    );
}
