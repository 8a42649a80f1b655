//! Reads PyTorch profiler (Kineto) traces, and writes them as scripts for the `replay` workload.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The CUDA calls and device work of one trace. Times are nanoseconds on the trace's own clock.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Runtime and driver calls, by start time.
    pub calls: Vec<Call>,
    /// Kernels, copies and memsets, by start time.
    pub records: Vec<Record>,
}

/// A runtime or driver call.
#[derive(Clone, Debug)]
pub struct Call {
    /// The function's name.
    pub api: String,
    /// The recorded thread id, which may be negative.
    pub thread: i64,
    /// When it began.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// Shared with the records that it made.
    pub correlation: u64,
    /// The stream that it waited on, if the trace says.
    pub waited_stream: Option<u32>,
}

/// What a device record describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A kernel.
    Kernel,
    /// A copy.
    Copy,
    /// A memset.
    Memset,
}

/// One piece of device work.
#[derive(Clone, Debug)]
pub struct Record {
    /// Kernel, copy or memset.
    pub kind: Kind,
    /// A kernel's demangled name, or a description such as `Memcpy HtoD (Pinned -> Device)`.
    pub name: String,
    /// When it began.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// The correlation id of the call that made it.
    pub correlation: u64,
    /// The device's ordinal.
    pub device: u32,
    /// CUPTI's stream id.
    pub stream: u32,
    /// Zero unless it is a kernel.
    pub grid: [u32; 3],
    /// Zero unless it is a kernel.
    pub block: [u32; 3],
    /// Zero for a kernel.
    pub bytes: u64,
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(rename = "traceEvents", borrow)]
    events: Vec<&'a RawValue>,
}

/// Events of other categories have other shapes, so the category is read first.
#[derive(Deserialize)]
struct Heading {
    #[serde(default)]
    cat: String,
    #[serde(default)]
    ph: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    name: String,
    #[serde(borrow)]
    tid: &'a RawValue,
    ts: &'a RawValue,
    dur: &'a RawValue,
    args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    correlation: u64,
    device: u32,
    /// -1 on a wait that involves no stream.
    stream: i64,
    grid: [u32; 3],
    block: [u32; 3],
    bytes: u64,
}

