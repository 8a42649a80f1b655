//! Tests the housekeeper on real folders.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use polars_core::prelude::*;
use polars_io::prelude::*;
use tempfile::TempDir;

use super::folder::Folder;
use super::journal::{Replacement, Step};
use super::listing::Stage;
use super::names::Name;
use super::upload_log::UploadLog;
use super::*;
use crate::partition::Partition;
use crate::store::{DAY_NS, Date};

const LIMITS: Limits = Limits {
    max_disk: 1 << 30,
    retain: Duration::from_hours(48),
    retain_stats: Duration::from_hours(240),
};
const FOLDER: &str = "calls/date=1970-01-01/host=box";

fn open() -> (TempDir, Store) {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), Some("box")).unwrap();
    fs::create_dir_all(root.path().join(FOLDER)).unwrap();
    (root, store)
}

/// Two rows, of two processes.
fn frame(time: i64) -> DataFrame {
    let list = Series::new("".into(), [time, 7]);
    df!(
        "process" => [1_i64, 2],
        "start_ns" => [time; 2],
        "api" => [Some("launch"), None],
        "list" => [list.clone(), list],
    )
    .unwrap()
}

fn encode(frame: DataFrame) -> Vec<u8> {
    let mut bytes = Vec::new();
    crate::parquet::write(&mut bytes, [Ok(frame)], &["start_ns".into()]).unwrap();
    bytes
}

fn name(time_ns: i64) -> Name {
    Name {
        time_ns,
        pid: 1,
        level: 0,
    }
}

fn put(store: &Store, time: i64, bytes: &[u8]) -> PathBuf {
    let path = store.root.join(FOLDER).join(name(time).text("box"));
    fs::write(&path, bytes).unwrap();
    path
}

fn fill(store: &Store, times: std::ops::Range<i64>) {
    for time in times {
        put(store, time, &encode(frame(time)));
    }
}

