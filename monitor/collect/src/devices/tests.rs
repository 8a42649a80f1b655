use std::fs;

use super::*;

const GPU: &str = "0000:17:00.0";

struct Host {
    devices: Devices,
    rows: Vec<Device>,
}

fn now() -> BootTime {
    BootTime::clamped(1)
}

fn process(pid: i32) -> ProcessId {
    let key = pid.into();
    ProcessId { key, pid }
}

fn device(address: &str, name: &str) -> Device {
    Device {
        time: now(),
        vendor: Vendor::Amd,
        device: 0,
        uuid: None,
        name: Some(name.to_owned()),
        pci_bus_id: Some(address.to_owned()),
        memory_bytes: None,
        driver_version: None,
    }
}

impl Host {
    /// A host whose sysfs has [`GPU`] with these further files, or else no GPU.
    fn new(files: Option<&[&str]>) -> Self {
        let sysfs = tempfile::tempdir().unwrap();
        if let Some(files) = files {
            let folder = sysfs.path().join("bus/pci/devices").join(GPU);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("vendor"), "0x1002\n").unwrap();
            fs::write(folder.join("class"), "0x120000\n").unwrap();
            for file in files {
                fs::write(folder.join(file), "").unwrap();
            }
        }
        Self {
            devices: Devices::new(sysfs.path()),
            rows: Vec::new(),
        }
    }

    fn claim(&mut self, uid: u32, pid: i32, address: &str, name: &str) -> Option<u32> {
        let owner = Owner {
            uid,
            container: None,
        };
        let device = device(address, name);
        self.devices
            .claim(process(pid), &owner, device, &mut self.rows)
    }

    fn end(&mut self, pid: i32) {
        self.devices.forget(process(pid), now(), &mut self.rows);
    }

    fn names(&self) -> Vec<Option<&str>> {
        self.rows.iter().map(|row| row.name.as_deref()).collect()
    }
}

#[test]
fn a_samplers_word_replaces_a_jobs_and_no_job_adds_to_it() {
    let mut host = Host::new(None);
    assert_eq!(host.claim(1, 1, GPU, "false"), Some(0));
    assert_eq!(host.claim(1, 1, "made up", "phantom"), Some(1));
    let sampled = Device {
        name: None,
        ..device(GPU, "")
    };
    assert_eq!(host.devices.index(sampled, &mut host.rows), Some(0));
    assert_eq!(host.claim(1, 2, GPU, "false"), Some(0));
    host.end(1);
    assert_eq!(host.names(), [Some("false"), Some("phantom"), None]);
    assert!(host.devices.lists(Vendor::Amd, 0, now() + 2 * LINGER));
    assert!(!host.devices.lists(Vendor::Amd, 1, now()));
}

#[test]
fn without_a_sampler_only_what_running_jobs_agree_on_counts() {
    let mut host = Host::new(Some(&[]));
    for (pid, name) in [(1, "true"), (2, "true"), (3, "false"), (1, "changed")] {
        assert_eq!(host.claim(1, pid, GPU, name), Some(0));
    }
    for pid in [3, 2, 1] {
        host.end(pid);
    }
    assert_eq!(host.names(), [Some("true"), None, Some("true")]);
    assert!(host.devices.lists(Vendor::Amd, 0, now()));
    assert!(!host.devices.lists(Vendor::Amd, 0, now() + LINGER));
}

#[test]
fn a_device_that_is_not_on_the_bus_has_an_index_but_no_row() {
    for (files, rows) in [(&[][..], 0), (&["current_compute_partition"][..], 1)] {
        let mut host = Host::new(Some(files));
        assert_eq!(host.claim(1, 1, "0000:17:00.3", "partition"), Some(1));
        assert_eq!(host.claim(1, 1, "0000:17:00.33", "phantom"), Some(2));
        assert_eq!(host.claim(1, 1, "0000:18:00.0", "phantom"), Some(3));
        assert_eq!(host.rows.len(), rows);
        assert!(!host.devices.lists(Vendor::Amd, 3, now()));
    }
}

#[test]
fn made_up_devices_are_bounded_for_each_process_and_user_and_go_with_their_job() {
    let mut host = Host::new(None);
    for round in 0..10 {
        let mut counts = Vec::new();
        for pid in 1..=5 {
            let addresses = (0..100).map(|n| format!("{round}:{pid}:{n}"));
            let taken = addresses.filter_map(|address| host.claim(1, pid, &address, "phantom"));
            counts.push(taken.count());
        }
        assert_eq!(counts, [64, 64, 64, 64, 0]);
        assert!(host.claim(2, 9, &format!("{round}"), "another's").is_some());
        for pid in 1..=5 {
            host.end(pid);
        }
    }
}