impl Trace {
    /// Reads a trace, gzipped or not.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes).with_context(|| {
            format!(
                "{} is not a Kineto trace of GPU work, as torch.profiler's export_chrome_trace writes",
                path.display()
            )
        })
    }

    fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let mut plain = Vec::new();
            MultiGzDecoder::new(bytes.as_slice()).read_to_end(&mut plain)?;
            bytes = plain;
        }
        let text = String::from_utf8_lossy(&bytes);
        let document: Document = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;

        let mut trace = Self::default();
        let mut waits = HashMap::new();
        for (index, event) in document.events.into_iter().enumerate() {
            trace
                .add(event.get(), &mut waits)
                .with_context(|| format!("event {index} is malformed"))?;
        }
        ensure!(
            !(trace.calls.is_empty() && trace.records.is_empty()),
            "it has no CUDA calls and no device work"
        );
        for call in &mut trace.calls {
            call.waited_stream = waits.get(&call.correlation).copied();
        }
        trace.calls.sort_by_key(|call| call.start_ns);
        trace.records.sort_by_key(|record| record.start_ns);
        Ok(trace)
    }

    fn add(&mut self, json: &str, waits: &mut HashMap<u64, u32>) -> Result<()> {
        let heading: Heading = serde_json::from_str(json)?;
        if heading.ph != "X" {
            return Ok(());
        }
        let event = || serde_json::from_str::<Event>(json);
        // The second spellings are those of older Kineto releases.
        match heading.cat.as_str() {
            "cuda_runtime" | "cuda_driver" | "Runtime" => self.calls.push(event()?.into_call()?),
            "kernel" | "Kernel" => self.records.push(event()?.into_record(Kind::Kernel)?),
            "gpu_memcpy" | "Memcpy" => self.records.push(event()?.into_record(Kind::Copy)?),
            "gpu_memset" | "Memset" => self.records.push(event()?.into_record(Kind::Memset)?),
            "cuda_sync" => {
                let args = event()?.args;
                if let Ok(stream) = i32::try_from(args.stream).and_then(u32::try_from) {
                    waits.insert(args.correlation, stream);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The records of each call, in the order of `calls`, and those that have no call.
    fn join(&self) -> (Vec<Vec<&Record>>, Vec<&Record>) {
        let mut callers = HashMap::new();
        for (index, call) in self.calls.iter().enumerate() {
            // A driver call under a runtime call shares its id; the outer one starts first.
            callers.entry(call.correlation).or_insert(index);
        }
        let mut owned = vec![Vec::new(); self.calls.len()];
        let mut unmatched = Vec::new();
        for record in &self.records {
            match callers.get(&record.correlation) {
                Some(&index) if record.correlation != 0 => owned[index].push(record),
                _ => unmatched.push(record),
            }
        }
        (owned, unmatched)
    }

    /// The records whose call is not in the trace.
    pub fn unmatched(&self) -> Vec<&Record> {
        self.join().1
    }

    /// Writes the input of the `replay` workload, whose source describes the format.
    pub fn write_script(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        File::create(path)
            .and_then(|file| self.write_lines(&mut BufWriter::new(file)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn write_lines(&self, out: &mut impl Write) -> io::Result<()> {
        let call_starts = self.calls.iter().map(|call| call.start_ns);
        let record_starts = self.records.iter().map(|record| record.start_ns);
        let origin = call_starts.chain(record_starts).min().unwrap_or(0);
        let (owned, unmatched) = self.join();

        for record in unmatched {
            record.write("unmatched", origin, out)?;
        }
        let mut threads = HashMap::new();
        for (call, records) in self.calls.iter().zip(owned) {
            let next = threads.len();
            let thread = *threads.entry(call.thread).or_insert(next);
            let api = call.api.split_whitespace().next().unwrap_or("unknown");
            let start = call.start_ns - origin;
            let end = start + call.duration_ns;
            let stream = records.first().map(|record| record.stream);
            let stream = stream.or(call.waited_stream).unwrap_or(0);
            writeln!(out, "call {thread} {api:.127} {start} {end} {stream}")?;
            for record in records {
                record.write("record", origin, out)?;
            }
        }
        out.flush()
    }
}

impl Event<'_> {
    fn into_call(self) -> Result<Call> {
        Ok(Call {
            api: self.name,
            thread: self.tid.get().trim_matches('"').parse()?,
            start_ns: nanoseconds(self.ts.get())?,
            duration_ns: nanoseconds(self.dur.get())?,
            correlation: self.args.correlation,
            waited_stream: None,
        })
    }

    fn into_record(self, kind: Kind) -> Result<Record> {
        Ok(Record {
            kind,
            name: self.name,
            start_ns: nanoseconds(self.ts.get())?,
            duration_ns: nanoseconds(self.dur.get())?,
            correlation: self.args.correlation,
            device: self.args.device,
            stream: self.args.stream.try_into()?,
            grid: self.args.grid,
            block: self.args.block,
            bytes: self.args.bytes,
        })
    }
}

/// Kineto's words for the values of `CUpti_ActivityMemcpyKind`, in order.
const COPY_KINDS: &[&str] = &[
    "Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP",
];

/// The same for `CUpti_ActivityMemoryKind`.
const MEMORY_KINDS: &[&str] = &[
    "Unknown",
    "Pageable",
    "Pinned",
    "Device",
    "Array",
    "Managed",
    "Device Static",
    "Managed Static",
];

impl Record {
    /// CUPTI's copy kind, source kind and destination kind, recovered from the name.
    fn memory_kinds(&self) -> [usize; 3] {
        let number = |words: &[&str], word| words.iter().position(|w| *w == word).unwrap_or(0);
        let (action, memory) = match self.name.split_once(" (") {
            Some(parts) if self.kind != Kind::Kernel => parts,
            _ => return [0; 3],
        };
        let memory = memory.trim_end_matches(')');
        let (source, destination) = memory.split_once(" -> ").unwrap_or(("", memory));
        [
            number(COPY_KINDS, action.trim_start_matches("Memcpy ")),
            number(MEMORY_KINDS, source),
            number(MEMORY_KINDS, destination),
        ]
    }

    fn write(&self, keyword: &str, origin: u64, out: &mut impl Write) -> io::Result<()> {
        let kind = match self.kind {
            Kind::Kernel => "kernel",
            Kind::Copy => "copy",
            Kind::Memset => "memset",
        };
        let start = self.start_ns - origin;
        let end = start + self.duration_ns;
        write!(out, "{keyword} {kind} {start} {end}")?;
        for number in [
            [self.device, self.stream].as_slice(),
            &self.grid,
            &self.block,
        ]
        .concat()
        {
            write!(out, " {number}")?;
        }
        let [copy, source, destination] = self.memory_kinds();
        let Self { bytes, name, .. } = self;
        let length = name.len();
        writeln!(
            out,
            " {bytes} {copy} {source} {destination} {length}:{name}"
        )
    }
}

/// Converts decimal microseconds. An `f64` would lose the nanoseconds of an epoch time.
fn nanoseconds(microseconds: &str) -> Result<u64> {
    parse_microseconds(microseconds)
        .with_context(|| format!("{microseconds} is not a time in microseconds"))
}

fn parse_microseconds(microseconds: &str) -> Option<u64> {
    let text = microseconds.trim_matches('"');
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i32::from(exponent.parse::<i16>().ok()?) + 3 - fraction.len() as i32;
    let scale = 10u128.checked_pow(shift.unsigned_abs())?;
    let value = if shift < 0 {
        digits / scale
    } else {
        digits.checked_mul(scale)?
    };
    // Leaves room to add a duration to a start.
    i64::try_from(value).ok().map(i64::cast_unsigned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_nanosecond() {
        for (text, expected) in [
            ("1712867402348667.123", 1_712_867_402_348_667_123),
            ("1.76", 1_760),
            ("3", 3_000),
            ("0.0019", 1),
            ("1.5e3", 1_500_000),
        ] {
            assert_eq!(nanoseconds(text).unwrap(), expected, "{text}");
        }
        for text in ["-1", "null", "1e40"] {
            assert!(nanoseconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_byte_order_mark_is_ignored() {
        let json = r#"{"traceEvents":[{"ph":"X","cat":"gpu_memcpy","tid":7,"ts":1,"dur":2,
            "name":"Memcpy DtoH (Device -> Pageable)","args":{"bytes":9}}]}"#;
        let trace = Trace::parse(format!("\u{feff}{json}").into()).unwrap();
        assert_eq!(trace.records[0].memory_kinds(), [2, 3, 1]);
    }

    #[test]
    fn other_files_are_refused() {
        for text in ["", "SQLite format 3", "{}", r#"{"traceEvents":[]}"#] {
            assert!(Trace::parse(text.into()).is_err(), "{text}");
        }
    }
}
