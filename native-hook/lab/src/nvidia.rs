//! Snapshots on NVIDIA. CUPTI's callbacks stop each launch, and its activity records time the kernel.
//!
//! Every call here is to a function of libcuda or libcupti with the type that its header gives, and with pointers
//! to locals or to what CUPTI has lent for the callback. That is what makes each `unsafe` sound.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use libloading::os::unix::{Library, RTLD_LAZY};
use monitor_vendor::cupti::{
    API_ENTER, Callback, CallbackData, Complete, DOMAIN_DRIVER, Request, Status,
};
use monitor_vendor::locate;
use monitor_wire::cupti::Kind;

use crate::capture::{self, Capture, Memory};
use crate::{lock, note};

const LAUNCHES: [&str; 3] = [
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
];
const INVALID_VALUE: Status = 1;
const STREAM_PER_THREAD: u64 = 2;
/// The key of the arguments' buffer in a launch's `extra`.
const BUFFER_POINTER: usize = 1;
const BUFFER_WORDS: usize = 1 << 17;

macro_rules! functions {
    ($($library:ident { $($name:ident($($argument:ty),*);)* })*) => {
        #[expect(non_snake_case, reason = "the vendor's own names")]
        struct Functions { $($($name: unsafe extern "C" fn($($argument),*) -> Status,)*)* }

        impl Functions {
            fn find($($library: &Library),*) -> Result<Self, String> {
                let missing = |name| format!("{name} is missing; snapshots need a driver for CUDA 12.4 or later");
                // SAFETY: see the module.
                Ok(unsafe { Self { $($($name: *$library.get(stringify!($name)).map_err(|_| missing(stringify!($name)))?,)*)* } })
            }
        }
    };
}

functions! {
    driver {
        cuCtxSynchronize();
        cuStreamIsCapturing(u64, *mut u32);
        cuFuncGetParamInfo(u64, usize, *mut usize, *mut usize);
        cuKernelGetParamInfo(u64, usize, *mut usize, *mut usize);
        cuMemGetAddressRange_v2(*mut u64, *mut u64, u64);
        cuMemcpyDtoH_v2(*mut u8, u64, usize);
    }
    cupti {
        cuptiSubscribe(*mut usize, Callback, *mut c_void);
        cuptiEnableCallback(u32, usize, u32, u32);
        cuptiGetCallbackName(u32, u32, *mut *const c_char);
        cuptiActivityRegisterCallbacks(Request, Complete);
        cuptiActivityEnable(u32);
        cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u8);
        cuptiActivityFlushAll(u32);
    }
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
/// Held during a capture, so that other threads launch nothing meanwhile.
static TURN: Mutex<()> = Mutex::new(());
/// The correlation id of the launch that is being captured, and its kernel's time once that is known.
static TIMED: (AtomicU32, AtomicU64) = (AtomicU32::new(0), AtomicU64::new(0));

thread_local!(static OPEN: RefCell<Option<(u64, Capture, MutexGuard<'static, ()>)>> = const { RefCell::new(None) });

fn check(what: &str, status: Status) -> Result<(), String> {
    if status == 0 {
        Ok(())
    } else {
        Err(format!("{what} failed with error {status}"))
    }
}

pub(crate) fn start() -> Result<(), String> {
    // SAFETY: see the module. Nothing new is loaded but CUPTI, and neither library is ever closed.
    unsafe {
        let driver = Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD)
            .map_err(|error| error.to_string())?;
        let mut version = 0;
        let has_version = driver
            .get::<unsafe extern "C" fn(*mut u32) -> Status>("cuDriverGetVersion")
            .is_ok_and(|get| get(&raw mut version) == 0);
        let cupti = locate::libcupti(has_version.then_some(version))?;
        let found = Functions::find(&driver, &cupti)?;
        let (api, mut subscriber) = (FUNCTIONS.get_or_init(|| found), 0);
        std::mem::forget((driver, cupti));
        check(
            "cuptiSubscribe, which serves one profiler at a time,",
            (api.cuptiSubscribe)(&raw mut subscriber, on_call, ptr::null_mut()),
        )?;
        check(
            "cuptiActivityRegisterCallbacks",
            (api.cuptiActivityRegisterCallbacks)(request, complete),
        )?;
        check(
            "cuptiActivityEnable",
            (api.cuptiActivityEnable)(Kind::Kernel as u32),
        )?;
        for id in 1..1024 {
            let mut name = ptr::null();
            if (api.cuptiGetCallbackName)(DOMAIN_DRIVER, id, &raw mut name) == 0
                && LAUNCHES.contains(&String::from_utf8_lossy(text(name)).trim_end_matches("_ptsz"))
            {
                check(
                    "cuptiEnableCallback",
                    (api.cuptiEnableCallback)(1, subscriber, DOMAIN_DRIVER, id),
                )?;
            }
        }
    }
    Ok(())
}

/// # Safety
/// The pointer must be null or to a C string.
unsafe fn text<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if pointer.is_null() {
        &[]
    } else {
        unsafe { CStr::from_ptr(pointer) }.to_bytes()
    }
}

