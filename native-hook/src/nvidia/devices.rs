//! Asks libcuda which devices the process's ordinals stand for.

use std::ffi::{CStr, c_int};

use libloading::os::unix::{Library, RTLD_LAZY};
use monitor_wire::api::Vendor;
use monitor_wire::record::Device;

use crate::notices;

type Query<T> = unsafe extern "C" fn(*mut T) -> c_int;
type DeviceQuery<T> = unsafe extern "C" fn(*mut T, c_int) -> c_int;
type TextQuery = unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int;

/// The functions of the libcuda that loaded us.
pub(super) struct Driver {
    version: Query<u32>,
    count: Query<u32>,
    handle: DeviceQuery<c_int>,
    memory: DeviceQuery<u64>,
    uuid: DeviceQuery<[u8; 16]>,
    name: TextQuery,
    pci_bus_id: TextQuery,
}

impl Driver {
    pub(super) fn mapped() -> Option<Self> {
        // SAFETY: nothing new is loaded, the types are those of `cuda.h`, and the handle is never
        // closed.
        unsafe {
            let library =
                Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            let driver = Self {
                version: *library.get("cuDriverGetVersion").ok()?,
                count: *library.get("cuDeviceGetCount").ok()?,
                handle: *library.get("cuDeviceGet").ok()?,
                memory: *library.get("cuDeviceTotalMem_v2").ok()?,
                uuid: *library
                    .get("cuDeviceGetUuid_v2")
                    .or_else(|_| library.get("cuDeviceGetUuid"))
                    .ok()?,
                name: *library.get("cuDeviceGetName").ok()?,
                pci_bus_id: *library.get("cuDeviceGetPCIBusId").ok()?,
            };
            library.into_raw();
            Some(driver)
        }
    }

    /// The newest CUDA that the driver supports, as `1000 * major + 10 * minor`.
    pub(super) fn version(&self) -> Option<u32> {
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        let status = unsafe { (self.version)(&raw mut version) };
        (status == 0).then_some(version)
    }

    /// Posts every device. Returns false while the driver is not initialised.
    pub(super) fn describe_devices(&self) -> bool {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        if unsafe { (self.count)(&raw mut count) } != 0 {
            return false;
        }
        for ordinal in 0..count as u16 {
            let mut device = Device {
                vendor: Vendor::Nvidia as u16,
                ordinal,
                driver_version: self.version().unwrap_or(0),
                ..Device::default()
            };
            let mut handle = 0;
            let mut name = [0; 256];
            // SAFETY: each pointer is to a local of the size that the call is told. A query that
            // fails leaves zeroes, which the monitor reads as unknown.
            unsafe {
                if (self.handle)(&raw mut handle, ordinal.into()) != 0 {
                    continue;
                }
                (self.memory)(&raw mut device.memory_bytes, handle);
                (self.uuid)(&raw mut device.uuid, handle);
                (self.name)(name.as_mut_ptr(), name.len() as c_int, handle);
                (self.pci_bus_id)(
                    device.pci_bus_id.as_mut_ptr(),
                    device.pci_bus_id.len() as c_int,
                    handle,
                );
            }
            notices::post(
                &device,
                CStr::from_bytes_until_nul(&name)
                    .unwrap_or_default()
                    .to_bytes(),
            );
        }
        true
    }
}
