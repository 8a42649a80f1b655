//! ROCm's rocpd: an SQLite database of schema version 3.

mod database;
mod info;

use std::path::Path;

use monitor_wire::api::{self, Class, Library};
use rusqlite::params;
use rustc_hash::FxHashMap;

use self::database::Database;
use self::info::Info;
use super::events::{
    self, Call, Device, Exported, Place, Range, Series, Sink, Work, link_id, or_unnamed,
};
use crate::analysis::sweep::UNNAMED;
use crate::read::{ReadError, Reader};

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
    let counts = events::walk(reader, &mut export)?;
    export.db.finish()?;
    Ok(counts)
}

struct Export<'a> {
    reader: &'a Reader<'a>,
    db: Database,
    info: Option<Info<'a>>,
    /// What each function is, as far as this release knows it.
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

    /// ROCm's tools tie a call to its work by `stack_id`, so an event without a call gets one of its own.
    fn event(&mut self, category: &str, process: i64, id: Option<i64>) -> rusqlite::Result<i64> {
        self.events += 1;
        let (category, link) = (
            self.db.string(category)?,
            id.map_or(link_id(0, self.events), |id| link_id(process, id)) as i64,
        );
        self.db.insert(
            "event",
            "category_id stack_id parent_stack_id correlation_id",
            params![category, link, 0, id.unwrap_or(0)],
        )
    }

    /// A region, or without an end a sample: a region's end would have to be made up.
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
            db.insert(
                "region",
                "nid pid tid start end name_id event_id",
                params![info.node, process, thread, place.start, end, name, event],
            )?;
        } else {
            let track = info.track(db, (process, thread), name)?;
            db.insert(
                "sample",
                "track_id timestamp event_id",
                params![track, place.start, event],
            )?;
        }
        Ok(())
    }
}

/// A copy's name, and whether its source and its target are the host.
fn direction(work: &Work) -> (&'static str, bool, bool) {
    match work
        .direction
        .as_deref()
        .map(|kind| (kind.starts_with('H'), kind.ends_with('H')))
    {
        _ if work.kind.as_deref() == Some("memset") => ("MEMORY_SET", false, false),
        Some((true, true)) => ("MEMORY_COPY_HOST_TO_HOST", true, true),
        Some((true, false)) => ("MEMORY_COPY_HOST_TO_DEVICE", true, false),
        Some((false, true)) => ("MEMORY_COPY_DEVICE_TO_HOST", false, true),
        Some((false, false)) => ("MEMORY_COPY_DEVICE_TO_DEVICE", false, false),
        None => ("MEMORY_COPY_NONE", false, false),
    }
}

