//! Copies CUPTI's records to the ring, with their layouts and with names in place of pointers.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::{LazyLock, Mutex, OnceLock};

use monitor_wire::cupti::{Field, Kind, Selection, Type, version_name};
use monitor_wire::loss::Loss;
use monitor_wire::now_ns;
use monitor_wire::record::{
    CallbackName, ClockOffset, CuptiNodeRecord, CuptiRecord, Layout, LayoutEntry, Record,
    symbol_key,
};
use monitor_wire::ring::Writer;
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use super::clock::WallClock;
use super::cupti::{Cupti, kind_of};
use super::{CUPTI, batch, buffers, ffi, nodes, watchdog};
use crate::link::{self, Link};
use crate::names::{self, Names};
use crate::{guarded, lock, notices};

struct Plan {
    /// The fields that were asked for and that this CUPTI has, by [`Kind::index`].
    fields: [Vec<&'static Field>; Kind::ALL.len()],
    /// Present if CUPTI would not take our clock.
    wall_clock: Option<Mutex<WallClock>>,
}

/// What the current ring has been told.
#[derive(Default)]
struct Sent {
    link: Option<&'static Link>,
    layouts: [Vec<LayoutEntry>; Kind::ALL.len()],
    callbacks: FxHashSet<(Kind, u32)>,
    clock_offset_ns: i64,
}

static PLAN: OnceLock<Plan> = OnceLock::new();
static SENT: LazyLock<Mutex<Sent>> = LazyLock::new(Mutex::default);

/// Turns the selected kinds on, once for the life of the process: a buffer cannot span a change of fields.
pub(super) fn start(cupti: &Cupti, selection: &Selection) -> Result<(), String> {
    extern "C" fn clock() -> u64 {
        now_ns()
    }
    cupti.prepare()?;
    let plan = PLAN.get_or_init(|| Plan {
        fields: Kind::ALL.map(|kind| available_fields(cupti, selection, kind)),
        wall_clock: cupti
            .set_clock(clock)
            .is_err()
            .then(|| Mutex::new(WallClock::read())),
    });
    let wants = |kind: Kind, name| {
        plan.fields[kind.index()]
            .iter()
            .any(|field| field.name == name)
    };
    if wants(Kind::Kernel, "queued") || wants(Kind::Kernel, "submitted") {
        cupti
            .time_kernel_queues()
            .unwrap_or_else(|error| notices::warn(&error));
    }
    if wants(Kind::CudaEvent, "device_timestamp") {
        cupti
            .time_events()
            .unwrap_or_else(|error| notices::warn(&error));
    }
    cupti.register_buffers(
        (buffers::request, complete),
        (buffers::request_v2, complete_v2),
    )?;

    for (kind, fields) in Kind::ALL.into_iter().zip(&plan.fields) {
        // Classic peer copies come with the ordinary ones.
        if fields.is_empty() || kind == Kind::PeerMemcpy && !cupti.has_user_defined_records() {
            continue;
        }
        match cupti.enable(kind, fields) {
            Err(error) if kind == Kind::Kernel => return Err(error),
            Err(error) => notices::warn(&format!(
                "{} records are not collected: {error}",
                kind.name()
            )),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn available_fields(cupti: &Cupti, selection: &Selection, kind: Kind) -> Vec<&'static Field> {
    let (available, missing): (Vec<_>, Vec<_>) = selection.fields(kind).partition(|field| {
        if cupti.has_user_defined_records() {
            field.since <= cupti.version
        } else {
            field
                .classic
                .as_ref()
                .is_some_and(|classic| classic.since <= cupti.version)
        }
    });
    let version = version_name(cupti.version);
    let asked: Vec<_> = missing
        .iter()
        .filter(|field| !Selection::is_default(kind, field))
        .map(|field| field.name)
        .collect();
    if available.is_empty() && !missing.is_empty() {
        notices::warn(&format!("CUPTI {version} has no {} records", kind.name()));
    } else if !asked.is_empty() {
        notices::warn(&format!(
            "CUPTI {version} lacks these {} fields, which stay null: {}",
            kind.name(),
            asked.join(", ")
        ));
    }
    available
}

unsafe extern "C" fn complete(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    // SAFETY: CUPTI hands back one of our buffers, with `valid` bytes of classic records.
    unsafe {
        guarded(|| forward(buffer, valid, |_, fields| Some(classic_layout(fields))));
        buffers::release(buffer);
    }
}

unsafe extern "C" fn complete_v2(
    buffer: *mut u8,
    _size: usize,
    valid: usize,
    info: *const ffi::CompleteInfo,
) {
    // SAFETY: CUPTI hands back one of our buffers, and `info` describes it until we return.
    unsafe {
        guarded(|| {
            forward(buffer, valid, |kind, _| {
                reported_layout(info.as_ref()?, kind)
            })
        });
        buffers::release(buffer);
    }
}

fn classic_layout(fields: &[&Field]) -> Vec<LayoutEntry> {
    let entry = |field: &&Field| {
        let classic = field.classic.as_ref()?;
        Some(LayoutEntry {
            field: field.id,
            offset: classic.offset,
            size: classic.size,
            nibble: classic.nibble,
        })
    };
    fields.iter().filter_map(entry).collect()
}

/// # Safety
/// `info` must be what CUPTI passed to the running callback.
unsafe fn reported_layout(info: &ffi::CompleteInfo, kind: Kind) -> Option<Vec<LayoutEntry>> {
    if info.struct_size < size_of::<ffi::CompleteInfo>()
        || info.layouts.is_null()
        || kind as usize >= info.count
    {
        return None;
    }
    // SAFETY: the index is within the count that CUPTI gave.
    let layout = unsafe { (*info.layouts.add(kind as usize)).as_ref() }?;
    if layout.struct_size < size_of::<ffi::RecordLayout>() {
        return None;
    }
    // A later CUPTI may lengthen the entries.
    // SAFETY: the pointer is null or to `count` entries.
    let stride = unsafe { layout.entries.as_ref() }?
        .struct_size
        .max(size_of::<ffi::FieldLayoutEntry>())
        .next_multiple_of(8);
    (0..layout.count)
        .map(|index| {
            // SAFETY: as above.
            let entry = unsafe { &*layout.entries.byte_add(index * stride) };
            (entry.offset.checked_add(entry.size)? <= layout.record_size).then_some(LayoutEntry {
                field: entry.field.try_into().ok()?,
                offset: entry.offset.try_into().ok()?,
                size: entry.size.try_into().ok()?,
                nibble: 0,
            })
        })
        .collect()
}

/// A kind's layout within one buffer, with what the hook itself must read.
struct Shape {
    entries: Vec<LayoutEntry>,
    length: usize,
    strings: Vec<usize>,
    times: Vec<usize>,
    cbid: Option<usize>,
    node: Option<usize>,
    /// The name, start and end of a kernel.
    kernel: Option<[usize; 3]>,
}

impl Shape {
    fn new(kind: Kind, entries: Vec<LayoutEntry>) -> Self {
        let offsets = |size, wanted: fn(&Field) -> bool| {
            let fits = move |entry: &&LayoutEntry| {
                entry.size == size
                    && kind
                        .fields()
                        .get(usize::from(entry.field))
                        .is_some_and(wanted)
            };
            entries
                .iter()
                .filter(fits)
                .map(|entry| usize::from(entry.offset))
        };
        let kernel = || {
            let name = offsets(8, |field| field.name == "name").next()?;
            let start = offsets(8, |field| field.name == "start").next()?;
            let end = offsets(8, |field| field.name == "end").next()?;
            (kind == Kind::Kernel).then_some([name, start, end])
        };
        Self {
            kernel: kernel(),
            length: entries
                .iter()
                .map(|entry| usize::from(entry.offset) + usize::from(entry.size))
                .max()
                .unwrap_or(0),
            strings: offsets(8, |field| field.ty == Type::String).collect(),
            times: offsets(8, Field::is_time).collect(),
            cbid: offsets(4, |field| field.name == "cbid").next(),
            node: offsets(8, |field| field.name == "graph_node_id")
                .next()
                .filter(|_| kind.is_device_work()),
            entries,
        }
    }

    /// Notes how long a kernel ran, for the size of its next buffer.
    ///
    /// # Safety
    /// The name in `record` must be null or point to a C string.
    unsafe fn note_duration(&self, record: &[u8]) -> Option<()> {
        let read = |offset: usize| {
            record[offset..]
                .first_chunk()
                .map(|bytes| u64::from_ne_bytes(*bytes))
        };
        let [name, start, end] = self.kernel?.map(read);
        // SAFETY: the caller's promise.
        let symbol = unsafe { super::symbol_at(name? as *const c_char) }?;
        batch::note_duration(symbol_key(symbol), end?.checked_sub(start?)?);
        Some(())
    }

    fn last_time(&self, record: &[u8]) -> i64 {
        let times = self
            .times
            .iter()
            .filter_map(|&offset| record[offset..].first_chunk());
        times
            .map(|bytes| i64::from_ne_bytes(*bytes))
            .max()
            .unwrap_or(0)
    }
}

/// # Safety
/// CUPTI must have just delivered `valid` bytes at `buffer`, and `layout` must describe its records.
unsafe fn forward(
    buffer: *mut u8,
    valid: usize,
    layout: impl Fn(Kind, &[&Field]) -> Option<Vec<LayoutEntry>>,
) {
    let (Some(cupti), Some(plan), 1..) = (CUPTI.get(), PLAN.get(), valid) else {
        return;
    };
    watchdog::buffer_delivered();
    let mut sent = lock(&SENT);
    let link = link::current();
    if sent.link.map(ptr::from_ref) != link.map(ptr::from_ref) {
        *sent = Sent {
            link,
            ..Sent::default()
        };
    }
    let wall_clock = plan.wall_clock.as_ref().map(|clock| lock(clock).update());
    let mut out = link.map(|link| (&link.ring, names::of(link)));

    let mut shapes: [Option<Option<Shape>>; Kind::ALL.len()] = Default::default();
    let (mut record, mut copy) = (ptr::null_mut(), Vec::new());
    let (mut work, mut lost_work, mut lost_others) = (0, 0, 0);
    loop {
        // SAFETY: the caller's promise.
        match unsafe { cupti.next_record(buffer, valid, &mut record) } {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => {
                link::count(Loss::VendorUnknown, 1);
                notices::warn(&error);
                break;
            }
        }
        // SAFETY: every record starts with its kind.
        let kind = kind_of(u32::from_ne_bytes(unsafe {
            record.cast::<[u8; 4]>().read()
        }));
        // Any other kind was turned on by the program itself.
        let Some(kind) = kind.filter(|kind| !plan.fields[kind.index()].is_empty()) else {
            continue;
        };
        let shape = shapes[kind.index()].get_or_insert_with(|| {
            layout(kind, &plan.fields[kind.index()]).map(|entries| Shape::new(kind, entries))
        });
        let room = (buffer.addr() + valid).saturating_sub(record.addr());
        let Some(shape) = shape.as_ref().filter(|shape| shape.length <= room) else {
            link::count(Loss::Vendor, 1);
            notices::warn(&format!(
                "CUPTI gave {} records without a usable layout",
                kind.name()
            ));
            continue;
        };
        copy.clear();
        // SAFETY: the bytes are within the buffer, and the strings are CUPTI's own.
        let pushed = unsafe {
            copy.extend_from_slice(std::slice::from_raw_parts(record, shape.length));
            // The monitor knows kernels by one number, serialised or not.
            copy.first_chunk_mut()
                .into_iter()
                .for_each(|number| *number = (kind as u32).to_ne_bytes());
            shape.note_duration(&copy);
            free_overhead_data(cupti, kind, record);
            out.as_mut().and_then(|(ring, names)| {
                if let Some(clock) = &wall_clock {
                    sent.set_clock_offset(ring, clock.offset_for(shape.last_time(&copy)))?;
                }
                sent.push(ring, names, cupti, kind, shape, &mut copy)
            })
        };
        match (kind.is_device_work(), pushed.is_some()) {
            (true, true) => work += 1,
            (true, false) => lost_work += 1,
            (false, true) => {}
            (false, false) => lost_others += 1,
        }
    }
    batch::note_delivery(work + lost_work);
    link.into_iter().for_each(|link| link.sent_work(work));
    link::count(Loss::Activity, lost_work);
    link::count(Loss::Cupti, lost_others);
}

impl Sent {
    /// Returns `None` if the ring is full.
    fn set_clock_offset(&mut self, ring: &Writer, offset_ns: i64) -> Option<()> {
        if self.clock_offset_ns != offset_ns {
            ClockOffset { offset_ns }.push(ring, &[]).then_some(())?;
            self.clock_offset_ns = offset_ns;
        }
        Some(())
    }

    /// Sends one record after whatever it depends on. Returns `None` if the ring is full.
    ///
    /// # Safety
    /// The string fields of `record` must be null or point to C strings.
    unsafe fn push(
        &mut self,
        ring: &Writer,
        names: &mut Names,
        cupti: &Cupti,
        kind: Kind,
        shape: &Shape,
        record: &mut [u8],
    ) -> Option<()> {
        if self.layouts[kind.index()] != shape.entries {
            (Layout { kind: kind as u64 })
                .push(ring, shape.entries.as_bytes())
                .then_some(())?;
            self.layouts[kind.index()].clone_from(&shape.entries);
        }
        names.make_room(shape.strings.len() + 1);
        for &offset in &shape.strings {
            let field = record[offset..].first_chunk_mut()?;
            // SAFETY: the caller's promise.
            if let Some(name) =
                unsafe { super::symbol_at(usize::from_ne_bytes(*field) as *const c_char) }
            {
                *field = u64::from(names.id(ring, name)?).to_ne_bytes();
            }
        }
        if let Some(offset) = shape.cbid {
            let cbid = u32::from_ne_bytes(*record[offset..].first_chunk()?);
            let domain = if kind == Kind::Runtime {
                ffi::DOMAIN_RUNTIME
            } else {
                ffi::DOMAIN_DRIVER
            };
            if !self.callbacks.contains(&(kind, cbid)) {
                if let Some(name) = cupti.callback_name(domain, cbid).map(super::calls::symbol) {
                    (CallbackName {
                        kind: kind as u32,
                        cbid,
                    })
                    .push(ring, name.as_bytes())
                    .then_some(())?;
                }
                self.callbacks.insert((kind, cbid));
            }
        }
        let node = shape
            .node
            .and_then(|offset| record[offset..].first_chunk())
            .map(|id| u64::from_ne_bytes(*id));
        match node
            .filter(|node| *node != 0)
            .and_then(|node| nodes::all().get(node))
        {
            Some(range) => CuptiNodeRecord {
                range: names.id(ring, &range.name)?.into(),
            }
            .push(ring, record),
            None => CuptiRecord {}.push(ring, record),
        }
        .then_some(())
    }
}

/// A classic overhead record may point to details that the client has to free.
///
/// # Safety
/// `record` must be a whole record of `kind`, and this must be done once.
unsafe fn free_overhead_data(cupti: &Cupti, kind: Kind, record: *const u8) {
    if kind == Kind::Overhead
        && !cupti.has_user_defined_records()
        && let Some(field) = kind
            .fields()
            .iter()
            .find(|field| field.name == "overhead_data")
        && let Some(classic) = field
            .classic
            .as_ref()
            .filter(|classic| classic.since <= cupti.version)
    {
        // SAFETY: this version's record has the field, which is null or from `malloc`.
        unsafe {
            libc::free(usize::from_ne_bytes(
                record.add(classic.offset.into()).cast::<[u8; 8]>().read(),
            ) as *mut c_void)
        };
    }
}
