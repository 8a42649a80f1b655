//! Reads from a design which event it traces in each slot, and so names the slots of a trace.

mod mlir;
mod operations;

use std::collections::BTreeMap;

use monitor_wire::aie::instructions;

use super::{Module, SLOTS, Source, Trace, words};

/// A paragraph for each module, with its events by number. The names are those of AMD's aie-rt
/// (MIT).
const EVENTS: &str = include_str!("events.txt");
const MAX_SHIFT: u8 = 8;

/// Why a design cannot be read.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum DesignError {
    /// It is neither MLIR nor instructions.
    #[error("it is neither MLIR in UTF-8 nor instructions of version 0.1 for npu1 or npu2")]
    Format,
    /// The instructions cannot be followed from there.
    #[error("the instruction at word {0} is unknown or cut short")]
    Instruction(usize),
    /// The line of MLIR cannot be followed.
    #[error("line {0} names a tile or a value that is not defined before it")]
    Line(usize),
    /// It sets up no trace.
    #[error(
        "it selects no trace event; give the MLIR or insts.bin of a build with tracing, \
         such as input_with_addresses.mlir"
    )]
    Empty,
}

/// The events and ports that one module traces.
#[derive(Clone, Debug, Default)]
struct Choices {
    events: Vec<String>,
    ports: [Option<String>; SLOTS],
}

/// The modules that are traced, by their columns within the partition.
#[derive(Debug, Default)]
pub struct Design {
    is_npu2: bool,
    modules: BTreeMap<Source, Choices>,
    /// By full address.
    registers: BTreeMap<u32, u32>,
}

/// The name of a module's event.
pub fn event_name(module: Module, number: u8, is_npu2: bool) -> String {
    let known = match (module, number, is_npu2) {
        (Module::Core, 70, true) => Some("SPARSITY_OVERFLOW"),
        _ => EVENTS
            .split("\n\n")
            .nth(module as usize)
            .and_then(|names| names.split_whitespace().nth(number.into())),
    };
    known
        .filter(|name| *name != "-")
        .map_or_else(|| format!("event {number}"), str::to_owned)
}

impl Design {
    /// Reads MLIR, or instructions, which may be wrapped in an ELF file.
    pub fn parse(file: &[u8]) -> Result<Self, DesignError> {
        let mut design = Self::default();
        let words = words::from_binary(file);
        let starts = if file.starts_with(b"\x7fELF") {
            words.len()
        } else {
            words.len().min(1)
        };
        if let Some(words) = (0..starts).find_map(|start| instructions(&words[start..])) {
            design.follow(words)?;
        } else {
            let text = crate::text::from_file(file);
            if text.contains('\0') {
                return Err(DesignError::Format);
            }
            mlir::read(&text, &mut design)?;
        }
        design.read_registers();
        if design.modules.is_empty() {
            Err(DesignError::Empty)
        } else {
            Ok(design)
        }
    }

    fn write(&mut self, address: u32, value: u32, mask: u32) {
        let register = self.registers.entry(address).or_default();
        *register = *register & !mask | value & mask;
    }

    /// Carries out the writes to registers among the instructions.
    fn follow(&mut self, all: &[u32]) -> Result<(), DesignError> {
        self.is_npu2 = all[0].to_le_bytes()[2] == 4;
        let mut at = 4;
        while let Some(first) = all.get(at) {
            let bytes_at = |index| {
                all.get(at + index)
                    .map_or(0, |bytes: &u32| *bytes as usize / 4)
            };
            let (least, length) = match first & 0xff {
                0 => (6, 6),
                1 => (4, bytes_at(3)),
                3 => (7, 7),
                6 => (1, 1),
                8 => (4, 4),
                0x80 | 0x81 => (2, bytes_at(1)),
                _ => (1, 0),
            };
            let words = all
                .get(at..at + length)
                .filter(|_| length >= least)
                .ok_or(DesignError::Instruction(at))?;
            match first & 0xff {
                0 => self.write(words[2], words[4], u32::MAX),
                1 => {
                    for (value, index) in words[4..].iter().zip(0_u32..) {
                        self.write(words[2].wrapping_add(4 * index), *value, u32::MAX);
                    }
                }
                3 => self.write(words[2], words[4], words[5]),
                _ => {}
            }
            at += length;
        }
        Ok(())
    }

