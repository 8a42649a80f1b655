//! Numbers the host's devices in PCI order, whichever of them a process is allowed to see.

use std::fs;
use std::path::PathBuf;

use monitor_core::rows::Device;
use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

const MAX_DEVICES: usize = 1024;

pub(crate) struct Devices {
    sysfs: PathBuf,
    /// Each vendor's PCI addresses by index, each with its last row.
    known: FxHashMap<Vendor, Vec<(String, Option<Device>)>>,
}

impl Devices {
    pub(crate) fn new(sysfs: PathBuf) -> Self {
        Self {
            sysfs,
            known: FxHashMap::default(),
        }
    }

    /// The host's index of a device that a process or a sampler described. What is new of it makes a row.
    ///
    /// One that sysfs does not list is numbered after those that it does, in the order of first sight.
    pub(crate) fn index(&mut self, device: Device, rows: &mut Vec<Device>) -> Option<u32> {
        let address = device.pci_bus_id.as_ref().or(device.uuid.as_ref())?;
        let known = self
            .known
            .entry(device.vendor)
            .or_insert_with(|| on_the_bus(&self.sysfs, device.vendor));
        let index = known
            .iter()
            .position(|(known, _)| known == address)
            .unwrap_or(known.len());
        if index == known.len() && index < MAX_DEVICES {
            known.push((address.clone(), None));
        }
        let last = &mut known.get_mut(index)?.1;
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
            rows.push(
                last.insert(Device {
                    time: device.time,
                    ..merged
                })
                .clone(),
            );
        }
        Some(index as u32)
    }
}

fn on_the_bus(sysfs: &std::path::Path, vendor: Vendor) -> Vec<(String, Option<Device>)> {
    let vendor_id = match vendor {
        Vendor::Nvidia => "0x10de",
        Vendor::Amd => "0x1002",
    };
    let is_gpu = |entry: &fs::DirEntry| {
        let starts = |file, prefix| {
            fs::read_to_string(entry.path().join(file)).is_ok_and(|text| text.starts_with(prefix))
        };
        // Display controllers and processing accelerators; not a card's audio function, or a switch.
        starts("vendor", vendor_id) && (starts("class", "0x03") || starts("class", "0x12"))
    };
    let entries = fs::read_dir(sysfs.join("bus/pci/devices"))
        .into_iter()
        .flatten()
        .flatten();
    let mut found: Vec<_> = entries
        .filter(is_gpu)
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), None))
        .collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}
