//! The rows of `calls` and `waits`.

use std::num::{NonZeroU32, NonZeroU64};

use monitor_ebpf::CallEvent;
use monitor_wire::api::{ApiId, Library, Vendor, xrt};

use crate::error_names;
use crate::ids::{BootTime, CallId, ProcessId};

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
    /// The id of its Python stack.
    pub python_stack: Option<NonZeroU64>,
}

impl Call {
    /// The call that `event` reports, unless it names no known function.
    #[inline]
    pub fn new(process: ProcessId, source: Source, event: &CallEvent) -> Option<Self> {
        let known = |flag, value| (event.known & flag != 0).then_some(value);
        let start = BootTime::clamped(event.start_ns);
        let api = monitor_wire::api::by_number(event.api)?;
        let result = api.result(event.result);
        let caller = Caller {
            api: api.id,
            tid: event.tid,
            start,
            stack: None,
        };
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
            python_stack: None,
        }
    }

    /// Whose library it is a call of.
    #[inline]
    pub fn vendor(&self) -> Vendor {
        self.caller.api.api().library.vendor()
    }

    /// How long it took.
    #[inline]
    pub fn duration_ns(&self) -> Option<i64> {
        Some(self.returned?.0.ns() - self.caller.start.ns())
    }

    /// The vendor's name for its result, if that is a failure.
    #[inline]
    pub fn error(&self) -> Option<&'static str> {
        let result = self
            .returned
            .map(|(_, result)| result)
            .filter(|result| *result != 0)?;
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
