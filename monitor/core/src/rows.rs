//! The rows of the tables, as the collector makes them. Times are still on the boot clock.

mod context;

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use monitor_ebpf::CallEvent;
use monitor_wire::api::{ApiId, Library, Vendor, xrt};
use monitor_wire::cupti::{Field, Kind};

pub use self::context::{Frame, Range, Stack};
use crate::error_names;
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::{Category, Name};

/// Rows on their way to the store.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "each is the table of its name")]
pub struct Rows {
    pub activity: Vec<Activity>,
    pub calls: Vec<Call>,
    pub waits: Vec<Wait>,
    pub processes: Vec<Process>,
    pub devices: Vec<Device>,
    pub metrics: Vec<Metric>,
    pub losses: Vec<Loss>,
    pub cupti: Vec<CuptiRow>,
    pub ranges: Vec<Range>,
    pub stacks: Vec<Stack>,
}

impl Rows {
    /// The rows of all tables together.
    pub fn len(&self) -> usize {
        self.activity.len()
            + self.calls.len()
            + self.waits.len()
            + self.processes.len()
            + self.devices.len()
            + self.metrics.len()
            + self.losses.len()
            + self.cupti.len()
            + self.ranges.len()
            + self.stacks.iter().map(|stack| stack.frames.len()).sum::<usize>()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A piece of device work.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    /// Whose it is.
    pub process: ProcessId,
    /// Whose device it ran on.
    pub vendor: Vendor,
    /// The process's ordinal until the join has seen the row, and the host's index from then on.
    pub device: Option<u32>,
    /// CUPTI's id of the stream, or for HIP a number that the join gives each handle.
    pub stream: Option<u32>,
    /// Null if the vendor gave none.
    pub name: Option<Arc<Name>>,
    /// When the monitor read the record.
    pub seen: BootTime,
    /// Null if the vendor could not time it.
    pub start: Option<BootTime>,
    /// Never before `start`, and null without it.
    pub end: Option<BootTime>,
    /// The vendor's correlation id, cut to the 32 bits that its callbacks give.
    pub vendor_id: Option<NonZeroU32>,
    /// The executable graph that it was replayed from.
    pub graph_id: Option<NonZeroU32>,
    /// Its node in that graph.
    pub graph_node_id: Option<NonZeroU64>,
    /// What kind of work it is.
    pub work: Work,
    /// The id of the call that made it.
    pub id: Option<CallId>,
    /// That call, unless it was lost.
    pub caller: Option<Caller>,
    /// The innermost range at its launch, or at the capture of its node.
    pub range: Option<Arc<Name>>,
    /// What came before it on its stream.
    pub predecessor: Predecessor,
    /// The fields that the user added.
    pub extra: Box<[(&'static Field, Value)]>,
}

/// What only one kind of work has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub enum Work {
    Kernel {
        grid: Option<[u32; 3]>,
        block: Option<[u32; 3]>,
    },
    Copy {
        bytes: Option<u64>,
        direction: Option<Direction>,
        src: Option<Memory>,
        dst: Option<Memory>,
        peer: Option<u32>,
    },
    Memset {
        bytes: Option<u64>,
        dst: Option<Memory>,
    },
}

/// The `copy_kind` column: H is the host, D a device, A an array and P a peer device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "spelt out above")]
pub enum Direction {
    HtoD,
    DtoH,
    HtoA,
    AtoH,
    AtoA,
    AtoD,
    DtoA,
    DtoD,
    HtoH,
    PtoP,
}

/// The `src_memory` and `dst_memory` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the vendors' own terms")]
pub enum Memory {
    Pageable,
    Pinned,
    Device,
    Array,
    Managed,
    DeviceStatic,
    ManagedStatic,
    /// Pinned, or a staging buffer for pageable memory. HSA does not say which.
    Host,
}

/// The call behind a piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The function.
    pub api: ApiId,
    /// The thread.
    pub tid: u32,
    /// When it was entered.
    pub start: BootTime,
    /// The id of its [`Stack`].
    pub stack: Option<NonZeroU64>,
}

/// The earlier work of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// The record came too late to tell, or has no time.
    Unknown,
    /// There was none.
    None,
    /// It ended then.
    Ended(BootTime),
}

