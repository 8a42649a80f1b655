//! The baseline of `cargo xtask bench`. It reads Parquet files, and prints the CPU seconds that
//! Polars's own writer takes to write their rows again.

use std::fs::File;

use polars::prelude::{ParquetCompression, ParquetReader, ParquetWriter, PolarsResult, SerReader};
use rustix::time::{ClockId, clock_gettime};

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> PolarsResult<()> {
    let mut seconds = 0.0;
    for path in std::env::args_os().skip(1) {
        let mut frame = ParquetReader::new(File::open(path)?).finish()?;
        frame.rechunk_mut();
        let out = tempfile::tempfile()?;
        let before = cpu_seconds();
        ParquetWriter::new(out)
            .with_compression(ParquetCompression::Zstd(None))
            .finish(&mut frame)?;
        seconds += cpu_seconds() - before;
    }
    println!("{seconds}");
    Ok(())
}
