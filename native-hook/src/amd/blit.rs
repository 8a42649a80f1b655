//! Reads what one of HIP's own copy and fill kernels moves, from its arguments. Its packet does not
//! say.

use monitor_vendor::hsa::{PointerInfo, SUCCESS, hsa};
use monitor_wire::BUILT_IN_KERNEL_PREFIX;
use monitor_wire::record::{Blit, HOST, UNKNOWN_END};

use super::agents;

/// Values of `hsa_amd_pointer_type_t`.
const POINTER_UNKNOWN: u32 = 0;
const POINTER_LOCKED: u32 = 2;
/// The widest element that these kernels move.
const ELEMENT_BYTES: u64 = 16;

/// What the kernel moves, if it is one whose arguments are known.
///
/// # Safety
/// `arguments` must be those of a dispatch of the kernel `name`, which the device has not seen yet.
pub(super) unsafe fn describe(name: &[u8], arguments: u64) -> Option<Blit> {
    let purpose = name.strip_prefix(BUILT_IN_KERNEL_PREFIX.as_bytes())?;
    if arguments == 0 {
        return None;
    }
    // SAFETY: HIP has just written the arguments from this process, and each kernel has the words
    // that are read.
    let word = |index: usize| unsafe {
        std::ptr::with_exposed_provenance::<u64>(arguments as usize)
            .add(index)
            .read_unaligned()
    };
    let bytes = match purpose {
        // Source, target, size, two numbers of 32 bits, and the end of the whole elements. Earlier
        // releases have other arguments after the first two, in which the end does not follow from
        // the size.
        b"copyBuffer" => Some(word(2))
            .filter(|size| word(1).wrapping_add(*size).wrapping_sub(word(4)) < ELEMENT_BYTES),
        b"copyBufferAligned" => None,
        // The size is in elements, in three dimensions, and then the size of an element.
        b"copyBufferRect" | b"copyBufferRectAligned" => {
            (12..16).map(word).try_fold(1, u64::checked_mul)
        }
        // Target, pattern, the pattern's length and element, and the end.
        b"fillBufferAligned" => {
            let element = word(2) >> 32;
            let bytes = word(3)
                .checked_sub(word(0))
                .filter(|_| element.is_power_of_two() && element <= ELEMENT_BYTES)?;
            return Some(Blit {
                bytes,
                from: UNKNOWN_END,
                to: place_of(word(0)),
            });
        }
        _ => return None,
    };
    Some(Blit {
        bytes: bytes.unwrap_or(0),
        from: place_of(word(0)),
        to: place_of(word(1)),
    })
}

/// Where an address lies: a GPU's ordinal, [`HOST`] or [`UNKNOWN_END`].
fn place_of(address: u64) -> u32 {
    let mut info = PointerInfo {
        size: size_of::<PointerInfo>() as u32,
        ..PointerInfo::default()
    };
    // SAFETY: any address may be asked about, the struct says its own size, and no list of agents
    // is asked for.
    let status = unsafe { (hsa().hsa_amd_pointer_info)(address, &raw mut info, 0, 0, 0) };
    match info.kind {
        _ if status != SUCCESS => UNKNOWN_END,
        POINTER_LOCKED => HOST,
        // Managed memory is wherever it was last used.
        POINTER_UNKNOWN => UNKNOWN_END,
        _ if info.owner == 0 => UNKNOWN_END,
        _ => agents::ordinal(info.owner).unwrap_or(HOST),
    }
}
