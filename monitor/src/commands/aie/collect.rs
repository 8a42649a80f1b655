//! `monitor run --aie-trace`: decodes the buffers that the lab library leaves in the run's folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use monitor_core::aie::design::Design;
use monitor_core::aie::summary::Tile;
use monitor_core::aie::{Trace, words};
use monitor_store::Store;
use monitor_wire::lab::{self, Mode, Plan};

use crate::commands::lab::Lab;
use crate::format::units::counted;
use crate::runtime::hook_file::RunFolder;

const PAUSE: Duration = Duration::from_millis(200);
const MAX_WARNINGS: usize = 100;

pub struct Collection {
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

impl Collection {
    pub fn start(
        run: &RunFolder,
        store: Option<Store>,
        environment: &mut Vec<(&'static str, OsString)>,
    ) -> Result<Self> {
        let lab = Lab::prepare(
            run,
            &Plan {
                aie: true,
                ..Plan::default()
            },
            Mode::Off,
        )?;
        lab.preload(environment);
        let ((stop, stopped), folder) = (channel(), run.path().to_owned());
        let work = move || {
            let mut collected = Collected::default();
            loop {
                let is_last = stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout);
                collected.take(&folder, store.as_ref());
                if is_last {
                    return collected;
                }
            }
        };
        Ok(Self {
            lab,
            stop,
            thread: std::thread::Builder::new()
                .name("aie".to_owned())
                .spawn(work)?,
        })
    }

    /// Returns the summary.
    pub fn finish(self) -> String {
        drop(self.stop);
        let collected = self.thread.join().unwrap_or_default();
        self.lab.tell_notes();
        collected
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        if collected.traces == 0 {
            tracing::warn!(
                "no NPU trace was found; the design must be built with tracing, and the program must sync its buffer from the device"
            );
            return String::new();
        }
        format!(
            "\n{} collected. The last:\n{}",
            counted(collected.traces, "NPU trace", "NPU traces"),
            super::render::summary(&collected.last)
        )
    }
}

impl Collected {
    fn take(&mut self, folder: &Path, store: Option<&Store>) {
        let entries = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut paths: Vec<_> = entries
            .filter(|path| {
                path.extension()
                    .is_some_and(|ending| ending == lab::AIE_TRACE)
            })
            .collect();
        paths.sort();
        let mut traces = Vec::new();
        for path in paths {
            let mut trace =
                Trace::decode(&words::from_binary(&fs::read(&path).unwrap_or_default()));
            let beside = path.with_extension(lab::AIE_DESIGN);
            match fs::read(&beside).map(|bytes| Design::parse(&bytes)) {
                Ok(Ok(design)) => _ = design.name(&mut trace, None),
                Ok(Err(error)) => trace.warnings.push(format!(
                    "slots are numbered, because of the instruction buffer: {error}"
                )),
                Err(_) => {}
            }
            self.warnings.extend(
                trace
                    .warnings
                    .iter()
                    .take(MAX_WARNINGS.saturating_sub(self.warnings.len()))
                    .cloned(),
            );
            traces.push((
                path.file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                super::time_of(&path),
                trace,
            ));
            _ = (fs::remove_file(path), fs::remove_file(beside));
        }
        if let Some((.., last)) = traces.last() {
            (self.traces, self.last) = (
                self.traces + traces.len() as u64,
                last.streams.iter().map(Tile::of).collect(),
            );
        }
        let failure = store.and_then(|store| monitor_store::aie::write(store, &traces).err());
        self.warnings
            .extend(failure.map(|error| format!("NPU traces are lost: {error}")));
    }
}
