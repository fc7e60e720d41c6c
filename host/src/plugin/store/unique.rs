//! Keeps the statics of C++ plugins apart.
//!
//! g++ binds the statics of inline functions and templates as `STB_GNU_UNIQUE`, and the loader
//! shares such a symbol among all libraries, in spite of `RTLD_LOCAL`. Two versions of one plugin
//! would then use the variables of the first. Binding them as weak, as clang and `-fno-gnu-unique`
//! do, keeps them shared only between a plugin and the libraries that it brings.

use std::io;
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use object::Endianness;
use object::elf::{SHT_DYNSYM, STB_GNU_UNIQUE, Sym64};
use object::read::elf::{ElfFile64, SectionHeader};

use super::cache::{Cache, Lease};

/// The binding is the upper half of a symbol's `st_info`.
const WEAK_BINDING: u8 = 2 << 4;

/// The offset of `st_info` in each unique symbol.
fn unique_symbols(library: &[u8]) -> Option<Vec<usize>> {
    let elf = ElfFile64::<Endianness>::parse(library).ok()?;
    let endian = elf.endian();
    let table =
        elf.elf_section_table().iter().find(|section| section.sh_type(endian) == SHT_DYNSYM)?;
    let symbols: &[Sym64<Endianness>] = table.data_as_array(endian, library).ok()?;
    let first = table.sh_offset(endian) as usize + offset_of!(Sym64<Endianness>, st_info);
    let unique =
        symbols.iter().enumerate().filter(|(_, symbol)| symbol.st_bind() == STB_GNU_UNIQUE);
    Some(unique.map(|(index, _)| first + index * size_of::<Sym64<Endianness>>()).collect())
}

/// If one of these libraries of the verified entry `original` has a unique symbol, returns a second
/// entry that holds them all, with such symbols made weak.
pub fn separate(
    cache: &Cache,
    original: &Path,
    libraries: &[PathBuf],
) -> io::Result<Option<Lease>> {
    let (mut copies, mut is_changed) = (Vec::new(), false);
    for name in libraries {
        let mut bytes = std::fs::read(original.join(name))?;
        for offset in unique_symbols(&bytes).unwrap_or_default() {
            bytes[offset] = WEAK_BINDING | bytes[offset] & 0x0f;
            is_changed = true;
        }
        copies.push((name, bytes));
    }
    if !is_changed {
        return Ok(None);
    }
    let hash = original.file_name().unwrap_or_default().to_string_lossy();
    let mut entry = cache.entry(&format!("{hash}-weak"))?;
    for (name, bytes) in copies {
        if !entry.holds_content(name, &bytes) {
            entry.stage(name, &mut &*bytes)?;
        }
    }
    entry.publish().map(Some)
}
