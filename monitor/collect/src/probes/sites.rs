//! Finds the probe sites of a library's exported functions. The file may be hostile.

use std::fs::File;

use object::elf::{SHT_DYNSYM, STT_FUNC};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache, ReadRef};
use rustc_hash::FxHashMap;

use crate::arch;
use crate::elf::Elf;
pub use crate::elf::ElfError;

pub(super) const MAX_TABLE_BYTES: u64 = 64 << 20;
/// A longer function is not searched for loops, and so is probed at its entry.
pub(super) const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// How many versions of one symbol are probed.
const MAX_VERSIONS: usize = 4;

/// Where one function is probed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site<T> {
    /// What the caller knows the function by.
    pub function: T,
    /// The file offset of the function.
    pub entry: u64,
    /// The file offset of the probe.
    pub offset: u64,
    /// The file offsets of the instructions by which it returns, if it can throw.
    pub exits: Vec<u64>,
}

/// The sites of the functions that `wanted` knows. Two names for one function give one site.
pub fn find<T>(file: &File, wanted: impl Fn(&str) -> Option<T>) -> Result<Vec<Site<T>>, ElfError> {
    let data = &ReadCache::new(file);
    let elf = Elf::parse(data)?;
    let Some(table) = elf
        .sections
        .iter()
        .find(|section| section.sh_type(Le) == SHT_DYNSYM)
    else {
        return Ok(Vec::new());
    };
    let names = elf.sections.section(table.link(Le))?;
    if table.sh_size(Le).max(names.sh_size(Le)) > MAX_TABLE_BYTES {
        return Err(ElfError::TooLarge);
    }
    let names = names.data(Le, data)?;
    let names = object::StringTable::new(names, 0, names.len() as u64);

    let mut sites = Vec::<Site<T>>::new();
    let mut versions_seen = FxHashMap::<&str, usize>::default();
    for symbol in table.data_as_array::<object::elf::Sym64<Le>, _>(Le, data)? {
        if symbol.st_type() != STT_FUNC || symbol.is_undefined(Le) {
            continue;
        }
        let name = symbol
            .name(Le, names)
            .ok()
            .and_then(|name| str::from_utf8(name).ok());
        let Some(name) = name else {
            continue;
        };
        let Some(function) = wanted(name) else {
            continue;
        };
        let Some(entry) = elf.file_offset(symbol.st_value(Le)) else {
            continue;
        };
        let versions = versions_seen.entry(name).or_default();
        *versions += 1;
        if *versions > MAX_VERSIONS || sites.iter().any(|site| site.entry == entry) {
            continue;
        }
        let size = Some(symbol.st_size(Le)).filter(|size| *size <= MAX_FUNCTION_BYTES);
        let code = size
            .and_then(|size| data.read_bytes_at(entry, size).ok())
            .unwrap_or_default();
        sites.push(Site {
            function,
            entry,
            offset: entry + arch::place(code),
            exits: Vec::new(),
        });
    }
    Ok(sites)
}
