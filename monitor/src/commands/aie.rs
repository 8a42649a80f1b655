//! `monitor aie`: decodes the trace buffer of an AMD NPU's tiles.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use monitor_core::aie::design::Design;
use monitor_core::aie::summary::Tile;
use monitor_core::aie::{Module, SLOTS, Trace, words};
use monitor_store::Store;
use serde_json::json;

use crate::format::json::to_json;
use crate::format::{aie, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// The buffer: a hexadecimal word on each line, or binary words
    trace: PathBuf,
    /// The design's MLIR or insts.bin, for the names of the events
    #[arg(long, value_name = "FILE")]
    design: Option<PathBuf>,
    /// The trace's columns less the design's [default: what fits]
    #[arg(long, value_name = "N", requires = "design", alias = "colshift")]
    column_shift: Option<u8>,
    /// Names for the slots of the cores, or of another module as in mem=A,B. It may be repeated
    #[arg(long, value_name = "[MODULE=]NAME,...", value_parser = parse_events)]
    events: Vec<(Module, Vec<String>)>,
    /// What to print
    #[arg(long, value_enum, default_value = "summary")]
    format: Format,
    /// Also add the spans to this folder's table aie_events
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Kernel invocations, and the time in each event
    Summary,
    /// The same for programs
    Json,
    /// The event JSON of mlir-aie, for Perfetto and chrome://tracing
    Chrome,
}

fn parse_events(text: &str) -> Result<(Module, Vec<String>), String> {
    let (module, names) = text.split_once('=').unwrap_or(("core", text));
    let module = Module::ALL
        .into_iter()
        .find(|known| known.as_str().eq_ignore_ascii_case(module.trim()));
    let names: Vec<_> = names
        .split(',')
        .map(|name| name.trim().to_uppercase())
        .collect();
    match module {
        Some(module) if names.len() <= SLOTS => Ok((module, names)),
        _ => Err("expected up to 8 names, after core=, mem=, shim= or memtile=".to_owned()),
    }
}

fn read<T, E: std::error::Error + Send + Sync + 'static>(
    path: &Path,
    parse: fn(&[u8]) -> Result<T, E>,
) -> Result<T> {
    fs::read(path)
        .map_err(anyhow::Error::from)
        .and_then(|bytes| Ok(parse(&bytes)?))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let design = arguments
        .design
        .as_deref()
        .map(|path| read(path, Design::parse))
        .transpose()?;
    let mut trace = Trace::decode(&read(&arguments.trace, words::parse)?);
    let shift = design.map(|design| design.name(&mut trace, arguments.column_shift));
    for (module, names) in &arguments.events {
        name_slots(&mut trace, *module, names);
    }
    for warning in &trace.warnings {
        tracing::warn!("{warning}");
    }
    ensure!(
        !trace.streams.is_empty(),
        "{} has no stream that can be decoded; was the design built with tracing, and the buffer \
         synced?",
        arguments.trace.display()
    );

    let text = match arguments.format {
        Format::Summary => aie::summary(&tiles(&trace)),
        Format::Json => {
            let answer = json!({
                "column_shift": shift,
                "tiles": tiles(&trace),
                "warnings": trace.warnings,
            });
            to_json(&answer, true) + "\n"
        }
        Format::Chrome => aie::chrome(&trace),
    };
    if let Some(folder) = &arguments.output {
        let taken = (
            arguments.trace.display().to_string(),
            aie::time_taken(&arguments.trace),
            trace,
        );
        monitor_store::aie::write(&Store::open(folder, None)?, &[taken])?;
    }
    table::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// Gives the slots of a module's streams the names from `--events`. An empty name changes nothing.
fn name_slots(trace: &mut Trace, module: Module, names: &[String]) {
    for stream in &mut trace.streams {
        if stream.source.module != module {
            continue;
        }
        for (slot, name) in stream.names.iter_mut().zip(names) {
            if !name.is_empty() {
                *slot = (name.clone(), None);
            }
        }
    }
}

fn tiles(trace: &Trace) -> Vec<Tile> {
    trace.streams.iter().map(Tile::of).collect()
}
