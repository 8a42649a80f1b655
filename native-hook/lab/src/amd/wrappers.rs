//! The functions that take the place of the runtime's own in its table.
//!
//! Each has the contract of the function that it wraps, which is what makes its `unsafe` sound.

use std::ffi::{c_char, c_int};

use monitor_vendor::hsa::{Handle, QUEUE_COOPERATIVE, Queue, Root, SUCCESS, Signal, Status, hsa};
use monitor_vendor::{kernels, wrap};

use super::lane::Lane;
use super::{RUNG, STATE, State};
use crate::{capture, lock, note};

/// # Safety
/// The root's tables must be of a known version and not in use, and the originals must have been saved.
pub(super) unsafe fn install(root: &Root) {
    wrap! { root;
        core {
            queue_create => hsa_queue_create;
            queue_destroy => hsa_queue_destroy;
            load_index => hsa_queue_load_write_index_relaxed hsa_queue_load_write_index_scacquire;
            store_index => hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease;
            add_index => hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_scacquire
                hsa_queue_add_write_index_screlease hsa_queue_add_write_index_scacq_screl;
            swap_index => hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_scacquire
                hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_scacq_screl;
            store_signal => hsa_signal_store_relaxed hsa_signal_store_screlease;
            store_silently => hsa_signal_silent_store_relaxed hsa_signal_silent_store_screlease;
        }
    }
    if capture::wanted().is_some() {
        wrap! { root;
            core {
                read_memory => hsa_code_object_reader_create_from_memory;
                read_file => hsa_code_object_reader_create_from_file;
                load_code => hsa_executable_load_agent_code_object;
                freeze => hsa_executable_freeze;
            }
            extension {
                copy => hsa_amd_memory_async_copy;
                copy_on_engine => hsa_amd_memory_async_copy_on_engine;
                copy_rectangle => hsa_amd_memory_async_copy_rect;
            }
        }
    }
}

/// Passes a status on, and changes the state if that is a success.
fn on_success(status: Status, change: impl FnOnce(&mut State)) -> Status {
    if let Some(state) = lock(&STATE).as_mut().filter(|_| status == SUCCESS) {
        change(state);
    }
    status
}

/// Changes a queue's shadow index and returns the old one, if it has one.
fn change_index(queue: *const Queue, change: impl FnOnce(u64) -> u64) -> Option<u64> {
    let mut state = lock(&STATE);
    let index = &mut state
        .as_mut()?
        .lanes
        .iter_mut()
        .find(|lane| lane.address == queue.addr())?
        .reserved;
    Some(std::mem::replace(index, change(*index)))
}

/// Returns false if the signal is no lane's doorbell.
fn ring(signal: Signal) -> bool {
    let mut state = lock(&STATE);
    let Some(state) = state
        .as_mut()
        .filter(|state| state.lanes.iter().any(|lane| lane.doorbell == signal))
    else {
        return false;
    };
    // Here and not on our thread, so that the packets get the mode of this moment.
    state.admit();
    RUNG.notify_one();
    true
}

unsafe extern "C" fn queue_create(
    agent: Handle,
    size: u32,
    kind: u32,
    on_error: usize,
    data: usize,
    private: u32,
    group: u32,
    out: *mut *const Queue,
) -> Status {
    // SAFETY: see the module. The lane is removed when its queue is destroyed.
    unsafe {
        on_success(
            (hsa().hsa_queue_create)(agent, size, kind, on_error, data, private, group, out),
            |state| {
                if kind != QUEUE_COOPERATIVE && (**out).doorbell.is_doorbell() {
                    if capture::wanted().is_some() {
                        (hsa().hsa_amd_profiling_set_profiler_enabled)(*out, 1);
                    }
                    state.lanes.push(Lane::new(*out, agent));
                } else {
                    note(
                        "kernels on a cooperative queue, or on one that another tool intercepts, are neither serialised nor captured",
                    );
                }
            },
        )
    }
}

unsafe extern "C" fn queue_destroy(queue: *const Queue) -> Status {
    // The destruction waits for the runtime's own thread, which may need the lock, so it comes after.
    if let Some(State {
        lanes,
        gpus,
        signals,
        ..
    }) = lock(&STATE).as_mut()
    {
        for mut lane in lanes.extract_if(.., |lane| lane.address == queue.addr()) {
            // SAFETY: see the module. The turn may pass on only once the queue's kernel has been stopped.
            unsafe { (hsa().hsa_queue_inactivate)(queue) };
            lane.reap(signals);
            gpus.entry(lane.agent)
                .and_modify(|gpu| gpu.gate.destroy(lane.address));
        }
    }
    RUNG.notify_one();
    // SAFETY: see the module.
    unsafe { (hsa().hsa_queue_destroy)(queue) }
}

