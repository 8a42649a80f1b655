//! The limits on processes and threads, which the kernel counts together as tasks.

use std::path::Path;

use rustix::process::{Resource, getrlimit, getuid};

use super::{field, read};

/// Tracing takes three threads, and starts only if a limit leaves this many.
const MIN_LEFT: u64 = 64;

pub(super) fn too_tight() -> Option<String> {
    for (limit, left) in [
        ("the user's threads (ulimit -u)", left_to_user()),
        ("the cgroup's threads (pids.max)", left_to_cgroup()),
    ] {
        if let Some(left) = left.filter(|left| *left < MIN_LEFT) {
            return Some(format!(
                "the limit on {limit} leaves the job {left}, and the hook stays out unless it \
                 leaves {MIN_LEFT}; raise the limit for device times"
            ));
        }
    }
    None
}

/// `None` if the limit does not apply, or is far away.
fn left_to_user() -> Option<u64> {
    let most = getrlimit(Resource::Nproc).current?;
    let user = getuid();
    // The search below takes long on a large host.
    if user.is_root() || tasks_of_host().is_some_and(|all| all + MIN_LEFT <= most) {
        return None;
    }
    let mut tasks = 0;
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes()[0].is_ascii_digit() {
            let status = read(entry.path().join("status"));
            if field(&status, "Uid:") == Some(user.as_raw().into()) {
                tasks += field(&status, "Threads:").unwrap_or(1);
            }
        }
    }
    Some(most.saturating_sub(tasks))
}

fn tasks_of_host() -> Option<u64> {
    let load = read("/proc/loadavg");
    let (_, rest) = load.split_once('/')?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The least that the process's cgroup, or one above it, leaves.
fn left_to_cgroup() -> Option<u64> {
    let mut left = Vec::new();
    for line in read("/proc/self/cgroup").lines() {
        let (mount, group) = match line.split_once(':')?.1.split_once(":/") {
            Some(("", group)) => ("/sys/fs/cgroup", group),
            Some(("pids", group)) => ("/sys/fs/cgroup/pids", group),
            _ => continue,
        };
        for group in Path::new(group).ancestors() {
            left.extend(left_in(&Path::new(mount).join(group)));
        }
    }
    left.into_iter().min()
}

fn left_in(group: &Path) -> Option<u64> {
    let number = |file| read(group.join(file)).trim().parse::<u64>().ok();
    Some(number("pids.max")?.saturating_sub(number("pids.current")?))
}
