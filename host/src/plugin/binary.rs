//! Reads a library as a file, to refuse what would crash or confuse `dlopen`. No code of it runs.

use std::env::consts::{ARCH, OS};

use object::macho::{FatArch32, FatArch64, MH_BUNDLE};
use object::read::macho::{FatArch, MachHeader, MachOFatFile};
use object::{Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSegment};

use crate::problem::Problem;

pub const ENTRY: &str = "berth_plugin";

/// A CPU and an OS, such as `x86_64-linux`.
pub fn this_target() -> String {
    format!("{ARCH}-{OS}")
}

/// The platform requirements that a library's file declares.
pub struct Binary {
    pub target: String,
    /// The oldest version of glibc that it runs on, if it needs any.
    pub glibc: Option<Vec<u32>>,
}

impl Binary {
    /// Checks that the bytes are a whole shared library, for any target.
    pub fn examine(bytes: &[u8]) -> Result<Self, Problem> {
        const REBUILD: &str = "name the built .so or .dylib; for Rust, that is in target/release";
        const COPY_AGAIN: &str = "copy or build it again";
        if bytes.is_empty() {
            return Err(Problem::new("the file is empty").help(COPY_AGAIN));
        }
        let bytes = own_slice(bytes);
        let file = object::File::parse(bytes).map_err(|error| match FileKind::parse(bytes) {
            Err(_) if bytes.starts_with(b"\x7fELF") => {
                Problem::new("the library is truncated").help(COPY_AGAIN)
            }
            Err(_) if str::from_utf8(bytes).is_ok() => {
                Problem::new("it is a text file, not a library").help(REBUILD)
            }
            Err(_) => Problem::new("it is not a shared library").help(REBUILD),
            Ok(_) => Problem::new(format!("the library is truncated or damaged ({error})"))
                .help(COPY_AGAIN),
        })?;
        let target = target_of(&file);
        if file.format() == BinaryFormat::Pe {
            return Err(wrong_target(&target));
        }
        if !is_loadable(&file) {
            return Err(Problem::new("it is a program or an object file, not a shared library")
                .help("link it with -shared, or as a cdylib"));
        }
        let end = file
            .segments()
            .map(|segment| segment.file_range())
            .map(|(start, size)| start.saturating_add(size))
            .max();
        if let Some(end) = end.filter(|end| *end > bytes.len() as u64) {
            return Err(Problem::new(format!(
                "the library is truncated: it has {} of {end} bytes",
                bytes.len()
            ))
            .help(COPY_AGAIN));
        }
        Ok(Self { target, glibc: needed_glibc(&file) })
    }

    /// Like `examine`, but also checks that the library was built for this machine.
    pub fn examine_for_here(bytes: &[u8]) -> Result<Self, Problem> {
        let binary = Self::examine(bytes)?;
        if binary.target == this_target() { Ok(binary) } else { Err(wrong_target(&binary.target)) }
    }
}

/// Whether `dlopen` accepts this type of file. On macOS, that includes the output of `-bundle`.
fn is_loadable(file: &object::File) -> bool {
    let is_bundle = matches!(file, object::File::MachO64(file)
        if file.macho_header().filetype(file.endian()) == MH_BUNDLE);
    is_bundle || file.kind() == ObjectKind::Dynamic
}

fn needed_glibc(file: &object::File) -> Option<Vec<u32>> {
    let object::File::Elf64(elf) = file else { return None };
    let (endian, sections) = (elf.endian(), elf.elf_section_table());
    let (needs, names) = sections.gnu_verneed(endian, elf.data()).ok()??;
    let names = sections.strings(endian, elf.data(), names).ok()?;
    let versions =
        needs.map_while(Result::ok).flat_map(|(_, versions)| versions.map_while(Result::ok));
    let numbered = versions.filter_map(|version| {
        match str::from_utf8(version.name(endian, names).ok()?).ok()? {
            "GLIBC_ABI_DT_RELR" => Some(vec![2, 36]),
            name => name.strip_prefix("GLIBC_")?.split('.').map(|part| part.parse().ok()).collect(),
        }
    });
    numbered.max()
}

fn wrong_target(target: &str) -> Problem {
    let here = this_target();
    Problem::new(format!("it was built for {target}, and this machine is {here}"))
        .help(format!("get a build for {here}"))
}

/// Returns the slice of a universal macOS library for this CPU, or else its first slice. Any other
/// file is returned whole.
pub(super) fn own_slice(bytes: &[u8]) -> &[u8] {
    fn of<Arch: FatArch>(bytes: &[u8]) -> Option<&[u8]> {
        let parts = MachOFatFile::<Arch>::parse(bytes).ok()?.arches();
        let own = parts.iter().find(|part| cpu_name(part.architecture()) == ARCH);
        own.or(parts.first())?.data(bytes).ok()
    }
    of::<FatArch32>(bytes).or_else(|| of::<FatArch64>(bytes)).unwrap_or(bytes)
}

fn target_of(file: &object::File) -> String {
    let os = match (file.format(), file.flags()) {
        (BinaryFormat::Elf, object::FileFlags::Elf { os_abi, .. }) => match os_abi {
            object::elf::ELFOSABI_SYSV | object::elf::ELFOSABI_LINUX => "linux",
            object::elf::ELFOSABI_FREEBSD => "freebsd",
            _ => "unix",
        },
        (BinaryFormat::MachO, _) => "macos",
        _ => "windows",
    };
    format!("{}-{os}", cpu_name(file.architecture()))
}

fn cpu_name(architecture: Architecture) -> String {
    format!("{architecture:?}").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPUS: [(&str, u32); 2] = [("x86_64", 0x0100_0007), ("aarch64", 0x0100_000c)];

    /// A 64-bit Mach-O header with no load commands.
    fn thin(cpu: u32, file_type: u32) -> Vec<u8> {
        [0xfeed_facf, cpu, 0, file_type, 0, 0, 0, 0].map(u32::to_le_bytes).concat()
    }

    /// A universal library for both CPUs, whose offsets and sizes have `width` bytes.
    fn universal(magic: u32, width: usize) -> Vec<u8> {
        let field = |value: u64| value.to_be_bytes()[8 - width..].to_vec();
        let mut file = [magic, 2].map(u32::to_be_bytes).concat();
        for (offset, (_, cpu)) in [128, 160].into_iter().zip(CPUS) {
            file.extend([cpu, 0].map(u32::to_be_bytes).concat());
            file.extend([offset, 32, 0].map(field).concat());
        }
        file.resize(128, 0);
        file.extend(CPUS.iter().flat_map(|(_, cpu)| thin(*cpu, 6)));
        file
    }

    #[test]
    fn macos_loads_a_dylib_or_a_bundle_and_no_program() {
        for (file_type, is_loadable) in [(6, true), (8, true), (2, false), (1, false)] {
            let target = Binary::examine(&thin(CPUS[1].1, file_type)).map(|binary| binary.target);
            assert_eq!(target.ok().as_deref(), is_loadable.then_some("aarch64-macos"));
        }
    }

    #[test]
    fn a_universal_library_of_either_width_gives_the_part_for_this_cpu() {
        for (magic, width) in [(0xcafe_babe, 4), (0xcafe_babf, 8)] {
            let binary = Binary::examine(&universal(magic, width)).unwrap();
            assert_eq!(binary.target, format!("{ARCH}-macos"));
        }
    }
}
