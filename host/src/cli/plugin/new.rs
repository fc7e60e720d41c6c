//! `berth plugin new`.

use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::sdk::{HEADERS, SDK};
use crate::cli::{init, print, scaffold};
use crate::failure::Result;
use crate::plugin::Kind;
use crate::plugin::store::{bundled, is_plugin_name};
use crate::problem::Problem;

/// Pins a new plugin to the dependency versions that we test with.
const LOCK_FILE: &str = include_str!("../../../templates/rust/Cargo.lock.in");

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../templates/", $name))
    };
}

#[derive(Args)]
pub struct New {
    /// The plugin's name, and the directory to make
    name: PathBuf,
    #[arg(long, default_value = "policy")]
    kind: Kind,
    #[arg(long, default_value = "rust")]
    lang: Language,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    C,
}

impl New {
    pub(super) fn execute(self) -> Result {
        let name = &*self.name.file_name().unwrap_or_default().to_string_lossy();
        check_name(name)?;
        let crate_name = name.replace('-', "_");
        let by_kind = |policy, interceptor, queue_policy| match self.kind {
            Kind::Policy => policy,
            Kind::Interceptor => interceptor,
            Kind::QueuePolicy => queue_policy,
        };
        let (build, directory, mut templates) = match self.lang {
            Language::Rust => (
                "cargo build --release",
                "${CARGO_TARGET_DIR:-target}/release",
                vec![
                    ("Cargo.toml", template!("rust/Cargo.toml.in")),
                    ("Cargo.lock", LOCK_FILE),
                    (".cargo/config.toml", template!("rust/config.toml")),
                    (".cargo/rustc", template!("rust/rustc")),
                    (
                        "src/lib.rs",
                        by_kind(
                            template!("rust/policy.rs"),
                            template!("rust/interceptor.rs"),
                            template!("rust/queue-policy.rs"),
                        ),
                    ),
                    (".gitignore", "/target\n*.berth\n*.minisig\n*.key\n"),
                ],
            ),
            Language::C => (
                "make",
                ".",
                vec![
                    ("Makefile", template!("c/Makefile")),
                    (
                        "plugin.c",
                        by_kind(
                            template!("c/policy.c"),
                            template!("c/interceptor.c"),
                            template!("c/queue-policy.c"),
                        ),
                    ),
                    (
                        "test.c",
                        by_kind(
                            template!("c/policy-test.c"),
                            template!("c/interceptor-test.c"),
                            template!("c/queue-policy-test.c"),
                        ),
                    ),
                    (".gitignore", "/lib{{crate}}.*\n/run-tests\n*.berth\n*.minisig\n*.key\n"),
                ],
            ),
        };
        templates.push((
            "berth.toml",
            by_kind(
                template!("policy.toml"),
                template!("interceptor.toml"),
                template!("queue-policy.toml"),
            ),
        ));

        let library = format!("{directory}/lib{crate_name}{DLL_SUFFIX}");
        let words = name
            .split(['-', '_'])
            .filter(|word| !word.is_empty())
            .map(|word| word[..1].to_uppercase() + &word[1..]);
        // The kind is appended so that the type cannot clash with a name in the SDK's prelude.
        let type_name = words.collect::<String>() + by_kind("Policy", "Interceptor", "Order");
        let blanks = [
            ("{{name}}", name),
            ("{{crate}}", &crate_name),
            ("{{type}}", &type_name),
            ("{{library}}", &library),
            ("{{build}}", build),
        ];
        let fill_in = |text: &str| {
            blanks.iter().fold(text.to_owned(), |text, (blank, value)| text.replace(blank, value))
        };

        let mut files: Vec<(String, String)> =
            templates.into_iter().map(|(path, text)| (path.into(), fill_in(text))).collect();
        let tables = match self.kind {
            Kind::QueuePolicy => [
                ("nodes.csv", template!("queue-nodes.csv")),
                ("jobs.csv", template!("queue-jobs.csv")),
            ],
            _ => [init::NODES, init::REQUESTS],
        };
        files.extend(tables.map(|(path, text)| (path.into(), text.into())));
        let copy = match self.lang {
            Language::Rust => SDK,
            Language::C => HEADERS,
        };
        files.extend(copy.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        scaffold::write_new(&self.name, &files)?;
        let (kind, place) = (self.kind.name(), self.name.display());
        print(format_args!(
            "wrote the {kind} {name}. Next:\n  cd {place}\n  {build}\n  berth run\n  berth plugin test --config berth.toml\n"
        ))
    }
}

fn check_name(name: &str) -> Result<(), Problem> {
    /// Names that would clash with another crate, or with the other policy in the generated config.
    const TAKEN: [&str; 4] = ["std", "core", "test", "baseline"];
    let is_dependency =
        LOCK_FILE.replace('_', "-").contains(&format!("name = \"{}\"", name.replace('_', "-")));
    let why = if !is_plugin_name(name) || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        "a name is a letter, then up to 63 letters, digits, - and _"
    } else if bundled::find(name).is_some() || TAKEN.contains(&name) || is_dependency {
        "that name is taken"
    } else {
        return Ok(());
    };
    Err(Problem::new(format!("cannot call a plugin `{name}`: {why}")))
}
