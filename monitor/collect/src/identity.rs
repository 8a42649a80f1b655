//! Who a process is, from `/proc`.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::LazyLock;

use monitor_core::identity::Variables;
use monitor_core::ids::{BootTime, ProcessId};
use monitor_core::rows::{Coverage, Process};
use monitor_core::text;

const MAX_COMMAND_BYTES: u64 = 4096;
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
/// A chain of wrappers is short. The bound is for a cycle, which pid reuse during the walk could make.
const MAX_ANCESTORS: usize = 1024;

static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or(host)
});

/// The id of a process or a thread in its own pid namespace.
pub(crate) fn innermost_id(pid: i32) -> Option<i32> {
    let status = text::from_bytes(&read(pid, "status", 1 << 16));
    status.lines().find_map(|line| {
        line.strip_prefix("NSpid:")?
            .split_whitespace()
            .next_back()?
            .parse()
            .ok()
    })
}

/// What a process's job, rank and pod are worked out from.
pub(crate) struct Labels {
    pub(crate) variables: Variables,
    cgroup: String,
    /// Python's `multiprocessing` started it.
    is_worker: bool,
}

impl Labels {
    fn read(pid: i32, command: &str) -> Self {
        let cgroup = cgroup_of(pid);
        let environment = read(pid, "environ", MAX_ENVIRONMENT_BYTES);
        let mut variables = Variables::parse(&environment);
        if is_erased(&environment) && variables == Variables::default() {
            // Beyond the cgroup lie the scheduler and the container's runtime, whose variables are not the job's.
            let ancestors = ancestors(pid).take_while(|ancestor| cgroup_of(*ancestor) == cgroup);
            let mut environments =
                ancestors.map(|ancestor| read(ancestor, "environ", MAX_ENVIRONMENT_BYTES));
            let intact = environments.find(|environment| !is_erased(environment));
            variables = Variables::parse(&intact.unwrap_or_default()).of_whole_job();
        }
        Self {
            variables,
            cgroup,
            is_worker: command.ends_with("--multiprocessing-fork"),
        }
    }

    /// Fills in a row's job, rank, world size and pod.
    pub(crate) fn describe(&self, row: &mut Process) {
        let place = self.variables.place(self.is_worker);
        let job = self
            .variables
            .job()
            .or_else(|| slurm_job(&self.cgroup))
            .or_else(|| self.variables.run_id());
        row.job = job.map(str::to_owned);
        row.pod = self
            .variables
            .pod()
            .map(str::to_owned)
            .or_else(|| pod_uid(&self.cgroup));
        row.rank = place.rank;
        row.world_size = place.world_size;
    }
}

/// Whether a title has been written over the variables, which leaves a run of zeroes.
pub(crate) fn is_erased(environment: &[u8]) -> bool {
    environment.windows(2).any(|pair| pair == [0, 0])
}

fn cgroup_of(pid: i32) -> String {
    text::from_bytes(&read(pid, "cgroup", 1 << 16))
}

/// The command line or title of a process. A dead one has none.
pub(crate) fn command(pid: i32) -> Option<String> {
    let line = text::from_bytes(&read(pid, "cmdline", MAX_COMMAND_BYTES));
    Some(line.trim_end_matches(['\0', ' ']).replace('\0', " ")).filter(|line| !line.is_empty())
}

/// The parent of a process, then that one's, and so on.
pub(crate) fn ancestors(pid: i32) -> impl Iterator<Item = i32> {
    let parent = |pid: &i32| Some(procfs::process::Process::new(*pid).ok()?.stat().ok()?.ppid);
    std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS)
}

/// Whether the main thread of a process has started any that still runs.
pub(crate) fn has_children(pid: i32) -> bool {
    !read(pid, &format!("task/{pid}/children"), 1).is_empty()
}

/// The row of a process, without coverage, and what its labels come from. None if it is gone.
pub(crate) fn describe(pid: i32, now: BootTime) -> Option<(Process, Labels)> {
    let stat = procfs::process::Process::new(pid).ok()?.stat().ok()?;
    let command = command(pid).unwrap_or(stat.comm);
    let labels = Labels::read(pid, &command);
    let row = Process {
        time: now,
        id: ProcessId::new(&BOOT_ID, pid, stat.starttime),
        ns_pid: innermost_id(pid),
        command,
        container: container(&labels.cgroup),
        pod: None,
        job: None,
        rank: None,
        world_size: None,
        coverage: Coverage::None,
        coverage_reason: None,
        library_version: None,
        start: BootTime::clamped(
            stat.starttime
                .saturating_mul(1_000_000_000 / procfs::ticks_per_second()),
        ),
        end: None,
        exit_code: None,
        signal: None,
    };
    Some((row, labels))
}

