//! The NPU time of a process, from amdxdna's fdinfo. The driver's ioctls would wake the device.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The nanoseconds for which the clients of `/proc/PID` have had a job outstanding, if it has any.
pub(crate) fn busy_ns(process: &Path) -> Option<u64> {
    let is_npu = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|target| target.starts_with("/dev/accel"))
    };
    let client = |entry: fs::DirEntry| {
        let info = fs::read_to_string(process.join("fdinfo").join(entry.file_name())).ok()?;
        let number = |is_key: fn(&str) -> bool| {
            let (_, value) = info
                .lines()
                .filter_map(|line| line.split_once(':'))
                .find(|(key, _)| is_key(key))?;
            value.split_whitespace().next()?.parse::<u64>().ok()
        };
        Some((
            number(|key| key == "drm-client-id"),
            number(|key| key.starts_with("drm-engine-") && key.contains("amdxdna"))?,
        ))
    };
    // Descriptors that were duplicated are one client.
    let clients: BTreeMap<_, _> = fs::read_dir(process.join("fd"))
        .ok()?
        .flatten()
        .filter(is_npu)
        .filter_map(client)
        .collect();
    clients.into_values().reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_counts_once_under_either_name_of_the_engine() {
        let process = tempfile::tempdir().unwrap();
        for folder in ["fd", "fdinfo"] {
            fs::create_dir(process.path().join(folder)).unwrap();
        }
        assert_eq!(busy_ns(process.path()), None);
        for (fd, target, client, engine) in [
            (3, "accel/accel0", 1, "amdxdna_accel_driver"),
            (4, "accel/accel0", 1, "amdxdna_accel_driver"),
            (5, "accel/accel0", 2, "npu-amdxdna"),
            (6, "dri/renderD128", 3, "gfx"),
        ] {
            std::os::unix::fs::symlink(
                format!("/dev/{target}"),
                process.path().join(format!("fd/{fd}")),
            )
            .unwrap();
            let info =
                format!("pos:\t0\ndrm-client-id:\t{client}\ndrm-engine-{engine}:\t{client}00 ns\n");
            fs::write(process.path().join(format!("fdinfo/{fd}")), info).unwrap();
        }
        assert_eq!(busy_ns(process.path()), Some(300));
    }
}
