//! Finds and reads NVIDIA's devices, through NVML.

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

use super::source::{Sample, Source, device_at};

const MAX_LINKS: u32 = 64;
/// Scales, as a multiplier and a divisor.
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

/// Each takes 20 ms. NVML's counters of PCIe bytes are no substitute, because they can wrap between
/// two samples.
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
    let count = nvml
        .device_count()
        .map_err(|error| format!("NVML cannot count the devices: {error}"))?;
    for index in 0..count {
        let device = match describe(&nvml, index) {
            Ok(device) => device,
            Err(error) => {
                tracing::warn!("telemetry: NVML's device {index} is not sampled: {error}");
                continue;
            }
        };
        for (queries, min_period) in [
            (&QUERIES[..], Duration::ZERO),
            (&SLOW_QUERIES, Duration::from_secs(1)),
        ] {
            let mut queries = queries.to_vec();
            queries.retain(|(group, _)| groups.has(*group));
            if !queries.is_empty() {
                sources.push(source(
                    nvml.clone(),
                    index,
                    device.clone(),
                    queries,
                    min_period,
                ));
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
        driver_version: nvml
            .sys_cuda_driver_version()
            .ok()
            .map(|version| format!("CUDA {}.{}", version / 1000, version % 1000 / 10)),
        ..place
    })
}

fn source(
    nvml: Arc<Nvml>,
    index: u32,
    device: Device,
    mut queries: Vec<Query>,
    min_period: Duration,
) -> Source {
    let address = device.pci_bus_id.clone().unwrap_or_default();
    let read = move |sample: &mut Sample| {
        run_queries(&nvml, index, &mut queries, sample)
            .map_err(|error| format!("NVML fails for the device at {address}: {error}"))
    };
    Source {
        device,
        min_period,
        read: Box::new(read),
    }
}

/// Runs all queries, even after one has failed. Those that the device or the driver does not
/// support are removed.
fn run_queries(
    nvml: &Nvml,
    index: u32,
    queries: &mut Vec<Query>,
    sample: &mut Sample,
) -> Result<(), NvmlError> {
    let gpu = nvml.device_by_index(index)?;
    let mut outcome = Ok(());
    queries.retain(|(_, query)| {
        match query(&gpu) {
            Ok(readings) => sample.readings.extend(readings),
            Err(
                NvmlError::NotSupported
                | NvmlError::FunctionNotFound
                | NvmlError::FailedToLoadSymbol(_),
            ) => return false,
            Err(error) => outcome = Err(error),
        }
        true
    });
    outcome
}

fn process_memory(gpu: &Gpu<'_>) -> Result<Vec<Reading>, NvmlError> {
    // NVML's pids are the host's. That namespace has this number on every system.
    if std::fs::read_link("/proc/self/ns/pid")
        .is_ok_and(|link| link.as_os_str() != "pid:[4026531836]")
    {
        return Err(NvmlError::NotSupported);
    }
    let mut readings = Vec::new();
    for process in gpu.running_compute_processes()? {
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            readings.push(Reading {
                pid: Some(process.pid),
                ..Reading::new(Measure::ProcessMemory, bytes)
            });
        }
    }
    Ok(readings)
}

/// The bytes that each NVLink has carried, from whichever set of fields the device answers.
fn links(gpu: &Gpu<'_>) -> Result<Vec<Reading>, NvmlError> {
    let count = fields(gpu, &[(field_id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0)])?[0]
        .filter(|count| *count > 0)
        .ok_or(NvmlError::NotSupported)?;
    for (ids, scale) in LINK_FIELDS {
        let wanted: Vec<_> = (0..MAX_LINKS.min(count as u32))
            .flat_map(|link| ids.map(|id| (id, link)))
            .collect();
        let mut readings = Vec::new();
        for (value, &(id, link)) in fields(gpu, &wanted)?.into_iter().zip(&wanted) {
            let Some(raw) = value else { continue };
            let measure = if id == ids[0] {
                Measure::NvlinkRead
            } else {
                Measure::NvlinkWrite
            };
            readings.push(Reading {
                link: Some(link),
                scale,
                ..Reading::new(measure, raw)
            });
        }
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
    Ok(values.into_iter().map(number).collect())
}

fn number(value: nvmlFieldValue_t) -> Option<i128> {
    Some(match FieldValueSample::try_from(value).ok()?.value.ok()? {
        SampleValue::U32(number) => number.into(),
        SampleValue::U64(number) => number.into(),
        SampleValue::I64(number) => number.into(),
        SampleValue::F64(number) => number as i128,
    })
}
