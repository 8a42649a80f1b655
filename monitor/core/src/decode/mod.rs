//! Turns the records of one hook's ring into rows. Nothing in them is trusted.

mod cupti;
mod hsa;
mod ranges;

use std::ffi::CStr;
use std::num::NonZeroU64;
use std::sync::Arc;

use monitor_wire::api::Vendor;
use monitor_wire::record::{
    self, Binding, MAX_NAME_BYTES, MAX_NAMES, MAX_TOTAL_NAME_BYTES, Record,
};

use crate::identity::Variables;
use crate::ids::{BootTime, CallId, ProcessId};
use crate::name::{Name, TransferNames};
use crate::rows::{Activity, CuptiRow, Device, Metric, Range};
use crate::text;

/// Demangled names take several times the room that the hook allows for their symbols.
const MAX_DECODED_NAME_BYTES: usize = 8 * MAX_TOTAL_NAME_BYTES;

/// What a record says.
#[derive(Debug)]
pub enum Message {
    /// A call that no probe reported.
    Call(record::Call),
    /// The end of a probed call.
    Binding(Binding),
    /// A [`Message::Call`] with the key of the kernel, or the number of the graph, that it launched.
    LaunchCall(record::Call, NonZeroU64),
    /// A [`Message::Binding`] with the same.
    LaunchBinding(Binding, NonZeroU64),
    /// What helps to tell a stall, and to name its kernel.
    Hint(Hint),
    /// The process's variables, and whether it has ever given a GPU work.
    Identity(Variables, bool),
    /// Device work.
    Activity(Activity),
    /// Another CUPTI record.
    Cupti(CuptiRow),
    /// A range that has ended, or whose end will not be seen.
    Range(Range),
    /// The innermost range of a call.
    InRange(CallId, Arc<Name>),
    /// Samples of a device, by its ordinal.
    Metrics(Vec<Metric>),
    /// A device, with its ordinal for an index.
    Device(Device),
    /// The library that traces device work, or why none does.
    Status(Result<String, String>),
    /// Device work that is not traced, though the rest is.
    Gap(String),
    /// Something that the user should know.
    Warning(String),
    /// Nothing yet: it defined something for later records.
    Definition,
}

/// What the hook knows of work that has no record yet.
#[derive(Debug)]
pub enum Hint {
    /// The symbol behind a key.
    Symbol(u64, Symbol),
    /// Nodes of a graph, each as its symbol's key.
    Nodes(record::GraphNodes, Vec<u64>),
    /// The oldest work whose records are yet to come.
    Unfinished(record::Unfinished),
    /// A kernel that a queue has long been at.
    Running(record::Running),
}

/// A kernel's symbol. Few ever hang, so it is decoded only if it is needed.
#[derive(Debug)]
pub enum Symbol {
    /// As the hook sent it.
    Mangled(Box<[u8]>),
    /// Ready to be shown.
    Decoded(Arc<Name>),
}

impl Message {
    /// Whether it is one of those that come in great numbers and take room until they are written.
    pub fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Call(_)
                | Self::Binding(_)
                | Self::LaunchCall(..)
                | Self::LaunchBinding(..)
                | Self::Activity(_)
                | Self::Cupti(_)
                | Self::Metrics(_)
                | Self::Range(_)
                | Self::InRange(..)
        )
    }
}

/// Why a record was refused.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum DecodeError {
    /// No record has this tag.
    #[error("unknown record type {0}")]
    Tag(u16),
    /// The record is shorter than its type or layout.
    #[error("the record is cut short")]
    Short,
    /// The name id is out of order, or the name too long.
    #[error("bad definition of name {0}")]
    Name(u64),
    /// The range has no start, or is not open.
    #[error("bad record of range {0}")]
    Range(u64),
    /// The CUPTI kind is unknown, or has had no layout.
    #[error("no layout for CUPTI kind {0}")]
    Kind(u64),
    /// A field has a width that its type cannot have.
    #[error("field {field} is {size} bytes wide")]
    Width {
        /// Its name.
        field: &'static str,
        /// Its width.
        size: u16,
    },
}

/// The names that a ring has defined, by id.
#[derive(Debug, Default)]
struct Names {
    by_id: Vec<Arc<Name>>,
    bytes: usize,
}

/// The state that one ring's records build up.
#[derive(Debug)]
pub struct Decoder {
    process: ProcessId,
    names: Names,
    transfers: TransferNames,
    cupti: cupti::Decoder,
    ranges: ranges::Ranges,
}

