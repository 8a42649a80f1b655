//! Chooses the instruction of a function that its probe goes on.
//!
//! The kernel emulates a few instructions under a probe, and single-steps the rest at ten times
//! the cost.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    Register,
};

/// How many instructions may be passed in search of an emulated one.
const MAX_SKIPPED: usize = 8;
/// The probe reads these, so they must be as they were at the entry.
const ARGUMENTS_AND_STACK: [Register; 7] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
    Register::RSP,
];

/// The offset in a function at which to probe it. `code` is the whole function.
///
/// That is the first emulated instruction that every call passes exactly once, with its arguments
/// and stack as they were at the entry. If there is none, it is 0.
pub fn place(code: &[u8]) -> u64 {
    let Some(site) = first_emulated(code) else {
        return 0;
    };
    let is_in_loop = site > 0
        && decode(code).any(|instruction| (1..=site).contains(&instruction.near_branch_target()));
    if is_in_loop { 0 } else { site }
}

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter()
}

/// The offset of the first emulated instruction, if only harmless ones come before it.
fn first_emulated(code: &[u8]) -> Option<u64> {
    let mut info = InstructionInfoFactory::new();
    for instruction in decode(code).take(MAX_SKIPPED + 1) {
        if is_emulated(&instruction) {
            return Some(instruction.ip());
        }
        if !is_harmless(&instruction, &mut info) {
            break;
        }
    }
    None
}

/// Prefixed forms are left out, since not every kernel emulates them.
fn is_emulated(instruction: &Instruction) -> bool {
    let length = instruction.len();
    match instruction.code() {
        Code::Push_r64 if instruction.op0_register() >= Register::R8 => length == 2,
        Code::Push_r64 | Code::Nopd => length == 1,
        Code::Jmp_rel8_64 => length == 2,
        Code::Jmp_rel32_64 => length == 5,
        _ => instruction.is_jcc_short() && length == 2 || instruction.is_jcc_near() && length == 6,
    }
}

/// Whether it goes on to the next instruction, and changes nothing that the probe reads.
fn is_harmless(instruction: &Instruction, info: &mut InstructionInfoFactory) -> bool {
    let info = info.info(instruction);
    let writes_memory = info.used_memory().iter().any(|used| writes(used.access()));
    let writes_argument = info.used_registers().iter().any(|used| {
        writes(used.access()) && ARGUMENTS_AND_STACK.contains(&used.register().full_register())
    });
    instruction.flow_control() == FlowControl::Next && !writes_memory && !writes_argument
}

fn writes(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
    )
}

#[cfg(test)]
mod tests {
    use super::place;

    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP: &[u8] = &[0x55];
    const PUSH_R15: &[u8] = &[0x41, 0x57];
    const RET: &[u8] = &[0xc3];

    #[test]
    fn harmless_instructions_are_passed() {
        let compare_global = [0x81, 0x3d, 1, 2, 3, 4, 5, 6, 7, 8];
        let mov_rax_rdi = [0x48, 0x89, 0xf8];
        assert_eq!(place(&[PUSH_RBP, RET].concat()), 0);
        assert_eq!(place(&[ENDBR64, PUSH_R15, RET].concat()), 4);
        assert_eq!(place(&[ENDBR64, &mov_rax_rdi, PUSH_RBP, RET].concat()), 7);
        assert_eq!(
            place(&[&compare_global[..], &[0x74, 1], PUSH_RBP, RET].concat()),
            10
        );
    }

    #[test]
    fn nothing_that_touches_an_argument_or_the_stack_is_passed() {
        let sub_rsp: &[u8] = &[0x48, 0x83, 0xec, 0x08];
        let xor_esi: &[u8] = &[0x31, 0xf6];
        let mov_cl: &[u8] = &[0xb1, 0x01];
        let store_to_stack: &[u8] = &[0x48, 0x89, 0x44, 0x24, 0x08];
        let jump_through_rax: &[u8] = &[0xff, 0xe0];
        let invalid: &[u8] = &[0x06];
        for first in [
            sub_rsp,
            xor_esi,
            mov_cl,
            store_to_stack,
            jump_through_rax,
            invalid,
            RET,
        ] {
            assert_eq!(
                place(&[ENDBR64, first, PUSH_RBP, RET].concat()),
                0,
                "{first:x?}"
            );
        }
    }

    #[test]
    fn an_instruction_in_a_loop_is_not_chosen() {
        let pop_rbp_and_jump_back = [0x5d, 0x75, 0xfc];
        assert_eq!(
            place(&[ENDBR64, PUSH_RBP, &pop_rbp_and_jump_back, RET].concat()),
            0
        );
    }
}
