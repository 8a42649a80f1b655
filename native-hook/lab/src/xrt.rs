//! Collects NPU traces, by taking the place of XRT's functions that sync a buffer.
//!
//! Each wrapper has the contract of its function, which is what makes its `unsafe` sound. XRT's exceptions pass through.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use monitor_wire::{aie, lab};

use crate::{RUN, lock, note};

const FROM_DEVICE: c_int = 1;
/// The program waits while the monitor is this many traces behind.
const MAX_WAITING: u64 = 64;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

struct State {
    /// The instructions that were last sent to the device.
    design: Vec<u32>,
    /// The buffers that have been taken since the last run began, if its start was seen.
    taken: Option<Vec<usize>>,
    traces: u64,
    has_given_up: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    design: Vec::new(),
    taken: None,
    traces: 0,
    has_given_up: false,
});

/// XRT's own function. Python loads the library privately, where `RTLD_NEXT` would not find it.
///
/// # Safety
/// `T` must be the function's type.
unsafe fn original<T>(name: &CStr) -> T {
    // SAFETY: the caller's promise; nothing new is loaded.
    unsafe {
        let library = libc::dlopen(
            c"libxrt_coreutil.so.2".as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        let function = libc::dlsym(
            if library.is_null() {
                libc::RTLD_NEXT
            } else {
                library
            },
            name.as_ptr(),
        );
        assert!(!function.is_null(), "XRT has no {name:?}");
        std::mem::transmute_copy(&function)
    }
}

type Object = *mut c_void;
type Sync<T> = unsafe extern "C-unwind" fn(Object, c_int, usize, usize) -> T;

#[unsafe(export_name = "_ZN3xrt3run5startEv")]
unsafe extern "C-unwind" fn start(run: Object) {
    lock(&STATE).taken = Some(Vec::new());
    // SAFETY: see the module.
    unsafe { original::<unsafe extern "C-unwind" fn(Object)>(c"_ZN3xrt3run5startEv")(run) }
}

#[unsafe(export_name = "_ZN3xrt2bo4syncE18xclBOSyncDirectionmm")]
unsafe extern "C-unwind" fn sync(buffer: Object, direction: c_int, size: usize, offset: usize) {
    // SAFETY: see the module.
    unsafe {
        original::<Sync<()>>(c"_ZN3xrt2bo4syncE18xclBOSyncDirectionmm")(
            buffer, direction, size, offset,
        );
        look(c"_ZN3xrt2bo3mapEv", buffer, direction, size, offset);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn xrtBOSync(
    buffer: Object,
    direction: c_int,
    size: usize,
    offset: usize,
) -> c_int {
    // SAFETY: see the module.
    unsafe {
        let status = original::<Sync<c_int>>(c"xrtBOSync")(buffer, direction, size, offset);
        if status == 0 {
            look(c"xrtBOMap", buffer, direction, size, offset);
        }
        status
    }
}

/// # Safety
/// The range of the buffer must have just been synced, and `map` be the function that maps it.
unsafe fn look(map: &CStr, buffer: Object, direction: c_int, size: usize, offset: usize) {
    let Some(run) = RUN.as_ref().filter(|run| run.plan.aie) else {
        return;
    };
    // SAFETY: the caller's promise; a mapping is page-aligned.
    let words = unsafe {
        let base = original::<unsafe extern "C-unwind" fn(Object) -> *const u32>(map)(buffer);
        if base.is_null() {
            return;
        }
        std::slice::from_raw_parts(base.add(offset / 4), size / 4)
    };
    let mut state = lock(&STATE);
    if direction != FROM_DEVICE {
        state.design = aie::instructions(words)
            .map_or_else(|| std::mem::take(&mut state.design), <[_]>::to_vec);
        return;
    }
    let is_new = !state.has_given_up
        && state
            .taken
            .as_ref()
            .is_none_or(|taken| !taken.contains(&words.as_ptr().addr()));
    let Some(start) = is_new.then(|| aie::find_trace(words)).flatten() else {
        return;
    };
    state
        .taken
        .iter_mut()
        .for_each(|taken| taken.push(words.as_ptr().addr()));
    state.traces += 1;

    let path = |number: u64, ending| {
        run.folder
            .join(format!("{}-{number:06}.{ending}", std::process::id()))
    };
    let (began, number) = (Instant::now(), state.traces);
    while path(number.saturating_sub(MAX_WAITING), lab::AIE_TRACE).exists() && !state.has_given_up {
        std::thread::sleep(Duration::from_millis(5));
        state.has_given_up = began.elapsed() > LONGEST_WAIT;
    }
    let write = |words: &[u32], ending| {
        std::fs::write(
            path(number, ending),
            words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        )
    };
    let design = if state.design.is_empty() {
        Ok(())
    } else {
        write(&state.design, lab::AIE_DESIGN)
    };
    let written = design
        .and_then(|()| write(&words[start..], "part"))
        .and_then(|()| std::fs::rename(path(number, "part"), path(number, lab::AIE_TRACE)));
    match written {
        Err(error) => note(&format!("an NPU trace is lost: {error}")),
        Ok(()) if state.has_given_up => {
            note("the monitor does not keep up, so later NPU traces are not collected")
        }
        Ok(()) => {}
    }
}
