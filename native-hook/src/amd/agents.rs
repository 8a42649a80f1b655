//! The process's GPUs. A GPU's ordinal is its position among them.

use std::ffi::CStr;
use std::sync::Mutex;

use monitor_vendor::hsa::{Handle, collect, hsa, info};
use monitor_vendor::lock;
use monitor_wire::api::Vendor;
use monitor_wire::record::Device;

use crate::notices;

const AGENT_NAME: u32 = 0;
const AGENT_DEVICE: u32 = 17;
const AGENT_PCI_ADDRESS: u32 = 0xa006;
const AGENT_PRODUCT_NAME: u32 = 0xa009;
const AGENT_PCI_DOMAIN: u32 = 0xa00f;
const AGENT_UUID: u32 = 0xa011;
const DEVICE_GPU: u32 = 1;
const POOL_SIZE: u32 = 2;

static GPUS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// The ordinal of a GPU, or `None` for the host.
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
            post(gpu, ordinal);
        }
        *lock(&GPUS) = gpus;
    }
}

/// # Safety
/// `gpu` must be one of the runtime's agents.
unsafe fn post(gpu: Handle, ordinal: u16) {
    let hsa = hsa();
    // SAFETY: the caller's promise, and each type is as large as its attribute.
    unsafe {
        let pools =
            collect(|visit, data| (hsa.hsa_amd_agent_iterate_memory_pools)(gpu, visit, data));
        let domain = info::<u32>(hsa.hsa_agent_get_info, gpu, AGENT_PCI_DOMAIN);
        let address = info::<u32>(hsa.hsa_agent_get_info, gpu, AGENT_PCI_ADDRESS);
        let mut device = Device {
            vendor: Vendor::Amd as u16,
            ordinal,
            ..Device::default()
        };
        // The pools are views of the same memory, so their sizes are not added up.
        for pool in pools {
            if let Some(size) = info::<u64>(hsa.hsa_amd_memory_pool_get_info, pool, POOL_SIZE) {
                device.memory_bytes = device.memory_bytes.max(size);
            }
        }
        // A GPU without a UUID answers "GPU-XX".
        if let Some(uuid) = text(gpu, AGENT_UUID)
            && let Some(id) = uuid.strip_prefix("GPU-")
            && id != "XX"
        {
            device.uuid = padded(id);
        }
        if let Some(domain) = domain
            && let Some(address) = address
        {
            device.pci_bus_id = padded(&pci_bus_id(domain, address));
        }
        let name = text(gpu, AGENT_PRODUCT_NAME).or_else(|| text(gpu, AGENT_NAME));
        notices::post(&device, name.unwrap_or_default().as_bytes());
    }
}

/// An attribute that is a string, unless it is empty.
///
/// # Safety
/// `gpu` must be one of the runtime's agents, and the attribute no longer than 256 bytes.
unsafe fn text(gpu: Handle, attribute: u32) -> Option<String> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { info::<[u8; 256]>(hsa().hsa_agent_get_info, gpu, attribute) }?;
    let text = CStr::from_bytes_until_nul(&bytes).ok()?;
    if text.is_empty() {
        return None;
    }
    Some(text.to_string_lossy().into_owned())
}

fn pci_bus_id(domain: u32, address: u32) -> String {
    let bus = address >> 8 & 0xff;
    let device = address >> 3 & 0x1f;
    let function = address & 7;
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
}

fn padded(text: &str) -> [u8; 16] {
    let mut bytes = [0; 16];
    let length = text.len().min(bytes.len());
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}
