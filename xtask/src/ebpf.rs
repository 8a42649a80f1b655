//! Builds the eBPF programs with stable Rust. The object is committed, so that a plain build needs none of this.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use monitor_rig::{vendor, workspace};

use crate::tools::{self, Tool};

/// The object is the same byte for byte only with the same compiler, and the linker must match its LLVM.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22";
const LLVM_DEV: Tool = Tool {
    probe: &["test", "-e", "/usr/lib/llvm-22/lib/libLLVM.so"],
    packages: &["llvm-22-dev"],
};

pub fn run(check: bool) -> Result<()> {
    let version = tools::output(Command::new("rustc").arg("--version"))?;
    ensure!(
        version.contains(RUST),
        "the probes are built with Rust {RUST}; run `rustup run --install {RUST} cargo xtask ebpf`"
    );
    tools::need(&[LLVM_DEV])?;
    let (linker, core, target) = (linker()?, core_sources()?, tools::target().join("ebpf"));
    let home = std::env::var_os("CARGO_HOME").map_or_else(
        || std::env::home_dir().unwrap_or_default().join(".cargo"),
        PathBuf::from,
    );
    let registries = std::fs::read_dir(home.join("registry/src"))?
        .flatten()
        .map(|entry| entry.path());
    // Version 3 of the instruction set has fetch-and-add. No path of this machine may reach the object.
    let mut flags = [
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Ctarget-cpu=v3",
        "-Clink-arg=--btf",
    ]
    .map(String::from)
    .to_vec();
    let core_within = core.strip_prefix(workspace()).map(Path::to_owned);
    let folders = [workspace(), core.clone()]
        .into_iter()
        .chain(core_within)
        .chain(registries);
    flags.extend(folders.map(|folder| format!("--remap-path-prefix={}=/source", folder.display())));
    let cargo = |subcommand| {
        let mut cargo = tools::cargo();
        cargo
            .args([
                subcommand,
                "--package",
                "monitor-ebpf",
                "--bin",
                "probes",
                "--features",
                "programs",
                "--locked",
            ])
            .args([
                "--profile",
                "ebpf",
                "--target",
                "bpfel-unknown-none",
                "-Zbuild-std=core",
                "--target-dir",
            ])
            .arg(&target)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &core)
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &linker)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    };
    if check {
        tools::run(cargo("clippy").args(["--", "-D", "warnings"]))?;
    }
    tools::run(&mut cargo("build"))?;
    let object = portable(&target.join("bpfel-unknown-none/ebpf/probes"))?;
    tools::update(
        Path::new("monitor-ebpf/probes.bpf.o"),
        &object,
        check,
        "ebpf",
    )
}

fn linker() -> Result<PathBuf> {
    let root = tools::target().join("tools");
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        let path = format!("{LLVM}/bin:{}", std::env::var("PATH").unwrap_or_default());
        let mut install = tools::cargo();
        install.args([
            "install",
            "bpf-linker",
            "--locked",
            "--no-default-features",
            "--features",
            "llvm-22",
            "--version",
            LINKER,
        ]);
        tools::run(
            install
                .arg("--root")
                .arg(root)
                .env("LLVM_PREFIX", LLVM)
                .env("PATH", path),
        )?;
    }
    Ok(linker)
}

/// The sources of `core`: the toolchain's own if it has them, or else conda-forge's.
fn core_sources() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = Path::new(tools::output(Command::new("rustc").args(["--print", "sysroot"]))?.trim())
        .join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    Ok(vendor::conda("rust-src", RUST)
        .context("the sources of `core` are missing; run `rustup component add rust-src`")?
        .join(LIBRARY))
}

/// The object without DWARF, which is large and which the kernel does not read, and with its symbols demangled:
/// a mangled one holds a hash of where the sources of `core` lie.
fn portable(object: &Path) -> Result<Vec<u8>> {
    let symbols = |form| {
        tools::output(
            Command::new(format!("{LLVM}/bin/llvm-nm"))
                .args(["--no-sort", "-j", form])
                .arg(object),
        )
    };
    let (mangled, plain) = (symbols("--no-demangle")?, symbols("--demangle")?);
    let renamed = mangled
        .lines()
        .zip(plain.lines())
        .filter(|(old, new)| old != new);
    let stripped = object.with_extension("stripped");
    tools::run(
        Command::new(format!("{LLVM}/bin/llvm-objcopy"))
            .arg("--strip-debug")
            .args(renamed.map(|(old, new)| format!("--redefine-sym={old}={new}")))
            .arg(object)
            .arg(&stripped),
    )?;
    Ok(std::fs::read(stripped)?)
}
