//! What a vendor's module gives the samplers: a device, and a way to read it.

use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::rows::Device;
use monitor_core::telemetry::Reading;
use monitor_wire::api::Vendor;

use crate::clock::now;

/// Something that is read at each period. A reading may take any time.
pub(super) struct Source {
    pub(super) device: Device,
    /// The least time between two readings, for one that is costly.
    pub(super) min_period: Duration,
    pub(super) read: Box<Read>,
}

/// Adds readings to a sample. It may add some and still fail.
type Read = dyn FnMut(&mut Sample) -> Result<(), String> + Send;

/// What was read from one source at one time.
pub(super) struct Sample {
    pub(super) time: BootTime,
    pub(super) readings: Vec<Reading>,
}

/// A device of which only the PCI address is known yet.
pub(super) fn device_at(vendor: Vendor, address: String) -> Device {
    Device {
        time: now(),
        vendor,
        device: 0,
        uuid: None,
        name: None,
        pci_bus_id: Some(address),
        memory_bytes: None,
        driver_version: None,
    }
}
