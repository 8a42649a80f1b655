//! Telemetry: the temperature, power, clocks and link traffic that devices report.

mod amd;
mod nvidia;

use serde_json::Value;

use crate::harness::Store;

/// The first value of each of a device's series.
fn first_values(store: &Store, device: u32) -> Value {
    let values = store.rows(&format!(
        "select metric || coalesce('[' || link || ']', ''), arg_min(value, time_ns) from metrics where device = {device} group by all"
    ));
    values
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row[0].as_str().unwrap().to_owned(), row[1].clone()))
        .collect()
}
