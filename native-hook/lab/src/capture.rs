//! Chooses dispatches and copies the buffers behind their arguments, whichever the vendor.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex};

use monitor_vendor::lock;
use monitor_wire::lab::{self, Argument, Captured, Wanted};
use rustc_hash::FxHashMap;

use crate::run::{RUN, append, note};

const PIECE_BYTES: u64 = 16 << 20;

/// A device's memory.
pub(crate) trait Memory {
    /// The bytes from an address to the end of its allocation, if it is in one.
    fn room(&self, address: u64) -> Option<u64>;
    /// `address` and the length must be within one allocation.
    fn read(&self, address: u64, to: &mut [u8]) -> Result<(), String>;
}

/// A dispatch that is under way.
pub(crate) struct Capture(Captured);

pub(crate) fn wanted() -> Option<&'static Wanted> {
    RUN.as_ref()?.plan.wanted.as_ref()
}

/// Whether the user asked for this kernel. Every kernel that is seen is listed, for a user who has
/// misspelt the name.
pub(crate) fn matches(symbol: &[u8]) -> bool {
    static KNOWN: LazyLock<Mutex<FxHashMap<Box<[u8]>, bool>>> = LazyLock::new(Mutex::default);
    let Some(wanted) = wanted() else {
        return false;
    };
    let mut known = lock(&KNOWN);
    if let Some(is_wanted) = known.get(symbol) {
        return *is_wanted;
    }
    let text = String::from_utf8_lossy(symbol);
    let _ = append(lab::SEEN, &text);
    let name = cpp_demangle::Symbol::new(symbol)
        .ok()
        .and_then(|symbol| symbol.demangle().ok());
    let is_wanted =
        text.contains(&wanted.kernel) || name.is_some_and(|name| name.contains(&wanted.kernel));
    known.insert(symbol.into(), is_wanted);
    is_wanted
}

/// Counts a dispatch that [`matches`], and returns its number if that is one to capture.
pub(crate) fn next_number() -> Option<u64> {
    /// Only the first process to get here captures, because each would count its own dispatches.
    static COUNT: LazyLock<Option<Mutex<u64>>> = LazyLock::new(|| {
        File::create_new(RUN.as_ref()?.folder.join(lab::CAPTURED))
            .ok()
            .map(|_| Mutex::new(0))
    });
    let Some(mut count) = COUNT.as_ref().map(lock) else {
        note("several processes launch the kernel; only the first one's dispatches are captured");
        return None;
    };
    *count += 1;
    wanted()?
        .dispatches
        .iter()
        .any(|range| range.contains(&*count))
        .then_some(*count)
}

impl Capture {
    /// All earlier work must have finished.
    pub(crate) fn begin(
        number: u64,
        symbol: &[u8],
        [grid, block]: [[u32; 3]; 2],
        arguments: Vec<Vec<u8>>,
        memory: &dyn Memory,
    ) -> Result<Self, String> {
        let mut located = Vec::new();
        for bytes in arguments {
            let mut argument = Argument { bytes, room: None };
            argument.room = argument.address().and_then(|address| memory.room(address));
            located.push(argument);
        }
        let capture = Self(Captured {
            number,
            symbol: String::from_utf8_lossy(symbol).into_owned(),
            grid,
            block,
            kernel_ns: None,
            arguments: located,
        });
        if wanted().is_some_and(|wanted| wanted.before) {
            capture.copy("before", memory)?;
        }
        Ok(capture)
    }

    /// The kernel must have finished, and no later work have started.
    pub(crate) fn finish(
        mut self,
        kernel_ns: Option<u64>,
        memory: &dyn Memory,
    ) -> Result<(), String> {
        self.0.kernel_ns = kernel_ns;
        self.copy("after", memory)?;
        let line = serde_json::to_string(&self.0).map_err(|error| error.to_string())?;
        append(lab::CAPTURED, &line).map_err(|error| error.to_string())
    }

    fn copy(&self, moment: &str, memory: &dyn Memory) -> Result<(), String> {
        let Some(wanted) = wanted() else {
            return Ok(());
        };
        for (index, argument) in self.0.arguments.iter().enumerate() {
            let Some((address, room)) = argument.address().zip(argument.room) else {
                continue;
            };
            let path = wanted
                .folder
                .join(lab::buffer_file(self.0.number, index, moment));
            let length = room.min(wanted.max_bytes);
            let failed = |error| format!("cannot write {}: {error}", path.display());
            let file = File::create(&path).map_err(failed)?;
            let mut piece = vec![0; length.min(PIECE_BYTES) as usize];
            for offset in (0..length).step_by(PIECE_BYTES as usize) {
                piece.truncate((length - offset) as usize);
                memory.read(address + offset, &mut piece)?;
                file.write_all_at(&piece, lab::HEADER_BYTES + offset)
                    .map_err(failed)?;
            }
        }
        Ok(())
    }
}

/// The value of `result`. On an error, it tells the user why the dispatch was not captured.
pub(crate) fn or_note<T>(number: u64, result: Result<T, String>) -> Option<T> {
    if let Err(reason) = &result {
        note(&format!("dispatch {number} was not captured: {reason}"));
    }
    result.ok()
}