fn pass(store: &Store, now_ns: i64) {
    let signal = Arc::new(Signal::new(u64::MAX));
    MaintenancePass::new(store, LIMITS, signal, None).run(now_ns, false);
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The times of the first process's rows, in every file of the partition.
fn times(store: &Store) -> Vec<i64> {
    let mut times = Vec::new();
    for path in files(&store.root.join(FOLDER)) {
        let frame = ParquetReader::new(File::open(path).unwrap())
            .finish()
            .unwrap();
        times.extend(
            frame["start_ns"]
                .i64()
                .unwrap()
                .iter()
                .flatten()
                .take(frame.height() / 2),
        );
    }
    times.sort_unstable();
    times
}

fn start(root: &Path, host: &str) -> Result<Housekeeper, StoreError> {
    let mut store = Store::open(root, Some(host)).unwrap();
    Housekeeper::start(&mut store, LIMITS, None)
}

fn eventually(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_merged_file_is_what_one_write_would_have_made() {
    let (root, store) = open();
    put(&store, 0, &encode(frame(0).clear()));
    for time in 1..=20 {
        put(&store, time, &encode(frame(100 - time)));
    }
    pass(&store, DAY_NS);

    let mut expected = frame(0).clear();
    for row in 0..40 {
        expected
            .vstack_mut(&frame(80 + row % 20).slice(row / 20, 1))
            .unwrap();
    }
    let merged = root.path().join(FOLDER).join("20-box-1.m1.parquet");
    assert_eq!(
        files(&root.path().join(FOLDER)),
        std::slice::from_ref(&merged)
    );
    assert_eq!(
        ParquetReader::new(File::open(&merged).unwrap())
            .finish()
            .unwrap(),
        expected
    );
    assert_eq!(
        fs::read(merged).unwrap(),
        encode(expected),
        "encodings and footer"
    );
}

#[test]
fn odd_files_stay_out_of_a_merge() {
    let (root, store) = open();
    fill(&store, 0..3);
    let mut bad_pages = encode(frame(3));
    bad_pages[4..60].fill(0xff);
    let mut unversioned = Vec::new();
    ParquetWriter::new(&mut unversioned)
        .finish(&mut frame(4))
        .unwrap();
    let other_columns = encode(frame(5).drop("api").unwrap());
    let odd = [bad_pages, unversioned, other_columns, b"PAR1".to_vec()];
    let paths: Vec<_> = (3..)
        .zip(&odd)
        .map(|(time, bytes)| put(&store, time, bytes))
        .collect();
    pass(&store, DAY_NS);

    assert_eq!(files(&root.path().join(FOLDER)).len(), 5);
    for (path, bytes) in paths.iter().zip(odd) {
        assert_eq!(fs::read(path).unwrap(), bytes);
        fs::remove_file(path).unwrap();
    }
    assert_eq!(times(&store), [0, 1, 2]);
}

#[test]
fn every_crash_point_leaves_each_row_once() {
    // The steps taken, whether the last was cut short, and the inputs removed.
    let points = [
        (1, true, 0),
        (1, false, 0),
        (2, true, 0),
        (2, false, 0),
        (3, false, 0),
        (3, false, 1),
        (3, false, 3),
    ];
    for (steps, is_torn, removed) in points {
        let (root, mut store) = open();
        fill(&store, 0..3);
        let paths = files(&root.path().join(FOLDER));
        let mut merge = merge::Merge::default();
        for path in &paths {
            merge.add(fs::read(path).unwrap()).unwrap();
        }
        let merged = merge.finish().unwrap();
        let inputs = vec![name(0), name(1), name(2)];
        let partition = Partition::new("calls", Date(0)).unwrap();
        let replacement = Replacement {
            partition,
            output: Name::merged(&inputs).unwrap(),
            inputs,
        };
        for step in &Step::ALL[..steps] {
            replacement
                .take(*step, &Folder::open(root.path()).unwrap(), "box", &merged)
                .unwrap();
        }
        if is_torn {
            let path = root
                .path()
                .join(STATE)
                .join(["box.merged", "box.journal"][steps - 1]);
            File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_len(60)
                .unwrap();
        }
        for path in &paths[..removed] {
            fs::remove_file(path).unwrap();
        }
        assert!(times(&store).len() >= 3, "every visible file is whole");

        let forever = Limits {
            retain: Duration::MAX,
            ..LIMITS
        };
        drop(Housekeeper::start(&mut store, forever, None).unwrap());
        assert_eq!(times(&store), [0, 1, 2], "after {steps} steps");
        assert_eq!(
            files(&root.path().join(STATE)).len(),
            1,
            "only the lock is left"
        );
    }
}

#[test]
fn when_a_merge_cannot_be_written_nothing_is_lost_and_files_still_age() {
    let (root, store) = open();
    fill(&store, 0..3);
    fs::write(root.path().join(STATE), "in the way").unwrap();
    pass(&store, DAY_NS);
    assert_eq!(times(&store), [0, 1, 2]);
    pass(&store, 3 * DAY_NS);
    assert!(files(&root.path().join("calls")).is_empty());
}

#[test]
fn only_this_hosts_own_files_are_deleted() {
    let (root, store) = open();
    let (elsewhere, linked) = open();
    fill(&store, 0..1);
    let target = put(&linked, 1, b"");
    let kept = [
        "calls/date=1970-01-01/host=box/notes.parquet",
        "calls/date=1970-01-01/host=box/1-other-1.parquet",
        "calls/date=1970-01-01/host=other/1-other-1.parquet",
        "mine/date=1970-01-01/host=box/1-box-1.parquet",
    ]
    .map(|path| root.path().join(path));
    for path in &kept {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    symlink(&target, root.path().join(FOLDER).join("2-box-1.parquet")).unwrap();
    symlink(elsewhere.path().join("calls"), root.path().join("activity")).unwrap();
    symlink(
        elsewhere.path().join("calls/date=1970-01-01"),
        root.path().join("calls/date=1970-01-02"),
    )
    .unwrap();
    fs::write(root.path().join(".staging/1-box-1"), "").unwrap();
    pass(&store, 100 * DAY_NS);

    assert!(kept.iter().all(|path| path.exists()) && target.exists());
    assert_eq!(files(&root.path().join(FOLDER)).len(), 3);
    assert!(files(&root.path().join(".staging")).is_empty());
}

#[test]
fn a_second_housekeeper_is_refused_unless_it_is_another_hosts() {
    let (root, mut store) = open();
    let first = Housekeeper::start(&mut store, LIMITS, None).unwrap();
    let message = start(root.path(), "box").unwrap_err().to_string();
    assert!(message.contains(&format!(
        "(pid {}) already keeps {}",
        std::process::id(),
        root.path().display()
    )));
    start(root.path(), "other").unwrap();
    let stopping = Instant::now();
    drop(first);
    assert!(stopping.elapsed() < Duration::from_secs(10));
    start(root.path(), "box").unwrap();
}

#[test]
fn a_claim_that_no_lock_follows_only_delays_a_housekeeper() {
    let (root, store) = open();
    // This lock is never restored, as if its holder were stopped.
    let (mut first, _) = StoreLock::take(&store).unwrap();
    fs::remove_dir_all(root.path()).unwrap();
    let _second = start(root.path(), "box").unwrap();
    assert!(matches!(first.restore(), Err(StoreError::Locked { .. })));
}

#[test]
fn deleted_upload_logs_are_written_again() {
    let (root, store) = open();
    fill(&store, 0..1);
    let folder = Folder::open(root.path()).unwrap();
    let partition = Partition::new("calls", Date(0)).unwrap();
    UploadLog::of(&folder, "box", &partition)
        .record(&[name(0)], Stage::Shipped)
        .unwrap();
    let log = root.path().join(STATE).join("box.calls.1970-01-01.ship");
    let before = fs::read(&log).unwrap();
    let signal = Arc::new(Signal::new(u64::MAX));
    let mut pass = MaintenancePass::new(&store, LIMITS, signal.clone(), None);
    pass.run(DAY_NS, false);

    fs::remove_dir_all(root.path().join(STATE)).unwrap();
    signal.note_logs_deleted();
    pass.run(DAY_NS, false);
    assert_eq!(fs::read(&log).unwrap(), before);
}

#[test]
fn writing_wakes_the_housekeeper_to_make_room() {
    let (root, mut store) = open();
    let _housekeeper = Housekeeper::start(
        &mut store,
        Limits {
            max_disk: 20_000,
            ..LIMITS
        },
        None,
    )
    .unwrap();
    store.write("losses", Date(0), [Ok(frame(0))], &[]).unwrap();
    // One date each, so that merging cannot make the room.
    for day in 0..40 {
        store
            .write("calls", Date(day), [Ok(frame(day))], &[])
            .unwrap();
    }
    eventually(|| files(&root.path().join("calls")).len() < 20);
    assert!(store.has_table("losses") && root.path().join("calls/date=1970-02-09").exists());
}

#[test]
fn the_writer_survives_the_removal_of_empty_folders() {
    let (root, store) = open();
    let partition = Partition::new("calls", Date(0)).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..200 {
                store
                    .write("calls", Date(0), [Ok(frame(0).clear())], &[])
                    .unwrap();
                fs::remove_file(&files(&root.path().join(FOLDER))[0]).unwrap();
            }
        });
        let folder = Folder::open(root.path()).unwrap();
        while !writer.is_finished() {
            folder.remove_partition_if_empty(&partition, "box");
            thread::sleep(Duration::from_micros(50));
        }
    });
}

