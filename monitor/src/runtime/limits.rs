//! What the monitor changes in its own process at start-up.

use std::ffi::OsString;

use rustix::process::{Resource, Rlimit};

pub const POLARS_THREADS: &str = "POLARS_MAX_THREADS";

/// The settings as they were. A command that the monitor starts gets them back.
pub struct Inherited {
    pub open_files: Rlimit,
    pub polars_threads: Option<OsString>,
}

/// # Safety
/// There must be only one thread.
pub unsafe fn apply(may_use_all_cores: bool) -> Inherited {
    let inherited = Inherited {
        open_files: rustix::process::getrlimit(Resource::Nofile),
        polars_threads: std::env::var_os(POLARS_THREADS),
    };
    // A perf link is a descriptor for each site.
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: inherited.open_files.maximum,
            ..inherited.open_files
        },
    );
    if !may_use_all_cores {
        // SAFETY: the caller's promise. Polars would start a thread for each core of the job's host.
        unsafe { std::env::set_var(POLARS_THREADS, "1") };
    }
    inherited
}