/// `CUlaunchConfig`. The parameters of the other launches have the same after their function.
#[derive(Clone, Copy)]
#[repr(C)]
struct Shape {
    sizes: [[u32; 3]; 2],
    shared_bytes: u32,
    stream: u64,
}

struct Launch {
    function: u64,
    shape: Shape,
    /// A pointer to each argument; or else `extra`, a list of keys and values.
    pointers: *const *const u8,
    extra: *const [usize; 2],
}

impl Launch {
    /// # Safety
    /// `call` must be of one of [`LAUNCHES`].
    unsafe fn of(call: &CallbackData) -> Option<Self> {
        // SAFETY: the caller's promise; each index is within that function's parameters.
        unsafe {
            let (name, word) = (text(call.function_name), |index| {
                call.params.add(index).read()
            });
            let (function, shape, pointers) = if name.starts_with(b"cuLaunchKernelEx") {
                (word(1), word(0) as *const Shape, 2)
            } else {
                (word(0), call.params.add(1).cast(), 6)
            };
            let extra = if name.starts_with(b"cuLaunchCooperative") {
                0
            } else {
                word(pointers + 1)
            };
            let mut shape = *shape.as_ref()?;
            if shape.stream == 0 && name.ends_with(b"_ptsz") {
                shape.stream = STREAM_PER_THREAD;
            }
            Some(Self {
                function,
                shape,
                pointers: word(pointers) as _,
                extra: extra as _,
            })
        }
    }

    /// # Safety
    /// The launch must be in progress.
    unsafe fn arguments(&self, api: &Functions) -> Result<Vec<Vec<u8>>, String> {
        // SAFETY: see the module; the program has passed as many arguments as its kernel takes.
        unsafe {
            // The runtime passes a `CUkernel` where it has not loaded the function yet.
            let layouts = [api.cuFuncGetParamInfo, api.cuKernelGetParamInfo]
                .into_iter()
                .filter_map(|get| {
                    let mut layout = Vec::new();
                    loop {
                        let (mut offset, mut size) = (0, 0);
                        match get(self.function, layout.len(), &raw mut offset, &raw mut size) {
                            0 => layout.push((offset, size)),
                            INVALID_VALUE => return Some(layout),
                            _ => return None,
                        }
                    }
                });
            let layout = layouts
                .max_by_key(Vec::len)
                .ok_or("cuFuncGetParamInfo failed")?;
            let pairs = (0..).map_while(|index| {
                (!self.extra.is_null() && self.extra.add(index).cast::<usize>().read() != 0)
                    .then(|| self.extra.add(index).read())
            });
            let buffer = pairs
                .filter(|[key, _]| *key == BUFFER_POINTER)
                .map(|[_, buffer]| buffer as *const u8)
                .next();
            let read = |(index, (offset, size))| {
                let start = if self.pointers.is_null() {
                    buffer?.add(offset)
                } else {
                    self.pointers.add(index).read()
                };
                Some(std::slice::from_raw_parts(start, size).to_vec())
            };
            Ok(layout
                .into_iter()
                .enumerate()
                .map(read)
                .collect::<Option<_>>()
                .ok_or("the launch has no arguments")?)
        }
    }
}

