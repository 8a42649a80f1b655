//! The trace buffers of AMD's AI Engine tiles. `docs/hardware.md` describes the format and its
//! sources.

pub mod design;
pub mod frames;
mod spans;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod words;

use std::collections::BTreeMap;
use std::fmt;

use monitor_wire::aie::{PACKET_WORDS, is_header};

pub use self::spans::{Span, Stream};

/// The events that a module can trace at once.
pub const SLOTS: usize = 8;

/// The part of a tile that a stream comes from, in the order of mlir-aie's packet types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the hardware's names")]
pub enum Module {
    Core,
    Memory,
    Shim,
    Memtile,
}

impl Module {
    /// By packet type.
    pub const ALL: [Self; 4] = [Self::Core, Self::Memory, Self::Shim, Self::Memtile];

    /// The `module` column.
    pub fn as_str(self) -> &'static str {
        ["core", "mem", "shim", "memtile"][self as usize]
    }
}

/// Where a stream comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Source {
    pub module: Module,
    pub row: u8,
    pub column: u8,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} at column {}, row {}",
            self.module.as_str(),
            self.column,
            self.row
        )
    }
}

/// A decoded buffer.
#[derive(Debug, Default)]
pub struct Trace {
    /// In order of their sources.
    pub streams: Vec<Stream>,
    /// What is missing or damaged.
    pub warnings: Vec<String>,
}

/// The bytes of each stream, and the positions of the packets whose header is damaged.
pub fn demultiplex(words: &[u32]) -> (BTreeMap<Source, Vec<u8>>, Vec<usize>) {
    let mut streams = BTreeMap::<_, Vec<u8>>::new();
    let mut damaged = Vec::new();
    // A header of zero is unused space, and another DMA channel may go on behind it.
    for (index, packet) in words
        .chunks(PACKET_WORDS)
        .enumerate()
        .filter(|(_, packet)| packet[0] != 0)
    {
        let header = packet[0];
        if is_header(header) {
            let source = Source {
                module: Module::ALL[(header >> 12 & 3) as usize],
                row: (header >> 16 & 31) as u8,
                column: (header >> 21 & 127) as u8,
            };
            streams
                .entry(source)
                .or_default()
                .extend(packet[1..].iter().flat_map(|word| word.to_be_bytes()));
        } else {
            damaged.push(index * PACKET_WORDS);
        }
    }
    (streams, damaged)
}

impl Trace {
    /// Decodes whatever can be. Two bytes can repeat eight events a thousand times, so the spans
    /// are bounded.
    pub fn decode(words: &[u32]) -> Self {
        let (streams, damaged) = demultiplex(words);
        let mut trace = Self::default();
        if let Some(first) = damaged.first() {
            trace.warnings.push(format!(
                "{} packets were left out for a bad parity bit or header, the first at word {}; \
                 later cycles of their tiles are too low",
                damaged.len(),
                first + 1
            ));
        }
        let mut max_spans = (1 << 20) + 32 * words.len();
        for (source, bytes) in streams {
            let mut warn = |text: String| trace.warnings.push(format!("{source}: {text}"));
            if let Some(stream) = Stream::decode(source, &bytes, max_spans, &mut warn) {
                max_spans = max_spans.saturating_sub(stream.spans.len());
                trace.streams.push(stream);
            }
        }
        let has_space = words
            .chunks(PACKET_WORDS)
            .next_back()
            .is_none_or(|packet| packet[0] == 0);
        if !has_space && trace.streams.iter().any(|stream| !stream.has_stop) {
            trace.warnings.push(
                "the buffer is full, so the end of the run is missing; \
                 raise the design's trace size"
                    .to_owned(),
            );
        }
        trace
    }
}