unsafe extern "C" fn load_index(queue: *const Queue) -> u64 {
    // SAFETY: see the module.
    change_index(queue, |index| index)
        .unwrap_or_else(|| unsafe { (hsa().hsa_queue_load_write_index_scacquire)(queue) })
}

unsafe extern "C" fn store_index(queue: *const Queue, index: u64) {
    if change_index(queue, |_| index).is_none() {
        // SAFETY: see the module.
        unsafe { (hsa().hsa_queue_store_write_index_screlease)(queue, index) };
    }
}

unsafe extern "C" fn add_index(queue: *const Queue, count: u64) -> u64 {
    change_index(queue, |index| index.wrapping_add(count))
        // SAFETY: see the module.
        .unwrap_or_else(|| unsafe { (hsa().hsa_queue_add_write_index_scacq_screl)(queue, count) })
}

unsafe extern "C" fn swap_index(queue: *const Queue, expected: u64, new: u64) -> u64 {
    change_index(queue, |index| if index == expected { new } else { index })
        // SAFETY: see the module.
        .unwrap_or_else(|| unsafe {
            (hsa().hsa_queue_cas_write_index_scacq_screl)(queue, expected, new)
        })
}

unsafe extern "C" fn store_signal(signal: Signal, value: i64) {
    if !ring(signal) {
        // SAFETY: see the module.
        unsafe { (hsa().hsa_signal_store_screlease)(signal, value) };
    }
}

unsafe extern "C" fn store_silently(signal: Signal, value: i64) {
    if !ring(signal) {
        // SAFETY: see the module.
        unsafe { (hsa().hsa_signal_silent_store_screlease)(signal, value) };
    }
}

unsafe extern "C" fn read_memory(image: *const u8, size: usize, out: *mut Handle) -> Status {
    // SAFETY: see the module.
    unsafe {
        on_success(
            (hsa().hsa_code_object_reader_create_from_memory)(image, size, out),
            |state| {
                state
                    .code
                    .read(*out, std::slice::from_raw_parts(image, size))
            },
        )
    }
}

unsafe extern "C" fn read_file(file: c_int, out: *mut Handle) -> Status {
    let image = std::fs::read(format!("/proc/self/fd/{file}")).unwrap_or_default();
    // SAFETY: see the module.
    unsafe {
        on_success(
            (hsa().hsa_code_object_reader_create_from_file)(file, out),
            |state| state.code.read(*out, &image),
        )
    }
}

unsafe extern "C" fn load_code(
    executable: Handle,
    agent: Handle,
    reader: Handle,
    options: *const c_char,
    out: *mut Handle,
) -> Status {
    // SAFETY: see the module.
    let status = unsafe {
        (hsa().hsa_executable_load_agent_code_object)(executable, agent, reader, options, out)
    };
    on_success(status, |state| state.code.load(executable, reader))
}

unsafe extern "C" fn freeze(executable: Handle, options: *const c_char) -> Status {
    // SAFETY: see the module; the executable is listed only once it is frozen.
    unsafe {
        on_success(
            (hsa().hsa_executable_freeze)(executable, options),
            |state| state.code.freeze(executable, kernels::list(executable)),
        )
    }
}

/// Has a copy wait on the calling thread for what it depends on. In the runtime's queue it would block our own copies,
/// which are made before the signal that it waits for is completed.
macro_rules! after_dependencies {
    ($($wrapper:ident => $original:ident($($first:ident: $a:ty),*; $($last:ident: $b:ty),*);)*) => {$(
        unsafe extern "C" fn $wrapper($($first: $a,)* count: u32, after: usize, $($last: $b),*) -> Status {
            // SAFETY: see the module; `after` points to `count` signals.
            unsafe {
                while (0..count as usize).any(|index| (after as *const Signal).add(index).read().value() > 0) {
                    std::thread::sleep(super::BUSY_PAUSE);
                }
                (hsa().$original)($($first,)* count, after, $($last),*)
            }
        }
    )*};
}

after_dependencies! {
    copy => hsa_amd_memory_async_copy(to: usize, to_agent: Handle, from: usize, from_agent: Handle, bytes: u64; signal: Signal);
    copy_on_engine => hsa_amd_memory_async_copy_on_engine(
        to: usize, to_agent: Handle, from: usize, from_agent: Handle, bytes: u64; signal: Signal, engine: u32, force: bool
    );
    copy_rectangle => hsa_amd_memory_async_copy_rect(
        to: usize, to_offset: usize, from: usize, from_offset: usize, extent: *const [u32; 3], agent: Handle, direction: u32;
        signal: Signal
    );
}
