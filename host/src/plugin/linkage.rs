//! The libraries that a library needs, and where another machine's loader would find them.

use std::path::Path;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use object::read::macho::LoadCommandVariant;

use super::binary::own_slice;

/// What every Linux that can run Berth has: glibc and the compiler's runtimes, as named before `.so`.
const BASE_LIBRARIES: [&str; 11] = [
    "libc",
    "libm",
    "libmvec",
    "libdl",
    "libpthread",
    "librt",
    "libutil",
    "libresolv",
    "libanl",
    "libgcc_s",
    "libstdc++",
];
const SYSTEM_DIRECTORIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/System"];
/// The ways to say "beside this library".
const OWN_DIRECTORY: [&str; 3] = ["$ORIGIN", "${ORIGIN}", "@loader_path"];

#[derive(Default)]
pub struct Linkage {
    pub needs: Vec<String>,
    run_paths: Vec<String>,
    /// Whether its run paths also serve the libraries that it needs, as all but `DT_RUNPATH` do.
    lends_run_paths: bool,
}

/// Where a needed library comes from.
#[derive(Debug, PartialEq)]
pub enum Provider {
    BaseSystem,
    Bundle,
    /// Each machine must have it installed.
    Operator,
    /// It is found only at this path of the author's machine.
    AbsolutePath(String),
    /// It is in the bundle, where the loader would not look.
    UnreachedInBundle,
}

impl Linkage {
    /// What cannot be read counts as needing nothing, and is left to the loader.
    pub fn of(bytes: &[u8]) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut linkage = Self { lends_run_paths: true, ..Self::default() };
        let mut read = || {
            match object::File::parse(own_slice(bytes))? {
                object::File::Elf64(elf) => {
                    let table = elf.elf_dynamic_table()?;
                    for entry in &table {
                        if entry.tag == DT_NEEDED {
                            linkage.needs.push(text(table.string(entry)?));
                        } else if entry.tag == DT_RPATH || entry.tag == DT_RUNPATH {
                            let paths = text(table.string(entry)?);
                            linkage.run_paths.extend(paths.split(':').map(str::to_owned));
                            linkage.lends_run_paths &= entry.tag == DT_RPATH;
                        }
                    }
                }
                object::File::MachO64(file) => {
                    let (endian, mut commands) = (file.endian(), file.macho_load_commands()?);
                    while let Some(command) = commands.next()? {
                        match command.variant()? {
                            LoadCommandVariant::Dylib(needed) => {
                                linkage.needs.push(text(command.string(endian, needed.dylib.name)?))
                            }
                            LoadCommandVariant::Rpath(run) => {
                                linkage.run_paths.push(text(command.string(endian, run.path)?))
                            }
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
            object::Result::Ok(())
        };
        read().ok();
        linkage
    }

    fn looks_beside_itself(&self) -> bool {
        self.run_paths.iter().any(|path| is_own_directory(path))
    }

    /// Where `need` comes from. This library is `plugin` itself, or is bundled beside it.
    pub fn provider(
        &self,
        need: &str,
        plugin: &Self,
        is_bundled: impl Fn(&str) -> bool,
        exists: impl Fn(&Path) -> bool,
    ) -> Provider {
        let is_system =
            |path: &str| SYSTEM_DIRECTORIES.iter().any(|it| Path::new(path).starts_with(it));
        let name = match need.rsplit_once('/') {
            None => need,
            Some(("@rpath", name)) => name,
            Some((directory, name)) if is_own_directory(directory) => {
                return if is_bundled(name) { Provider::Bundle } else { Provider::Operator };
            }
            // On macOS every library is named by its path.
            Some((directory, name)) if is_system(directory) && !name.contains(".so") => {
                return Provider::BaseSystem;
            }
            Some(_) => return Provider::AbsolutePath(need.into()),
        };
        // What the plugin itself needs is loaded already when its companions ask for it.
        let is_reached = self.looks_beside_itself()
            || plugin.looks_beside_itself()
                && (plugin.lends_run_paths || plugin.needs.iter().any(|other| other == need));
        let stem = name.split(".so").next().unwrap_or(name);
        let private =
            self.run_paths.iter().filter(|path| path.starts_with('/') && !is_system(path));
        let found = private.map(|path| Path::new(path).join(name)).find(|path| exists(path));
        match found {
            _ if is_bundled(name) && is_reached => Provider::Bundle,
            _ if BASE_LIBRARIES.contains(&stem) || stem.starts_with("ld-linux") => {
                Provider::BaseSystem
            }
            Some(path) => Provider::AbsolutePath(path.display().to_string()),
            None if is_bundled(name) => Provider::UnreachedInBundle,
            None => Provider::Operator,
        }
    }
}

fn is_own_directory(path: &str) -> bool {
    OWN_DIRECTORY.contains(&path.trim_end_matches(['/', '.']))
}

#[cfg(test)]
mod tests {
    use super::Provider::*;
    use super::*;

    #[test]
    fn each_need_has_the_provider_that_the_loader_would_find() {
        let absolute = |path: &str| AbsolutePath(path.into());
        for (need, run_path, expected) in [
            ("libc.so.6", "/opt/x", BaseSystem),
            ("ld-linux-aarch64.so.1", "", BaseSystem),
            ("/usr/lib/libSystem.B.dylib", "", BaseSystem),
            ("libcurl.so.4", "/usr/lib/x86_64-linux-gnu", Operator),
            ("libcurl.so.4", "/opt/empty", Operator),
            ("libcurl.so.4", "/opt/x", absolute("/opt/x/libcurl.so.4")),
            ("/opt/y/libown.so", "$ORIGIN", absolute("/opt/y/libown.so")),
            ("/opt/homebrew/lib/libz.dylib", "", absolute("/opt/homebrew/lib/libz.dylib")),
            ("libown.so", "${ORIGIN}/", Bundle),
            ("libown.so", "$ORIGIN/../lib", UnreachedInBundle),
            ("libown.so", "/opt/x", absolute("/opt/x/libown.so")),
            ("@rpath/libown.dylib", "@loader_path", Bundle),
            ("@loader_path/libown.dylib", "", Bundle),
        ] {
            let linkage = Linkage { run_paths: vec![run_path.into()], ..Linkage::default() };
            let (is_bundled, exists) = (
                |name: &str| name.starts_with("libown."),
                |path: &Path| !path.starts_with("/opt/empty"),
            );
            assert_eq!(
                linkage.provider(need, &linkage, is_bundled, exists),
                expected,
                "{need} {run_path}"
            );
        }
    }
}
