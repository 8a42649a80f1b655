//! The parts of HSA's C interface that the hook uses, and its table of functions.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicU64};

use super::slots;

pub(super) type Status = u32;
pub(super) const SUCCESS: Status = 0;
/// An agent, executable, symbol or memory pool.
pub(super) type Handle = u64;
pub(super) type Visitor = unsafe extern "C" fn(Handle, *mut c_void) -> Status;
pub(super) type SymbolVisitor = unsafe extern "C" fn(Handle, Handle, *mut c_void) -> Status;

/// The address of an `amd_signal_t`, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Signal(pub(super) usize);

/// `amd_signal_t`, which the device writes.
#[repr(C)]
struct SignalMemory {
    kind: AtomicI64,
    value: AtomicI64,
    event: [AtomicU64; 2],
    start: AtomicU64,
    end: AtomicU64,
}

/// `hsa_queue_t`.
#[repr(C)]
pub(super) struct Queue {
    kind: u32,
    features: u32,
    pub(super) packets: *mut Packet,
    pub(super) doorbell: Signal,
    pub(super) size: u32,
}

/// `hsa_kernel_dispatch_packet_t`. Barrier packets share its header and its signal.
#[repr(C)]
pub(super) struct Packet {
    pub(super) header: AtomicU16,
    setup: u16,
    pub(super) block: [u16; 3],
    reserved: u16,
    /// In work-items.
    pub(super) grid: [u32; 3],
    segment_sizes: [u32; 2],
    pub(super) kernel: u64,
    arguments: u64,
    reserved_2: u64,
    pub(super) signal: Signal,
}

pub(super) const PACKET_INVALID: u16 = 1;
pub(super) const PACKET_DISPATCH: u16 = 2;

/// The start of each table.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct TableVersion {
    pub(super) major: u32,
    pub(super) bytes: u32,
    pub(super) step: u32,
    reserved: u32,
}

/// `HsaApiTable`.
#[repr(C)]
pub struct Root {
    pub(super) version: TableVersion,
    pub(super) core: *mut TableVersion,
    pub(super) extension: *mut TableVersion,
}

impl Signal {
    /// # Safety
    /// The signal must exist.
    unsafe fn memory<'a>(self) -> &'a SignalMemory {
        // SAFETY: the caller's promise; a handle is the address of the signal.
        unsafe { &*(self.0 as *const SignalMemory) }
    }

    /// # Safety
    /// The signal must exist.
    #[inline]
    pub(super) unsafe fn is_doorbell(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.memory() }.kind.load(Acquire) < 0
    }

    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn value(self) -> i64 {
        // SAFETY: the caller's promise.
        unsafe { self.memory() }.value.load(Acquire)
    }

    /// The device's raw time of the last completion.
    ///
    /// # Safety
    /// The signal must exist.
    pub(super) unsafe fn end_ticks(self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.memory() }.end.load(Acquire)
    }
}

