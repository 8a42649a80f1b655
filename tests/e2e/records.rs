//! CUPTI's records come out as they went in, on every path and in every layout.

use std::fs;
use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};

use crate::harness::{BOTH_PATHS, MONITOR, Recording, Run, sim};

fn all_kinds_and_fields(version: Cupti) {
    let recording = Run::new()
        .flags(&["--kinds", "all", "--fields", "all"])
        .workload(&sim(version), "kinds", &[]);
    recording.lost_nothing();
    assert_device_work(&recording, version);
    assert_other_kinds(&recording, version);
}

fn assert_device_work(recording: &Recording, version: Cupti) {
    let work = recording.rows(
        "select kind, category, name, bytes, copy_kind, src_memory, dst_memory, device, peer_device, channel_id, value, api is not null
         from activity order by kind, bytes",
    );
    let expected = json!([
        [
            "kernel", "compute", "kinds", null, null, null, null, 0, null, 11, null, true
        ],
        [
            "memcpy",
            "copy",
            "Memcpy PtoP (Device -> Device)",
            2048,
            "PtoP",
            "device",
            "device",
            0,
            1,
            12,
            null,
            true
        ],
        [
            "memcpy",
            "copy",
            "Memcpy HtoD (Pinned -> Device)",
            4096,
            "HtoD",
            "pinned",
            "device",
            0,
            null,
            12,
            null,
            true
        ],
        [
            "memset",
            "memset",
            "Memset (Device)",
            1024,
            null,
            null,
            "device",
            0,
            null,
            13,
            0x5a,
            true
        ],
    ]);
    assert_eq!(work, expected);

    let kernel = recording.row(
        "select grid_x, grid_y, grid_z, block_x, block_y, block_z, registers_per_thread, cache_config_requested, cache_config_executed,
                static_shared_memory, dynamic_shared_memory, local_memory_total, cluster_z, grid_id - vendor_correlation_id,
                start_ns - queued_ns, start_ns - submitted_ns, completed_ns - end_ns, launch_priority
         from activity where kind = 'kernel'",
    );
    let priority = (version >= Cupti::V13_1).then_some(-3);
    assert_eq!(
        kernel,
        json!([
            3, 5, 7, 32, 2, 1, 35, 1, 2, 1024, 256, 196_608, 4, 1000, 1500, 700, 0, priority
        ])
    );
    if priority.is_none() {
        recording.says("which stay null");
    }
}

fn assert_other_kinds(recording: &Recording, version: Cupti) {
    let others = recording.row(
        "select (select list(distinct external_id) from cupti_external_correlation join activity using (process, vendor_correlation_id)),
                (select list(r.api) from cupti_runtime r join activity a using (process, vendor_correlation_id) where a.kind = 'kernel'),
                (select count(*) from cupti_driver where api = 'cuModuleLoadData' and end_ns >= start_ns),
                (select list(end_ns - start_ns) from cupti_overhead where overhead_kind = 1),
                (select count(*) from cupti_cuda_event),
                (select list(distinct type order by type) from cupti_synchronization),
                (select count(*) from cupti_graph_host_node where end_ns >= start_ns and device = 0)",
    );
    assert_eq!(
        others,
        json!([
            [4242],
            ["cudaLaunchKernel"],
            1,
            [5000],
            1,
            [1, 2, 3, 4],
            i32::from(version >= Cupti::V13_1)
        ])
    );

    let samples = recording.rows("select distinct metric, value, unit from metrics where device = 0 and vendor = 'nvidia' order by all");
    let expected = json!([
        ["fan_speed", 45.0, "percent"],
        ["memory_clock", 1593.0, "MHz"],
        ["pcie_generation", 4.0, "generation"],
        ["pcie_width", 16.0, "lanes"],
        ["power", 250.0, "W"],
        ["power_limit", 400.0, "W"],
        ["sm_clock", 1410.0, "MHz"],
        ["temperature", 61.0, "celsius"],
        ["throttle_reasons", 4.0, "bitmask"],
    ]);
    assert_eq!(samples, expected);
}

macro_rules! on_each_release {
    ($($test:ident: $version:ident),*) => {$(
        #[test]
        fn $test() {
            all_kinds_and_fields(Cupti::$version);
        }
    )*};
}

on_each_release!(
    all_kinds_on_12_0: V12_0, all_kinds_on_12_4: V12_4, all_kinds_on_12_8: V12_8, all_kinds_on_13_0: V13_0,
    all_kinds_on_13_1: V13_1, all_kinds_on_13_3: V13_3, all_kinds_on_13_4: V13_4, all_kinds_on_13_5: V13_5
);

