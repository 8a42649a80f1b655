//! Finds the probe sites of a library's exported functions. The file may be hostile.

use std::fs::File;

use object::elf::{EM_X86_64, FileHeader64, PT_LOAD, SHT_DYNSYM, STT_FUNC};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache, ReadRef};

use super::placement;

const MAX_TABLE_BYTES: u64 = 64 << 20;
/// A longer function is not searched for loops, and so is probed at its entry.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// Where one function is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site<T> {
    /// What the caller knows the function by.
    pub function: T,
    /// The file offset of the function.
    pub entry: u64,
    /// The file offset of the probe.
    pub offset: u64,
}

/// Why a library cannot be probed.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// The file is malformed, or not 64-bit ELF.
    #[error("{0}")]
    Parse(#[from] object::Error),
    /// It is for another machine.
    #[error("it is not x86-64 code")]
    Machine,
    /// Its tables are beyond reason.
    #[error("its symbol table is larger than 64 MiB")]
    TooLarge,
}

/// The sites of the functions that `wanted` knows. Two names for one function give one site.
pub fn find<T>(file: &File, wanted: impl Fn(&str) -> Option<T>) -> Result<Vec<Site<T>>, ElfError> {
    // Read, not mapped: a file that is cut short must not kill the monitor.
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Le>::parse(data)?;
    if header.e_machine(Le) != EM_X86_64 {
        return Err(ElfError::Machine);
    }
    if header.shnum(Le, data)? > 0xffff || header.phnum(Le, data)? > 0xffff {
        return Err(ElfError::TooLarge);
    }
    let (segments, sections) = (header.program_headers(Le, data)?, header.sections(Le, data)?);
    let Some(table) = sections.iter().find(|section| section.sh_type(Le) == SHT_DYNSYM) else {
        return Ok(Vec::new());
    };
    let names = sections.section(table.link(Le))?;
    if table.sh_size(Le).max(names.sh_size(Le)) > MAX_TABLE_BYTES {
        return Err(ElfError::TooLarge);
    }
    let names = names.data(Le, data)?;
    let names = object::StringTable::new(names, 0, names.len() as u64);

    let mut sites = Vec::<Site<T>>::new();
    let mut seen = rustc_hash::FxHashSet::default();
    for symbol in table.data_as_array::<object::elf::Sym64<Le>, _>(Le, data)? {
        if symbol.st_type() != STT_FUNC || symbol.is_undefined(Le) {
            continue;
        }
        let name = symbol.name(Le, names).ok().and_then(|name| str::from_utf8(name).ok());
        let Some((name, function)) = name.and_then(|name| Some((name, wanted(name)?))) else { continue };
        let file_offset = |segment: &object::elf::ProgramHeader64<Le>| {
            let within = symbol.st_value(Le).checked_sub(segment.p_vaddr(Le))?;
            (segment.p_type(Le) == PT_LOAD && within < segment.p_filesz(Le))
                .then_some(segment.p_offset(Le).checked_add(within)?)
        };
        let Some(entry) = segments.iter().find_map(file_offset) else { continue };
        // A symbol may have several versions, but not without end.
        let is_repeat = !(0..4).any(|version| seen.insert((name, version)));
        if is_repeat || sites.iter().any(|site| site.entry == entry) {
            continue;
        }
        let size = Some(symbol.st_size(Le)).filter(|size| *size <= MAX_FUNCTION_BYTES);
        let code = size.and_then(|size| data.read_bytes_at(entry, size).ok()).unwrap_or_default();
        sites.push(Site { function, entry, offset: entry + placement::place(code) });
    }
    Ok(sites)
}
