//! `monitor snapshot` saves a kernel's arguments, and `monitor compare` judges two snapshots as
//! NumPy does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use monitor_rig::vendor::Cupti;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::amd::{rocm, words};
use crate::harness::{BOTH_PATHS, MONITOR, sim};
use crate::offline::{Answer, answer_of, ask, pick, says};

#[derive(Clone, Copy)]
enum Rig {
    Amd,
    Nvidia(Cupti),
}

const NVIDIA: Rig = Rig::Nvidia(Cupti::V13_5);

struct Snapshot(TempDir);

impl Snapshot {
    /// Runs a case of the rig's program. `prefix` comes before it on the command line.
    fn attempt(rig: Rig, flags: &[&str], prefix: &[&str], case: &str) -> (Self, Answer) {
        let snapshot = Self(tempfile::tempdir().unwrap());
        let mut command = Command::new(MONITOR);
        command
            .arg("snapshot")
            .args(flags)
            .arg("-o")
            .arg(snapshot.path())
            .arg("--")
            .args(prefix);
        match rig {
            Rig::Amd => command
                .envs(rocm().environment())
                .args(words(&format!("hip {case}"))),
            Rig::Nvidia(version) => {
                let sim = sim(version);
                command
                    .env("LD_LIBRARY_PATH", sim.library_path())
                    .arg(sim.workload("lab").unwrap())
                    .args(case.split(' '))
            }
        };
        (snapshot, answer_of(&mut command))
    }

    fn take(rig: Rig, flags: &[&str], case: &str) -> Self {
        let (snapshot, answer) = Self::attempt(rig, flags, &[], case);
        answer.text();
        snapshot
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("snapshot")
    }

    fn manifest(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path().join("manifest.json")).unwrap()).unwrap()
    }

    fn floats(&self, file: &str) -> Vec<f32> {
        fs::read(self.path().join(file)).unwrap()[128..]
            .as_chunks()
            .0
            .iter()
            .map(|bytes| f32::from_le_bytes(*bytes))
            .collect()
    }

    fn compare(&self, new: &Self, flags: &[&str]) -> Answer {
        ask(
            "compare",
            &self.path(),
            &[&[new.path().to_str().unwrap()], flags].concat(),
        )
    }

    /// The JSON of a comparison, which must agree with NumPy's.
    fn verdict(&self, new: &Self, rtol: &str, equal_nan: bool) -> Value {
        let answer = self.compare(
            new,
            &["--json", "--rtol", rtol, "--equal-nan"][..3 + usize::from(equal_nan)],
        );
        let verdict: Value = serde_json::from_str(&answer.stdout).unwrap();
        assert_eq!(answer.status, i32::from(verdict["equal"] == false));
        let ours = verdict["arrays"].as_array().unwrap().iter().map(|array| {
            let kind = array["dtype"]
                .as_str()
                .unwrap()
                .replace("bf16", "f32")
                .replace('f', "float")
                .replace('i', "int")
                .replace('u', "uint");
            json!([
                kind,
                array["length"],
                array["different"],
                array["first"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|first| &first["index"])
                    .collect::<Vec<_>>()
            ])
        });
        assert_eq!(
            ours.collect::<Value>(),
            monitor_rig::numpy::isclose([&self.path(), &new.path()], rtol, equal_nan).unwrap()
        );
        verdict
    }
}

