//! NVIDIA's devices, through NVML.

use std::sync::Arc;
use std::time::Duration;

use monitor_core::rows::Device;
use monitor_core::telemetry::{Group, Groups, Measure, Reading};
use monitor_wire::api::Vendor;
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::FieldValueSample;
use nvml_wrapper_sys::bindings::{field_id, nvmlFieldValue_t};

use super::{Source, device_at};

const MAX_LINKS: u32 = 64;
const MILLI: (f64, f64) = (1.0, 1000.0);
const KIB: (f64, f64) = (1024.0, 1.0);
/// The transfer rate of each PCIe generation from 1, in 0.1 GT/s.
const PCIE_SPEEDS: [u32; 6] = [25, 50, 80, 160, 320, 640];
/// The fields for what is read and written, and their scale: up to NVLink 4, and from NVLink 5.
const LINK_FIELDS: [([u32; 2], (f64, f64)); 2] = [
    (
        [
            field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
            field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
        ],
        KIB,
    ),
    (
        [
            field_id::NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
            field_id::NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        ],
        (1.0, 1.0),
    ),
];

type Gpu<'a> = nvml_wrapper::Device<'a>;
type Query = (Group, fn(&Gpu<'_>) -> Result<Vec<Reading>, NvmlError>);

const QUERIES: [Query; 15] = [
    (Group::Busy, |gpu| {
        gpu.utilization_rates().map(|rates| {
            vec![
                Reading::new(Measure::Utilization, rates.gpu),
                Reading::new(Measure::MemoryUtilization, rates.memory),
            ]
        })
    }),
    (Group::Temp, |gpu| {
        Ok(one(
            Measure::Temperature,
            gpu.temperature(TemperatureSensor::Gpu)?,
        ))
    }),
    (Group::Temp, |gpu| {
        // A GPU without the sensor says 0.
        let degrees = fields(gpu, &[(field_id::NVML_FI_DEV_MEMORY_TEMP, 0)])?[0]
            .filter(|degrees| *degrees != 0);
        Ok(degrees
            .map(|degrees| one(Measure::MemoryTemperature, degrees))
            .unwrap_or_default())
    }),
    (Group::Power, |gpu| {
        Ok(scaled(Measure::Power, gpu.power_usage()?, MILLI))
    }),
    (Group::Power, |gpu| {
        Ok(scaled(
            Measure::PowerLimit,
            gpu.enforced_power_limit()?,
            MILLI,
        ))
    }),
    (Group::Power, |gpu| {
        Ok(scaled(
            Measure::Energy,
            gpu.total_energy_consumption()?,
            MILLI,
        ))
    }),
    (Group::Clock, |gpu| {
        Ok(one(Measure::Clock, gpu.clock_info(Clock::SM)?))
    }),
    (Group::Clock, |gpu| {
        Ok(one(Measure::MemoryClock, gpu.clock_info(Clock::Memory)?))
    }),
    (Group::Clock, |gpu| {
        Ok(one(
            Measure::ThrottleReasons,
            gpu.current_throttle_reasons()?.bits(),
        ))
    }),
    (Group::Memory, |gpu| {
        Ok(one(Measure::MemoryUsed, gpu.memory_info()?.used))
    }),
    (Group::Memory, process_memory),
    (Group::Pcie, |gpu| {
        Ok(one(Measure::PcieWidth, gpu.current_pcie_link_width()?))
    }),
    (Group::Pcie, |gpu| {
        let speed = (gpu.current_pcie_link_gen()? as usize)
            .checked_sub(1)
            .and_then(|index| PCIE_SPEEDS.get(index));
        Ok(speed
            .map(|speed| scaled(Measure::PcieSpeed, *speed, (1.0, 10.0)))
            .unwrap_or_default())
    }),
    (Group::Pcie, |gpu| {
        Ok(vec![Reading {
            bits: 32,
            ..Reading::new(Measure::PcieReplays, gpu.pcie_replay_counter()?)
        }])
    }),
    (Group::Nvlink, links),
];

/// Each takes 20 ms. NVML's counters of PCIe bytes are no substitute: they wrap between two samples.
const SLOW_QUERIES: [Query; 2] = [
    (Group::Pcie, |gpu| {
        Ok(scaled(
            Measure::PcieReadRate,
            gpu.pcie_throughput(PcieUtilCounter::Receive)?,
            KIB,
        ))
    }),
    (Group::Pcie, |gpu| {
        Ok(scaled(
            Measure::PcieWriteRate,
            gpu.pcie_throughput(PcieUtilCounter::Send)?,
            KIB,
        ))
    }),
];

fn one(measure: Measure, raw: impl Into<i128>) -> Vec<Reading> {
    vec![Reading::new(measure, raw)]
}

fn scaled(measure: Measure, raw: impl Into<i128>, scale: (f64, f64)) -> Vec<Reading> {
    vec![Reading {
        scale,
        ..Reading::new(measure, raw)
    }]
}

pub(super) fn find(groups: Groups) -> Result<Vec<Source>, String> {
    let nvml = match Nvml::init() {
        Ok(nvml) => Arc::new(nvml),
        // The host has no NVIDIA driver.
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => return Ok(Vec::new()),
        Err(error) => return Err(format!("NVML does not start: {error}")),
    };
    let mut sources = Vec::new();
    for index in 0..nvml
        .device_count()
        .map_err(|error| format!("NVML cannot count the devices: {error}"))?
    {
        match describe(&nvml, index) {
            Ok(device) => {
                let both = [
                    (&QUERIES[..], Duration::ZERO),
                    (&SLOW_QUERIES, Duration::from_secs(1)),
                ];
                sources.extend(both.into_iter().filter_map(|(queries, slowest)| {
                    let queries: Vec<_> = queries
                        .iter()
                        .copied()
                        .filter(|(group, _)| groups.has(*group))
                        .collect();
                    (!queries.is_empty())
                        .then(|| source(nvml.clone(), index, device.clone(), queries, slowest))
                }));
            }
            Err(error) => {
                tracing::warn!("telemetry: NVML's device {index} is not sampled: {error}")
            }
        }
    }
    sources.sort_by(|a, b| a.device.pci_bus_id.cmp(&b.device.pci_bus_id));
    Ok(sources)
}

fn describe(nvml: &Nvml, index: u32) -> Result<Device, NvmlError> {
    let gpu = nvml.device_by_index(index)?;
    let pci = gpu.pci_info()?;
    let place = device_at(
        Vendor::Nvidia,
        format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device),
    );
    Ok(Device {
        name: gpu.name().ok(),
        uuid: gpu.uuid().ok(),
        memory_bytes: gpu.memory_info().ok().map(|memory| memory.total),
        ..place
    })
}

/// What the device or the driver lacks is not asked for again. One failure does not stop the other queries.
fn source(
    nvml: Arc<Nvml>,
    index: u32,
    device: Device,
    mut queries: Vec<Query>,
    slowest: Duration,
) -> Source {
    let address = device.pci_bus_id.clone().unwrap_or_default();
    let read = move |sample: &mut super::Sample| {
        let failed = |error| format!("NVML fails for the device at {address}: {error}");
        let (gpu, mut outcome) = (nvml.device_by_index(index).map_err(failed)?, Ok(()));
        queries.retain(|(_, query)| {
            match query(&gpu) {
                Ok(readings) => sample.readings.extend(readings),
                Err(
                    NvmlError::NotSupported
                    | NvmlError::FunctionNotFound
                    | NvmlError::FailedToLoadSymbol(_),
                ) => return false,
                Err(error) => outcome = Err(failed(error)),
            }
            true
        });
        outcome
    };
    Source {
        device,
        slowest,
        read: Box::new(read),
    }
}

fn process_memory(gpu: &Gpu<'_>) -> Result<Vec<Reading>, NvmlError> {
    // NVML's pids are the host's. That namespace has this number on every system.
    if std::fs::read_link("/proc/self/ns/pid")
        .is_ok_and(|link| link.as_os_str() != "pid:[4026531836]")
    {
        return Err(NvmlError::NotSupported);
    }
    let processes =
        gpu.running_compute_processes()?
            .into_iter()
            .filter_map(|process| match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(Reading {
                    pid: Some(process.pid),
                    ..Reading::new(Measure::ProcessMemory, bytes)
                }),
                UsedGpuMemory::Unavailable => None,
            });
    Ok(processes.collect())
}

