//! Writes ROCm's rocpd format, which is an SQLite database of schema version 3.

mod database;
mod info;
mod schema;

use std::path::Path;

use monitor_core::rows::WorkKind;
use monitor_store::read::{ReadError, Reader};
use monitor_wire::api::{self, Class, Library};
use rusqlite::types::Value;
use rustc_hash::FxHashMap;

use self::database::Database;
use self::info::Info;
use super::events::{Call, Device, Place, Range, Series, Sink, Work, link_id, or_unnamed};
use super::walk::{Exported, walk};
use crate::groups::UNNAMED;

/// The values of a row, for [`Database::append`].
macro_rules! values {
    ($($value:expr),*) => {
        [$(Value::from($value)),*]
    };
}

/// Writes the selected rows to an empty file.
pub fn to_rocpd(reader: &Reader<'_>, path: &Path) -> Result<Exported, ReadError> {
    let mut export = Export {
        reader,
        db: Database::create(path)?,
        info: None,
        apis: FxHashMap::default(),
        dispatches: 0,
        events: 0,
    };
    let counts = walk(reader, &mut export)?;
    export.db.finish()?;
    Ok(counts)
}

struct Export<'a> {
    reader: &'a Reader<'a>,
    db: Database,
    info: Option<Info<'a>>,
    /// The library and class of each function, if the monitor knows it.
    apis: FxHashMap<Box<str>, Option<(Library, Class)>>,
    dispatches: i64,
    events: i64,
}

impl<'a> Export<'a> {
    fn parts(&mut self) -> (&mut Database, &mut Info<'a>) {
        (
            &mut self.db,
            self.info.as_mut().expect("a host begins before its events"),
        )
    }

    /// Adds an event, and returns its id. ROCm's tools tie a call to its work by `stack_id`, so an
    /// event without a call gets one that no other has.
    fn event(&mut self, category: &str, process: i64, id: Option<i64>) -> rusqlite::Result<i64> {
        self.events += 1;
        let category = self.db.string(category)?;
        let link = match id {
            Some(id) => link_id(process, id),
            None => link_id(0, self.events),
        };
        self.db.append(
            "event",
            "category_id stack_id parent_stack_id correlation_id",
            values![category, link as i64, 0, id.unwrap_or(0)],
        )?;
        Ok(self.events)
    }

    /// Adds a region. Without an end it adds a sample, since a region's end would be made up.
    fn span(
        &mut self,
        place: Place,
        end: Option<i64>,
        name: &str,
        event: i64,
    ) -> rusqlite::Result<()> {
        let (db, info) = self.parts();
        let (process, thread) = info.thread(db, place.process, place.tid)?;
        if let Some(end) = end {
            let name = db.string(name)?;
            db.append(
                "region",
                "nid pid tid start end name_id event_id",
                values![info.node, process, thread, place.start, end, name, event],
            )?;
        } else {
            let track = info.track(db, (process, thread), name)?;
            db.append(
                "sample",
                "track_id timestamp event_id",
                values![track, place.start, event],
            )?;
        }
        Ok(())
    }

    fn look_up_api(&mut self, name: &str) -> Option<(Library, Class)> {
        if let Some(known) = self.apis.get(name) {
            return *known;
        }
        let api = api::all().iter().find(|api| api.name == name);
        let found = api.map(|api| (api.library, api.class));
        self.apis.insert(name.into(), found);
        found
    }

    fn arguments(&mut self, call: &Call<'_>, event: i64) -> rusqlite::Result<()> {
        let arguments = [
            ("void*", "address", call.address.map(hex)),
            ("size_t", "bytes", call.bytes.map(decimal)),
            ("void*", "stream", call.stream.map(hex)),
            ("int", "result", call.result.map(decimal)),
        ];
        let known = arguments.into_iter().filter(|(.., value)| value.is_some());
        for ((kind, name, value), position) in known.zip(0..) {
            let row = values![event, position, kind.to_owned(), name.to_owned(), value];
            self.db
                .append("arg", "event_id position type name value", row)?;
        }
        Ok(())
    }

    /// Adds an allocation or a free, if the call is one and succeeded.
    fn allocation(&mut self, call: &Call<'_>, class: Class, event: i64) -> rusqlite::Result<()> {
        let kind = match class {
            Class::Alloc => "ALLOC",
            Class::Free => "FREE",
            _ => return Ok(()),
        };
        if call.end.is_none() || call.error.is_some() {
            return Ok(());
        }
        let (db, info) = self.parts();
        let (process, thread) = info.thread(db, call.place.process, call.place.tid)?;
        // ROCm's converter needs an agent. An allocation's device is not recorded, so it gets the
        // CPU.
        let agent = info.agent(db, None)?;
        let columns = "nid pid tid agent_id type level start end address size event_id";
        let bytes = call.bytes.unwrap_or(0);
        let row = values![
            info.node,
            process,
            thread,
            agent,
            kind.to_owned(),
            "REAL".to_owned(),
            call.place.start,
            call.end,
            call.address,
            bytes,
            event
        ];
        db.append("memory_allocate", columns, row)?;
        Ok(())
    }

    /// Adds the event of a piece of work, and any other rows that it refers to.
    fn references(&mut self, work: &Work, category: &str) -> rusqlite::Result<References> {
        let event = self.event(category, work.place.process, work.id)?;
        let (db, info) = self.parts();
        let (process, thread) = info.thread(db, work.place.process, work.place.tid)?;
        let agent = info.agent(db, Some(&work.device))?;
        let (queue, stream) = info.stream(db, process, &work.device, work.stream)?;
        let region = db.string(work.range.as_deref().unwrap_or_default())?;
        Ok(References {
            event,
            process,
            thread,
            agent,
            queue,
            stream,
            region,
        })
    }

