//! The two functions that the hook registers with the interpreter: one times long garbage collections,
//! and the other stops all walks before the interpreter frees its threads' frames.
//!
//! They run with the GIL, and use only the stable ABI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use monitor_wire::now_ns;
use monitor_wire::python::COLLECTION;

use super::symbol;
use crate::guard::guarded;
use crate::ranges;

/// Shorter collections are many, and explain no slow step.
const LEAST_COLLECTION_NS: u64 = 2_000_000;
const METH_VARARGS: c_int = 1;

type Object = *mut c_void;
type Pending = unsafe extern "C" fn(*mut c_void) -> c_int;

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: &'static u8,
    function: unsafe extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    documentation: usize,
}

impl Method {
    const fn new(
        name: &'static CStr,
        function: unsafe extern "C" fn(Object, Object) -> Object,
    ) -> Self {
        Self {
            name: &name.to_bytes_with_nul()[0],
            function,
            flags: METH_VARARGS,
            documentation: 0,
        }
    }
}

struct Functions {
    import: unsafe extern "C" fn(*const c_char) -> Object,
    attribute: unsafe extern "C" fn(Object, *const c_char) -> Object,
    call: unsafe extern "C" fn(Object, ...) -> Object,
    new_function: unsafe extern "C" fn(*const Method, Object, Object) -> Object,
    /// With an empty format it gives `None`.
    build: unsafe extern "C" fn(*const c_char, ...) -> Object,
    item: unsafe extern "C" fn(Object, isize) -> Object,
    compare: unsafe extern "C" fn(Object, *const c_char) -> c_int,
    /// It takes null too.
    release: unsafe extern "C" fn(Object),
    error_matches: unsafe extern "C" fn(Object) -> c_int,
    clear_error: unsafe extern "C" fn(),
    /// It needs no GIL.
    add_pending: unsafe extern "C" fn(Pending, *mut c_void) -> c_int,
    /// The addresses of the variables that hold the classes of the errors that are the hook's own.
    own_errors: [usize; 2],
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
/// Whether the registration has yet to be asked for.
static IS_DUE: AtomicBool = AtomicBool::new(false);
static AT_EXIT: Method = Method::new(c"monitor_at_exit", at_exit);
static ON_COLLECTION: Method = Method::new(c"monitor_on_collection", on_collection);

/// Looks up the interpreter's functions, and makes the registration due.
pub(super) fn find() -> Option<()> {
    let all = libc::RTLD_DEFAULT;
    // SAFETY: these are the types of the stable ABI.
    unsafe {
        let functions = Functions {
            import: symbol(all, c"PyImport_ImportModule")?,
            attribute: symbol(all, c"PyObject_GetAttrString")?,
            call: symbol(all, c"PyObject_CallFunctionObjArgs")?,
            new_function: symbol(all, c"PyCFunction_NewEx")?,
            build: symbol(all, c"Py_BuildValue")?,
            item: symbol(all, c"PyTuple_GetItem")?,
            compare: symbol(all, c"PyUnicode_CompareWithASCIIString")?,
            release: symbol(all, c"Py_DecRef")?,
            error_matches: symbol(all, c"PyErr_ExceptionMatches")?,
            clear_error: symbol(all, c"PyErr_Clear")?,
            add_pending: symbol(all, c"Py_AddPendingCall")?,
            own_errors: [
                symbol(all, c"PyExc_ImportError")?,
                symbol(all, c"PyExc_AttributeError")?,
            ],
        };
        IS_DUE.store(true, Relaxed);
        FUNCTIONS.set(functions).ok()
    }
}

/// Has the main thread register both when it next runs Python code, if that is still due. At the latest
/// it does so as it shuts down. The interpreter must be running.
#[inline]
pub(super) fn ask_if_due() {
    if IS_DUE.load(Relaxed)
        && let Some(python) = FUNCTIONS.get()
        && IS_DUE.swap(false, Relaxed)
        // SAFETY: any thread may call it.
        && unsafe { (python.add_pending)(register_both, ptr::null_mut()) } != 0
    {
        IS_DUE.store(true, Relaxed);
    }
}

unsafe extern "C" fn register_both(_: *mut c_void) -> c_int {
    let Some((python, interpreter)) = FUNCTIONS.get().zip(super::INTERPRETER.get()) else {
        return 0;
    };
    let mut must_wait = true;
    guarded(|| must_wait = interpreter.is_importing());
    if must_wait {
        IS_DUE.store(true, Relaxed);
        return 0;
    }
    // SAFETY: the interpreter calls this with the GIL.
    unsafe {
        if !python.register(c"atexit", &[c"register"], &AT_EXIT) {
            super::stop();
        } else if python.register(c"gc", &[c"callbacks", c"append"], &ON_COLLECTION) {
            return 0;
        }
        // Any other was raised by a signal's handler, and is the program's.
        let matches =
            |class: &usize| (python.error_matches)(*ptr::with_exposed_provenance(*class)) != 0;
        if !python.own_errors.iter().any(matches) {
            return -1;
        }
        (python.clear_error)();
    }
    0
}

impl Functions {
    /// Calls an attribute of a module with a new function. If that fails, an exception is set.
    ///
    /// # Safety
    /// The thread must hold the GIL.
    unsafe fn register(&self, module: &CStr, path: &[&CStr], method: &'static Method) -> bool {
        let null = ptr::null_mut();
        // SAFETY: the caller's promise. Each new reference is released once, and none is used if null.
        unsafe {
            let mut object = (self.import)(module.as_ptr());
            for name in path {
                if !object.is_null() {
                    let attribute = (self.attribute)(object, name.as_ptr());
                    (self.release)(std::mem::replace(&mut object, attribute));
                }
            }
            if object.is_null() {
                return false;
            }
            let function = (self.new_function)(method, null, null);
            let result = if function.is_null() {
                null
            } else {
                (self.call)(object, function, null)
            };
            for owned in [result, function, object] {
                (self.release)(owned);
            }
            !result.is_null()
        }
    }
}

/// # Safety
/// The thread must hold the GIL.
unsafe fn none() -> Object {
    // SAFETY: the caller's promise.
    FUNCTIONS.get().map_or(ptr::null_mut(), |python| unsafe {
        (python.build)(c"".as_ptr())
    })
}

unsafe extern "C" fn at_exit(_: Object, _: Object) -> Object {
    guarded(super::stop);
    // SAFETY: the interpreter calls this with the GIL.
    unsafe { none() }
}

unsafe extern "C" fn on_collection(_: Object, arguments: Object) -> Object {
    static START_NS: AtomicU64 = AtomicU64::new(0);
    let Some(python) = FUNCTIONS.get() else {
        return ptr::null_mut();
    };
    // SAFETY: the interpreter calls this with the GIL and a tuple, whose first item is the phase's name.
    unsafe {
        let phase = (python.item)(arguments, 0);
        if phase.is_null() {
            return phase;
        }
        let is_start = (python.compare)(phase, c"start".as_ptr()) == 0;
        guarded(|| {
            let now = now_ns();
            let start_ns = START_NS.swap(if is_start { now } else { 0 }, Relaxed);
            if !is_start && start_ns != 0 && now - start_ns >= LEAST_COLLECTION_NS {
                ranges::send_ended(COLLECTION.as_bytes(), start_ns);
            }
        });
        none()
    }
}
