//! The copies of the SDK and the header that a project keeps, and `berth plugin upgrade`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use berth_plugin_api::abi::{ABI_MAJOR, ABI_MINOR};
use clap::Args;

use crate::cli::{print, scaffold};
use crate::failure::{Doing, Result};
use crate::problem::Problem;
use crate::process::Output;

/// The SDK is on no registry, so the binary carries it: each file's path in a project, and its text.
pub static SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
pub static HEADERS: &[(&str, &str)] = &[
    ("berth.h", include_str!("../../../../plugin-api/include/berth.h")),
    ("berth_bench.h", include_str!("../../../../plugin-api/include/berth_bench.h")),
];

/// One of the copies that a project can have.
struct Vendored {
    name: &'static str,
    files: &'static [(&'static str, &'static str)],
    /// The file that defines the ABI's version, and the words before its minor part.
    version_at: (&'static str, &'static str),
}

const COPIES: [Vendored; 2] = [
    Vendored { name: "SDK", files: SDK, version_at: ("sdk/src/abi/base.rs", "ABI_MINOR: u32 = ") },
    Vendored {
        name: "header",
        files: HEADERS,
        version_at: ("berth.h", "#define BERTH_ABI_MINOR "),
    },
];

#[derive(Args)]
pub struct Upgrade {
    /// The directory that has sdk/ or berth.h
    #[arg(default_value = ".")]
    project: PathBuf,
}

impl Upgrade {
    pub(super) fn execute(self) -> Result {
        let found =
            COPIES.iter().filter_map(|copy| Some((copy, copy.minor_version(&self.project)?)));
        let found: Vec<_> = found.collect();
        if found.is_empty() {
            let message =
                format!("{} has no copy of Berth's SDK or header", self.project.display());
            return Err(Problem::new(message)
                .help("name the directory that has sdk/ or berth.h")
                .into());
        }
        found.into_iter().try_for_each(|(copy, minor)| print(copy.upgrade(&self.project, minor)?))
    }
}

impl Vendored {
    fn minor_version(&self, project: &Path) -> Option<u32> {
        let (file, before) = self.version_at;
        let text = fs::read_to_string(project.join(file)).ok()?;
        text.split_once(before)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    /// Returns the report.
    fn upgrade(&self, project: &Path, minor: u32) -> Result<String> {
        let (name, from, to) =
            (self.name, format!("{ABI_MAJOR}.{minor}"), format!("{ABI_MAJOR}.{ABI_MINOR}"));
        if minor > ABI_MINOR {
            let message = format!("the project's {name} has ABI {from}, and this Berth only {to}");
            return Err(Problem::new(message).help("upgrade Berth").into());
        }
        let is_current = |(path, text): &(&str, &str)| {
            fs::read_to_string(project.join(path)).is_ok_and(|it| it == *text)
        };
        if self.files.iter().all(is_current) {
            return Ok(format!("the {name} is up to date, at ABI {to}\n"));
        }
        // All is written before anything is replaced, and what is replaced is kept, since it may have edits.
        let staging =
            tempfile::tempdir_in(project).doing(format_args!("write in {}", project.display()))?;
        scaffold::write_new(staging.path(), self.files)?;
        let names = (1..).map(|number| project.join(format!("before-upgrade-{number}")));
        let kept = names.into_iter().find(|path| !path.exists()).expect("there is no end of names");
        let replace = || {
            fs::create_dir(&kept)?;
            for entry in fs::read_dir(staging.path())?.collect::<Result<Vec<_>, _>>()? {
                let path = project.join(entry.file_name());
                if path.exists() {
                    fs::rename(&path, kept.join(entry.file_name()))?;
                }
                fs::rename(entry.path(), path)?;
            }
            std::io::Result::Ok(())
        };
        replace().doing(format_args!("replace the {name}"))?;
        relock(&project.join("Cargo.lock"), &from, &to)?;
        let kept = kept.display();
        Ok(format!(
            "upgraded the {name} from ABI {from} to {to}; delete the old one, in {kept}, once the plugin builds\n\
             Your own files are as they were. `berth plugin new` shows what a project starts with today.\n"
        ))
    }
}

/// Gives the SDK its new version in a lock file, so that `--locked` still builds.
fn relock(path: &Path, from: &str, to: &str) -> Result {
    const ENTRY: &str = "name = \"berth-plugin-api\"";
    let Ok(text) = fs::read_to_string(path) else { return Ok(()) };
    let Some((before, after)) = text.split_once(ENTRY) else { return Ok(()) };
    let after =
        after.replacen(&format!("version = \"{from}.0\""), &format!("version = \"{to}.0\""), 1);
    let mut output = Output::new(path, std::iter::empty())?;
    write!(output.file, "{before}{ENTRY}{after}").doing("write the lock file")?;
    output.commit()
}
