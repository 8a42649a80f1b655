//! Tests that drive the real `monitor` binary, with real probes, and read its store back with DuckDB.

mod amd;
mod command;
mod correlation;
mod coverage;
mod gpu_check;
mod harness;
mod records;
mod replay;
mod store;
mod survival;
mod vendor_libraries;
