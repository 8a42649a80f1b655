//! The functions that take the place of the runtime's own in its table.
//!
//! Each has the contract of the function that it wraps, which is what makes its `unsafe` sound.

use std::ffi::c_char;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use monitor_wire::record::{HOST, HsaCopy};

use super::hsa::{Handle, QUEUE_COOPERATIVE, Queue, Root, SUCCESS, Signal, Status, hsa, slot};
use super::owner::Owner;
use super::queue::Shadow;
use super::slots::core;
use super::{STATE, State, agents, kernels};
use crate::{guarded, is_armed, lock, notices};

/// Calls of `hsa_init` less those of `hsa_shut_down`.
static USERS: AtomicU32 = AtomicU32::new(0);

/// # Safety
/// The root's tables must be of a known version.
pub(super) unsafe fn are_installed(root: &Root) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        slot(root.core, core::hsa_queue_create)
            .is_some_and(|slot| *slot == queue_create as *const () as usize)
    }
}

/// # Safety
/// The root's tables must be of a known version and not in use, and the originals must have been saved.
pub(super) unsafe fn install(root: &Root) {
    USERS.store(1, Relaxed);
    // One wrapper serves all memory orders of a function, with the strongest.
    monitor_vendor::wrap! { root;
        core {
            init => hsa_init;
            shut_down => hsa_shut_down;
            queue_create => hsa_queue_create;
            queue_destroy => hsa_queue_destroy;
            load_index => hsa_queue_load_write_index_relaxed hsa_queue_load_write_index_scacquire;
            store_index => hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease;
            add_index => hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_scacquire
                hsa_queue_add_write_index_screlease hsa_queue_add_write_index_scacq_screl;
            swap_index => hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_scacquire
                hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_scacq_screl;
            store_signal::<0> => hsa_signal_store_relaxed;
            store_signal::<1> => hsa_signal_store_screlease;
            store_signal::<2> => hsa_signal_silent_store_relaxed;
            store_signal::<3> => hsa_signal_silent_store_screlease;
            signal_destroy => hsa_signal_destroy;
            executable_freeze => hsa_executable_freeze;
            executable_destroy => hsa_executable_destroy;
        }
        extension {
            keep_timing_queue => hsa_amd_profiling_set_profiler_enabled;
            keep_timing_copies => hsa_amd_profiling_async_copy_enable;
            copy => hsa_amd_memory_async_copy;
            copy_on_engine => hsa_amd_memory_async_copy_on_engine;
            copy_rectangle => hsa_amd_memory_async_copy_rect;
        }
    }
}

/// Runs `body` on the queue's shadow, if it has one.
#[inline]
fn with_shadow<T>(queue: *const Queue, body: impl FnOnce(&mut Shadow) -> T) -> Option<T> {
    let mut state = is_armed().then(|| lock(&STATE))?;
    state
        .queues
        .iter_mut()
        .find(|shadow| shadow.info.address == queue.addr())
        .map(|shadow| {
            shadow.catch_up();
            body(shadow)
        })
}

unsafe extern "C" fn init() -> Status {
    // SAFETY: see the module.
    let status = unsafe { (hsa().hsa_init)() };
    USERS.fetch_add((status == SUCCESS).into(), Relaxed);
    status
}

/// By the time of `OnUnload`, newer runtimes refuse to give times or destroy signals.
unsafe extern "C" fn shut_down() -> Status {
    if USERS.fetch_sub(1, Relaxed) == 1 {
        guarded(super::unload);
    }
    // SAFETY: see the module.
    unsafe { (hsa().hsa_shut_down)() }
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
    // SAFETY: see the module. The shadow is removed before its queue is destroyed.
    unsafe {
        let status =
            (hsa().hsa_queue_create)(agent, size, kind, on_error, data, private, group, out);
        guarded(|| {
            let Some(ordinal) = agents::ordinal(agent).filter(|_| status == SUCCESS) else {
                return;
            };
            if kind == QUEUE_COOPERATIVE {
                notices::gap("kernels on a cooperative queue are not timed");
            } else if !(**out).doorbell.is_doorbell() {
                notices::gap("kernels on a queue that another tool intercepts are not timed");
            } else if (hsa().hsa_amd_profiling_set_profiler_enabled)(*out, 1) == SUCCESS {
                let shadow = Shadow::new(*out, agent, ordinal);
                lock(&STATE).queues.push(shadow);
            } else {
                notices::gap("kernels on a queue that refuses profiling are not timed");
            }
        });
        status
    }
}

unsafe extern "C" fn queue_destroy(queue: *const Queue) -> Status {
    let remove = || {
        lock(&STATE)
            .queues
            .extract_if(.., |shadow| shadow.info.address == queue.addr())
            .next()
    };
    let shadow = is_armed().then(remove).flatten();
    // SAFETY: see the module.
    let status = unsafe { (hsa().hsa_queue_destroy)(queue) };
    if let Some(shadow) = shadow {
        shadow.info.destroyed.store(true, Release);
    }
    status
}

unsafe extern "C" fn load_index(queue: *const Queue) -> u64 {
    // SAFETY: see the module.
    with_shadow(queue, |shadow| shadow.write_index())
        .unwrap_or_else(|| unsafe { (hsa().hsa_queue_load_write_index_scacquire)(queue) })
}