#[test]
fn files_merge_only_within_their_stage_and_a_torn_entry_counts_for_nothing() {
    let (root, store) = open();
    fill(&store, 0..9);
    let folder = Folder::open(root.path()).unwrap();
    let partition = Partition::new("calls", Date(0)).unwrap();
    let log = UploadLog::of(&folder, "box", &partition);
    log.record(&(0..5).map(name).collect::<Vec<_>>(), Stage::Sealed)
        .unwrap();
    log.record(&[name(3)], Stage::Shipped).unwrap();
    let path = root.path().join(STATE).join("box.calls.1970-01-01.ship");
    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(path.metadata().unwrap().len() - 1)
        .unwrap();
    log.record(
        &(0..3).chain(5000..7000).map(name).collect::<Vec<_>>(),
        Stage::Shipped,
    )
    .unwrap();

    // Twice, since a merge must keep its stage. The second pass reads a log from which the first
    // has dropped the files that are gone.
    for _ in 0..2 {
        pass(&store, DAY_NS);
        let names: Vec<_> = files(&root.path().join(FOLDER))
            .iter()
            .map(|path| path.file_name().unwrap().to_owned())
            .collect();
        assert_eq!(
            names,
            [
                "2-box-1.m1.parquet",
                "3-box-1.parquet",
                "4-box-1.parquet",
                "8-box-1.m1.parquet"
            ]
        );
        assert!(path.metadata().unwrap().len() < 100);
    }
    assert_eq!(times(&store), (0..9).collect::<Vec<_>>());
    pass(&store, 3 * DAY_NS);
    assert!(!path.exists());
}
