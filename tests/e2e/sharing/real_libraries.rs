//! NVIDIA's own libcupti works when it is diverted, as far as it runs without a GPU.

use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::Value;

use crate::harness::{Run, plain_workload};

const FUNCTIONS: [&str; 18] = [
    "cuptiSubscribe",
    "cuptiSubscribe_v2",
    "cuptiUnsubscribe",
    "cuptiEnableCallback",
    "cuptiEnableDomain",
    "cuptiActivityRegisterCallbacks",
    "cuptiActivityRegisterCallbacks_v2",
    "cuptiActivityRegisterTimestampCallback",
    "cuptiActivitySetAttribute",
    "cuptiActivityEnable",
    "cuptiActivityEnableAndDump",
    "cuptiActivityEnableContext",
    "cuptiActivityEnableDriverApi",
    "cuptiActivityEnableRuntimeApi",
    "cuptiActivityDisable",
    "cuptiActivityDisableContext",
    "cuptiActivityFlushAll",
    "cuptiFinalize",
];

#[test]
fn each_release_of_libcupti_is_diverted_and_answers_as_before() {
    let program = plain_workload("diverted");
    for version in Cupti::ALL {
        let library = version.library().unwrap();
        let arguments = [&[library.to_str().unwrap()], &FUNCTIONS[..]].concat();
        let alone = Command::new(&program).args(&arguments).output().unwrap();
        assert!(alone.status.success(), "{version}: {alone:?}");
        let alone = String::from_utf8(alone.stdout).unwrap();
        let recording = Run::new()
            .flags(&["--no-probes"])
            .record(&program, &arguments);
        let answers = recording.printed();
        assert!(answers.len() >= 14, "{version}");
        assert_eq!(answers.len(), alone.lines().count());
        for (answer, before) in answers.iter().zip(alone.lines()) {
            let mut expected: Value = serde_json::from_str(before).unwrap();
            expected[2] = true.into();
            assert_eq!(*answer, expected, "{version}: {}", recording.stderr);
        }
    }
}
