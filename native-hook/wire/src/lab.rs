//! What the monitor and the lab library pass each other, as files in the folder that
//! [`crate::env::LAB`] names.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::mapping::Mapping;

/// The [`Plan`], as JSON.
pub const PLAN: &str = "plan.json";
/// The file that holds the [`Switch`].
pub const SWITCH: &str = "switch";
/// What the user should know, a line each.
pub const NOTES: &str = "notes";
/// The symbols of the kernels that were launched, a line each.
pub const SEEN: &str = "seen";
/// Each [`Captured`], as a line of JSON.
pub const CAPTURED: &str = "captured";
/// The endings of the files of an NPU trace, and of the instructions beside it.
pub const AIE_TRACE: &str = "trace";
/// See [`AIE_TRACE`].
pub const AIE_DESIGN: &str = "insts";
/// A buffer's file starts with this much room for its header.
pub const HEADER_BYTES: u64 = 128;

/// What the lab is to do.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Whether NPU traces are collected.
    pub aie: bool,
    /// For how long kernels may be held back while none finishes.
    pub patience: Duration,
    /// The hook, which the lab loads on top of itself.
    pub hook: Option<PathBuf>,
    /// What to capture.
    pub wanted: Option<Wanted>,
}

/// The dispatches to capture.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wanted {
    /// A part of the symbol or of the demangled name.
    pub kernel: String,
    /// Counted from 1 among those that match.
    pub dispatches: Vec<RangeInclusive<u64>>,
    /// Whether buffers are copied before the kernel too.
    pub before: bool,
    /// The most that is copied of each.
    pub max_bytes: u64,
    /// Where they go.
    pub folder: PathBuf,
    /// When the process is ended, on the boot clock.
    pub deadline_ns: Option<u64>,
}

/// A dispatch whose buffers have been written.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in a snapshot's manifest")]
pub struct Captured {
    pub number: u64,
    pub symbol: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub kernel_ns: Option<u64>,
    pub arguments: Vec<Argument>,
}

/// An argument, whose type the lab does not know.
#[derive(Debug, Serialize, Deserialize)]
pub struct Argument {
    /// As it was passed.
    pub bytes: Vec<u8>,
    /// If it points into an allocation: the number of bytes from there to the end of the
    /// allocation.
    pub room: Option<u64>,
}

impl Argument {
    /// The argument as a pointer.
    pub fn address(&self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes[..].try_into().ok()?))
    }
}

/// The file of an argument's buffer, `before` or `after` the kernel.
pub fn buffer_file(dispatch: u64, argument: usize, moment: &str) -> String {
    format!("dispatch{dispatch}-arg{argument}-{moment}.npy")
}

/// Whether kernels are serialised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Mode {
    Off,
    On,
    TimedOut,
}

/// The [`Mode`] of a run, which all its processes and its monitor share.
pub struct Switch(Mapping);

impl Switch {
    /// Opens the switch in a run's folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(folder.join(SWITCH))?;
        file.set_len(8)?;
        Mapping::new(file.as_fd(), 8, true).map(Self)
    }

    /// The present mode.
    pub fn get(&self) -> Mode {
        match self.0.words()[0].load(SeqCst) {
            0 => Mode::Off,
            1 => Mode::On,
            _ => Mode::TimedOut,
        }
    }

    /// Sets the mode for all work that is submitted afterwards.
    pub fn set(&self, mode: Mode) {
        self.0.words()[0].store(mode as u64, SeqCst);
    }
}
