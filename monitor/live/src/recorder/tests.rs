//! The recorder, from rows to files and the summary.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use monitor_core::rows::{Coverage, Device, Metric, Process};
use monitor_wire::api::Vendor;
use polars_io::prelude::{ParquetReader, SerReader};

use super::*;

const PROCESS: ProcessId = ProcessId { key: 7, pid: 8 };
/// Puts midnight of 2026-12-25 at 100 seconds after boot.
const OFFSET: UnixOffset = UnixOffset(1_798_156_700_000_000_000);

fn second(n: u64) -> BootTime {
    BootTime::clamped(0) + Duration::from_secs(n)
}

fn recorder(folder: &Path) -> Recorder {
    Recorder::new(
        Some(Store::open(folder, Some("box")).unwrap()),
        &Selection::default(),
        true,
        OFFSET,
    )
    .unwrap()
}

fn sample(time: BootTime) -> Rows {
    let metric = Metric {
        time,
        vendor: None,
        device: None,
        process: Some(PROCESS),
        metric: "m",
        link: None,
        value: 1.0,
        unit: "s",
    };
    Rows {
        metrics: vec![metric],
        ..Rows::default()
    }
}

fn column(folder: &Path, table: &str, date: &str, name: &str) -> Vec<i64> {
    let mut files: Vec<_> = fs::read_dir(folder.join(format!("{table}/date={date}/host=box")))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let read = |path| {
        ParquetReader::new(File::open(path).unwrap())
            .finish()
            .unwrap()
    };
    files
        .into_iter()
        .flat_map(|path| {
            read(path)[name]
                .i64()
                .unwrap()
                .into_no_null_iter()
                .collect::<Vec<_>>()
        })
        .collect()
}

#[test]
fn rows_split_at_midnight_and_their_process_and_device_follow() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = recorder(folder.path());
    let time = second(90);
    let process = Process {
        time,
        id: PROCESS,
        ns_pid: None,
        command: "train".to_owned(),
        container: None,
        pod: None,
        job: None,
        rank: None,
        world_size: None,
        coverage: Coverage::Full,
        coverage_reason: None,
        library_version: None,
        start: time,
        end: None,
        exit_code: None,
        signal: None,
    };
    let device = Device {
        time,
        vendor: Vendor::Nvidia,
        device: 3,
        uuid: None,
        name: None,
        pci_bus_id: None,
        memory_bytes: None,
        driver_version: None,
    };
    recorder.add(Rows {
        processes: vec![process],
        devices: vec![device],
        ..Rows::default()
    });
    for n in [101, 99, 95] {
        recorder.add(sample(second(n)));
    }
    recorder.flush(second(102), OFFSET);
    recorder.add(sample(second(103)));
    recorder.finish(second(104)).unwrap();

    let unix = |seconds: &[u64]| {
        seconds
            .iter()
            .map(|n| second(*n).unix(OFFSET))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        column(folder.path(), "metrics", "2026-12-24", "time_ns"),
        unix(&[95, 99])
    );
    assert_eq!(
        column(folder.path(), "metrics", "2026-12-25", "time_ns"),
        unix(&[101, 103])
    );
    for date in ["2026-12-24", "2026-12-25"] {
        assert_eq!(column(folder.path(), "processes", date, "process"), [7]);
        assert_eq!(column(folder.path(), "devices", date, "device"), [3]);
    }
}

#[test]
fn a_step_of_the_wall_clock_is_followed_and_noise_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = recorder(folder.path());
    for change in [500, 60_000_000_000, 0] {
        recorder.add(sample(second(200)));
        recorder.flush(second(201), UnixOffset(OFFSET.0 + change));
        recorder.writer.wait_for_disk();
    }
    let time = second(200).unix(OFFSET);
    assert_eq!(
        column(folder.path(), "metrics", "2026-12-25", "time_ns"),
        [time, time, time + 60_000_000_000]
    );
}

#[test]
fn rows_that_cannot_be_written_are_counted_once_the_store_is_back() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("store");
    let mut recorder = recorder(&folder);
    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "in the way").unwrap();
    for n in 200..203 {
        recorder.add(sample(second(n)));
        recorder.flush(second(n), OFFSET);
        recorder.writer.wait_for_disk();
    }
    fs::remove_file(&folder).unwrap();
    recorder.add(sample(second(203)));
    let summary = recorder.finish(second(204)).unwrap();

    assert_eq!(column(&folder, "metrics", "2026-12-25", "time_ns").len(), 1);
    assert_eq!(column(&folder, "losses", "2026-12-25", "count"), [3]);
    assert_eq!(
        summary.losses[&("store", "write failed: other tables")],
        Some(3)
    );
}
