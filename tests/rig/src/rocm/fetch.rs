//! Fetches AMD's libraries and headers.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Version;
use crate::sim::{files, fingerprint, flag};
use crate::{cache, vendor};

const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The way to have apt-get and dpkg-deb on a system that lacks them.
const USE_DEBIAN: &str = "docker run -it debian:bookworm";

/// The libraries of one release.
#[derive(Clone, Debug)]
pub(super) struct Runtime {
    pub(super) hip: PathBuf,
    pub(super) hsa: PathBuf,
    /// Holds both, and everything that they depend on.
    pub(super) libraries: PathBuf,
    /// The dynamic loader, if the system's is too old.
    loader: Option<PathBuf>,
}

impl Runtime {
    pub(super) fn fetch(version: Version) -> Result<Self> {
        let (libraries, hip, loader) = match version {
            Version::V6_3 => (conda()?.join("lib"), "libamdhip64.so.6", None),
            Version::V7_2 => (
                debian()?.join("usr/lib/x86_64-linux-gnu"),
                "libamdhip64.so.7",
                Some("ld-linux-x86-64.so.2"),
            ),
        };
        Ok(Self {
            hip: libraries.join(hip),
            hsa: libraries.join("libhsa-runtime64.so.1"),
            loader: loader.map(|name| libraries.join(name)),
            libraries,
        })
    }

    /// A folder of links to HIP and ROCr alone. It lets a search of `LD_LIBRARY_PATH` find them
    /// without forcing their libc or libstdc++ on other programs; workloads find the rest by their
    /// rpath.
    pub(super) fn search_dir(&self, version: Version) -> Result<PathBuf> {
        let name = format!(
            "links-{version}-{}",
            fingerprint(&[], &[self.libraries.clone().into()])?
        );
        cache::entry("rocm", &name, |folder| {
            fs::create_dir(folder)?;
            for library in [&self.hip, &self.hsa] {
                symlink(
                    library,
                    folder.join(library.file_name().unwrap_or_default()),
                )?;
            }
            Ok(())
        })
    }

    pub(super) fn command(&self, program: PathBuf) -> Vec<OsString> {
        let mut words = Vec::new();
        if let Some(loader) = &self.loader {
            words.extend([
                loader.into(),
                "--library-path".into(),
                self.libraries.clone().into(),
            ]);
        }
        words.push(program.into());
        words
    }
}

fn conda() -> Result<PathBuf> {
    vendor::conda_prefix("hip-runtime-amd", "6.3.3", &["rocr-runtime=6.3.3"])
}

/// The headers of HSA and libdrm, apart from the many others that were installed with them.
pub(super) fn headers() -> Result<PathBuf> {
    let installed = conda()?.join("include");
    let name = format!("include-{}", fingerprint(&[], &[installed.clone().into()])?);
    cache::entry("rocm", &name, |folder| {
        fs::create_dir(folder)?;
        // The kernel's `kfd_ioctl.h` looks for libdrm's headers under `drm`.
        for (link, target) in [("hsa", "hsa"), ("libdrm", "libdrm"), ("drm", "libdrm")] {
            symlink(installed.join(target), folder.join(link))?;
        }
        Ok(())
    })
}

/// Unpacks HIP 7.2 and all that it needs, glibc included.
fn debian() -> Result<PathBuf> {
    unpack(
        "debian-7.2",
        &["sid", "experimental"],
        &["-texperimental", "libamdhip64-7"],
        "/libamdhip64-7_7.2.",
    )
    .context(
        "cannot fetch HIP 7.2 from Debian experimental; unset MONITOR_TEST_ROCM to test on 6.3",
    )
}

/// AMD's libroctx64, which conda-forge lacks. It runs on any glibc.
pub fn roctx() -> Result<PathBuf> {
    let folder = unpack("roctx", &["trixie"], &["libroctx64-4"], "/libroctx64-4_")
        .context("cannot fetch ROCTx from Debian")?;
    Ok(folder.join("usr/lib/x86_64-linux-gnu/libroctx64.so.4"))
}

/// Unpacks llama.cpp with its HIP back end and all that they need, glibc included.
pub(super) fn llama() -> Result<PathBuf> {
    unpack(
        "llama",
        &["sid"],
        &["llama.cpp-tools", "libggml0-backend-hip"],
        "/libggml0-backend-hip_",
    )
    .context("cannot fetch llama.cpp from Debian sid")
}

/// Unpacks RCCL and all that it needs, glibc included.
pub(super) fn rccl() -> Result<PathBuf> {
    unpack(
        "rccl",
        &["sid", "experimental"],
        &["-texperimental", "librccl1"],
        "/librccl1_",
    )
    .context("cannot fetch RCCL from Debian experimental")
}

/// Unpacks a package and all that it needs, without touching the system's. One file's path must
/// have `wanted` in it.
fn unpack(name: &str, suites: &[&str], request: &[&str], wanted: &str) -> Result<PathBuf> {
    cache::entry("rocm", name, |folder| {
        let scratch = tempfile::tempdir_in(folder.with_file_name(""))?;
        let state = scratch.path();
        for part in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(state.join(part))?;
        }
        fs::write(state.join("status"), "")?;
        let mirror = debian_mirror()?;
        let source = |suite| format!("deb [signed-by={DEBIAN_KEYRING}] {mirror} {suite} main\n");
        fs::write(
            state.join("sources.list"),
            suites.iter().map(source).collect::<Vec<_>>().concat(),
        )?;

        apt(state, &["update", "--error-on=any"])?;
        apt(
            state,
            &[
                &["install", "--download-only", "--no-install-recommends"],
                request,
            ]
            .concat(),
        )?;
        let packages = files(&state.join("archives"), &["deb"])?;
        ensure!(
            packages
                .iter()
                .any(|path| path.to_string_lossy().contains(wanted)),
            "it no longer has {wanted}"
        );
        for package in packages {
            cache::run(
                Command::new("dpkg-deb").arg("-x").arg(package).arg(folder),
                USE_DEBIAN,
            )?;
        }
        Ok(())
    })
}

/// The mirror that the system's apt uses.
fn debian_mirror() -> Result<String> {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
    let mirrors = String::from_utf8(cache::run(&mut apt, USE_DEBIAN)?)?;
    let first = mirrors
        .lines()
        .next()
        .context("apt knows no Debian mirror; run `apt-get update`")?;
    Ok(first.to_owned())
}

/// Runs apt-get as if nothing were installed, with its state in the folder `state`.
fn apt(state: &Path, arguments: &[&str]) -> Result<()> {
    let mut apt = Command::new("apt-get");
    for (option, path) in [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "empty"),
        ("Dir::State", ""),
        ("Dir::State::Lists", "lists"),
        ("Dir::State::status", "status"),
        ("Dir::Cache", ""),
        ("Dir::Cache::Archives", "archives"),
    ] {
        apt.arg("-o")
            .arg(flag(&format!("{option}="), state.join(path)));
    }
    cache::run(apt.args(["--quiet", "--yes"]).args(arguments), USE_DEBIAN).map(drop)
}