/// The value of a CUPTI field.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "plain types")]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(Arc<Name>),
    Time(BootTime),
}

impl Activity {
    /// The time by which the row is sorted and dated.
    pub fn time(&self) -> BootTime {
        self.start.unwrap_or(self.seen)
    }

    /// How long it ran.
    pub fn duration_ns(&self) -> Option<i64> {
        Some(self.end?.ns() - self.start?.ns())
    }

    /// From the entry of the call to the start of the work. Skew between the clocks can make it negative.
    pub fn launch_delay_ns(&self) -> Option<i64> {
        Some(self.start?.ns() - self.caller?.start.ns())
    }

    /// The part of the launch delay that was spent behind earlier work of the stream.
    pub fn queue_delay_ns(&self) -> Option<i64> {
        let launch_delay = self.launch_delay_ns()?.max(0);
        match self.predecessor {
            Predecessor::Unknown => None,
            Predecessor::None => Some(0),
            Predecessor::Ended(end) => Some((end.ns() - self.caller?.start.ns()).clamp(0, launch_delay)),
        }
    }

    /// What the time was spent on.
    pub fn category(&self) -> Category {
        self.name.as_ref().map_or(Category::Compute, |name| name.category)
    }
}

impl Work {
    /// The `kind` column.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Kernel { .. } => "kernel",
            Self::Copy { .. } => "memcpy",
            Self::Memset { .. } => "memset",
        }
    }

    /// The bytes copied or set.
    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Kernel { .. } => None,
            Self::Copy { bytes, .. } | Self::Memset { bytes, .. } => *bytes,
        }
    }
}

impl Direction {
    /// The `copy_kind` column.
    pub fn as_str(self) -> &'static str {
        ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"][self as usize]
    }
}

impl Memory {
    /// The column's text.
    pub fn as_str(self) -> &'static str {
        ["pageable", "pinned", "device", "array", "managed", "device_static", "managed_static", "host"]
            [self as usize]
    }
}

/// Who reported a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A uprobe.
    Probe,
    /// The hook.
    Hook,
}

/// An API call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    /// Whose it is.
    pub process: ProcessId,
    /// Who reported it.
    pub source: Source,
    /// Its correlation id.
    pub id: CallId,
    /// The function, the thread and the start.
    pub caller: Caller,
    /// When it returned, and what.
    pub returned: Option<(BootTime, i32)>,
    /// The vendor's correlation id.
    pub vendor_id: Option<NonZeroU32>,
    /// Whether it was captured into a graph. Only the hook can tell.
    pub captured: Option<bool>,
    /// The host's index of the device that its work ran on.
    pub device: Option<u32>,
    /// The vendor's id of its stream.
    pub stream: Option<u32>,
    /// The stream argument.
    pub stream_handle: Option<u64>,
    /// Bytes copied, set or allocated.
    pub bytes: Option<u64>,
    /// The address written, allocated or freed.
    pub address: Option<u64>,
}

impl Call {
    /// The call that `event` reports, unless it names no known function.
    pub fn new(process: ProcessId, source: Source, event: &CallEvent) -> Option<Self> {
        let known = |flag, value| (event.known & flag != 0).then_some(value);
        let start = BootTime::clamped(event.start_ns);
        let api = monitor_wire::api::by_number(event.api)?;
        let result =
            if api.library == Library::Xrt { xrt::result(&api.name, event.result) } else { event.result };
        let caller = Caller { api: api.id, tid: event.tid, start, stack: None };
        Some(Self {
            returned: known(CallEvent::RETURNED, event.end_ns)
                .map(|end| (BootTime::clamped(end).max(start), result)),
            stream_handle: known(CallEvent::STREAM, event.stream),
            bytes: known(CallEvent::BYTES, event.bytes),
            address: known(CallEvent::ADDRESS, event.address),
            ..Self::entered(process, source, CallId(event.id), caller)
        })
    }

    /// A call of which only the entry is known.
    #[inline]
    pub fn entered(process: ProcessId, source: Source, id: CallId, caller: Caller) -> Self {
        Self {
            process,
            source,
            id,
            caller,
            returned: None,
            vendor_id: None,
            captured: None,
            device: None,
            stream: None,
            stream_handle: None,
            bytes: None,
            address: None,
        }
    }

