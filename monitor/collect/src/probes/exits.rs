//! Finds the `ret` instructions by which a function returns, for one that must not have a return probe.

use std::fs::File;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Register};
use object::read::elf::SectionHeader;
use object::{LittleEndian as Le, ReadCache, ReadRef};

use super::sites::{MAX_FUNCTION_BYTES, MAX_TABLE_BYTES, Site};
use crate::elf::Elf;

const MAX_TAIL_CALLS: u32 = 3;
const MAX_EXITS: usize = 16;
/// Version 1, with a count of 4 bytes and a table of signed offsets of 4.
const UNWIND_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// Fills in the sites' exits, where all of them can be found.
pub(super) fn find<T>(file: &File, sites: &mut [Site<T>]) -> Option<()> {
    let data = &ReadCache::new(file);
    let elf = Elf::parse(data).ok()?;
    // It lists every function, and those that are jumped to have no symbol.
    let (_, section) = elf
        .sections
        .section_by_name(Le, b".eh_frame_hdr")
        .filter(|(_, section)| section.sh_size(Le) <= MAX_TABLE_BYTES)?;
    let table = section
        .data(Le, data)
        .ok()?
        .strip_prefix(&UNWIND_HEADER)?
        .get(8..)?;
    let start = |entry: &[u8; 8]| {
        elf.file_offset(
            section
                .sh_addr(Le)
                .checked_add_signed(i32::from_le_bytes(*entry.first_chunk()?).into())?,
        )
    };
    let starts: Vec<_> = table.as_chunks().0.iter().filter_map(start).collect();
    let code_at = |start: u64| {
        let size = starts
            .get(starts.binary_search(&start).ok()? + 1)?
            .checked_sub(start)?;
        data.read_bytes_at(start, size.min(MAX_FUNCTION_BYTES))
            .ok()
            .filter(|_| size <= MAX_FUNCTION_BYTES)
    };
    for site in sites {
        site.exits = of(site.entry, &code_at, MAX_TAIL_CALLS).unwrap_or_default();
    }
    Some(())
}

/// There are none if it may leave by a jump through a pointer, since its calls would then seem never to end.
fn of<'a>(start: u64, code_at: &impl Fn(u64) -> Option<&'a [u8]>, depth: u32) -> Option<Vec<u64>> {
    let code = code_at(start)?;
    let (mut exits, mut has_no_frame) = (Vec::new(), true);
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let leaves =
            !(start..start + code.len() as u64).contains(&instruction.near_branch_target());
        match instruction.flow_control() {
            _ if instruction.is_invalid() || exits.len() > MAX_EXITS => return None,
            FlowControl::Return => exits.push(instruction.ip()),
            FlowControl::IndirectBranch => return None,
            // With its frame still there, it jumps to its own cold part.
            FlowControl::UnconditionalBranch if leaves && has_no_frame => exits.extend(of(
                instruction.near_branch_target(),
                code_at,
                depth.checked_sub(1)?,
            )?),
            FlowControl::Next if !touches_stack(&instruction) => continue,
            _ => {}
        }
        has_no_frame = matches!(
            instruction.code(),
            Code::Pop_r64 | Code::Leaveq | Code::Add_rm64_imm8 | Code::Add_rm64_imm32
        );
    }
    Some(exits)
}

fn touches_stack(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction() || instruction.op0_register() == Register::RSP
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tail_calls_are_followed_and_cold_parts_are_not() {
        let (push, pop, ret) = (0x55, 0x5d, 0xc3);
        let second = &[push, pop, ret][..];
        let exits = |first: &[u8]| {
            of(
                0,
                &|start| {
                    [(0, first), (64, second)]
                        .into_iter()
                        .find(|(at, _)| *at == start)
                        .map(|(_, code)| code)
                },
                3,
            )
        };
        assert_eq!(exits(&[push, pop, ret, 0xeb, 59]), Some(vec![2]));
        assert_eq!(
            exits(&[push, pop, ret, pop, 0x90, 0xeb, 57]),
            Some(vec![2, 66])
        );
        assert_eq!(exits(&[push, pop, ret, pop, 0xff, 0xe0]), None);
    }
}
