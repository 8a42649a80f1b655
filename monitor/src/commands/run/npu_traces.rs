//! `monitor run --aie-trace`: decodes the buffers that the lab library leaves in the run's folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use monitor_core::aie::design::Design;
use monitor_core::aie::summary::Tile;
use monitor_core::aie::{Trace, words};
use monitor_store::Store;
use monitor_wire::lab::{self, Mode, Plan};

use crate::format::aie;
use crate::format::units::counted;
use crate::runtime::hook_file::RunFolder;
use crate::runtime::lab::Lab;

const PAUSE: Duration = Duration::from_millis(200);
const MAX_WARNINGS: usize = 100;

pub struct TraceCollector {
    lab: Lab,
    stop: Sender<()>,
    thread: JoinHandle<Collected>,
}

#[derive(Default)]
struct Collected {
    traces: u64,
    last: Vec<Tile>,
    warnings: BTreeSet<String>,
}

impl TraceCollector {
    pub fn start(
        run: &RunFolder,
        store: Option<Store>,
        environment: &mut Vec<(&'static str, OsString)>,
    ) -> Result<Self> {
        let plan = Plan {
            aie: true,
            ..Plan::default()
        };
        let lab = Lab::prepare(run, &plan, Mode::Off)?;
        lab.preload(environment);
        let (stop, stopped) = channel();
        let folder = run.path().to_owned();
        let thread = std::thread::Builder::new()
            .name("aie".to_owned())
            .spawn(move || collect(&folder, store.as_ref(), &stopped))?;
        Ok(Self { lab, stop, thread })
    }

    /// Collects the last traces, and returns a summary as text.
    pub fn finish(self) -> String {
        drop(self.stop);
        let collected = self.thread.join().unwrap_or_default();
        self.lab.log_warnings();
        for warning in &collected.warnings {
            tracing::warn!("{warning}");
        }
        if collected.traces == 0 {
            tracing::warn!(
                "no NPU trace was found; the design must be built with tracing, and the program \
                 must sync its buffer from the device"
            );
            return String::new();
        }
        format!(
            "\n{} collected. The last:\n{}",
            counted(collected.traces, "NPU trace", "NPU traces"),
            aie::summary(&collected.last)
        )
    }
}

impl Collected {
    /// Decodes, stores and removes the traces that are in `folder`.
    fn take(&mut self, folder: &Path, store: Option<&Store>) {
        let mut traces = Vec::new();
        for path in trace_files(folder) {
            let design = path.with_extension(lab::AIE_DESIGN);
            let trace = decode(&path, &design);
            let room = MAX_WARNINGS.saturating_sub(self.warnings.len());
            self.warnings
                .extend(trace.warnings.iter().take(room).cloned());
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            traces.push((name.into_owned(), aie::time_taken(&path), trace));
            let _ = fs::remove_file(path);
            let _ = fs::remove_file(design);
        }
        self.traces += traces.len() as u64;
        if let Some((.., last)) = traces.last() {
            self.last = last.streams.iter().map(Tile::of).collect();
        }
        if let Some(store) = store
            && let Err(error) = monitor_store::aie::write(store, &traces)
        {
            self.warnings
                .insert(format!("NPU traces are lost: {error}"));
        }
    }
}

/// Takes traces as they appear, and once more after the other end of `stopped` is dropped.
fn collect(folder: &Path, store: Option<&Store>, stopped: &Receiver<()>) -> Collected {
    let mut collected = Collected::default();
    loop {
        let is_last = stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout);
        collected.take(folder, store);
        if is_last {
            return collected;
        }
    }
}

fn trace_files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some(lab::AIE_TRACE.as_ref()))
        .collect();
    paths.sort();
    paths
}

/// Decodes a trace, and names its events if the library has left the design too.
fn decode(trace: &Path, design: &Path) -> Trace {
    let mut trace = Trace::decode(&words::from_binary(&fs::read(trace).unwrap_or_default()));
    if let Ok(bytes) = fs::read(design) {
        match Design::parse(&bytes) {
            Ok(design) => {
                design.name(&mut trace, None);
            }
            Err(error) => trace.warnings.push(format!(
                "slots are numbered, because of the instruction buffer: {error}"
            )),
        }
    }
    trace
}
