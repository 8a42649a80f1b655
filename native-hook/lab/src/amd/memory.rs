//! Finds and reads the allocations of AMD's runtime.

use monitor_vendor::hsa::{PointerInfo, SUCCESS, hsa};

use crate::capture::Memory;

const UNKNOWN: u32 = 0;
/// Host memory that has been pinned, and may have another address on the GPU.
const LOCKED: u32 = 2;
/// The later kinds are of virtual memory.
const IPC: u32 = 4;
/// The smallest piece in which the GPU maps memory.
const PAGE_BYTES: u64 = 4096;

pub(super) struct Allocations;

fn find(address: u64) -> Option<PointerInfo> {
    let mut info = PointerInfo {
        size: size_of::<PointerInfo>() as u32,
        ..PointerInfo::default()
    };
    // SAFETY: any address may be asked about, the struct says its own size, and no list of agents
    // is asked for.
    let status = unsafe { (hsa().hsa_amd_pointer_info)(address, &raw mut info, 0, 0, 0) };
    let is_inside = address.wrapping_sub(info.agent_base) < info.bytes;
    (status == SUCCESS && info.kind != UNKNOWN && is_inside).then_some(info)
}

impl Memory for Allocations {
    fn room(&self, address: u64) -> Option<u64> {
        let info = find(address)?;
        let end = info.agent_base + info.bytes;
        // For a mapping of virtual memory, some runtimes give the address itself as the base, with
        // the whole size.
        if info.kind > IPC {
            for page in (address.next_multiple_of(PAGE_BYTES)..end).step_by(PAGE_BYTES as usize) {
                if find(page).is_none_or(|other| other.kind != info.kind) {
                    return Some(page - address);
                }
            }
        }
        Some(end - address)
    }

    fn read(&self, address: u64, to: &mut [u8]) -> Result<(), String> {
        let info = find(address).ok_or("a buffer was freed while the kernel ran")?;
        // SAFETY: the bytes are within an allocation.
        unsafe {
            if info.kind == LOCKED {
                to.as_mut_ptr().copy_from(
                    (info.host_base + address - info.agent_base) as *const u8,
                    to.len(),
                );
                return Ok(());
            }
            match (hsa().hsa_memory_copy)(to.as_mut_ptr(), address, to.len()) {
                SUCCESS => Ok(()),
                status => Err(format!("hsa_memory_copy failed with error {status:#x}")),
            }
        }
    }
}
