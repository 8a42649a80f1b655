//! libcupti behind one interface, whether it has user-defined records or only classic ones.

use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libloading::os::unix::Library;
use monitor_vendor::cupti::{self as ffi, Status, Subscriber};
use monitor_wire::cupti::{Field, Kind, USER_DEFINED_RECORDS, version_name};

const OLDEST_VERSION: u32 = 18;
const KIND_OPTIONS_VERSION: u32 = 130_400;

/// `CUPTI_ACTIVITY_KIND_KERNEL`, whose classic record is that of [`Kind::Kernel`].
const SERIALIZING_KIND: u32 = 3;

static IS_SERIALIZED: AtomicBool = AtomicBool::new(false);

/// Must be called before the subscription.
pub(crate) fn serialize() {
    IS_SERIALIZED.store(true, Relaxed);
}

/// The number that CUPTI knows a kind's classic records by.
fn number_of(kind: Kind) -> u32 {
    if kind == Kind::Kernel && IS_SERIALIZED.load(Relaxed) {
        SERIALIZING_KIND
    } else {
        kind as u32
    }
}

/// The kind of a record that starts with this number.
pub(super) fn kind_of(number: u32) -> Option<Kind> {
    if number == number_of(Kind::Kernel) {
        Some(Kind::Kernel)
    } else {
        Kind::from_number(number)
    }
}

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

/// Looks every symbol up once: `dlsym` takes the loader's lock, which an exiting thread may hold.
macro_rules! symbols {
    ($($name:ident)*) => {
        #[expect(non_snake_case, reason = "CUPTI's own names")]
        struct Symbols { $($name: Option<usize>),* }

        impl Symbols {
            fn load(library: &Library) -> Self {
                Self { $($name: address_of(library, stringify!($name))),* }
            }
        }
    };
}

symbols! {
    cuptiGetVersion cuptiGetResultString cuptiGetCallbackName cuptiGetGraphNodeId
    cuptiSubscribe cuptiSubscribe_v2 cuptiUnsubscribe cuptiEnableCallback
    cuptiSetThreadIdType cuptiActivityRegisterTimestampCallback cuptiActivitySetAttribute_v2
    cuptiActivityEnableLatencyTimestamps cuptiActivityEnableCudaEventDeviceTimestamps
    cuptiActivityRegisterCallbacks cuptiActivityRegisterCallbacks_v2
    cuptiActivityEnable cuptiActivityEnable_v2 cuptiActivityDisable cuptiActivityDisable_v2
    cuptiActivityGetNextRecord cuptiActivityGetNextRecord_v2
    cuptiActivityGetNumDroppedRecords cuptiActivityGetNumDroppedRecords_v2 cuptiActivityFlushAll
}

fn address_of(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the symbol is only taken as an address here.
    let symbol = unsafe { library.get::<*mut c_void>(name) }.ok()?;
    Some(*symbol as usize)
}

/// A failed call.
struct Failure {
    status: Option<Status>,
    message: String,
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.message
    }
}

/// A subscription to CUPTI.
pub(super) struct Cupti {
    pub(super) version: u32,
    names: Symbols,
    subscriber: Subscriber,
}

impl Cupti {
    /// Subscribes `callback`. The library stays loaded for good.
    pub(super) fn subscribe(library: Library, callback: ffi::Callback) -> Result<Self, String> {
        let mut cupti = Self {
            version: 0,
            names: Symbols::load(&library),
            subscriber: 0,
        };
        library.into_raw();
        let mut version = 0;
        // SAFETY: the signature is CUPTI's, and the pointer is to a local.
        unsafe { call!(cupti, cuptiGetVersion(&raw mut version => *mut u32)) }?;
        if version < OLDEST_VERSION {
            return Err(format!(
                "CUPTI ({}) is older than 12.0; name a newer one with --cupti",
                version_name(version)
            ));
        }
        cupti.version = version;

        let mut subscriber = 0;
        let mut other = [0_u8; 256];
        let mut params = ffi::SubscriberParams {
            struct_size: size_of::<ffi::SubscriberParams>(),
            name: c"monitor".as_ptr(),
            old_name: other.as_mut_ptr(),
            old_name_size: other.len() - 1,
            allow_multiple: 0,
            padding: [0; 7],
        };
        let out = &raw mut subscriber;
        let data = ptr::null_mut();
        // SAFETY: the signatures are CUPTI's, and every pointer outlives the call.
        let outcome = unsafe {
            if cupti.has_user_defined_records() {
                call!(cupti, cuptiSubscribe_v2(out => *mut Subscriber, callback => ffi::Callback, data => *mut c_void, &raw mut params => *mut ffi::SubscriberParams))
            } else {
                call!(cupti, cuptiSubscribe(out => *mut Subscriber, callback => ffi::Callback, data => *mut c_void))
            }
        };
        match outcome {
            Ok(()) => Ok(Self {
                subscriber,
                ..cupti
            }),
            Err(Failure {
                status: Some(ffi::MULTIPLE_SUBSCRIBERS),
                ..
            }) => {
                let name = CStr::from_bytes_until_nul(&other)
                    .unwrap_or_default()
                    .to_string_lossy();
                let name = if name.is_empty() {
                    String::new()
                } else {
                    format!(" ({name})")
                };
                Err(format!(
                    "another profiler{name} holds CUPTI, which serves only one; run without it for device times"
                ))
            }
            Err(Failure {
                status: Some(ffi::NOT_INITIALIZED | ffi::UNKNOWN),
                message,
            }) => Err(format!(
                "{message}: there is no usable GPU, or the driver is too old for CUPTI {}; name another with --cupti",
                version_name(version)
            )),
            Err(failure) => Err(failure.message),
        }
    }

