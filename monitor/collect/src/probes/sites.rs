//! Finds the probe sites of a library's exported functions. The file may be hostile.

use std::fs::File;

use object::elf::{SHT_DYNSYM, STT_FUNC};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache, ReadRef};

use super::placement;
use crate::elf::Elf;
pub use crate::elf::ElfError;

pub(super) const MAX_TABLE_BYTES: u64 = 64 << 20;
/// A longer function is not searched for loops, and so is probed at its entry.
pub(super) const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// Where one function is probed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site<T> {
    /// What the caller knows the function by.
    pub function: T,
    /// The file offset of the function.
    pub entry: u64,
    /// The file offset of the probe.
    pub offset: u64,
    /// The file offsets of its `ret` instructions, if it can throw.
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
    let mut seen = rustc_hash::FxHashSet::default();
    for symbol in table.data_as_array::<object::elf::Sym64<Le>, _>(Le, data)? {
        if symbol.st_type() != STT_FUNC || symbol.is_undefined(Le) {
            continue;
        }
        let name = symbol
            .name(Le, names)
            .ok()
            .and_then(|name| str::from_utf8(name).ok());
        let Some((name, function)) = name.and_then(|name| Some((name, wanted(name)?))) else {
            continue;
        };
        let Some(entry) = elf.file_offset(symbol.st_value(Le)) else {
            continue;
        };
        // A symbol may have several versions, but not without end.
        let is_repeat = !(0..4).any(|version| seen.insert((name, version)));
        if is_repeat || sites.iter().any(|site| site.entry == entry) {
            continue;
        }
        let size = Some(symbol.st_size(Le)).filter(|size| *size <= MAX_FUNCTION_BYTES);
        let code = size
            .and_then(|size| data.read_bytes_at(entry, size).ok())
            .unwrap_or_default();
        sites.push(Site {
            function,
            entry,
            offset: entry + placement::place(code),
            exits: Vec::new(),
        });
    }
    Ok(sites)
}
