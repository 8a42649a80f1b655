//! The hook as a profiler plugin of NCCL and RCCL, in versions 4 to 6 of their interface.
//!
//! It asks for no event of the proxy or of a kernel's channels, since those change how NCCL runs.
//! If there is an [`other`] plugin, that gets every call, and the hook learns only the communicators.

mod events;
mod other;

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use self::events::{COLLECTIVE, COLLECTIVE_CALL, Event, GROUP_CALL, LAUNCH, PLAN, TRANSFER};
use super::communicators::Member;
use super::ledger;
use super::thread::{Thread, with_thread};
use crate::guard::guarded;

type Handle = *mut c_void;
type Text = *const c_char;
type Log = *const c_void;
type Init4 =
    unsafe extern "C" fn(*mut Handle, *mut c_int, Text, u64, c_int, c_int, c_int, Log) -> c_int;
type Init5 =
    unsafe extern "C" fn(*mut Handle, u64, *mut c_int, Text, c_int, c_int, c_int, Log) -> c_int;

const SUCCESS: c_int = 0;
/// The handles of events. That of a launch is its communicator's context, which is a real address.
const PLAN_HANDLE: usize = 1;
const GROUP_HANDLE: usize = 2;
const CALL_HANDLE: usize = 3;

/// `ncclProfiler_t`.
#[repr(C)]
pub struct Plugin<Init> {
    name: &'static [u8; 8],
    init: Init,
    start: unsafe extern "C" fn(Handle, *mut Handle, *const Event) -> c_int,
    stop: unsafe extern "C" fn(Handle) -> c_int,
    record_state: unsafe extern "C" fn(Handle, c_int, *mut c_void) -> c_int,
    finalize: unsafe extern "C" fn(Handle) -> c_int,
}

const fn plugin<const VERSION: usize, Init>(init: Init) -> Plugin<Init> {
    Plugin {
        name: b"monitor\0",
        init,
        start: start::<VERSION>,
        stop: stop::<VERSION>,
        record_state: record_state::<VERSION>,
        finalize: finalize::<VERSION>,
    }
}

#[unsafe(export_name = "ncclProfiler_v4")]
static VERSION_4: Plugin<Init4> = plugin::<4, Init4>(init_4);
#[unsafe(export_name = "ncclProfiler_v5")]
static VERSION_5: Plugin<Init5> = plugin::<5, Init5>(init_5::<5>);
#[unsafe(export_name = "ncclProfiler_v6")]
static VERSION_6: Plugin<Init5> = plugin::<6, Init5>(init_5::<6>);

/// The other plugin. `Init` must suit the version wherever that function is called.
#[inline]
fn other_plugin<Init>(version: usize) -> Option<&'static Plugin<Init>> {
    // SAFETY: the symbol of this name is such a table, in a library that stays loaded.
    unsafe { other::table(version)?.cast::<Plugin<Init>>().as_ref() }
}

unsafe extern "C" fn init_4(
    context: *mut Handle,
    mask: *mut c_int,
    name: Text,
    hash: u64,
    nodes: c_int,
    size: c_int,
    rank: c_int,
    log: Log,
) -> c_int {
    let member = join(4, (&raw const VERSION_4).cast(), hash, rank, size);
    // SAFETY: the arguments are NCCL's, for this version.
    unsafe {
        match other_plugin::<Init4>(4) {
            Some(other) => (other.init)(context, mask, name, hash, nodes, size, rank, log),
            None => begin(context, mask, member, PLAN | COLLECTIVE | TRANSFER),
        }
    }
}

unsafe extern "C" fn init_5<const VERSION: usize>(
    context: *mut Handle,
    hash: u64,
    mask: *mut c_int,
    name: Text,
    nodes: c_int,
    size: c_int,
    rank: c_int,
    log: Log,
) -> c_int {
    let own = if VERSION == 5 { &VERSION_5 } else { &VERSION_6 };
    let member = join(VERSION, ptr::from_ref(own).cast(), hash, rank, size);
    let wanted = PLAN | COLLECTIVE | TRANSFER | GROUP_CALL | COLLECTIVE_CALL | LAUNCH;
    // SAFETY: the arguments are NCCL's, for this version.
    unsafe {
        match other_plugin::<Init5>(VERSION) {
            Some(other) => (other.init)(context, hash, mask, name, nodes, size, rank, log),
            None => begin(context, mask, member, wanted),
        }
    }
}

