//! amdgpu's `gpu_metrics`: real dumps, and a table that follows the copies of a real HIP program.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::first_values;
use crate::amd::{start_words, words};
use crate::harness::{Recording, Run, privileged, skip};
use crate::offline::{Export, ask};

/// A sysfs with a card for each table. The first two are where the simulated GPUs are.
struct Sysfs(TempDir);

impl Sysfs {
    fn new(tables: &[Vec<u8>]) -> Self {
        let sysfs = Self(tempfile::tempdir().unwrap());
        for (card, (table, bus)) in tables.iter().zip([0x19, 0x66, 0x70, 0x80]).enumerate() {
            let folder = sysfs.card(card);
            fs::create_dir_all(&folder).unwrap();
            fs::write(
                folder.join("uevent"),
                format!("DRIVER=amdgpu\nPCI_SLOT_NAME=0000:{bus:x}:00.0\n"),
            )
            .unwrap();
            fs::write(folder.join("gpu_metrics"), table).unwrap();
        }
        sysfs
    }

    fn card(&self, card: usize) -> PathBuf {
        self.0.path().join(format!("class/drm/card{card}/device"))
    }

    fn run(&self, flags: &[&str]) -> Run {
        Run::new()
            .flags(&[
                "--sample-hz",
                "50",
                "--sysfs",
                self.0.path().to_str().unwrap(),
            ])
            .flags(flags)
    }
}

/// A synthetic table of version 1.5 with two XGMI links.
fn instinct() -> Vec<u8> {
    let mut table = vec![0xff; 360];
    table[..4].copy_from_slice(&[104, 1, 1, 5]);
    for (offset, value) in [
        (4, 61_u16),
        (10, 550),
        (12, 97),
        (112, 16),
        (114, 320),
        (116, 16),
        (118, 32),
    ] {
        table[offset..][..2].copy_from_slice(&value.to_le_bytes());
    }
    for (offset, value) in [
        (128, 700_u64),
        (136, 18),
        (176, 0),
        (184, 0),
        (240, 0),
        (248, 0),
    ] {
        table[offset..][..8].copy_from_slice(&value.to_le_bytes());
    }
    table
}

#[test]
fn real_dumps_give_the_published_values() {
    let Some(data) = monitor_rig::test_data() else {
        return skip("the recorded data is not there");
    };
    let dump = |name| fs::read(data.join(format!("amd/gpu_metrics/{name}.bin"))).unwrap();
    let dumps = ["rx6900xt", "rx7800xt", "phoenix", "strixpoint"].map(dump);
    let recording = Sysfs::new(&dumps).run(&[]).record("sleep", &["0.5"]);
    let published = |device, metrics: &[&str]| {
        let values = first_values(&recording, device);
        metrics
            .iter()
            .map(|metric| values[metric].as_f64())
            .collect::<Vec<_>>()
    };
    let columns = [
        "temperature",
        "hotspot_temperature",
        "memory_temperature",
        "utilization",
        "power",
        "pcie_width",
        "pcie_speed",
        "sm_clock",
    ];
    assert_eq!(
        published(0, &columns),
        [56, 59, 54, 3, 36, 16, 16, 500].map(|value| Some(value.into()))
    );
    assert_eq!(
        published(1, &columns),
        [24, 31, 48, 24, 32, 16, 16, 2011].map(|value| Some(value.into()))
    );
    // The second card leaves its energy at 0, which means that it has no such counter.
    assert_eq!(
        [0, 1].map(|device| published(device, &["energy"])[0]),
        [Some(17_691_682.0 / 65536.0), None]
    );
    let clocks = dumps[..2].iter().map(|dump| {
        monitor_core::telemetry::amdgpu::Table::decode(dump)
            .unwrap()
            .clock_ns
    });
    assert_eq!(
        json!(clocks.collect::<Vec<_>>()),
        json!([533_474_291_244_u64, 2_905_311_021_620_u64])
    );
    // No values are published for the APUs. Read with the wrong layout, these would be far off.
    for apu in [2, 3] {
        let [degrees, watts] = published(apu, &["temperature", "power"])[..] else {
            unreachable!()
        };
        assert!(
            (20.0..100.0).contains(&degrees.unwrap()) && (1.0..60.0).contains(&watts.unwrap()),
            "{degrees:?} {watts:?}"
        );
    }
    assert_eq!(
        recording.count("select count(*) from metrics where metric like 'xgmi%'"),
        0
    );
}

#[test]
fn a_table_that_is_unknown_is_reported_once_and_one_that_hangs_holds_nothing_up() {
    let sysfs = Sysfs::new(&[
        instinct(),
        vec![8, 0, 1, 77, 0, 0, 0, 0],
        instinct(),
        instinct(),
    ]);
    let stuck = sysfs.card(2).join("gpu_metrics");
    fs::remove_file(&stuck).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(stuck)
            .status()
            .unwrap()
            .success()
    );
    fs::create_dir(sysfs.card(3).join("power")).unwrap();
    fs::write(sysfs.card(3).join("power/runtime_status"), "suspended\n").unwrap();

    let recording = sysfs
        .run(&["--metrics", "temp,power"])
        .record("sleep", &["1"]);
    assert_eq!(
        recording.stderr.matches("1.77").count(),
        1,
        "{}",
        recording.stderr
    );
    assert_eq!(
        recording.rows("select device, metric, count(*) > 1 from metrics where device is not null group by all order by all"),
        json!([[0, "hotspot_temperature", true], [0, "power", true]])
    );
}

