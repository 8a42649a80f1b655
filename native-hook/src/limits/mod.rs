//! Holds the hook to a small share of what the job's resource limits leave.
//!
//! Tracing takes threads and memory that cannot be given back, and nobody knows how much the job
//! will need. So under a tight limit the hook stays out.

mod memory;
mod tasks;

pub(crate) use self::memory::max_ring_bytes;

/// Why the hook must stay out, if it must.
pub(crate) fn too_tight() -> Option<String> {
    memory::too_tight().or_else(tasks::too_tight)
}

/// The first number of a field of a `status` file in `/proc`.
fn field(status: &str, name: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The text of a file in `/proc` or `/sys`, or none. A process's name need not be UTF-8.
fn read(path: impl AsRef<std::path::Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}