    pub(super) fn has_user_defined_records(&self) -> bool {
        self.version >= USER_DEFINED_RECORDS && !IS_SERIALIZED.load(Relaxed)
    }

    /// Turns `kinds` off and gives up the subscription. CUPTI is not finalised: that is unsafe and
    /// final.
    pub(super) fn unsubscribe(&self, kinds: impl Iterator<Item = Kind>) {
        // SAFETY: the signatures are CUPTI's, and the configuration is optional.
        unsafe {
            for kind in kinds {
                let _ = if self.has_user_defined_records() {
                    call!(self, cuptiActivityDisable_v2(self.subscriber => Subscriber, kind as u32 => u32, ptr::null() => *const c_void))
                } else {
                    call!(self, cuptiActivityDisable(number_of(kind) => u32))
                };
            }
            let _ = call!(self, cuptiUnsubscribe(self.subscriber => Subscriber));
        }
    }

    /// Registers the buffer callbacks of the path that this version takes.
    pub(super) fn register_buffers(
        &self,
        classic: (ffi::Request, ffi::Complete),
        user_defined: (ffi::RequestV2, ffi::CompleteV2),
    ) -> Result<(), String> {
        // SAFETY: the signatures are CUPTI's, and the callbacks are never unloaded.
        Ok(unsafe {
            if self.has_user_defined_records() {
                call!(self, cuptiActivityRegisterCallbacks_v2(self.subscriber => Subscriber, user_defined.0 => ffi::RequestV2, user_defined.1 => ffi::CompleteV2))
            } else {
                call!(self, cuptiActivityRegisterCallbacks(classic.0 => ffi::Request, classic.1 => ffi::Complete))
            }
        }?)
    }

    /// Chooses user-defined records where there are any, and the kernel's thread ids.
    pub(super) fn prepare(&self) -> Result<(), String> {
        if self.has_user_defined_records() {
            self.set(ffi::ATTRIBUTE_USER_DEFINED_RECORDS, 1_u8)?;
            return self.set(ffi::ATTRIBUTE_THREAD_ID_TYPE, ffi::THREAD_ID_SYSTEM);
        }
        // SAFETY: the signature is CUPTI's.
        Ok(unsafe { call!(self, cuptiSetThreadIdType(ffi::THREAD_ID_SYSTEM => u32)) }?)
    }

    pub(super) fn set_clock(&self, clock: ffi::Clock) -> Result<(), String> {
        if self.has_user_defined_records() {
            return self.set(ffi::ATTRIBUTE_TIMESTAMP_CALLBACK, clock);
        }
        // SAFETY: the signature is CUPTI's, and the callback is never unloaded.
        Ok(unsafe { call!(self, cuptiActivityRegisterTimestampCallback(clock => ffi::Clock)) }?)
    }

    /// Makes CUPTI fill in when kernels were queued and submitted.
    pub(super) fn time_kernel_queues(&self) -> Result<(), String> {
        if self.has_user_defined_records() {
            return self.set(ffi::ATTRIBUTE_LATENCY_TIMESTAMPS, 1_u8);
        }
        // SAFETY: the signature is CUPTI's.
        Ok(unsafe { call!(self, cuptiActivityEnableLatencyTimestamps(1 => u8)) }?)
    }

    /// Makes CUPTI fill in when the device reached each event.
    pub(super) fn time_events(&self) -> Result<(), String> {
        if self.has_user_defined_records() {
            return self.set(ffi::ATTRIBUTE_EVENT_TIMESTAMPS, 1_u8);
        }
        // SAFETY: the signature is CUPTI's.
        Ok(unsafe { call!(self, cuptiActivityEnableCudaEventDeviceTimestamps(1 => u8)) }?)
    }

    fn set<T>(&self, attribute: u32, mut value: T) -> Result<(), String> {
        let mut size = size_of::<T>();
        // SAFETY: the signature is CUPTI's, and it is told the size of the value.
        Ok(unsafe {
            call!(self, cuptiActivitySetAttribute_v2(self.subscriber => Subscriber, attribute => u32, &raw mut size => *mut usize, &raw mut value => *mut T))
        }?)
    }