impl Decoder {
    /// A decoder for a new ring of `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            names: Names::default(),
            transfers: TransferNames::default(),
            cupti: cupti::Decoder::default(),
            ranges: ranges::Ranges::default(),
        }
    }

    /// The ranges that are open, once no more records will come.
    pub fn take_open_ranges(&mut self) -> impl Iterator<Item = Range> + use<> {
        self.ranges.take_open()
    }

    /// Decodes one record, read at `now`.
    pub fn decode(
        &mut self,
        tag: u16,
        payload: &[u8],
        now: BootTime,
    ) -> Result<Message, DecodeError> {
        match tag {
            Binding::TAG => return Ok(Message::Binding(split(payload)?.0)),
            record::CuptiRecord::TAG => {
                return self.cupti.decode(
                    payload,
                    self.process,
                    &self.names,
                    &mut self.transfers,
                    now,
                );
            }
            record::Call::TAG => return Ok(Message::Call(split(payload)?.0)),
            record::LaunchBinding::TAG => {
                let record::LaunchBinding { binding, subject } = split(payload)?.0;
                let subject = NonZeroU64::new(subject);
                return Ok(subject.map_or(Message::Binding(binding), |subject| {
                    Message::LaunchBinding(binding, subject)
                }));
            }
            record::LaunchCall::TAG => {
                let record::LaunchCall { call, subject } = split(payload)?.0;
                let subject = NonZeroU64::new(subject);
                return Ok(subject.map_or(Message::Call(call), |subject| {
                    Message::LaunchCall(call, subject)
                }));
            }
            record::InRange::TAG => {
                let record::InRange { id, range } = split(payload)?.0;
                let name = self
                    .ranges
                    .name_of(range)
                    .ok_or(DecodeError::Range(range))?;
                return Ok(Message::InRange(CallId(id), name));
            }
            record::Range::TAG => {
                let (record, name) = split(payload)?;
                return Ok(self
                    .ranges
                    .add(&record, name, self.process, now)?
                    .map_or(Message::Definition, Message::Range));
            }
            record::CuptiNodeRecord::TAG => {
                let (record::CuptiNodeRecord { range }, payload) = split(payload)?;
                let mut message = self.cupti.decode(
                    payload,
                    self.process,
                    &self.names,
                    &mut self.transfers,
                    now,
                )?;
                if let Message::Activity(row) = &mut message {
                    row.range = self.names.get(range);
                }
                return Ok(message);
            }
            record::Device::TAG => {
                return split(payload)
                    .map(|(record, name)| Message::Device(device(&record, name, now)));
            }
            record::HsaDispatch::TAG => return Ok(self.dispatch(&split(payload)?.0, None, now)),
            record::HsaBlit::TAG => {
                let record::HsaBlit { dispatch, blit } = split(payload)?.0;
                return Ok(self.dispatch(&dispatch, Some(blit), now));
            }
            record::HsaCopy::TAG => {
                return Ok(Message::Activity(hsa::copy(
                    &split(payload)?.0,
                    self.process,
                    &mut self.transfers,
                    now,
                )));
            }
            record::Gap::TAG => return Ok(Message::Gap(text::from_bytes(payload))),
            record::Warning::TAG => return Ok(Message::Warning(text::from_bytes(payload))),
            record::Status::TAG => {
                let (record::Status { tracing }, text) = split(payload)?;
                let text = text::from_bytes(text);
                return Ok(Message::Status(if tracing == 0 {
                    Err(text)
                } else {
                    Ok(text)
                }));
            }
            record::Name::TAG => {
                let (record::Name { id }, symbol) = split(payload)?;
                let name = self.names.define(id, symbol)?;
                // The kernels of a graph may have been launched only before this monitor started.
                return Ok(Message::Hint(Hint::Symbol(
                    record::symbol_key(symbol).get(),
                    Symbol::Decoded(name),
                )));
            }
            record::Layout::TAG => {
                let (record::Layout { kind }, entries) = split(payload)?;
                self.cupti.set_layout(kind, entries)?;
            }
            record::CallbackName::TAG => {
                let (record, name) = split(payload)?;
                self.cupti.name_callback(record, name);
            }
            record::ClockOffset::TAG => {
                self.cupti.clock_offset_ns = split::<record::ClockOffset>(payload)?.0.offset_ns
            }
            record::Identity::TAG => {
                let (record::Identity { has_worked }, variables) = split(payload)?;
                return Ok(Message::Identity(
                    Variables::parse(variables),
                    has_worked != 0,
                ));
            }
            _ => return hint(tag, payload).map(Message::Hint),
        }
        Ok(Message::Definition)
    }

    fn dispatch(
        &mut self,
        record: &record::HsaDispatch,
        blit: Option<record::Blit>,
        now: BootTime,
    ) -> Message {
        Message::Activity(hsa::dispatch(
            record,
            blit,
            self.process,
            &self.names,
            &mut self.transfers,
            now,
        ))
    }
}

