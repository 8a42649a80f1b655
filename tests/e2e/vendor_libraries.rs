//! Tests on NVIDIA's real libraries, as far as they run without a GPU.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use monitor_collect::probes::sites::{self, Site};
use monitor_rig::vendor::{Cupti, Driver};
use monitor_wire::api;
use monitor_wire::cupti::Kind;
use serde_json::json;

use crate::harness::{Run, plain_workload, privileged};

#[test]
fn every_launch_in_a_real_libcuda_gives_one_row() {
    if !privileged() {
        return;
    }
    let call_loop = monitor_rig::sim::call_loop().unwrap();
    for (driver, flags) in [
        (Driver::R595, &["--links", "multi"][..]),
        (Driver::R595, &["--links", "perf", "--call-times"]),
        (Driver::R590, &[]),
        (Driver::R575, &["--call-times"]),
    ] {
        let libcuda = driver.library_dir().unwrap().join("libcuda.so.1");
        let recording = Run::new()
            .flags(flags)
            .record(&call_loop, &[libcuda.to_str().unwrap(), "20000"]);
        let failed = if flags.contains(&"--call-times") {
            20_000
        } else {
            0
        };
        let calls = recording.rows("select api, source, count(*), count(distinct correlation_id), count(error) from calls group by all");
        assert_eq!(
            calls,
            json!([["cuLaunchKernel", "probe", 20_000, 20_000, failed]]),
            "{driver:?}"
        );
        recording.lost_nothing();
    }
}

#[test]
fn a_real_libcuda_loads_the_hook_which_reports_what_a_real_libcupti_says() {
    let call_loop = monitor_rig::sim::call_loop().unwrap();
    for (driver, cupti, function) in [
        (
            Driver::R575,
            Cupti::V12_8,
            "cuptiSubscribe failed with CUPTI_ERROR_NOT_INITIALIZED (15)",
        ),
        (
            Driver::R590,
            Cupti::V13_0,
            "cuptiSubscribe failed with CUPTI_ERROR_UNKNOWN (999)",
        ),
        (
            Driver::R595,
            Cupti::V13_5,
            "cuptiSubscribe_v2 failed with CUPTI_ERROR_UNKNOWN (999)",
        ),
    ] {
        let folders = [
            driver.library_dir().unwrap(),
            cupti.library().unwrap().with_file_name(""),
        ];
        let run = Run::new().env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
        run.record(&call_loop, &["libcuda.so.1", "1"])
            .says(&format!("{function}: there is no usable GPU"));
    }
}

fn sites_of(library: &Path, wanted: impl Fn(&str) -> bool) -> Vec<Site<String>> {
    sites::find(&File::open(library).unwrap(), |name| {
        wanted(name).then(|| name.to_owned())
    })
    .unwrap()
}

#[test]
fn probes_in_the_real_libraries_land_on_emulated_instructions() {
    let drivers = Driver::ALL.map(|driver| driver.library_dir().unwrap().join("libcuda.so.1"));
    let runtimes = [Cupti::V12_8, Cupti::V13_5].map(|version| version.cudart().unwrap());
    for library in drivers.iter().chain(&runtimes) {
        let sites = sites_of(library, |name| api::by_name(name).is_some());
        assert!(sites.len() > 60, "{}", library.display());
        for site in sites {
            let mut code = [0; 2];
            File::open(library)
                .unwrap()
                .read_exact_at(&mut code, site.offset)
                .unwrap();
            let is_push_or_branch = matches!(code, [0x50..=0x57 | 0x70..=0x7f | 0xe9 | 0xeb, _] | [0x41, 0x50..=0x57] | [0x0f, 0x80..=0x8f]);
            assert!(
                is_push_or_branch,
                "{site:?} in {} is on {code:x?}",
                library.display()
            );
        }
    }
}

#[test]
fn the_table_has_every_function_of_the_real_drivers_that_enqueues_work() {
    for driver in Driver::ALL {
        let library = driver.library_dir().unwrap().join("libcuda.so.1");
        let enqueues = |name: &str| {
            ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        };
        // The functions that have a `_v2` take 32-bit device pointers, so no 64-bit program can use
        // them.
        let is_superseded = |name: &str| api::by_name(&format!("{name}_v2")).is_some();
        let missing = sites_of(&library, |name| {
            enqueues(name) && api::by_name(name).is_none() && !is_superseded(name)
        });
        assert_eq!(
            missing
                .iter()
                .map(|site| &site.function)
                .collect::<Vec<_>>(),
            [] as [&String; 0],
            "{driver:?}"
        );
    }
}

#[test]
fn the_catalogues_record_sizes_are_the_strides_of_every_real_libcupti() {
    for release in Cupti::ALL {
        let mut strides = Command::new(plain_workload("strides"));
        strides
            .arg(release.library().unwrap())
            .args(Kind::ALL.map(|kind| (kind as u32).to_string()));
        let output = strides
            .env("LD_LIBRARY_PATH", Driver::R595.library_dir().unwrap())
            .output()
            .unwrap();
        assert!(output.status.success(), "{release}: {output:?}");
        let numbers: Vec<u32> = String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        let version = numbers[0];
        let strides = &numbers[1..];
        assert_eq!(
            Kind::ALL.map(|kind| kind.classic_size(version).map_or(0, u32::from)),
            strides,
            "CUPTI {release}"
        );
        for (kind, stride) in Kind::ALL.into_iter().zip(strides) {
            let places = kind
                .fields()
                .iter()
                .filter_map(|field| field.classic.as_ref())
                .filter(|classic| classic.since <= version);
            assert!(
                places
                    .map(|classic| u32::from(classic.offset + classic.size))
                    .all(|end| end <= *stride),
                "{kind:?} in {release}"
            );
        }
    }
}
