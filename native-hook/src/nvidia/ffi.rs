//! The parts of CUPTI's C interface that the hook uses.

use std::ffi::{c_char, c_void};

pub(super) type Status = u32;
pub(super) const SUCCESS: Status = 0;
pub(super) const MAX_LIMIT_REACHED: Status = 12;
pub(super) const NOT_INITIALIZED: Status = 15;
pub(super) const MULTIPLE_SUBSCRIBERS: Status = 39;

pub(super) const DOMAIN_DRIVER: u32 = 1;
pub(super) const DOMAIN_RUNTIME: u32 = 2;
pub(super) const DOMAIN_RESOURCE: u32 = 3;
pub(super) const DOMAIN_STATE: u32 = 6;
pub(super) const GRAPH_NODE_CREATED: u32 = 13;
pub(super) const GRAPH_NODE_CLONED: u32 = 20;
pub(super) const FATAL_ERROR: u32 = 1;
pub(super) const API_ENTER: u32 = 0;

pub(super) const ATTRIBUTE_USER_DEFINED_RECORDS: u32 = 11;
pub(super) const ATTRIBUTE_LATENCY_TIMESTAMPS: u32 = 15;
pub(super) const ATTRIBUTE_EVENT_TIMESTAMPS: u32 = 17;
pub(super) const ATTRIBUTE_THREAD_ID_TYPE: u32 = 21;
pub(super) const ATTRIBUTE_TIMESTAMP_CALLBACK: u32 = 22;
pub(super) const THREAD_ID_SYSTEM: u32 = 1;

pub(super) type Subscriber = usize;
pub(super) type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub(super) type Clock = extern "C" fn() -> u64;
pub(super) type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub(super) type RequestV2 = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize, *mut c_void);
pub(super) type Complete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
pub(super) type CompleteV2 = unsafe extern "C" fn(*mut u8, usize, usize, *const CompleteInfo);

#[repr(C)]
pub(super) struct CallbackData {
    pub(super) site: u32,
    function_name: *const c_char,
    pub(super) params: *const u64,
    pub(super) result: *const i32,
    /// Garbage on all but launches, so never read.
    symbol_name: *const c_char,
    context: *mut c_void,
    context_id: u32,
    correlation_data: *mut u64,
    pub(super) correlation_id: u32,
}

#[repr(C)]
pub(super) struct ResourceData {
    context: *mut c_void,
    stream: *mut c_void,
    pub(super) descriptor: *const GraphData,
}

#[repr(C)]
pub(super) struct GraphData {
    graph: *mut c_void,
    original_graph: *mut c_void,
    pub(super) node: usize,
    pub(super) original_node: usize,
}

#[repr(C)]
pub(super) struct StateData {
    pub(super) status: Status,
    pub(super) message: *const c_char,
}

#[repr(C)]
pub(super) struct SubscriberParams {
    pub(super) struct_size: usize,
    pub(super) name: *const c_char,
    pub(super) old_name: *mut u8,
    pub(super) old_name_size: usize,
    pub(super) allow_multiple: u8,
    pub(super) padding: [u8; 7],
}

#[repr(C)]
pub(super) struct FieldSelection {
    pub(super) struct_size: usize,
    pub(super) count: usize,
    pub(super) ids: *const i32,
}

#[repr(C)]
pub(super) struct ActivityConfig {
    pub(super) struct_size: usize,
    pub(super) fields: FieldSelection,
    /// From 13.4.
    pub(super) kind_options: *const c_void,
}

#[repr(C)]
pub(super) struct CompleteInfo {
    pub(super) struct_size: usize,
    thread_id: u64,
    /// Indexed by kind, with null holes.
    pub(super) layouts: *const *const RecordLayout,
    pub(super) count: usize,
}

#[repr(C)]
pub(super) struct RecordLayout {
    pub(super) struct_size: usize,
    pub(super) entries: *const FieldLayoutEntry,
    pub(super) count: usize,
    pub(super) record_size: usize,
}

#[repr(C)]
pub(super) struct FieldLayoutEntry {
    pub(super) struct_size: usize,
    pub(super) field: i32,
    pub(super) offset: usize,
    pub(super) size: usize,
    alignment: usize,
}
