//! The functions that take the place of the runtime's own in its table.
//!
//! Each has the contract of the function that it wraps, which is what makes its `unsafe` sound.

use std::ffi::{c_char, c_int};

use monitor_vendor::hsa::{Handle, QUEUE_COOPERATIVE, Queue, Root, SUCCESS, Signal, Status, hsa};
use monitor_vendor::{kernels, lock, wrap};

use super::shadow::Shadow;
use super::{QUEUE_CHANGED, STATE, State};
use crate::capture;
use crate::run::note;

/// # Safety
/// The root's tables must be of a known version and not in use, and the originals must have been
/// saved.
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
    if let Some(state) = lock(&STATE).as_mut()
        && status == SUCCESS
    {
        change(state);
    }
    status
}

/// Changes a queue's shadow index and returns the old one, if it has one.
fn change_index(queue: *const Queue, change: impl FnOnce(u64) -> u64) -> Option<u64> {
    let mut state = lock(&STATE);
    let index = &mut state
        .as_mut()?
        .shadows
        .iter_mut()
        .find(|shadow| shadow.address == queue.addr())?
        .reserved;
    Some(std::mem::replace(index, change(*index)))
}

/// Admits the new packets if the signal is a queue's doorbell. Returns false if it is not.
fn ring(signal: Signal) -> bool {
    let mut state = lock(&STATE);
    let Some(state) = state
        .as_mut()
        .filter(|state| state.shadows.iter().any(|shadow| shadow.doorbell == signal))
    else {
        return false;
    };
    // Here and not on our thread, so that the packets get the mode of this moment.
    state.admit();
    QUEUE_CHANGED.notify_one();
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
    // SAFETY: see the module. The shadow is removed when its queue is destroyed.
    unsafe {
        let status =
            (hsa().hsa_queue_create)(agent, size, kind, on_error, data, private, group, out);
        on_success(status, |state| {
            if kind == QUEUE_COOPERATIVE || !(**out).doorbell.is_doorbell() {
                note(
                    "kernels on a cooperative queue, or on one that another tool intercepts, \
                     are neither serialised nor captured",
                );
                return;
            }
            if capture::wanted().is_some() {
                (hsa().hsa_amd_profiling_set_profiler_enabled)(*out, 1);
            }
            state.shadows.push(Shadow::new(*out, agent));
        })
    }
}

unsafe extern "C" fn queue_destroy(queue: *const Queue) -> Status {
    // The destruction waits for the runtime's own thread, which may need the lock, so it comes
    // after.
    if let Some(State {
        shadows,
        gpus,
        signals,
        ..
    }) = lock(&STATE).as_mut()
    {
        for mut shadow in shadows.extract_if(.., |shadow| shadow.address == queue.addr()) {
            // SAFETY: see the module. The turn may pass on only once the queue's kernel has been
            // stopped.
            unsafe { (hsa().hsa_queue_inactivate)(queue) };
            shadow.reap(signals);
            if let Some(gpu) = gpus.get_mut(&shadow.agent) {
                gpu.gate.destroy(shadow.address);
            }
        }
    }
    QUEUE_CHANGED.notify_one();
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
        let status = (hsa().hsa_code_object_reader_create_from_memory)(image, size, out);
        on_success(status, |state| {
            state
                .code
                .read(*out, std::slice::from_raw_parts(image, size));
        })
    }
}

unsafe extern "C" fn read_file(file: c_int, out: *mut Handle) -> Status {
    let image = std::fs::read(format!("/proc/self/fd/{file}")).unwrap_or_default();
    // SAFETY: see the module.
    unsafe {
        let status = (hsa().hsa_code_object_reader_create_from_file)(file, out);
        on_success(status, |state| state.code.read(*out, &image))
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
        let status = (hsa().hsa_executable_freeze)(executable, options);
        on_success(status, |state| {
            state.code.freeze(executable, kernels::list(executable));
        })
    }
}

/// Waits on the calling thread for the signals that a copy depends on. In the runtime's queue the
/// copy would block our own copies, which are made before those signals are completed.
///
/// # Safety
/// `after` must be the address of `count` signals.
unsafe fn wait_for_dependencies(count: u32, after: usize) {
    let signals = after as *const Signal;
    // SAFETY: the caller's promise.
    while (0..count as usize).any(|index| unsafe { signals.add(index).read().value() } > 0) {
        std::thread::sleep(super::BUSY_PAUSE);
    }
}

unsafe extern "C" fn copy(
    to: usize,
    to_agent: Handle,
    from: usize,
    from_agent: Handle,
    bytes: u64,
    count: u32,
    after: usize,
    signal: Signal,
) -> Status {
    // SAFETY: see the module.
    unsafe {
        wait_for_dependencies(count, after);
        (hsa().hsa_amd_memory_async_copy)(
            to, to_agent, from, from_agent, bytes, count, after, signal,
        )
    }
}

unsafe extern "C" fn copy_on_engine(
    to: usize,
    to_agent: Handle,
    from: usize,
    from_agent: Handle,
    bytes: u64,
    count: u32,
    after: usize,
    signal: Signal,
    engine: u32,
    force: bool,
) -> Status {
    // SAFETY: see the module.
    unsafe {
        wait_for_dependencies(count, after);
        (hsa().hsa_amd_memory_async_copy_on_engine)(
            to, to_agent, from, from_agent, bytes, count, after, signal, engine, force,
        )
    }
}

unsafe extern "C" fn copy_rectangle(
    to: usize,
    to_offset: usize,
    from: usize,
    from_offset: usize,
    extent: *const [u32; 3],
    agent: Handle,
    direction: u32,
    count: u32,
    after: usize,
    signal: Signal,
) -> Status {
    // SAFETY: see the module.
    unsafe {
        wait_for_dependencies(count, after);
        (hsa().hsa_amd_memory_async_copy_rect)(
            to,
            to_offset,
            from,
            from_offset,
            extent,
            agent,
            direction,
            count,
            after,
            signal,
        )
    }
}
