//! Snapshots on NVIDIA. CUPTI's callbacks stop each launch, and its activity records time the
//! kernel.
//!
//! Every call here is to a function of libcuda or libcupti with the type that its header gives, and
//! with pointers to locals or to what CUPTI has lent for the callback. That is what makes each
//! `unsafe` sound.

mod functions;
mod launch;

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use libloading::os::unix::{Library, RTLD_LAZY};
use monitor_vendor::cupti::{API_ENTER, CallbackData, DOMAIN_DRIVER, Status};
use monitor_vendor::{locate, lock};
use monitor_wire::cupti::Kind;

use self::functions::{Functions, check, text};
use self::launch::{LAUNCHES, Launch};
use crate::capture::{self, Capture};
use crate::run::note;

const BUFFER_WORDS: usize = 1 << 17;

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
/// Held during a capture, so that other threads launch nothing meanwhile.
static TURN: Mutex<()> = Mutex::new(());
/// The correlation id of the launch that is being captured.
static CAPTURED_ID: AtomicU32 = AtomicU32::new(0);
/// How long that launch's kernel ran, or 0 until its record comes.
static KERNEL_NS: AtomicU64 = AtomicU64::new(0);

/// A capture between the entry and the exit of its launch.
struct OpenCapture {
    number: u64,
    capture: Capture,
    turn: MutexGuard<'static, ()>,
}

thread_local!(static OPEN: RefCell<Option<OpenCapture>> = const { RefCell::new(None) });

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
        let api = FUNCTIONS.get_or_init(|| found);
        let mut subscriber = 0;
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

unsafe extern "C" fn on_call(_: *mut c_void, _domain: u32, _id: u32, data: *const c_void) {
    // SAFETY: see the module; only launches have been enabled.
    unsafe {
        let api = FUNCTIONS.wait();
        let call = &*data.cast::<CallbackData>();
        if call.site == API_ENTER {
            before_launch(api, call);
        } else if let Ok(Some(open)) = OPEN.try_with(RefCell::take) {
            after_launch(api, call, open);
        }
    }
}

/// Begins a capture, if the launch is one that was asked for.
///
/// # Safety
/// `call` must be CUPTI's, for the entry of one of [`LAUNCHES`].
unsafe fn before_launch(api: &Functions, call: &CallbackData) {
    let turn = lock(&TURN);
    // SAFETY: the caller's promise, and see the module.
    unsafe {
        let symbol = text(call.symbol_name);
        if !capture::matches(symbol) {
            return;
        }
        let Some(launch) = Launch::of(call) else {
            return;
        };
        let mut is_capturing = 0;
        if (api.cuStreamIsCapturing)(launch.shape.stream, &raw mut is_capturing) != 0
            || is_capturing != 0
        {
            note(
                "the kernel was put into a CUDA graph, where it cannot be captured; \
                 run the program without graphs",
            );
            return;
        }
        let Some(number) = capture::next_number() else {
            return;
        };
        let begun = check("earlier work", (api.cuCtxSynchronize)())
            .and_then(|()| launch.arguments(api))
            .and_then(|arguments| {
                Capture::begin(number, symbol, launch.shape.sizes, arguments, api)
            });
        CAPTURED_ID.store(call.correlation_id, SeqCst);
        KERNEL_NS.store(0, SeqCst);
        OPEN.set(capture::or_note(number, begun).map(|capture| OpenCapture {
            number,
            capture,
            turn,
        }));
    }
}

/// Waits for the kernel, and finishes its capture.
///
/// # Safety
/// `call` must be CUPTI's, for the exit of the launch that is being captured.
unsafe fn after_launch(api: &Functions, call: &CallbackData, open: OpenCapture) {
    // SAFETY: the caller's promise, and see the module.
    unsafe {
        let ran = check("the launch", call.result.read() as Status)
            .and_then(|()| check("the kernel", (api.cuCtxSynchronize)()));
        (api.cuptiActivityFlushAll)(0);
        let finished = ran.and_then(|()| {
            let kernel_ns = KERNEL_NS.load(SeqCst);
            open.capture
                .finish((kernel_ns > 0).then_some(kernel_ns), api)
        });
        capture::or_note(open.number, finished);
    }
    drop(open.turn);
}

unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    // SAFETY: see the module. `complete` frees it.
    unsafe {
        *buffer = libc::calloc(BUFFER_WORDS, 8).cast();
        *size = 8 * BUFFER_WORDS;
        *most_records = 0;
    }
}

/// Where a field lies in a kernel's classic record.
fn kernel_field_offset(name: &str) -> Option<usize> {
    let field = Kind::Kernel
        .fields()
        .iter()
        .find(|field| field.name == name)?;
    Some(field.classic.as_ref()?.offset.into())
}

unsafe extern "C" fn complete(
    _: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    let mut record = ptr::null_mut();
    // SAFETY: see the module; a kernel's record has these fields in every version.
    unsafe {
        while let [Some(id), Some(start), Some(end)] =
            ["correlation_id", "start", "end"].map(kernel_field_offset)
            && (FUNCTIONS.wait().cuptiActivityGetNextRecord)(buffer, valid, &raw mut record) == 0
        {
            let word =
                |offset: usize| u32::from_ne_bytes(record.add(offset).cast::<[u8; 4]>().read());
            let time =
                |offset: usize| u64::from_ne_bytes(record.add(offset).cast::<[u8; 8]>().read());
            if word(0) == Kind::Kernel as u32 && word(id) == CAPTURED_ID.load(SeqCst) {
                KERNEL_NS.store(time(end).saturating_sub(time(start)), SeqCst);
            }
        }
        libc::free(buffer.cast());
    }
}
