//! Tests that drive the real `monitor` binary, with real probes, and read its store back with DuckDB.

mod amd;
mod command;
mod context;
mod correlation;
mod coverage;
mod daemon;
mod daemon_rig;
mod daemon_store;
mod faults;
mod governor;
mod gpu_check;
mod harness;
mod lab;
mod npu;
mod offline;
mod prometheus;
mod records;
mod replay;
mod store;
mod survival;
mod telemetry;
mod top;
mod vendor_libraries;
