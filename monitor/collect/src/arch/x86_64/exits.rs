//! Finds the `ret` instructions of a function, following its tail calls.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Register};

const MAX_TAIL_CALLS: u32 = 3;
const MAX_EXITS: usize = 16;

/// The offsets of the instructions by which the function at `start` returns. `code_at` gives the
/// whole of the function that starts at an offset.
///
/// Returns `None` unless all are found: a call that left by another way would seem never to end.
pub(crate) fn find_exits<'a>(
    start: u64,
    code_at: &impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<Vec<u64>> {
    search(start, code_at, MAX_TAIL_CALLS)
}

fn search<'a>(
    start: u64,
    code_at: &impl Fn(u64) -> Option<&'a [u8]>,
    tail_calls_left: u32,
) -> Option<Vec<u64>> {
    let code = code_at(start)?;
    let body = start..start + code.len() as u64;
    let mut exits = Vec::new();
    let mut has_no_frame = true;
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        if instruction.is_invalid() || exits.len() > MAX_EXITS {
            return None;
        }
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Return => exits.push(instruction.ip()),
            FlowControl::IndirectBranch => return None,
            // A jump with the frame still in place is no tail call. It leads to the function's own
            // cold part.
            FlowControl::UnconditionalBranch if has_no_frame && !body.contains(&target) => {
                exits.extend(search(target, code_at, tail_calls_left.checked_sub(1)?)?);
            }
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

    const PUSH: u8 = 0x55;
    const POP: u8 = 0x5d;
    const RET: u8 = 0xc3;

    /// The exits of a function at offset 0, in a file that has a second one at 64.
    fn exits(first: &[u8]) -> Option<Vec<u64>> {
        find_exits(0, &|start| match start {
            0 => Some(first),
            64 => Some(&[PUSH, POP, RET][..]),
            _ => None,
        })
    }

    #[test]
    fn tail_calls_are_followed_and_cold_parts_are_not() {
        assert_eq!(exits(&[PUSH, POP, RET, 0xeb, 59]), Some(vec![2]));
        assert_eq!(
            exits(&[PUSH, POP, RET, POP, 0x90, 0xeb, 57]),
            Some(vec![2, 66])
        );
        assert_eq!(exits(&[PUSH, POP, RET, POP, 0xff, 0xe0]), None);
    }
}