fn a_correct_variant_passes_and_a_wrong_one_fails_at_its_index(rig: Rig) {
    let flags = ["--kernel", "axpy(float", "--dispatch", "all", "--before"];
    let [reference, faster, wrong] =
        [0, 1, 2].map(|variant| Snapshot::take(rig, &flags, &format!("axpy {variant}")));
    let dispatches = &reference.manifest()["dispatches"];
    assert_eq!(
        pick(dispatches, &["number", "grid", "block"]),
        json!([1, 2, 3].map(|number| json!([number, [8, 1, 1], [128, 1, 1]])))
    );
    let arguments = &dispatches[1]["arguments"];
    assert_eq!(
        pick(arguments, &["dtype", "is_output"]),
        json!([
            ["f32", true],
            ["f32", false],
            ["f32", false],
            ["i32", false]
        ])
    );
    assert_eq!(
        json!([
            arguments[0]["array"]["length"],
            arguments[2]["value"],
            arguments[3]["value"]
        ]),
        json!([1000, 3.0, 1000])
    );
    let [before, x, after] = ["arg0-before", "arg1-before", "arg0-after"]
        .map(|file| reference.floats(&format!("dispatch2-{file}.npy")));
    assert_eq!(
        before
            .iter()
            .zip(&x)
            .map(|(y, x)| y + 3.0 * x)
            .collect::<Vec<_>>(),
        after
    );
    assert_eq!(
        (&before, x[0]),
        (&reference.floats("dispatch1-arg0-after.npy"), 100.0)
    );

    let verdict = reference.verdict(&faster, "1e-5", false);
    assert_eq!(verdict["equal"], true);
    let [speed_up, old, new] = [
        &verdict["speed_up"],
        &verdict["kernel_ns"][0],
        &verdict["kernel_ns"][1],
    ]
    .map(|number| number.as_f64().unwrap());
    assert!((speed_up - old / new).abs() < 1e-9, "{verdict}");
    assert!(
        verdict["kernel_ns"][0].as_u64() >= Some(119_000_000)
            && verdict["kernel_ns"][1].as_u64() >= Some(59_000_000),
        "{verdict}"
    );
    assert_eq!(reference.verdict(&faster, "0", false)["equal"], false);
    assert_eq!(
        pick(
            &reference.verdict(&wrong, "1e-5", false)["arrays"],
            &["different", "first/0/index"]
        ),
        json!([[1, 617], [1, 617], [1, 617]])
    );
    says(
        &reference.compare(&wrong, &[]).stdout,
        &[
            "argument 0 (f32): 1 of 1,000 differ",
            "\n  [617] ",
            "DIFFERENT: 0 of 3",
            "Note: argument 0 is taken to end where another begins",
            "Speed-up",
        ],
    );
    says(
        &ask(
            "snapshot",
            Path::new("show"),
            &[reference.path().to_str().unwrap()],
        )
        .text(),
        &["Dispatch 3: axpy(", "output", "f32", "(1000,)"],
    );

    let (nothing, answer) = Snapshot::attempt(rig, &["--kernel", "gemm"], &[], "axpy 0");
    says(
        &answer.stderr,
        &["\n  axpy(float*, float const*, float, int)\n", "\n  tick"],
    );
    answer.fails_with("No kernel matches --kernel");
    assert_eq!(nothing.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn variants_are_told_apart_on_amd() {
    a_correct_variant_passes_and_a_wrong_one_fails_at_its_index(Rig::Amd);
}

#[test]
fn variants_are_told_apart_on_nvidia() {
    for version in BOTH_PATHS {
        a_correct_variant_passes_and_a_wrong_one_fails_at_its_index(Rig::Nvidia(version));
    }
}

#[test]
fn every_type_is_judged_as_numpy_judges_it() {
    let [old, new] =
        ["types 0", "types 7"].map(|case| Snapshot::take(NVIDIA, &["--kernel", "types"], case));
    for (rtol, equal_nan) in [("1e-5", false), ("0.01", true), ("0.6", true)] {
        let arrays = old.verdict(&new, rtol, equal_nan)["arrays"].take();
        assert_eq!(
            pick(&arrays, &["dtype"]),
            json!(
                "f64 f32 f16 bf16 i8 i16 i32 i64 u8 u16 u32 u64"
                    .split(' ')
                    .map(|name| [name])
                    .collect::<Vec<_>>()
            )
        );
        assert_eq!(
            arrays[2]["first"][0],
            json!({"index": 0, "ref": "inf", "new": "-inf"})
        );
        assert!(arrays[2]["nan"].as_u64() > Some(0) && arrays[2]["infinite"].as_u64() > Some(0));
    }
    assert_eq!(
        old.floats("dispatch1-arg3-after.npy")[1].to_bits(),
        f32::INFINITY.to_bits()
    );
    // A snapshot differs from itself only in its NaNs, which must not be reported as a difference
    // of 0.
    let itself = &old.verdict(&old, "1e-5", false)["arrays"][2];
    assert!(
        itself["different"] == itself["nan"]
            && itself["nan"] != 0
            && itself["max_difference"].is_null(),
        "{itself}"
    );
    assert_eq!(old.verdict(&old, "1e-5", true)["equal"], true);
}

#[test]
fn types_and_lengths_can_be_given_and_what_differs_in_them_is_named() {
    let plain = |flags: &[&str]| {
        Snapshot::attempt(
            NVIDIA,
            &[&["--kernel", "plain"], flags].concat(),
            &["env", "KERNEL=plain"],
            "axpy 0",
        )
    };
    let shapes = |snapshot: &Snapshot| {
        let pointers = snapshot.manifest()["dispatches"][0]["arguments"]
            .as_array()
            .unwrap()[..2]
            .into();
        pick(
            &pointers,
            &["dtype", "is_output", "array/length", "array/is_cut"],
        )
    };
    let (bytes, answer) = plain(&[]);
    says(&answer.stderr, &["--args gives them"]);
    assert_eq!(
        shapes(&bytes),
        json!([["u8", true, 4000, false], ["u8", true, 11_360, false]])
    );
    let (typed, _) = plain(&["--args", "float y[500], const float x[n], float a, int n"]);
    assert_eq!(
        shapes(&typed),
        json!([["f32", true, 500, false], ["f32", false, 1000, false]])
    );
    let (cut, _) = plain(&[
        "--args",
        "float*,const float*,float,int",
        "--max-size",
        "1KiB",
        "--dispatch",
        "1,3",
    ]);
    assert_eq!(
        shapes(&cut),
        json!([["f32", true, 256, true], ["f32", false, 256, true]])
    );
    let (misfit, answer) = plain(&["--args", "float*,float*,double,int", "--dispatch", "1,9"]);
    says(
        &answer.stderr,
        &[
            "takes 4 arguments, of [8, 8, 4, 4] bytes",
            "there was no dispatch 9",
        ],
    );
    assert_eq!((answer.status, shapes(&misfit)), (1, shapes(&bytes)));

    for (other, parts) in [
        (
            &cut,
            [
                "dispatches is 1 in REF and 2 in NEW",
                "argument 0: the length is 500 in REF and 256 in NEW",
            ],
        ),
        (
            &bytes,
            [
                "outputs is 1 in REF and 2 in NEW",
                "argument 0: the type is f32 in REF and u8 in NEW",
            ],
        ),
    ] {
        let answer = typed.compare(other, &[]);
        assert_eq!(answer.status, 1);
        says(&answer.stdout, &parts);
    }
    let (inputs, _) = plain(&["--args", "const float*,const float*,float,int"]);
    inputs
        .compare(&inputs, &[])
        .fails_with("there is nothing to compare");
}

#[test]
fn a_timeout_ends_the_job_and_keeps_what_was_captured() {
    // The shell does not exec, so the job is the monitor's grandchild. This call returns only once
    // the job has ended and so closed its pipes.
    let (snapshot, answer) = Snapshot::attempt(
        NVIDIA,
        &["--kernel", "axpy", "--timeout", "3s"],
        &["sh", "-c", r#""$@"; exit 3"#, "sh"],
        "hang 6000",
    );
    says(&answer.stderr, &["the command ran out of time"]);
    let manifest = snapshot.manifest();
    assert_eq!(
        json!([
            answer.status,
            manifest["timed_out"],
            manifest["dispatches"][0]["number"]
        ]),
        json!([1, true, 1])
    );
}

#[test]
fn damage_is_named() {
    let sound = Snapshot::take(NVIDIA, &["--kernel", "axpy"], "axpy 0");
    let array = "dispatch1-arg0-after.npy";
    let manifest = "manifest.json";
    let replace = |old: &'static str, new: &'static str| {
        move |bytes: Vec<u8>| {
            String::from_utf8(bytes)
                .unwrap()
                .replace(old, new)
                .into_bytes()
        }
    };
    let cut = |bytes: Vec<u8>| bytes[..200].to_vec();
    for (file, damage, message) in [
        (
            array,
            &cut as &dyn Fn(_) -> _,
            "has 200 bytes, and should have 4128",
        ),
        (
            array,
            &|bytes: Vec<u8>| vec![0; bytes.len()],
            "is not a NumPy array of 1000 f32",
        ),
        (manifest, &cut, "manifest.json: EOF while parsing"),
        (
            manifest,
            &replace("\"version\": 1", "\"version\": 2"),
            "use a newer monitor",
        ),
        (manifest, &replace("arg0-after", "gone"), "cannot open"),
        (
            manifest,
            &replace("\"dispatch1-", "\"../dispatch1-"),
            "is not a file of its own",
        ),
    ] {
        let damaged = Snapshot::take(NVIDIA, &["--kernel", "axpy"], "axpy 0");
        let path = damaged.path().join(file);
        fs::write(&path, damage(fs::read(&path).unwrap())).unwrap();
        sound.compare(&damaged, &[]).fails_with(message);
    }
    ask(
        "compare",
        &sound.path(),
        &[sound.0.path().to_str().unwrap()],
    )
    .fails_with("is not a snapshot");
}

#[test]
fn a_snapshot_of_version_1_opens_whole() {
    let fixture = monitor_rig::workspace().join("tests/fixtures/snapshot-1");
    let today = Snapshot::take(NVIDIA, &["--kernel", "axpy"], "axpy 2");
    let answer = ask("compare", &fixture, &[today.path().to_str().unwrap()]);
    says(
        &answer.stdout,
        &["1 of 1,000 differ", "[617]", "Speed-up 1.00x"],
    );
}

#[test]
fn two_gigabytes_are_compared_without_room_for_either() {
    use std::os::unix::fs::FileExt;
    const BYTES: u64 = 1 << 30;
    let sides = [0, 1].map(|last| {
        let snapshot = Snapshot::take(
            NVIDIA,
            &[
                "--kernel",
                "axpy",
                "--args",
                "long y[1], const float*, float, int",
            ],
            "axpy 0",
        );
        let mut manifest = snapshot.manifest();
        let length = BYTES / 8;
        manifest["dispatches"][0]["arguments"][0]["array"]["length"] = length.into();
        fs::write(snapshot.path().join("manifest.json"), manifest.to_string()).unwrap();
        let file = fs::File::options()
            .write(true)
            .open(snapshot.path().join("dispatch1-arg0-after.npy"))
            .unwrap();
        file.write_all_at(
            format!("{{'descr': '<i8', 'fortran_order': False, 'shape': ({length},), }}")
                .as_bytes(),
            10,
        )
        .unwrap();
        file.write_all_at(&i64::to_le_bytes(last), 120 + BYTES)
            .unwrap();
        snapshot
    });
    let mut command = Command::new("prlimit");
    command
        .args(["--data=100000000", MONITOR, "compare"])
        .args(sides.each_ref().map(Snapshot::path));
    says(
        &answer_of(&mut command).stdout,
        &["1 of 134,217,728 differ", "[134217727] 0 in REF, 1 in NEW"],
    );
}
