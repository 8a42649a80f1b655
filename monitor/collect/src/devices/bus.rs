//! Finds the host's GPUs in sysfs.

use std::fs;
use std::path::Path;

use monitor_wire::api::Vendor;

/// A GPU that sysfs lists.
pub(super) struct Gpu {
    pub(super) address: String,
    /// Whether it can be split into partitions, which jobs see as further functions of its address.
    has_partitions: bool,
}

impl Gpu {
    pub(super) fn has_partition_at(&self, address: &str) -> bool {
        let slot = self.address.trim_end_matches(char::is_numeric);
        self.has_partitions
            && address
                .strip_prefix(slot)
                .is_some_and(|function| matches!(function.as_bytes(), [b'0'..=b'7']))
    }
}

/// A vendor's GPUs, in the order of their addresses.
pub(super) fn gpus(sysfs: &Path, vendor: Vendor) -> Vec<Gpu> {
    let Ok(entries) = fs::read_dir(sysfs.join("bus/pci/devices")) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for entry in entries.flatten() {
        if is_gpu(&entry.path(), vendor) {
            found.push(Gpu {
                address: entry.file_name().to_string_lossy().into_owned(),
                // The mode can change while the monitor runs, so it is not read.
                has_partitions: entry.path().join("current_compute_partition").exists(),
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