#[test]
fn user_defined_records_are_read_by_their_own_layout() {
    for seed in 1..=5 {
        let run = Run::new()
            .env("SIM_SEED", seed.to_string())
            .flags(&["--fields", "kernel=registers_per_thread"]);
        let recording = run.workload(&sim(Cupti::V13_3), "stress", &["2", "700"]);
        let right = "select count(distinct (grid_x, grid_y)) from activity where registers_per_thread = 32 + grid_x % 7 and duration_ns = 1000 and name = 'stress'";
        assert_eq!(recording.count(right), 1400, "seed {seed}");
    }
}

#[test]
fn odd_names_stay_text() {
    for version in BOTH_PATHS {
        let recording = Run::new().workload(&sim(version), "scenario", &["names"]);
        let names = recording.row("select list(name order by grid_x) from activity")[0].take();
        assert_eq!(names[0], Value::Null);
        assert_eq!(names[1], "x".repeat(16 << 10));
        assert!(names[2].as_str().unwrap().contains("\\xff"), "{}", names[2]);
        assert!(names[3].as_str().unwrap().contains('\x1b'), "{}", names[3]);
        assert!(names[4].as_str().unwrap().contains("::"), "{}", names[4]);
        assert_eq!([&names[5], &names[6]], ["before_unload", "after_unload"]);
        assert!(
            !recording
                .stderr
                .contains(|c: char| c.is_control() && c != '\n'),
            "{:?}",
            recording.stderr
        );
    }
}

#[test]
fn work_with_impossible_times_is_counted_but_has_no_duration() {
    let recording = Run::new().workload(&sim(Cupti::V13_0), "scenario", &["bad-times"]);
    assert_eq!(
        recording.row("select list(duration_ns order by grid_x) from activity"),
        json!([[null, null, null, null, 1000]])
    );
    assert_eq!(
        recording
            .row("select sum(count), sum(total_ns), sum(list_sum(histogram)) from kernel_stats"),
        json!([5, 1000, 1])
    );
    recording.says("Untimed    4 device records");
}

#[test]
fn times_are_on_one_clock_even_if_cupti_keeps_its_own() {
    let unix_now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    for failing in ["none", "cuptiActivityRegisterTimestampCallback"] {
        let before = unix_now();
        let recording = Run::new().env("SIM_FAIL", failing).workload(
            &sim(Cupti::V12_8),
            "stress",
            &["1", "100"],
        );
        let within = format!(
            "select count(*) from activity where {before} < call_start_ns and call_start_ns < end_ns + 1000000 and end_ns < {}",
            unix_now()
        );
        assert_eq!(recording.count(&within), 100, "{failing}");
    }
}

#[test]
fn a_device_has_the_hosts_index_whatever_the_process_calls_it() {
    let sysfs = tempfile::tempdir().unwrap();
    for (address, vendor, class) in [
        ("0000:02:00.0", "0x1a03", "0x030000"),
        ("0000:05:00.0", "0x10de", "0x068000"),
        ("0000:0a:00.0", "0x10de", "0x030200"),
        ("0000:17:00.0", "0x10de", "0x030200"),
        ("0000:17:00.1", "0x10de", "0x040300"),
        ("0000:65:00.0", "0x10de", "0x030000"),
    ] {
        let folder = sysfs.path().join("bus/pci/devices").join(address);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("vendor"), format!("{vendor}\n")).unwrap();
        fs::write(folder.join("class"), format!("{class}\n")).unwrap();
    }
    let run = Run::new()
        .flags(&["--sysfs", sysfs.path().to_str().unwrap()])
        .env("CUDA_VISIBLE_DEVICES", "1");
    let recording = run.workload(&sim(Cupti::V13_5), "stress", &["1", "10"]);
    let device = recording.row("select distinct device, pci_bus_id, uuid, d.name, memory_bytes from activity left join devices d using (vendor, device)");
    assert_eq!(
        device,
        json!([
            2,
            "0000:65:00.0",
            "GPU-20212223-2425-2627-2829-2a2b2c2d2e2f",
            "Simulated GPU",
            80_i64 << 30
        ])
    );
}

#[test]
fn fields_are_listed_and_a_misspelt_one_gets_the_nearest() {
    let monitor = |arguments: &[&str]| Command::new(MONITOR).args(arguments).output().unwrap();
    let listed: Value = serde_json::from_slice(&monitor(&["fields", "--json"]).stdout).unwrap();
    assert_eq!(listed.as_array().unwrap().len(), 12);
    let text = String::from_utf8(monitor(&["fields", "kernel"]).stdout).unwrap();
    assert!(
        text.contains("--fields kernel=registers_per_thread") && !text.contains("memcpy"),
        "{text}"
    );

    let refused = monitor(&[
        "run",
        "--fields",
        "kernel=register_per_thread",
        "--",
        "echo",
        "ran",
    ]);
    assert_eq!(
        (refused.status.code(), refused.stdout.len()),
        (Some(125), 0)
    );
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("the nearest are registers_per_thread, ")
    );
}
