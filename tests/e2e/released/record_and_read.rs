//! Writes a store and reads it back, with released names only.

use anyhow::Result;
use monitor_core::rows::{Device, Loss, Rows};
use monitor_frames::query::{Query, Value};
use monitor_frames::read::{Filter, Progress, Reader};
use monitor_frames::{Recorder, Store};
use monitor_wire::api::Vendor;
use monitor_wire::cupti::Selection;

struct Silent;

impl Progress for Silent {
    fn begin(&self, _table: &str, _rows: u64) {}

    fn advance(&self, _rows: u64) -> bool {
        true
    }
}

fn select(reader: &Reader<'_>, sql: &str) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    Query::new(reader, sql)?.run(&mut |row| {
        rows.push(row);
        true
    })?;
    Ok(rows)
}

#[test]
fn recorded_rows_are_read_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().join("store");
    let now = monitor_collect::now();
    let offset = monitor_collect::unix_offset();

    let store = Store::open(&root, Some("node1"))?;
    let mut recorder = Recorder::new(Some(store), &Selection::default(), false, offset)?;
    recorder.add(Rows {
        devices: vec![Device {
            time: now,
            vendor: Vendor::Nvidia,
            device: 3,
            uuid: None,
            name: Some("Some GPU".to_owned()),
            pci_bus_id: None,
            memory_bytes: None,
            driver_version: None,
        }],
        losses: vec![Loss {
            time: now,
            process: None,
            stage: "hook",
            reason: "ring full: calls",
            count: Some(7),
        }],
        ..Rows::default()
    });
    recorder.finish(now)?;

    let reader = Reader::open(&[root], &Filter::default(), &Silent)?;
    assert_eq!(
        select(&reader, "select device, name from devices")?,
        [[Value::Integer(3), Value::Text("Some GPU".to_owned())]]
    );
    assert_eq!(
        select(&reader, r#"select reason, "count" from losses"#)?,
        [[
            Value::Text("ring full: calls".to_owned()),
            Value::Integer(7)
        ]]
    );
    Ok(())
}
