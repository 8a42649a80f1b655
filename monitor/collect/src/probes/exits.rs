//! Finds the instructions by which a library's functions return.
//!
//! A return probe replaces the return address, which breaks the unwinding of an exception. So a
//! function that can throw is probed at these instructions instead.

use std::fs::File;

use object::read::elf::SectionHeader;
use object::{LittleEndian as Le, ReadCache, ReadRef};

use super::sites::{MAX_FUNCTION_BYTES, MAX_TABLE_BYTES, Site};
use crate::arch;
use crate::elf::{Data, Elf};

/// How `.eh_frame_hdr` begins: version 1, with a count of 4 bytes and signed offsets of 4 bytes.
const UNWIND_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// Fills in the exits of each site for which all of them can be found.
pub(super) fn find<T>(file: &File, sites: &mut [Site<T>]) {
    let data = &ReadCache::new(file);
    let Some(starts) = function_starts(data) else {
        return;
    };
    for site in sites {
        let exits = arch::find_exits(site.entry, &|start| code_at(data, &starts, start));
        site.exits = exits.unwrap_or_default();
    }
}

/// The file offset of every function. They come from the unwind table, because the target of a
/// tail call may have no symbol.
fn function_starts(data: Data<'_, '_>) -> Option<Vec<u64>> {
    let elf = Elf::parse(data).ok()?;
    let (_, section) = elf.sections.section_by_name(Le, b".eh_frame_hdr")?;
    if section.sh_size(Le) > MAX_TABLE_BYTES {
        return None;
    }
    let content = section.data(Le, data).ok()?;
    let table = content.strip_prefix(&UNWIND_HEADER)?.get(8..)?;
    let mut starts = Vec::new();
    for entry in table.as_chunks::<8>().0 {
        let relative = i32::from_le_bytes(*entry.first_chunk()?);
        if let Some(address) = section.sh_addr(Le).checked_add_signed(relative.into())
            && let Some(start) = elf.file_offset(address)
        {
            starts.push(start);
        }
    }
    Some(starts)
}

/// The code from the function at `start` up to the next one.
fn code_at<'a>(data: Data<'a, '_>, starts: &[u64], start: u64) -> Option<&'a [u8]> {
    let index = starts.binary_search(&start).ok()?;
    let size = starts.get(index + 1)?.checked_sub(start)?;
    if size > MAX_FUNCTION_BYTES {
        return None;
    }
    data.read_bytes_at(start, size).ok()
}