    /// Turns a kind on. A classic record has all its fields whatever `fields` says.
    pub(super) fn enable(&self, kind: Kind, fields: &[&Field]) -> Result<(), String> {
        if !self.has_user_defined_records() {
            // SAFETY: the signature is CUPTI's.
            return Ok(unsafe { call!(self, cuptiActivityEnable(number_of(kind) => u32)) }?);
        }
        // Leaked, because CUPTI does not say that it copies the list.
        let ids = fields
            .iter()
            .map(|field| i32::from(field.id))
            .collect::<Vec<_>>()
            .leak();
        let mut config = ffi::ActivityConfig {
            struct_size: match self.version {
                KIND_OPTIONS_VERSION.. => size_of::<ffi::ActivityConfig>(),
                _ => offset_of!(ffi::ActivityConfig, kind_options),
            },
            fields: ffi::FieldSelection {
                struct_size: size_of::<ffi::FieldSelection>(),
                count: ids.len(),
                ids: ids.as_ptr(),
            },
            kind_options: ptr::null(),
        };
        // SAFETY: the signature is CUPTI's, and `config` outlives the call.
        Ok(unsafe {
            call!(self, cuptiActivityEnable_v2(self.subscriber => Subscriber, kind as u32 => u32, &raw mut config => *mut ffi::ActivityConfig))
        }?)
    }

    pub(super) fn enable_callback(&self, domain: u32, id: u32) -> Result<(), String> {
        // SAFETY: the signature is CUPTI's.
        Ok(unsafe {
            call!(self, cuptiEnableCallback(1 => u32, self.subscriber => Subscriber, domain => u32, id => u32))
        }?)
    }

    /// The function that a callback id stands for.
    pub(super) fn callback_name(&self, domain: u32, id: u32) -> Option<&'static str> {
        let mut name = ptr::null();
        // SAFETY: the signature is CUPTI's, and it answers with one of its own constant strings.
        unsafe {
            call!(self, cuptiGetCallbackName(domain => u32, id => u32, &raw mut name => *mut *const c_char))
                .ok()?;
            CStr::from_ptr(name.as_ref()?).to_str().ok()
        }
    }

    /// The id by which records name a node.
    ///
    /// # Safety
    /// `node` must be the handle of a live node.
    pub(super) unsafe fn node_id(&self, node: usize) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the signature is CUPTI's, and the caller vouches for the handle.
        unsafe { call!(self, cuptiGetGraphNodeId(node => usize, &raw mut id => *mut u64)) }
            .ok()
            .map(|()| id)
    }

    /// Moves `record` to the next one of a buffer, from null to the first. Returns false at the
    /// end.
    ///
    /// # Safety
    /// CUPTI must have just delivered `valid` bytes at `buffer`, and `record` must be null or as
    /// last left.
    pub(super) unsafe fn next_record(
        &self,
        buffer: *mut u8,
        valid: usize,
        record: &mut *mut u8,
    ) -> Result<bool, String> {
        // SAFETY: the signatures are CUPTI's, and the caller vouches for the arguments.
        let stepped = unsafe {
            if self.has_user_defined_records() {
                call!(self, cuptiActivityGetNextRecord_v2(self.subscriber => Subscriber, buffer => *mut u8, valid => usize, record => *mut *mut u8))
            } else {
                call!(self, cuptiActivityGetNextRecord(buffer => *mut u8, valid => usize, record => *mut *mut u8))
            }
        };
        match stepped {
            Ok(()) => Ok(true),
            Err(Failure {
                status: Some(ffi::MAX_LIMIT_REACHED),
                ..
            }) => Ok(false),
            Err(failure) => Err(failure.message),
        }
    }

    pub(super) fn flush(&self, forced: bool) -> Result<(), String> {
        // SAFETY: the signature is CUPTI's.
        Ok(unsafe { call!(self, cuptiActivityFlushAll(u32::from(forced) => u32)) }?)
    }

    /// The records that CUPTI has dropped since the last call.
    pub(super) fn dropped(&self) -> Result<u64, String> {
        let mut dropped = 0;
        let context = ptr::null();
        let out = &raw mut dropped;
        // SAFETY: the signatures are CUPTI's, and the pointer is to a local.
        unsafe {
            if self.has_user_defined_records() {
                call!(self, cuptiActivityGetNumDroppedRecords_v2(self.subscriber => Subscriber, context => *const c_void, 0 => u32, out => *mut u64))
            } else {
                call!(self, cuptiActivityGetNumDroppedRecords(context => *const c_void, 0 => u32, out => *mut u64))
            }
        }?;
        Ok(dropped)
    }

    /// # Safety
    /// `F` must be the function pointer type of the symbol at `address`.
    unsafe fn function<F: Copy>(&self, address: Option<usize>, name: &str) -> Result<F, Failure> {
        let Some(address) = address else {
            return Err(Failure {
                status: None,
                message: format!("libcupti {} has no {name}", version_name(self.version)),
            });
        };
        // SAFETY: the caller's promise; a function pointer is as wide as an address.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    fn check(&self, function: &str, status: Status) -> Result<(), Failure> {
        if status == ffi::SUCCESS {
            return Ok(());
        }
        Err(Failure {
            status: Some(status),
            message: format!("{function} failed with {}", self.describe(status)),
        })
    }

    /// A status by name and number.
    pub(super) fn describe(&self, status: Status) -> String {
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