fn links(gpu: &Gpu<'_>) -> Result<Vec<Reading>, NvmlError> {
    let count = fields(gpu, &[(field_id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0)])?[0]
        .filter(|count| *count > 0)
        .ok_or(NvmlError::NotSupported)?;
    for (ids, scale) in LINK_FIELDS {
        let wanted: Vec<_> = (0..MAX_LINKS.min(count as u32))
            .flat_map(|link| ids.map(|id| (id, link)))
            .collect();
        let measures = [Measure::NvlinkRead, Measure::NvlinkWrite]
            .into_iter()
            .cycle();
        let reading = |((raw, (_, link)), measure): ((Option<i128>, &(u32, u32)), _)| {
            Some(Reading {
                link: Some(*link),
                scale,
                ..Reading::new(measure, raw?)
            })
        };
        let readings: Vec<_> = fields(gpu, &wanted)?
            .into_iter()
            .zip(&wanted)
            .zip(measures)
            .filter_map(reading)
            .collect();
        if !readings.is_empty() {
            return Ok(readings);
        }
    }
    Ok(Vec::new())
}

/// The values of fields, each by its id and scope. The wrapper's own call cannot name a scope.
fn fields(gpu: &Gpu<'_>, wanted: &[(u32, u32)]) -> Result<Vec<Option<i128>>, NvmlError> {
    // SAFETY: the struct is plain numbers, for which zeroes are valid.
    let blank: nvmlFieldValue_t = unsafe { std::mem::zeroed() };
    let mut values: Vec<_> = wanted
        .iter()
        .map(|&(id, scope)| nvmlFieldValue_t {
            fieldId: id,
            scopeId: scope,
            ..blank
        })
        .collect();
    let get = nvml_sym(gpu.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the handle is this device's, and the count is that of the array.
    nvml_try(unsafe { get(gpu.handle(), values.len() as i32, values.as_mut_ptr()) })?;
    let number = |value| match FieldValueSample::try_from(value).ok()?.value.ok()? {
        SampleValue::U32(number) => Some(number.into()),
        SampleValue::U64(number) => Some(number.into()),
        SampleValue::I64(number) => Some(number.into()),
        SampleValue::F64(number) => Some(number as i128),
    };
    Ok(values.into_iter().map(number).collect())
}
