//! The hook's one thread, and what happens to it at `fork` and `exit`.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use monitor_vendor::lock;

use crate::armed::{self, is_armed};
use crate::connector::Connector;
use crate::guard::guarded;
use crate::identity::Reporter;
use crate::{link, notices};

/// How long `exit` waits for the last records. The thread is never joined: it may be stuck in a
/// driver.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// A vendor's periodic work.
pub(crate) trait Source: Send + 'static {
    /// Moves finished work to the ring, and returns when to be called again.
    fn poll(&mut self) -> Duration;
    /// Moves all that is left to the ring. The process is exiting.
    fn finish(&mut self);
}

/// What the thread owns.
struct Worker {
    connector: Connector,
    identity: Reporter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Exiting,
    Finished,
}

static PHASE: Mutex<Phase> = Mutex::new(Phase::Running);
static PHASE_CHANGED: Condvar = Condvar::new();
/// The process that has the thread. A child of a raw `clone` runs no fork handler.
static OWNER: AtomicU32 = AtomicU32::new(0);

static SOURCES: Mutex<Vec<Box<dyn Source>>> = Mutex::new(Vec::new());
static STARTED: Once = Once::new();

/// Whether the process has started a GPU, and so has looked for the monitor.
pub(crate) fn has_started() -> bool {
    STARTED.is_completed()
}

/// Adds a source for the thread to poll. The first call connects to the monitor and starts the
/// thread.
pub(crate) fn add(source: impl Source) {
    lock(&SOURCES).push(Box::new(source));
    STARTED.call_once(start);
}

fn start() {
    // SAFETY: the handler is async-signal-safe, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    let connector = Connector::start();
    let mut identity = Reporter::new();
    identity.report(false);
    let worker = Worker {
        connector,
        identity,
    };
    match with_signals_blocked(|| spawn(worker)) {
        Ok(()) => {
            OWNER.store(std::process::id(), Ordering::Relaxed);
            // SAFETY: this library is never unloaded.
            unsafe { libc::atexit(at_exit) };
        }
        Err(error) => {
            notices::warn(&format!(
                "the hook cannot start its thread, so device work comes late or never: {error}"
            ));
            notices::deliver();
        }
    }
}

/// Not `std::thread`: such a thread takes the dynamic loader's lock as it starts, and so never runs
/// if the program exits from a library's constructor.
fn spawn(worker: Worker) -> io::Result<()> {
    extern "C" fn main(worker: *mut c_void) -> *mut c_void {
        let _ = rustix::thread::set_name(c"monitor-hook");
        // SAFETY: the box was given up for this thread alone.
        let worker = unsafe { Box::from_raw(worker.cast()) };
        guarded(|| run(*worker));
        std::ptr::null_mut()
    }
    let mut thread = 0;
    let worker = Box::into_raw(Box::new(worker));
    // SAFETY: `thread` is writable, and this library is never unloaded.
    match unsafe { libc::pthread_create(&raw mut thread, std::ptr::null(), main, worker.cast()) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

fn run(worker: Worker) {
    let Worker {
        mut connector,
        mut identity,
    } = worker;
    loop {
        let mut pause = Duration::from_millis(100);
        guarded(|| {
            connector.maintain();
            notices::deliver();
            identity.report(false);
            pause = lock(&SOURCES)
                .iter_mut()
                .map(|source| source.poll())
                .fold(pause, Duration::min);
        });
        if wait_while(Phase::Running, pause) != Phase::Running {
            break;
        }
    }
    guarded(|| {
        for source in lock(&SOURCES).iter_mut() {
            source.finish();
        }
        notices::deliver();
        identity.report(true);
        if let Some(link) = link::current() {
            link.ring.close();
        }
    });
    enter(Phase::Finished);
}

extern "C" fn at_exit() {
    if is_armed() && OWNER.load(Ordering::Relaxed) == std::process::id() {
        enter(Phase::Exiting);
        wait_while(Phase::Exiting, EXIT_WAIT);
    }
}

extern "C" fn in_forked_child() {
    armed::disarm();
    link::leave_to_parent();
}

fn enter(phase: Phase) {
    *lock(&PHASE) = phase;
    PHASE_CHANGED.notify_all();
}

fn wait_while(phase: Phase, limit: Duration) -> Phase {
    let waited = PHASE_CHANGED.wait_timeout_while(lock(&PHASE), limit, |now| *now == phase);
    let (current, _) = waited.unwrap_or_else(std::sync::PoisonError::into_inner);
    *current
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
