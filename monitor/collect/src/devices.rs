//! Numbers the host's devices in PCI order, whichever of them a process is allowed to see.

use std::fs;
use std::path::{Path, PathBuf};

use monitor_core::rows::Device;
use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

const MAX_DEVICES: usize = 1024;

pub(crate) struct Devices {
    sysfs: PathBuf,
    /// Each vendor's devices, by index.
    known: FxHashMap<Vendor, Vec<Known>>,
}

struct Known {
    /// Its PCI address, or else its UUID.
    address: String,
    last_row: Option<Device>,
}

impl Devices {
    pub(crate) fn new(sysfs: PathBuf) -> Self {
        Self {
            sysfs,
            known: FxHashMap::default(),
        }
    }

    /// The host's index of a device that a process or a sampler described. If the description says
    /// anything new, a row is added to `rows`.
    ///
    /// Devices that sysfs does not list come after those that it does, in the order of first sight.
    pub(crate) fn index(&mut self, device: Device, rows: &mut Vec<Device>) -> Option<u32> {
        let address = device.pci_bus_id.as_ref().or(device.uuid.as_ref())?;
        let known = self
            .known
            .entry(device.vendor)
            .or_insert_with(|| on_the_bus(&self.sysfs, device.vendor));
        let index = known
            .iter()
            .position(|known| known.address == *address)
            .unwrap_or(known.len());
        if index == known.len() && index < MAX_DEVICES {
            known.push(Known {
                address: address.clone(),
                last_row: None,
            });
        }
        let last = &mut known.get_mut(index)?.last_row;
        let old = last.clone().unwrap_or_else(|| Device {
            device: index as u32,
            ..device.clone()
        });
        let merged = Device {
            uuid: old.uuid.or(device.uuid),
            name: old.name.or(device.name),
            memory_bytes: old.memory_bytes.or(device.memory_bytes),
            driver_version: old.driver_version.or(device.driver_version),
            ..old
        };
        if last.as_ref() != Some(&merged) {
            let row = Device {
                time: device.time,
                ..merged
            };
            *last = Some(row.clone());
            rows.push(row);
        }
        Some(index as u32)
    }
}

/// A vendor's GPUs as sysfs lists them, in the order of their addresses.
fn on_the_bus(sysfs: &Path, vendor: Vendor) -> Vec<Known> {
    let Ok(entries) = fs::read_dir(sysfs.join("bus/pci/devices")) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for entry in entries.flatten() {
        if is_gpu(&entry.path(), vendor) {
            let address = entry.file_name().to_string_lossy().into_owned();
            found.push(Known {
                address,
                last_row: None,
            });
        }
    }
    found.sort_by(|a, b| a.address.cmp(&b.address));
    found
}

fn is_gpu(folder: &Path, vendor: Vendor) -> bool {
    let vendor_id = match vendor {
        Vendor::Nvidia => "0x10de",
        Vendor::Amd => "0x1002",
    };
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    if !read("vendor").starts_with(vendor_id) {
        return false;
    }
    // Display controllers and processing accelerators, but not a card's audio function or a switch.
    let class = read("class");
    class.starts_with("0x03") || class.starts_with("0x12")
}
