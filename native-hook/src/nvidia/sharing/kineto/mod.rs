//! Stands in for CUPTI towards Kineto, the library behind `torch.profiler`.
//!
//! The hook keeps its subscription, its clock and its buffers, so its own records have no gap.
//! Kineto gets the callbacks that it asks for (`callbacks`), and copies of the records (`records`).

mod buffer;
pub(in crate::nvidia) mod callbacks;
pub(in crate::nvidia) mod records;

use std::path::Path;
use std::time::Duration;

use monitor_vendor::cupti::{self as ffi, Status};
use monitor_vendor::loaded::is_library;
use monitor_wire::cupti::Kind;

use super::function::{Call, Function};
use super::turn;
use crate::notices;
use crate::nvidia::cupti::Cupti;
use crate::nvidia::subscription::tracing_cupti;
use crate::nvidia::{activity, subscription};

pub(super) fn is_in(library: &Path) -> bool {
    is_library(library, "libtorch_cpu") || is_library(library, "libkineto")
}

/// Answers a call of Kineto's, unless the hook has no classic records to share.
///
/// # Safety
/// `call` must be as Kineto made it.
pub(super) unsafe fn answer(call: &Call) -> Option<Status> {
    if call.function == Function::Finalize {
        // This comes from within a callback, where it must not wait for the turn.
        return tracing_cupti().map(|_| ffi::SUCCESS);
    }
    turn::with_turn(Duration::ZERO, |cupti| {
        // SAFETY: the caller's promise.
        (!cupti.has_user_defined_records()).then(|| unsafe { serve(cupti, call) })?
    })?
}

/// # Safety
/// As [`answer`].
unsafe fn serve(cupti: &Cupti, call: &Call) -> Option<Status> {
    // SAFETY: the caller's promise, and each callback is read with the type that its function takes.
    unsafe {
        match call.function {
            Function::Subscribe | Function::SubscribeV2 => return Some(callbacks::subscribe(call)),
            Function::RegisterClock => records::set_clock(call.callback(0)?),
            Function::RegisterBuffers => records::set_buffers(call.callback(0)?, call.callback(1)?),
            Function::Enable | Function::Disable => return Some(switch_kind(cupti, call)),
            Function::EnableDriverApi if activity::is_collected(Kind::Driver) => {}
            Function::EnableRuntimeApi if activity::is_collected(Kind::Runtime) => {}
            Function::EnableDriverApi | Function::EnableRuntimeApi => return Some(call.pass_on()),
            // They tune CUPTI's buffers, and their effect on a running session is undefined.
            Function::SetAttribute => {}
            Function::Flush => flush(cupti, call.number(0) & ffi::FLUSH_FORCED != 0),
            _ => return None,
        }
    }
    Some(ffi::SUCCESS)
}

/// Turns a kind on or off for Kineto. CUPTI hears of it only if the hook does not collect the kind.
///
/// # Safety
/// As [`answer`].
unsafe fn switch_kind(cupti: &Cupti, call: &Call) -> Status {
    let number = call.number(0);
    let kind = Kind::from_number(number);
    if !kind.is_some_and(activity::is_collected) {
        // CUPTI has been seen to lose the records that are pending at such a change.
        let _ = cupti.flush(false);
        // SAFETY: the caller's promise.
        let status = unsafe { call.pass_on() };
        if status != ffi::SUCCESS {
            return status;
        }
    }
    if call.function == Function::Disable {
        records::disable(number);
        return ffi::SUCCESS;
    }
    if kind.is_none() {
        notices::warn(&format!(
            "torch.profiler collects CUPTI records of the unknown kind {number}, whose times are not put on its clock; set MONITOR_HOOK=off if you need them"
        ));
    }
    records::enable(number);
    ffi::SUCCESS
}

/// Forcing CUPTI would cost the hook the ends of running kernels, so a forced flush waits instead.
fn flush(cupti: &Cupti, is_forced: bool) {
    if is_forced {
        subscription::drain(cupti);
    } else {
        let _ = cupti.flush(false);
    }
    records::flush(is_forced);
}