    fn kernel(&mut self, work: &Work) -> rusqlite::Result<()> {
        let ids = self.references(work, "rocm_kernel_dispatch")?;
        self.dispatches += 1;
        let dispatch = self.dispatches;
        let (db, info) = self.parts();
        let name = work.name.clone().unwrap_or_else(|| UNNAMED.into());
        let symbol = info.symbol(db, work.place.process, &name)?;
        let block = work.block.unwrap_or_default();
        // rocpd counts a grid in work-items, not in blocks.
        let mut grid = work.grid.unwrap_or_default();
        for (blocks, size) in grid.iter_mut().zip(block) {
            *blocks = blocks.saturating_mul(size);
        }
        let columns = "nid pid tid agent_id kernel_id dispatch_id queue_id stream_id start end
                       workgroup_size_x workgroup_size_y workgroup_size_z
                       grid_size_x grid_size_y grid_size_z region_name_id event_id";
        let row = values![
            info.node,
            ids.process,
            ids.thread,
            ids.agent,
            symbol,
            dispatch,
            ids.queue,
            ids.stream,
            work.place.start,
            work.end,
            block[0],
            block[1],
            block[2],
            grid[0],
            grid[1],
            grid[2],
            ids.region,
            ids.event
        ];
        db.append("kernel_dispatch", columns, row)?;
        Ok(())
    }

    /// Adds a copy or a memset.
    fn copy(&mut self, work: &Work) -> rusqlite::Result<()> {
        let ids = self.references(work, "rocm_memory_copy")?;
        let (db, info) = self.parts();
        let (name, from_host, to_host) = direction(work);
        let (vendor, index) = &work.device;
        let target = (vendor.clone(), work.peer.or(*index));
        let from = info.agent(db, (!from_host).then_some(&work.device))?;
        let to = info.agent(db, (!to_host).then_some(&target))?;
        let name = db.string(name)?;
        let columns = "nid pid tid start end name_id src_agent_id dst_agent_id size
                       queue_id stream_id region_name_id event_id";
        let row = values![
            info.node,
            ids.process,
            ids.thread,
            work.place.start,
            work.end,
            name,
            from,
            to,
            work.bytes.unwrap_or(0),
            ids.queue,
            ids.stream,
            ids.region,
            ids.event
        ];
        db.append("memory_copy", columns, row)?;
        Ok(())
    }
}

/// The ids of the rows that a kernel or a copy refers to.
struct References {
    event: i64,
    process: i64,
    thread: i64,
    agent: i64,
    queue: i64,
    stream: i64,
    region: i64,
}

fn hex(bits: i64) -> String {
    format!("{bits:#x}")
}

fn decimal(number: i64) -> String {
    number.to_string()
}

/// A copy's name, whether its source is the host, and whether its target is.
fn direction(work: &Work) -> (&'static str, bool, bool) {
    if work.kind == Some(WorkKind::Memset) {
        return ("MEMORY_SET", false, false);
    }
    let Some(direction) = &work.direction else {
        return ("MEMORY_COPY_NONE", false, false);
    };
    let from_host = direction.starts_with('H');
    let to_host = direction.ends_with('H');
    let name = match (from_host, to_host) {
        (true, true) => "MEMORY_COPY_HOST_TO_HOST",
        (true, false) => "MEMORY_COPY_HOST_TO_DEVICE",
        (false, true) => "MEMORY_COPY_DEVICE_TO_HOST",
        (false, false) => "MEMORY_COPY_DEVICE_TO_DEVICE",
    };
    (name, from_host, to_host)
}

impl Sink for Export<'_> {
    fn host(&mut self, name: &str, devices: Vec<(Device, String)>) -> Result<(), ReadError> {
        self.info = Some(Info::new(&mut self.db, self.reader, name, devices)?);
        Ok(())
    }

    fn call(&mut self, call: &Call<'_>) -> Result<(), ReadError> {
        let (library, class) = self.look_up_api(call.api).unzip();
        let category = match library {
            Some(Library::Hip) => "rocm_hip_api",
            Some(Library::Hsa) => "rocm_hsa_api",
            Some(Library::CudaDriver) => "cuda_driver_api",
            Some(Library::CudaRuntime) => "cuda_runtime_api",
            Some(Library::Xrt) => "xrt_api",
            None => "other_api",
        };
        let event = self.event(category, call.place.process, call.id)?;
        self.span(call.place, call.end, call.api, event)?;
        self.arguments(call, event)?;
        if let Some(class) = class {
            self.allocation(call, class, event)?;
        }
        Ok(())
    }

    fn work(&mut self, work: &Work) -> Result<(), ReadError> {
        match work.kind {
            Some(WorkKind::Kernel) => self.kernel(work)?,
            _ => self.copy(work)?,
        }
        Ok(())
    }

    fn range(&mut self, range: &Range) -> Result<(), ReadError> {
        let event = self.event("rocm_marker_api", range.place.process, None)?;
        let name = or_unnamed(range.name.as_ref());
        Ok(self.span(range.place, range.end, name, event)?)
    }

    fn sample(&mut self, series: &Series, time: i64, value: f64) -> Result<(), ReadError> {
        let event = self.event("device_telemetry", 0, None)?;
        let (db, info) = self.parts();
        let (counter, track) = info.counter(db, series)?;
        db.append(
            "sample",
            "track_id timestamp event_id",
            values![track, time, event],
        )?;
        db.append(
            "pmc_event",
            "event_id pmc_id value",
            values![event, counter, value],
        )?;
        Ok(())
    }
}