const COPIES: i64 = 60;
const BYTES: i64 = 1 << 20;

fn peer_transfer() -> Recording {
    let sysfs = Sysfs::new(&[instinct(), instinct()]);
    // The rules of rocpd's check ask for over 100 samples of each series.
    let script = ["sh", "-c", r#"sleep 1; "$@" && sleep 2"#, "sh"].map(str::to_owned);
    let run = sysfs
        .run(&["--call-times"])
        .env("SIM_SYSFS", sysfs.0.path());
    let recording = start_words(
        run,
        &[&script[..], &words(&format!("hip peer {BYTES} {COPIES}"))].concat(),
    )
    .finish();
    assert!(recording.status.success(), "{}", recording.stderr);
    recording
}

#[track_caller]
fn all_hold(export: &Export, checks: &[&str]) {
    assert_eq!(
        export.rows(&format!("select ({})", checks.join("), ("))),
        json!([vec![1; checks.len()]]),
        "{checks:#?}"
    );
}

#[test]
fn a_peer_transfer_passes_the_gpu_connect_checks_and_the_links_count_its_bytes() {
    if !privileged() {
        return;
    }
    let recording = peer_transfer();
    recording.lost_nothing();
    let there = COPIES * BYTES;
    let back = COPIES * BYTES / 2;
    let period = "select median(step) / 1e6 from (select time_ns - lag(time_ns) over (partition by device order by time_ns) step from metrics where metric = 'power')";
    assert_eq!(
        recording.row(&format!("select round(({period}) / 5) * 5")),
        json!([20.0])
    );

    let trace = Export::of(&recording.path(), "perfetto");
    all_hold(
        &trace,
        &[
            "select sum(value) > 0 from counters where track like '%XGMI Read Data%'",
            "select sum(value) > 0 from counters where track like '%XGMI Write Data%'",
        ],
    );
    assert_eq!(
        trace.rows("select track, cast(max(value) - min(value) as int) moved from counters where track like '%XGMI%Data%' group by track having moved order by track"),
        json!([["GPU [0] XGMI Read Data [01]", back], ["GPU [0] XGMI Write Data [01]", there], ["GPU [1] XGMI Read Data [00]", there], ["GPU [1] XGMI Write Data [00]", back]])
    );
    trace.agrees_with_store();

    let database = Export::of(&recording.path(), "rocpd");
    let counters = ["xgmi_link_speed", "xgmi_link_width", "xgmi_read_data%", "xgmi_write_data%", "pcie_bandwidth_inst", "pcie_bandwidth_acc", "pcie_link_speed", "pcie_link_width"]
        .map(|name| format!("select count(*) > 100 from rocpd_pmc_event e join rocpd_info_pmc i on i.id = e.pmc_id where i.name like 'device_{name}'"));
    all_hold(&database, &counters.each_ref().map(String::as_str));
    all_hold(
        &database,
        &[
            "select count(*) > 100 from events_args where category = 'rocm_hip_api'",
            "select count(*) > 50 from regions where category = 'rocm_hip_api'",
            "select count(*) = 0 from regions where coalesce(category, '') = '' or name is null or duration <= 0",
            "select count(*) = 0 from events_args where coalesce(category, '') = ''",
            "select count(*) = 1 from rocpd_string where string = 'rocm_hip_api'",
            "select count(*) = 2 from rocpd_info_agent where type = 'GPU'",
            "select count(*) = 0 from rocpd_info_agent where coalesce(name, '') = ''",
            "select count(distinct symbol) >= 2 from rocpd_info_pmc where symbol glob 'Xgmi*'",
            "select count(distinct symbol) >= 2 from rocpd_info_pmc where symbol glob 'Pcie*'",
            "select count(*) >= 500 from rocpd_pmc_event",
        ],
    );
    assert_eq!(
        database.rows("select name, cast(max(counter_value) - min(counter_value) as int) moved from pmc_events where counter_name like '%data%' group by name having moved order by name"),
        json!([["device_xgmi_read_data [0] [Link 1]", back], ["device_xgmi_read_data [1] [Link 0]", there], ["device_xgmi_write_data [0] [Link 1]", there], ["device_xgmi_write_data [1] [Link 0]", back]])
    );
    database.agrees_with_store();

    let report = ask("report", &recording.path(), &["--json"]).json();
    let written = report["telemetry"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|series| series["metric"] == "xgmi_write_data");
    assert_eq!(
        written
            .map(|series| series["total"].clone())
            .collect::<Value>(),
        json!([0.0, there as f64, back as f64, 0.0])
    );
    // The samples and the work are of the same devices.
    assert_eq!(
        recording.rows(
            "select device, any_value(pci_bus_id), count(name) > 0 from devices group by all order by all"
        ),
        json!([[0, "0000:19:00.0", true], [1, "0000:66:00.0", true]])
    );
}
