//! The variables that make a vendor's runtime load the hook. What the user has set is kept.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use monitor_wire::HOOK_FILE_STEM;

pub const CUDA: &str = "CUDA_INJECTION64_PATH";
pub const NVTX: &str = "NVTX_INJECTION64_PATH";
pub const HSA: &str = "HSA_TOOLS_LIB";
pub const PRELOAD: &str = "LD_PRELOAD";

/// How the hook gets into programs that use ROCm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amd {
    /// Through ROCr's own variable, which no other program reads.
    Variable,
    /// Preloaded as well, since some builds of PyTorch overwrite that variable.
    Preload,
}

impl Amd {
    pub fn for_host(is_forced: bool) -> Self {
        if is_forced || Path::new("/dev/kfd").exists() {
            Self::Preload
        } else {
            Self::Variable
        }
    }
}

pub fn variables(hook: &Path, amd: Option<Amd>) -> Vec<(&'static str, OsString)> {
    let mut variables = Vec::new();
    if other_cuda_tool().is_none() {
        variables.push((CUDA, hook.into()));
        variables.extend(
            current(NVTX)
                .is_none_or(|path| has_our_hook(&path))
                .then(|| (NVTX, hook.into())),
        );
    }
    for name in amd
        .map(|_| HSA)
        .into_iter()
        .chain((amd == Some(Amd::Preload)).then_some(PRELOAD))
    {
        // Both are lists. Ours goes last, so that it wraps whatever the others do.
        let list = current(name).unwrap_or_default();
        let others = list
            .as_bytes()
            .split(|byte| b" :".contains(byte))
            .map(OsStr::from_bytes)
            .filter(|path| !path.is_empty() && !has_our_hook(path));
        variables.push((
            name,
            others
                .chain([hook.as_os_str()])
                .collect::<Vec<_>>()
                .join(OsStr::new(" ")),
        ));
    }
    variables
}

/// The reason to give for a process whose hook does not load.
pub fn why_absent() -> String {
    other_cuda_tool().unwrap_or_else(|| {
        format!("the hook did not load: the process has not started its GPU, has lost {CUDA} or {HSA}, or has a rocprofiler-sdk client, which makes ROCm skip it")
    })
}

/// What to say if CUDA's one place for a tool is taken.
pub fn other_cuda_tool() -> Option<String> {
    let other = current(CUDA).filter(|path| !has_our_hook(path))?;
    Some(format!(
        "{CUDA} names another tool ({}); unset it for device times",
        other.display()
    ))
}

fn current(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn has_our_hook(list: &OsStr) -> bool {
    list.as_bytes()
        .split(|byte| *byte == b'/')
        .any(|part| part.starts_with(HOOK_FILE_STEM.as_bytes()))
}
