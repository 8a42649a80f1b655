//! Installs the pinned wheels into a virtual environment, and takes out the libraries that are
//! simulated.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::vendor::INSTALL_PYTHON;

const REQUIREMENTS: &str = include_str!("../../../workloads/torch/requirements.txt");

/// Raise this when a change here makes existing installations unfit.
const LAYOUT: u32 = 1;

/// The wheels' run paths win over `LD_LIBRARY_PATH`, so these files have to go.
const SIMULATED: [&str; 4] = [
    "libcudart.so.13",
    "libcupti.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
];

/// Importing these compiles the bytecode that a job needs. Compiling all of it would take a minute
/// more.
const WARM_UP: &str =
    "import torch, torch._dynamo, torch._inductor.compile_fx, torch.distributed.run";

/// A virtual environment with PyTorch.
#[derive(Clone, Debug)]
pub(super) struct Installation {
    pub(super) folder: PathBuf,
    /// Python's major and minor version, such as `3.11`.
    python: String,
}

impl Installation {
    /// Returns the environment for the present `python3`, after installing it if it is missing.
    pub(super) fn get() -> Result<Self> {
        let describe = "import sys; print('%d.%d' % sys.version_info[:2], sys.base_prefix)";
        let description = cache::run(
            Command::new("python3").args(["-c", describe]),
            INSTALL_PYTHON,
        )?;
        let description = String::from_utf8(description)?;
        let (python, _) = description
            .split_once(' ')
            .context("python3 does not tell its version")?;

        let mut hasher = DefaultHasher::new();
        (LAYOUT, REQUIREMENTS, &description).hash(&mut hasher);
        let name = format!("python{python}-{:016x}", hasher.finish());
        let folder = cache::entry("torch", &name, |draft| {
            eprintln!("Installing PyTorch under target/rig/torch, once. This takes a few minutes.");
            let draft = Self {
                folder: draft.to_owned(),
                python: python.to_owned(),
            };
            draft.install_wheels()?;
            draft.compile_bytecode()?;
            draft.remove_simulated_libraries()?;
            draft.write_torchrun(&cache::root().join("torch").join(&name))
        })?;
        Ok(Self {
            folder,
            python: python.to_owned(),
        })
    }

    /// The environment's `site-packages`.
    pub(super) fn packages(&self) -> PathBuf {
        self.folder
            .join(format!("lib/python{}/site-packages", self.python))
    }

    /// The folder with the `include` and `lib` of NVIDIA's wheels.
    pub(super) fn cuda(&self) -> PathBuf {
        self.packages().join("nvidia/cu13")
    }

    /// The file that lists the functions of a library that was taken out, one to a line.
    pub(super) fn exports(&self, library: &str) -> PathBuf {
        self.folder.join(format!("{library}.exports"))
    }

    fn install_wheels(&self) -> Result<()> {
        let mut venv = Command::new("python3");
        venv.args(["-m", "venv", "--without-pip"]).arg(&self.folder);
        cache::run(&mut venv, INSTALL_PYTHON)?;

        // pip unpacks into a temporary folder first, and `/tmp` may be too small for that.
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            "--only-binary",
            ":all:",
        ])
        .args(REQUIREMENTS.lines().filter(|line| !line.starts_with('#')))
        .arg("--target")
        .arg(self.packages())
        .env("TMPDIR", scratch.path());
        cache::run(&mut pip, INSTALL_PYTHON)
            .context("the pinned wheels need Python 3.11 to 3.14")?;
        Ok(())
    }

    fn compile_bytecode(&self) -> Result<()> {
        let mut python = Command::new(self.folder.join("bin/python"));
        python.args(["-I", "-c", WARM_UP]).env(
            "TORCHINDUCTOR_CACHE_DIR",
            self.folder.join("caches/inductor"),
        );
        cache::run(&mut python, INSTALL_PYTHON).map(drop)
    }

    fn remove_simulated_libraries(&self) -> Result<()> {
        for name in SIMULATED {
            let library = self.cuda().join("lib").join(name);
            fs::write(
                self.exports(name),
                functions(&library, Symbols::Exported)?.join("\n"),
            )?;
            fs::remove_file(library)?;
        }
        Ok(())
    }

    /// pip's script names the wrong interpreter. `home` is where the environment lies once it is
    /// complete.
    fn write_torchrun(&self, home: &Path) -> Result<()> {
        let python = home.join("bin/python");
        let script = format!(
            "#!{}\nfrom torch.distributed.run import main\n\nif __name__ == \"__main__\":\n    main()\n",
            python.display()
        );
        let path = self.folder.join("bin/torchrun");
        fs::write(&path, script)?;
        Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Symbols {
    Exported,
    Imported,
}

/// The functions in a library's dynamic symbol table, without their versions.
pub(super) fn functions(library: &Path, which: Symbols) -> Result<Vec<String>> {
    let wanted = match which {
        Symbols::Exported => "T",
        Symbols::Imported => "U",
    };
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--portability"]).arg(library);
    let table = String::from_utf8(cache::run(&mut nm, "apt-get install binutils")?)?;

    let mut names = Vec::new();
    for line in table.lines() {
        let mut words = line.split(' ');
        if let (Some(symbol), Some(kind)) = (words.next(), words.next())
            && kind == wanted
        {
            let name = symbol.split_once('@').map_or(symbol, |(name, _)| name);
            names.push(name.to_owned());
        }
    }
    Ok(names)
}
