//! What the monitor changes in its own process at start-up.

use std::ffi::OsString;

use rustix::process::{Resource, Rlimit};

pub const POLARS_THREADS: &str = "POLARS_MAX_THREADS";

/// The settings as they were. A command that the monitor starts gets them back.
pub struct Inherited {
    pub open_files: Rlimit,
    pub polars_threads: Option<OsString>,
}

/// Raises the limit of open files, and keeps Polars to one thread unless it may use all cores.
///
/// # Safety
/// There must be only one thread.
pub unsafe fn apply(may_use_all_cores: bool) -> Inherited {
    let inherited = Inherited {
        open_files: rustix::process::getrlimit(Resource::Nofile),
        polars_threads: std::env::var_os(POLARS_THREADS),
    };
    // With perf links, each probed function takes a file descriptor.
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: inherited.open_files.maximum,
            ..inherited.open_files
        },
    );
    if !may_use_all_cores {
        // Polars would otherwise start a thread for each core of the job's host.
        // SAFETY: the caller promises that there is only one thread.
        unsafe { std::env::set_var(POLARS_THREADS, "1") };
    }
    inherited
}
