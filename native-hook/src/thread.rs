//! Starts the hook's threads.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;

use crate::guard::guarded;

type Body = Box<dyn FnOnce() + Send>;

/// Starts a thread that takes no signal and is never joined. Its stack has a size of our choice,
/// because the default follows the program's `ulimit -s`.
///
/// Not `std::thread`: such a thread takes the dynamic loader's lock as it starts, and so never runs
/// if the program exits from a library's constructor.
pub(crate) fn spawn(
    name: &'static CStr,
    stack_bytes: usize,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    extern "C" fn main(body: *mut c_void) -> *mut c_void {
        // SAFETY: the box was given up for this thread alone.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        guarded(*body);
        std::ptr::null_mut()
    }
    let body: Body = Box::new(move || {
        let _ = rustix::thread::set_name(name);
        body();
    });
    let body = Box::into_raw(Box::new(body));
    let mut thread = 0;
    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, `thread` is writable, and this library is never
    // unloaded.
    let status = with_signals_blocked(|| unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, stack_bytes + thread_local_bytes());
        let status = libc::pthread_create(&raw mut thread, attributes, main, body.cast());
        libc::pthread_attr_destroy(attributes);
        status
    });
    match status {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// The size of the thread-local variables of all loaded code, which glibc takes out of a stack.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> i32 {
        // SAFETY: the loader passes a valid entry with that many headers, and our own pointer.
        unsafe {
            for index in 0..usize::from((*info).dlpi_phnum) {
                let header = &*(*info).dlpi_phdr.add(index);
                if header.p_type == libc::PT_TLS {
                    *sum.cast::<usize>() += (header.p_memsz + header.p_align) as usize;
                }
            }
        }
        0
    }
    let mut sum = 0_usize;
    // SAFETY: `sum` outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

/// A thread started in `body` inherits the mask, and so never takes a signal meant for the program.
fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `all`, and the first `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
