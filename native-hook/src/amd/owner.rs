//! Which call a piece of work belongs to. HSA has no correlation id, so the probe's is all there
//! is.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use monitor_ebpf::CallEvent;
use monitor_wire::api::{self, Api, Class};
use monitor_wire::loss::Loss;
use monitor_wire::now_ns;
use monitor_wire::record::Call;

use crate::mailbox::InProgress;
use crate::ranges::{self, Announced};
use crate::{call_ids, link, python};

static USES_HIP: AtomicBool = AtomicBool::new(false);

/// One launch makes at most this many submissions: its kernel, and barriers around it.
const SUBMISSIONS_PER_LAUNCH: u8 = 4;

thread_local! {
    /// From the thread's last submission without launch probes: the id that was in its slot, and
    /// how many more submissions may belong to a launch that began before the probes came back.
    static UNPROBED: Cell<(Option<u64>, u8)> = const { Cell::new((None, 0)) };
}

/// Whether a probe has seen the launch that this thread is in, if it is in one. The probes may have
/// come back after the thread had entered it.
#[inline]
fn is_launch_probed(call: Option<InProgress>) -> bool {
    let id = call.map(|call| call.id);
    if !call_ids::launches_are_probed() {
        UNPROBED.set((id, SUBMISSIONS_PER_LAUNCH));
        return false;
    }
    let (old_id, left) = UNPROBED.get();
    if left == 0 {
        return true;
    }
    let has_new_id = id.is_some() && id != old_id;
    UNPROBED.set((old_id, if has_new_id { 0 } else { left - 1 }));
    has_new_id
}

pub(super) fn set_uses_hip(uses_hip: bool) {
    USES_HIP.store(uses_hip, Relaxed);
}

/// What the submitting thread was doing. For a packet this is taken when its slot is reserved:
/// streams share queues, so the thread that rings the doorbell may be another.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    origin: Origin,
    range: Option<Announced>,
    python: Option<python::Origin>,
    tid: u32,
}

#[derive(Clone, Copy)]
enum Origin {
    /// A return-probed call, which owns all that is submitted until it returns.
    Open(u64),
    /// A launch that may be long over. It owns one kernel of its width.
    Launch(InProgress),
    /// No probe reports this thread's submissions, so the hook does.
    Unprobed { start_ns: u64 },
    /// A probe reported the call on another thread, or not at all.
    Unknown,
}

impl Origin {
    #[inline]
    fn of_this_thread() -> Self {
        let call = call_ids::peek();
        let class = call
            .and_then(|call| api::by_number(call.api))
            .map(|api| api.class);
        let is_probed = is_launch_probed(call);
        match call {
            // A launch within another call is posted without a width.
            Some(call) if class == Some(Class::Launch) && call.width != 0 && is_probed => {
                Self::Launch(call)
            }
            Some(call) if call.has_return_probe => Self::Open(call.id),
            _ if USES_HIP.load(Relaxed) && is_probed => Self::Unknown,
            _ => Self::Unprobed { start_ns: now_ns() },
        }
    }
}

impl Owner {
    pub(super) const UNKNOWN: Self = Self {
        origin: Origin::Unknown,
        range: None,
        python: None,
        tid: 0,
    };

    #[inline]
    pub(super) fn of_this_thread() -> Self {
        let python = python::origin();
        Self {
            origin: Origin::of_this_thread(),
            range: ranges::announce(python),
            python,
            tid: crate::thread_id::current(),
        }
    }

    pub(super) fn is_this_thread(self) -> bool {
        self.tid == crate::thread_id::current()
    }

    /// The id for a kernel that is `width` work-items wide, or 0. The runtime's built-in kernels
    /// never take a launch's id.
    pub(super) fn id_for_kernel(self, width: u32, is_built_in: bool, queue: usize) -> u64 {
        match self.origin {
            Origin::Launch(call)
                if !is_built_in && call.width == u64::from(width) && call.take() =>
            {
                self.with_context(call.id)
            }
            _ => self.id(api::hsa_dispatch(), |event| {
                event.stream = queue as u64;
                event.known = CallEvent::STREAM;
            }),
        }
    }

    /// The id for a copy, or 0.
    pub(super) fn id_for_copy(self, bytes: u64) -> u64 {
        self.id(api::hsa_copy(), |event| {
            event.bytes = bytes;
            event.known = CallEvent::BYTES;
        })
    }

    fn id(self, function: &Api, describe: impl FnOnce(&mut CallEvent)) -> u64 {
        match self.origin {
            Origin::Open(id) => self.with_context(id),
            Origin::Launch(_) | Origin::Unknown => 0,
            Origin::Unprobed { start_ns } => {
                let mut event = CallEvent {
                    id: call_ids::mint(),
                    start_ns,
                    tid: self.tid,
                    api: function.id.number(),
                    ..CallEvent::default()
                };
                describe(&mut event);
                link::send(
                    &Call {
                        event,
                        vendor_id: 0,
                        flags: 0,
                    },
                    Loss::Call,
                );
                self.with_context(event.id)
            }
        }
    }

    fn with_context(self, id: u64) -> u64 {
        if let Some(range) = self.range {
            range.add_call(id);
        }
        if let Some(python) = self.python {
            python.add_call(id);
        }
        id
    }
}
