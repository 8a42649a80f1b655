//! The tree that the driver shows in sysfs: node 0 is the CPU, and nodes 1 and 2 are gfx90a GPUs
//! with an XGMI link between them. `tests/sim/kfd` assumes these ids and sizes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cache;
use crate::sim::fingerprint;

/// The PCI bus of each GPU.
pub(super) const BUSES: [u64; 2] = [0x19, 0x66];
const GPUS: u64 = BUSES.len() as u64;
const CPU_NODE: u64 = 0;

type Properties<'a> = &'a [(&'a str, u64)];

/// What the GPUs have in common.
const GPU: Properties = &[
    ("cpu_cores_count", 0),
    ("simd_count", 32),
    ("mem_banks_count", 1),
    ("caches_count", 1),
    ("io_links_count", GPUS),
    ("p2p_links_count", 0),
    ("cpu_core_id_base", 0),
    ("max_waves_per_simd", 8),
    ("lds_size_in_kb", 64),
    ("gds_size_in_kb", 0),
    ("num_gws", 64),
    ("wave_front_size", 64),
    ("array_count", 2),
    ("simd_arrays_per_engine", 1),
    ("cu_per_simd_array", 4),
    ("simd_per_cu", 4),
    ("max_slots_scratch_cu", 32),
    ("gfx_target_version", 90010),
    ("vendor_id", 0x1002),
    ("device_id", 0x740f),
    ("domain", 0),
    ("hive_id", 1),
    ("num_sdma_engines", 2),
    ("num_sdma_xgmi_engines", 3),
    ("num_sdma_queues_per_engine", 8),
    ("num_cp_queues", 24),
    ("max_engine_clk_fcompute", 1700),
    ("local_mem_size", 0),
    ("fw_version", 200),
    // Bits 12 and 13 choose 64-bit doorbells that take a packet's index. Without bit 29, firmware
    // that supports debugging, ROCr 7.2 cannot be started again after a shutdown.
    ("capability", 0x2000_a280),
    ("debug_prop", 470),
    ("sdma_fw_version", 30),
    ("num_xcc", 1),
    ("max_engine_clk_ccompute", 2000),
];

pub(super) fn folder() -> Result<PathBuf> {
    // ROCr checks the number of cores against this file.
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let cores = cpuinfo
        .lines()
        .filter(|line| line.starts_with("processor"))
        .count() as u64;
    let name = format!(
        "topology-{cores}-{}",
        fingerprint(&[], &[include_str!("topology.rs").into()])?
    );
    cache::entry("rocm", &name, |root| {
        write(
            &root.join("system_properties"),
            &[("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)],
        )?;
        fs::write(root.join("generation_id"), "1\n")?;
        write_cpu(&root.join("nodes/0"), cores)?;
        for (node, bus) in (1..).zip(BUSES) {
            write_gpu(&root.join(format!("nodes/{node}")), node, bus)?;
        }
        Ok(())
    })
}

fn write_cpu(folder: &Path, cores: u64) -> Result<()> {
    write(
        &folder.join("properties"),
        &[
            ("cpu_cores_count", cores),
            ("simd_count", 0),
            ("mem_banks_count", 1),
            ("caches_count", 0),
            ("io_links_count", GPUS),
            ("p2p_links_count", 0),
            ("cpu_core_id_base", 0),
            ("simd_id_base", 0),
            ("max_engine_clk_ccompute", 2000),
        ],
    )?;
    fs::write(folder.join("gpu_id"), "0\n")?;
    write(
        &folder.join("mem_banks/0/properties"),
        &[
            ("heap_type", 0),
            ("size_in_bytes", 8 << 30),
            ("flags", 0),
            ("width", 64),
            ("mem_clk_max", 3200),
        ],
    )?;
    write_links(folder, CPU_NODE)
}

fn write_gpu(folder: &Path, node: u64, bus: u64) -> Result<()> {
    let first_simd = (1 << 31) + node * 4096;
    let own = [
        ("simd_id_base", first_simd),
        ("location_id", bus << 8),
        ("drm_render_minor", 127 + node),
        ("unique_id", 0x51a0_0000_0000_0000 + node),
    ];
    write(&folder.join("properties"), &[GPU, &own].concat())?;
    fs::write(folder.join("gpu_id"), format!("{}\n", 1000 + node))?;
    write(
        &folder.join("mem_banks/0/properties"),
        &[
            ("heap_type", 1),
            ("size_in_bytes", 4 << 30),
            ("flags", 0),
            ("width", 4096),
            ("mem_clk_max", 1600),
        ],
    )?;
    write(
        &folder.join("caches/0/properties"),
        &[
            ("processor_id_low", first_simd),
            ("level", 1),
            ("size", 16),
            ("cache_line_size", 64),
            ("type", 9),
        ],
    )?;
    write_links(folder, node)
}

fn write_links(folder: &Path, from: u64) -> Result<()> {
    const PCIE: (u64, u64) = (2, 20);
    const XGMI: (u64, u64) = (11, 15);
    for (index, to) in (0..=GPUS).filter(|&to| to != from).enumerate() {
        let (kind, weight) = if from == CPU_NODE || to == CPU_NODE {
            PCIE
        } else {
            XGMI
        };
        write(
            &folder.join(format!("io_links/{index}/properties")),
            &[
                ("type", kind),
                ("node_from", from),
                ("node_to", to),
                ("weight", weight),
                ("min_bandwidth", 32_000),
                ("max_bandwidth", 64_000),
                ("flags", 1),
            ],
        )?;
    }
    Ok(())
}

fn write(path: &Path, properties: Properties) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let lines: Vec<_> = properties
        .iter()
        .map(|(name, value)| format!("{name} {value}\n"))
        .collect();
    Ok(fs::write(path, lines.concat())?)
}