impl Sink for Export<'_> {
    fn host(&mut self, name: &str, devices: Vec<(Device, String)>) -> Result<(), ReadError> {
        self.info = Some(Info::new(&mut self.db, self.reader, name, devices)?);
        Ok(())
    }

    fn call(&mut self, call: &Call<'_>) -> Result<(), ReadError> {
        let find = || {
            api::all()
                .iter()
                .find(|api| api.name == call.api)
                .map(|api| (api.library, api.class))
        };
        let (library, class) = self
            .apis
            .get(call.api)
            .copied()
            .unwrap_or_else(|| *self.apis.entry(call.api.into()).or_insert_with(find))
            .unzip();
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

        let (db, info) = self.parts();
        let hex = |value: Option<i64>| value.map(|bits| format!("{bits:#x}"));
        let decimal = |value: Option<i64>| value.map(|number| number.to_string());
        let arguments = [
            ("void*", "address", hex(call.address)),
            ("size_t", "bytes", decimal(call.bytes)),
            ("void*", "stream", hex(call.stream)),
            ("int", "result", decimal(call.result)),
        ];
        for ((kind, name, value), position) in arguments
            .into_iter()
            .filter(|(.., value)| value.is_some())
            .zip(0..)
        {
            db.insert(
                "arg",
                "event_id position type name value",
                params![event, position, kind, name, value],
            )?;
        }
        if let (Some(class @ (Class::Alloc | Class::Free)), Some(end), None) =
            (class, call.end, call.error)
        {
            let (process, thread) = info.thread(db, call.place.process, call.place.tid)?;
            let kind = if class == Class::Alloc {
                "ALLOC"
            } else {
                "FREE"
            };
            // ROCm's converter needs an agent. An allocation's device is not recorded, so it gets the host.
            let agent = info.agent(db, None)?;
            let row = params![
                info.node,
                process,
                thread,
                agent,
                kind,
                "REAL",
                call.place.start,
                end,
                call.address,
                call.bytes.unwrap_or(0),
                event
            ];
            db.insert(
                "memory_allocate",
                "nid pid tid agent_id type level start end address size event_id",
                row,
            )?;
        }
        Ok(())
    }

    fn work(&mut self, work: &Work) -> Result<(), ReadError> {
        let (
            Place {
                process: key,
                tid,
                start,
            },
            is_kernel,
        ) = (work.place, work.kind.as_deref() == Some("kernel"));
        let event = self.event(
            if is_kernel {
                "rocm_kernel_dispatch"
            } else {
                "rocm_memory_copy"
            },
            key,
            work.id,
        )?;
        self.dispatches += i64::from(is_kernel);
        let (dispatch, (db, info)) = (self.dispatches, self.parts());
        let ((process, thread), agent) = (
            info.thread(db, key, tid)?,
            info.agent(db, Some(&work.device))?,
        );
        let ((queue, stream), region) = (
            info.stream(db, process, &work.device, work.stream)?,
            db.string(work.range.as_deref().unwrap_or_default())?,
        );
        if is_kernel {
            let symbol = info.symbol(
                db,
                key,
                &work.name.clone().unwrap_or_else(|| UNNAMED.into()),
            )?;
            // rocpd's grid is in work-items.
            let ([bx, by, bz], [gx, gy, gz]) = (
                work.block.unwrap_or_default(),
                work.grid.unwrap_or_default(),
            );
            let [gx, gy, gz] =
                [(gx, bx), (gy, by), (gz, bz)].map(|(blocks, size)| blocks.saturating_mul(size));
            let columns = "nid pid tid agent_id kernel_id dispatch_id queue_id stream_id start end workgroup_size_x workgroup_size_y workgroup_size_z
                           grid_size_x grid_size_y grid_size_z region_name_id event_id";
            db.insert(
                "kernel_dispatch",
                columns,
                params![
                    info.node, process, thread, agent, symbol, dispatch, queue, stream, start,
                    work.end, bx, by, bz, gx, gy, gz, region, event
                ],
            )?;
        } else {
            let (name, from_host, to_host) = direction(work);
            let target = (work.device.0.clone(), work.peer.or(work.device.1));
            let (from, to) = (
                info.agent(db, (!from_host).then_some(&work.device))?,
                info.agent(db, (!to_host).then_some(&target))?,
            );
            let row = params![
                info.node,
                process,
                thread,
                start,
                work.end,
                db.string(name)?,
                from,
                to,
                work.bytes.unwrap_or(0),
                queue,
                stream,
                region,
                event
            ];
            db.insert("memory_copy", "nid pid tid start end name_id src_agent_id dst_agent_id size queue_id stream_id region_name_id event_id", row)?;
        }
        Ok(())
    }

    fn range(&mut self, range: &Range) -> Result<(), ReadError> {
        let event = self.event("rocm_marker_api", range.place.process, None)?;
        Ok(self.span(
            range.place,
            range.end,
            or_unnamed(range.name.as_ref()),
            event,
        )?)
    }

    fn sample(&mut self, series: &Series, time: i64, value: f64) -> Result<(), ReadError> {
        let event = self.event("device_telemetry", 0, None)?;
        let (db, info) = self.parts();
        let (counter, track) = info.counter(db, series)?;
        db.insert(
            "sample",
            "track_id timestamp event_id",
            params![track, time, event],
        )?;
        db.insert(
            "pmc_event",
            "event_id pmc_id value",
            params![event, counter, value],
        )?;
        Ok(())
    }
}