macro_rules! functions {
    ($($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        /// The functions as they were before the hook wrapped any.
        pub(super) struct Hsa {
            $($(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
        }

        impl Hsa {
            /// Copies the functions, unless a table is too short for one.
            ///
            /// # Safety
            /// `root` must be the runtime's, with tables of a version that has these slots.
            pub(super) unsafe fn read(root: &Root) -> Option<Self> {
                // SAFETY: the caller's promise; each slot holds null or a function of this type.
                unsafe { Some(Self { $($($name: slot(root.$table, slots::$table::$name)?.cast::<Option<_>>().read()?,)*)* }) }
            }
        }
    };
}

functions! {
    core {
        hsa_init() -> Status;
        hsa_shut_down() -> Status;
        hsa_iterate_agents(Visitor, *mut c_void) -> Status;
        hsa_agent_get_info(Handle, u32, *mut c_void) -> Status;
        hsa_queue_create(Handle, u32, u32, usize, usize, u32, u32, *mut *const Queue) -> Status;
        hsa_queue_destroy(*const Queue) -> Status;
        hsa_queue_load_read_index_scacquire(*const Queue) -> u64;
        hsa_queue_load_write_index_scacquire(*const Queue) -> u64;
        hsa_queue_store_write_index_screlease(*const Queue, u64);
        hsa_queue_add_write_index_scacq_screl(*const Queue, u64) -> u64;
        hsa_queue_cas_write_index_scacq_screl(*const Queue, u64, u64) -> u64;
        hsa_signal_destroy(Signal) -> Status;
        hsa_signal_store_relaxed(Signal, i64);
        hsa_signal_store_screlease(Signal, i64);
        hsa_signal_silent_store_relaxed(Signal, i64);
        hsa_signal_silent_store_screlease(Signal, i64);
        hsa_executable_freeze(Handle, *const c_char) -> Status;
        hsa_executable_destroy(Handle) -> Status;
        hsa_executable_iterate_symbols(Handle, SymbolVisitor, *mut c_void) -> Status;
        hsa_executable_symbol_get_info(Handle, u32, *mut c_void) -> Status;
    }
    extension {
        hsa_amd_signal_create(i64, u32, *const Handle, u64, *mut Signal) -> Status;
        hsa_amd_profiling_set_profiler_enabled(*const Queue, i32) -> Status;
        hsa_amd_profiling_async_copy_enable(bool) -> Status;
        hsa_amd_profiling_get_dispatch_time(Handle, Signal, *mut [u64; 2]) -> Status;
        hsa_amd_profiling_get_async_copy_time(Signal, *mut [u64; 2]) -> Status;
        hsa_amd_agent_iterate_memory_pools(Handle, Visitor, *mut c_void) -> Status;
        hsa_amd_memory_pool_get_info(Handle, u32, *mut c_void) -> Status;
        hsa_amd_memory_async_copy(usize, Handle, usize, Handle, u64, u32, usize, Signal) -> Status;
        hsa_amd_memory_async_copy_on_engine(usize, Handle, usize, Handle, u64, u32, usize, Signal, u32, bool) -> Status;
        hsa_amd_memory_async_copy_rect(usize, usize, usize, usize, *const [u32; 3], Handle, u32, u32, usize, Signal) -> Status;
    }
}

pub(super) static ORIGINALS: OnceLock<Hsa> = OnceLock::new();

/// The original functions. They are set before any wrapper is installed.
#[inline]
pub(super) fn hsa() -> &'static Hsa {
    ORIGINALS.wait()
}

/// The slot at `offset`, if the table is that long.
///
/// # Safety
/// `table` must be one of the runtime's.
pub(super) unsafe fn slot(table: *mut TableVersion, offset: usize) -> Option<*mut usize> {
    // SAFETY: the caller's promise; a table starts with its own length.
    unsafe {
        (offset + 8 <= (*table).bytes as usize).then(|| table.byte_add(offset).cast::<[u32; 2]>().cast())
    }
}

/// The handles that an `iterate` function visits.
pub(super) fn collect(iterate: impl FnOnce(Visitor, *mut c_void) -> Status) -> Vec<Handle> {
    unsafe extern "C" fn note(handle: Handle, handles: *mut c_void) -> Status {
        // SAFETY: the pointer is the one passed below.
        unsafe { (*handles.cast::<Vec<Handle>>()).push(handle) };
        SUCCESS
    }
    let mut handles = Vec::<Handle>::new();
    iterate(note, (&raw mut handles).cast());
    handles
}

/// One attribute through a `get_info` function.
///
/// # Safety
/// The handle must be valid for the function, and the attribute no larger than `T`.
pub(super) unsafe fn info<T: zerocopy::FromBytes>(
    get: unsafe extern "C" fn(Handle, u32, *mut c_void) -> Status,
    of: Handle,
    attribute: u32,
) -> Option<T> {
    let mut value = T::new_zeroed();
    // SAFETY: the caller's promise.
    (unsafe { get(of, attribute, (&raw mut value).cast()) } == SUCCESS).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_as_the_specification_has_it() {
        assert_eq!(
            (size_of::<Packet>(), std::mem::offset_of!(Packet, kernel), std::mem::offset_of!(Packet, signal)),
            (64, 32, 56)
        );
    }
}