impl Names {
    fn define(&mut self, id: u64, symbol: &[u8]) -> Result<Arc<Name>, DecodeError> {
        if id == 1 {
            *self = Self::default();
        }
        if id != self.by_id.len() as u64 + 1
            || id > MAX_NAMES.into()
            || symbol.len() > MAX_NAME_BYTES
            || self.bytes > MAX_DECODED_NAME_BYTES
        {
            return Err(DecodeError::Name(id));
        }
        let name = Arc::new(Name::of_kernel(symbol));
        self.bytes += name.full.len() + name.short.len() + name.label.len();
        self.by_id.push(name.clone());
        Ok(name)
    }

    fn get(&self, id: u64) -> Option<Arc<Name>> {
        self.by_id
            .get(usize::try_from(id).ok()?.checked_sub(1)?)
            .cloned()
    }
}

fn hint(tag: u16, payload: &[u8]) -> Result<Hint, DecodeError> {
    Ok(match tag {
        record::Symbol::TAG => {
            let (record::Symbol { key }, symbol) = split(payload)?;
            Hint::Symbol(
                key,
                Symbol::Mangled(symbol[..symbol.len().min(MAX_NAME_BYTES)].into()),
            )
        }
        record::GraphNodes::TAG => {
            let (record, keys) = split(payload)?;
            Hint::Nodes(
                record,
                keys.as_chunks()
                    .0
                    .iter()
                    .map(|key| u64::from_ne_bytes(*key))
                    .collect(),
            )
        }
        record::Unfinished::TAG => Hint::Unfinished(split(payload)?.0),
        record::Running::TAG => Hint::Running(split(payload)?.0),
        _ => return Err(DecodeError::Tag(tag)),
    })
}

/// A stamp as a time. One far ahead of `now` was made by another clock, or is garbage.
#[inline]
fn plausible(stamp: u64, now: BootTime) -> Option<BootTime> {
    BootTime::new(stamp).filter(|time| time.since(now) <= std::time::Duration::from_hours(24))
}

#[inline]
fn split<R: Record>(payload: &[u8]) -> Result<(R, &[u8]), DecodeError> {
    R::read_from_prefix(payload).map_err(|_| DecodeError::Short)
}

fn device(record: &record::Device, name: &[u8], now: BootTime) -> Device {
    let some_text = |bytes: &[u8]| {
        (!bytes.is_empty()).then(|| text::from_bytes(&bytes[..bytes.len().min(256)]))
    };
    let uuid = u128::from_be_bytes(record.uuid);
    let hex = format!("{uuid:032x}");
    let version = record.driver_version;
    let vendor = if record.vendor == Vendor::Amd as u16 {
        Vendor::Amd
    } else {
        Vendor::Nvidia
    };
    Device {
        time: now,
        vendor,
        device: record.ordinal.into(),
        uuid: (uuid != 0).then(|| match vendor {
            Vendor::Nvidia => {
                format!(
                    "GPU-{}-{}-{}-{}-{}",
                    &hex[..8],
                    &hex[8..12],
                    &hex[12..16],
                    &hex[16..20],
                    &hex[20..]
                )
            }
            Vendor::Amd => format!(
                "GPU-{}",
                text::from_bytes(&record.uuid).trim_end_matches('\0')
            ),
        }),
        name: some_text(name),
        pci_bus_id: CStr::from_bytes_until_nul(&record.pci_bus_id)
            .ok()
            .and_then(|id| some_text(id.to_bytes()))
            .map(|id| id.to_lowercase()),
        memory_bytes: (record.memory_bytes != 0).then_some(record.memory_bytes),
        driver_version: (version != 0)
            .then(|| format!("CUDA {}.{}", version / 1000, version % 1000 / 10)),
    }
}

#[cfg(test)]
mod tests;
