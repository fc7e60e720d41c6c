//! Builds the libraries that the tests load.

use std::env::consts::DLL_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Sandbox, checkout};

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
        &["build", "--release", "--package=curious", "--package=puppet", "--package=witness"],
    ));
});

/// A policy that does what its config says.
pub fn puppet() -> String {
    LazyLock::force(&FIXTURES);
    built("puppet")
}

/// A policy that logs what ABI 1.1 shows it.
pub fn curious() -> String {
    LazyLock::force(&FIXTURES);
    built("curious")
}

/// An interceptor that logs each hook.
pub fn witness() -> String {
    LazyLock::force(&FIXTURES);
    built("witness")
}

/// Builds a crate outside the workspace, and returns its library.
pub fn outside_crate(directory: &Path, name: &str) -> String {
    succeed(&mut cargo(directory, &["build", "--release"]));
    built(name)
}

/// One of `examples/plugins`, in Rust.
pub fn example(name: &str) -> String {
    outside_crate(&checkout().join("examples/plugins").join(name), name)
}

impl Sandbox {
    /// Compiles a C file of the checkout to a library here. The first `-I` of `options` wins.
    pub fn compile(&self, library: &str, source: &str, options: &[&str]) -> &Self {
        let mut command = self.command("cc");
        command
            .args(["-shared", "-fPIC", "-o", library])
            .arg(checkout().join(source))
            .args(options);
        succeed(command.arg("-I").arg(checkout().join("plugin-api/include")));
        self
    }

    /// Compiles `faulty.c`.
    pub fn faulty(&self, library: &str, options: &[&str]) -> &Self {
        self.compile(library, "tests/fixtures/faulty.c", options)
    }

    /// Makes a key without a password, and returns its public half.
    pub fn key(&self, name: &str) -> String {
        self.berth(&format!("plugin keygen {name}.key --no-password")).ok();
        self.read(&format!("{name}.pub")).lines().last().unwrap().to_owned()
    }

    /// Packs `faulty.c` with a constructor that leaves a mark. It prefers the last node if `sign` is
    /// "+", and the first if it is "-".
    pub fn marking_bundle(&self, bundle: &str, sign: &str, pack_options: &str) -> &Self {
        let mark = format!("-DCONSTRUCTOR=fclose(fopen({:?}, \"w\"))", self.path("mark"));
        self.faulty("libmarking.so", &[&mark, &format!("-DSCORE={sign}(double)node")]);
        self.berth(&format!("plugin pack libmarking.so -o {bundle} {pack_options}")).ok();
        assert!(self.code_has_run());
        self
    }

    /// Whether such a bundle has been loaded since the last call.
    pub fn code_has_run(&self) -> bool {
        std::fs::remove_file(self.path("mark")).is_ok()
    }

    /// Compiles `libdependency.so`, whose function returns `value`.
    pub fn dependency(&self, value: i32) -> &Self {
        self.write("dependency.c", format!("int from_a_dependency(void) {{ return {value}; }}"));
        self.compile("libdependency.so", self.path("dependency.c").to_str().unwrap(), &[])
    }
}

pub fn sha256(file: impl AsRef<Path>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(std::fs::read(file).unwrap()))
}

impl Sandbox {
    /// Runs `berth plugin new` and builds the result. Returns its library, by a path from here.
    pub fn scaffold(&self, name: &str, kind: &str, lang: &str) -> String {
        self.berth(&format!("plugin new {name} --kind {kind} --lang {lang}")).ok();
        let file_name = format!("lib{}{DLL_SUFFIX}", name.replace('-', "_"));
        if lang == "c" {
            let source = self.path(format!("{name}/plugin.c"));
            self.compile(&format!("{name}/{file_name}"), source.to_str().unwrap(), &["-lm"]);
            return format!("{name}/./{file_name}");
        }
        let library = format!("{name}/target/release/{file_name}");
        succeed(&mut cargo(&self.path(name), &["build", "--release", "--locked"]));
        self.write(&library, std::fs::read(built(name)).unwrap());
        library
    }
}
