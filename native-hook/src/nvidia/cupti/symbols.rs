//! Finds libcupti's functions, calls them by name, and turns a failure into a message.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use libloading::os::unix::Library;
use monitor_vendor::cupti::{self as ffi, Status};
use monitor_wire::cupti::version_name;

use super::Cupti;

/// Calls a function of libcupti by name, and turns a missing symbol or a failure into a message.
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $cupti
            .function::<unsafe extern "C" fn($($type),*) -> Status>(
                $cupti.names.$name,
                stringify!($name),
            )
            .and_then(|function| $cupti.check(stringify!($name), function($($argument),*)))
    };
}

pub(super) use call;

/// Looks every symbol up once: `dlsym` takes the loader's lock, which an exiting thread may hold.
macro_rules! symbols {
    ($($name:ident)*) => {
        #[expect(non_snake_case, reason = "CUPTI's own names")]
        pub(super) struct Symbols { $(pub(super) $name: Option<usize>),* }

        impl Symbols {
            pub(super) fn load(library: &Library) -> Self {
                Self { $($name: address_of(library, stringify!($name))),* }
            }
        }
    };
}

symbols! {
    cuptiGetVersion cuptiGetResultString cuptiGetCallbackName cuptiGetGraphNodeId
    cuptiSubscribe cuptiSubscribe_v2 cuptiUnsubscribe cuptiEnableCallback cuptiEnableDomain
    cuptiSetThreadIdType cuptiActivityRegisterTimestampCallback
    cuptiActivitySetAttribute cuptiActivitySetAttribute_v2
    cuptiActivityEnableLatencyTimestamps cuptiActivityEnableCudaEventDeviceTimestamps
    cuptiActivityRegisterCallbacks cuptiActivityRegisterCallbacks_v2
    cuptiActivityEnable cuptiActivityEnable_v2 cuptiActivityDisable cuptiActivityDisable_v2
    cuptiActivityGetNextRecord cuptiActivityGetNextRecord_v2
    cuptiActivityGetNumDroppedRecords cuptiActivityGetNumDroppedRecords_v2 cuptiActivityFlushAll
}

pub(in crate::nvidia) fn address_of(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the symbol is only taken as an address here.
    let symbol = unsafe { library.get::<*mut c_void>(name) }.ok()?;
    Some(*symbol as usize)
}

/// A failed call.
pub(super) struct Failure {
    pub(super) status: Option<Status>,
    pub(super) message: String,
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.message
    }
}

impl Cupti {
    /// # Safety
    /// `F` must be the function pointer type of the symbol at `address`.
    pub(super) unsafe fn function<F: Copy>(
        &self,
        address: Option<usize>,
        name: &str,
    ) -> Result<F, Failure> {
        let Some(address) = address else {
            return Err(Failure {
                status: None,
                message: format!("libcupti {} has no {name}", version_name(self.version)),
            });
        };
        // SAFETY: the caller's promise; a function pointer is as wide as an address.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    pub(super) fn check(&self, function: &str, status: Status) -> Result<(), Failure> {
        if status == ffi::SUCCESS {
            return Ok(());
        }
        Err(Failure {
            status: Some(status),
            message: format!("{function} failed with {}", self.describe(status)),
        })
    }

    /// A status by name and number.
    pub(in crate::nvidia) fn describe(&self, status: Status) -> String {
        type Describe = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
        let mut name = ptr::null();
        // SAFETY: the signature is CUPTI's, and it answers with one of its own constant strings or
        // null.
        let name = unsafe {
            if let Ok(describe) = self.function::<Describe>(self.names.cuptiGetResultString, "") {
                describe(status, &raw mut name);
            }
            name.as_ref()
                .map_or(c"CUPTI error", |name| CStr::from_ptr(name))
        };
        format!("{} ({status})", name.to_string_lossy())
    }
}