/// Notes a new communicator. Returns nothing if the hook traces no GPU in this process.
fn join(version: usize, own: *const c_void, hash: u64, rank: c_int, size: c_int) -> Option<Member> {
    let mut joined = None;
    guarded(|| {
        other::find(version, own);
        if crate::worker::has_started() {
            let rank = rank as u32;
            let member = Member { hash, rank };
            ledger().communicators.join(member, size as u32);
            joined = Some(member);
        }
    });
    joined
}

/// # Safety
/// Both pointers must be writable.
unsafe fn begin(
    context: *mut Handle,
    mask: *mut c_int,
    member: Option<Member>,
    events: u64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        *context = member.map_or(ptr::null_mut(), |member| {
            Box::into_raw(member.into()).cast()
        });
        // There is one mask for all communicators.
        if member.is_some() {
            *mask = events as c_int;
        }
    }
    SUCCESS
}

unsafe extern "C" fn start<const VERSION: usize>(
    context: Handle,
    handle: *mut Handle,
    event: *const Event,
) -> c_int {
    // SAFETY: the arguments are NCCL's, and the context is null or the one from `begin`.
    unsafe {
        if let Some(other) = other_plugin::<Init5>(VERSION) {
            return (other.start)(context, handle, event);
        }
        *handle = ptr::null_mut();
        let Some((member, event)) = context.cast::<Member>().as_ref().zip(event.as_ref()) else {
            return SUCCESS;
        };
        let kind = event.kind(VERSION);
        *handle = match kind {
            PLAN => ptr::without_provenance_mut(PLAN_HANDLE),
            GROUP_CALL => ptr::without_provenance_mut(GROUP_HANDLE),
            COLLECTIVE_CALL => ptr::without_provenance_mut(CALL_HANDLE),
            LAUNCH => context,
            _ => ptr::null_mut(),
        };
        guarded(|| with_thread(|thread| on_start(*member, kind, event, thread)));
    }
    SUCCESS
}

/// # Safety
/// The event must be NCCL's, and of this kind.
unsafe fn on_start(member: Member, kind: u64, event: &Event, thread: &mut Thread) {
    if kind == LAUNCH {
        thread.last_launch = None;
    }
    if !matches!(kind, COLLECTIVE | TRANSFER | COLLECTIVE_CALL) {
        return;
    }
    // SAFETY: the caller's promise.
    let Some(request) = (unsafe { event.request(kind, member) }) else {
        return;
    };
    let mut ledger = ledger();
    let has_payloads = ledger.communicators.has_payloads(member.hash);
    if kind == COLLECTIVE_CALL {
        if !has_payloads {
            ledger.issue(request, thread);
        }
    } else if !has_payloads && event.parent.addr() != CALL_HANDLE {
        ledger.issue_launched(request, thread.last_launch);
    } else {
        ledger.launched(&request, thread.last_launch);
    }
}

unsafe extern "C" fn stop<const VERSION: usize>(handle: Handle) -> c_int {
    if let Some(other) = other_plugin::<Init5>(VERSION) {
        // SAFETY: the handle is that plugin's.
        return unsafe { (other.stop)(handle) };
    }
    guarded(|| {
        with_thread(|thread| match handle.addr() {
            0 | CALL_HANDLE => {}
            PLAN_HANDLE => thread.last_launch = None,
            // NCCL may stop this event in the middle of a nested group. Its ranges tell the true end.
            GROUP_HANDLE if thread.has_issued && thread.ranges == 0 => ledger().end_group(thread),
            GROUP_HANDLE => {}
            _ => {
                if let Some(launch) = thread.last_launch {
                    // SAFETY: it is a context, which lives until its communicator has no launches.
                    ledger().launched_for(unsafe { *handle.cast::<Member>() }, launch);
                }
            }
        });
    });
    SUCCESS
}

unsafe extern "C" fn record_state<const VERSION: usize>(
    handle: Handle,
    state: c_int,
    details: *mut c_void,
) -> c_int {
    match other_plugin::<Init5>(VERSION) {
        // SAFETY: the arguments are NCCL's, and the handle is that plugin's.
        Some(other) => unsafe { (other.record_state)(handle, state, details) },
        None => SUCCESS,
    }
}

unsafe extern "C" fn finalize<const VERSION: usize>(context: Handle) -> c_int {
    if let Some(other) = other_plugin::<Init5>(VERSION) {
        // SAFETY: the context is that plugin's.
        return unsafe { (other.finalize)(context) };
    }
    if !context.is_null() {
        // SAFETY: it is the box from `begin`, and NCCL is done with it.
        let member = unsafe { Box::from_raw(context.cast::<Member>()) };
        guarded(|| ledger().communicators.leave(*member));
    }
    SUCCESS
}
