//! Writes the store of a job of four minutes in no time, with the monitor's own writer.

use std::sync::Arc;

use monitor_core::ids::{BootTime, CallId, ProcessId, UnixOffset};
use monitor_core::name::Name;
use monitor_core::rows::{
    Activity, Call, Caller, Coverage, Loss, Predecessor, Process, Rows, Source, Work,
};
use monitor_store::{FrameWriter, Framer};
use monitor_wire::api::{self, Vendor};
use monitor_wire::cupti::Selection;
use monitor_wire::loss::Reason;

use crate::harness::Store;

pub const SECOND: i64 = 1_000_000_000;
const SECONDS: u64 = 240;
const FLUSH_SECONDS: u64 = 20;
/// 2026-12-25 00:00 UTC.
const BOOT_NS: i64 = 1_798_156_800 * SECOND;
/// The job starts on a full minute.
const START_SECOND: u64 = 60;
const PROCESS: ProcessId = ProcessId { key: 1, pid: 100 };

fn at(second: u64) -> BootTime {
    BootTime::clamped((START_SECOND + second) * SECOND as u64)
}

/// A second of the job, as `--since` takes it.
pub fn unix_time(second: u64) -> String {
    at(second).unix(UnixOffset(BOOT_NS)).to_string()
}

/// Records a job that runs one kernel of a second after another. `change` gets each second's rows
/// before they are written. Each table gets a file for every 20 s.
pub fn record(change: impl Fn(u64, &mut Rows)) -> Store {
    let folder = Store::new();
    let store = monitor_store::Store::open(&folder.path(), Some("node1")).unwrap();
    let mut framer = Framer::new(&Selection::default(), UnixOffset(BOOT_NS));
    let mut writer = FrameWriter::new(Some(store), framer.empty_frames()).unwrap();
    for second in 0..SECONDS {
        let mut rows = launch(second);
        if second == 0 {
            rows.processes.push(process(0, Coverage::Full));
        }
        if second + 1 == SECONDS {
            rows.processes.push(Process {
                end: Some(at(SECONDS)),
                exit_code: Some(0),
                ..process(SECONDS, Coverage::Full)
            });
        }
        change(second, &mut rows);
        writer.add(framer.convert(&rows));
        if (second + 1) % FLUSH_SECONDS == 0 {
            writer.flush(at(second + 1));
        }
    }
    writer.finish(at(SECONDS));
    folder
}

/// The job's row after a change of its coverage.
pub fn process(second: u64, coverage: Coverage) -> Process {
    Process {
        time: at(second),
        id: PROCESS,
        ns_pid: None,
        command: "train".to_owned(),
        container: None,
        pod: None,
        job: Some("steady".to_owned()),
        rank: None,
        world_size: None,
        coverage,
        coverage_reason: (coverage != Coverage::Full).then(|| "a profiler has CUPTI".to_owned()),
        library_version: None,
        start: at(0),
        end: None,
        exit_code: None,
        signal: None,
    }
}

/// A loss of the job's records, or else of the whole host's if their number is unknown.
pub fn loss(second: u64, reason: Reason, count: Option<u64>) -> Loss {
    Loss::new(at(second), count.map(|_| PROCESS), reason, count)
}

fn launch(second: u64) -> Rows {
    let id = CallId(second + 1);
    let caller = Caller {
        api: api::by_name("cuLaunchKernel").unwrap().id,
        tid: 100,
        start: at(second),
        stack: None,
    };
    let work = Activity {
        process: PROCESS,
        vendor: Vendor::Nvidia,
        device: Some(0),
        stream: Some(7),
        name: Some(Arc::new(Name::of_kernel(b"step"))),
        seen: at(second + 1),
        start: Some(at(second)),
        end: Some(at(second + 1)),
        vendor_id: None,
        graph_id: None,
        graph_node_id: None,
        work: Work::Kernel {
            grid: None,
            block: None,
        },
        id: Some(id),
        caller: Some(caller),
        range: None,
        python_stack: None,
        predecessor: Predecessor::Ended(at(second)),
        extra: Box::default(),
    };
    Rows {
        calls: vec![Call::entered(PROCESS, Source::Probe, id, caller)],
        activity: vec![work],
        ..Rows::default()
    }
}
