//! What the writer does about a store that fails or is deleted, over hours and days.

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use monitor_core::rows::{Coverage, Frame, Metric, Process, Rows, Stack};
use monitor_wire::cupti::Selection;
use polars_io::prelude::{ParquetReader, SerReader};

use super::context::MAX_OVERDUE_ROWS;
use super::*;
use crate::frames::Framer;

/// The host boots at midnight of 2026-12-25.
const OFFSET: UnixOffset = UnixOffset(1_798_156_800_000_000_000);
const DAY: u64 = 24 * 60;

fn minute(n: u64) -> BootTime {
    BootTime::clamped(1) + Duration::from_mins(n)
}

fn id(key: i64) -> ProcessId {
    ProcessId { key, pid: 1 }
}

fn process(key: i64, end: Option<BootTime>) -> Process {
    Process {
        time: minute(0),
        id: id(key),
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
        start: minute(0),
        end,
        exit_code: None,
        signal: None,
    }
}

/// A process with one stack.
fn job(key: i64, end: Option<BootTime>) -> Rows {
    let frame = Frame {
        address: Some(1),
        line: None,
        function: None,
        module: None,
    };
    Rows {
        processes: vec![process(key, end)],
        stacks: vec![Stack {
            time: minute(0),
            process: id(key),
            id: NonZeroU64::MIN,
            frames: vec![frame],
        }],
        ..Rows::default()
    }
}

fn sample(key: i64, time: BootTime) -> Rows {
    let metric = Metric {
        time,
        vendor: None,
        device: None,
        process: Some(id(key)),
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

struct Rig {
    writer: FrameWriter,
    framer: Framer,
    store: PathBuf,
    _parent: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("store");
        let store = Store::open(&path, Some("box")).unwrap();
        let framer = Framer::new(&Selection::default(), OFFSET);
        Self {
            writer: FrameWriter::new(Some(store), framer.empty_frames()).unwrap(),
            framer,
            store: path,
            _parent: parent,
        }
    }

    /// Returns the reasons and counts of what the flush has lost.
    fn flush(&mut self, rows: &Rows, now: BootTime) -> Vec<(&'static str, Option<u64>)> {
        self.writer.add(self.framer.convert(rows));
        self.writer.flush(now);
        self.writer.wait_for_disk();
        let losses = self.writer.take_losses(now);
        self.writer.wait_for_disk();
        losses
            .iter()
            .map(|loss| (loss.reason, loss.count))
            .collect()
    }

    fn block(&self) {
        fs::remove_dir_all(&self.store).unwrap();
        fs::write(&self.store, "in the way").unwrap();
    }

    /// The process of each row under a day of December.
    fn processes_in(&self, table: &str, day: u32) -> Vec<i64> {
        let folder = self
            .store
            .join(format!("{table}/date=2026-12-{day}/host=box"));
        let mut keys = Vec::new();
        for entry in fs::read_dir(folder).unwrap() {
            let file = File::open(entry.unwrap().path()).unwrap();
            let frame = ParquetReader::new(file).finish().unwrap();
            keys.extend(frame["process"].i64().unwrap().into_no_null_iter());
        }
        keys.sort_unstable();
        keys
    }
}

#[test]
fn a_job_that_ends_early_in_a_long_outage_is_written_once_after_it() {
    let mut rig = Rig::new();
    rig.block();
    assert_eq!(rig.flush(&job(1, Some(minute(0))), minute(1)), []);
    for n in [10, 100, 2 * DAY] {
        assert_eq!(rig.flush(&Rows::default(), minute(n)), []);
    }
    fs::remove_file(&rig.store).unwrap();
    for n in 1..4 {
        assert_eq!(rig.flush(&Rows::default(), minute(2 * DAY + n)), []);
    }
    assert_eq!(rig.processes_in("processes", 25), [1]);
    assert_eq!(rig.processes_in("stacks", 25), [1]);
    assert!(rig.writer.context.processes().is_empty());
}

#[test]
fn ended_processes_beyond_the_bound_are_counted_as_lost() {
    let mut rig = Rig::new();
    rig.block();
    let keys = 0..MAX_OVERDUE_ROWS as i64 + 5;
    let rows = Rows {
        processes: keys.map(|key| process(key, Some(minute(0)))).collect(),
        ..Rows::default()
    };
    rig.flush(&rows, minute(1));
    fs::remove_file(&rig.store).unwrap();
    assert_eq!(
        rig.flush(&Rows::default(), minute(10)),
        [("write failed: other tables", Some(5))]
    );
    assert_eq!(rig.processes_in("processes", 25).len(), MAX_OVERDUE_ROWS);
}

#[test]
fn a_deletion_brings_back_the_running_jobs_once_and_no_others() {
    let mut rig = Rig::new();
    rig.flush(&job(1, None), minute(1));
    rig.flush(&job(2, Some(minute(1))), minute(2));
    rig.flush(&Rows::default(), minute(20));
    fs::remove_dir_all(&rig.store).unwrap();
    assert_eq!(
        rig.flush(&job(3, None), minute(21)),
        [("files deleted", None)]
    );
    assert_eq!(rig.flush(&sample(1, minute(22)), minute(22)), []);
    assert_eq!(rig.processes_in("stacks", 25), [1, 3]);
    let mut processes = rig.processes_in("processes", 25);
    processes.dedup();
    assert_eq!(processes, [1, 3]);
}

#[test]
fn deleting_an_old_date_is_no_loss_and_a_late_row_brings_its_process_back() {
    let mut rig = Rig::new();
    rig.flush(&job(1, None), minute(1));
    let tomorrow = minute(DAY + 120);
    rig.flush(&sample(1, tomorrow), tomorrow);
    let old = rig.store.join("processes/date=2026-12-25");
    fs::remove_dir_all(&old).unwrap();
    assert_eq!(rig.flush(&sample(1, tomorrow), tomorrow), []);
    assert!(!old.exists());

    rig.flush(&sample(1, minute(5)), tomorrow);
    rig.flush(&Rows::default(), tomorrow);
    assert_eq!(rig.processes_in("processes", 25), [1]);
    assert_eq!(rig.processes_in("processes", 26), [1]);
}
