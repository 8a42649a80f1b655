//! AMD's devices, through sysfs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::rows::Device;
use monitor_core::telemetry::amdgpu::Table;
use monitor_core::telemetry::{Measure, Reading};
use monitor_wire::api::Vendor;

use super::{Sample, Source, device_at};

const TABLE: &str = "gpu_metrics";

fn text(folder: &Path, name: &str) -> Option<String> {
    Some(
        fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .to_owned(),
    )
    .filter(|text| !text.is_empty())
}

/// A container may have been given only one of the two trees.
pub(super) fn find(sysfs: &Path) -> Vec<Source> {
    let entries = |folder| {
        fs::read_dir(sysfs.join(folder))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let is_card = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str()?.strip_prefix("card")?.parse::<u32>().ok())
            .is_some()
    };
    let folders = entries("class/drm")
        .filter(is_card)
        .map(|card| card.join("device"))
        .chain(entries("bus/pci/devices"));
    let by_address: BTreeMap<_, _> = folders
        .filter(|folder| folder.join(TABLE).exists())
        .filter_map(|folder| Some((address(&folder)?, folder)))
        .collect();
    let source = |(address, folder): (String, PathBuf)| {
        let memory_bytes =
            text(&folder, "mem_info_vram_total").and_then(|bytes| bytes.parse().ok());
        let device = Device {
            name: text(&folder, "product_name"),
            memory_bytes,
            ..device_at(Vendor::Amd, address)
        };
        Source {
            device,
            slowest: Duration::ZERO,
            read: Box::new(move |sample| read(&folder, sample)),
        }
    };
    by_address.into_iter().map(source).collect()
}

fn address(folder: &Path) -> Option<String> {
    let slot = text(folder, "uevent").and_then(|all| {
        Some(
            all.lines()
                .find_map(|line| line.strip_prefix("PCI_SLOT_NAME="))?
                .to_lowercase(),
        )
    });
    slot.or_else(|| {
        Some(
            folder
                .canonicalize()
                .ok()?
                .iter()
                .rfind(|name| *name != "device")?
                .to_str()?
                .to_owned(),
        )
    })
}

fn read(folder: &Path, sample: &mut Sample) -> Result<(), String> {
    // A read would wake it, or fail.
    if text(folder, "power/runtime_status").is_some_and(|status| status == "suspended") {
        return Ok(());
    }
    let used = text(folder, "mem_info_vram_used").and_then(|bytes| bytes.parse::<u64>().ok());
    sample
        .readings
        .extend(used.map(|bytes| Reading::new(Measure::MemoryUsed, bytes)));

    let (path, mut bytes) = (folder.join(TABLE), Vec::with_capacity(8192));
    let failed = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    File::open(&path)
        .and_then(|file| file.take(1 << 16).read_to_end(&mut bytes))
        .map_err(|error| failed(&error))?;
    let table = Table::decode(&bytes).map_err(|error| failed(&error))?;
    // The driver's own stamp is the more exact, where it is on our clock.
    let stamp = table
        .clock_ns
        .and_then(BootTime::new)
        .filter(|stamp| (sample.time..=crate::now()).contains(stamp));
    sample.time = stamp.unwrap_or(sample.time);
    sample.readings.extend(table.readings);
    Ok(())
}
