"""`read_store.py STORE SQL` prints the rows of a DuckDB query over a store as JSON."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import duckdb


def plain(value: object) -> int | float | str:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def main(store: str, sql: str) -> None:
    offline = ["autoinstall_known_extensions", "autoload_known_extensions"]
    db = duckdb.connect(config=dict.fromkeys(offline, False))
    db.execute("set enable_progress_bar = false")
    for table in Path(store).iterdir():
        files = [str(file) for file in table.glob("date=*/host=*/[!.]*.parquet")]
        if files and not table.name.startswith("."):
            rows = db.read_parquet(files, hive_partitioning=True, union_by_name=True)
            rows.create_view(table.name)
    json.dump(db.execute(sql).fetchall(), sys.stdout, default=plain)


try:
    main(*sys.argv[1:])
except (duckdb.Error, OSError) as error:
    sys.exit(str(error))