unsafe extern "C" fn store_index(queue: *const Queue, index: u64) {
    let owner = Owner::of_this_thread();
    if with_shadow(queue, |shadow| shadow.reserve_until(index, owner)).is_none() {
        // SAFETY: see the module.
        unsafe { (hsa().hsa_queue_store_write_index_screlease)(queue, index) };
    }
}

unsafe extern "C" fn add_index(queue: *const Queue, count: u64) -> u64 {
    let owner = Owner::of_this_thread();
    with_shadow(queue, |shadow| {
        shadow.reserve_until(shadow.write_index().wrapping_add(count), owner)
    })
    // SAFETY: see the module.
    .unwrap_or_else(|| unsafe { (hsa().hsa_queue_add_write_index_scacq_screl)(queue, count) })
}

unsafe extern "C" fn swap_index(queue: *const Queue, expected: u64, index: u64) -> u64 {
    let owner = Owner::of_this_thread();
    with_shadow(queue, |shadow| {
        if shadow.write_index() == expected {
            shadow.reserve_until(index, owner)
        } else {
            shadow.write_index()
        }
    })
    // SAFETY: see the module.
    .unwrap_or_else(|| unsafe {
        (hsa().hsa_queue_cas_write_index_scacq_screl)(queue, expected, index)
    })
}

unsafe extern "C" fn store_signal<const WHICH: usize>(signal: Signal, value: i64) {
    if is_armed() {
        let State {
            queues,
            kernels,
            signals,
        } = &mut *lock(&STATE);
        if let Some(shadow) = queues.iter_mut().find(|shadow| shadow.doorbell == signal) {
            return shadow.publish(kernels, signals);
        }
        guarded(|| signals.before_reuse(signal));
    }
    let hsa = hsa();
    let stores = [
        hsa.hsa_signal_store_relaxed,
        hsa.hsa_signal_store_screlease,
        hsa.hsa_signal_silent_store_relaxed,
        hsa.hsa_signal_silent_store_screlease,
    ];
    // SAFETY: see the module.
    unsafe { stores[WHICH](signal, value) };
}

unsafe extern "C" fn signal_destroy(signal: Signal) -> Status {
    guarded(|| lock(&STATE).signals.before_reuse(signal));
    // SAFETY: see the module.
    unsafe { (hsa().hsa_signal_destroy)(signal) }
}

unsafe extern "C" fn executable_freeze(executable: Handle, options: *const c_char) -> Status {
    // SAFETY: see the module.
    let status = unsafe { (hsa().hsa_executable_freeze)(executable, options) };
    if status == SUCCESS {
        guarded(|| {
            // SAFETY: it has just been frozen.
            let kernels = unsafe { kernels::list(executable) };
            lock(&STATE).kernels.add(executable, kernels);
        });
    }
    status
}

unsafe extern "C" fn executable_destroy(executable: Handle) -> Status {
    guarded(|| lock(&STATE).kernels.forget(executable));
    // SAFETY: see the module.
    unsafe { (hsa().hsa_executable_destroy)(executable) }
}

/// HIP turns timing off after each use of its own.
unsafe extern "C" fn keep_timing_queue(queue: *const Queue, enable: i32) -> Status {
    // SAFETY: see the module.
    unsafe {
        (hsa().hsa_amd_profiling_set_profiler_enabled)(
            queue,
            with_shadow(queue, |_| 1).unwrap_or(enable),
        )
    }
}

unsafe extern "C" fn keep_timing_copies(_: bool) -> Status {
    // SAFETY: see the module.
    unsafe { (hsa().hsa_amd_profiling_async_copy_enable)(true) }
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
        watch_copy(
            [from_agent, to_agent].map(agents::ordinal),
            bytes,
            signal,
            || {
                (hsa().hsa_amd_memory_async_copy)(
                    to, to_agent, from, from_agent, bytes, count, after, signal,
                )
            },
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
        watch_copy(
            [from_agent, to_agent].map(agents::ordinal),
            bytes,
            signal,
            || {
                (hsa().hsa_amd_memory_async_copy_on_engine)(
                    to, to_agent, from, from_agent, bytes, count, after, signal, engine, force,
                )
            },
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
    // In `hsa_amd_copy_direction_t`, bit 1 says that the source is a device and bit 0 that the target is.
    let ends = [2, 1].map(|bit| agents::ordinal(agent).filter(|_| direction & bit != 0));
    // SAFETY: see the module.
    unsafe {
        let bytes = extent.as_ref().map_or(0, |extent| {
            extent
                .iter()
                .fold(1, |bytes, size| u64::from(*size).saturating_mul(bytes))
        });
        watch_copy(ends, bytes, signal, || {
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
        })
    }
}

/// # Safety
/// The signal must be 0 or exist.
unsafe fn watch_copy(
    [from, to]: [Option<u32>; 2],
    bytes: u64,
    signal: Signal,
    submit: impl FnOnce() -> Status,
) -> Status {
    if signal == Signal(0) || bytes == 0 || !is_armed() {
        return submit();
    }
    let owner = Owner::of_this_thread();
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        let (from, to) = (from.unwrap_or(HOST), to.unwrap_or(HOST));
        let copy = HsaCopy {
            id: owner.id_for_copy(bytes),
            start_ns: 0,
            end_ns: 0,
            bytes,
            from,
            to,
        };
        lock(&STATE).signals.watch_copy(signal, copy);
        keep_timing_copies(true);
    });
    let status = submit();
    guarded(|| {
        lock(&STATE)
            .signals
            .copy_submitted(signal, status == SUCCESS)
    });
    status
}
