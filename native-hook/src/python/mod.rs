//! The Python frames behind each call, read without the GIL.
//!
//! `walk` reads frames by a release's `layout`, and `stacks` keeps each distinct stack once. `autograd`
//! lends forward stacks to PyTorch's backward pass. `sampler` reads threads that make no calls, and
//! `callbacks` hears of garbage collections and of the interpreter's end.

mod autograd;
mod callbacks;
mod layout;
mod lines;
mod memory;
mod sampler;
mod stacks;
mod walk;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use monitor_wire::env;
use monitor_wire::loss::Loss;
use monitor_wire::record::{IN_BACKWARD, InStack, PythonStatus};

use self::autograd::Autograd;
use self::layout::{Layout, TYPE_SIZE};
use self::memory::{Memory, OwnFrames};
pub(crate) use self::sampler::Sampler;
pub(crate) use self::stacks::Stack;
use self::stacks::Stacks;
use self::walk::Walker;
use crate::{link, notices};

/// How long the interpreter's end waits for walks that are under way.
const LONGEST_WALK: Duration = Duration::from_secs(2);

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static VISITS: AtomicU32 = AtomicU32::new(0);

/// The process's CPython. None of these functions needs the GIL.
struct Interpreter {
    layout: &'static Layout,
    code_type: usize,
    is_running: unsafe extern "C" fn() -> c_int,
    this_thread: unsafe extern "C" fn() -> usize,
    main: unsafe extern "C" fn() -> usize,
    newest_thread: unsafe extern "C" fn(usize) -> usize,
    stacks: Stacks,
    autograd: Option<Autograd>,
}

/// While one lasts, the interpreter does not begin to shut down.
struct Visit;

/// Where in the program a call is made.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) stack: Option<&'static Stack>,
    /// Whether it is part of PyTorch's backward pass.
    pub(crate) is_backward: bool,
}

/// # Safety
/// `T` must be the symbol's type of function pointer, or `usize`.
unsafe fn symbol<T: Copy>(library: *mut c_void, name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    // SAFETY: the name is a C string, and the rest is the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr()).expose_provenance();
        (address != 0).then(|| std::mem::transmute_copy(&address))
    }
}

/// Looks for an interpreter, and tells the monitor what was found.
pub(crate) fn start() {
    type Version = unsafe extern "C" fn() -> *const c_char;
    // SAFETY: this is its type. It needs no running interpreter, and gives a static string.
    let version = unsafe {
        let Some(version) = symbol::<Version>(libc::RTLD_DEFAULT, c"Py_GetVersion") else {
            return;
        };
        CStr::from_ptr(version()).to_string_lossy()
    };
    let (is_read, text) = match Interpreter::find(&version) {
        Ok(interpreter) => (
            1,
            INTERPRETER.get_or_init(|| interpreter).describe(&version),
        ),
        Err(reason) => (0, reason),
    };
    callbacks::ask_if_due();
    notices::post(&PythonStatus { is_read }, text.as_bytes());
}

/// Ends all reading of frames, and waits for what is under way.
fn stop() {
    IS_STOPPED.store(true, SeqCst);
    let began = Instant::now();
    while VISITS.load(SeqCst) > 0 && began.elapsed() < LONGEST_WALK {
        std::thread::yield_now();
    }
}

/// Where the calling thread is. For a stack that it has had before, this takes no lock, allocates
/// nothing and makes no system call.
#[inline]
pub(crate) fn origin() -> Option<Origin> {
    INTERPRETER.get()?.origin()
}

fn release_of(version: &str) -> &str {
    version.split(' ').next().unwrap_or(version)
}

impl Interpreter {
    fn find(version: &str) -> Result<Self, String> {
        let release = release_of(version);
        if crate::is_off(env::PYTHON) {
            return Err(format!("{} is off", env::PYTHON));
        }
        if version.contains("free-threading") {
            return Err(format!("Python {release} is a free-threaded build"));
        }
        let layout = Layout::of(release)
            .ok_or_else(|| format!("Python {release} is not a final release of 3.10 to 3.14"))?;
        let interpreter = Self::with(layout)
            .ok_or_else(|| format!("this build of Python {release} is not laid out as usual"))?;
        // SAFETY: it only reads a flag.
        if unsafe { (interpreter.is_running)() } == 0 || callbacks::find().is_none() {
            return Err("Python was not running when the process started its GPU".to_owned());
        }
        Ok(interpreter)
    }

