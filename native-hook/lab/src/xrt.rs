//! Collects NPU traces, by taking the place of XRT's functions that sync a buffer.
//!
//! Each wrapper has the contract of its function, which is what makes its `unsafe` sound. XRT's
//! exceptions pass through.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use monitor_vendor::lock;
use monitor_wire::{aie, lab};

use crate::run::{RUN, Run, note};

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
        inspect(c"_ZN3xrt2bo3mapEv", buffer, direction, size, offset);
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
            inspect(c"xrtBOMap", buffer, direction, size, offset);
        }
        status
    }
}

/// Keeps the instructions in a buffer that went to the device, or the trace in one that came back.
///
/// # Safety
/// The range of the buffer must have just been synced, and `map` be the function that maps it.
unsafe fn inspect(map: &CStr, buffer: Object, direction: c_int, size: usize, offset: usize) {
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
    if direction == FROM_DEVICE {
        state.take_trace(run, words);
    } else if let Some(instructions) = aie::instructions(words) {
        state.design = instructions.to_vec();
    }
}

impl State {
    /// Hands the monitor the trace in a buffer, unless it has none or this run's has been taken.
    fn take_trace(&mut self, run: &Run, words: &[u32]) {
        let address = words.as_ptr().addr();
        if self.has_given_up
            || self
                .taken
                .as_ref()
                .is_some_and(|taken| taken.contains(&address))
        {
            return;
        }
        let Some(start) = aie::find_trace(words) else {
            return;
        };
        if let Some(taken) = &mut self.taken {
            taken.push(address);
        }
        self.traces += 1;
        self.wait_for_monitor(run);
        if let Err(error) = self.write_trace(run, &words[start..]) {
            note(&format!("an NPU trace is lost: {error}"));
        } else if self.has_given_up {
            note("the monitor does not keep up, so later NPU traces are not collected");
        }
    }

    /// Waits while the monitor, which deletes each file that it has read, is too far behind.
    fn wait_for_monitor(&mut self, run: &Run) {
        let began = Instant::now();
        let oldest = path(run, self.traces.saturating_sub(MAX_WAITING), lab::AIE_TRACE);
        while oldest.exists() && !self.has_given_up {
            std::thread::sleep(Duration::from_millis(5));
            self.has_given_up = began.elapsed() > LONGEST_WAIT;
        }
    }

    fn write_trace(&self, run: &Run, trace: &[u32]) -> std::io::Result<()> {
        if !self.design.is_empty() {
            write_words(&path(run, self.traces, lab::AIE_DESIGN), &self.design)?;
        }
        // Renamed into place, so that the monitor never reads half a trace.
        let partial = path(run, self.traces, "part");
        write_words(&partial, trace)?;
        std::fs::rename(partial, path(run, self.traces, lab::AIE_TRACE))
    }
}

fn path(run: &Run, number: u64, ending: &str) -> PathBuf {
    run.folder
        .join(format!("{}-{number:06}.{ending}", std::process::id()))
}

fn write_words(path: &Path, words: &[u32]) -> std::io::Result<()> {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    std::fs::write(path, bytes)
}