    /// Whose library it is a call of.
    pub fn vendor(&self) -> Vendor {
        self.caller.api.api().library.vendor()
    }

    /// How long it took.
    pub fn duration_ns(&self) -> Option<i64> {
        Some(self.returned?.0.ns() - self.caller.start.ns())
    }

    /// The vendor's name for its result, if that is a failure.
    pub fn error(&self) -> Option<&'static str> {
        let result = self.returned.map(|(_, result)| result).filter(|result| *result != 0)?;
        let names = match self.caller.api.api().library {
            Library::CudaDriver => error_names::CUDA_DRIVER,
            Library::CudaRuntime => error_names::CUDA_RUNTIME,
            Library::Hip => error_names::HIP,
            Library::Hsa => error_names::HSA,
            Library::Xrt => xrt::ERRORS,
        };
        Some(
            names
                .binary_search_by_key(&result, |(code, _)| *code)
                .map_or("unknown error", |index| names[index].1),
        )
    }
}

/// A call that was still open at some moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// The moment.
    pub time: BootTime,
    /// The call.
    pub call: Call,
}

/// A watched process as it is now.
#[derive(Clone, Debug)]
pub struct Presence {
    /// Its latest row.
    pub row: Process,
    /// Its user.
    pub uid: u32,
    /// Whether it may have been inside a call before the watch began.
    pub was_found_running: bool,
    /// The calls that it is in.
    pub open_calls: Vec<Call>,
    /// Its launches that have not been reported.
    pub outstanding: Vec<Outstanding>,
    /// Device memory that it has allocated and not freed.
    pub allocated_bytes: u64,
}

/// The launches of one stream whose work has not been reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outstanding {
    /// The host's index, if the stream has ever finished work.
    pub device: Option<u32>,
    /// The stream's id, if that is known.
    pub stream: Option<u32>,
    /// How many there are.
    pub count: u64,
    /// When the first was made.
    pub oldest: BootTime,
}

/// How much is known of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// Probes and hook: everything.
    Full,
    /// Calls, but no device times.
    Probes,
    /// Device work, and the calls that the hook sees.
    Hook,
    /// Neither works. Only the reason is known.
    None,
}

impl Coverage {
    /// The `coverage` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Probes => "probes",
            Self::Hook => "hook",
            Self::None => "none",
        }
    }
}

/// The state of a process after a change.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Process {
    pub time: BootTime,
    pub id: ProcessId,
    pub ns_pid: Option<i32>,
    pub command: String,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub job: Option<String>,
    pub rank: Option<i64>,
    pub world_size: Option<i64>,
    pub coverage: Coverage,
    pub coverage_reason: Option<String>,
    pub library_version: Option<String>,
    pub start: BootTime,
    pub end: Option<BootTime>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

/// A device.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Device {
    pub time: BootTime,
    pub vendor: Vendor,
    pub device: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub pci_bus_id: Option<String>,
    pub memory_bytes: Option<u64>,
    pub driver_version: Option<String>,
}

/// A sample.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Metric {
    pub time: BootTime,
    pub vendor: Option<Vendor>,
    pub device: Option<u32>,
    pub process: Option<ProcessId>,
    pub metric: &'static str,
    pub link: Option<u32>,
    pub value: f64,
    pub unit: &'static str,
}

/// Records that were lost.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Loss {
    pub time: BootTime,
    pub process: Option<ProcessId>,
    pub stage: &'static str,
    pub reason: &'static str,
    pub count: Option<u64>,
}

/// A CUPTI record that is neither device work nor a sample. Each kind has a table of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct CuptiRow {
    /// Its start, or else when the monitor read it.
    pub time: BootTime,
    /// Whose it is.
    pub process: ProcessId,
    /// Its kind.
    pub kind: Kind,
    /// As [`Activity::device`].
    pub device: Option<u32>,
    /// The function, for API records.
    pub api: Option<Arc<str>>,
    /// The other fields.
    pub values: Box<[(&'static Field, Value)]>,
}