    fn with(layout: &'static Layout) -> Option<Self> {
        let all = libc::RTLD_DEFAULT;
        // SAFETY: these are the symbols' types, and a type object is longer than that in any build.
        unsafe {
            let code_type: usize = symbol(all, c"PyCode_Type")?;
            let size = *std::ptr::with_exposed_provenance::<usize>(code_type + TYPE_SIZE);
            if size != layout.code_size {
                return None;
            }
            Some(Self {
                layout,
                code_type,
                is_running: symbol(all, c"Py_IsInitialized")?,
                this_thread: symbol(all, c"PyGILState_GetThisThreadState")?,
                main: symbol(all, c"PyInterpreterState_Main")?,
                newest_thread: symbol(all, c"PyInterpreterState_ThreadHead")?,
                stacks: Stacks::new(),
                autograd: Autograd::find(),
            })
        }
    }

    fn describe(&self, version: &str) -> String {
        let limit = match &self.autograd {
            Some(autograd) if !autograd.knows_nodes() => {
                ", but with this release of PyTorch, backward work has the line of backward()"
            }
            _ => "",
        };
        format!("CPython {}{limit}", release_of(version))
    }

    fn walker<M: Memory>(&self, memory: M) -> Walker<M> {
        Walker {
            memory,
            layout: self.layout,
            code_type: self.code_type,
        }
    }

    /// Whether the calling thread is in the middle of an import, where it must not begin another.
    fn is_importing(&self) -> bool {
        let Some(_visit) = Visit::begin(self) else {
            return false;
        };
        // SAFETY: as in `origin`.
        let (thread, walker) = unsafe { ((self.this_thread)(), self.walker(OwnFrames::new())) };
        let innermost = (thread != 0)
            .then(|| walker.places(thread).next())
            .flatten();
        let file = innermost.and_then(|place| walker.file(place));
        file.is_some_and(|file| file.starts_with(b"<frozen importlib"))
    }

    fn origin(&self) -> Option<Origin> {
        let _visit = Visit::begin(self)?;
        // SAFETY: the function needs no GIL, and gives the calling thread's state. The layout has been
        // checked, and the visit lasts.
        let (thread, walker) = unsafe { ((self.this_thread)(), self.walker(OwnFrames::new())) };
        let name_all = || {
            walker
                .places(thread)
                .filter_map(|it| walker.name(it))
                .collect()
        };
        let key = Some(thread)
            .filter(|it| *it != 0)
            .and_then(|it| walker.key(it));
        let mut stack = key.and_then(|key| self.stacks.get(key, name_all));
        let mut is_backward = false;
        if let Some(autograd) = &self.autograd {
            is_backward = autograd.is_in_backward();
            // The user's own backward function, or a part of the model that is run again, keeps its line.
            if is_backward && !stack.is_some_and(|stack| stack.has_own_line) {
                stack = autograd.forward_stack().or(stack);
            }
            autograd.file(stack, is_backward);
        }
        callbacks::ask_if_due();
        sampler::note_call(key.filter(|_| !is_backward).map(|_| thread));
        (stack.is_some() || is_backward).then_some(Origin { stack, is_backward })
    }
}

impl Visit {
    #[inline]
    fn begin(interpreter: &Interpreter) -> Option<Self> {
        VISITS.fetch_add(1, SeqCst);
        let visit = Self;
        // SAFETY: it only reads a flag.
        (!IS_STOPPED.load(SeqCst) && unsafe { (interpreter.is_running)() } != 0).then_some(visit)
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}

impl Origin {
    /// Says that the call with this id was made here.
    #[inline]
    pub(crate) fn add_call(self, id: u64) {
        let Some(link) = link::current() else { return };
        if self.stack.is_some_and(|stack| !stack.announce(link)) {
            return link::count(Loss::PythonStack, 1);
        }
        let record = InStack {
            id,
            stack: self.stack.map_or(0, |stack| stack.id),
            flags: if self.is_backward { IN_BACKWARD } else { 0 },
        };
        link::send(&record, Loss::PythonStack);
    }
}
