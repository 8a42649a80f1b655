//! The process's GPUs. A GPU's ordinal is its position among them.

use std::ffi::CStr;
use std::sync::Mutex;

use monitor_wire::api::Vendor;
use monitor_wire::record::Device;

use super::hsa::{Handle, collect, hsa, info};
use crate::{lock, notices};

const AGENT_NAME: u32 = 0;
const AGENT_DEVICE: u32 = 17;
const AGENT_PCI_ADDRESS: u32 = 0xa006;
const AGENT_PRODUCT_NAME: u32 = 0xa009;
const AGENT_PCI_DOMAIN: u32 = 0xa00f;
const AGENT_UUID: u32 = 0xa011;
const DEVICE_GPU: u32 = 1;
const POOL_SIZE: u32 = 2;

static GPUS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// None for the host.
pub(super) fn ordinal(agent: Handle) -> Option<u32> {
    lock(&GPUS)
        .iter()
        .position(|gpu| *gpu == agent)
        .map(|ordinal| ordinal as u32)
}

/// Finds the GPUs and posts each.
pub(super) fn describe() {
    let hsa = hsa();
    // SAFETY: the handles are the runtime's own, and each type is as large as its attribute.
    unsafe {
        let mut gpus = collect(|visit, data| (hsa.hsa_iterate_agents)(visit, data));
        gpus.retain(|agent| info(hsa.hsa_agent_get_info, *agent, AGENT_DEVICE) == Some(DEVICE_GPU));
        for (ordinal, &gpu) in (0..).zip(&gpus) {
            let number = |attribute| info::<u32>(hsa.hsa_agent_get_info, gpu, attribute);
            let text = |attribute| {
                let bytes = info::<[u8; 256]>(hsa.hsa_agent_get_info, gpu, attribute)?;
                Some(
                    CStr::from_bytes_until_nul(&bytes)
                        .ok()?
                        .to_string_lossy()
                        .into_owned(),
                )
                .filter(|text| !text.is_empty())
            };
            let pools =
                collect(|visit, data| (hsa.hsa_amd_agent_iterate_memory_pools)(gpu, visit, data));
            // Its pools are views of the same memory.
            let sizes = pools
                .into_iter()
                .filter_map(|pool| info::<u64>(hsa.hsa_amd_memory_pool_get_info, pool, POOL_SIZE));
            let address = number(AGENT_PCI_DOMAIN).zip(number(AGENT_PCI_ADDRESS));
            let device = Device {
                vendor: Vendor::Amd as u16,
                ordinal,
                driver_version: 0,
                memory_bytes: sizes.max().unwrap_or(0),
                uuid: padded(text(AGENT_UUID).and_then(|uuid| {
                    Some(
                        uuid.strip_prefix("GPU-")
                            .filter(|id| *id != "XX")?
                            .to_owned(),
                    )
                })),
                pci_bus_id: padded(address.map(|(domain, at)| {
                    format!(
                        "{domain:04x}:{:02x}:{:02x}.{}",
                        at >> 8 & 0xff,
                        at >> 3 & 0x1f,
                        at & 7
                    )
                })),
            };
            notices::post(
                &device,
                text(AGENT_PRODUCT_NAME)
                    .or_else(|| text(AGENT_NAME))
                    .unwrap_or_default()
                    .as_bytes(),
            );
        }
        *lock(&GPUS) = gpus;
    }
}

fn padded(text: Option<String>) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes
        .iter_mut()
        .zip(text.unwrap_or_default().bytes())
        .for_each(|(to, from)| *to = from);
    bytes
}