/// The real user of a process.
pub(crate) fn user(pid: i32) -> Option<u32> {
    text::from_bytes(&read(pid, "status", 1 << 16))
        .lines()
        .find_map(|line| {
            line.strip_prefix("Uid:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
}

/// Whether this monitor started `pid`, directly or not. An orphan is known by the socket in its environment.
pub(crate) fn is_ours(pid: i32, socket: &Path) -> bool {
    let names_our_socket = || {
        let environment = read(pid, "environ", MAX_ENVIRONMENT_BYTES);
        raw_variable(&environment, monitor_wire::env::SOCKET)
            == Some(socket.as_os_str().as_encoded_bytes())
    };
    ancestors(pid).any(|ancestor| ancestor == std::process::id() as i32) || names_our_socket()
}

/// The start of a file of `/proc`, or nothing.
fn read(pid: i32, name: &str, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{pid}/{name}"))
        .and_then(|file| file.take(limit).read_to_end(&mut bytes));
    bytes
}

/// How a dead process ended: from `/proc` while it is a zombie, and from its pidfd (Linux 6.15) once reaped.
pub(crate) fn exit_status(id: ProcessId, pidfd: BorrowedFd<'_>) -> Option<ExitStatus> {
    /// `struct pidfd_info` as first published.
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        mask: u64,
        ids: [u32; 13],
        exit_code: i32,
    }
    const GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const INFO_EXIT: u64 = 1 << 3;

    let stat = procfs::process::Process::new(id.pid)
        .and_then(|process| process.stat())
        .ok();
    // The kernel shows 0 to a reader that may not trace the process, and refuses that reader `io`.
    let may_read = || !read(id.pid, "io", 1).is_empty();
    let zombie = stat
        .filter(|stat| ProcessId::new(&BOOT_ID, id.pid, stat.starttime) == id)
        .and_then(|stat| stat.exit_code);
    let reaped = || {
        let mut info = Info {
            mask: INFO_EXIT,
            ..Info::default()
        };
        // SAFETY: the request encodes the size of `info`, which the kernel fills in.
        let answered = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO, &raw mut info) } == 0;
        (answered && info.mask & INFO_EXIT != 0).then_some(info.exit_code)
    };
    zombie
        .filter(|status| *status != 0 || may_read())
        .or_else(reaped)
        .map(ExitStatus::from_raw)
}

pub(crate) fn raw_variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut entries = environment.split(|byte| *byte == 0);
    entries
        .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .filter(|value| !value.is_empty())
}

/// Docker, containerd, CRI-O and Podman all put the container's 64 hex digits in its cgroup's name.
fn container(cgroup: &str) -> Option<String> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    cgroup
        .split(|c: char| !c.is_ascii_alphanumeric())
        .rfind(is_id)
        .map(|id| id[..12].to_owned())
}

fn pod_uid(cgroup: &str) -> Option<String> {
    let is_uid = |uid: &&str| {
        uid.bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-' || byte == b'_')
    };
    cgroup
        .split("pod")
        .skip(1)
        .find_map(|rest| rest.get(..36).filter(is_uid))
        .map(|uid| uid.replace('_', "-"))
}

fn slurm_job(cgroup: &str) -> Option<&str> {
    let job = cgroup
        .split(['/', '\n'])
        .find_map(|part| part.strip_prefix("job_"))?;
    (cgroup.contains("slurm") && job.parse::<u64>().is_ok()).then_some(job)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_from_cgroup_paths() {
        let id = "0123456789abcdef".repeat(4);
        let kubernetes = format!(
            "0::/kubepods.slice/kubepods-burstable-pod12345678_9abc_def0_1234_56789abcdef0.slice/cri-containerd-{id}.scope\n"
        );
        assert_eq!(container(&kubernetes).as_deref(), Some("0123456789ab"));
        assert_eq!(
            pod_uid(&kubernetes).as_deref(),
            Some("12345678-9abc-def0-1234-56789abcdef0")
        );
        assert_eq!(
            slurm_job("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n"),
            Some("4711")
        );
        let plain = "0::/user.slice/job_1/session-2.scope\n";
        assert_eq!(
            (container(plain), pod_uid(plain), slurm_job(plain)),
            (None, None, None)
        );
    }

    #[test]
    fn a_variable_is_matched_whole() {
        assert_eq!(
            raw_variable(b"LOCAL_RANK=1\0RANKS=9\0RANK=5\0", "RANK"),
            Some(&b"5"[..])
        );
    }
}
