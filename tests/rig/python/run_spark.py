"""`run_spark.py STORE FILE...` runs SQL files on two executors, and writes answer.json."""

import json
import sys
import time
from decimal import Decimal
from pathlib import Path

from pyspark.sql import SparkSession


def plain(value: object) -> int | str:
    return int(value) if isinstance(value, Decimal) else str(value)


def main(store: str, *files: str) -> None:
    spark = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "4")
        # The files are small, and would otherwise all go to one task.
        .config("spark.sql.files.minPartitionNum", "4")
        .config("store", store)
        .getOrCreate()
    )
    status = spark.sparkContext._jsc.sc().statusStore()

    def tasks() -> list[int]:
        listed = status.executorList(True)
        everyone = [listed.apply(index) for index in range(listed.size())]
        return [each.completedTasks() for each in everyone if each.id() != "driver"]

    deadline = time.monotonic() + 180
    while len(tasks()) < 2:
        if time.monotonic() > deadline:
            sys.exit("the executors did not start")
        time.sleep(0.2)
    rows = []
    for file in files:
        *set_up, last = Path(file).read_text().split(";\n")[:-1]
        for statement in set_up:
            spark.sql(statement)
        rows.append(spark.sql(last).collect())
    answer = json.dumps({"rows": rows, "tasks": tasks()}, default=plain)
    Path("answer.json").write_text(answer)
    spark.stop()


main(*sys.argv[1:])
