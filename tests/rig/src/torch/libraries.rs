//! Builds the simulated libraries as PyTorch's wheel needs them: with NVIDIA's symbol versions, and
//! with a function that fails by name for each one that is not simulated.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::install::{Installation, Symbols, functions};
use crate::cache;
use crate::sim::{self, files, flag, sim_sources};
use crate::vendor::{self, Cupti};

/// The release that the wheel is built for.
const RELEASE: Cupti = Cupti::V13_0;

const DRIVER: &str = "libcuda.so.1";

/// A folder of `tests/sim`, the library made from it, and that library's status for "not
/// supported". Each may call those before it.
const LIBRARIES: [(&str, &str, u32); 5] = [
    ("cuda", DRIVER, 801),
    ("cupti", "libcupti.so.13", 27),
    ("cudart", "libcudart.so.13", 801),
    ("cublaslt", "libcublasLt.so.13", 15),
    ("cublas", "libcublas.so.13", 15),
];

/// Driver functions that no symbol table lists: Triton compiles its loader on first use, and c10
/// looks these up.
const LOOKED_UP: &[&str] = &[
    "cuCtxGetLimit",
    "cuCtxSetLimit",
    "cuOccupancyMaxActiveClusters",
    "cuMemAddressFree",
    "cuMemAddressReserve",
    "cuMemCreate",
    "cuMemExportToShareableHandle",
    "cuMemGetAllocationGranularity",
    "cuMemGetAllocationPropertiesFromHandle",
    "cuMemImportFromShareableHandle",
    "cuMemMap",
    "cuMemRelease",
    "cuMemRetainAllocationHandle",
    "cuMemSetAccess",
    "cuMemUnmap",
    "cuStreamWriteValue32",
];

/// Returns the folder that holds all the libraries.
pub(super) fn build(installation: &Installation) -> Result<PathBuf> {
    let mut includes = sim::include_flags(RELEASE)?;
    includes.push(flag("-isystem", installation.cuda().join("include")));
    // cuBLAS's headers include one of these.
    let cccl = vendor::wheel("nvidia-cuda-cccl", "13.0.85")?;
    includes.push(flag("-isystem", cccl.join("nvidia/cu13/include")));

    let mut inputs = files(&sim_sources(), &["c", "h"])?;
    for (sources, ..) in LIBRARIES {
        inputs.extend(files(&sim_sources().join(sources), &["c", "h"])?);
    }
    let recipe = [&includes[..], &[include_str!("libraries.rs").into()]].concat();
    let name = format!("torch-{}", sim::fingerprint(&inputs, &recipe)?);
    cache::entry("sim", &name, |folder| {
        fs::create_dir(folder)?;
        let mut dependencies = vec![OsString::from("-Wl,--as-needed")];
        for (sources, library, unsupported) in LIBRARIES {
            let scratch = tempfile::tempdir()?;
            let mut flags = includes.clone();
            flags.extend(generate(installation, library, scratch.path())?);
            flags.push(format!("-DUNSUPPORTED={unsupported}").into());
            flags.push(sim_sources().join("missing.c").into());
            flags.extend_from_slice(&dependencies);
            sim::shared_library(sources, &flags, &folder.join(library))?;
            dependencies.push(folder.join(library).into());
        }
        Ok(symlink(DRIVER, folder.join("libcuda.so"))?)
    })
}

/// Writes a library's lists of names and its version script into `folder`. Returns the flags that
/// use them.
fn generate(installation: &Installation, library: &str, folder: &Path) -> Result<[OsString; 2]> {
    sim::write_name_lists(RELEASE, folder)?;
    let expected = expected_functions(installation, library)?;
    let lines: Vec<_> = expected
        .iter()
        .map(|name| format!("MISSING({name})\n"))
        .collect();
    fs::write(folder.join("expected.inc"), lines.concat())?;

    // NVIDIA's driver has no symbol versions. In the other libraries the version is the file's
    // name.
    let version = if library == DRIVER { "" } else { library };
    let script = folder.join("exports.map");
    fs::write(
        &script,
        format!("{version} {}", include_str!("../../../sim/exports.map")),
    )?;
    Ok([flag("-I", folder), flag("-Wl,--version-script=", script)])
}

/// The functions that have to exist for PyTorch to load.
fn expected_functions(installation: &Installation, library: &str) -> Result<Vec<String>> {
    if library != DRIVER {
        let exports = fs::read_to_string(installation.exports(library))?;
        let is_exported = |name: &&str| name.starts_with("cu") || name.starts_with("__cuda");
        return Ok(exports
            .lines()
            .filter(is_exported)
            .map(String::from)
            .collect());
    }
    let importer = installation.packages().join("torch/lib/libcaffe2_nvrtc.so");
    let mut names = functions(&importer, Symbols::Imported)?;
    names.retain(|name| name.starts_with("cu"));
    names.extend(LOOKED_UP.iter().map(ToString::to_string));
    names.sort();
    names.dedup();
    Ok(names)
}