    /// Finds the traced modules among the registers that have been written.
    fn read_registers(&mut self) {
        for address in self.registers.keys() {
            let tile = address & !0xf_ffff;
            let row = (address >> 20 & 31) as u8;
            // Each is the first of two registers, with a byte for each slot or port event.
            let (module, events, ports) = match (address & 0xf_fffb, row) {
                (events @ 0x3_40e0, 0) => (Module::Shim, events, Some(0x3_ff00)),
                (events @ 0x3_40e0, _) => (Module::Core, events, Some(0x3_ff00)),
                (events @ 0x1_40e0, 2..) => (Module::Memory, events, None),
                (events @ 0x9_40e0, 1) => (Module::Memtile, events, Some(0xb_0f00)),
                _ => continue,
            };
            let byte = |first: u32, index: usize| {
                self.registers
                    .get(&(tile | (first + (index as u32 & 4))))
                    .map(|value| value.to_le_bytes()[index % 4])
            };
            let width = if module == Module::Memtile {
                0xff
            } else {
                0x7f
            };
            let port = |index| byte(ports?, index).map(port_name);
            let events = (0..SLOTS)
                .map(|slot| {
                    event_name(
                        module,
                        byte(events, slot).unwrap_or(0) & width,
                        self.is_npu2,
                    )
                })
                .collect();
            self.modules.insert(
                Source {
                    module,
                    row,
                    column: (address >> 25) as u8,
                },
                Choices {
                    events,
                    ports: std::array::from_fn(port),
                },
            );
        }
    }

    /// Names a trace's slots, and returns the shift from the design's columns to the trace's.
    pub fn name(&self, trace: &mut Trace, shift: Option<u8>) -> u8 {
        let shift = shift.unwrap_or_else(|| self.best_shift(trace));
        for stream in &mut trace.streams {
            let Some(choices) = self.choices(stream.source, shift) else {
                trace.warnings.push(format!(
                    "{}: the design does not trace it with a column shift of {shift}, \
                     so its slots are numbered",
                    stream.source
                ));
                continue;
            };
            stream.names = std::array::from_fn(|slot| {
                let name = choices.events.get(slot).map_or("NONE", String::as_str);
                (name.to_owned(), choices.port_of(name))
            });
        }
        shift
    }

    /// What the design traces at a source, if the trace's columns are `shift` higher than its own.
    fn choices(&self, source: Source, shift: u8) -> Option<&Choices> {
        let column = source.column.checked_sub(shift)?;
        self.modules.get(&Source { column, ..source })
    }

    /// The shift that explains the most streams. A traced column may have sent nothing, so the
    /// lowest columns cannot simply be lined up.
    fn best_shift(&self, trace: &Trace) -> u8 {
        let usual = u8::from(!self.is_npu2);
        let best = (0..=MAX_SHIFT).rev().max_by_key(|&shift| {
            let explained = trace
                .streams
                .iter()
                .filter(|stream| self.choices(stream.source, shift).is_some());
            (explained.count(), shift == usual)
        });
        best.unwrap_or(0)
    }
}

impl Choices {
    /// The port that an event such as `PORT_RUNNING_1` watches.
    fn port_of(&self, event: &str) -> Option<String> {
        let number = event.strip_prefix("PORT_")?.rsplit('_').next()?;
        self.ports.get(number.parse::<usize>().ok()?)?.clone()
    }
}

/// The stream switch port that a byte of a selection register stands for.
fn port_name(port: u8) -> String {
    let side = if port & 32 == 0 { "slave" } else { "master" };
    format!("{side} {}", port & 31)
}
