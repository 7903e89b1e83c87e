"""What a query of `<table>_current` costs Spark, beside a plain `row_number` query over the same files."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from pyspark.sql import SparkSession

from bench.measure import cpu_seconds
from harness.lakefeed import binary, lakefeed
from harness.process import HOST

CHANGES, KEYS, RUNS = 2_000_000, 100_000, 3
COLUMNS = "id, customer, status, total, quantity, paid, note"
PLAIN = f"""SELECT {COLUMNS} FROM (
    SELECT *, row_number() OVER (PARTITION BY id ORDER BY meta_order DESC, meta_offset DESC) AS place FROM orders)
    WHERE place = 1 AND meta_op <> 'delete'"""
QUERIES = {"row_number": PLAIN, "view": f"SELECT {COLUMNS} FROM orders_current"}


def write_table(lake: Path) -> None:
    """One change in fifty is a delete, and one in ten leaves `note` unsent."""
    chance = random.Random(1)
    command = [binary(), "convert", "--input=debezium", "-", f"--lake={lake}", "--table=orders", '--set=key=["id"]']
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as convert:
        assert convert.stdin
        for number in range(CHANGES):
            row = {
                "id": chance.randrange(KEYS),
                "customer": f"customer {chance.randrange(50_000)}",
                "status": chance.choice(["new", "paid", "shipped"]),
                "total": chance.randrange(10**6) / 100,
                "quantity": chance.randrange(10),
                "paid": chance.random() < 0.5,
                "note": "__debezium_unavailable_value" if chance.random() < 0.1 else chance.randbytes(12).hex(),
            }
            op, side = ("d", "before") if chance.random() < 0.02 else ("u", "after")
            sent = 1_709_287_200_000 + number
            source = {"connector": "postgresql", "ts_ms": sent, "lsn": number}
            convert.stdin.write(json.dumps({"op": op, side: row, "source": source, "ts_ms": sent}) + "\n")
    if convert.returncode:
        raise RuntimeError(f"convert exited with {convert.returncode}")


def start_spark(directory: Path) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = HOST
    settings = {
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": f"-Dderby.system.home={directory}",
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[2]").config(map={**settings}).enableHiveSupport().getOrCreate()


def measure(spark: SparkSession) -> None:
    """The queries take turns, and the first two rounds only warm the JVM up."""
    pid = spark._jvm.ProcessHandle.current().pid()  # type: ignore[union-attr]
    costs: dict[str, list[tuple[float, float]]] = {name: [] for name in QUERIES}
    for _ in range(RUNS + 2):
        for name, query in QUERIES.items():
            cpu, clock = cpu_seconds(pid), time.monotonic()
            spark.sql(query).write.format("noop").mode("overwrite").save()
            costs[name].append((cpu_seconds(pid) - cpu, time.monotonic() - clock))
    for name, runs in costs.items():
        cpu, clock = (statistics.median(part) for part in zip(*runs[2:], strict=True))
        print(f"{name}: {spark.sql(QUERIES[name]).count()} rows, {cpu:.2f} CPU-seconds, {clock:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, start_spark(Path(scratch)) as spark:
        lake = Path(scratch, "lake")
        write_table(lake)
        for statement in lakefeed("ddl", "--lake", lake, "--dialect=spark").stdout.split(";")[:-1]:
            spark.sql(statement)
        measure(spark)