unsafe extern "C" fn on_call(_: *mut c_void, _domain: u32, _id: u32, data: *const c_void) {
    // SAFETY: see the module; only launches have been enabled.
    unsafe {
        let (api, call) = (FUNCTIONS.wait(), &*data.cast::<CallbackData>());
        if call.site != API_ENTER {
            if let Ok(Some((number, capture, _turn))) = OPEN.try_with(RefCell::take) {
                let ran = check("the launch", call.result.read() as Status)
                    .and_then(|()| check("the kernel", (api.cuCtxSynchronize)()));
                (api.cuptiActivityFlushAll)(0);
                capture::or_note(
                    number,
                    ran.and_then(|()| {
                        capture.finish(Some(TIMED.1.load(SeqCst)).filter(|ns| *ns > 0), api)
                    }),
                );
            }
            return;
        }
        let (turn, symbol, mut is_capturing) = (lock(&TURN), text(call.symbol_name), 0);
        let Some(launch) = capture::matches(symbol).then(|| Launch::of(call)).flatten() else {
            return;
        };
        if (api.cuStreamIsCapturing)(launch.shape.stream, &raw mut is_capturing) != 0
            || is_capturing != 0
        {
            return note(
                "the kernel was put into a CUDA graph, where it cannot be captured; run the program without graphs",
            );
        }
        let Some(number) = capture::next_number() else {
            return;
        };
        let arguments =
            check("earlier work", (api.cuCtxSynchronize)()).and_then(|()| launch.arguments(api));
        let capture = arguments.and_then(|arguments| {
            Capture::begin(number, symbol, launch.shape.sizes, arguments, api)
        });
        TIMED.0.store(call.correlation_id, SeqCst);
        TIMED.1.store(0, SeqCst);
        OPEN.set(capture::or_note(number, capture).map(|capture| (number, capture, turn)));
    }
}

unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    // SAFETY: see the module. `complete` frees it.
    unsafe {
        (*buffer, *size, *most_records) =
            (libc::calloc(BUFFER_WORDS, 8).cast(), 8 * BUFFER_WORDS, 0)
    };
}

unsafe extern "C" fn complete(
    _: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    let offset = |name| {
        Kind::Kernel
            .fields()
            .iter()
            .find(|field| field.name == name)?
            .classic
            .as_ref()
            .map(|place| usize::from(place.offset))
    };
    let mut record = ptr::null_mut();
    // SAFETY: see the module; a kernel's record has these fields in every version.
    unsafe {
        while let [Some(id), Some(start), Some(end)] =
            ["correlation_id", "start", "end"].map(offset)
            && (FUNCTIONS.wait().cuptiActivityGetNextRecord)(buffer, valid, &raw mut record) == 0
        {
            let word =
                |offset: usize| u32::from_ne_bytes(record.add(offset).cast::<[u8; 4]>().read());
            let time =
                |offset: usize| u64::from_ne_bytes(record.add(offset).cast::<[u8; 8]>().read());
            if word(0) == Kind::Kernel as u32 && word(id) == TIMED.0.load(SeqCst) {
                TIMED.1.store(time(end).saturating_sub(time(start)), SeqCst);
            }
        }
        libc::free(buffer.cast());
    }
}

impl Memory for Functions {
    fn room(&self, address: u64) -> Option<u64> {
        let (mut base, mut size) = (0, 0);
        // SAFETY: see the module.
        (unsafe { (self.cuMemGetAddressRange_v2)(&raw mut base, &raw mut size, address) } == 0)
            .then(|| base + size - address)
    }

    fn read(&self, address: u64, to: &mut [u8]) -> Result<(), String> {
        // SAFETY: see the module.
        check("cuMemcpyDtoH", unsafe {
            (self.cuMemcpyDtoH_v2)(to.as_mut_ptr(), address, to.len())
        })
    }
}
