//! The variables that make a vendor's runtime load the hook. What the user has set is kept.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use monitor_wire::HOOK_FILE_STEM;

const CUDA: &str = "CUDA_INJECTION64_PATH";
const HSA: &str = "HSA_TOOLS_LIB";
const PRELOAD: &str = "LD_PRELOAD";

/// How the hook gets into programs that use ROCm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amd {
    /// Through ROCr's own variable, which no other program reads.
    Variable,
    /// Preloaded as well, since some builds of PyTorch overwrite that variable.
    Preload,
}

pub fn variables(hook: &Path, amd: Option<Amd>) -> Vec<(&'static str, OsString)> {
    let mut variables = Vec::new();
    if current(CUDA).is_none() {
        variables.push((CUDA, hook.into()));
    }
    for name in amd.map(|_| HSA).into_iter().chain((amd == Some(Amd::Preload)).then_some(PRELOAD)) {
        // Both are lists. Ours goes last, so that it wraps whatever the others do.
        match current(name) {
            Some(list) if has_our_hook(&list) => {}
            list => variables.push((
                name,
                list.into_iter().chain([hook.into()]).collect::<Vec<_>>().join(OsStr::new(" ")),
            )),
        }
    }
    variables
}

/// The reason to give for a process whose hook does not load.
pub fn why_absent() -> String {
    match current(CUDA).filter(|path| !has_our_hook(path)) {
        Some(other) => format!("{CUDA} names another tool ({}); unset it for device times", other.display()),
        None => format!(
            "the hook did not load: the process has not started its GPU, has lost {CUDA} or {HSA}, or has a rocprofiler-sdk client, which makes ROCm skip it"
        ),
    }
}

fn current(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn has_our_hook(list: &OsStr) -> bool {
    list.as_bytes().split(|byte| *byte == b'/').any(|part| part.starts_with(HOOK_FILE_STEM.as_bytes()))
}
