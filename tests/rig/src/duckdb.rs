//! Reads a store with DuckDB, which shares no code with the monitor.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{cache, vendor};

const VERSION: &str = "1.5.6";

const SCRIPT: &str = r#"
import decimal, json, pathlib, sys
import duckdb

def plain(value):
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)

store, sql = pathlib.Path(sys.argv[1]), sys.argv[2]
db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
db.execute("set enable_progress_bar = false")
try:
    for table in store.iterdir():
        files = [str(file) for file in table.glob("date=*/host=*/[!.]*.parquet")]
        if files and not table.name.startswith("."):
            db.read_parquet(files, hive_partitioning=True, union_by_name=True).create_view(table.name)
    json.dump(db.execute(sql).fetchall(), sys.stdout, default=plain)
except (duckdb.Error, OSError) as error:
    sys.exit(str(error))
"#;

/// Runs `sql` with a view for each table of the store that has files, and returns the rows.
///
/// Integers are exact wherever they fit an `i64` or a `u64`, sums included. Dates come as strings.
/// Select a timestamp with a time zone as `epoch_ns(column)`.
pub fn query(store_dir: impl AsRef<Path>, sql: &str) -> Result<Vec<Vec<Value>>> {
    let output = cache::run(&mut command(store_dir.as_ref(), sql)?, vendor::INSTALL_PYTHON)
        .with_context(|| format!("DuckDB cannot answer `{sql}`"))?;
    serde_json::from_slice(&output).with_context(|| format!("the result of `{sql}` is not JSON"))
}

/// The command that prints the rows of [`query`] as JSON.
pub fn command(store_dir: &Path, sql: &str) -> Result<Command> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", vendor::wheel("duckdb", VERSION)?).args(["-c", SCRIPT]).arg(store_dir).arg(sql);
    Ok(python)
}
